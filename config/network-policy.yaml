# /metrics has no login, and names every tenant's Syncs. Probes come from the node, which is always let in.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: espalier
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: espalier
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              espalier.dev/monitor: "true"
    # For --webhook-listen, once a container port has this name.
    - ports:
        - {port: webhook, protocol: TCP}
