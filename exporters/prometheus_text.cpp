#include "exporters/prometheus_text.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <limits>

#include "probes/events/text.h"

namespace cmwatch {
namespace {

prometheus::ClientMetric convert(const std::vector<std::string_view>& names, const std::string& host,
                                 const MetricSet::Key& values, const Series& series) {
  prometheus::ClientMetric metric;
  metric.label.reserve(1 + names.size());
  metric.histogram.bucket.reserve(series.buckets.size());
  if (!host.empty()) metric.label.push_back({"host", printable(host)});
  for (std::size_t i = 0; i < values.size(); ++i) metric.label.push_back({std::string(names[i]), values[i]});
  metric.counter.value = metric.gauge.value = metric.histogram.sample_sum = series.value;
  for (std::size_t i = 0; i < series.buckets.size(); ++i) {
    metric.histogram.sample_count += series.buckets[i];
    metric.histogram.bucket.push_back(
        {metric.histogram.sample_count, i < kBuckets.size() ? kBuckets[i] : std::numeric_limits<double>::infinity()});
  }
  return metric;
}

}  // namespace

std::string render_prometheus(const std::vector<HostMetrics>& hosts) {
  constexpr std::array kTypes{prometheus::MetricType::Counter, prometheus::MetricType::Gauge,
                              prometheus::MetricType::Histogram};
  std::vector<prometheus::MetricFamily> families;
  for (std::size_t i = 0; i < kMetrics.size(); ++i) {
    const MetricSpec& spec = kMetrics[i];
    prometheus::MetricFamily family{
        std::string(spec.name), std::string(spec.help), kTypes[static_cast<std::size_t>(spec.type)], {}};
    const auto names = label_names(static_cast<Metric>(i));
    std::size_t size = 0;
    for (const auto& [host, metrics] : hosts) size += metrics->family(static_cast<Metric>(i)).size();
    family.metric.reserve(size);
    for (const auto& [host, metrics] : hosts) {
      for (const auto& [values, series] : metrics->family(static_cast<Metric>(i)))
        family.metric.push_back(convert(names, host, values, series));
    }
    if (!family.metric.empty()) families.push_back(std::move(family));
  }
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace cmwatch
