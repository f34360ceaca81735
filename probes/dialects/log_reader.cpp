#include "probes/dialects/log_reader.h"

#include <algorithm>

#include "probes/dialects/dialects.h"
#include "probes/dialects/provenance.h"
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
  } else if (!statement || !read_statement(*statement, dialect, entry)) {
    listener_.on_unread(entry.message);
  }
}

Parsed LogReader::preview(std::string_view message, bool from_kernel) const {
  std::size_t dialect = 0;
  return parse(message, keywords_in(message) & wanted_, from_kernel, dialect);
}

Parsed LogReader::parse(std::string_view message, Keywords keywords, bool from_kernel, std::size_t& dialect) const {
  for (dialect = 0; dialect < kDialects.size(); ++dialect) {
    if ((keywords & (keywords_of(dialect) | later_keywords_of(dialect))) == 0) continue;
    const Dialect& candidate = *kDialects[dialect];
    if (candidate.speaker != Speaker::job && !(from_kernel && has_opening(message, candidate.openings, !live_)))
      continue;
    if (auto statement = candidate.parse(message)) return statement;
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

bool LogReader::read_statement(const Statement& statement, std::size_t dialect, const LogEntry& entry) {
  if (statement.role == Role::unclear) return false;
  const Speaker speaker = kDialects[dialect]->speaker;
  const bool of_job = speaker == Speaker::job;
  (of_job ? tally_.of_jobs : tally_.of_kernel) = true;
  if (of_job && is_quotation(statement)) return true;
  std::string_view name = statement.host.empty() ? entry.host : statement.host;
  if (name.empty() && of_job) name = entry.likely_host;
  auto* named = host_named(name, true);
  if (named == nullptr) return true;
  Host& host = named->second;
  host.time = entry.time;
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
  std::erase_if(holding_, [&](std::string_view name) {
    auto& [host_name, host] = *hosts_.find(name);
    HostOutput out(listener_, host_name);
    host.failures.release(now, out);
    return !host.failures.holds_any();
  });
}

void LogReader::flush() {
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
