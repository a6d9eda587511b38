//! Carrying out deletions and releases, in the reverse of the order of writing.

use super::census::Census;
use super::notice::Announcer;
use super::operation::{AT_ONCE, MAX_CONFLICT_RETRIES, OperationContext, all};
use super::session::{LedgerSession, Stop};
use super::{Progress, inspection};
use crate::cluster::{Precondition, Write};
use crate::model::error::first_few;
use crate::model::owner::{MOVING_TO, SYNC_LABEL};
use crate::model::profile::{Annotations, Deletion};
use crate::model::{ApiError, ApiErrorKind, ApiResource, Code, Meta, ObjectId, Partial, Policy, SyncError};
use crate::plan::contents;
use crate::plan::directives::{Directive, Directives};
use crate::plan::guard::{self, Permit};
use crate::plan::order::{self, Node};
use crate::plan::prune::{self, PruneAction, PruneCandidate, PruneContext};
use chrono::Utc;
use serde_json::json;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

impl OperationContext<'_> {
    /// The only place where the engine deletes. Returns the object if it is still terminating.
    pub async fn delete(
        &self,
        resource: &ApiResource,
        id: &ObjectId,
        permit: &Permit,
        propagation: &str,
    ) -> Result<Option<Meta>, ApiError> {
        let read = Precondition { uid: permit.uid(), resource_version: permit.resource_version() };
        let lingering = self.cluster.delete(resource, &id.namespace, &id.name, read, propagation).await?;
        tracing::info!(sync = %self.ctx.policy.owner, "deleted {id}");
        Ok(lingering.map(|object| object.metadata))
    }
}

/// Deletes and releases in stages, up to the first failure. An operator gets `max_wait` to finalize its objects before
/// the next stage, which may delete the operator itself. Objects in `unawaited` count as gone once terminating.
pub async fn in_stages(
    op: &OperationContext<'_>,
    session: &mut LedgerSession,
    candidates: &mut [PruneCandidate],
    prune_context: &PruneContext<'_>,
    max_wait: Duration,
    unawaited: &HashSet<ObjectId>,
) -> Result<(), Stop> {
    for stage in stages(op, candidates) {
        if candidates.iter().any(|candidate| candidate.problem().is_some()) {
            break;
        }
        let deletes = stage.iter().any(|&at| matches!(candidates[at].action, PruneAction::Delete(_)));
        if deletes && op.ctx.policy.profile.deletion == Deletion::Staged && lingers(candidates, &stage) {
            let gone = await_gone(op, candidates, guard::awaits_an_operator, max_wait);
            // A finalization goes on even if its ledger is deleted meanwhile, or the later stages would be orphaned.
            if op.ctx.is_finalizing { gone.await? } else { session.wait_unlocked(op, gone).await?? }
        }
        carry_out(op, candidates, &stage, prune_context).await?;
        stop_waiting_for(unawaited, candidates);
    }
    Ok(())
}

pub fn stop_waiting_for(objects: &HashSet<ObjectId>, candidates: &mut [PruneCandidate]) {
    for candidate in
        candidates.iter_mut().filter(|it| it.action == PruneAction::Terminating && objects.contains(&it.id))
    {
        candidate.action = PruneAction::Deleted;
    }
}

/// The candidates that need a write or are terminating, in stages.
fn stages(op: &OperationContext<'_>, candidates: &[PruneCandidate]) -> Vec<Vec<usize>> {
    let is_due = |candidate: &PruneCandidate| candidate.needs_write() || candidate.action == PruneAction::Terminating;
    let due: Vec<_> = (0..candidates.len()).filter(|&at| is_due(&candidates[at])).collect();
    let absent = Meta::default();
    let live = |at: usize| candidates[at].live.as_ref().unwrap_or(&absent);
    let needs: Vec<_> = due.iter().map(|&at| order::depends_on(live(at)).unwrap_or_default()).collect();
    let node = |(&at, depends_on): (&usize, _)| Node {
        id: &candidates[at].id,
        wave: order::wave(live(at)).unwrap_or(0),
        depends_on,
    };
    let (levels, _) = order::levels(&due.iter().zip(needs.iter().map(Vec::as_slice)).map(node).collect::<Vec<_>>());
    let mut stages = BTreeMap::<_, Vec<usize>>::new();
    for (&at, level) in due.iter().zip(levels) {
        let candidate = &candidates[at];
        // Releases come first, so that no kept object is still ours when its Namespace is checked.
        let is_deletion = !matches!(candidate.action, PruneAction::Release(_) | PruneAction::HandOver(_));
        let rank = order::rank(&candidate.id);
        let is_container = rank <= order::Rank::Definition;
        let is_last = Directives::of(live(at)).has(Directive::PruneLast);
        let place = match op.ctx.policy.profile.deletion {
            Deletion::AllAtOnce => (is_deletion, is_container, None),
            Deletion::Staged => (is_deletion, is_container, Some((is_last, Reverse(level), Reverse(rank)))),
        };
        stages.entry(place).or_default().push(at);
    }
    stages.into_values().collect()
}

/// Deletes or releases the objects of one stage. An object that changed since it was read is decided again.
pub async fn carry_out(
    op: &OperationContext<'_>,
    candidates: &mut [PruneCandidate],
    stage: &[usize],
    prune_context: &PruneContext<'_>,
) -> Result<(), SyncError> {
    op.check_cancelled("deletions")?;
    let before: &[PruneCandidate] = candidates;
    // Only the Namespaces that start together share a census, so that none is deleted on an older one.
    let census = &Census::of(stage.iter().take(AT_ONCE).map(|&at| &before[at].id));
    let settle = |at: usize| async move {
        let mut candidate = before[at].clone();
        if op.check_cancelled("").is_ok() {
            let was_due = candidate.needs_write();
            Box::pin(settle(op, &mut candidate, before, prune_context, census)).await;
            if let Some(report) = candidate.report(false).filter(|_| was_due) {
                op.ctx.tell(Progress::Done(&op.redact(report)));
            }
        }
        (at, candidate)
    };
    for (at, candidate) in op.with_grace("deletions", all(stage.to_vec(), settle)).await? {
        candidates[at] = candidate;
    }
    match stage.iter().any(|&at| candidates[at].needs_write()) {
        true => op.check_cancelled("deletions"),
        false => Ok(()),
    }
}

async fn settle(
    op: &OperationContext<'_>,
    candidate: &mut PruneCandidate,
    others: &[PruneCandidate],
    prune_context: &PruneContext<'_>,
    census: &Census,
) {
    // The contents of a Namespace or CRD can change without changing its resourceVersion.
    let mut is_stale = matches!(candidate.action, PruneAction::Delete(_)) && contents::has_contents(&candidate.id);
    let mut refusal = ApiError::new(ApiErrorKind::Conflict, "something else keeps changing it");
    for retries in 0..MAX_CONFLICT_RETRIES {
        if is_stale {
            let planned = candidate.action.clone();
            let seen = candidate.contents.take();
            candidate.live = None;
            let own = Census::default();
            inspection::inspect(op, candidate, prune_context, if retries == 0 { census } else { &own }).await;
            if let Some((contents, seen)) = candidate.contents.as_mut().zip(seen) {
                contents.remember_dependants(seen);
            }
            if candidate.action == PruneAction::Open {
                candidate.action = match (planned, prune::reconsider(candidate, others, prune_context)) {
                    // Reading again may cancel a deletion, but never turns a release into one.
                    (spared @ (PruneAction::Release(_) | PruneAction::HandOver(_)), PruneAction::Delete(_)) => spared,
                    (_, action) => action,
                };
            }
        }
        match attempt(op, candidate).await {
            Ok(action) => return candidate.action = action,
            Err(race) if matches!(race.why, ApiErrorKind::Conflict | ApiErrorKind::NotServed) => is_stale = true,
            Err(last) => {
                refusal = last;
                break;
            }
        }
    }
    let id = &candidate.id;
    let source = &candidate.entry.source;
    let verb = if matches!(candidate.action, PruneAction::Release(_) | PruneAction::HandOver(_)) {
        "release"
    } else {
        "delete"
    };
    candidate.action =
        PruneAction::Fail(SyncError::about(id, source, Code::Prune, format!("cannot {verb} it: {refusal}")));
}

async fn attempt(op: &OperationContext<'_>, candidate: &mut PruneCandidate) -> Result<PruneAction, ApiError> {
    let id = &candidate.id;
    let policy = &op.ctx.policy;
    let (Some(resource), Some(live)) = (&candidate.resource, &candidate.live) else {
        return Ok(candidate.action.clone());
    };
    let patch = async |metadata| {
        let patch = json!({"metadata": metadata});
        match op.cluster.write::<Partial>(resource, &id.namespace, &id.name, Write::MergePatch(&patch)).await {
            Err(refusal) if refusal.why != ApiErrorKind::NotFound => Err(refusal),
            _ => Ok(()),
        }
    };
    match &candidate.action {
        PruneAction::Release(reason) => {
            let marks = json!({policy.origin_key(): null, MOVING_TO: null, crate::plan::GARDENER_DESCRIPTION: null});
            patch(
                json!({"resourceVersion": live.resource_version, "labels": {SYNC_LABEL: null}, "annotations": marks}),
            )
            .await?;
            Ok(PruneAction::Left(reason.clone()))
        }
        PruneAction::HandOver(new_owner) => {
            patch(json!({"resourceVersion": live.resource_version, "annotations": {MOVING_TO: new_owner.to_string()}}))
                .await?;
            Ok(PruneAction::Keep(prune::moving_to(new_owner)))
        }
        PruneAction::Delete(permit) => {
            // The claims go first, since nothing would name them once their StatefulSet is gone.
            let claims = ApiResource::claims();
            for (claim, permit) in &candidate.claims {
                op.delete(&claims, claim, permit, "Background").await?;
            }
            let waits_for_pods =
                policy.profile.deletion == Deletion::AllAtOnce && matches!(id.group.as_str(), "apps" | "batch");
            let lingering =
                op.delete(resource, id, permit, if waits_for_pods { "Foreground" } else { "Background" }).await?;
            Ok(lingering.map_or(PruneAction::Deleted, |live| {
                candidate.live = Some(live);
                PruneAction::Terminating
            }))
        }
        PruneAction::Terminating if is_overdue(live, policy) => {
            patch(json!({"resourceVersion": live.resource_version, "finalizers": null})).await?;
            Ok(PruneAction::Terminating)
        }
        action => Ok(action.clone()),
    }
}

/// Whether Gardener's `finalize-deletion-after` time has passed, so that the finalizers are to be removed.
pub fn is_overdue(live: &Meta, policy: &Policy) -> bool {
    let allowed = live.annotation("resources.gardener.cloud/finalize-deletion-after");
    let allowed = allowed.and_then(|text| humantime::parse_duration(text).ok()).filter(|time| !time.is_zero());
    let waited = live.deletion_timestamp.and_then(|since| (Utc::now() - since).to_std().ok());
    policy.profile.annotations == Annotations::Gardener
        && !live.finalizers.is_empty()
        && allowed.zip(waited).is_some_and(|(allowed, waited)| waited >= allowed)
}

/// Whether something outside `stage` waits for an operator to finalize it.
fn lingers(candidates: &[PruneCandidate], stage: &[usize]) -> bool {
    let awaits = |it: &PruneCandidate| {
        it.action == PruneAction::Terminating && it.live.as_ref().is_some_and(guard::awaits_an_operator)
    };
    candidates.iter().enumerate().any(|(at, candidate)| awaits(candidate) && !stage.contains(&at))
}

/// Waits, for `max_wait` at most, until the terminating objects that `matters` picks are gone. Finalizers are never removed.
pub async fn await_gone(
    op: &OperationContext<'_>,
    candidates: &mut [PruneCandidate],
    matters: fn(&Meta) -> bool,
    max_wait: Duration,
) -> Result<(), SyncError> {
    let announcer = Announcer::of_pass(op.ctx);
    let gone = poll_until_gone(op, candidates, matters, max_wait, &announcer);
    // A caller that retries every few seconds reports terminating objects as its failure, so it needs no notice.
    if op.ctx.options.finalizer_timeout.is_some() { gone.await } else { announcer.during(gone).await }
}

async fn poll_until_gone(
    op: &OperationContext<'_>,
    candidates: &mut [PruneCandidate],
    matters: fn(&Meta) -> bool,
    max_wait: Duration,
    announcer: &Announcer<'_>,
) -> Result<(), SyncError> {
    let started = Instant::now();
    let mut pause = Duration::from_millis(20);
    loop {
        let lingers = |candidate: &PruneCandidate| {
            candidate.action == PruneAction::Terminating && candidate.live.as_ref().is_some_and(matters)
        };
        let lingering: Vec<_> = (0..candidates.len()).filter(|&at| lingers(&candidates[at])).collect();
        let describe = |candidate: &PruneCandidate| {
            (
                candidate.id.clone(),
                format!("terminating{}", candidate.live.as_ref().map(guard::finalizers).unwrap_or_default()),
            )
        };
        let pending: Vec<_> = lingering.iter().map(|&at| describe(&candidates[at])).collect();
        if pending.is_empty() {
            return Ok(());
        }
        announcer.say_pending(op, pending.iter().cloned());
        let what = first_few(pending.iter().map(|(id, state)| format!("{id} ({state})")), 5);
        if started.elapsed() >= max_wait {
            return Err(SyncError::new(
                Code::Prune,
                format!("still not gone: {what}; look at what should finalize it"),
            ));
        }
        op.pause(pause, &what).await?;
        pause = (pause * 2).min(Duration::from_secs(1));
        let before: &[PruneCandidate] = candidates;
        let read = |at: usize| async move {
            let id = &before[at].id;
            let resource = before[at].resource.as_ref()?;
            Some((at, op.cluster.get::<Partial>(resource, &id.namespace, &id.name).await.ok()?))
        };
        for (at, now) in op.with_deadline(&what, all(lingering, read)).await?.into_iter().flatten() {
            let candidate = &mut candidates[at];
            match now.filter(|now| candidate.live.as_ref().is_some_and(|live| live.uid == now.metadata.uid)) {
                Some(now) => candidate.live = Some(now.metadata),
                None => candidate.action = PruneAction::Deleted,
            }
        }
    }
}
