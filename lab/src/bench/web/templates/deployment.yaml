apiVersion: apps/v1
kind: Deployment
metadata: {{- include "web.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.maxReplicas }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "web.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "web.labels" . | nindent 8 }}
      annotations:
        example.com/settings: {{ toJson .Values.settings | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "web.pod" . | nindent 6 }}
      topologySpreadConstraints:
        {{- range .Values.placement.spreadOver }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "web.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: server
          {{- include "web.container" . | nindent 10 }}
          ports:
            {{- range $name, $port := .Values.ports }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
          {{- range $kind, $probe := .Values.probes }}
          {{ $kind }}Probe:
            httpGet: {port: http, path: {{ $probe.path }}}
            {{- omit $probe "path" | toYaml | nindent 12 }}
          {{- end }}
          volumeMounts:
            - {name: data, mountPath: {{ .Values.storage.mountPath }}}
      volumes:
        - name: data
          {{- if .Values.storage.size }}
          persistentVolumeClaim: {claimName: {{ include "web.name" . }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
