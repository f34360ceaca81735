#include "agent/analysis/labels.h"

#include <algorithm>

#include "probes/events/text.h"

namespace cmwatch {
namespace {

std::string_view label_in(const Labels::Values& values, std::string_view value) {
  if (value.empty()) return kUnknownLabel;
  const auto known = values.find(value);
  return known != values.end() ? std::string_view(*known) : kOtherLabel;
}

}  // namespace

void Labels::enter(const Event& event) {
  time_ = event.time;
  from_application_ = event.from_application();
  replaying_ = event.replayed;
}

std::string_view Labels::capped(Values& values, std::string_view value, std::size_t cap, Anomaly when_full) {
  if (value.empty()) return kUnknownLabel;
  if (const auto known = values.find(value); known != values.end()) return *known;
  if (values.size() < cap) return *values.emplace(value).first;
  if (!replaying_) metrics_.add(Metric::anomalies, {when_full});
  return kOtherLabel;
}

std::string_view Labels::device(std::string_view name) {
  const std::size_t before = devices_.size();
  const bool share_spent = from_application_ && 2 * devices_from_applications_ >= options_.max_devices;
  // Virtual functions never keep out a physical one, even one that comes after them.
  const bool is_late = before >= options_.max_devices && known_devices_.is_physical(name);
  const auto is_virtual = [&](const std::string& device) { return known_devices_.is_virtual(device); };
  const std::size_t cap = options_.max_devices + (is_late ? std::ranges::count_if(devices_, is_virtual) : 0);
  const auto label = capped(devices_, name, share_spent && !is_late ? 0 : cap, Anomaly::device_capped);
  if (from_application_) devices_from_applications_ += devices_.size() - before;
  return label;
}

std::string_view Labels::known_device(std::string_view name) const { return label_in(devices_, name); }
std::string_view Labels::known_peer(std::string_view address) const { return label_in(peers_, address); }

std::string_view Labels::peer(std::string_view address) {
  if (peers_.size() >= options_.max_peers && time_ >= next_peer_expiry_ && !peers_.contains(address)) expire_peers();
  const auto label = capped(peers_, address, options_.max_peers, Anomaly::peer_capped);
  if (label == address) peer_last_failed_[std::string(label)] = time_;
  return label;
}

void Labels::expire_peers() {
  constexpr Nanos kQuiet = 3600 * kSecond;
  next_peer_expiry_ = time_ + kQuiet / 60;
  std::erase_if(peer_last_failed_, [&](const auto& item) {
    const auto known = peers_.find(item.first);
    if (time_ - item.second < kQuiet || known == peers_.end()) return false;
    metrics_.erase(Metric::peer_failures, Label::peer, *known);
    metrics_.erase(Metric::connections_lost, Label::peer, *known);
    peers_.erase(known);
    metrics_.add(Metric::anomalies, {Anomaly::peer_expired});
    return true;
  });
}

std::string_view Labels::owner(const Owner& owner) {
  const auto job = trim(std::string_view(owner.workload).substr(0, owner.workload.text().find("netns:")));
  return capped(owners_, job.empty() ? std::string_view(owner.process) : job, options_.max_owners,
                Anomaly::owner_capped);
}

}  // namespace cmwatch
