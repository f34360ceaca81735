#include "agent/analysis/ledger.h"

#include "agent/analysis/from_finding.h"
#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kLongestName = 64;

std::string shown(const SocketAddress& address) {
  return address.is_ip() ? address.text() : printable(address.label(), kLongestName);
}

}  // namespace

Subject connection_of(const Event& event) {
  return {.source = shown(event.source),
          .destination = shown(event.destination),
          .device = printable(event.device, kLongestName)};
}

void set_owner(Subject& subject, const Event& event) {
  subject.pid = event.pid;
  subject.uid = event.uid;
  subject.is_claim = event.is_claim();
  subject.process = printable(event.process, kLongestName);
  subject.workload = printable(event.workload, 2 * kLongestName);
}

void copy_owner(Subject& to, const Subject& from) {
  to.pid = from.pid;
  to.uid = from.uid;
  to.is_claim = from.is_claim;
  to.process = from.process;
  to.workload = from.workload;
}

Subject owned_connection_of(const Event& event) {
  Subject subject = connection_of(event);
  set_owner(subject, event);
  return subject;
}

void Ledger::enter(const Event& event) {
  time_ = event.time;
  origin_ = event.origin;
  replaying_ = event.replayed;
  labels_.enter(event);
  writer_.enter(event);
}

void Ledger::report(Finding finding) {
  if (finding.time == 0 || finding.origin == Origin::agent) finding.origin = origin_;
  if (finding.time == 0) finding.time = time_;
  if (finding.next_check.empty()) finding.next_check = advice_for(finding);
  if (auto fact = fact_from(finding)) finding.fact = writer_.state(std::move(*fact));
  if (replaying_ || !count(finding)) return;
  if (finding.fact == 0 && held_.empty()) return tell(finding);
  held_.push_back(std::move(finding));
}

void Ledger::conclude(Finding finding, const Fault& fault) {
  finding.next_check = advice_for(finding);
  attribute(finding, fault);
  if (count(finding)) tell(finding);
}

void Ledger::release_held(const std::function<const Fault*(std::uint64_t)>& fault_of_fact) {
  for (Finding& finding : std::exchange(held_, {})) {
    if (const Fault* fault = fault_of_fact(finding.fact)) attribute(finding, *fault);
    tell(finding);
  }
}

bool Ledger::count(const Finding& finding) {
  if (options_.filter && !options_.filter(finding.subject, finding.time)) return false;
  const auto count = static_cast<double>(finding.count);
  metrics_.add(Metric::findings, {finding.kind}, count);
  if (finding.kind == FindingKind::connection_lost) {
    const auto peer = labels_.peer(host_of(finding.subject.destination));
    metrics_.add(Metric::connections_lost, {labels_.device(finding.subject.device), peer}, count);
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
