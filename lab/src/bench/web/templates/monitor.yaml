{{- if .Values.monitoring.interval }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "web.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "web.selector" . | nindent 6 }}
  endpoints:
    - {port: metrics, interval: {{ .Values.monitoring.interval }}}
{{- end }}
