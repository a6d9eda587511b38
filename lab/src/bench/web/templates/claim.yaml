{{- if .Values.storage.size }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "web.metadata" . | nindent 2 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.storage.className }}
  storageClassName: {{ . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.storage.size }}}
{{- end }}
