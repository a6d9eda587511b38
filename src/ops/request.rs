//! What a person can ask of a Sync, and the answer. Both are the JSON of the console's API.

use super::rollback::Fact;
use crate::model::Digest;
use crate::model::ledger::LedgerRoot;
use crate::model::units::DurationSpec;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The longest reason, since it is stored in the ledger, whose size is bounded.
const MAX_REASON: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum Request {
    Reconcile {
        #[serde(default)]
        upgrade: bool,
    },
    Suspend {
        #[serde(default)]
        reason: String,
        #[serde(rename = "for")]
        length: Option<DurationSpec>,
    },
    /// Also calls off a deletion.
    Resume {},
    Rollback {
        to: Option<String>,
    },
    Unpin {},
    Promote {
        /// How the revision that waits must start.
        revision: Option<String>,
        #[serde(default)]
        skip_gates: bool,
        #[serde(default)]
        reason: String,
    },
    /// Releases the holds of the record with this serial, which the actor has seen. What a later pass has held stays held.
    Approve {
        serial: u64,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Done {
    pub message: String,
    /// What a rollback undoes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<Fact>,
    /// The number of a requested pass that nothing blocks. The record's `reconciled` reaches it when that pass has begun.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pass: Option<u64>,
}

impl Request {
    /// The RBAC verb that it takes.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Reconcile { .. } => "reconcile",
            Self::Suspend { .. } | Self::Resume {} => "suspend",
            Self::Rollback { .. } | Self::Unpin {} => "rollback",
            Self::Promote { .. } => "promote",
            Self::Approve { .. } => "approve",
        }
    }

    /// A digest of what decides the request's effect. Other changes leave it alone, so a busy Sync can be steered.
    pub fn basis(&self, root: &LedgerRoot) -> Digest {
        let controls = &root.controls;
        let stops = json!([controls.pause, controls.retiring]);
        let course = json!([root.newest_release(), controls.pin]);
        let basis = match self {
            Self::Suspend { .. } => stops,
            Self::Rollback { .. } | Self::Unpin {} => course,
            Self::Reconcile { .. } | Self::Resume {} => {
                json!([stops, course, root.attempt.as_ref().map(|it| &it.revision.id)])
            }
            Self::Promote { skip_gates, .. } => {
                let waiting = root.gate.waiting.as_ref();
                json!([course, waiting.map(|it| if *skip_gates { &it.newest } else { &it.proved })])
            }
            Self::Approve { .. } => json!(controls.approved_through),
        };
        Digest::of([basis.to_string()])
    }
}

pub fn reason(text: &str) -> Result<String, String> {
    let fits = text.chars().count() <= MAX_REASON;
    fits.then(|| text.into()).ok_or_else(|| format!("keep the reason within {MAX_REASON} characters"))
}
