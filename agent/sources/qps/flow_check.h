// Whether the QPs that were connected after a failure carry data. A handshake or a keepalive does not show that.
#pragma once

#include "agent/sources/qps/watched_device.h"

namespace cmwatch {

class FlowCheck {
 public:
  FlowCheck(std::uint32_t index, WatchedDevice& device) : index_(index), device_(device) {}

  void follow(std::uint32_t number);
  // Yields TrafficSeen for each QP that has proved it, and forgets those that are gone or have long been idle.
  void look(bool had_ack_timeouts);

 private:
  struct Followed {
    Nanos since = 0;
    Nanos read = 0;
    std::uint32_t send_psn = 0;
    std::uint32_t receive_psn = 0;
    int busy_periods = 0;  // in a row
  };

  const std::uint32_t index_;
  WatchedDevice& device_;
  std::map<std::uint32_t, Followed> followed_;
};

}  // namespace cmwatch
