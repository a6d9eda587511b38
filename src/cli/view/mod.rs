//! Formats reports as text.

pub mod diff;
pub mod hunks;
mod layout;
pub mod manifests;
pub mod markdown;
mod pass;
pub mod release;
pub mod steps;

pub use crate::model::units::counted;
pub use layout::{Facts, Table};
pub use pass::{is_quiet_child, object_lines, print_passes, tally, tell_problems, warnings};

use super::terminal::safe;
use crate::model::ledger::Suspension;
use crate::model::revision::short;
use crate::model::{Action, Health, Location, ObjectReport, Outcome, Revision, SyncError, SyncReport, Time};
use chrono::Utc;
use console::Style;

/// `5m ago` or `in 3h`, in the one unit that fits.
pub fn relative(time: Time) -> String {
    let seconds = (Utc::now() - time).num_seconds();
    let length = match seconds.unsigned_abs() {
        length @ 0..120 => format!("{length}s"),
        length @ 120..7170 => format!("{}m", (length + 30) / 60),
        length @ 7170..171_000 => format!("{}h", (length + 1800) / 3600),
        length => format!("{}d", (length + 43_200) / 86_400),
    };
    if seconds < 0 { format!("in {length}") } else { format!("{length} ago") }
}

/// `2026-03-01T09:30:00Z (5m ago)`.
pub fn moment(time: Time) -> String {
    format!("{} ({})", crate::model::units::moment(time), relative(time))
}

/// Formats a revision's full id and its subject.
pub fn revision(revision: &Revision) -> String {
    safe(format!("{} {}", revision.id, revision.subject).trim_end())
}

/// The words that follow "suspended": by whom, when and why. The result is not escaped.
pub fn pause(pause: &Suspension) -> String {
    let until = pause.until.map(|until| format!(", until {}", moment(until))).unwrap_or_default();
    let reason = if pause.reason.is_empty() { String::new() } else { format!(": {}", pause.reason) };
    format!("by {}, {}{until}{reason}", pause.by, relative(pause.since))
}

pub fn short_id(id: &str) -> String {
    safe(short(id))
}

pub fn location(location: &Location) -> String {
    match location.path.as_str() {
        "" => safe(&location.repository),
        path => safe(format!("{}, path {path}", location.repository)),
    }
}

pub fn health_style(health: Health) -> Style {
    match health {
        Health::Healthy => Style::new().green(),
        Health::Degraded => Style::new().red(),
        Health::Progressing | Health::Suspended | Health::Unknown => Style::new().yellow(),
    }
}

pub fn action_style(action: Action) -> Style {
    match action {
        Action::Create => Style::new().green(),
        Action::Update | Action::Recreate => Style::new().cyan(),
        Action::Prune | Action::Fail => Style::new().red(),
        Action::Hold => Style::new().yellow(),
        Action::Unchanged | Action::Keep | Action::Skip => Style::new().dim(),
    }
}

pub fn outcome_style(outcome: Outcome) -> Style {
    match outcome {
        Outcome::Succeeded => Style::new().green(),
        Outcome::Failed => Style::new().red(),
        Outcome::Held | Outcome::Skipped => Style::new().yellow(),
    }
}

/// What to say beside an object. A failure that is among the Sync's errors is printed once, with those.
fn remark<'a>(sync: &SyncReport, object: &'a ObjectReport) -> Option<&'a str> {
    // A hook's report repeats the error that ended it, which need not be about one object.
    let tells = |error: &SyncError| error.is_about(&object.id()) || error.message == object.message;
    let is_told = object.action == Action::Fail && sync.errors.iter().any(tells);
    Some(&*object.message).filter(|message| !message.is_empty() && !is_told)
}
