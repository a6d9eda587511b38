{{- if .Values.disruption.maxUnavailable }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "web.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.disruption.maxUnavailable }}
  selector:
    matchLabels: {{- include "web.selector" . | nindent 6 }}
{{- end }}
