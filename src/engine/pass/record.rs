//! What a pass writes to the ledger.

use super::values::{Ending, State};
use super::{left, recall, release};
use crate::api::sync::Apply;
use crate::engine::operation::OperationContext;
use crate::engine::session::LedgerSession;
use crate::engine::user_name;
use crate::model::gate::Gate;
use crate::model::ledger::{Attempt, Ledger, Settings, Wait};
use crate::model::{ObjectReport, Outcome, SyncError};
use crate::plan::chart::releases::{self, Reached};
use crate::plan::gate::Course;
use crate::plan::prune::{PruneAction, PruneCandidate};
use crate::plan::record;
use crate::plan::stance::Stance;
use chrono::Utc;
use std::time::Instant;

/// Builds the ledger for the pass's current state. `ending` is `None` while the pass runs.
pub fn ledger(op: &OperationContext<'_>, state: State<'_>, stored: &Ledger, ending: Option<&Ending>) -> Ledger {
    let State { input, plan, done } = state;
    let ctx = op.ctx;
    let mut root = stored.root.clone();
    let at = Utc::now();
    let by = ctx.agent.to_string();
    let outcome = ending.map(|it| it.outcome);
    let time_left = op.deadline.saturating_duration_since(Instant::now());
    let until = chrono::TimeDelta::from_std(time_left).ok().and_then(|left| at.checked_add_signed(left));
    root.waiting = until.filter(|_| ending.is_none() && done.is_applied).map(|until| Wait::Health { until });
    root.notice = None;
    match &ctx.options.passage {
        Some(passage) => root.gate = passage.gate.clone(),
        None if ctx.policy.is_gated => {}
        None => root.gate = Gate::default(),
    }
    // A first install that waits at its gate has made its attempt, and answers a request for one.
    let is_at_gate =
        ctx.options.passage.as_ref().is_some_and(|it| it.course == Course::Wait && it.gate.waiting.is_some());
    if outcome != Some(Outcome::Skipped) || done.is_accepted || is_at_gate {
        let revision = input.tried.clone().unwrap_or_default();
        // Keep the earlier errors while the same revision is retried.
        let standing = stored.root.attempt.as_ref().filter(|it| it.revision.id == revision.id).map(|it| &it.errors);
        let errors = ending.map(|it| &it.errors).or(standing).cloned().unwrap_or_default();
        record::note_attempt(&mut root, op.redact(Attempt { revision, outcome, errors, at, by }));
        if ending.is_some() {
            let items = plan.items.iter().filter(|item| !item.is_applied()).map(|item| item.report(false));
            let reports =
                plan.left_namespace.clone().into_iter().chain(items).chain(candidate_reports(op, state, false));
            root.undone = record::undone(reports, &op.redactor);
            root.awaits_request =
                op.stance == Stance::AwaitRequest || ctx.policy.apply == Apply::OnRequest && plan.leaves_something();
        }
        root.reconciled = input.base.as_ref().map_or(0, |base| base.root.controls.reconcile).max(root.reconciled);
    } else {
        record::note_skip(&mut root);
    }
    if let Some(base) = input.base.as_ref().filter(|_| !plan.items.is_empty()) {
        root.drift = record::drift(&base.root.drift, &plan.items);
    }
    if op.stance == Stance::AwaitRequest && stored.entries.is_empty() && root.history.is_empty() {
        // Nothing was applied under other settings, and commands need to know the source.
        let Settings { definition, namespace_metadata, .. } = root.settings;
        root.settings = Settings { definition, namespace_metadata, ..plan.settings.clone() };
    }
    if !done.is_accepted {
        record::note_protections(&mut root.settings, &ctx.policy);
        return Ledger { root, entries: record::protected(&stored.entries, &plan.desired.objects) };
    }
    root.settings = plan.settings.clone();
    if plan.relabelling.is_some() && done.namespace.is_none() {
        root.settings.namespace_metadata = crate::plan::namespace::earlier(&ctx.policy, &stored.root.settings);
    }
    root.is_rolled_back = input.is_rollback;
    if !plan.is_recalled {
        let reached = Reached { has_written: done.is_writing, is_applied: done.is_applied };
        root.charts = releases::records(&stored.root.charts, &plan.charts, reached);
        root.delete_hooks = plan.desired.delete_hooks.clone();
        root.plain_delete_hooks = crate::plan::secret_words::are_plain(&plan.desired);
    }
    if plan.rollout.as_ref().is_some_and(|new| root.rollout.as_ref().is_none_or(|old| old.run != new.run)) {
        root.rollout = plan.rollout.clone();
    }
    if done.is_applied {
        root.applied = Some(input.applying.clone());
        root.rendered = Some(plan.desired.rendered);
        root.rollout = None;
        root.applied_pin = input.base.as_ref().and_then(|base| Some(base.root.controls.pin.as_ref()?.since));
    }
    let ending = ending.filter(|ending| ending.outcome != Outcome::Skipped);
    root.fallback = ending.map_or(&input.fallback, |ending| &ending.fallback).clone();
    release::note(
        state,
        &mut root,
        ending.map(|ending| (ending.outcome, &ending.errors[..])),
        ctx.policy.profile.keeps_history,
        at,
    );
    // A child that renders at this release after all was not broken by its commit.
    let tree = ctx.children.as_ref().filter(|_| done.is_applied).and_then(|children| children.declared());
    if let Some((release, tree)) = root.history.last_mut().zip(tree) {
        release.broken.retain(|child| tree.broken.contains(child));
    }
    if !plan.is_recalled {
        root.render = (outcome == Some(Outcome::Succeeded)).then(|| recall::record(op, input, plan, &root)).flatten();
    } else if !ctx.options.keeps_manifests {
        // Its objects were made from these entries, while a daemon's may have new fingerprints from repairs.
        return Ledger { root, entries: stored.entries.clone() };
    }
    Ledger { root, entries: record::entries(&stored.entries, &plan.items, &plan.candidates) }
}

/// Reports the prune candidates. A rejected plan shows no new hold, since none is recorded for approval.
pub fn candidate_reports(
    op: &OperationContext<'_>,
    State { plan, done, .. }: State<'_>,
    prunes: bool,
) -> impl Iterator<Item = ObjectReport> {
    let is_rejected = !op.is_preview && !done.is_accepted;
    plan.candidates.iter().filter_map(move |candidate| match candidate.action {
        _ if op.stance == Stance::AwaitRequest => left::deletion(candidate),
        PruneAction::Hold(_) if op.ctx.options.shows_all_diffs => {
            Some(ObjectReport { diff: candidate.diff.clone(), ..candidate.report(prunes)? })
        }
        PruneAction::Hold(_) if is_rejected && candidate.entry.hold.is_none() => {
            PruneCandidate { action: PruneAction::Open, ..candidate.clone() }.report(prunes)
        }
        _ => candidate.report(prunes),
    })
}

/// Saves the ledger with the attempt under the user's name. In a cluster the Pod's name says more, so it stays.
pub async fn save(op: &OperationContext<'_>, session: &mut LedgerSession, mut ledger: Ledger) -> Result<(), SyncError> {
    let is_by_a_user = |attempt: &&mut Attempt| attempt.by == *op.ctx.agent && op.ctx.agent_namespace.is_none();
    if let Some(attempt) = ledger.root.attempt.as_mut().filter(is_by_a_user) {
        attempt.by = user(op).await;
    }
    session.save(ledger, op).await
}

pub async fn user(op: &OperationContext<'_>) -> String {
    let ctx = op.ctx;
    op.with_deadline("the user's name", user_name(&ctx.state_cluster, &ctx.agent))
        .await
        .unwrap_or(ctx.agent.to_string())
}
