//! What the daemon knows of each owner, for the routes to show. A report is put together when it is read.

use super::counters::{SyncCounters, Totals};
use super::handle::Handle;
use super::machine::Machine;
use super::reachability::Reachability;
use super::sharding::Shard;
use crate::cluster::ledger::Stored;
use crate::cluster::{Cluster, locked};
use crate::engine::{Drift, ObjectCache, SyncContext, Unrepaired};
use crate::model::drift::{DetectedDrift, DriftLog, DriftState};
use crate::model::ledger::{Awaited, Ledger};
use crate::model::report::{Activity, Known, LastPass, Mark, Status, Synopsis};
use crate::model::{Action, Outcome, Owner, Placement, SyncError, SyncReport};
use chrono::Utc;
use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use tokio::sync::watch;

/// How long the loop may go without a heartbeat.
const STUCK_AFTER: Duration = Duration::from_secs(60);
const BEING_DELETED: &str = "it is being deleted";

/// Clones share one state.
#[derive(Clone, Default)]
pub struct StatusStore(Arc<Shared>);

#[derive(Default)]
struct Shared {
    rows: Mutex<BTreeMap<Owner, Arc<Mutex<SyncState>>>>,
    process: Mutex<Process>,
    totals: Totals,
    /// By connection.
    servers: Mutex<HashMap<usize, Weak<Reachability>>>,
}

#[derive(Default)]
struct Process {
    ready: bool,
    last_beat: Option<Instant>,
    config_error: Option<String>,
    shard: Option<watch::Receiver<Shard>>,
}

/// One owner, as of one moment. Cheap to clone.
#[derive(Clone)]
pub struct SyncState {
    pub owner: Owner,
    /// Known before the first pass has ended.
    pub parent: Option<String>,
    placement: Placement,
    /// What the next pass waits for.
    waiting: Option<Awaited>,
    is_deleting: bool,
    drifts: DriftLog,
    pub counters: SyncCounters,
    last_pass: Option<Arc<Published>>,
    cache: Arc<ObjectCache>,
    worker: Weak<Handle>,
    /// The API servers that have its ledger and its objects.
    servers: Vec<Arc<Reachability>>,
    /// The kubeconfig's, for those servers.
    context: Option<String>,
}

/// One owner's state, as its worker or its finalizer holds it. The store shows it until this is dropped.
pub struct StatusWriter {
    store: StatusStore,
    owner: Owner,
    state: Arc<Mutex<SyncState>>,
}

struct Published {
    report: SyncReport,
    /// The ledger's, when the pass ended.
    serial: u64,
    only_observed: bool,
}

/// Writing.
impl StatusStore {
    /// Shows an owner, in place of any earlier one of its name.
    pub fn register(&self, owner: &Owner, cache: Arc<ObjectCache>) -> StatusWriter {
        let writer = self.writer(SyncState::new(owner, cache));
        locked(&self.0.rows).insert(owner.clone(), writer.state.clone());
        writer
    }

    /// Shows an owner that is being deleted, unless a Sync of the config has taken its name.
    pub fn register_deleting(&self, owner: &Owner, cache: Arc<ObjectCache>) -> StatusWriter {
        let writer = self.writer(SyncState {
            waiting: Some(Awaited::other(BEING_DELETED)),
            is_deleting: true,
            ..SyncState::new(owner, cache)
        });
        locked(&self.0.rows).entry(owner.clone()).or_insert(writer.state.clone());
        writer
    }

    fn writer(&self, state: SyncState) -> StatusWriter {
        StatusWriter { store: self.clone(), owner: state.owner.clone(), state: Arc::new(Mutex::new(state)) }
    }

    /// Removes an owner, and its metrics with it.
    pub fn forget(&self, owner: &Owner) {
        locked(&self.0.rows).remove(owner);
    }

    pub fn set_ready(&self, ready: bool) {
        locked(&self.0.process).ready = ready;
    }

    /// Notes that no worker is stuck. Once called, it must be called several times a minute, or `/healthz` fails.
    pub fn heartbeat(&self) {
        locked(&self.0.process).last_beat = Some(Instant::now());
    }

    pub fn set_shard(&self, shard: watch::Receiver<Shard>) {
        locked(&self.0.process).shard = Some(shard);
    }

    /// Why the newest config was refused; `None` once one is accepted.
    pub fn set_config_error(&self, error: Option<String>) {
        locked(&self.0.process).config_error = error;
    }
}

/// Reading.
impl StatusStore {
    /// Call before showing rows. It takes a few seconds if an API server has stopped answering.
    pub async fn check_servers(&self) {
        let servers: Vec<_> = locked(&self.0.servers).values().filter_map(Weak::upgrade).collect();
        futures::future::join_all(servers.into_iter().map(Reachability::refresh)).await;
    }

    pub fn is_ready(&self) -> bool {
        locked(&self.0.process).ready
    }

    /// For how long the loop has been stuck, if it is.
    pub fn stuck_for(&self, now: Instant) -> Option<Duration> {
        let silence = now.saturating_duration_since(locked(&self.0.process).last_beat?);
        (silence > STUCK_AFTER).then_some(silence)
    }

    pub fn config_error(&self) -> Option<String> {
        locked(&self.0.process).config_error.clone()
    }

    pub fn rows(&self) -> Vec<SyncState> {
        locked(&self.0.rows).values().map(|state| locked(state).clone()).collect()
    }

    pub fn row(&self, owner: &Owner) -> Option<SyncState> {
        locked(&self.0.rows).get(owner).map(|state| locked(state).clone())
    }

    /// Where each other replica serves its console, if it does.
    pub fn replicas(&self) -> Vec<Option<SocketAddr>> {
        locked(&self.0.process).shard.as_ref().map(|shard| shard.borrow().consoles.clone()).unwrap_or_default()
    }

    pub fn totals(&self) -> &Totals {
        &self.0.totals
    }
}

impl StatusWriter {
    /// Shows how a pass ended, and ends a wait. A pass that was cut short leaves the one before on show.
    pub fn publish(&self, mut report: SyncReport, took: Duration, only_observed: bool) {
        if report.was_cut_short() {
            return;
        }
        let finished = *report.finished_at.get_or_insert_with(Utc::now);
        self.store.0.totals.pass_took(took);
        let mut state = locked(&self.state);
        state.counters.count_pass(report.outcome, finished, took);
        state.waiting = None;
        state.drifts = state.drifts();
        let stored = state.stored();
        // The ledger and the cache say as much of an unchanged object, and most are.
        if stored.is_some() && !only_observed && report.outcome == Outcome::Succeeded {
            report.objects.retain(|it| it.action != Action::Unchanged || !it.message.is_empty());
        }
        report.objects.shrink_to_fit();
        let serial = stored.map_or(0, |stored| stored.ledger.root.serial);
        state.parent = report.parent.clone().or(state.parent.take());
        state.last_pass = Some(Arc::new(Published { report, serial, only_observed }));
    }

    /// Shows a try that has not ended the deletion.
    pub fn publish_deleting(&self, mut report: SyncReport, took: Duration) {
        if report.message.is_empty() {
            report.message = BEING_DELETED.into();
        }
        self.publish(report, took, false);
    }

    /// Only drift that `is_news` is counted.
    pub fn record_drift(&self, drift: &Drift, is_news: bool) {
        let mut state = locked(&self.state);
        if is_news {
            state.counters.count_drift(drift.repaired.is_ok());
        }
        let result = match &drift.repaired {
            Ok(()) => DriftState::Repaired,
            Err(Unrepaired::Failed(problem)) => DriftState::Failed(problem.to_string()),
            Err(why) => DriftState::Withheld(why.to_string()),
        };
        let detected = DetectedDrift { was_deleted: drift.was_deleted, edits: drift.edits.clone(), at: Utc::now() };
        state.drifts.record(&drift.id, &detected, &result);
    }

    /// Says which API servers the owner's state depends on.
    pub fn set_clusters(&self, clusters: [&Cluster; 2]) {
        let mut known = locked(&self.store.0.servers);
        known.retain(|_, server| server.strong_count() > 0);
        let servers = clusters.map(|cluster| {
            known.get(&cluster.connection()).and_then(Weak::upgrade).unwrap_or_else(|| {
                let server = Arc::new(Reachability::new(cluster));
                known.insert(cluster.connection(), Arc::downgrade(&server));
                server
            })
        });
        let mut state = locked(&self.state);
        state.servers = servers.into();
        state.context = clusters[0].context();
    }

    pub fn set_worker(&self, worker: &Arc<Handle>) {
        let triggers = worker.triggers();
        let mut state = locked(&self.state);
        state.parent = triggers.lineage.as_ref().map(|it| it.parent.to_string());
        (state.placement, state.worker) = (triggers.placement.clone(), Arc::downgrade(worker));
    }

    /// Says what the next pass waits for, until a pass is published.
    pub fn set_waiting(&self, awaited: Awaited) {
        locked(&self.state).waiting = Some(awaited);
    }

    /// The last report, with the present verdicts. Absent until a pass has ended.
    pub fn report(&self) -> Option<SyncReport> {
        let state = locked(&self.state).clone();
        state.last_pass.is_some().then(|| state.as_passed())
    }
}

impl Drop for StatusWriter {
    fn drop(&mut self) {
        let mut rows = locked(&self.store.0.rows);
        if rows.get(&self.owner).is_some_and(|state| Arc::ptr_eq(state, &self.state)) {
            rows.remove(&self.owner);
        }
    }
}

impl SyncState {
    fn new(owner: &Owner, cache: Arc<ObjectCache>) -> Self {
        Self {
            owner: owner.clone(),
            parent: None,
            placement: Placement::default(),
            waiting: None,
            is_deleting: false,
            drifts: DriftLog::default(),
            counters: SyncCounters::default(),
            last_pass: None,
            cache,
            worker: Weak::new(),
            servers: Vec::new(),
            context: None,
        }
    }

    /// A failure stands while the next pass waits.
    pub fn is_waiting(&self, report: &SyncReport) -> bool {
        report.outcome != Outcome::Failed && (self.last_pass.is_none() || self.waiting.is_some())
    }

    fn awaited(&self) -> Option<Awaited> {
        let first_pass = || self.last_pass.is_none().then(|| Awaited::other("waiting for the first pass to finish"));
        self.waiting.clone().or_else(first_pass)
    }

    /// What a list says of it. `report` is this row's.
    pub fn synopsis(&self, report: &SyncReport) -> Synopsis {
        Synopsis::of(report, self.stored().as_ref().map(|it| &it.ledger.root), self.awaited().as_ref(), Utc::now())
    }

    /// The present state by `ledger`, which may be newer than the one that its worker has.
    pub fn status(&self, ledger: Option<&Ledger>) -> Status {
        let outage = self.outage();
        let report = self.read(ledger, outage.as_ref(), |known| known.shown());
        let mut synopsis =
            Synopsis::of(&report, ledger.map(|ledger| &ledger.root), self.awaited().as_ref(), Utc::now());
        synopsis
            .marks
            .extend((self.is_deleting && !synopsis.marks.contains(&Mark::Deleting)).then_some(Mark::Deleting));
        let worker = self.worker.upgrade();
        let activity = Activity {
            is_observing: self.context().is_some_and(|ctx| ctx.policy.observe),
            // Another agent's pass does not show here.
            is_running: worker.as_ref().is_some_and(|it| it.read(Machine::is_running)).then_some(true),
            is_unreachable: outage.is_some(),
            head: worker.and_then(|it| it.read(|machine| machine.head()?.answer.clone().ok())),
        };
        let mut status = Status::new(report, &ledger.unwrap_or(&Ledger::empty(&self.owner)).root, synopsis, activity);
        status.root.drift = self.drifts().with(&status.root.drift);
        // A Sync that has applied nothing has recorded no source.
        if let Some(ctx) = self.context().filter(|_| status.root.settings.location.is_none()) {
            let shown = &mut status.root.settings;
            let own = ctx.policy.settings(&Default::default(), ctx.manifests.location());
            (shown.location, shown.follows, shown.website) = (own.location, own.follows, own.website);
        }
        status
    }

    /// As `StatusStore::check_servers`, for its own. Returns whether they answer.
    pub async fn check_servers(&self) -> bool {
        futures::future::join_all(self.servers.iter().cloned().map(Reachability::refresh)).await;
        self.outage().is_none()
    }

    /// How fresh its worker's last answer of the source is.
    pub fn polled_since(&self) -> Option<Instant> {
        self.worker.upgrade()?.read(|machine| Some(machine.head()?.since))
    }

    /// The context of its worker.
    pub fn context(&self) -> Option<Arc<SyncContext>> {
        self.worker.upgrade()?.last_context()
    }

    /// The clusters that have its ledger and its objects, as the agent.
    pub fn clusters(&self) -> Option<[Cluster; 2]> {
        let [ledger, objects] = &self.servers[..] else { return None };
        Some([ledger, objects].map(|server| server.cluster.clone()))
    }

    fn outage(&self) -> Option<SyncError> {
        self.servers.iter().find_map(|server| server.outage())
    }

    /// The present state. Before the first pass has ended it is `skipped`, and says why.
    pub fn report(&self) -> SyncReport {
        self.read(self.stored().as_ref().map(|it| &*it.ledger), self.outage().as_ref(), |known| known.shown())
    }

    /// An outage is known only while someone reads the status, so nothing that the agent does may depend on it.
    pub fn as_passed(&self) -> SyncReport {
        self.read(self.stored().as_ref().map(|it| &*it.ledger), None, |known| known.report())
    }

    fn read(
        &self,
        ledger: Option<&Ledger>,
        outage: Option<&SyncError>,
        view: fn(&Known<'_>) -> SyncReport,
    ) -> SyncReport {
        let last_pass = self.last_pass.as_deref();
        let awaited = self.awaited();
        let known = Known {
            owner: &self.owner,
            ledger,
            verdict: &|id| self.cache.verdict(id),
            last_pass: last_pass.map(|it| LastPass {
                report: &it.report,
                serial: it.serial,
                only_observed: it.only_observed,
            }),
            waiting: awaited.as_ref().map(|it| it.message.as_str()),
            outage,
            now: Utc::now(),
        };
        let mut report = view(&known);
        if last_pass.is_none() {
            report.placement.clone_from(&self.placement);
        }
        SyncReport { context: self.context.clone(), parent: report.parent.clone().or(self.parent.clone()), ..report }
    }

    /// Drift that was left is open only for as long as the object still differs.
    fn drifts(&self) -> DriftLog {
        let mut drifts = self.drifts.clone();
        drifts.resolve(|seen| !self.cache.has_drifted(&seen.id));
        drifts
    }

    /// The ledger as its worker has last read or written it.
    pub fn stored(&self) -> Option<Stored> {
        self.cache.ledger().filter(Stored::exists)
    }
}

#[cfg(test)]
mod tests {
    use super::super::metrics::scrape;
    use super::*;
    use crate::model::Code;

    fn store_of_one() -> (StatusStore, StatusWriter, Owner) {
        let store = StatusStore::default();
        let owner = Owner::sync("espalier", "shop");
        let writer = store.register(&owner, Arc::default());
        (store, writer, owner)
    }

    #[test]
    fn only_a_finished_pass_is_shown_as_an_outcome() {
        let (store, writer, owner) = store_of_one();
        let shown =
            || store.rows().pop().map(|row| row.report()).map(|report| (report.outcome, report.message)).unwrap();
        writer.set_waiting(Awaited::dependency("waiting for operators"));
        assert_eq!(shown(), (Outcome::Skipped, "waiting for operators".into()));
        writer.publish(SyncReport::new(&owner), Duration::ZERO, false);
        writer.publish(SyncReport::failed(&owner, SyncError::new(Code::Cancelled, "")), Duration::ZERO, false);
        assert_eq!(shown(), (Outcome::Succeeded, String::new()));
    }

    #[test]
    fn a_late_pass_does_not_bring_back_a_forgotten_sync_or_its_series() {
        let (store, writer, owner) = store_of_one();
        assert!(scrape(&store).contains("name=\"shop\""));
        store.forget(&owner);
        writer.publish(SyncReport::new(&owner), Duration::ZERO, false);
        assert!(store.rows().is_empty() && !scrape(&store).contains("shop"));
    }

    #[test]
    fn the_end_of_a_deletion_leaves_the_row_of_a_namesake_alone() {
        let store = StatusStore::default();
        let owner = Owner::sync("espalier", "shop");
        drop(store.register_deleting(&owner, Arc::default()));
        assert!(store.rows().is_empty());
        let deleting = store.register_deleting(&owner, Arc::default());
        let _namesake = store.register(&owner, Arc::default());
        deleting.publish_deleting(SyncReport::new(&owner), Duration::ZERO);
        drop(deleting);
        assert!(store.row(&owner).unwrap().last_pass.is_none());
    }

    #[test]
    fn a_loop_is_stuck_once_its_heartbeat_has_stopped() {
        let status_store = StatusStore::default();
        status_store.heartbeat();
        assert!(status_store.stuck_for(Instant::now() + STUCK_AFTER / 2).is_none());
        assert!(status_store.stuck_for(Instant::now() + STUCK_AFTER * 2).is_some());
    }
}
