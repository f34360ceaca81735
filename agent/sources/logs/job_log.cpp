#include "agent/sources/logs/job_log.h"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "probes/events/address.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

using dialect::kNoRank;
using dialect::Role;

constexpr std::size_t kMaxHeld = 32'768;
// A library that cannot start ends its job within a few lines. A failing job's ranks may print much before they end.
constexpr JobLog::Position kFewLines = 4096;
constexpr JobLog::Position kManyLines = 65'536;
// From a rank's end to the end of its peers' retries, and of PyTorch's usual wait for them.
constexpr Nanos kAftermath = 900 * kSecond;
constexpr Nanos kOneFailure = 150 * kSecond;

constexpr std::string_view kSurvived = "The job went on after this, so it is no fault";
constexpr std::string_view kEffect = "This came after the job had failed, so it is an effect";

// Libraries print these for each device or transport that they try and pass over.
bool is_complaint(const LoggedSign& s) {
  return s.sign == Sign::device_unusable || s.sign == Sign::no_transport || s.sign == Sign::fell_back ||
         s.sign == Sign::versions_disagree || s.call == VerbsCall::open_device || s.call == VerbsCall::get_device_list;
}

bool is_failure(const LoggedSign& s) {
  return !is_end(s.sign) && s.sign != Sign::has_address && s.sign != Sign::agent_line &&
         s.sign != Sign::peer_answered && s.sign != Sign::device_recovered;
}

bool is_lost_peer(const LoggedSign& s) {
  return s.sign == Sign::connection_timed_out || s.sign == Sign::collective_timed_out || is_attempt(s.sign) ||
         (s.sign == Sign::completion_failed && s.status != completion::kLocalProtection);
}

bool is_out_of_memory(Sign sign) {
  return sign == Sign::process_out_of_memory || sign == Sign::ended_by_gpu_memory || sign == Sign::ended_by_host_memory;
}

// A failed connection makes a program raise, abort or crash. It never does this.
bool is_never_an_effect(Sign sign) { return is_out_of_memory(sign) || sign == Sign::ended_by_node_failure; }

bool is_crash(int status) { return status == SIGSEGV || status == SIGBUS || status == SIGILL || status == SIGFPE; }

bool has_reason(const LoggedSign& s) {
  return gives_reason(s.sign) || s.sign == Sign::process_out_of_memory ||
         (s.sign == Sign::process_ended && is_crash(s.status));
}

// An exception that tells of another rank's failure.
bool is_victims(const LoggedSign& s) { return s.sign == Sign::process_stopped && s.status == 0; }

bool is_within(const JobLog::Line& later, const JobLog::Line* earlier, Nanos period) {
  return earlier != nullptr && (earlier->event.time == 0 || std::abs(later.event.time - earlier->event.time) <= period);
}

}  // namespace

void JobLog::notice(dialect::Statement& statement, std::string_view line, int rank, Position position) {
  if (statement.rank != kNoRank) rank = statement.rank;
  ranks_.notice(statement, rank);
  // The kernel tells of any process.
  if (is_end(statement.sign) && statement.is_guess) return;
  wants_time_ = true;
  if (statement.sign == Sign::collective_timed_out) statement.note.clear();
  if (statement.role == Role::finished) has_finished_ = true;
  if (statement.role == Role::finished || statement.role == Role::connected) {
    // Only the first after a failure matters.
    const bool is_news = progress_.empty() || progress_.rbegin()->first < last_statement_ ||
                         progress_.rbegin()->second != statement.role;
    if (is_news && last_statement_ != 0 && progress_.size() < kMaxHeld) progress_[position] = statement.role;
    return;
  }
  if (statement.role == Role::names_last_host && hosts_named_later_.size() < kMaxHeld &&
      position - last_statement_ < kFewLines)
    hosts_named_later_.try_emplace(last_statement_, printable(statement.host, 64));
  if (statement.role == Role::excuses) excuses_exception_ = true;
  if (statement.role == Role::remark) {
    if (noted_.emplace(statement.note, Sign::has_address).second)
      notes_.add(fmt::format("{}: {}", statement.note.empty() ? "No fault" : statement.note, line));
    statement = statement.says(Sign::has_address);  // so the input is not said to have nothing about RDMA
  }
  if (statement.role >= Role::remark || statement.role == Role::harmless) return;
  const bool is_exception =
      statement.sign == Sign::ended_by_exception || (statement.sign == Sign::process_stopped && statement.status == 0);
  if (is_exception && std::exchange(excuses_exception_, false)) statement.role = Role::harmless;
  last_statement_ = position;
  if (statement.sign == Sign::fell_back && fell_back_.size() < kMaxHeld) fell_back_.emplace(statement.host);
  if (is_end(statement.sign) && ranks_of_ends_.size() < kMaxHeld)
    ranks_of_ends_[position] = {rank, statement.group_rank};
  if (statement.peer.empty()) statement.peer = peer_ = ranks_.host_of(statement.peer_rank);
}

void JobLog::notice_time(Nanos time, Position position) {
  if (std::exchange(wants_time_, false) && times_.size() < kMaxHeld) times_[position] = time;
}

void JobLog::add(const std::string& host, const Event& event, int quote_depth, Position position, bool is_dated) {
  const auto* sign = event.origin == Origin::log ? event.as<LoggedSign>() : nullptr;
  const bool of_job = sign != nullptr && sign->sign != Sign::agent_line && !(is_end(sign->sign) && sign->is_guess);
  if (held_.empty() && !of_job) return sink_(host, event, quote_depth);
  held_.push_back({host, event, quote_depth, position, is_dated});
}

bool JobLog::is_full() const { return held_.size() >= kMaxHeld; }

void JobLog::release(Position end, bool of_host) {
  std::ranges::stable_sort(held_, {}, &Line::position);
  for (Line& line : held_) {
    LoggedSign* sign = line.of_job();
    if (sign == nullptr) continue;
    if (const auto named = hosts_named_later_.find(line.position);
        named != hosts_named_later_.end() && line.host.empty())
      line.host = named->second;
    // Any service may log an exception.
    if (of_host && gives_reason(sign->sign) && !is_schedulers(sign->sign)) sign->is_guess = true;
  }
  if (!of_host) pass_over_survived(end);
  find_first_end();
  explain_hang();
  for (Line& line : std::exchange(held_, {})) {
    if (line.of_job() != nullptr && !line.is_dated) date(line);
    sink_(line.host, line.event, line.quote_depth);
  }
  progress_.clear();
  times_.clear();
  ranks_of_ends_.clear();
}

// It lies between its dated neighbours.
void JobLog::date(Line& line) const {
  const auto next = times_.upper_bound(line.position);
  if (next == times_.end() || next->second < line.event.time) return;
  if (line.event.time != 0 && is_calendar_time(line.event.time) != is_calendar_time(next->second)) return;
  line.event.id = static_cast<std::uint64_t>(std::exchange(line.event.time, next->second));
}

// What is left of it only says that its host had a part in the job.
void JobLog::pass_over(Line& line, std::string_view why) {
  const LoggedSign& sign = *line.of_job();
  if (!why.empty() && noted_.emplace(why, sign.sign).second)
    notes_.add(fmt::format("{}: {}", why, SignWords::in(sign.words).quote));
  sign.words.forget_if_unshared();
  line.event = {.time = line.event.time, .origin = Origin::log, .payload = LoggedSign{.sign = Sign::has_address}};
}

// From the log's end backwards, so that each line is weighed by what came of the job after it.
void JobLog::pass_over_survived(Position end) {
  const LoggedSign* next_end = nullptr;  // null at the log's end, or at a result
  Position next_trouble = end;
  bool finished = false;
  bool connected = false;
  auto progress = progress_.rbegin();
  for (auto at = held_.rbegin(); at != held_.rend(); ++at) {
    Line& line = *at;
    for (; progress != progress_.rend() && progress->first > line.position; ++progress) {
      connected = true;
      finished = finished || progress->second == Role::finished;
    }
    const LoggedSign* sign = line.of_job();
    if (sign == nullptr || (is_end(sign->sign) ? sign->is_guess : !is_failure(*sign))) continue;
    const Position distance = next_trouble - std::min(next_trouble, line.position);
    const bool ended_otherwise =
        next_end != nullptr && (is_out_of_memory(next_end->sign) || next_end->sign >= Sign::ended_by_gpu_error);
    const bool has_own_end = next_end != nullptr && gives_reason(next_end->sign) &&
                             next_end->sign != Sign::ended_by_abort && next_end->sign != Sign::ended_by_crash;
    bool survived = finished;
    if (is_end(sign->sign)) {
      // Programs catch and print exceptions. What a launcher or the scheduler says is final.
      const bool may_be_caught =
          sign->sign == Sign::ended_by_exception || sign->sign == Sign::ended_by_gpu_memory || is_victims(*sign);
      survived = may_be_caught && (finished || (distance > kManyLines && (next_end == nullptr || has_own_end)));
    } else if (is_complaint(*sign) && fell_back_.contains(line.host) && ranks_.has_several_hosts()) {
      survived = has_own_end && !finished;  // it is slow, which matters unless the job failed
    } else if (is_complaint(*sign)) {
      const bool ends_vaguely = next_end != nullptr && !has_own_end;
      survived = connected || ended_otherwise || sign->sign == Sign::fell_back ||
                 distance > (ends_vaguely ? kManyLines : kFewLines);
    } else if (sign->sign == Sign::completion_failed || sign->sign == Sign::async_event) {
      survived = finished && sign->is_guess;  // the adapter's own word stands
    } else {
      survived = finished || (has_own_end && distance > kManyLines);
    }
    if (survived) {
      pass_over(line, sign->sign == Sign::fell_back && !ranks_.has_several_hosts()
                          ? "The job used no RDMA, and its log names only one host"
                          : kSurvived);
      continue;
    }
    next_trouble = line.position;
    finished = connected = false;
    if (is_end(sign->sign)) next_end = sign;
  }
}

// Only the first end keeps its reason. Where lines have no times, their order is all that says what came first.
void JobLog::find_first_end() {
  Line* first = nullptr;         // with a reason
  const Line* failed = nullptr;  // the latest RDMA error or timeout
  const Line* ended = nullptr;   // the latest end that a launcher told of
  const Line* victim = nullptr;  // the latest exception about another rank
  std::map<std::string, std::string> hosts_by_address;
  const auto demote = [](LoggedSign& sign) { sign.sign = Sign::process_stopped; };
  std::vector<Line*> effects;
  for (Line& line : held_) {
    LoggedSign* sign = line.of_job();
    if (sign == nullptr) continue;
    if (sign->sign == Sign::has_address && !line.event.source.empty()) {
      hosts_by_address[std::string(host_of(line.event.source.text()))] = line.host;
      if (first != nullptr && ended != nullptr) break;  // another run begins
    }
    // The layer above says it again, without the host.
    if (sign->sign == Sign::no_transport && line.host.empty() && failed != nullptr) line.host = failed->host;
    if (is_failure(*sign) && is_within(line, first, kAftermath) &&
        (is_lost_peer(*sign) || is_schedulers(first->of_job()->sign))) {
      effects.push_back(&line);
    } else if (is_failure(*sign) && sign->sign != Sign::fell_back) {
      failed = &line;
    }
    if (!is_end(sign->sign) || sign->is_guess) continue;
    const bool is_launchers = sign->sign == Sign::process_ended;
    const int before = ended != nullptr ? ended->event.as<LoggedSign>()->status : 0;
    // A launcher stops the other ranks when one has failed.
    const bool is_stopped = is_launchers && (!line.is_dated || sign->status == SIGKILL || sign->status == SIGTERM);
    const bool follows_hang = failed != nullptr && failed->event.as<LoggedSign>()->sign == Sign::collective_timed_out;
    const bool follows_failure = is_within(line, failed, is_launchers && !follows_hang ? kOneFailure : kAftermath) &&
                                 (!is_launchers || is_stopped || follows_hang);
    const bool is_raised = sign->sign >= Sign::ended_by_exception && sign->sign <= Sign::ended_by_abort;
    const bool follows_victim =
        victim != nullptr && is_raised &&
        (sign->sign != Sign::ended_by_exception || victim->event.workload == line.event.workload);
    const bool follows_end =
        is_within(line, ended, kOneFailure) && (is_stopped || (is_raised && before == SIGKILL) ||
                                                (sign->sign == Sign::ended_by_cancelled && before != SIGTERM));
    if (is_victims(*sign)) victim = &line;
    // The scheduler tells of the memory limit after the ranks have said how they died of it.
    if (first != nullptr && sign->sign == Sign::process_out_of_memory && !is_out_of_memory(first->of_job()->sign) &&
        !is_schedulers(first->of_job()->sign))
      demote(*std::exchange(first, nullptr)->of_job());
    if (is_launchers && (ended == nullptr || !is_stopped)) ended = &line;
    if (first != nullptr || has_ended_ ||
        (!is_never_an_effect(sign->sign) && (follows_failure || follows_victim || follows_end))) {
      demote(*sign);
    } else if (has_reason(*sign)) {
      if (is_launchers) sign->sign = Sign::ended_by_crash;
      first = &line;
    }
  }
  if (first == nullptr) return;
  has_ended_ = true;
  place_first_end(*first);
  // The judge lays what failed towards that host on its end. It cannot place the rest.
  for (Line* effect : effects) {
    const std::string peer(host_of(effect->event.destination.text()));
    const bool is_placed = !first->host.empty() && (peer == first->host || hosts_by_address[peer] == first->host);
    if (!is_placed || is_schedulers(first->of_job()->sign)) pass_over(*effect, kEffect);
  }
}

// An exception names no host, and often no rank. The lines after it do.
void JobLog::place_first_end(Line& first) {
  if (is_schedulers(first.of_job()->sign)) return;
  const Ranks own = ranks_of_ends_.try_emplace(first.position, Ranks{kNoRank, kNoRank}).first->second;
  int rank = own.in_job;
  std::string of_task;
  std::string of_next_end;
  for (Line& line : held_) {
    const auto ranks = ranks_of_ends_.find(line.position);
    if (line.position <= first.position || ranks == ranks_of_ends_.end() || line.of_job() == nullptr) continue;
    if (rank == kNoRank && own.task == kNoRank && first.event.pid == 0) rank = ranks->second.in_job;
    if (ranks->second.task == kNoRank) continue;
    if (of_next_end.empty()) of_next_end = line.host;
    if (ranks->second.task == rank && of_task.empty()) of_task = line.host;
  }
  if (rank != kNoRank && !contains(first.event.workload, "rank:"))
    first.event.workload =
        fmt::format("{}{}rank:{}", first.event.workload.text(), first.event.workload.empty() ? "" : " ", rank);
  if (!first.host.empty() && !first.host.starts_with("rank ")) return;
  for (const std::string& host : {ranks_.host_of(rank), ranks_.only_host(), rank == kNoRank ? of_next_end : of_task}) {
    first.host = host;
    if (!host.empty()) return;
  }
}

void JobLog::explain_hang() {
  Line* timeout = nullptr;
  for (Line& line : held_) {
    const LoggedSign* sign = line.of_job();
    if (sign == nullptr || !is_failure(*sign) || sign->sign == Sign::fell_back) continue;
    if (sign->sign != Sign::collective_timed_out) return;  // an RDMA error explains it better
    if (timeout == nullptr) timeout = &line;
  }
  if (timeout == nullptr || has_ended_) return;
  const JobRanks::Hang hang = ranks_.hang();
  for (Line& line : held_) {
    if (LoggedSign* sign = line.of_job(); sign != nullptr && sign->sign == Sign::collective_timed_out)
      sign->status = hang.none_was_late ? 1 : 0;
  }
  if (!hang.late_rank) {
    if (!hang.words.empty()) notes_.add(fmt::format("By PyTorch's watchdog, {}.", hang.words));
    return;
  }
  Line stalled = *timeout;
  const std::string host = ranks_.host_of(*hang.late_rank);
  stalled.event.destination = host.empty() ? fmt::format("rank-{}", *hang.late_rank) : host;
  const std::string advice =
      fmt::format("suspect rank {}: read its own output, and take its stack if it still runs", *hang.late_rank);
  stalled.event.payload = LoggedSign{.sign = Sign::rank_stalled, .words = SignWords{hang.words, {}, advice}.joined()};
  held_.insert(held_.begin() + (timeout - held_.data()), std::move(stalled));
}

}  // namespace cmwatch
