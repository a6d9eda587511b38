//! `rollback`: pins a Sync to an earlier release.

use super::exit::{failed, usage};
use super::recorded::{Named, Recorded};
use super::view::{self, short_id};
use super::{Context, Exit, Failure};
use crate::model::SyncError;
use crate::model::ledger::{LedgerRoot, Pin};
use crate::model::release::Release;
use crate::model::schedule::Windows;
use crate::plan::history;
use chrono::Utc;
use std::collections::BTreeMap;

/// As in Git.
const MIN_PREFIX: usize = 4;
const PLAIN_FOLDER: &str = "the source is a folder outside Git, so it has no earlier state";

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
    /// A release's number or commit, or any full commit id [default: the newest earlier release that did not fail]
    #[arg(long, value_name = "RELEASE", value_parser = number_or_prefix)]
    to: Option<String>,
    /// Remove the pin, and follow the source again
    #[arg(long, conflicts_with = "to")]
    clear: bool,
}

pub fn revision_prefix(text: &str) -> Result<String, String> {
    let is_enough = text.len() >= MIN_PREFIX;
    is_enough.then(|| text.to_ascii_lowercase()).ok_or_else(|| format!("give at least {MIN_PREFIX} of its digits"))
}

fn number_or_prefix(text: &str) -> Result<String, String> {
    text.parse::<u64>().map(|_| text.into()).or_else(|_| revision_prefix(text))
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let sync = Recorded::open(args.name, context).await?;
    // Chosen once, outside the edit: made again on its own result, it would step back twice.
    let root = sync.root().await?;
    if args.clear {
        sync.store.edit(|root| Ok(root.controls.pin.take())).await?;
        return sync.confirm(&after_clearing(&root, &sync, context), context).await;
    }
    let refuse_if_stopped = |root: &LedgerRoot| match stopped(root, &sync, context) {
        Some(why) => Err(failed(format!("{} {why}; nothing was pinned", sync.owner))),
        None => Ok(()),
    };
    refuse_if_stopped(&root)?;
    let none = || match is_plain_folder(&root) {
        true => failed(PLAIN_FOLDER),
        false => failed("there is no earlier release that did not fail and that differs, so choose one with --to"),
    };
    let target = match &args.to {
        Some(text) => named(&root, text),
        None => history::previous(&root).map(Some).ok_or_else(none),
    };
    let history = context.command_for("history", &sync.owner, &[]);
    let target = target.map_err(|problem| SyncError { message: format!("{problem}; see `{history}`"), ..problem })?;
    if let Some((target, now)) = target.zip(root.history.last())
        && target.origin() != now.origin()
        && target.manifests != now.manifests
        && history::changes_nothing(target, now)
    {
        let why = match target.settings {
            Some(_) => "only in values from Secrets or ConfigMaps, which a rollback leaves as they are",
            None => "only in settings that were not recorded",
        };
        let (to, now) = (target.number, now.number);
        return Err(failed(format!("release {to} differs from release {now} {why}; nothing was pinned")).into());
    }
    target.iter().try_for_each(|release| view::release::print_returning(&root, release, context.output))?;
    let revision = target.map(|release| release.revision.id.clone()).or(args.to).unwrap_or_default();
    let pin = Pin { revision, release: target.map(|it| it.number), by: sync.user(context).await, since: Utc::now() };
    sync.store.edit(|root| refuse_if_stopped(root).map(|()| root.controls.pin.replace(pin.clone()))).await?;
    let to = pin.label();
    let unchecked = if target.is_none() { ", if the source has that commit" } else { "" };
    let window = if is_closed(&root) { ", though its window is closed" } else { "" };
    let clear = context.command_for("rollback", &sync.owner, &["--clear"]);
    sync.confirm(&format!("pinned to {to} from the next pass on{unchecked}{window}, until `{clear}`"), context).await
}

fn is_plain_folder(root: &LedgerRoot) -> bool {
    !root.history.is_empty() && root.history.iter().all(|it| it.revision.commit.is_none())
}

/// Why no pass would apply a pin.
fn stopped(root: &LedgerRoot, sync: &Recorded, context: &Context) -> Option<String> {
    let resume = context.command_for("resume", &sync.owner, &[]);
    match root.controls.pause_at(Utc::now()) {
        _ if root.controls.retiring => Some("is being deleted".into()),
        _ if root.settings.suspend => Some("is suspended by its `suspend` field, so set that to false first".into()),
        pause => pause.map(|pause| format!("is suspended by {}, so run `{resume}` first", pause.by)),
    }
}

fn is_closed(root: &LedgerRoot) -> bool {
    Windows::new(&root.settings.windows).is_ok_and(|windows| windows.closed(Utc::now()).is_some())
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
        None if stopped(root, sync, context).is_some() => "it follows the source once it is resumed".into(),
        None if is_closed(root) => "it follows the source once its window opens".into(),
        None => "the next pass follows the source".into(),
    };
    format!("{}; {next}", was.as_deref().unwrap_or("not pinned"))
}

/// Absent for a full commit id that no release has.
pub fn named<'a>(root: &'a LedgerRoot, text: &str) -> Result<Option<&'a Release>, SyncError> {
    // The newest release of each commit, but not a return to an earlier one where the commit has others.
    let of_commit = root.history.iter().filter(|release| release.revision.id.starts_with(text));
    let mut of_commit: Vec<_> = of_commit.filter(|_| text.len() >= MIN_PREFIX).collect();
    of_commit.sort_by_key(|release| !release.rollback);
    let of_commit: BTreeMap<_, _> = of_commit.into_iter().map(|release| (&release.revision.id, release)).collect();
    let of_number = text.parse().ok().and_then(|number| history::numbered(root, number));
    let is_full = [40, 64].contains(&text.len()) && text.chars().all(|c| c.is_ascii_hexdigit());
    match of_number.or(of_commit.values().next().copied()) {
        Some(_) if of_number.is_none() && of_commit.len() > 1 => {
            Err(usage(format!("several revisions start with {text}, so give more of it")))
        }
        Some(release) if history::is_within_reach(release, root) => Ok(Some(release)),
        _ if is_plain_folder(root) => Err(failed(PLAIN_FOLDER)),
        Some(_) => Err(failed(format!("{text} had changes that were never committed, so it cannot be had again"))),
        None if is_full => Ok(None),
        None if text.len() < MIN_PREFIX => Err(failed(format!("the history has no release {text}"))),
        None => Err(failed(format!("{text} is not in the history, so give its full commit id"))),
    }
}
