//! The files of one revision, as a source offers them and a renderer reads them.

use super::{Code, Digest, Revision, SyncError};
use std::sync::Arc;
use std::time::Instant;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    File,
    /// A submodule is a folder too; listing one that cannot be fetched is an error.
    Folder,
    /// A symbolic link, with its target as written.
    Link(String),
}

/// Paths start at the source's root, use `/`, and have no `.` or `..` parts; the root is `""`.
/// No method follows a link, in any part of a path: that is the caller's to do, inside the tree. Every call may block.
pub trait Tree: Send + Sync {
    /// What is at `path`, if anything.
    fn node(&self, path: &str) -> Result<Option<Node>, SyncError>;

    /// The names in a folder, sorted, without `.git`.
    fn list(&self, folder: &str) -> Result<Vec<(String, Node)>, SyncError>;

    /// A file's content. One larger than `limit` bytes is refused unread.
    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>, SyncError>;

    /// A digest of all that is at `path`, file or folder, if that is known without reading it.
    fn content_id(&self, path: &str) -> Option<Digest>;

    /// Whether the file is from another repository than the Sync's first source, and so may be a third party's.
    fn is_foreign(&self, _path: &str) -> bool {
        false
    }

    /// The same files, as far as a few quick looks into memory show them. Its calls never block, and fail for the rest.
    fn in_memory(&self) -> Option<Box<dyn Tree>> {
        None
    }
}

/// The tree of a Sync that has only a chart.
pub struct NoFiles;

impl Tree for NoFiles {
    fn node(&self, path: &str) -> Result<Option<Node>, SyncError> {
        Ok(path.is_empty().then_some(Node::Folder))
    }

    fn list(&self, _: &str) -> Result<Vec<(String, Node)>, SyncError> {
        Ok(Vec::new())
    }

    fn read(&self, path: &str, _: u64) -> Result<Vec<u8>, SyncError> {
        Err(SyncError::new(Code::PathNotFound, format!("the Sync has no source, and so no file {path}")))
    }

    fn content_id(&self, _: &str) -> Option<Digest> {
        None
    }
}

#[derive(Clone)]
pub struct Checkout {
    pub revision: Revision,
    pub tree: Arc<dyn Tree>,
    /// The Sync's path inside `tree`, normalised.
    pub path: String,
}

/// Other Git repositories, for a renderer whose files name them.
pub trait Repositories: Send + Sync {
    /// The files at a branch, tag or commit, or else at the remote's HEAD. It blocks, so not on a runtime's own thread.
    /// `written` is `url` as the file spells it, for mirrors to match.
    fn tree(
        &self,
        url: &str,
        written: &str,
        reference: Option<&str>,
        deadline: Instant,
    ) -> Result<Arc<dyn Tree>, SyncError>;
}
