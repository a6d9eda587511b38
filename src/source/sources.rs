//! The repositories and folders that this process has open.

use super::access::Tenant;
use super::artifact::Unpacked;
use super::folder::Folder;
use super::origin::Origin;
use crate::model::mirror::Mirrors;
use crate::network::{Ambient, Downloads, FetchPolicy, SharedMap};
use std::path::PathBuf;

/// What the operator has set for all that the process fetches.
#[derive(Clone, Default)]
pub struct FetchSettings {
    pub cache_dir: PathBuf,
    pub mirrors: Mirrors,
    /// Whether Syncs other than tenants' may use the process's own cloud identity and credential helpers.
    pub cloud_identity: bool,
}

impl FetchSettings {
    /// How a Sync of this tenant, or else of the operator, downloads charts and artifacts.
    pub fn policy(&self, tenant: Option<&Tenant>) -> FetchPolicy {
        let ambient = match tenant {
            Some(_) => Ambient::Nothing,
            None if self.cloud_identity => Ambient::CredentialHelpers,
            None => Ambient::DockerConfig,
        };
        let downloads = Downloads::new(&self.cache_dir, tenant.map(|tenant| &*tenant.namespace));
        FetchPolicy { reach: Tenant::reach_of(tenant), mirrors: self.mirrors.clone(), downloads, ambient }
    }
}

/// What the Syncs of one process share: the cache, and the last answer of each repository and folder.
#[derive(Clone)]
pub struct Sources {
    pub settings: FetchSettings,
    pub(super) origins: SharedMap<Origin>,
    pub(super) folders: SharedMap<Folder>,
    pub(super) unpacked: SharedMap<Unpacked>,
}
