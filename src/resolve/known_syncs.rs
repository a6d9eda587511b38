//! Every Sync that this agent knows of, served by it or not, so that an object can move between them.

use crate::api::sync::Sync;
use crate::model::tree::Tree;
use crate::model::{Owner, SyncError};
use crate::source::Tenant;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub type Syncs = Result<Vec<Arc<Sync>>, Vec<SyncError>>;
type Tenancy = dyn Fn(&str) -> Option<Tenant> + Send + std::marker::Sync;

/// Reads the config as the front end does, with its flags applied.
pub trait ConfigReader: Send + std::marker::Sync {
    /// Reads the Syncs at `path`, or in `committed` (a commit's files and the config's path in them). Blocks.
    fn read(&self, path: &Path, committed: Option<(&dyn Tree, &str)>) -> Syncs;
}

#[derive(Clone, Default)]
pub struct KnownSyncs {
    pub(super) configured: Vec<Arc<Sync>>,
    pub config: Option<ConfigFile>,
    pub(super) resources: Vec<(Arc<Sync>, Option<Owner>)>,
    /// Present if the agent serves Sync resources.
    pub(super) tenancy: Option<Arc<Tenancy>>,
}

/// A Sync that is in force.
pub struct Known {
    pub sync: Arc<Sync>,
    pub tenant: Option<Tenant>,
    /// The Sync that has delivered its resource.
    pub parent: Option<Owner>,
    /// Whether the Sync comes from the config or flags, which override a resource of the same name.
    pub is_configured: bool,
}

impl KnownSyncs {
    pub fn serves_resources(&self) -> bool {
        self.tenancy.is_some()
    }

    /// Present if a resource in this namespace is a tenant's.
    pub fn tenant(&self, namespace: &str) -> Option<Tenant> {
        self.tenancy.as_ref().and_then(|tenancy| tenancy(namespace))
    }

    /// `on_disk` is a fresh reading of the config: one checkout can change it along with the manifests, before its
    /// reload is due.
    pub fn known(&self, on_disk: Vec<Arc<Sync>>) -> BTreeMap<Owner, Known> {
        let resources = self.resources.iter().cloned().map(|(sync, parent)| Known {
            tenant: self.tenant(&sync.namespace),
            sync,
            parent,
            is_configured: false,
        });
        let configured = self.configured.iter().cloned().chain(on_disk);
        let configured = configured.map(|sync| Known { sync, tenant: None, parent: None, is_configured: true });
        resources.chain(configured).map(|known| (known.sync.owner(), known)).collect()
    }
}

/// The file or folder that `--config` names.
#[derive(Clone)]
pub struct ConfigFile {
    pub(super) path: PathBuf,
    pub(super) reader: Arc<dyn ConfigReader>,
}
