import { frame, graph, ranking, row, single } from "./panels.js";
import { series, sumBy, worst } from "./promql.js";

// blackbox_exporter has the same metric names, but no peer_host.
const OURS = 'peer_host!=""';
const success = series("probe_success", OURS);
const failure = series("probe_rdma_failure", OURS);
const proberUp = `max by (instance) (${series("up", OURS)})`;

function failingShare(labels: string): string {
  return `1 - avg by (${labels}) (${success})`;
}

export const mesh = frame("cmwatch-mesh", "RDMA CM / Mesh", "What the probers find: a bad rail, host, port or pair.",
  "probe_rdma_duration_seconds")
  .withPanel(single({
    title: "Paths probed",
    description: "Each direction of each pair, on each rail.",
    unit: "locale",
    query: `count(${success})`,
  }).span(8))
  .withPanel(single({
    title: "Paths failing",
    description: "Those whose last probe failed.",
    unit: "locale",
    query: `sum(1 - ${success})`,
    alarmAt: 1,
  }).span(8))
  .withPanel(single({
    title: "Probers not reporting",
    description: "Hosts from which Prometheus gets no probe.",
    unit: "locale",
    query: `sum(1 - ${proberUp})`,
    alarmAt: 1,
  }).span(8))

  .withRow(row("Where it fails"))
  .withPanel(ranking({
    title: "Rails",
    description: "The share of each rail's probes that fail. One far ahead is a switch.",
    unit: "percentunit",
    column: "Failing",
    query: failingShare("rail"),
  }))
  .withPanel(ranking({
    title: "Worst targets",
    description: "The share of the probes to a host that fail. 100% on every rail is a bad host, and on one a bad port.",
    unit: "percentunit",
    column: "Failing",
    query: worst(failingShare("peer_host, rail")),
    empty: "None",
  }))
  .withPanel(ranking({
    title: "Worst sources",
    description: "The share of the probes from a host that fail. Under 100%, look at its targets first.",
    unit: "percentunit",
    column: "Failing",
    query: worst(failingShare("instance, rail")),
    empty: "None",
  }))
  .withPanel(ranking({
    title: "Failing pairs",
    description: "Up to 100. A pair whose ends both work with others has a bad path between them.",
    unit: "locale",
    column: "Failing",
    query: `topk(100, ${sumBy("instance, peer_host, rail, reason, blame", failure)})`,
    empty: "None",
  }).span(24))
  .withPanel(ranking({
    title: "Flapping pairs",
    description: "Changes between success and failure in the time range, from three up.",
    unit: "locale",
    column: "Changes",
    query: worst(sumBy("instance, peer_host, rail", `changes(${success}[$__range]) > 2`)),
    empty: "None",
  }).span(12))
  .withPanel(ranking({
    title: "Probers down",
    description: "One that is also among the worst targets, with no answer as the reason, is probably off.",
    unit: "locale",
    column: "Down",
    query: `1 - ${proberUp} > 0`,
    empty: "None",
  }).span(12))

  .withRow(row("Over time"))
  .withPanel(graph({
    title: "Failing share by rail",
    description: "Failed probes over all probes.",
    unit: "percentunit",
    query: failingShare("rail"),
    legend: "{{rail}}",
  }))
  .withPanel(graph({
    title: "Failures by reason",
    description: "large_messages_lost is an MTU black hole.",
    unit: "locale",
    query: sumBy("reason", failure),
    legend: "{{reason}}",
    empty: "None",
  }))
  .withPanel(graph({
    title: "Slowest phases",
    description: "The 99th percentile among the paths that work. A handshake of seconds is a lost message.",
    unit: "s",
    query: `quantile by (phase) (0.99, ${series("probe_rdma_duration_seconds", OURS)} and ignoring (phase) ${success} == 1)`,
    legend: "{{phase}}",
  }));
