// One message of a log on its way in, and where what it says goes.
#pragma once

#include <string_view>

#include "probes/dialects/statement.h"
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

class LogListener {
 public:
  virtual ~LogListener() = default;
  // `host` lasts as long as the reader; it is empty where the log names none.
  virtual void on_event(const std::string& host, const Event& event, std::uint64_t tag) = 0;
  // It looks like an RDMA error, and was not understood.
  virtual void on_unread(std::string_view /*line*/) {}
  // Each statement of a job, before it takes effect. It may be changed.
  virtual void on_job_line(Statement& /*statement*/, const LogEntry& /*entry*/) {}
  // It is worth showing only if nothing else was found.
  virtual void on_hint(std::string_view /*line*/) {}
};

// Of one host.
struct Output {
  LogListener& listener;
  const std::string& host;

  void event(const Event& event, std::uint64_t tag) const { listener.on_event(host, event, tag); }
};

}  // namespace cmwatch::dialect
