//! `resume`: ends a suspension.

use super::named::Named;
use super::recorded::Recorded;
use super::{Context, Exit, Failure};
use crate::ops;

/// End what `espalier suspend` began, or call off a `delete` that has not finished
#[derive(clap::Args)]
#[command(after_help = "Example:
  espalier resume shop")]
pub struct Args {
    /// The Sync
    name: Named,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let sync = Recorded::open(args.name, context).await?;
    let sentence = match ops::resume(&sync.store).await? {
        true => "resumed",
        false => "not suspended by `espalier suspend`; if its spec has `suspend: true`, remove that",
    };
    sync.confirm(sentence, context).await
}
