# A complete Alertmanager configuration. Replace the receiver with your own.
route:
  receiver: rdma
  group_by: [alertname]  # one notification, however many hosts
  group_wait: 10s        # keeps a device's fault within a minute of its page
  group_interval: 15s    # and the next host's too, which joins a group that has already been sent
receivers:
  - name: rdma
    webhook_configs:
      - url: http://127.0.0.1:5001/
# A cause silences its effects.
inhibit_rules:
  - source_matchers: [alertname = RdmaCmDestroyStuck]
    target_matchers: [alertname = RdmaCmDestroyTimeout]
    equal: [instance, device, cause]
  - source_matchers: [alertname = RdmaCmLocalDeviceFault]
    target_matchers: [alertname =~ RdmaCmDestroyTimeout|RdmaCmDestroyStuck, cause = kernel]
    equal: [instance, device]
  - source_matchers: [alertname = RdmaCmLocalDeviceFault]
    target_matchers: [alertname =~ RdmaCmLocalSetupFault|RdmaCmListenBacklogDrops|RdmaCmLinkDegraded]
    equal: [instance, device]
  - source_matchers: [alertname = RdmaCmPeerSilent]
    target_matchers: [alertname = RdmaCmPeerUnreachable]
    equal: [job, peer]
  # These two need a host to have the same instance label in the agents' job and in the mesh's.
  - source_matchers: [alertname = RdmaCmLocalDeviceFault]
    target_matchers: [alertname =~ RdmaCmMeshHostFailing|RdmaCmMeshPortFailing|RdmaCmMeshPairFailing]
    equal: [instance]
  - source_matchers: [alertname = RdmaCmMeshHostFailing]
    target_matchers: [alertname = CmwatchDown]
    equal: [instance]
