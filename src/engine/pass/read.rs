//! The first step: the ledger, discovery and the revision, all at once.

use super::values::Input;
use crate::api::sync::Apply;
use crate::engine::operation::OperationContext;
use crate::engine::session::{self, LedgerSession, Stop};
use crate::engine::{Artifact, Rendering};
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

/// An artifact and its manifests. The manifests are `None` if there is a chart, which needs the ledger first.
type Artifacts = (Arc<dyn Artifact>, Option<Rendering>);
type Read = Result<Artifacts, SyncError>;

struct Reader<'a, 'r> {
    op: &'a mut OperationContext<'r>,
    session: &'a mut LedgerSession,
    input: Input,
}

/// Releases the write lock, so that repairs can run during this step.
pub async fn read(
    op: &mut OperationContext<'_>,
    session: &mut LedgerSession,
    asked_since: Instant,
) -> (Input, Result<Rendered, Stop>) {
    session.unlock_writes();
    let mut reader = Reader { op, session, input: Input::default() };
    let rendered = reader.read(asked_since).await;
    (reader.input, rendered)
}

impl Reader<'_, '_> {
    async fn read(&mut self, asked_since: Instant) -> Result<Rendered, Stop> {
        let ctx = self.op.ctx;
        let deadline = self.op.deadline;
        let version = ctx.options.passage.as_ref().and_then(|passage| passage.version());
        let mut head = pin!(async {
            let artifact = ctx.manifests.head(asked_since, deadline).await;
            if version.is_some() { Ok((artifact?, None)) } else { render(artifact, deadline).await }
        });
        let (state, read_early) = {
            let op = &*self.op;
            let session = &*self.session;
            let state = async { tokio::join!(session.store().load(Some(&session.stored)), op.cached_discovery()) };
            // The source is not waited for here: it may hang, and the ledger may say that it is not needed.
            match select(pin!(op.with_deadline("the ledger", state)), head.as_mut()).await {
                Either::Left((state, _)) => (state, None),
                Either::Right((read, state)) => (state.await, Some(read)),
            }
        };
        self.input.tried = read_early.iter().flatten().map(|(artifact, _)| artifact.revision().clone()).next();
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
        let (artifact, rendered) = match (self.pinned(&base.root)?, read_early) {
            (Some((revision, release)), _) => self.return_to(&revision, release, &base.root).await?,
            (None, Some(read)) => read?,
            (None, None) => self.await_source(head).await?,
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
        let (artifact, rendered) = Box::pin(self.through_gate(&base.root)).await?.unwrap_or((artifact, rendered));
        self.input.fallback = Box::pin(self.fallback_for(&*artifact, rendered.as_ref(), &base.root)).await?;
        let (artifact, rendered) = match self.input.fallback.clone() {
            Some(fallback) => self.return_to(&fallback.to, fallback.release, &base.root).await?,
            None => (artifact, rendered),
        };
        self.input.applying = artifact.revision().clone();
        self.refuse_if_older().await?;
        let may_observe =
            ctx.policy.apply == Apply::OnRequest && !stance::is_owed(&base.root, self.input.fallback.is_some());
        let purpose = if self.op.is_preview || may_observe { Purpose::Preview } else { Purpose::Apply };
        let with_charts = async { Ok(artifact.render(base.root.chart_history(purpose), deadline).await) };
        match rendered {
            Some(rendered) => rendered,
            None => self.await_source(with_charts).await?,
        }
        .map_err(Stop::Failed)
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
    async fn through_gate(&mut self, root: &LedgerRoot) -> Result<Option<Artifacts>, Stop> {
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
        let (manifests, deadline) = (self.input.source.as_ref().unwrap_or(&ctx.manifests), self.op.deadline);
        let read = async { Ok(render(manifests.at(&revision.id, deadline).await, deadline).await) };
        let read = match self.await_source(read).await? {
            // A shallow checkout, or a folder outside Git, lacks the files of the present release.
            Err(problem) if ctx.is_kept_by_gate() && (problem.code == Code::Source || !revision.is_lasting()) => {
                let reason = format!("{waiting}; its present release is not repaired meanwhile, since {problem}");
                return Err(Stop::Skipped(reason));
            }
            read => read?,
        };
        self.input.tried = Some(read.0.revision().clone());
        Ok(Some(read))
    }

    /// Returns the recorded fallback if `artifact` has the same manifests that were rolled back.
    async fn fallback_for(
        &self,
        artifact: &dyn Artifact,
        rendered: Option<&Rendering>,
        root: &LedgerRoot,
    ) -> Result<Option<Fallback>, SyncError> {
        let ctx = self.op.ctx;
        let applies = ctx.policy.rollback_on_failure && !self.input.is_rollback && !ctx.options.ignores_rollbacks;
        let Some(fallback) = history::fallback(root).filter(|_| applies) else { return Ok(None) };
        let is_same = match (fallback.identity, rendered) {
            // It has been let through nothing newer.
            _ if self.op.ctx.is_kept_by_gate() => true,
            (None, _) => fallback.failed == artifact.revision().id,
            (Some(bad), Some(rendered)) => rendered.as_ref().is_ok_and(|rendered| rendered.identity() == bad),
            // If the chart cannot be fetched just now, compare revisions, since it may still be the bad one.
            (Some(bad), None) => {
                let identity = self.await_source(async { Ok(artifact.identity(self.op.deadline).await) }).await?;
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
        let deadline = self.op.deadline;
        self.await_source(async { render(manifests.at(revision, deadline).await, deadline).await }).await
    }

    /// Allows an extra second, since the source enforces the deadline itself and gives a better message.
    async fn await_source<T>(&self, read: impl Future<Output = Result<T, SyncError>>) -> Result<T, SyncError> {
        let overdue = tokio::time::timeout_at((self.op.deadline + Duration::from_secs(1)).into(), read);
        match self.op.ctx.cancel.run_until_cancelled(overdue).await {
            Some(Ok(read)) => read,
            _ => Err(self.op.stopped("the source")),
        }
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

async fn render(artifact: Result<Arc<dyn Artifact>, SyncError>, deadline: Instant) -> Read {
    let artifact = artifact?;
    let rendered = artifact.try_render(None, deadline).await;
    Ok((artifact, rendered))
}
