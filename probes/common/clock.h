// Clocks, in nanoseconds. The monotonic one is shared with LTTng and our tracefs instance.
#pragma once

#include <cstdint>
#include <ctime>

namespace cmwatch {

inline std::int64_t read_clock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return std::int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
}

inline std::int64_t monotonic_now() { return read_clock(CLOCK_MONOTONIC); }
inline std::int64_t wall_now() { return read_clock(CLOCK_REALTIME); }

}  // namespace cmwatch
