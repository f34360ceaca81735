#include "agent/sources/netlink/schedules.h"

#include <infiniband/verbs.h>

#include <algorithm>

#include "agent/sources/netlink/netlink_source.h"
#include "agent/sources/netlink/rdma_netlink.h"
#include "probes/common/clock.h"
#include "probes/common/files.h"

namespace cmwatch {
namespace {

constexpr Nanos kInventoryPeriod = 30 * kSecond;
constexpr Nanos kInventoryPatience = 500 * kMillisecond;
// What a gap has left behind is dropped when two inventories lack it.
constexpr Nanos kSecondLook = 3 * kSecond;
constexpr Nanos kPortPeriod = 10 * kSecond;
constexpr Nanos kBusySysfsPeriod = kSecond;
constexpr Nanos kIdleSysfsPeriod = 5 * kSecond;

Qp1 qp1_of(std::uint32_t device, std::uint32_t port) {
  const std::uint8_t state = rdma_netlink::qp1_state(device, port).value_or(IBV_QPS_UNKNOWN);
  if (state == IBV_QPS_RTS) return Qp1::ready;
  return state == IBV_QPS_ERR ? Qp1::failed : Qp1::unknown;
}

class PortLister {
 public:
  void operator()(const EventSink& sink, bool force) {
    if (!path_exists("/sys/class/infiniband")) return;  // opening the socket would make the kernel load ib_core
    std::vector<Event> ports;
    const Nanos now = monotonic_now();
    for (const auto& [index, device] : rdma_netlink::devices().value_or({})) {
      for (const auto& [port, up] : rdma_netlink::ports_up(index).value_or({})) {
        const PortListed state{.port = static_cast<std::uint8_t>(port), .up = up, .qp1 = qp1_of(index, port)};
        ports.push_back({.origin = Origin::netlink, .device = device, .payload = state});
      }
    }
    if (std::exchange(previous_, ports) == ports && !force) return;
    for (Event& port : ports) {
      port.time = now;
      sink(port);
    }
  }

 private:
  std::vector<Event> previous_;
};

}  // namespace

void SysfsSchedule::notice(const Event& event) {
  if ((event.origin == Origin::tracefs || event.origin == Origin::kprobe) && !event.is<Tick>())
    last_activity_ = event.time;
}

void SysfsSchedule::poll(Nanos now, const EventSink& sink) {
  const bool busy = !hears_kernel_ || now - last_activity_ < kIdleSysfsPeriod;
  if (last_poll_ != 0 && now - last_poll_ < (busy ? kBusySysfsPeriod : kIdleSysfsPeriod)) return;
  sysfs_.poll(sink, false);
  last_poll_ = now;
}

InventorySchedule::InventorySchedule()
    : worker_([source = std::make_shared<NetlinkSource>()](const EventSink& sink, bool force) {
        source->poll(sink, force);
      }) {}

// Only netlink can mend the tables after a gap, or tell a listener from an id that is merely bound.
void InventorySchedule::notice(const Event& event) {
  const auto* coverage = event.as<Coverage>();
  if (event.is<Loss>() || (coverage != nullptr && coverage->source != Source::netlink)) {
    force_ = true;
    next_ = 0;
  } else if (event.is<DeviceSeen>() || event.is<DeviceAdded>()) {
    next_ = std::min(next_, event.time);
  } else if (event.is<IdAttached>() && event.destination.empty()) {
    next_ = std::min(next_, event.time + kSecond);
  }
}

void InventorySchedule::poll(Nanos now, const EventSink& sink) {
  if (now >= next_ && now >= earliest_ && !worker_.busy()) {
    const Nanos began = monotonic_now();
    const bool after_gap = force_;
    worker_.start(std::exchange(force_, false), kInventoryPatience);
    // A dump holds up the kernel's events, so it gets a twentieth of the time at most.
    earliest_ = began + 20 * (monotonic_now() - began);
    next_ = now + (after_gap ? kSecondLook : kInventoryPeriod);
  }
  worker_.collect(now, sink);
}

PortSchedule::PortSchedule() : worker_(PortLister()) {}

void PortSchedule::notice(const Event& event) {
  const auto* coverage = event.as<Coverage>();
  if (coverage != nullptr && coverage->source == Source::kprobe)
    hears_events_ = coverage->up && (coverage->abilities & ability::kPortEvents) != 0;
  follow_qp1(event);
  const auto* sent = event.as<MadCompleted>();
  const auto* logged = event.as<LoggedSign>();
  due_ = due_ || (coverage != nullptr && coverage->source != Source::netlink) || event.is<Loss>() ||
         event.is<PortEvent>() || event.is<DeviceSeen>() || event.is<DeviceAdded>() ||
         (sent != nullptr && sent->status != WcStatus::success) ||
         (logged != nullptr && logged->sign == Sign::qp1_failed);
}

void PortSchedule::follow_qp1(const Event& event) {
  if (const auto* logged = event.as<LoggedSign>(); logged != nullptr && logged->sign == Sign::qp1_failed)
    failed_qp1s_[{event.device, 1}] = false;  // until the listing that is now due has found the port
  if (const auto* port = event.as<PortListed>()) {
    const std::pair key(event.device, port->port);
    if (port->qp1 == Qp1::ready) {
      failed_qp1s_.erase(key);
    } else if ((port->up && port->qp1 == Qp1::failed) || failed_qp1s_.contains(key)) {
      failed_qp1s_[key] = port->up;
    }
  }
  const auto* seen = event.as<DeviceSeen>();
  if (event.is<DeviceRemoved>() || (seen != nullptr && !seen->present))
    std::erase_if(failed_qp1s_, [&](const auto& item) { return item.first.first == event.device; });
}

bool PortSchedule::awaits_qp1() const {
  return std::any_of(failed_qp1s_.begin(), failed_qp1s_.end(), [](const auto& item) { return item.second; });
}

void PortSchedule::poll(Nanos now, const EventSink& sink) {
  const bool polls = !hears_events_ || awaits_qp1();
  if (!worker_.busy() && now - last_ >= (due_ ? kSecond / 2 : polls ? kPortPeriod : kLatestTime)) {
    worker_.start(due_ || awaits_qp1(), last_ == 0 ? kInventoryPatience : 20 * kMillisecond);
    due_ = false;
    last_ = now;
  }
  worker_.collect(now, sink);
}

}  // namespace cmwatch
