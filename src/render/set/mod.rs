//! A SyncSet's manifests: a Sync document for each combination of variables.

mod combinations;
mod stages;
mod template;

use crate::api::generation::Generation;
use crate::api::sync::API_VERSION;
use crate::model::tree::Tree;
use crate::model::{Manifest, Rendered, SyncError, limits};
use combinations::mistake;
use serde_json::{Value, json};
use stages::Generated;
use std::collections::BTreeMap;

/// Patterns start at `path`, and `namespace` is the set's. Any mistake fails the whole, so that it drops no Sync.
pub fn render(set: &Generation, tree: &dyn Tree, path: &str, namespace: &str) -> Result<Rendered, SyncError> {
    let mut warnings = Vec::new();
    let mut syncs: Vec<Generated> = Vec::new();
    let mut places = BTreeMap::new();
    let mut bytes = 0;
    for combination in combinations::all(&set.for_each, tree, path, &mut warnings)? {
        let (mut metadata, spec) = template::fill(&set.template, &combination)?;
        metadata["namespace"] = metadata["namespace"].as_str().unwrap_or(namespace).into();
        let name = format!("{}/{}", text(&metadata["namespace"]), text(&metadata["name"]));
        if let Some(first) = places.insert(name.clone(), syncs.len()) {
            let both = format!("{} and {combination}", syncs[first].combination);
            return Err(mistake(format!(
                "{both} both give the Sync {name}; put a variable that differs in template.metadata.name"
            )));
        }
        let document = json!({"apiVersion": API_VERSION, "kind": "Sync", "metadata": metadata, "spec": spec});
        bytes += document.to_string().len() as u64;
        if bytes > limits::GENERATED_BYTES {
            return Err(limits::exceeded("what the set generates", limits::mebibytes(limits::GENERATED_BYTES)));
        }
        syncs.push(Generated { combination, document });
    }
    stages::link(&set.stages, &mut syncs)?;
    let manifests = syncs.iter().map(|it| Manifest::new(&it.document, it.combination.position())).collect();
    Ok(Rendered { manifests, warnings, ..Rendered::default() })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
