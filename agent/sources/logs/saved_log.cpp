#include "agent/sources/logs/saved_log.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "probes/events/text.h"

namespace cmwatch {
namespace {

using dialect::StackReader;

constexpr std::size_t kMaxWrappedLines = 8;
constexpr std::string_view kTimeoutMarker = "cm_destroy_id_wait_timeout:";
// An event's tag holds its line's clock, above that its depth of quotation, and then its position.
constexpr unsigned kClockBits = 3;
constexpr unsigned kDepthBits = 8;
constexpr unsigned kDeepest = (1U << kDepthBits) - 1;

// By clock. Times in UTC need none.
constexpr std::array<std::string_view, number(Clock::utc)> kCaveats{
    "Some lines have no time; each takes that of a dated line near it, or 0.", kBootTimeCaveat,
    "The log's times have no year and no zone: they are shown as written, in the year before the file's date.",
    "The log's times have no zone: they are shown as written, as if they were UTC."};

// Slurm's default: "slurm-4711.out".
std::string job_of_file(std::string_view name) {
  const auto job = until_any(after(name.substr(name.rfind('/') + 1), "slurm-"), ".");
  return leading_number<std::uint64_t>(job) ? "slurm:" + printable(job, 32) : "";
}

}  // namespace

SavedLog::SavedLog(std::string name, ReadLog& log, Sink sink)
    : name_(std::move(name)), job_(job_of_file(name_)), log_(log), job_log_(log.notes, std::move(sink)) {}

void SavedLog::add(const LogLine& line, unsigned quote_depth, bool was_cut, JobLog::Position position) {
  ++lines_;
  const bool is_syslog = !line.host.empty() && line.stamp.clock != Clock::none && line.pod.empty() && line.rank.empty();
  host_lines_ += line.from_kernel && (is_syslog || line.stamp.clock == Clock::boot) ? 1 : 0;
  if (continues_waiting_line(line)) {
    waiting_.ends.push_back(waiting_.message.append(was_cut ? "" : " ").append(line.message).size());
    return;
  }
  interrupt();
  if (repeats_a_crash(line)) return;
  waiting_.stamp = line.stamp;
  waiting_.position = position;
  waiting_.host = line.host;
  waiting_.message = line.message;
  waiting_.ends.push_back(line.message.size());
  waiting_.has_prefix = line.has_prefix;
  waiting_.from_kernel = line.from_kernel;
  waiting_.quote_depth = quote_depth;
  describe_owner(line);
}

// Of one program's segfaults in a burst, only the first can have begun anything. They can be most of a kernel's log.
bool SavedLog::repeats_a_crash(const LogLine& line) {
  constexpr Nanos kOneBurst = 10 * kSecond;
  const auto head = line.message.substr(0, 48);
  if (line.stamp.clock == Clock::none || !contains(head, "]: segfault at ")) return false;
  const std::hash<std::string_view> hash;
  Nanos& first = crashes_.at(hash(head.substr(0, head.find('['))) * 31 + hash(line.host));
  if (first != 0 && line.stamp.time >= first && line.stamp.time - first < kOneBurst) return true;
  first = line.stamp.time;
  return false;
}

void SavedLog::describe_owner(const LogLine& line) {
  waiting_.pid = line.pid;
  waiting_.rank = line.rank_is_global ? leading_number(line.rank).value_or(dialect::kNoRank) : dialect::kNoRank;
  waiting_.workload = job_;
  const auto add = [&](std::string_view kind, std::string_view value) {
    if (!value.empty()) waiting_.workload.append(waiting_.workload.empty() ? "" : " ").append(kind).append(value);
  };
  add("unit:", line.unit);
  add("pod:", line.pod);
  add("rank:", line.rank);
  // Two ranks may be on two hosts, so their devices must not be taken for one.
  waiting_.likely_host = line.label;
  if (line.label.empty() && !line.rank.empty()) waiting_.likely_host.append("rank ").append(line.rank);
}

bool SavedLog::continues_waiting_line(const LogLine& line) const {
  if (line.has_prefix || waiting_.ends.empty() || waiting_.ends.size() >= kMaxWrappedLines) return false;
  if (waiting_.has_prefix && trim(waiting_.message).empty()) return true;
  if (!waiting_.has_prefix && reader_.dialects().keywords_in(waiting_.message) == 0) return false;
  if (contains(line.message, kTimeoutMarker) || contains(line.message, "INFO: task ")) return false;
  // A stack may be pasted without its stamps.
  if (contains(line.message, "+0x")) return trim(waiting_.message).ends_with('?');
  if (!waiting_.has_prefix && (StackReader::is_frame(waiting_.message) || contains(line.message, "Call Trace"))) {
    return false;
  }
  if (until_any(line.message, " ") == until_any(waiting_.message, " ")) return false;
  const auto alone = reader_.preview(line.message, waiting_.from_kernel);
  if (!alone || alone->role == dialect::Role::sequel) return true;
  // A launcher labels its ranks' lines, and not its own.
  if (alone->program == "task") return false;
  if (alone->is_guess && waiting_.has_prefix) {
    const auto whole = reader_.preview(waiting_.message + " " + std::string(line.message), waiting_.from_kernel);
    if (whole && !whole->is_guess) return true;
  }
  // It reads well alone, but may be the part that the waiting line lacks.
  const bool lacks_header = alone->pid == 0 && !alone->site.empty();
  if (!waiting_.has_prefix || (!lacks_header && reader_.dialects().keywords_in(waiting_.message) == 0)) return false;
  const auto so_far = reader_.preview(waiting_.message, waiting_.from_kernel);
  if (!so_far || so_far->role == dialect::Role::unclear) return true;
  // A line may give its error in words first, and then as a dialect's number.
  return so_far->is_guess && !alone->is_guess && so_far->sign == alone->sign && so_far->status == alone->status;
}

// Or else the lines without a prefix are prose, or another program's.
bool SavedLog::reads_better_joined() const {
  const std::string_view joined = waiting_.message;
  if (waiting_.ends.size() == 1 || StackReader::is_frame(joined) || StackReader::is_header(joined)) return true;
  const auto whole = reader_.preview(joined, waiting_.from_kernel);
  if (!whole || whole->role == dialect::Role::unclear) return contains(joined, kTimeoutMarker);
  return whole != reader_.preview(joined.substr(0, waiting_.ends.front()), waiting_.from_kernel);
}

void SavedLog::interrupt() {
  if (waiting_.ends.empty()) return;
  if (waiting_.stamp.clock != Clock::none) {
    latest_ = waiting_.stamp;
    job_log_.notice_time(latest_.time, std::max(waiting_.position, position_ + 1));
  }
  if (reads_better_joined()) waiting_.ends.assign(1, waiting_.message.size());
  std::size_t start = 0;
  for (const std::size_t end : waiting_.ends) {
    read(trim(std::string_view(waiting_.message).substr(start, end - start)));
    start = end;
  }
  waiting_.ends.clear();
}

void SavedLog::read(std::string_view message) {
  const std::uint64_t events_before = events_;
  position_ = std::max(waiting_.position, position_ + 1);
  reader_.read({.message = message,
                .time = latest_.time,
                .timed = waiting_.stamp.clock != Clock::none,
                .from_kernel = waiting_.from_kernel,
                .host = waiting_.host,
                .likely_host = waiting_.likely_host,
                .workload = waiting_.workload,
                .pid = waiting_.pid,
                .tag = (position_ << kDepthBits | std::min(waiting_.quote_depth, kDeepest)) << kClockBits |
                       static_cast<unsigned>(waiting_.stamp.clock)});
  if (events_ == events_before && waiting_.has_prefix && waiting_.from_kernel && contains(message, kTimeoutMarker) &&
      !reader_.preview(message, true)) {
    ++unreadable_timeouts_;
  }
}

void SavedLog::on_job_line(dialect::Statement& statement, const dialect::LogEntry& entry) {
  job_log_.notice(statement, entry.message, waiting_.rank, position_);
}

void SavedLog::on_event(const std::string& host, const Event& event, std::uint64_t tag) {
  ++events_;
  const JobLog::Position position = tag >> (kClockBits + kDepthBits);
  const auto clock = static_cast<Clock>(tag & ((1U << kClockBits) - 1));
  const bool first_use = !std::exchange(clocks_used_[number(clock)], true);
  if (first_use && clock != Clock::utc) log_.notes.add(std::string(kCaveats[number(clock)]));
  // A job's log would not show a destroy timeout.
  if (event.origin == Origin::kmsg && kernel_hosts_.insert(&host).second) {
    job_log_.add(host, coverage_event(event.time, Source::kmsg, true, ability::kTimeouts), -1, position, true);
  }
  const bool known_by_its_text = event.origin == Origin::log;
  const int depth = clock == Clock::none && !known_by_its_text ? -1 : static_cast<int>(tag >> kClockBits & kDeepest);
  job_log_.add(host, event, depth, position, clock != Clock::none);
  if (job_log_.is_full()) job_log_.release(position_, is_of_host());
}

void SavedLog::on_unread(std::string_view line) {
  has_unread_ = true;
  log_.unread.add(line);
}

// Times since boot say nothing of another host's.
void SavedLog::catch_up() {
  if (latest_.clock > Clock::boot) reader_.release(latest_.time);
}

void SavedLog::finish(JobLog::Position end) {
  interrupt();
  reader_.flush();
  job_log_.release(end, is_of_host());
  // If the log goes on without another timeout, the destroy has ended.
  reader_.for_each_host([&](const std::string& host, Nanos time) {
    if (kernel_hosts_.contains(&host)) job_log_.add(host, {.time = time}, -1, end, true);
  });
  if (events_ == 0 && hints_.count() > 0 && !job_log_.has_finished()) {
    has_unread_ = true;
    log_.unread.add(hints_);
  }
  const auto& tally = reader_.tally();
  if (unreadable_timeouts_ > 0) {
    log_.warnings.add(fmt::format("{}: skipped {} of cm_destroy_id_wait_timeout, cut short or in an unknown wording",
                                  name_, counted(unreadable_timeouts_, "line")));
  }
  if (tally.lines_past_host_limit > 0) {
    log_.warnings.add(fmt::format("{}: skipped {} of hosts past the limit of {}", name_,
                                  counted(tally.lines_past_host_limit, "line"), dialect::LogReader::kMaxHosts));
  }
  if (tally.source_lines > 0) {
    log_.notes.add(fmt::format("{}: passed over {} of source code.", name_, counted(tally.source_lines, "line")));
  }
}

}  // namespace cmwatch
