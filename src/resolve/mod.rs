//! Turning a Sync into the engine's input. The tenant rules are enforced here.

mod candidate;
mod charts;
mod compare;
pub mod config;
mod config_file;
mod declared;
mod known_syncs;
mod peers;
mod references;
mod resolver;
mod several;
mod siblings;
mod source;

pub use known_syncs::ConfigReader;
pub use references::references;
pub use resolver::{ScopedSync, SyncResolver};

use crate::api::sync::Sync;
use crate::cluster::ledger::Store;
use crate::cluster::{Access, Cluster, Target, locked};
use crate::engine::{ManifestSource as _, SyncContext};
use crate::model::chart::ChartHistory;
use crate::model::{ApiResource, Code, Owner, Policy, Rendered, Revision, SyncError};
use crate::source::{FetchSettings, Sources};
use charts::Reader;
use resolver::Shared;
use source::SyncSource;
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// Past this many, connections for kubeconfigs that have since been rotated are dropped.
const MAX_CLUSTERS: usize = 256;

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
        }))
    }

    /// `user@host`, or the Pod's name.
    pub fn agent(&self) -> Arc<str> {
        self.0.agent.clone()
    }

    /// Returns the shared connection to `target`, connecting on first use.
    pub async fn cluster(&self, target: &Target) -> Result<Cluster, SyncError> {
        let cell = {
            let mut clusters = locked(&self.0.clusters);
            if clusters.len() > MAX_CLUSTERS {
                clusters.retain(|target, _| !matches!(target, Target::Kubeconfig { .. }));
            }
            clusters.entry(target.clone()).or_default().clone()
        };
        cell.get_or_try_init(|| Cluster::connect(&self.0.access, target.clone())).await.cloned()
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
        let cluster = scoped.sync.spec.cluster.clone().unwrap_or_default();
        let (state_cluster, target) = self.connect(scoped).await?;
        let policy = Policy { service_account_name: scoped.account(), ..Policy::of_sync(sync) };
        let reader = Reader { cluster: target.clone(), ledger: Some(Store::new(&state_cluster, &sync.owner())) };
        let manifests = Arc::new(SyncSource::new(self, scoped, Some(reader)));
        let siblings =
            Arc::new(siblings::Search { resolver: self.clone(), scoped: scoped.clone(), target: target.clone() });
        let is_own_cluster = cluster.context.is_none() && cluster.secret_ref.is_none();
        let agent_namespace = self.0.agent_namespace.clone().filter(|_| is_own_cluster);
        let ctx = SyncContext::new(policy, target, state_cluster, manifests, scoped.cache.clone(), self.agent());
        Ok(SyncContext { siblings: Some(siblings), agent_namespace, is_tenant: scoped.tenant.is_some(), ..ctx })
    }

    /// The Sync's cluster as the agent, and as the Sync's account.
    async fn connect(&self, scoped: &ScopedSync) -> Result<(Cluster, Cluster), SyncError> {
        let sync = &scoped.sync;
        let cluster = scoped.sync.spec.cluster.clone().unwrap_or_default();
        let state_cluster = match (&cluster.context, &cluster.secret_ref, &scoped.tenant) {
            (Some(_), _, Some(_)) => return Err(references::for_the_agent_only("cluster.context")),
            (Some(context), ..) => self.cluster(&Target::Context(context.clone())).await?,
            (_, Some(secret), _) => self.remote_cluster(scoped, &secret.name).await?,
            _ => self.cluster(&Target::Own).await?,
        };
        let target = scoped.account().map(|account| state_cluster.as_service_account(&sync.namespace, &account));
        Ok((state_cluster.clone(), target.unwrap_or(state_cluster)))
    }

    async fn remote_cluster(&self, scoped: &ScopedSync, secret: &str) -> Result<Cluster, SyncError> {
        let keys = self.required(&ApiResource::secrets(), &scoped.sync.namespace, secret).await?;
        let named = scoped.sync.spec.cluster.as_ref().and_then(|cluster| cluster.key.as_deref());
        let wanted = named.map_or(vec!["kubeconfig", "value", "value.yaml"], |key| vec![key]);
        let text = wanted.into_iter().find_map(|key| keys.line(key)).ok_or_else(|| {
            let key = named.unwrap_or("kubeconfig, value or value.yaml");
            SyncError::new(Code::Reference, format!("the Secret {secret:?} has no key {key}"))
        })?;
        self.cluster(&Target::Kubeconfig { text, reach: scoped.reach() }).await
    }

    /// Builds a context for `finalize` from the ledger alone, with its recorded settings and account.
    pub async fn recorded_context(&self, cluster: &Cluster, owner: &Owner) -> Result<SyncContext, SyncError> {
        let store = Store::new(cluster, owner);
        let root = store.root().await?.ok_or_else(|| store.absent())?;
        let mut ctx = SyncContext::recorded(cluster, owner, &root.settings, self.agent());
        if let Some((namespace, account)) = root.settings.account(owner) {
            ctx.target = cluster.as_service_account(namespace, account);
        }
        Ok(ctx)
    }

    /// The manifests as read. Needs a cluster only if the Sync refers to Secrets or ConfigMaps.
    pub async fn render(&self, sync: &Arc<Sync>) -> Result<(Revision, Rendered), Vec<SyncError>> {
        let now = Instant::now();
        let manifests = self.offline_source(sync);
        let artifact = manifests.head(now, now + sync.spec.timeout()).await?;
        Ok((artifact.revision().clone(), artifact.render(ChartHistory::default(), now + sync.spec.timeout()).await?))
    }

    fn offline_source(&self, sync: &Arc<Sync>) -> SyncSource {
        SyncSource::new(self, &ScopedSync { sync: sync.clone(), tenant: None, cache: Arc::default() }, None)
    }
}
