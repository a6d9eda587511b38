# Copy this folder into a Git repository, and name your kubectl contexts in clusters/. Then, in this folder:
#   espalier render --config espalier.yaml
#   espalier sync --once --config espalier.yaml
apiVersion: espalier.dev/v1alpha1
kind: SyncSet
metadata:
  name: fleet
  namespace: espalier
spec:
  source:
    dir: .
  forEach:
    - files: clusters/*.yaml
    - folders: apps/*
  template:
    metadata:
      name: ${folderName}-${cluster}
    spec:
      source:
        path: ${folder}/${env}
      cluster:
        context: ${cluster}
      defaultNamespace: ${folderName}
      createNamespace: true
      substitute:
        vars:
          cluster: ${cluster}
  stages:
    - match: {env: staging}
      soak: 30m
    - match: {env: prod}
      approve: true
      maxParallel: 1
