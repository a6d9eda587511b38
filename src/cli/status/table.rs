//! A line for each Sync, from the root of its ledger alone.

use crate::cli::recorded::Named;
use crate::cli::terminal::safe;
use crate::cli::view::{self, Table, outcome_style, short_id};
use crate::model::ledger::{Attempt, Root, Wait};
use crate::model::schedule::Windows;
use crate::model::{Outcome, Owner, Problem};
use console::{style, truncate_str};

const LONGEST_DETAIL: usize = 80;

pub fn of(roots: &[(Owner, Result<Root, Problem>)], with_namespace: bool) -> Table {
    let hidden = usize::from(!with_namespace);
    let mut table = Table::new(&["NAMESPACE", "NAME", "STATE", "REVISION", "CHANGED", "DETAIL"][hidden..]);
    for (owner, root) in roots {
        let attempt = root.as_ref().ok().and_then(|root| root.attempt.as_ref());
        let (state, detail) = match root {
            Ok(root) => (state(root), detail(root)),
            Err(problem) => (style("unreadable").red().to_string(), problem.to_string()),
        };
        let row = [
            safe(&owner.namespace),
            safe(Named::shown(owner)),
            state,
            attempt.map(|attempt| short_id(&attempt.revision.id)).filter(|id| !id.is_empty()).unwrap_or("-".into()),
            attempt.map_or("-".into(), |attempt| view::relative(attempt.at)),
            truncate_str(&safe(detail), LONGEST_DETAIL, "…").into(),
        ];
        table.push(row.into_iter().skip(hidden));
    }
    table
}

/// How the last pass ended, and whatever stands in the way of the next.
pub fn state(root: &Root) -> String {
    let now = chrono::Utc::now();
    let standing_failure = |attempt: &Attempt| (!attempt.errors.is_empty()).then_some(Outcome::Failed);
    let last_outcome = root.attempt.as_ref().and_then(|attempt| attempt.outcome.or(standing_failure(attempt)));
    let is_waiting = root.awaited(now).is_some();
    let outcome = match last_outcome {
        Some(outcome) => outcome_style(outcome).apply_to(outcome).to_string(),
        None if is_waiting => style("waiting").yellow().to_string(),
        None if root.attempt.is_none() => style("new").yellow().to_string(),
        None => style("unfinished").yellow().to_string(),
    };
    let is_deleted = root.waiting == Some(Wait::Deletion);
    let marks = [
        (root.controls.retiring || is_deleted, "deleting"),
        (root.is_suspended(now), "suspended"),
        (last_outcome.is_some() && is_waiting && !is_deleted, "waiting"),
        (last_outcome.is_some() && !is_waiting && root.is_unfinished(), "unfinished"),
        (root.controls.pin.is_some(), "pinned"),
        (root.fallback.is_some(), "rolled back"),
        (Windows::new(&root.settings.windows).is_ok_and(|windows| windows.closed(now).is_some()), "window closed"),
    ];
    marks
        .iter()
        .filter(|(applies, _)| *applies)
        .fold(outcome, |state, (_, mark)| format!("{state}, {}", style(mark).yellow()))
}

fn detail(root: &Root) -> String {
    if let Some(pause) = root.controls.pause_at(chrono::Utc::now()) {
        return format!("{} ({})", pause.reason, pause.by).trim_start().into();
    }
    if let Some(awaited) = root.awaited(chrono::Utc::now()) {
        return awaited;
    }
    let Some(attempt) = &root.attempt else { return String::new() };
    match (attempt.errors.first(), attempt.outcome) {
        (Some(problem), _) => problem.to_string(),
        (None, Some(Outcome::Held)) => "deletions await approval".into(),
        (None, _) => attempt.revision.subject.clone(),
    }
}
