//! Where a Sync stands in a fleet. It is stored, so fields are only ever added.

use crate::api::member::{Hop, Stage};
use crate::api::sync::Sync;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

/// On a generated document: the number of its stage.
pub const STAGE: &str = "espalier.dev/stage";
/// The variable that names a Sync's app. Stages link the Syncs that have the same.
pub const FOLDER: &str = "folder";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// The context or kubeconfig Secret that names its cluster. `None` for the agent's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// Shared, since each report and record of a Sync has a copy.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: Arc<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
}

impl Placement {
    pub fn of(sync: &Sync) -> Self {
        let member = sync.spec.member.as_deref();
        let masked = |text: &String| member.map_or(text.clone(), |member| member.secrets.0.mask(text));
        Self {
            cluster: sync.hops().last().map(|(Hop::Context(name) | Hop::Secret { name, .. })| masked(name)),
            labels: Arc::new(sync.spec.labels.iter().map(|(key, value)| (key.clone(), masked(value))).collect()),
            stage: member.and_then(|it| it.stage.clone()).map(|it| Stage { name: masked(&it.name), ..it }),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Such as `env=prod, region=eu`.
pub fn listed<'a>(labels: impl IntoIterator<Item = (&'a String, impl std::fmt::Display)>) -> String {
    labels.into_iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(", ")
}
