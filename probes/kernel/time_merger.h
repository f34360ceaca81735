// Puts events from several CPUs and sources into one time order.
#pragma once

#include <algorithm>
#include <functional>
#include <map>

#include "probes/events/event.h"

namespace cmwatch::kernel {

class TimeMerger {
 public:
  void add(const Event& event) { held_.emplace_hint(held_.end(), event.time, event); }
  bool empty() const { return held_.empty(); }

  // Hands over all events up to `limit`. One that comes too late takes the time already reached.
  void release(Nanos limit, const std::function<void(Event&)>& take) {
    for (auto next = held_.begin(); next != held_.end() && next->first <= limit; next = held_.erase(next)) {
      next->second.time = std::max(next->first, reached_);
      take(next->second);
    }
    reached_ = std::max(reached_, limit);
  }

 private:
  std::multimap<Nanos, Event> held_;
  Nanos reached_ = 0;
};

}  // namespace cmwatch::kernel
