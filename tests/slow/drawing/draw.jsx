// Draws window.board, a dashboard whose panels carry Prometheus's answers, with Grafana's own components.
// The CommonJS builds, since the others import files that are not in their packages.
const data = require("@grafana/data");
const { transformV2 } = require("@grafana/prometheus");
const ui = require("@grafana/ui");
const React = require("react");
const { createRoot } = require("react-dom/client");
const { lastValueFrom } = require("rxjs");

const WIDTH = 1500 / 24;
const HEIGHT = 38;
const theme = data.createTheme({ colors: { mode: "dark" } });
const { panels, from, to } = window.board;
const timeRange = { from: data.dateTime(from), to: data.dateTime(to), raw: { from: "now-1h", to: "now" } };

const organize = data.standardTransformers.organizeFieldsTransformer;
data.standardTransformersRegistry.setInit(() => [{ id: organize.id, transformation: async () => organize }]);
const fieldConfigRegistry = new data.FieldConfigOptionsRegistry(() =>
  ["unit", "noValue", "min", "thresholds", "color", "links"].map((id) => ({
    id, path: id, name: id, process: (value) => value, shouldApply: (field) => id === "links" || field.type === "number",
  })));

// What Grafana's back end makes of one series.
function frameOf(target, { metric, value, values = [value] }) {
  const name = target.legendFormat?.replace(/{{(\w+)}}/g, (_, label) => metric[label] ?? "");
  return data.createDataFrame({
    refId: "A",
    meta: { custom: { resultType: value ? "vector" : "matrix" } },
    fields: [
      { name: "Time", type: "time", values: values.map(([time]) => time * 1000) },
      { name: "Value", type: "number", labels: metric, config: { displayNameFromDS: name }, values: values.map(([, v]) => +v) },
    ],
  });
}

async function framesOf(panel) {
  const [target] = panel.targets;
  const answer = transformV2({ data: panel.result.map((each) => frameOf(target, each)) }, { targets: [target] }, {});
  const frames = await lastValueFrom(data.transformDataFrame(panel.transformations ?? [], answer.data));
  const color = { mode: panel.type === "timeseries" ? "palette-classic" : "thresholds" };
  const fieldConfig = { defaults: { color, ...panel.fieldConfig.defaults }, overrides: [] };
  const shown = data.applyFieldOverrides({
    data: frames, fieldConfig, fieldConfigRegistry, theme, timeZone: "utc", replaceVariables: (text) => text,
  });
  for (const field of shown.flatMap((frame) => frame.fields)) field.config.custom = { ...fieldConfig.defaults.custom };
  return shown;
}

function Body({ panel, frames, ...size }) {
  if (panel.result.length === 0) return <div style={{ opacity: 0.6, padding: 16 }}>{panel.fieldConfig.defaults.noValue}</div>;
  if (panel.type === "table") return <ui.Table data={frames[0]} initialSortBy={panel.options.sortBy} {...size} />;
  if (panel.type === "timeseries") {
    return <ui.TimeSeries frames={frames} timeRange={timeRange} timeZone="utc" structureRev={1} {...size}
      legend={{ displayMode: "list", calcs: [], ...panel.options.legend }} />;
  }
  const field = frames[0].fields[1];
  return <ui.BigValue value={field.display(field.values.at(-1))} theme={theme} colorMode="value" graphMode="none"
    justifyMode="center" textMode="value" {...size} />;
}

function Panel({ panel, frames }) {
  const { x, y, w, h } = panel.gridPos;
  const box = { position: "absolute", left: x * WIDTH, top: y * HEIGHT, padding: 4 };
  if (panel.type === "row") return <h5 style={box}>{panel.title}</h5>;
  return <div style={box} data-panel={panel.title}>
    <ui.PanelChrome title={panel.title} width={w * WIDTH - 8} height={h * HEIGHT - 8}>
      {(width, height) => <Body panel={panel} frames={frames} width={width} height={height} />}
    </ui.PanelChrome>
  </div>;
}

const fail = (error) => document.body.append(`DRAWING FAILED: ${error?.stack ?? error}`);
window.addEventListener("error", (event) => fail(event.error ?? event.message));
Promise.all(panels.map((panel) => (panel.type === "row" ? [] : framesOf(panel)))).then((frames) => {
  createRoot(document.getElementById("board")).render(
    <data.ThemeContext.Provider value={theme}>
      <ui.GlobalStyles />
      {panels.map((panel, index) => <Panel key={index} panel={panel} frames={frames[index]} />)}
    </data.ThemeContext.Provider>);
}, fail);
