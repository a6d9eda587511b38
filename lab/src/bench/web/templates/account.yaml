apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "web.metadata" . | nindent 2 }}
  {{- with .Values.account.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: {{ not (empty .Values.account.rules) }}
