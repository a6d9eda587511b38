//! The part of a SyncSet that says which Syncs it has. The comments of these types are for users.

use super::is_default;
use crate::model::units::DurationSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Generator {
    /// A pattern such as `clusters/*.yaml`. Each file is a flat map of variables.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Option<String>,
    /// A pattern such as `apps/*`. Each folder gives `folder`, its path, and `folderName`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub folders: Option<String>,
    /// Flat maps of variables.
    #[serde(default, skip_serializing_if = "is_default")]
    pub list: Option<Vec<Map<String, Value>>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Template {
    /// What identifies each Sync.
    pub metadata: TemplateMetadata,
    /// The spec of a Sync. A source with neither repo nor dir is the set's.
    #[serde(default)]
    pub spec: Map<String, Value>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TemplateMetadata {
    /// Its name, which must differ for each combination.
    pub name: String,
    /// Its namespace. Default: the set's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// Labels beside its variables.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Stage {
    /// The variables that its Syncs have. `{}` matches all.
    #[serde(rename = "match")]
    pub variables: Map<String, Value>,
    /// For how long a release must be healthy in this stage before the next one takes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub soak: Option<DurationSpec>,
    /// Its Syncs also wait for `espalier promote`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approve: bool,
    /// How many of its Syncs may roll out at once. With a limit, none starts while one has failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_parallel: Option<NonZeroU32>,
}

/// What makes a Sync a set: it renders to the documents of its children.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Generation {
    pub for_each: Vec<Generator>,
    pub template: Template,
    pub stages: Vec<Stage>,
    /// The folder of the config that declares the set, where the template's local paths start.
    #[serde(skip)]
    pub folder: Option<PathBuf>,
}

/// A variable's value as text. `None` for one that is not flat, or that YAML may have changed, as it reads 1.10 as 1.1.
pub fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) => Some(value.to_string()),
        Value::Number(number) if !number.is_f64() => Some(value.to_string()),
        _ => None,
    }
}
