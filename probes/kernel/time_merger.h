// Puts events from several CPUs and sources into one time order.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "probes/events/event.h"

namespace cmwatch::kernel {

class TimeMerger {
 public:
  void add(const Event& event) { held_.push_back(event); }
  bool empty() const { return held_.empty(); }

  // Hands over all events up to `limit`, at once. One that comes too late takes the time already reached.
  void release(Nanos limit, const std::function<void(std::span<Event*>)>& take) {
    std::swap(held_, releasing_);
    held_.clear();
    due_.clear();
    for (Event& event : releasing_) event.time <= limit ? due_.push_back(&event) : held_.push_back(event);
    if (!std::ranges::is_sorted(due_, {}, &Event::time)) std::ranges::stable_sort(due_, {}, &Event::time);
    for (auto late = due_.begin(); late != due_.end() && (*late)->time < reached_; ++late) (*late)->time = reached_;
    reached_ = std::max(reached_, limit);
    take(due_);
    if (releasing_.capacity() > kPlacesKept) releasing_ = std::vector<Event>();
  }

 private:
  static constexpr std::size_t kPlacesKept = 16'384;

  std::vector<Event> held_;
  std::vector<Event> releasing_;
  std::vector<Event*> due_;
  Nanos reached_ = 0;
};

}  // namespace cmwatch::kernel
