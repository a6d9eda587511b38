//! Turning a Sync into the engine's input. The tenant rules are enforced here.

mod candidate;
mod charts;
pub mod compare;
pub mod config;
mod config_file;
mod connect;
mod declared;
mod gate;
mod inputs;
mod known_syncs;
mod peers;
mod references;
mod resolver;
mod several;
mod shaping;
mod shared_reads;
mod siblings;
mod side;
mod source;
pub mod tree;
mod trust;

pub use connect::resource_of;
pub use gate::Gatekeeper;
pub use known_syncs::ConfigReader;
pub use references::{absent, keys_of, place_of, references};
pub use resolver::{ScopedSync, SyncResolver};
pub use trust::trust;

use crate::api::sync::Sync;
use crate::cluster::ledger::Store;
use crate::cluster::{Access, Cluster, locked};
use crate::engine::context::Siblings;
use crate::engine::{ManifestSource as _, SyncContext};
use crate::model::chart::ChartHistory;
use crate::model::ledger::LedgerRoot;
use crate::model::{Owner, Policy, Rendered, Revision, SyncError};
use crate::source::{FetchSettings, Sources, Tenant, web_address};
use charts::Reader;
use resolver::Shared;
use source::SyncSource;
use std::sync::{Arc, Mutex};
use std::time::Instant;

impl SyncResolver {
    /// `agent_namespace` is given by an agent that runs in the cluster.
    pub fn new(access: Access, fetching: FetchSettings, agent_namespace: Option<String>) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let user = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
        let user =
            user.or_else(|| agent_namespace.is_none().then(|| format!("uid-{}", rustix::process::getuid().as_raw())));
        let agent = user.map(|user| format!("{user}@{host}")).unwrap_or(host).into();
        let sources = Sources::new(fetching);
        let clusters = Mutex::default();
        let known_syncs = Mutex::default();
        Self(Arc::new(Shared {
            access,
            sources,
            agent,
            agent_namespace,
            clusters,
            known_syncs,
            caches: Mutex::default(),
            upstreams: Default::default(),
            may_connect: true,
            side: None,
        }))
    }

    /// `user@host`, or the Pod's name.
    pub fn agent(&self) -> Arc<str> {
        self.0.agent.clone()
    }

    /// Builds the engine's input. Secrets and ConfigMaps are read once, so a daemon keeps the context for its polls
    /// and builds a new one when one of them changes. Folders are read again on each use.
    pub async fn context(&self, scoped: &ScopedSync) -> Result<SyncContext, SyncError> {
        let ctx = self.unregistered(scoped).await?;
        locked(&self.0.caches).insert(scoped.sync.owner(), Arc::downgrade(&scoped.cache));
        Ok(ctx)
    }

    /// As `context`, without offering the Sync's cache to its siblings.
    async fn unregistered(&self, scoped: &ScopedSync) -> Result<SyncContext, SyncError> {
        let sync = &scoped.sync;
        let (state_cluster, target) = self.connect(scoped).await?;
        let website =
            sync.spec.source.repo.as_deref().and_then(web_address).map(|(site, path)| format!("{site}/{path}"));
        let policy = Policy { service_account_name: scoped.account(), website, ..Policy::of_sync(sync) };
        let reader = Reader { cluster: target.clone(), ledger: Some(Store::new(&state_cluster, &sync.owner())) };
        let manifests = Arc::new(SyncSource::new(self, scoped, Some(reader)));
        let siblings =
            Arc::new(siblings::Search { resolver: self.clone(), scoped: scoped.clone(), target: target.clone() });
        let is_own_cluster = sync.hops().is_empty();
        let agent_namespace = self.0.agent_namespace.clone().filter(|_| is_own_cluster);
        let ctx = SyncContext::new(policy, target, state_cluster, manifests, scoped.cache.clone(), self.agent());
        Ok(SyncContext { siblings: Some(siblings), agent_namespace, is_tenant: scoped.tenant.is_some(), ..ctx })
    }

    /// The Sync's cluster as the agent, and as the Sync's account.
    async fn connect(&self, scoped: &ScopedSync) -> Result<(Cluster, Cluster), SyncError> {
        let sync = &scoped.sync;
        let state_cluster =
            self.cluster_at(None, &sync.hops(), sync.spec.member.as_deref(), scoped.tenant.as_ref()).await?;
        let target =
            scoped.account().map(|account| state_cluster.as_service_account(sync.account_namespace(), &account));
        Ok((state_cluster.clone(), target.unwrap_or(state_cluster)))
    }

    /// Finds the siblings of `sync` for an operation on the cluster of `ctx`.
    fn siblings_of(&self, sync: &Arc<Sync>, tenant: &Option<Tenant>, ctx: &SyncContext) -> Arc<dyn Siblings> {
        let scoped = ScopedSync { sync: sync.clone(), tenant: tenant.clone(), cache: Arc::default() };
        Arc::new(siblings::Search { resolver: self.clone(), scoped, target: ctx.target.clone() })
    }

    /// The cluster that has the Sync's ledger.
    pub async fn state_cluster(&self, scoped: &ScopedSync) -> Result<Cluster, SyncError> {
        Ok(self.connect(scoped).await?.0)
    }

    /// Builds a context for `finalize` from the ledger alone, with its recorded settings and account.
    pub async fn recorded_context(&self, cluster: &Cluster, owner: &Owner) -> Result<SyncContext, SyncError> {
        let store = Store::new(cluster, owner);
        let root = store.root().await?.ok_or_else(|| store.absent())?;
        Ok(self.context_of_ledger(cluster, &root))
    }

    fn context_of_ledger(&self, cluster: &Cluster, root: &LedgerRoot) -> SyncContext {
        let owner = &root.owner;
        let mut ctx = SyncContext::recorded(cluster, owner, &root.settings, self.agent());
        ctx.agent_namespace.clone_from(&self.0.agent_namespace);
        if let Some((namespace, account)) = root.settings.account(owner) {
            ctx.target = cluster.as_service_account(namespace, account);
        }
        ctx
    }

    /// The manifests as read. Needs a cluster only if the Sync refers to Secrets or ConfigMaps.
    pub async fn render(
        &self,
        sync: &Arc<Sync>,
        has_placeholders: bool,
    ) -> Result<(Revision, Rendered), Vec<SyncError>> {
        let now = Instant::now();
        let scoped = ScopedSync { sync: sync.clone(), tenant: None, cache: Arc::default() };
        let manifests = SyncSource::offline(self, &scoped, has_placeholders);
        let artifact = manifests.head(now, now + sync.spec.timeout()).await?;
        Ok((artifact.revision().clone(), artifact.render(ChartHistory::default(), now + sync.spec.timeout()).await?))
    }

    /// Where the Sync's source is, unless it has none or that cannot be opened.
    pub async fn location(&self, sync: &Arc<Sync>) -> Option<crate::model::Location> {
        Some(self.offline_source(sync).names().await?.0)
    }

    fn offline_source(&self, sync: &Arc<Sync>) -> SyncSource {
        SyncSource::new(self, &ScopedSync { sync: sync.clone(), tenant: None, cache: Arc::default() }, None)
    }
}
