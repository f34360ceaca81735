#include "agent/analysis/facts/topology.h"

#include "probes/events/time_text.h"

namespace cmwatch {

Topology::Topology(Facts facts) {
  for (const Fact* fact : facts) {
    if (fact->grade == Grade::claimed) continue;
    // A failure says which devices a host has only of those that failed.
    if (fact->kind == FactKind::has_address) add(fact->host, fact->device, fact->source);
    if (fact->kind != FactKind::has_address && fact->source.is_ip()) add(fact->host, {}, fact->source);
  }
}

void Topology::add(const Name& host, const Name& device, const Address& address) {
  std::set<Name>& devices = devices_[host];
  if (!device.empty()) devices.insert(device);
  if (!address.is_ip()) return;  // subnets give out the same LIDs
  const auto [place, fresh] = places_.try_emplace(address, Entity{host, device, address});
  if (place->second.host != host) place->second = {.address = address, .lasts = false};
  if (place->second.lasts && place->second.device.empty()) place->second.device = device;
}

Entity Topology::locate(const Address& address) const {
  if (const auto place = places_.find(address); place != places_.end() && place->second.lasts) return place->second;
  return {.host = devices_.contains(address.label()) ? address.label() : Name(), .address = address};
}

bool Topology::has_one_device(const Name& host) const {
  const auto known = devices_.find(host);
  return known != devices_.end() && known->second.size() == 1;
}

Sight::Sight(Facts facts) {
  for (const Fact* fact : facts) {
    if (fact->kind == FactKind::booted) boots_.emplace(fact->host, fact->begin);
    if (fact->kind == FactKind::agent_absent && fact->status == 1) unreachable_.insert(fact->host);
    if (fact->kind == FactKind::connected_with) setups_.emplace(std::pair(fact->host, fact->peer), fact);
    if (fact->kind != FactKind::watched) continue;
    if (fact->status != 0) watches_.emplace(fact->host, fact);
    if (is_calendar_time(fact->last)) continue;
    Nanos& latest = latest_[{fact->host, fact->boot}];
    latest = std::max(latest, fact->last);
  }
}

bool Sight::saw(const Name& host, int wanted, Nanos from, Nanos until) const {
  for (auto [at, end] = watches_.equal_range(host); at != end; ++at) {
    const Fact& watch = *at->second;
    if ((watch.status & wanted) == wanted && watch.begin <= from && watch.last >= until) return true;
  }
  return false;
}

std::optional<Nanos> Sight::boot(const Name& host, Nanos from, Nanos until) const {
  for (auto [at, end] = boots_.equal_range(host); at != end; ++at) {
    if (at->second >= from && at->second <= until) return at->second;
  }
  return std::nullopt;
}

const Fact* Sight::setup(const Name& host, const Address& peer, Nanos time) const {
  const Fact* latest = nullptr;
  for (auto [at, end] = setups_.equal_range({host, peer}); at != end; ++at) {
    const Fact* setup = at->second;
    if (setup->begin <= time && (latest == nullptr || std::min(setup->last, time) > std::min(latest->last, time)))
      latest = setup;
  }
  return latest;
}

std::optional<Nanos> Sight::latest(const Name& host, std::uint16_t boot) const {
  const auto known = latest_.find({host, boot});
  return known != latest_.end() ? std::optional(known->second) : std::nullopt;
}

}  // namespace cmwatch
