#include "agent/sources/devices/sysfs_source.h"

#include <algorithm>
#include <utility>

#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/common/gid_table.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

Event device_event(Nanos now, const std::string& device, DeviceSeen seen) {
  return {.time = now, .origin = Origin::sysfs, .device = device, .payload = seen};
}

}  // namespace

void SysfsSource::poll(const EventSink& sink, bool force) {
  const Nanos now = monotonic_now();
  const std::string directory = root_ + "/infiniband/";
  coverage_.report(sink, now, path_exists(directory) ? "" : "the RDMA subsystem is not loaded");

  const auto present = list_directory(directory);
  std::erase_if(devices_, [&](const auto& known) {
    const bool gone = !std::binary_search(present.begin(), present.end(), known.first);
    if (gone) sink(device_event(now, known.first, {false, known.second.firmware}));
    return gone;
  });
  for (const std::string& device_name : present) {
    if (devices_.contains(device_name)) continue;
    const std::string path = directory + device_name;
    devices_[device_name] = {.firmware = std::string(trim(read_line(path + "/fw_ver"))),
                             .is_virtual = path_exists(path + "/device/physfn") || path_exists(path + "/device/sfnum")};
  }
  // Physical functions first, since labels go to the first that come.
  for (const bool is_virtual : {false, true}) {
    for (auto& [device_name, device] : devices_) {
      if (device.is_virtual != is_virtual) continue;
      if (std::exchange(device.is_new, false) || force)
        sink(device_event(now, device_name, {true, device.firmware, is_virtual}));
      read_counters(device_name, device, now, sink, force);
      if (!std::exchange(device.knows_gids, true)) read_gids(device_name, device, now, sink);
    }
  }
}

void SysfsSource::doubt_gids(const std::string& device) {
  for (auto& [name, known] : devices_) known.knows_gids = known.knows_gids && !device.empty() && name != device;
}

void SysfsSource::read_gids(const std::string& device_name, Device& device, Nanos now, const EventSink& sink) {
  const std::string ports = root_ + "/infiniband/" + device_name + "/ports/";
  for (const std::string& port_name : list_directory(ports)) {
    const auto port = leading_number<std::uint8_t>(port_name).value_or(0);
    std::string entries;
    for (const GidEntry& gid : read_gid_table(ports + port_name))
      entries += std::to_string(gid.index) + " " + gid.type + " " + gid.address + "\n";
    if (std::exchange(device.gids[port], entries) != entries)
      sink({.time = now, .origin = Origin::sysfs, .device = device_name, .payload = GidsListed{port, entries}});
  }
}

void SysfsSource::read_counters(const std::string& device_name, Device& device, Nanos now, const EventSink& sink,
                                bool force) {
  // Older kernels keep the counters in a class of their own.
  std::string ports = root_ + "/infiniband_cm/" + device_name + "/";
  if (!path_exists(ports)) ports = root_ + "/infiniband/" + device_name + "/ports/";

  for (const std::string& port_name : list_directory(ports)) {
    const auto port = leading_number<std::uint8_t>(port_name);
    if (!port) continue;
    for (const CounterGroup group : all<CounterGroup>()) {
      const std::string files = (ports + port_name + "/").append(name(group)).append("/");
      if (!path_exists(files)) continue;  // iWARP, or ib_cm is not loaded
      for (const Message message : all<Message>()) {
        const auto value = leading_number<std::int64_t>(read_line(std::string(files).append(name(message))));
        if (!value || *value < 0) continue;
        const auto [known, added] = device.counters.try_emplace({*port, group, message}, *value);
        if (!added && !force && known->second == *value) continue;
        known->second = *value;
        sink({.time = now,
              .origin = Origin::sysfs,
              .device = device_name,
              .payload = CmCounter{*port, group, message, *value}});
      }
    }
  }
}

}  // namespace cmwatch
