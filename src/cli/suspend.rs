//! `suspend`: stops every agent from writing.

use super::named::Named;
use super::selection::Selection;
use super::subject::Subject;
use super::{Context, Exit, Failure};
use crate::model::units::DurationSpec;
use crate::ops::{self, Request};

/// Stop all writes for a Sync, drift repair included, whichever agent runs it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier suspend shop --for 2h --reason \"database incident\"
  espalier suspend -l env=prod --for 2h")]
pub struct Args {
    /// The Sync
    #[arg(required_unless_present = "labels")]
    name: Option<Named>,
    #[command(flatten)]
    pub selection: Selection,
    /// Resume by itself after this long [default: not until `espalier resume`]
    #[arg(long = "for", value_name = "DURATION")]
    length: Option<DurationSpec>,
    /// Why, for whoever looks at its status
    #[arg(long, value_name = "TEXT", value_parser = ops::reason)]
    reason: Option<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let request = Request::Suspend { reason: args.reason.unwrap_or_default(), length: args.length };
    let suspend = async |sync: &Subject| Ok((sync.perform(&request, context).await?.message, Exit::Succeeded));
    Ok(Exit::worst(&args.selection.act(args.name, context, suspend).await?))
}
