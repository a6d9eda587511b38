//! The writes of a pass, in their order.

use super::Pass;
use crate::engine::examine::examine_all;
use crate::engine::hooks::Earlier;
use crate::engine::run::each;
use crate::engine::session::Stop;
use crate::engine::wait::{self, WaitKind, WaitTarget};
use crate::engine::{Progress, delete, hooks, survey, write};
use crate::model::ledger::Role;
use crate::model::{Action, Code, ObjectId, ObjectReport, SyncError};
use crate::plan::deferral::Wait;
use crate::plan::hooks::Phase;
use crate::plan::order::{self, Level};
use crate::plan::prune::{self, PruneAction, PruneCandidate};
use crate::plan::step::Change;
use crate::plan::{Desired, Item, Step, guard};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// After this long, an operator may have given a new dependant to an object that is to be deleted.
const RECENT: Duration = Duration::from_secs(2);
/// How long an operator gets to finalize its objects before what comes next is given up for this pass.
const FINALIZING: Duration = Duration::from_secs(30);

impl Pass<'_> {
    pub(super) async fn apply(&mut self) -> Result<(), Stop> {
        self.write_or_defer(self.select(|item, _| order::is_prerequisite(&item.want))).await?;
        self.check_what_waited_for_foundation().await?;
        self.await_earlier_hooks().await?;
        self.run_phase(Phase::PreSync).await?;
        if !self.round.is_writing && !self.round.charts.is_empty() {
            self.round.is_writing = self.deletions_due() > 0 || self.round.items.iter().any(Item::is_pending);
            self.record_progress().await?;
        }

        let sync_hooks = self.hooks_of(Phase::Sync);
        let pending = self.select(|item, _| item.is_pending()).into_iter().map(|at| self.round.levels[at]);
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
                .for_each(|&at| stages.entry(order::rank(&self.round.items[at].want.id)).or_default().push(at));
            for stage in stages.into_values() {
                self.write_or_defer(stage).await?;
            }
            self.give_turns(members).await?;
            self.restore_endpoints().await?;
            let hooks: Vec<_> =
                sync_hooks.iter().filter(|hook| level == Level { wave: hook.wave, depth: 0 }).cloned().collect();
            if !hooks.is_empty() {
                self.record_progress().await?;
            }
            hooks::run_hooks(&self.run, &mut self.session, Phase::Sync, &hooks, &mut self.hook_reports).await?;
        }
        Ok(())
    }

    pub(super) fn select(&self, is_chosen: impl Fn(&Item, Level) -> bool) -> Vec<usize> {
        (0..self.round.items.len()).filter(|&at| is_chosen(&self.round.items[at], self.round.levels[at])).collect()
    }

    /// Writes, all at once, those of the chosen items that are ready. One failure does not stop the others.
    /// An item ends as `Refused` if the refusal may pass.
    pub(super) async fn write(&mut self, mut chosen: Vec<usize>) -> Result<(), SyncError> {
        chosen.retain(|&at| matches!(self.round.items[at].step, Step::Write(_)));
        let (run, new_kinds, asked) = (&self.run, &self.new_kinds(), Instant::now());
        let items = &mut self.round.items;
        let inputs: Vec<_> = chosen.iter().map(|&at| (at, items[at].clone())).collect();
        let write = |(at, item): (usize, Item)| async move {
            let is_kind_new = !new_kinds.is_empty() && new_kinds.contains_key(&item.want.id.group_kind());
            (at, if run.may_go_on("").is_ok() { write::try_write(run, item, is_kind_new).await } else { item })
        };
        let take = |(at, item): (usize, Item)| {
            run.ctx.cache.settle(&item, asked);
            if !item.is_pending() && item.refused().is_none() {
                run.ctx.tell(Progress::Done(&run.masked(item.report(false))));
            }
            items[at] = item;
        };
        run.finishing("the server to take the writes", each(inputs, write, take)).await?;
        match chosen.iter().any(|&at| items[at].is_pending()) {
            true => run.may_go_on("the server to take the writes"),
            false => Ok(()),
        }
    }

    /// Like `write`. What the server refuses only for now is left for its turn.
    async fn write_or_defer(&mut self, chosen: Vec<usize>) -> Result<(), SyncError> {
        let written = self.write(chosen).await;
        for item in &mut self.round.items {
            if let Step::Refused(refusal) = &item.step {
                item.step = Step::Waits(Wait::Turn, refusal.clone());
            }
        }
        written
    }

    /// Deleting a Service deletes the Endpoints of its name, which the source may declare.
    async fn restore_endpoints(&mut self) -> Result<(), Stop> {
        let recreated =
            self.round.items.iter().filter(|it| it.step == Step::Done(Action::Recreate)).map(|it| &it.want.id);
        let pruned = self.round.candidates.iter().filter(|it| it.fate == PruneAction::Deleted).map(|it| &it.id);
        let services = recreated.chain(pruned).filter(|id| id.is("", "Service"));
        let lost: HashSet<_> = services.map(|id| ObjectId { kind: "Endpoints".into(), ..id.clone() }).collect();
        let lost = self.select(|item, _| item.is_applied() && lost.contains(&item.want.id));
        self.revisit(lost).await
    }

    /// Brings up to date again objects that a deletion of this pass has had an effect on.
    async fn revisit(&mut self, chosen: Vec<usize>) -> Result<(), Stop> {
        if chosen.is_empty() {
            return Ok(());
        }
        let mut items: Vec<_> = chosen.iter().map(|&at| self.round.items[at].clone()).collect();
        examine_all(&self.run, &mut items, (0..chosen.len()).collect(), &self.session.stored.ledger.entries).await?;
        for (&at, item) in chosen.iter().zip(items).filter(|(_, item)| item.step != Step::Unchanged) {
            self.round.items[at] = item;
        }
        self.write_or_defer(chosen.clone()).await?;
        self.give_turns(chosen).await
    }

    async fn await_earlier_waves(&mut self, wave: i32) -> Result<(), Stop> {
        let earlier = self.select(|item, level| level.wave < wave && item.step != Step::Skip);
        let unscaled = self.end_autoscaling(&earlier).await?;
        self.revisit(unscaled).await?;
        if earlier.iter().any(|&at| !self.round.items[at].is_applied()) {
            return Err(Stop::Failed(Vec::new()));
        }
        self.await_items(earlier, Vec::new(), &format!("the waves before wave {wave}")).await
    }

    /// Waits for what this level's pending items depend on, and returns those of them that may go ahead.
    async fn await_dependencies(&mut self, level: Level) -> Result<Vec<usize>, Stop> {
        let mut members = self.select(|item, its_level| its_level == level && item.is_pending());
        let items = &self.round.items;
        if members.iter().all(|&at| items[at].want.depends_on.is_empty()) {
            return Ok(members);
        }
        let is_ours = |(_, item): &(usize, &Item)| item.step != Step::Skip;
        let index: HashMap<_, _> =
            items.iter().enumerate().filter(is_ours).map(|(at, item)| (&item.want.id, at)).collect();
        members.retain(|&at| {
            items[at].want.depends_on.iter().filter_map(|id| index.get(id)).all(|&it| items[it].is_applied())
        });
        let needed: BTreeSet<&ObjectId> = members.iter().flat_map(|&at| &items[at].want.depends_on).collect();
        let (mut own, mut foreign) = (Vec::new(), Vec::new());
        for id in needed {
            match (index.get(id), self.run.catalog.versions(&id.group_kind()).first()) {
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
        chosen.retain(|&at| self.round.items[at].want.has_health_check && self.round.items[at].live.is_some());
        let awaited = |item: &Item| {
            let mut awaited = WaitTarget::new(
                &item.want.id,
                &item.want.resource,
                if item.want.expires { WaitKind::Expiring } else { WaitKind::Ordinary },
            );
            awaited.verdict = item.live.as_ref().and_then(|live| live.verdict.clone()).unwrap_or(awaited.verdict);
            awaited
        };
        let mut awaited: Vec<_> = chosen.iter().map(|&at| awaited(&self.round.items[at])).chain(foreign).collect();
        if awaited.iter().all(|it| it.verdict.is_settled()) {
            return Ok(());
        }
        self.round.has_waited = true;
        // An earlier pass may have written the repair without waiting for it.
        let release = self.session.root().history.last().filter(|it| it.written > 0 && it.healthy.is_none());
        let is_older = |it: &WaitTarget| {
            let reported = it.verdict.setback.and_then(|setback| setback.reported);
            reported.zip(release).is_some_and(|(reported, release)| reported.timestamp() < release.at.timestamp())
        };
        let has_changed = self.has_changed_something();
        awaited.iter_mut().filter(|it| has_changed || is_older(it)).for_each(WaitTarget::expect_recovery);
        if self.session.is_locked() {
            // So that others, and repairs after a restart, know what has been written so far.
            self.record_progress().await?;
        }
        let deadline = self.run.deadline;
        self.run.deadline = deadline.min(self.end_of_probation().unwrap_or(deadline));
        let ended = if self.session.is_locked() {
            self.session.meanwhile(&self.run, wait::until_healthy(&self.run, &mut awaited, what)).await
        } else {
            self.session.unlock_writes();
            let ended = wait::until_healthy(&self.run, &mut awaited, what).await;
            self.session.lock_writes().await;
            Ok(ended)
        };
        self.run.deadline = deadline;
        for (at, WaitTarget { id, verdict, .. }) in chosen.into_iter().zip(awaited) {
            self.run.ctx.cache.set_verdict(&id, verdict.clone());
            self.round.items[at].live.iter_mut().for_each(|live| live.verdict = Some(verdict.clone()));
        }
        Ok(ended??)
    }

    /// Any write may be the repair of another object: a missing Secret, a quota, a migration.
    pub(super) fn has_changed_something(&self) -> bool {
        !self.hook_reports.is_empty()
            || !self.written.is_empty()
            || self.round.items.iter().any(|item| matches!(item.step, Step::Done(_)))
            || self.round.candidates.iter().any(|it| matches!(it.fate, PruneAction::Deleted | PruneAction::Terminating))
    }

    /// A hook with a generated name is another object in each revision, and must not run beside its predecessor.
    async fn await_earlier_hooks(&mut self) -> Result<(), Stop> {
        let is_running = |it: &&mut PruneCandidate| {
            it.entry.role == Role::Hook && matches!(it.fate, PruneAction::Keep(_)) && crate::plan::hooks::runs(&it.id)
        };
        for hook in self.round.candidates.iter_mut().filter(is_running).filter(|_| self.round.rollout.is_some()) {
            let Some(resource) = &hook.resource else { continue };
            let ended = hooks::await_earlier(&self.run, WaitTarget::new(&hook.id, resource, WaitKind::Expiring));
            if self.session.meanwhile(&self.run, ended).await?? == Earlier::CannotStart {
                let deleted = hooks::clear(&self.run, &hook.id, resource);
                let deleted = self.run.finishing("an earlier hook", deleted).await?;
                deleted
                    .map_err(|refusal| SyncError::new(Code::Hook, format!("cannot delete {}: {refusal}", hook.id)))?;
                hook.fate = PruneAction::Deleted;
            }
        }
        Ok(())
    }

    fn hooks_of(&self, phase: Phase) -> Vec<Arc<Desired>> {
        if self.session.is_locked() { self.round.due_hooks(phase) } else { Vec::new() }
    }

    pub(super) async fn run_phase(&mut self, phase: Phase) -> Result<(), Stop> {
        let due = self.hooks_of(phase);
        // A chart's workload may need its post hook in order to start.
        if phase == Phase::PostSync && due.iter().any(|hook| self.run.ctx.policy.wait || !hook.is_chart_hook()) {
            self.await_items(self.select(|item, _| item.is_applied()), Vec::new(), "the objects to be healthy").await?;
        }
        if phase == Phase::PostSync && !due.is_empty() {
            // So that status shows the objects as applied while the hooks run.
            self.record_progress().await?;
        }
        let earlier = self.hook_reports.len();
        let ended = hooks::run_hooks(&self.run, &mut self.session, phase, &due, &mut self.hook_reports).await;
        // A chart's hook may have taken the place of an ordinary object, which must then be written again.
        let taken: HashSet<_> = self.hook_reports[earlier..].iter().map(ObjectReport::id).collect();
        let displaced =
            self.select(|item, _| taken.contains(&item.want.id) && (item.is_applied() || item.is_pending()));
        for &at in &displaced {
            self.round.items[at].step = Step::Write(Change::UpdateLive { is_remedial: true });
        }
        ended?;
        if phase == Phase::PostSync && !displaced.is_empty() {
            self.write_or_defer(displaced.clone()).await?;
            self.give_turns(displaced).await?;
            self.stop_if_failed()?;
        }
        Ok(())
    }

    pub(super) async fn prune(&mut self) -> Result<(), Stop> {
        let Some(base) = self.round.base.clone().filter(|_| self.deletions_due() > 0) else { return Ok(()) };
        let mut candidates = std::mem::take(&mut self.round.candidates);
        let situation = self.round.situation(&self.run, &base);
        let patience = self.run.ctx.options.finalizer_timeout.unwrap_or(FINALIZING);
        let is_outdated = self.round.surveyed.is_some_and(|surveyed| surveyed.elapsed() > RECENT);
        let pruned = async {
            if is_outdated {
                let reading = survey::find_dependants(&self.run, &mut candidates, &situation);
                self.run.within("the dependants of what left the source", reading).await?;
                prune::spare(&mut candidates, &situation);
            }
            for stage in delete::stages(&self.run, &candidates) {
                // An operator must outlive the objects that it has yet to finalize.
                let deletes = stage.iter().any(|&at| matches!(candidates[at].fate, PruneAction::Delete(_)));
                if deletes && self.run.ctx.policy.gardener.is_none() && delete::lingers(&candidates, &stage) {
                    let gone = delete::await_gone(&self.run, &mut candidates, guard::awaits_an_operator, patience);
                    self.session.meanwhile(&self.run, gone).await??;
                }
                delete::carry_out(&self.run, &mut candidates, &stage, &situation).await?;
                if candidates.iter().any(|candidate| candidate.problem().is_some()) {
                    break;
                }
            }
            Ok(())
        };
        let pruned = pruned.await;
        self.round.candidates = candidates;
        let autoscaled =
            self.forget_autoscalers(|fate| matches!(fate, PruneAction::Deleted | PruneAction::Terminating));
        pruned.and(self.restore_endpoints().await).and(self.revisit(autoscaled).await)
    }
}
