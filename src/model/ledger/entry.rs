//! What the ledger remembers of one object.

use crate::model::{Digest, ObjectId, Position};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The API version last applied, without its group. No part of the identity.
    pub version: String,
    pub source: Position,
    /// A digest of the body last applied. `None` until the first write is known to have succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<Digest>,
    /// The fingerprint of the live object when it was last known to match `body`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<Digest>,
    #[serde(default, skip_serializing_if = "Role::is_desired")]
    pub role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// The manifest has a keep directive that has not reached the live object.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
    /// Set for what Helm never deletes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<Outlasting>,
    /// The body holds a decrypted or substituted secret, which a diff must mask even after the source drops it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub conceals: bool,
    /// Whether the object's health depends on its status.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub judged: bool,
    /// The replicas that an autoscaler in the cluster was seen to want, or -1. `seen` holds only while that exists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub autoscaled: Option<i64>,
    /// A generated ConfigMap or Secret whose successor is in the source.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replaced: bool,
    /// The workloads that ran with this ConfigMap or Secret when it left the source.
    #[serde(default, rename = "usedBy", skip_serializing_if = "Vec::is_empty")]
    pub used_by: Vec<ObjectId>,
    /// For a chart's claim, StatefulSet, or Secret with a generated value: its `ChartRecord::release_id`.
    #[serde(default, rename = "dataOf", skip_serializing_if = "Option::is_none")]
    pub data_of: Option<String>,
    /// The claims that such a StatefulSet leaves behind, or that such a Secret was leaving with.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub claims: BTreeSet<ObjectId>,
    /// For a Job that removes itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobRun>,
    /// The images that the manifest names, for the console's search.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub images: Box<[String]>,
}

/// The objects of a chart that are no part of its release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outlasting {
    Crd,
    Hook,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRun {
    pub uid: String,
    /// `None` until the Job is seen to end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub succeeded: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    Desired,
    /// No longer in the source, and not deleted yet.
    Leaving,
    Hook,
}

impl Role {
    pub fn is_desired(&self) -> bool {
        *self == Self::Desired
    }
}

/// A deletion that waits for a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub kind: HoldKind,
    pub reason: String,
    /// The ledger serial at which a hold of this kind began.
    pub since: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HoldKind {
    EmptySource,
    SourceChanged,
    TooMany,
    /// `rollbackOnFailure` returned to a revision that lacks the object.
    Rollback,
    /// Another Sync of the repository cannot be read, so the object may have moved there.
    UnreadSibling,
    /// An annotation on the object asks for confirmation.
    Confirm,
    Data,
}
