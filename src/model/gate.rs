//! What a Sync with `promoteAfter` remembers. It is stored, so fields are only ever added.

use super::Digest;
use super::release::{Promotion, Version};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gate {
    /// The heads that have waited since the present release, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub offers: Vec<Offer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Waiting>,
}

/// A head as it waited. Nothing else says which settings the Sync had at that commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub version: Version,
    /// The `Rendered::identity` of its manifests.
    pub identity: Digest,
    /// The same for each upstream Sync, as far as that was known.
    pub upstream: BTreeMap<String, Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    /// The newest revision, which waits.
    pub revision: String,
    pub message: String,
    /// What `promote --skip-gates` lets through. `None` if the revision cannot be rendered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub newest: Option<Ticket>,
    /// The newest that is proved, and lacks only approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proved: Option<Ticket>,
}

/// What an approval is for. It holds for any commit that gives the Sync the same manifests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub revision: String,
    pub identity: Digest,
}

/// A person's `promote`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub ticket: Ticket,
    /// The number of the newest release at the time, or 0. The next release uses the approval up.
    pub after: u64,
    pub promotion: Promotion,
}

impl Gate {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
