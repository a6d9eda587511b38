apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: apps
  namespace: greetings
spec:
  interval: 10m
  # `flux bootstrap` makes this source. For espalier it is the root's own.
  sourceRef: {kind: GitRepository, name: flux-system, namespace: flux-system}
  path: ./examples/flux/apps
  prune: true
  postBuild:
    substitute:
      environment: prod
    substituteFrom:
      - {kind: ConfigMap, name: settings}
