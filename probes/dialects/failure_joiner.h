// Joins the lines of one failure into one event, and fills in what earlier lines said of its peer and its device.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "probes/dialects/log_entry.h"
#include "probes/dialects/statement.h"
#include "probes/events/recent_map.h"

namespace cmwatch::dialect {

// For one host. A failure is held for a few seconds of the log's time, since later lines may add to it.
class FailureJoiner {
 public:
  enum class Taken : std::uint8_t { yes, no, as_hint };

  Taken add(const Statement& statement, Speaker speaker, const LogEntry& entry, Output& out);
  // The driver says why that process's last call failed. False if none is held.
  bool reached_device_limit(std::uint32_t pid, std::string_view line);
  // Sends what is too old at `now` to be added to.
  void release(Nanos now, Output& out);
  // Sends all. Lines that still belong to those failures are dropped.
  void flush(Output& out);
  bool holds_any() const { return !failures_.empty(); }

 private:
  struct Failure {
    Event event{};
    LoggedSign sign{};
    std::string key{};  // its program and instance; for a driver, its device
    std::string site{};
    std::string quote{};
    std::string note{};
    std::string advice{};
    std::uint64_t tag = 0;
    Speaker speaker = Speaker::consumer;
    Role role = Role::first;
    bool timed = false;
    bool is_timed_by_gap = false;
    bool closed = false;
    bool sent = false;
  };
  struct Instance {
    std::string peer{};
    std::string device{};
    std::optional<Nanos> opened{};
    std::optional<Failure> closed_early{};
    bool has_failed = false;
    bool is_down = false;
  };

  std::string key_of(const Statement& statement, Speaker speaker, const LogEntry& entry);
  Taken place(Failure failure, Instance& instance);
  Taken close_connection(Failure failure, Instance& instance);
  bool join(const Failure& later);
  static bool is_torn_from(const Failure& part, const Failure& whole);
  void begin(Failure failure, Instance& instance);
  void adopt_causes(Failure& failure);
  void compare_pace(Failure& failure);
  bool is_new_removal(const Event& removal);
  static void send(Failure& failure, Output& out);

  std::vector<Failure> failures_;  // oldest first
  RecentMap<std::string, Instance, 1024> instances_;
};

}  // namespace cmwatch::dialect
