//! The first step: the ledger, discovery and the revision, all at once.

use super::values::Input;
use crate::api::sync::Apply;
use crate::engine::operation::OperationContext;
use crate::engine::session::{self, LedgerSession, Stop};
use crate::engine::{Artifact, ChangeDetection};
use crate::model::chart::Purpose;
use crate::model::ledger::{Fallback, LedgerRoot};
use crate::model::release::{Release, Version};
use crate::model::{Code, Policy, Rendered, SyncError};
use crate::plan::gate::Course;
use crate::plan::{history, stance};
use futures::future::{Either, select};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

type Read = Result<Arc<dyn Artifact>, SyncError>;

struct Reader<'a, 'r> {
    op: &'a mut OperationContext<'r>,
    session: &'a mut LedgerSession,
    input: Input,
}

/// Returns the revision to apply. Releases the write lock, so that repairs can run during this step.
pub async fn read(
    op: &mut OperationContext<'_>,
    session: &mut LedgerSession,
    asked_since: Instant,
    is_first: bool,
) -> (Input, Result<Arc<dyn Artifact>, Stop>) {
    session.unlock_writes();
    let mut reader = Reader { op, session, input: Input::default() };
    let artifact = reader.read(asked_since, is_first).await;
    (reader.input, artifact)
}

pub async fn render(
    op: &OperationContext<'_>,
    root: &LedgerRoot,
    input: &Input,
    artifact: &dyn Artifact,
) -> Result<Rendered, Stop> {
    let may_observe = op.ctx.policy.apply == Apply::OnRequest && !stance::is_owed(root, input.fallback.is_some());
    let purpose = if op.is_preview || may_observe { Purpose::Preview } else { Purpose::Apply };
    let rendering = async { Ok(artifact.render(root.chart_history(purpose), op.deadline).await) };
    await_source(op, rendering).await?.map_err(Stop::Failed)
}

impl Reader<'_, '_> {
    async fn read(&mut self, asked_since: Instant, is_first: bool) -> Result<Arc<dyn Artifact>, Stop> {
        let ctx = self.op.ctx;
        let mut head = ctx.manifests.head(asked_since, self.op.deadline);
        let (state, read_early) = {
            let op = &*self.op;
            let session = &*self.session;
            // A pass that writes an object reads the ledger again under the Lease, and any record is a compare-and-swap.
            let trusts_watches = is_first && ctx.options.detection == ChangeDetection::WatchCache;
            let ledger = async {
                match ctx.cache.ledger_as_watched().filter(|_| trusts_watches) {
                    Some(stored) => Ok(stored),
                    None => Box::pin(session.store().load_with_others(Some(&session.stored))).await,
                }
            };
            let state = async { tokio::join!(ledger, op.cached_discovery()) };
            // The source is not waited for here: it may hang, and the ledger may say that it is not needed.
            match select(pin!(op.with_deadline("the ledger", state)), &mut head).await {
                Either::Left((state, _)) => (state, None),
                Either::Right((read, state)) => (state.await, Some(read)),
            }
        };
        self.input.tried = read_early.iter().flatten().map(|artifact| artifact.revision().clone()).next();
        let (stored, discovery) = state?;
        self.op.discovery = discovery?;
        self.session.accept(stored?, self.op);
        let base = self.input.base.insert(self.session.stored.ledger.clone()).clone();
        refuse_another_kind(&ctx.policy, &base.root)?;
        match session::write_permission(ctx, &base.root) {
            Err(reason) if self.op.is_preview => {
                self.input.warnings.push(format!("a pass would be skipped now: {reason}"))
            }
            gate => gate.map_err(Stop::Skipped)?,
        }
        let artifact = match (self.pinned(&base.root)?, read_early) {
            (Some((revision, release)), _) => self.return_to(&revision, release, &base.root).await?,
            (None, Some(read)) => read?,
            (None, None) => await_source(self.op, head).await?,
        };
        self.input.tried = Some(artifact.revision().clone());
        if let Some(obstacle) = ctx.options.obstacle.clone().filter(|_| !self.input.is_rollback) {
            return Err(obstacle.into());
        }
        let is_unproved = ctx.options.proved.as_ref().is_some_and(|proved| *proved != artifact.revision().id);
        if let Some(reason) = ctx.options.postponement.clone().filter(|_| !self.input.is_rollback) {
            return Err(Stop::Skipped(reason));
        }
        if is_unproved && !self.input.is_rollback {
            return Err(superseded("a newer commit has come, which the dependencies have yet to prove"));
        }
        let artifact = Box::pin(self.through_gate(&base.root)).await?.unwrap_or(artifact);
        self.input.fallback = Box::pin(self.fallback_for(&*artifact, &base.root)).await?;
        let artifact = match self.input.fallback.clone() {
            Some(fallback) => self.return_to(&fallback.to, fallback.release, &base.root).await?,
            None => artifact,
        };
        self.input.applying = artifact.revision().clone();
        self.input.location = self.input.source.as_ref().unwrap_or(&ctx.manifests).location();
        self.refuse_if_older().await?;
        Ok(artifact)
    }

    /// Returns the revision and release that are pinned, or whose rollback is being previewed.
    fn pinned(&self, root: &LedgerRoot) -> Result<Option<(String, Option<u64>)>, SyncError> {
        let Some(number) = self.op.ctx.options.release else {
            let pin = root.controls.pin.as_ref().filter(|_| !self.op.ctx.options.ignores_rollbacks);
            return Ok(pin.map(|pin| (pin.revision.clone(), pin.release)));
        };
        let absent =
            || SyncError::new(Code::NotFound, format!("the history of {} has no release {number}", root.owner));
        Ok(Some((history::numbered(root, number).ok_or_else(absent)?.revision.id.clone(), Some(number))))
    }

    /// Reads the version that the gate has chosen, unless that is the head.
    async fn through_gate(&mut self, root: &LedgerRoot) -> Result<Option<Arc<dyn Artifact>>, Stop> {
        let ctx = self.op.ctx;
        let Some(passage) = ctx.options.passage.as_ref().filter(|_| !self.input.is_rollback) else {
            let is_unasked = ctx.policy.is_gated && self.op.is_preview && !self.input.is_rollback;
            self.input.warnings.extend(is_unasked.then(|| "promoteAfter may hold this revision back".into()));
            return Ok(None);
        };
        let waiting = passage.gate.waiting.as_ref().map_or("it waits at its gate", |it| &it.message);
        if passage.course == Course::Wait {
            return Err(Stop::Skipped(waiting.into()));
        }
        // A release of this very pass, or the fallback from it, changes nothing about the decision.
        let is_own = |last: &Release| last.identity == passage.admitted || root.fallback.is_some();
        if root.history.last().is_some_and(|last| last.number != passage.after && !is_own(last)) {
            return Err(superseded("another agent has made a release since the gate was asked; run again"));
        }
        let Some(Version { revision, settings }) = passage.version() else { return Ok(None) };
        self.input.source = settings.as_ref().and_then(|settings| ctx.manifests.under(settings));
        let manifests = self.input.source.as_ref().unwrap_or(&ctx.manifests);
        let deadline = self.op.deadline;
        let read = async { Ok(manifests.at(&revision.id, deadline).await) };
        let read = match await_source(self.op, read).await? {
            // A shallow checkout, or a folder outside Git, lacks the files of the present release.
            Err(problem) if ctx.is_kept_by_gate() && (problem.code == Code::Source || !revision.is_immutable()) => {
                let reason = format!("{waiting}; its present release is not repaired meanwhile, since {problem}");
                return Err(Stop::Skipped(reason));
            }
            read => read?,
        };
        self.input.tried = Some(read.revision().clone());
        Ok(Some(read))
    }

    /// Returns the recorded fallback if `artifact` has the same manifests that were rolled back.
    async fn fallback_for(&self, artifact: &dyn Artifact, root: &LedgerRoot) -> Result<Option<Fallback>, SyncError> {
        let ctx = self.op.ctx;
        let applies = ctx.policy.rollback_on_failure && !self.input.is_rollback && !ctx.options.ignores_rollbacks;
        let Some(fallback) = history::fallback(root).filter(|_| applies) else { return Ok(None) };
        let is_same = match fallback.identity {
            // It has been let through nothing newer.
            _ if self.op.ctx.is_kept_by_gate() => true,
            None => fallback.failed == artifact.revision().id,
            // If the chart cannot be fetched just now, compare revisions, since it may still be the bad one.
            Some(bad) => {
                let identity = await_source(self.op, async { Ok(artifact.identity(self.op.deadline).await) }).await?;
                identity.map_or(fallback.failed == artifact.revision().id, |identity| identity == bad)
            }
        };
        Ok(is_same.then_some(fallback))
    }

    async fn return_to(&mut self, revision: &str, release: Option<u64>, root: &LedgerRoot) -> Read {
        let release = release.and_then(|number| history::numbered(root, number));
        self.input.is_rollback = true;
        self.input.source = None;
        self.input.returns_to = release.cloned();
        let manifests = self.op.ctx.source_of(release);
        await_source(self.op, manifests.at(revision, self.op.deadline)).await
    }

    async fn refuse_if_older(&self) -> Result<(), SyncError> {
        let ctx = self.op.ctx;
        let root = self.session.root();
        let offered = &self.input.applying;
        if ctx.options.allow_older || self.input.is_rollback {
            return Ok(());
        }
        // A pass that failed or stopped part-way has written its revision too.
        let unfinished = root.attempt.as_ref().filter(|it| it.outcome.is_none()).map(|it| &it.revision);
        for applied in [root.applied.as_ref(), root.history.last().map(|release| &release.revision), unfinished] {
            if let Some(applied) = applied
                && applied.id != offered.id
                && let Some(reason) = ctx.manifests.why_older(offered, applied).await
            {
                return Err(SyncError::new(Code::Older, format!("{reason}; --allow-older applies it all the same")));
            }
        }
        Ok(())
    }
}

fn superseded(message: &str) -> Stop {
    Stop::Failed(vec![SyncError::new(Code::Superseded, message)])
}

/// A set would prune all the objects of a Sync of its name, and a Sync would abandon a set's children.
fn refuse_another_kind(policy: &Policy, root: &LedgerRoot) -> Result<(), SyncError> {
    if root.history.is_empty() || root.settings.is_set == policy.is_set {
        return Ok(());
    }
    let kind = if root.settings.is_set { "SyncSet" } else { "Sync" };
    let message = format!("the name {} is that of a {kind}; choose another, or `espalier delete` that one", root.owner);
    Err(SyncError::new(Code::Ledger, message))
}

/// Allows an extra second, since the source enforces the deadline itself and gives a better message.
async fn await_source<T>(
    op: &OperationContext<'_>,
    read: impl Future<Output = Result<T, SyncError>>,
) -> Result<T, SyncError> {
    let overdue = tokio::time::timeout_at((op.deadline + Duration::from_secs(1)).into(), read);
    match op.ctx.cancel.run_until_cancelled(overdue).await {
        Some(Ok(read)) => read,
        _ => Err(op.stopped("the source")),
    }
}
