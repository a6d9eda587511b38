{{- /*
files/install.yaml is what `espalier install` prints; `cargo lab release` adds it to the chart.
Each of its objects is left out, or changed in place and then printed.
*/ -}}
{{- $values := .Values }}
{{- $namespace := .Release.Namespace }}
{{- range splitList "\n---\n" (.Files.Get "files/install.yaml") }}
  {{- $object := fromYaml . }}
  {{- $metadata := $object.metadata }}
  {{- $wanted := true }}

  {{- if $metadata.namespace }}
    {{- $_ := set $metadata "namespace" $namespace }}
  {{- end }}

  {{- if eq $object.kind "Namespace" }}
    {{- $wanted = false }}
  {{- else if eq $object.kind "CustomResourceDefinition" }}
    {{- $wanted = and $values.crds.install (or (eq $object.spec.group "espalier.dev") $values.managedResources) }}
    {{- /* Deleting a CRD deletes every resource of its kind. */}}
    {{- $_ := merge $metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
  {{- else if eq $object.kind "ClusterRoleBinding" }}
    {{- $wanted = or (ne $object.roleRef.name "cluster-admin") $values.rbac.clusterAdmin }}
    {{- range $object.subjects }}
      {{- $_ := set . "namespace" $namespace }}
    {{- end }}
    {{- /* The names that `espalier install -n` gives them. */}}
    {{- if ne $namespace "espalier" }}
      {{- $_ := set $metadata "name" (printf "%s-%s" $metadata.name $namespace) }}
    {{- end }}
  {{- else if eq $object.kind "NetworkPolicy" }}
    {{- $wanted = $values.networkPolicy.enabled }}
  {{- else if eq $object.kind "ServiceAccount" }}
    {{- include "espalier.add" (list $metadata "annotations" $values.serviceAccount.annotations) }}
  {{- else if eq $object.kind "Deployment" }}
    {{- include "espalier.configure" (list $object $values) }}
  {{- end }}

  {{- if $wanted }}
---
{{ toYaml $object }}
  {{- end }}
{{- end }}
