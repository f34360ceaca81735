// Takes netlink inventories on a thread of its own. A dump of QPs can call the firmware, which is likely to hang just
// when destroys do, and must not take the kernel's events with it.
#pragma once

#include <deque>
#include <functional>
#include <future>
#include <memory>

#include "probes/events/event.h"

namespace cmwatch {

class InventoryWorker {
 public:
  using Dump = std::function<void(const EventSink&, bool force)>;

  explicit InventoryWorker(Dump dump) : dump_(std::make_shared<Dump>(std::move(dump))) {}

  bool busy() const { return result_.valid(); }
  // Waits up to `patience` for the result: an inventory that is applied at once cannot list ids that have ended since.
  void start(bool force, Nanos patience);
  // Yields a finished inventory, or says that netlink is down if it takes too long. Never blocks.
  void collect(Nanos now, const EventSink& sink);

 private:
  std::shared_ptr<Dump> dump_;  // shared with the thread, which may never return
  std::future<std::deque<Event>> result_;
  Nanos started_ = 0;
  bool reported_down_ = false;
};

}  // namespace cmwatch
