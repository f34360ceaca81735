// Where the trackers count and report. It knows the event in hand.
#pragma once

#include <unordered_map>
#include <utility>

#include "agent/analysis/authority.h"
#include "agent/analysis/fact_writer.h"
#include "agent/analysis/labels.h"

namespace cmwatch {

// The connection that an event names, with the thread's process as its owner or without.
Subject connection_of(const Event& event);
Subject owned_connection_of(const Event& event);
Owner owner_of(const Event& event);
Name device_name_of(const Event& event);

class Ledger {
 public:
  Ledger(AnalysisOptions options, Observer& observer) : options_(std::move(options)), observer_(observer) {}

  void enter(const Event& event);
  Nanos time() const { return time_; }
  bool replaying() const { return replaying_; }
  // Whether what happens to `subject` now is to be counted and reported.
  bool admits(const Subject& subject) const { return !replaying_ && selects(subject); }
  bool selects(const Subject& subject) const { return !options_.filter || options_.filter(subject, time_); }

  // Adds one to a metric whose first label is the device, if the subject is admitted.
  template <typename... Values>
  void tally(Metric metric, const Subject& subject, const Values&... other_labels) {
    if (admits(subject)) metrics_.add(metric, {labels_.device(subject.device), other_labels...});
  }

  // A fact about `subject`, now, with its `words`.
  Finding finding(FactKind kind, const Subject& subject, Finding words) const;
  // Its fact is stated whatever the filter says, and the words are held until that has been judged.
  void report(Finding finding);
  void report(FactKind kind, const Subject& subject, Finding words) {
    report(finding(kind, subject, std::move(words)));
  }
  // Words alone, which are dropped unless the subject is admitted.
  void notify(const Subject& subject, Finding words) { report(FactKind::notice, subject, std::move(words)); }
  // The fact alone, of what another source has counted.
  void state_uncounted(Finding finding);
  // For the fault book: a finding that follows from a verdict, and the end of a judgement.
  void conclude(const Fact& fact, Finding words, const Fault& fault);
  void release_held(const std::unordered_map<std::uint64_t, const Fault*>& fault_of_fact);
  std::size_t held() const { return held_.size(); }

  void anomaly(Anomaly what, double count = 1);
  std::uint64_t next_serial() { return ++serial_; }
  void step(std::uint64_t serial, const Subject& subject, std::string_view what);

  Labels& labels() { return labels_; }
  const Labels& labels() const { return labels_; }
  FactWriter& writer() { return writer_; }
  FactStore& facts() { return facts_; }
  const AnalysisOptions& options() const { return options_; }
  Observer& observer() { return observer_; }
  MetricSet& metrics() { return metrics_; }
  const MetricSet& metrics() const { return metrics_; }
  DeviceRegistry& known_devices() { return known_devices_; }
  const DeviceRegistry& known_devices() const { return known_devices_; }
  Authority& authority() { return authority_; }
  const Authority& authority() const { return authority_; }

 private:
  std::uint64_t state(const Finding& finding);
  bool count(const Finding& finding);
  void tell(const Finding& finding);

  AnalysisOptions options_;
  Observer& observer_;
  DeviceRegistry known_devices_;
  MetricSet metrics_;
  Authority authority_;
  Labels labels_{options_, known_devices_, metrics_};
  FactStore facts_{options_.host, options_.facts, options_.seed};
  FactWriter writer_{facts_};
  std::vector<Finding> held_;
  Nanos time_ = 0;
  Origin origin_ = Origin::agent;
  bool replaying_ = false;
  std::uint64_t serial_ = 0;
};

}  // namespace cmwatch
