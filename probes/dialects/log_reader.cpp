#include "probes/dialects/log_reader.h"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <utility>

#include "probes/dialects/dialects.h"
#include "probes/dialects/provenance.h"
#include "probes/dialects/verbs.h"
#include "probes/events/text.h"

namespace cmwatch::dialect {

class LogReader::HostOutput final : public Output {
 public:
  HostOutput(Listener& listener, const std::string& host) : listener_(listener), host_(host) {}
  void event(const Event& event, std::uint32_t tag) override { listener_.on_event(host_, event, tag); }
  void unread(std::string_view line) override { listener_.on_unread(line); }

 private:
  Listener& listener_;
  const std::string& host_;
};

void LogReader::read(const LogEntry& entry) {
  const Keywords keywords = keywords_in(entry.message) & wanted_;
  if (keywords == 0 && !in_stack()) return;
  const bool from_kernel = entry.from_kernel && !quotes_a_user(entry.message);
  if (from_kernel && read_stack(entry, keywords)) return;
  if (keywords == 0) return;
  std::size_t dialect = 0;
  const Parsed statement = parse(entry.message, keywords, from_kernel, dialect);
  if (!statement && !looks_like_rdma_error(entry.message)) return;
  if (is_source_code(entry.message)) {
    ++tally_.source_lines;
  } else if (!statement || !(read_dump(*statement, dialect, entry) || read_statement(*statement, dialect, entry))) {
    listener_.on_unread(entry.message);
  }
}

Parsed LogReader::preview(std::string_view message, bool from_kernel) const {
  std::size_t dialect = 0;
  return parse(message, keywords_in(message) & wanted_, from_kernel, dialect);
}

Parsed LogReader::parse(std::string_view message, Keywords keywords, bool from_kernel, std::size_t& dialect) const {
  for (dialect = 0; dialect < kDialects.size(); ++dialect) {
    const Dialect& candidate = *kDialects[dialect];
    const bool is_offered = (keywords & (keywords_of(dialect) | later_keywords_of(dialect))) != 0 ||
                            (&candidate == &kVerbs && looks_like_rdma_error(message));
    // Any user can put a job's words into the kernel's log.
    if (!is_offered || (live_ && candidate.speaker == Speaker::job)) continue;
    if (candidate.speaker != Speaker::job && !(from_kernel && has_opening(message, candidate.openings, !live_)))
      continue;
    auto statement = candidate.parse(message);
    if (!statement) continue;
    if (statement->role != Role::unclear || candidate.speaker != Speaker::job) return statement;
    statement->is_guess = true;
    return read_verbs(*statement, message).value_or(*statement);
  }
  return std::nullopt;
}

LogReader::Hosts::value_type* LogReader::host_named(std::string_view name, bool create) {
  if (const auto known = hosts_.find(name); known != hosts_.end()) return &*known;
  if (!create) return nullptr;
  if (hosts_.size() < kMaxHosts) return &*hosts_.try_emplace(std::string(name)).first;
  ++tally_.lines_past_host_limit;
  return nullptr;
}

bool LogReader::read_stack(const LogEntry& entry, Keywords keywords) {
  if (contains(entry.message, "INFO: task ") && !has_opening(entry.message, "INFO: task ", !live_)) return false;
  auto* named = host_named(entry.host, (keywords & kOfStack) != 0);
  if (named == nullptr) return false;
  Host& host = named->second;
  host.time = entry.time;
  if (!host.stack.is_open() && (keywords & kOfStack) == 0) return false;
  HostOutput out(listener_, named->first);
  if (!host.stack.is_open()) host.failures.flush(out);  // they came first
  open_stacks_ -= host.stack.is_open() ? 1 : 0;
  const bool taken = host.stack.read(entry, out);
  open_stacks_ += host.stack.is_open() ? 1 : 0;
  return taken;
}

// False unless the statement is part of a dump. A dump counts before the end of a process, which it may have caused.
bool LogReader::read_dump(const Statement& statement, std::size_t dialect, const LogEntry& entry) {
  release_dumps(statement.sign == Sign::process_ended ? std::nullopt : std::optional(entry.time));
  if (statement.role == Role::dump_begins || statement.role == Role::dump_ends) {
    wanted_ |= later_keywords_of(dialect);
    dumps_.add(statement, entry);
    return true;
  }
  if (statement.sign == Sign::completion_failed && kDialects[dialect]->speaker == Speaker::job)
    dumps_.told(statement.status, entry.time);
  return false;
}

void LogReader::release_dumps(std::optional<Nanos> now) {
  static const auto kDialect = static_cast<std::size_t>(std::ranges::find(kDialects, &kLibmlx5) - kDialects.begin());
  while (auto dump = dumps_.take_untold(now)) {
    if (!dump->status) {
      listener_.on_unread(dump->header);
      continue;
    }
    dump->entry.message = dump->header;
    dump->entry.workload = dump->workload;
    read_statement(Statement{.program = "program", .host = dump->host}.completion(*dump->status), kDialect,
                   dump->entry);
  }
}

// Where lines have no times, their order is all that says what came first. So once anything has failed, a process
// that ends is taken to follow from that. False if the statement has done its work.
bool LogReader::follow_launcher(Statement& statement, const LogEntry& entry) {
  constexpr Nanos kOneFailure = 150 * kSecond;
  if (statement.role == Role::root_cause) root_cause_.emplace();
  if (statement.role == Role::names_host && root_cause_) root_cause_ = statement.host;
  if (statement.role == Role::root_cause || statement.role == Role::names_host) return false;
  if (statement.role == Role::closing && statement.sign == Sign::process_ended) {
    if (!root_cause_) return false;
    torchruns_host_ = *std::exchange(root_cause_, std::nullopt);
    statement.host = torchruns_host_;
    statement.role = Role::first;
  }
  if (statement.role != Role::first || statement.sign == Sign::has_address || statement.is_guess) return true;
  const bool follows = job_failed_ && std::abs(entry.time - *job_failed_) <= kOneFailure;
  if (statement.sign == Sign::process_ended && follows &&
      (!entry.timed || statement.status == SIGKILL || statement.status == SIGTERM))
    statement.sign = Sign::process_stopped;
  job_failed_ = entry.time;
  return true;
}

// Of one program's segfaults in a burst, only the first can have begun anything.
bool LogReader::repeats_a_crash(const Statement& statement, const LogEntry& entry) {
  constexpr Nanos kOneBurst = 10 * kSecond;
  if (statement.sign != Sign::process_ended || !statement.is_guess || !entry.timed) return false;
  Nanos& first =
      crashes_.at(std::hash<std::string_view>()(statement.program) * 31 + std::hash<std::string_view>()(entry.host));
  if (first != 0 && entry.time >= first && entry.time - first < kOneBurst) return true;
  first = entry.time;
  return false;
}

bool LogReader::read_statement(Statement statement, std::size_t dialect, const LogEntry& entry) {
  if (statement.role == Role::unclear) return false;
  if (repeats_a_crash(statement, entry)) return true;
  if (statement.role == Role::harmless && kDialects[dialect] == &kVerbs) return true;
  if (kDialects[dialect]->speaker == Speaker::job && !follow_launcher(statement, entry)) return true;
  if (Host* const* host = lacking_.find(statement.caller);
      host != nullptr && (*host)->failures.reached_device_limit(statement.caller, entry.message))
    return true;
  const Speaker speaker = kDialects[dialect]->speaker;
  const bool of_job = speaker == Speaker::job;
  (of_job && !(statement.is_guess && entry.from_kernel && entry.timed) ? tally_.of_jobs : tally_.of_kernel) = true;
  if (of_job && is_quotation(statement)) return true;
  std::string_view name = statement.host.empty() ? entry.host : statement.host;
  if (name.empty() && of_job) name = entry.likely_host;
  auto* named = host_named(name, true);
  if (named == nullptr) return true;
  Host& host = named->second;
  host.time = entry.time;
  if (statement.pid != 0 && statement.status == -ENOMEM) lacking_.put(statement.pid, &host);
  HostOutput out(listener_, named->first);

  if (statement.role == Role::destroy_timeout || statement.role == Role::destroy_timeouts_suppressed) {
    host.failures.flush(out);
    Event event{.time = entry.time, .origin = Origin::kmsg};
    if (statement.role == Role::destroy_timeout) {
      event.payload = LoggedTimeout{statement.object, to_enum<CmState>(statement.status)};
    } else {
      event.payload = LoggedSuppression{statement.count};
    }
    out.event(event, entry.tag);
    return true;
  }
  const auto taken = host.failures.add(statement, speaker, entry, out);
  if (host.failures.holds_any()) {
    holding_.insert(named->first);
    wanted_ |= later_keywords_of(dialect);
  }
  if (taken == FailureJoiner::Taken::as_hint) listener_.on_hint(entry.message);
  return taken != FailureJoiner::Taken::no || !looks_like_rdma_error(entry.message);
}

// A framework prints a library's last error again, without the library's header.
bool LogReader::is_quotation(const Statement& statement) {
  if (statement.site.empty()) return false;
  std::string site = printable(statement.site);
  const std::uint32_t* pid = pids_by_site_.find(site);
  const bool quoted = pid != nullptr && (*pid == 0 || statement.pid == 0);
  if (pid == nullptr || statement.pid != 0) pids_by_site_.put(std::move(site), statement.pid);
  return quoted;
}

void LogReader::release(Nanos now) {
  release_dumps(now);
  std::erase_if(holding_, [&](std::string_view name) {
    auto& [host_name, host] = *hosts_.find(name);
    HostOutput out(listener_, host_name);
    host.failures.release(now, out);
    return !host.failures.holds_any();
  });
}

void LogReader::flush() {
  release_dumps(std::nullopt);
  for (auto& [name, host] : hosts_) {
    HostOutput out(listener_, name);
    host.stack.flush(out);
    host.failures.flush(out);
  }
  open_stacks_ = 0;
}

void LogReader::for_each_host(const std::function<void(const std::string&, Nanos)>& visit) const {
  for (const auto& [name, host] : hosts_) visit(name, host.time);
}

bool LogReader::has_healthy_mark(std::string_view line) {
  return std::any_of(kDialects.begin(), kDialects.end(), [&](const Dialect* dialect) {
    return !dialect->healthy_mark.empty() && contains(line, dialect->healthy_mark);
  });
}

}  // namespace cmwatch::dialect
