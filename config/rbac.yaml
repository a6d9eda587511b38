# What the agent needs for itself. With this alone it serves Syncs that act as a ServiceAccount.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: espalier
rules:
  # Watches for drift, and the Secrets and ConfigMaps that Syncs refer to.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps, namespaces]
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  # Finalizers and status.
  - apiGroups: [espalier.dev]
    resources: [syncs, syncs/status, syncsets, syncsets/status]
    verbs: [get, patch]
  - apiGroups: [resources.gardener.cloud]
    resources: [managedresources, managedresources/status]
    verbs: [get, patch]
  # Ledgers, write locks and membership.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, update, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
  # The console asks who a user is and what they may do, and reads logs for those who may.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: espalier
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: espalier}
subjects:
  - {kind: ServiceAccount, name: espalier, namespace: espalier}
---
# What ManagedResources, and Syncs in the agent's namespace that name no account, may deploy.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: espalier-deployer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
  - {kind: ServiceAccount, name: espalier, namespace: espalier}
---
# Those who may edit a namespace can already act as its ServiceAccounts, so a Sync gives them no more.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: espalier-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [espalier.dev]
    resources: [syncs, syncsets]
    verbs: [create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: espalier-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [espalier.dev]
    resources: [syncs, syncsets]
    verbs: [get, list, watch]
---
# For the console. Bind these in a Sync's namespace, and `view` where its objects run.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: espalier-viewer
rules:
  - apiGroups: [espalier.dev]
    resources: [syncs]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: espalier-operator
rules:
  - apiGroups: [espalier.dev]
    resources: [syncs]
    verbs: [get, reconcile, suspend, rollback, promote, approve]
