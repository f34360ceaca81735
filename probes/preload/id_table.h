// What the probe knows of the application's ids. No lock here is held across a librdmacm call.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "probes/runtime/watchdog.h"

namespace cmwatch::preload {

using QpKey = std::pair<const ibv_device*, std::uint32_t>;

struct TrackedId {
  std::mutex mutex;
  runtime::IdTrace trace{Origin::preload};
  bool synchronous = false;
  bool used = true;      // false while it has only been created: its destroy is then not worth an event
  int accepted_on = -1;  // its event channel's descriptor
  std::atomic<bool> destroying{false};
  std::vector<std::pair<const rdma_cm_event*, runtime::UnackedEvent>> unacked;  // oldest first
  QpKey qp{};                                                                   // guarded by the table's lock
};

using Tracked = std::shared_ptr<TrackedId>;

class IdTable {
 public:
  // Never destroyed, as threads may call while the process exits. A forked child starts with an empty one.
  static IdTable& instance();

  // For an id that is certainly new, whatever had its address before.
  Tracked add(const rdma_cm_id* id);
  // Adopts an id that was made inside librdmacm, or before recording began.
  Tracked find_or_add(const rdma_cm_id* id);
  // Nobody calls on an id that is being destroyed, so its address has then passed to one that librdmacm made itself.
  Tracked find_for_call(const rdma_cm_id* id);
  // Only if the address has not passed to another id meanwhile.
  void remove(const rdma_cm_id* id, const Tracked& tracked);
  void clear();
  // None if the table is busy: exit() may come from a signal handler that interrupted us.
  std::vector<Tracked> all_if_idle();
  bool may_have_ids();

  void event_fetched(const rdma_cm_event* event, const Tracked& owner);
  // Does not look into the event, whose id may be gone.
  void event_acknowledged(const rdma_cm_event* event);

  void set_qp(const Tracked& tracked, QpKey qp);
  Tracked find_by_qp(QpKey qp);

 private:
  void forget_qp(const Tracked& tracked);

  std::mutex mutex_;
  std::unordered_map<const rdma_cm_id*, Tracked> ids_;
  std::unordered_map<const rdma_cm_event*, Tracked> event_owners_;
  std::map<QpKey, Tracked> qps_;
};

}  // namespace cmwatch::preload
