//! Retrying objects that are rejected until their CRD is served, their webhook answers, or a predecessor is gone.

use super::apply::Applier;
use super::values::Plan;
use crate::engine::delete;
use crate::engine::notice::Announcer;
use crate::engine::preflight::preflight_all;
use crate::engine::session::Stop;
use crate::engine::wait::{WaitKind, WaitTarget};
use crate::model::{Action, ApiError, ApiErrorKind, ApiResource, GroupKind, Health, Partial, SyncError};
use crate::plan::prune::{PruneAction, PruneCandidate};
use crate::plan::step::{Change, Wait};
use crate::plan::{Desired, DesiredSet, Item, Step, adjust, deferral, room};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long the server may take to act on a new role, policy or quota.
const SETTLING: Duration = Duration::from_secs(10);
/// How long the server may still validate against a CRD's old schema, which looks like a mistake in the object.
const NEW_SCHEMA: Duration = Duration::from_secs(3);
const CHANGED_SCHEMA: Duration = Duration::from_secs(15);
const MAX_PAUSE: Duration = Duration::from_secs(1);

impl Applier<'_, '_> {
    /// The kinds whose CRDs this pass has written, and how.
    pub(super) fn new_kinds(&self) -> HashMap<GroupKind, Action> {
        let written = |item: &Item| match item.step {
            Step::Done(action) if item.desired.id.is_crd() => Some((item.desired.id.clone(), action)),
            _ => None,
        };
        let written: HashMap<_, _> = self.plan.items.iter().filter_map(written).collect();
        self.plan.desired.defined.iter().filter_map(|(kind, crd)| Some((kind.clone(), *written.get(crd)?))).collect()
    }

    pub(super) async fn check_after_prerequisites(&mut self) -> Result<(), Stop> {
        let mut waiting = self.plan.select(|item, _| matches!(item.step, Step::Waits(Wait::Prerequisites, _)));
        let new_kinds = self.new_kinds();
        let manifests = waiting.iter().map(|&at| &self.plan.items[at].desired).chain(&self.plan.desired.hooks);
        self.await_kinds(
            manifests.filter(|desired| new_kinds.contains_key(&desired.id.group_kind())).cloned().collect(),
        )
        .await?;
        if deferral::only_fills_new_namespaces(&self.plan.items) {
            let op = &*self.op;
            let items = &mut self.plan.items;
            for at in waiting.extract_if(.., |at| op.serves(&items[*at].desired)).collect::<Vec<_>>() {
                items[at].step = Step::Write(Change::Create);
            }
        }
        let started = Instant::now();
        let may_pass = |item: &Item| {
            let max_wait = match new_kinds.get(&item.desired.id.group_kind()) {
                Some(Action::Create) => NEW_SCHEMA,
                Some(_) => CHANGED_SCHEMA,
                None => Duration::ZERO,
            };
            matches!(&item.step, Step::Refused(it) if matches!(it.why, ApiErrorKind::NotServed | ApiErrorKind::Invalid))
                && started.elapsed() < max_wait
        };
        while !waiting.is_empty() {
            preflight_all(self.op, &mut self.plan.items, waiting.clone(), &self.session.stored.ledger.entries).await?;
            waiting.retain(|&at| may_pass(&self.plan.items[at]));
            if !waiting.is_empty() {
                self.op.pause(pause_after(started), "the new CRDs to be served").await?;
            }
        }
        self.plan.classify_rejections(self.input, self.session.root(), &[]);
        self.plan.stop_if_rejected(&self.op.ctx.policy)
    }

    /// Waits until discovery lists the kind of each of `manifests`, unless the server has rejected its CRD.
    async fn await_kinds(&mut self, mut manifests: Vec<Arc<Desired>>) -> Result<(), Stop> {
        let started = Instant::now();
        loop {
            manifests.retain(|desired| !desired.resource.plural.is_empty() && !self.op.serves(desired));
            if started.elapsed() > MAX_PAUSE {
                self.drop_rejected_kinds(&mut manifests).await?;
            }
            let Some(first) = manifests.first() else { return Ok(()) };
            let waiting_for = format!("the cluster to serve the new kind {}", first.id.group_kind());
            self.session.wait_unlocked(self.op, self.op.pause(pause_after(started), &waiting_for)).await??;
            self.learn_kinds().await?;
        }
    }

    async fn drop_rejected_kinds(&self, manifests: &mut Vec<Arc<Desired>>) -> Result<(), SyncError> {
        let crd_of = |desired: &Arc<Desired>| self.plan.desired.defined.get(&desired.id.group_kind());
        for crd in manifests.iter().filter_map(crd_of).collect::<BTreeSet<_>>() {
            let awaited = WaitTarget::new(crd, &Arc::new(ApiResource::crds()), WaitKind::Ordinary);
            let verdict = self.op.with_deadline("the new CRDs", awaited.read(self.op, false)).await?;
            if verdict.is_ok_and(|verdict| verdict.health == Health::Degraded) {
                manifests.retain(|desired| crd_of(desired) != Some(crd));
            }
        }
        Ok(())
    }

    /// Refreshes discovery, so that objects of new kinds are sent and tracked.
    async fn learn_kinds(&mut self) -> Result<(), SyncError> {
        self.op.refresh_discovery(Instant::now()).await?;
        self.session.accept(self.session.stored.clone(), self.op);
        Ok(())
    }

    /// Retries the objects whose rejection this pass's writes may have resolved, and writes those now accepted.
    pub(super) async fn retry_deferred(&mut self, mut waiting: Vec<usize>) -> Result<(), Stop> {
        waiting.retain(|&at| matches!(self.plan.items[at].step, Step::Waits(..)));
        let announcer = Announcer::of_pass(self.op.ctx);
        announcer.during(self.retry_refused(waiting, &announcer)).await
    }

    async fn retry_refused(&mut self, mut waiting: Vec<usize>, announcer: &Announcer<'_>) -> Result<(), Stop> {
        let started = Instant::now();
        let mut last_change = Instant::now();
        while !waiting.is_empty() {
            if waiting.iter().any(|&at| !self.op.serves(&self.plan.items[at].desired)) {
                self.learn_kinds().await?;
                self.replace_guesses(&waiting).await?;
            }
            preflight_all(self.op, &mut self.plan.items, waiting.clone(), &self.session.stored.ledger.entries).await?;
            self.write(waiting.clone()).await?;
            if self.make_room().await? {
                last_change = Instant::now();
            }
            let is_coming =
                |item: &&Item| item.refused().is_some_and(|(desired, refusal)| self.is_coming(desired, refusal));
            let mut coming: Vec<_> = self.plan.items.iter().filter(is_coming).map(|it| it.desired.clone()).collect();
            self.drop_rejected_kinds(&mut coming).await?;
            let has_time = self.state().has_changed_something() && Instant::now() + 2 * MAX_PAUSE < self.op.deadline;
            for item in &mut self.plan.items {
                if let Step::Refused(refusal) = &item.step {
                    let may_pass = last_change.elapsed() < SETTLING || coming.iter().any(|it| it.id == item.desired.id);
                    item.step = match has_time && may_pass {
                        true => Step::Waits(Wait::EarlierWrites, refusal.clone()),
                        false => Step::refused(&item.desired, refusal, false),
                    };
                }
            }
            waiting.retain(|&at| self.plan.items[at].is_pending());
            if !waiting.is_empty() {
                if started.elapsed() > MAX_PAUSE {
                    let refused = |item: &Item| match &item.step {
                        Step::Waits(_, refusal) => {
                            Some((item.desired.id.clone(), format!("refused for now: {refusal}")))
                        }
                        _ => None,
                    };
                    announcer.say_pending(self.op, waiting.iter().filter_map(|&at| refused(&self.plan.items[at])));
                }
                let pause = self.op.pause(pause_after(started), "the server to accept what it refused");
                self.session.wait_unlocked(self.op, pause).await??;
            }
        }
        Ok(())
    }

    fn holders(&self, desired: &Desired, refusal: &ApiError) -> Vec<usize> {
        let rivals = room::rivals(desired, self.plan.items.iter().filter_map(Item::refused));
        room::holders(desired, refusal, &rivals, &self.plan.candidates)
    }

    /// Returns the prune candidates that block a rejected item; none for a Service that would still be rejected.
    async fn sufficient_holders(&self, at: usize) -> Vec<usize> {
        let Some((desired, refusal)) = self.plan.items[at].refused() else { return Vec::new() };
        let holders = self.holders(desired, refusal);
        if holders.is_empty() || !desired.id.is("", "Service") {
            return holders;
        }
        let candidates: Vec<_> = holders.iter().map(|&at| &self.plan.candidates[at]).collect();
        let modest = room::without_allocations(desired.value(), &candidates).to_string();
        match self.op.create::<Partial>(desired, &modest, true).await {
            Err(other) if other.why != refusal.why || other.why == ApiErrorKind::Allocated => Vec::new(),
            _ => holders,
        }
    }

    /// Whether what the object waits for is under way, and may take minutes.
    fn is_coming(&self, desired: &Desired, refusal: &ApiError) -> bool {
        // A cloud provider can take minutes to delete a load balancer.
        if self.holders(desired, refusal).iter().any(|&at| self.plan.candidates[at].action == PruneAction::Terminating)
        {
            return true;
        }
        let DesiredSet { objects, hooks, defined, .. } = &self.plan.desired;
        // A kind that is not served although its CRD is unchanged is broken, so waiting will not help.
        let crd = defined.get(&desired.id.group_kind()).filter(|_| refusal.why == ApiErrorKind::NotServed);
        let is_old = self.plan.items.iter().any(|item| Some(&item.desired.id) == crd && item.step == Step::Unchanged);
        !is_old && [objects, hooks].iter().any(|declared| deferral::is_on_its_way(desired, refusal, declared))
    }

    /// Prunes early the candidates that block a rejected object. Returns true if there were any.
    async fn make_room(&mut self) -> Result<bool, Stop> {
        let mut holders = BTreeSet::new();
        for at in self.plan.select(|item, _| item.refused().is_some()) {
            holders.extend(self.op.with_deadline("the server's dry runs", self.sufficient_holders(at)).await?);
        }
        self.delete_early(holders.into_iter().collect()).await
    }

    /// Deletes the autoscalers that this pass prunes and that scale one of the `awaited` workloads which is not ready:
    /// it may never get as many Pods as its autoscaler asked for. Returns those workloads.
    pub(super) async fn end_autoscaling(&mut self, awaited: &[usize]) -> Result<Vec<usize>, Stop> {
        let Plan { items, candidates, .. } = &self.plan;
        let is_unready = |item: &Item| item.live.iter().flat_map(|live| &live.verdict).any(|it| !it.is_settled());
        let mut autoscalers = BTreeSet::new();
        let mut workloads = BTreeSet::new();
        for &at in awaited.iter().filter(|&&at| items[at].is_autoscaled() && is_unready(&items[at])) {
            let scales_it = |it: &PruneCandidate| {
                matches!(it.action, PruneAction::Delete(_))
                    && adjust::is_autoscaler(&it.id)
                    && adjust::scale_targets(&it.spec, &it.id.namespace, &self.op.ctx.policy)
                        .contains(&items[at].desired.id)
            };
            for autoscaler in (0..candidates.len()).filter(|&it| scales_it(&candidates[it])) {
                autoscalers.insert(autoscaler);
                workloads.insert(at);
            }
        }
        if !self.delete_early(autoscalers.into_iter().collect()).await? {
            return Ok(Vec::new());
        }
        let mut freed = self.plan.forget_autoscalers(self.op, PruneAction::is_deleted);
        freed.retain(|at| workloads.contains(at));
        Ok(freed)
    }

    /// Returns false if none of these candidates is left to delete, or if the pass has failed.
    async fn delete_early(&mut self, mut chosen: Vec<usize>) -> Result<bool, Stop> {
        chosen.retain(|&at| self.plan.candidates[at].needs_write());
        let Some(base) = self.input.base.clone().filter(|_| !chosen.is_empty() && self.plan.stop_if_failed().is_ok())
        else {
            return Ok(false);
        };
        let mut candidates = std::mem::take(&mut self.plan.candidates);
        let deleted =
            delete::carry_out(self.op, &mut candidates, &chosen, &self.plan.prune_context(self.input, self.op, &base))
                .await;
        self.plan.candidates = candidates;
        Ok(deleted.map(|()| true)?)
    }

    /// Gives objects whose kind was unknown the resource that is served now.
    async fn replace_guesses(&mut self, waiting: &[usize]) -> Result<(), Stop> {
        for &at in waiting {
            let desired = self.plan.items[at].desired.clone();
            let served = self.op.discovery.exact(&desired.id.group_kind(), &desired.resource.version);
            let Some(resource) = served.filter(|_| desired.resource.plural.is_empty()).cloned() else { continue };
            if resource.namespaced != desired.resource.namespaced {
                // The guessed scope was wrong, and so were the object's ID and the plan.
                self.record_progress().await?;
                return Err(Stop::Again);
            }
            let has_health_check = self.op.health_checker.needs_body(&desired.id.group_kind(), resource.has_status);
            self.plan.items[at].desired = Arc::new(Desired { resource, has_health_check, ..Desired::clone(&desired) });
        }
        Ok(())
    }
}

fn pause_after(started: Instant) -> Duration {
    (started.elapsed() / 4).clamp(Duration::from_millis(25), MAX_PAUSE)
}
