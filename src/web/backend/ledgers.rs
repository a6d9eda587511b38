//! The Syncs as their ledgers and their objects show them, for `espalier ui`.

use crate::api::sync::Sync;
use crate::cluster::{Cluster, Target, locked};
use crate::engine::SyncContext;
use crate::model::{Code, Owner, SyncError};
use crate::ops::fleet::{self, Listed};
use crate::ops::reading::{self, Reading};
use crate::resolve::{ScopedSync, SyncResolver, tree};
use crate::web::expiring::Expiring;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// A list that is older than this is not shown while a new one is read.
const MAX_AGE: Duration = Duration::from_secs(30);

pub struct Ledgers {
    resolver: SyncResolver,
    namespace: Option<String>,
    /// Those of the config or the flags. If there are none, the cluster is searched.
    syncs: Vec<Arc<Sync>>,
    /// Where each Sync is, and when the last list was finished.
    listed: Mutex<(BTreeMap<Owner, Listed>, Option<Instant>)>,
    readings: Mutex<BTreeMap<Owner, Arc<Reading>>>,
    lists: Expiring<(), ()>,
    singles: Expiring<Owner, Option<Arc<Reading>>>,
}

/// What is slow to read is read seldom, so that an open page does not keep the API server busy.
fn life_since(started: Instant) -> Duration {
    (started.elapsed() * 3).clamp(Duration::from_secs(1), MAX_AGE / 2)
}

impl Ledgers {
    pub fn new(resolver: SyncResolver, namespace: Option<String>, syncs: Vec<Arc<Sync>>) -> Arc<Self> {
        let (listed, readings, lists, singles) = Default::default();
        Arc::new(Self { resolver, namespace, syncs, listed, readings, lists, singles })
    }

    /// Answers at once with a recent list, and starts reading the next.
    pub async fn all(self: &Arc<Self>) -> Result<Vec<Arc<Reading>>, SyncError> {
        let ledgers = self.clone();
        let renewal = tokio::spawn(async move { ledgers.lists.get((), ledgers.read_all()).await });
        if locked(&self.listed).1.is_none_or(|finished| finished.elapsed() > MAX_AGE) {
            renewal.await.map_err(crate::web::response::internal)??;
        }
        Ok(locked(&self.readings).values().cloned().collect())
    }

    async fn read_all(&self) -> Result<((), Duration), SyncError> {
        let started = Instant::now();
        let listed = self.list().await?;
        locked(&self.listed).0 = listed.iter().map(|it| (it.owner.clone(), it.clone())).collect();
        let readings =
            reading::each(listed, None, &self.resolver, |listed, it| (listed.owner.clone(), Arc::new(it))).await;
        *locked(&self.readings) = readings.into_iter().collect();
        locked(&self.listed).1 = Some(Instant::now());
        Ok(((), life_since(started)))
    }

    async fn list(&self) -> Result<Vec<Listed>, SyncError> {
        if !self.syncs.is_empty() {
            // A root whose roster cannot be read shows the same error itself.
            return Ok(fleet::of_config(&self.syncs, &self.resolver).await.0);
        }
        let cluster = self.resolver.cluster(&Target::Own).await?.failing_fast();
        match fleet::of_cluster(&cluster, self.namespace.as_deref().unwrap_or_default(), &self.resolver).await {
            // Most users may list Secrets only in their own namespace.
            Err(_) if self.namespace.is_none() => {
                fleet::of_cluster(&cluster, &cluster.default_namespace(), &self.resolver).await
            }
            listed => listed,
        }
    }

    async fn listed(&self, owner: &Owner) -> Result<Option<Listed>, SyncError> {
        if !locked(&self.listed).0.contains_key(owner) {
            let listed = self.list().await?;
            locked(&self.listed).0 = listed.into_iter().map(|it| (it.owner.clone(), it)).collect();
        }
        Ok(locked(&self.listed).0.get(owner).cloned())
    }

    pub async fn one(&self, owner: &Owner) -> Result<Option<Reading>, SyncError> {
        let read = async {
            let started = Instant::now();
            let listed = Vec::from_iter(self.listed(owner).await?);
            let reading = reading::each(listed, None, &self.resolver, |_, it| Arc::new(it)).await.pop();
            locked(&self.readings).extend(reading.clone().map(|it| (owner.clone(), it)));
            Ok::<_, SyncError>((reading, life_since(started)))
        };
        Ok(self.singles.get(owner.clone(), read).await?.map(Arc::unwrap_or_clone))
    }

    pub fn forget(&self, owner: &Owner) {
        self.singles.forget(owner);
    }

    pub async fn cluster(&self, owner: &Owner) -> Result<Option<Cluster>, SyncError> {
        let Some(listed) = self.listed(owner).await? else { return Ok(None) };
        listed.cluster(&self.resolver).await.map(Some)
    }

    pub async fn context(&self, owner: &Owner) -> Result<SyncContext, SyncError> {
        let lineage = locked(&self.readings).get(owner).and_then(|it| it.status.root.settings.lineage.clone());
        let root = lineage.map_or(owner.clone(), |it| it.root);
        let ctx = match self.syncs.iter().find(|sync| sync.owner() == root) {
            Some(sync) if sync.spec.expand => Box::pin(tree::context_of(&self.resolver, sync, owner)).await?,
            Some(sync) => Some(
                self.resolver.context(&ScopedSync { sync: sync.clone(), tenant: None, cache: Arc::default() }).await?,
            ),
            None => None,
        };
        let advice =
            "a ledger does not say how to read the source; start `espalier ui` with this Sync's --config or flags";
        ctx.ok_or_else(|| SyncError::new(Code::Source, advice))
    }
}
