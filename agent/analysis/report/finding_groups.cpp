#include "agent/analysis/report/finding_groups.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "probes/events/address.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxGroups = 5000;
constexpr std::size_t kMaxOwners = 64;

// One for each thing that went wrong, unlike the findings that draw a conclusion from several.
bool is_failure(FindingKind kind) {
  using enum FindingKind;
  return kind == destroy_timeout || kind == qp_error || kind == unreachable || kind == connect_error ||
         kind == addr_error || kind == route_error || kind == disconnect_timeout || kind == rejected ||
         kind == abandoned;
}

struct Share {
  std::uint64_t failures = 0;
  std::set<std::string_view> hosts;
  std::map<std::string_view, std::uint64_t> by_peer;
};
using Shares = std::map<std::string_view, Share>;

// Otherwise the one peer explains the failures as well as the device does.
bool is_spread_over_peers(const Share& share) {
  return std::all_of(share.by_peer.begin(), share.by_peer.end(),
                     [&](const auto& peer) { return peer.second * 3 <= share.failures * 2; });
}

Shares::const_iterator largest(const Shares& shares) {
  return std::max_element(shares.begin(), shares.end(),
                          [](const auto& a, const auto& b) { return a.second.failures < b.second.failures; });
}

}  // namespace

FindingGroups::Entry& FindingGroups::entry_for(const std::string& host, const Finding& finding) {
  const auto make_key = [&](std::string_view on, std::string_view peer, std::string_view device) {
    key_.assign(name(finding.kind));
    for (const auto part : {std::string_view(finding.cause), on, peer, device}) key_.append("\n").append(part);
  };
  const auto peer = host_of(finding.subject.destination);
  make_key(host, peer, finding.subject.device);
  if (const auto known = entries_.find(key_); known != entries_.end()) return known->second;

  FindingGroup group{host, std::string(peer), finding, 0, false, finding.time, finding.time};
  if (entries_.size() >= kMaxGroups) {
    if (entries_.size() >= 2 * kMaxGroups) group.host = "other";
    group.peer = "other";
    make_key(group.host, group.peer, "");
  }
  return entries_.try_emplace(key_, Entry{std::move(group)}).first->second;
}

void FindingGroups::add(const std::string& host, const Finding& finding) {
  auto& [group, owners] = entry_for(host, finding);
  // A count of suppressed lines says less than a line does.
  if (group.example.count > 1 && finding.count == 1) group.example = finding;
  group.count += finding.count;
  group.lower_bound = group.lower_bound || finding.lower_bound;
  group.first = std::min(group.first, finding.time);
  group.last = std::max(group.last, finding.time);
  const std::string owner = finding.subject.owner();
  owners[owners.size() < kMaxOwners || owners.contains(owner) ? owner : "other"] += finding.count;
}

std::vector<FindingGroup> FindingGroups::worst_first() const {
  std::vector<FindingGroup> groups;
  for (const auto& [key, entry] : entries_) {
    auto& owners = groups.emplace_back(entry.group).owners;
    for (const auto& [owner, count] : entry.owners) owners.push_back({owner, count});
    std::stable_sort(owners.begin(), owners.end(), [](const Tally& a, const Tally& b) { return a.count > b.count; });
  }
  std::stable_sort(groups.begin(), groups.end(), [](const FindingGroup& a, const FindingGroup& b) {
    return std::tie(a.example.kind, b.count, a.first) < std::tie(b.example.kind, a.count, b.first);
  });
  return groups;
}

std::vector<CommonCause> find_common_causes(const std::vector<FindingGroup>& groups) {
  Shares peers;
  Shares devices;
  std::uint64_t all_failures = 0;
  for (const auto& group : groups) {
    if (!is_failure(group.example.kind)) continue;
    all_failures += group.count;
    const auto add_to = [&](Shares& shares, std::string_view key) {
      if (key.empty() || key == "other" || key == "unknown") return;
      shares[key].failures += group.count;
      shares[key].hosts.insert(group.host);
      shares[key].by_peer[group.peer] += group.count;
    };
    add_to(peers, group.peer);
    add_to(devices, group.example.subject.device);
  }
  // Half is enough: where the peer's own recording is among the inputs, it reports the same failures from its side.
  const auto dominates = [&](const Share& share) { return share.failures * 2 >= all_failures; };
  const auto cause = [&](const char* what, const Shares::value_type& share) {
    return CommonCause{what, std::string(share.first), share.second.failures, all_failures, share.second.hosts.size()};
  };
  const auto peer = largest(peers);
  if (peer != peers.end() && dominates(peer->second) && peer->second.hosts.size() > 1) return {cause("peer", *peer)};
  const auto device = largest(devices);
  if (device != devices.end() && dominates(device->second) && is_spread_over_peers(device->second)) {
    return {cause("device", *device)};
  }
  return {};
}

}  // namespace cmwatch
