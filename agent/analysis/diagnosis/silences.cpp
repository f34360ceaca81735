#include "agent/analysis/diagnosis/silences.h"

#include <algorithm>

namespace cmwatch {
namespace {

// A peer that has spoken since the request is slow. A request to this host itself crosses no path.
void refute_answered(Casework& work) {
  const Nanos grace = rules::row_for(FactKind::unanswered)->grace;
  for (Clue* clue : work.of_kind(FactKind::unanswered)) {
    const Fact& fact = *clue->fact;
    const Nanos patience = fact.finding ? 0 : grace;  // a retry, as against an attempt that has failed
    const auto spoke = [&](FactKind kind) {
      const Fact* run = fact.peer.empty() || fact.is_from_log() ? nullptr : work.success(kind, fact, fact.begin + 1);
      return run != nullptr && run->begin < fact.known + patience;
    };
    clue->refuted = (fact.source.is_ip() && fact.source == fact.peer) || spoke(FactKind::answered) ||
                    spoke(FactKind::request_heard) || !work.has_come(fact.known + patience, fact);
  }
}

}  // namespace

bool Silence::is_of_parallel_job() const {
  return of_data && (first().owner.is_program || job.text().starts_with("slurm:") || job.text().starts_with("pod:"));
}

bool may_be_same_job(const Clue& a, const Clue& b) {
  if (a->owner.is_kernel() || b->owner.is_kernel()) return a.job == b.job;
  const auto is_unnamed = [](const Clue& clue) {
    return clue->owner.empty() || (clue->owner.is_program && clue.job == clue->owner.process);
  };
  return a.job == b.job || is_unnamed(a) || is_unnamed(b);
}

Silences::Silences(Casework& work) {
  refute_answered(work);
  std::map<std::tuple<Name, int, Address, Name, Name>, std::vector<Clue*>> by_path;
  for (const rules::Row& row : rules::rows()) {
    if (row.scope != rules::Scope::path) continue;
    for (Clue* clue : work.of_kind(row.needs)) {
      if (clue->is_free())
        by_path[{(*clue)->host, (*clue)->boot, (*clue)->peer, (*clue)->device, clue->job}].push_back(clue);
    }
  }
  for (auto& [path, clues] : by_path) {
    std::ranges::sort(clues, {}, [](const Clue* clue) { return std::pair(clue->fact->known, clue->fact->order); });
    Silence* silence = nullptr;
    auto wholly_silent = clues.begin();  // the next failure that is not of the data plane
    for (auto at = clues.begin(); at != clues.end(); ++at) {
      const Fact& fact = *(*at)->fact;
      if (silence == nullptr || !silence->episode.takes(fact)) {
        silence = &silences_.emplace_back(
            Silence{{}, work.topology.locate(fact.peer), (*at)->job, work.shares_clock(fact) ? fact.known : 0});
      }
      // Small messages prove nothing about a QP's traffic, unless the peer had stopped answering those too.
      wholly_silent = std::find_if(std::max(at, wholly_silent), clues.end(),
                                   [](const Clue* c) { return !rules::is_data_plane(c->fact->kind); });
      const rules::Row& row = *rules::row_for(fact.kind);
      const bool answers_count =
          !silence->of_data || (wholly_silent != clues.end() && (**wholly_silent)->known < fact.last + row.quiet);
      silence->episode.add(**at, work.mending(fact, answers_count ? FactKind::answered : row.ended_by));
      silence->of_data = silence->of_data && rules::is_data_plane(fact.kind);
    }
  }
  for (Silence& silence : silences_) all_.push_back(&silence);
  std::ranges::stable_sort(all_, {}, &Silence::time);
  for (Silence* silence : all_) {
    if (!silence->peer.address.empty()) towards_[silence->to()].push_back(silence);
    from_[silence->from()].push_back(silence);
  }
  mark_late();
}

Silences::List Silences::between(const std::map<Node, List>& index, const Node& node, Nanos from, Nanos until) {
  const auto known = index.find(node);
  if (known == index.end()) return {};
  const List& list = known->second;
  const std::span undated(std::ranges::lower_bound(list, Nanos{0}, {}, &Silence::time),
                          std::ranges::upper_bound(list, Nanos{0}, {}, &Silence::time));
  const auto first = std::ranges::lower_bound(list, from, {}, &Silence::time);
  List found(first, std::ranges::upper_bound(first, list.end(), until, {}, &Silence::time));
  if (from > 0) found.insert(found.begin(), undated.begin(), undated.end());
  return found;
}

// A process that fails first, late in its job's run of failures, has met the ranks that aborted. So has one that fails
// towards a host that failed well before. Any other has met a new fault.
void Silences::mark_late() {
  struct Run {
    Nanos first = 0;
    Nanos last = 0;
    std::set<std::pair<Name, Owner>> first_wave{};
    std::map<Name, Nanos> failed{};  // when each host first did
  };
  std::map<Name, Run> runs;
  for (Silence* silence : all_) {
    if (!silence->is_of_parallel_job() || silence->time == 0) continue;
    Run& run = runs[silence->job];
    if (run.first == 0 || silence->time - run.last > rules::kSpread) run = {silence->time};
    run.last = silence->time;
    const std::pair process(silence->first().host, silence->first().owner);
    if (silence->time - run.first <= rules::kFirstWave) run.first_wave.insert(process);
    run.failed.try_emplace(process.first, silence->time);
    const auto peer = silence->peer.host.empty() ? run.failed.end() : run.failed.find(silence->peer.host);
    silence->is_late = !run.first_wave.contains(process) ||
                       (peer != run.failed.end() && silence->time - peer->second > rules::kFirstWave);
  }
}

}  // namespace cmwatch
