//! Chooses the release to return to, and says what that would change. Pure.

use crate::model::ledger::LedgerRoot;
use crate::model::release::Release;
use crate::model::units::{counted, moment};
use crate::model::{Code, SyncError, revision};
use crate::plan::history;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The fewest digits that name a commit, as in Git.
pub const MIN_PREFIX: usize = 4;
const PLAIN_FOLDER: &str = "the source is a folder outside Git, so it has no earlier state";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fact {
    pub label: String,
    pub lines: Vec<String>,
}

/// The release that `to` names, or else the newest earlier one that did not fail.
pub fn choose<'a>(root: &'a LedgerRoot, to: Option<&str>) -> Result<Option<&'a Release>, SyncError> {
    match (to, history::previous(root)) {
        (Some(text), _) => named(root, text),
        (None, Some(previous)) => Ok(Some(previous)),
        _ if is_plain_folder(root) => Err(refused(PLAIN_FOLDER)),
        _ => Err(refused("there is no earlier release that did not fail and that differs, so choose one with --to")),
    }
}

/// Fails if `target` has other manifests than the newest release, and a return to it would still change nothing.
pub fn refuse_if_futile(root: &LedgerRoot, target: &Release) -> Result<(), SyncError> {
    let is_futile = |now: &&Release| {
        target.origin() != now.origin() && target.manifests != now.manifests && history::changes_nothing(target, now)
    };
    let Some(now) = root.history.last().filter(is_futile) else { return Ok(()) };
    let why = match target.settings {
        Some(_) => "only in values from Secrets or ConfigMaps, which a rollback leaves as they are",
        None => "only in settings that were not recorded",
    };
    Err(refused(format!("release {} differs from release {} {why}; nothing was pinned", target.number, now.number)))
}

/// What returning to `target` would change. `None` stands for a commit that no release has.
pub fn facts(root: &LedgerRoot, target: Option<&Release>) -> Vec<Fact> {
    let mut facts = Vec::new();
    let mut list = |label: &str, lines: Vec<String>| {
        facts.extend((!lines.is_empty()).then(|| Fact { label: label.into(), lines }));
    };
    let Some(target) = target else {
        list("Children", Vec::from_iter(of_children(root)));
        return facts;
    };
    let change = history::returning(root, target);
    let headline =
        |release: &Release| format!("{} {}", release.label(), release.revision.subject).trim_end().to_owned();
    let health = target.healthy.map_or("its health was never seen", |_| target.health());
    let bad = if target.bad { ", rolled back from" } else { "" };
    list("Release", vec![headline(target), format!("{}, {health}{bad}", moment(target.at))]);
    let nothing = change.undone.is_empty().then(|| "nothing, since it is the present release".into());
    list("Undoes", change.undone.iter().map(|release| headline(release)).chain(nothing).collect());
    let charts = change.undone.first().map(|newest| newest.charts.join(", "));
    let charts = charts.filter(|now| !target.charts.is_empty() && *now != target.charts.join(", "));
    list("Chart", charts.iter().map(|now| format!("{now} -> {}", target.charts.join(", "))).collect());
    list("Images", change.images.iter().map(ToString::to_string).collect());
    let settings = match &target.settings {
        Some(_) => {
            change.changes_settings.then_some("its path, files, helm, kustomize and substitute settings return too")
        }
        None => Some("none are recorded for it, so the present ones stay"),
    };
    list("Settings", settings.into_iter().map(String::from).collect());
    let more = change.has_more.then(|| match change.objects.is_empty() {
        true => counted(change.undone.iter().map(|it| it.written + it.pruned).sum(), "write") + " since",
        false => "and others".into(),
    });
    list("Objects", change.objects.iter().map(|id| (*id).to_owned()).chain(more).collect());
    list("Children", of_children(root).filter(|_| !change.undone.is_empty()).into_iter().collect());
    facts
}

/// What a rollback means for the Sync's children, if it has had any.
fn of_children(root: &LedgerRoot) -> Option<String> {
    root.history.iter().find(|it| it.has_children())?;
    let returning = match root.settings.lineage {
        None => "the documents of its children go back too, as do the children that follow its revision",
        Some(_) => "the documents of its children go back too",
    };
    let added = if root.settings.prunes() { "are retired" } else { "are no longer run" };
    Some(format!("{returning}; children added since {added}"))
}

/// Absent for a full commit id that no release has.
pub fn named<'a>(root: &'a LedgerRoot, text: &str) -> Result<Option<&'a Release>, SyncError> {
    // The newest release of each commit, but not a return to an earlier one where the commit has others.
    let of_commit = root.history.iter().filter(|release| revision::is_named(&release.revision.id, text));
    let mut of_commit: Vec<_> = of_commit.filter(|_| text.len() >= MIN_PREFIX).collect();
    of_commit.sort_by_key(|release| !release.rollback);
    let of_commit: BTreeMap<_, _> = of_commit.into_iter().map(|release| (&release.revision.id, release)).collect();
    let of_number = text.parse().ok().and_then(|number| history::numbered(root, number));
    let digits = text.strip_prefix("sha256:").unwrap_or(text);
    let is_full = [40, 64].contains(&digits.len()) && digits.chars().all(|c| c.is_ascii_hexdigit());
    match of_number.or(of_commit.values().next().copied()) {
        Some(_) if of_number.is_none() && of_commit.len() > 1 => {
            Err(SyncError::new(Code::Config, format!("several revisions start with {text}, so give more of it")))
        }
        Some(release) if history::is_within_reach(release, root) => Ok(Some(release)),
        Some(release) if history::is_of_another_kind(release, root) => {
            Err(refused(format!("{text} came from another kind of source, so change the Sync's source back")))
        }
        _ if is_plain_folder(root) => Err(refused(PLAIN_FOLDER)),
        Some(_) => Err(refused(format!("{text} had changes that were never committed, so it cannot be had again"))),
        None if is_full => Ok(None),
        None if text.len() < MIN_PREFIX => Err(refused(format!("the history has no release {text}"))),
        None => Err(refused(format!("{text} is not in the history, so give its full commit id or digest"))),
    }
}

fn is_plain_folder(root: &LedgerRoot) -> bool {
    !root.history.is_empty()
        && root.history.iter().all(|it| it.revision.commit.is_none() && !it.revision.is_immutable())
}

fn refused(message: impl Into<String>) -> SyncError {
    SyncError::new(Code::Refused, message)
}
