//! `rollback`: pins a Sync to an earlier release.

use super::errors::failed;
use super::named::Named;
use super::recorded::Recorded;
use super::view::{self, short_id};
use super::{Context, Exit, Failure};
use crate::model::SyncError;
use crate::model::ledger::LedgerRoot;
use crate::ops::rollback::{self, MIN_PREFIX};
use crate::plan::history;
use crate::plan::permission::WriteBlock;
use chrono::Utc;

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
    let sync = Recorded::open(args.name, context).await?;
    let root = sync.root().await?;
    if args.clear {
        rollback::unpin(&sync.store).await?;
        return sync.confirm(&after_clearing(&root, &sync, context), context).await;
    }
    let refusal = |block| {
        let why = match block {
            WriteBlock::Suspended(pause) => {
                format!(
                    "is suspended by {}, so run `{}` first",
                    pause.by,
                    context.command_for("resume", &sync.owner, &[])
                )
            }
            WriteBlock::SuspendField => "is suspended by its `suspend` field, so set that to false first".into(),
            _ => "is being deleted".into(),
        };
        failed(format!("{} {why}; nothing was pinned", sync.owner))
    };
    if let Some(block) = rollback::block(&root) {
        return Err(refusal(block).into());
    }
    let history = context.command_for("history", &sync.owner, &[]);
    let target = rollback::choose(&root, args.to.as_deref())
        .map_err(|problem| SyncError { message: format!("{problem}; see `{history}`"), ..problem })?;
    if let Some(release) = target {
        rollback::refuse_if_futile(&root, release)?;
        view::release::print_returning(&root, release, context.output)?;
    } else if let Some(children) = view::release::of_children(&root) {
        super::logging::note(children);
    }
    let revision = target.map(|release| release.revision.id.clone()).or(args.to).unwrap_or_default();
    let pin = rollback::pin(&sync.store, sync.user(context).await, revision, target.map(|it| it.number))
        .await?
        .map_err(refusal)?;
    let to = pin.label();
    let unchecked = if target.is_none() { ", if the source has that commit" } else { "" };
    let window = if is_closed(&root) { ", though its window is closed" } else { "" };
    let clear = context.command_for("rollback", &sync.owner, &["--clear"]);
    sync.confirm(&format!("pinned to {to} from the next pass on{unchecked}{window}, until `{clear}`"), context).await
}

fn is_closed(root: &LedgerRoot) -> bool {
    WriteBlock::by_window(&root.settings.windows, Utc::now()).is_some()
}

fn after_clearing(root: &LedgerRoot, sync: &Recorded, context: &Context) -> String {
    let was = root.controls.pin.as_ref().map(|pin| format!("no longer pinned to {}", pin.label()));
    let next = match history::fallback(root).filter(|_| root.settings.rollback_on_failure) {
        Some(fallback) => format!(
            "rollbackOnFailure keeps {} out until its manifests change, or until `{}`",
            short_id(&fallback.failed),
            context.command_for("reconcile", &sync.owner, &[])
        ),
        None if was.is_none() => return "not pinned".into(),
        None if rollback::block(root).is_some() => "it follows the source once it is resumed".into(),
        None if is_closed(root) => "it follows the source once its window opens".into(),
        None => "the next pass follows the source".into(),
    };
    format!("{}; {next}", was.as_deref().unwrap_or("not pinned"))
}
