// Samples a job's processes, QPs and devices for a few seconds. It judges nothing: other hosts hold the other ends.
#pragma once

#include "agent/daemon/monitor.h"
#include "agent/sources/devices/device_pollers.h"

namespace cmwatch {

struct ProgressSources {
  const Monitor& monitor;
  const DevicePollers& devices;
  std::string wait_channels;  // the kernel probe's socket for them
};

// One fact for each process and device, on the agent's own clock. It returns at once if the job has no QP here.
// `earlier` is the job's last sampling, which shows for how long its QPs have been as they are.
std::vector<Fact> sample_progress(const ProgressSources& sources, const JobNames& job, std::span<const Fact> earlier);

}  // namespace cmwatch
