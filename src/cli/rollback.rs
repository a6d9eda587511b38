//! `rollback`: pins a Sync to an earlier release.

use super::named::Named;
use super::server::ServerFlag;
use super::subject::Subject;
use super::{Context, Exit, Failure, view};
use crate::ops::Request;
use crate::ops::rollback::MIN_PREFIX;

/// Pin a Sync to an earlier release, until --clear
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier rollback shop
  espalier rollback shop --to 12
  espalier rollback shop --to 1a2b3c4
  espalier rollback shop --clear")]
pub struct Args {
    /// The Sync
    name: Named,
    /// A release's number or revision, or any full commit id or digest [default: the newest earlier release that did not fail]
    #[arg(long, value_name = "RELEASE", value_parser = number_or_prefix)]
    to: Option<String>,
    /// Remove the pin, and follow the source again
    #[arg(long, conflicts_with = "to")]
    clear: bool,
    #[command(flatten)]
    pub server: ServerFlag,
}

pub fn revision_prefix(text: &str) -> Result<String, String> {
    let is_enough = text.len() >= MIN_PREFIX;
    // A chart's version may have capitals.
    let spelled = || if text.contains('.') { text.into() } else { text.to_ascii_lowercase() };
    is_enough.then(spelled).ok_or_else(|| format!("give at least {MIN_PREFIX} of its digits"))
}

fn number_or_prefix(text: &str) -> Result<String, String> {
    text.parse::<u64>().map(|_| text.into()).or_else(|_| revision_prefix(text))
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let sync = Subject::open(args.name, context).await?;
    let request = if args.clear { Request::Unpin {} } else { Request::Rollback { to: args.to } };
    let done = sync.perform(&request, context).await?;
    view::release::print_returning(&done.facts, context.output)?;
    sync.confirm(&done.message, context).await
}
