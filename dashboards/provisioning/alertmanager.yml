# A complete Alertmanager configuration. Replace the receiver with your own.
route:
  receiver: rdma
  group_by: [alertname]  # one notification, however many hosts
  group_wait: 10s        # keeps the first destroy timeout within a minute of its page
receivers:
  - name: rdma
    webhook_configs:
      - url: http://127.0.0.1:5001/
inhibit_rules:
  - source_matchers: [alertname = RdmaCmDestroyStuck]
    target_matchers: [alertname = RdmaCmDestroyTimeout]
    equal: [instance, device, cause]
