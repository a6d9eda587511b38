//! Readiness as Flux judges it, by kstatus, wherever the built-in rules ask for more.

use super::object::Object;
use super::{healthy, progressing, stalled, suspended};
use crate::model::{GroupKind, Verdict};

/// Returns `None` where the built-in rule passes whatever Flux passes.
pub fn verdict(object: Object, kind: &GroupKind) -> Option<Verdict> {
    match (kind.group.as_str(), kind.kind.as_str()) {
        // helm-controller does not wait for these.
        ("apps", "Deployment") => object.is_set("spec.paused").then(|| suspended("its rollout is paused")),
        ("apps", "StatefulSet") => (object.text("spec.updateStrategy.type") == "OnDelete")
            .then(|| object.stale().unwrap_or_else(|| healthy("its Pods are updated only when they are deleted"))),
        ("", "Pod") => match object.text("status.phase") {
            "Failed" => Some(healthy("the Pod has failed, and Flux asks only that it has ended")),
            "Running" => object.condition_is("Ready", true).map(|_| healthy("the Pod is ready")),
            _ => None,
        },
        ("apps", "DaemonSet" | "ReplicaSet")
        | ("batch", "Job" | "CronJob")
        | ("", "PersistentVolumeClaim")
        | ("apiextensions.k8s.io", "CustomResourceDefinition") => None,
        _ => Some(by_conditions(object)),
    }
}

fn by_conditions(object: Object) -> Verdict {
    let holds = |name| object.condition_is(name, true);
    let ready = object.condition("Ready");
    (object.stale())
        .or_else(|| holds("Stalled").map(|it| stalled(it.to_string(), Some(it))))
        .or_else(|| {
            holds("Reconciling").or(ready.filter(|it| it.status != Some(true))).map(|it| progressing(it.to_string()))
        })
        .unwrap_or_else(|| {
            ready.map_or_else(|| healthy("it exists, and Flux asks for no more"), |it| healthy(it.to_string()))
        })
}
