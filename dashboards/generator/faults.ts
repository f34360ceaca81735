// The panels with which the fleet's and the host's dashboards open. The first row names the culprit.
import * as dashboard from "@grafana/grafana-foundation-sdk/dashboard";

import { graph, ranking } from "./panels.js";
import { activeInRange, series, sumBy, worst } from "./promql.js";

const faultsWith = (...matchers: string[]) => `${series("rdma_cm_faults_active", ...matchers)} > 0`;
const portUp = series("rdma_cm_port_up");
const lost = `clamp_min(${activeInRange("rdma_cm_connections_lost_total")}, 1)`;
const failed = `${faultsWith('blame="local_device"')} and on (job, instance, device) ${series("rdma_cm_device_health")} == 2`;
const silent = `${series("rdma_cm_peer_silent")} > 0`;
const witnesses = `count by (peer) (count by (peer, instance) (${silent}))`;
const onDevice = (label: string) => `count by (device) (count by (device, ${label}) (${silent}))`;
// Any host may own the address, whichever are selected, and one that is down has stopped saying so.
const addresses = 'last_over_time(rdma_cm_address_info{job=~"$job", instance=~".+"}[1h])';
const owners = `topk by (peer) (1, group by (peer, peer_host) (label_replace(label_replace(${addresses}, ` +
  '"peer", "$1", "address", "(.*)"), "peer_host", "$1", "instance", "(.*)")))';

export function withFaults(builder: dashboard.DashboardBuilder): dashboard.DashboardBuilder {
  return builder
    .withPanel(ranking({
      title: "Drain these",
      description: "Devices with an observed fault of their own. `cmwatch status` on the host gives the evidence and the jobs.",
      unit: "locale",
      column: "Faults",
      query: `topk(100, ${sumBy("instance, device, cause", failed)})`,
      empty: "No device is known to have failed",
    }).span(9).height(6))
    .withPanel(ranking({
      title: "Silent peers",
      description: "How many hosts get no answer from each address now. One that is far ahead is down, or cut off.",
      unit: "locale",
      column: "Lost by hosts",
      query: worst(`${witnesses} * on (peer) group_left (peer_host) ${owners} or on (peer) ${witnesses}`),
      empty: "None seen",
    }).span(9).height(6))
    .withPanel(ranking({
      title: "Rails that lose peers",
      description: "Hosts that have a silent peer, by their own device, if three peers or more are lost there. One device name alone means that rail's switches.",
      unit: "locale",
      column: "Hosts",
      query: worst(`${onDevice("instance")} and ${onDevice("peer")} >= 3`),
      empty: "None seen",
    }).span(6).height(6))
    .withPanel(graph({
      title: "Faults by blame",
      description: "local_*: this end. peer_application: the peer refuses. peer_or_path: our messages left, and no answer came.",
      unit: "locale",
      query: sumBy("blame", faultsWith()),
      legend: "{{blame}}",
      empty: "None seen",
    }).span(9).height(7))
    .withPanel(ranking({
      title: "Faults, and the hosts that see them",
      description: "Up to 100, on the hosts that see them. The host of a peer_or_path fault is a witness, and no culprit.",
      unit: "locale",
      column: "Faults",
      query: `topk(100, ${sumBy("blame, cause, instance, device", faultsWith())})`,
      empty: "None seen",
    }).span(15).height(7))
    .withPanel(ranking({
      title: "Degraded links",
      description: "Links that lose packets, are paused, receive damaged frames or run below their rate. Jobs run on, slowly.",
      unit: "locale",
      column: "Faults",
      query: worst(sumBy("instance, device, cause", faultsWith('cause=~"lossy|paused|link_errors|link_slow"'))),
      empty: "None seen",
    }).span(12).height(5))
    .withPanel(ranking({
      title: "Ports down",
      description: "On devices where a port that was up has gone down. A port that was never up is no fault.",
      unit: "locale",
      column: "Down",
      query: `count by (instance, device, port) (${portUp} == 0 and on (job, instance, device) ${faultsWith('cause=~"port_down|flapping"')})`,
      empty: "None seen",
    }).span(12).height(5))
    .withPanel(ranking({
      title: "Stalled connects",
      description: "Attempts that have waited over 10 s for the peer.",
      unit: "locale",
      column: "Attempts",
      query: worst(sumBy("instance, device", series("rdma_cm_connects_stalled"))),
      empty: "None seen",
    }).span(12).height(5))
    .withPanel(ranking({
      title: "Lost connections",
      description: "Established connections that a fault ended in the time range, as a lower bound. The fault may be local.",
      unit: "locale",
      column: "At least",
      query: worst(sumBy("peer", lost)),
      empty: "None seen",
    }).span(12).height(5));
}
