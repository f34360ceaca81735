# Alerts on the RDMA connection manager. docs/alerts.md explains the thresholds.
# Within a group, causes come before their effects, which read what the causes have just recorded.
groups:
  - name: rdma-cm-device
    interval: 15s  # whatever the global interval is, so that a fault pages within a minute
    rules:
      # The counter shows a fault that fell between two scrapes. increase() needs two samples, so the third term covers
      # a counter that is above zero when it first appears on a known host.
      - record: instance_device_cause:rdma_cm_faults:recent5m
        expr: |
          max_over_time(rdma_cm_faults_active{blame=~"local_device|peer_or_path"}[5m]) > 0
          or increase(rdma_cm_faults_total{blame=~"local_device|peer_or_path"}[5m]) > 0
          or (
            (
              rdma_cm_faults_total{blame=~"local_device|peer_or_path"} > 0
              unless rdma_cm_faults_total{blame=~"local_device|peer_or_path"} offset 5m
            )
            and on (job, instance) cmwatch_build_info offset 5m
          )

      # Devices whose symptoms need no alert of their own. The second term is for an outage too short to page.
      - record: instance_device:rdma_cm_device_fault:recent5m
        expr: |
          group without () (max_over_time(rdma_cm_device_health[5m]) == 2)
          or group without (blame, cause) (instance_device_cause:rdma_cm_faults:recent5m{cause="port_down"})

      # The agent decides what pages. It outlasts its fault by 5 minutes, as RdmaCmDestroyTimeout does, and so inhibits
      # that to the end. A missing subnet manager is one alert for the fleet.
      - alert: RdmaCmLocalDeviceFault
        expr: |
          group without () (max_over_time(rdma_cm_device_health[5m]) == 2)
          unless on (job, instance, device) (
            max_over_time(rdma_cm_faults_active{cause="no_manager"}[5m]) > 0
            unless on (job, instance, device) rdma_cm_faults_active{blame="local_device"} > 0
          )
        labels:
          severity: critical
        annotations:
          summary: An RDMA device or its link has failed.
          description: >-
            {{ $labels.device }} of {{ $labels.instance }} has a fault of its own:
            {{- range printf "instance_device_cause:rdma_cm_faults:recent5m{blame='local_device',instance=%q,device=%q}"
            $labels.instance $labels.device | query | sortByLabel "cause" }} {{ .Labels.cause }}{{ end }}.
            `cmwatch status` on that host has the evidence and the jobs.
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmLocalDeviceFault.md
          dashboard_url: /d/cmwatch-host?var-instance={{ $labels.instance | urlquery }}

      # The second term is for a counter that is new, as above, and the third for a host that is already stuck at its
      # first scrape. Any user can make a program hang by itself, so only the kernel's hang pages.
      - alert: RdmaCmDestroyTimeout
        expr: |
          increase(rdma_cm_destroy_timeouts_total[5m]) > 0
          or (
            (rdma_cm_destroy_timeouts_total > 0 unless rdma_cm_destroy_timeouts_total offset 5m)
            and on (job, instance) cmwatch_build_info offset 5m
          )
          or rdma_cm_destroys_stuck > 0
        labels:
          severity: '{{ if eq $labels.cause "kernel" }}critical{{ else }}warning{{ end }}'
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
          severity: '{{ if eq $labels.cause "kernel" }}critical{{ else }}warning{{ end }}'
        annotations:
          summary: An RDMA CM destroy is not returning.
          description: >-
            {{ $labels.device }} of {{ $labels.instance }} has had stuck destroys for over 5 minutes, {{ $value }} now
            (cause: {{ $labels.cause }}).
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmDestroyStuck.md
          dashboard_url: /d/cmwatch-destroy?var-instance={{ $labels.instance | urlquery }}

      - alert: RdmaCmFatalQpEvents
        expr: |
          increase(rdma_cm_qp_events_total{event=~"qp_fatal|qp_req_err|qp_access_err"}[10m]) > 0
          unless on (job, instance, device) max_over_time(instance_device:rdma_cm_device_fault:recent5m[6m])
        labels:
          severity: warning
        annotations:
          summary: An RDMA queue pair failed.
          description: "{{ $labels.device }} of {{ $labels.instance }} raised {{ $labels.event }}."
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmFatalQpEvents.md
          dashboard_url: /d/cmwatch-host?var-instance={{ $labels.instance | urlquery }}

      - alert: RdmaCmDeviceRemoved
        expr: |
          increase(rdma_cm_device_removals_total[10m]) > 0
          unless on (job, instance, device) max_over_time(instance_device:rdma_cm_device_fault:recent5m[6m])
        labels:
          severity: warning
        annotations:
          summary: An RDMA device was removed.
          description: "{{ $labels.device }} of {{ $labels.instance }} was removed, which ends all its connections."
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmDeviceRemoved.md
          dashboard_url: /d/cmwatch-host?var-instance={{ $labels.instance | urlquery }}

  - name: rdma-cm
    rules:
      # A host whose own device fails loses its connections too, and is no witness. A count stays in its window for 5
      # minutes, so it is muted for that much longer, and does not alert late.
      - record: instance_device_peer:rdma_cm_peer:silent
        expr: |
          (rdma_cm_peer_silent{peer!="unknown"} > 0 unless on (job, instance, device) max_over_time(rdma_cm_device_health[1m]) == 2)
          or (
            (
              increase(rdma_cm_connections_lost_total{peer!="unknown"}[5m]) > 0
              or (
                (rdma_cm_connections_lost_total{peer!="unknown"} > 0 unless rdma_cm_connections_lost_total offset 5m)
                and on (job, instance) cmwatch_build_info offset 5m
              )
            ) and on (job, instance) instance_device_cause:rdma_cm_faults:recent5m{blame="peer_or_path"}
            unless on (job, instance, device) max_over_time(instance_device:rdma_cm_device_fault:recent5m[5m])
          )

      # Whose each address is. A host that is down has stopped saying so, and an address that two hosts have is neither's.
      - record: instance_device_peer:rdma_cm_address:owner
        expr: |
          label_replace(group by (job, instance, device, address) (last_over_time(rdma_cm_address_info[1h])), "peer", "$1", "address", "(.*)")
          and on (job, address) count by (job, address) (group by (job, address, instance) (last_over_time(rdma_cm_address_info[1h]))) == 1

      # Addresses whose own host has a fault, and so has the alert.
      - record: job_peer:rdma_cm_peer:own_fault
        expr: |
          group by (job, peer) (
            instance_device_peer:rdma_cm_address:owner and on (job, instance, device) (
              instance_device:rdma_cm_device_fault:recent5m or max_over_time(rdma_cm_faults_active{cause="backlog_full"}[5m]) > 0
            )
          )

      - record: instance_device_peer:rdma_cm_peer:accounted
        expr: |
          (max_over_time(rdma_cm_peer_silent[5m]) > 0 or instance_device_peer:rdma_cm_peer:silent)
          and on (job, peer) job_peer:rdma_cm_peer:own_fault

      - alert: RdmaCmPeerSilent
        expr: |
          count by (job, peer) (group by (job, peer, instance) (
            instance_device_peer:rdma_cm_peer:silent unless instance_device_peer:rdma_cm_peer:accounted
          ))
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: An RDMA peer has stopped answering.
          description: >-
            {{ $labels.peer }}
            {{- with printf "instance_device_peer:rdma_cm_address:owner{peer=%q}" $labels.peer | query }}
            ({{ . | first | label "device" }} of {{ . | first | label "instance" }}){{ end }} is silent, or lost its connections in the last 5 minutes. Hosts that say so: {{ $value }},
            such as {{ with printf "instance_device_peer:rdma_cm_peer:silent{peer=%q}" $labels.peer | query }}
            {{- . | sortByLabel "instance" | first | label "instance" }}{{ end }}.
            It may only be a victim: `cmwatch explain` names the culprit.
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmPeerSilent.md
          dashboard_url: /d/cmwatch-fleet

      # The window is shorter than the alert's wait, so a peer that only lost one race meanwhile is not named.
      - record: instance_device_peer:rdma_cm_peer:refusing
        expr: |
          increase(rdma_cm_peer_failures_total{outcome="rejected", peer!="other"}[2m]) > 0
          and on (job, instance, device) max_over_time(rdma_cm_faults_active{blame="peer_application"}[2m]) > 0

      - alert: RdmaCmPeerRefusing
        expr: count by (job, peer) (group by (job, peer, instance) (instance_device_peer:rdma_cm_peer:refusing))
        for: 4m
        labels:
          severity: warning
        annotations:
          summary: An RDMA peer keeps refusing connections.
          description: >-
            {{ $labels.peer }}
            {{- with printf "instance_device_peer:rdma_cm_address:owner{peer=%q}" $labels.peer | query }}
            ({{ . | first | label "device" }} of {{ . | first | label "instance" }}){{ end }} answers, and its service refuses or does not listen. Hosts that say so: {{ $value }},
            such as {{ with printf "instance_device_peer:rdma_cm_peer:refusing{peer=%q}" $labels.peer | query }}
            {{- . | sortByLabel "instance" | first | label "instance" }}{{ end }}.
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmPeerRefusing.md
          dashboard_url: /d/cmwatch-fleet

      - alert: RdmaCmLocalSetupFault
        expr: max_over_time(rdma_cm_faults_active{blame="local_setup"}[1m]) > 0
        for: 4m
        labels:
          severity: warning
        annotations:
          summary: A host's own setup keeps failing its RDMA connections.
          description: "{{ $labels.instance }} cannot connect (cause: {{ $labels.cause }}). `cmwatch status` there names the job."
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmLocalSetupFault.md
          dashboard_url: /d/cmwatch-host?var-instance={{ $labels.instance | urlquery }}

      - alert: RdmaCmLinkDegraded
        expr: |
          max_over_time(rdma_cm_faults_active{cause=~"lossy|paused|link_errors|link_slow|pcie_slow|module_hot"}[1m]) > 0
          unless on (job, instance, device) instance_device:rdma_cm_device_fault:recent5m
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: An RDMA link works, but badly.
          description: "Jobs that use {{ $labels.device }} of {{ $labels.instance }} run slowly (cause: {{ $labels.cause }})."
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmLinkDegraded.md
          dashboard_url: /d/cmwatch-host?var-instance={{ $labels.instance | urlquery }}

      - record: instance_device:rdma_cm_subnet_manager:silent
        expr: max_over_time(rdma_cm_faults_active{blame="subnet_manager"}[1m]) > 0

      - alert: RdmaCmSubnetManagerSilent
        expr: count by (job) (group by (job, instance) (instance_device:rdma_cm_subnet_manager:silent))
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: InfiniBand path queries go unanswered.
          description: "The subnet administrator does not answer. Hosts that say so: {{ $value }}."
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmSubnetManagerSilent.md
          dashboard_url: /d/cmwatch-fleet

      # The devices whose symptoms an alert above accounts for. Alertmanager cannot inhibit these: a peer's alert does
      # not name its clients, and a 10-minute window outlasts its cause.
      - record: instance_device:rdma_cm_symptoms:explained
        expr: |
          group by (job, instance, device) (
            ALERTS{alertstate="firing", alertname=~"RdmaCmLocalDeviceFault|RdmaCmLocalSetupFault"}
            or instance_device_peer:rdma_cm_peer:silent
              and on (job, peer) ALERTS{alertstate="firing", alertname="RdmaCmPeerSilent"}
            or instance_device_peer:rdma_cm_peer:refusing
              and on (job, peer) ALERTS{alertstate="firing", alertname="RdmaCmPeerRefusing"}
            or instance_device_peer:rdma_cm_peer:accounted
            or instance_device:rdma_cm_subnet_manager:silent
              and on (job) ALERTS{alertstate="firing", alertname="RdmaCmSubnetManagerSilent"}
          )

      - record: instance_device:rdma_cm_connects:increase10m
        expr: sum without (side, outcome) (increase(rdma_cm_connects_total[10m]))

      - record: instance_device:rdma_cm_established:increase10m
        expr: sum without (side, outcome) (increase(rdma_cm_connects_total{outcome="established"}[10m]))

      # Peers that connect to each other at once settle the race with a consumer_defined reject (reason 28). A race has
      # a winner, so each connection excuses at most two such rejects, and none where the agent found a peer refusing.
      - record: instance_device:rdma_cm_races:increase10m
        expr: |
          (
            sum without (side, reason) (increase(rdma_cm_rejects_total{reason="consumer_defined"}[10m]))
              < 2 * instance_device:rdma_cm_established:increase10m
            or 2 * instance_device:rdma_cm_established:increase10m
              and sum without (side, reason) (rdma_cm_rejects_total{reason="consumer_defined"})
          )
          unless on (job, instance, device) max_over_time(rdma_cm_faults_active{cause="refused"}[10m]) > 0

      - record: instance_device:rdma_cm_connect_failures:increase10m
        expr: |
          sum without (side, outcome) (increase(rdma_cm_connects_total{outcome!="established"}[10m]))
          - (instance_device:rdma_cm_races:increase10m or 0 * instance_device:rdma_cm_connects:increase10m)

      - alert: RdmaCmHighFailureRatio
        expr: |
          instance_device:rdma_cm_connect_failures:increase10m / instance_device:rdma_cm_connects:increase10m > 0.1
          and instance_device:rdma_cm_connect_failures:increase10m >= 20
          unless on (job, instance, device) max_over_time(instance_device:rdma_cm_symptoms:explained[10m])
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
          unless on (job, peer) max_over_time(ALERTS{alertname="RdmaCmPeerSilent", alertstate="firing"}[10m])
          unless on (job, peer) max_over_time(job_peer:rdma_cm_peer:own_fault[10m])
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: One RDMA peer is unreachable from many hosts.
          description: >-
            {{ $value }} hosts could not reach {{ $labels.peer }}
            {{- with printf "instance_device_peer:rdma_cm_address:owner{peer=%q}" $labels.peer | query }}
            ({{ . | first | label "device" }} of {{ . | first | label "instance" }}){{ end }} in the last 10 minutes.
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmPeerUnreachable.md
          dashboard_url: /d/cmwatch-fleet

      # A large job's wire-up retries for a short time, so only a lasting storm counts.
      - alert: RdmaCmRetryStorm
        expr: |
          sum without (message) (rate(rdma_cm_messages_retried_total[2m])) > 5
          and sum without (message) (rate(rdma_cm_messages_retried_total[2m]))
            > 0.25 * sum without (message) (rate(rdma_cm_messages_sent_total[2m]))
          unless on (job, instance, device) max_over_time(instance_device:rdma_cm_symptoms:explained[10m])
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

      # The wait gives the alert on a cause its turn.
      - alert: RdmaCmQpFailures
        expr: |
          increase(rdma_cm_qp_failures_total[10m]) > 0
          unless on (job, instance, device) max_over_time(instance_device:rdma_cm_symptoms:explained[10m])
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: RDMA queue pairs fail.
          description: >-
            QPs on {{ $labels.device }} of {{ $labels.instance }} failed in the last 10 minutes
            (cause: {{ $labels.cause }}). The agent's log there names their jobs and peers.
          runbook_url: file:///usr/share/cmwatch/dashboards/runbooks/RdmaCmQpFailures.md
          dashboard_url: /d/cmwatch-host?var-instance={{ $labels.instance | urlquery }}
