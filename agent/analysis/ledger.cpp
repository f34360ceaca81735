#include "agent/analysis/ledger.h"

namespace cmwatch {
namespace {

constexpr std::size_t kLongestName = 64;

}  // namespace

Name device_name_of(const Event& event) { return {event.device, kLongestName}; }

Subject connection_of(const Event& event) { return {event.source, event.destination, device_name_of(event)}; }

Owner owner_of(const Event& event) {
  return {.pid = event.pid,
          .uid = event.uid,
          .process = {event.process, kLongestName},
          .workload = {event.workload, 2 * kLongestName},
          .is_claim = event.is_claim()};
}

Subject owned_connection_of(const Event& event) {
  return {event.source, event.destination, device_name_of(event), 0, owner_of(event)};
}

void Ledger::enter(const Event& event) {
  time_ = event.time;
  origin_ = event.origin;
  replaying_ = event.replayed;
  labels_.enter(event);
  writer_.enter(event);
}

Finding Ledger::finding(FactKind kind, const Subject& subject, Finding words) const {
  words.origin = origin_;
  words.source = subject.source;
  words.destination = subject.destination;
  words.fact = writer_.about(kind, subject);
  words.fact.finding = words.kind;
  return words;
}

std::uint64_t Ledger::state(const Finding& finding) {
  if (finding.fact.kind == FactKind::notice) return 0;
  Fact fact = finding.fact;
  // A client's port tells nothing, and would keep apart what is alike.
  if (finding.incoming && !is_about_own_listener(fact.kind)) fact.service = 0;
  if (fact.words.empty() && sort_of(fact.kind) != FactSort::effect) fact.words = finding.what() + ": " + finding.reason;
  return writer_.state(std::move(fact));
}

void Ledger::state_uncounted(Finding finding) {
  finding.fact.count = 0;
  state(finding);
}

void Ledger::report(Finding finding) {
  if (finding.next_check.empty()) finding.next_check = advice_for(finding);
  finding.fact.id = state(finding);
  if (replaying_ || !count(finding)) return;
  if (finding.fact.id == 0 && held_.empty()) return tell(finding);
  held_.push_back(std::move(finding));
}

void Ledger::conclude(const Fact& fact, Finding words, const Fault& fault) {
  const Subject subject = fact.subject();
  words.origin = Origin::tracefs;
  words.source = subject.source;
  words.destination = subject.destination;
  words.fact = fact;
  words.next_check = advice_for(words);
  attribute(words, fault);
  if (count(words)) tell(words);
}

void Ledger::release_held(const std::unordered_map<std::uint64_t, const Fault*>& fault_of_fact) {
  for (Finding& finding : std::exchange(held_, {})) {
    if (fault_of_fact.contains(finding.fact.id)) attribute(finding, *fault_of_fact.at(finding.fact.id));
    tell(finding);
  }
}

bool Ledger::count(const Finding& finding) {
  if (options_.filter && !options_.filter(finding.subject(), finding.time())) return false;
  const auto count = static_cast<double>(finding.count());
  metrics_.add(Metric::findings, {finding.kind}, count);
  if (finding.kind == FindingKind::connection_lost) {
    const auto peer = labels_.peer(finding.destination.host_text());
    metrics_.add(Metric::connections_lost, {labels_.device(finding.fact.device), peer}, count);
  }
  return true;
}

void Ledger::tell(const Finding& finding) {
  observer_.on_finding(finding);
  if (finding.begins_incident) observer_.on_incident(finding);
}

void Ledger::anomaly(Anomaly what, double count) {
  if (!replaying_) metrics_.add(Metric::anomalies, {what}, count);
}

void Ledger::step(std::uint64_t serial, const Subject& subject, std::string_view what) {
  if (options_.timeline && !replaying_) observer_.on_step(serial, subject, time_, what);
}

}  // namespace cmwatch
