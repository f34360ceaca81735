#include "agent/analysis/diagnosis/shared_causes.h"

#include <sys/wait.h>

#include <algorithm>
#include <cstring>

#include "probes/events/text.h"

namespace cmwatch {
namespace {

using rules::kClockSkew;
using rules::kFirstWave;
using rules::kSeveral;
using rules::kSpread;

bool is_unexplained(const Silence* silence) {
  return silence->verdict == nullptr && !silence->is_late && !silence->peer.address.empty();
}

// Calls `weigh` for each run of silences with no long pause.
template <typename Weigh>
void for_each_run(Silences::List list, Weigh weigh) {
  std::ranges::stable_sort(list, {}, &Silence::time);
  for (auto first = list.begin(); first != list.end();) {
    auto last = std::adjacent_find(first, list.end(), [](const Silence* a, const Silence* b) {
      return b->time - a->time > rules::kUnnamedDevice;
    });
    if (last != list.end()) ++last;
    Silences::List run(std::exchange(first, last), last);
    std::erase_if(run, [](const Silence* silence) { return silence->verdict != nullptr; });
    if (!run.empty()) weigh(run);
  }
}

// The earliest end on the peer's host, of the silence's job or of a process that had a QP to the witness.
Clue* end_before(const Casework& work, const Silence& silence) {
  const Clue& failed = *silence.episode.clues.front();
  Clue* earliest = nullptr;
  for (Clue* clue : work.on_host(silence.peer.host, -kLatestTime, silence.time == 0 ? kLatestTime : silence.time)) {
    const Fact& end = *clue->fact;
    if (end.kind != FactKind::process_ended || (end.is_from_log() && end.value == number(Ender::launcher))) continue;
    const bool is_timed = silence.time != 0 && work.shares_clock(end);
    if (is_timed && (end.last > silence.time || end.last < silence.time - kSpread)) continue;
    // What ended before this QP was connected was not its other end.
    if (is_timed && failed->age != 0 && end.last < failed->known - failed->age - kSecond) continue;
    const bool was_its_peer =
        may_be_same_job(*clue, failed) || (!end.peer.empty() && work.topology.locate(end.peer).host == failed->host);
    // How it ended is better than that it closed its QPs.
    const bool is_better =
        earliest == nullptr || ((*earliest)->status == kOnlyClosedQps && end.status != kOnlyClosedQps &&
                                end.last < (*earliest)->last + kClockSkew);
    if (was_its_peer && is_better) earliest = clue;
  }
  return earliest;
}

bool another_device_works(const Casework& work, const Silences::List& run) {
  const Fact& first = run.front()->first();
  Fact other{.host = first.host, .boot = first.boot};
  for (const Fact* works = nullptr;
       (works = work.success(FactKind::device_works, other, std::max(other.last, first.known - rules::kWorkedLately),
                             other.order)) != nullptr;) {
    if (works->begin > run.back()->episode.closes()) break;
    if (works->device != first.device) return true;
    other.last = works->last;
    other.order = works->order + 1;
  }
  return false;
}

struct PortEvidence {
  Silences::List silences;
  std::set<Node> unreached;  // by it, and by no other host or rail
  std::set<Node> witnesses;
  std::size_t both_ways = 0;
  bool other_rails_fail = false;
};

PortEvidence weigh_port(const Silences& silences, const Node& host, const Name& device, const Silences::List& run) {
  PortEvidence port;
  const Nanos from = run.front()->time - kFirstWave;
  const Nanos until = run.back()->time + kFirstWave;
  for (Silence* inbound : silences.towards(host, from, until)) {
    if (!is_unexplained(inbound) || !may_be_same(inbound->peer_device(), device)) continue;
    port.witnesses.insert(inbound->from());
    port.silences.push_back(inbound);
  }
  for (Silence* outbound : run) {
    const bool both_ways = port.witnesses.contains(outbound->to());
    const auto others = both_ways ? Silences::List() : silences.towards(outbound->to(), from, until);
    if (std::ranges::any_of(others, [&](const Silence* s) {
          return !s->is_late && (s->from() != host || s->first().device != device);
        }))
      continue;
    port.both_ways += port.unreached.insert(outbound->to()).second && both_ways ? 1 : 0;
    port.silences.push_back(outbound);
  }
  port.other_rails_fail = std::ranges::any_of(silences.seen_by(host, from, until), [&](const Silence* s) {
    return is_unexplained(s) && s->first().device != device;
  });
  return port;
}

void convict_port(Casework& work, const PortEvidence& port, const Fact& own, bool is_proven, std::string reason) {
  Verdict& verdict = work.open(FaultCause::qp_failures);
  for (Silence* silence : port.silences) take_silence(work, verdict, *silence);
  if (!is_proven) verdict.certainty = Certainty::suspected;
  verdict.host = own.host;
  verdict.device = own.device;
  verdict.culprits = {{own.host, own.device}};
  verdict.reasons.push_back(std::move(reason));
}

}  // namespace

void take_silence(const Casework& work, Verdict& verdict, Silence& silence) {
  work.take_evidence(verdict, silence.episode);
  silence.verdict = &verdict;
}

bool is_struck(const Fact& end) {
  return end.status > 0 && WIFSIGNALED(end.status) && WTERMSIG(end.status) != SIGABRT &&
         end.value != number(Ender::launcher);
}

std::string describe_end(const Fact& end) {
  if (end.status == kOnlyClosedQps) return "closed its QPs";
  if (end.value == number(Ender::oom_killer)) return "was killed by the OOM killer, with SIGKILL";
  if (!WIFSIGNALED(end.status)) return "exited with status " + std::to_string(WEXITSTATUS(end.status));
  const char* signal = sigabbrev_np(WTERMSIG(end.status));
  return "was killed by " +
         (signal != nullptr ? std::string("SIG") + signal : "signal " + std::to_string(WTERMSIG(end.status)));
}

std::string describe_process(const Fact& end) {
  const std::string owner = end.subject().owner();
  return (owner == "unknown" ? "A process" : owner) + (end.host.empty() ? "" : " on " + end.host.text());
}

// A counter is read up to two seconds after the failure, so it goes by the failure's earliest time.
bool ended_as_victim(const Casework& work, const Clue& end) {
  const bool is_timed = work.shares_clock(*end.fact);
  return std::ranges::any_of(work.on_host(end->host), [&](const Clue* clue) {
    const Fact& fact = *clue->fact;
    const bool lost_device = fact.kind == FactKind::uses_device && clue->verdict != nullptr &&
                             fact.value <= number(FactKind::no_manager) &&
                             until(*clue->verdict) >= end->last - rules::kLastRetry;
    const bool failed =
        !fact.owner.is_kernel() &&
        (fact.finding == FindingKind::qp_failed ||
         (rules::row_for(fact.kind) != nullptr && (fact.owner.is_program || fact.finding == FindingKind::call_failed)));
    if (!(failed || lost_device) || !may_be_same_job(*clue, end)) return false;
    if (!is_timed || !work.shares_clock(fact))
      return !fact.is_from_log() || !end->is_from_log() || fact.order < end->order;
    return fact.begin <= end->last && (lost_device || fact.last >= end->last - kSpread);
  });
}

void find_ended_processes(Casework& work, const Silences& silences) {
  if (work.of_kind(FactKind::process_ended).empty()) return;
  std::map<Name, const Silence*> job_began;
  for (Silence* silence : silences.all()) {
    const Silence*& first = job_began[silence->job];
    if (first == nullptr || (!silence->is_late && !first->is_near(*silence, kSpread))) first = silence;
    if (!is_unexplained(silence) || !silence->of_data || silence->peer.host.empty()) continue;
    Clue* end = end_before(work, *silence);
    if (end == nullptr) continue;
    if (end->verdict == nullptr) {
      // A launcher kills the other ranks when one fails, and clocks differ.
      const bool came_first =
          first->to() == silence->to() || first->time == 0 || (*end)->last < first->time - kClockSkew;
      if (!came_first || ended_as_victim(work, *end)) continue;
      end->verdict = &work.open(FaultCause::process_ended);
    }
    take_silence(work, *end->verdict, *silence);
  }
  for (const Clue* clue : work.of_kind(FactKind::process_ended)) {
    if (clue->verdict == nullptr) continue;
    const Fact& end = *clue->fact;
    Verdict& verdict = *clue->verdict;
    // A program aborts or exits by itself when its QP fails, so that proves something only where we would have seen the
    // failure.
    const bool was_struck = is_struck(end);
    const bool was_watched = work.sight.saw(end.host, sight::kQps, end.last - rules::kLastRetry, end.last + kClockSkew);
    verdict.certainty = end.status != kOnlyClosedQps && end.grade < Grade::inferred &&
                                (was_struck || (was_watched && end.value != number(Ender::launcher)))
                            ? Certainty::observed
                            : Certainty::suspected;
    verdict.peer = verdict.evidence.front()->peer;
    verdict.culprits = {{.host = end.host, .address = verdict.peer, .process = end.owner}};
    verdict.target = describe_process(end);
    verdict.reasons.push_back(verdict.target + " " + describe_end(end) +
                              ", and no QP of its own is known to have failed before");
    if (work.shares_clock(end)) verdict.begin = std::min(verdict.begin, end.last);
    verdict.evidence.insert(verdict.evidence.begin(), &end);
  }
}

// Dead hosts are blamed by many and say nothing themselves. On a dead rail, the hosts blame each other.
void find_rails(Casework& work, const Silences& silences) {
  std::map<std::pair<Name, Name>, Silences::List> by_rail;
  for (Silence* silence : silences.all()) {
    if (is_unexplained(silence) && !silence->first().device.empty())
      by_rail[{silence->first().device, silence->job}].push_back(silence);
  }
  std::map<Name, Verdict*> latest;
  for (const auto& [rail, list] : by_rail) {
    const Name& device = rail.first;
    for_each_run(list, [&](const Silences::List& run) {
      std::map<Node, std::size_t> touched;
      std::set<Node> witnesses;
      std::set<Node> peers;
      for (const Silence* silence : run) {
        witnesses.insert(silence->from());
        peers.insert(silence->to());
        ++touched[silence->from()];
        ++touched[silence->to()];
      }
      const auto blame_back = std::ranges::count_if(peers, [&](const Node& peer) { return witnesses.contains(peer); });
      const auto unknown = std::ranges::count_if(peers, [](const Node& peer) { return peer.first.empty(); });
      const bool are_each_other = 2 * blame_back > std::ssize(peers) - unknown ||
                                  (unknown == std::ssize(peers) && 4 * peers.size() > 3 * witnesses.size());
      // One or two ports that nearly every silence crossed explain it as well, with less.
      std::vector<std::size_t> most;
      most.reserve(touched.size());
      for (const auto& [node, count] : touched) most.push_back(count);
      std::ranges::sort(most, std::greater());
      const bool has_hub = most[0] == run.size() || (witnesses.size() > 4 && most[0] + most[1] >= run.size());
      if (witnesses.size() < kSeveral || peers.size() < kSeveral || !are_each_other || has_hub) return;
      Verdict*& verdict = latest[device];
      if (verdict == nullptr || std::abs(verdict->known - run.front()->first().known) > kSpread) {
        verdict = &work.open(FaultCause::rail);
        verdict->reasons.push_back(counted(witnesses.size(), "host") + " lost " + counted(peers.size(), "peer") +
                                   ", all through " + device.text());
      }
      for (Silence* silence : run) {
        // A peer that other rails cannot reach either is a fault of its own.
        const auto others =
            witnesses.contains(silence->to())
                ? Silences::List()
                : silences.towards(silence->to(), silence->time - kFirstWave, silence->time + kFirstWave);
        if (verdict->evidence.empty() ||
            std::ranges::none_of(others, [&](const Silence* s) { return !s->is_late && s->first().device != device; }))
          take_silence(work, *verdict, *silence);
      }
      verdict->device = device;
    });
  }
}

void find_ports(Casework& work, const Silences& silences) {
  struct Candidate {
    std::size_t size;
    Node host;
    Silences::List run;
  };
  std::vector<Candidate> candidates;
  for (const auto& [witness, seen] : silences.by_witness()) {
    const Node& host = witness;
    std::map<Name, Silences::List> by_device;
    for (Silence* silence : seen) {
      if (is_unexplained(silence) && silence->of_data && !silence->first().device.empty())
        by_device[silence->first().device].push_back(silence);
    }
    for (const auto& [device, list] : by_device) {
      for_each_run(list, [&](const Silences::List& run) {
        const std::size_t size =
            run.size() + silences.towards(host, run.front()->time - kFirstWave, run.back()->time + kFirstWave).size();
        if (size > 2) candidates.push_back({size, host, run});
      });
    }
  }
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::size);
  for (auto& [size, host, run] : candidates) {
    std::erase_if(run, [](const Silence* silence) { return silence->verdict != nullptr; });
    if (run.empty()) continue;
    const Fact& own = run.front()->first();
    const PortEvidence port = weigh_port(silences, host, own.device, run);
    const std::string unreached = counted(port.unreached.size(), "peer");
    if (port.both_ways > 0 && (port.unreached.size() > 1 || port.witnesses.size() > 1)) {
      convict_port(work, port, own, port.both_ways > 1,
                   "it could not reach " + unreached + ", and " + counted(port.witnesses.size(), "host") +
                       " could not reach it");
    } else if (port.unreached.size() >= kSeveral && !port.other_rails_fail) {
      // A job's log shows the devices that fail, and says nothing of the rest.
      const bool others_work = another_device_works(work, run);
      if (others_work || own.is_from_log())
        convict_port(work, port, own, false,
                     "retries were exceeded to " + unreached + " from this device" +
                         (others_work ? ", while another device works" : ", and from no other"));
    }
  }
}

}  // namespace cmwatch
