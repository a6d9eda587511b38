//! Runs a Sync with `expand`: keeps its expansion current, and has a worker for each of its Syncs.
//!
//! The workers are ordinary ones, with their own triggers. When one finds a new revision, the tree is expanded again
//! before any pass sees it. The [`board`] then says whose turn it is.

mod board;
mod departures;
mod member;
mod outages;
mod peers;
mod shared;
mod source;
mod summary;
mod turns;

use super::adapter::{Adapter, SyncEvent};
use super::handle::Handle;
use super::machine::{Event, Priority, Request};
use super::pool::{ByLabel, Pool};
use super::worker::Mode;
use crate::api::sync::Sync;
use crate::cluster::locked;
use crate::model::{Outcome, Owner};
use crate::resolve::ScopedSync;
use crate::resolve::tree::{Expander, Expansion, Refresh, Use};
use board::Phase;
use departures::Departures;
use futures::FutureExt as _;
use futures::stream::{FuturesUnordered, StreamExt as _};
use member::Member;
use shared::Shared;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;
use summary::Summary;
use tokio_util::sync::CancellationToken;

/// How often `--once` tries again what the others' changes may have made possible.
const MAX_ROUNDS: usize = 6;

pub struct Tree {
    shared: Arc<Shared>,
    given: Mutex<Given>,
    /// Only for the caches, which it shares with the one that expands.
    expander: Expander,
    stop: CancellationToken,
    /// Cancelled once no pass will be started any more, and no retirement is under way.
    pub ended: CancellationToken,
}

/// The root as the config or its resource has it.
#[derive(Clone)]
struct Given {
    sync: Arc<Sync>,
    adapter: Arc<dyn Adapter>,
    /// The count of expansions from which on the board has it.
    from: u64,
}

impl Tree {
    /// The caller starts the root's worker, with `root_adapter`.
    pub fn start(pool: Pool, ScopedSync { sync, tenant, .. }: ScopedSync, adapter: Arc<dyn Adapter>) -> Arc<Self> {
        let expander = Expander::new(&pool.services.resolver, &sync, tenant.clone(), Use::Cluster);
        // A daemon needs every manifest, for repairs.
        let expander =
            if let Mode::Once(options) = &pool.services.mode { expander.for_passes(options) } else { expander };
        let since = if pool.services.is_daemon() { Instant::now() } else { pool.services.epoch };
        let stop = pool.stop.child_token();
        let (board, report, roster, enrolling, line) = Default::default();
        let shared = Arc::new(Shared { pool, root: sync.owner(), tenant, board, report, roster, enrolling, line });
        let from = shared.edit(|board| board.request(None, since));
        let given = Mutex::new(Given { sync, adapter, from });
        let tree = Arc::new(Self { shared, given, expander, stop, ended: CancellationToken::new() });
        let running = tokio::spawn(tree.clone().run());
        let ending = tree.clone();
        tokio::spawn(async move {
            // After a panic, the workers would wait for ever. A daemon is found to be stuck.
            if running.await.is_err() && !ending.shared.pool.services.is_daemon() {
                ending.shared.pool.stop.cancel();
            }
            ending.ended.cancel();
        });
        tree
    }

    pub fn with_root(self: Arc<Self>, sync: Arc<Sync>, adapter: Arc<dyn Adapter>) -> Arc<Self> {
        let mut given = locked(&self.given);
        let from = self.shared.edit(|board| board.request(Some(&self.shared.root), Instant::now()));
        *given = Given { sync, adapter, from };
        drop(given);
        self
    }

    pub fn root_adapter(&self) -> Arc<dyn Adapter> {
        let Given { sync, adapter, from } = locked(&self.given).clone();
        Arc::new(Member::new(&self.shared, sync.owner(), adapter, self.expander.scoped(&sync).cache, from))
    }

    /// Stops the children's workers, and returns them. It deletes nothing.
    pub fn stop(&self, workers: &mut ByLabel) -> Vec<Arc<Handle>> {
        self.stop.cancel();
        let children: Vec<_> = workers.values().filter(|it| self.is_ours(it)).map(|it| it.owner.clone()).collect();
        children.iter().filter_map(|owner| self.shared.pool.stop_worker(workers, owner)).collect()
    }

    pub fn has_died(&self) -> bool {
        self.ended.is_cancelled() && !self.stop.is_cancelled()
    }

    fn is_ours(&self, worker: &Handle) -> bool {
        worker.triggers().lineage.as_ref().is_some_and(|it| it.root == self.shared.root)
    }

    fn is_foreign(&self, worker: &Handle) -> bool {
        worker.owner != self.shared.root && !self.is_ours(worker)
    }

    async fn run(self: Arc<Self>) {
        let adapter = || locked(&self.given).adapter.clone();
        let mut departures =
            Departures { shared: &self.shared, adapter: &adapter, stop: &self.stop, shown: BTreeMap::new() };
        // A retirement finishes its write in hand, and the rest is dropped.
        let retiring = async {
            if self.shared.pool.services.is_daemon() {
                departures.follow().boxed().await
            } else {
                self.converge(&mut departures).boxed().await
            }
        };
        let serving = async {
            self.stop
                .run_until_cancelled(async {
                    tokio::join!(
                        self.expand().boxed(),
                        self.start_passes().boxed(),
                        self.look_again().boxed(),
                        self.follow_summary().boxed(),
                        self.shared.follow_clusters().boxed(),
                        self.shared.keep_recording_rollouts().boxed()
                    )
                })
                .await;
            std::future::pending().await
        };
        tokio::select! {
            () = retiring => self.tell_summary(),
            () = serving => {}
        }
    }

    /// Makes each expansion that is asked for.
    async fn expand(&self) {
        let mut expander = self.expander.clone();
        let mut expanded = locked(&self.given).sync.clone();
        let services = &self.shared.pool.services;
        loop {
            self.shared.until(|board| board.wanted.as_ref().map(drop)).await;
            let (root, wanted) = {
                let given = locked(&self.given);
                let begin = |board: &mut board::Board| {
                    board.running = board.wanted.take();
                    board.running.clone()
                };
                (given.sync.clone(), self.shared.edit(begin))
            };
            let Some(wanted) = wanted else { continue };
            if !Arc::ptr_eq(&std::mem::replace(&mut expanded, root.clone()), &root) {
                expander.set_root(&root);
            }
            let workers: Vec<_> = services.workers.borrow().values().cloned().collect();
            let taken = workers.iter().filter(|it| !self.is_ours(it)).map(|it| it.owner.clone()).collect();
            let refresh = Refresh { outdated: wanted.outdated, taken, ..Refresh::since(wanted.since) };
            let expansion = Arc::new(expander.expand(refresh).await);
            let roster = self.shared.recall_rollouts(&expansion).await;
            let gone = self.shared.edit(|board| board.adopt(expansion, roster.as_ref()));
            let adapter = locked(&self.given).adapter.clone();
            gone.iter().for_each(|child| adapter.on_child_left(child));
            services.workers.send_if_modified(|workers| {
                let gone: Vec<_> =
                    gone.iter().filter(|it| workers.get(&it.label()).is_some_and(|it| self.is_ours(it))).collect();
                gone.iter().filter_map(|owner| self.shared.pool.stop_worker(workers, owner)).count() > 0
            });
        }
    }

    /// Starts the passes that are due. All start at once, so that none takes another for a Sync that is served elsewhere.
    async fn start_passes(&self) {
        let services = &self.shared.pool.services;
        // Under `--once` a worker makes one pass, so another starts when that has ended.
        let mut ending = FuturesUnordered::new();
        let mut restarting = BTreeSet::new();
        let mut is_first = true;
        loop {
            tokio::select! {
                () = self.shared.until(|board| board.due.keys().find(|it| !restarting.contains(*it)).map(drop)) => {}
                Some(owner) = ending.next() => drop(restarting.take(&owner)),
            }
            let is_running = |owner: &Owner| {
                let worker = services.worker(&owner.label()).filter(|it| !self.is_foreign(it));
                worker.filter(|it| !services.is_daemon() && !it.ended.is_cancelled())
            };
            let due = self.shared.edit(|board| {
                // The root's first worker has been waiting for this expansion.
                if std::mem::take(&mut is_first) && !services.is_daemon() {
                    board.due.remove(&self.shared.root);
                }
                board.due.clone()
            });
            let mut ready = BTreeSet::new();
            for owner in due.into_keys().filter(|owner| !restarting.contains(owner)).collect::<Vec<_>>() {
                match is_running(&owner) {
                    Some(worker) => {
                        restarting.insert(owner.clone());
                        ending.push(async move {
                            worker.ended.cancelled().await;
                            owner
                        });
                    }
                    None => _ = ready.insert(owner),
                }
            }
            let (expansion, due): (_, Vec<_>) = self.shared.edit(|board| {
                ready
                    .iter()
                    .for_each(|it| _ = board.states.entry(it.clone()).and_modify(|it| it.phase = Phase::Pending));
                (board.expansion.clone(), ready.iter().filter_map(|owner| board.due.remove_entry(owner)).collect())
            });
            let Some(expansion) = expansion else { continue };
            services.workers.send_modify(|workers| {
                due.into_iter()
                    .for_each(|(owner, has_new_spec)| self.start_pass(workers, &expansion, owner, has_new_spec));
            });
        }
    }

    fn start_pass(&self, workers: &mut ByLabel, expansion: &Expansion, owner: Owner, has_new_spec: bool) {
        let Shared { pool, root, tenant, .. } = &*self.shared;
        let worker = workers.get(&owner.label()).cloned();
        let Some(node) = expansion.nodes.get(&owner).filter(|_| !self.stop.is_cancelled()) else { return };
        if worker.as_ref().is_some_and(|it| self.is_foreign(it)) {
            return self.shared.edit(|board| board.displace(owner, node.reading.since.unwrap_or(pool.services.epoch)));
        }
        if let Some(worker) = worker.filter(|_| pool.services.is_daemon() && !has_new_spec) {
            let since = node.reading.since.unwrap_or_else(Instant::now);
            return worker.send(Event::Requested(Request::new(Priority::Overtake).since(since)));
        }
        let adapter: Arc<dyn Adapter> = match owner == *root {
            true => self.root_adapter(),
            false => {
                let inner = locked(&self.given).adapter.of_child(pool.sync_adapter(node.sync.clone(), tenant.clone()));
                Arc::new(Member::new(&self.shared, owner.clone(), inner, self.expander.scoped(&node.sync).cache, 0))
            }
        };
        match pool.services.is_daemon() {
            true => pool.start_or_reconfigure(workers, owner, adapter),
            false => pool.start(workers, owner, adapter),
        }
    }

    /// On the root's interval, expands again for what no worker polls: generators, refusals, and failed readings.
    async fn look_again(&self) {
        while self.shared.pool.services.is_daemon() {
            let interval = locked(&self.given).sync.spec.interval();
            tokio::time::sleep(interval.max(std::time::Duration::from_secs(1))).await;
            let Some(expansion) = self.shared.read(|board| board.expansion.clone()) else { continue };
            self.shared.edit(|board| {
                for node in expansion.nodes.values().filter(|node| !node.reading.problems.is_empty()) {
                    let is_retried =
                        |phase: &Phase| !matches!(phase, Phase::Ended(end) if end.outcome != Outcome::Failed);
                    if !board.states.get(&node.owner()).is_some_and(|it| is_retried(&it.phase)) {
                        board.request(Some(&node.owner()), node.reading.since.unwrap_or_else(Instant::now));
                    }
                }
                // An account may have been given every right meanwhile.
                let parents = expansion
                    .nodes
                    .values()
                    .filter(|it| it.refusal.is_some())
                    .filter_map(|it| expansion.nodes.get(it.parent()?));
                for parent in parents.filter(|it| it.reading.is_unconfined == Some(false)) {
                    board.request(Some(&parent.owner()), parent.reading.since.unwrap_or_else(Instant::now));
                }
                if expansion.reads_elsewhere || expansion.nodes.values().any(|node| node.refusal.is_some()) {
                    board.request(None, Instant::now());
                }
            });
        }
    }

    async fn follow_summary(&self) {
        let mut told = Summary::default();
        while self.shared.pool.services.is_daemon() {
            told = self.shared.until(|board| Some(Summary::of(board)).filter(|now| !now.is_like(&told))).await;
            self.tell_summary();
        }
    }

    fn tell_summary(&self) {
        let summary = self.shared.read(Summary::of);
        let report = locked(&self.shared.report).as_ref().map(|report| summary.added_to(report));
        let adapter = locked(&self.given).adapter.clone();
        if let Some(report) = report.filter(|_| !self.stop.is_cancelled()) {
            adapter.on_descendants(&summary.concerns);
            adapter.on_event(SyncEvent::Health(&report));
        }
    }

    /// Under `--once`: retires what has left, and tries again what may have waited for that or for another Sync.
    async fn converge(&self, departures: &mut Departures<'_>) {
        let quiet = || {
            self.stop
                .run_until_cancelled(self.shared.until(|board| board.expansion.clone().filter(|_| board.is_quiet())))
        };
        for _ in 0..MAX_ROUNDS {
            let Some(expansion) = quiet().await else { return };
            departures.retire(&expansion).await;
            if !self.shared.edit(|board| board.try_again() || !board.is_quiet()) {
                break;
            }
        }
        if let Some(expansion) = quiet().await {
            self.fail_unread(&expansion);
            self.stop.run_until_cancelled(self.shared.record_rollouts()).await;
        }
    }

    /// The children of a Sync that could not be read are unknown, however its own pass has ended.
    fn fail_unread(&self, expansion: &Expansion) {
        for (owner, node) in expansion.nodes.iter().filter(|(_, node)| node.has_failed()) {
            let is_told = self.shared.read(|board| board.states.get(owner).is_some_and(|it| it.failure.is_some()));
            if let Some(worker) = self.shared.pool.services.worker(&owner.label()).filter(|_| !is_told) {
                worker.adapter().on_event(SyncEvent::Passed(&node.report()));
            }
        }
    }
}
