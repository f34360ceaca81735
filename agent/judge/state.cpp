#include "agent/judge/state.h"

#include "probes/events/time_text.h"

namespace cmwatch {

void Episode::add(FactRef& ref, const Fact* mended) {
  const Fact& fact = *ref;
  const rules::Row& row = *rules::row_for(fact.kind);
  const bool is_state = sort_of(fact.kind) == FactSort::state;
  const Nanos over = fact.open           ? kLatestTime
                     : is_state          ? fact.last
                     : mended != nullptr ? std::max(mended->known, fact.last)
                                         : kLatestTime;
  const bool retries_unseen =
      fact.kind == FactKind::unanswered && fact.grade == Grade::inferred && !fact.owner.is_program;
  // A job that has logged the loss of its link is seldom there to log its return.
  const bool is_unwatched = fact.open && fact.owner.is_program && fact.kind == FactKind::link_down;
  const Nanos stale = is_state && !is_unwatched
                          ? kLatestTime
                          : fact.last + (retries_unseen          ? rules::kUnseenRetries
                                         : fact.owner.is_program ? std::max(row.quiet, rules::kLogsQuiet)
                                                                 : row.quiet);
  const std::uint64_t order = mended != nullptr ? mended->order : UINT64_MAX;
  closes_ = std::max(closes_, over < stale ? std::pair(over + std::max(row.relapse, probation_), order)
                                           : std::pair(stale, UINT64_MAX));
  last_ = std::max(last_, fact.last + (is_unwatched ? rules::kSpread : 0));
  if (over >= mended_) ending_ = is_state ? std::string_view(fact.ending.text()) : row.ending;
  mended_ = std::max(mended_, over);
  facts.push_back(&ref);
}

void Episode::time(Verdict& verdict, Moment moment) const {
  const bool has_ended = moment.now >= closes() || (moment.is_last && is_over() && probation_ == 0);
  const FaultState state = !has_ended ? FaultState::active : is_over() ? FaultState::over : FaultState::stale;
  if (!has_ended)
    verdict.changes = verdict.state == FaultState::active ? std::min(verdict.changes, closes()) : closes();
  verdict.state = std::min(verdict.state, state);
  if (has_ended && until() >= verdict.end) {
    verdict.end = until();
    verdict.ending = ending_;
  }
}

JudgeState::JudgeState(const Placed& input, Moment moment)
    : placed(input),
      moment_(moment),
      by_host_(input.hosts().size()),
      ends_and_failures_(input.hosts().size()),
      by_job_(input.jobs()),
      towards_(input.hosts().size()) {
  std::vector<bool> may_be_asked(towards_.size());
  for (const PlacedFact& at : placed.facts()) {
    const rules::Row* row = rules::row_for(at->kind);
    if (row != nullptr && (row->scope == rules::Scope::device || row->cause == FaultCause::backlog_full))
      may_be_asked[at.host->index] = true;
  }
  facts_.reserve(placed.facts().size());
  for (const PlacedFact& at : placed.facts()) {
    FactRef& ref = facts_.emplace_back(FactRef{at});
    const FactKind kind = at->kind;
    by_kind_[static_cast<std::size_t>(kind)].push_back(&ref);
    by_host_[at.host->index].push_back(&ref);
    if (kind == FactKind::process_ended || rules::harms_process(*at.fact) || rules::is_data_plane(kind))
      ends_and_failures_[at.host->index].add(ref);
    if (at.job != 0 && (kind == FactKind::process_ended || sort_of(kind) == FactSort::failure))
      by_job_[at.job].add(ref);
    if (rules::is_of_path(kind)) {
      for (const Target& target : at.targets) {
        if (may_be_asked[target.host]) towards_[target.host].add(ref);
      }
    }
    if (kind == FactKind::rejected_here) {
      symptoms_[{at.host->index, at->source}].add(ref);
    } else if (kind == FactKind::mra_arrived || at->finding == FindingKind::retry_storm) {
      symptoms_[{at.host->index, {}}].add(ref);
    } else if (kind == FactKind::peer_symptom || kind == FactKind::connection_ended || kind == FactKind::unanswered) {
      symptoms_[{at.host->index, at->peer}].add(ref);
    }
  }
  for (const Fact* fact : placed.successes()) successes_[success_key(fact->kind, *fact)].push_back(fact);
  for (auto& [key, runs] : successes_)
    std::ranges::sort(runs, {}, [](const Fact* run) { return std::pair(run->last, run->order); });
}

FactRefs JudgeState::on_host(const Host& host, Nanos from, Nanos until) const {
  const auto& facts = by_host_[host.index];
  const auto time = [](const FactRef* ref) { return (*ref)->known; };
  const auto first = std::ranges::lower_bound(facts, from, {}, time);
  return {first, std::ranges::upper_bound(first, facts.end(), until, {}, time)};
}

void JudgeState::Symptoms::add(FactRef& ref) {
  facts.push_back(&ref);
  latest.push_back(latest.empty() ? ref->last : std::max(latest.back(), ref->last));
}

FactRefs JudgeState::symptoms(const Host& host, const Address& peer, Nanos from) const {
  const auto known = symptoms_.find({host.index, peer});
  if (known == symptoms_.end()) return {};
  const auto& [facts, latest] = known->second;
  return {facts.begin() + (std::ranges::lower_bound(latest, from) - latest.begin()), facts.end()};
}

JudgeState::SuccessKey JudgeState::success_key(FactKind kind, const Fact& fact) {
  const bool of_listener = kind == FactKind::listener_accepts;
  const bool of_host = of_listener || kind == FactKind::sends_work || kind == FactKind::device_works ||
                       kind == FactKind::device_recovered || kind == FactKind::nothing_lost ||
                       kind == FactKind::port_accepted;
  return {kind, fact.host, of_host ? Address() : fact.peer,
          of_listener || kind == FactKind::accepted ? fact.service : 0};
}

const Fact* JudgeState::success(FactKind kind, const Fact& about, Nanos time, std::uint64_t order) const {
  const auto known = successes_.find(success_key(kind, about));
  if (known == successes_.end()) return nullptr;
  const auto& runs = known->second;
  const auto first = std::ranges::lower_bound(runs, std::pair(time, order), {},
                                              [](const Fact* run) { return std::pair(run->last, run->order); });
  const auto run = std::find_if(first, runs.end(), [&](const Fact* candidate) {
    // A program's word ends only what rests on a program's word.
    const bool counts = candidate->grade != Grade::claimed || about.grade == Grade::claimed;
    return counts && candidate->boot == about.boot && may_be_same(candidate->device, about.device);
  });
  return run != runs.end() ? *run : nullptr;
}

Moment JudgeState::moment_of(const FactRef& ref) const {
  if (is_calendar_time(ref->known)) return moment_;
  return {ref.at.host->latest(ref->boot).value_or(is_calendar_time(moment_.now) ? ref->last : moment_.now),
          moment_.is_last};
}

bool JudgeState::has_come(Nanos time, const FactRef& ref) {
  if (moment_of(ref).now >= time) return true;
  if (time > moment_.now) changes = std::min(changes, time);  // or its clock is another, and stands still
  return false;
}

void JudgeState::take_evidence(Verdict& verdict, const Episode& episode) {
  for (FactRef* ref : episode.facts) {
    if (ref->verdict != nullptr) continue;
    const Fact& fact = **ref;
    if (verdict.evidence.empty()) verdict.host = fact.host;
    if (verdict.host != fact.host) verdict.host = {};
    if (rules::is_proof(fact)) verdict.certainty = Certainty::observed;
    // A date says more than a time since boot.
    const bool is_first = verdict.evidence.empty() || is_calendar_time(fact.known) > is_calendar_time(verdict.known);
    if (is_first || is_calendar_time(fact.known) == is_calendar_time(verdict.known)) {
      verdict.begin = is_first ? fact.begin : std::min(verdict.begin, fact.begin);
      verdict.known = is_first ? fact.known : std::min(verdict.known, fact.known);
    }
    verdict.evidence.push_back(&fact);
    ref->verdict = &verdict;
    taken.push_back(ref);
  }
  episode.time(verdict, moment_of(episode.first()));
}

void JudgeState::take_evidence(Verdict& verdict, FactRef& ref) {
  Episode episode;
  episode.add(ref, mending(*ref, rules::row_for(ref->kind)->ended_by));
  take_evidence(verdict, episode);
}

void JudgeState::take_effect(Verdict& verdict, FactRef& ref) {
  verdict.effects.push_back(ref.at.fact);
  ref.verdict = &verdict;
  taken.push_back(&ref);
}

}  // namespace cmwatch
