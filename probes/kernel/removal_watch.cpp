#include "probes/kernel/removal_watch.h"

#include <fmt/format.h>

#include <algorithm>

#include "probes/common/files.h"
#include "probes/kernel/device_holders.h"
#include "probes/kernel/kernel_symbols.h"

namespace cmwatch::kernel {
namespace {

constexpr Nanos kOverdue = 5 * kSecond;
constexpr std::size_t kHoldersNamed = 32;

Event held_event(const std::string& device, Nanos now, Nanos waited) {
  std::string named;
  const auto holders = holders_of(device);
  for (std::size_t i = 0; i < std::min(holders.size(), kHoldersNamed); ++i) {
    named += fmt::format("{}{}[{}]", i == 0 ? "" : ", ", holders[i].name, holders[i].pid);
  }
  if (holders.size() > kHoldersNamed) named += fmt::format(" and {} more", holders.size() - kHoldersNamed);
  Event event{.time = now, .origin = Origin::tracefs, .device = device, .payload = RemovalHeld{waited, named}};
  if (!holders.empty()) {
    event.pid = holders.front().pid;
    event.process = holders.front().name;
    event.workload = holders.front().workload;
  }
  return event;
}

}  // namespace

void RemovalWatch::observe(const Event& event) {
  if (event.is<DeviceRemoved>()) pending_[event.device] = {event.time, module_generation("rdma_cm")};
  if (event.is<DeviceAdded>()) pending_.erase(event.device);
}

void RemovalWatch::check(Nanos now, const EventSink& sink) {
  std::erase_if(pending_, [&](const auto& entry) {
    const auto& [device, removal] = entry;
    // Unloading rdma_cm also takes each device from it, and those stay in sysfs.
    const bool cm_loaded = module_generation("rdma_cm") != 0 || path_exists("/sys/class/misc/rdma_cm");  // or built in
    if (!cm_loaded || module_generation("rdma_cm") != removal.cm_generation) return true;
    if (!path_exists("/sys/class/infiniband/" + device)) return true;
    if (now - removal.began < kOverdue) return false;
    sink(held_event(device, now, now - removal.began));
    return true;
  });
}

}  // namespace cmwatch::kernel
