//! What the resolving of all Syncs shares.

use super::known_syncs::{self, ConfigFile, ConfigReader, KnownSyncs};
use super::shared_reads::SharedReads;
use super::side::Side;
use crate::api::member::Hop;
use crate::api::sync::Sync;
use crate::cluster::{Access, Cluster, Target, locked};
use crate::engine::ObjectCache;
use crate::model::ledger::LedgerRoot;
use crate::model::{Owner, SyncError};
use crate::network::Reach;
use crate::source::{Sources, Tenant};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use tokio::sync::OnceCell;

/// One for the process; cheap to clone. It connects to a cluster only when one is needed.
#[derive(Clone)]
pub struct SyncResolver(pub(super) Arc<Shared>);

/// Shared reads of upstream Syncs' ledgers. The key is the upstream, the way to its cluster, and the tenant who reads.
type UpstreamReads = SharedReads<(Owner, Vec<Hop>, Option<String>), Result<LedgerRoot, SyncError>>;

pub struct Shared {
    pub(super) access: Access,
    pub(super) sources: Sources,
    pub(super) agent: Arc<str>,
    pub(super) agent_namespace: Option<String>,
    pub(super) clusters: Mutex<HashMap<Target, Arc<OnceCell<Cluster>>>>,
    pub(super) known_syncs: Mutex<known_syncs::KnownSyncs>,
    /// Each Sync's cache, so that asking what a sibling declares does not render it again.
    pub(super) caches: Mutex<HashMap<Owner, Weak<ObjectCache>>>,
    pub(super) upstreams: UpstreamReads,
    pub(super) may_connect: bool,
    /// Present if sources are read as one side of a comparison has them.
    pub(super) side: Option<Side>,
}

/// A Sync with its tenant and its cache.
#[derive(Clone)]
pub struct ScopedSync {
    pub sync: Arc<Sync>,
    /// Present for a Sync outside the agent's namespace: the tenant rules apply.
    pub tenant: Option<Tenant>,
    pub cache: Arc<ObjectCache>,
}

impl ScopedSync {
    /// Where the agent may connect on the Sync's behalf.
    pub fn reach(&self) -> Reach {
        Tenant::reach_of(self.tenant.as_ref())
    }

    /// Whose logins and cache a download uses, if not the operator's.
    pub(super) fn downloader(&self) -> Option<Tenant> {
        let confined_to = || self.sync.spec.member.as_ref()?.confined_to.clone();
        self.tenant.clone().or_else(|| Some(Tenant { namespace: confined_to()?, reach: Reach::Anywhere }))
    }

    /// As `downloader`, for the Sync's own source.
    pub(super) fn fetcher(&self) -> Option<Tenant> {
        let source = &self.sync.spec.source;
        let is_roots =
            source.dir.is_some() || self.sync.spec.member.as_ref().is_some_and(|it| it.root_repo == source.repo);
        if is_roots { self.tenant.clone() } else { self.downloader() }
    }

    /// The ServiceAccount that the Sync acts as.
    pub(super) fn account(&self) -> Option<String> {
        // A tenant's own kubeconfig gives it nothing of the agent's, so it needs no account to confine it.
        let has_kubeconfig = self.sync.hops().iter().any(|hop| matches!(hop, Hop::Secret { .. }));
        let confines = self.tenant.is_some() && !has_kubeconfig;
        self.sync.spec.service_account_name.clone().or(confines.then(|| "default".into()))
    }
}

impl SyncResolver {
    /// A resolver that contacts no cluster, whatever the kubeconfig offers.
    pub fn without_cluster(&self) -> Self {
        self.detached(None)
    }

    pub(super) fn detached(&self, side: Option<Side>) -> Self {
        Self(Arc::new(Shared {
            access: self.0.access.clone(),
            sources: self.0.sources.clone(),
            agent: self.0.agent.clone(),
            agent_namespace: None,
            clusters: Mutex::default(),
            known_syncs: Mutex::default(),
            caches: Mutex::default(),
            upstreams: Default::default(),
            may_connect: false,
            side,
        }))
    }

    /// The Syncs of the config or the flags.
    pub fn set_configured(&self, syncs: Vec<Arc<Sync>>) {
        self.edit_known_syncs(|known_syncs| known_syncs.configured = syncs);
    }

    pub fn set_config_reader(&self, path: PathBuf, reader: Arc<dyn ConfigReader>) {
        self.edit_known_syncs(|known_syncs| known_syncs.config = Some(ConfigFile { path, reader }));
    }

    /// The cluster's Sync resources, each with the Sync that has delivered it.
    pub fn set_sync_resources(&self, resources: Vec<(Arc<Sync>, Option<Owner>)>) {
        self.edit_known_syncs(|known_syncs| known_syncs.resources = resources);
    }

    /// By `source::repository_key`, whichever replica serves them.
    pub fn repositories_of_resources(&self) -> Vec<String> {
        let known_syncs = locked(&self.0.known_syncs);
        let urls = known_syncs.resources.iter().filter_map(|(sync, _)| sync.spec.source.repo.as_deref());
        urls.map(crate::source::repository_key).collect()
    }

    /// `tenancy` tells, by its namespace, whether a Sync resource is a tenant's.
    pub fn set_tenancy(&self, tenancy: impl Fn(&str) -> Option<Tenant> + Send + std::marker::Sync + 'static) {
        self.edit_known_syncs(|known_syncs| known_syncs.tenancy = Some(Arc::new(tenancy)));
    }

    pub(super) fn edit_known_syncs(&self, edit: impl FnOnce(&mut KnownSyncs)) {
        edit(&mut locked(&self.0.known_syncs));
        locked(&self.0.caches).retain(|_, cache| cache.strong_count() > 0);
    }
}
