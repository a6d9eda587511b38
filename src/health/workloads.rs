//! Verdicts on the built-in kinds that run Pods.

use super::object::{Object, detail};
use super::pauses::part_way;
use super::{degraded, failed, healthy, progressing, stalled, suspended};
use crate::model::{Health, Verdict};

/// Progressing, if the count at `path` is below `wanted`.
fn short_of(object: Object, path: &str, wanted: i64, what: &str) -> Option<Verdict> {
    let count = object.count(path);
    (count < wanted).then(|| progressing(format!("{count} of {wanted} {what}")))
}

fn surplus(object: Object, wanted: i64) -> Option<Verdict> {
    let extra = object.count("status.replicas").saturating_sub(wanted);
    (extra > 0).then(|| progressing(format!("waiting for {extra} old replicas to stop")))
}

fn cannot_create_pods(object: Object) -> Option<Verdict> {
    object.condition_is("ReplicaFailure", true).map(|condition| degraded(condition.to_string()))
}

pub fn deployment(object: Object) -> Verdict {
    let wanted = object.replicas();
    let unfinished = short_of(object, "status.updatedReplicas", wanted, "replicas are updated")
        .or_else(|| surplus(object, wanted))
        .or_else(|| short_of(object, "status.availableReplicas", wanted, "replicas are available"));
    // The controller leaves this condition as it is while it scales or is paused, even once every replica is up.
    let timed_out =
        object.condition("Progressing").filter(|it| it.reason == "ProgressDeadlineExceeded" && unfinished.is_some());
    let verdict = (object.unobserved())
        .or_else(|| timed_out.map(|it| stalled(format!("{}{}", it.reason, detail(it.message)), Some(it))))
        .or_else(|| cannot_create_pods(object))
        .or(unfinished)
        .unwrap_or_else(|| healthy(format!("{wanted} of {wanted} replicas are available")));
    match (object.is_set("spec.paused"), verdict.health) {
        (true, Health::Healthy) => suspended("the rollout is complete, and further ones are paused"),
        (true, Health::Progressing) => part_way("`kubectl rollout resume` continues it", &verdict.reason),
        _ => verdict,
    }
}

pub fn stateful_set(object: Object) -> Verdict {
    let wanted = object.replicas();
    // A partition holds the lower ordinals back, and OnDelete holds all of them.
    let to_update = match object.text("spec.updateStrategy.type") {
        "OnDelete" => 0,
        _ => wanted.saturating_sub(object.count("spec.updateStrategy.rollingUpdate.partition")),
    };
    let revision = object.text("status.updateRevision");
    let is_switching = to_update == wanted && wanted > 0 && revision != object.text("status.currentRevision");
    let to_be_available = if object.count("spec.minReadySeconds") > 0 { wanted } else { 0 };
    (object.unobserved())
        .or_else(|| short_of(object, "status.updatedReplicas", to_update, "replicas are updated"))
        .or_else(|| short_of(object, "status.readyReplicas", wanted, "replicas are ready"))
        .or_else(|| short_of(object, "status.availableReplicas", to_be_available, "replicas are available"))
        .or_else(|| surplus(object, wanted))
        .or_else(|| is_switching.then(|| progressing(format!("rolling out revision {revision}"))))
        .unwrap_or_else(|| healthy(format!("{wanted} of {wanted} replicas are ready")))
}

pub fn daemon_set(object: Object) -> Verdict {
    let wanted = object.count("status.desiredNumberScheduled");
    let to_update = if object.text("spec.updateStrategy.type") == "OnDelete" { 0 } else { wanted };
    (object.unobserved())
        .or_else(|| short_of(object, "status.updatedNumberScheduled", to_update, "Pods are updated"))
        .or_else(|| short_of(object, "status.numberAvailable", wanted, "Pods are available"))
        .unwrap_or_else(|| healthy(format!("{wanted} of {wanted} Pods are available")))
}

pub fn replica_set(object: Object) -> Verdict {
    let wanted = object.replicas();
    (object.unobserved())
        .or_else(|| cannot_create_pods(object))
        .or_else(|| short_of(object, "status.availableReplicas", wanted, "replicas are available"))
        .or_else(|| surplus(object, wanted))
        .unwrap_or_else(|| healthy(format!("{wanted} of {wanted} replicas are available")))
}

pub fn job(object: Object) -> Verdict {
    // FailureTarget is set as soon as the outcome is certain, before the last Pod has stopped.
    if let Some(condition) = object.condition_is("Failed", true).or(object.condition_is("FailureTarget", true)) {
        failed(condition.to_string())
    } else if object.condition_is("Complete", true).is_some() {
        healthy("the Job is complete")
    } else {
        let [active, succeeded, failed] =
            ["status.active", "status.succeeded", "status.failed"].map(|it| object.count(it));
        let counts = format!("the Job is not complete: {active} Pods active, {succeeded} succeeded, {failed} failed");
        let has_started = !object.text("status.startTime").is_empty() || [active, succeeded, failed] != [0; 3];
        // Kueue keeps a Job suspended until there is room for it.
        let is_queued = !object.get("metadata.labels")["kueue.x-k8s.io/queue-name"].is_null();
        match object.is_set("spec.suspend") {
            true if has_started => part_way("spec.suspend is true", &counts),
            true if is_queued => progressing("the Job waits in its queue"),
            true => suspended("the Job is suspended"),
            false => progressing(counts),
        }
    }
}

/// A failed run is reported but stays healthy, or it would fail the commit that fixes it until the next run.
pub fn cron_job(object: Object) -> Verdict {
    let started = object.text("status.lastScheduleTime");
    if object.is_set("spec.suspend") {
        suspended("the CronJob is suspended")
    } else if object.items("status.active").next().is_none() && started > object.text("status.lastSuccessfulTime") {
        healthy(format!("scheduled, but the run of {started} did not succeed"))
    } else {
        healthy("scheduled")
    }
}
