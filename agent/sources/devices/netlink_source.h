// The CM ids that exist now, with their owners: for ids older than the agent, and to mend its tables after a gap.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "agent/sources/checkpoint.h"
#include "agent/sources/coverage_reporter.h"
#include "agent/sources/qps/query_gate.h"
#include "probes/kernel/kernel_consumers.h"
#include "probes/kernel/rdma_netlink.h"

namespace cmwatch {

class NetlinkSource {
 public:
  // Without `gates`, no QP is asked for.
  explicit NetlinkSource(std::shared_ptr<QueryGates> gates = {}, ConnectionsCheckpoint earlier = {})
      : gates_(std::move(gates)), earlier_(std::move(earlier)) {}

  // Yields one whole inventory, unless it equals the last two and `force` is not set.
  void poll(const EventSink& sink, bool force);

 private:
  using ConnectionKey = std::tuple<std::uint32_t, std::uint32_t, std::uint32_t>;  // device, id, QP

  struct Inventory {
    std::deque<Event> ids;  // after their devices; without times, so that two inventories compare
    std::map<ConnectionKey, std::optional<IdState>> settled;  // past their handshake: their QPs need no second look
    std::set<ConnectionKey> connecting;
    std::set<ConnectionKey> unasked;  // the budget had no room
    bool exclusive = false;
  };

  Result<Inventory> take_inventory(bool force);
  Result<> add_device(std::uint32_t index, const std::string& device, bool force, Inventory& inventory);
  void read_qps(std::uint32_t index, std::uint32_t ports, const std::vector<rdma_netlink::CmId>& ids, bool force,
                Inventory& inventory) const;

  std::shared_ptr<QueryGates> gates_;
  ConnectionsCheckpoint earlier_;
  kernel::KernelConsumers consumers_;
  std::optional<Inventory> previous_;
  bool changed_last_time_ = false;
  CoverageReporter coverage_{Source::netlink};
};

}  // namespace cmwatch
