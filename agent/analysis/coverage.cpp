#include "agent/analysis/coverage.h"

#include "agent/analysis/identity/connection.h"
#include "probes/events/status.h"

namespace cmwatch {
namespace {

struct Levels {
  int connections;
  int destroy_timeouts;
  int applications;
  int qp_events;
  int listen_drops;
};

void add_zeros(MetricSet& metrics, std::string_view device, const Levels& levels) {
  if (levels.connections > 0) {
    for (const Side side : all<Side>()) {
      for (const Outcome outcome : all<Outcome>()) metrics.at(Metric::connects, {device, side, outcome});
      for (const auto reason : {RejectReason::invalid_service_id, RejectReason::consumer_defined,
                                RejectReason::stale_conn, RejectReason::timeout}) {
        metrics.at(Metric::rejects, {device, side, reason});
      }
    }
    for (const FaultCause cause : {FaultCause::sends_stuck, FaultCause::port_down, FaultCause::silent}) {
      for (const Metric metric : {Metric::faults, Metric::faults_active})
        metrics.at(metric, {device, blame_of(cause), cause});
    }
    for (const Ending ending : all<Ending>()) metrics.at(Metric::disconnects, {device, ending});
    for (const IdState state : kGaugedStates) metrics.at(Metric::connections, {device, state});
    for (const Metric metric : {Metric::connects_stalled, Metric::established_unreachable, Metric::device_removals}) {
      metrics.at(metric, {device});
    }
  }
  for (const Cause cause : {Cause::kernel, Cause::unacked_events}) {
    if ((cause == Cause::kernel ? levels.destroy_timeouts : levels.applications) == 0) continue;
    metrics.at(Metric::destroy_timeouts, {device, cause});
    metrics.at(Metric::destroys_stuck, {device, cause});
  }
  for (const AsyncEvent event : all<AsyncEvent>()) {
    if (levels.qp_events > 0 && is_fatal(event)) metrics.at(Metric::qp_events, {device, event});
  }
  if (levels.listen_drops > 0) {
    metrics.at(Metric::listen_drops, {device});
    metrics.at(Metric::no_listener, {device});
  }
}

}  // namespace

int destroy_coverage(const Authority& authority, bool whole_input) {
  const auto up = [&](Source source, std::int64_t abilities) { return authority.up(source, abilities, whole_input); };
  if (up(Source::kprobe, ability::kTimeouts) || up(Source::kprobe, Authority::kBracketsDestroys)) return 2;
  return up(Source::lttng, 0) || up(Source::kmsg, ability::kTimeouts) ? 1 : 0;
}

void describe_coverage(const Ledger& ledger, const Visibility& sight, Snapshot& snapshot) {
  const Authority& authority = ledger.authority();
  const auto up = [&](Source source, std::int64_t abilities = 0) {
    return authority.up(source, abilities, sight.whole_input);
  };
  const auto level = [](bool whole_host, bool partly) { return whole_host ? 2 : partly ? 1 : 0; };
  const bool applications = up(Source::lttng);
  Levels levels{.connections = level(up(Source::tracefs), applications),
                .destroy_timeouts = destroy_coverage(authority, sight.whole_input),
                .applications = level(false, applications),
                .qp_events = level(up(Source::kprobe, ability::kQpEvents), applications),
                .listen_drops = level(up(Source::tracefs), false)};

  const bool port_events = up(Source::kprobe, ability::kPortEvents);
  const bool ports_seen = port_events || (sight.ports_listed && up(Source::netlink));
  MetricSet& metrics = snapshot.metrics;
  for (const auto& [signal, value] :
       {std::pair{"connections", levels.connections},
        {"removals", levels.connections},
        {"destroy_timeouts", levels.destroy_timeouts},
        {"unacked_events", levels.applications},
        {"calls", levels.applications},
        {"qp_events", levels.qp_events},
        {"listen_drops", levels.listen_drops},
        {"messages", level(up(Source::sysfs) && !sight.devices_hidden, up(Source::sysfs))},
        {"sends", level(up(Source::tracefs, ability::kSendPosts | ability::kSendCompletions),
                        up(Source::tracefs, ability::kSendCompletions))},
        {"ports", level(port_events && !sight.devices_hidden, ports_seen)},
        {"kernel_signals",
         level(up(Source::tracefs) && up(Source::kprobe) && !up(Source::tracefs, ability::kSomeRefused) &&
                   !up(Source::kprobe, ability::kSomeRefused),
               up(Source::tracefs) || up(Source::kprobe))},
        {"inventory", level(up(Source::netlink) && !sight.devices_hidden, up(Source::netlink))}}) {
    metrics.set(Metric::coverage, {signal}, value);
  }
  const auto is_forbidden = [&](Source source) { return !up(source) && authority.is_forbidden(source); };
  if (is_forbidden(Source::tracefs) || is_forbidden(Source::kprobe)) metrics.set(Metric::coverage, {"tracing"}, 0);
  for (const Source source : all<Source>()) {
    metrics.set(Metric::source_up, {source}, up(source) ? 1 : 0);
    metrics.at(Metric::events_lost, {source});
    metrics.at(Metric::source_gaps, {source});
    snapshot.sources.push_back({source, up(source), authority.detail(source)});
  }
  // A link that is down or a stalled send would show, and so "well" means something.
  if (ports_seen) {
    for (const auto& [device, present] : ledger.known_devices().present()) {
      if (ledger.labels().known_device(device) == device) metrics.at(Metric::device_health, {device});
    }
  }
  metrics.at(Metric::incidents, {});
  if (up(Source::kprobe, ability::kProcessEnds)) metrics.at(Metric::process_deaths, {});
  // Its operator counts on the whole host being seen, and no program has been traced in its place.
  if (is_forbidden(Source::tracefs) && metrics.family(Metric::connects).empty()) levels.connections = 0;
  add_zeros(metrics, kUnknownLabel, levels);
  for (const std::string& device : ledger.labels().devices()) add_zeros(metrics, device, levels);
}

}  // namespace cmwatch
