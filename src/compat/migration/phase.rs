//! How far a stopped document has come on the way in, and on the way back out. It is stored.

use super::marks::{INSTANCE_LABELS, TRACKING_ID};
use crate::model::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeSet;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    #[default]
    Stopped,
    /// The tree has its objects, so from now on only the ledgers say whether it is outdated.
    Adopted,
    /// An undo has found nothing against resuming it.
    Resuming,
    Staying {
        reasons: BTreeSet<Reason>,
        /// A digest of what a parent applies of it, as of that undo.
        applied: Digest,
    },
}

/// Why an undo leaves a document stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reason {
    Removed,
    Changed,
    /// Its Sync or the root has been rolled back, which the old tool would undo.
    Pinned,
    Suspended,
    /// The tree was deleted, and its ledgers with it.
    Unknown,
    /// The set that generates it stays stopped.
    WithSet,
}

impl Phase {
    /// The phase of a `document` that has these reasons to stay stopped.
    pub fn of(reasons: BTreeSet<Reason>, document: &Value) -> Self {
        if reasons.is_empty() { Self::Resuming } else { Self::Staying { reasons, applied: applied(document) } }
    }

    /// The phase for an undo that has no ledgers to go by.
    pub fn carried_on(&self, document: &Value) -> Self {
        match self {
            Self::Stopped | Self::Resuming => Self::Resuming,
            Self::Adopted => Self::of([Reason::Unknown].into(), document),
            Self::Staying { applied: then, .. } if *then == applied(document) => self.clone(),
            // Its parent has applied it since, so it is as in Git.
            Self::Staying { reasons, .. } => {
                let left = reasons.iter().filter(|it| **it != Reason::Changed);
                Self::of(left.copied().collect(), document)
            }
        }
    }

    pub fn reasons(&self) -> BTreeSet<Reason> {
        if let Self::Staying { reasons, .. } = self { reasons.clone() } else { BTreeSet::new() }
    }

    pub(super) fn is_first(&self) -> bool {
        *self == Self::Stopped
    }
}

/// The marks count, since a document may only have moved to another parent.
fn applied(document: &Value) -> Digest {
    let metadata = &document["metadata"];
    let is_mark = |(key, _): &(&String, &Value)| key.contains(".fluxcd.io/") || INSTANCE_LABELS.contains(&key.as_str());
    let labels: Vec<_> = metadata["labels"].as_object().into_iter().flatten().filter(is_mark).collect();
    Digest::of([json!([document["spec"], labels, metadata["annotations"][TRACKING_ID]]).to_string()])
}
