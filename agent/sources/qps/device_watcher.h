// Reads one device's error counters, and its QPs when one of them rises. Each question may be a firmware command.
#pragma once

#include "agent/sources/qps/device_activity.h"
#include "agent/sources/qps/flow_check.h"
#include "agent/sources/qps/qp_lister.h"

namespace cmwatch {

class DeviceWatcher {
 public:
  static constexpr Nanos kPeriod = 2 * kSecond;

  DeviceWatcher(std::uint32_t index, WatchedDevice& device)
      : index_(index), device_(device), qps_(index, device), flows_(index, device) {}

  // At the start, and whenever the kprobes may have missed a QP.
  void kprobes_changed(std::int64_t abilities);
  // That QP leads to a peer that has failed.
  void await_data(std::uint32_t number) {
    if (levels_ && levels_->has_live_psns) flows_.follow(number);
  }
  // Call it every kPeriod. It takes longer when it has to hold back.
  void look();
  // With a fresh reading. Nothing if the driver is not one that we know, or fails.
  std::optional<DeviceActivity> read_activity();

 private:
  Result<> try_look();
  Result<std::optional<ErrorLevels>> read_levels();
  void note_activity(const ErrorLevels& levels, Nanos time, bool reads_port);
  Result<bool> count_errors();
  bool follows_ack_timeouts(const ErrorLevels& before, const ErrorLevels& now, Nanos since);
  Nanos lasting_timeouts(const ErrorLevels& before, const ErrorLevels& now);
  void sample_loss(const ErrorLevels& before, const ErrorLevels& now, Nanos since);
  void announce(std::string limits);

  const std::uint32_t index_;
  WatchedDevice& device_;
  QpLister qps_;
  FlowCheck flows_;
  std::optional<rdma_netlink::DeviceInfo> info_;
  std::optional<ErrorLevels> levels_;
  DeviceActivity activity_;
  Nanos levels_read_ = 0;
  Nanos last_ack_timeout_ = -kLatestTime;
  std::int64_t unexplained_timeouts_ = 0;
  Nanos peers_heard_ = -kLatestTime;
  Nanos timeouts_began_ = 0;
  Nanos timeouts_seen_ = -kLatestTime;
  Nanos last_loss_ = -kLatestTime;
  std::optional<std::uint32_t> sent_;
  bool driver_unknown_ = false;
  bool listing_due_ = false;
  Nanos penalty_ = 0;
  std::optional<QpWatch> announced_;
};

}  // namespace cmwatch
