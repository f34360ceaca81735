# For `promtool test rules`. Each check lists every alert that fires.
rule_files:
  - ../../../dashboards/rdma-cm.rules.yml
evaluation_interval: 1m
group_eval_order: [rdma-cm-device, rdma-cm]
tests:
  - name: a lost carrier is one alert at once, whatever it brings down, and blames no peer
    interval: 1m
    input_series:
      - series: cmwatch_build_info{job="cmwatch", instance="a"}
        values: 1x30
      - series: rdma_cm_faults_active{job="cmwatch", instance="a", device="mlx5_0", blame="local_device", cause="port_down"}
        values: 0x5 1x2 0x20
      - series: rdma_cm_device_health{job="cmwatch", instance="a", device="mlx5_0"}
        values: 0x5 2x2 0x20
      - series: rdma_cm_faults_active{job="cmwatch", instance="a", device="mlx5_0", blame="local_device", cause="sends_fail"}
        values: 0x6 1x1 0x20
      - series: rdma_cm_faults_active{job="cmwatch", instance="a", device="mlx5_0", blame="peer_or_path", cause="silent"}
        values: 0x5 1 0x20
      - series: rdma_cm_peer_silent{job="cmwatch", instance="a", device="mlx5_0", peer="10.0.0.9"}
        values: _x6 1 0x20
      - series: rdma_cm_connections_lost_total{job="cmwatch", instance="a", device="mlx5_0", peer="10.0.0.9"}
        values: _x7 3x20
      - series: rdma_cm_connects_total{job="cmwatch", instance="a", device="mlx5_0", side="active", outcome="unreachable"}
        values: 0x6 90x20
      - series: rdma_cm_qp_failures_total{job="cmwatch", instance="a", device="mlx5_0", cause="retry_exceeded"}
        values: 0x7 3x20
      - series: rdma_cm_qp_events_total{job="cmwatch", instance="a", device="mlx5_0", event="qp_fatal"}
        values: 0x7 3x20
      - series: rdma_cm_device_removals_total{job="cmwatch", instance="a", device="mlx5_0"}
        values: 0x8 1x20
    promql_expr_test:
      - expr: &firing group by (alertname, instance, peer) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmLocalDeviceFault", instance="a"}'}
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - expr: &ever_fired group by (alertname, instance, peer) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 25m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmLocalDeviceFault", instance="a"}'}
    alert_rule_test:
      - alertname: RdmaCmLocalDeviceFault
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: cmwatch, instance: a, device: mlx5_0}
            exp_annotations:
              summary: An RDMA device or its link has failed.
              description: >-
                mlx5_0 of a has a fault of its own: port_down sends_fail.
                `cmwatch status` on that host has the evidence and the jobs.
              runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmLocalDeviceFault.md
              dashboard_url: /d/cmwatch-host?var-instance=a

  - name: a link that was back at once, and a passing report of the firmware, page nobody
    interval: 1m
    input_series:
      - series: rdma_cm_faults_total{job="cmwatch", instance="a", device="mlx5_0", blame="local_device", cause="port_down"}
        values: 0x5 1x5
      - series: cmwatch_build_info{job="cmwatch", instance="b"}
        values: 1x30
      - series: rdma_cm_faults_total{job="cmwatch", instance="b", device="mlx5_0", blame="local_device", cause="firmware"}
        values: _x6 1x5
    promql_expr_test:
      - {expr: *ever_fired, eval_time: 11m, exp_samples: []}

  - name: a port that was never up, old faults on a new target, and a restart are quiet
    interval: 1m
    input_series:
      - series: cmwatch_build_info{job="cmwatch", instance="a"}
        values: _x3 1x10
      - series: rdma_cm_port_up{job="cmwatch", instance="a", device="mlx5_0", port="2"}
        values: _x3 0x10
      - series: rdma_cm_faults_total{job="cmwatch", instance="a", device="mlx5_0", blame="local_device", cause="port_down"}
        values: _x3 4x5 0x4
      - series: rdma_cm_faults_total{job="cmwatch", instance="a", device="mlx5_0", blame="peer_or_path", cause="silent"}
        values: _x3 4x5 0x4
      - series: rdma_cm_connections_lost_total{job="cmwatch", instance="a", device="mlx5_0", peer="10.0.0.9"}
        values: _x3 3x5 stale
    promql_expr_test:
      - {expr: *ever_fired, eval_time: 13m, exp_samples: []}

  - name: one client's server stays silent, and the client's symptoms never alert
    interval: 1m
    input_series:
      - series: rdma_cm_faults_active{job="cmwatch", instance="a", device="mlx5_0", blame="peer_or_path", cause="silent"}
        values: 0 1x7 0x20
      - series: rdma_cm_peer_silent{job="cmwatch", instance="a", device="mlx5_0", peer="10.0.0.9"}
        values: _ 1x7 0x20
      - series: rdma_cm_connects_total{job="cmwatch", instance="a", device="mlx5_0", side="active", outcome="unreachable"}
        values: 0+30x8 240x20
      - series: rdma_cm_messages_sent_total{job="cmwatch", instance="a", device="mlx5_0", port="1", message="req"}
        values: 0+600x8 4800x20
      - series: rdma_cm_messages_retried_total{job="cmwatch", instance="a", device="mlx5_0", port="1", message="req"}
        values: 0+600x8 4800x20
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmPeerSilent", peer="10.0.0.9"}'}
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *ever_fired
        eval_time: 22m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmPeerSilent", peer="10.0.0.9"}'}

  - name: a server's connections are lost between two scrapes
    interval: 1m
    input_series:
      - series: cmwatch_build_info{job="cmwatch", instance="a"}
        values: 1x30
      - series: rdma_cm_faults_total{job="cmwatch", instance="a", device="mlx5_0", blame="peer_or_path", cause="retry_exceeded"}
        values: 0x5 1x20
      - series: rdma_cm_connections_lost_total{job="cmwatch", instance="a", device="mlx5_0", peer="10.0.0.9"}
        values: _x6 3x20
      - series: rdma_cm_qp_failures_total{job="cmwatch", instance="a", device="mlx5_0", cause="retry_exceeded"}
        values: 0x5 3x20
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmPeerSilent", peer="10.0.0.9"}'}
      - {expr: *firing, eval_time: 11m, exp_samples: []}
      - expr: *ever_fired
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmPeerSilent", peer="10.0.0.9"}'}

  - name: a short silence that loses nothing is quiet
    interval: 1m
    input_series:
      - series: rdma_cm_faults_active{job="cmwatch", instance="a", device="mlx5_0", blame="peer_or_path", cause="silent"}
        values: 0 1 0x5
      - series: rdma_cm_peer_silent{job="cmwatch", instance="a", device="mlx5_0", peer="10.0.0.9"}
        values: _ 1 0x5
    promql_expr_test:
      - {expr: *ever_fired, eval_time: 6m, exp_samples: []}

  - name: five hosts that blame one peer make one alert
    interval: 1m
    input_series:
      - series: rdma_cm_peer_silent{job="cmwatch", instance="a", device="mlx5_0", peer="10.0.0.9"}
        values: 1x3 0x15
      - series: rdma_cm_peer_failures_total{job="cmwatch", instance="a", device="mlx5_0", peer="10.0.0.9", outcome="unreachable"}
        values: 0+1x4 4x15
      - series: rdma_cm_peer_silent{job="cmwatch", instance="b", device="mlx5_0", peer="10.0.0.9"}
        values: 1x3 0x15
      - series: rdma_cm_peer_failures_total{job="cmwatch", instance="b", device="mlx5_0", peer="10.0.0.9", outcome="unreachable"}
        values: 0+1x4 4x15
      - series: rdma_cm_peer_silent{job="cmwatch", instance="c", device="mlx5_0", peer="10.0.0.9"}
        values: 1x3 0x15
      - series: rdma_cm_peer_failures_total{job="cmwatch", instance="c", device="mlx5_0", peer="10.0.0.9", outcome="unreachable"}
        values: 0+1x4 4x15
      - series: rdma_cm_peer_silent{job="cmwatch", instance="d", device="mlx5_0", peer="10.0.0.9"}
        values: 1x3 0x15
      - series: rdma_cm_peer_failures_total{job="cmwatch", instance="d", device="mlx5_0", peer="10.0.0.9", outcome="unreachable"}
        values: 0+1x4 4x15
      - series: rdma_cm_peer_silent{job="cmwatch", instance="e", device="mlx5_0", peer="10.0.0.9"}
        values: 1x3 0x15
      - series: rdma_cm_peer_failures_total{job="cmwatch", instance="e", device="mlx5_0", peer="10.0.0.9", outcome="unreachable"}
        values: 0+1x4 4x15
    promql_expr_test:
      - expr: *ever_fired
        eval_time: 16m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmPeerSilent", peer="10.0.0.9"}'}
    alert_rule_test:
      - alertname: RdmaCmPeerSilent
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, job: cmwatch, peer: 10.0.0.9}
            exp_annotations:
              summary: An RDMA peer has stopped answering.
              description: "10.0.0.9 is silent, or lost its connections in the last 5 minutes. Hosts that say so: 5, such as a. It may only be a victim: `cmwatch explain` names the culprit."
              runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmPeerSilent.md
              dashboard_url: /d/cmwatch-fleet

  - name: a silent peer excuses only the hosts that blame it
    interval: 1m
    input_series:
      - series: rdma_cm_peer_silent{job="cmwatch", instance="a", device="mlx5_0", peer="10.0.0.9"}
        values: 1x10
      - series: rdma_cm_connects_total{job="cmwatch", instance="a", device="mlx5_0", side="active", outcome="unreachable"}
        values: 0+30x10
      - series: rdma_cm_connects_total{job="cmwatch", instance="b", device="mlx5_0", side="active", outcome="route_error"}
        values: 0+30x10
    promql_expr_test:
      - expr: *ever_fired
        eval_time: 10m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmPeerSilent", peer="10.0.0.9"}'}
          - {value: 1, labels: '{alertname="RdmaCmHighFailureRatio", instance="b"}'}

  - name: a server that refuses everyone with reason 28 is named; a peer that only lost races is not
    interval: 1m
    input_series:
      - series: rdma_cm_faults_active{job="cmwatch", instance="a", device="mlx5_0", blame="peer_application", cause="refused"}
        values: 1x12
      - series: rdma_cm_connects_total{job="cmwatch", instance="a", device="mlx5_0", side="active", outcome="established"}
        values: 0x12
      - series: rdma_cm_connects_total{job="cmwatch", instance="a", device="mlx5_0", side="active", outcome="rejected"}
        values: 0+30x12
      - series: rdma_cm_rejects_total{job="cmwatch", instance="a", device="mlx5_0", side="active", reason="consumer_defined"}
        values: 0+30x12
      - series: rdma_cm_peer_failures_total{job="cmwatch", instance="a", device="mlx5_0", peer="10.0.0.9", outcome="rejected"}
        values: 0+30x12
      - series: rdma_cm_peer_failures_total{job="cmwatch", instance="a", device="mlx5_0", peer="10.0.0.5", outcome="rejected"}
        values: 0x3 9x8
    promql_expr_test:
      - expr: *ever_fired
        eval_time: 12m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmPeerRefusing", peer="10.0.0.9"}'}

  - name: reason-28 rejects with no winner are no races, on the server too
    interval: 1m
    input_series:
      - series: rdma_cm_connects_total{job="cmwatch", instance="a", device="mlx5_0", side="passive", outcome="established"}
        values: 0x8
      - series: rdma_cm_connects_total{job="cmwatch", instance="a", device="mlx5_0", side="passive", outcome="rejected"}
        values: 0+30x8
      - series: rdma_cm_rejects_total{job="cmwatch", instance="a", device="mlx5_0", side="passive", reason="consumer_defined"}
        values: 0+30x8
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmHighFailureRatio", instance="a"}'}

  - name: nor are they races while some peer is found refusing
    interval: 1m
    input_series:
      - series: rdma_cm_faults_active{job="cmwatch", instance="a", device="mlx5_0", blame="peer_application", cause="refused"}
        values: 1x8
      - series: rdma_cm_connects_total{job="cmwatch", instance="a", device="mlx5_0", side="active", outcome="established"}
        values: 0+100x8
      - series: rdma_cm_connects_total{job="cmwatch", instance="a", device="mlx5_0", side="active", outcome="rejected"}
        values: 0+30x8
      - series: rdma_cm_rejects_total{job="cmwatch", instance="a", device="mlx5_0", side="active", reason="consumer_defined"}
        values: 0+30x8
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmHighFailureRatio", instance="a"}'}

  - name: a host's setup keeps failing; one mistyped address is quiet
    interval: 1m
    input_series:
      - series: rdma_cm_faults_active{job="cmwatch", instance="a", device="mlx5_0", blame="local_setup", cause="no_rdma_route"}
        values: 1x8
      - series: rdma_cm_connects_total{job="cmwatch", instance="a", device="mlx5_0", side="active", outcome="addr_error"}
        values: 0+30x8
      - series: rdma_cm_faults_active{job="cmwatch", instance="b", device="mlx5_0", blame="local_setup", cause="no_rdma_route"}
        values: 0 1 0x6
    promql_expr_test:
      - expr: *ever_fired
        eval_time: 8m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmLocalSetupFault", instance="a"}'}

  - name: a silent subnet manager is one alert
    interval: 1m
    input_series:
      - series: rdma_cm_faults_active{job="cmwatch", instance="a", device="mlx5_0", blame="subnet_manager", cause="path_queries"}
        values: 1x8
      - series: rdma_cm_connects_total{job="cmwatch", instance="a", device="mlx5_0", side="active", outcome="route_error"}
        values: 0+30x8
      - series: rdma_cm_faults_active{job="cmwatch", instance="b", device="mlx5_0", blame="subnet_manager", cause="path_queries"}
        values: 1x8
      - series: rdma_cm_connects_total{job="cmwatch", instance="b", device="mlx5_0", side="active", outcome="route_error"}
        values: 0+30x8
    promql_expr_test:
      - expr: *ever_fired
        eval_time: 8m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmSubnetManagerSilent"}'}

  - name: a QP fails, and no fault explains it
    interval: 1m
    input_series:
      - series: rdma_cm_qp_failures_total{job="cmwatch", instance="a", device="mlx5_0", cause="rnr_retry_exceeded"}
        values: 0 1x15
      - series: rdma_cm_qp_failures_total{job="cmwatch", instance="restarted", device="mlx5_0", cause="setup"}
        values: 7x5 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmQpFailures", instance="a"}'}
      - {expr: *firing, eval_time: 12m, exp_samples: []}
      - expr: *ever_fired
        eval_time: 15m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmQpFailures", instance="a"}'}

  - name: only an observed fault of a device pages
    interval: 1m
    input_series:
      - series: rdma_cm_faults_active{job="cmwatch", instance="a", device="mlx5_0", blame="local_device", cause="qp_failures"}
        values: 1x10
      - series: rdma_cm_device_health{job="cmwatch", instance="a", device="mlx5_0"}
        values: 0x10
      - series: rdma_cm_device_health{job="cmwatch", instance="b", device="mlx5_0"}
        values: 0 2x9
    promql_expr_test:
      - expr: *ever_fired
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmLocalDeviceFault", instance="b"}'}

  - name: a degraded link warns, and a short loss is quiet
    interval: 1m
    input_series:
      - series: rdma_cm_faults_active{job="cmwatch", instance="a", device="mlx5_0", blame="local_device", cause="paused"}
        values: 1x10
      - series: rdma_cm_device_health{job="cmwatch", instance="a", device="mlx5_0"}
        values: 1x10
      - series: rdma_cm_faults_active{job="cmwatch", instance="b", device="mlx5_0", blame="peer_or_path", cause="lossy"}
        values: 0 1 0x8
    promql_expr_test:
      - expr: *ever_fired
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmLinkDegraded", instance="a"}'}

  - name: a server's own fault silences its clients
    interval: 1m
    input_series:
      - series: rdma_cm_address_info{job="cmwatch", instance="server", device="mlx5_0", address="10.0.0.9"}
        values: 1x30
      - series: rdma_cm_device_health{job="cmwatch", instance="server", device="mlx5_0"}
        values: 0 2x6 0x20
      - series: rdma_cm_peer_silent{job="cmwatch", instance="a", device="mlx5_0", peer="10.0.0.9"}
        values: 0 1x6 0x20
      - series: rdma_cm_faults_active{job="cmwatch", instance="a", device="mlx5_0", blame="peer_or_path", cause="silent"}
        values: 0 1x6 0x20
      - series: rdma_cm_qp_failures_total{job="cmwatch", instance="a", device="mlx5_0", cause="retry_exceeded"}
        values: 0 3x25
    promql_expr_test:
      - expr: *ever_fired
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmLocalDeviceFault", instance="server"}'}

  - name: a peer that is not known is no alert, and the QPs that failed are one
    interval: 1m
    input_series:
      - series: rdma_cm_peer_silent{job="cmwatch", instance="b", device="mlx5_0", peer="unknown"}
        values: 0 1x4 0x20
      - series: rdma_cm_qp_failures_total{job="cmwatch", instance="b", device="mlx5_0", cause="retry_exceeded"}
        values: 0 1x25
    promql_expr_test:
      - expr: *ever_fired
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmQpFailures", instance="b"}'}

  - name: a server's outage after the client's own link is back alerts while it lasts, and not afterwards
    interval: 1m
    input_series:
      - series: cmwatch_build_info{job="cmwatch", instance="a"}
        values: 1x30
      - series: rdma_cm_device_health{job="cmwatch", instance="a", device="mlx5_0"}
        values: 0x5 2 0x24
      - series: rdma_cm_faults_active{job="cmwatch", instance="a", device="mlx5_0", blame="peer_or_path", cause="silent"}
        values: 0x7 1x1 0x20
      - series: rdma_cm_peer_silent{job="cmwatch", instance="a", device="mlx5_0", peer="10.0.0.9"}
        values: 0x7 1x1 0x20
      - series: rdma_cm_connections_lost_total{job="cmwatch", instance="a", device="mlx5_0", peer="10.0.0.9"}
        values: 0x7 2x22
    promql_expr_test:
      - expr: &silent group by (peer) (ALERTS{alertstate="firing", alertname="RdmaCmPeerSilent"})
        eval_time: 9m
        exp_samples:
          - {value: 1, labels: '{peer="10.0.0.9"}'}
      - {expr: *silent, eval_time: 12m, exp_samples: []}
      - {expr: *silent, eval_time: 13m, exp_samples: []}

  - name: a dead host's address is given with its host
    interval: 1m
    input_series:
      - series: rdma_cm_address_info{job="cmwatch", instance="a", device="mlx5_0", address="10.0.0.1"}
        values: 1 stale
      - series: rdma_cm_address_info{job="cmwatch", instance="b", device="mlx5_0", address="10.0.0.2"}
        values: 1x30
      - series: up{job="cmwatch", instance="a"}
        values: 1 0x25
      - series: rdma_cm_peer_silent{job="cmwatch", instance="b", device="mlx5_0", peer="10.0.0.1"}
        values: 0 1x2 0x20
      - series: rdma_cm_faults_active{job="cmwatch", instance="b", device="mlx5_0", blame="peer_or_path", cause="retry_exceeded"}
        values: 0 1x2 0x20
    promql_expr_test:
      - expr: *ever_fired
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: '{alertname="RdmaCmPeerSilent", peer="10.0.0.1"}'}
    alert_rule_test:
      - alertname: RdmaCmPeerSilent
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: cmwatch, peer: 10.0.0.1}
            exp_annotations:
              summary: An RDMA peer has stopped answering.
              description: >-
                10.0.0.1 (mlx5_0 of a) is silent, or lost its connections in the last 5 minutes. Hosts that say so: 1, such as b.
                It may only be a victim: `cmwatch explain` names the culprit.
              runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmPeerSilent.md
              dashboard_url: /d/cmwatch-fleet
