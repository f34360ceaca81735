#include "agent/report/chronology.h"

#include <algorithm>
#include <utility>

#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxMilestones = 2000;
constexpr Nanos kOneBurst = 5 * kSecond;

void add_boots(Facts facts, Report& report) {
  Nanos first_seen = kLatestTime;
  for (const HostReport& host : report.hosts)
    first_seen = is_calendar_time(host.begin) ? std::min(first_seen, host.begin) : first_seen;
  std::map<Name, std::set<Nanos>> boots;
  for (const Fact* fact : facts) {
    if (fact->kind == FactKind::booted) boots[fact->host].insert(fact->begin);
  }
  for (const auto& [host, times] : boots) {
    Nanos before = -kLatestTime;
    for (const Nanos time : times) {  // each run of the agent states its boot again
      const bool is_first = time == *times.begin();
      if (time - std::exchange(before, time) > kOneBurst && (!is_first || time > first_seen))
        report.chronology.push_back({time, host.text(), is_first ? "booted" : "rebooted"});
    }
  }
}

}  // namespace

void Chronology::notice(const std::string& host, const Finding& finding) {
  const FindingKind kind = finding.kind;
  if (kind != FindingKind::connection_lost && kind != FindingKind::device_removed &&
      kind != FindingKind::stale_connection)
    return;
  const std::string where =
      kind == FindingKind::device_removed ? finding.fact.device.text() : finding.destination.host_text();
  const std::string what = finding.what() + (where.empty() ? "" : ": " + where);
  const auto latest = latest_burst_.find({host, what});
  if (latest != latest_burst_.end() && std::abs(finding.time() - bursts_[latest->second].last) < kOneBurst) {
    bursts_[latest->second].last = finding.time();
    bursts_[latest->second].count += finding.count();
  } else if (bursts_.size() < kMaxMilestones) {
    latest_burst_[{host, what}] = bursts_.size();
    bursts_.push_back({{finding.time(), host, what}, finding.time(), finding.count()});
  }
}

void Chronology::finish(Facts facts, Report& report) const {
  std::vector<Milestone>& list = report.chronology;
  add_boots(facts, report);
  for (const Burst& burst : bursts_) {
    list.push_back(burst.first);
    if (burst.count > 1) list.back().what += ", " + std::to_string(burst.count) + " times";
  }
  for (const Fault& fault : report.faults) {
    list.push_back({fault.begin, fault.host, "fault began: " + fault.summary()});
    if (fault.state != FaultState::over) continue;
    const std::string which = std::string(name(fault.cause)) + (fault.peer.empty() ? "" : " " + fault.peer);
    const Nanos end = fault.end.value_or(fault.begin);
    list.push_back({end, fault.host,
                    "fault ended (" + which + ")" +
                        (end > fault.begin ? ", after " + format_duration(end - fault.begin) : "") + ": " +
                        fault.ending});
  }
  std::erase_if(list, [](const Milestone& milestone) { return milestone.time <= 0; });
  std::ranges::stable_sort(list, {}, &Milestone::time);
  if (list.size() <= kMaxMilestones) return;
  list.resize(kMaxMilestones);
  report.warnings.push_back("The chronology has only its first " + std::to_string(kMaxMilestones) +
                            " entries; narrow it with --since.");
}

}  // namespace cmwatch
