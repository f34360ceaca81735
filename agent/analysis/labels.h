// The values of metric labels that come from outside, each kind of them bounded.
#pragma once

#include <set>

#include "agent/analysis/identity/device_registry.h"
#include "agent/analysis/observer.h"
#include "agent/model/anomaly_catalog.h"

namespace cmwatch {

inline constexpr std::string_view kUnknownLabel = "unknown";
inline constexpr std::string_view kOtherLabel = "other";

class Labels {
 public:
  using Values = std::set<std::string, std::less<>>;

  Labels(const AnalysisOptions& options, const DeviceRegistry& known_devices, MetricSet& metrics)
      : options_(options), known_devices_(known_devices), metrics_(metrics) {}

  void enter(const Event& event);
  // Applications may name any device, so they get half of the labels and cannot crowd out the real ones.
  std::string_view device(std::string_view name);
  std::string_view known_device(std::string_view name) const;
  // A peer that has not failed for an hour gives up its label, and its series, when another needs one.
  std::string_view peer(std::string_view address);
  std::string_view known_peer(std::string_view address) const;
  std::string_view owner(const Owner& owner);
  const Values& devices() const { return devices_; }

 private:
  void expire_peers();
  std::string_view capped(Values& values, std::string_view value, std::size_t cap, Anomaly when_full);

  const AnalysisOptions& options_;
  const DeviceRegistry& known_devices_;
  MetricSet& metrics_;
  Values devices_;
  Values peers_;
  Values owners_;
  std::map<std::string, Nanos, std::less<>> peer_last_failed_;
  Nanos next_peer_expiry_ = 0;
  Nanos time_ = 0;
  bool from_application_ = false;
  bool replaying_ = false;
  std::size_t devices_from_applications_ = 0;
};

}  // namespace cmwatch
