//! `promote`: lets a release through its gate.

use super::errors::failed;
use super::named::Named;
use super::selection::Selection;
use super::subject::Subject;
use super::{Context, Exit, Failure};
use crate::model::Code;
use crate::ops::{self, Request};

/// Approve the release that waits at a Sync's promotion gate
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
    pub selection: Selection,
    /// Refuse unless this is the revision that waits; a prefix is enough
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
    if text.trim().is_empty() { Err("it is empty".into()) } else { ops::reason(text) }
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let reason = args.reason.unwrap_or_default();
    let request = Request::Promote { revision: args.revision, skip_gates: args.skip_gates, reason };
    let promote = async |sync: &Subject| match sync.perform(&request, context).await {
        Ok(done) => Ok((done.message, Exit::Succeeded)),
        Err(problem) if problem.code != Code::Refused => Err(problem),
        Err(why) if args.name.is_some() => Err(failed(format!("nothing was promoted for {}: {why}", sync.owner()))),
        // In a fleet, most Syncs have nothing that waits.
        Err(why) => Ok((format!("not promoted: {why}"), Exit::Skipped)),
    };
    let exits = args.selection.act(args.name.clone(), context, promote).await?;
    match exits.contains(&Exit::Succeeded) {
        _ if exits.contains(&Exit::Failed) => Ok(Exit::Failed),
        true => Ok(Exit::Succeeded),
        false => Err(failed("nothing was promoted").into()),
    }
}
