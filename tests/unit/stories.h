// Events by name, so that a test reads as what happened.
#pragma once

#include <cerrno>

#include "tests/unit/recorded_analysis.h"

namespace cmwatch {

inline constexpr const char* kPeer = "192.0.2.2";

inline Nanos seconds(double count) { return static_cast<Nanos>(count * kSecond); }
inline Event tick(double second) { return {.time = seconds(second)}; }

inline AttemptEnded established() { return {.outcome = Outcome::established}; }
inline AttemptEnded nobody_listens() { return {.outcome = Outcome::rejected, .status = 8}; }
inline AttemptEnded never_answered() { return {.outcome = Outcome::unreachable, .status = -ETIMEDOUT}; }

// About id number `id` of app[7] on hca, whose source port is that number.
inline Event from_app(double second, std::uint64_t id, Payload what, const std::string& peer = kPeer) {
  return {.time = seconds(second),
          .origin = Origin::engine,
          .pid = 7,
          .id = id,
          .source = "192.0.2.1:" + std::to_string(id),
          .destination = peer + ":1",
          .device = "hca",
          .process = "app",
          .payload = what};
}

inline Event from_kernel(double second, std::uint64_t id, Payload what, const std::string& peer = kPeer) {
  Event event = from_app(second, id, what, peer);
  event.origin = Origin::tracefs;
  event.tid = 7;
  if (event.is<IdAttached>()) event.id = 0;  // the number comes just afterwards
  return event;
}

inline Event from_kprobe(double second, Payload what, std::uint32_t thread = 7) {
  return {.time = seconds(second), .origin = Origin::kprobe, .tid = thread, .payload = what};
}

inline Event about_device(double second, Payload what, const std::string& device = "hca") {
  return {.time = seconds(second), .origin = Origin::sysfs, .device = device, .payload = what};
}

inline void request_in_kernel(RecordedAnalysis& run, double second, std::uint64_t id, const std::string& peer = kPeer) {
  run.feed(from_kernel(second, id, IdAttached{}, peer));
  run.feed(from_kernel(second, id, CmEventRaised{CmEvent::addr_resolved}, peer));
  run.feed(from_kernel(second, id, MessageSent{Message::req}, peer));
}

inline void connect_in_kernel(RecordedAnalysis& run, double second, std::uint64_t id, const std::string& peer = kPeer) {
  request_in_kernel(run, second, id, peer);
  run.feed(from_kernel(second, id, MessageSent{Message::rtu}, peer));
}

}  // namespace cmwatch
