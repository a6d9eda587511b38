//! Traces an artifact that an ArtifactGenerator makes back to the folder that it is a copy of.

use super::paths::trim;
use crate::compat::settings::Found;
use serde_json::Value;

pub fn artifact<'a>(generator: &'a Found, name: &str) -> Option<&'a Value> {
    let artifacts = generator.body["spec"]["artifacts"].as_array().filter(|_| generator.id.kind == "ArtifactGenerator");
    artifacts?.iter().find(|artifact| artifact["name"] == name)
}

/// The source and folder that `path` of an artifact is a copy of. Every copy must keep its place relative to the
/// others, or a reference such as `../base` would lead somewhere else in the repository.
pub fn trace<'a>(generator: &'a Found, name: &str, path: &str) -> Option<(&'a Value, String)> {
    let copies = artifact(generator, name)?["copy"].as_array()?.iter().map(|copy| {
        copy.as_object().filter(|fields| fields.keys().all(|name| name == "from" || name == "to"))?;
        let (alias, from) = copy["from"].as_str()?.strip_prefix('@')?.strip_suffix("**")?.split_once('/')?;
        let to = copy["to"].as_str()?.strip_prefix("@artifact/")?;
        let root = from.strip_suffix(to).filter(|root| root.is_empty() || root.ends_with('/'))?;
        (!from.contains(['*', '?', '['])).then_some((alias, root, to))
    });
    let copies: Vec<_> = copies.collect::<Option<_>>()?;
    let (alias, root, _) = *copies.iter().find(|(_, _, to)| format!("{path}/").starts_with(to))?;
    let source = generator.body["spec"]["sources"].as_array()?.iter().find(|source| source["alias"] == alias)?;
    let is_one_tree = copies.iter().all(|copy| (copy.0, copy.1) == (alias, root));
    is_one_tree.then(|| (source, trim(&format!("{root}{path}")).into()))
}
