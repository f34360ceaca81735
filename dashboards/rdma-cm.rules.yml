# Alerts on the RDMA connection manager. docs/alerts.md explains the thresholds.
groups:
  - name: rdma-cm-destroy
    interval: 15s  # whatever the global interval is, so that the first timeout fires within a minute
    rules:
      # increase() needs two samples. The second term covers a counter that is above zero when it first appears on a
      # known host, and the third a host that is already stuck at its first scrape.
      - alert: RdmaCmDestroyTimeout
        expr: |
          increase(rdma_cm_destroy_timeouts_total[5m]) > 0
          or (
            (rdma_cm_destroy_timeouts_total > 0 unless rdma_cm_destroy_timeouts_total offset 5m)
            and on (job, instance) cmwatch_build_info offset 5m
          )
          or rdma_cm_destroys_stuck > 0
        labels:
          severity: critical
        annotations:
          summary: Destroying an RDMA CM id timed out.
          description: >-
            A destroy on {{ $labels.device }} of {{ $labels.instance }} has waited over 10 s
            (cause: {{ $labels.cause }}). `cmwatch status` on that host names the process and its job.
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmDestroyTimeout.md
          dashboard_url: /d/cmwatch-destroy?var-instance={{ $labels.instance | urlquery }}

      - alert: RdmaCmDestroyStuck
        expr: max_over_time(rdma_cm_destroys_stuck[2m]) > 0  # the window bridges a restart of the agent
        for: 7m
        labels:
          severity: critical
        annotations:
          summary: An RDMA CM destroy is not returning.
          description: >-
            {{ $labels.device }} of {{ $labels.instance }} has had stuck destroys for over 5 minutes, {{ $value }} now
            (cause: {{ $labels.cause }}).
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmDestroyStuck.md
          dashboard_url: /d/cmwatch-destroy?var-instance={{ $labels.instance | urlquery }}

  - name: rdma-cm
    rules:
      - record: instance_device:rdma_cm_connects:increase10m
        expr: sum without (side, outcome) (increase(rdma_cm_connects_total[10m]))

      # Peers that connect to each other at once settle the race with a consumer_defined reject (reason 28).
      - record: instance_device:rdma_cm_connect_failures:increase10m
        expr: |
          sum without (side, outcome) (increase(rdma_cm_connects_total{outcome!="established"}[10m]))
          - (
            sum without (side, reason) (increase(rdma_cm_rejects_total{reason="consumer_defined"}[10m]))
            or 0 * instance_device:rdma_cm_connects:increase10m
          )

      - alert: RdmaCmHighFailureRatio
        expr: |
          instance_device:rdma_cm_connect_failures:increase10m / instance_device:rdma_cm_connects:increase10m > 0.1
          and instance_device:rdma_cm_connect_failures:increase10m >= 20
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Many RDMA connection attempts fail.
          description: >-
            {{ $value | humanizePercentage }} of the attempts on {{ $labels.device }} of {{ $labels.instance }}
            failed in the last 10 minutes.
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmHighFailureRatio.md
          dashboard_url: /d/cmwatch-host?var-instance={{ $labels.instance | urlquery }}

      # A peer's series appears at its first failure, which increase() misses.
      - alert: RdmaCmPeerUnreachable
        expr: |
          count by (job, peer) (count by (job, peer, instance) (
            increase(rdma_cm_peer_failures_total{outcome=~"unreachable|addr_error|route_error", peer!="other"}[10m]) > 0
            or (
              (
                rdma_cm_peer_failures_total{outcome=~"unreachable|addr_error|route_error", peer!="other"} > 0
                unless rdma_cm_peer_failures_total offset 10m
              )
              and on (job, instance) cmwatch_build_info offset 10m
            )
          )) >= 5
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: One RDMA peer is unreachable from many hosts.
          description: "{{ $value }} hosts could not reach {{ $labels.peer }} in the last 10 minutes."
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmPeerUnreachable.md
          dashboard_url: /d/cmwatch-fleet

      # A large job's wire-up retries for a short time, so only a lasting storm counts.
      - alert: RdmaCmRetryStorm
        expr: |
          sum without (message) (rate(rdma_cm_messages_retried_total[2m])) > 5
          and sum without (message) (rate(rdma_cm_messages_retried_total[2m]))
            > 0.25 * sum without (message) (rate(rdma_cm_messages_sent_total[2m]))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: RDMA CM messages keep going unanswered.
          description: >-
            Port {{ $labels.port }} of {{ $labels.device }} on {{ $labels.instance }} retries
            {{ $value | humanize }} messages a second.
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmRetryStorm.md
          dashboard_url: /d/cmwatch-host?var-instance={{ $labels.instance | urlquery }}

      # One request is dropped at most 16 times before its sender gives up.
      - alert: RdmaCmListenBacklogDrops
        expr: increase(rdma_cm_listen_drops_total[5m]) > 20
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: An RDMA listener is dropping requests.
          description: >-
            A full backlog on {{ $labels.device }} of {{ $labels.instance }} dropped about
            {{ $value | printf "%.0f" }} requests in 5 minutes.
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmListenBacklogDrops.md
          dashboard_url: /d/cmwatch-host?var-instance={{ $labels.instance | urlquery }}

      - alert: RdmaCmFatalQpEvents
        expr: increase(rdma_cm_qp_events_total{event=~"qp_fatal|qp_req_err|qp_access_err"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: An RDMA queue pair failed.
          description: "{{ $labels.device }} of {{ $labels.instance }} raised {{ $labels.event }}."
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmFatalQpEvents.md
          dashboard_url: /d/cmwatch-host?var-instance={{ $labels.instance | urlquery }}

      - alert: RdmaCmDeviceRemoved
        expr: increase(rdma_cm_device_removals_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: An RDMA device was removed.
          description: "{{ $labels.device }} of {{ $labels.instance }} was removed, which ends all its connections."
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmDeviceRemoved.md
          dashboard_url: /d/cmwatch-host?var-instance={{ $labels.instance | urlquery }}
