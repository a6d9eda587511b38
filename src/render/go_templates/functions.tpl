{{/*
What Argo CD's templates have and Helm's lack. To stop, these include an undefined "espalier/stop/…",
because Helm does not say where `fail` was called.
*/}}

{{/* Takes a value and a list of keys. Prints nothing, and stops if they lead nowhere. */}}
{{- define "espalier/require" -}}
  {{- $value := first . -}}
  {{- range $key := rest . -}}
    {{- if typeIs "map[string]interface {}" $value -}}
      {{- if not (hasKey $value $key) }}{{ include (print "espalier/stop/missing/" $key) 0 }}{{ end -}}
      {{- $value = get $value $key -}}
    {{- else if kindIs "invalid" $value -}}
      {{- include (print "espalier/stop/missing/" $key) 0 -}}
    {{- else -}}
      {{- break -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- define "espalier/normalize" -}}
  {{- regexReplaceAllLiteral "[^-a-z0-9.]" (lower .) "-" | trunc 253 | trimAll "-." -}}
{{- end -}}

{{/* Takes a list: the greatest length and whether to cut between words, both optional, and then the text. */}}
{{- define "espalier/slugify" -}}
  {{- $most := 50 -}}
  {{- $keepsWords := true -}}
  {{- if gt (len .) 1 }}{{ $most = index . 0 }}{{ end -}}
  {{- if gt (len .) 2 }}{{ $keepsWords = index . 1 }}{{ end -}}
  {{- $slug := include "espalier/normalize" (last .) -}}
  {{- if not $keepsWords }}{{ $slug = trunc $most $slug }}{{ end -}}
  {{- $slug = regexReplaceAllLiteral "[-.]+" $slug "-" | trimAll "-" -}}
  {{- if and (gt $most 0) (gt (len $slug) $most) -}}
    {{- $slug = regexReplaceAllLiteral "-[^-]*$" (trunc (int (add1 $most)) $slug) "" | trunc $most -}}
  {{- end -}}
  {{- $slug -}}
{{- end -}}

{{/* These two print the text that they are given, and stop where Helm's function would return its error as data. */}}
{{- define "espalier/yamlMap" -}}
  {{- if regexMatch "^error (converting YAML|unmarshaling JSON)" (toString (fromYaml .).Error) -}}
    {{- include "espalier/stop/yaml" 0 -}}
  {{- end -}}
  {{- . -}}
{{- end -}}

{{- define "espalier/yamlList" -}}
  {{- if regexMatch "^error (converting YAML|unmarshaling JSON)" (toString (first (fromYamlArray .))) -}}
    {{- include "espalier/stop/yaml" 0 -}}
  {{- end -}}
  {{- . -}}
{{- end -}}

{{/* Helm's fromJson reads only maps, and Sprig's any value. */}}
{{- define "espalier/jsonMap" }}{"value":{{ cat . }}}{{ end -}}
