//! What returning to a release would change. `rollback` and `diff --release` print the same.

use super::{Facts, counted, moment};
use crate::cli::terminal::{print, safe};
use crate::cli::{Format, logging};
use crate::model::ledger::LedgerRoot;
use crate::model::release::Release;
use crate::model::{Digest, SyncError};
use crate::plan::history;

/// Prints the summary. With JSON or Markdown output, it goes to the log instead.
pub fn print_returning(root: &LedgerRoot, target: &Release, format: Format) -> Result<(), SyncError> {
    let summary = returning(root, target);
    if format == Format::Text {
        return print(&summary);
    }
    summary.lines().for_each(logging::note);
    Ok(())
}

/// What a rollback means for the Sync's children, if it has had any.
pub fn of_children(root: &LedgerRoot) -> Option<String> {
    root.history.iter().find(|it| it.tree.is_some_and(|tree| tree != Digest::default()))?;
    let returning = match root.settings.lineage {
        None => "the documents of its children go back too, as do the children that follow its revision",
        Some(_) => "the documents of its children go back too",
    };
    let added = if root.settings.prunes() { "are retired" } else { "are no longer run" };
    Some(format!("{returning}; children added since {added}"))
}

fn returning(root: &LedgerRoot, target: &Release) -> String {
    let change = history::returning(root, target);
    let mut facts = Facts::default();
    let headline = |release: &Release| safe(format!("{} {}", release.label(), release.revision.subject).trim_end());
    facts.add("Release", headline(target));
    let health = target.healthy.map_or("its health was never seen", |_| target.health());
    facts
        .add("", format_args!("{}, {health}{}", moment(target.at), if target.bad { ", rolled back from" } else { "" }));
    let mut list = |label: &str, lines: Vec<String>| {
        lines.iter().enumerate().for_each(|(at, line)| facts.add(if at == 0 { label } else { "" }, safe(line)));
    };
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
    facts.to_string()
}
