replicas: 2
image:
  repository: registry.example/web
  tag: ""
  pullSecrets: []
ports:
  http: 8000
  metrics: 9000
settings:
  logLevel: info
  requestTimeout: 30s
  publicName: "{{ .Release.Name }}.example.com"
secrets: {}
env: {}
extraLabels: {}
podAnnotations: {}
resources:
  limits: {memory: 512Mi}
  requests: {cpu: 100m, memory: 128Mi}
probes:
  readiness: {path: /ready, periodSeconds: 5}
  liveness: {path: /live, periodSeconds: 20}
security:
  pod: {runAsNonRoot: true, runAsUser: 10001}
  container:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
placement:
  spreadOver: [topology.kubernetes.io/zone]
  nodeSelector: {}
  tolerations: []
account:
  annotations: {}
  rules: []
ingress:
  hosts: []
  className: public
  tlsSecret: ""
autoscaling:
  maxReplicas: 0
  utilization: {cpu: 70}
disruption:
  maxUnavailable: 0
network:
  allowFrom: []
storage:
  size: ""
  className: ""
  mountPath: /var/lib/web
monitoring:
  interval: ""
tasks: {}
