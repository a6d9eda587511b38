//! `approve`: releases the held deletions that a person has seen.

use super::errors::failed;
use super::named::Named;
use super::recorded::Recorded;
use super::terminal::{ask, can_ask, print, safe};
use super::view::{counted, short_id};
use super::{Context, Exit, Failure, Format};
use crate::model::report::Approval;
use crate::model::revision;
use crate::{engine, ops};

/// Release, once, exactly the deletions that are held now
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier approve shop
  espalier approve shop --revision 1a2b3c4 --holds 5d6e7f8a9b

`espalier status shop` prints the second form. Without --revision, --holds or --yes, it lists the deletions and asks, if \
it runs on a terminal.")]
pub struct Args {
    /// The Sync
    name: Named,
    /// Refuse unless this is the revision of the pass that holds them, or its start
    #[arg(long, value_name = "REV", value_parser = super::rollback::revision_prefix)]
    revision: Option<String>,
    /// Refuse unless the held deletions are the very ones that were shown with this token
    #[arg(long, value_name = "TOKEN")]
    holds: Option<String>,
    /// Do not list the deletions and ask first
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let sync = Recorded::open(args.name.clone(), context).await?;
    let (report, stored) = engine::status(&sync.cluster, &sync.owner, false).await?;
    let owner = &sync.owner;
    let status = context.command_for("status", &sync.owner, &[]);
    let Some(approval) = report.approval() else {
        return Err(failed(format!("{owner} holds no deletion, so there is nothing to approve; see `{status}`")).into());
    };
    if let Some(mismatch) = args.mismatch(&approval) {
        return Err(
            failed(format!("{owner} {mismatch}, so nothing was approved; see what it holds with `{status}`")).into()
        );
    }
    let lines = |verb: &str| -> String {
        report.held().map(|it| safe(format!("{verb:<8} {}: {}", it.id(), it.message)) + "\n").collect()
    };
    let deletions = counted(report.held().count(), "deletion");
    if args.revision.is_none() && args.holds.is_none() && !args.yes && can_ask() {
        let listed = lines("held");
        if !ask(&format!("{listed}Approve {deletions} for {owner}? [y/N] "))? {
            return Err(failed("nothing was approved").into());
        }
    }
    if !ops::approve(&sync.store, sync.user(context).await, stored.ledger.root.serial).await? {
        return Err(
            failed(format!("the ledger of {owner} was replaced, so nothing was approved; see `{status}`")).into()
        );
    }
    if context.output == Format::Text {
        print(&lines("approve"))?;
    }
    let maker = if stored.ledger.root.controls.retiring { "the Sync's deletion" } else { "the next pass" };
    sync.confirm(&format!("approved {deletions}, which {maker} makes"), context).await
}

impl Args {
    /// How the holds differ from those that the command names.
    fn mismatch(&self, now: &Approval) -> Option<String> {
        match self.revision.as_ref().filter(|expected| !revision::is_named(&now.revision, expected)) {
            Some(expected) if now.revision.is_empty() => {
                Some(format!("could not read its source in its last pass, and so is not at {expected}"))
            }
            Some(expected) => Some(format!("is at {} now, not {expected}", short_id(&now.revision))),
            None => {
                let differs = self.holds.as_ref().is_some_and(|token| *token != now.token);
                differs.then(|| "holds other deletions now than those that were shown".into())
            }
        }
    }
}
