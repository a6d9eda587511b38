//! `promote`: lets a release through its gate.

use super::errors::failed;
use super::named::Named;
use super::recorded::Recorded;
use super::selection::Selection;
use super::{Context, Exit, Failure};
use crate::model::release::Promotion;
use crate::model::revision::short;
use crate::ops;
use chrono::Utc;

/// Approve the one proved release that waits for a Sync
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier promote shop-prod
  espalier promote -l env=prod --revision 1a2b3c4
  espalier promote shop-prod --skip-gates --reason \"incident 7\"

It fails if nothing is approved. The next pass rolls the release out.")]
pub struct Args {
    /// The Sync
    #[arg(required_unless_present = "labels")]
    name: Option<Named>,
    #[command(flatten)]
    selection: Selection,
    /// Refuse unless this is the revision that waits, or its start
    #[arg(long, value_name = "REV", value_parser = super::rollback::revision_prefix)]
    revision: Option<String>,
    /// Let the newest revision through, once, though it is not proved
    #[arg(long, requires = "reason")]
    skip_gates: bool,
    /// Why, for the history
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,
}

fn reason(text: &str) -> Result<String, String> {
    if text.trim().is_empty() { Err("it is empty".into()) } else { super::suspend::reason(text) }
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let promote = async |sync: &Recorded| {
        let (by, reason) = (sync.user(context).await, args.reason.clone().unwrap_or_default());
        let promotion = Promotion { by, at: Utc::now(), skips_gates: args.skip_gates, reason };
        match ops::promote(&sync.store, promotion, args.revision.as_deref()).await? {
            Ok(approval) => {
                let how = if args.skip_gates { "may skip its gates" } else { "is approved" };
                Ok((format!("{} {how}; the next pass rolls it out", short(&approval.ticket.revision)), Exit::Succeeded))
            }
            Err(why) if args.name.is_some() => Err(failed(format!("nothing was promoted for {}: {why}", sync.owner))),
            // In a fleet, most Syncs have nothing that waits.
            Err(why) => Ok((format!("not promoted: {why}"), Exit::Skipped)),
        }
    };
    let exits = args.selection.act(args.name.clone(), context, promote).await?;
    match exits.contains(&Exit::Succeeded) {
        _ if exits.contains(&Exit::Failed) => Ok(Exit::Failed),
        true => Ok(Exit::Succeeded),
        false => Err(failed("nothing was promoted").into()),
    }
}
