//! The first step: the ledger, the catalog and the revision, all at once.

use super::Pass;
use crate::engine::journal::{self, Stop};
use crate::engine::{Offer, Rendering};
use crate::model::chart::Purpose;
use crate::model::{Code, Problem, Rendered};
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
        let (offer, rendered) = match (&base.root.controls.pin, read_early) {
            (Some(pin), _) => self.read_at(&pin.revision).await?,
            (None, Some(read)) => read?,
            (None, None) => self.await_source(head).await?,
        };
        self.round.tried = Some(offer.revision().clone());
        let fallback = base.root.fallback.as_ref().filter(|fallback| {
            job.policy.rollback_on_failure && base.root.controls.pin.is_none() && fallback.failed == offer.revision().id
        });
        self.round.is_rollback = fallback.is_some() || base.root.controls.pin.is_some();
        let (offer, rendered) = match fallback {
            Some(fallback) => self.read_at(&fallback.to).await?,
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

    async fn read_at(&self, revision: &str) -> Read {
        let (supply, deadline) = (&self.run.job.supply, self.run.deadline);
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
