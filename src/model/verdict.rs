//! The health of one object.

use super::{Digest, Time};
use serde::{Deserialize, Serialize};

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Healthy,
    /// Paused on purpose. A rollout that is paused part-way is `Progressing`.
    Suspended,
    Unknown,
    Progressing,
    Degraded,
}

impl Health {
    /// Whether a wait is over for an object in this state.
    pub fn is_settled(self) -> bool {
        self < Self::Progressing
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Verdict {
    pub health: Health,
    pub reason: String,
    /// Not healthy, and waiting will not help.
    #[serde(skip)]
    pub is_final: bool,
    /// Progressing only because no controller has written a status yet: `unknown` once the grace has passed.
    #[serde(skip)]
    pub awaits_status: bool,
    /// Progressing only because the server refused to show the object.
    #[serde(skip)]
    pub is_unreadable: bool,
    #[serde(skip)]
    pub is_absent: bool,
    /// Progressing only because nobody has asked the server yet.
    #[serde(skip)]
    pub is_unread: bool,
    /// The failure that the status shows, of whichever generation, if its controller may yet clear it.
    #[serde(skip)]
    pub setback: Option<Setback>,
}

/// Identifies one report of a failure, so that a wait can tell a new failure from one that was there before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setback {
    pub digest: Digest,
    /// When the failure was reported. Without a time, a second failure may look just like the first.
    pub reported: Option<Time>,
}

impl Verdict {
    /// The reason that is shown before an object is read.
    pub const UNREAD: &str = "not read yet";

    pub fn unread() -> Self {
        Self { is_unread: true, ..Self::new(Health::Progressing, Self::UNREAD) }
    }

    pub fn absent() -> Self {
        Self { is_absent: true, ..Self::new(Health::Progressing, "it does not exist") }
    }

    pub fn new(health: Health, reason: impl Into<String>) -> Self {
        Self {
            health,
            reason: reason.into(),
            is_final: false,
            awaits_status: false,
            is_unreadable: false,
            is_absent: false,
            is_unread: false,
            setback: None,
        }
    }

    /// Whether a wait for the object is over.
    pub fn is_settled(&self) -> bool {
        self.health.is_settled() && !self.is_final
    }
}
