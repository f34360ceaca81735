// When sysfs and netlink are read.
#pragma once

#include <map>

#include "agent/sources/host_source.h"
#include "agent/sources/netlink/inventory_worker.h"
#include "agent/sources/netlink/sysfs_source.h"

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
  InventorySchedule();

  void poll(Nanos now, const EventSink& sink) override;
  void notice(const Event& event) override;

 private:
  InventoryWorker worker_;
  bool force_ = true;
  Nanos next_ = 0;
  Nanos earliest_ = 0;
};

// Asking for a port's state is a firmware command on some adapters, so it is asked only when events cannot tell.
class PortSchedule final : public HostSource {
 public:
  PortSchedule();

  void poll(Nanos now, const EventSink& sink) override;
  void notice(const Event& event) override;
  // Nothing announces that a QP1 works again.
  bool awaits_qp1() const;

 private:
  void follow_qp1(const Event& event);

  InventoryWorker worker_;
  bool hears_events_ = false;
  bool due_ = true;
  std::map<std::pair<std::string, std::uint8_t>, bool> failed_qp1s_;  // by device and port: whether it is up
  Nanos last_ = 0;
};

}  // namespace cmwatch
