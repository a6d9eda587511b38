//! Whether an owner may write now. Passes, repairs, deletions, dependencies and commands all ask here.

use crate::api::sync::Window;
use crate::model::ledger::{Controls, LedgerRoot, Suspension};
use crate::model::schedule::{Closed, Windows};
use crate::model::{SyncError, Time};

/// Why nothing may be written.
pub enum WriteBlock {
    Deleting,
    /// The Sync's `suspend` field is set.
    SuspendField,
    Suspended(Suspension),
    WindowClosed(Closed),
    /// The windows cannot be read, so none counts as open.
    BadWindows(SyncError),
}

impl WriteBlock {
    /// `suspend` and `windows` are the Sync's, and `root` is its ledger's.
    pub fn of(suspend: bool, windows: &[Window], root: &LedgerRoot, now: Time) -> Option<Self> {
        // A closed window must not block a rollback that a person asked for.
        let window = || Self::by_window(windows, now).filter(|_| !root.owes_a_rollback());
        Self::by_hand(suspend, Some(&root.controls), now).or_else(window)
    }

    /// For commands, which know the Sync only by its ledger.
    pub fn recorded(root: &LedgerRoot, now: Time) -> Option<Self> {
        Self::of(root.settings.suspend, &root.settings.windows, root, now)
    }

    /// A block that a person has set.
    pub fn by_hand(suspend: bool, controls: Option<&Controls>, now: Time) -> Option<Self> {
        let is_deleting = controls.is_some_and(|controls| controls.retiring);
        is_deleting.then_some(Self::Deleting).or_else(|| Self::by_suspension(suspend, controls, now))
    }

    pub fn by_suspension(suspend: bool, controls: Option<&Controls>, now: Time) -> Option<Self> {
        suspend.then_some(Self::SuspendField).or_else(|| controls?.pause_at(now).cloned().map(Self::Suspended))
    }

    pub fn by_window(windows: &[Window], now: Time) -> Option<Self> {
        match Windows::new(windows) {
            Ok(windows) => windows.closed(now).map(Self::WindowClosed),
            Err(error) => Some(Self::BadWindows(error)),
        }
    }

    /// `sync` is what follows the verb in a command about the Sync.
    pub fn explain(&self, sync: &str) -> String {
        match self {
            Self::Deleting => {
                format!("it is being deleted; `espalier delete {sync}` finishes that, and `resume` stops it")
            }
            Self::SuspendField => "suspended by its `suspend` field".into(),
            Self::Suspended(Suspension { by, reason, until, .. }) => {
                let reason = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
                let until =
                    until.map(|until| until.format(" until %Y-%m-%d %H:%M UTC").to_string()).unwrap_or_default();
                format!("suspended by {by}{reason}{until}; `espalier resume {sync}` ends that")
            }
            Self::WindowClosed(closed) => closed.to_string(),
            Self::BadWindows(error) => error.to_string(),
        }
    }
}
