//! The release history: when a pass makes a new release, how that ended, and which one to roll back to.

use super::soak;
use crate::model::ledger::{Fallback, LedgerRoot};
use crate::model::release::{ImageChange, Release, RenderSettings, Version};
use crate::model::{Health, Outcome};

const KEPT: usize = 20;
/// The most history to keep, as JSON. The ledger's root holds it, and must fit in a Secret once compressed.
const KEPT_BYTES: usize = 2 << 20;
/// The most objects, images or charts that one release lists.
pub const LISTED: usize = 10;

/// What a pass has done and seen so far.
pub struct Seen {
    /// The release to add, unless the newest one has the same manifests. The counts cover this pass only.
    pub release: Release,
    /// Whether the source calls for any write or deletion.
    pub changes_objects: bool,
    /// The previous release's health, if the pass found all of that release's objects unchanged.
    pub health_before: Option<bool>,
    /// Whether one of those objects that it found unchanged was not healthy, be that only for the moment.
    pub was_unwell: bool,
    /// Whether to record how long releases are healthy.
    pub soaks: bool,
    /// The newest release when the pass began.
    pub began_with: Option<Release>,
}

/// Whether the manifests and the tree of `draft` are those of the newest release.
pub fn is_released(history: &[Release], draft: &Release, changes_objects: bool) -> bool {
    let last = history.last().filter(|last| !last.has_another_tree_than(draft));
    last.is_some_and(|last| last.manifests.map_or(!changes_objects, |own| own == draft.manifests.unwrap_or_default()))
}

/// Adds the pass's release, or brings the newest one up to date.
pub fn note(root: &mut LedgerRoot, seen: Seen) {
    let Seen { mut release, changes_objects, health_before, was_unwell, soaks, began_with } = seen;
    let history = &mut root.history;
    let is_new = !is_released(history, &release, changes_objects);
    // Measuring the history is slow, and of all that changes in a release only its settings have no bound.
    let may_grow = is_new || history.last().is_some_and(|last| last.settings != release.settings);
    if is_new {
        release.number = history.last().map_or(1, |last| last.number.saturating_add(1));
        if let Some(last) = history.last_mut().filter(|last| last.applied) {
            last.healthy = last.healthy.max(health_before);
        }
        if let Some(last) = history.last_mut().filter(|_| soaks) {
            soak::close(last, if was_unwell { Some(false) } else { health_before }, release.at);
        }
        let goes_back =
            |last: &&Release| release.repeats.is_none_or(|to| to < last.origin()) && !is_same(last, &release);
        let left = history.last().filter(|_| release.rollback).filter(goes_back).cloned();
        history.iter_mut().for_each(|it| it.bad |= left.as_ref().is_some_and(|left| is_same(it, left)));
        if left.is_some() {
            soak::undo(history, release.repeats);
        }
        let bad = history.iter().any(|it| it.bad && is_same(it, &release));
        history.push(Release {
            bad,
            outcome: Outcome::Skipped,
            written: 0,
            pruned: 0,
            healthy: None,
            ..release.clone()
        });
    }
    let Some(last) = history.last_mut() else { return };
    let before = began_with
        .filter(|it| it.number == last.number)
        .unwrap_or(Release { outcome: Outcome::Skipped, ..Release::default() });
    // Drift repairs and later failures are no part of a release.
    if before.outcome != Outcome::Succeeded {
        last.outcome = if release.outcome == Outcome::Skipped { last.outcome } else { release.outcome };
        last.written = last.written.max(before.written + release.written);
        last.pruned = last.pruned.max(before.pruned + release.pruned);
    }
    if !last.revision.is_immutable() && release.revision.is_immutable() {
        last.revision = release.revision.clone();
        last.settings = release.settings.clone();
    }
    if release.applied && !release.rollback && release.revision.is_immutable() {
        let settings =
            release.settings.clone().filter(|_| last.settings.is_some() && release.settings != last.settings);
        let is_first = release.revision.id == last.revision.id && settings.is_none();
        last.latest = (soaks && !is_first).then(|| Box::new(Version { revision: release.revision, settings }));
    }
    last.manifests = release.manifests;
    last.identity = release.identity;
    last.basis = release.basis;
    last.tree = last.tree.or(release.tree);
    last.settings = last.settings.take().or(release.settings);
    last.applied |= release.applied;
    last.healthy = last.healthy.max(release.healthy);
    let healed = Some(last.clone()).filter(|last| last.bad && release.healthy == Some(true));
    history.iter_mut().for_each(|it| it.bad &= !healed.as_ref().is_some_and(|healed| is_same(it, healed)));
    if soaks && release.applied {
        soak::observe(root, root.newest_release(), release.healthy == Some(true), release.at);
    }
    if may_grow {
        trim(root);
    }
}

/// Whether `verdicts` show a release as healthy or as failed. Returns `None` while it is still progressing.
pub fn health_of<'a>(verdicts: impl Iterator<Item = &'a crate::model::Verdict> + Clone) -> Option<bool> {
    let mut unsettled = verdicts.filter(|verdict| !verdict.is_settled());
    match unsettled.clone().next() {
        None => Some(true),
        Some(_) => unsettled.any(|verdict| verdict.health == Health::Degraded).then_some(false),
    }
}

/// Drops the oldest releases, but keeps the newest one and every rollback target.
fn trim(root: &mut LedgerRoot) {
    let size = |history: &[Release]| serde_json::to_vec(history).map_or(0, |json| json.len());
    while root.history.len() > KEPT || size(&root.history) > KEPT_BYTES {
        let needed = [
            root.history.last().map(|it| it.number),
            root.history.iter().rfind(|it| is_safe(it)).map(|it| it.number),
            root.controls.pin.as_ref().and_then(|pin| pin.release),
            root.fallback.as_ref().and_then(|fallback| fallback.release),
        ];
        let Some(oldest) = root.history.iter().position(|it| !needed.contains(&Some(it.number))) else { return };
        root.history.remove(oldest);
    }
}

/// Whether the two differ at most in values from Secrets and ConfigMaps.
pub fn is_same(one: &Release, other: &Release) -> bool {
    let digests = |release: &Release| [release.manifests, release.identity, release.basis];
    one.origin() == other.origin() || digests(one).into_iter().zip(digests(other)).any(|(a, b)| a.is_some() && a == b)
}

/// Whether a rollback from `now` to `target` changes nothing. A target without settings gets the current ones.
pub fn changes_nothing(target: &Release, now: &Release) -> bool {
    changes_no_object(target, now) && !target.has_another_tree_than(now)
}

/// The same for the Sync's own objects, which are all that `rollbackOnFailure` returns.
fn changes_no_object(target: &Release, now: &Release) -> bool {
    is_same(target, now) || target.settings.is_none() && target.revision.id == now.revision.id
}

/// Whether the release's files can be read again. Uncommitted files can be only while the folder is unchanged.
pub fn is_within_reach(release: &Release, root: &LedgerRoot) -> bool {
    let is_current = root.attempt.as_ref().is_some_and(|it| it.revision.id == release.revision.id);
    is_current || release.revision.is_immutable() && !is_of_another_kind(release, root)
}

/// Whether the Sync has gone from Git to an artifact since the release, or back, or has dropped a source that it read.
pub fn is_of_another_kind(release: &Release, root: &LedgerRoot) -> bool {
    let is_chart_only = |it: &Release| it.settings.as_ref().is_some_and(|settings| settings.is_chart_only);
    let is_artifact = |it: &Release| it.revision.id.starts_with("sha256:");
    match root.history.last() {
        _ if is_chart_only(release) => false,
        Some(now) if is_chart_only(now) => release.settings.as_ref().is_none_or(RenderSettings::reads_files),
        now => now.is_some_and(|now| is_artifact(now) != is_artifact(release)),
    }
}

pub fn numbered(root: &LedgerRoot, number: u64) -> Option<&Release> {
    root.history.iter().find(|release| release.number == number)
}

/// The release that is pinned, even if no pass has applied it yet; or else the newest.
fn present(root: &LedgerRoot) -> Option<&Release> {
    let pinned = root.controls.pin.as_ref().and_then(|pin| match pin.release {
        Some(number) => numbered(root, number),
        None => root.history.iter().rfind(|release| release.revision.id == pin.revision),
    });
    pinned.or(root.history.last())
}

/// The releases before the current one that differ from it and did not fail, newest first. The search starts where the
/// current one first appeared, so that a second rollback goes further back and does not undo the first.
fn candidates(root: &LedgerRoot) -> impl Iterator<Item = &Release> {
    let present = present(root);
    let is_earlier =
        move |it: &&Release| present.is_some_and(|now| it.number < now.origin() && !changes_nothing(it, now));
    let has_failed = move |release: &Release| {
        let mut repeats = root.history.iter().rev().filter(|it| it.origin() == release.origin());
        let is_unhealthy = repeats.find_map(|it| it.healthy) == Some(false);
        let is_unfinished =
            release.healthy != Some(true) && matches!(release.outcome, Outcome::Failed | Outcome::Skipped);
        let breaks_a_child = present.is_some_and(|now| release.broken.iter().any(|it| !now.broken.contains(it)));
        release.bad || is_unhealthy || is_unfinished || breaks_a_child || never_ran(release)
    };
    root.history.iter().rev().filter(is_earlier).filter(move |it| !has_failed(it) && is_within_reach(it, root))
}

/// Whether all that it asked for was held. The cluster then went on running the release before.
fn never_ran(release: &Release) -> bool {
    release.outcome == Outcome::Held && release.written == 0 && release.pruned == 0
}

fn is_safe(release: &Release) -> bool {
    release.healthy == Some(true) && !release.bad && !never_ran(release)
}

/// Where `rollback` returns to.
pub fn previous(root: &LedgerRoot) -> Option<&Release> {
    candidates(root).next()
}

/// The target of `rollbackOnFailure`. Returns `None` if the newest release was healthy, and so is not the cause.
pub fn last_healthy(root: &LedgerRoot) -> Option<&Release> {
    let failed = root.history.last().filter(|last| last.healthy != Some(true) || last.bad)?;
    let healthy = root.history.iter().rfind(|it| is_safe(it) && it.number != failed.number);
    healthy.filter(|it| !changes_no_object(it, failed) && is_within_reach(it, root))
}

/// The fallback that keeps out the manifests last rolled back from, automatically or by hand. Returns `None` once
/// `reconcile` asks for another try.
pub fn fallback(root: &LedgerRoot) -> Option<Fallback> {
    if root.controls.reconcile > root.reconciled {
        return None;
    }
    root.fallback.clone().or_else(|| {
        let now = root.history.last().filter(|last| last.rollback && root.is_rolled_back)?;
        let left = root.history.iter().rfind(|release| !release.rollback).filter(|release| release.bad)?;
        Some(falling_back(left, now, format!("{} rolled it back", now.by)))
    })
}

pub fn falling_back(failed: &Release, to: &Release, reason: String) -> Fallback {
    let identity = failed.identity;
    let release = Some(to.number);
    Fallback { failed: failed.revision.id.clone(), identity, to: to.revision.id.clone(), release, reason }
}

/// What returning to a release undoes, as far as the history has it.
pub struct Return<'a> {
    /// Newest first.
    pub undone: Vec<&'a Release>,
    /// From the present image to the release's.
    pub images: Vec<ImageChange>,
    pub objects: Vec<&'a str>,
    /// Whether the rollback changes objects that are not in `objects`.
    pub has_more: bool,
    pub changes_settings: bool,
}

pub fn returning<'a>(root: &'a LedgerRoot, target: &'a Release) -> Return<'a> {
    // Start at the last rollback to the same release, which already undid everything before it.
    let start = root.history.iter().rfind(|it| it.origin() == target.origin()).unwrap_or(target).number;
    let undone: Vec<_> = root.history.iter().rev().take_while(|it| it.number > start).collect();
    let mut images = Vec::<ImageChange>::new();
    let mut objects = Vec::new();
    for release in &undone {
        let later = images.len();
        for (before, after) in release.images.iter().filter_map(|change| Some((change.from.clone()?, &change.to))) {
            match images[..later].iter_mut().find(|known| known.to == *after) {
                Some(known) => known.to = before,
                None => images.push(ImageChange { from: Some(after.clone()), to: before }),
            }
        }
        objects.extend(release.objects.iter().map(String::as_str));
    }
    images.retain(|change| change.from.as_ref() != Some(&change.to));
    objects.sort_unstable();
    objects.dedup();
    let has_gaps = undone.first().is_some_and(|newest| newest.number - start != undone.len() as u64);
    let has_more = has_gaps || undone.iter().any(|it| it.written + it.pruned > it.objects.len());
    let changes_settings = target.settings.is_some() && undone.first().is_some_and(|it| it.settings != target.settings);
    Return { undone, images, objects, has_more, changes_settings }
}
