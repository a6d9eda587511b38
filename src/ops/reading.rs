//! Reads Syncs with their present health, which is `unknown` wherever it cannot be read.

use super::fleet::{self, Listed};
use crate::api::member::Hop;
use crate::cluster::ledger::{Store, Stored, list_owners};
use crate::cluster::{Cluster, Lease};
use crate::engine;
use crate::model::ledger::Ledger;
use crate::model::owner::{OwnerKind, SYNC_LABEL};
use crate::model::report::{Activity, Status, Synopsis};
use crate::model::{Code, Discovery, Health, Owner, Partial, SyncError, SyncReport, Verdict};
use crate::resolve::SyncResolver;
use futures::future::join_all;
use futures::stream::{self, StreamExt as _};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

/// The timeout for reading one Sync's health, so that a slow Sync does not keep the others from being shown.
const HEALTH_TIME: Duration = Duration::from_secs(10);
/// Each Sync reads its kinds concurrently, so more Syncs at once would only queue behind one another.
const MAX_SYNCS_AT_ONCE: usize = 32;

/// One Sync, as of one moment.
#[derive(Clone)]
pub struct Reading {
    pub status: Status,
    /// `None` if it has none, or that cannot be read.
    pub ledger: Option<Arc<Ledger>>,
}

impl Reading {
    async fn of(cluster: &Cluster, report: SyncReport, Stored { ledger, .. }: Stored) -> Self {
        let root = &ledger.root;
        let now = chrono::Utc::now();
        let awaited = root.awaited(now);
        let is_in_doubt = root.is_unfinished() && awaited.is_none();
        let is_running = if is_in_doubt { Lease::is_held(cluster, &root.owner).await } else { None };
        let synopsis = Synopsis::of(&report, Some(root), awaited.as_ref(), now);
        let status = Status::new(report, root, synopsis, Activity { is_running, ..Activity::default() });
        Self { status, ledger: Some(ledger) }
    }

    /// Fills in what a roster or a config knows, and no ledger has recorded.
    fn placed(listed: &Listed, reading: Result<Self, SyncError>) -> Self {
        let mut reading = reading.unwrap_or_else(|problem| Self { status: listed.unreadable(problem), ledger: None });
        let report = &mut reading.status.report;
        report.parent = report.parent.take().or(listed.parent.as_ref().map(Owner::to_string));
        if !listed.placement.is_empty() {
            report.placement.clone_from(&listed.placement);
        }
        reading
    }
}

/// What the ledger says, with no object read.
pub async fn recorded(cluster: &Cluster, owner: &Owner) -> Result<Reading, SyncError> {
    let (report, stored) = engine::status(cluster, owner, false).await?;
    Ok(Reading::of(cluster, report, stored).await)
}

pub async fn one(cluster: &Cluster, owner: &Owner) -> Result<Reading, SyncError> {
    let (mut report, stored) = engine::status(cluster, owner, true).await?;
    // A report with verdicts has already loaded discovery, so this sends no request.
    let has_verdicts = report.objects.iter().any(|object| object.health.is_some());
    let discovery = if has_verdicts { cluster.discovery().await? } else { Default::default() };
    // The ledger does not say which cluster the agent's target is.
    let is_managed = owner.kind == OwnerKind::ManagedResource;
    let may_be_elsewhere = is_managed && !has_marked_object(cluster, &discovery, owner, &report).await;
    for object in report.objects.iter_mut().filter(|object| object.health.is_some()) {
        let kind = object.id().group_kind();
        let is_served = !discovery.versions(&kind).is_empty();
        if !is_served && discovery.is_unavailable(&kind.group) {
            object.set_verdict(&Verdict::new(Health::Unknown, "its API does not answer"));
        } else if may_be_elsewhere {
            object.set_verdict(&Verdict::new(Health::Unknown, "it is not in this cluster; the target may be another"));
        }
    }
    mark_unread(&mut report, "it could not be read");
    Ok(Reading::of(cluster, report, stored).await)
}

/// Whether this cluster has an object that the owner has applied, and not just a namesake of one.
async fn has_marked_object(cluster: &Cluster, discovery: &Discovery, owner: &Owner, report: &SyncReport) -> bool {
    for id in report.objects.iter().filter(|object| object.health.is_some() && !object.is_absent).map(|it| it.id()) {
        let Some(resource) = discovery.versions(&id.group_kind()).first() else { continue };
        let live = cluster.get::<Partial>(resource, &id.namespace, &id.name).await;
        if live.is_ok_and(|live| live.is_some_and(|it| it.metadata.label(SYNC_LABEL) == Some(&owner.label()))) {
            return true;
        }
    }
    false
}

/// Maps each Sync in `namespace`, or in all namespaces if that is empty, through `keep`. Sorted by name.
pub async fn all<T>(
    cluster: &Cluster,
    namespace: &str,
    concurrency: usize,
    keep: impl Fn(Reading) -> T,
) -> Result<Vec<T>, SyncError> {
    // List from the watch cache, which may lag a little. Otherwise each kind of each Sync is a full read from etcd.
    let cached = cluster.listing_from_cache();
    let read = async |owner: Owner| match in_time(&cached, &owner).await {
        // The Sync was deleted after it was listed.
        Err(problem) if problem.code == Code::NotFound => None,
        reading => Some((keep(Reading::placed(&Listed::here(owner.clone()), reading)), owner)),
    };
    let owners = stream::iter(list_owners(cluster, namespace).await?);
    let kept = owners.map(read).buffer_unordered(concurrency.min(MAX_SYNCS_AT_ONCE));
    let mut kept: Vec<_> = kept.filter_map(std::future::ready).collect().await;
    kept.sort_by(|a, b| a.1.cmp(&b.1));
    Ok(kept.into_iter().map(|(kept, _)| kept).collect())
}

/// The descendants of the Sync of `ledger`, with the ways from its cluster to theirs.
pub async fn descendants(cluster: &Cluster, Ledger { root, .. }: &Ledger) -> Vec<Listed> {
    let owner = &root.owner;
    // Only the Syncs of a tree record a definition.
    let top = root.settings.lineage.as_ref().map(|it| &it.root).or(root.settings.definition.map(|_| owner));
    let Some(top) = top else { return Vec::new() };
    let roster = Store::new(cluster, top).roster().await.unwrap_or_default();
    roster.descendants(owner).map(|child| Listed::child(child, &[])).collect()
}

/// Maps each Sync through `keep`. Their ways begin at `start`, or else at the command's cluster.
pub async fn each<T>(
    syncs: Vec<Listed>,
    start: Option<&Cluster>,
    resolver: &SyncResolver,
    keep: impl Fn(&Listed, Reading) -> T,
) -> Vec<T> {
    // One cluster that does not answer must not keep the Syncs of the others from their turn.
    let mut by_cluster = HashMap::<_, Vec<_>>::new();
    syncs.iter().enumerate().for_each(|(at, it)| by_cluster.entry(&it.hops).or_default().push((at, it)));
    let keep = &keep;
    let read_all = |(hops, syncs): (&Vec<Hop>, Vec<(usize, &Listed)>)| {
        let hops = hops.clone();
        let syncs: Vec<_> = syncs.into_iter().map(|(at, it)| (at, it.clone())).collect();
        async move {
            let reached = fleet::in_time(async {
                let cluster = resolver.cluster_at(start.cloned(), &hops, None, None).await?;
                let cluster = cluster.listing_from_cache().failing_fast();
                cluster.discovery().await.map(|_| cluster)
            });
            let reached = &reached.await;
            let read = async |(at, listed): (usize, Listed)| {
                let reading = async { in_time(reached.as_ref().map_err(SyncError::clone)?, &listed.owner).await };
                match reading.await {
                    Err(problem) if problem.code == Code::NotFound && listed.parent.is_some() => None,
                    reading => Some((at, keep(&listed, Reading::placed(&listed, reading)))),
                }
            };
            stream::iter(syncs).map(read).buffer_unordered(MAX_SYNCS_AT_ONCE).collect::<Vec<_>>().await
        }
    };
    let mut kept: Vec<_> =
        join_all(by_cluster.into_iter().map(read_all)).await.into_iter().flatten().flatten().collect();
    kept.sort_by_key(|(at, _)| *at);
    kept.into_iter().map(|(_, kept)| kept).collect()
}

async fn in_time(cluster: &Cluster, owner: &Owner) -> Result<Reading, SyncError> {
    let why = match tokio::time::timeout(HEALTH_TIME, Box::pin(one(cluster, owner))).await {
        Ok(Ok(read)) => return Ok(read),
        Ok(Err(problem)) => problem.message,
        Err(_) => format!("this Sync's objects were not all read in {} s", HEALTH_TIME.as_secs()),
    };
    let (mut report, stored) = engine::status(cluster, owner, false).await?;
    mark_unread(&mut report, &why);
    Ok(Reading::of(cluster, report, stored).await)
}

/// Marks unread objects as `unknown`. `why` is the reason for those that have none of their own.
fn mark_unread(report: &mut SyncReport, why: &str) {
    for object in report.objects.iter_mut().filter(|object| object.is_unread()) {
        let reason = if object.health_reason.is_empty() { why } else { &object.health_reason };
        object.set_verdict(&Verdict::new(Health::Unknown, reason));
    }
}
