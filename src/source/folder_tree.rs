//! The working files of a folder.

use super::{failure, too_large};
use crate::model::tree::{Node, Tree};
use crate::model::{Code, Digest, SyncError};
use git2::{FileMode, Repository};
use std::fs::{self, File, FileType};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

pub struct FolderTree {
    root: PathBuf,
}

impl FolderTree {
    /// Resolves a symlinked root once, so that switching the link cannot mix two releases in one pass.
    pub fn new(root: PathBuf) -> Self {
        Self { root: root.canonicalize().unwrap_or(root) }
    }

    /// Looks up `path` without following symlinks.
    fn find(&self, path: &str) -> Result<Option<(PathBuf, fs::Metadata)>, SyncError> {
        let mut file = self.root.clone();
        let mut metadata = fs::metadata(&file).map_err(|error| self.unreadable("", &error))?;
        for name in path.split('/').filter(|name| !name.is_empty()) {
            if !metadata.is_dir() || matches!(name, "." | "..") || name.eq_ignore_ascii_case(".git") {
                return Ok(None);
            }
            file.push(name);
            metadata = match fs::symlink_metadata(&file) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                other => other.map_err(|error| self.unreadable(path, &error))?,
            };
        }
        Ok(Some((file, metadata)))
    }

    fn unreadable(&self, path: &str, error: &io::Error) -> SyncError {
        failure(format!("cannot read {}: {error}", self.root.join(path).display()))
    }

    fn absent(&self, what: &str, path: &str) -> SyncError {
        SyncError::new(Code::PathNotFound, format!("there is no {what} {path} in {}", self.root.display()))
    }
}

impl Tree for FolderTree {
    fn node(&self, path: &str) -> Result<Option<Node>, SyncError> {
        let node = self.find(path)?.map(|(file, metadata)| describe(&file, metadata.file_type()));
        node.transpose().map_err(|error| self.unreadable(path, &error))
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, Node)>, SyncError> {
        let found = self.find(folder)?.filter(|(_, metadata)| metadata.is_dir());
        let (path, _) = found.ok_or_else(|| self.absent("folder", folder))?;
        let mut names = entries(&path).map_err(|error| self.unreadable(folder, &error))?;
        if names.is_empty() && is_submodule(&path) {
            let path = path.display();
            return Err(failure(format!("the submodule {path} is not checked out; run `git submodule update --init`")));
        }
        names.sort_by(|(a, _), (b, _)| a.cmp(b));
        Ok(names)
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>, SyncError> {
        // Opening a pipe or a device could wait for ever.
        let found = self.find(path)?.filter(|(_, metadata)| metadata.is_file());
        let (file, metadata) = found.ok_or_else(|| self.absent("regular file", path))?;
        if metadata.len() > limit {
            return Err(too_large(path, metadata.len(), limit));
        }
        let mut content = Vec::with_capacity(metadata.len() as usize);
        let read = File::open(file).and_then(|file| file.take(limit.saturating_add(1)).read_to_end(&mut content));
        let size = read.map_err(|error| self.unreadable(path, &error))? as u64;
        if size > limit { Err(too_large(path, size, limit)) } else { Ok(content) }
    }

    fn content_id(&self, _path: &str) -> Option<Digest> {
        None
    }
}

fn entries(folder: &Path) -> io::Result<Vec<(String, Node)>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.eq_ignore_ascii_case(".git") {
            names.push((name, describe(&entry.path(), entry.file_type()?)?));
        }
    }
    Ok(names)
}

fn describe(file: &Path, kind: FileType) -> io::Result<Node> {
    if kind.is_symlink() {
        return Ok(Node::Link(fs::read_link(file)?.to_string_lossy().into_owned()));
    }
    Ok(if kind.is_dir() { Node::Folder } else { Node::File })
}

/// A submodule that was never fetched looks like an empty folder; only its parent's commit tells them apart.
fn is_submodule(folder: &Path) -> bool {
    let mode = || {
        let repository = Repository::discover(folder.parent()?).ok()?;
        let tree = repository.head().ok()?.peel_to_tree().ok()?;
        Some(tree.get_path(folder.strip_prefix(repository.workdir()?).ok()?).ok()?.filemode())
    };
    mode() == Some(FileMode::Commit.into())
}
