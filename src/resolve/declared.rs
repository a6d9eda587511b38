//! What a Sync renders to, as far as moves care: which objects, and which Syncs among them.

use crate::engine::is_sync;
use crate::model::{ObjectId, Owner};
use crate::plan::Desired;
use crate::plan::directives::Directive;
use serde_json::Value;
use std::collections::BTreeSet;
use std::sync::Arc;

/// `install --namespaced` mounts the ConfigMap of this name as the config. kustomize may add a hash to it.
const CONFIG_MAP: &str = "espalier";

#[derive(Default)]
pub struct Declared {
    pub ids: BTreeSet<ObjectId>,
    pub syncs: Vec<Delivered>,
}

/// A Sync that another one delivers.
pub struct Delivered {
    pub owner: Owner,
    /// `Sync` or `SyncSet`.
    pub kind: String,
    pub spec: Value,
    /// False if the Sync is declared in an agent's ConfigMap.
    pub is_resource: bool,
}

impl Declared {
    /// Whether `of` needs the object's body.
    pub fn may_deliver(id: &ObjectId) -> bool {
        is_sync(id) || is_config(id)
    }

    pub fn of(objects: &[Arc<Desired>]) -> Self {
        let mut declared = Self::default();
        for want in objects.iter().filter(|want| !want.directives.has(Directive::Skip)) {
            let id = &want.id;
            if is_sync(id) {
                let owner = Owner::sync(&id.namespace, &id.name);
                let spec = want.value()["spec"].take();
                declared.syncs.push(Delivered { owner, kind: id.kind.clone(), spec, is_resource: true });
            } else if is_config(id) {
                declared.syncs.extend(configured_by(&want.value(), &id.namespace));
            }
            declared.ids.insert(id.clone());
        }
        declared
    }
}

fn is_config(id: &ObjectId) -> bool {
    id.is("", "ConfigMap") && id.name.starts_with(CONFIG_MAP)
}

fn configured_by(config_map: &Value, namespace: &str) -> Vec<Delivered> {
    let files = config_map["data"].as_object().into_iter().flatten();
    let documents =
        files.filter_map(|(name, text)| crate::model::yaml::documents(name, text.as_str()?.as_bytes()).ok());
    let sync = |(_, document): (_, Value)| {
        let kind = document["kind"].as_str()?;
        let is_sync =
            ["Sync", "SyncSet"].contains(&kind) && document["apiVersion"].as_str()?.starts_with("espalier.dev/");
        let metadata = &document["metadata"];
        let owner = Owner::sync(metadata["namespace"].as_str().unwrap_or(namespace), metadata["name"].as_str()?);
        is_sync.then(|| Delivered { owner, kind: kind.into(), spec: document["spec"].clone(), is_resource: false })
    };
    documents.flatten().filter_map(sync).collect()
}
