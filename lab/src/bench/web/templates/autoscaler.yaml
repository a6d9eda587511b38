{{- if .Values.autoscaling.maxReplicas }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "web.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "web.name" . }}}
  minReplicas: {{ .Values.replicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    {{- range $name, $percent := .Values.autoscaling.utilization }}
    - type: Resource
      resource:
        name: {{ $name }}
        target: {type: Utilization, averageUtilization: {{ $percent }}}
    {{- end }}
{{- end }}
