//! One pass, as steps that each return a value: read the input, recall or make a plan, apply it, and report.

mod apply;
mod checks;
mod deferred;
mod finish;
mod generated;
mod left;
mod plan;
mod read;
mod recall;
mod record;
mod release;
mod values;
mod waves;

pub use recall::Recalled;

use super::listing::Survey;
use super::operation::OperationContext;
use super::session::{LedgerSession, MAX_ATTEMPTS, Stop};
use super::{Artifact, SyncContext};
use crate::model::{Code, SyncError, SyncReport};
use crate::plan::redaction::Redacted;
use crate::plan::stance::Stance;
use finish::Finished;
use std::time::Instant;
use values::{Done, Input, Plan};

/// One pass. It never fails: the report says how it ended.
pub async fn sync(ctx: &SyncContext) -> Redacted<SyncReport> {
    if ctx.policy.observe {
        return preview(ctx).await;
    }
    let first = Box::pin(pass(ctx, false)).await;
    match first.falls_back {
        true => Box::pin(pass(ctx, false)).await.report.after(first.report),
        false => first.report,
    }
}

/// What `sync` would do, with diffs, and no write.
pub async fn preview(ctx: &SyncContext) -> Redacted<SyncReport> {
    Box::pin(pass(ctx, true)).await.report
}

async fn pass(ctx: &SyncContext, is_preview: bool) -> Finished {
    let op = &mut OperationContext::new(ctx, is_preview);
    let session = &mut LedgerSession::new(ctx);
    let mut asked_since = ctx.options.asked_since.unwrap_or(op.started);
    let mut done = Done::default();
    for attempt in 1.. {
        let (input, artifact) = Box::pin(read::read(op, session, asked_since, attempt == 1)).await;
        let planned = match artifact {
            Ok(artifact) => Box::pin(recall_or_render(op, session, &input, &*artifact, attempt == 1)).await,
            Err(stop) => Err(stop),
        };
        let (plan, planned) = match planned {
            Ok(Some(planned)) => planned,
            Ok(None) => {
                // The time in the queue is not the Sync's, and what was read before it is out of date.
                *op = OperationContext::new(ctx, is_preview);
                continue;
            }
            Err(stop) => (Plan::default(), Err(stop)),
        };
        let (applied, mut ended) = Box::pin(apply::apply(op, session, &input, plan, done, planned)).await;
        if matches!(ended, Err(Stop::Again)) && attempt >= MAX_ATTEMPTS {
            let message = "other agents keep writing the ledger; run again";
            ended = Err(Stop::Failed(vec![SyncError::new(Code::Superseded, message)]));
        }
        if let Some(finished) = Box::pin(finish::finish(op, session, applied.state(&input), ended)).await {
            return finished;
        }
        // Another agent has recorded meanwhile, or the cluster serves other kinds, so the pass starts over.
        done = applied.carry_over();
        (op.autoscalers, op.pruned_autoscalers, op.family) = Default::default();
        (op.is_preview, op.stance) = (is_preview, Stance::Write);
        asked_since = Instant::now();
    }
    unreachable!("a pass that may not start over finishes")
}

/// Plans from the ledger if nothing has changed, and else from a render. Returns `None` after a wait for admission.
async fn recall_or_render(
    op: &mut OperationContext<'_>,
    session: &mut LedgerSession,
    input: &Input,
    artifact: &dyn Artifact,
    may_recall: bool,
) -> Result<Option<(Plan, Result<(), Stop>)>, Stop> {
    let options = &op.ctx.options;
    let is_plain = !input.is_rollback && options.passage.is_none() && !options.only_adopts;
    let base = session.stored.ledger.clone();
    let mut recalled = (may_recall && is_plain).then(|| Recalled::of(op.ctx, &op.discovery, &base)).flatten();
    let mut survey = Survey::default();
    if let Some(Recalled { record, .. }) = &recalled
        && op.with_deadline("the source", artifact.has_inputs(record.clone(), op.deadline)).await?
        && let Some(recalled) = recalled.take()
    {
        // With no object to ask about, only the new commit is left to record. It may have changed another Sync.
        let only_records = base.root.applied.as_ref() != Some(&input.applying)
            && !op.ctx.policy.awaits_health()
            && op.ctx.cache.restorable().is_empty();
        if let Some(turn) = options.record_turn.as_ref().filter(|_| only_records) {
            turn().await;
        }
        if let Some(plan) = Box::pin(recall::plan(op, session, input, recalled, &mut survey)).await? {
            return Ok(Some((plan, Ok(()))));
        }
    }
    if let Some(admission) = &op.ctx.admission
        && op.ctx.cancel.run_until_cancelled(admission()).await.ok_or_else(|| op.stopped("its turn"))?
    {
        return Ok(None);
    }
    // Most objects will turn out to be the same as last time, so they are listed during the render.
    let objects = recalled.filter(|it| !it.record.has_secrets).map(|it| it.objects);
    let survey = async {
        Ok(match objects {
            Some(objects) => Survey::take(op, &objects, &base.entries).await,
            None => survey,
        })
    };
    let (rendered, survey) = tokio::try_join!(read::render(op, &base.root, input, artifact), survey)?;
    Ok(Some(Box::pin(plan::plan(op, session, input, rendered, survey)).await))
}
