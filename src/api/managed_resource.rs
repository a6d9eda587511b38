//! Gardener's ManagedResource. These types yield its CRD, so their comments are for users.

use super::status::{Conditions, ObjectReference};
use super::sync::NameRef;
use crate::model::{GroupKind, Meta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const GROUP: &str = "resources.gardener.cloud";
pub const VERSION: &str = "v1alpha1";
pub const OPERATION: &str = "gardener.cloud/operation";

const DEFAULT_CLASS: &str = "resources";
const FINALIZER: &str = "resources.gardener.cloud/gardener-resource-manager";

/// Which Secrets hold the manifests, and how to apply them.
// Unknown fields pass: the CRD in the cluster may be that of a newer Gardener.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManagedResourceSpec {
    /// Which agent serves it. Default: `resources`.
    #[serde(default)]
    pub class: String,
    /// Secrets of this namespace whose values are manifests. A key that ends in `.br` is Brotli-compressed.
    pub secret_refs: Vec<NameRef>,
    /// Labels added to every object, pod template and claim template.
    #[serde(default)]
    pub inject_labels: BTreeMap<String, String>,
    /// Remove labels that are not in the manifests.
    #[serde(default)]
    pub force_overwrite_labels: bool,
    /// Remove annotations that are not in the manifests.
    #[serde(default)]
    pub force_overwrite_annotations: bool,
    /// Leave the objects running when the ManagedResource is deleted or changes class. It does not stop pruning.
    #[serde(default)]
    pub keep_objects: bool,
    /// Lists of kinds that count as one, so that moving an object between them prunes nothing.
    #[serde(default)]
    pub equivalences: Vec<Vec<GroupKind>>,
    /// Delete a StatefulSet's claims along with it.
    #[serde(default)]
    pub delete_persistent_volume_claims: bool,
}

/// What was applied, and how it is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ManagedResourceStatus {
    /// The generation of the spec that was last applied.
    pub observed_generation: Option<i64>,
    /// ResourcesApplied, ResourcesHealthy and ResourcesProgressing.
    pub conditions: Conditions,
    /// The objects that were applied.
    pub resources: Vec<ObjectReference>,
    /// A SHA-256 of the Secrets' values as they were last applied.
    pub secrets_data_checksum: Option<String>,
}

/// The class that an agent serves.
#[derive(Clone, Debug, PartialEq)]
pub struct Class(String);

/// What an agent has to do with a ManagedResource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClassAction {
    /// It is another's, or not this agent's yet.
    Leave,
    /// Say that it is ignored, and no more.
    Ignore,
    Apply,
    /// It is being deleted, or is passing to another class.
    Retire,
}

impl Class {
    pub fn new(name: &str) -> Self {
        Self(if name.is_empty() { DEFAULT_CLASS } else { name }.into())
    }

    pub fn finalizer(&self) -> String {
        match self.0.as_str() {
            DEFAULT_CLASS | "*" => FINALIZER.into(),
            class => format!("{FINALIZER}-{class}"),
        }
    }

    /// `class` is the ManagedResource's.
    pub fn action(&self, metadata: &Meta, class: &str) -> ClassAction {
        let own = self.finalizer();
        let is_ours = self.0 == "*" || *self == Self::new(class);
        let is_held = metadata.finalizers.contains(&own);
        let is_ignored = metadata.annotation("resources.gardener.cloud/ignore").is_some_and(is_truthy);
        let holder = metadata.finalizers.iter().find(|finalizer| finalizer.starts_with(FINALIZER));
        match () {
            () if !(is_ours || is_held) || metadata.annotation(OPERATION) == Some("wait-for-state") => {
                ClassAction::Leave
            }
            () if metadata.is_terminating() && is_held => ClassAction::Retire,
            () if metadata.is_terminating() => ClassAction::Leave,
            () if is_ours && holder.is_some_and(|holder| *holder != own) => ClassAction::Leave,
            () if is_ignored => ClassAction::Ignore,
            () if is_ours => ClassAction::Apply,
            () => ClassAction::Retire,
        }
    }
}

/// As Go's `strconv.ParseBool` has it.
fn is_truthy(value: &str) -> bool {
    matches!(value, "1" | "t" | "T" | "true" | "TRUE" | "True")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn action(agent: &str, class: &str, suffixes: &[&str], mut metadata: Value) -> ClassAction {
        metadata["finalizers"] = suffixes.iter().map(|suffix| format!("{FINALIZER}{suffix}")).collect();
        Class::new(agent).action(&serde_json::from_str(&metadata.to_string()).unwrap(), class)
    }

    #[test]
    fn the_default_class_has_two_spellings_and_a_star_serves_all() {
        assert_eq!(action("", "resources", &[], json!({})), ClassAction::Apply);
        assert_eq!(action("resources", "", &[""], json!({})), ClassAction::Apply);
        assert_eq!(action("", "seed", &[], json!({})), ClassAction::Leave);
        assert_eq!(action("*", "seed", &[""], json!({})), ClassAction::Apply);
    }

    #[test]
    fn the_old_class_retires_before_the_new_one_starts() {
        assert_eq!(action("seed", "", &["-seed"], json!({})), ClassAction::Retire);
        assert_eq!(action("", "", &["-seed"], json!({})), ClassAction::Leave);
        assert_eq!(action("seed", "", &[], json!({})), ClassAction::Leave);
    }

    #[test]
    fn ignoring_delays_a_handover_but_not_a_deletion() {
        let ignored = |value| json!({"annotations": {"resources.gardener.cloud/ignore": value}});
        assert_eq!(action("seed", "", &["-seed"], ignored("T")), ClassAction::Ignore);
        assert_eq!(action("", "", &[""], ignored("yes")), ClassAction::Apply);
        let mut deleted = ignored("true");
        deleted["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
        assert_eq!(action("", "", &[""], deleted), ClassAction::Retire);
    }

    #[test]
    fn waiting_for_state_suspends_even_a_deletion() {
        let waiting =
            json!({"annotations": {OPERATION: "wait-for-state"}, "deletionTimestamp": "2026-01-01T00:00:00Z"});
        assert_eq!(action("", "", &[""], waiting), ClassAction::Leave);
    }
}
