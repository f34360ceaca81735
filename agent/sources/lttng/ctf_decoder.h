// babeltrace2 messages to Events. Fields are found by name and checked by type, because applications write them.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "probes/events/event.h"

struct bt_event_class;
struct bt_message;

namespace cmwatch {

enum class TraceClock : std::uint8_t { monotonic, wall };

class CtfDecoder {
 public:
  explicit CtfDecoder(TraceClock clock);
  ~CtfDecoder();

  // Overwrites `event`. False for anything but an event of the rdma_cm or cmwatch provider. An rdma_cm event
  // always has an application's origin, whatever it claims.
  bool decode(const bt_message* message, Event& event);
  // When LTTng wrote the last event; a host event's own time is earlier.
  Nanos recorded_at() const { return recorded_at_; }
  // Of the last event's trace. This and the next need an event to have been decoded.
  const std::string& hostname() const;
  // Whether the last event was one of the agent's copies.
  bool was_host_event() const;
  // Host events that were skipped because a later release wrote them.
  std::uint64_t too_new() const { return too_new_; }

 private:
  struct Plan;

  const TraceClock clock_;
  std::unordered_map<const bt_event_class*, std::unique_ptr<Plan>> plans_;
  const Plan* last_ = nullptr;
  Nanos recorded_at_ = 0;
  std::uint64_t too_new_ = 0;
};

}  // namespace cmwatch
