#include "agent/analysis/diagnosis/peer_causes.h"

#include <algorithm>

#include "agent/analysis/diagnosis/direct_causes.h"
#include "agent/analysis/diagnosis/other_end.h"
#include "agent/analysis/diagnosis/shared_causes.h"

namespace cmwatch {
namespace {

using rules::kClockSkew;
using rules::kFirstWave;
using rules::kSpread;

class PeerCauses {
 public:
  explicit PeerCauses(Casework& work) : work_(work), silences_(work) {}

  void find() {
    if (silences_.all().empty()) return;
    lay_on_the_peers_faults();
    spread(kFirstWave);
    find_ended_processes(work_, silences_);
    find_rails(work_, silences_);
    find_ports(work_, silences_);
    blame_peers([&](const Silence& silence) {
      const bool names_peer = !silence.peer.address.empty() || !silence.is_of_parallel_job();
      return names_peer && !silence.is_late && !may_be_towards_victim(silence);
    });
    spread(-kClockSkew);
    lay_on_their_jobs();
    // Where each of the first failures may be towards a victim, one of them still began it.
    blame_peers([](const Silence& silence) { return !silence.is_late && !silence.peer.address.empty(); });
    spread(-kClockSkew);
    lay_on_their_jobs();
    blame_peers([](const Silence& /*silence*/) { return true; });
    merge_peers_of_a_job();
    for (Verdict* verdict : about_peers_) {
      if (!verdict->evidence.empty()) ask_the_other_end(work_, silences_, *verdict);
    }
  }

 private:
  static void take_as_effect(Verdict& verdict, Silence& silence) {
    for (Clue* clue : silence.episode.clues) Casework::take_effect(verdict, *clue);
    silence.verdict = &verdict;
  }

  bool fits(const Verdict& theirs, const Silence& silence) const {
    const Fact& first = silence.first();
    const bool is_timed = silence.time != 0 && work_.shares_clock(*theirs.evidence.front());
    if (theirs.cause == FaultCause::backlog_full) {
      return first.kind == FactKind::unanswered && first.service == theirs.evidence.front()->service &&
             (!is_timed ||
              (theirs.begin - kClockSkew <= silence.episode.until() && first.begin - kClockSkew <= until(theirs)));
    }
    return is_timed ? device_fault_fits(work_, theirs, first, silence.peer_device(), kClockSkew)
                    : may_be_same(theirs.device, silence.peer_device());
  }

  // Direct evidence beats inference: the peer's own device failed, or its listener is full.
  void lay_on_the_peers_faults() {
    for (Verdict& theirs : work_.verdicts) {
      const Fact& first = *theirs.evidence.front();
      const bool of_device = rules::row_for(first.kind)->scope == rules::Scope::device && first.grade != Grade::claimed;
      if (!of_device && theirs.cause != FaultCause::backlog_full) continue;
      const bool is_timed = work_.shares_clock(first);
      std::set<std::string> witnesses;
      for (Silence* silence :
           silences_.towards({theirs.host, {}}, is_timed ? theirs.begin - kSpread : -kLatestTime,
                             is_timed ? std::min(until(theirs), kLatestTime - kSpread) + kSpread : kLatestTime)) {
        if (silence->verdict != nullptr || !fits(theirs, *silence)) continue;
        take_as_effect(theirs, *silence);
        if (silence->first().host != theirs.host) witnesses.insert(silence->first().host.text());
      }
      if (!witnesses.empty()) theirs.reasons.push_back(list_of(witnesses) + " got no answer from it meanwhile");
    }
  }

  // The peer had failed towards a third host by then, so it was alive, and may have aborted.
  bool may_be_towards_victim(const Silence& silence) const {
    if (!silence.of_data || silence.peer.host.empty()) return false;
    const auto theirs = silences_.seen_by(silence.to(), silence.time - kSpread,
                                          silence.time == 0 ? kLatestTime : silence.time + kClockSkew);
    const auto is_same_job = [&](const Silence* other) {
      return may_be_same_job(*other->episode.clues.front(), *silence.episode.clues.front());
    };
    const bool is_mutual = std::ranges::any_of(theirs, [&](const Silence* other) {
      const bool blames_us = other->verdict == nullptr || other->verdict->peer == other->first().peer;
      return other->to() == silence.from() && blames_us && !other->is_late && !silence.is_late;
    });
    return !is_mutual && (std::ranges::any_of(theirs, is_same_job) || victim_before(silence, -kClockSkew) != nullptr);
  }

  // The verdict that hit the silence's job on the peer's host at least `before` earlier.
  Verdict* victim_before(const Silence& silence, Nanos before) const {
    const bool is_timed = silence.time != 0;
    if (!is_timed && before > 0) return nullptr;
    for (const Clue* clue : is_timed ? work_.on_host(silence.peer.host, silence.time - kSpread, silence.time - before)
                                     : work_.on_host(silence.peer.host)) {
      const Fact& fact = *clue->fact;
      if (clue->verdict == nullptr || fact.owner.empty() || fact.owner.is_kernel() || fact.grade == Grade::claimed)
        continue;
      // A job rides out a short loss of its link.
      const bool is_fatal =
          fact.finding == FindingKind::qp_failed || fact.kind == FactKind::process_ended ||
          (fact.finding == FindingKind::call_failed && blame_of(clue->verdict->cause) == Blame::local_setup) ||
          (blame_of(clue->verdict->cause) == Blame::local_device && until(*clue->verdict) >= fact.known + kFirstWave);
      if (is_fatal && may_be_same_job(*clue, *silence.episode.clues.front())) return clue->verdict;
    }
    return nullptr;
  }

  // Clocks differ, so this follows who failed towards whom, however often it has to.
  void spread(Nanos before) {
    std::deque<Silence*> waiting(silences_.all().begin(), silences_.all().end());
    for (; !waiting.empty(); waiting.pop_front()) {
      Silence& silence = *waiting.front();
      if (silence.verdict != nullptr || !silence.of_data || silence.peer.host.empty()) continue;
      Verdict* verdict = victim_before(silence, before);
      if (verdict == nullptr) continue;
      take_as_effect(*verdict, silence);
      for (Silence* next : silences_.towards(silence.from(), silence.time - kClockSkew,
                                             silence.time + (silence.time == 0 ? 0 : kClockSkew))) {
        if (next->verdict == nullptr && expanded_.emplace(next, before).second) waiting.push_back(next);
      }
    }
  }

  // What is late, or names no peer, goes to the verdict that last hit its job.
  void lay_on_their_jobs() {
    std::map<Name, std::pair<Nanos, Verdict*>> latest;
    for (const Silence* silence : silences_.all()) {
      if (silence->verdict != nullptr && silence->is_of_parallel_job())
        latest.try_emplace(silence->job, silence->time, silence->verdict);
    }
    for (Silence* silence : silences_.all()) {
      const auto job = latest.find(silence->job);
      if (job == latest.end() || !silence->is_of_parallel_job()) continue;
      auto& [time, verdict] = job->second;
      const bool follows =
          (silence->is_late || silence->peer.address.empty()) && std::abs(silence->time - time) <= kSpread;
      if (silence->verdict == nullptr && follows) take_as_effect(*verdict, *silence);
      if (silence->verdict != nullptr) job->second = {silence->time, follows ? verdict : silence->verdict};
    }
  }

  bool overlaps(const Verdict& verdict, const Silence& silence) const {
    const Fact& first = *verdict.evidence.front();
    if (verdict.host == silence.first().host && first.boot == silence.first().boot &&
        first.is_from_log() == silence.first().is_from_log())
      return silence.first().known < closes_.at(&verdict) ||
             (verdict.state != FaultState::over && silence.first().known == closes_.at(&verdict));
    return silence.time == 0 || !work_.shares_clock(first) ||
           silence.first().begin - kClockSkew <= closes_.at(&verdict);
  }

  // Two hosts that blame each other have one fault between them.
  template <typename Which>
  void blame_peers(Which which) {
    for (Silence* silence : silences_.all()) {
      if (silence->verdict != nullptr || (!which(*silence) && may_be_towards_victim(*silence))) continue;
      const Fact& first = silence->first();
      const Node subject = !first.peer.empty()
                               ? silence->to()
                               : Node{first.owner.is_program ? silence->job : first.host,
                                      Address::of(first.owner.is_program ? "?" : "?" + first.device.text())};
      Verdict*& verdict = by_peer_[subject];
      const auto mirror = silence->peer.host.empty() ? by_peer_.end() : by_peer_.find(silence->from());
      if (verdict != nullptr && verdict->begin - kSpread <= first.known && overlaps(*verdict, *silence)) {
        if (verdict->device != first.device) verdict->device = {};
      } else if (!which(*silence)) {
        continue;
      } else if (mirror != by_peer_.end() && mirror->second != nullptr && mirror->second->host == silence->peer.host &&
                 overlaps(*mirror->second, *silence)) {
        take_silence(work_, *mirror->second, *silence);
        continue;
      } else {
        verdict = about_peers_.emplace_back(&work_.open(rules::row_for(first.kind)->cause));
        verdict->device = first.device;
        verdict->peer = first.peer;
        if (!first.peer.empty()) verdict->culprits = {silence->peer};
        closes_[verdict] = -kLatestTime;
      }
      take_silence(work_, *verdict, *silence);
      closes_[verdict] = std::max(closes_[verdict], silence->episode.closes());
      if (verdict->culprits.empty()) continue;
      Entity& culprit = verdict->culprits.front();
      if (culprit.address != first.peer) culprit.device = {};
      culprit.lasts = verdict->state == FaultState::active;
    }
  }

  // The hosts that one job lost at once, such as a rack, are one fault, unless far fewer saw one than the other.
  void merge_peers_of_a_job() {
    constexpr std::size_t kComparable = 8;
    std::map<const Verdict*, const Silence*> firsts;
    for (const Silence* silence : silences_.all()) {
      const auto [first, fresh] = firsts.try_emplace(silence->verdict, silence);
      if (!silence->is_of_parallel_job()) first->second = nullptr;
    }
    std::vector<Verdict*> by_size = about_peers_;
    std::ranges::stable_sort(by_size, std::greater(), [](const Verdict* verdict) { return verdict->evidence.size(); });
    std::map<Name, std::multimap<Nanos, std::pair<Verdict*, std::size_t>>> merged;
    for (Verdict* verdict : by_size) {
      const Silence* first = firsts.at(verdict);
      if (first == nullptr || verdict->culprits.empty() ||
          is_alive(work_, silences_, verdict->culprits.front().host, *verdict))
        continue;
      auto& of_job = merged[first->job];
      const auto same =
          std::find_if(of_job.lower_bound(first->time - kFirstWave), of_job.upper_bound(first->time + kFirstWave),
                       [&](const auto& item) { return item.second.second <= kComparable * verdict->evidence.size(); });
      if (same == of_job.upper_bound(first->time + kFirstWave)) {
        of_job.emplace(first->time, std::pair(verdict, verdict->evidence.size()));
      } else {
        work_.merge(*same->second.first, *verdict);
      }
    }
  }

  Casework& work_;
  Silences silences_;
  std::map<Node, Verdict*> by_peer_;  // the latest
  std::vector<Verdict*> about_peers_;
  std::map<const Verdict*, Nanos> closes_;
  std::set<std::pair<const Silence*, Nanos>> expanded_;
};

}  // namespace

void find_peer_causes(Casework& work) { PeerCauses(work).find(); }

}  // namespace cmwatch
