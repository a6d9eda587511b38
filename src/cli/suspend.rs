//! `suspend`: stops every agent from writing.

use super::named::Named;
use super::recorded::Recorded;
use super::selection::Selection;
use super::{Context, Exit, Failure, view};
use crate::model::units::DurationSpec;
use crate::ops;

/// The longest `--reason`, since it is stored in the ledger, whose size is bounded.
const MAX_REASON: usize = 1000;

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
    selection: Selection,
    /// Resume by itself after this long [default: not until `espalier resume`]
    #[arg(long = "for", value_name = "DURATION")]
    length: Option<DurationSpec>,
    /// Why, for whoever looks at its status
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,
}

pub fn reason(text: &str) -> Result<String, String> {
    let fits = text.chars().count() <= MAX_REASON;
    fits.then(|| text.into()).ok_or_else(|| format!("keep it within {MAX_REASON} characters"))
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let (reason, length) = (args.reason.unwrap_or_default(), args.length.map(|length| length.0));
    let suspend = async |sync: &Recorded| {
        let (pause, earlier) = ops::suspend(&sync.store, sync.user(context).await, reason.clone(), length).await?;
        let mut sentence = match pause.until {
            Some(until) => format!("suspended until {}", view::moment(until)),
            None => format!("suspended until `{}`", sync.command("resume", context)),
        };
        if let Some(earlier) = earlier {
            sentence += &format!("; this replaces the suspension by {}", earlier.by);
        }
        Ok((sentence, Exit::Succeeded))
    };
    Ok(Exit::worst(&args.selection.act(args.name, context, suspend).await?))
}
