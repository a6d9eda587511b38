{{- /* Takes a map, a key and a value. Sets the field, or adds to the list or map in it, unless the value is empty. */}}
{{- define "espalier.add" }}
  {{- $parent := index . 0 }}
  {{- $key := index . 1 }}
  {{- with index . 2 }}
    {{- $present := get $parent $key }}
    {{- if kindIs "slice" $present }}
      {{- $_ := set $parent $key (concat $present .) }}
    {{- else if kindIs "map" $present }}
      {{- /* What is present wins, so that no label can break the selector. */}}
      {{- $_ := merge $present . }}
    {{- else }}
      {{- $_ := set $parent $key . }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /* Takes the Deployment and the values, and changes the one by the other. */}}
{{- define "espalier.configure" }}
  {{- $spec := (index . 0).spec }}
  {{- $values := index . 1 }}
  {{- $pod := $spec.template.spec }}
  {{- $container := first $pod.containers }}

  {{- if not (kindIs "invalid" $values.replicas) }}
    {{- $_ := set $spec "replicas" $values.replicas }}
  {{- end }}

  {{- include "espalier.add" (list $spec.template.metadata "annotations" $values.podAnnotations) }}
  {{- include "espalier.add" (list $spec.template.metadata "labels" $values.podLabels) }}
  {{- range list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
    {{- include "espalier.add" (list $pod . (get $values .)) }}
  {{- end }}
  {{- include "espalier.add" (list $pod "volumes" $values.extraVolumes) }}
  {{- $_ := set $pod "securityContext" (default dict $values.podSecurityContext) }}

  {{- $image := printf "%s:%s" $values.image.repository $values.image.tag }}
  {{- with $values.image.digest }}
    {{- $image = printf "%s@%s" $values.image.repository . }}
  {{- end }}
  {{- $_ = set $container "image" $image }}
  {{- $_ = set $container "resources" (default dict $values.resources) }}
  {{- include "espalier.add" (list $container "imagePullPolicy" $values.image.pullPolicy) }}
  {{- with $values.managedResources }}
    {{- include "espalier.add" (list $container "args" (list (printf "--managed-resources=%s" (join "," .)))) }}
  {{- end }}
  {{- include "espalier.add" (list $container "args" $values.extraArgs) }}
  {{- include "espalier.add" (list $container "env" $values.extraEnv) }}
  {{- include "espalier.add" (list $container "ports" $values.extraPorts) }}
  {{- include "espalier.add" (list $container "volumeMounts" $values.extraVolumeMounts) }}
{{- end }}
