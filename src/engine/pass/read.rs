//! The first step: the ledger, the catalog and the revision, all at once.

use super::Pass;
use crate::engine::journal::{self, Stop};
use crate::engine::{Offer, Rendering};
use crate::model::chart::Purpose;
use crate::model::ledger::{Fallback, Root};
use crate::model::{Code, Problem, Rendered};
use crate::plan::history;
use futures::future::{Either, select};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Without its manifests if it has a chart, which waits for the ledger.
type Read = Result<(Arc<dyn Offer>, Option<Rendering>), Problem>;

impl Pass<'_> {
    pub(super) async fn read(&mut self, asked_since: Instant) -> Result<Rendered, Stop> {
        let (job, deadline) = (self.run.job, self.run.deadline);
        self.journal.lend_pen();
        let mut head = pin!(async { render(job.supply.head(asked_since, deadline).await, deadline).await });
        let (state, read_early) = {
            let (run, journal) = (&self.run, &self.journal);
            let state = async { tokio::join!(journal.store().load(Some(&journal.stored)), run.usual_catalog()) };
            // The source is not waited for here: it may hang, and the ledger may say that it is not needed.
            match select(pin!(run.within("the ledger", state)), head.as_mut()).await {
                Either::Left((state, _)) => (state, None),
                Either::Right((read, state)) => (state.await, Some(read)),
            }
        };
        self.round.tried = read_early.iter().flatten().map(|(offer, _)| offer.revision().clone()).next();
        let (stored, catalog) = state?;
        self.run.catalog = catalog?;
        self.journal.accept(stored?, &self.run);
        let base = self.round.base.insert(self.journal.stored.ledger.clone()).clone();
        match journal::gate(job, &base.root) {
            Err(reason) if self.run.is_preview => {
                self.round.warnings.push(format!("a pass would be skipped now: {reason}"))
            }
            gate => gate.map_err(Stop::Skipped)?,
        }
        let (offer, rendered) = match (self.pinned(&base.root)?, read_early) {
            (Some((revision, release)), _) => self.return_to(&revision, release, &base.root).await?,
            (None, Some(read)) => read?,
            (None, None) => self.await_source(head).await?,
        };
        self.round.tried = Some(offer.revision().clone());
        if let Some(obstacle) = job.options.obstacle.clone().filter(|_| !self.round.is_rollback) {
            return Err(obstacle.into());
        }
        let is_unproved = job.options.proved.as_ref().is_some_and(|proved| *proved != offer.revision().id);
        if is_unproved && !self.round.is_rollback {
            let message = "a newer commit has come, which the dependencies have yet to prove";
            return Err(Stop::Failed(vec![Problem::new(Code::Superseded, message)]));
        }
        self.round.fallback = Box::pin(self.fallback_for(&*offer, rendered.as_ref(), &base.root)).await?;
        let (offer, rendered) = match self.round.fallback.clone() {
            Some(fallback) => self.return_to(&fallback.to, fallback.release, &base.root).await?,
            None => (offer, rendered),
        };
        self.round.applying = offer.revision().clone();
        self.refuse_if_older().await?;
        let purpose = if self.run.is_preview { Purpose::Preview } else { Purpose::Apply };
        let with_charts = async { Ok(offer.render(base.root.chart_history(purpose), deadline).await) };
        match rendered {
            Some(rendered) => rendered,
            None => self.await_source(with_charts).await?,
        }
        .map_err(Stop::Failed)
    }

    /// The revision and the release that a person has pinned, or wants to see a return to.
    fn pinned(&self, root: &Root) -> Result<Option<(String, Option<u64>)>, Problem> {
        let Some(number) = self.run.job.options.release else {
            return Ok(root.controls.pin.as_ref().map(|pin| (pin.revision.clone(), pin.release)));
        };
        let absent = || Problem::new(Code::NotFound, format!("the history of {} has no release {number}", root.owner));
        Ok(Some((history::numbered(root, number).ok_or_else(absent)?.revision.id.clone(), Some(number))))
    }

    /// Present if `offer` has the very manifests that were rolled back from.
    async fn fallback_for(
        &self,
        offer: &dyn Offer,
        rendered: Option<&Rendering>,
        root: &Root,
    ) -> Result<Option<Fallback>, Problem> {
        let applies = self.run.job.policy.rollback_on_failure && !self.round.is_rollback;
        let Some(fallback) = history::fallback(root).filter(|_| applies) else { return Ok(None) };
        let is_same = match (fallback.identity, rendered) {
            (None, _) => fallback.failed == offer.revision().id,
            (Some(bad), Some(rendered)) => rendered.as_ref().is_ok_and(|rendered| rendered.identity() == bad),
            // A chart that cannot be fetched for a moment may be the same when it can.
            (Some(bad), None) => {
                let identity = self.await_source(async { Ok(offer.identity(self.run.deadline).await) }).await?;
                identity.map_or(fallback.failed == offer.revision().id, |identity| identity == bad)
            }
        };
        Ok(is_same.then_some(fallback))
    }

    async fn return_to(&mut self, revision: &str, release: Option<u64>, root: &Root) -> Read {
        let release = release.and_then(|number| history::numbered(root, number));
        (self.round.is_rollback, self.round.returns_to) = (true, release.cloned());
        let (supply, deadline) = (self.run.job.supply_of(release), self.run.deadline);
        self.await_source(async { render(supply.at(revision, deadline).await, deadline).await }).await
    }

    /// The source keeps the deadline itself, and says better what it was waiting for.
    async fn await_source<T>(&self, read: impl Future<Output = Result<T, Problem>>) -> Result<T, Problem> {
        let overdue = tokio::time::timeout_at((self.run.deadline + Duration::from_secs(1)).into(), read);
        match self.run.job.cancel.run_until_cancelled(overdue).await {
            Some(Ok(read)) => read,
            _ => Err(self.run.stopped("the source")),
        }
    }

    async fn refuse_if_older(&self) -> Result<(), Problem> {
        let (job, root, offered) = (self.run.job, self.journal.root(), &self.round.applying);
        if job.options.allow_older || self.round.is_rollback {
            return Ok(());
        }
        // A pass that failed or stopped part-way has written its revision too.
        let unfinished = root.attempt.as_ref().filter(|it| it.outcome.is_none()).map(|it| &it.revision);
        for applied in [root.applied.as_ref(), root.history.last().map(|release| &release.revision), unfinished] {
            if let Some(applied) = applied
                && applied.id != offered.id
                && let Some(reason) = job.supply.why_older(offered, applied).await
            {
                return Err(Problem::new(Code::Older, format!("{reason}; --allow-older applies it all the same")));
            }
        }
        Ok(())
    }

    /// Asks the remote again if another agent has recorded another revision: ours may be the older of the two.
    pub(super) async fn confirm_head(&mut self) -> Result<(), Stop> {
        let (job, Some(tried)) = (self.run.job, &self.round.tried) else { return Ok(()) };
        let recorded = self.journal.root().attempt.as_ref().map(|attempt| &attempt.revision.id);
        if job.memory.is_own_record() || self.round.is_rollback || recorded.is_none_or(|recorded| *recorded == tried.id)
        {
            return Ok(());
        }
        let head = self.run.within("the source", job.supply.head(Instant::now(), self.run.deadline)).await??;
        if head.revision().id == tried.id { Ok(()) } else { Err(Stop::Again) }
    }
}

async fn render(offer: Result<Arc<dyn Offer>, Problem>, deadline: Instant) -> Read {
    let offer = offer?;
    let rendered = offer.try_render(None, deadline).await;
    Ok((offer, rendered))
}
