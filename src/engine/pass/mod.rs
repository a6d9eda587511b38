//! One pass: source, render, observe, plan, preflight, record, apply, prune, record, health.

mod apply;
mod charts;
mod conclude;
mod generated;
mod plan;
mod read;
mod release;
mod turns;

use super::moves::Moves;
use super::run::OperationContext;
use super::session::{self, LedgerSession, ROUNDS, Stop};
use super::{Progress, SyncContext};
use crate::model::ledger::{Fallback, Ledger, Rollout, Settings};
use crate::model::release::Release;
use crate::model::{Action, Code, Digest, ObjectId, ObjectReport, Revision, SyncError, SyncReport};
use crate::plan::chart::releases::ChartPlan;
use crate::plan::hooks::{self, Occasion, Phase};
use crate::plan::order::Level;
use crate::plan::prune::PruneCandidate;
use crate::plan::{Desired, DesiredSet, Item, Step};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

/// One pass. It never fails: the report says how it ended.
pub async fn sync(ctx: &SyncContext) -> SyncReport {
    if ctx.policy.observe {
        return preview(ctx).await;
    }
    let (mut report, falls_back) = Box::pin(Pass::new(ctx, false).run()).await;
    if falls_back {
        let (rollback, _) = Box::pin(Pass::new(ctx, false).run()).await;
        report.errors.extend(rollback.errors);
        report = SyncReport { errors: report.errors, ..rollback };
    }
    report
}

/// What `sync` would do, with diffs, and no write.
pub async fn preview(ctx: &SyncContext) -> SyncReport {
    Box::pin(Pass::new(ctx, true).run()).await.0
}

struct Pass<'a> {
    run: OperationContext<'a>,
    session: LedgerSession,
    round: Round,
    /// What earlier rounds wrote, which later ones find unchanged.
    written: HashMap<ObjectId, Action>,
    hook_reports: Vec<ObjectReport>,
}

/// All that is worked out afresh when a pass starts over.
#[derive(Default)]
struct Round {
    /// What the pass was asked for.
    tried: Option<Revision>,
    /// What it applies: the same, unless `rollbackOnFailure` has stepped in.
    applying: Revision,
    is_rollback: bool,
    /// The release that a rollback returns to, unless it is to a bare commit.
    returns_to: Option<Release>,
    /// Set while `rollbackOnFailure` keeps the source's manifests out.
    fallback: Option<Fallback>,
    /// That of the manifests that it applies.
    identity: Digest,
    /// See `Rendered::basis`.
    basis: Option<Digest>,
    /// The release that it makes, unless the newest one has its manifests.
    release: Release,
    /// The ledger that the plan rests on.
    base: Option<Arc<Ledger>>,
    settings: Settings,
    desired: DesiredSet,
    charts: Vec<ChartPlan>,
    items: Vec<Item>,
    levels: Vec<Level>,
    candidates: Vec<PruneCandidate>,
    /// When they were read.
    surveyed: Option<Instant>,
    moves: Moves,
    strays: Vec<ObjectReport>,
    rollout: Option<Rollout>,
    /// What the verdicts proved before anything was written.
    health_before: Option<bool>,
    /// Whether verdicts have been read again since.
    has_waited: bool,
    /// Whether the plan passed preflight, so that its entries and settings are recorded.
    is_accepted: bool,
    /// Whether the hooks that come first are done and objects are to be written. It is recorded before they are.
    is_writing: bool,
    /// Whether every write and hook is done.
    is_applied: bool,
    warnings: Vec<String>,
}

impl<'a> Pass<'a> {
    fn new(ctx: &'a SyncContext, is_preview: bool) -> Self {
        let (run, session) = (OperationContext::new(ctx, is_preview), LedgerSession::new(ctx));
        Self { run, session, round: Round::default(), written: HashMap::new(), hook_reports: Vec::new() }
    }

    /// The report, and whether a rollback is to follow.
    async fn run(mut self) -> (SyncReport, bool) {
        let mut asked_since = self.run.ctx.options.asked_since.unwrap_or(self.run.started);
        for round in 1.. {
            let ended = match self.converge(asked_since).await {
                Err(Stop::Again) if round >= ROUNDS => Err(Stop::Failed(vec![SyncError::new(
                    Code::Superseded,
                    "other agents keep writing the ledger; run again",
                )])),
                ended => ended,
            };
            if let Some(concluded) = self.conclude(ended).await {
                return concluded;
            }
            let done = |item: Item| {
                if let Step::Done(action) = item.step { Some((item.want.id.clone(), action)) } else { None }
            };
            self.written.extend(std::mem::take(&mut self.round).items.into_iter().filter_map(done));
            (self.run.autoscalers, self.run.pruned_autoscalers, self.run.claims) = Default::default();
            asked_since = Instant::now();
        }
        unreachable!("the last round always concludes")
    }

    async fn converge(&mut self, asked_since: Instant) -> Result<(), Stop> {
        let rendered = self.read(asked_since).await?;
        self.session.lock_writes().await;
        self.plan(rendered).await?;
        if self.run.is_preview {
            return Ok(());
        }
        self.stop_if_rejected()?;
        let writes = self.round.items.iter().filter(|item| item.is_pending()).count() + self.deletions_due();
        if writes > 0 || self.round.rollout.is_some() || self.has_unstored_output() || self.needs_lease_to_record() {
            self.lock().await?;
            self.store_outputs().await?;
        } else if self.round.tried.as_ref() != self.session.root().applied.as_ref() {
            self.confirm_head().await?;
        }
        if self.makes_a_release() {
            self.name_the_cause().await;
        }
        self.round.is_accepted = true;
        if writes > 0 || self.round.rollout.is_some() {
            self.run.ctx.tell(Progress::Writing { objects: writes });
            self.round.is_writing = writes > 0 && self.round.due_hooks(Phase::PreSync).is_empty();
            self.record_progress().await?;
            self.apply().await?;
        }
        self.stop_if_failed()?;
        self.prune().await?;
        self.stop_if_failed()?;
        self.run_phase(Phase::PostSync).await?;
        self.round.is_applied = true;
        Ok(())
    }

    /// Takes the Lease, and makes sure that what was planned is still what should be done.
    async fn lock(&mut self) -> Result<(), Stop> {
        if !self.session.is_locked() {
            self.session.lock(&mut self.run).await?;
        }
        if !self.session.load(&self.run).await? || self.controls_have_changed() {
            return Err(Stop::Again);
        }
        session::gate(self.run.ctx, self.session.root()).map_err(Stop::Skipped)?;
        self.confirm_head().await
    }

    fn controls_have_changed(&self) -> bool {
        self.round.base.as_ref().is_some_and(|base| base.root.controls != self.session.root().controls)
    }

    /// A record without the Lease would cut short a pass that is still running.
    fn needs_lease_to_record(&self) -> bool {
        self.session.is_unfinished() || !self.session.stored.exists()
    }

    fn stop_if_rejected(&self) -> Result<(), Stop> {
        let blocks = |item: &Item| matches!(item.step, Step::Failed { blocks: true, .. });
        let is_rejected = self.round.items.iter().any(blocks) && !self.run.ctx.policy.continue_on_error;
        if is_rejected { Err(Stop::Failed(Vec::new())) } else { Ok(()) }
    }

    fn stop_if_failed(&self) -> Result<(), Stop> {
        if self.round.problems().next().is_some() { Err(Stop::Failed(Vec::new())) } else { Ok(()) }
    }

    /// None after a failure, since nothing is pruned then.
    fn deletions_due(&self) -> usize {
        let is_overdue = |it: &PruneCandidate| {
            self.run.ctx.policy.gardener.is_some() && it.live.as_ref().is_some_and(super::delete::is_overdue)
        };
        let due = self.round.candidates.iter().filter(|it| it.needs_write() || is_overdue(it));
        if self.stop_if_failed().is_ok() { due.count() } else { 0 }
    }
}

impl Round {
    fn due_hooks(&self, phase: Phase) -> Vec<Arc<Desired>> {
        let due = |rollout| hooks::due(&self.desired.hooks, phase, &self.occasions(Occasion::of(rollout)));
        self.rollout.as_ref().map(due).unwrap_or_default()
    }

    /// The failures of single objects.
    fn problems(&self) -> impl Iterator<Item = &SyncError> {
        self.items.iter().filter_map(Item::problem).chain(self.candidates.iter().filter_map(PruneCandidate::problem))
    }
}
