#include "agent/report/finding_groups.h"

#include <algorithm>
#include <tuple>

namespace cmwatch {
namespace {

constexpr std::size_t kMaxGroups = 5000;
constexpr std::size_t kMaxOwners = 64;

}  // namespace

FindingGroups::Entry& FindingGroups::entry_for(const std::string& host, const Finding& finding) {
  const auto make_key = [&](std::string_view on, std::string_view peer, std::string_view device) {
    key_.assign(name(finding.kind));
    for (const auto part : {std::string_view(finding.cause), on, peer, device}) key_.append("\n").append(part);
  };
  const auto peer = finding.destination.host_text();
  make_key(host, peer, finding.fact.device);
  if (const auto known = entries_.find(key_); known != entries_.end()) return known->second;

  FindingGroup group{host, std::string(peer), finding, 0, false, finding.time(), finding.time()};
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
  if (group.example.count() > 1 && finding.count() == 1) group.example = finding;
  group.count += finding.count();
  group.lower_bound = group.lower_bound || finding.lower_bound;
  group.first = std::min(group.first, finding.time());
  group.last = std::max(group.last, finding.time());
  const std::string owner = finding.fact.owner.text();
  owners[owners.size() < kMaxOwners || owners.contains(owner) ? owner : "other"] += finding.count();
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

}  // namespace cmwatch
