//! The one word, and its colour, that sums up a Sync or an object.

use crate::daemon::status_store::SyncState;
use crate::model::report::{Mark, Synopsis};
use crate::model::{Action, Health, ObjectReport, Outcome, SyncReport};
use maud::{Markup, Render, html};
use std::collections::BTreeSet;

/// The states, most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Glance {
    Failed,
    Degraded,
    Held,
    Differs,
    Deleting,
    Waiting,
    Progressing,
    RolledBack,
    Pinned,
    Suspended,
    WindowClosed,
    Skipped,
    Unknown,
    Healthy,
    Kept,
    Pruned,
}

impl Glance {
    pub fn of_sync(row: &SyncState, report: &SyncReport) -> Self {
        Self::of_synopsis(&row.synopsis(report)).0
    }

    /// The word that most needs attention, and the others that apply.
    pub fn of_synopsis(synopsis: &Synopsis) -> (Self, Vec<Self>) {
        let outcome = synopsis.outcome.and_then(|outcome| match outcome {
            Outcome::Failed => Some(Self::Failed),
            Outcome::Held => Some(Self::Held),
            Outcome::Skipped => synopsis.marks.is_empty().then_some(Self::Skipped),
            Outcome::Succeeded => None,
        });
        let marks = synopsis.marks.iter().filter_map(|mark| match mark {
            Mark::New | Mark::Unfinished => (synopsis.marks.len() == 1).then_some(Self::Waiting),
            Mark::Deleting => Some(Self::Deleting),
            Mark::Suspended => Some(Self::Suspended),
            Mark::Waiting => Some(Self::Waiting),
            Mark::Differs => Some(Self::Differs),
            Mark::Pinned => Some(Self::Pinned),
            Mark::RolledBack => Some(Self::RolledBack),
            Mark::WindowClosed => Some(Self::WindowClosed),
        });
        let mut all =
            outcome.into_iter().chain(marks).chain(synopsis.health.map(Self::of_health)).collect::<BTreeSet<_>>();
        (all.pop_first().unwrap_or(Self::Healthy), all.into_iter().collect())
    }

    fn of_health(health: Health) -> Self {
        match health {
            Health::Healthy => Self::Healthy,
            Health::Suspended => Self::Suspended,
            Health::Unknown => Self::Unknown,
            Health::Progressing => Self::Progressing,
            Health::Degraded => Self::Degraded,
        }
    }

    pub fn of_object(object: &ObjectReport) -> Self {
        match (object.action, object.health) {
            (Action::Fail, _) => Self::Failed,
            (Action::Hold, _) => Self::Held,
            (_, Some(Health::Degraded)) => Self::Degraded,
            _ if !object.diff.is_empty() => Self::Differs,
            (Action::Prune, _) => Self::Pruned,
            (Action::Keep, _) => Self::Kept,
            _ if object.is_unread() => Self::Unknown,
            (_, Some(health)) => Self::of_health(health),
            (Action::Skip, None) => Self::Skipped,
            (_, None) => Self::Unknown,
        }
    }

    pub fn word(self) -> String {
        match self {
            Self::RolledBack => Mark::RolledBack.to_string(),
            Self::WindowClosed => Mark::WindowClosed.to_string(),
            _ => format!("{self:?}").to_ascii_lowercase(),
        }
    }

    /// The CSS class that colours this state.
    pub fn tone(self) -> &'static str {
        match self {
            Self::Failed | Self::Degraded => "bad",
            Self::Held | Self::Differs | Self::RolledBack | Self::Pinned => "warn",
            Self::Deleting | Self::Waiting | Self::Progressing => "busy",
            Self::Healthy => "good",
            Self::Suspended | Self::WindowClosed | Self::Skipped | Self::Unknown | Self::Kept | Self::Pruned => "idle",
        }
    }
}

impl Render for Glance {
    fn render(&self) -> Markup {
        html! { span.badge.(self.tone()) { (self.word()) } }
    }
}
