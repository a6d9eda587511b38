//! The repositories and folders that this process has open.

use super::folder::Folder;
use super::origin::Origin;
use super::registry::Registry;
use crate::model::mirror::Mirrors;
use std::path::PathBuf;

/// What the operator has set for all that the process fetches.
#[derive(Clone, Default)]
pub struct FetchSettings {
    pub cache_dir: PathBuf,
    pub mirrors: Mirrors,
    /// Whether Syncs other than tenants' may use the process's own cloud identity and credential helpers.
    pub cloud_identity: bool,
}

/// What the Syncs of one process share: the cache, and the last answer of each repository and folder.
#[derive(Clone)]
pub struct Sources {
    pub settings: FetchSettings,
    pub(super) origins: Registry<Origin>,
    pub(super) folders: Registry<Folder>,
}
