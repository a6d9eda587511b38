//! Operators whose status must be compared with their spec, or read in an order of its own.

use super::object::{NO_STATUS, Object, detail};
use super::pauses::{part_way, unless_part_way};
use super::{conventions, degraded, failed, healthy, progressing, suspended};
use crate::api::status::{AWAITS_REQUEST, DIFFERS, HELD, READY};
use crate::model::report::{Mark, Synopsis};
use crate::model::{GroupKind, Verdict};

pub fn rule(kind: &GroupKind) -> Option<fn(Object) -> Verdict> {
    Some(match (kind.group.as_str(), kind.kind.as_str()) {
        ("argoproj.io", "Rollout") => argo_rollout,
        ("postgresql.cnpg.io", "Cluster") => postgres_cluster,
        ("external-secrets.io", "ExternalSecret" | "PushSecret") => external_secret,
        ("operator.kyma-project.io", "BtpOperator") => btp_operator,
        ("operator.dapr.io", "DaprInstance") => dapr_instance,
        ("apps.kubeblocks.io", "Configuration") => kubeblocks_configuration,
        ("resources.gardener.cloud", "ManagedResource") => managed_resource,
        ("espalier.dev", "Sync" | "SyncSet") => sync,
        ("flowercore.io", "MySqlInstanceCrd") => mysql_instance,
        _ => return None,
    })
}

/// Progressing, unless the condition is True.
fn awaiting(object: Object, name: &str) -> Option<Verdict> {
    match object.condition(name) {
        Some(condition) => (condition.status != Some(true)).then(|| progressing(condition.to_string())),
        None => Some(progressing(format!("waiting for the condition {name}"))),
    }
}

/// The phase sums a Rollout up, once the controller has seen its spec and that of the workload which it refers to.
fn argo_rollout(object: Object) -> Verdict {
    let workload = object.annotation("rollout.argoproj.io/workload-generation").and_then(|it| it.parse().ok());
    let generations: Option<(i64, _)> = workload.zip(object.number("status.workloadObservedGeneration"));
    if object.get("spec.workloadRef").is_object() && generations.is_some_and(|(now, seen)| now != seen) {
        return progressing("waiting for its controller to observe the workload that it refers to");
    }
    if let Some(stale) = if object.has_status() { object.stale() } else { object.unobserved() } {
        return stale;
    }
    let phase = object.text("status.phase");
    let wanted = object.replicas();
    let said = format!("phase is {phase}{}", detail(object.text("status.message")));
    let updated = object.count("status.updatedReplicas");
    let is_promoted = object.text("status.stableRS") == object.text("status.currentPodHash");
    match (phase, object.items("status.pauseConditions").next()) {
        ("Degraded", _) => degraded(said),
        (_, Some(pause)) => part_way(pause.text("reason"), "the new revision is not promoted"),
        _ if object.is_set("status.controllerPause") => progressing("waiting for the rollout to resume"),
        _ if phase == "Paused" || object.is_set("spec.paused") => match is_promoted && updated >= wanted {
            true => suspended("the rollout is complete, and further ones are paused"),
            false => part_way("it is paused", &format!("{updated} of {wanted} replicas are updated, and not promoted")),
        },
        ("Healthy", None) => healthy(said),
        // Releases before 1.0 write no phase.
        ("", None) => Verdict { awaits_status: false, ..unless_part_way(object, conventions::verdict(object)) },
        _ => progressing(said),
    }
}

/// CloudNativePG's phase is a sentence. Its conditions are False all through an ordinary creation, and a failed backup
/// is no fault of the cluster. There is no generation, so only the instances show that an edit is not carried out.
fn postgres_cluster(object: Object) -> Verdict {
    const FAULTS: &[&str] = &["unrecoverable", "cannot", "unable", "invalid", "failing"];
    if object.annotation("cnpg.io/reconciliationLoop") == Some("disabled") {
        return suspended("cnpg.io/reconciliationLoop is disabled");
    }
    let phase = object.text("status.phase");
    let said = format!("{phase}{}", detail(object.text("status.phaseReason")));
    let ready = object.count("status.readyInstances");
    let wanted = object.count("spec.instances");
    let hibernation = object.condition("cnpg.io/hibernation");
    let is_to_hibernate = object.annotation("cnpg.io/hibernation") == Some("on");
    match hibernation {
        Some(it) if it.status == Some(true) && is_to_hibernate => suspended(it.to_string()),
        _ if FAULTS.iter().any(|word| phase.to_ascii_lowercase().contains(word)) => degraded(said),
        Some(it) => progressing(it.to_string()),
        None if is_to_hibernate => progressing("waiting for the cluster to hibernate"),
        None if phase.is_empty() => progressing(NO_STATUS),
        None if phase != "Cluster in healthy state" => progressing(said),
        None if ready != wanted => progressing(format!("{ready} instances are ready, and {wanted} are wanted")),
        None => healthy(said),
    }
}

/// `syncedResourceVersion` begins with the generation that was last synced, so it lags after a failure too.
fn external_secret(object: Object) -> Verdict {
    let verdict = Verdict { awaits_status: false, ..conventions::verdict(object) };
    let interval = object.text("spec.refreshInterval");
    let is_synced_once = object.text("kind") == "ExternalSecret"
        && match object.text("spec.refreshPolicy") {
            "CreatedOnce" => true,
            "OnChange" => false,
            _ => !interval.is_empty() && !interval.contains(|it| matches!(it, '1'..='9')),
        };
    let synced = object.text("status.syncedResourceVersion").split_once('-').and_then(|(it, _)| it.parse().ok());
    let behind = synced.and_then(|generation| object.behind(generation));
    behind.filter(|_| verdict.is_settled() && !is_synced_once).unwrap_or(verdict)
}

/// `Ready=False` covers work and failure alike, so only the state tells them apart. Every failure is retried.
fn btp_operator(object: Object) -> Verdict {
    let state = object.text("status.state");
    let ready = object.condition("Ready");
    let reason = format!("state is {state}{}", ready.map(|it| format!("; {it}")).unwrap_or_default());
    match state {
        "" => progressing(NO_STATUS),
        "Ready" if ready.is_none_or(|it| it.status == Some(true)) => healthy(reason),
        "Error" | "Warning" => degraded(reason),
        _ => progressing(reason),
    }
}

/// The observed generation advances only on success, so failure is tested first.
fn dapr_instance(object: Object) -> Verdict {
    let refusal = object.condition_is("Reconciled", false);
    let has_failed = refusal.is_some_and(|it| matches!(it.reason, "Failure" | "UnsupportedConfiguration"));
    if has_failed || object.text("status.phase") == "Error" {
        return degraded(refusal.map_or("phase is Error".into(), |it| it.to_string()));
    }
    (object.unobserved())
        .or_else(|| awaiting(object, "Reconciled"))
        .or_else(|| awaiting(object, "Ready"))
        .unwrap_or_else(|| healthy("Ready and Reconciled are True"))
}

/// The controller writes no conditions and no generation. An entry's `updateRevision` is the generation at which that
/// entry last changed, so an old one does not mean that the entry is behind.
fn kubeblocks_configuration(object: Object) -> Verdict {
    let entries = || object.items("status.configurationStatus");
    let in_phase = |phases: &[&str]| entries().find(|entry| phases.contains(&entry.text("phase")));
    let describe =
        |entry: Object| format!("{} is {}{}", entry.text("name"), entry.text("phase"), detail(entry.text("message")));
    if let Some(entry) = in_phase(&["FailedAndPause"]) {
        // The failure of an earlier generation may be what this one repairs.
        let is_old = entry.number("updateRevision").and_then(|revision| object.behind(revision)).is_some();
        return if is_old { degraded(describe(entry)) } else { failed(describe(entry)) };
    }
    let mut names = object.items("spec.configItemDetails").map(|item| item.text("name"));
    let absent = names.find(|name| entries().all(|entry| entry.text("name") != *name));
    let message = object.text("status.message");
    (in_phase(&["FailedAndRetry", "MergeFailed"]).map(|entry| degraded(describe(entry))))
        .or_else(|| (!message.is_empty()).then(|| degraded(message)))
        .or_else(|| absent.map(|name| progressing(format!("{name} has no status yet"))))
        .or_else(|| entries().find(|entry| entry.text("phase") != "Finished").map(|it| progressing(describe(it))))
        .or_else(|| (!object.has_status()).then(|| progressing(NO_STATUS)))
        .unwrap_or_else(|| healthy("every entry is Finished"))
}

/// `ResourcesHealthy=False` also occurs in an ordinary rollout, so it is never final.
fn managed_resource(object: Object) -> Verdict {
    let fault = |name| object.condition_is(name, false).map(|it| degraded(it.to_string()));
    let rollout = object.condition("ResourcesProgressing").filter(|it| it.status != Some(false));
    (object.stale())
        .or_else(|| fault("ResourcesApplied"))
        .or_else(|| fault("ResourcesHealthy"))
        .or_else(|| object.unobserved())
        .or_else(|| awaiting(object, "ResourcesApplied"))
        .or_else(|| awaiting(object, "ResourcesHealthy"))
        .or_else(|| rollout.map(|it| progressing(it.to_string())))
        .unwrap_or_else(|| healthy("its resources are applied and healthy"))
}

/// `Ready` sums a Sync up. The conventions would read its messages too, which quote names and what people have typed.
fn sync(object: Object) -> Verdict {
    let by_ready = || match object.condition(READY) {
        // No agent may be serving its class.
        None => Verdict { awaits_status: true, ..progressing(NO_STATUS) },
        Some(ready) => match ready.status {
            Some(true) => healthy(ready.to_string()),
            Some(false) if ![HELD, DIFFERS, AWAITS_REQUEST].contains(&ready.reason) => degraded(ready.to_string()),
            _ => progressing(ready.to_string()),
        },
    };
    // `espalier suspend` leaves the spec as it is.
    let by_hand =
        || Synopsis::is_marked(object.text("status.state"), Mark::Suspended).then(|| suspended("it is suspended"));
    conventions::paused(object).or_else(|| object.stale()).or_else(by_hand).unwrap_or_else(by_ready)
}

/// There is no generation: the status is current once `lastAction` has caught up with `spec.action`.
fn mysql_instance(object: Object) -> Verdict {
    let action = object.text("spec.action");
    let message = detail(object.text("status.message"));
    let last = object.text("status.lastAction");
    let retries = object.count("status.retryCount");
    if !action.is_empty() && action != last {
        return progressing(format!("waiting for the action {action} to be dispatched"));
    }
    match (object.text("status.lastActionStatus"), object.condition_is("Degraded", true)) {
        ("Failed", _) => degraded(format!("the action {last} failed{message}")),
        (_, Some(condition)) => degraded(condition.to_string()),
        _ if retries > 0 && !object.text("status.nextRetryAt").is_empty() => {
            progressing(format!("the action {last} is at retry {retries}{message}"))
        }
        ("" | "Completed", _) if object.is_set("status.ready") => healthy("the instance is ready"),
        ("" | "Completed", _) => progressing(format!("the instance is not ready{message}")),
        (state, _) => progressing(format!("the action {last} is {state}{message}")),
    }
}
