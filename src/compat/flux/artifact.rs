//! Traces an artifact that an ArtifactGenerator makes back to the folder that it is a copy of.

use super::paths::trim;
use crate::compat::settings::{Found, Settings};
use serde_json::Value;

pub fn artifact<'a>(generator: &'a Found, name: &str) -> Option<&'a Value> {
    let artifacts = generator.body["spec"]["artifacts"].as_array().filter(|_| generator.id.kind == "ArtifactGenerator");
    artifacts?.iter().find(|artifact| artifact["name"] == name)
}

/// One folder of a source, and where it is in the artifact. Each path is empty or ends in a slash.
struct Copied<'a> {
    alias: &'a str,
    from: String,
    to: String,
}

/// The source and folder that `path` of an artifact is a copy of, or else the field in the way, and why. Every copy must
/// keep its place relative to the others, or a reference such as `../base` would lead somewhere else in the repository.
/// With `may_descend`, a path that holds nothing but one copied folder stands for that folder.
pub fn trace<'a>(
    generator: &mut Settings<'a>,
    name: &str,
    path: &str,
    may_descend: bool,
) -> Result<(&'a Value, String), (String, &'static str)> {
    let own = only(generator, "artifacts", "name", name).unwrap_or_default();
    // These only name the artifact's revision.
    ["revision", "originRevision"].iter().for_each(|field| generator.discard(&format!("{own}.{field}")));
    let mut copies = Vec::new();
    for item in generator.items(&format!("{own}.copy")) {
        let [from, to] = ["from", "to"].map(|field| generator.text(&format!("{item}.{field}")).unwrap_or_default());
        generator.accept(&format!("{item}.strategy"), "Overwrite");
        for field in ["strategy", "exclude"] {
            generator.refuse(&format!("{item}.{field}"), "only whole folders are copied, as they are; remove it");
        }
        copies.push(Copied::read(from, to).ok_or((item, "it does not copy a whole folder"))?);
    }
    let refusal = |why| (format!("{own}.copy"), why);
    let path = as_folder(path);
    let (copy, rest) = match &copies[..] {
        [only] if may_descend && only.to.starts_with(&path) => (only, ""),
        all => (all.iter().find_map(|copy| Some((copy, path.strip_prefix(&copy.to)?))))
            .ok_or_else(|| refusal("no single copy holds the Kustomization's path"))?,
    };
    let alias = copy.alias;
    if copies.len() > 1 && copies.iter().any(|it| it.root().is_none() || (it.alias, it.root()) != (alias, copy.root()))
    {
        return Err(refusal("its folders do not lie side by side in one source"));
    }
    let source = only(generator, "sources", "alias", alias).ok_or_else(|| refusal("no source has its alias"))?;
    ["kind", "name", "namespace"].iter().for_each(|field| _ = generator.text(&format!("{source}.{field}")));
    Ok((generator.peek(&source), trim(&format!("{}{rest}", copy.from)).into()))
}

/// The path of the item of `list` whose `key` is `wanted`. The other items are for other Kustomizations.
fn only(generator: &mut Settings, list: &str, key: &str, wanted: &str) -> Option<String> {
    let mut items = generator.items(list);
    let own = items.remove(items.iter().position(|item| generator.peek(item)[key] == wanted)?);
    items.iter().chain([&format!("{own}.{key}")]).for_each(|item| generator.discard(item));
    Some(own)
}

impl<'a> Copied<'a> {
    /// As with `cp -r`, `a/**` copies what is in a folder, and `a` the folder itself.
    fn read(from: &'a str, to: &str) -> Option<Self> {
        let (alias, written) = from.strip_prefix('@')?.split_once('/')?;
        let mut to = as_folder(to.strip_prefix("@artifact/")?);
        let contents = written.strip_suffix("**").filter(|folder| folder.is_empty() || folder.ends_with('/'));
        let from = contents.unwrap_or(written);
        if contents.is_none() {
            let name = trim(from).rsplit('/').next().filter(|name| from.ends_with('/') || !name.contains('.'))?;
            to += &as_folder(name);
        }
        (!from.contains(['*', '?', '['])).then(|| Self { alias, from: as_folder(from), to })
    }

    /// The folder of the source that the artifact's root stands for, if the copy keeps its names.
    fn root(&self) -> Option<&str> {
        self.from.strip_suffix(&self.to).filter(|root| root.is_empty() || root.ends_with('/'))
    }
}

fn as_folder(path: &str) -> String {
    match trim(path) {
        "" => String::new(),
        path => format!("{path}/"),
    }
}
