//! Turns a value into a Sync or SyncSet document, and serde's complaints into advice that quotes no value.

use super::FieldError;
use crate::api::set::SyncSetSpec;
use crate::api::sync::{API_VERSION, SyncSpec};
use crate::model::SyncError;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_path_to_error::{Path, Segment};
use std::collections::BTreeMap;

/// Keeps a Kubernetes cluster equal to a folder of a Git repository.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(title = "Sync")]
pub struct Document<Spec> {
    /// Always `espalier.dev/v1alpha1`.
    #[schemars(extend("const" = API_VERSION))]
    api_version: String,
    /// `Sync` or `SyncSet`.
    #[schemars(extend("enum" = ["Sync", "SyncSet"]))]
    #[serde(rename = "kind")]
    _kind: String,
    /// What identifies the Sync. Labels, annotations and the like are accepted too.
    pub metadata: Metadata,
    pub spec: Spec,
    /// Written by the agent, and ignored in a config file.
    #[serde(default, rename = "status")]
    _status: Option<Map<String, Value>>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Metadata {
    /// With the namespace, it identifies the ledger. A new name is a new Sync.
    pub name: String,
    /// Holds the ledger and the Lease. Default: `-n`, else the kubeconfig context's.
    #[serde(default)]
    pub namespace: Option<String>,
}

/// The fields of Kubernetes' ObjectMeta.
const METADATA: [&str; 15] = [
    "name",
    "namespace",
    "labels",
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// The spec of a resource or a child's document, which is a SyncSet if `kind` says so and otherwise a Sync.
pub fn parse_spec(kind: &str, value: &Value) -> Result<SyncSpec, SyncError> {
    #[derive(Deserialize)]
    struct Holder<Spec> {
        spec: Spec,
    }
    let holder = serde_json::json!({"spec": value});
    Ok(if kind == "SyncSet" {
        typed::<Holder<SyncSetSpec>>(holder)?.spec.into()
    } else {
        typed::<Holder<_>>(holder)?.spec
    })
}

/// The labels of a document, without espalier's own.
pub fn labels<'a>(all: impl IntoIterator<Item = (&'a String, Option<&'a str>)>) -> BTreeMap<String, String> {
    let own = all.into_iter().filter(|(key, _)| !key.starts_with("espalier.dev/"));
    own.filter_map(|(key, value)| Some((key.clone(), value?.into()))).collect()
}

pub fn labels_of(document: &Value) -> BTreeMap<String, String> {
    labels(document["metadata"]["labels"].as_object().into_iter().flatten().map(|(key, it)| (key, it.as_str())))
}

pub(super) fn document(value: &Value) -> Result<(Metadata, SyncSpec), FieldError> {
    let not_a_sync = |field: &str| {
        FieldError::in_words(
            field,
            format!(
                "this document is not a Sync; a config holds only `apiVersion: {API_VERSION}`, `kind: Sync` or `SyncSet`"
            ),
        )
    };
    if value["kind"] != "Sync" && value["kind"] != "SyncSet" {
        return Err(not_a_sync("kind"));
    }
    let mut names = value["metadata"].as_object().into_iter().flat_map(Map::keys);
    if let Some(name) = names.find(|name| !METADATA.contains(&name.as_str())) {
        return Err(unknown_field("metadata", name, &METADATA));
    }
    let (metadata, spec) =
        if value["kind"] == "Sync" { parts::<SyncSpec>(value)? } else { parts::<SyncSetSpec>(value)? };
    Ok((metadata, SyncSpec { labels: labels_of(value), ..spec }))
}

fn parts<Spec: DeserializeOwned + Into<SyncSpec>>(value: &Value) -> Result<(Metadata, SyncSpec), FieldError> {
    let document: Document<Spec> = typed(value.clone())?;
    if document.api_version != API_VERSION {
        return Err(FieldError::new("apiVersion", format_args!("must be {API_VERSION}")));
    }
    Ok((document.metadata, document.spec.into()))
}

fn typed<T: DeserializeOwned>(mut value: Value) -> Result<T, FieldError> {
    loop {
        let error = match serde_path_to_error::deserialize(&value) {
            Ok(parsed) => return Ok(parsed),
            Err(error) => error,
        };
        let complaint = error.inner().to_string();
        // The API server reads a field with no value as absent, and so does this.
        if !(complaint.starts_with("invalid type: null") && remove_field(&mut value, error.path())) {
            return Err(explain(error.path(), &complaint));
        }
    }
}

/// Removes a null field. Returns false for a label or variable, where a missing value is a mistake.
fn remove_field(value: &mut Value, path: &Path) -> bool {
    let segments: Vec<_> = path.iter().collect();
    let Some((Segment::Map { key }, parents)) = segments.split_last() else { return false };
    if matches!(parents.last(), Some(Segment::Map { key }) if key == "vars" || key == "injectLabels") {
        return false;
    }
    let parent = parents.iter().try_fold(value, |value, segment| match segment {
        Segment::Map { key } => value.get_mut(key),
        Segment::Seq { index } => value.get_mut(index),
        _ => None,
    });
    parent.and_then(Value::as_object_mut).and_then(|fields| fields.remove(key)).is_some()
}

fn explain(path: &Path, complaint: &str) -> FieldError {
    let field = path.to_string();
    let (found, expected) = complaint.rsplit_once(", expected ").unwrap_or((complaint, ""));
    let choices: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
    if complaint.starts_with("unknown field") {
        let name = path.iter().next_back().map(Segment::to_string).unwrap_or_default();
        return unknown_field(field.strip_suffix(&name).unwrap_or_default().trim_end_matches('.'), &name, &choices);
    }
    if let Some(name) = complaint.strip_prefix("missing field ") {
        let missing = format!("{field}.{}", name.trim_matches('`'));
        return FieldError::new(missing.trim_start_matches('.'), "is missing");
    }
    if complaint.starts_with("unknown variant") {
        return FieldError::new(&field, format_args!("must be one of {}", choices.join(", ")));
    }
    if !complaint.starts_with("invalid ") {
        return FieldError::caused(&field, complaint);
    }
    let is_scalar = ["integer", "floating", "boolean", "null"]
        .iter()
        .any(|kind| found.strip_prefix("invalid type: ").is_some_and(|found| found.starts_with(kind)));
    let is_duration =
        ["interval", "timeout", "duration", "soak"].iter().any(|name| field.ends_with(&format!(".{name}")));
    let wanted = match expected {
        "a string" if is_duration && !field.contains(".vars.") => "a duration with its unit, such as 30s or 5m",
        "a string" | "path string" if is_scalar => "text; put the value in quotes",
        "a string" | "path string" => "text",
        "a boolean" => "true or false, without quotes",
        "a nonzero u32" => "a whole number above 0",
        "a sequence" => "a list",
        "string or map" => "one word",
        _ => "a map of fields",
    };
    FieldError::new(&field, format_args!("must be {wanted}"))
}

fn unknown_field(parent: &str, name: &str, known: &[&str]) -> FieldError {
    let plain = |text: &str| text.to_ascii_lowercase().replace(['-', '_'], "");
    let scored = known.iter().map(|known| (strsim::jaro_winkler(&plain(name), &plain(known)), known));
    let advice = match scored.filter(|(score, _)| *score > 0.82).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((_, nearest)) => format!("did you mean {nearest}?"),
        None if parent == "spec"
            && ["repo", "dir", "ref", "semver", "path", "credentials", "verify", "readAs", "recurse"]
                .contains(&name) =>
        {
            "it belongs under spec.source".into()
        }
        None if known.len() > 16 => "`espalier schema` lists the fields".into(),
        None => format!("the fields there are {}", known.join(", ")),
    };
    let holder = if parent.is_empty() { "a Sync" } else { parent };
    FieldError::in_words(
        format!("{parent}.{name}").trim_start_matches('.'),
        format!("{holder} has the unknown field {}; {advice}", quotable(name)),
    )
}

/// Returns `key` only if it is a plain word, since a YAML slip can turn a URL with a password into a key.
pub(super) fn quotable(key: &str) -> &str {
    let is_word = key.len() <= 40 && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_word { key } else { "on this line" }
}
