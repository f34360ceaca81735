// A QP makes five or six moves in its life. This lets through the two that matter, its connection and its closing,
// and any that fails.
#pragma once

#include <map>
#include <unordered_set>

#include "probes/events/event.h"
#include "probes/events/recent_map.h"

namespace cmwatch::kernel {

class QpMoveFilter {
 public:
  // Takes every event in time order. False if it is to be dropped; it may be changed.
  bool admit(Event& event);
  // Yields the QPs that have stayed in RTR: they only receive, and no move to RTS will announce them.
  void release(Nanos now, const EventSink& sink);

 private:
  // A move waits this long for its peer's address to resolve.
  static constexpr Nanos kLongestMove = 2 * kSecond;
  static constexpr std::size_t kMaxHeld = 4096;
  static constexpr std::size_t kMaxDevxQps = 500'000;

  bool is_devx_move(const Event& event, const QpMoved& move);
  bool moved(Event& event, QpMoved& move);
  bool failed(Event& event, int error);

  RecentMap<std::uint32_t, Event, 4096> last_of_thread_;  // a return says only which thread it is in
  RecentMap<std::uint64_t, QpState, 32'768> states_;
  std::unordered_set<std::uint64_t> devx_;
  std::map<std::uint64_t, Event> held_;  // moves to RTR, until the one to RTS adds the source address and retries
};

}  // namespace cmwatch::kernel
