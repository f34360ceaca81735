{{- if .Values.nodeCondition.enabled }}
{{- $account := include "cmwatch.name" . }}
{{- $name := printf "%s-%s" .Release.Namespace $account }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cmwatch.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "cmwatch.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "cmwatch.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace | quote }}}
---
# The role alone would reach every node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "cmwatch.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
  matchConditions:
    - name: ours
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}'
  validations:
    - expression: request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      message: cmwatch may change only the node that it runs on
    - expression: >-
        object.status.?conditions.orValue([]).filter(c, c.type != 'RdmaDeviceFault') ==
        oldObject.status.?conditions.orValue([]).filter(c, c.type != 'RdmaDeviceFault')
      message: cmwatch may change only its own condition
    # An update of the status may also carry labels, annotations, addresses and capacity.
    - expression: >-
        [[dyn(object.status), dyn(oldObject.status)], [dyn(oldObject.status), dyn(object.status)],
         [dyn(object.metadata), dyn(oldObject.metadata)], [dyn(oldObject.metadata), dyn(object.metadata)]].all(pair,
        pair[0].all(key, key in ['conditions', 'managedFields'] || (key in pair[1] && pair[0][key] == pair[1][key])))
      message: cmwatch may change only its own condition
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "cmwatch.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
