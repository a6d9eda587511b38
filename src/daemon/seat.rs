//! One owner's place in the fleet: the state that its loops share, and the cues that wake them.

use super::coverage::Coverage;
use super::manager::Shared;
use super::{Adapter, SyncEvent, Triggers, controls, passes, polls, repairs, verdicts};
use crate::engine::{ChangeDetection, ObjectCache, SyncContext};
use crate::model::ledger::{Controls, LedgerRoot};
use crate::model::{Code, Meta, ObjectId, Outcome, Owner, SyncError, Time};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub struct Seat {
    pub shared: Arc<Shared>,
    pub owner: Owner,
    pub label: String,
    pub cache: Arc<ObjectCache>,
    pub coverage: Mutex<Coverage>,
    pub stop: CancellationToken,
    /// Cancelled once every loop has ended.
    pub ended: CancellationToken,
    state: watch::Sender<State>,
}

pub struct State {
    pub adapter: Arc<dyn Adapter>,
    pub triggers: Arc<Triggers>,
    /// Rises when the door is replaced, so that work begun for the old one can be told apart.
    pub generation: u64,
    /// The newest that the door could build.
    pub ctx: Option<Arc<SyncContext>>,
    /// Whether the next pass needs a new job.
    pub is_stale: bool,
    pub due: Option<Due>,
    /// Present until the report of the pass is out.
    pub running: Option<Running>,
    /// A poll that is asked for, and how fresh its answer must be.
    pub look: Option<Instant>,
    pub is_looking: bool,
    pub head: Option<Head>,
    pub last: Option<Last>,
    /// Unset while the first pass may be about to read every object, which takes it far fewer requests.
    pub follows_health: bool,
    pub record: Record,
    /// Objects that may have drifted.
    pub suspects: BTreeSet<ObjectId>,
    /// Objects whose health may have changed.
    pub unjudged: BTreeSet<ObjectId>,
    /// Objects that have no status yet.
    pub awaiting: BTreeSet<ObjectId>,
    /// Objects that were on their way out and are now gone.
    pub departed: Vec<ObjectId>,
    /// When a pause or a window last kept something from being written.
    pub withheld_at: Option<Time>,
}

/// A pass that is to run.
#[derive(Clone, Copy)]
pub struct Due {
    /// How fresh its look at the source must be, if that is what it is about.
    pub since: Option<Instant>,
    /// The most that it may trust.
    pub detection: ChangeDetection,
    pub haste: Haste,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Haste {
    /// Nobody is waiting for it.
    Routine,
    /// It goes before routine passes.
    Prompt,
    /// It also ends a pass that waits or has stalled.
    Overtake,
    /// It ends any pass.
    Interrupt,
}

pub struct Running {
    /// The revision that the source offered it.
    pub offered: Option<String>,
    /// Far past its timeout.
    pub overdue_at: Instant,
}

/// The source's newest answer.
pub struct Head {
    pub asked: Instant,
    /// The answer is at least this fresh.
    pub since: Instant,
    pub answer: Result<String, SyncError>,
}

/// How the last pass ended.
pub struct Last {
    pub outcome: Outcome,
    /// Whether it failed for an object that may yet become healthy.
    pub awaits_health: bool,
    /// Why the Syncs that depend on this one must wait.
    pub unready: Option<String>,
}

/// What is known of the ledger.
#[derive(Default)]
pub struct Record {
    /// What the watch last saw of the root, until that has been examined.
    pub sighting: Option<Sighting>,
    /// Those that the passes so far have been cued for.
    pub controls: Option<Controls>,
    /// The root as the last pass left it.
    pub left: Option<Arc<LedgerRoot>>,
    /// Counts the passes that have ended.
    pub passes: u64,
    pub life: Life,
}

#[derive(Clone)]
pub enum Sighting {
    Absent,
    Present(Arc<Meta>),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Life {
    #[default]
    Serving,
    Retiring,
    /// `delete` has finished. Only a new door ends this.
    Retired,
}

impl Due {
    pub fn new(haste: Haste) -> Self {
        Self { since: None, detection: ChangeDetection::WatchCache, haste }
    }

    pub fn routine() -> Self {
        Self::new(Haste::Routine)
    }

    /// Someone who asks for a pass may doubt the watches.
    pub fn asked_for() -> Self {
        Self::new(Haste::Overtake).looking(Instant::now()).trusting(ChangeDetection::List)
    }

    pub fn looking(self, since: Instant) -> Self {
        Self { since: Some(since), ..self }
    }

    pub fn trusting(self, detection: ChangeDetection) -> Self {
        Self { detection, ..self }
    }

    fn and(self, other: Self) -> Self {
        let detection = match (self.detection, other.detection) {
            (ChangeDetection::DryRun, _) | (_, ChangeDetection::WatchCache) => self.detection,
            _ => other.detection,
        };
        Self { since: self.since.max(other.since), detection, haste: self.haste.max(other.haste) }
    }
}

impl State {
    /// Cues that come before the pass starts make one pass.
    pub fn want(&mut self, due: Due) {
        self.due = Some(self.due.map_or(due, |earlier| earlier.and(due)));
    }

    pub fn is_due(&self, haste: Haste) -> bool {
        self.due.is_some_and(|due| due.haste >= haste)
    }

    pub fn has_failed(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.outcome == Outcome::Failed)
    }

    /// The job, unless `delete` is at work or done.
    pub fn serving_job(&self) -> Option<Arc<SyncContext>> {
        self.ctx.clone().filter(|_| self.record.life == Life::Serving)
    }
}

impl Seat {
    pub fn start(shared: Arc<Shared>, owner: Owner, adapter: Arc<dyn Adapter>, stop: CancellationToken) -> Arc<Self> {
        let state = State {
            triggers: Arc::new(adapter.triggers()),
            adapter,
            generation: 0,
            ctx: None,
            is_stale: true,
            // Owners that start together share one answer of their repository.
            due: Some(Due::routine().looking(Instant::now())),
            running: None,
            look: None,
            is_looking: false,
            head: None,
            last: None,
            follows_health: false,
            record: Record::default(),
            suspects: BTreeSet::new(),
            unjudged: BTreeSet::new(),
            awaiting: BTreeSet::new(),
            departed: Vec::new(),
            withheld_at: None,
        };
        let cache = Arc::<ObjectCache>::default();
        shared.status_store.register(&owner, cache.clone());
        let (label, ended, state) = (owner.label(), CancellationToken::new(), watch::Sender::new(state));
        let seat = Arc::new(Self { shared, owner, label, cache, coverage: Mutex::default(), stop, ended, state });
        tokio::spawn(seat.clone().serve());
        seat
    }

    /// The two loops that write end by themselves, once the write in hand is done.
    async fn serve(self: Arc<Self>) {
        let _ending = self.ended.clone().drop_guard();
        let readers =
            async { tokio::join!(polls::run(&self), controls::run(&self), verdicts::run(&self), self.follow_scopes()) };
        tokio::join!(passes::run(&self), repairs::run(&self), self.stop.run_until_cancelled(readers));
        self.stop_watching();
    }

    pub fn replace(&self, adapter: Arc<dyn Adapter>) {
        let triggers = Arc::new(adapter.triggers());
        self.update(|state| {
            (state.adapter, state.triggers, state.generation) = (adapter, triggers, state.generation + 1);
            // The old job must repair nothing more: the new door may suspend, or ignore a field.
            (state.ctx, state.is_stale, state.head) = (None, true, None);
            if state.record.life == Life::Retired {
                state.record = Record { passes: state.record.passes, ..Record::default() };
            }
            state.want(Due { haste: Haste::Interrupt, ..Due::asked_for() });
        });
    }

    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.borrow())
    }

    /// Wakes every loop, to see whether the change concerns it.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut result = None;
        self.state.send_modify(|state| result = Some(change(state)));
        result.unwrap_or_else(|| unreachable!("send_modify always calls back"))
    }

    /// Waits until `find` finds something in the state.
    pub async fn until_some<T>(&self, mut find: impl FnMut(&State) -> Option<T>) -> T {
        let mut changes = self.state.subscribe();
        loop {
            if let Some(found) = find(&changes.borrow_and_update()) {
                return found;
            }
            // The sender is this seat's own, so it cannot be gone.
            let _ = changes.changed().await;
        }
    }

    pub async fn until(&self, mut holds: impl FnMut(&State) -> bool) {
        self.until_some(|state| holds(state).then_some(())).await;
    }

    pub fn triggers(&self) -> Arc<Triggers> {
        self.read(|state| state.triggers.clone())
    }

    pub fn want(&self, due: Due) {
        self.update(|state| state.want(due));
    }

    /// Asks for a pass with a new job.
    pub fn renew(&self, due: Due) {
        self.update(|state| {
            state.is_stale = true;
            state.want(due);
        });
    }

    /// Asks for a poll whose answer is no older than `since`.
    pub fn look(&self, since: Instant) {
        self.update(|state| state.look = state.look.max(Some(since)));
    }

    pub fn tell(&self, news: SyncEvent<'_>) {
        let adapter = self.read(|state| state.adapter.clone());
        if !self.stop.is_cancelled() {
            adapter.tell(news);
        }
    }

    pub fn is_stuck(&self, now: Instant) -> bool {
        let has_died = self.ended.is_cancelled() && !self.stop.is_cancelled();
        has_died || self.read(|state| state.running.as_ref().is_some_and(|running| running.overdue_at < now))
    }
}

/// Runs `work` as a task of its own: it holds up no other loop, and a panic in it ends nothing else.
pub async fn apart<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<T, SyncError> {
    let fault =
        |_| SyncError::new(Code::Other, "espalier hit an internal error, which is in its log; please report it");
    tokio::spawn(work).await.map_err(fault)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cues_that_merge_keep_the_least_trust_and_the_most_haste() {
        let order = [ChangeDetection::DryRun, ChangeDetection::List, ChangeDetection::WatchCache];
        for (a, b) in (0..3).flat_map(|a| (0..3).map(move |b| (a, b))) {
            let merged = Due::new(Haste::Overtake).trusting(order[a]).and(Due::routine().trusting(order[b]));
            assert!(merged.detection == order[a.min(b)] && merged.haste == Haste::Overtake);
        }
    }
}
