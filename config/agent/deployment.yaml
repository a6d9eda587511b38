apiVersion: v1
kind: ServiceAccount
metadata:
  name: espalier
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: espalier
  labels:
    app.kubernetes.io/name: espalier
# No replicas here, so that `kubectl scale` outlasts the next apply.
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: espalier
  template:
    metadata:
      labels:
        app.kubernetes.io/name: espalier
    spec:
      serviceAccountName: espalier
      # A Service named espalier would set ESPALIER_* variables, which stand in for flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: espalier
          # No image is published: make one with `cargo lab release`, and name it here or with --image.
          image: espalier:0.1.0
          args:
            - sync
            - --from-cluster
            - --listen=0.0.0.0:8080
            - --cache-dir=/var/cache/espalier
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: cache, mountPath: /var/cache/espalier}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: cache
          emptyDir: {}
        # In memory, since renderers are handed decrypted files here.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 512Mi}
