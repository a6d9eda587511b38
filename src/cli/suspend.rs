//! `suspend`: stops every agent from writing.

use super::named::Named;
use super::recorded::Recorded;
use super::{Context, Exit, Failure, view};
use crate::model::units::DurationSpec;
use crate::ops;

/// The longest `--reason`, since it is stored in the ledger, whose size is bounded.
const MAX_REASON: usize = 1000;

/// Stop all writes for a Sync, drift repair included, whichever agent runs it
#[derive(clap::Args)]
#[command(after_help = "Example:
  espalier suspend shop --for 2h --reason \"database incident\"")]
pub struct Args {
    /// The Sync
    name: Named,
    /// Resume by itself after this long [default: not until `espalier resume`]
    #[arg(long = "for", value_name = "DURATION")]
    length: Option<DurationSpec>,
    /// Why, for whoever looks at its status
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,
}

fn reason(text: &str) -> Result<String, String> {
    let fits = text.chars().count() <= MAX_REASON;
    fits.then(|| text.into()).ok_or_else(|| format!("keep it within {MAX_REASON} characters"))
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let sync = Recorded::open(args.name, context).await?;
    let length = args.length.map(|length| length.0);
    let (pause, earlier) =
        ops::suspend(&sync.store, sync.user(context).await, args.reason.unwrap_or_default(), length).await?;
    let mut sentence = match pause.until {
        Some(until) => format!("suspended until {}", view::moment(until)),
        None => format!("suspended until `{}`", context.command_for("resume", &sync.owner, &[])),
    };
    if let Some(earlier) = earlier {
        sentence += &format!("; this replaces the suspension by {}", earlier.by);
    }
    sync.confirm(&sentence, context).await
}
