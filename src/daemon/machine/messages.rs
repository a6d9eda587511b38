//! All that a worker's machine can be told, and all that it can ask for.

use super::request::Request;
use crate::engine::{ChangeDetection, Drift, RepairOutcome};
use crate::model::ledger::{Controls, Ledger, LedgerRoot, Suspension};
use crate::model::{Meta, ObjectId, SyncError, SyncReport, Time};
use std::sync::Arc;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub wall: Time,
}

/// The part of a Sync's spec that decides when it runs.
#[derive(Clone, Copy)]
pub struct Timing {
    pub interval: Duration,
    /// Whether only a schedule, a push or a person brings a new revision.
    pub is_scheduled: bool,
}

pub enum Event {
    /// The moment that `Machine::next_wake` named has come.
    Timer,
    /// The owner has a new spec.
    Reconfigured(Timing),
    Requested(Request),
    /// As `Requested`, and the context is built anew first.
    ReloadRequested(Request),
    /// Something that the gate waits for has changed, so its last answer may no longer stand.
    GateMayHaveOpened,
    /// A Secret or ConfigMap that the spec names has changed, or a watch has listed it for the first time.
    ReferenceChanged {
        is_first_list: bool,
    },
    /// A push or a changed folder asks for an answer of the source from this moment or later.
    PollRequested(Instant),
    /// The interval or the schedule is due.
    Tick {
        since: Instant,
        sees_objects: bool,
        sees_references: bool,
    },
    Polled {
        generation: u64,
        head: Head,
    },
    /// Work that an `Effect::Pass` asked for has come this far. The number is that effect's.
    Pass(u64, PassEvent),

    /// A watch has shown the ledger's root.
    LedgerSeen {
        version: Arc<Meta>,
        is_deleting: bool,
    },
    LedgerGone,
    LedgerRead(Result<Option<Arc<LedgerRoot>>, SyncError>),
    /// The controls that the first reading of the ledger found. They need no second pass.
    ControlsLoaded(Box<Controls>),
    /// The ledger was read before any pass could run.
    LedgerTracked(Option<Arc<Ledger>>),

    /// A watch has shown an object. `has_left` means that it had left the source, and is gone or another Sync's now.
    ObjectChanged {
        id: ObjectId,
        may_have_drifted: bool,
        is_health_stale: bool,
        has_left: bool,
    },
    Drifted(Vec<ObjectId>),
    /// These deleted objects may have made way for a commit. `tried` is the revision of the last pass.
    RepairDeferred {
        objects: Vec<ObjectId>,
        tried: Option<String>,
    },
    RepairEnded {
        objects: Vec<ObjectId>,
        result: Result<RepairOutcome, SyncError>,
        block: Block,
    },

    /// The objects have verdicts now, so that each change is worth a read.
    HealthLoaded,
    /// These objects could not be read.
    HealthRead(Vec<ObjectId>),
    /// These objects have no status yet.
    StatusAwaited(Vec<ObjectId>),
    /// `unready` says why dependants must wait, and `has_work` that a pass has something to record or prune.
    HealthChanged {
        unready: Option<String>,
        is_settled: bool,
        has_work: bool,
    },
}

/// The steps of a pass, in their order.
pub enum PassEvent {
    /// The references are watched, and are about to be read.
    ReadingReferences,
    Loaded(Result<(), SyncError>),
    /// The dependencies are ready or overdue, and the limiter has given a slot. `timeout` is the Sync's.
    Admitted {
        timeout: Duration,
    },
    Offered(Head),
    /// The pass took this revision without asking the source.
    Reused(String),
    /// Every write is done.
    Applied,
    Waiting,
    Ended(Box<PassEnd>),
    Published {
        unready: Option<String>,
        is_settled: bool,
    },
    CaughtUp,
    DeletionChecked(Lifecycle),
}

pub struct PassEnd {
    pub report: SyncReport,
    pub was_cancelled: bool,
    /// The source had moved past the revision that the dependencies were ready for.
    pub is_unproved: bool,
    /// A deletion is held for a Sync that cannot be read. No event says when that Sync can be read again.
    pub awaits_sibling: bool,
    /// The ledger as the pass left it.
    pub ledger: Option<Arc<Ledger>>,
    pub block: Block,
}

/// What may have kept a pass or a repair from writing.
#[derive(Default)]
pub struct Block {
    pub suspension: Option<Suspension>,
    /// When the suspension or the closed window ends.
    pub ends_at: Option<Time>,
}

pub enum Effect {
    /// Takes the next step of a pass. A step that is still under way is dropped, unless it is `Run`.
    Pass(u64, PassStep),
    /// Cancels the running pass: at once, or as soon as it waits or has shown no progress for this long.
    CancelPass {
        when_idle_for: Option<Duration>,
    },
    /// Follows the interval, schedule and folder of the present spec, and drops a poll of the earlier one.
    RestartTriggers,
    Poll {
        generation: u64,
        since: Instant,
    },
    /// Reads the root, from the cache if that has this version.
    ReadLedger(Option<Arc<Meta>>),
    StopWatching,
    /// Requests a pass if the ledger still lists any of these objects, which are gone.
    CheckLeft(Vec<ObjectId>),
    /// Queues the drift that was left to a pass which has failed or waits.
    FindDrift,
    Repair {
        objects: Vec<ObjectId>,
        may_defer: bool,
    },
    CancelRepairs,
    ReportDrift(Vec<DriftNotice>),
    ReportUnchecked {
        objects: Vec<ObjectId>,
        error: SyncError,
    },
    ReadHealth(Vec<ObjectId>),
    AnnounceHealth,
}

pub enum PassStep {
    /// Builds the engine's context.
    Load,
    /// Waits for the dependencies, and then for a slot.
    Queue,
    Run(PassOrder),
    /// The report is for the spec of this `generation`.
    Publish {
        report: Box<SyncReport>,
        took: Duration,
        generation: u64,
    },
    /// Finds drift and health without a pass, after one that did not reach the objects.
    CatchUp,
    /// Asks the ledger how far `delete` has come, since the watch may be broken or refused.
    CheckDeletion,
}

pub struct PassOrder {
    pub since: Instant,
    pub detection: ChangeDetection,
    /// The source's answer, if the pass is not to ask again.
    pub known: Option<Result<String, SyncError>>,
}

/// One answer of the source.
#[derive(Clone)]
pub struct Head {
    pub asked: Instant,
    /// The answer is at least this fresh.
    pub since: Instant,
    pub answer: Result<String, SyncError>,
}

pub struct DriftNotice {
    pub drift: Drift,
    /// False if the same was reported last time.
    pub is_news: bool,
    /// How long the next repair of the object is put off.
    pub pause: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lifecycle {
    #[default]
    Serving,
    Deleting,
    /// `delete` has finished. Only a new spec ends this.
    Deleted,
}
