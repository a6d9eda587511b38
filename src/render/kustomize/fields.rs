//! Where a kustomization, or the configuration of a built-in plugin, names other files.

use serde_json::{Map, Value};

/// What kustomize does with the file that a field names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A file of objects, or a folder with a kustomization.
    Resource,
    Patch,
    /// A patch, written in place or in a file.
    InlineOrPatch,
    /// The configuration of plugins: in place, in a file or in a folder.
    Plugin,
    /// A generator's file, as `path` or `key=path`.
    Keyed,
    /// A generator's variables, or a schema.
    Data,
}

/// The lower-case key path and role of each field that names a file. List indexes are left out of the path.
type Table = &'static [(&'static [&'static str], Role)];

pub const OF_KUSTOMIZATION: Table = &[
    (&["resources"], Role::Resource),
    (&["bases"], Role::Resource),
    (&["components"], Role::Resource),
    (&["crds"], Role::Data),
    (&["openapi", "path"], Role::Data),
    (&["configurations"], Role::Patch),
    (&["patches", "path"], Role::Patch),
    (&["patchesjson6902", "path"], Role::Patch),
    (&["patchesstrategicmerge"], Role::InlineOrPatch),
    (&["replacements", "path"], Role::Patch),
    (&["configmapgenerator", "files"], Role::Keyed),
    (&["configmapgenerator", "envs"], Role::Data),
    (&["configmapgenerator", "env"], Role::Data),
    (&["secretgenerator", "files"], Role::Keyed),
    (&["secretgenerator", "envs"], Role::Data),
    (&["secretgenerator", "env"], Role::Data),
    (&["generators"], Role::Plugin),
    (&["transformers"], Role::Plugin),
    (&["validators"], Role::Plugin),
];

pub const OF_PLUGIN: Table = &[
    (&["path"], Role::Patch),
    (&["paths"], Role::InlineOrPatch),
    (&["replacements", "path"], Role::Patch),
    (&["targetfilepath"], Role::Patch),
    (&["files"], Role::Keyed),
    (&["envs"], Role::Data),
    (&["env"], Role::Data),
];

/// The known fields that name no file. Unknown fields are refused, since a newer kustomize might read files by them.
const WITHOUT_FILES: [&str; 16] = [
    "apiversion",
    "kind",
    "metadata",
    "nameprefix",
    "namesuffix",
    "namespace",
    "commonlabels",
    "labels",
    "commonannotations",
    "images",
    "imagetags",
    "replicas",
    "vars",
    "sortoptions",
    "generatoroptions",
    "buildmetadata",
];

/// Folds a field name as Go does, which ignores case and treats `ſ` as `s`.
pub fn fold(name: &str) -> String {
    name.to_lowercase().replace('ſ', "s")
}

pub fn is_known(name: &str) -> bool {
    let name = fold(name);
    WITHOUT_FILES.contains(&name.as_str())
        || ["helmcharts", "helmglobals"].contains(&name.as_str())
        || OF_KUSTOMIZATION.iter().any(|(keys, _)| keys.first() == Some(&name.as_str()))
}

/// The field `name`, given in lower case, however `map` spells it.
pub fn get<'a>(map: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    map.iter().rfind(|(key, value)| fold(key) == name && !value.is_null()).map(|(_, value)| value)
}

/// Like `get`, and removes every spelling of the field.
pub fn take(map: &mut Map<String, Value>, name: &str) -> Option<Value> {
    let value = get(map, name).cloned();
    map.retain(|key, _| fold(key) != name);
    value
}

/// Collects every scalar at the key path `keys`.
pub fn find<'a>(value: &'a mut Value, keys: &[&str], found: &mut Vec<&'a mut Value>) {
    match (value, keys) {
        (Value::Array(items), _) => items.iter_mut().for_each(|item| find(item, keys, found)),
        (Value::Object(map), [key, rest @ ..]) => {
            map.iter_mut().filter(|(name, _)| fold(name) == *key).for_each(|(_, item)| find(item, rest, found));
        }
        (scalar @ (Value::String(_) | Value::Number(_) | Value::Bool(_)), []) => found.push(scalar),
        _ => {}
    }
}
