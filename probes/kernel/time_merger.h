// Puts events from several CPUs and sources into one time order.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "probes/signals/signal.h"

namespace cmwatch::kernel {

class TimeMerger {
 public:
  // A record is decoded where it will wait. Its place is used again, unless keep() is called next.
  signals::Hit& place() {
    if (free_.empty()) free_.push_back(std::make_unique<signals::Hit>());
    free_.back()->clear();
    return *free_.back();
  }
  void keep() {
    held_.push_back(std::move(free_.back()));
    free_.pop_back();
  }
  void add(const Event& event) {
    place().event = event;
    keep();
  }
  bool empty() const { return held_.empty(); }

  // Hands over all events up to `limit`, at once. One that comes too late takes the time already reached.
  void release(Nanos limit, const std::function<void(std::span<Event*>)>& take) {
    const auto earlier = [](const Place& a, const Place& b) { return a->event.time < b->event.time; };
    if (!std::is_sorted(held_.begin(), held_.end(), earlier)) std::stable_sort(held_.begin(), held_.end(), earlier);
    due_.clear();
    for (auto at = held_.begin(); at != held_.end() && (*at)->event.time <= limit; ++at) {
      (*at)->event.time = std::max((*at)->event.time, reached_);
      due_.push_back(&(*at)->event);
    }
    reached_ = std::max(reached_, limit);
    take(due_);
    const auto done = held_.begin() + std::ssize(due_);
    for (auto at = held_.begin(); at != done && free_.size() < kPlacesKept; ++at) free_.push_back(std::move(*at));
    held_.erase(held_.begin(), done);
  }

 private:
  using Place = std::unique_ptr<signals::Hit>;
  static constexpr std::size_t kPlacesKept = 8192;

  std::vector<Place> held_;
  std::vector<Place> free_;
  std::vector<Event*> due_;
  Nanos reached_ = 0;
};

}  // namespace cmwatch::kernel
