//! Paths and symbolic links, resolved inside a tree and never beyond it.

use crate::model::tree::{Node, Tree};
use crate::model::{Code, SyncError, limits};

fn failure(message: String) -> SyncError {
    SyncError::new(Code::Render, message)
}

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.into() } else { [folder, name].join("/") }
}

/// Splits a path into its folder and its name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// The path for messages, with `.` for the root.
pub fn shown(path: &str) -> &str {
    if path.is_empty() { "." } else { path }
}

/// Returns `path` relative to `folder`, or `None` if it is not inside.
pub fn within<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    if folder.is_empty() { Some(path) } else { path.strip_prefix(folder)?.strip_prefix('/') }
}

/// Joins `reference` to `folder` lexically. Returns `None` if `reference` is absolute or leaves the tree.
pub fn follow(folder: &str, reference: &str) -> Option<String> {
    if reference.starts_with('/') {
        return None;
    }
    let mut parts = Vec::new();
    for part in folder.split('/').chain(reference.split('/')) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            name => parts.push(name),
        }
    }
    Some(parts.join("/"))
}

/// A file or folder, by its path with all symlinks resolved.
#[derive(Clone)]
pub struct Real {
    pub path: String,
    pub is_folder: bool,
}

/// Resolves every symlink in `path`. Returns `None` if nothing is there; a dangling link is an error.
pub fn resolve(tree: &dyn Tree, path: &str) -> Result<Option<Real>, SyncError> {
    // The components still to resolve, last first, each with the link that it came from.
    let mut ahead: Vec<(String, Option<String>)> = path.rsplit('/').map(|part| (part.into(), None)).collect();
    let mut real = Real { path: String::new(), is_folder: true };
    let mut links = 0;
    let broken = |link: &str, how: &str| failure(format!("the symbolic link {link} {how}; fix it or remove it"));
    while let Some((part, link)) = ahead.pop() {
        let next = join(&real.path, &part);
        let node = match part.as_str() {
            _ if !real.is_folder => None,
            "" | "." => continue,
            ".." if real.path.is_empty() => {
                return Err(broken(link.as_deref().unwrap_or(path), "leaves the repository"));
            }
            ".." => {
                real.path.truncate(split(&real.path).0.len());
                continue;
            }
            // A checkout's `.git` folder may hold credentials.
            name if name.eq_ignore_ascii_case(".git") => None,
            _ => tree.node(&next)?,
        };
        match node {
            None => return link.map_or(Ok(None), |link| Err(broken(&link, "leads to nothing"))),
            Some(Node::Link(target)) if target.starts_with('/') => return Err(broken(&next, "leaves the repository")),
            Some(Node::Link(_)) if links == limits::LINKS => return Err(broken(&next, "is part of a loop")),
            Some(Node::Link(target)) => {
                links += 1;
                ahead.extend(target.rsplit('/').map(|part| (part.into(), Some(next.clone()))));
            }
            Some(node) => real = Real { path: next, is_folder: node == Node::Folder },
        }
    }
    Ok(Some(real))
}

/// Resolves an entry of a folder's listing, if it is a symlink.
pub fn resolve_entry(tree: &dyn Tree, path: String, node: &Node) -> Result<Real, SyncError> {
    match node {
        Node::Link(_) => resolve(tree, &path)?.ok_or_else(|| failure(format!("{path} went away while it was read"))),
        _ => Ok(Real { path, is_folder: *node == Node::Folder }),
    }
}

/// Reads a file. Fails if the file is a Git LFS pointer.
pub fn read(tree: &dyn Tree, path: &str) -> Result<Vec<u8>, SyncError> {
    let bytes = tree.read(path, limits::FILE_BYTES)?;
    if bytes.starts_with(b"version https://git-lfs.github.com/spec/") {
        return Err(failure(format!("{path} is a Git LFS pointer, not the file itself; commit the file without LFS")));
    }
    Ok(bytes)
}
