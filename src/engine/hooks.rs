//! Running hooks. Each is recorded before it is created and after it ends, so that a crash neither skips nor repeats it.

use super::Progress;
use super::operation::OperationContext;
use super::session::{LedgerSession, Stop};
use super::wait::{self, WaitKind, WaitTarget};
use super::write::delete_and_wait;
use crate::cluster::{Query, Write};
use crate::health;
use crate::model::ledger::{Entry, HookState, Ledger};
use crate::model::{
    Action, ApiError, ApiErrorKind, ApiResource, Code, Live, Meta, ObjectId, ObjectReport, Partial, SyncError, Verdict,
};
use crate::plan::hook::{self, Hook, Phase};
use crate::plan::hooks::RUN_ANNOTATION;
use crate::plan::{Desired, deferral, deployers, guard, record};
use chrono::Utc;
use serde_json::json;
use std::sync::Arc;
use std::time::Duration;

const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// Dry-runs a hook. Returns only a validation error, since other errors may depend on objects not yet applied.
pub async fn objection(op: &OperationContext<'_>, desired: &Desired) -> Option<SyncError> {
    let id = &desired.id;
    let body = op.serves(desired).then(|| desired.value())?;
    let refusal =
        op.cluster.dry_run::<Partial>(&desired.resource, &id.namespace, &id.name, Write::Create(&body)).await.err()?;
    (refusal.why == ApiErrorKind::Invalid && refusal.objector != Some(crate::model::Objector::Webhook))
        .then(|| desired.problem(Code::Rejected, refusal))
}

/// Runs these hooks one after another, as part of the rollout that the ledger names.
pub async fn run_hooks(
    op: &OperationContext<'_>,
    session: &mut LedgerSession,
    phase: Phase,
    hooks: &[Arc<Desired>],
    reports: &mut Vec<ObjectReport>,
) -> Result<(), Stop> {
    let states = session.root().rollout.as_ref().map(|rollout| rollout.hooks.clone()).unwrap_or_default();
    let has_failed = |desired: &Arc<Desired>| {
        desired.hook.as_ref().is_some_and(|hook| states.get(&hook.key(phase, &desired.id)) == Some(&HookState::Failed))
    };
    // A failed hook is not retried, so the hooks before it are skipped too.
    for (at, desired) in hooks.iter().enumerate().skip(hooks.iter().position(has_failed).unwrap_or_default()) {
        let Some(hook) = &desired.hook else { continue };
        let mut runner = Runner { op, session: &mut *session, desired, key: hook.key(phase, &desired.id) };
        let ended = Box::pin(runner.run_to_completion(hook, phase)).await;
        let mut report = ObjectReport::new(&desired.id, &desired.resource.version, &desired.source, Action::Create);
        report.message = format!("{phase} hook");
        match &ended {
            Ok(None) => continue,
            Ok(Some(verdict)) => report.set_verdict(verdict),
            Err(Stop::Failed(problems)) => {
                report.action = Action::Fail;
                report.message = problems.iter().map(ToString::to_string).collect();
            }
            Err(_) => return ended.map(drop),
        }
        op.ctx.tell(Progress::Done(&op.redact(report.clone())));
        reports.push(report);
        let state =
            session.root().rollout.as_ref().and_then(|rollout| rollout.hooks.get(&hook.key(phase, &desired.id)));
        if hook.chart.is_some() && state == Some(&HookState::Failed) && !has_failed(desired) {
            withdraw(op, session, phase, &hooks[..at]).await?;
        }
        ended?;
    }
    // Delete hooks only now, since a later hook may need an earlier one, as a Job needs its ServiceAccount.
    for desired in hooks.iter().rev().filter(|desired| desired.hook.as_ref().is_some_and(|hook| hook.delete_on_success))
    {
        remove(op, phase, desired).await;
    }
    Ok(())
}

/// Deletes the hooks that ran before a failed one, as Helm does, and forgets them so that a retry creates them again.
async fn withdraw(
    op: &OperationContext<'_>,
    session: &mut LedgerSession,
    phase: Phase,
    earlier: &[Arc<Desired>],
) -> Result<(), SyncError> {
    let goes =
        |desired: &&Arc<Desired>| desired.hook.as_ref().is_some_and(|it| it.chart.is_some() && it.delete_on_success);
    let mut ledger = Ledger::clone(&session.stored.ledger);
    for desired in earlier.iter().filter(goes).filter(|desired| !desired.is_awaited_hook()) {
        if let Some((rollout, hook)) = ledger.root.rollout.as_mut().zip(desired.hook.as_ref()) {
            rollout.hooks.remove(&hook.key(phase, &desired.id));
        }
    }
    if ledger != *session.stored.ledger {
        session.save(ledger, op).await?;
    }
    for desired in earlier.iter().filter(goes) {
        remove(op, phase, desired).await;
    }
    Ok(())
}

#[derive(PartialEq, Eq)]
pub enum Earlier {
    Ended,
    /// No container of the hook is running, and none will without intervention.
    CannotStart,
}

/// Waits for the hook of an earlier rollout, which must not run beside this one's.
pub async fn await_earlier(op: &OperationContext<'_>, hook: WaitTarget) -> Result<Earlier, SyncError> {
    let id = hook.id.clone();
    let resource = hook.resource.clone();
    let mut awaited = [hook];
    let until_stuck = async {
        while cannot_start(op, &id, &resource).await != Some(true) {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    };
    tokio::select! {
        () = until_stuck => Ok(Earlier::CannotStart),
        ended = wait::until_healthy(op, &mut awaited, "an earlier hook") => match ended {
            Err(problem) if problem.code != Code::Unhealthy => Err(problem),
            _ => Ok(Earlier::Ended),
        },
    }
}

/// Returns `None` if the hook or its Pods cannot be read.
async fn cannot_start(op: &OperationContext<'_>, id: &ObjectId, resource: &ApiResource) -> Option<bool> {
    let hook = op.cluster.get::<Live>(resource, &id.namespace, &id.name).await.ok()??.value();
    if id.is("", "Pod") {
        return Some(health::cannot_start(&hook, std::slice::from_ref(&hook), Utc::now()));
    }
    let query = Query::labelled(&id.namespace, health::pod_selector(&hook)?);
    let (pods, _) = op.cluster.list_as(&ApiResource::pods(), &query, |pod: Live| Some(pod.value())).await.ok()?;
    Some(health::cannot_start(&hook, &pods, Utc::now()))
}

pub async fn clear(op: &OperationContext<'_>, id: &ObjectId, resource: &ApiResource) -> Result<(), ApiError> {
    match delete_and_wait(op, id, resource, "Background").await {
        // Some kind cannot be searched for dependants. That must not block every release, so orphan them all.
        Err(refusal) if refusal.why == ApiErrorKind::WebhookDown => delete_and_wait(op, id, resource, "Orphan").await,
        cleared => cleared,
    }
}

/// A hook that may not or cannot be deleted stays in the ledger, and its next run replaces it.
async fn remove(op: &OperationContext<'_>, phase: Phase, desired: &Desired) {
    let removing = async {
        let live = op.cluster.get::<Partial>(&desired.resource, &desired.id.namespace, &desired.id.name).await?;
        let stamp = live.as_ref().and_then(|live| live.metadata.annotation(RUN_ANNOTATION));
        // An ordinary object or another hook may have taken its name since.
        let is_its_own = stamp
            .zip(desired.hook.as_ref())
            .is_some_and(|(it, hook)| hook.chart.is_none() || hook.has_stamp(phase, it));
        if is_its_own { clear(op, &desired.id, &desired.resource).await } else { Ok(()) }
    };
    if let Err(refusal) = op.with_grace("", removing).await.unwrap_or(Ok(())) {
        tracing::warn!("the hook {} stays: {}", desired.id, op.redactor.mask(&refusal.message));
    }
}

struct Runner<'a, 'r> {
    op: &'a OperationContext<'r>,
    session: &'a mut LedgerSession,
    desired: &'a Desired,
    key: String,
}

impl Runner<'_, '_> {
    /// Returns `None` if the hook succeeded in an earlier pass.
    async fn run_to_completion(&mut self, hook: &Hook, phase: Phase) -> Result<Option<Verdict>, Stop> {
        let op = self.op;
        let desired = self.desired;
        let Some(rollout) = &self.session.root().rollout else { return Ok(None) };
        let stamp = hook.stamp(phase, rollout);
        let state = rollout.hooks.get(&self.key).copied();
        let owner = &op.ctx.policy.owner;
        let advice =
            format!("a new commit or `espalier reconcile {} -n {}` runs it again", owner.name, owner.namespace);
        let failed =
            |what: &str| Stop::from(desired.problem(Code::Hook, format!("the {phase} hook failed{what}; {advice}")));
        match state {
            Some(HookState::Succeeded) => return Ok(None),
            Some(HookState::Failed) => return Err(failed(" earlier")),
            _ => op.check_cancelled(&format!("the hook {}", desired.id))?,
        }
        let live = self.ask(op.cluster.get::<Live>(&desired.resource, &desired.id.namespace, &desired.id.name)).await?;
        if live.is_none() && state == Some(HookState::Created) {
            self.record(HookState::Failed).await?;
            return Err(failed(", or may have: it removed itself before its end was seen"));
        }
        if live.as_ref().is_none_or(|live| live.metadata.annotation(RUN_ANNOTATION) != Some(&stamp)) {
            self.record(HookState::Started).await?;
            if let Some(earlier) = live {
                self.make_room(&earlier).await?;
            }
            let mut body = desired.value();
            body["metadata"]["annotations"][RUN_ANNOTATION] = stamp.into();
            self.create(&body.to_string()).await?;
        }
        if desired.expires {
            self.record(HookState::Created).await?;
        }
        let verdict = self.await_end().await?;
        self.record(if verdict.is_final { HookState::Failed } else { HookState::Succeeded }).await?;
        if !verdict.is_final {
            return Ok(Some(verdict));
        }
        if hook.delete_on_failure {
            remove(op, phase, desired).await;
        }
        Err(failed(&format!(": {}", verdict.reason)))
    }

    /// Tries again while the hook's CRD or a webhook of the same revision is starting.
    async fn create(&self, body: &str) -> Result<(), SyncError> {
        let op = self.op;
        let desired = self.desired;
        let declared = self.op.desired.as_deref().unwrap_or_default();
        loop {
            match op.with_grace(&format!("the hook {}", desired.id), op.create::<Partial>(desired, body, false)).await?
            {
                Err(refusal) if deferral::is_on_its_way(desired, &refusal, declared) => {
                    op.pause(LOOK_AGAIN, &format!("the server to accept the hook {}: {refusal}", desired.id)).await?;
                }
                created => return created.map(drop).map_err(|refusal| desired.problem(Code::Hook, refusal)),
            }
        }
    }

    /// Removes what an earlier run left, once that has ended or cannot start. What may not be deleted is updated in place.
    async fn make_room(&mut self, earlier: &Live) -> Result<(), Stop> {
        let op = self.op;
        let desired = self.desired;
        let policy = &self.op.ctx.policy;
        let mut meta = earlier.metadata.clone();
        if !deployers::is_ours(&meta, policy) {
            let other_owner = deployers::other_owner(&desired.id, &meta).map(|other_owner| other_owner.name);
            if (other_owner.is_some() || hook::runs(&desired.id)) && !self.may_replace(&meta, other_owner.is_some()) {
                let whose = other_owner.unwrap_or_else(|| "someone else".into());
                let what = format!(
                    "an object of this name belongs to {whose}; delete it, or sync with --adopt if it is a hook"
                );
                return Err(desired.problem(Code::Conflict, what).into());
            }
            // An unrelated object of this name is only applied over. Helm's leftover of this hook is replaced.
            let is_from_helm = desired.is_chart_hook() && meta.annotation(hook::HELM_HOOK).is_some();
            if !hook::runs(&desired.id) && !is_from_helm {
                return Ok(());
            }
            let id = &desired.id;
            let body = desired.value();
            let marks = json!({"metadata": {
                "resourceVersion": meta.resource_version,
                "labels": body["metadata"]["labels"], "annotations": body["metadata"]["annotations"],
            }});
            let marking =
                op.cluster.write::<Partial>(&desired.resource, &id.namespace, &id.name, Write::MergePatch(&marks));
            meta = self.ask(marking).await?.object.metadata;
        }
        if hook::runs(&desired.id) && !meta.is_terminating() {
            let ended = await_earlier(op, WaitTarget::new(&desired.id, &desired.resource, WaitKind::Hook));
            self.session.wait_unlocked(op, ended).await??;
        }
        if hook::runs(&desired.id) || guard::permit_recreation(&desired.id, &meta, policy).is_ok() {
            self.ask(clear(op, &desired.id, &desired.resource)).await?;
        }
        Ok(())
    }

    /// Whether an object that is not ours may give way to the hook.
    fn may_replace(&self, live: &Meta, is_claimed: bool) -> bool {
        let is_hook = Hook::of(live, None).is_ok_and(|hook| hook.is_some());
        let is_declared = self.op.desired.iter().flatten().any(|object| object.id == self.desired.id);
        // Hooks left by Helm are only found by the first upgrade after an adoption.
        let is_helms = self.desired.chart.is_some() && (!is_claimed || deployers::is_helms(live));
        is_hook && is_helms || self.op.ctx.policy.adopt && (is_hook || is_declared)
    }

    /// Waits for the hook to end. The returned verdict has `is_final` set if the hook failed.
    async fn await_end(&mut self) -> Result<Verdict, Stop> {
        let op = self.op;
        let desired = self.desired;
        let mut awaited = [WaitTarget::new(&desired.id, &desired.resource, WaitKind::Hook)];
        // A PersistentVolumeClaim may bind only once the Job that follows it runs.
        if !desired.is_awaited_hook()
            && (desired.is_chart_hook() || !desired.has_health_check || desired.id.is_storage())
        {
            return Ok(Verdict::new(crate::model::Health::Healthy, ""));
        }
        match self.session.wait_unlocked(op, wait::until_healthy(op, &mut awaited, "a hook")).await? {
            Err(problem) if problem.code != Code::Unhealthy => Err(problem.into()),
            _ => Ok(awaited[0].verdict.clone()),
        }
    }

    async fn record(&mut self, state: HookState) -> Result<(), SyncError> {
        let mut ledger = Ledger::clone(&self.session.stored.ledger);
        if let Some(rollout) = &mut ledger.root.rollout {
            rollout.hooks.insert(self.key.clone(), state);
        }
        ledger.entries.insert(
            self.desired.id.clone(),
            Entry { body: Some(self.desired.digest), ..record::entry_for(self.desired) },
        );
        self.session.save(ledger, self.op).await
    }

    async fn ask<T>(&self, request: impl Future<Output = Result<T, ApiError>>) -> Result<T, SyncError> {
        let answer = self.op.with_grace(&format!("the hook {}", self.desired.id), request).await?;
        answer.map_err(|refusal| self.desired.problem(Code::Hook, refusal))
    }
}
