image:
  repository: $REPOSITORY
  tag: $TAG
  # Such as sha256:…. It wins over the tag.
  digest: ""
  # Empty for Kubernetes' default.
  pullPolicy: ""
# Such as [{name: registry}].
imagePullSecrets: []

# Every replica takes a share of the Syncs. With null there is one, and `kubectl scale` outlasts an upgrade.
replicas: null
resources: $RESOURCES

# Also serve Gardener's ManagedResources in these namespaces, or ["*"] for all. This adds their CRD.
managedResources: []

crds:
  # Turn this off where something else owns them, such as gardener-resource-manager.
  install: true
rbac:
  # Without it, only Syncs that name a ServiceAccount can deploy, until you bind a narrower role.
  clusterAdmin: true
networkPolicy:
  # Admits the agent's namespace, namespaces labelled espalier.dev/monitor=true, and anyone to a port named webhook.
  enabled: true
serviceAccount:
  annotations: {}

# Each of these is added to what the container or the Pod has.
extraArgs: []
extraEnv: []
extraPorts: []
extraVolumes: []
extraVolumeMounts: []

podAnnotations: {}
podLabels: {}
# Where the platform chooses the user, set runAsUser, runAsGroup and fsGroup to null.
podSecurityContext: $POD_SECURITY_CONTEXT

nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""
