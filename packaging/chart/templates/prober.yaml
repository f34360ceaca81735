{{- if .Values.prober.enabled }}
{{ include "cmwatch.daemonSet" (dict "top" . "component" "prober") }}
      containers:
        - name: prober
          {{- include "cmwatch.image" . | nindent 10 }}
          args: [prober, "--listen=:{{ .Values.prober.port }}"]
          ports:
            - {name: probe, containerPort: {{ .Values.prober.port }}}
          resources: {{ toJson .Values.prober.resources }}
          # It starts as root to raise its limit on locked memory, which no pod can set, and then becomes `cmwatch`.
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if .Values.prober.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [SYS_RESOURCE, SETUID, SETGID]}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/cmwatch, readOnly: true}
            {{- if .Values.prober.privileged }}
            - {name: devices, mountPath: /dev/infiniband}
            {{- end }}
      volumes:
        - {{ include "cmwatch.configVolume" . | indent 10 | trim }}
        {{- if .Values.prober.privileged }}
        # The node's own directory, so that a device that returns is there.
        - {name: devices, hostPath: {path: /dev/infiniband, type: Directory}}
        {{- end }}
{{- end }}
