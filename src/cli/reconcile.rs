//! `reconcile`: asks whichever daemon runs a Sync for a pass now.

use super::named::Named;
use super::progress::Meter;
use super::selection::{Done, Selection};
use super::subject::Subject;
use super::view::short_id;
use super::{Context, Exit, Failure, logging};
use crate::model::ledger::{Attempt, LedgerRoot};
use crate::model::release::Release;
use crate::model::units::DurationSpec;
use crate::model::{Code, Outcome, SyncError};
use crate::ops::Request;
use std::time::Duration;

const MAX_GAP: Duration = Duration::from_secs(1);

/// Ask the daemon that runs a Sync for a pass now
#[derive(clap::Args)]
#[command(after_help = "Example:
  espalier reconcile shop --wait --timeout 2m")]
pub struct Args {
    /// The Sync
    #[arg(required_unless_present = "labels")]
    name: Option<Named>,
    #[command(flatten)]
    pub selection: Selection,
    /// Render the Sync's charts afresh, as `helm upgrade` would, though nothing has changed. What they generate without
    /// `lookup` is generated anew
    #[arg(long)]
    upgrade: bool,
    /// Wait for the Sync's own pass, and exit as `sync --once` would for it. Children have passes of their own
    #[arg(long, env = "ESPALIER_WAIT")]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "5m", requires = "wait")]
    timeout: DurationSpec,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let reconcile = async |sync: &Subject| reconcile(sync, &args, context).await;
    Ok(Exit::worst(&args.selection.act(args.name.clone(), context, reconcile).await?))
}

async fn reconcile(sync: &Subject, args: &Args, context: &Context) -> Done {
    let done = sync.perform(&Request::Reconcile { upgrade: args.upgrade }, context).await?;
    let Some(request) = done.pass.filter(|_| args.wait) else {
        return Ok((done.message, if args.wait { Exit::Skipped } else { Exit::Succeeded }));
    };
    let Ok(answered) = tokio::time::timeout(args.timeout.0, answer(sync, request)).await else {
        let message = format!(
            "no pass of {} ended within {}; check that a daemon runs it and that its spec does not suspend it, or run \
             `espalier sync --once`",
            sync.owner(),
            args.timeout
        );
        return Err(SyncError::new(Code::Timeout, message));
    };
    let (attempt, outcome, root) = answered?;
    let waiting = &root.gate.waiting;
    attempt.errors.iter().for_each(logging::error);
    let mut sentence = outcome.to_string();
    if !attempt.revision.id.is_empty() {
        sentence += &format!(" at {}", short_id(&attempt.revision.id));
    }
    if outcome == Outcome::Held {
        sentence += &format!("; `{}` lists the deletions", sync.command("status", &[], context));
    }
    sentence.extend(waiting.iter().map(|waiting| format!("; {}", waiting.message)));
    if root.history.last().is_some_and(Release::has_children) {
        let status = sync.command("status", &[], context);
        sentence += &format!("; its children are not waited for, and `{status}` shows them");
    }
    Ok((sentence, Exit::worst(&[outcome.into(), if waiting.is_some() { Exit::Skipped } else { Exit::Succeeded }])))
}

/// Polls the ledger until the requested pass ends. Unlike a watch, polling needs no extra permission.
async fn answer(sync: &Subject, request: u64) -> Result<(Attempt, Outcome, LedgerRoot), SyncError> {
    let meter = Meter::new(&sync.owner().name);
    meter.say("waiting for a pass");
    let mut gap = Duration::from_millis(50);
    loop {
        tokio::time::sleep(gap).await;
        gap = MAX_GAP.min(gap * 3 / 2);
        let root = sync.root().await?;
        if let Some(attempt) = root.attempt.clone().filter(|_| root.reconciled >= request)
            && let Some(outcome) = attempt.outcome
        {
            return Ok((attempt, outcome, root));
        }
    }
}
