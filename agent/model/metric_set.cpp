#include "agent/model/metric_set.h"

#include <algorithm>
#include <stdexcept>

#include "probes/events/text.h"

namespace cmwatch {

Series& MetricSet::at(Metric metric, Labels labels) {
  Family& all = family(metric);
  const auto known = all.find(labels);
  return known != all.end() ? known->second : all[Key(labels.begin(), labels.end())];
}

void MetricSet::observe(Metric metric, Labels labels, Nanos duration) {
  Series& series = at(metric, labels);
  const double seconds = to_seconds(duration);
  series.buckets.resize(kBuckets.size() + 1);
  ++series.buckets[std::lower_bound(kBuckets.begin(), kBuckets.end(), seconds) - kBuckets.begin()];
  series.value += seconds;
}

void MetricSet::add_values(const MetricSet& other) {
  for (std::size_t metric = 0; metric < families_.size(); ++metric) {
    for (const auto& [key, series] : other.families_[metric]) families_[metric][key].value += series.value;
  }
}

void MetricSet::erase(Metric metric, Label label, std::string_view value) {
  const std::size_t position = position_of(metric, label);
  std::erase_if(family(metric), [&](const auto& series) { return series.first[position] == value; });
}

double MetricSet::sum(Metric metric, Labels labels) const {
  const auto matches = [](std::string_view want, std::string_view have) { return want == have || want == kAnyLabel; };
  double total = 0;
  for (const auto& [key, series] : family(metric)) {
    if (labels.size() <= key.size() && std::equal(labels.begin(), labels.end(), key.begin(), matches))
      total += series.value;
  }
  return total;
}

std::map<std::string, double> MetricSet::sum_by(Metric metric, Label label) const {
  const std::size_t position = position_of(metric, label);
  std::map<std::string, double> sums;
  for (const auto& [key, series] : family(metric)) sums[key[position]] += series.value;
  return sums;
}

std::vector<std::string_view> label_names(Metric metric) {
  std::vector<std::string_view> names;
  for (auto list = kMetrics[static_cast<std::size_t>(metric)].labels; !list.empty();)
    names.push_back(take_until(list, ','));
  return names;
}

std::size_t position_of(Metric metric, Label label) {
  const auto names = label_names(metric);
  const auto found = std::find(names.begin(), names.end(), name(label));
  if (found == names.end()) throw std::logic_error("a metric lacks the label " + std::string(name(label)));
  return static_cast<std::size_t>(found - names.begin());
}

}  // namespace cmwatch
