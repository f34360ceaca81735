// The values of one host's metrics.
#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <type_traits>
#include <vector>

#include "agent/model/metric_catalog.h"
#include "probes/events/event.h"
#include "probes/events/name.h"

namespace cmwatch {

// Text, or an enumerator by its name.
struct LabelValue : std::string_view {
  LabelValue(const char* text) : std::string_view(text) {}
  LabelValue(std::string_view text) : std::string_view(text) {}
  LabelValue(const std::string& text) : std::string_view(text) {}
  LabelValue(const Name& text) : std::string_view(text.text()) {}
  template <typename Enum, typename = std::enable_if_t<std::is_enum_v<Enum>>>
  LabelValue(Enum value) : std::string_view(name(value)) {}
};

inline constexpr std::string_view kAnyLabel = "*";

struct Series {
  double value = 0;                    // a histogram's sum
  std::vector<std::uint64_t> buckets;  // histograms: not cumulative, with +Inf last
};

class MetricSet {
 public:
  // Both in the order of the metric's labels.
  using Labels = std::initializer_list<LabelValue>;
  using Key = std::vector<std::string>;

  struct KeyOrder {
    using is_transparent = void;
    template <typename A, typename B>
    bool operator()(const A& a, const B& b) const {
      auto right = b.begin();
      for (auto left = a.begin(); left != a.end() && right != b.end(); ++left, ++right) {
        if (const int order = std::string_view(*left).compare(*right); order != 0) return order < 0;
      }
      return a.size() < b.size();
    }
  };
  using Family = std::map<Key, Series, KeyOrder>;

  // Creates the series at 0 if it is new.
  Series& at(Metric metric, Labels labels);
  bool has(Metric metric, Labels labels) const { return family(metric).contains(labels); }
  void add(Metric metric, Labels labels, double amount = 1) { at(metric, labels).value += amount; }
  void set(Metric metric, Labels labels, double value) { at(metric, labels).value = value; }
  void observe(Metric metric, Labels labels, Nanos duration);
  void add_values(const MetricSet& other);
  void erase(Metric metric, Label label, std::string_view value);
  // Over the series whose labels match; kAnyLabel and labels left out match anything.
  double sum(Metric metric, Labels labels = {}) const;
  std::map<std::string, double> sum_by(Metric metric, Label label) const;
  Family& family(Metric metric) { return families_[static_cast<std::size_t>(metric)]; }
  const Family& family(Metric metric) const { return families_[static_cast<std::size_t>(metric)]; }

 private:
  std::array<Family, kMetrics.size()> families_;
};

std::vector<std::string_view> label_names(Metric metric);
// Where a key of `metric` has `label`. Throws std::logic_error if the metric has no such label.
std::size_t position_of(Metric metric, Label label);

}  // namespace cmwatch
