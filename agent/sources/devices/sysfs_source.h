// RDMA devices and the kernel's CM message counters. It reads only values that the kernel holds in memory.
#pragma once

#include <map>
#include <string>
#include <tuple>

#include "agent/sources/coverage_reporter.h"
#include "probes/events/event.h"

namespace cmwatch {

class SysfsSource {
 public:
  explicit SysfsSource(std::string root = "/sys/class") : root_(std::move(root)) {}
  // Yields what changed since the last call, or everything if `force` is set.
  void poll(const EventSink& sink, bool force);
  // A table of GIDs is long, so it is read again only when it may have changed.
  void doubt_gids(const std::string& device);

 private:
  struct Device {
    std::string firmware{};
    bool is_virtual = false;
    bool is_new = true;
    bool knows_gids = false;
    std::map<std::uint8_t, std::string> gids{};
    std::map<std::tuple<std::uint32_t, CounterGroup, Message>, std::int64_t> counters{};
  };

  void read_gids(const std::string& device_name, Device& device, Nanos now, const EventSink& sink);
  void read_counters(const std::string& device_name, Device& device, Nanos now, const EventSink& sink, bool force);

  std::string root_;
  std::map<std::string, Device> devices_;
  CoverageReporter coverage_{Source::sysfs};
};

}  // namespace cmwatch
