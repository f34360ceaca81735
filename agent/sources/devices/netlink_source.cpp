#include "agent/sources/devices/netlink_source.h"

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <algorithm>

#include "agent/sources/qps/driver_counters.h"
#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/common/procfs.h"

namespace cmwatch {
namespace {

// From the kernel's enum rdma_cm_state, which no installed header has.
enum KernelState : std::uint8_t { kConnect = 5, kDisconnect = 6, kListen = 8, kDeviceRemoval = 9, kDestroying = 10 };

// Nothing where only the QP can tell: CONNECT covers pending, established and failed alike.
std::optional<IdState> state_without_qp(const rdma_netlink::CmId& id) {
  switch (id.state) {
    case kListen:
      return IdState::listening;
    case kDisconnect:
    case kDeviceRemoval:
    case kDestroying:
      return IdState::closed;
    case kConnect:
      if (id.port_space == RDMA_PS_UDP || id.port_space == RDMA_PS_IPOIB) return IdState::idle;
      return std::nullopt;
    default:
      return IdState::idle;
  }
}

// Nothing for a placeholder: where an adapter cannot reserve a number, UCX gives the CM a UD QP that stays in RESET.
std::optional<IdState> state_by_qp(const rdma_netlink::Qp& qp) {
  if (qp.type != IBV_QPT_RC && qp.type != IBV_QPT_UC && qp.type != IBV_QPT_XRC_SEND && qp.type != IBV_QPT_XRC_RECV)
    return std::nullopt;
  if (qp.state == IBV_QPS_ERR) return IdState::closed;
  if (qp.state == IBV_QPS_RESET) return std::nullopt;
  return qp.state >= IBV_QPS_RTS ? IdState::established : IdState::connecting;
}

bool can_ask_safely(std::uint32_t device, QueryGate& gate) {
  gate.spend(Query::counters, 1, monotonic_now());
  return error_levels(rdma_netlink::port_counters(device, 1).value_or({})) || rdma_netlink::kernel_guards_qp_queries();
}

}  // namespace

void NetlinkSource::poll(const EventSink& sink, bool force) {
  const Nanos start = monotonic_now();
  // Opening the socket would make the kernel load ib_core.
  const bool loaded = path_exists("/sys/class/infiniband");
  auto inventory = loaded ? take_inventory(force) : Result<Inventory>(Inventory{});
  if (!inventory) return coverage_.report(sink, start, inventory.error().message);
  coverage_.report(sink, start, loaded ? "" : "the RDMA subsystem is not loaded");
  if (!loaded && (!previous_ || previous_->ids.empty())) return;

  // An id counts as gone only when two inventories lack it.
  const bool changed =
      force || !previous_ || previous_->ids != inventory->ids || previous_->exclusive != inventory->exclusive;
  if (std::exchange(changed_last_time_, changed) || changed) {
    sink({.time = start, .origin = Origin::netlink, .payload = InventoryBegan{}});
    for (Event id : inventory->ids) {
      id.time = start;
      sink(id);
    }
    sink({.time = start, .origin = Origin::netlink, .payload = InventoryEnded{inventory->exclusive}});
  }
  previous_ = std::move(*inventory);
}

Result<NetlinkSource::Inventory> NetlinkSource::take_inventory(bool force) {
  const auto devices = rdma_netlink::devices();
  if (!devices) return devices.error();
  Inventory inventory;
  inventory.exclusive = rdma_netlink::devices_are_exclusive().value_or(false);
  for (const auto& [index, device] : *devices) {
    // EINVAL: the device went away after it was listed, and its ids with it.
    if (const auto added = add_device(index, device, force, inventory); !added && added.error().code != EINVAL) {
      return added.error();
    }
  }
  return inventory;
}

// Only an id whose events were missed needs its QP's state, and each is asked for once.
void NetlinkSource::read_qps(std::uint32_t index, std::uint32_t ports, const std::vector<rdma_netlink::CmId>& ids,
                             bool force, Inventory& inventory) const {
  const auto gate = gates_ ? gates_->of(index) : nullptr;
  if (!gate) return;
  const std::size_t allowance = gate->allowance(monotonic_now());
  std::multimap<std::uint32_t, ConnectionKey> wanted;
  std::vector<std::uint32_t> numbers;
  for (const rdma_netlink::CmId& id : ids) {
    if (!id.qp || state_without_qp(id)) continue;
    const ConnectionKey key{index, id.number, *id.qp};
    if (previous_ && previous_->settled.contains(key)) {
      inventory.settled[key] = previous_->settled.at(key);
    } else if (force || (previous_ && previous_->unasked.contains(key))) {
      if (numbers.size() < allowance) {
        wanted.emplace(*id.qp, key);
        numbers.push_back(*id.qp);
      } else {
        inventory.unasked.insert(key);
      }
    }
  }
  if (numbers.empty() || !can_ask_safely(index, *gate)) return;
  // A driver that cannot answer costs the states of its own ids, not the inventory.
  const auto answers = rdma_netlink::qps_by_number(index, ports, numbers).value_or({});
  gate->spend(Query::qp, numbers.size(), monotonic_now());
  for (const rdma_netlink::Qp& qp : answers) {
    for (auto [at, end] = wanted.equal_range(qp.number); at != end; ++at) {
      const auto state = state_by_qp(qp);
      if (state == IdState::connecting) {
        inventory.connecting.insert(at->second);
      } else {
        inventory.settled[at->second] = state;
      }
    }
  }
}

Result<> NetlinkSource::add_device(std::uint32_t index, const std::string& device, bool force, Inventory& inventory) {
  const auto ids = rdma_netlink::cm_ids(index);
  if (!ids) return ids.error();
  const std::uint32_t ports = rdma_netlink::device_info(index).value_or({}).ports;
  const bool has_qps = std::ranges::any_of(*ids, [](const rdma_netlink::CmId& id) { return id.qp.has_value(); }) ||
                       rdma_netlink::usage(index).value_or({}).has_users_qps(ports);
  inventory.ids.push_back({.origin = Origin::netlink, .device = device, .payload = DeviceListed{index, has_qps}});
  read_qps(index, ports, *ids, force, inventory);
  const auto state_of = [&](const rdma_netlink::CmId& id) -> std::optional<IdState> {
    if (const auto plain = state_without_qp(id)) return *plain;
    const ConnectionKey key{index, id.number, id.qp.value_or(0)};
    if (inventory.connecting.contains(key)) return IdState::connecting;
    const auto settled = inventory.settled.find(key);
    if (settled != inventory.settled.end() && settled->second) return settled->second;
    // A disconnect since then would have changed the id's state in the kernel.
    const bool was_established =
        !earlier_.established.empty() &&
        earlier_.established.contains(ConnectionsCheckpoint::key_of(id.source.text(), id.destination.text()));
    return was_established ? std::optional(IdState::established) : std::nullopt;
  };

  const Nanos now = monotonic_now();
  std::map<std::uint32_t, ProcessIdentity> owners;
  for (const rdma_netlink::CmId& id : *ids) {
    if (id.thread != 0 && !owners.contains(id.thread)) {
      owners[id.thread] = identify_thread(id.thread).value_or(ProcessIdentity{.pid = id.thread});
    }
    const ProcessIdentity owner =
        id.thread != 0 ? owners[id.thread]
                       : ProcessIdentity{.name = id.module, .workload = consumers_.name_of(id.destination.text(), now)};
    const auto state = state_of(id);
    inventory.ids.push_back({.origin = Origin::netlink,
                             .pid = owner.pid,
                             .uid = owner.uid,
                             .id = id.number,
                             .source = id.source,
                             .destination = id.destination,
                             .device = device,
                             .process = owner.name,
                             .workload = owner.workload,
                             .payload = IdListed{state.value_or(IdState::connecting), !state, id.qp.value_or(0)}});
  }
  return {};
}

}  // namespace cmwatch
