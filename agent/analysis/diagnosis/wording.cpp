#include "agent/analysis/diagnosis/wording.h"

#include "agent/analysis/diagnosis/casework.h"
#include "probes/events/text.h"

namespace cmwatch {

Fault fault_of(const Verdict& verdict) {
  const Fact& first = *verdict.evidence.front();
  const bool has_ended = verdict.state != FaultState::active;
  Fault fault{.id = first.fault != 0 ? first.fault : first.id,
              .cause = verdict.cause,
              .certainty = verdict.certainty,
              .state = verdict.state,
              .host = verdict.host.text(),
              .device = verdict.device.text(),
              .port = verdict.port,
              .peer = verdict.peer.text(),
              .target = verdict.target,
              .begin = verdict.begin,
              .known = verdict.known,
              .end = has_ended ? std::optional(std::max(verdict.end, verdict.begin)) : std::nullopt,
              .ending = has_ended ? verdict.ending : ""};
  // A program's advice is for what it saw, and not for what the judge made of that.
  const rules::Row* row = rules::row_for(first.kind);
  if (first.kind == FactKind::retold || (row != nullptr && row->cause == verdict.cause))
    fault.advice = first.advice.text();
  // Where the first error does not say whose it is, an effect's advice may.
  for (const Fact* effect :
       fault.blame() == Blame::unknown && fault.advice.empty() ? verdict.effects : std::vector<const Fact*>()) {
    if (effect->kind == FactKind::qp_broke && fault.advice.empty()) fault.advice = effect->advice.text();
  }
  if (verdict.cause == FaultCause::process_ended && verdict.certainty == Certainty::suspected)
    fault.advice = "Read that process's own output. Unless it met an RDMA error first, the network is not to blame.";
  for (const auto& [host, device, address, process, lasts, was_down] : verdict.culprits)
    fault.culprits.push_back({host.text(), device.text(), address.text(), process.pid, process.workload.text(), lasts});

  std::set<Name> hosts;
  std::set<std::string> witnesses;
  for (const Fact* fact : verdict.evidence) {
    if (hosts.insert(fact->host).second) witnesses.insert(fact->host.text());
  }
  if (verdict.reasons.empty() && witnesses.size() > 1)
    fault.add_evidence("the same on " + counted(witnesses.size(), "host") + ": " + list_of(witnesses));
  const bool reasons_come_first = row == nullptr || row->scope == rules::Scope::path || row->cause != verdict.cause;
  for (const std::string& reason : reasons_come_first ? verdict.reasons : std::vector<std::string>())
    fault.add_evidence(reason);
  // One sentence of each sort: the hundredth retry says no more than the first.
  std::set<std::tuple<FactKind, std::int64_t, bool>> quoted;
  std::map<Owner, std::uint64_t> hits;
  std::size_t position = 0;
  verdict.for_each_fact([&](const Fact& fact) {
    const bool is_evidence = position++ < verdict.evidence.size();
    const bool is_worth_quoting = is_evidence || (fact.is_from_log() && fact.kind != FactKind::flushed) ||
                                  (sort_of(fact.kind) != FactSort::failure && fact.kind != FactKind::uses_device);
    const std::int64_t sort = fact.finding == FindingKind::driver_error ? fact.value : 0;
    if (is_worth_quoting && !fact.words.empty() &&
        quoted.emplace(fact.kind, sort, fact.grade == Grade::inferred).second)
      fault.add_evidence((fact.host == first.host || fact.host.empty() ? "" : "on " + fact.host.text() + ": ") +
                         fact.words.text());
    const std::uint64_t count = fact.finding ? fact.count : 0;
    if (count > 0) fault.effects[fact.finding.value_or(FindingKind{})] += count;
    if (!fact.owner.empty()) hits[fact.owner] += count;
    hosts.insert(fact.host);
  });
  for (const std::string& reason : verdict.reasons) fault.add_evidence(reason);
  for (const auto& [owner, count] : hits) fault.add_owner(Fact{.owner = owner}.subject(), count);
  fault.hosts_hit = hosts.size();
  return fault;
}

bool is_selected(const Verdict& verdict, const AnalysisOptions& options) {
  bool selected = !options.filter;
  verdict.for_each_fact([&](const Fact& fact) { selected = selected || is_selected(fact, options); });
  return selected;
}

bool is_selected(const Fact& fact, const AnalysisOptions& options) {
  const Nanos nearest = std::max(fact.known, std::min(options.since, fact.open ? kLatestTime : fact.last));
  return !options.filter || options.filter(fact.subject(), nearest);
}

}  // namespace cmwatch
