import { frame, graph, ranking, row, single } from "./panels.js";
import { countOrZero, increase, onRdmaHosts, rate, series, sumBy, worst } from "./promql.js";

const stuck = series("rdma_cm_destroys_stuck");
const timeouts = increase("rdma_cm_destroy_timeouts_total");
const timeoutsByDevice = sumBy("job, instance, device", timeouts);
const firmware = `max by (job, instance, device, firmware) (${series("rdma_cm_device_info")})`;
const notFullyWatched = onRdmaHosts(`${series("cmwatch_coverage", 'signal="destroy_timeouts"')} < 2`);

export const destroyTimeouts = frame("cmwatch-destroy", "RDMA CM / Destroy timeouts",
  "Destroys of CM ids that do not return: where, since when, and what else the device was doing.")
  .withPanel(single({
    title: "Stuck now",
    description: "Destroys that have waited over 10 s and have not returned.",
    unit: "locale",
    query: `sum(${stuck})`,
    alarmAt: 1,
  }).span(6))
  .withPanel(single({
    title: "Timeouts",
    description: "In the time range: one for each 10 s that each destroy has waited.",
    unit: "locale",
    query: `round(sum(${timeouts}))`,
    alarmAt: 1,
  }).span(6))
  .withPanel(single({
    title: "Incidents",
    description: "Storms of timeouts in the time range. Each leaves evidence in the host's /var/lib/cmwatch/incidents.",
    unit: "locale",
    query: `round(sum(${increase("cmwatch_incidents_total")}))`,
    alarmAt: 1,
  }).span(6))
  .withPanel(single({
    title: "Hosts not fully watched",
    description: "Hosts with an RDMA device whose count of timeouts is missing or a lower bound.",
    unit: "locale",
    query: countOrZero(notFullyWatched),
    alarmAt: 1,
  }).span(6))

  .withRow(row("Where"))
  .withPanel(ranking({
    title: "Stuck destroys by device",
    description: "Run `cmwatch status` on the host for the process, its job and its peer.",
    unit: "locale",
    column: "Stuck",
    query: `${sumBy("instance, device, cause", stuck)} > 0`,
    empty: "None",
  }))
  .withPanel(ranking({
    title: "Timeouts by device",
    description: "kernel: the device has not completed a send. unacked_events: the application holds an event.",
    unit: "locale",
    column: "Timeouts",
    query: worst(`round(${sumBy("instance, device, cause", timeouts)})`),
    empty: "None",
  }))
  .withPanel(ranking({
    title: "Affected devices by firmware",
    description: "Devices that had a timeout in the time range. A single version points at the firmware.",
    unit: "locale",
    column: "Devices",
    query: `count by (firmware) (${firmware} and on (job, instance, device) ${timeoutsByDevice} > 0)`,
    empty: "None",
  }))

  .withRow(row("When"))
  .withPanel(graph({
    title: "Stuck destroys over time",
    description: "A flat line is a set of destroys that never returns.",
    unit: "locale",
    query: worst(sumBy("instance, device", stuck)),
    legend: "{{instance}} {{device}}",
    empty: "None",
  }))
  .withPanel(graph({
    title: "Timeouts by cause",
    description: "Each stuck destroy adds about 0.1 a second.",
    unit: "cps",
    query: sumBy("cause", rate("rdma_cm_destroy_timeouts_total")),
    legend: "{{cause}}",
  }))
  .withPanel(graph({
    title: "Abandoned attempts",
    description: "Ids destroyed while connecting. A burst just before the timeouts is a job that gave up or was killed.",
    unit: "cps",
    query: worst(sumBy("instance, device", rate("rdma_cm_connects_total", 'outcome="abandoned"'))),
    legend: "{{instance}} {{device}}",
    empty: "None",
  }));
