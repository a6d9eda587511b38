//! What a render has read. With it, a later pass knows the manifests unchanged without rendering them. It is stored.

use super::{Digest, ObjectId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Says that the ledger's entries are what rendering gives, for as long as both digests come out the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RenderRecord {
    pub inputs: RenderInputs,
    /// A digest of the objects that came out, and of all else that went into them: see `plan::recall::context`.
    pub context: Digest,
    /// See `Rendered::basis`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basis: Option<Digest>,
    /// The hooks that were declared. The entries have only those that have run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<ObjectId>,
    /// The render's warnings, masked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Whether the render held secret values. Without them, no message from the cluster can be masked.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_secrets: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RenderInputs {
    pub paths: ReadPaths,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub runs_kustomize: bool,
    /// A digest of what was at `paths`, of the rendering options, and of kustomize's version.
    pub digest: Digest,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReadPaths {
    /// The folders that were listed, each with the names of those of its files that were not read.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub folders: BTreeMap<String, Vec<String>>,
    /// The files that were read in other folders.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// The other paths that were looked for, found or not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub probes: Vec<String>,
}

impl ReadPaths {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        let folders = self.folders.iter().flat_map(|(folder, unread)| unread.iter().chain([folder]));
        folders.chain(&self.files).chain(&self.probes)
    }
}
