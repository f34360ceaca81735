// Every metric. Names and labels are a public interface (docs/metrics.md): add, never change.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "probes/events/names.h"

// X(id, type, name, labels, help)
// clang-format off
#define CMWATCH_METRICS(X) \
  X(connects, counter, "rdma_cm_connects_total", "device,side,outcome", "Connection attempts, counted when they end.") \
  X(rejects, counter, "rdma_cm_rejects_total", "device,side,reason", "Rejected attempts, by reason.") \
  X(connect_duration, histogram, "rdma_cm_connect_duration_seconds", "device,phase", "Duration of each phase that succeeded.") \
  X(call_duration, histogram, "rdma_cm_call_duration_seconds", "device,call", "Time inside librdmacm calls on asynchronous ids.") \
  X(call_failures, counter, "rdma_cm_call_failures_total", "device,call", "librdmacm calls that returned an error.") \
  X(connections, gauge, "rdma_cm_connections", "device,state", "CM ids, by state.") \
  X(connects_stalled, gauge, "rdma_cm_connects_stalled", "device", "Attempts that have waited more than 10 s for the peer.") \
  X(disconnects, counter, "rdma_cm_disconnects_total", "device,outcome", "Established connections that ended.") \
  X(peer_failures, counter, "rdma_cm_peer_failures_total", "device,peer,outcome", "Failed attempts, by peer address; past the cap the peer is other.") \
  X(owner_failures, counter, "rdma_cm_owner_failures_total", "device,owner,outcome", "Failed attempts, by job, pod, unit or process; only on request.") \
  X(listen_drops, counter, "rdma_cm_listen_drops_total", "device", "Request messages dropped by a full listen backlog.") \
  X(no_listener, counter, "rdma_cm_no_listener_total", "device", "Requests that found no listener on this host.") \
  X(established_unreachable, counter, "rdma_cm_established_unreachable_total", "device", "UNREACHABLE events on established connections: the peer's neighbour entry changed.") \
  X(device_removals, counter, "rdma_cm_device_removals_total", "device", "Device removals, once each.") \
  X(qp_events, counter, "rdma_cm_qp_events_total", "device,event", "Asynchronous QP events.") \
  X(inline_negotiations, counter, "rdma_cm_inline_negotiations_total", "device,send,recv", "Connections, by the RPC-over-RDMA inline sizes that they settled on.") \
  X(destroy_timeouts, counter, "rdma_cm_destroy_timeouts_total", "device,cause", "One for each 10 s that each destroy has waited; a lower bound while its coverage is 1.") \
  X(destroys_stuck, gauge, "rdma_cm_destroys_stuck", "device,cause", "Destroys past their first timeout and not finished.") \
  X(messages_sent, counter, "rdma_cm_messages_sent_total", "device,port,message", "CM messages sent, retries included.") \
  X(messages_retried, counter, "rdma_cm_messages_retried_total", "device,port,message", "CM messages sent again.") \
  X(messages_received, counter, "rdma_cm_messages_received_total", "device,port,message", "CM messages received, duplicates included.") \
  X(messages_duplicate, counter, "rdma_cm_messages_duplicate_total", "device,port,message", "CM messages received again.") \
  X(device_info, gauge, "rdma_cm_device_info", "device,firmware", "1 for each RDMA device that is present.") \
  X(address_info, gauge, "rdma_cm_address_info", "device,address", "1 for each of this host's own RDMA addresses, up to 16 for a device.") \
  X(faults_active, gauge, "rdma_cm_faults_active", "device,blame,cause", "Faults that last now.") \
  X(faults, counter, "rdma_cm_faults_total", "device,blame,cause", "Faults begun.") \
  X(device_health, gauge, "rdma_cm_device_health", "device", "0 well, 1 degraded, 2 failed, from observed evidence alone; absent while the agent is blind.") \
  X(peer_silent, gauge, "rdma_cm_peer_silent", "device,peer", "1 while this host's messages leave and that peer's answers do not come.") \
  X(connections_lost, counter, "rdma_cm_connections_lost_total", "device,peer", "Established connections that ended as the effect of a fault.") \
  X(port_up, gauge, "rdma_cm_port_up", "device,port", "Whether the port is active.") \
  X(sends_stuck, gauge, "rdma_cm_sends_stuck", "device,port", "CM messages posted 2 s ago or more, on a port that completes none.") \
  X(send_errors, counter, "rdma_cm_send_errors_total", "device,port,status", "CM messages whose send failed in this host.") \
  X(qps, gauge, "rdma_cm_qps", "device,state", "Connected QPs, made with the CM or without.") \
  X(qp_failures, counter, "rdma_cm_qp_failures_total", "device,cause", "QPs that could not be connected, or that the device put in error.") \
  X(verbs_failures, counter, "rdma_cm_verbs_failures_total", "device,call,error", "Registrations, and creations of QPs and CQs, that failed.") \
  X(process_deaths, counter, "rdma_cm_process_deaths_total", "", "Processes with QPs that failed or were killed, not by their launcher and before any QP of theirs had failed.") \
  X(source_up, gauge, "cmwatch_source_up", "source", "Whether the source is delivering.") \
  X(coverage, gauge, "cmwatch_coverage", "signal", "0 blind, 1 partial, 2 the whole host.") \
  X(qps_unseen, gauge, "cmwatch_qps_unseen", "device", "1 while the device has QPs whose owners and peers the agent cannot see.") \
  X(events_lost, counter, "cmwatch_events_lost_total", "source", "Events lost, where the number is known.") \
  X(source_gaps, counter, "cmwatch_source_gaps_total", "source", "Losses of unknown size.") \
  X(findings, counter, "cmwatch_findings_total", "kind", "Findings, printed or not.") \
  X(incidents, counter, "cmwatch_incidents_total", "", "Storms of destroy timeouts.") \
  X(anomalies, counter, "cmwatch_anomalies_total", "what", "Evictions, capped labels and odd input.") \
  X(log_suppressed, counter, "cmwatch_log_suppressed_total", "kind", "Findings that the rate limit kept out of the log.") \
  X(log_dropped, counter, "cmwatch_log_dropped_total", "", "Log lines dropped because the reader stalled.") \
  X(device_queries, counter, "cmwatch_device_queries_total", "device,query", "Questions put to a driver: for a port's state or counters, or for one QP.") \
  X(device_query_delay, counter, "cmwatch_device_query_delay_seconds_total", "device,reason", "Time for which those were held back: by the budget, or from a device that is slow or failing.") \
  X(hook_runs, counter, "cmwatch_hook_runs_total", "result", "Incident hooks: ok, failed, timed_out or skipped.") \
  X(chunks_pruned, counter, "cmwatch_chunks_pruned_total", "", "Chunks deleted from the recording for size, age or free space.") \
  X(build_info, gauge, "cmwatch_build_info", "version", "Always 1.")

// The labels that code reads back.
#define CMWATCH_READ_LABELS(X) X(device) X(side) X(outcome) X(reason) X(state) X(peer) X(call) X(event) X(send) X(recv) X(source) X(signal) X(what)
// clang-format on

namespace cmwatch {

CMWATCH_NAMED_ENUM(Label, CMWATCH_READ_LABELS);

enum class MetricType : std::uint8_t { counter, gauge, histogram };

struct MetricSpec {
  MetricType type;
  std::string_view name;
  std::string_view labels;  // comma-separated
  std::string_view help;
};

#define CMWATCH_METRIC_ID(id, ...) id,
enum class Metric : std::uint8_t { CMWATCH_METRICS(CMWATCH_METRIC_ID) };

#define CMWATCH_METRIC_SPEC(id, type, name, labels, help) MetricSpec{MetricType::type, name, labels, help},
inline constexpr std::array kMetrics{CMWATCH_METRICS(CMWATCH_METRIC_SPEC)};

// Upper bounds in seconds, shared by every histogram.
inline constexpr std::array kBuckets{1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 120.0};

}  // namespace cmwatch
