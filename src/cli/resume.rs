//! `resume`: ends a suspension.

use super::named::Named;
use super::selection::Selection;
use super::subject::Subject;
use super::{Context, Exit, Failure};
use crate::ops::Request;

/// End what `espalier suspend` began, or call off a `delete` that has not finished
#[derive(clap::Args)]
#[command(after_help = "Example:
  espalier resume shop")]
pub struct Args {
    /// The Sync
    #[arg(required_unless_present = "labels")]
    name: Option<Named>,
    #[command(flatten)]
    pub selection: Selection,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let resume =
        async |sync: &Subject| Ok((sync.perform(&Request::Resume {}, context).await?.message, Exit::Succeeded));
    Ok(Exit::worst(&args.selection.act(args.name, context, resume).await?))
}
