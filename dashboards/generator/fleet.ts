import { withFaults } from "./faults.js";
import { frame, graph, ranking, row, single } from "./panels.js";
import {
  activeInRange, countOrZero, failureRatio, failures, increase, onRdmaHosts, rate, series, sumBy, worst,
} from "./promql.js";

const blind = onRdmaHosts(`${series("cmwatch_coverage", 'signal=~"connections|destroy_timeouts"')} == 0`);
// The job variable's "All" also matches other exporters' targets.
const down = `${series("up", 'job=~".*cmwatch.*"')} == 0`;
const failingPeers = activeInRange("rdma_cm_peer_failures_total", 'peer!="other"', 'outcome!="rejected"');
const lost = sumBy("instance, source", increase("cmwatch_events_lost_total"));
const gaps = sumBy("instance, source", increase("cmwatch_source_gaps_total"));

export const fleet = withFaults(frame("cmwatch-fleet", "RDMA CM / Fleet", "Which hosts, devices and peers are at fault."))
  .withRow(row("Totals"))
  .withPanel(single({
    title: "Agents reporting",
    description: "Hosts whose metrics are arriving.",
    unit: "locale",
    query: `count(${series("cmwatch_build_info")})`,
  }))
  .withPanel(single({
    title: "Agents down",
    description: "Targets that fail to scrape, in jobs with cmwatch in their name.",
    unit: "locale",
    query: countOrZero(down),
    alarmAt: 1,
  }))
  .withPanel(single({
    title: "Agents blind",
    description: "Hosts with an RDMA device whose agent cannot see connections or destroy timeouts.",
    unit: "locale",
    query: countOrZero(`count by (instance) (${blind})`),
    alarmAt: 1,
  }))
  .withPanel(single({
    title: "Established ids",
    description: "A connection between two watched hosts counts at both ends.",
    unit: "locale",
    query: `sum(${series("rdma_cm_connections", 'state="established"')})`,
  }))
  .withPanel(single({
    title: "Failure ratio",
    description: "Failed attempts in the time range, without the rejects of connection races.",
    unit: "percentunit",
    query: failureRatio("", increase),
    empty: "No attempts",
    alarmAt: 0.1,
  }))
  .withPanel(single({
    title: "Stuck destroys",
    description: "Destroys that have waited over 10 s and have not returned.",
    unit: "locale",
    query: `sum(${series("rdma_cm_destroys_stuck")})`,
    alarmAt: 1,
  }))

  .withRow(row("Where it fails"))
  .withPanel(ranking({
    title: "Worst devices",
    description: "Failure ratio in the time range, where it is over 5% and 5 failures. One far ahead is a local fault.",
    unit: "percentunit",
    column: "Failure ratio",
    query: worst(`${failureRatio("instance, device", increase)} > 0.05 and ${failures("instance, device", increase)} >= 5`),
    empty: "None",
  }))
  .withPanel(ranking({
    title: "Worst peers",
    description: "How many hosts got no answer from each address in the time range. Many hosts mean that the peer is at fault.",
    unit: "locale",
    column: "Hosts",
    query: worst(`count by (peer) (count by (peer, instance) (${failingPeers}))`),
    empty: "None",
  }))
  .withPanel(ranking({
    title: "Hosts with stuck destroys",
    description: "Run `cmwatch status` on the host for the process and its job.",
    unit: "locale",
    column: "Stuck",
    query: worst(sumBy("instance, device, cause", series("rdma_cm_destroys_stuck"))),
    empty: "None",
  }))

  .withRow(row("Queue pairs"))
  .withPanel(ranking({
    title: "Devices with failed QPs",
    description: "QPs that failed in the time range, made with the CM or without. The agent's log names the jobs and peers.",
    unit: "locale",
    column: "Failures",
    query: worst(`round(${sumBy("instance, device, cause", increase("rdma_cm_qp_failures_total"))})`),
    empty: "None seen",
  }).span(12))
  .withPanel(graph({
    title: "QPs by state",
    description: "Connected QPs, made with the CM or without.",
    unit: "locale",
    query: sumBy("state", series("rdma_cm_qps")),
    legend: "{{state}}",
  }).span(12))

  .withRow(row("Over time"))
  .withPanel(graph({
    title: "Attempts by outcome",
    description: "Each attempt counts when it ends, on each side that saw it.",
    unit: "cps",
    query: sumBy("outcome", rate("rdma_cm_connects_total")),
    legend: "{{outcome}}",
  }))
  .withPanel(graph({
    title: "Failure ratio over time",
    description: "Failed attempts over all attempts, without the rejects of connection races.",
    unit: "percentunit",
    query: failureRatio("", rate),
    legend: "failed",
    empty: "No attempts",
  }))
  .withPanel(graph({
    title: "Retried messages",
    description: "CM messages sent again because no answer came. Retries rise before connections fail.",
    unit: "cps",
    query: sumBy("message", rate("rdma_cm_messages_retried_total", 'message=~"req|rep|dreq"')),
    legend: "{{message}}",
  }))

  .withRow(row("What the agents cannot see"))
  .withPanel(ranking({
    title: "Unreachable agents",
    description: "Targets that fail to scrape. Nothing above includes them.",
    unit: "locale",
    column: "Down",
    query: `count by (instance) (${down})`,
    empty: "None",
  }))
  .withPanel(ranking({
    title: "Blind signals",
    description: "Run `cmwatch doctor` on the host for the cause.",
    unit: "locale",
    column: "Blind",
    query: `count by (instance, signal) (${blind})`,
    empty: "None",
  }))
  .withPanel(ranking({
    title: "Agents losing events",
    description: "Events lost in the time range, with each gap of unknown size as one. These hosts' counts are too low.",
    unit: "locale",
    column: "At least",
    query: worst(`${lost} + ${gaps}`),
    empty: "None",
  }));
