#include "agent/sources/devices/schedules.h"

#include <algorithm>

#include "agent/sources/devices/netlink_source.h"
#include "probes/common/clock.h"

namespace cmwatch {
namespace {

constexpr Nanos kInventoryPeriod = 30 * kSecond;
constexpr Nanos kInventoryPatience = 500 * kMillisecond;
// What a gap has left behind is dropped when two inventories lack it.
constexpr Nanos kSecondLook = 3 * kSecond;
constexpr Nanos kBusySysfsPeriod = kSecond;
constexpr Nanos kGidPeriod = 300 * kSecond;
constexpr Nanos kIdleSysfsPeriod = 5 * kSecond;

// An inventory may hang on one device's firmware, and the others are polled only once they have been listed.
void name_devices(const EventSink& sink, bool /*force*/) {
  for (const auto& [index, name] : rdma_netlink::devices().value_or({})) {
    const bool has_qps =
        rdma_netlink::usage(index).value_or({}).has_users_qps(rdma_netlink::device_info(index).value_or({}).ports);
    sink({.time = monotonic_now(), .origin = Origin::netlink, .device = name, .payload = DeviceListed{index, has_qps}});
  }
}

}  // namespace

void SysfsSchedule::notice(const Event& event) {
  if ((event.origin == Origin::tracefs || event.origin == Origin::kprobe) && !event.is<Tick>())
    last_activity_ = event.time;
  if (event.is<PortEvent>() || event.is<DeviceAdded>()) sysfs_.doubt_gids(event.device);
}

void SysfsSchedule::poll(Nanos now, const EventSink& sink) {
  const bool busy = !hears_kernel_ || now - last_activity_ < kIdleSysfsPeriod;
  if (last_poll_ != 0 && now - last_poll_ < (busy ? kBusySysfsPeriod : kIdleSysfsPeriod)) return;
  if (now / kGidPeriod != last_poll_ / kGidPeriod) sysfs_.doubt_gids({});
  sysfs_.poll(sink, false);
  last_poll_ = now;
}

InventorySchedule::InventorySchedule(std::shared_ptr<QueryGates> gates, ConnectionsCheckpoint earlier)
    : worker_([source = std::make_shared<NetlinkSource>(std::move(gates), std::move(earlier))](
                  const EventSink& sink, bool force) { source->poll(sink, force); }),
      namer_(name_devices) {}

// Only netlink can mend the tables after a gap, or tell a listener from an id that is merely bound.
void InventorySchedule::notice(const Event& event) {
  if (const auto* seen = event.as<DeviceSeen>(); seen != nullptr && seen->present) device_seen_ = event.time;
  if (event.is<InventoryEnded>() && event.time >= device_seen_) device_seen_ = 0;
  const auto* coverage = event.as<Coverage>();
  if (event.is<Loss>() || (coverage != nullptr && coverage->source != Source::netlink)) {
    force_ = true;
    next_ = 0;
  } else if (const auto* owner = event.as<KernelQpOwner>();  // kptr_restrict hides its module from the kprobe
             event.is<DeviceSeen>() || event.is<DeviceAdded>() || (owner != nullptr && owner->module.empty())) {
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
  if (worker_.busy() && !namer_.busy() && std::exchange(device_seen_, 0) != 0) namer_.start(false, kInventoryPatience);
  namer_.collect(now, sink);
}

}  // namespace cmwatch
