//! Every Sync that this agent knows of, served by it or not, so that an object can move between them.

use super::SyncResolver;
use super::source::SyncSource;
use crate::api::sync::{SourceSpec, Sync};
use crate::cluster::locked;
use crate::model::tree::Tree;
use crate::model::{Code, Owner, SyncError};
use crate::source::{Request, Source, Tenant};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

type Syncs = Result<Vec<Arc<Sync>>, Vec<SyncError>>;
type Tenancy = dyn Fn(&str) -> Option<Tenant> + Send + std::marker::Sync;

/// Reads the config as the front end does, with its flags applied.
pub trait ConfigReader: Send + std::marker::Sync {
    /// The Syncs at `path`; or, given a commit's files and the config's path in them, the Syncs there. It blocks.
    fn read(&self, path: &Path, committed: Option<(&dyn Tree, &str)>) -> Syncs;
}

#[derive(Clone, Default)]
pub struct Roster {
    configured: Vec<Arc<Sync>>,
    pub config: Option<ConfigFile>,
    resources: Vec<(Arc<Sync>, Option<Owner>)>,
    /// Present if the agent serves Sync resources.
    tenancy: Option<Arc<Tenancy>>,
}

/// A Sync that is in force.
pub struct Known {
    pub sync: Arc<Sync>,
    pub tenant: Option<Tenant>,
    /// The Sync that has delivered its resource.
    pub parent: Option<Owner>,
    /// It comes from the config or from flags, which no resource of the same name changes.
    pub is_configured: bool,
}

impl Roster {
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
    path: PathBuf,
    reader: Arc<dyn ConfigReader>,
}

/// The Git checkout that holds the config.
pub struct ConfigCheckout {
    folder: Source,
    /// The config's path from the top of the repository.
    inside: String,
}

impl ConfigFile {
    pub async fn on_disk(&self) -> Syncs {
        self.read(None).await
    }

    /// Absent unless the config is in a checkout of `repository`.
    pub fn checkout_of(&self, resolver: &SyncResolver, repository: &str) -> Option<ConfigCheckout> {
        let path = self.path.canonicalize().ok()?;
        let (dir, name) = if path.is_dir() { (&*path, "") } else { (path.parent()?, path.file_name()?.to_str()?) };
        let spec = SourceSpec { dir: Some(dir.to_owned()), ..SourceSpec::default() };
        let folder = resolver.0.sources.open(Request { spec, credentials: None, signers: None, tenant: None }).ok()?;
        let location = Some(folder.location()).filter(|location| location.repository == repository)?;
        let inside = format!("{}/{name}", location.path).trim_matches('/').to_owned();
        Some(ConfigCheckout { folder, inside })
    }

    /// The config at `revision` of `manifests`, if `checkout` has yet to be updated to that commit.
    pub async fn upcoming(
        &self,
        checkout: ConfigCheckout,
        manifests: &SyncSource,
        revision: &str,
        deadline: Instant,
    ) -> Syncs {
        let local = checkout.folder.head(Instant::now(), deadline).await?.revision;
        let theirs = manifests.checkout(revision, deadline).await?;
        if local.commit == theirs.revision.commit || checkout.folder.is_older(&theirs.revision, &local).await {
            return Ok(Vec::new());
        }
        self.read(Some((theirs.tree, checkout.inside))).await
    }

    async fn read(&self, committed: Option<(Arc<dyn Tree>, String)>) -> Syncs {
        let Self { path, reader } = self.clone();
        let read = move || reader.read(&path, committed.as_ref().map(|(tree, inside)| (&**tree, inside.as_str())));
        let stopped = |_| SyncError::new(Code::Config, "reading the config stopped without a result");
        tokio::task::spawn_blocking(read).await.map_err(stopped)?
    }
}

impl SyncResolver {
    /// The Syncs of the config or the flags.
    pub fn set_roster(&self, syncs: Vec<Arc<Sync>>) {
        self.edit_roster(|roster| roster.configured = syncs);
    }

    pub fn set_config_reader(&self, path: PathBuf, reader: Arc<dyn ConfigReader>) {
        self.edit_roster(|roster| roster.config = Some(ConfigFile { path, reader }));
    }

    /// The cluster's Sync resources, each with the Sync that has delivered it.
    pub fn set_sync_resources(&self, resources: Vec<(Arc<Sync>, Option<Owner>)>) {
        self.edit_roster(|roster| roster.resources = resources);
    }

    /// `tenancy` tells, by its namespace, whether a Sync resource is a tenant's.
    pub fn set_tenancy(&self, tenancy: impl Fn(&str) -> Option<Tenant> + Send + std::marker::Sync + 'static) {
        self.edit_roster(|roster| roster.tenancy = Some(Arc::new(tenancy)));
    }

    fn edit_roster(&self, edit: impl FnOnce(&mut Roster)) {
        edit(&mut locked(&self.0.roster));
        locked(&self.0.caches).retain(|_, cache| cache.strong_count() > 0);
    }
}
