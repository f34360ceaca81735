#include "agent/analysis/diagnosis/casework.h"

#include <algorithm>

#include "probes/events/time_text.h"

namespace cmwatch {

void Episode::add(Clue& clue, const Fact* mended) {
  const Fact& fact = *clue.fact;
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
  clues.push_back(&clue);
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

Casework::Casework(Facts facts, const Topology& places, const Sight& watches, Moment moment)
    : topology(places), sight(watches), moment_(moment) {
  const Fact* uptime = nullptr;
  clues_.reserve(facts.size());
  for (const Fact* fact : facts) {
    if (sort_of(fact->kind) == FactSort::success) {
      successes_[success_key(fact->kind, *fact)].push_back(fact);
    } else if (sort_of(fact->kind) != FactSort::context || fact->kind == FactKind::process_ended) {
      const bool repeats = !clues_.empty() && clues_.back()->owner == fact->owner;
      clues_.push_back({.fact = fact, .job = repeats ? clues_.back().job : job_of(fact->owner)});
      if (is_calendar_time(fact->known)) continue;
      one_clock_ = one_clock_ && (uptime == nullptr || (uptime->host == fact->host && uptime->boot == fact->boot));
      uptime = fact;
    }
  }
  // Only facts of one host, which depend on each other, are ordered by their arrival.
  std::vector<Clue*> in_order;
  for (Clue& clue : clues_) in_order.push_back(&clue);
  std::ranges::sort(in_order, {},
                    [](const Clue* clue) { return std::tie(clue->fact->known, clue->fact->host, clue->fact->order); });
  for (Clue* clue : in_order) {
    by_kind_[static_cast<std::size_t>(clue->fact->kind)].push_back(clue);
    by_host_[clue->fact->host].push_back(clue);
  }
  for (auto& [key, runs] : successes_)
    std::ranges::sort(runs, {}, [](const Fact* run) { return std::pair(run->last, run->order); });
}

std::span<Clue* const> Casework::on_host(const Name& host, Nanos from, Nanos until) const {
  const auto known = by_host_.find(host);
  if (known == by_host_.end()) return {};
  const auto time = [](const Clue* clue) { return clue->fact->known; };
  const auto first = std::ranges::lower_bound(known->second, from, {}, time);
  return {first, std::ranges::upper_bound(first, known->second.end(), until, {}, time)};
}

Casework::SuccessKey Casework::success_key(FactKind kind, const Fact& fact) {
  const bool of_listener = kind == FactKind::listener_accepts;
  const bool of_host = of_listener || kind == FactKind::sends_work || kind == FactKind::device_works ||
                       kind == FactKind::device_recovered || kind == FactKind::nothing_lost;
  return {kind, fact.host, of_host ? Address() : fact.peer,
          of_listener || kind == FactKind::accepted ? fact.service : 0};
}

const Fact* Casework::success(FactKind kind, const Fact& about, Nanos time, std::uint64_t order) const {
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

bool Casework::shares_clock(const Fact& fact) const {
  return one_clock_ ? fact.known != 0 : is_calendar_time(fact.known);
}

Moment Casework::moment_of(const Fact& fact) const {
  if (is_calendar_time(fact.known)) return moment_;
  return {sight.latest(fact.host, fact.boot).value_or(is_calendar_time(moment_.now) ? fact.last : moment_.now),
          moment_.is_last};
}

bool Casework::has_come(Nanos time, const Fact& fact) {
  if (moment_of(fact).now >= time) return true;
  if (time > moment_.now) changes = std::min(changes, time);  // or its clock is another, and stands still
  return false;
}

void Casework::take_evidence(Verdict& verdict, const Episode& episode) const {
  for (Clue* clue : episode.clues) {
    const Fact& fact = *clue->fact;
    if (verdict.evidence.empty()) {
      verdict.certainty = Certainty::suspected;
      verdict.host = fact.host;
    }
    if (verdict.host != fact.host) verdict.host = {};
    if (rules::is_proof(fact)) verdict.certainty = Certainty::observed;
    // A date says more than a time since boot.
    const bool is_first = verdict.evidence.empty() || is_calendar_time(fact.known) > is_calendar_time(verdict.known);
    if (is_first || is_calendar_time(fact.known) == is_calendar_time(verdict.known)) {
      verdict.begin = is_first ? fact.begin : std::min(verdict.begin, fact.begin);
      verdict.known = is_first ? fact.known : std::min(verdict.known, fact.known);
    }
    verdict.evidence.push_back(&fact);
    clue->verdict = &verdict;
  }
  episode.time(verdict, moment_of(*episode.clues.front()->fact));
}

void Casework::take_effect(Verdict& verdict, Clue& clue) {
  verdict.effects.push_back(clue.fact);
  clue.verdict = &verdict;
}

void Casework::merge(Verdict& verdict, Verdict& other) const {
  other.for_each_fact([&](const Fact& fact) {
    for (Clue* clue : on_host(fact.host, fact.known, fact.known))
      clue->verdict = clue->verdict == &other ? &verdict : clue->verdict;
  });
  const auto take = [](auto& to, auto& from) { std::ranges::move(std::exchange(from, {}), std::back_inserter(to)); };
  take(verdict.evidence, other.evidence);
  take(verdict.effects, other.effects);
  take(verdict.culprits, other.culprits);
  verdict.peer = {};
  if (verdict.host != other.host) verdict.host = {};
  if (verdict.device != other.device) verdict.device = {};
  verdict.certainty = std::max(verdict.certainty, other.certainty);
  verdict.state = std::min(verdict.state, other.state);
  verdict.changes = std::min(verdict.changes, other.changes);
  verdict.begin = std::min(verdict.begin, other.begin);
  verdict.known = std::min(verdict.known, other.known);
  if (other.end > verdict.end) std::tie(verdict.end, verdict.ending) = std::tie(other.end, other.ending);
}

std::string list_of(const std::set<std::string>& names) {
  constexpr std::size_t kShown = 6;
  std::string text;
  std::size_t shown = 0;
  for (auto at = names.begin(); at != names.end() && shown < kShown; ++at)
    text.append(shown++ == 0 ? "" : ", ").append(*at);
  return names.size() > shown ? text + " and " + std::to_string(names.size() - shown) + " more" : text;
}

}  // namespace cmwatch
