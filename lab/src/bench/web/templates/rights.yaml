{{- if .Values.account.rules }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "web.metadata" . | nindent 2 }}
rules: {{- toYaml .Values.account.rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "web.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "web.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "web.name" . }}, namespace: {{ .Release.Namespace }}}
{{- end }}
