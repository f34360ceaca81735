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
  std::optional<std::uint32_t> port_packets{};  // sent; read only where `levels` omit sends
  Nanos port_read = 0;
  Nanos port_busy = 0;  // it may have sent more than keepalives, be it only retries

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

  // Sends may go on when reads and writes stop. Only a later reading of the port can show that none did.
  bool needs_port_packets() const { return levels.omits_sends && busy != read && busy > port_read; }

  void note_port_packets(std::optional<std::uint32_t> packets, std::size_t qps) {
    constexpr Nanos kLongestAverage = 15 * kSecond;  // over a longer time, a burst would pass for keepalives
    const bool is_known = packets && port_packets && busy <= port_read;
    if (!is_known || packets != port_packets) heard = read;
    if (!is_known || *packets - *port_packets > keepalive_packets(qps, std::min(read - port_read, kLongestAverage)))
      port_busy = read;
    port_packets = packets;
    port_read = read;
  }
};

}  // namespace cmwatch
