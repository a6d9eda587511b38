//! What a tree adds to each of its Syncs. No document can state it.

use super::reference::KeysRef;
use crate::model::owner::Lineage;
use crate::model::{Digest, ObjectId, Redactor, SecretData};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Default, PartialEq)]
pub struct Member {
    /// `None` for the root.
    pub lineage: Option<Lineage>,
    /// The name of its document, which is the default for a chart's release.
    pub name: String,
    /// The namespace of its document, where its references are read.
    pub namespace: String,
    pub account_namespace: String,
    /// Set if an ancestor's account confines it to this namespace. It then has none of the agent's own logins.
    pub confined_to: Option<String>,
    /// The address of the root's repository, which every child reads as the root does.
    pub root_repo: Option<String>,
    /// The way to its parent's cluster. Its references are read there, and it writes there unless it names another.
    pub host: Vec<Hop>,
    /// Those of its Secrets and ConfigMaps that the tree declares.
    pub provided: BTreeMap<ObjectId, SecretData>,
    /// The Secrets that it has from its root, which are read in the agent's cluster.
    pub of_root: Vec<ObjectId>,
    /// The values that an ancestor has decrypted or substituted into its settings or into `provided`.
    pub secrets: Secrets,
    /// The root's keys, for a child whose own cannot be read.
    pub spare_keys: Option<KeysRef>,
    /// Whether the Secrets that it refers to may have Argo CD's key names.
    pub is_application: bool,
    /// Whether its parent is a SyncSet.
    pub is_generated: bool,
    pub stage: Option<Stage>,
    /// The `maxParallel` of that stage.
    pub max_parallel: Option<usize>,
    /// A digest of its settings and of `provided`.
    pub definition: Digest,
    /// For the root, a digest of the document that describes it.
    pub own_document: Option<Digest>,
}

/// Never makes two members differ: a value that changes shows in the settings that hold it.
#[derive(Clone, Debug, Default)]
pub struct Secrets(pub Redactor);

impl PartialEq for Secrets {
    fn eq(&self, _: &Self) -> bool {
        true
    }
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
        /// The key that has it, if that is not a usual one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key: Option<String>,
    },
}

/// A Sync's stage in its set. It is stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stage {
    /// Counted from 1.
    pub number: usize,
    /// Such as `env=prod`.
    pub name: String,
}
