// Reads the states of one device's QPs, in ways that cannot crash the kernel. A dump includes QP1, and an unfixed
// kernel can oops on a QP1 that is being destroyed, so known QPs are asked for by number.
#pragma once

#include <set>

#include "agent/sources/qps/watched_device.h"
#include "probes/common/procfs.h"

namespace cmwatch {

class QpLister {
 public:
  QpLister(std::uint32_t index, WatchedDevice& device) : index_(index), device_(device) {}

  // What the kprobes can do. When they come up, and after each gap, some QPs may be unknown.
  void kprobes_changed(std::int64_t abilities);
  void set_device(std::uint32_t ports, bool driver_is_known);
  // Whether list() would add to the inventory.
  bool inventory_is_due();
  // Yields the QPs in error, or all of them if an inventory is due.
  Result<QpDump> list();
  // Without BTF, the kprobes' first QPs are compared with netlink's.
  void check_kprobes();

  bool follows_devx() const { return (abilities_ & ability::kDevxQps) != 0; }
  std::uint32_t sight() const { return (knows_all_ ? QpWatch::kListed : 0U) | (misread() ? QpWatch::kMisread : 0U); }
  // Why it cannot list all that it should; empty if it can.
  std::string limit() const;

 private:
  static constexpr int kContradictions = 3;

  bool misread() const { return contradicted_ >= kContradictions; }
  bool following() const { return (abilities_ & ability::kQps) == ability::kQps && !misread(); }
  bool has_qps();
  bool may_ask_by_number();
  bool may_dump();
  Result<QpDump> take_inventory();
  Result<bool> dump(bool all, std::set<std::uint32_t>& seen);
  Result<> list_known(bool all, std::set<std::uint32_t>& seen);
  Result<> ask_for_unseen(bool all, std::set<std::uint32_t>& seen);
  void take(std::span<const rdma_netlink::Qp> batch, std::size_t asked, bool all);

  const std::uint32_t index_;
  WatchedDevice& device_;
  std::int64_t abilities_ = 0;
  std::uint32_t ports_ = 0;
  bool driver_is_known_ = false;
  bool knows_all_ = false;
  int dumps_left_ = 0;  // for the inventory that is due
  bool recheck_due_ = false;
  bool has_dumped_ = false;
  bool held_back_ = false;  // a question was not asked, because this kernel lacks the fix
  bool confirmed_ = false;
  int contradicted_ = 0;
  WatchedDevice::KnownQps doubted_;
  Nanos asked_at_ = 0;
  std::map<std::uint32_t, ProcessIdentity> owners_;  // by thread, during one listing
};

}  // namespace cmwatch
