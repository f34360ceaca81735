#include "agent/analysis/destroy/stuck_destroys.h"

#include <algorithm>

#include "probes/events/text.h"

namespace cmwatch {
namespace {

// A process destroys its ids one after another, so the next one's first timeout comes 10 s later.
constexpr Nanos kIncidentQuiet = 12 * kSecond;
constexpr std::size_t kMaxStuck = 4096;
constexpr const char* kHangsOver = "no destroy hangs any more";

}  // namespace

StuckDestroys::Stuck* StuckDestroys::find(const Key& key) {
  const auto known = stuck_.find(key);
  return known != stuck_.end() ? &known->second : nullptr;
}

StuckDestroys::Stuck& StuckDestroys::at(const Key& key, const Subject& subject, Nanos since, std::uint64_t serial) {
  if (Stuck* known = find(key)) return *known;
  if (stuck_.size() >= kMaxStuck) {
    ledger_.anomaly(Anomaly::stuck_evicted);
    end(std::prev(stuck_.end()), ledger_.time());  // applications' sort last, so they cannot push the kernel's out
  }
  Stuck& stuck = stuck_[key];
  stuck.subject = subject;
  stuck.since = since;
  stuck.prior_state = kUnknownLabel;
  stuck.serial = serial != 0 ? serial : ledger_.next_serial();
  return stuck;
}

void StuckDestroys::timed_out(Stuck& stuck, const Timeouts& timeouts) {
  const Nanos now = ledger_.time();
  stuck.last_sign = now;
  stuck.timeouts += timeouts.count;
  const bool was_counted = std::exchange(stuck.counted, timeouts.counts && ledger_.selects(stuck.subject));
  if (!timeouts.counts) return;
  std::string reason = "waited " + format_duration(now - stuck.since) + " from state " + stuck.prior_state + ": " +
                       (stuck.cause != Cause::unacked_events ? kKernelCause : "") + timeouts.evidence;
  if (!stuck.is_stated) state_hang(stuck, "a destroy " + reason);
  if (ledger_.admits(stuck.subject)) {
    ledger_.step(stuck.serial, stuck.subject, "destroy_timeout");
    ledger_.observer().on_stuck(stuck.serial, stuck, now);
  }
  count(stuck.subject, stuck.cause, std::move(reason), timeouts, !was_counted);
}

void StuckDestroys::state_hang(Stuck& stuck, const std::string& reason) {
  const bool sends_seen = ledger_.authority().now(Source::tracefs, ability::kSendPosts | ability::kSendCompletions);
  const FactKind kind = stuck.cause == Cause::unacked_events          ? FactKind::event_unacknowledged
                        : sends_seen || stuck.cause == Cause::claimed ? FactKind::destroy_waits
                                                                      : FactKind::destroy_waits_unseen;
  stuck.is_stated = true;
  ledger_.writer().open(kind, stuck.subject, stuck.since, reason, static_cast<std::int64_t>(stuck.serial));
}

void StuckDestroys::close_unknown_hangs() {
  std::set<std::int64_t> known;
  for (const auto& [key, stuck] : stuck_) known.insert(static_cast<std::int64_t>(stuck.serial));
  ledger_.writer().close([&](const Fact& fact) { return is_hang_state(fact.kind) && !known.contains(fact.value); },
                         ledger_.time(), kHangsOver);
}

void StuckDestroys::count_unseen(std::uint64_t lines) {
  count({}, Cause::kernel,
        "the kernel left " + counted(lines, "more timeout") + " out of its log; the total is a lower bound",
        {.count = lines, .from_log = true}, false);
}

void StuckDestroys::count(const Subject& subject, Cause cause, std::string reason, const Timeouts& timeouts,
                          bool new_destroy) {
  Finding finding = ledger_.finding(
      FactKind::hang_symptom, subject,
      {.kind = FindingKind::destroy_timeout,
       .cause = std::string(name(cause)),
       .reason = std::move(reason),
       .next_check =
           cause == Cause::unacked_events ? "fix the application: call rdma_ack_cm_event before rdma_destroy_id" : "",
       .lower_bound = timeouts.from_log});
  finding.fact.detail = cause;
  finding.fact.count = timeouts.count;
  if (!ledger_.admits(subject)) return ledger_.report(std::move(finding));
  ledger_.metrics().add(Metric::destroy_timeouts, {ledger_.labels().device(subject.device), cause},
                        static_cast<double>(timeouts.count));
  std::optional<Incident>& incident = incidents_[cause == Cause::kernel ? 1 : 0];
  if (!incident) {
    incident = Incident{.begin = ledger_.time()};
    ledger_.metrics().add(Metric::incidents, {});
    finding.begins_incident = true;
  }
  incident->last = std::max(incident->last, ledger_.time());
  incident->timeouts += finding.count();
  incident->destroys += new_destroy ? 1 : 0;
  incident->lower_bound = incident->lower_bound || finding.lower_bound;
  ledger_.report(std::move(finding));
}

void StuckDestroys::end(std::map<Key, Stuck>::iterator stuck, Nanos when) {
  const Stuck& s = stuck->second;
  if (s.counted && !ledger_.replaying()) {
    ledger_.observer().on_stuck(s.serial, s, when);
    if (auto& incident = incidents_[s.cause == Cause::kernel ? 1 : 0]) incident->last = std::max(incident->last, when);
  }
  if (s.is_stated) {
    const auto serial = static_cast<std::int64_t>(s.serial);
    ledger_.writer().close([&](const Fact& fact) { return fact.value == serial && is_hang_state(fact.kind); }, when,
                           kHangsOver);
  }
  stuck_.erase(stuck);
}

void StuckDestroys::end(const Key& key, Nanos when) {
  if (const auto stuck = stuck_.find(key); stuck != stuck_.end()) end(stuck, when);
}

void StuckDestroys::end_if(const std::function<std::optional<Nanos>(const Key&, const Stuck&)>& ended) {
  for (auto at = stuck_.begin(); at != stuck_.end();) {
    const auto stuck = at++;
    if (const auto when = ended(stuck->first, stuck->second)) end(stuck, *when);
  }
}

void StuckDestroys::end_incident_if_quiet(bool input_ends) {
  for (const bool of_kernel : {false, true}) {
    std::optional<Incident>& incident = incidents_[of_kernel ? 1 : 0];
    if (!incident || (!input_ends && std::abs(ledger_.time() - incident->last) < kIncidentQuiet)) continue;
    const auto is_part = [&](const auto& item) { return (item.second.cause == Cause::kernel) == of_kernel; };
    if (std::ranges::none_of(stuck_, is_part)) report_end(*std::exchange(incident, std::nullopt));
  }
}

void StuckDestroys::report_end(const Incident& incident) {
  Finding end = ledger_.finding(
      FactKind::hang_symptom, {},
      {.kind = FindingKind::incident_end,
       .cause = "ended",
       .reason = (incident.lower_bound ? "at least " : "") + counted(incident.timeouts, "timeout") + " on " +
                 counted(incident.destroys, "id") + " over " + format_duration(incident.last - incident.begin),
       .lower_bound = incident.lower_bound});
  end.fact.detail = Cause::kernel;
  end.fact.count = 0;  // it belongs to the fault, and is no effect of it
  ledger_.report(std::move(end));
}

void StuckDestroys::describe(Snapshot& snapshot) const {
  for (const auto& [key, stuck] : stuck_) {
    if (stuck.counted) {
      snapshot.metrics.add(Metric::destroys_stuck,
                           {ledger_.labels().known_device(stuck.subject.device), name(stuck.cause)});
    }
    if (stuck.counted || !ledger_.options().filter) snapshot.stuck.push_back(static_cast<const StuckDestroy&>(stuck));
  }
  std::stable_sort(snapshot.stuck.begin(), snapshot.stuck.end(),
                   [](const auto& a, const auto& b) { return a.since < b.since; });
}

}  // namespace cmwatch
