//! What a pass did, as lines of text.

use super::{action_style, counted, outcome_style, remark};
use crate::cli::terminal::{print, print_json, safe};
use crate::cli::{Format, logging};
use crate::model::revision::short;
use crate::model::{Action, ObjectReport, Outcome, Report, SyncError, SyncReport};

/// The words for each action, once done and when planned.
const WORDS: [(Action, &str, &str); 9] = [
    (Action::Create, "created", "to create"),
    (Action::Update, "updated", "to update"),
    (Action::Recreate, "recreated", "to recreate"),
    (Action::Prune, "pruned", "to prune"),
    (Action::Hold, "held", "held"),
    (Action::Keep, "kept", "kept"),
    (Action::Skip, "skipped", "skipped"),
    (Action::Fail, "failed", "failing"),
    (Action::Unchanged, "unchanged", "unchanged"),
];

/// Prints the result of `sync --once` or `delete`, ending with a summary line.
pub fn print_passes(
    report: &Report,
    format: Format,
    how_to_release: &dyn Fn(&SyncReport) -> String,
) -> Result<(), SyncError> {
    let is_many = report.syncs.len() > 1;
    let say = |line: String| match format {
        Format::Text => print(&(line + "\n")),
        _ => {
            logging::note(console::strip_ansi_codes(&line));
            Ok(())
        }
    };
    for sync in report.syncs.iter().filter(|sync| !is_quiet_child(sync)) {
        if format == Format::Text {
            print(&object_lines(sync))?;
        }
        tell_problems(sync, is_many);
        if sync.outcome == Outcome::Held {
            logging::note(format_args!("to release the held deletions, {}", how_to_release(sync)));
        }
        say(summary(sync))?;
    }
    if is_many {
        let counts = [Outcome::Succeeded, Outcome::Held, Outcome::Skipped, Outcome::Failed].map(|outcome| {
            let count = report.syncs.iter().filter(|sync| sync.outcome == outcome).count();
            (count > 0).then(|| format!("{count} {outcome}"))
        });
        let waiting = report.syncs.iter().filter(|sync| sync.waiting.is_some()).count();
        let waiting = (waiting > 0).then(|| format!("{waiting} waiting for promotion"));
        let counts: Vec<_> = counts.into_iter().chain([waiting]).flatten().collect();
        say(format!("{}: {}", counted(report.syncs.len(), "Sync"), counts.join(", ")))?;
    }
    if format == Format::Json { print_json(report) } else { Ok(()) }
}

/// Whether the report is a child's, and has nothing to tell. A tree has many such, so they are only counted.
pub fn is_quiet_child(sync: &SyncReport) -> bool {
    let is_plain = sync.outcome == Outcome::Succeeded && sync.message.is_empty() && warnings(sync).is_empty();
    sync.parent.is_some() && is_plain && sync.objects.iter().all(|object| object.action == Action::Unchanged)
}

/// The report's warnings, and one for a pin, under which a run succeeds and applies no new commit.
pub fn warnings(sync: &SyncReport) -> Vec<String> {
    let pin = sync.pinned.iter().map(|pin| {
        let label = format!("{} by {}", pin.label(), pin.by);
        format!("it is pinned to {label}, so new commits are not applied until `rollback --clear`")
    });
    sync.warnings.iter().cloned().chain(pin).collect()
}

/// Prints warnings and errors on standard error.
pub fn tell_problems(sync: &SyncReport, with_name: bool) {
    let prefix = if with_name { format!("{}: ", sync.name) } else { String::new() };
    warnings(sync).iter().for_each(|warning| logging::warn(format_args!("{prefix}{warning}")));
    sync.errors.iter().for_each(|problem| logging::error(format_args!("{prefix}{problem}")));
}

/// A line for each object that is not unchanged.
pub fn object_lines(sync: &SyncReport) -> String {
    let line = |object: &ObjectReport| {
        let mut line = format!("{:<8} {}", action_style(object.action).apply_to(object.action), safe(object.id()));
        if object.action == Action::Fail {
            line += &format!(" ({})", safe(&object.source));
        }
        if let Some(remark) = remark(sync, object) {
            line += &format!(": {}", safe(remark));
        }
        line + "\n" + &super::hunks::hunks(&object.diff)
    };
    sync.objects.iter().filter(|object| object.action != Action::Unchanged).map(line).collect()
}

/// Counts the objects by action, such as `2 created, 40 unchanged`.
pub fn tally(sync: &SyncReport, is_plan: bool) -> String {
    let counts =
        WORDS.iter().map(|(action, done, planned)| (sync.count(*action), if is_plan { planned } else { done }));
    let counts: Vec<_> =
        counts.filter(|(count, _)| *count > 0).map(|(count, word)| format!("{count} {word}")).collect();
    counts.join(", ")
}

fn summary(sync: &SyncReport) -> String {
    let mut line = format!("{}: {}", sync.name, outcome_style(sync.outcome).bold().apply_to(sync.outcome));
    if !sync.revision.is_empty() {
        line += &format!(" at {}", safe(short(&sync.revision)));
    }
    if !sync.objects.is_empty() {
        // Only a pass in observe mode has diffs, so word its counts as a plan.
        line += &format!(": {}", tally(sync, sync.objects.iter().any(|object| !object.diff.is_empty())));
    }
    if !sync.message.is_empty() {
        line += &format!(" ({})", safe(&sync.message));
    }
    line
}
