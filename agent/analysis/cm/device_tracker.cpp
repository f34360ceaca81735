#include "agent/analysis/cm/device_tracker.h"

#include <algorithm>

#include "agent/analysis/qp/setup_failures.h"
#include "probes/events/status.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr Nanos kMinute = 60 * kSecond;
constexpr double kRetriesInAStorm = 100;  // in a minute
constexpr std::size_t kMaxOwnerless = 256;
constexpr std::size_t kMaxInlineSizes = 8;
constexpr std::size_t kMaxGids = 1024;
constexpr std::size_t kMaxAddresses = 16;

// By CounterGroup.
constexpr std::array kCounterMetrics{Metric::messages_sent, Metric::messages_retried, Metric::messages_received,
                                     Metric::messages_duplicate};

}  // namespace

void DeviceTracker::consume(const Event& event) {
  const Subject subject = connection_of(event);
  handle<topic::device>(
      event,
      [&](const DeviceSeen& seen) {
        if (!seen.present) return ledger_.known_devices().gone(subject.device);
        ledger_.known_devices().seen(subject.device, {printable(seen.firmware, 64), seen.is_virtual});
        ledger_.labels().device(subject.device);
      },
      [&](const GidsListed& listed) { list_gids(subject.device, listed); },
      [&](const VerbsFailed& failed) { report_failed_call(ledger_, event, failed); },
      [&](const CmCounter& sample) { counter(event, sample); },
      [&](const LoggedRemoval& removal) {
        if (ledger_.authority().at(Source::tracefs, event.time)) return;
        count_removal({.destination = subject.destination,
                       .device = subject.device,
                       .owner = {.process = printable(removal.module)}},
                      "the kernel log says so");
      },
      [&](const RemovalHeld& held) {
        ledger_.notify(subject, {.kind = FindingKind::removal_held,
                                 .cause = "device_open",
                                 .reason = "after " + format_duration(held.waited) + " the device is still open in " +
                                           printable(held.holders, 1024)});
      });
}

void DeviceTracker::list_gids(const Name& device, const GidsListed& listed) {
  DeviceRegistry::Present* present = ledger_.known_devices().find(device);
  if (present == nullptr) return;
  std::erase_if(present->gids, [&](const auto& item) { return item.first.first == listed.port; });
  for (std::string_view lines = listed.entries; !lines.empty() && present->gids.size() < kMaxGids;) {
    auto line = take_until(lines, '\n');
    const auto index = leading_number(take_until(line, ' '));
    const auto type = from_name<GidType>(take_until(line, ' '));
    const Address address = Address::of(line);
    if (!index || !type || !address.is_ip()) continue;
    present->gids[{listed.port, *index}] = {*type, address.text()};
    ledger_.writer().note(FactKind::has_address, {.source = {address, 0}, .device = device});
  }
}

void DeviceTracker::count_removal(const Subject& subject, std::string reason) {
  const auto device = ledger_.labels().device(subject.device);
  removed_at_[device] = ledger_.time();
  if (ledger_.admits(subject)) ledger_.metrics().add(Metric::device_removals, {device});
  ledger_.notify(subject,
                 {.kind = FindingKind::device_removed, .cause = "device_removed", .reason = std::move(reason)});
}

void DeviceTracker::removed_in_kernel(const Event& event, std::size_t ids, std::size_t listeners, bool moved) {
  std::string reason = "it hit " + counted(ids + listeners, "id") + " (" + counted(listeners, "listener") + ")";
  if (moved) {
    removed_at_[ledger_.labels().device(device_name_of(event))] = ledger_.time();
    return ledger_.notify(connection_of(event),
                          {.kind = FindingKind::device_moved, .cause = "netns", .reason = std::move(reason)});
  }
  if (!event.process.empty()) reason += "; removed by " + owner_of(event).text();
  count_removal(connection_of(event), std::move(reason));
}

void DeviceTracker::removed_under_application(const Subject& subject, std::optional<Nanos> id_began) {
  const Nanos began = id_began.value_or(ledger_.time() - kMinute);
  const auto last = removed_at_.find(ledger_.labels().device(subject.device));
  if (ledger_.authority().at(Source::tracefs, ledger_.time())) return;
  if (last == removed_at_.end() || began > last->second) count_removal(subject, "this id was the first to be told");
}

void DeviceTracker::qp_event(const Event& event, const QpEvent& qp, const Subject& subject, bool qp_has_failed) {
  const std::string cause(name(qp.type));
  if (event.from_application() && ledger_.authority().at(Source::kprobe, event.time, ability::kQpEvents)) {
    const auto twin = std::find_if(ownerless_.begin(), ownerless_.end(), [&](const Ownerless& held) {
      const Name& device = held.finding.fact.device;
      return held.type == qp.type && (device.empty() || device == subject.device) && (held.qp == 0 || held.qp == qp.qp);
    });
    if (twin == ownerless_.end()) return;
    Finding owned = ledger_.finding(twin->finding.fact.kind, subject, twin->finding);
    owned.origin = twin->finding.origin;
    owned.fact.begin = owned.fact.known = owned.fact.last = twin->finding.time();
    ledger_.report(std::move(owned));
    ownerless_.erase(twin);
    return;
  }
  ledger_.tally(Metric::qp_events, subject, cause);
  // A driver may say so two or three times, and a QP's failure has a line of its own.
  if (qp.type == AsyncEvent::qp_last_wqe_reached && qp.qp > 0) {
    if (qp_has_failed) return;
    Nanos& told = last_wqe_told_.at(subject.device.hash() << 32U | qp.qp);
    if (const Nanos before = std::exchange(told, event.time); before != 0 && event.time - before < kMinute) return;
  }
  Finding finding = ledger_.finding(is_fatal(qp.type) ? FactKind::device_symptom : FactKind::notice, subject,
                                    {.kind = is_fatal(qp.type) ? FindingKind::qp_error : FindingKind::qp_event,
                                     .cause = cause,
                                     .reason = cause + (qp.qp > 0 ? " on QP " + std::to_string(qp.qp) : "")});
  if (qp.type == AsyncEvent::qp_access_err)
    finding.next_check = "the peer used a bad key or address: check memory registration";
  if (qp.type == AsyncEvent::qp_req_err) finding.next_check = "the peer sent an invalid request: check its application";
  // If the table of QPs cannot tell whose it is, a traced application will, a moment later.
  if (event.origin == Origin::kprobe && finding.fact.owner.pid == 0 && ledger_.authority().now(Source::lttng) &&
      ownerless_.size() < kMaxOwnerless) {
    ownerless_.push_back({qp.qp, qp.type, std::move(finding)});
  } else {
    ledger_.report(std::move(finding));
  }
}

void DeviceTracker::release_findings(Nanos time) {
  for (; !ownerless_.empty() && ownerless_.front().finding.time() < time; ownerless_.pop_front()) {
    ledger_.report(std::move(ownerless_.front().finding));
  }
}

void DeviceTracker::inline_sizes(const InlineSizes& agreed, const Subject& subject) {
  if (!ledger_.admits(subject)) return;
  const std::pair sizes{agreed.send, agreed.receive};
  if (inline_sizes_.size() < kMaxInlineSizes) inline_sizes_.insert(sizes);
  const auto label = [&](std::int64_t size) {
    return inline_sizes_.contains(sizes) ? std::to_string(size) : std::string(kOtherLabel);
  };
  ledger_.metrics().add(Metric::inline_negotiations,
                        {ledger_.labels().device(subject.device), label(agreed.send), label(agreed.receive)});
}

// The kernel's counters go with the device, and would be summed twice under two names.
void DeviceTracker::renamed(const Name& from) {
  for (const Metric metric : kCounterMetrics) ledger_.metrics().erase(metric, Label::device, from);
}

void DeviceTracker::counter(const Event& event, const CmCounter& sample) {
  const Subject subject = connection_of(event);
  const auto device = ledger_.labels().device(subject.device);
  if (device == kOtherLabel || ledger_.replaying()) return;
  const std::string port = std::to_string(sample.port);
  MetricSet& totals = ledger_.selects(subject) ? ledger_.metrics() : unselected_;
  const Metric metric = kCounterMetrics[number(sample.group)];
  const bool known = totals.has(metric, {device, port, name(sample.message)});
  double& total = totals.at(metric, {device, port, name(sample.message)}).value;
  const double increase = static_cast<double>(sample.total) - std::exchange(total, static_cast<double>(sample.total));
  if (!known || increase <= 0) return;
  if (sample.group == CounterGroup::cm_rx_msgs && sample.message == Message::mra) {
    ledger_.writer().state(
        FactKind::mra_arrived, subject,
        "an MRA arrived just then: if it is this peer's, its kernel works and its server is slow to accept");
  }
  // The kernel files each DREP for an id that is already destroyed under retries.
  if (sample.group != CounterGroup::cm_tx_retries || sample.message == Message::drep) return;

  Retries& retries = retries_[device];
  if (event.time - retries.window_start > kMinute) retries = {event.time, 0, retries.reported};
  retries.in_window += increase;
  if (retries.in_window < kRetriesInAStorm || (retries.reported && event.time - *retries.reported < 5 * kMinute))
    return;
  retries.reported = event.time;
  ledger_.report(FactKind::peer_symptom, subject,
                 {.kind = FindingKind::retry_storm,
                  .cause = "retries",
                  .reason = counted(static_cast<std::uint64_t>(retries.in_window), "message") +
                            " had to be sent again within a minute, lately " + std::string(name(sample.message))});
}

void DeviceTracker::describe(Snapshot& snapshot) const {
  for (const auto& [device, present] : ledger_.known_devices().present()) {
    if (ledger_.labels().known_device(device) != device.text()) continue;
    snapshot.metrics.set(Metric::device_info, {device, present.firmware}, 1);
    std::set<std::string_view> addresses;
    for (const auto& [place, gid] : present.gids) {
      // Every interface has a link-local address, and on RoCE no job that works uses it.
      const bool is_used = gid.type == GidType::ib || !gid.address.starts_with("fe80:");
      if (is_used && addresses.size() < kMaxAddresses) addresses.insert(gid.address);
    }
    for (const std::string_view address : addresses) snapshot.metrics.set(Metric::address_info, {device, address}, 1);
  }
}

}  // namespace cmwatch
