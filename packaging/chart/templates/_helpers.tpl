{{- define "cmwatch.name" -}}
{{ contains "cmwatch" .Release.Name | ternary .Release.Name (printf "%s-cmwatch" .Release.Name) }}
{{- end }}

{{- define "cmwatch.labels" -}}
app.kubernetes.io/name: cmwatch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cmwatch.image" -}}
image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.Version) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "cmwatch.config" -}}
{{- $config := omit .Values.config "user" "state_dir" }}
{{- if .Values.tlsSecret }}
{{- $_ := set $config "tls" (dict "certificate" "/etc/cmwatch/tls.crt" "key" "/etc/cmwatch/tls.key") }}
{{- end }}
{{- toJson $config }}
{{- end }}

{{/* What both DaemonSets begin with. Takes the chart's context as `top`, and `component`. */}}
{{- define "cmwatch.daemonSet" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "cmwatch.name" .top }}-{{ .component }}
  namespace: {{ .top.Release.Namespace | quote }}
  labels: {{- include "cmwatch.labels" .top | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "cmwatch.labels" .top | nindent 6 }}
      app.kubernetes.io/component: {{ .component }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels: {{- include "cmwatch.labels" .top | nindent 8 }}
        app.kubernetes.io/component: {{ .component }}
      annotations:
        checksum/config: {{ include "cmwatch.config" .top | sha256sum | quote }}
    spec:
      hostNetwork: true  # the RDMA devices, their addresses and their counters are in the node's namespace
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .top.Values.imagePullSecrets }}
      nodeSelector: {{ toJson .top.Values.nodeSelector }}
      tolerations: {{ toJson .top.Values.tolerations }}
      {{- with .top.Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      securityContext:
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
        seLinuxOptions: {type: spc_t}  # SELinux would hide the node's files and processes
{{- end }}

{{- define "cmwatch.unprivileged" -}}
runAsNonRoot: true
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
{{- end }}

{{- define "cmwatch.configVolume" -}}
name: config
projected:
  sources:
    - secret: {name: {{ include "cmwatch.name" . }}}
    {{- with .Values.tlsSecret }}
    - secret: {name: {{ quote . }}}
    {{- end }}
{{- end }}

{{- define "cmwatch.scheme" -}}
{{ empty .Values.tlsSecret | ternary "HTTP" "HTTPS" }}
{{- end }}
