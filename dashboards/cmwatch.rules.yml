# Alerts on the agent itself: while one of these fires, silence from the others proves nothing.
groups:
  - name: cmwatch
    rules:
      # The second term is for an agent that writes cmwatch.prom for node_exporter, and deletes it when it stops.
      - alert: CmwatchDown
        expr: |
          up{job=~".*cmwatch.*"} == 0
          or time() - max_over_time(node_textfile_mtime_seconds{file=~".*cmwatch.*"}[1d]) > 120
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A cmwatch agent is not reporting.
          description: No fresh metrics have come from {{ $labels.instance }} for 5 minutes.
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/CmwatchDown.md
          dashboard_url: /d/cmwatch-fleet

      - alert: CmwatchBlind
        expr: |
          cmwatch_coverage{signal=~"connections|destroy_timeouts|tracing"} == 0
          and on (job, instance) rdma_cm_device_info
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A cmwatch agent cannot see the CM.
          description: "{{ $labels.instance }} has an RDMA device, and no source for {{ $labels.signal }}."
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/CmwatchBlind.md
          dashboard_url: /d/cmwatch-host?var-instance={{ $labels.instance | urlquery }}

      - alert: CmwatchQpsUnseen
        expr: count by (job, instance) (cmwatch_qps_unseen > 0)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A cmwatch agent cannot see the QPs on its host.
          description: "{{ $labels.instance }} has QPs, and a failure there would name no job or peer."
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/CmwatchQpsUnseen.md
          dashboard_url: /d/cmwatch-host?var-instance={{ $labels.instance | urlquery }}

      - alert: CmwatchPartialCoverage
        expr: |
          cmwatch_coverage{signal=~"connections|destroy_timeouts|kernel_signals"} == 1
          and on (job, instance) rdma_cm_device_info
        for: 30m
        labels:
          severity: info
        annotations:
          summary: A cmwatch agent sees only part of its host.
          description: The counts of {{ $labels.signal }} on {{ $labels.instance }} are a lower bound.
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/CmwatchPartialCoverage.md
          dashboard_url: /d/cmwatch-host?var-instance={{ $labels.instance | urlquery }}

      # A restart may leave a gap or two.
      - alert: CmwatchLosingEvents
        expr: increase(cmwatch_events_lost_total[10m]) > 0 or increase(cmwatch_source_gaps_total[10m]) >= 3
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A cmwatch agent is losing events.
          description: "{{ $labels.instance }} lost events from {{ $labels.source }}, so its counts are too low."
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/CmwatchLosingEvents.md
          dashboard_url: /d/cmwatch-host?var-instance={{ $labels.instance | urlquery }}
