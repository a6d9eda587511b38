//! The Git generator: a row for each folder, or for each map in each file.

use super::context::{Context, items, text};
use super::parameters::{flatten, normalized};
use crate::model::glob::Glob;
use crate::model::tree::{Node, Tree};
use crate::model::{Code, SyncError, limits, paths, yaml};
use serde_json::{Value, json};
use std::collections::BTreeSet;

pub fn rows(context: &Context, generator: &Value) -> Result<Vec<Value>, SyncError> {
    let tree = &*context.around.repository(text(&generator["repoURL"]), text(&generator["revision"]))?;
    let prefix = text(&generator["pathParamPrefix"]);
    let of_folders = !items(&generator["directories"]).is_empty();
    let mut included = BTreeSet::new();
    let mut excluded = BTreeSet::new();
    for item in items(&generator[if of_folders { "directories" } else { "files" }]) {
        let pattern = text(&item["path"]);
        let found = if of_folders { folders(context, tree, pattern)? } else { files(context, tree, pattern)? };
        if item["exclude"] == true { &mut excluded } else { &mut included }.extend(found);
    }
    let mut rows = Vec::new();
    for path in included.difference(&excluded) {
        let (folder, name) = paths::split(path);
        let (folder, file) = if of_folders { (path.as_str(), None) } else { (paths::shown(folder), Some(name)) };
        for content in if of_folders { vec![json!({})] } else { maps_in(context, tree, path)? } {
            let row = with_path(context, content, prefix, folder, file)?;
            context.spend(&row)?;
            rows.push(row);
            context.count(rows.len(), "it")?;
        }
    }
    Ok(rows)
}

fn with_path(
    context: &Context,
    mut row: Value,
    prefix: &str,
    folder: &str,
    file: Option<&str>,
) -> Result<Value, SyncError> {
    let names = [("basename", Some(paths::split(folder).1)), ("filename", file)];
    let names = names.into_iter().filter_map(|(key, name)| Some((key, name?)));
    let names =
        names.flat_map(|(key, name)| [(key.into(), name.into()), (format!("{key}Normalized"), normalized(name))]);
    if context.is_go {
        let mut path = json!({"path": folder, "segments": folder.split('/').collect::<Vec<_>>()});
        names.for_each(|(key, name)| path[key] = name.into());
        match prefix {
            "" => row["path"] = path,
            _ => row[prefix] = json!({"path": path}),
        }
    } else {
        let path = if prefix.is_empty() { "path".into() } else { format!("{prefix}.path") };
        row = flatten(context, &row)?;
        names.for_each(|(key, name)| row[format!("{path}.{key}")] = name.into());
        folder.split('/').enumerate().for_each(|(index, name)| row[format!("{path}[{index}]")] = name.into());
        row[path] = folder.into();
    }
    Ok(row)
}

fn malformed(pattern: &str) -> SyncError {
    SyncError::new(Code::Manifest, format!("the path {pattern} is not a pattern for paths in the repository; fix it"))
}

fn list(context: &Context, tree: &dyn Tree, folder: &str) -> Result<Vec<(String, Node)>, SyncError> {
    if folder.split('/').count() > limits::FOLDER_DEPTH {
        return Err(limits::exceeded(format!("the nesting of {folder}"), format!("{} levels", limits::FOLDER_DEPTH)));
    }
    let names = tree.list(folder)?;
    context.look_at_files(names.len()).map(|()| names)
}

/// Each part of the pattern matches one name. Hidden folders and links are left out.
fn folders(context: &Context, tree: &dyn Tree, pattern: &str) -> Result<Vec<String>, SyncError> {
    let mut found = vec![String::new()];
    for part in pattern.split('/') {
        let glob = Glob::new(part).ok_or_else(|| malformed(pattern))?;
        for folder in std::mem::take(&mut found) {
            let names = list(context, tree, &folder)?.into_iter();
            let names =
                names.filter(|(name, node)| *node == Node::Folder && !name.starts_with('.') && glob.matches(name));
            found.extend(names.map(|(name, _)| paths::join(&folder, &name)));
        }
    }
    Ok(found)
}

/// As `git ls-files` reads a pattern: `*` also stands for slashes, and a folder for all that is in it.
fn files(context: &Context, tree: &dyn Tree, written: &str) -> Result<Vec<String>, SyncError> {
    let pattern = paths::follow("", written).filter(|_| !written.starts_with(':')).ok_or_else(|| malformed(written))?;
    let end = if written.ends_with('/') { "/" } else { "" };
    let glob = Glob::new(&(pattern.replace("[!", "[^") + end)).ok_or_else(|| malformed(written))?;
    let fixed = pattern.split(['*', '?', '[', '\\']).next().unwrap_or_default();
    let mut found = Vec::new();
    let mut ahead = vec![String::new()];
    while let Some(folder) = ahead.pop() {
        for (name, node) in list(context, tree, &folder)? {
            let path = paths::join(&folder, &name);
            let is_inside = paths::within(&pattern, &path).is_some();
            if node != Node::Folder {
                found.extend((is_inside || glob.matches(&path)).then_some(path));
            } else if is_inside
                || path == pattern
                || paths::within(&path, fixed).is_some()
                || fixed != pattern && path.starts_with(fixed)
            {
                ahead.push(path);
            }
        }
    }
    Ok(found)
}

/// Only a file's first document is read, and an empty file is one empty map.
fn maps_in(context: &Context, tree: &dyn Tree, path: &str) -> Result<Vec<Value>, SyncError> {
    let unfit = || SyncError::new(Code::Manifest, format!("{path} holds no map or list of maps; fix it or exclude it"));
    let real = paths::resolve(tree, path)?.filter(|real| !real.is_folder).ok_or_else(unfit)?;
    let bytes = paths::read(tree, &real.path)?;
    context.spend_bytes(bytes.len())?;
    match yaml::documents(path, &bytes)?.into_iter().next().map_or(json!({}), |(_, value)| value) {
        map @ Value::Object(_) => Ok(vec![map]),
        Value::Array(maps) if maps.iter().all(Value::is_object) => Ok(maps),
        _ => Err(unfit()),
    }
}
