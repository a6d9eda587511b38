apiVersion: v1
kind: ConfigMap
metadata: {{- include "web.metadata" . | nindent 2 }}
data:
  {{- range $key, $value := .Values.settings }}
  {{ snakecase $key | upper }}: {{ tpl (toString $value) $ | quote }}
  {{- end }}
{{- if .Values.secrets }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "web.metadata" . | nindent 2 }}
data:
  {{- range $key, $value := .Values.secrets }}
  {{ snakecase $key | upper }}: {{ b64enc $value }}
  {{- end }}
{{- end }}
