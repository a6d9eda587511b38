//! The words, and their colours, that sum up a Sync or an object.

use crate::model::report::{Mark, Summary};
use crate::model::{Action, Health, ObjectReport, Outcome};
use maud::{Markup, Render, html};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The states, most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
    Behind,
    Suspended,
    WindowClosed,
    Skipped,
    Unknown,
    Observing,
    Syncing,
    Synced,
    Healthy,
    Kept,
    Pruned,
}

pub type Counts = BTreeMap<Glance, usize>;

pub fn count(glances: impl Iterator<Item = Glance>) -> Counts {
    let mut counts = Counts::new();
    glances.for_each(|glance| *counts.entry(glance).or_default() += 1);
    counts
}

/// The objects that the Sync has, without those that its last pass has pruned.
pub fn count_objects(objects: &[ObjectReport]) -> Counts {
    count(objects.iter().map(Glance::of_object).filter(|it| *it != Glance::Pruned))
}

impl Glance {
    /// Every state of the Sync that applies, apart from its health.
    pub fn states(summary: &Summary) -> BTreeSet<Self> {
        let Summary { synopsis, activity, .. } = summary;
        let is_running = activity.is_running == Some(true);
        let marks = synopsis.marks.iter().filter_map(|mark| match mark {
            Mark::New | Mark::Unfinished => (synopsis.marks.len() == 1 && !is_running).then_some(Self::Waiting),
            Mark::Deleting => Some(Self::Deleting),
            Mark::Suspended => Some(Self::Suspended),
            Mark::Waiting => Some(Self::Waiting),
            Mark::Differs => Some(Self::Differs),
            Mark::Pinned => Some(Self::Pinned),
            Mark::RolledBack => Some(Self::RolledBack),
            Mark::WindowClosed => Some(Self::WindowClosed),
        });
        let others =
            [(Self::Behind, summary.is_behind), (Self::Observing, activity.is_observing), (Self::Syncing, is_running)];
        let mut all: BTreeSet<_> =
            marks.chain(others.into_iter().filter_map(|(it, applies)| applies.then_some(it))).collect();
        let is_at_rest =
            [Self::Differs, Self::Deleting, Self::Waiting, Self::Behind].iter().all(|it| !all.contains(it));
        all.extend(synopsis.outcome.and_then(|outcome| match outcome {
            Outcome::Failed => Some(Self::Failed),
            Outcome::Held => Some(Self::Held),
            Outcome::Skipped => synopsis.marks.is_empty().then_some(Self::Skipped),
            Outcome::Succeeded => is_at_rest.then_some(Self::Synced),
        }));
        all
    }

    pub fn health(summary: &Summary) -> Option<Self> {
        summary.synopsis.health.map(Self::of_health)
    }

    /// The one that most needs attention. A pass that is running does not count, or lists would jump about.
    pub fn of_sync(summary: &Summary) -> Self {
        let all = Self::states(summary).into_iter().chain(Self::health(summary));
        all.filter(|it| *it < Self::Observing).min().unwrap_or(Self::Healthy)
    }

    pub fn of_health(health: Health) -> Self {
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
            Self::Behind => "behind Git".into(),
            Self::Syncing => "syncing now".into(),
            _ => format!("{self:?}").to_ascii_lowercase(),
        }
    }

    /// The CSS class that colours this state.
    pub fn tone(self) -> &'static str {
        match self {
            Self::Failed | Self::Degraded => "bad",
            Self::Held | Self::Differs | Self::RolledBack | Self::Pinned => "warn",
            Self::Deleting | Self::Waiting | Self::Progressing | Self::Behind | Self::Syncing => "busy",
            Self::Synced | Self::Healthy => "good",
            Self::Suspended | Self::WindowClosed | Self::Skipped | Self::Unknown => "idle",
            Self::Observing | Self::Kept | Self::Pruned => "idle",
        }
    }
}

impl Render for Glance {
    fn render(&self) -> Markup {
        html! { span.badge.(self.tone()) { (self.word()) } }
    }
}
