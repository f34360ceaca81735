image:
  repository: cmwatch  # where you pushed the image that packaging/build-image made
  tag: ""              # default: the chart's version
  pullPolicy: IfNotPresent
imagePullSecrets: []

nodeSelector: {}
tolerations:
  - operator: Exists  # nodes with RDMA are often tainted, and a drained one still needs watching
priorityClassName: ""

# The content of config.json. The chart sets the listeners, the user and the state directory.
config: {}
# A Secret of type kubernetes.io/tls, for the agent's and the prober's listeners.
tlsSecret: ""

agent:
  port: 10987
  stateDir: /var/lib/cmwatch  # on the node, so that recordings and evidence outlive the pod
  resources:
    requests: {cpu: 100m, memory: 128Mi}

kernelProbe:
  # Kubernetes lets only a privileged container open /dev/kmsg, which has the drivers' and the firmware's errors.
  privileged: false
  resources:
    # The request is its share of a busy node. With too little, a job's wire-up outruns it and events are lost.
    requests: {cpu: 250m, memory: 64Mi}

prober:
  enabled: false
  port: 10988
  # Opens /dev/infiniband. Set it to false if `resources` asks a device plugin for the RDMA devices.
  privileged: true
  resources:
    requests: {cpu: 10m, memory: 32Mi}

# Sets the condition RdmaDeviceFault on each node, from `cmwatch check`. It needs Kubernetes 1.30 or later.
nodeCondition:
  enabled: false
  intervalSeconds: 30
  resources:
    requests: {cpu: 10m, memory: 16Mi}

# These two need the Prometheus Operator, and the labels that its Prometheus selects.
podMonitor:
  enabled: false
  labels: {}
  endpoint:  # add tlsConfig and basicAuth here
    interval: 15s
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for each dashboard, with the label that Grafana's sidecar looks for.
dashboards:
  enabled: false
  labels:
    grafana_dashboard: "1"
