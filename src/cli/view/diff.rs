//! A plan as a unified diff.

use super::hunks::hunks;
use super::{action_style, counted, remark, short_id, tally};
use crate::cli::terminal::safe;
use crate::model::{Action, ObjectReport, Outcome, SyncReport};
use console::Style;

/// Whether the cluster differs from the source. An object that is kept on purpose does not count.
pub fn differs(sync: &SyncReport) -> bool {
    !sync.differences.is_empty() || has_other_objects(sync)
}

fn has_other_objects(sync: &SyncReport) -> bool {
    sync.objects.iter().any(|object| object.action.is_change() || object.action == Action::Hold)
}

pub fn text(sync: &SyncReport) -> String {
    let name = Style::new().bold().apply_to(format!("Sync {}", safe(&sync.name)));
    let differences = sync.differences.iter().map(|difference| format!("{name}: {}\n", safe(difference)));
    let objects = sync.objects.iter().filter(|object| object.action != Action::Unchanged);
    differences.chain(objects.map(|it| object(sync, it))).collect()
}

fn object(sync: &SyncReport, object: &ObjectReport) -> String {
    let id = safe(object.id());
    let bold = Style::new().bold();
    let mut text = format!("{} {}", action_style(object.action).bold().apply_to(object.action), bold.apply_to(&id));
    if !object.source.file.is_empty() {
        text += &format!(" ({})", safe(&object.source));
    }
    if let Some(remark) = remark(sync, object) {
        text += &format!(": {}", safe(remark));
    }
    text.push('\n');
    if object.diff.is_empty() {
        return text;
    }
    let side = |letter, is_absent| if is_absent { "/dev/null".into() } else { format!("{letter}/{id}") };
    text += &format!("{}\n", bold.apply_to(format!("--- {}", side('a', object.action == Action::Create))));
    text += &format!("{}\n", bold.apply_to(format!("+++ {}", side('b', object.action == Action::Prune))));
    text + &hunks(&object.diff) + "\n"
}

/// A short summary, such as `2 to create, 40 unchanged`.
pub fn gist(sync: &SyncReport) -> String {
    let counts = tally(sync, true);
    match sync.outcome {
        Outcome::Failed if counts.is_empty() => "failed".into(),
        Outcome::Failed => format!("would fail: {counts}"),
        Outcome::Skipped if counts.is_empty() => "skipped".into(),
        _ if has_other_objects(sync) => counts,
        _ if differs(sync) && counts.is_empty() => "changed".into(),
        _ if differs(sync) => format!("changed, apart from its objects: {counts}"),
        _ if counts.is_empty() => "no changes".into(),
        _ => format!("no changes: {counts}"),
    }
}

/// Counts the Syncs that are not shown.
pub fn the_rest(shown: usize, quiet: usize) -> String {
    format!("{} without changes", counted(quiet, if shown == 0 { "Sync" } else { "other Sync" }))
}

pub fn summary(sync: &SyncReport) -> String {
    let at = if sync.revision.is_empty() { String::new() } else { format!(" at {}", short_id(&sync.revision)) };
    let remark = if sync.message.is_empty() { String::new() } else { format!(" ({})", sync.message) };
    format!("{}{at}: {}{remark}", sync.name, gist(sync))
}
