apiVersion: v1
kind: Service
metadata: {{- include "web.metadata" . | nindent 2 }}
spec:
  selector: {{- include "web.selector" . | nindent 4 }}
  ports:
    {{- range $name, $port := .Values.ports }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
