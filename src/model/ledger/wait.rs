//! What a Sync waits for, as it is recorded and as it is shown.

use crate::model::{Owner, Time};
use serde::{Deserialize, Serialize};

/// A wait during which no Lease is held, so that nothing else shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Wait {
    Dependency(Owner),
    Health {
        until: Time,
    },
    /// The Sync's resource is being deleted, and a suspension or a window holds that up.
    Deletion,
}

impl std::fmt::Display for Wait {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Dependency(other) => write!(f, "waiting for the {other:#}"),
            Self::Health { .. } => f.write_str("waiting for the objects to be healthy"),
            Self::Deletion => f.write_str("waiting to be deleted"),
        }
    }
}

/// What a running process is waiting for. The process renews the notice, so it expires if the process is killed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub message: String,
    pub expires: Time,
    /// The process has not checked the Sync yet, so the recorded outcome may be stale.
    #[serde(default, rename = "unchecked", skip_serializing_if = "std::ops::Not::not")]
    pub is_unchecked: bool,
}

/// What the running or the next pass waits for.
#[derive(Clone, Debug, PartialEq)]
pub struct Awaited {
    pub message: String,
    /// Whether it is another Sync. Such a wait goes on after it has failed as overdue.
    pub is_dependency: bool,
}

impl Awaited {
    pub fn dependency(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_dependency: true }
    }

    /// Anything but another Sync.
    pub fn other(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_dependency: false }
    }
}
