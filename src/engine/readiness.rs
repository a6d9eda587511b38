//! Waiting, by watch, until a Sync that is served elsewhere is applied and healthy.

use super::status::last_recorded;
use super::verdict::STATUS_GRACE;
use super::{Proof, SyncContext};
use crate::cluster::{Cluster, Query, WatchEvent, locked};
use crate::model::id::split_api_version;
use crate::model::{ApiResource, Code, ObjectReport, Owner, Partial, SyncError, SyncReport};
use crate::plan::dependency;
use futures::FutureExt as _;
use futures::stream::{BoxStream, SelectAll, StreamExt as _};
use std::collections::HashSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout, timeout_at};

/// The pause between two reads, which batches a burst of events.
const REST: Duration = Duration::from_millis(100);
/// How often to poll when watches cannot be relied on.
pub const POLL: Duration = Duration::from_secs(2);
/// Read at least this often, in case an object lacks the label that watches select.
const MAX_SILENCE: Duration = Duration::from_secs(60);
/// Past this many watches on single namespaces, a kind is watched in all.
const MAX_WATCHES: usize = 8;

/// A Sync that is waited for.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub owner: &'a Owner,
    /// If false, the Sync need only be applied.
    pub needs_health: bool,
    pub proof: &'a Proof<'a>,
}

/// As [`until_ready`], with `Code::Dependency` at the deadline.
pub async fn await_ready(ctx: &SyncContext, wanted: Wanted<'_>, deadline: Instant) -> Result<(), SyncError> {
    let owner = wanted.owner;
    let lack = Mutex::new("its state could not be read in time".to_owned());
    let ready = until_ready(ctx, wanted, |newest| *locked(&lack) = newest.into());
    let late = |_| SyncError::new(Code::Dependency, format!("timed out waiting for {owner:#}: {}", locked(&lack)));
    timeout_at(deadline.max(Instant::now() + REST).into(), ready).await.map_err(late)
}

/// Waits until the Sync is ready. `ctx` must be for its cluster, and `tell` gets each reason why it is not.
pub async fn until_ready(ctx: &SyncContext, wanted: Wanted<'_>, tell: impl Fn(&str)) {
    let state_cluster = &ctx.state_cluster;
    let owner = wanted.owner;
    let mut watches = Watches::default();
    let mut max_wait = STATUS_GRACE;
    loop {
        let read = async {
            let (mut report, stored) = last_recorded(state_cluster, owner).await?;
            let root = &stored.ledger.root;
            let settings = &stored.ledger.root.settings;
            if let Some(lack) = wanted.proof.lack(root).await {
                // No watch covers the ledgers of that Sync's own dependencies.
                watches.is_unreliable |= !settings.depends_on.is_empty();
                return Ok((Some(lack), report));
            }
            if !wanted.needs_health {
                return Ok((dependency::lacks_apply(root), report));
            }
            let lack = wanted.proof.lack_of_health(ctx, &stored, &mut report).await?;
            Ok::<_, SyncError>((lack, report))
        };
        match Box::pin(read).await {
            Ok((None, _)) => return,
            Ok((Some(lack), report)) => {
                tell(&lack);
                watches.follow_objects(state_cluster, owner, &report).await;
            }
            Err(problem) if problem.code == Code::NotFound => tell("it has never been applied, or its name is wrong"),
            Err(problem) => {
                tell(&problem.message);
                max_wait = POLL;
            }
        }
        watches.follow(state_cluster, &ApiResource::secrets(), Query::named(&owner.namespace, &owner.record_name()));
        // No event marks the end of the grace period for an object without a status, so a timer does.
        max_wait = if watches.next(max_wait).await { STATUS_GRACE } else { MAX_SILENCE };
    }
}

/// Watches on whatever is not ready. Each begins with a list, which covers changes since the last read.
#[derive(Default)]
struct Watches {
    followed: HashSet<(ApiResource, Query)>,
    changes: SelectAll<BoxStream<'static, WatchEvent<Partial>>>,
    is_unreliable: bool,
}

impl Watches {
    fn follow(&mut self, cluster: &Cluster, resource: &ApiResource, query: Query) {
        if self.followed.insert((resource.clone(), query.clone())) {
            self.changes.push(cluster.watch(resource, query));
        }
    }

    async fn follow_objects(&mut self, cluster: &Cluster, owner: &Owner, report: &SyncReport) {
        let discovery = cluster.discovery().await.unwrap_or_default();
        for object in unwell(report) {
            let namespace = if self.followed.len() < MAX_WATCHES { &object.namespace } else { "" };
            match discovery.nearest(&object.id().group_kind(), split_api_version(&object.api_version).1) {
                Some(resource) => self.follow(cluster, resource, Query::labelled(namespace, owner.selector())),
                None => self.is_unreliable = true,
            }
        }
    }

    /// Returns false if no event arrived in time.
    async fn next(&mut self, max_wait: Duration) -> bool {
        let max_wait = if self.is_unreliable { POLL } else { max_wait };
        let Ok(mut change) = timeout(max_wait, self.changes.next()).await else { return false };
        sleep(REST).await;
        while let Some(heard) = change {
            self.is_unreliable |= matches!(heard, WatchEvent::Broken(_));
            change = self.changes.next().now_or_never().flatten();
        }
        true
    }
}

fn unwell(report: &SyncReport) -> impl Iterator<Item = &ObjectReport> {
    report.objects.iter().filter(|object| object.is_unsettled)
}
