//! Which changes require recreating an object. The server reports that only while the object still exists.

use super::Desired;
use super::kinds::{ADMISSION, RBAC};
use crate::model::ObjectId;
use serde_json::Value;

/// Immutable fields that people commonly change, by group and kind.
const IMMUTABLE_FIELDS: [(&str, &str, &[&str]); 12] = [
    ("", "PersistentVolumeClaim", &["/spec/accessModes", "/spec/storageClassName", "/spec/volumeMode"]),
    ("", "Secret", &["/type"]),
    ("", "Service", &["/spec/clusterIP", "/spec/loadBalancerClass"]),
    ("apps", "DaemonSet", &["/spec/selector"]),
    ("apps", "Deployment", &["/spec/selector"]),
    ("apps", "ReplicaSet", &["/spec/selector"]),
    (
        "apps",
        "StatefulSet",
        &["/spec/podManagementPolicy", "/spec/selector", "/spec/serviceName", "/spec/volumeClaimTemplates"],
    ),
    ("networking.k8s.io", "IngressClass", &["/spec/controller"]),
    (RBAC, "ClusterRoleBinding", &["/roleRef"]),
    (RBAC, "RoleBinding", &["/roleRef"]),
    ("scheduling.k8s.io", "PriorityClass", &["/value"]),
    ("storage.k8s.io", "StorageClass", &["/parameters", "/provisioner", "/reclaimPolicy", "/volumeBindingMode"]),
];

/// Kinds that accept any update. Most of them guard or grant something, and so should not be missing even briefly.
const MUTABLE: [(&str, &[&str]); 7] = [
    ("", &["ConfigMap", "Endpoints", "LimitRange", "Namespace", "ServiceAccount"]),
    (
        ADMISSION,
        &[
            "MutatingWebhookConfiguration",
            "ValidatingAdmissionPolicy",
            "ValidatingAdmissionPolicyBinding",
            "ValidatingWebhookConfiguration",
        ],
    ),
    ("autoscaling", &["HorizontalPodAutoscaler"]),
    ("batch", &["CronJob"]),
    ("networking.k8s.io", &["Ingress", "NetworkPolicy"]),
    ("policy", &["PodDisruptionBudget"]),
    (RBAC, &["ClusterRole", "Role"]),
];

/// Whether nearly every change to the object requires recreating it.
fn is_immutable(want: &Desired) -> bool {
    let id = &want.id;
    let has_data = id.is_secret() || id.is("", "ConfigMap");
    id.is("batch", "Job") || id.is("", "Pod") || has_data && want.value()["immutable"] == true
}

/// Whether a change could require recreation, as for any custom resource. `applied` is the manifest, if known.
pub fn may_need_deletion(id: &ObjectId, applied: Option<&Desired>) -> bool {
    let is_mutable = MUTABLE.iter().any(|(group, kinds)| kinds.iter().any(|kind| id.is(group, kind)));
    !is_mutable || applied.is_some_and(is_immutable)
}

/// Whether the change from `applied` to `newer` is known to require recreation.
pub fn needs_deletion(applied: Option<&Desired>, newer: &Desired) -> bool {
    let fields = IMMUTABLE_FIELDS.iter().find(|(group, kind, _)| newer.id.is(group, kind));
    let changes_one = |(applied, (.., pointers)): (&Desired, &(_, _, &[&str]))| {
        let before = applied.value();
        let after = newer.value();
        pointers.iter().any(|pointer| differs(before.pointer(pointer), after.pointer(pointer)))
    };
    is_immutable(newer) || applied.zip(fields).is_some_and(changes_one)
}

/// A field in only one manifest does not count, as it may be a default or an allocated value, unless it is `"None"`.
fn differs(before: Option<&Value>, after: Option<&Value>) -> bool {
    match (before, after) {
        (Some(before), Some(after)) => before != after,
        _ => before.or(after).is_some_and(|value| value == "None"),
    }
}
