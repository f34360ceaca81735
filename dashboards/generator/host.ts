import { withFaults } from "./faults.js";
import { frame, graph, heatMap, HOST_UID, ranking, row } from "./panels.js";
import { activeInRange, rate, series, sumBy } from "./promql.js";

/** The rates of a counter, leaving out the label values that are at rest. */
function counterGraph(title: string, metric: string, labels: string[], description: string) {
  return graph({
    title,
    description,
    unit: "cps",
    query: `${sumBy(labels.join(", "), rate(metric))} > 0`,
    legend: labels.map((label) => `{{${label}}}`).join(" "),
    empty: "None seen",
  });
}

function phaseHeatMap(title: string, phase: string, description: string) {
  const buckets = rate("rdma_cm_connect_duration_seconds_bucket", `phase="${phase}"`);
  return heatMap({ title, description, unit: "s", query: sumBy("le", buckets) });
}

export const host = withFaults(frame(HOST_UID, "RDMA CM / Host", "One host's faults, connections and queue pairs."))
  .withRow(row("Connections"))
  .withPanel(counterGraph("Outcomes", "rdma_cm_connects_total", ["device", "side", "outcome"],
    "Attempts as they end. The active side connects, and the passive side accepts."))
  .withPanel(counterGraph("Reject reasons", "rdma_cm_rejects_total", ["device", "side", "reason"],
    "invalid_service_id: nobody listens on the port. consumer_defined: the application refused, as in a connection race."))
  .withPanel(graph({
    title: "Ids by state",
    description: "A count that only grows is a leak.",
    unit: "locale",
    query: sumBy("state", series("rdma_cm_connections")),
    legend: "{{state}}",
  }))
  .withPanel(ranking({
    title: "Failing peers",
    description: "Failures in the time range, as a lower bound. Past the cap on peers, the rest are under other.",
    unit: "locale",
    column: "At least",
    query: sumBy("device, peer, outcome", `clamp_min(${activeInRange("rdma_cm_peer_failures_total")}, 1)`),
    empty: "None",
  }))
  .withPanel(ranking({
    title: "Failing jobs",
    description: "Failures in the time range by job, pod, unit or process, as a lower bound.",
    unit: "locale",
    column: "At least",
    query: sumBy("device, owner, outcome", `clamp_min(${activeInRange("rdma_cm_owner_failures_total")}, 1)`),
    empty: "None, or limits.owners is 0 in the agent's configuration",
  }))
  .withPanel(counterGraph("Disconnects", "rdma_cm_disconnects_total", ["device", "outcome"],
    "How established connections ended. With timeout, the peer never answered."))

  .withRow(row("Queue pairs and sends"))
  .withPanel(graph({
    title: "Connected QPs",
    description: "Made with the CM or without. A QP in error stays until its job destroys it.",
    unit: "locale",
    query: sumBy("device, state", series("rdma_cm_qps")),
    legend: "{{device}} {{state}}",
  }).span(6))
  .withPanel(counterGraph("QP failures", "rdma_cm_qp_failures_total", ["device", "cause"],
    "setup: a transition failed. retry_exceeded: the peer stopped acknowledging. rnr_retry_exceeded: it posted no receive.")
    .span(6))
  .withPanel(graph({
    title: "Stuck sends",
    description: "CM messages that a port has held for 2 s or more. A destroy would now hang.",
    unit: "locale",
    query: sumBy("device, port", series("rdma_cm_sends_stuck")),
    legend: "{{device}} {{port}}",
  }).span(6))
  .withPanel(counterGraph("Send errors", "rdma_cm_send_errors_total", ["device", "port", "status"],
    "CM messages that never left this host.").span(6))

  .withRow(row("Latency"))
  .withPanel(phaseHeatMap("Address resolution", "addr", "From programs that use the engine or run under the probe."))
  .withPanel(phaseHeatMap("Route resolution", "route", "On InfiniBand this is a query to the subnet administrator."))
  .withPanel(phaseHeatMap("Handshake", "handshake", "From the request to ESTABLISHED. A band at seconds is lost messages."))
  .withPanel(graph({
    title: "Slowest calls",
    empty: "No program runs under `cmwatch run`",
    description: "The 99th percentile of time inside each librdmacm call, from traced programs.",
    unit: "s",
    query: `histogram_quantile(0.99, ${sumBy("call, le", rate("rdma_cm_call_duration_seconds_bucket"))}) > 0`,
    legend: "{{call}}",
  }))
  .withPanel(counterGraph("Retries", "rdma_cm_messages_retried_total", ["device", "port", "message"],
    "Messages that this host sent again because no answer came."))
  .withPanel(counterGraph("Duplicates", "rdma_cm_messages_duplicate_total", ["device", "port", "message"],
    "Messages that peers sent again: this host answers slowly, or its answers are lost."))

  .withRow(row("Listeners and devices"))
  .withPanel(counterGraph("Backlog drops", "rdma_cm_listen_drops_total", ["device"],
    "Requests that a full listen backlog dropped. The client is told nothing, and retries."))
  .withPanel(counterGraph("Requests with no listener", "rdma_cm_no_listener_total", ["device"],
    "Requests for a port on which nothing listens."))
  .withPanel(counterGraph("QP events", "rdma_cm_qp_events_total", ["device", "event"],
    "qp_fatal, qp_req_err and qp_access_err end the connection. sq_drained and qp_last_wqe_reached are routine."))
  .withPanel(counterGraph("Device removals", "rdma_cm_device_removals_total", ["device"],
    "A driver unload, a firmware reset or an unplugged device."))
  .withPanel(counterGraph("Destroy timeouts", "rdma_cm_destroy_timeouts_total", ["device", "cause"],
    "One for each 10 s that each destroy has waited."))
  .withPanel(ranking({
    title: "Coverage",
    lowestFirst: true,
    description: "0 blind, 1 partial, 2 the whole host. An empty panel above means nothing where its signal is 0.",
    unit: "locale",
    column: "Coverage",
    query: `min by (signal) (${series("cmwatch_coverage")})`,
  }));
