// Dumps from the kernel's RDMA netlink interface, as plain data. None needs a privilege.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "probes/common/result.h"
#include "probes/events/socket_address.h"

namespace cmwatch::rdma_netlink {

struct CmId {
  std::uint32_t number = 0;
  std::uint32_t port_space = 0;
  std::uint8_t state = 0;  // the kernel's enum rdma_cm_state
  std::optional<std::uint32_t> qp{};
  std::uint32_t thread = 0;  // its creator, or 0 for a kernel consumer or a hidden process
  std::string module{};
  SocketAddress source{};
  SocketAddress destination{};
};

// Whether each device belongs to one network namespace, and is hidden from the others.
Result<bool> devices_are_exclusive();
// Names by device index.
Result<std::map<std::uint32_t, std::string>> devices();
Result<std::vector<CmId>> cm_ids(std::uint32_t device);

struct DeviceInfo {
  std::uint32_t ports = 0;
  bool iwarp = false;
};

// Counts only. A list of PDs or CQs would name their owners, and can crash a kernel whose driver failed to free one.
struct Usage {
  std::uint64_t qps = 0;
  std::uint64_t users = 0;  // programs that have the device open, and CM ids
  std::uint64_t memory_regions = 0;

  // Each port has QP1, and mlx5 and IPoIB keep more QPs for themselves. Neither has a region that is counted.
  bool has_users_qps(std::uint32_t ports) const { return memory_regions > 0 && may_have_connections(ports); }
  bool may_have_connections(std::uint32_t ports) const { return users > 0 && qps > ports; }
};

struct Port {
  std::uint32_t number = 0;
  std::uint8_t state = 0;  // ibv_port_state
  std::string interface {};
  std::uint16_t lid = 0;  // 0: none
};

struct Qp {
  std::uint32_t number = 0;
  std::uint32_t remote = 0;
  std::uint8_t type = 0;     // ibv_qp_type
  std::uint8_t state = 0;    // ibv_qp_state
  std::uint32_t thread = 0;  // as in CmId
  std::string module{};
  std::uint32_t send_psn = 0;  // of the next packet
  std::uint32_t receive_psn = 0;
};

// These two are answered from the kernel's memory.
Result<DeviceInfo> device_info(std::uint32_t device);
Result<Usage> usage(std::uint32_t device);
// These ask the driver, once for each port or QP.
Result<std::vector<Port>> ports(std::uint32_t device);
Result<std::map<std::string, std::uint64_t, std::less<>>> port_counters(std::uint32_t device, std::uint32_t port);
// Leaves out those that are gone, or on no port yet. No number names QP1, which the kernel files under its port too.
Result<std::vector<Qp>> qps_by_number(std::uint32_t device, std::uint32_t ports,
                                      std::span<const std::uint32_t> numbers);
// Every QP, QP1 too. Without kernel_guards_qp_queries(), that can crash a kernel whose driver is destroying QP1. A QP
// that is destroyed meanwhile may end the dump with an error.
Result<> qps(std::uint32_t device, const std::function<void(std::span<const Qp>)>& batch);
// Whether the kernel hides a QP from netlink before it destroys it: the fix for CVE-2026-92512. Slow at first.
bool kernel_guards_qp_queries();

}  // namespace cmwatch::rdma_netlink
