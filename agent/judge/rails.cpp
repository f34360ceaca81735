// Dead hosts are blamed by many and say nothing themselves. On a dead rail or spine, the hosts blame each other.
#include <climits>

#include "agent/facts/disjoint_sets.h"
#include "agent/judge/timeouts.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

using PortKey = std::pair<const Host*, Name>;

// A rail is the ports that connections join. Where a peer is not known, a device's name has to stand for it.
class RailFinder {
 public:
  void join(const PortKey& a, const PortKey& b) {
    const std::size_t from = rail_of(a);
    sets_.join(from, rail_of(b));
  }
  std::size_t rail_of(const PortKey& port) {
    return sets_.set_of(numbers_.try_emplace({port.first, port.second.hash()}, numbers_.size()).first->second);
  }

 private:
  std::map<std::pair<const Host*, std::size_t>, std::size_t> numbers_;
  DisjointSets sets_;
};

struct RailEvidence {
  TimeoutList timeouts{};
  std::set<const Host*> witnesses{};  // of those
  std::size_t failures = 0;
};

// Agents list their addresses. In a log or a bare trace, an address that nobody claims may be a witness's own.
bool is_from_agent(const PeerTimeout& timeout) {
  const PlacedFact& at = timeout.at();
  return !at->is_from_log() && at.host->saw(sight::kQps, at->known, at->known);
}

bool may_be_gone(const PeerTimeout& timeout) { return timeout.may_lead_to_unseen && is_from_agent(timeout); }

RailEvidence weigh_rail(const Timeouts& timeouts, const TimeoutList& run, bool of_several_rails) {
  std::set<const Host*> failing;
  for (const PeerTimeout* timeout : run) {
    if (timeout->is_free()) failing.insert(timeout->at().host);
  }
  RailEvidence rail;
  std::set<const Host*> peers;
  std::map<const Host*, std::size_t> touched;
  std::size_t exact = 0;
  for (const PeerTimeout* timeout : run) {
    const PlacedFact& at = timeout->at();
    const Host& peer = *at.targets.front().port->host;
    // A peer that other rails cannot reach either is a fault of its own.
    const bool is_gone =
        !at.is_ambiguous() && !failing.contains(&peer) &&
        (peer.fell_silent(at.time) || std::ranges::any_of(timeouts.towards(peer), [&](const PeerTimeout* other) {
           return other->is_first && other->at().host == at.host && other->first()->device != at->device;
         }));
    if (!timeout->counts() || is_gone || may_be_gone(*timeout)) continue;
    rail.timeouts.push_back(timeout);
    rail.witnesses.insert(at.host);
    rail.failures += timeout->peers;
    touched[at.host] += timeout->peers;
    exact += at.is_ambiguous() ? 0 : 1;
    for (const Target& target : at.targets) {
      peers.insert(target.port->host);
      ++touched[target.port->host];
    }
  }
  if (rail.witnesses.size() < rules::kSeveral || peers.size() < rules::kSeveral) return {};
  const Nanos time = rail.timeouts.front()->at().time;
  const auto up = std::ranges::count_if(
      peers, [&](const Host* peer) { return failing.contains(peer) || peer->saw(0, time, time); });
  const auto unknown = std::ranges::count_if(peers, [](const Host* peer) { return !peer->is_placed(); });
  constexpr std::size_t kMany = 8;
  const std::size_t askers = of_several_rails ? rail.failures : rail.witnesses.size();
  const bool may_be_witnesses = !is_from_agent(*rail.timeouts.front()) && unknown == std::ssize(peers) &&
                                4 * peers.size() > (peers.size() < kMany ? 3 : 2) * askers;
  const bool are_each_other = 2 * up > std::ssize(peers) - unknown && (!of_several_rails || 2 * up > unknown);
  if (!are_each_other && !may_be_witnesses) return {};
  // No port is on several rails, so a host that is only among each failure's candidates explains none.
  if (of_several_rails && 4 * exact < rail.timeouts.size() && rail.witnesses.size() > rules::kSeveral &&
      up == std::ssize(peers))
    return rail;
  // One or two ports that every timeout crossed explain it as well, with less.
  std::vector<std::size_t> most;
  most.reserve(touched.size());
  for (const auto& [host, count] : touched) most.push_back(count);
  std::ranges::sort(most, std::greater());
  const bool has_hub = most[0] >= rail.failures || (rail.witnesses.size() > 4 && exact == rail.timeouts.size() &&
                                                    most[0] + most[1] >= rail.failures);
  return has_hub ? RailEvidence() : rail;
}

void blame_rail(JudgeState& state, Verdict& verdict, const RailEvidence& rail) {
  verdict.cause = FaultCause::rail;
  std::map<std::string, std::size_t> names;
  std::set<std::string> devices;
  for (const PeerTimeout* timeout : rail.timeouts) {
    state.take_evidence(verdict, timeout->episode);
    ++names[timeout->first()->device.text()];
    devices.insert(timeout->first()->device.text());
  }
  verdict.device = std::ranges::max_element(names, {}, [](const auto& item) { return item.second; })->first;
  verdict.reasons.push_back(counted(rail.witnesses.size(), "host") + " lost each other, all through " +
                            (devices.size() > 1 ? "ports that connect to each other: " : "") + list_of(devices));
}

// Where many cannot be reached, that says nothing against a host whose agent is absent.
void take_unseen(JudgeState& state, Verdict& verdict, const TimeoutList& run) {
  for (const PeerTimeout* timeout : run) {
    if (!timeout->is_free() || !may_be_gone(*timeout)) continue;
    for (FactRef* ref : timeout->episode.facts) state.take_effect(verdict, *ref);
  }
}

void blame_fabric(JudgeState& state, Verdict& verdict, const RailEvidence& fabric) {
  verdict.cause = FaultCause::path_cut;
  for (const PeerTimeout* timeout : fabric.timeouts) state.take_evidence(verdict, timeout->episode);
  std::set<std::string> witnesses;
  for (const Host* host : fabric.witnesses) witnesses.insert(host->text());
  verdict.certainty = Certainty::suspected;
  verdict.target = "on several rails, among " + list_of(witnesses);
  verdict.reasons.push_back(
      counted(witnesses.size(), "host") +
      " lost each other, and no host, port or rail is common to that, so look at the spine switches");
}

}  // namespace

Candidates rails(JudgeState& state, const std::shared_ptr<const Timeouts>& timeouts) {
  constexpr std::size_t kEnoughToJoin = 8;
  std::set<const Host*> witnesses;
  for (const PeerTimeout& timeout : timeouts->all()) witnesses.insert(timeout.at().host);
  if (witnesses.size() < rules::kSeveral) return {};
  RailFinder finder;
  const auto host_of = [&](const Fact* fact) { return &state.placed.hosts().at({fact->host, {}}); };
  for (const auto& [ours, theirs, lead] : state.placed.pairings())
    finder.join({host_of(ours), ours->device}, {host_of(theirs), theirs->device});
  const bool has_pairings = !state.placed.pairings().empty();
  for (const PeerTimeout& timeout : timeouts->all()) {
    const PlacedFact& at = timeout.at();
    for (const Target& target : std::span(at.targets).first(std::min(at.targets.size(), kEnoughToJoin))) {
      const Host& peer = *target.port->host;
      if (peer.is_placed() && (timeout.is_first || !target.port->device.empty()))
        finder.join({at.host, at->device}, {&peer, timeouts->device_at(timeout, peer)});
      if (!has_pairings) finder.join({at.host, at->device}, {nullptr, at->device});
    }
  }
  const auto rail_of = [&](const PeerTimeout& timeout) {
    return finder.rail_of({timeout.at().host, timeout.first()->device});
  };
  std::map<std::size_t, TimeoutList> by_rail;
  std::map<std::size_t, TimeoutList> by_job;
  for (const PeerTimeout& timeout : timeouts->all()) {
    if (timeout.at().targets.empty() || timeout.first()->device.empty()) continue;
    by_rail[rail_of(timeout)].push_back(&timeout);
    if (timeout.is_of_job() && timeout.is_first) by_job[timeout.at().job].push_back(&timeout);
  }
  Candidates candidates;
  for (const auto& [number, list] : by_rail) {
    for (const TimeoutList& run : runs_of(list)) {
      candidates.push_back({[timeouts, run] { return Support{weigh_rail(*timeouts, run, false).failures}; },
                            [&state, timeouts, run](Verdict& verdict) {
                              blame_rail(state, verdict, weigh_rail(*timeouts, run, false));
                              take_unseen(state, verdict, run);
                            }});
    }
  }
  for (const auto& [job, list] : by_job) {
    for (TimeoutList& run : runs_of(list)) {
      const TimeoutList whole = run;
      // What began to wait after the job's first failure may have met a rank that aborted unseen.
      const Nanos latest = run.front()->at().time + std::max(run.front()->first()->retry_time, rules::kUsualRetries);
      std::erase_if(run, [&](const PeerTimeout* timeout) { return timeout->at().time > latest; });
      std::map<std::size_t, std::size_t> shares;
      std::size_t greatest = 0;
      for (const PeerTimeout* timeout : run) greatest = std::max(greatest, ++shares[rail_of(*timeout)]);
      if (4 * greatest > 3 * run.size()) continue;
      // It explains the later ones too, and better than a host that is only among each one's candidates.
      const auto support = [timeouts, run, whole] {
        Support all{0, INT_MAX};
        for (const PeerTimeout* timeout : weigh_rail(*timeouts, run, true).failures > 0 ? whole : TimeoutList())
          all.failures += timeout->counts() ? timeout->peers : 0;
        return all;
      };
      candidates.push_back({support, [&state, timeouts, run, whole](Verdict& verdict) {
                              blame_fabric(state, verdict, weigh_rail(*timeouts, run, true));
                              take_unseen(state, verdict, whole);
                            }});
    }
  }
  return candidates;
}

}  // namespace cmwatch
