//! The last step: the outcome, the last record and the report.

use super::record;
use super::values::{Ending, State};
use crate::engine::operation::OperationContext;
use crate::engine::session::{LedgerSession, Stop};
use crate::model::ledger::{Fallback, Ledger, LedgerRoot};
use crate::model::revision::short;
use crate::model::{Action, ApiResource, Code, ObjectReport, Outcome, Partial, SyncError, SyncReport};
use crate::plan::hook::Phase;
use crate::plan::record::{is_news, is_only_health};
use crate::plan::redaction::Redacted;
use crate::plan::stance::Stance;
use crate::plan::{Item, Step, history};
use chrono::Utc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

pub struct Finished {
    pub report: Redacted<SyncReport>,
    /// Whether `rollbackOnFailure` calls for a second pass.
    pub falls_back: bool,
}

/// Returns `None` if the pass must start over.
pub async fn finish(
    op: &mut OperationContext<'_>,
    session: &mut LedgerSession,
    state: State<'_>,
    ended: Result<(), Stop>,
) -> Option<Finished> {
    let (errors, skipped) = match ended {
        Err(Stop::Again) => return None,
        Err(Stop::Skipped(reason)) => (Vec::new(), Some(reason)),
        Err(Stop::Failed(errors)) => (errors, None),
        Ok(()) => (Vec::new(), None),
    };
    let errors = op.redact(state.plan.problems().cloned().chain(errors).collect::<Vec<_>>()).into_inner();
    let mut ending = ending(op, state, &session.stored.ledger, errors, skipped.is_some());
    let mut falls_back = ending.fallback.is_some() && state.input.fallback.is_none();
    if !op.is_preview || op.stance == Stance::AwaitRequest {
        if let Err(error) = record_end(op, session, state, &ending).await {
            let is_superseded = error.code == Code::Superseded;
            if is_superseded && !session.has_recorded && ending.errors.is_empty() {
                return None;
            }
            falls_back = false;
            // Having lost the ledger to a newer pass is no failure of this one, unless it was still writing.
            if ending.errors.is_empty() && (!is_superseded || session.is_locked()) {
                ending.outcome = Outcome::Failed;
                ending.errors = vec![error];
            }
        }
        session.unlock(op).await;
    }
    if !op.is_preview && ending.outcome == Outcome::Succeeded {
        op.ctx.cache.set_prepared_under(Some(op.ctx.policy.clone()));
    }
    op.ctx.cache.is_discovery_stale.fetch_or(ending.outcome == Outcome::Failed, Ordering::Relaxed);
    op.ctx.cache.has_checked.store(ending.outcome != Outcome::Skipped, Ordering::Relaxed);
    let report = report(op, state, session.root(), ending, skipped.unwrap_or_default());
    Some(Finished { report: op.redact(report), falls_back })
}

fn ending(
    op: &OperationContext<'_>,
    state: State<'_>,
    stored: &Ledger,
    mut errors: Vec<SyncError>,
    is_skipped: bool,
) -> Ending {
    let State { input, plan, done } = state;
    let mut fallback = input.fallback.clone();
    let is_its_fault =
        |it: &&SyncError| matches!(it.code, Code::Unhealthy | Code::Timeout | Code::Hook | Code::Rejected);
    if let Some(Fallback { failed, to, reason, .. }) = &fallback {
        let to = input.returns_to.as_ref().map_or(short(to).into(), |release| format!("release {}", release.label()));
        let failure = format!("{} failed ({reason})", short(failed));
        let until = "until the manifests change or `espalier reconcile` is run";
        errors.push(match done.is_applied || errors.is_empty() {
            true => SyncError::new(Code::RolledBack, format!("{failure}, so {to} is applied {until}")),
            false => SyncError::new(Code::Other, format!("{failure}, and the return to {to} has failed too")),
        });
    } else if let Some(problem) = errors.iter().find(is_its_fault)
        && op.ctx.policy.rollback_on_failure
        && done.is_accepted
        && !input.is_rollback
    {
        let root = record::ledger(op, state, stored, None).root;
        let choice = root.history.last().zip(history::last_healthy(&root));
        fallback = choice.map(|(failed, to)| history::falling_back(failed, to, problem.message.clone()));
    }
    let outcome = match () {
        () if !errors.is_empty() => Outcome::Failed,
        () if is_skipped => Outcome::Skipped,
        () if op.stance == Stance::AwaitRequest => Outcome::Succeeded,
        () if plan.candidates.iter().any(|candidate| candidate.action.is_held()) => Outcome::Held,
        () => Outcome::Succeeded,
    };
    Ending { outcome, errors, fallback }
}

async fn record_end(
    op: &mut OperationContext<'_>,
    session: &mut LedgerSession,
    state: State<'_>,
    ending: &Ending,
) -> Result<(), SyncError> {
    let State { input, plan, done } = state;
    // These errors say nothing about the Sync, or mean that the ledger is not ours to write.
    let is_unrecorded = |it: &SyncError| {
        matches!(it.code, Code::Older | Code::Lease | Code::Ledger | Code::Superseded | Code::Cancelled)
    };
    let may_note = !ending.errors.iter().any(is_unrecorded) && (session.is_locked() || !session.is_unfinished());
    if input.base.is_none() || !(done.is_accepted || may_note) {
        return Ok(());
    }
    session.lock_writes().await;
    let mut ledger = record::ledger(op, state, &session.stored.ledger, Some(ending));
    let ctx = op.ctx;
    let stored = &session.stored.ledger;
    let minds_health =
        ctx.policy.awaits_health() || ctx.policy.is_gated || ctx.options.records_health || session.has_recorded;
    if !is_news(stored, &ledger) || !minds_health && is_only_health(stored, &ledger) {
        return Ok(());
    }
    if ending.outcome == Outcome::Skipped && !session.stored.exists() {
        record_first_skip(op, session, ledger).await;
        return Ok(());
    }
    if let Some(turn) = ctx.options.record_turn.as_ref().filter(|_| !session.has_recorded && !session.is_locked()) {
        session.unlocked(turn()).await;
    }
    loop {
        let asked = Instant::now();
        match record::save(op, session, ledger).await {
            Ok(()) if op.is_preview => break,
            Ok(()) => break plan.items.iter().for_each(|item| op.ctx.cache.record_new_item(item, asked)),
            // Another agent may have run a pass for the same revision while this one waited for health.
            Err(problem) if problem.code == Code::Superseded && session.has_recorded && !session.is_locked() => {
                op.deadline = op.deadline.max(Instant::now() + Duration::from_secs(5));
                session.load(op).await?;
                if session.is_unfinished()
                    || plan.makes_a_release(session.root())
                    || session.root().applied.as_ref() != Some(&input.applying)
                {
                    return Err(problem);
                }
                ledger = Ledger {
                    entries: session.stored.ledger.entries.clone(),
                    ..record::ledger(op, state, &session.stored.ledger, Some(ending))
                };
            }
            Err(problem) => return Err(problem),
        }
    }
    Ok(())
}

/// Records a skipped first pass, so that `status` shows the Sync. Creates the namespace only for a Sync that `promote`
/// may be asked to let through.
async fn record_first_skip(op: &OperationContext<'_>, session: &mut LedgerSession, ledger: Ledger) {
    let ctx = op.ctx;
    let namespaces = ApiResource::namespaces();
    if !ctx.policy.profile.keeps_history {
        return;
    }
    let state_cluster = ctx.state_cluster.get::<Partial>(&namespaces, "", &ctx.policy.owner.namespace);
    let is_waiting = ledger.root.gate.waiting.is_some();
    if (is_waiting || !matches!(op.with_deadline("the ledger", state_cluster).await, Ok(Ok(None)) | Err(_)))
        && let Err(problem) = session.save(ledger, op).await
    {
        tracing::debug!(sync = %ctx.policy.owner, "the skipped pass is not recorded: {problem}");
    }
}

fn report(
    op: &OperationContext<'_>,
    state: State<'_>,
    root: &LedgerRoot,
    ending: Ending,
    message: String,
) -> SyncReport {
    let State { input, plan, done } = state;
    let is_preview = op.is_preview;
    // A preview shows what a pass would do, and a pass with a rejection does nothing else.
    let prunes = is_preview && ending.outcome != Outcome::Failed;
    let report = |item: &Item| {
        let earlier = done.written.get(&item.desired.id).filter(|_| item.step == Step::Unchanged);
        let report = item.report(is_preview);
        ObjectReport { action: earlier.copied().unwrap_or(report.action), ..report }
    };
    let mut objects: Vec<_> = plan.items.iter().map(report).collect();
    let planned = plan.namespace_report(&op.ctx.policy, true).filter(|_| is_preview);
    objects.splice(..0, done.namespace.clone().or(plan.left_namespace.clone()).or(planned));
    objects.extend_from_slice(&done.hook_reports);
    if is_preview {
        for phase in [Phase::PreSync, Phase::Sync, Phase::PostSync] {
            objects.extend(plan.due_hooks(phase).iter().map(|desired| ObjectReport {
                message: format!("{phase} hook"),
                is_left: op.stance == Stance::AwaitRequest,
                ..ObjectReport::new(&desired.id, &desired.resource.version, &desired.source, Action::Create)
            }));
        }
    }
    objects.extend(record::candidate_reports(op, state, prunes));
    objects.extend_from_slice(&plan.strays);
    let warnings = input.warnings.iter().chain(&plan.warnings).cloned().chain(op.cluster.take_warnings());
    let mut report = SyncReport {
        parent: op.ctx.policy.lineage.as_ref().map(|it| it.parent.to_string()),
        placement: op.ctx.policy.placement.clone(),
        revision: input.tried.as_ref().map(|tried| tried.id.clone()).unwrap_or_default(),
        outcome: ending.outcome,
        errors: ending.errors,
        objects,
        message,
        warnings: warnings.collect(),
        applied_revision: root.applied.as_ref().map(|applied| applied.id.clone()),
        finished_at: Some(Utc::now()),
        suspended: root.controls.pause_at(Utc::now()).cloned(),
        pinned: root.controls.pin.clone(),
        ..SyncReport::new(&op.ctx.policy.owner)
    };
    if op.stance != Stance::Write {
        report.note_request(root);
    }
    op.ctx.options.passage.iter().for_each(|passage| report.note_gate(&passage.gate));
    report.narrow_to(&op.ctx.policy.health_checks);
    report
}
