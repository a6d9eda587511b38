//! Runs a repair, and reports drift to the log, the status, the adapter and the cluster's Events.

use super::ledger;
use super::services::{Worker, spawn_catching_panics};
use crate::api::sync::Apply;
use crate::cluster::Event as ClusterEvent;
use crate::daemon::adapter::SyncEvent;
use crate::daemon::handle::Handle;
use crate::daemon::machine::{DriftNotice, Event, Machine, Priority, Request};
use crate::engine::{self, Drift, RepairOutcome, SyncContext, Unrepaired};
use crate::model::drift::Edit;
use crate::model::error::first_few;
use crate::model::owner::OwnerKind;
use crate::model::{ObjectId, Owner, SyncError};
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// The most Events for one repair. The log and the metrics have the rest.
const MAX_EVENTS: usize = 50;

pub async fn repair(
    handle: Arc<Handle>,
    ctx: Arc<SyncContext>,
    objects: Vec<ObjectId>,
    may_defer: bool,
    cancel: CancellationToken,
) -> Event {
    let (deferred, objects): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|id| may_defer && ctx.cache.may_be_deleted_for_replacement(id));
    if !deferred.is_empty() {
        let tried =
            ctx.cache.ledger().and_then(|stored| Some(stored.ledger.root.attempt.as_ref()?.revision.id.clone()));
        handle.send(Event::RepairDeferred { objects: deferred, tried });
    }
    let began = chrono::Utc::now();
    let own = SyncContext { cancel, progress: None, ..SyncContext::clone(&ctx) };
    let result = match objects.clone() {
        ids if ids.is_empty() => Ok(RepairOutcome::default()),
        ids => spawn_catching_panics(async move { engine::repair(&own, &ids).await.into_inner() }).await.flatten(),
    };
    let needs_pass = |it: &RepairOutcome| is_record_outdated(&ctx, &objects, it) || has_conflict(it);
    if result.as_ref().is_ok_and(needs_pass) && !handle.read(Machine::has_failed) {
        handle.send(Event::Requested(Request::new(Priority::Routine)));
    }
    Event::RepairEnded { objects, result, block: ledger::block(&ctx, began) }
}

/// Whether drift has begun or ended that is left unrepaired because `apply` is not `always`. Only a pass records it.
fn is_record_outdated(ctx: &SyncContext, objects: &[ObjectId], repaired: &RepairOutcome) -> bool {
    let Some(stored) = ctx.cache.ledger().filter(|_| ctx.policy.apply != Apply::Always) else { return false };
    objects.iter().filter(|id| !repaired.unfinished.contains(id)).any(|id| {
        let is_recorded = stored.ledger.root.undone.iter().any(|it| it.left && it.id == *id);
        is_recorded != repaired.drifts.iter().any(|drift| drift.id == *id)
    })
}

/// Only a pass shows a conflict in the status.
fn has_conflict(repaired: &RepairOutcome) -> bool {
    repaired.drifts.iter().any(|drift| matches!(drift.repaired, Err(Unrepaired::Claimed(_))))
}

pub fn report_unchecked(handle: &Handle, objects: &[ObjectId], error: &SyncError) {
    tracing::warn!(sync = %handle.owner, "cannot check {} for drift: {error}", first_few(objects, 3));
}

pub fn report(worker: &Worker, ctx: Arc<SyncContext>, notices: Vec<DriftNotice>) {
    let mut events = Vec::new();
    let mut news = Vec::new();
    for DriftNotice { drift, is_news, pause } in notices {
        worker.status.record_drift(&drift, is_news);
        if is_news {
            events.extend(log(&worker.handle.owner, &drift, pause));
            news.push(drift);
        }
    }
    if !news.is_empty() {
        worker.handle.announce(SyncEvent::Drifted(&news));
    }
    if !events.is_empty() && !ctx.policy.observe {
        tokio::spawn(async move {
            for event in events.iter().take(MAX_EVENTS) {
                ctx.target.post(event).await;
            }
        });
    }
}

/// Returns the Event to post. There is none while writes are withheld.
fn log(sync: &Owner, drift: &Drift, pause: Duration) -> Option<ClusterEvent> {
    let is_fight = !pause.is_zero();
    let (reason, message) = match &drift.repaired {
        Ok(()) if is_fight => (Some("DriftFight"), format!("{drift}; {}", fight_advice(drift, pause, sync.kind))),
        Ok(()) => (Some("DriftRepaired"), format!("{drift}; restored it from {}", drift.source)),
        Err(Unrepaired::Failed(problem)) => {
            (Some("DriftRepairFailed"), format!("{drift}; cannot repair it: {problem}"))
        }
        Err(why) => (None, format!("{drift}; not repaired: {why}")),
    };
    let object = &drift.id;
    let manager = drift.edits.last().and_then(|edit| edit.manager.as_deref());
    let is_warning = is_fight || drift.repaired.is_err();
    match is_warning {
        true => tracing::warn!(%sync, %object, manager, "drift: {message}"),
        false => tracing::info!(%sync, %object, manager, "drift: {message}"),
    }
    let namespace = if object.namespace.is_empty() { "default" } else { &object.namespace }.into();
    let about = object.clone();
    let api_version = drift.api_version.clone();
    let uid = drift.uid.clone();
    Some(ClusterEvent { about, api_version, uid, namespace, is_warning, reason: reason?, message })
}

/// The last editor is the rival.
fn fight_advice(drift: &Drift, pause: Duration, owner: OwnerKind) -> String {
    let Edit { manager, fields } = drift.edits.last().cloned().unwrap_or_default();
    let rival = manager.as_deref().unwrap_or("another writer");
    let remedy = match owner {
        OwnerKind::ManagedResource => "annotate its manifest with resources.gardener.cloud/ignore: \"true\"".into(),
        OwnerKind::Sync if fields.is_empty() => "annotate its manifest with espalier.dev/mode: ignore".into(),
        OwnerKind::Sync => {
            let ObjectId { kind, name, .. } = &drift.id;
            let paths = serde_json::json!(fields);
            format!("add to the Sync ignoreFields: [{{kind: {kind}, name: {name:?}, paths: {paths}}}]")
        }
    };
    let pause = humantime::format_duration(pause);
    format!("espalier is fighting {rival} over it, and backs off for {pause}; to end the fight, {remedy}")
}
