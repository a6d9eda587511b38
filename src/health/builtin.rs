//! Which kinds Kubernetes itself serves, and verdicts on those that run no Pods.

use super::object::{Condition, NO_STATUS, Object, detail};
use super::{StorageClasses, claims, degraded, healthy, pods, progressing, workloads};
use crate::model::{GroupKind, Verdict};
use serde_json::Value;

/// Listed in full, because custom resources use `*.k8s.io` too.
const GROUPS: &[&str] = &[
    "",
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "apps",
    "autoscaling",
    "batch",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "extensions",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

pub fn is_builtin(kind: &GroupKind) -> bool {
    GROUPS.contains(&kind.group.as_str())
}

/// `None` for a kind whose status, if it has one, says nothing about health.
pub fn rule(kind: &GroupKind) -> Option<fn(Object) -> Verdict> {
    Some(match (kind.group.as_str(), kind.kind.as_str()) {
        ("apps" | "extensions", "Deployment") => workloads::deployment,
        ("apps", "StatefulSet") => workloads::stateful_set,
        ("apps" | "extensions", "DaemonSet") => workloads::daemon_set,
        ("apps" | "extensions", "ReplicaSet") | ("", "ReplicationController") => workloads::replica_set,
        ("batch", "Job") => workloads::job,
        ("batch", "CronJob") => workloads::cron_job,
        ("", "Pod") => pods::pod,
        ("", "Service") => service,
        ("networking.k8s.io" | "extensions", "Ingress") => address,
        ("", "PersistentVolumeClaim") => |claim| claims::claim(claim, &StorageClasses::Unread),
        ("", "PersistentVolume") => volume,
        ("autoscaling", "HorizontalPodAutoscaler") => autoscaler,
        ("policy", "PodDisruptionBudget") => disruption_budget,
        ("apiextensions.k8s.io", "CustomResourceDefinition") => definition,
        ("apiregistration.k8s.io", "APIService") => api_service,
        _ => return None,
    })
}

pub fn is_load_balancer(service: Object) -> bool {
    service.text("spec.type") == "LoadBalancer"
}

fn service(object: Object) -> Verdict {
    if is_load_balancer(object) { address(object) } else { healthy("exists") }
}

fn address(object: Object) -> Verdict {
    match object.items("status.loadBalancer.ingress").next() {
        Some(_) => healthy("it has an address"),
        None => progressing("waiting for a load balancer to give it an address"),
    }
}

fn volume(object: Object) -> Verdict {
    match object.text("status.phase") {
        "Failed" => degraded(format!("the volume has failed{}", detail(object.text("status.message")))),
        "" | "Pending" => progressing("the volume is not available yet"),
        phase => healthy(format!("the volume is {phase}")),
    }
}

fn autoscaler(object: Object) -> Verdict {
    // autoscaling/v1 has no field for conditions.
    let annotated = object.annotation("autoscaling.alpha.kubernetes.io/conditions");
    let annotated: Vec<Value> = annotated.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let conditions: Vec<_> = object.conditions().chain(annotated.iter().map(Object).map(Condition::new)).collect();
    let is_fault = |it: &&Condition| it.reason.starts_with("Failed") || it.reason.starts_with("Invalid");
    let is_working = |it: &&Condition| matches!(it.name, "AbleToScale" | "ScalingLimited") && it.status == Some(true);
    (object.stale())
        .or_else(|| conditions.iter().find(is_fault).map(|it| degraded(it.to_string())))
        .or_else(|| conditions.iter().find(is_working).map(|it| healthy(it.to_string())))
        .unwrap_or_else(|| progressing("waiting for the autoscaler to read its target"))
}

fn disruption_budget(object: Object) -> Verdict {
    let current = object.count("status.currentHealthy");
    let desired = object.count("status.desiredHealthy");
    let counts = format!("{current} Pods are healthy, and the budget asks for {desired}");
    let broken = object.condition_is("DisruptionAllowed", false).filter(|it| it.reason == "SyncFailed");
    // A budget over fewer Pods than it asks for can never be met, and that is no fault of a rollout.
    let can_be_met = object.number("status.expectedPods").is_none_or(|expected| expected >= desired);
    (object.unobserved())
        .or_else(|| broken.map(|it| degraded(it.to_string())))
        .unwrap_or_else(|| if current < desired && can_be_met { degraded(counts) } else { healthy(counts) })
}

fn definition(object: Object) -> Verdict {
    let fault = object.condition_is("NamesAccepted", false).or(object.condition_is("NonStructuralSchema", true));
    (object.condition_is("Terminating", true).map(|it| progressing(it.to_string())))
        .or_else(|| fault.map(|it| degraded(it.to_string())))
        .or_else(|| object.condition_is("Established", true).map(|_| healthy("the kind is served")))
        .unwrap_or_else(|| progressing("waiting for the kind to be established"))
}

fn api_service(object: Object) -> Verdict {
    match object.condition("Available") {
        Some(condition) if condition.status == Some(true) => healthy("the API is available"),
        Some(condition) => progressing(condition.to_string()),
        None => progressing(NO_STATUS),
    }
}
