//! What a Sync refers to. The comments of these types are for users.

use super::is_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// Named values, from a folder of files or from a Secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KeysRef {
    /// A local folder with a file for each key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dir: Option<PathBuf>,
    /// A Secret in the Sync's namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<NameRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NameRef {
    /// The name of the object.
    pub name: String,
    /// Set only by a tree, for a Secret of a source in another namespace than the child's document.
    #[serde(skip)]
    pub namespace: Option<String>,
}

impl NameRef {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), namespace: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Verify {
    /// SSH keys under `allowed_signers`, and OpenPGP keys under `*.asc`. For a registry, cosign keys under `*.pub`.
    pub allowed_signers: KeysRef,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClusterRef {
    /// A context of the agent's kubeconfig.
    #[serde(default, skip_serializing_if = "is_default")]
    pub context: Option<String>,
    /// A Secret in the Sync's namespace with a kubeconfig under `kubeconfig`, `value` or `value.yaml`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<NameRef>,
    /// The key of that Secret, if it is none of those.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}
