#include "probes/dialects/log_reader.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "probes/dialects/provenance.h"
#include "probes/events/text.h"

namespace cmwatch::dialect {

void LogReader::read(const LogEntry& entry) {
  const Keywords keywords = dialects_.keywords_in(entry.message) & wanted_;
  if (keywords == 0 && !in_stack()) return;
  const bool from_kernel = entry.from_kernel && !quotes_a_user(entry.message);
  if (from_kernel && read_stack(entry, keywords)) return;
  if (keywords == 0) return;
  const Entry* dialect = nullptr;
  const Parsed statement = parse(entry.message, keywords, from_kernel, dialect);
  if (!statement && !looks_like_rdma_error(entry.message)) return;
  if (is_source_code(entry.message)) {
    ++tally_.source_lines;
  } else if (!statement || !(read_dump(*statement, *dialect, entry) || read_statement(*statement, *dialect, entry))) {
    listener_.on_unread(entry.message);
  }
}

Parsed LogReader::preview(std::string_view message, bool from_kernel) const {
  const Entry* dialect = nullptr;
  return parse(message, dialects_.keywords_in(message) & wanted_, from_kernel, dialect);
}

Parsed LogReader::parse(std::string_view message, Keywords keywords, bool from_kernel, const Entry*& dialect) const {
  Parsed chatter;
  for (const Entry& candidate : dialects_.all()) {
    const bool is_offered =
        (keywords & (candidate.keywords | candidate.later_keywords())) != 0 ||
        (candidate.code == &kVerbs && (keywords & kOfTrouble) != 0 && looks_like_rdma_error(message));
    // Any user can put a job's words into the kernel's log.
    const bool of_job = candidate.speaker == Speaker::job;
    if (!is_offered || (of_job ? live_ : !from_kernel)) continue;
    const auto opens = [&](std::string_view text) { return text.starts_with(candidate.code->opening); };
    if (candidate.code != nullptr && !of_job && !has_opening(message, !live_, opens)) continue;
    auto statement =
        candidate.code != nullptr ? candidate.code->parse(message) : candidate.rules->parse(message, !live_);
    if (!statement) continue;
    dialect = &candidate;
    statement->is_guess = statement->is_guess || candidate.is_of_site;
    if (candidate.code == &kVerbs && statement->role == Role::harmless) {
      chatter = std::move(statement);  // it may yet tell of the job's end
      continue;
    }
    if (statement->role != Role::unclear || !of_job) return statement;
    statement->is_guess = true;
    return read_verbs(*statement, message).value_or(*statement);
  }
  return chatter;
}

LogReader::Hosts::value_type* LogReader::host_named(std::string_view name, bool create) {
  if (const auto known = hosts_.find(name); known != hosts_.end()) return &*known;
  if (!create) return nullptr;
  if (hosts_.size() < kMaxHosts) return &*hosts_.try_emplace(std::string(name)).first;
  ++tally_.lines_past_host_limit;
  return nullptr;
}

bool LogReader::read_stack(const LogEntry& entry, Keywords keywords) {
  const auto opens = [](std::string_view text) { return text.starts_with("INFO: task "); };
  if (contains(entry.message, "INFO: task ") && !has_opening(entry.message, !live_, opens)) return false;
  auto* named = host_named(entry.host, (keywords & kOfStack) != 0);
  if (named == nullptr) return false;
  Host& host = named->second;
  host.time = entry.time;
  if (!host.stack.is_open() && (keywords & kOfStack) == 0) return false;
  Output out{listener_, named->first};
  if (!host.stack.is_open()) host.failures.flush(out);  // they came first
  open_stacks_ -= host.stack.is_open() ? 1 : 0;
  const bool taken = host.stack.read(entry, out);
  open_stacks_ += host.stack.is_open() ? 1 : 0;
  return taken;
}

// False unless the statement is part of a dump. A dump counts before the end of a process, which it may have caused.
bool LogReader::read_dump(const Statement& statement, const Entry& dialect, const LogEntry& entry) {
  release_dumps(statement.sign == Sign::process_ended ? std::nullopt : std::optional(entry.time));
  if (statement.role == Role::dump_begins || statement.role == Role::dump_ends) {
    wanted_ |= dialect.later_keywords();
    dumps_.add(statement, entry);
    return true;
  }
  if (statement.sign == Sign::completion_failed && dialect.speaker == Speaker::job)
    dumps_.told(statement.status, entry.time);
  return false;
}

void LogReader::release_dumps(std::optional<Nanos> now) {
  while (auto dump = dumps_.take_untold(now)) {
    if (!dump->status) {
      listener_.on_unread(dump->header);
      continue;
    }
    dump->entry.message = dump->header;
    dump->entry.workload = dump->workload;
    read_statement(Statement{.program = "program", .host = dump->host}.completion(*dump->status),
                   *std::ranges::find(dialects_.all(), &kLibmlx5, &Entry::code), dump->entry);
  }
}

// torchrun tells of each process that failed on several lines, and only its root cause counts. False if the statement
// has done its work.
bool LogReader::follow_torchrun(Statement& statement) {
  if (statement.role == Role::root_cause) in_root_cause_ = true;
  if (statement.role == Role::names_host) torchruns_host_ = statement.host;
  if (statement.role == Role::root_cause || statement.role == Role::names_host) return false;
  const bool is_exit = statement.role == Role::closing && statement.sign == Sign::process_ended;
  if (is_exit || (statement.role == Role::places_rank && statement.host.empty())) statement.host = torchruns_host_;
  if (is_exit) statement.role = Role::first;
  return !is_exit || std::exchange(in_root_cause_, false);
}

bool LogReader::read_statement(Statement statement, const Entry& dialect, const LogEntry& entry) {
  if (statement.role == Role::unclear) return false;
  if (statement.role == Role::harmless && dialect.code == &kVerbs) return true;
  const bool of_job = dialect.speaker == Speaker::job;
  if (of_job) {
    if (!follow_torchrun(statement)) return true;
    listener_.on_job_line(statement, entry);
  }
  if (statement.role >= Role::remark) return true;
  if (Host* const* host = lacking_.find(statement.caller);
      host != nullptr && (*host)->failures.reached_device_limit(statement.caller, entry.message))
    return true;
  (of_job && !(statement.is_guess && entry.from_kernel && entry.timed) ? tally_.of_jobs : tally_.of_kernel) = true;
  if (of_job && is_quotation(statement)) return true;
  std::string_view name = statement.host.empty() ? entry.host : statement.host;
  if (name.empty() && of_job) name = entry.likely_host;
  auto* named = host_named(name, true);
  if (named == nullptr) return true;
  Host& host = named->second;
  host.time = entry.time;
  if (statement.pid != 0 && statement.status == -ENOMEM) lacking_.put(statement.pid, &host);
  Output out{listener_, named->first};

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
  const auto taken = host.failures.add(statement, dialect.speaker, entry, out);
  if (host.failures.holds_any()) {
    holding_.insert(named->first);
    wanted_ |= dialect.later_keywords();
  }
  if (taken == FailureJoiner::Taken::as_hint) listener_.on_hint(entry.message);
  // An exception may quote an RDMA error that no dialect reads.
  const bool may_hide_more = statement.sign == Sign::process_stopped && statement.status == 0;
  return (taken != FailureJoiner::Taken::no && !may_hide_more) || !looks_like_rdma_error(entry.message);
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
    Output out{listener_, host_name};
    host.failures.release(now, out);
    return !host.failures.holds_any();
  });
}

void LogReader::flush() {
  release_dumps(std::nullopt);
  for (auto& [name, host] : hosts_) {
    Output out{listener_, name};
    host.stack.flush(out);
    host.failures.flush(out);
  }
  open_stacks_ = 0;
}

void LogReader::for_each_host(const std::function<void(const std::string&, Nanos)>& visit) const {
  for (const auto& [name, host] : hosts_) visit(name, host.time);
}

}  // namespace cmwatch::dialect
