#include "agent/facts/clocks.h"

#include <algorithm>

namespace cmwatch {
namespace {

// The two ends of a connection are usually made this close together.
constexpr Nanos kHandshake = 250 * kMillisecond;

Nanos median_of(std::vector<Nanos> values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

// One end may be slow to connect, so a clock leads only by as much as all their connections show.
Nanos least_lead(const std::vector<Nanos>& leads) {
  const auto [least, most] = std::ranges::minmax(leads);
  return least > kHandshake ? least : most < -kHandshake ? most : 0;
}

}  // namespace

std::map<Name, Nanos> clock_offsets(const Placed& placed) {
  std::map<Name, std::map<Name, std::vector<Nanos>>> leads;  // of the second over the first
  for (const auto& [ours, theirs, lead] : placed.pairings()) leads[ours->host][theirs->host].push_back(lead);
  std::map<Name, Nanos> offsets;
  for (const auto& [start, unused] : leads) {
    if (!offsets.try_emplace(start, 0).second) continue;
    std::vector<Name> joined{start};
    for (std::size_t next = 0; next < joined.size(); ++next) {
      const Name host = joined[next];
      const auto peers = leads.find(host);
      if (peers == leads.end()) continue;
      for (const auto& [peer, samples] : peers->second) {
        if (offsets.try_emplace(peer, offsets.at(host) + least_lead(samples)).second) joined.push_back(peer);
      }
    }
    std::vector<Nanos> all;
    all.reserve(joined.size());
    for (const Name& host : joined) all.push_back(offsets.at(host));
    const Nanos usual = median_of(all);
    for (const Name& host : joined) offsets.at(host) -= usual;
  }
  return offsets;
}

}  // namespace cmwatch
