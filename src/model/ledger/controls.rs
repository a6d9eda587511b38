//! What people have asked of a Sync.

use crate::model::Time;
use crate::model::gate::Approval;
use crate::model::revision::short;
use serde::{Deserialize, Serialize};

const MAX_ACTIONS: usize = 20;

/// What people asked for. Commands edit this without the Lease; a pass only reads it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Controls {
    pub pause: Option<Suspension>,
    pub pin: Option<Pin>,
    /// Releases the holds that began at or before this serial.
    pub approved_through: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promotion: Option<Approval>,
    /// Raised by each request for a pass.
    pub reconcile: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_by: Option<String>,
    /// Raised by each request to render the charts afresh.
    #[serde(skip_serializing_if = "is_zero")]
    pub upgrades: u64,
    /// Set by `delete` before it deletes anything.
    pub retiring: bool,
    /// Who has changed these controls, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<ActionRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActionRecord {
    pub at: Time,
    pub by: String,
    /// The command's name, such as `suspend`.
    pub action: String,
    /// Its reason, or what it was about.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Controls {
    pub fn record(&mut self, action: ActionRecord) {
        self.actions.push(action);
        self.actions.drain(..self.actions.len().saturating_sub(MAX_ACTIONS));
    }

    pub fn pause_at(&self, now: Time) -> Option<&Suspension> {
        self.pause.as_ref().filter(|pause| pause.until.is_none_or(|until| now < until))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspension {
    pub by: String,
    pub reason: String,
    pub since: Time,
    pub until: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub revision: String,
    /// The release whose settings to use. `None` if the commit is rendered with the current settings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<u64>,
    pub by: String,
    pub since: Time,
}

impl Pin {
    /// Such as `release 3 (1a2b3c4)`.
    pub fn label(&self) -> String {
        let commit = short(&self.revision);
        self.release.map_or(commit.into(), |number| format!("release {number} ({commit})"))
    }
}
