//! What the daemon knows of each owner, for the routes to show. Writers swap a pointer; readers do the work.

use super::drift_log::DriftLog;
use super::metrics::{SyncCounters, Totals};
use super::reachability::Reachability;
use crate::cluster::ledger::Stored;
use crate::cluster::{Cluster, locked};
use crate::engine::{Drift, ObjectCache};
use crate::model::ledger::Ledger;
use crate::model::report::{Known, LastPass, Synopsis};
use crate::model::{Code, Outcome, Owner, Report, SyncError, SyncReport};
use chrono::Utc;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

/// How long the loop may go without a heartbeat.
const STUCK_AFTER: Duration = Duration::from_secs(60);
const BEING_DELETED: &str = "it is being deleted";

/// Clones share one state.
#[derive(Clone, Default)]
pub struct StatusStore(Arc<Shared>);

#[derive(Default)]
struct Shared {
    rows: Mutex<BTreeMap<Owner, SyncState>>,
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
}

/// One owner, as of one moment. Cheap to clone.
#[derive(Clone)]
pub struct SyncState {
    pub owner: Owner,
    /// What the next pass waits for.
    waiting: Option<String>,
    drifts: DriftLog,
    pub tally: SyncCounters,
    last_pass: Option<Arc<Published>>,
    cache: Arc<ObjectCache>,
    /// The API servers that have its objects and its ledger.
    servers: Vec<Arc<Reachability>>,
    /// The kubeconfig's, for those servers.
    context: Option<String>,
}

/// Keeps the row of a resource that is being deleted, which no worker serves any more, until it is dropped.
pub struct Retiring {
    status_store: StatusStore,
    owner: Owner,
    cache: Arc<ObjectCache>,
}

struct Published {
    report: SyncReport,
    /// The ledger's, when the pass ended.
    serial: u64,
    only_observed: bool,
}

/// Writing. A call about an owner that is not registered does nothing.
impl StatusStore {
    /// Adds an owner. One that is there already keeps its report and counts.
    pub fn register(&self, owner: &Owner, cache: Arc<ObjectCache>) {
        let mut rows = locked(&self.0.rows);
        rows.entry(owner.clone()).or_insert_with(|| SyncState::new(owner, &cache)).cache = cache.clone();
    }

    /// Adds an owner that is being deleted, unless a Sync of the config has taken its name.
    pub fn register_retiring(&self, owner: &Owner, cache: Arc<ObjectCache>) -> Retiring {
        let row = || SyncState { waiting: Some(BEING_DELETED.into()), ..SyncState::new(owner, &cache) };
        locked(&self.0.rows).entry(owner.clone()).or_insert_with(row);
        Retiring { status_store: self.clone(), owner: owner.clone(), cache }
    }

    /// Removes an owner, and its metrics with it.
    pub fn forget(&self, owner: &Owner) {
        locked(&self.0.rows).remove(owner);
    }

    /// Shows how a pass ended, and ends a wait. A pass that was cut short leaves the one before on show.
    pub fn publish(&self, owner: &Owner, mut report: SyncReport, took: Duration, only_observed: bool) {
        if was_cut_short(&report) {
            return;
        }
        let finished = *report.finished_at.get_or_insert_with(Utc::now);
        report.objects.shrink_to_fit();
        self.0.totals.pass_took(took);
        // The old report is freed after the lock is released.
        let _replaced = self.edit(owner, |row| {
            row.tally.count_pass(report.outcome, finished, took);
            row.waiting = None;
            row.drifts = row.drifts();
            let serial = row.ledger().map_or(0, |ledger| ledger.root.serial);
            row.last_pass.replace(Arc::new(Published { report, serial, only_observed }))
        });
    }

    /// Only drift that `is_news` is counted.
    pub fn record_drift(&self, owner: &Owner, drift: &Drift, is_news: bool) {
        self.edit(owner, |row| {
            if is_news {
                row.tally.count_drift(drift.repaired.is_ok());
            }
            row.drifts.record(drift, Utc::now());
        });
    }

    /// Says which API servers the owner's state depends on.
    pub fn set_clusters(&self, owner: &Owner, clusters: [&Cluster; 2]) {
        let mut known = locked(&self.0.servers);
        known.retain(|_, server| server.strong_count() > 0);
        let servers = clusters.map(|cluster| {
            known.get(&cluster.connection()).and_then(Weak::upgrade).unwrap_or_else(|| {
                let server = Arc::new(Reachability::new(cluster));
                known.insert(cluster.connection(), Arc::downgrade(&server));
                server
            })
        });
        drop(known);
        self.edit(owner, |row| (row.servers, row.context) = (servers.into(), clusters[0].context()));
    }

    /// Says what the next pass waits for, as in `waiting for espalier/operators`, until a pass is published.
    pub fn set_waiting(&self, owner: &Owner, reason: impl Into<String>) {
        self.edit(owner, |row| row.waiting = Some(reason.into()));
    }

    pub fn set_ready(&self, ready: bool) {
        locked(&self.0.process).ready = ready;
    }

    /// The loop is turning. Once called, it must be called several times a minute, or `/healthz` fails.
    pub fn heartbeat(&self) {
        locked(&self.0.process).last_beat = Some(Instant::now());
    }

    /// Why the newest config was refused; `None` once one is accepted.
    pub fn set_config_error(&self, error: Option<String>) {
        locked(&self.0.process).config_error = error;
    }

    fn edit<T>(&self, owner: &Owner, change: impl FnOnce(&mut SyncState) -> T) -> Option<T> {
        locked(&self.0.rows).get_mut(owner).map(change)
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
        locked(&self.0.rows).values().cloned().collect()
    }

    pub fn row(&self, owner: &Owner) -> Option<SyncState> {
        locked(&self.0.rows).get(owner).cloned()
    }

    pub fn report(&self) -> Report {
        Report { syncs: self.rows().iter().map(SyncState::report).collect() }
    }

    pub fn totals(&self) -> &Totals {
        &self.0.totals
    }
}

impl Retiring {
    /// Shows a try that has not ended the deletion.
    pub fn publish(&self, mut report: SyncReport, took: Duration) {
        if report.message.is_empty() {
            report.message = BEING_DELETED.into();
        }
        if self.status_store.row(&self.owner).is_some_and(|row| self.owns(&row)) {
            self.status_store.publish(&self.owner, report, took, false);
        }
    }

    fn owns(&self, row: &SyncState) -> bool {
        Arc::ptr_eq(&row.cache, &self.cache)
    }
}

impl Drop for Retiring {
    fn drop(&mut self) {
        let mut rows = locked(&self.status_store.0.rows);
        if rows.get(&self.owner).is_some_and(|row| self.owns(row)) {
            rows.remove(&self.owner);
        }
    }
}

impl SyncState {
    fn new(owner: &Owner, cache: &Arc<ObjectCache>) -> Self {
        Self {
            owner: owner.clone(),
            waiting: None,
            drifts: DriftLog::default(),
            tally: SyncCounters::default(),
            last_pass: None,
            cache: cache.clone(),
            servers: Vec::new(),
            context: None,
        }
    }

    /// A failure stands while the next pass waits.
    pub fn is_waiting(&self, report: &SyncReport) -> bool {
        report.outcome != Outcome::Failed && (self.last_pass.is_none() || self.waiting.is_some())
    }

    fn awaited(&self) -> Option<&str> {
        self.waiting.as_deref().or(self.last_pass.is_none().then_some("waiting for the first pass to finish"))
    }

    /// What a list says of it. `report` is this row's.
    pub fn synopsis(&self, report: &SyncReport) -> Synopsis {
        let ledger = self.cache.ledger().filter(Stored::exists).map(|stored| stored.ledger);
        Synopsis::of(report, ledger.as_ref().map(|ledger| &ledger.root), self.awaited(), Utc::now())
    }

    pub fn last_pass(&self) -> Option<&SyncReport> {
        self.last_pass.as_ref().map(|last| &last.report)
    }

    pub fn outage(&self) -> Option<SyncError> {
        self.servers.iter().find_map(|server| server.outage())
    }

    /// The present state. Before the first pass has ended it is `skipped`, and says why.
    pub fn report(&self) -> SyncReport {
        self.read(self.outage().as_ref(), |known| known.shown())
    }

    /// An outage is known only while someone reads the status, so nothing that the agent does may depend on it.
    pub fn as_passed(&self) -> SyncReport {
        self.read(None, |known| known.report())
    }

    fn read(&self, outage: Option<&SyncError>, view: fn(&Known<'_>) -> SyncReport) -> SyncReport {
        let ledger = self.cache.ledger().filter(Stored::exists).map(|stored| stored.ledger);
        let last_pass = self.last_pass.as_deref();
        let known = Known {
            owner: &self.owner,
            ledger: ledger.as_deref(),
            verdict: &|id| self.cache.verdict(id),
            last_pass: last_pass.map(|it| LastPass {
                report: &it.report,
                serial: it.serial,
                only_observed: it.only_observed,
            }),
            waiting: self.awaited(),
            outage,
            now: Utc::now(),
        };
        SyncReport { context: self.context.clone(), ..view(&known) }
    }

    /// Drift that was left is open only for as long as the object still differs.
    pub fn drifts(&self) -> DriftLog {
        let mut drifts = self.drifts.clone();
        drifts.resolve(|seen| !self.cache.has_drifted(&seen.id));
        drifts
    }

    pub fn ledger(&self) -> Option<Arc<Ledger>> {
        self.cache.ledger().map(|stored| stored.ledger)
    }
}

/// Whether a newer commit, another agent or a shutdown ended the pass, so that it says nothing about the Sync.
pub fn was_cut_short(report: &SyncReport) -> bool {
    let is_interruption = |code| matches!(code, Code::Cancelled | Code::Superseded);
    !report.errors.is_empty() && report.errors.iter().all(|error| is_interruption(error.code))
}

#[cfg(test)]
mod tests {
    use super::super::metrics::scrape;
    use super::*;

    fn board_of_one() -> (StatusStore, Owner) {
        let (status_store, owner) = (StatusStore::default(), Owner::sync("espalier", "shop"));
        status_store.register(&owner, Arc::default());
        (status_store, owner)
    }

    #[test]
    fn only_a_finished_pass_is_shown_as_an_outcome() {
        let (status_store, owner) = board_of_one();
        let shown = || status_store.report().syncs.pop().map(|report| (report.outcome, report.message)).unwrap();
        status_store.set_waiting(&owner, "waiting for operators");
        assert_eq!(shown(), (Outcome::Skipped, "waiting for operators".into()));
        status_store.publish(&owner, SyncReport::new(&owner), Duration::ZERO, false);
        status_store.publish(
            &owner,
            SyncReport::failed(&owner, SyncError::new(Code::Cancelled, "")),
            Duration::ZERO,
            false,
        );
        assert_eq!(shown(), (Outcome::Succeeded, String::new()));
    }

    #[test]
    fn a_late_pass_does_not_bring_back_a_forgotten_sync_or_its_series() {
        let (status_store, owner) = board_of_one();
        assert!(scrape(&status_store).contains("name=\"shop\""));
        status_store.forget(&owner);
        status_store.publish(&owner, SyncReport::new(&owner), Duration::ZERO, false);
        assert!(status_store.rows().is_empty() && !scrape(&status_store).contains("shop"));
    }

    #[test]
    fn the_end_of_a_deletion_leaves_the_row_of_a_namesake_alone() {
        let (status_store, owner) = (StatusStore::default(), Owner::sync("espalier", "shop"));
        drop(status_store.register_retiring(&owner, Arc::default()));
        assert!(status_store.rows().is_empty());
        let retiring = status_store.register_retiring(&owner, Arc::default());
        status_store.register(&owner, Arc::default());
        retiring.publish(SyncReport::new(&owner), Duration::ZERO);
        drop(retiring);
        assert!(status_store.row(&owner).unwrap().last_pass().is_none());
    }

    #[test]
    fn a_loop_is_stuck_once_its_heartbeat_has_stopped() {
        let status_store = StatusStore::default();
        status_store.heartbeat();
        assert!(status_store.stuck_for(Instant::now() + STUCK_AFTER / 2).is_none());
        assert!(status_store.stuck_for(Instant::now() + STUCK_AFTER * 2).is_some());
    }
}
