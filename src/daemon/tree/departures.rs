//! Has the children that left the source retired, and shows how that goes.

use super::shared::Shared;
use super::summary;
use crate::api::sync::{ClusterRef, Mode, Sync, SyncSpec};
use crate::cluster::ledger::Store;
use crate::cluster::locked;
use crate::daemon::adapter::{Adapter, SyncEvent};
use crate::daemon::status_store::StatusWriter;
use crate::daemon::worker;
use crate::engine::{Finalization, Options};
use crate::model::error::first_few;
use crate::model::roster::Roster;
use crate::model::{Outcome, Owner, Placement, SyncError, SyncReport};
use crate::resolve::tree::{Expansion, Retirement};
use futures::FutureExt as _;
use futures::future::OptionFuture;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio_util::sync::CancellationToken;

/// No watch tells of an approval, since the child has no worker.
const POLL: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(30);

pub struct Departures<'a> {
    pub shared: &'a Arc<Shared>,
    /// The adapter of the root as it was given.
    pub adapter: &'a (dyn Fn() -> Arc<dyn Adapter> + std::marker::Sync),
    pub stop: &'a CancellationToken,
    pub shown: BTreeMap<Owner, (StatusWriter, SyncReport)>,
}

impl Departures<'_> {
    /// For the daemon. Returns only when the tree stops.
    pub async fn follow(&mut self) {
        let shared = self.shared;
        while let Some(expansion) = self.stop.run_until_cancelled(self.when_root_has_ended()).await {
            let began = Instant::now();
            let applied = self.pruners_that_have_applied(&expansion);
            let retirement = self.retirement(&expansion, self.stop.clone()).await.ok();
            let controls = async || {
                let roster = locked(&shared.roster).0.clone();
                OptionFuture::from(retirement.as_ref().map(|it| it.controls(&roster).boxed())).await
            };
            // Read first, so that an approval during the retirement is noticed.
            let before = controls().await;
            let is_settled = self.retire(&expansion).await;
            let is_steered = async {
                while before.is_some() && !self.shown.is_empty() {
                    tokio::time::sleep(POLL).await;
                    if controls().await != before {
                        return;
                    }
                }
                std::future::pending().await
            };
            let has_moved = shared.until(|board| {
                let is_same = board.expansion.as_ref().is_some_and(|it| Arc::ptr_eq(it, &expansion));
                let has_more =
                    expansion.nodes.keys().any(|it| applied.get(it) == Some(&false) && board.has_applied(it));
                (!is_same || has_more).then_some(())
            });
            tokio::select! {
                () = is_steered => {}
                () = has_moved => {}
                () = tokio::time::sleep_until((began + RETRY).into()), if !is_settled => {}
                () = self.stop.cancelled() => {}
            }
        }
    }

    async fn when_root_has_ended(&self) -> Arc<Expansion> {
        let root = &self.shared.root;
        let has_ended = |board: &super::board::Board| {
            board.has_applied(root)
                || board.states.get(root).is_some_and(|it| matches!(it.phase, super::board::Phase::Ended(_)))
        };
        self.shared.until(|board| board.expansion.clone().filter(|_| !board.is_expanding() && has_ended(board))).await
    }

    /// For each Sync, whether it has applied. Those that no retirement can wait for are left out.
    fn pruners_that_have_applied(&self, expansion: &Expansion) -> BTreeMap<Owner, bool> {
        let (roster, enrolled) = locked(&self.shared.roster).clone();
        let pruners = expansion.missing(&roster).map(|child| expansion.pruner(child, &roster)).chain([&expansion.root]);
        let pruners: Vec<_> = if enrolled.is_some() { pruners.collect() } else { expansion.nodes.keys().collect() };
        self.shared.read(|board| pruners.into_iter().map(|it| (it.clone(), board.has_applied(it))).collect())
    }

    /// Returns false if something has failed, or must wait for a window.
    pub async fn retire(&mut self, expansion: &Arc<Expansion>) -> bool {
        let shared = self.shared;
        let cancel = self.stop.child_token();
        let began = Instant::now();
        let before = shared.enrol(expansion).await.unwrap_or_default();
        // A newer expansion may declare the child again.
        let is_outdated = async {
            shared.until(|board| board.expansion.as_ref().filter(|it| !Arc::ptr_eq(it, expansion)).map(drop)).await;
            cancel.cancel();
            std::future::pending().await
        };
        let reports = tokio::select! {
            reports = self.run(expansion, cancel.clone()) => reports,
            () = is_outdated => return false,
        };
        let reports = reports.unwrap_or_else(|problem| {
            // The root's own pass has failed for the same reason, unless only the roster is unreadable.
            let is_told = !shared.read(|board| board.has_applied(&shared.root));
            let owner = Owner::sync(&shared.root.namespace, &format!("{}.children", shared.root.name));
            let report = SyncReport { parent: Some(shared.root.to_string()), ..SyncReport::failed(&owner, problem) };
            Vec::from_iter((!is_told).then_some(report))
        });
        let is_settled = reports.iter().all(|it| matches!(it.outcome, Outcome::Succeeded | Outcome::Held));
        let roster = locked(&shared.roster).0.clone();
        let reported: BTreeSet<_> = reports.iter().map(|it| Owner::sync(&it.namespace, &it.name)).collect();
        let concern = |it: &SyncReport| {
            Some((Owner::sync(&it.namespace, &it.name), summary::concern_of_leaving(it, &shared.root)?))
        };
        if !reports.iter().any(SyncReport::was_cut_short) {
            shared.edit(|board| board.leaving = reports.iter().filter_map(concern).collect());
        }
        for report in reports.into_iter().filter(|report| !report.was_cut_short()) {
            let owner = Owner::sync(&report.namespace, &report.name);
            let is_over = report.outcome == Outcome::Succeeded && roster.get(&owner).is_none();
            self.show(&owner, report, expansion, began.elapsed());
            if is_over {
                self.shown.remove(&owner);
                shared.pool.notifier.forget(&owner);
            }
        }
        self.shown.retain(|owner, _| reported.contains(owner));
        self.show_clusters(expansion, &roster).await;
        if expansion.missing(&roster).ne(expansion.missing(&before)) {
            // What the child may have needed can go now.
            shared.edit(|board| {
                board.changes += 1;
                board.try_again()
            });
        }
        is_settled
    }

    async fn run(&self, expansion: &Arc<Expansion>, cancel: CancellationToken) -> Result<Vec<SyncReport>, SyncError> {
        let shared = self.shared;
        let roster = shared.enrol(expansion).await?;
        if expansion.missing(&roster).next().is_none() {
            return Ok(Vec::new());
        }
        let _turn = shared.enrolling.lock().await;
        let retirement = self.retirement(expansion, cancel).await?;
        let reports = match expansion.nodes[&shared.root].sync.spec.mode {
            Mode::Observe => retirement.run(expansion, &|_| true, Finalization::Preview).await,
            Mode::Enforce => {
                retirement.run(expansion, &|it| shared.read(|board| board.has_applied(it)), Finalization::Now).await
            }
        };
        let roster = retirement.store.roster().await?;
        locked(&shared.roster).0 = Arc::new(roster);
        reports
    }

    async fn retirement(&self, expansion: &Expansion, cancel: CancellationToken) -> Result<Retirement, SyncError> {
        let Shared { pool, root, tenant, .. } = &**self.shared;
        let cluster = self.shared.root_cluster(expansion).await?;
        let options = match &pool.services.mode {
            worker::Mode::Once(options) => options.clone(),
            worker::Mode::Daemon { .. } => Options::default(),
        };
        let timeout = expansion.nodes[root].sync.spec.timeout();
        let resolver = pool.services.resolver.clone();
        let store = Store::new(&cluster, root);
        Ok(Retirement {
            resolver,
            tenant: tenant.clone(),
            cluster,
            store,
            root: root.clone(),
            options,
            timeout,
            cancel,
        })
    }

    /// Says where each departed child is, so that the console can approve its deletions.
    async fn show_clusters(&self, expansion: &Expansion, roster: &Roster) {
        for (child, (row, _)) in self.shown.iter().filter_map(|(owner, shown)| Some((roster.get(owner)?, shown))) {
            if let Ok(retirement) = self.retirement(expansion, self.stop.clone()).await
                && let Ok(Some(cluster)) = retirement.cluster_of(child).await
            {
                row.set_clusters([&cluster; 2]);
            }
        }
    }

    fn show(&mut self, owner: &Owner, report: SyncReport, expansion: &Expansion, took: Duration) {
        let pool = &self.shared.pool;
        let notify = expansion.nodes[&expansion.root].sync.spec.notify.iter().filter(|it| it.webhook.is_some());
        let Placement { cluster, labels, .. } = report.placement.clone();
        // It has no spec any more. This one only says where its notifications go, and which cluster they name.
        let cluster = cluster.map(|name| ClusterRef { context: Some(name), ..ClusterRef::default() });
        let labels = Arc::unwrap_or_clone(labels);
        let spec = SyncSpec { notify: notify.cloned().collect(), cluster, labels, ..SyncSpec::default() };
        let sync = Arc::new(Sync { namespace: owner.namespace.clone(), name: owner.name.clone(), spec });
        (self.adapter)()
            .of_child(pool.sync_adapter(sync, self.shared.tenant.clone()))
            .on_event(SyncEvent::Passed(&report));
        if !pool.services.is_daemon() {
            return;
        }
        let gist = |it: &SyncReport| (it.outcome, it.message.clone(), it.errors.clone());
        let (row, earlier) = self.shown.remove(owner).unzip();
        if earlier.is_none_or(|earlier| gist(&earlier) != gist(&report)) {
            let held = report.held().map(|it| format!("{} is held: {}", it.id(), it.message));
            let details = first_few(report.errors.iter().map(SyncError::to_string).chain(held), 3);
            let details = if details.is_empty() { &report.message } else { &details };
            tracing::info!(sync = %owner, outcome = %report.outcome, "the tree no longer has it: {details}");
        }
        let row = row.unwrap_or_else(|| pool.services.status_store.register_deleting(owner, Arc::default()));
        row.publish_deleting(report.clone(), took);
        self.shown.insert(owner.clone(), (row, report));
    }
}
