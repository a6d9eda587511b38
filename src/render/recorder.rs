//! Notes what a render asks of a tree, so that the same can be asked of another revision.

use crate::model::render_record::ReadPaths;
use crate::model::tree::{Node, Tree};
use crate::model::{Digest, SyncError, paths};
use crate::network::locked;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

/// The ledger's root holds the paths, and must stay small.
const MAX_BYTES: usize = 128 << 10;

pub struct Recorder<'a> {
    tree: &'a dyn Tree,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    nodes: BTreeMap<String, Option<Node>>,
    listings: BTreeMap<String, Vec<(String, Node)>>,
    contents: BTreeMap<String, Digest>,
    /// Set if a read has failed, or a working folder has changed during the render.
    is_unsteady: bool,
}

impl<'a> Recorder<'a> {
    pub fn new(tree: &'a dyn Tree) -> Self {
        Self { tree, seen: Mutex::default() }
    }

    /// The paths that were asked about, and a digest of the answers. `None` if the answers cannot be relied on.
    pub fn finish(&self) -> Option<(ReadPaths, Digest)> {
        let paths = Some(locked(&self.seen).paths())
            .filter(|paths| paths.names().map(String::len).sum::<usize>() <= MAX_BYTES)?;
        // Asking through the recorder shows a file that has changed since the render read it.
        let digest = digest(self, &paths)?;
        (!locked(&self.seen).is_unsteady).then_some((paths, digest))
    }

    fn note<T: PartialEq>(&self, all: fn(&mut Seen) -> &mut BTreeMap<String, T>, path: &str, answer: Option<T>) {
        let seen = &mut *locked(&self.seen);
        let is_steady = match (all(seen).get(path), answer) {
            (_, None) => false,
            (Some(earlier), Some(answer)) => *earlier == answer,
            (None, Some(answer)) => all(seen).insert(path.into(), answer).is_none(),
        };
        seen.is_unsteady |= !is_steady;
    }
}

impl Seen {
    /// Leaves out each path whose answer follows from a listing.
    fn paths(&self) -> ReadPaths {
        let mut files: BTreeSet<_> = self.contents.keys().cloned().collect();
        let mut folders = BTreeMap::new();
        for (folder, entries) in &self.listings {
            let names = entries.iter().filter(|(_, node)| *node == Node::File).map(|(name, _)| name);
            let unread = names.filter(|name| !files.remove(&paths::join(folder, name)));
            folders.insert(folder.clone(), unread.cloned().collect());
        }
        let mut probes = Vec::new();
        for (path, node) in &self.nodes {
            let (folder, name) = paths::split(path);
            let listed = self.listings.get(folder).map(|entries| entries.iter().find(|(own, _)| own == name));
            // A file system that ignores case finds a name that its listing lacks.
            if listed.is_none_or(|entry| entry.map(|(_, node)| node) != node.as_ref()) && !files.contains(path) {
                probes.push(path.clone());
            }
        }
        ReadPaths { folders, files: files.into_iter().collect(), probes }
    }
}

impl Tree for Recorder<'_> {
    fn node(&self, path: &str) -> Result<Option<Node>, SyncError> {
        let node = self.tree.node(path);
        self.note(|seen| &mut seen.nodes, path, node.clone().ok());
        node
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, Node)>, SyncError> {
        let entries = self.tree.list(folder);
        self.note(|seen| &mut seen.listings, folder, entries.clone().ok());
        entries
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>, SyncError> {
        let content = self.tree.read(path, limit);
        let id = |content| self.tree.content_id(path).unwrap_or_else(|| Digest::of([content]));
        self.note(|seen| &mut seen.contents, path, content.as_ref().ok().map(id));
        content
    }

    fn content_id(&self, path: &str) -> Option<Digest> {
        self.tree.content_id(path).inspect(|id| self.note(|seen| &mut seen.contents, path, Some(*id)))
    }

    fn is_foreign(&self, path: &str) -> bool {
        self.tree.is_foreign(path)
    }
}

/// A digest of what `tree` has at `paths`, or `None` if some cannot be read.
pub fn digest(tree: &dyn Tree, ReadPaths { folders, files, probes }: &ReadPaths) -> Option<Digest> {
    let content = |path: &str| tree.content_id(path).or_else(|| Some(Digest::of([paths::read(tree, path).ok()?])));
    let entry = |path: &str, node: Option<&Node>| Digest::of([path, &format!("{node:?}")]);
    let mut answers = Vec::new();
    for (folder, unread) in folders {
        let unread: BTreeSet<_> = unread.iter().collect();
        for (name, node) in tree.list(folder).ok()? {
            let path = paths::join(folder, &name);
            answers.push(entry(&path, Some(&node)));
            if node == Node::File && !unread.contains(&name) {
                answers.push(content(&path)?);
            }
        }
    }
    for path in files.iter().chain(probes) {
        answers.push(entry(path, tree.node(path).ok()?.as_ref()));
    }
    for path in files {
        answers.push(content(path)?);
    }
    Some(Digest::of(answers))
}
