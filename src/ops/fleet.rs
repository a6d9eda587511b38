//! Finds Syncs wherever their ledgers are: through the config, and through the rosters of trees.

use crate::api::member::Hop;
use crate::api::sync::Sync;
use crate::cluster::Cluster;
use crate::cluster::ledger::{Store, list_owners, list_parents};
use crate::engine::operation::all;
use crate::model::report::Status;
use crate::model::roster::Enrolled;
use crate::model::{Code, Owner, Placement, SyncError, SyncReport};
use crate::resolve::SyncResolver;
use std::sync::Arc;
use std::time::Duration;

/// How long a command waits for one cluster, so that a dead one does not keep it from the others.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// A Sync as its config, its roster or its ledger describes it.
#[derive(Clone)]
pub struct Listed {
    pub owner: Owner,
    pub parent: Option<Owner>,
    pub placement: Placement,
    /// The way from the command's cluster to the one that has its ledger.
    pub hops: Vec<Hop>,
}

impl Listed {
    pub fn here(owner: Owner) -> Self {
        Self { owner, parent: None, placement: Placement::default(), hops: Vec::new() }
    }

    /// `to_root` is the way to the cluster that has the roster.
    pub fn child(child: &Enrolled, to_root: &[Hop]) -> Self {
        let Enrolled { owner, parent, placement, cluster, .. } = child.clone();
        Self { owner, parent: Some(parent), placement, hops: [to_root, &cluster].concat() }
    }

    pub async fn cluster(&self, resolver: &SyncResolver) -> Result<Cluster, SyncError> {
        Ok(resolver.cluster_at(None, &self.hops, None, None).await?.failing_fast())
    }

    /// Its status, where its ledger cannot be read.
    pub fn unreadable(&self, problem: SyncError) -> Status {
        Status::unreadable(&self.owner, self.failed(problem))
    }

    pub fn failed(&self, problem: SyncError) -> SyncReport {
        let parent = self.parent.as_ref().map(Owner::to_string);
        let placement = self.placement.clone();
        SyncReport { parent, placement, ..SyncReport::failed(&self.owner, problem) }
    }
}

pub async fn in_time<T>(work: impl Future<Output = Result<T, SyncError>>) -> Result<T, SyncError> {
    let late = |_| SyncError::new(Code::Cluster, format!("its cluster has not answered in {} s", MAX_WAIT.as_secs()));
    tokio::time::timeout(MAX_WAIT, work).await.map_err(late)?
}

/// The Syncs of a config, and their descendants. With each error, a Sync whose descendants are unknown.
pub async fn of_config(syncs: &[Arc<Sync>], resolver: &SyncResolver) -> (Vec<Listed>, Vec<(Listed, SyncError)>) {
    let mut found = Vec::new();
    let mut roots = Vec::new();
    for sync in syncs {
        found.push(Listed { placement: Placement::of(sync), hops: sync.hops(), ..Listed::here(sync.owner()) });
        roots.extend(found.last().filter(|_| sync.spec.expand).cloned());
    }
    let mut unread = Vec::new();
    for (root, children) in
        all(roots, |root| async move { (root.clone(), in_time(children(&root, resolver)).await) }).await
    {
        match children {
            Ok(children) => found.extend(children),
            Err(problem) => unread.push((root, problem)),
        }
    }
    (found, unread)
}

/// The children of the trees in a namespace of the command's cluster. An empty namespace stands for all.
pub async fn of_rosters(cluster: &Cluster, namespace: &str, resolver: &SyncResolver) -> Result<Vec<Listed>, SyncError> {
    let roots = list_parents(cluster, namespace).await?;
    let each = all(roots, |root| async move { children(&Listed::here(root), resolver).await }).await;
    Ok(each.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
}

/// Those, and every other Sync that has a ledger there.
pub async fn of_cluster(cluster: &Cluster, namespace: &str, resolver: &SyncResolver) -> Result<Vec<Listed>, SyncError> {
    let children = of_rosters(cluster, namespace, resolver).await?;
    let mut others = list_owners(cluster, namespace).await?;
    others.retain(|owner| !children.iter().any(|child| child.owner == *owner && child.hops.is_empty()));
    let read = async |owner: Owner| {
        let settings = Store::new(cluster, &owner).root().await?.map(|root| root.settings).unwrap_or_default();
        // A context or a Secret may lead back to this cluster.
        let is_listed = settings.lineage.is_some() && children.iter().any(|child| child.owner == owner);
        Ok::<_, SyncError>((!is_listed).then(|| Listed { placement: settings.placement, ..Listed::here(owner) }))
    };
    let others = all(others, read).await.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>()?;
    Ok([others, children].concat())
}

async fn children(root: &Listed, resolver: &SyncResolver) -> Result<Vec<Listed>, SyncError> {
    let roster = Store::new(&root.cluster(resolver).await?, &root.owner).roster().await?;
    Ok(roster.children.iter().map(|child| Listed::child(child, &root.hops)).collect())
}
