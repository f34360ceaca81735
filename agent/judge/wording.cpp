#include "agent/judge/wording.h"

#include <sys/wait.h>

#include <algorithm>
#include <cstring>

#include "agent/judge/rules.h"
#include "probes/events/text.h"

namespace cmwatch {

Fault fault_of(const Verdict& verdict) {
  const Fact& first = *verdict.evidence.front();
  const bool has_ended = verdict.state != FaultState::active;
  Fault fault{.id = first.fault != 0 ? first.fault : first.id,
              .cause = verdict.cause,
              .certainty = verdict.certainty,
              .state = verdict.state,
              .culprits = verdict.culprits,
              .host = verdict.host.text(),
              .device = verdict.device.text(),
              .port = verdict.port,
              .peer = verdict.peer.text(),
              .target = verdict.target,
              .begin = verdict.begin,
              .known = verdict.known,
              .end = has_ended ? std::optional(std::max(verdict.end, verdict.begin)) : std::nullopt,
              .ending = has_ended ? verdict.ending : "",
              .candidates = {verdict.candidates.begin(), verdict.candidates.end()},
              .is_unused = std::ranges::all_of(verdict.evidence, &Fact::is_unused)};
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

  std::set<std::string> witnesses;
  for (const Fact* fact : verdict.evidence) witnesses.insert(fact->host.text());
  if (verdict.reasons.empty() && witnesses.size() > 1)
    fault.add_evidence("the same on " + counted(witnesses.size(), "host") + ": " + list_of(witnesses));
  const bool reasons_come_first = row == nullptr || row->scope == rules::Scope::path || row->cause != verdict.cause;
  for (const std::string& reason : reasons_come_first ? verdict.reasons : std::vector<std::string>())
    fault.add_evidence(reason);
  // One sentence of each sort: the hundredth retry says no more than the first.
  std::set<std::tuple<FactKind, std::int64_t, bool>> quoted;
  std::map<Owner, std::uint64_t> hits;
  std::set<Name> hosts;
  std::size_t position = 0;
  verdict.for_each_fact([&](const Fact& fact) {
    const bool is_evidence = position++ < verdict.evidence.size();
    if (!is_evidence && fact.kind == FactKind::process_ended) return;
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
    for (const OwnedQps& owned : fact.owner.empty() ? fact.listed() : std::span<const OwnedQps>()) hits[owned.owner];
    hosts.insert(fact.host);
  });
  for (const std::string& reason : verdict.reasons) fault.add_evidence(reason);
  for (const auto& [owner, count] : hits) fault.add_owner(owner, count);
  fault.hosts_hit = hosts.size();
  return fault;
}

std::string describe_process(const Fact& end) {
  const std::string owner = end.owner.text();
  return (owner == "unknown" ? "A process" : owner) + (end.host.empty() ? "" : " on " + end.host.text());
}

std::string describe_end(const Fact& end) {
  // In the order of EndReason.
  constexpr std::array kReasons{"raised an exception",    "crashed",           "aborted",
                                "ran out of GPU memory",  "ran out of memory", "met a GPU error",
                                "reached its time limit", "was cancelled",     "was pre-empted",
                                "lost one of its nodes"};
  static_assert(kReasons.size() == kNames<EndReason>.size());
  if (end.reason) return kReasons[static_cast<std::size_t>(*end.reason)];
  if (end.status == kOnlyClosedQps) return "closed its QPs";
  if (end.is(KilledBy::oom_killer)) return "was killed by the OOM killer, with SIGKILL";
  if (!WIFSIGNALED(end.status)) return "exited with status " + std::to_string(WEXITSTATUS(end.status));
  const char* signal = sigabbrev_np(WTERMSIG(end.status));
  return "was killed by " +
         (signal != nullptr ? std::string("SIG") + signal : "signal " + std::to_string(WTERMSIG(end.status)));
}

std::string list_of(const std::set<std::string>& names) {
  constexpr std::size_t kShown = 6;
  std::string text;
  std::size_t shown = 0;
  for (auto at = names.begin(); at != names.end() && shown < kShown; ++at)
    text.append(shown++ == 0 ? "" : ", ").append(*at);
  return names.size() > shown ? text + " and " + std::to_string(names.size() - shown) + " more" : text;
}

std::string between(const Name& a, const Name& b) {
  return "between " + std::min(a, b).text() + " and " + std::max(a, b).text();
}

}  // namespace cmwatch
