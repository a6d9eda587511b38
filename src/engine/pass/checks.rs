//! The wait for health that ends a pass: for all objects under `wait`, or for those of `healthChecks`.

use super::apply::Applier;
use crate::engine::Progress;
use crate::engine::notice::Announcer;
use crate::engine::operation::{OperationContext, all};
use crate::engine::session::Stop;
use crate::engine::wait::{WaitKind, WaitTarget};
use crate::model::report::is_checked;
use crate::model::{ObjectId, SyncError};
use crate::plan::{Item, dependency};
use std::time::{Duration, Instant};

const DISCOVERY_PAUSE: Duration = Duration::from_secs(2);

impl Applier<'_, '_> {
    pub(super) async fn await_health(&mut self) -> Result<(), Stop> {
        let policy = &self.op.ctx.policy;
        let is_awaited = |id: &ObjectId| policy.wait || policy.health_checks.iter().any(|check| is_checked(check, id));
        let own = self.plan.select(|item, _| item.is_applied() && is_awaited(&item.desired.id));
        for &at in own.iter().filter(|_| !policy.wait) {
            let Item { desired, live, .. } = self.plan.items[at].clone();
            live.and_then(|live| live.verdict).iter().for_each(|verdict| self.plan.note_check(&desired.id, verdict));
        }
        let is_own = |check: &&ObjectId| own.iter().any(|&at| is_checked(check, &self.plan.items[at].desired.id));
        let others: Vec<_> = policy.health_checks.iter().filter(|check| !is_own(check)).collect();
        let mut targets = self.read_others(&others).await?;
        if self.input.fallback.is_some() {
            return Ok(());
        }
        if self.plan.health() != Some(true) {
            self.step_aside().await?;
        }
        if targets.len() < others.len() {
            self.session.unlock_writes();
            let served = await_kinds(self.op, &others).await;
            self.session.lock_writes().await;
            served?;
            targets = self.read_others(&others).await?;
        }
        // Whoever manages such an object may be about to repair it.
        targets.iter_mut().for_each(WaitTarget::expect_recovery);
        let what = if policy.wait { "the objects to be healthy" } else { "the objects of healthChecks" };
        self.await_items(own, targets, what).await
    }

    /// Lets others go on, since the wait writes nothing and may be for an object that a child has yet to make.
    async fn step_aside(&mut self) -> Result<(), Stop> {
        let root = self.session.root();
        let is_recorded = root.applied.as_ref() == Some(&self.input.applying)
            && dependency::has_manifests(root, self.plan.release.identity);
        if self.session.has_recorded || self.session.is_locked() || !is_recorded {
            self.record_progress().await?;
        }
        self.session.unlock(self.op).await;
        self.op.ctx.tell(Progress::Applied);
        Ok(())
    }

    /// Reads the checked objects that the pass has not applied, as far as the cluster serves their kinds.
    async fn read_others(&mut self, checks: &[&ObjectId]) -> Result<Vec<WaitTarget>, SyncError> {
        let op = &*self.op;
        let target = |check: &&ObjectId| {
            let resource = op.discovery.versions(&check.group_kind()).first()?;
            let namespace = if resource.namespaced { check.namespace.clone() } else { String::new() };
            Some(WaitTarget::new(&ObjectId { namespace, ..ObjectId::clone(check) }, resource, WaitKind::Ordinary))
        };
        let targets: Vec<_> = checks.iter().filter_map(target).collect();
        // The wait reads again what cannot be read now, and says why if that lasts.
        let read = |mut target: WaitTarget| async move {
            target.verdict = target.read(op, false).await.unwrap_or(target.verdict);
            target
        };
        let targets = op.with_deadline("the objects of healthChecks", all(targets, read)).await?;
        targets.iter().for_each(|target| self.plan.note_check(&target.id, &target.verdict));
        Ok(targets)
    }
}

async fn await_kinds(op: &mut OperationContext<'_>, checks: &[&ObjectId]) -> Result<(), SyncError> {
    let announcer = Announcer::of_pass(op.ctx);
    let served = async {
        loop {
            op.refresh_discovery(Instant::now()).await?;
            let is_unserved = |check: &&&ObjectId| op.discovery.versions(&check.group_kind()).is_empty();
            let Some(&check) = checks.iter().find(is_unserved) else { return Ok(()) };
            let reason = format!("the cluster does not serve {}", check.group_kind());
            announcer.say_pending(op, [(check.clone(), reason.clone())]);
            op.pause(DISCOVERY_PAUSE, &format!("{check} of healthChecks: {reason}")).await?;
        }
    };
    announcer.during(served).await
}
