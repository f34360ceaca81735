{{ include "cmwatch.daemonSet" (dict "top" . "component" "agent") }}
      hostPID: true  # to name the owners of connections
      {{- if .Values.nodeCondition.enabled }}
      serviceAccountName: {{ include "cmwatch.name" . }}
      {{- end }}
      initContainers:
        # The kubelet makes a hostPath for root.
        - name: own-state
          {{- include "cmwatch.image" . | nindent 10 }}
          command: [chown, "65532:65532", /var/lib/cmwatch]
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/cmwatch}
      containers:
        - name: agent
          {{- include "cmwatch.image" . | nindent 10 }}
          args: [agent, "--listen=:{{ .Values.agent.port }}"]
          ports:
            - {name: metrics, containerPort: {{ .Values.agent.port }}}
          # No readiness probe: a node without RDMA would never be ready, and would hold up every rollout.
          startupProbe:
            httpGet: {path: /healthz, port: metrics, scheme: {{ include "cmwatch.scheme" . }}}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: {{ include "cmwatch.scheme" . }}}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: {{ toJson .Values.agent.resources }}
          securityContext: {{- include "cmwatch.unprivileged" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/cmwatch, readOnly: true}
            - {name: socket, mountPath: /run/cmwatch, readOnly: true}
            - {name: state, mountPath: /var/lib/cmwatch}
            - {name: tmp, mountPath: /tmp}
        - name: kernel-probe
          {{- include "cmwatch.image" . | nindent 10 }}
          args: [kernel-probe]
          resources: {{ toJson .Values.kernelProbe.resources }}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            {{- if .Values.kernelProbe.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            appArmorProfile: {type: Unconfined}  # the default profile forbids writing to tracefs
            capabilities:
              drop: [ALL]
              # In order: modules' addresses; stacks of stuck tasks; who holds a device open (two); the socket's
              # group; keeping up on a busy node.
              add: [SYSLOG, SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH, CHOWN, SYS_NICE]
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/cmwatch, readOnly: true}
            - {name: socket, mountPath: /run/cmwatch}
            - {name: tracefs, mountPath: /sys/kernel/tracing}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
        {{- if .Values.nodeCondition.enabled }}
        - name: node-condition
          {{- include "cmwatch.image" . | nindent 10 }}
          command:
            - sh
            - -c
            - trap exit TERM; while sleep {{ int .Values.nodeCondition.intervalSeconds }} & wait; do cmwatch check --for kubernetes --state-dir /var/lib/cmwatch; done
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          resources: {{ toJson .Values.nodeCondition.resources }}
          securityContext: {{- include "cmwatch.unprivileged" . | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/cmwatch, readOnly: true}
            - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
        {{- end }}
      volumes:
        {{- if .Values.nodeCondition.enabled }}
        # For that container alone.
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
        {{- end }}
        - {{ include "cmwatch.configVolume" . | indent 10 | trim }}
        - {name: socket, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: state, hostPath: {path: {{ quote .Values.agent.stateDir }}, type: DirectoryOrCreate}}
        - {name: tracefs, hostPath: {path: /sys/kernel/tracing, type: Directory}}
        - {name: pod-logs, hostPath: {path: /var/log/pods, type: DirectoryOrCreate}}
