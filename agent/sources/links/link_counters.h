// What a port's own counters say of its link: pauses, physical errors and its rate; and its adapter's PCIe links.
#pragma once

#include "agent/sources/qps/driver_counters.h"
#include "probes/events/event.h"

namespace cmwatch {

struct LinkLevels {
  Nanos time = 0;
  PortCounters counters{};  // by the names of ethtool, or of InfiniBand's sysfs
  std::int64_t rate = 0;    // in Mb/s; 0: unknown
};

// `port` is its directory in sysfs. Each counter's source may be a firmware command.
LinkLevels read_link(const std::string& port, const std::string& interfaces = "/sys/class/net");
// The PCIe link between the adapter and the processor that is furthest below the lesser of its two ends.
std::optional<LinkSampled> sample_pcie(const std::string& function);
// Without what a driver does not count, and what was reset between the two.
std::vector<LinkSampled> compare_levels(const LinkLevels& before, const LinkLevels& now);

}  // namespace cmwatch
