#include "agent/daemon/own_facts.h"

#include <algorithm>
#include <set>
#include <span>

#include "agent/facts/stored_facts.h"

namespace cmwatch {
namespace {

std::size_t listed_owners(const Fact& fact, std::uint32_t uid) {
  return fact.qps ? std::ranges::count(fact.qps->owners, uid, [](const OwnedQps& of) { return of.owner.uid; }) : 0;
}

bool is_only_of(const Fact& fact, std::uint32_t uid) {
  const std::size_t listed = fact.qps ? fact.qps->owners.size() : 0;
  return listed == listed_owners(fact, uid) && (fact.owner.uid == uid || (fact.owner.empty() && listed > 0));
}

bool may_be_of(const Fact& fact, std::uint32_t uid) {
  if (fact.owner.uid == uid || listed_owners(fact, uid) > 0) return true;
  if (fact.qps && fact.qps->is_whole) return listed_owners(fact, kUnknownUser) > 0;
  return fact.owner.uid == kUnknownUser && !fact.owner.is_kernel();
}

// Of a fact that is not the user's alone.
std::optional<Fact> public_part(Fact fact, std::uint32_t uid, const std::set<Address>& own_peers) {
  const FactSort sort = sort_of(fact.kind);
  const bool is_device_state = sort == FactSort::state && !is_hang_state(fact.kind) && fact.grade != Grade::claimed;
  if (!is_device_state && !may_be_of(fact, uid)) return std::nullopt;
  const bool is_own_peer = own_peers.contains(fact.peer);
  const bool tells_of_others = !fact.owner.empty() || (!is_own_peer && (!fact.peer.empty() || fact.service != 0));
  if (tells_of_others && !is_device_state && fact.finding != FindingKind::qp_failed) {
    if (sort > FactSort::failure || fact.owner.empty()) return std::nullopt;
    return unwatched(fact.host, fact.begin, fact.last + 1, "had a failure whose user is not known");
  }
  fact.owner = {};
  fact.qps = nullptr;
  fact.service = 0;
  if (!is_own_peer) fact.peer = {};
  if (sort == FactSort::failure || sort == FactSort::effect) fact.words = fact.advice = {};
  return fact;
}

}  // namespace

std::vector<Fact> facts_seen_by(std::uint32_t uid, std::vector<Fact> facts) {
  const auto others =
      std::stable_partition(facts.begin(), facts.end(), [&](const Fact& fact) { return is_only_of(fact, uid); });
  std::vector<Fact> seen(facts.begin(), others);
  std::set<Address> own_peers;
  for (Fact& fact : seen) {
    if (fact.owner.uid != uid) fact.words = {};  // they may list every job on the device
    own_peers.insert(fact.peer);
    if (!fact.qps) continue;
    for (const OwnedQps& owned : fact.qps->owners) {
      for (const QpRef& qp : owned.qps) own_peers.insert(qp.peer);
    }
  }
  own_peers.erase(Address());
  for (Fact& fact : std::span(others, facts.end())) {
    if (auto part = public_part(std::move(fact), uid, own_peers)) seen.push_back(std::move(*part));
  }
  return seen;
}

}  // namespace cmwatch
