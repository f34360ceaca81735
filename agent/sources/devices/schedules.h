// When sysfs and netlink are read.
#pragma once

#include "agent/sources/checkpoint.h"
#include "agent/sources/devices/inventory_worker.h"
#include "agent/sources/devices/sysfs_source.h"
#include "agent/sources/host_source.h"
#include "agent/sources/qps/query_gate.h"

namespace cmwatch {

class SysfsSchedule final : public HostSource {
 public:
  // Without the kernel's events, nothing says when the host is idle.
  explicit SysfsSchedule(bool hears_kernel) : hears_kernel_(hears_kernel) {}

  void poll(Nanos now, const EventSink& sink) override;
  void notice(const Event& event) override;
  void finish(const EventSink& sink) override { sysfs_.poll(sink, false); }

 private:
  SysfsSource sysfs_;
  const bool hears_kernel_;
  Nanos last_poll_ = 0;
  Nanos last_activity_ = 0;
};

class InventorySchedule final : public HostSource {
 public:
  InventorySchedule(std::shared_ptr<QueryGates> gates, ConnectionsCheckpoint earlier);

  void poll(Nanos now, const EventSink& sink) override;
  void notice(const Event& event) override;

 private:
  InventoryWorker worker_;
  InventoryWorker namer_;
  Nanos device_seen_ = 0;  // since the last inventory began
  bool force_ = true;
  Nanos next_ = 0;
  Nanos earliest_ = 0;
};

}  // namespace cmwatch
