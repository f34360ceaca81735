// Summaries of any number of samples in a fixed amount of memory.
#pragma once

#include <map>

#include "agent/model/report.h"

namespace cmwatch {

// Each percentile is a real sample, at most 1% above the exact one.
class LatencyDistribution {
 public:
  void add(Nanos duration);
  Latency summarize(Phase phase) const;
  bool empty() const { return count_ == 0; }

 private:
  struct Bucket {
    std::uint64_t count = 0;
    Nanos largest = 0;
  };

  Nanos percentile(std::uint64_t percent) const;

  std::vector<Bucket> buckets_;
  std::uint64_t count_ = 0;
  Nanos smallest_ = kLatestTime;
};

// Counts by time, in bins that widen as the period grows.
class ActivityCounter {
 public:
  ActivityBin& at(Nanos time);
  Activity summarize() const;
  bool empty() const { return bins_.empty(); }

 private:
  void widen();

  std::map<Nanos, ActivityBin> bins_;  // by time / width_
  Nanos width_ = kMillisecond;
  std::size_t widenings_ = 0;
};

}  // namespace cmwatch
