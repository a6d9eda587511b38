//! `resume`: ends a suspension.

use super::named::Named;
use super::recorded::Recorded;
use super::selection::Selection;
use super::{Context, Exit, Failure};
use crate::ops;

/// End what `espalier suspend` began, or call off a `delete` that has not finished
#[derive(clap::Args)]
#[command(after_help = "Example:
  espalier resume shop")]
pub struct Args {
    /// The Sync
    #[arg(required_unless_present = "labels")]
    name: Option<Named>,
    #[command(flatten)]
    selection: Selection,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let resume = async |sync: &Recorded| {
        let sentence = match ops::resume(&sync.store).await? {
            true => "resumed",
            false => "not suspended by `espalier suspend`; if its spec has `suspend: true`, remove that",
        };
        Ok((sentence.into(), Exit::Succeeded))
    };
    Ok(Exit::worst(&args.selection.act(args.name, context, resume).await?))
}
