// Stands in for @grafana/runtime, which needs a Grafana to run in.
module.exports = { config: { featureToggles: {} }, DataSourceWithBackend: class {} };
