# For `promtool test rules`. Each check lists every alert that fires.
rule_files:
  - ../../../dashboards/cmwatch.rules.yml
  - ../../../dashboards/rdma-cm.rules.yml
evaluation_interval: 15s
tests:
  - name: the very first timeout fires at the evaluation that sees it, then resolves
    interval: 1m
    input_series:
      - series: rdma_cm_destroy_timeouts_total{job="cmwatch", instance="a", device="mlx5_0", cause="kernel"}
        values: 0x9 1x20
    promql_expr_test:
      - expr: &firing group by (alertname, instance, peer) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmDestroyTimeout", instance="a"}'}
      - {expr: *firing, eval_time: 9m45s, exp_samples: []}
      - {expr: *firing, eval_time: 16m, exp_samples: []}

  - name: a counter that first appears above zero
    interval: 1m
    input_series:
      - series: cmwatch_build_info{job="cmwatch", instance="a"}
        values: 1x30
      - series: rdma_cm_destroy_timeouts_total{job="cmwatch", instance="a", device="mlx5_0", cause="kernel"}
        values: _x10 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmDestroyTimeout", instance="a"}'}
      - {expr: *firing, eval_time: 16m, exp_samples: []}

  - name: a host that is stuck at its first scrape
    interval: 1m
    input_series:
      - series: rdma_cm_destroy_timeouts_total{job="cmwatch", instance="a", device="mlx5_0", cause="kernel"}
        values: _x10 4x3
      - series: rdma_cm_destroys_stuck{job="cmwatch", instance="a", device="mlx5_0", cause="kernel"}
        values: _x10 1x3
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmDestroyTimeout", instance="a"}'}

  - name: timeouts just after a restart
    interval: 1m
    input_series:
      - series: rdma_cm_destroy_timeouts_total{job="cmwatch", instance="a", device="mlx5_0", cause="kernel"}
        values: 50x9 stale 2x10
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmDestroyTimeout", instance="a"}'}

  - name: a restart is quiet
    interval: 1m
    input_series:
      - series: cmwatch_build_info{job="cmwatch", instance="a"}
        values: 1x30
      - series: rdma_cm_destroy_timeouts_total{job="cmwatch", instance="a", device="mlx5_0", cause="kernel"}
        values: 50x9 stale 0x20
    promql_expr_test:
      - expr: &ever_fired count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 30m
        exp_samples: []

  - name: old timeouts are quiet on a new target, and after an outage
    interval: 1m
    input_series:
      - series: cmwatch_build_info{job="cmwatch", instance="a"}
        values: _x3 1x5 stale _x10 1x10
      - series: rdma_cm_destroy_timeouts_total{job="cmwatch", instance="a", device="mlx5_0", cause="kernel"}
        values: _x3 50x5 stale _x10 50x10
    promql_expr_test:
      - {expr: *ever_fired, eval_time: 30m, exp_samples: []}

  - name: a destroy that stays stuck, across a restart of the agent
    interval: 1m
    input_series:
      - series: rdma_cm_destroys_stuck{job="cmwatch", instance="a", device="mlx5_0", cause="kernel"}
        values: 0 1x2 stale 1x10 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 8m15s
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmDestroyTimeout", instance="a"}'}
          - {value: 1, labels: '{alertname="RdmaCmDestroyStuck", instance="a"}'}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmDestroyTimeout", instance="a"}'}
      - {expr: *firing, eval_time: 18m, exp_samples: []}

  - name: a destroy that returns is not called stuck
    interval: 1m
    input_series:
      - series: rdma_cm_destroys_stuck{job="cmwatch", instance="a", device="mlx5_0", cause="kernel"}
        values: 0 1x2 0x20
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmDestroyTimeout", instance="a"}'}
      - {expr: *firing, eval_time: 8m, exp_samples: []}

  - name: only the kernel's hang pages
    interval: 1m
    input_series:
      - series: rdma_cm_destroys_stuck{job="cmwatch", instance="a", device="mlx5_0", cause="kernel"}
        values: 1x10
      - series: rdma_cm_destroys_stuck{job="cmwatch", instance="b", device="mlx5_0", cause="unacked_events"}
        values: 1x10
      - series: rdma_cm_destroys_stuck{job="cmwatch", instance="c", device="mlx5_0", cause="claimed"}
        values: 1x10
    promql_expr_test:
      - expr: count by (instance, severity) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {value: 2, labels: '{instance="a", severity="critical"}'}
          - {value: 2, labels: '{instance="b", severity="warning"}'}
          - {value: 2, labels: '{instance="c", severity="warning"}'}
