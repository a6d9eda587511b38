//! A SyncSet at a glance: a row for each app, and a column for each stage.

use crate::api::member::Stage;
use crate::cli::terminal::safe;
use crate::cli::view::{Table, health_style, short_id};
use crate::model::Outcome;
use crate::model::placement::FOLDER;
use crate::model::report::{Mark, Summary};
use std::collections::{BTreeMap, BTreeSet};

/// What one Sync adds to its cell.
struct Square {
    app: String,
    stage: Option<Stage>,
    release: Option<u64>,
    /// The commit of that release, and its health.
    runs: String,
    /// What it waits for.
    waiting: Option<String>,
}

impl Square {
    fn of(summary: &Summary) -> Self {
        let health = summary.synopsis.health.map(|health| format!(" {}", health_style(health).apply_to(health)));
        let runs = match &summary.release {
            _ if !summary.is_readable => "unreadable".into(),
            _ if summary.is_retiring => "leaving".into(),
            None => "not installed".into(),
            Some((_, revision)) => short_id(revision) + &health.unwrap_or_default() + trouble(summary),
        };
        Self {
            app: summary.placement.labels.get(FOLDER).map_or("-".into(), safe),
            stage: summary.placement.stage.clone(),
            release: summary.release.as_ref().map(|(number, _)| *number),
            runs,
            waiting: summary.waiting.as_ref().map(safe),
        }
    }
}

/// What the health of the release does not show.
fn trouble(summary: &Summary) -> &'static str {
    match summary.synopsis.outcome {
        _ if summary.synopsis.marks.contains(&Mark::Suspended) => " but suspended",
        _ if summary.is_rolled_back => " but rolled back",
        Some(Outcome::Failed) => " but failed",
        Some(Outcome::Held) => " but held",
        _ => "",
    }
}

/// The grid, and below it a line for each wait.
pub fn of(summaries: &[Summary]) -> String {
    let squares: Vec<_> = summaries.iter().map(Square::of).collect();
    let mut cells = BTreeMap::<_, Vec<_>>::new();
    squares.iter().for_each(|square| cells.entry((&square.app, &square.stage)).or_default().push(square));
    let apps: BTreeSet<_> = cells.keys().map(|(app, _)| *app).collect();
    let stages: BTreeSet<_> = cells.keys().map(|(_, stage)| *stage).collect();
    let name = |stage: &Option<Stage>| stage.as_ref().map_or("SYNCS".into(), |stage| safe(&stage.name));
    let headings: Vec<_> = ["APP".into()].into_iter().chain(stages.iter().map(|stage| name(stage))).collect();
    let mut table = Table::new(&headings.iter().map(String::as_str).collect::<Vec<_>>());
    for app in apps {
        let each = stages.iter().map(|stage| cells.get(&(app, *stage)).map_or("-".into(), |squares| cell(squares)));
        table.push([app.clone()].into_iter().chain(each));
    }
    let waits = cells.iter().flat_map(|((app, stage), squares)| {
        let app = if *app == "-" { String::new() } else { format!("{app} in ") };
        let messages = tallied(squares.iter().filter_map(|it| it.waiting.as_ref()));
        messages.into_iter().map(move |message| format!("{app}{}: {message}\n", name(stage)))
    });
    let waits: String = waits.collect();
    format!("{table}{}{waits}", if waits.is_empty() { "" } else { "\n" })
}

/// Each cluster numbers its releases by itself, so several Syncs are told apart by their commits.
fn cell(squares: &[&Square]) -> String {
    let waiting = squares.iter().filter(|it| it.waiting.is_some()).count();
    match (squares, waiting) {
        ([Square { release: Some(number), runs, .. }], 0) => format!("#{number} {runs}"),
        ([Square { release: Some(number), runs, .. }], _) => format!("#{number} {runs}, waiting"),
        (_, 0) => tallied(squares.iter().map(|it| &it.runs)).join(", "),
        _ => format!("{}; {waiting} waiting", tallied(squares.iter().map(|it| &it.runs)).join(", ")),
    }
}

/// Each text once, with how often it occurs if that is more than once.
fn tallied<'a>(texts: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    texts.for_each(|text| *counts.entry(text).or_default() += 1);
    counts
        .into_iter()
        .map(|(text, count)| if count == 1 { text.clone() } else { format!("{text} (×{count})") })
        .collect()
}
