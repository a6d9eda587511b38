//! The repositories and folders that this process has open.

use super::folder::Folder;
use super::origin::Origin;
use super::registry::Registry;
use std::path::PathBuf;

/// What the Syncs of one process share: the cache, and the last answer of each repository and folder.
#[derive(Clone)]
pub struct Sources {
    pub(super) cache_dir: PathBuf,
    pub(super) origins: Registry<Origin>,
    pub(super) folders: Registry<Folder>,
}
