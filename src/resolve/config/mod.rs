//! Reads Sync documents from a file or folder, and checks all that can be checked without a cluster.

mod check;
mod error;
mod outline;
mod parse;
mod set;
#[cfg(test)]
mod tests;

pub use check::{validate, validate_name, validate_namespace};
pub use parse::{Document, labels, labels_of, parse_spec};

use crate::api::sync::{Sync, SyncSpec};
use crate::model::tree::{Node, Tree};
use crate::model::{Owner, Position, SyncError, limits};
use error::{FieldError, invalid};
use outline::Outline;
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::Read as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Gives the namespace of a Sync that names none.
pub type NamespaceFor<'a> = &'a dyn Fn(&SyncSpec) -> Result<String, SyncError>;

/// The Syncs in a file, or in the files directly inside a folder, in the order written. There may be none.
pub fn load(path: &Path, namespace_for: NamespaceFor<'_>) -> Result<Vec<Sync>, Vec<SyncError>> {
    read_files(files(path)?.into_iter().map(|file| (read_bytes(&file), file)), namespace_for)
}

/// What `load` will give for `path` once its checkout holds `tree`, where the config is at `inside`.
pub fn load_committed(
    path: &Path,
    tree: &dyn Tree,
    inside: &str,
    namespace_for: NamespaceFor<'_>,
) -> Result<Vec<Sync>, Vec<SyncError>> {
    let files = match tree.node(inside)? {
        Some(Node::File) => vec![(inside.to_owned(), path.to_owned())],
        Some(Node::Folder) => {
            let files = tree.list(inside)?.into_iter().filter(|(name, node)| *node == Node::File && is_config(name));
            files.map(|(name, _)| (Path::new(inside).join(&name).display().to_string(), path.join(name))).collect()
        }
        Some(Node::Link(_)) | None => Vec::new(),
    };
    read_files(files.into_iter().map(|(inside, file)| (tree.read(&inside, limits::FILE_BYTES), file)), namespace_for)
}

fn read_files(
    files: impl Iterator<Item = (Result<Vec<u8>, SyncError>, PathBuf)>,
    namespace_for: NamespaceFor<'_>,
) -> Result<Vec<Sync>, Vec<SyncError>> {
    let mut syncs = Vec::new();
    let mut problems = Vec::new();
    let mut declared = BTreeMap::<Owner, Position>::new();
    for (bytes, file) in files {
        let documents = bytes.and_then(|bytes| read_file(&file, &bytes, namespace_for));
        for found in documents.unwrap_or_else(|problem| vec![Err(problem)]) {
            match found {
                Ok((position, sync)) => match declared.insert(sync.owner(), position.clone()) {
                    None => syncs.push(Arc::new(sync)),
                    Some(first) => problems.push(invalid(format!(
                        "{position}: {:#} is also declared at {first}; rename or remove one",
                        sync.owner()
                    ))),
                },
                Err(problem) => problems.push(problem),
            }
        }
    }
    let links: BTreeMap<_, Vec<_>> = syncs.iter().map(|sync| (sync.owner(), sync.prerequisites().collect())).collect();
    if let Some(owners) = crate::plan::dependency::cycle(links.keys().cloned(), |it| links.get(it).cloned(), |_| true) {
        let start = owners.first().and_then(|owner| declared.get(owner)).cloned().unwrap_or_default();
        let is_gated = syncs.iter().any(|it| owners.contains(&it.owner()) && it.spec.promote_after.is_some());
        let field = if is_gated { "promoteAfter" } else { "dependsOn" };
        let names: Vec<_> = owners.iter().map(Owner::to_string).collect();
        problems.push(invalid(format!("{start}: {field} forms a cycle, {}; remove one link", names.join(" -> "))));
    }
    if problems.is_empty() { Ok(syncs.into_iter().map(Arc::unwrap_or_clone).collect()) } else { Err(problems) }
}

/// Subfolders are left out, since a Sync's `dir` or its credentials often sit beside the config.
fn files(path: &Path) -> Result<Vec<PathBuf>, SyncError> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = std::fs::read_dir(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.map_err(|error| unreadable(path, &error))?;
    let named = entries.iter().filter(|entry| is_config(&entry.file_name().to_string_lossy()));
    let mut files: Vec<_> = named.map(std::fs::DirEntry::path).filter(|file| !file.is_dir()).collect();
    files.sort();
    Ok(files)
}

fn is_config(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    !name.starts_with('.') && [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end))
}

fn unreadable(path: &Path, error: &std::io::Error) -> SyncError {
    invalid(format!("cannot read the config {}: {error}; check --config", path.display()))
}

fn read_bytes(file: &Path) -> Result<Vec<u8>, SyncError> {
    let opened = std::fs::File::open(file).map_err(|error| unreadable(file, &error))?;
    let stated = opened.metadata().map_or(0, |metadata| metadata.len());
    let mut bytes = Vec::new();
    if stated <= limits::FILE_BYTES {
        // A pipe states no size.
        opened.take(limits::FILE_BYTES + 1).read_to_end(&mut bytes).map_err(|error| unreadable(file, &error))?;
    }
    if stated.max(bytes.len() as u64) > limits::FILE_BYTES {
        return Err(invalid(limits::exceeded(file.display(), limits::mebibytes(limits::FILE_BYTES)).message));
    }
    Ok(bytes)
}

type Found = Result<(Position, Sync), SyncError>;

fn read_file(file: &Path, bytes: &[u8], namespace_for: NamespaceFor<'_>) -> Result<Vec<Found>, SyncError> {
    let name = file.display().to_string();
    let documents = crate::model::yaml::documents(&name, bytes).map_err(|problem| invalid(problem.message))?;
    let outline = Outline::of(&String::from_utf8_lossy(bytes));
    if let Some((line, key)) = outline.repeated() {
        let advice = "remove one, or put --- between the Syncs";
        return Err(invalid(format!("{name}:{line}: {} is set twice; {advice}", parse::quotable(key))));
    }
    // Links are not resolved: a mounted ConfigMap's real folder changes with every update.
    let absolute = std::path::absolute(file).map_err(|error| unreadable(file, &error))?;
    let folder = absolute.parent().unwrap_or(&absolute);

    let read = |start: &Position, prefix: &str, value: &Value| -> Found {
        let at = |field: &str| {
            let line = outline.line(start.line, &format!("{prefix}{field}")).unwrap_or(start.line);
            Position { line, ..start.clone() }
        };
        let located = |fault: FieldError| invalid(format!("{}: {}", at(&fault.field), fault.message()));
        let (metadata, mut spec) = parse::document(value).map_err(located)?;
        anchor(&mut spec, folder);
        let namespace = match metadata.namespace.filter(|namespace| !namespace.is_empty()) {
            Some(namespace) => namespace,
            None => namespace_for(&spec)?,
        };
        let sync = Sync { namespace, name: metadata.name, spec };
        check::sync(&sync).map_err(located)?;
        Ok((at("metadata.name"), sync))
    };
    let mut found = Vec::new();
    for (start, value) in &documents {
        match (value["kind"].as_str(), value["items"].as_array()) {
            (Some("List" | "SyncList" | "SyncSetList"), Some(items)) => {
                found.extend(items.iter().enumerate().map(|(n, item)| read(start, &format!("items[{n}]."), item)));
            }
            _ => found.push(read(start, "", value)),
        }
    }
    Ok(found)
}

/// Makes the local paths in `spec` start from `folder`.
pub fn anchor(spec: &mut SyncSpec, folder: &Path) {
    spec.set.iter_mut().for_each(|set| Arc::make_mut(set).folder = Some(folder.to_owned()));
    for other in &mut spec.other_sources {
        let mut alone = SyncSpec { source: other.source.clone(), helm: other.helm.take(), ..SyncSpec::default() };
        anchor(&mut alone, folder);
        (other.source, other.helm) = (alone.source, alone.helm);
    }
    let source = &mut spec.source;
    let is_local = |repo: &&mut String| !repo.is_empty() && !repo.contains("://") && is_path(repo);
    if let Some(repo) = source.repo.as_mut().filter(is_local) {
        *repo = folder.join(&repo).display().to_string();
    }
    let from_folder = |dir: &mut Option<PathBuf>| {
        dir.iter_mut().filter(|dir| !dir.as_os_str().is_empty()).for_each(|dir| *dir = folder.join(&dir));
    };
    from_folder(&mut source.dir);
    super::references::keys_mut(spec).into_iter().for_each(|keys| from_folder(&mut keys.dir));
}

/// As in Git, a colon before the first slash makes `host:path`.
fn is_path(repo: &str) -> bool {
    repo.split('/').next().is_some_and(|start| !start.contains(':'))
}
