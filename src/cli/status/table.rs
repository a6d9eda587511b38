//! A line for each Sync.

use super::grid::Square;
use super::reading::Reading;
use crate::cli::fleet::Listed;
use crate::cli::named::Named;
use crate::cli::terminal::safe;
use crate::cli::view::{self, Table, health_style, outcome_style, short_id};
use crate::model::ledger::LedgerRoot;
use crate::model::report::{Synopsis, as_tree};
use crate::model::{Health, Owner, SyncReport};
use console::{style, truncate_str};

/// Leaves room for an object's name, its verdict and what its Pod says.
const MAX_DETAIL: usize = 200;

pub struct Row {
    /// Its own name and its parent's.
    names: (String, Option<String>),
    cells: [String; 8],
    pub square: Square,
}

/// The columns that not every table has.
#[derive(Clone, Copy, Default)]
pub struct Columns {
    pub namespace: bool,
    pub cluster: bool,
}

pub fn of(rows: Vec<Row>, columns: Columns) -> Table {
    fn shown<T>(cells: [T; 8], columns: Columns) -> impl Iterator<Item = T> {
        let is_shown = move |at| (at != 0 || columns.namespace) && (at != 2 || columns.cluster);
        cells.into_iter().enumerate().filter_map(move |(at, cell)| is_shown(at).then_some(cell))
    }
    let headings = ["NAMESPACE", "NAME", "CLUSTER", "STATE", "HEALTH", "REVISION", "CHANGED", "DETAIL"];
    let mut table = Table::new(&shown(headings, columns).collect::<Vec<_>>());
    for (depth, Row { mut cells, .. }) in as_tree(rows, |row| row.names.clone()) {
        cells[1].insert_str(0, &"  ".repeat(depth));
        table.push(shown(cells, columns));
    }
    table
}

pub fn row(listed: &Listed, reading: Reading) -> Row {
    let owner = &listed.owner;
    let attempt = reading.as_ref().ok().and_then(|(_, stored)| stored.ledger.root.attempt.as_ref());
    let (state, health, detail) = match &reading {
        Ok((report, stored)) => {
            let synopsis = synopsis(report, &stored.ledger.root);
            let subject = attempt.map(|attempt| attempt.revision.subject.clone()).unwrap_or_default();
            (state(&synopsis), synopsis.health, if synopsis.remarks.is_empty() { subject } else { synopsis.detail() })
        }
        Err(problem) => (style("unreadable").red().to_string(), Some(Health::Unknown), problem.to_string()),
    };
    let cells = [
        safe(&owner.namespace),
        safe(Named::shown(owner)),
        listed.placement.cluster.as_ref().map_or("-".into(), safe),
        state,
        health.map_or("-".into(), |health| health_style(health).apply_to(health).to_string()),
        attempt.map(|attempt| short_id(&attempt.revision.id)).filter(|id| !id.is_empty()).unwrap_or("-".into()),
        attempt.map_or("-".into(), |attempt| view::relative(attempt.at)),
        truncate_str(&safe(detail), MAX_DETAIL, "…").into(),
    ];
    let square = Square::of(listed, &reading, health);
    let parent = reading.ok().and_then(|(report, _)| report.parent).or(listed.parent.as_ref().map(Owner::to_string));
    Row { names: (owner.to_string(), parent), cells, square }
}

pub fn synopsis(report: &SyncReport, root: &LedgerRoot) -> Synopsis {
    let now = chrono::Utc::now();
    Synopsis::of(report, Some(root), root.awaited(now).as_deref(), now)
}

/// [`Synopsis::state`], in colour.
pub fn state(synopsis: &Synopsis) -> String {
    let outcome = synopsis.outcome.map(|outcome| outcome_style(outcome).apply_to(outcome).to_string());
    let marks = synopsis.marks.iter().map(|mark| style(mark).yellow().to_string());
    outcome.into_iter().chain(marks).collect::<Vec<_>>().join(", ")
}
