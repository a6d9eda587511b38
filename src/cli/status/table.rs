//! A line for each Sync.

use crate::cli::named::Named;
use crate::cli::terminal::safe;
use crate::cli::view::{self, Table, health_style, outcome_style, short_id};
use crate::model::report::{Summary, Synopsis, as_tree};
use console::{style, truncate_str};

/// Leaves room for an object's name, its verdict and what its Pod says.
const MAX_DETAIL: usize = 200;

/// The columns that not every table has.
#[derive(Clone, Copy, Default)]
pub struct Columns {
    pub namespace: bool,
    pub cluster: bool,
}

pub fn of(rows: Vec<Summary>, columns: Columns) -> Table {
    fn shown<T>(cells: [T; 8], columns: Columns) -> impl Iterator<Item = T> {
        let is_shown = move |at| (at != 0 || columns.namespace) && (at != 2 || columns.cluster);
        cells.into_iter().enumerate().filter_map(move |(at, cell)| is_shown(at).then_some(cell))
    }
    let headings = ["NAMESPACE", "NAME", "CLUSTER", "STATE", "HEALTH", "REVISION", "CHANGED", "DETAIL"];
    let mut table = Table::new(&shown(headings, columns).collect::<Vec<_>>());
    for (depth, summary) in as_tree(rows, Summary::names) {
        let mut cells = cells(&summary);
        cells[1].insert_str(0, &"  ".repeat(depth));
        table.push(shown(cells, columns));
    }
    table
}

fn cells(summary: &Summary) -> [String; 8] {
    let Summary { owner, placement, synopsis, revision, .. } = summary;
    let detail = if synopsis.remarks.is_empty() { revision.subject.clone() } else { synopsis.detail() };
    [
        safe(&owner.namespace),
        safe(Named::shown(owner)),
        placement.cluster.as_ref().map_or("-".into(), safe),
        if summary.is_readable { state(synopsis) } else { style("unreadable").red().to_string() },
        synopsis.health.map_or("-".into(), |health| health_style(health).apply_to(health).to_string()),
        if revision.id.is_empty() { "-".into() } else { short_id(&revision.id) },
        summary.changed_at.map_or("-".into(), view::relative),
        truncate_str(&safe(detail), MAX_DETAIL, "…").into(),
    ]
}

/// [`Synopsis::state`], in colour.
pub fn state(synopsis: &Synopsis) -> String {
    let outcome = synopsis.outcome.map(|outcome| outcome_style(outcome).apply_to(outcome).to_string());
    let marks = synopsis.marks.iter().map(|mark| style(mark).yellow().to_string());
    outcome.into_iter().chain(marks).collect::<Vec<_>>().join(", ")
}
