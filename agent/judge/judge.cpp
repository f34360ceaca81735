#include "agent/judge/judge.h"

#include <queue>

#include "agent/judge/causes.h"
#include "agent/judge/process_ends.h"

namespace cmwatch {
namespace {

using Rule = std::function<Candidates(JudgeState&)>;

// The most direct evidence comes first. The rules that are functions stand before the row that they improve on.
std::vector<Rule> rules_in_order() {
  std::vector<Rule> in_order;
  const auto rows = rules::rows();
  for (auto first = rows.begin(); first != rows.end();) {
    const FaultCause cause = first->cause;
    const auto end = std::find_if(first, rows.end(), [&](const rules::Row& row) { return row.cause != cause; });
    if (cause == FaultCause::port_down) in_order.insert(in_order.end(), {switches, flapping_links});
    if (cause == FaultCause::bad_gid) in_order.emplace_back(unequal_gids);
    if (cause == FaultCause::silent)
      in_order.insert(in_order.end(), {hosts_down, unequal_mtus, ended_processes, first_timeouts, other_timeouts});
    if (cause == FaultCause::lossy) {
      in_order.insert(in_order.end(), {stalls, losses});
    } else if (first->scope != rules::Scope::path) {
      in_order.emplace_back([first, end](JudgeState& state) { return direct_causes(state, {first, end}); });
    }
    first = end;
  }
  in_order.emplace_back(logged_faults);
  return in_order;
}

// Refusals within a moment of a connection with the same peer are two ends that dialled each other.
void refute_races(JudgeState& state) {
  for (FactRef* ref : state.of_kind(FactKind::refused)) {
    Fact with_peer = **ref;
    with_peer.service = 0;
    const Fact* connected = with_peer.is_from_log()
                                ? nullptr
                                : state.success(FactKind::accepted, with_peer, with_peer.known - rules::kRace);
    ref->refuted = connected != nullptr && connected->begin < with_peer.known + rules::kRace &&
                   with_peer.last - with_peer.known < rules::kRace;
  }
}

// A peer that has spoken since the request is slow. A request to this host itself crosses no path.
void refute_answered(JudgeState& state) {
  const Nanos grace = rules::row_for(FactKind::unanswered)->grace;
  for (FactRef* ref : state.of_kind(FactKind::unanswered)) {
    const Fact& fact = **ref;
    const Nanos patience = fact.finding ? 0 : grace;  // a retry, as against an attempt that has failed
    const auto spoke = [&](FactKind kind) {
      const Fact* run = fact.peer.empty() || fact.is_from_log() ? nullptr : state.success(kind, fact, fact.begin + 1);
      return run != nullptr && run->begin < fact.known + patience;
    };
    ref->refuted = (fact.source.is_ip() && fact.source == fact.peer) || spoke(FactKind::answered) ||
                   spoke(FactKind::request_heard) || !state.has_come(fact.known + patience, *ref);
  }
}

}  // namespace

Judgement judge(const Placed& placed, Moment moment) {
  static const std::vector<Rule> kRules = rules_in_order();
  JudgeState state(placed, moment);
  refute_races(state);
  refute_answered(state);
  mark_what_follows(state);

  std::deque<Verdict> verdicts;
  for (const Rule& rule : kRules) {
    const Candidates candidates = rule(state);
    std::priority_queue<std::pair<Support, std::ptrdiff_t>> queue;  // of equals, the first comes first
    for (std::ptrdiff_t i = 0; i < std::ssize(candidates); ++i) queue.emplace(candidates[i].support(), -i);
    while (!queue.empty() && queue.top().first.failures > 0) {
      const auto [before, place] = queue.top();
      queue.pop();
      const Candidate& best = candidates[-place];
      // Verdicts since may have taken its facts.
      if (const Support support = best.support(); support < before) {
        queue.emplace(support, place);
        continue;
      }
      state.taken.clear();
      best.conclude(verdicts.emplace_back());
      take_effects(state, verdicts.back());
      queue.emplace(best.support(), place);
    }
  }

  Judgement judgement{.changes = state.changes};
  for (Verdict& verdict : verdicts) {
    if (verdict.is_harmless) continue;
    if (verdict.state == FaultState::active && verdict.changes > moment.now)
      judgement.changes = std::min(judgement.changes, verdict.changes);
    if (verdict.state == FaultState::stale) verdict.ending = "no more evidence of it, and none that it is mended";
    std::ranges::sort(verdict.culprits);
    judgement.verdicts.push_back(std::move(verdict));
  }
  return judgement;
}

}  // namespace cmwatch
