{{- if .Values.ingress.hosts }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "web.metadata" . | nindent 2 }}
spec:
  ingressClassName: {{ .Values.ingress.className }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - {secretName: {{ . }}, hosts: {{ toJson $.Values.ingress.hosts }}}
  {{- end }}
  rules:
    {{- range .Values.ingress.hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "web.name" $ }}
                port: {name: http}
    {{- end }}
{{- end }}
