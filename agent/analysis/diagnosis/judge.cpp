#include "agent/analysis/diagnosis/judge.h"

#include <algorithm>

#include "agent/analysis/diagnosis/direct_causes.h"
#include "agent/analysis/diagnosis/losses.h"
#include "agent/analysis/diagnosis/other_end.h"
#include "agent/analysis/diagnosis/peer_causes.h"

namespace cmwatch {
namespace {

using rules::Refuted;
using rules::Scope;

// Refusals within a moment of a connection with the same peer are two ends that dialled each other.
void refute_races(Casework& work) {
  for (Clue* clue : work.of_kind(FactKind::refused)) {
    Fact with_peer = *clue->fact;
    with_peer.service = 0;
    const Fact* connected =
        with_peer.is_from_log() ? nullptr : work.success(FactKind::accepted, with_peer, with_peer.known - rules::kRace);
    clue->refuted = connected != nullptr && connected->begin < with_peer.known + rules::kRace &&
                    with_peer.last - with_peer.known < rules::kRace;
  }
}

bool is_near(const Casework& work, const Verdict& verdict, const Fact& fact, Nanos before, Nanos after) {
  const Fact& first = *verdict.evidence.front();
  if (first.host != fact.host && !(work.shares_clock(first) && work.shares_clock(fact))) return true;
  return fact.last >= verdict.begin - before && fact.begin - after <= until(verdict);
}

// The first error is the evidence. What the job's other QPs and hosts then say, or a blocked task, is its effect.
void lay_on_first_errors(Casework& work, const rules::Row& row) {
  if (std::ranges::none_of(work.of_kind(row.needs), &Clue::is_free)) return;
  constexpr std::size_t kMaxCompared = 256;
  std::map<Name, std::vector<Verdict*>> candidates;  // by job, or by host
  for (Verdict& verdict : work.verdicts) {
    if (verdict.evidence.empty() ||
        (row.needs == FactKind::remote_access && verdict.cause != FaultCause::access_violation))
      continue;
    const Blame blame = blame_of(verdict.cause);
    const bool is_local = blame == Blame::local_device || blame == Blame::local_application;
    std::set<Name> keys;
    if (row.refuted == Refuted::by_a_local_fault && is_local) keys.insert(verdict.host);
    verdict.for_each_fact([&](const Fact& fact) {
      const bool is_first_error =
          fact.finding == FindingKind::qp_failed || fact.finding == FindingKind::connection_lost || fact.is_from_log();
      if (row.refuted == Refuted::by_the_jobs_fault && is_first_error && !fact.owner.empty())
        keys.insert(fact.owner.is_kernel() ? Name(fact.host.text() + fact.owner.process.text()) : job_of(fact.owner));
    });
    for (const Name& key : keys) candidates[key].push_back(&verdict);
  }
  for (Clue* clue : work.of_kind(row.needs)) {
    const Fact& fact = *clue->fact;
    const auto& list = candidates[row.refuted == Refuted::by_a_local_fault ? fact.host
                                  : fact.owner.is_kernel() ? Name(fact.host.text() + fact.owner.process.text())
                                                           : clue->job];
    for (std::size_t i = 0; i < std::min(list.size(), kMaxCompared) && clue->is_free(); ++i) {
      if (is_near(work, *list[i], fact, row.needs == FactKind::qp_broke ? rules::kFirstWave : rules::kSpread,
                  rules::kSpread))
        Casework::take_effect(*list[i], *clue);
    }
    // A request that is invalid need not have had a bad key: unequal MTUs look the same.
    if (clue->verdict != nullptr && clue->verdict->cause == FaultCause::access_violation &&
        row.needs == FactKind::qp_broke)
      clue->verdict->certainty = Certainty::suspected;
  }
}

// Whether the verdict explains a fact of its witness that is no evidence itself.
bool explains(const Casework& work, const Verdict& verdict, const Fact& evidence, const Fact& fact) {
  const FaultCause cause = verdict.cause;
  if (!may_be_same(evidence.device, fact.device)) return false;
  if (fact.kind == FactKind::hang_symptom)
    return cause ==
               (fact.status == number(Cause::unacked_events) ? FaultCause::unacked_event : FaultCause::destroy_hang) &&
           is_near(work, verdict, fact, 0, rules::kUnnamedDevice);
  if (fact.kind == FactKind::uses_device) {
    const bool slows = cause == FaultCause::lossy || blame_of(cause) == Blame::local_device;
    return slows && fact.value == number(evidence.kind) && is_near(work, verdict, fact, kSecond, 0);
  }
  if (fact.kind == FactKind::gid_changed)
    return blame_of(cause) == Blame::local_setup && is_near(work, verdict, fact, rules::kUnnamedDevice, 0);
  if (fact.kind == FactKind::mra_arrived)
    return cause == FaultCause::silent && fact.last >= verdict.known && fact.known - verdict.known <= rules::kRace;
  if (fact.kind == FactKind::rejected_here)  // the other end of what our own client meets
    return cause == FaultCause::refused && evidence.peer == fact.source && evidence.service == fact.service &&
           is_near(work, verdict, fact, rules::kRace, 0);
  if (!rules::may_follow_from_silence(fact.kind)) return false;
  if (cause == FaultCause::backlog_full)
    return fact.kind != FactKind::connection_ended && fact.service == evidence.service &&
           is_near(work, verdict, fact, 0, 0);
  const bool of_peer = rules::row_for(evidence.kind)->scope == Scope::path ||
                       evidence.finding == FindingKind::qp_failed || evidence.kind == FactKind::closed_early;
  if (!of_peer || (evidence.peer != fact.peer && fact.finding != FindingKind::retry_storm)) return false;
  if (fact.kind != FactKind::connection_ended || fact.status == static_cast<int>(Parting::silently))
    return is_near(work, verdict, fact, 0, fact.kind == FactKind::connection_ended ? 0 : kSecond);
  const Fact* answer = work.success(FactKind::answered, fact, fact.last, fact.order);
  return is_near(work, verdict, fact, rules::kLostLately, 0) && (answer == nullptr || answer->begin >= verdict.known);
}

void take_symptoms(Casework& work) {
  // By witness and peer; what is about no peer is under none.
  std::map<std::pair<Name, Address>, std::vector<std::pair<Verdict*, const Fact*>>> seen;
  for (Verdict& verdict : work.verdicts) {
    verdict.for_each_fact([&](const Fact& fact) {
      const rules::Row* row = rules::row_for(fact.kind);
      if (row == nullptr || row->scope == Scope::device) return;
      const bool has_peer = row->scope == Scope::server || row->scope == Scope::path;
      for (const Address& peer : {has_peer ? fact.peer : Address(), Address()}) {
        auto& list = seen[{fact.host, peer}];
        if (list.empty() || list.back().first != &verdict) list.emplace_back(&verdict, &fact);
      }
    });
  }
  for (auto& [key, list] : seen) std::ranges::stable_sort(list, {}, [](const auto& item) { return item.first->begin; });
  for (const FactKind kind : all<FactKind>()) {
    if (sort_of(kind) != FactSort::effect && kind != FactKind::unanswered) continue;
    for (Clue* clue : work.of_kind(kind)) {
      const Fact& fact = *clue->fact;
      for (const Address& peer : {fact.peer, Address()}) {
        const auto list = clue->verdict == nullptr ? seen.find({fact.host, peer}) : seen.end();
        if (list == seen.end()) continue;
        // The latest few that began before it, or soon after.
        constexpr int kMaxCompared = 16;
        auto at = std::ranges::upper_bound(list->second, fact.last + rules::kUnnamedDevice, {},
                                           [](const auto& item) { return item.first->begin; });
        for (int i = 0; i < kMaxCompared && at != list->second.begin() && clue->verdict == nullptr; ++i) {
          const auto& [verdict, evidence] = *--at;
          if (explains(work, *verdict, *evidence, fact)) Casework::take_effect(*verdict, *clue);
        }
      }
      if (kind == FactKind::mra_arrived && clue->verdict != nullptr) clue->verdict->certainty = Certainty::suspected;
    }
  }
}

// A job's last message may go to a rank that has already left. If all who were in it then exit well, nothing failed.
bool is_clean_parting(const Casework& work, const Verdict& verdict) {
  bool is_clean = verdict.cause == FaultCause::process_ended;
  verdict.for_each_fact([&](const Fact& fact) {
    is_clean = is_clean && std::ranges::any_of(work.on_host(fact.host, fact.begin), [&](const Clue* clue) {
                 const Fact& end = *clue->fact;
                 return end.kind == FactKind::process_ended && end.status == 0 && end.owner == fact.owner;
               });
  });
  return is_clean;
}

}  // namespace

Judgement judge(Facts facts, const Topology& topology, const Sight& sight, Moment moment) {
  Casework work(facts, topology, sight, moment);
  refute_races(work);
  const auto rows = rules::rows();
  for (auto first = rows.begin(); first != rows.end();) {
    const bool of_paths = first->scope == Scope::path;
    const auto end = std::find_if(first, rows.end(), [&](const rules::Row& row) {
      return of_paths ? row.scope != Scope::path : row.cause != first->cause;
    });
    if (first->refuted == Refuted::by_the_jobs_fault || first->refuted == Refuted::by_a_local_fault)
      lay_on_first_errors(work, *first);
    if (first->cause == FaultCause::port_down) find_flapping(work);
    of_paths ? find_peer_causes(work) : find_direct_cause(work, {first, end});
    first = end;
  }
  take_symptoms(work);
  take_other_ends(work);
  locate_losses(work);
  compare_ends(work);
  find_retold_causes(work);
  std::erase_if(work.verdicts,
                [&](const Verdict& verdict) { return verdict.evidence.empty() || is_clean_parting(work, verdict); });

  Judgement judgement{{std::make_move_iterator(work.verdicts.begin()), std::make_move_iterator(work.verdicts.end())},
                      work.changes};
  for (Verdict& verdict : judgement.verdicts) {
    if (verdict.state == FaultState::active && verdict.changes > moment.now)
      judgement.changes = std::min(judgement.changes, verdict.changes);
    if (verdict.state == FaultState::stale) verdict.ending = "no more evidence of it, and none that it is mended";
    std::ranges::sort(verdict.culprits);
  }
  return judgement;
}

}  // namespace cmwatch
