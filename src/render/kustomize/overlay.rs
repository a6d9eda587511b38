//! Writes `spec.kustomize` into a kustomization, as Flux and Argo CD do.
//!
//! Wrapping the kustomization in another would give other objects: two prefixes would add up, and patches would have
//! to name their targets by the names and namespaces that the inner build gave them.

use super::fields;
use super::reference::Place;
use crate::api::kustomize::{Image, Kustomize, Patch};
use crate::model::{SyncError, secret, yaml};
use crate::render::helm::Flags;
use crate::render::{Layout, RenderContext, failure, secrets};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

/// Sets all but the patches, which become files, and the common metadata, which is added after the build.
pub fn edit(kustomization: &mut Map<String, Value>, spec: &Kustomize, mut components: Vec<String>, layout: Layout) {
    let texts = [("namespace", &spec.namespace), ("namePrefix", &spec.name_prefix), ("nameSuffix", &spec.name_suffix)];
    for (name, text) in texts {
        if let Some(text) = given(text) {
            set(kustomization, name, Some(text.into()));
        }
    }
    if layout.is_argo() {
        let own = fields::get(kustomization, "components").and_then(Value::as_array).into_iter().flatten();
        let own: Vec<_> = own.filter_map(Value::as_str).map(steps).collect();
        components.retain(|path| !own.contains(&steps(path)));
    }
    append(kustomization, "components", components.into_iter().map(Value::from).collect());
    extend(kustomization, "commonAnnotations", &spec.common_annotations);
    if !spec.label_without_selector {
        extend(kustomization, "commonLabels", &spec.common_labels);
    } else if !spec.common_labels.is_empty() {
        let entry = json!({"pairs": spec.common_labels, "includeTemplates": spec.label_include_templates});
        append(kustomization, "labels", vec![entry]);
    }
    for replicas in &spec.replicas {
        edit_list(kustomization, "replicas", |entries| {
            entries.retain(|entry| text_of(entry, "name") != Some(&replicas.name));
            entries.push(json!(replicas));
        });
    }
    for image in &spec.images {
        edit_list(kustomization, "images", |entries| {
            if layout.is_argo() { replace(entries, image) } else { merge(entries, image) }
        });
    }
}

/// The entry of `patches` for a patch whose file is at `path`.
pub fn entry_for(patch: &Patch, path: String) -> Value {
    let mut entry = json!({"path": path, "target": patch.target});
    if patch.allow_name_change || patch.allow_kind_change {
        entry["options"] =
            json!({"allowNameChange": patch.allow_name_change, "allowKindChange": patch.allow_kind_change});
    }
    entry
}

/// As kustomize's `--helm-kube-version` and `--helm-api-versions`, which win over an entry of `helmCharts`.
pub fn set_capabilities(flags: &mut Flags, spec: &Kustomize) {
    if spec.kube_version.is_some() {
        flags.kube_version.clone_from(&spec.kube_version);
    }
    if !spec.api_versions.is_empty() {
        flags.api_versions.clone_from(&spec.api_versions);
    }
}

fn steps(path: &str) -> Vec<&str> {
    path.split('/').filter(|step| !matches!(*step, "" | ".")).collect()
}

/// The components to include, as paths that kustomize cannot take for addresses.
pub fn components(ctx: &RenderContext, spec: &Kustomize) -> Result<Vec<String>, SyncError> {
    let mut found = Vec::new();
    for (index, path) in spec.components.iter().enumerate() {
        let field = format!("spec.kustomize.components[{index}]");
        match Place::local(ctx.folder).find(ctx.tree, path, &field)? {
            Some((_, true)) => found.push(format!("./{path}")),
            Some((_, false)) => return Err(failure(format!("{field} refers to the file {path}; name its folder"))),
            None if spec.ignore_missing_components => {}
            None => {
                let advice = "add it, or set ignoreMissingComponents";
                return Err(failure(format!("{field} refers to {path}, which does not exist; {advice}")));
            }
        }
    }
    Ok(found)
}

/// Adds to the list `name`.
pub fn append(kustomization: &mut Map<String, Value>, name: &str, more: Vec<Value>) {
    if !more.is_empty() {
        edit_list(kustomization, name, |items| items.extend(more));
    }
}

/// A field that is no list is left for kustomize to refuse.
fn edit_list(kustomization: &mut Map<String, Value>, name: &str, edit: impl FnOnce(&mut Vec<Value>)) {
    let mut list = fields::take(kustomization, name).unwrap_or(json!([]));
    if let Some(items) = list.as_array_mut() {
        edit(items);
    }
    kustomization.insert(name.into(), list);
}

/// Adds to the map `name`, and replaces the keys that it has.
fn extend(kustomization: &mut Map<String, Value>, name: &str, more: &BTreeMap<String, String>) {
    if more.is_empty() {
        return;
    }
    let mut map = fields::take(kustomization, &fields::fold(name)).unwrap_or(json!({}));
    if let Some(entries) = map.as_object_mut() {
        entries.extend(more.iter().map(|(key, value)| (key.clone(), value.as_str().into())));
    }
    kustomization.insert(name.into(), map);
}

/// Adds the values that `patch` may put into a Secret, since kustomize quotes values when it fails.
pub fn note_secrets(patch: &Patch, hidden: &mut Vec<String>) {
    let is_for_secret = patch.target.as_ref().is_some_and(|target| secret::is_meant(&json!({"kind": target.kind})));
    for (_, document) in yaml::values(patch.patch.as_bytes()).unwrap_or_default() {
        for operation in document.as_array().into_iter().flatten() {
            let field = operation["path"].as_str().and_then(|path| path.split('/').nth(1));
            if is_for_secret || matches!(field, Some("data" | "stringData")) {
                secrets::add_all(hidden, &operation["value"]);
            }
        }
        if is_for_secret {
            ["data", "stringData"].iter().for_each(|field| secrets::add_all(hidden, &document[field]));
        }
    }
}

fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

fn set(map: &mut Map<String, Value>, name: &str, value: Option<Value>) {
    fields::take(map, &fields::fold(name));
    map.extend(value.map(|value| (name.to_owned(), value)));
}

fn text_of<'a>(entry: &'a Value, field: &str) -> Option<&'a str> {
    fields::get(entry.as_object()?, field)?.as_str()
}

/// As `kustomize edit set image`: replaces the entry of that name but for the parts given as `*`, and sorts by name.
fn replace(entries: &mut Vec<Value>, image: &Image) {
    let is_named = |entry: &Value| text_of(entry, "name") == Some(&image.name);
    let part = |new: &Option<String>, field| match given(new)? {
        "*" => text_of(entries.iter().find(|entry| is_named(entry))?, field).map(String::from),
        new => Some(new.to_owned()),
    };
    let new = Image {
        name: image.name.clone(),
        new_name: part(&image.new_name, "newname"),
        new_tag: part(&image.new_tag, "newtag"),
        digest: part(&image.digest, "digest"),
    };
    entries.retain(|entry| !is_named(entry));
    entries.push(json!(new));
    entries.sort_by(|a, b| text_of(a, "name").cmp(&text_of(b, "name")));
}

/// Merges `image` into the first entry of its name, or else into a new one.
fn merge(entries: &mut Vec<Value>, image: &Image) {
    let is_named = |entry: &&mut Map<String, Value>| fields::get(entry, "name").is_some_and(|it| *it == image.name);
    let Some(entry) = entries.iter_mut().filter_map(Value::as_object_mut).find(is_named) else {
        return entries.push(json!(image));
    };
    if let Some(name) = given(&image.new_name) {
        set(entry, "newName", Some(name.into()));
    }
    // Both choose the version, and a digest that stayed would win over a new tag.
    let tag = given(&image.new_tag);
    let digest = given(&image.digest);
    if tag.or(digest).is_some() {
        set(entry, "newTag", tag.map(Value::from));
        set(entry, "digest", digest.map(Value::from));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(mut kustomization: Value, spec: Value) -> Value {
        let spec: Kustomize = serde_json::from_value(spec).unwrap();
        edit(kustomization.as_object_mut().unwrap(), &spec, spec.components.clone(), Layout::default());
        kustomization
    }

    #[test]
    fn names_are_replaced_and_components_added_however_the_file_spells_its_fields() {
        let own = json!({"NAMEPREFIX": "a-", "nameSuffix": "-a", "Components": ["one"]});
        let spec = json!({"namePrefix": "b-", "nameSuffix": "", "namespace": "shop", "components": ["two"]});
        let expected =
            json!({"namePrefix": "b-", "nameSuffix": "-a", "namespace": "shop", "components": ["one", "two"]});
        assert_eq!(edited(own, spec), expected);
    }

    #[test]
    fn an_image_keeps_the_files_name_or_version_if_the_sync_sets_only_the_other() {
        let own =
            json!({"images": [{"name": "a", "newName": "m/a", "digest": "sha256:1"}, {"name": "b", "newTag": "1"}]});
        let images =
            json!([{"name": "a", "newTag": "2"}, {"name": "b", "newName": "m/b"}, {"name": "c", "newTag": "3"}]);
        let expected = json!([
            {"name": "a", "newName": "m/a", "newTag": "2"},
            {"name": "b", "newName": "m/b", "newTag": "1"},
            {"name": "c", "newTag": "3"},
        ]);
        assert_eq!(edited(own, json!({"images": images}))["images"], expected);
    }
}
