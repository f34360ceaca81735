#include "exporters/fault_log.h"

#include <utility>

#include "exporters/fault_text.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// A fault that lasts is summed up less and less often.
constexpr Nanos kFirstPause = 60 * kSecond;
constexpr Nanos kLongestPause = 3600 * kSecond;

LogEntry::Counts by_name(const std::map<FindingKind, std::uint64_t>& effects) {
  LogEntry::Counts counts;
  for (const auto& [kind, count] : effects) counts.emplace(name(kind), count);
  return counts;
}

LogEntry entry_about(const Fault& fault, Nanos wall, Severity severity, const char* kind, std::string message) {
  return {wall,
          severity,
          kind,
          std::move(message) + " [fault " + fault.id_text() + "]",
          {{"id", fault.id_text()},
           {"state", std::string(name(fault.state))},
           {"blame", std::string(name(fault.blame()))},
           {"cause", std::string(name(fault.cause))},
           {"certainty", std::string(name(fault.certainty))},
           {"device", fault.device},
           {"peer", fault.peer},
           {"summary", fault.summary()}}};
}

std::string subject_of(const Fault& fault) {
  const std::string& where = !fault.target.empty() ? fault.target : fault.peer.empty() ? fault.device : fault.peer;
  return describe_verdict(fault) + (where.empty() ? "" : " at " + where);
}

LogEntry opening(const Fault& fault, Nanos wall) {
  std::string message = "fault: " + describe_verdict(fault) + ": " + fault.summary();
  if (!fault.evidence.empty()) message += " Evidence: " + fault.evidence.front() + ".";
  if (!fault.owners.empty()) message += " Hits: " + describe_owners(fault) + ".";
  LogEntry entry = entry_about(fault, wall, Severity::error, "fault", message + " Next: " + fault.next_check());
  entry.fields.insert(entry.fields.end(), {{"next_check", fault.next_check()}, {"owners", fault.owners}});
  return entry;
}

LogEntry closing(const Fault& fault, Nanos wall) {
  const Nanos length = fault.end.value_or(fault.begin) - fault.begin;
  const std::string lasted = length >= kMillisecond ? ", after " + format_duration(length) : "";
  std::string message = (fault.state == FaultState::stale ? "fault went stale: " : "fault ended: ") +
                        subject_of(fault) + lasted + ": " + fault.ending + ".";
  if (!fault.effects.empty()) message += " In all: " + describe_effects(fault.effects) + ".";
  if (!fault.owners.empty()) message += " It hit " + describe_owners(fault) + ".";
  LogEntry entry = entry_about(fault, wall, Severity::info, "fault_end", std::move(message));
  entry.fields.insert(entry.fields.end(), {{"ending", fault.ending},
                                           {"duration_ms", static_cast<std::uint64_t>(length / kMillisecond)},
                                           {"owners", fault.owners},
                                           {"effects", by_name(fault.effects)}});
  return entry;
}

// Takes the effects that have been folded since the last time.
void add_summaries(std::vector<LogEntry>& entries, Fault& fault, Nanos wall) {
  for (const auto& [kind, count] : std::exchange(fault.effects, {})) {
    entries.push_back(entry_for(Suppressed{kind, count}, wall));
    entries.back().message += ": effects of " + subject_of(fault);
  }
}

}  // namespace

std::vector<LogEntry> FaultLog::lines_for(const Fault& fault, Nanos now, Nanos wall) {
  if (fault.end) {
    std::vector<LogEntry> entries;
    if (auto open = open_.extract(fault.id)) add_summaries(entries, open.mapped().fault, wall);
    if (unprinted_.erase(fault.id) == 0) entries.push_back(closing(fault, wall));
    return entries;
  }
  if (fault.is_resumed) {
    open_[fault.id] = {fault, {}, kFirstPause, now + kFirstPause};
    open_[fault.id].fault.effects.clear();
    return {};
  }
  if (now >= window_end_) {
    window_end_ = now + interval_;
    opened_in_window_ = 0;
  }
  if (++opened_in_window_ > burst_ && fault.blame() != Blame::local_device) {
    unprinted_.insert(fault.id);
    ++held_back_;
    return {};
  }
  open_[fault.id] = {fault, {}, kFirstPause, now + kFirstPause};
  open_[fault.id].fault.effects.clear();
  return {opening(fault, wall - (now - fault.known))};
}

bool FaultLog::folds(const Finding& finding) {
  const auto open = open_.find(finding.fact.fault);
  // Each of these says what no other line does.
  if (open == open_.end() || finding.kind == FindingKind::hung_task || finding.kind == FindingKind::incident_end)
    return false;
  if (!finding.overruled && open->second.printed.insert(finding.kind).second) return false;
  open->second.fault.effects[finding.kind] += finding.count();
  return true;
}

std::vector<LogEntry> FaultLog::summaries(Nanos now, Nanos wall) {
  std::vector<LogEntry> entries;
  if (held_back_ > 0 && now >= window_end_) {
    entries.push_back(
        notice(Severity::error,
               counted(std::exchange(held_back_, 0), "more fault") + " opened; `cmwatch status` lists them", wall));
  }
  for (auto& [id, open] : open_) {
    if (now < open.next_summary || open.fault.effects.empty()) continue;
    add_summaries(entries, open.fault, wall);
    open.pause = std::min(2 * open.pause, kLongestPause);
    open.next_summary = now + open.pause;
  }
  return entries;
}

}  // namespace cmwatch
