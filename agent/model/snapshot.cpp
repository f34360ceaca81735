#include "agent/model/snapshot.h"

#include <algorithm>

namespace cmwatch {

std::vector<PeerFailures> worst_peers(const std::map<std::string, std::uint64_t>& failures, std::size_t limit) {
  std::vector<PeerFailures> peers;
  peers.reserve(failures.size());
  for (const auto& [peer, count] : failures) peers.push_back({peer, count});
  std::stable_sort(peers.begin(), peers.end(), [](const auto& a, const auto& b) { return a.failures > b.failures; });
  peers.resize(std::min(peers.size(), limit));
  return peers;
}

namespace {

void keep_own(std::vector<Fault>& faults, std::uint32_t uid) {
  for (Fault& fault : faults) {
    const auto others = std::erase_if(fault.owners, [&](const auto& owner) {
      const auto known = fault.uids.find(owner.first);
      return known == fault.uids.end() || known->second != uid;
    });
    // A sentence of evidence may name any job or peer, or quote the kernel log.
    if (others > 0 || fault.blame() == Blame::local_device) fault.evidence.clear();
  }
  std::erase_if(faults,
                [](const Fault& fault) { return fault.blame() != Blame::local_device && fault.owners.empty(); });
}

}  // namespace

Snapshot as_seen_by(std::uint32_t uid, Snapshot snapshot) {
  const auto is_anothers = [&](const auto& item) { return item.subject.owner.uid != uid; };
  std::erase_if(snapshot.stuck, is_anothers);
  std::erase_if(snapshot.pending, is_anothers);
  snapshot.top_peers.clear();
  keep_own(snapshot.faults, uid);
  keep_own(snapshot.recent, uid);
  snapshot.only_own = true;
  return snapshot;
}

}  // namespace cmwatch
