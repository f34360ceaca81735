# For `promtool test rules`. Each check lists every alert that fires.
rule_files:
  - ../../../dashboards/cmwatch.rules.yml
  - ../../../dashboards/rdma-cm.rules.yml
evaluation_interval: 15s
tests:
  - name: an agent is down
    interval: 1m
    input_series:
      - series: up{job="cmwatch", instance="a"}
        values: 1x4 0x25
    promql_expr_test:
      - expr: &firing group by (alertname, instance, peer) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {value: 1, labels: '{alertname="CmwatchDown", instance="a"}'}
      - {expr: *firing, eval_time: 9m, exp_samples: []}

  - name: a restart, and another exporter that is down, are quiet
    interval: 1m
    input_series:
      - series: up{job="cmwatch", instance="a"}
        values: 1x4 0 0 1x25
      - series: up{job="node", instance="a"}
        values: 0x30
    promql_expr_test:
      - expr: &ever_fired count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 30m
        exp_samples: []

  - name: a textfile goes stale
    interval: 1m
    input_series:
      - series: node_textfile_mtime_seconds{job="node", instance="a", file="cmwatch.prom"}
        values: 0+60x5 300x25
      - series: node_textfile_mtime_seconds{job="node", instance="b", file="cmwatch.prom"}
        values: 0+60x30
    promql_expr_test:
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - {value: 1, labels: '{alertname="CmwatchDown", instance="a"}'}

  - name: a textfile is deleted
    interval: 1m
    input_series:
      - series: node_textfile_mtime_seconds{job="node", instance="a", file="cmwatch.prom"}
        values: 0+60x5 stale
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {value: 1, labels: '{alertname="CmwatchDown", instance="a"}'}

  - name: an agent is blind
    interval: 1m
    input_series:
      - series: rdma_cm_device_info{job="cmwatch", instance="a", device="mlx5_0"}
        values: 1x40
      - series: cmwatch_coverage{job="cmwatch", instance="a", signal="destroy_timeouts"}
        values: 2x4 0x25
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {value: 1, labels: '{alertname="CmwatchBlind", instance="a"}'}

  - name: a host forbids tracing
    interval: 1m
    input_series:
      - series: rdma_cm_device_info{job="cmwatch", instance="a", device="mlx5_0"}
        values: 1x40
      - series: cmwatch_coverage{job="cmwatch", instance="a", signal="tracing"}
        values: 0x30
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {value: 1, labels: '{alertname="CmwatchBlind", instance="a"}'}

  - name: a host without RDMA is quiet
    interval: 1m
    input_series:
      - series: cmwatch_coverage{job="cmwatch", instance="a", signal="destroy_timeouts"}
        values: 0x30
    promql_expr_test:
      - {expr: *ever_fired, eval_time: 30m, exp_samples: []}

  - name: a source that comes back, and a signal that only applications give, are quiet
    interval: 1m
    input_series:
      - series: rdma_cm_device_info{job="cmwatch", instance="a", device="mlx5_0"}
        values: 1x40
      - series: cmwatch_coverage{job="cmwatch", instance="a", signal="destroy_timeouts"}
        values: 0 1 2x28
      - series: cmwatch_coverage{job="cmwatch", instance="a", signal="calls"}
        values: 0x30
    promql_expr_test:
      - {expr: *ever_fired, eval_time: 30m, exp_samples: []}

  - name: an agent lives on a fallback
    interval: 1m
    input_series:
      - series: rdma_cm_device_info{job="cmwatch", instance="a", device="mlx5_0"}
        values: 1x40
      - series: cmwatch_coverage{job="cmwatch", instance="a", signal="destroy_timeouts"}
        values: 1x40
    promql_expr_test:
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - {value: 1, labels: '{alertname="CmwatchPartialCoverage", instance="a"}'}
      - {expr: *firing, eval_time: 29m, exp_samples: []}

  - name: events are lost
    interval: 1m
    input_series:
      - series: cmwatch_events_lost_total{job="cmwatch", instance="a", source="lttng"}
        values: 0x4 7x25
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: '{alertname="CmwatchLosingEvents", instance="a"}'}

  - name: gaps keep coming
    interval: 1m
    input_series:
      - series: cmwatch_source_gaps_total{job="cmwatch", instance="a", source="tracefs"}
        values: 0+1x30
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: '{alertname="CmwatchLosingEvents", instance="a"}'}

  - name: the gap of a restart is quiet
    interval: 1m
    input_series:
      - series: cmwatch_source_gaps_total{job="cmwatch", instance="a", source="tracefs"}
        values: 0x4 stale 1x25
      - series: cmwatch_events_lost_total{job="cmwatch", instance="a", source="lttng"}
        values: 9x4 stale 0x25
    promql_expr_test:
      - {expr: *ever_fired, eval_time: 30m, exp_samples: []}

  - name: QPs that the agent cannot see
    interval: 1m
    input_series:
      - series: cmwatch_qps_unseen{job="cmwatch", instance="a", device="mlx5_0"}
        values: 1x20
      - series: cmwatch_qps_unseen{job="cmwatch", instance="a", device="mlx5_1"}
        values: 1x20
      - series: cmwatch_qps_unseen{job="cmwatch", instance="restarted", device="mlx5_0"}
        values: 0x5 1 0x14
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: '{alertname="CmwatchQpsUnseen", instance="a"}'}
