//! Who owns a set of objects, and the tracking label and annotations that say so.

use super::Digest;
use serde::{Deserialize, Serialize};
use std::fmt;

pub const FIELD_MANAGER: &str = "espalier";
/// The field manager for writes that are not applies. The server would confuse both kinds under one name.
pub const UPDATE_MANAGER: &str = "espalier-update";
/// The label that selects an owner's objects. It proves nothing; the origin annotation does.
pub const SYNC_LABEL: &str = "espalier.dev/sync";
pub const SYNC_ORIGIN: &str = "espalier.dev/origin";
/// Names the Sync that may take the object from its origin.
pub const MOVING_TO: &str = "espalier.dev/moving-to";
/// On the Lease that each replica of an agent keeps renewing.
pub const MEMBERS_LABEL: &str = "espalier.dev/members";
pub const GARDENER_ORIGIN: &str = "resources.gardener.cloud/origin";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum OwnerKind {
    Sync,
    ManagedResource,
}

/// A child's place in its tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    pub root: Owner,
    pub parent: Owner,
}

/// A Sync that another waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prerequisite {
    #[serde(flatten)]
    pub owner: Owner,
    /// Whether the Sync must be healthy, and not only applied.
    #[serde(default)]
    pub needs_health: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub kind: OwnerKind,
    pub namespace: String,
    pub name: String,
}

impl Owner {
    pub fn sync(namespace: &str, name: &str) -> Self {
        Self { kind: OwnerKind::Sync, namespace: namespace.into(), name: name.into() }
    }

    /// The value of [`SYNC_LABEL`]. Stored on objects, so it can never change.
    pub fn label(&self) -> String {
        Digest::of([self.kind_name(), &self.namespace, &self.name]).short(20)
    }

    pub fn selector(&self) -> String {
        format!("{SYNC_LABEL}={}", self.label())
    }

    /// The name of the ledger's root Secret and of the Lease. Stored, so it can never change.
    pub fn record_name(&self) -> String {
        let readable: String =
            self.name.chars().take(24).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        format!("espalier.{}-{}", readable.to_ascii_lowercase(), self.label()).replace(".-", ".x-")
    }

    /// The Sync that is written as `NAMESPACE/NAME`.
    pub fn of_written(text: &str) -> Option<Self> {
        text.split_once('/')
            .filter(|(_, name)| !name.contains('/'))
            .map(|(namespace, name)| Self::sync(namespace, name))
    }

    /// The query that names its page in the console.
    pub fn query(&self) -> Vec<(&'static str, String)> {
        let kind = (self.kind != OwnerKind::Sync).then(|| ("kind", self.kind_name().into()));
        kind.into_iter().chain([("namespace", self.namespace.clone()), ("name", self.name.clone())]).collect()
    }

    pub fn kind_name(&self) -> &'static str {
        match self.kind {
            OwnerKind::Sync => "Sync",
            OwnerKind::ManagedResource => "ManagedResource",
        }
    }
}

/// `NAMESPACE/NAME`. In a message, write `{:#}`: that puts the kind first, by which [`super::mention`] finds it again.
impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            write!(f, "{} ", self.kind_name())?;
        }
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
