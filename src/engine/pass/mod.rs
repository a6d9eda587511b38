//! One pass, as four steps that each return a value: read the input, make a plan, apply it, and report.

mod apply;
mod checks;
mod deferred;
mod finish;
mod generated;
mod left;
mod plan;
mod read;
mod record;
mod release;
mod values;
mod waves;

use super::SyncContext;
use super::operation::OperationContext;
use super::session::{LedgerSession, MAX_ATTEMPTS, Stop};
use crate::model::{Code, SyncError, SyncReport};
use crate::plan::redaction::Redacted;
use crate::plan::stance::Stance;
use finish::Finished;
use std::time::Instant;
use values::{Done, Plan};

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
        let (input, rendered) = Box::pin(read::read(op, session, asked_since)).await;
        let (plan, planned) = match rendered {
            Ok(rendered) => Box::pin(plan::plan(op, session, &input, rendered)).await,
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
        (op.autoscalers, op.pruned_autoscalers, op.claims) = Default::default();
        (op.is_preview, op.stance) = (is_preview, Stance::Write);
        asked_since = Instant::now();
    }
    unreachable!("a pass that may not start over finishes")
}
