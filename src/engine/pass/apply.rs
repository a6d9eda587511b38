//! The step `apply`: takes the Lease, records the plan, writes, prunes, and waits for health.

use super::values::{Applied, Done, Input, Plan, State};
use super::{generated, record};
use crate::engine::operation::OperationContext;
use crate::engine::session::{self, LedgerSession, Stop};
use crate::engine::{Progress, delete, inspection};
use crate::model::ledger::LedgerRoot;
use crate::model::{Code, SyncError};
use crate::plan::hook::Phase;
use crate::plan::prune::{self, PruneAction, PruneCandidate};
use crate::plan::record::is_news;
use crate::plan::stance::Stance;
use futures::future::OptionFuture;
use std::collections::HashSet;
use std::time::{Duration, Instant};

/// How long `SyncFail` hooks get when the pass itself has used up its time.
const CLEAN_UP: Duration = Duration::from_secs(60);
/// After this long, an operator may have given a new dependant to an object that is to be deleted.
const RECENT: Duration = Duration::from_secs(2);
/// How long an operator gets to finalize its objects before this pass gives up on the later stages.
const FINALIZING: Duration = Duration::from_secs(30);

pub struct Applier<'a, 'r> {
    pub op: &'a mut OperationContext<'r>,
    pub session: &'a mut LedgerSession,
    pub input: &'a Input,
    pub plan: Plan,
    pub done: Done,
}

/// Writes no object in a preview, or if the plan has failed. `done` is what earlier attempts of the pass have left.
pub async fn apply(
    op: &mut OperationContext<'_>,
    session: &mut LedgerSession,
    input: &Input,
    plan: Plan,
    done: Done,
    planned: Result<(), Stop>,
) -> (Applied, Result<(), Stop>) {
    if planned.is_err() || op.is_preview && op.stance != Stance::AwaitRequest {
        return (Applied { plan, done }, planned);
    }
    let mut applier = Applier { op, session, input, plan, done };
    let ended = applier.apply().await;
    let ended = applier.run_failure_hooks(ended).await;
    (Applied { plan: applier.plan, done: applier.done }, ended)
}

impl Applier<'_, '_> {
    async fn apply(&mut self) -> Result<(), Stop> {
        if self.op.stance == Stance::AwaitRequest {
            return if self.needs_lease_to_record() { self.lock().await } else { Ok(()) };
        }
        self.plan.stop_if_rejected(&self.op.ctx.policy)?;
        let pending = self.plan.items.iter().filter(|item| item.is_pending()).count();
        let writes = pending + usize::from(self.plan.writes_namespace()) + self.deletions_due();
        let has_unstored_output = self.plan.charts.iter().any(|chart| chart.release.pieces.is_empty());
        if writes > 0 || self.plan.rollout.is_some() || has_unstored_output || self.needs_lease_to_record() {
            self.lock().await?;
            self.store_outputs().await?;
        } else if self.input.tried.as_ref() != self.session.root().applied.as_ref() {
            self.confirm_head().await?;
        }
        if self.plan.makes_a_release(self.session.root()) {
            self.name_the_cause().await;
        }
        self.done.is_accepted = true;
        if writes > 0 || self.plan.rollout.is_some() {
            self.op.ctx.tell(Progress::Writing { objects: writes });
            self.done.is_writing = writes > 0 && self.plan.due_hooks(Phase::PreSync).is_empty();
            self.record_progress().await?;
            Box::pin(self.write_in_order()).await?;
        }
        self.plan.stop_if_failed()?;
        self.prune().await?;
        self.plan.stop_if_failed()?;
        self.run_phase(Phase::PostSync).await?;
        self.done.is_applied = true;
        if self.op.ctx.policy.awaits_health() && !self.op.ctx.options.only_adopts {
            Box::pin(self.await_health()).await?;
        }
        if self.done.has_waited {
            Box::pin(self.prune_after_rollout()).await?;
        }
        Ok(())
    }

    /// Takes the Lease, and makes sure that what was planned is still what should be done.
    async fn lock(&mut self) -> Result<(), Stop> {
        if !self.session.is_locked() {
            self.session.lock(self.op).await?;
        }
        // The release will name the user, whose name is then known without another round trip.
        let names_a_user = self.op.ctx.policy.profile.keeps_history && self.plan.makes_a_release(self.session.root());
        let user = OptionFuture::from(names_a_user.then(|| record::user(self.op)));
        let (is_same, _) = tokio::join!(self.session.load(self.op), user);
        if !is_same? || self.controls_have_changed() {
            return Err(Stop::Again);
        }
        session::write_permission(self.op.ctx, self.session.root()).map_err(Stop::Skipped)?;
        self.confirm_head().await
    }

    fn controls_have_changed(&self) -> bool {
        self.input.base.as_ref().is_some_and(|base| base.root.controls != self.session.root().controls)
    }

    /// Recording without the Lease would supersede a pass that is still running.
    fn needs_lease_to_record(&self) -> bool {
        self.session.is_unfinished() || !self.session.stored.exists()
    }

    /// Runs the `SyncFail` hooks after a rollout that has failed, and adds their errors.
    async fn run_failure_hooks(&mut self, mut ended: Result<(), Stop>) -> Result<(), Stop> {
        let Err(Stop::Failed(errors)) = &mut ended else { return ended };
        let is_cancelled = self.plan.problems().chain(&*errors).any(|error| error.code == Code::Cancelled);
        if !is_cancelled && self.done.is_accepted && !self.done.is_applied {
            self.op.deadline = self.op.deadline.max(Instant::now() + CLEAN_UP);
            if let Err(Stop::Failed(more)) = self.run_phase(Phase::SyncFail).await {
                errors.extend(more);
            }
        }
        ended
    }

    pub(super) fn state(&self) -> State<'_> {
        State { input: self.input, plan: &self.plan, done: &self.done }
    }

    /// Records the plan, and as much of it as is done.
    pub(super) async fn record_progress(&mut self) -> Result<(), SyncError> {
        let stored = &self.session.stored.ledger;
        let ledger = record::ledger(self.op, self.state(), stored, None);
        if self.session.has_recorded && !is_news(stored, &ledger) {
            return Ok(());
        }
        record::save(self.op, self.session, ledger).await
    }

    /// Counts the deletions that are due. Returns 0 after a failure, since nothing is pruned then.
    pub(super) fn deletions_due(&self) -> usize {
        let is_overdue =
            |it: &PruneCandidate| it.live.as_ref().is_some_and(|live| delete::is_overdue(live, &self.op.ctx.policy));
        let due = self.plan.candidates.iter().filter(|it| it.needs_write() || is_overdue(it));
        if self.plan.stop_if_failed().is_ok() { due.count() } else { 0 }
    }

    /// Asks the remote again if another agent has recorded another revision: ours may be the older of the two.
    async fn confirm_head(&mut self) -> Result<(), Stop> {
        let (ctx, Some(tried)) = (self.op.ctx, &self.input.tried) else { return Ok(()) };
        let recorded = self.session.root().attempt.as_ref().map(|attempt| &attempt.revision.id);
        if ctx.cache.is_own_record() || self.input.is_rollback || recorded.is_none_or(|recorded| *recorded == tried.id)
        {
            return Ok(());
        }
        let head = self.op.with_deadline("the source", ctx.manifests.head(Instant::now(), self.op.deadline)).await??;
        // A gate may have chosen an earlier revision than the head that it saw.
        let seen = ctx.options.proved.as_ref().filter(|_| ctx.options.passage.is_some()).unwrap_or(&tried.id);
        if head.revision().id == *seen { Ok(()) } else { Err(Stop::Again) }
    }

    /// Stores chart output before any object is written, so that a pass after a crash has the same passwords.
    async fn store_outputs(&mut self) -> Result<(), SyncError> {
        for plan in self.plan.charts.iter_mut().filter(|plan| plan.release.pieces.is_empty()) {
            let writing = self.session.store().write_output(&self.session.stored, &plan.chart.output);
            plan.release.pieces = self.op.with_grace("the ledger", writing).await??;
        }
        Ok(())
    }

    /// Attributes the release to whoever asked for it, or else to the user who applies it.
    async fn name_the_cause(&mut self) {
        let ctx = self.op.ctx;
        let LedgerRoot { controls, reconciled, attempt, .. } = self.session.root();
        let is_retried = attempt.as_ref().is_some_and(|it| it.revision.id == self.input.applying.id);
        self.plan.release.by = match (&controls.pin, &controls.requested_by) {
            (Some(pin), _) => pin.by.clone(),
            _ if self.input.fallback.is_some() => "rollbackOnFailure".into(),
            (_, Some(user)) if controls.reconcile > *reconciled && is_retried => user.clone(),
            _ if !ctx.policy.profile.keeps_history => ctx.agent.to_string(),
            _ => record::user(self.op).await,
        };
    }

    async fn prune(&mut self) -> Result<(), Stop> {
        let Some(base) = self.input.base.clone().filter(|_| self.deletions_due() > 0) else { return Ok(()) };
        let mut candidates = std::mem::take(&mut self.plan.candidates);
        let prune_context = self.plan.prune_context(self.input, self.op, &base);
        let max_wait = self.op.ctx.options.finalizer_timeout.unwrap_or(FINALIZING);
        let is_outdated = self.plan.inspected_at.is_some_and(|at| at.elapsed() > RECENT);
        let pruned = async {
            if is_outdated {
                let reading = inspection::find_dependants(self.op, &mut candidates, &prune_context);
                self.op.with_deadline("the dependants of what left the source", reading).await?;
                prune::spare(&mut candidates, &prune_context);
            }
            delete::in_stages(self.op, self.session, &mut candidates, &prune_context, max_wait, &HashSet::new()).await
        };
        let pruned = Box::pin(pruned).await;
        self.plan.candidates = candidates;
        let autoscaled = self.plan.forget_autoscalers(self.op, PruneAction::is_deleted);
        pruned.and(Box::pin(self.restore_endpoints()).await).and(Box::pin(self.revisit(autoscaled)).await)
    }

    /// Prunes the ConfigMaps and Secrets whose rollout has ended while this pass waited.
    async fn prune_after_rollout(&mut self) -> Result<(), Stop> {
        let is_free = |it: &PruneCandidate| {
            let is_kept =
                matches!(it.action, PruneAction::Keep(_)) && it.in_use.is_some() && !it.entry.used_by.is_empty();
            is_kept && crate::plan::generated::unfinished(&it.entry.used_by, &self.plan.items).is_none()
        };
        let Some(base) = self.input.base.clone() else { return Ok(()) };
        let mut candidates = self.plan.candidates.clone();
        candidates.iter_mut().filter(|it| is_free(it)).for_each(|it| (it.action, it.live) = (PruneAction::Open, None));
        if candidates.iter().all(|it| it.action != PruneAction::Open) {
            return Ok(());
        }
        let uses =
            self.op.with_deadline("the Pods", generated::find_uses(self.op, &self.plan.items, &mut candidates)).await?;
        uses.map_err(|refusal| refusal.problem("cannot tell which Pods use the old configuration"))?;
        let prune_context = self.plan.prune_context(self.input, self.op, &base);
        self.op
            .with_deadline(
                "the objects that left the source",
                inspection::inspect_candidates(self.op, &mut candidates, &prune_context),
            )
            .await?;
        prune::decide(&mut candidates, &prune_context);
        self.plan.candidates = candidates;
        if self.deletions_due() > 0 {
            self.lock().await?;
            self.prune().await?;
        }
        self.plan.stop_if_failed()
    }
}
