# `cargo lab release` packs this chart. It fills in the words that begin with a dollar sign, here and in values.yaml.
apiVersion: v2
name: espalier
description: A GitOps agent that keeps a Kubernetes cluster equal to a Git repository
version: $VERSION
appVersion: $VERSION
kubeVersion: ">=1.30.0-0"
