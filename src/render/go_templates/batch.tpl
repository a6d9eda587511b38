{{- $batch := mustFromJson .Values.batch -}}
results: x
{{- range $batch.jobs -}}
{{ include (printf "set/templates/_user%d.tpl" (int (first .))) (index $batch.parameters (int (last .))) | b64enc }};
{{- end }}
