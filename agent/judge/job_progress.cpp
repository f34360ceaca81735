#include "agent/judge/job_progress.h"

#include <algorithm>

namespace cmwatch {
namespace {

struct End {
  const PlacedFact* at;
  const QpRef* qp;
  const Port* peer;  // null if the QP has no address
  std::uint32_t sent;
  std::uint32_t expected;
};

// A QP that is older than its agent has no address, and is paired only if its numbers are unique.
std::vector<JobProgress::WaitingData> find_waiting(const Placed& placed, const Samples& samples) {
  using Key = std::tuple<std::uint32_t, std::uint32_t, std::size_t, std::size_t>;  // then the hosts' indices
  constexpr std::size_t kAnyHost = SIZE_MAX;
  std::vector<std::pair<Key, End>> ends;
  for (const PlacedFact* at : samples) {
    const ProgressSample& sample = sample_of(at);
    if ((*at)->listed().empty()) continue;
    const std::vector<QpRef>& qps = (*at)->listed().front().qps;
    for (std::size_t i = 0; i < std::min({qps.size(), sample.send_psns.size(), sample.receive_psns.size()}); ++i) {
      const QpRef& qp = qps[i];
      const End end{at, &qp, placed.find(qp.peer, *at->fact, &qp), sample.send_psns[i], sample.receive_psns[i]};
      if (end.peer != nullptr)
        ends.emplace_back(Key{qp.number, qp.remote, at->host->index, end.peer->host->index}, end);
      if (qp.peer.empty()) ends.emplace_back(Key{qp.number, qp.remote, kAnyHost, kAnyHost}, end);
    }
  }
  const auto key_of = &std::pair<Key, End>::first;
  std::ranges::stable_sort(ends, {}, key_of);
  std::vector<JobProgress::WaitingData> waiting;
  for (const auto& [key, ours] : ends) {
    const auto& [own, remote, here, there] = key;
    const Name device = ours.peer != nullptr ? ours.peer->device : Name();
    std::vector<const End*> found;
    const Key wanted{remote, own, there, here};
    for (auto at = std::ranges::lower_bound(ends, wanted, {}, key_of); at != ends.end() && at->first == wanted; ++at) {
      const End& theirs = at->second;
      // A host's devices each give out the same numbers.
      if (theirs.qp != ours.qp && (device.empty() || device == (*theirs.at)->device)) found.push_back(&theirs);
    }
    // Hosts are not sampled at one instant, so a keepalive may have left and not yet have arrived.
    const bool may_be_keepalive =
        sample_of(ours.at).traffic != Traffic::none && !sample_of(ours.at).times_out && !sample_of(ours.at).gets_rnr;
    const std::uint32_t ahead = found.size() == 1 ? psn_distance(found.front()->expected, ours.sent) : 0;
    if (ahead > (may_be_keepalive ? 2U : 0U) && ahead < 1U << 23U) waiting.push_back({ours.at, found.front()->at});
  }
  return waiting;
}

}  // namespace

JobProgress::JobProgress(const Placed& placed, const Samples& all) {
  std::map<const Host*, Nanos> latest;
  for (const PlacedFact* at : all) latest[at->host] = std::max(latest[at->host], (*at)->begin);
  std::set<const Process*> seen;
  std::set<Traffic> traffics;
  for (const PlacedFact* at : all) {
    if ((*at)->begin != latest[at->host]) continue;
    const ProgressSample& sample = sample_of(at);
    samples.push_back(at);
    if (seen.insert(at->process).second) processes.push_back(at);
    traffics.insert(sample.traffic);
    silent_for = std::min(silent_for, sample.silent_for);
    idle_for = std::min(idle_for, sample.idle_for);
  }
  const bool is_unknown =
      traffics.empty() || (traffics.contains(Traffic::unknown) && !traffics.contains(Traffic::data));
  traffic = is_unknown ? Traffic::unknown : *traffics.rbegin();
  for (const ProcessState least : {ProcessState::frozen, ProcessState::blocked}) {
    if (!halted.empty()) break;
    std::ranges::copy_if(processes, std::back_inserter(halted),
                         [&](const PlacedFact* at) { return sample_of(at).state >= least; });
  }
  if (is_still()) waiting = find_waiting(placed, samples);
}

std::string describe_state(const ProgressSample& sample) {
  // In the order of ProcessState.
  constexpr std::array kWords{
      "hidden", "asleep", "running", "blocked in the kernel", "blocked in a file system", "blocked in an RDMA destroy",
      "frozen", "stopped"};
  static_assert(kWords.size() == kNames<ProcessState>.size());
  return kWords[number(sample.state)];
}

}  // namespace cmwatch
