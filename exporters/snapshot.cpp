#include "exporters/snapshot.h"

#include <algorithm>

#include "probes/events/text.h"

namespace cmwatch {

Series& MetricSet::at(Metric metric, Labels labels) {
  key_.clear();
  for (const std::string_view label : labels) key_.append(label).push_back(kSeparator);
  return family(metric)[key_];
}

void MetricSet::observe(Metric metric, Labels labels, Nanos duration) {
  Series& series = at(metric, labels);
  const double seconds = to_seconds(duration);
  series.buckets.resize(kBuckets.size() + 1);
  ++series.buckets[std::lower_bound(kBuckets.begin(), kBuckets.end(), seconds) - kBuckets.begin()];
  series.value += seconds;
}

double MetricSet::sum(Metric metric, Labels labels) const {
  double total = 0;
  for (const auto& [key, series] : family(metric)) {
    std::string_view rest = key;
    const auto matches = [&](std::string_view want) { return take_until(rest, kSeparator) == want || want == "*"; };
    if (std::all_of(labels.begin(), labels.end(), matches)) total += series.value;
  }
  return total;
}

}  // namespace cmwatch
