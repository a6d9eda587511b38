//! The identity of an object. The API version is no part of it, or an upgrade would prune.

use super::Digest;
use super::ordering::{compare, ordered_by};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupKind {
    /// The API group; empty for the core group.
    #[serde(default)]
    pub group: String,
    /// The kind, such as `Deployment`.
    pub kind: String,
}

ordered_by!(GroupKind: group, kind);

impl GroupKind {
    pub fn new(group: &str, kind: &str) -> Self {
        Self { group: group.into(), kind: kind.into() }
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && compare(&self.group, group).is_eq()
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group.as_str() {
            "" => f.write_str(&self.kind),
            group => write!(f, "{}.{group}", self.kind),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ObjectId {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    pub kind: String,
    /// Empty for a cluster-scoped object.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

ordered_by!(ObjectId: group, kind, namespace, name);

impl ObjectId {
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self { group: group.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn of_namespace(name: &str) -> Self {
        Self::new("", "Namespace", "", name)
    }

    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(&self.group, &self.kind)
    }

    /// It decides which piece of a ledger has the entry, so it must never change.
    pub fn digest(&self) -> Digest {
        Digest::of([&self.group, &self.kind, &self.namespace, &self.name])
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && compare(&self.group, group).is_eq()
    }

    pub fn is_namespace(&self) -> bool {
        self.is("", "Namespace")
    }

    pub fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub fn is_secret(&self) -> bool {
        self.is("", "Secret")
    }

    /// Whether this is a PersistentVolumeClaim or a PersistentVolume.
    pub fn is_storage(&self) -> bool {
        self.is("", "PersistentVolumeClaim") || self.is("", "PersistentVolume")
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{}/{}", self.kind, self.name),
            namespace => write!(f, "{}/{namespace}/{}", self.kind, self.name),
        }
    }
}

/// The group and the version in an `apiVersion`.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

pub fn join_api_version(group: &str, version: &str) -> String {
    if group.is_empty() { version.into() } else { format!("{group}/{version}") }
}

/// The letters in kustomize's name hashes, chosen so that they spell no word.
const KUSTOMIZE_LETTERS: &str = "bcdfghkmt";

/// A generated name without the hash of its content. Returns `None` if it ends in none.
pub fn without_hash(name: &str) -> Option<&str> {
    let (stem, hash) = name.rsplit_once('-')?;
    let is_no_word = hash.chars().any(|c| c.is_ascii_digit()) || hash.chars().all(|c| KUSTOMIZE_LETTERS.contains(c));
    (hash.len() >= 8 && hash.chars().all(|c| c.is_ascii_alphanumeric()) && is_no_word).then_some(stem)
}

/// As `without_hash`, for just what kustomize writes. A name such as `db-postgres16` is somebody's choice.
pub fn without_kustomize_hash(name: &str) -> Option<&str> {
    let (stem, hash) = name.rsplit_once('-')?;
    let is_used = |c: char| "2456789".contains(c) || KUSTOMIZE_LETTERS.contains(c);
    (hash.len() == 10 && hash.chars().all(is_used)).then_some(stem)
}
