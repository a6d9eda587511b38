{{- define "web.name" -}}
{{ printf "%s-%s" .Release.Name .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "web.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "web.version" -}}
{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "web.labels" -}}
{{ include "web.selector" . }}
app.kubernetes.io/version: {{ include "web.version" . | quote }}
{{- range $key, $value := .Values.extraLabels }}
{{ $key }}: {{ $value | quote }}
{{- end }}
{{- end }}

{{- define "web.metadata" -}}
name: {{ include "web.name" . }}
namespace: {{ .Release.Namespace }}
labels: {{- include "web.labels" . | nindent 2 }}
{{- end }}

{{- define "web.container" -}}
image: {{ .Values.image.repository }}:{{ include "web.version" . }}
envFrom:
  - configMapRef: {name: {{ include "web.name" . }}}
  {{- if .Values.secrets }}
  - secretRef: {name: {{ include "web.name" . }}}
  {{- end }}
env:
  - name: POD_NAME
    valueFrom:
      fieldRef: {apiVersion: v1, fieldPath: metadata.name}
  {{- range $name, $value := .Values.env }}
  - {name: {{ $name }}, value: {{ $value | quote }}}
  {{- end }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext: {{- toYaml .Values.security.container | nindent 2 }}
{{- end }}

{{- define "web.pod" -}}
serviceAccountName: {{ include "web.name" . }}
securityContext: {{- toYaml .Values.security.pod | nindent 2 }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick .Values.placement "nodeSelector" "tolerations" }}
{{- if $value }}
{{ $field }}: {{- toYaml $value | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
