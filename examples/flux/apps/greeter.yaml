apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: greeter
  namespace: greetings
spec:
  interval: 10m
  chart:
    spec:
      sourceRef: {kind: GitRepository, name: flux-system, namespace: flux-system}
      chart: ./examples/flux/charts/greeter
  values:
    greeting: Hello from ${city}
