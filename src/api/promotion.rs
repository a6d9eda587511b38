//! `spec.promoteAfter`. The comments of these types are for users.

use super::is_default;
use super::reference::ClusterRef;
use crate::model::units::DurationSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PromoteAfter {
    /// The Syncs that must each have been healthy with a commit's manifests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub syncs: Vec<Upstream>,
    /// For how long, without a relapse. Default: being seen healthy is enough.
    #[serde(default, skip_serializing_if = "is_default")]
    pub soak: Option<DurationSpec>,
    /// Also wait for `espalier promote`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approve: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upstream {
    /// The name of the other Sync.
    pub name: String,
    /// Its namespace. Default: this Sync's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// The cluster that has its ledger. Default: its own if this agent knows the Sync, and else this Sync's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster: Option<ClusterRef>,
}
