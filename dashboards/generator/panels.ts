// The frame that the dashboards share, and one function for each kind of panel.
import * as common from "@grafana/grafana-foundation-sdk/common";
import * as dashboard from "@grafana/grafana-foundation-sdk/dashboard";
import * as heatmap from "@grafana/grafana-foundation-sdk/heatmap";
import * as prometheus from "@grafana/grafana-foundation-sdk/prometheus";
import * as stat from "@grafana/grafana-foundation-sdk/stat";
import * as table from "@grafana/grafana-foundation-sdk/table";
import * as timeseries from "@grafana/grafana-foundation-sdk/timeseries";

import { series } from "./promql.js";

export const HOST_UID = "cmwatch-host";
const TAG = "cmwatch";
// A table starts with who is meant. Grafana would order its columns by name.
const COLUMNS = {
  instance: "Host", device: "Device", port: "Port", rail: "Rail", peer_host: "Peer host", peer: "Address", owner: "Job",
  reason: "Reason",
  signal: "Signal", source: "Source", firmware: "Firmware", outcome: "Outcome", cause: "Cause", blame: "Blame",
};
const DATASOURCE = { type: "prometheus", uid: "${datasource}" };

export interface Panel {
  title: string;
  description: string;
  unit: "locale" | "percentunit" | "cps" | "s";
  query: string;
  /** Shown when the query returns nothing. */
  empty?: string;
}

function labelVariable(name: string, label: string, selector: string, selectAll: boolean) {
  const variable = new dashboard.QueryVariableBuilder(name)
    .label(label)
    .datasource(DATASOURCE)
    .query(`label_values(${selector}, ${name})`)
    .refresh(dashboard.VariableRefresh.OnTimeRangeChanged)
    .sort(dashboard.VariableSort.AlphabeticalAsc)
    .multi(true)
    .includeAll(selectAll)
    .allValue(".+");
  return selectAll ? variable.current({ text: "All", value: "$__all" }) : variable;
}

/** Shades the time of each device's fault on every graph. The window keeps a short fault from falling between steps. */
function faultMarks(): { build(): dashboard.AnnotationQuery } {
  const faults = `max_over_time(${series("rdma_cm_faults_active", 'blame="local_device"')}[1m]) > 0`;
  const marks = {
    name: "Device faults",
    datasource: DATASOURCE,
    enable: true,
    iconColor: "red",
    target: { refId: "faults", expr: faults, interval: "60s" },
    titleFormat: "{{cause}}",
    textFormat: "{{device}} of {{instance}}",
    tagKeys: "instance,device",
  };
  return { build: () => marks as unknown as dashboard.AnnotationQuery };
}

/** The variables offer the jobs and instances that have `metric`. */
export function frame(
  uid: string, title: string, description: string, metric = "cmwatch_build_info",
): dashboard.DashboardBuilder {
  const siblings = new dashboard.DashboardLinkBuilder("cmwatch")
    .type(dashboard.DashboardLinkType.Dashboards)
    .tags([TAG])
    .includeVars(true)
    .keepTime(true);
  return new dashboard.DashboardBuilder(title)
    .uid(uid)
    .description(description)
    .tags([TAG, "rdma"])
    .readonly()
    .time({ from: "now-1h", to: "now" })
    .refresh("1m")
    .tooltip(dashboard.DashboardCursorSync.Crosshair)
    .link(siblings)
    .annotation(faultMarks())
    .withVariable(new dashboard.DatasourceVariableBuilder("datasource").label("Data source").type("prometheus"))
    .withVariable(labelVariable("job", "Job", metric, true))
    .withVariable(labelVariable("instance", "Instance", `${metric}{job=~"$job"}`, uid !== HOST_UID));
}

export function row(title: string): dashboard.RowBuilder {
  return new dashboard.RowBuilder(title);
}

type Builder = stat.PanelBuilder | table.PanelBuilder | timeseries.PanelBuilder | heatmap.PanelBuilder;

function fill(builder: Builder, panel: Panel): void {
  builder.title(panel.title).description(panel.description).datasource(DATASOURCE).unit(panel.unit);
  builder.noValue(panel.empty ?? "No data");
}

function target(panel: Panel): prometheus.DataqueryBuilder {
  return new prometheus.DataqueryBuilder().refId("A").datasource(DATASOURCE).expr(panel.query);
}

/** One number, red from `alarmAt` up. No value stays grey, so that a blind fleet does not look healthy. */
export function single(panel: Panel & { alarmAt?: number }): stat.PanelBuilder {
  const steps: dashboard.Threshold[] = [{ value: null, color: "text" }];
  if (panel.alarmAt !== undefined) steps.push({ value: 0, color: "green" }, { value: panel.alarmAt, color: "red" });
  const builder = new stat.PanelBuilder();
  fill(builder, panel);
  return builder
    .span(4)
    .height(4)
    .graphMode(common.BigValueGraphMode.None)
    .reduceOptions(new common.ReduceDataOptionsBuilder().calcs(["lastNotNull"]))
    .thresholds(new dashboard.ThresholdsConfigBuilder().mode(dashboard.ThresholdsMode.Absolute).steps(steps))
    .withTarget(target(panel).instant());
}

export function graph(panel: Panel & { legend: string }): timeseries.PanelBuilder {
  const builder = new timeseries.PanelBuilder();
  fill(builder, panel);
  return builder
    .span(8)
    .height(8)
    .min(0)
    .axisSoftMax(panel.unit === "locale" ? 1 : 0.01) // a line at zero would get an axis up to 100
    .fillOpacity(10)
    .legend(new common.VizLegendOptionsBuilder().showLegend(true).placement(common.LegendPlacement.Bottom))
    .withTarget(target(panel).range().legendFormat(panel.legend));
}

/** Rows sorted by `column`, which names the value. A host's name links to its dashboard. */
export function ranking(panel: Panel & { column: string; lowestFirst?: boolean }): table.PanelBuilder {
  const variables = "${datasource:queryparam}&${job:queryparam}&var-instance=${__value.raw:percentencode}";
  const hostLink = { title: "Open this host", url: `/d/${HOST_UID}?${variables}&\${__url_time_range}` };
  const builder = new table.PanelBuilder();
  fill(builder, panel);
  return builder
    .span(8)
    .height(8)
    .withTransformation({
      id: "organize",
      options: {
        excludeByName: { Time: true },
        indexByName: { ...Object.fromEntries(Object.keys(COLUMNS).map((label, index) => [label, index])), Value: 99 },
        renameByName: { ...COLUMNS, Value: panel.column },
      },
    })
    .sortBy([new common.TableSortByFieldStateBuilder().displayName(panel.column).desc(!panel.lowestFirst)])
    .minWidth(80)
    .overrideByName("Host", [{ id: "links", value: [hostLink] }])
    .withTarget(target(panel).instant().format(prometheus.PromQueryFormat.Table));
}

/** The query gives cumulative buckets by `le`. */
export function heatMap(panel: Panel): heatmap.PanelBuilder {
  const builder = new heatmap.PanelBuilder();
  fill(builder, panel);
  return builder
    .span(8)
    .height(8)
    .calculate(false)
    .yAxis(new heatmap.YAxisConfigBuilder().unit(panel.unit))
    .cellValues(new heatmap.CellValuesBuilder().unit("cps"))
    .withTarget(target(panel).range().format(prometheus.PromQueryFormat.Heatmap).legendFormat("{{le}}"));
}
