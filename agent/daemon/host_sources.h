// Drives the sources other than LTTng: the kernel probe's socket, sysfs and netlink.
#pragma once

#include <memory>
#include <vector>

#include "agent/daemon/monitor.h"
#include "agent/sources/devices/device_pollers.h"
#include "agent/sources/kernel/kernel_source.h"

namespace cmwatch {

class HostSources {
 public:
  HostSources(const Config& config, std::string run_directory, DiskWorker& disk, Monitor& monitor, LogWriter& log);

  // Reads the probe's backlog, so that its coverage is known.
  void catch_up();
  // Waits briefly for a source or for `other`, and does what is due. True if `other` is readable.
  bool poll(int other);
  // `probe_ends` says that the kernel's events stop with the agent, which the recording has to know.
  void finish(bool probe_ends);
  // From any thread.
  void save_position() const {
    if (kernel_ != nullptr) kernel_->save_cursor();
  }
  const DevicePollers& devices() const { return static_cast<const DevicePollers&>(*sources_.back()); }

 private:
  const std::string run_directory_;
  DiskWorker& disk_;
  Monitor& monitor_;
  const EventSink sink_;
  std::vector<std::unique_ptr<HostSource>> sources_;
  KernelSource* kernel_ = nullptr;  // one of them, unless the kernel is left out
};

}  // namespace cmwatch
