// The one record that every source yields and every tracker reads. docs/formats.md lists each kind's fields.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "probes/events/names.h"

// clang-format off
#define CMWATCH_KINDS(X) \
  /* From applications, through the rdma_cm provider. */ \
  X(connect_begin)      /* detail: Side */ \
  X(progress)           /* code: Step; value: the step's duration */ \
  X(connect)            /* code: Outcome; detail: Side; status; value: handshake duration; extra: 1 for UD */ \
  X(disconnect)         /* code: Ending; status */ \
  X(remove) \
  X(qp_event)           /* code: AsyncEvent; value: QP number. Also from the kernel. */ \
  X(port_event)         /* code: AsyncEvent; value: port */ \
  X(inline_thresh)      /* value, extra: send and receive sizes. Also from the kernel. */ \
  X(call)               /* code: Call; status: errno; detail: callers; value, extra: wall (-1: untimed), CPU */ \
  X(destroy_begin)      /* code: CmState */ \
  X(destroy_timeout)    /* code: CmState; detail: Cause; status: CmEvent; value: waited; extra: its thread */ \
  X(destroy_end)        /* value: duration */ \
  /* From the kernel's tracepoints and our kprobes, one for one. */ \
  X(cm_attach) \
  X(cm_event)           /* code: CmEvent; status */ \
  X(cm_event_done)      /* code: CmEvent; status: the consumer's result */ \
  X(cm_send)            /* code: Message */ \
  X(cm_reject_reason)   /* status: RejectReason */ \
  X(cm_no_listener) \
  X(cm_qp_create)       /* status: the result */ \
  X(cm_qp_owner)        /* text: the module that created it */ \
  X(cm_disconnect) \
  X(cm_destroy) \
  X(cm_destroy_enter) \
  X(cm_destroy_timeout) /* id; code: CmState or -1; text: kernel stack */ \
  X(cm_destroy_return) \
  X(cm_device_added) \
  X(cm_device_removed) \
  X(rpcrdma_transport)  /* destination; status; text: connect, disconnect or removal */ \
  X(removal_held)       /* text: the holders; value: for how long */ \
  /* From the kernel log. */ \
  X(log_timeout)        /* id: hashed pointer; code: CmState or -1 */ \
  X(log_suppressed)     /* value: lines */ \
  X(log_hung_task)      /* value: time blocked; workload: module; text: stack */ \
  X(log_failure)        /* code: Outcome; detail: Side; status; workload: module; text: its instance */ \
  X(log_removal)        /* workload: module */ \
  X(log_tail)           /* text: recent lines */ \
  /* From netlink and sysfs. */ \
  X(inventory_begin) \
  X(inventory_id)       /* code: IdState; workload: unit, job or module */ \
  X(inventory_end) \
  X(device_seen)        /* text: firmware version; code: 1 present, 0 gone */ \
  X(cm_counter)         /* id: port; code: Message; detail: CounterGroup; value */ \
  /* About the sources themselves. */ \
  X(coverage)           /* code: Source; status: 1 up; value: Ability bits; text: why it is down */ \
  X(loss)               /* code: Source; value: events, or 0 when the size is unknown; text: why */ \
  X(process_exit) \
  X(tick)
// clang-format on

namespace cmwatch {

CMWATCH_NAMED_ENUM(Kind, CMWATCH_KINDS);

using Nanos = std::int64_t;
inline constexpr Nanos kMillisecond = 1'000'000;
inline constexpr Nanos kSecond = 1'000 * kMillisecond;
inline constexpr Nanos kDestroyTimeoutPeriod = 10 * kSecond;
// Times and durations from outside are clamped to this, so that sums and differences cannot overflow.
inline constexpr Nanos kLatestTime = Nanos{1} << 62;
inline constexpr Nanos kLongestDuration = kLatestTime / 4;

constexpr double to_seconds(Nanos duration) { return static_cast<double>(duration) / static_cast<double>(kSecond); }

// What a source that is up can tell.
namespace ability {
inline constexpr std::int64_t kTimeouts = 1;
inline constexpr std::int64_t kDestroyEntry = 2;
inline constexpr std::int64_t kDestroyReturn = 4;
inline constexpr std::int64_t kQpEvents = 8;
}  // namespace ability

struct Event {
  Nanos time = 0;
  Kind kind = Kind::tick;
  Origin origin = Origin::agent;
  bool replayed = false;  // counted before a restart: it only rebuilds state
  std::uint32_t pid = 0;
  std::uint32_t tid = 0;
  std::uint64_t pid_namespace = 0;
  std::uint64_t id = 0;
  std::int32_t code = 0;
  std::int32_t detail = 0;
  std::int32_t status = 0;
  std::int64_t value = 0;
  std::int64_t extra = 0;
  std::string source{};
  std::string destination{};
  std::string device{};
  std::string process{};
  std::string workload{};
  std::string text{};

  bool from_application() const { return origin == Origin::engine || origin == Origin::preload; }
  bool operator==(const Event&) const = default;
};

using EventSink = std::function<void(const Event&)>;

inline Event coverage_event(Nanos time, Source source, bool up, std::int64_t abilities = 0, std::string why = {}) {
  return {.time = time,
          .kind = Kind::coverage,
          .code = number(source),
          .status = up ? 1 : 0,
          .value = abilities,
          .text = std::move(why)};
}

// `events` is 0 for a gap of unknown size.
inline Event loss_event(Nanos time, Source source, std::int64_t events, std::string why) {
  return {.time = time, .kind = Kind::loss, .code = number(source), .value = events, .text = std::move(why)};
}

}  // namespace cmwatch
