// When a device last carried traffic or retried, from the readings of its counters that are taken anyway.
#pragma once

#include <algorithm>

#include "agent/sources/qps/driver_counters.h"
#include "probes/events/event.h"

namespace cmwatch {

// Each time is that of the reading which showed it. Before the first reading, there may have been traffic.
struct DeviceActivity {
  ErrorLevels levels{};
  Nanos read = 0;
  Nanos heard = 0;
  Nanos busy = 0;  // with more than keepalives and duplicates
  Nanos busy_without_rnr = 0;
  Nanos timed_out = 0;

  static constexpr std::size_t kKeepaliveQps = 128;  // as many as UCX tests in one round
  // A packet and its acknowledgement each second, on each QP.
  static std::uint32_t keepalive_packets(std::size_t qps, Nanos within) {
    return static_cast<std::uint32_t>(2 * std::min(qps, kKeepaliveQps) * (1 + within / kSecond));
  }

  void note(const ErrorLevels& now, Nanos time, std::size_t qps) {
    if (read == 0) *this = {now, time, time, time, time};
    if (now.traffic != levels.traffic) heard = time;
    const std::int64_t fresh = std::int64_t{now.traffic - levels.traffic} - (now.gaps - levels.gaps);
    if (fresh > keepalive_packets(qps, time - read)) busy = time;
    // The packets that follow one that was refused are not counted as anything else.
    if (busy == time && now.rnr_sent == levels.rnr_sent && now.rnr_received == levels.rnr_received)
      busy_without_rnr = time;
    if (now.ack_timeouts != levels.ack_timeouts) timed_out = time;
    levels = now;
    read = time;
  }
};

}  // namespace cmwatch
