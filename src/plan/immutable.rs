//! Which changes require recreating an object. The server reports that only while the object still exists.

use super::fields::parts;
use super::kinds::{ADMISSION, RBAC};
use super::{Desired, diff};
use crate::model::{ApiResource, ObjectId};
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
fn is_immutable(desired: &Desired) -> bool {
    let id = &desired.id;
    let has_data = id.is_secret() || id.is("", "ConfigMap");
    id.is("batch", "Job") || id.is("", "Pod") || has_data && desired.value()["immutable"] == true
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

/// The JSON pointers to what changed between two manifests, apart from their metadata.
pub fn changes(applied: &Desired, newer: &Desired) -> Vec<String> {
    let mut pointers = diff::changed_fields(&applied.value(), &newer.value());
    pointers.retain(|pointer| !pointer.starts_with("/metadata/") && pointer != "/apiVersion");
    pointers
}

/// Whether the CRD has a transition rule, which compares a field with its old value, about the field at `pointer`.
pub fn has_transition_rule(crd: &Value, version: &str, pointer: &str) -> bool {
    let Some(served) = items(&crd["spec"]["versions"]).find(|it| it["name"] == version) else { return false };
    let mut schema = &served["schema"]["openAPIV3Schema"];
    for part in parts(pointer) {
        // A rule on a parent names the child that it is about, unless it compares the whole.
        let is_about = |rule: &str| rule.contains("oldSelf") && (!rule.contains("oldSelf.") || rule.contains(&*part));
        if items(&schema["x-kubernetes-validations"]).filter_map(|it| it["rule"].as_str()).any(is_about) {
            return true;
        }
        let child = [&schema["properties"][&part], &schema["items"], &schema["additionalProperties"]];
        schema = child.into_iter().find(|it| it.is_object()).unwrap_or(&Value::Null);
    }
    schema.to_string().contains("oldSelf")
}

/// Whether the ValidatingWebhookConfiguration names the group of `resource`, as an operator's does, and sees its updates.
pub fn validates_updates(configuration: &Value, resource: &ApiResource) -> bool {
    let has = |list: &Value, wanted: &str| items(list).any(|it| it == wanted || it == "*" || it == "*/*");
    items(&configuration["webhooks"]).flat_map(|webhook| items(&webhook["rules"])).any(|rule| {
        items(&rule["apiGroups"]).any(|group| group == &resource.group)
            && has(&rule["resources"], &resource.plural)
            && has(&rule["operations"], "UPDATE")
    })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A field in only one manifest does not count, as it may be a default or an allocated value, unless it is `"None"`.
fn differs(before: Option<&Value>, after: Option<&Value>) -> bool {
    match (before, after) {
        (Some(before), Some(after)) => before != after,
        _ => before.or(after).is_some_and(|value| value == "None"),
    }
}
