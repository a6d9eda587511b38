{{- if .Values.network.allowFrom }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "web.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "web.selector" . | nindent 6 }}
  ingress:
    - ports: [{port: http}]
      from:
        {{- range .Values.network.allowFrom }}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ . }}}
        {{- end }}
{{- end }}
