#include "agent/analysis/ledger.h"

#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kLongestName = 64;

std::string_view label_in(const Ledger::LabelValues& values, std::string_view value) {
  if (value.empty()) return kUnknownLabel;
  const auto known = values.find(value);
  return known != values.end() ? std::string_view(*known) : kOtherLabel;
}

}  // namespace

Subject connection_of(const Event& event) {
  return {.source = printable(event.source, kLongestName),
          .destination = printable(event.destination, kLongestName),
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
  from_application_ = event.from_application();
  replaying_ = event.replayed;
}

Finding Ledger::report(Finding finding) {
  if (finding.time == 0 || finding.origin == Origin::agent) finding.origin = origin_;
  if (finding.time == 0) finding.time = time_;
  if (finding.next_check.empty()) finding.next_check = advice_for(finding);
  if (diagnose_) diagnose_(finding);
  if (replaying_) return finding;
  metrics_.add(Metric::findings, {finding.kind}, static_cast<double>(finding.count));
  // Trackers and the diagnosis both find these.
  if (finding.kind == FindingKind::connection_lost) {
    const auto peer = peer_label(host_of(finding.subject.destination));
    metrics_.add(Metric::connections_lost, {device_label(finding.subject.device), peer},
                 static_cast<double>(finding.count));
  }
  observer_.on_finding(finding);
  return finding;
}

void Ledger::anomaly(Anomaly what, double count) {
  if (!replaying_) metrics_.add(Metric::anomalies, {what}, count);
}

void Ledger::step(std::uint64_t serial, const Subject& subject, std::string_view what) {
  if (options_.timeline && !replaying_) observer_.on_step(serial, subject, time_, what);
}

std::string_view Ledger::capped(LabelValues& values, std::string_view value, std::size_t cap, Anomaly when_full) {
  if (value.empty()) return kUnknownLabel;
  if (const auto known = values.find(value); known != values.end()) return *known;
  if (values.size() < cap) return *values.emplace(value).first;
  anomaly(when_full);
  return kOtherLabel;
}

std::string_view Ledger::device_label(std::string_view device) {
  const std::size_t before = devices_.size();
  const bool share_spent = from_application_ && 2 * devices_from_applications_ >= options_.max_devices;
  // Virtual functions never keep out a physical one, even one that comes after them.
  const bool is_late = before >= options_.max_devices && known_devices_.is_physical(device);
  const auto cap = options_.max_devices + (is_late ? known_devices_.virtual_among(devices_) : 0);
  const auto label = capped(devices_, device, share_spent && !is_late ? 0 : cap, Anomaly::device_capped);
  if (from_application_) devices_from_applications_ += devices_.size() - before;
  return label;
}

std::string_view Ledger::known_device_label(std::string_view device) const { return label_in(devices_, device); }
std::string_view Ledger::known_peer_label(std::string_view peer) const { return label_in(peers_, peer); }

std::string_view Ledger::peer_label(std::string_view peer) {
  if (peers_.size() >= options_.max_peers && time_ >= next_peer_expiry_ && !peers_.contains(peer)) expire_peers();
  const auto label = capped(peers_, peer, options_.max_peers, Anomaly::peer_capped);
  if (label == peer) peer_last_failed_[std::string(label)] = time_;
  return label;
}

void Ledger::expire_peers() {
  constexpr Nanos kQuiet = 3600 * kSecond;
  next_peer_expiry_ = time_ + kQuiet / 60;
  std::erase_if(peer_last_failed_, [&](const auto& item) {
    const auto known = peers_.find(item.first);
    if (time_ - item.second < kQuiet || known == peers_.end()) return false;
    metrics_.erase(Metric::peer_failures, Label::peer, *known);
    metrics_.erase(Metric::connections_lost, Label::peer, *known);
    peers_.erase(known);
    anomaly(Anomaly::peer_expired);
    return true;
  });
}

std::string_view Ledger::owner_label(const Subject& subject) {
  const auto job = trim(std::string_view(subject.workload).substr(0, subject.workload.find("netns:")));
  return capped(owners_, job.empty() ? std::string_view(subject.process) : job, options_.max_owners,
                Anomaly::owner_capped);
}

}  // namespace cmwatch
