// Follows every id on the host through its life, from the kernel's tracepoints.
#pragma once

#include "agent/analysis/cm/device_tracker.h"
#include "agent/analysis/cm/id_inventory.h"
#include "agent/analysis/cm/refusals.h"
#include "agent/analysis/destroy/destroy_tracker.h"

namespace cmwatch {

class KernelTracker {
 public:
  KernelTracker(Ledger& ledger, KernelIds& ids, DestroyTracker& destroys, DeviceTracker& devices)
      : ledger_(ledger), ids_(ids), destroys_(destroys), devices_(devices) {}

  void consume(const Event& event);
  void distrust();
  void clear();
  void advance();
  bool waits_for_time() const { return ids_.waits_for_time() || inventory_.waits_for_time(); }
  void describe(Snapshot& snapshot) const;
  bool hides_devices() const { return inventory_.hides_devices(); }

 private:
  KernelId& born(const Event& event, Side side);
  KernelId* on_cm_event(const Event& event, const CmEventRaised& raised);
  KernelId* on_birth(const Event& event, Side side);
  void confirm_attempt(KernelId& id);
  KernelId* on_outcome(const Event& event, Outcome outcome, int status);
  KernelId* on_disconnected(const Event& event, int status);
  KernelId* on_event_done(const Event& event, const CmEventHandled& handled);
  KernelId* on_send(const Event& event, const MessageSent& sent);
  void on_destroy(const Event& event);
  void on_device_removed(const Event& event);

  Ledger& ledger_;
  KernelIds& ids_;
  Lifecycle& lifecycle_ = ids_.lifecycle();
  IdRegistry& registry_ = ids_.registry();
  Listeners& listeners_ = ids_.listeners();
  ThreadHints& threads_ = ids_.threads();
  DestroyTracker& destroys_;
  DeviceTracker& devices_;
  IdInventory inventory_{ledger_, ids_};
  Refusals refusals_{ledger_, ids_};
  bool connects_unseen_ = false;
};

}  // namespace cmwatch
