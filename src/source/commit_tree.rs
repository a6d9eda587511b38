//! The files of one commit, read from Git's objects with no checkout.

use super::objects::{Commit, Entries, Objects, TreeEntry, reason};
use super::origin::Origin;
use super::{Sources, failure, join, locked, submodule, too_large};
use crate::model::tree::{Node, Tree};
use crate::model::{Code, Digest, SyncError};
use crate::network::Deadline;
use git2::{ErrorCode, Oid};
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// The size limit for a symlink's target and for `.gitmodules`.
const SMALL_FILE: u64 = 1 << 20;
const DEEPEST_SUBMODULE: usize = 8;
/// How many folders and listed names a tree `in_memory` may look at, since it holds up a thread of the runtime.
const QUICK_LOOKS: usize = 1000;

pub struct CommitTree {
    sources: Sources,
    top: Module,
    /// The folder of the commit that is this tree's root.
    root: String,
    deadline: Instant,
    /// Submodules by path. Failures are cached too, or each read below that path would ask the remote again.
    submodules: Mutex<HashMap<String, Result<Module, SyncError>>>,
    /// Set for a tree `in_memory`: how many of its `QUICK_LOOKS` it has used.
    looks: Option<AtomicUsize>,
}

/// The commit of the repository itself, or of a submodule.
#[derive(Clone)]
struct Module {
    origin: Arc<Origin>,
    commit: Oid,
    tree: Oid,
    /// The module's path in the top repository.
    path: String,
    depth: usize,
}

impl CommitTree {
    pub fn new(sources: Sources, origin: Arc<Origin>, commit: &Commit, root: &str, deadline: Instant) -> Self {
        let top = Module { origin, commit: commit.id, tree: commit.tree, path: String::new(), depth: 0 };
        Self { sources, top, root: root.to_owned(), deadline, submodules: Mutex::default(), looks: None }
    }

    /// Fails for a tree `in_memory`. Call before anything that may block.
    fn may_block(&self) -> Result<(), SyncError> {
        if self.looks.is_some() { Err(failure("the files are not in memory")) } else { Ok(()) }
    }

    fn count_looks(&self, more: usize) -> Result<(), SyncError> {
        let is_quick = |looks: &AtomicUsize| looks.fetch_add(more, Ordering::Relaxed) + more <= QUICK_LOOKS;
        if self.looks.as_ref().is_some_and(is_quick) { Ok(()) } else { self.may_block() }
    }

    fn folder(&self, module: &Module, path: &str, id: Oid) -> Result<Arc<Entries>, SyncError> {
        self.count_looks(1)?;
        module.origin.objects.remembered(id).map_or_else(|| self.load(module, path, |objects| objects.folder(id)), Ok)
    }

    /// Reads from a module, and fetches it again if the cache turns out to be damaged.
    fn load<T>(
        &self,
        module: &Module,
        path: &str,
        read: impl Fn(&Objects) -> Result<T, git2::Error>,
    ) -> Result<T, SyncError> {
        self.may_block()?;
        let Module { origin, commit, .. } = module;
        let again = |error: git2::Error| {
            if error.code() != ErrorCode::User {
                origin.repair(*commit, &Deadline::or_late(self.deadline), || read(&origin.objects).is_ok())?;
            }
            let place = if path.is_empty() { "the top folder" } else { path };
            read(&origin.objects)
                .map_err(|error| failure(format!("cannot read {place} at {commit:.7}: {}", reason(&error))))
        };
        read(&origin.objects).or_else(again)
    }

    fn find(&self, path: &str) -> Result<Option<(Module, TreeEntry)>, SyncError> {
        let mut module = self.top.clone();
        let mut entry = TreeEntry::Folder(self.top.tree);
        let mut reached = String::with_capacity(self.root.len() + 1 + path.len());
        for name in self.root.split('/').chain(path.split('/')).filter(|name| !name.is_empty()) {
            let Some(folder) = self.enter(&mut module, entry, &reached)? else { return Ok(None) };
            let Some(next) = self.folder(&module, &reached, folder)?.get(name).copied() else { return Ok(None) };
            entry = next;
            reached.extend([if reached.is_empty() { "" } else { "/" }, name]);
        }
        Ok(Some((module, entry)))
    }

    /// Returns the tree id if `entry` is a folder or submodule. For a submodule, also switches `module` to it.
    fn enter(&self, module: &mut Module, entry: TreeEntry, path: &str) -> Result<Option<Oid>, SyncError> {
        match entry {
            TreeEntry::Folder(id) => Ok(Some(id)),
            TreeEntry::File(_) | TreeEntry::Link(_) => Ok(None),
            TreeEntry::Submodule(commit) => {
                self.may_block()?;
                let mut known = locked(&self.submodules);
                let fetched = known.entry(path.to_owned()).or_insert_with(|| self.submodule(module, path, commit));
                *module = fetched.clone().map_err(|SyncError { code, message, .. }| {
                    let code = if code == Code::Config { Code::Source } else { code };
                    SyncError::new(code, format!("cannot read the submodule {path}: {message}"))
                })?;
                Ok(Some(module.tree))
            }
        }
    }

    fn submodule(&self, parent: &Module, path: &str, commit: Oid) -> Result<Module, SyncError> {
        if parent.depth >= DEEPEST_SUBMODULE {
            return Err(SyncError::new(
                Code::Limit,
                format!("submodules may be nested {DEEPEST_SUBMODULE} deep at most"),
            ));
        }
        let declarations = match self.folder(parent, &parent.path, parent.tree)?.get(".gitmodules") {
            Some(TreeEntry::File(id)) => self.text(parent, ".gitmodules", *id)?,
            _ => String::new(),
        };
        let inside = path.strip_prefix(&parent.path).unwrap_or(path).trim_start_matches('/');
        let mirrors = &self.sources.settings.mirrors;
        let (address, access) = submodule::locate(&parent.origin, &declarations, inside, commit, mirrors)?;
        let origin = self.sources.origin(address, access)?;
        let tree = origin.find_blocking(commit, &Deadline::or_late(self.deadline))?.tree;
        Ok(Module { origin, commit, tree, path: path.to_owned(), depth: parent.depth + 1 })
    }

    fn blob(&self, module: &Module, path: &str, id: Oid, limit: u64) -> Result<Vec<u8>, SyncError> {
        self.load(module, path, |objects| objects.blob(id, limit))?.map_err(|size| too_large(path, size, limit))
    }

    fn text(&self, module: &Module, path: &str, id: Oid) -> Result<String, SyncError> {
        Ok(String::from_utf8_lossy(&self.blob(module, path, id, SMALL_FILE)?).into_owned())
    }

    fn describe(&self, module: &Module, path: &str, entry: TreeEntry) -> Result<Node, SyncError> {
        match entry {
            TreeEntry::File(_) => Ok(Node::File),
            TreeEntry::Folder(_) | TreeEntry::Submodule(_) => Ok(Node::Folder),
            TreeEntry::Link(id) => self.text(module, path, id).map(Node::Link),
        }
    }
}

impl Tree for CommitTree {
    fn node(&self, path: &str) -> Result<Option<Node>, SyncError> {
        self.find(path)?.map(|(module, entry)| self.describe(&module, path, entry)).transpose()
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, Node)>, SyncError> {
        let absent =
            || SyncError::new(Code::PathNotFound, format!("there is no folder {folder} at {:.7}", self.top.commit));
        let (mut module, entry) = self.find(folder)?.ok_or_else(absent)?;
        let id = self.enter(&mut module, entry, &join(&self.root, folder))?.ok_or_else(absent)?;
        let entries = self.folder(&module, folder, id)?;
        self.count_looks(entries.len())?;
        entries.iter().map(|(name, entry)| Ok((name.clone(), self.describe(&module, name, *entry)?))).collect()
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>, SyncError> {
        match self.find(path)? {
            Some((module, TreeEntry::File(id))) => self.blob(&module, path, id, limit),
            _ => Err(SyncError::new(Code::PathNotFound, format!("there is no file {path} at {:.7}", self.top.commit))),
        }
    }

    fn content_id(&self, path: &str) -> Option<Digest> {
        let (kind, id) = match self.find(path).ok()??.1 {
            TreeEntry::Link(id) => ("link", id),
            TreeEntry::File(id) | TreeEntry::Folder(id) | TreeEntry::Submodule(id) => ("content", id),
        };
        // A tree can name an object that its author never had, so the id differs by tenant to keep caches apart.
        let tenant = self.top.origin.access.tenant.as_ref().map_or("", |tenant| &tenant.namespace);
        Some(Digest::of([kind.as_bytes(), id.as_bytes(), tenant.as_bytes()]))
    }

    fn in_memory(&self) -> Option<Box<dyn Tree>> {
        Some(Box::new(Self {
            sources: self.sources.clone(),
            top: self.top.clone(),
            root: self.root.clone(),
            deadline: self.deadline,
            submodules: Mutex::default(),
            looks: Some(AtomicUsize::new(0)),
        }))
    }
}
