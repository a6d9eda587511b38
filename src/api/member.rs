//! What a tree adds to each of its Syncs. No document can state it.

use crate::model::ledger::Lineage;
use crate::model::{Digest, ObjectId, SecretData};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Default, PartialEq)]
pub struct Member {
    /// `None` for the root.
    pub lineage: Option<Lineage>,
    /// The namespace of its document, where its references are read.
    pub namespace: String,
    pub account_namespace: String,
    /// The way to its parent's cluster. Its references are read there, and it writes there unless it names another.
    pub host: Vec<Hop>,
    /// Those of its Secrets and ConfigMaps that the tree declares.
    pub provided: BTreeMap<ObjectId, SecretData>,
    /// Whether the Secrets that it refers to may have Argo CD's key names.
    pub is_application: bool,
    /// A digest of its settings and of `provided`.
    pub definition: Digest,
}

/// One step from the agent's cluster to another.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Hop {
    Context(String),
    /// A kubeconfig in a Secret of the cluster before.
    Secret {
        namespace: String,
        name: String,
    },
}
