{{- range $name, $task := .Values.tasks }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "web.name" $ }}-{{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "web.labels" $ | nindent 4 }}
spec:
  schedule: {{ required "a task needs a schedule" $task.schedule | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          {{- include "web.pod" $ | nindent 10 }}
          restartPolicy: OnFailure
          containers:
            - name: {{ $name }}
              args: {{ toJson $task.args }}
              {{- include "web.container" $ | nindent 14 }}
{{- end }}
