// Puts events from several CPUs and sources into one time order.
#pragma once

#include <algorithm>
#include <vector>

#include "probes/events/event.h"

namespace cmwatch::kernel {

class TimeMerger {
 public:
  void add(Event event) { held_.push_back(std::move(event)); }
  bool empty() const { return held_.empty(); }

  // Hands over all events up to `limit`. One that comes too late takes the time already reached.
  std::vector<Event> release(Nanos limit) {
    std::stable_sort(held_.begin(), held_.end(), [](const Event& a, const Event& b) { return a.time < b.time; });
    const auto end = std::partition_point(held_.begin(), held_.end(), [&](const Event& e) { return e.time <= limit; });
    std::vector<Event> due(std::make_move_iterator(held_.begin()), std::make_move_iterator(end));
    held_.erase(held_.begin(), end);
    for (Event& event : due) event.time = std::max(event.time, reached_);
    reached_ = std::max(reached_, limit);
    return due;
  }

 private:
  std::vector<Event> held_;
  Nanos reached_ = 0;
};

}  // namespace cmwatch::kernel
