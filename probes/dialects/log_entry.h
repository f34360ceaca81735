// One message of a log on its way in, and where what it says goes.
#pragma once

#include <string_view>

#include "probes/events/event.h"

namespace cmwatch::dialect {

// Lines this close together may belong to one failure, or to one removal.
inline constexpr Nanos kSameOccasion = 5 * kSecond;

struct LogEntry {
  std::string_view message{};
  Nanos time = 0;
  bool timed = false;       // the time is its own, and not an earlier line's
  bool from_kernel = true;  // as far as is known
  std::string_view host{};
  // The rest is for a job's line.
  std::string_view likely_host{};  // where neither the line nor its prefix names one
  std::string_view workload{};
  std::uint32_t pid = 0;
  std::uint64_t tag = 0;  // the caller's own; it comes back with each event
};

// Of one host.
class Output {
 public:
  virtual ~Output() = default;
  virtual void event(const Event& event, std::uint64_t tag) = 0;
  // It looks like an RDMA error, and was not understood.
  virtual void unread(std::string_view line) = 0;
};

}  // namespace cmwatch::dialect
