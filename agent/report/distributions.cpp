#include "agent/report/distributions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace cmwatch {

void LatencyDistribution::add(Nanos duration) {
  constexpr double kBucketsPerDoubling = 70;
  duration = std::max<Nanos>(duration, 0);
  const auto index = static_cast<std::size_t>(std::log2(static_cast<double>(duration) + 1) * kBucketsPerDoubling);
  if (index >= buckets_.size()) buckets_.resize(index + 1);
  ++buckets_[index].count;
  buckets_[index].largest = std::max(buckets_[index].largest, duration);
  smallest_ = std::min(smallest_, duration);
  ++count_;
}

Nanos LatencyDistribution::percentile(std::uint64_t percent) const {
  const std::uint64_t rank = (count_ * percent + 99) / 100;
  std::uint64_t seen = 0;
  for (const Bucket& bucket : buckets_) {
    seen += bucket.count;
    if (seen >= rank) return bucket.largest;
  }
  return 0;
}

Latency LatencyDistribution::summarize(Phase phase) const {
  return {phase, count_, smallest_, percentile(50), percentile(90), percentile(99), percentile(100)};
}

ActivityBin& ActivityCounter::at(Nanos time) {
  constexpr Nanos kMaxBins = 150;
  time = std::max<Nanos>(time, 0);
  const auto too_many = [&] {
    const Nanos bin = time / width_;
    return !bins_.empty() && std::max(bin, bins_.rbegin()->first) - std::min(bin, bins_.begin()->first) >= kMaxBins;
  };
  while (too_many()) widen();
  return bins_[time / width_];
}

void ActivityCounter::widen() {
  // From 1 ms through 1 s, 1 min and 1 h to 1 day; then it doubles.
  constexpr std::array<Nanos, 18> kFactors{5, 2, 5, 2, 5, 2, 5, 2, 3, 2, 5, 2, 3, 2, 3, 2, 2, 2};
  const Nanos factor = widenings_ < kFactors.size() ? kFactors[widenings_] : 2;
  ++widenings_;
  width_ *= factor;
  for (const auto& [index, bin] : std::exchange(bins_, {})) {
    ActivityBin& wider = bins_[index / factor];
    wider.attempts += bin.attempts;
    wider.failures += bin.failures;
    wider.timeouts += bin.timeouts;
  }
}

Activity ActivityCounter::summarize() const {
  if (bins_.empty()) return {};
  const Nanos first = bins_.begin()->first;
  Activity activity{first * width_, width_};
  activity.bins.resize(static_cast<std::size_t>(bins_.rbegin()->first - first) + 1);
  for (const auto& [index, bin] : bins_) activity.bins[static_cast<std::size_t>(index - first)] = bin;
  return activity;
}

}  // namespace cmwatch
