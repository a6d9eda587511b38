//! The writes, hooks and waits of a pass, in their order.

use super::apply::Applier;
use crate::engine::hooks::{self, Earlier};
use crate::engine::operation::each;
use crate::engine::preflight::preflight_all;
use crate::engine::session::Stop;
use crate::engine::wait::{self, WaitKind, WaitTarget};
use crate::engine::{Progress, namespace, write};
use crate::model::ledger::Role;
use crate::model::{Action, Code, ObjectId, ObjectReport, Outcome, SyncError};
use crate::plan::hook::Phase;
use crate::plan::order::{self, Level};
use crate::plan::prune::{PruneAction, PruneCandidate};
use crate::plan::step::{Change, Wait};
use crate::plan::{Desired, Item, Step};
use chrono::Utc;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The least time allowed for a health check when a release has used up its timeout.
const LAST_LOOK: Duration = Duration::from_secs(1);
/// A pass that starts this soon after the last record takes over from a pass that was cut short.
const RESUMED_WITHIN: Duration = Duration::from_secs(60);

impl Applier<'_, '_> {
    pub(super) async fn write_in_order(&mut self) -> Result<(), Stop> {
        if self.plan.creates_namespace {
            self.op.with_grace("the namespace", namespace::create(self.op)).await??;
        } else if let Some(relabelling) = &self.plan.relabelling {
            self.op.with_grace("the namespace", namespace::relabel(self.op, relabelling)).await??;
        }
        if let Some(report) = self.plan.namespace_report(&self.op.ctx.policy, false) {
            self.done.namespace = Some(report.clone());
            self.op.ctx.tell(Progress::Done(&self.op.redact(report)));
        }
        self.write_or_defer(self.plan.select(|item, _| order::is_prerequisite(&item.desired))).await?;
        self.check_after_prerequisites().await?;
        self.await_earlier_hooks().await?;
        self.run_phase(Phase::PreSync).await?;
        if !self.done.is_writing && !self.plan.charts.is_empty() {
            self.done.is_writing = self.deletions_due() > 0 || self.plan.items.iter().any(Item::is_pending);
            self.record_progress().await?;
        }

        let sync_hooks = self.hooks_of(Phase::Sync);
        let pending = self.plan.select(|item, _| item.is_pending()).into_iter().map(|at| self.plan.levels[at]);
        let levels: BTreeSet<_> =
            pending.chain(sync_hooks.iter().map(|hook| Level { wave: hook.wave, depth: 0 })).collect();
        let mut wave = None;
        for level in levels {
            if wave.replace(level.wave) != Some(level.wave) {
                self.await_earlier_waves(level.wave).await?;
            }
            let members = self.await_dependencies(level).await?;
            let mut stages = BTreeMap::<_, Vec<usize>>::new();
            members
                .iter()
                .for_each(|&at| stages.entry(order::rank(&self.plan.items[at].desired.id)).or_default().push(at));
            for stage in stages.into_values() {
                self.write_or_defer(stage).await?;
            }
            self.retry_deferred(members).await?;
            self.restore_endpoints().await?;
            let hooks: Vec<_> =
                sync_hooks.iter().filter(|hook| level == Level { wave: hook.wave, depth: 0 }).cloned().collect();
            if !hooks.is_empty() {
                self.record_progress().await?;
                self.run_hooks(Phase::Sync, &hooks).await?;
            }
        }
        Ok(())
    }

    /// Writes the chosen items that are ready, concurrently. One failure does not stop the others.
    /// An item ends as `Refused` if the error may be temporary.
    pub(super) async fn write(&mut self, mut chosen: Vec<usize>) -> Result<(), SyncError> {
        chosen.retain(|&at| matches!(self.plan.items[at].step, Step::Write(_)));
        let op = &*self.op;
        let new_kinds = &self.new_kinds();
        let asked = Instant::now();
        let items = &mut self.plan.items;
        let inputs: Vec<_> = chosen.iter().map(|&at| (at, items[at].clone())).collect();
        let write = |(at, item): (usize, Item)| async move {
            let is_kind_new = !new_kinds.is_empty() && new_kinds.contains_key(&item.desired.id.group_kind());
            (at, if op.check_cancelled("").is_ok() { write::try_write(op, item, is_kind_new).await } else { item })
        };
        let take = |(at, item): (usize, Item)| {
            op.ctx.cache.record_item(&item, asked);
            if !item.is_pending() && item.refused().is_none() {
                op.ctx.tell(Progress::Done(&op.redact(item.report(false))));
            }
            items[at] = item;
        };
        op.with_grace("the server to take the writes", each(inputs, write, take)).await?;
        match chosen.iter().any(|&at| items[at].is_pending()) {
            true => op.check_cancelled("the server to take the writes"),
            false => Ok(()),
        }
    }

    /// Like `write`, but defers the items whose rejection may be temporary.
    async fn write_or_defer(&mut self, chosen: Vec<usize>) -> Result<(), SyncError> {
        let written = self.write(chosen).await;
        for item in &mut self.plan.items {
            if let Step::Refused(refusal) = &item.step {
                item.step = Step::Waits(Wait::EarlierWrites, refusal.clone());
            }
        }
        written
    }

    /// Deleting a Service deletes the Endpoints of its name, which the source may declare.
    pub(super) async fn restore_endpoints(&mut self) -> Result<(), Stop> {
        let recreated =
            self.plan.items.iter().filter(|it| it.step == Step::Done(Action::Recreate)).map(|it| &it.desired.id);
        let pruned = self.plan.candidates.iter().filter(|it| it.action == PruneAction::Deleted).map(|it| &it.id);
        let services = recreated.chain(pruned).filter(|id| id.is("", "Service"));
        let lost: HashSet<_> = services.map(|id| ObjectId { kind: "Endpoints".into(), ..id.clone() }).collect();
        let lost = self.plan.select(|item, _| item.is_applied() && lost.contains(&item.desired.id));
        self.revisit(lost).await
    }

    /// Checks and writes again the objects that one of this pass's deletions has affected.
    pub(super) async fn revisit(&mut self, chosen: Vec<usize>) -> Result<(), Stop> {
        if chosen.is_empty() {
            return Ok(());
        }
        let mut items: Vec<_> = chosen.iter().map(|&at| self.plan.items[at].clone()).collect();
        preflight_all(self.op, &mut items, (0..chosen.len()).collect(), &self.session.stored.ledger.entries).await?;
        for (&at, item) in chosen.iter().zip(items).filter(|(_, item)| item.step != Step::Unchanged) {
            self.plan.items[at] = item;
        }
        self.write_or_defer(chosen.clone()).await?;
        self.retry_deferred(chosen).await
    }

    async fn await_earlier_waves(&mut self, wave: i32) -> Result<(), Stop> {
        let earlier = self.plan.select(|item, level| level.wave < wave && item.step != Step::Skip);
        let unscaled = self.end_autoscaling(&earlier).await?;
        self.revisit(unscaled).await?;
        if earlier.iter().any(|&at| !self.plan.items[at].is_applied()) {
            return Err(Stop::Failed(Vec::new()));
        }
        self.await_items(earlier, Vec::new(), &format!("the waves before wave {wave}")).await?;
        self.await_children(wave.into()).await
    }

    /// Waits for the children that come before `order`. Drift is repaired meanwhile.
    async fn await_children(&mut self, order: i64) -> Result<(), Stop> {
        let Some(ready) = self.op.ctx.children.as_ref().and_then(|children| children.before(order)) else {
            return Ok(());
        };
        self.done.has_waited = true;
        self.record_progress().await?;
        let ready = async { self.op.with_deadline("the children of earlier waves", ready).await? };
        self.session.wait_unlocked(self.op, ready).await??;
        // They may have brought new kinds.
        Ok(self.op.refresh_discovery(Instant::now()).await?)
    }

    /// Waits for the dependencies of this level's pending items, and returns the items that may go ahead.
    async fn await_dependencies(&mut self, level: Level) -> Result<Vec<usize>, Stop> {
        let mut members = self.plan.select(|item, its_level| its_level == level && item.is_pending());
        let items = &self.plan.items;
        if members.iter().all(|&at| items[at].desired.depends_on.is_empty()) {
            return Ok(members);
        }
        let is_ours = |(_, item): &(usize, &Item)| item.step != Step::Skip;
        let index: HashMap<_, _> =
            items.iter().enumerate().filter(is_ours).map(|(at, item)| (&item.desired.id, at)).collect();
        members.retain(|&at| {
            items[at].desired.depends_on.iter().filter_map(|id| index.get(id)).all(|&it| items[it].is_applied())
        });
        let needed: BTreeSet<&ObjectId> = members.iter().flat_map(|&at| &items[at].desired.depends_on).collect();
        let mut own = Vec::new();
        let mut foreign = Vec::new();
        for id in needed {
            match (index.get(id), self.op.discovery.versions(&id.group_kind()).first()) {
                (Some(&at), _) => own.push(at),
                (None, Some(resource)) => foreign.push(WaitTarget::new(id, resource, WaitKind::Ordinary)),
                (None, None) => {
                    let message = format!("depends-on names {id}, but the cluster does not serve {}", id.group_kind());
                    return Err(SyncError::new(Code::Manifest, message).into());
                }
            }
        }
        let unscaled = self.end_autoscaling(&own).await?;
        self.revisit(unscaled).await?;
        self.await_items(own, foreign, "the objects named in depends-on").await?;
        Ok(members)
    }

    /// Waits until the chosen items and the `foreign` objects are healthy. Drift is repaired meanwhile.
    pub(super) async fn await_items(
        &mut self,
        mut chosen: Vec<usize>,
        foreign: Vec<WaitTarget>,
        what: &str,
    ) -> Result<(), Stop> {
        chosen.retain(|&at| self.plan.items[at].desired.has_health_check && self.plan.items[at].live.is_some());
        let awaited = |item: &Item| {
            let mut awaited = WaitTarget::new(
                &item.desired.id,
                &item.desired.resource,
                if item.desired.expires { WaitKind::Expiring } else { WaitKind::Ordinary },
            );
            awaited.verdict = item.live.as_ref().and_then(|live| live.verdict.clone()).unwrap_or(awaited.verdict);
            awaited
        };
        let mut awaited: Vec<_> = chosen.iter().map(|&at| awaited(&self.plan.items[at])).chain(foreign).collect();
        if self.op.ctx.options.only_adopts || awaited.iter().all(|it| it.verdict.is_settled()) {
            return Ok(());
        }
        self.done.has_waited = true;
        // An earlier pass may have written the fix without waiting for it.
        let release = self.session.root().history.last().filter(|it| it.written > 0 && it.healthy.is_none());
        let is_older = |it: &WaitTarget| {
            let reported = it.verdict.setback.and_then(|setback| setback.reported);
            reported.zip(release).is_some_and(|(reported, release)| reported.timestamp() < release.at.timestamp())
        };
        let has_changed = self.state().has_changed_something();
        awaited.iter_mut().filter(|it| has_changed || is_older(it)).for_each(WaitTarget::expect_recovery);
        if self.session.is_locked() {
            // Record first, so that other agents and repairs after a restart know what has been written.
            self.record_progress().await?;
        }
        let deadline = self.op.deadline;
        self.op.deadline = deadline.min(self.end_of_probation().unwrap_or(deadline));
        let ended = if self.session.is_locked() {
            self.session.wait_unlocked(self.op, wait::until_healthy(self.op, &mut awaited, what)).await
        } else {
            Ok(self.session.unlocked(wait::until_healthy(self.op, &mut awaited, what)).await)
        };
        self.op.deadline = deadline;
        awaited.iter().for_each(|it| self.plan.note_check(&it.id, &it.verdict));
        for (at, WaitTarget { id, verdict, .. }) in chosen.into_iter().zip(awaited) {
            self.op.ctx.cache.set_verdict(&id, self.op.redact(verdict.clone()));
            self.plan.items[at].live.iter_mut().for_each(|live| live.verdict = Some(verdict.clone()));
        }
        Ok(ended??)
    }

    /// Under `rollbackOnFailure`, a release has one `timeout` to become healthy, however many commits interrupt the wait.
    fn end_of_probation(&self) -> Option<Instant> {
        let policy = &self.op.ctx.policy;
        let release = self.input.base.as_ref()?.root.history.last().filter(|_| policy.rollback_on_failure)?;
        let is_awaited = release.outcome == Outcome::Skipped && release.healthy.is_none();
        // An older release was left unfinished by an outage, and has not had its time.
        let waited =
            (Utc::now() - release.at).to_std().ok().filter(|waited| *waited < policy.timeout + RESUMED_WITHIN)?;
        let is_ours = release.manifests == self.plan.release.manifests && !self.state().has_changed_something();
        (is_awaited && is_ours).then(|| Instant::now() + policy.timeout.saturating_sub(waited).max(LAST_LOOK))
    }

    /// A hook with a generated name is another object in each revision, and must not run beside its predecessor.
    async fn await_earlier_hooks(&mut self) -> Result<(), Stop> {
        let is_running = |it: &&mut PruneCandidate| {
            it.entry.role == Role::Hook && matches!(it.action, PruneAction::Keep(_)) && crate::plan::hook::runs(&it.id)
        };
        for hook in self.plan.candidates.iter_mut().filter(is_running).filter(|_| self.plan.rollout.is_some()) {
            let Some(resource) = &hook.resource else { continue };
            let ended = hooks::await_earlier(self.op, WaitTarget::new(&hook.id, resource, WaitKind::Expiring));
            if self.session.wait_unlocked(self.op, ended).await?? == Earlier::CannotStart {
                let deleted = hooks::clear(self.op, &hook.id, resource);
                let deleted = self.op.with_grace("an earlier hook", deleted).await?;
                deleted
                    .map_err(|refusal| SyncError::new(Code::Hook, format!("cannot delete {}: {refusal}", hook.id)))?;
                hook.action = PruneAction::Deleted;
            }
        }
        Ok(())
    }

    fn hooks_of(&self, phase: Phase) -> Vec<Arc<Desired>> {
        if self.session.is_locked() { self.plan.due_hooks(phase) } else { Vec::new() }
    }

    async fn run_hooks(&mut self, phase: Phase, due: &[Arc<Desired>]) -> Result<(), Stop> {
        // After a long outage, the hooks that have yet to start get their full time.
        let attempt = self.input.base.as_ref().and_then(|base| base.root.attempt.as_ref());
        let is_resumed = phase != Phase::SyncFail && attempt.is_some_and(|it| Utc::now() < it.at + RESUMED_WITHIN);
        let deadline = self.op.deadline;
        self.op.deadline = self.end_of_probation().filter(|_| is_resumed).unwrap_or(deadline).min(deadline);
        let ended = Box::pin(hooks::run_hooks(self.op, self.session, phase, due, &mut self.done.hook_reports)).await;
        self.op.deadline = deadline;
        ended
    }

    pub(super) async fn run_phase(&mut self, phase: Phase) -> Result<(), Stop> {
        let due = self.hooks_of(phase);
        if due.is_empty() { Ok(()) } else { Box::pin(self.run_due(phase, due)).await }
    }

    async fn run_due(&mut self, phase: Phase, due: Vec<Arc<Desired>>) -> Result<(), Stop> {
        if phase == Phase::PostSync {
            // A chart's workload may need its post hook in order to start.
            if self.op.ctx.policy.wait || due.iter().any(|hook| !hook.is_chart_hook()) {
                let applied = self.plan.select(|item, _| item.is_applied());
                self.await_items(applied, Vec::new(), "the objects to be healthy").await?;
            }
            self.await_children(crate::plan::documents::AFTER_THE_WAVES).await?;
            // Record first, so that `status` shows the objects as applied while the hooks run.
            self.record_progress().await?;
        }
        let earlier = self.done.hook_reports.len();
        let ended = self.run_hooks(phase, &due).await;
        // A chart's hook may have taken the place of an ordinary object, which must then be written again.
        let taken: HashSet<_> = self.done.hook_reports[earlier..].iter().map(ObjectReport::id).collect();
        let displaced =
            self.plan.select(|item, _| taken.contains(&item.desired.id) && (item.is_applied() || item.is_pending()));
        for &at in &displaced {
            self.plan.items[at].step = Step::Write(Change::UpdateLive { is_remedial: true });
        }
        ended?;
        if phase == Phase::PostSync && !displaced.is_empty() {
            self.write_or_defer(displaced.clone()).await?;
            self.retry_deferred(displaced).await?;
            self.plan.stop_if_failed()?;
        }
        Ok(())
    }
}
