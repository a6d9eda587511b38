//! One owner's scheduler, as a pure state machine: `step` takes an event and the time, and returns effects.

mod health;
mod ledger;
mod messages;
mod passes;
mod repairs;
mod request;
mod source;
#[cfg(test)]
mod tests;

pub use messages::{
    Block, DriftNotice, Effect, Event, Head, Lifecycle, Now, PassEnd, PassEvent, PassOrder, PassStep, Timing,
};
pub use request::{Priority, Request};

use crate::model::ledger::{Controls, Suspension};
use crate::model::{ObjectId, Outcome, Owner, SyncError, Time};
use health::HealthQueue;
use ledger::LedgerFollower;
use repairs::RepairQueue;
use source::Poller;
use std::time::{Duration, Instant};

/// A wait for a time of day is checked this often, since the clock may be set and the machine suspended.
pub const WALL_CLOCK_CHECK: Duration = Duration::from_secs(60);

pub struct Machine {
    owner: Owner,
    timing: Timing,
    /// How long fingerprints are trusted. Absent under `--once`, where nothing follows the first report.
    full_interval: Option<Duration>,
    jitter: fastrand::Rng,
    /// Rises with each new spec.
    generation: u64,
    /// Whether a context has been built from the present spec. A failed reload leaves the earlier one in use.
    has_context: bool,
    needs_reload: bool,

    request: Option<Request>,
    phase: Phase,
    /// Whether the gate may have opened since the queued pass asked it.
    is_gate_outdated: bool,
    /// Numbers the steps of passes, so that an event of a dropped step is ignored.
    step_number: u64,
    last: Option<LastPass>,
    /// Failed passes in a row.
    failures: u32,
    /// Passes in a row that were cut short.
    overtaken: u32,
    retry_at: Option<Instant>,
    full_at: Option<Instant>,
    /// Passes that stand in for watches rest until then.
    rests_until: Option<Instant>,
    /// Whether a suspension or window has kept something from being written, and when it ends.
    was_blocked: bool,
    writable_at: Option<Time>,
    left_objects: Vec<ObjectId>,

    poller: Poller,
    ledger: LedgerFollower,
    repairs: RepairQueue,
    health: HealthQueue,
    effects: Vec<Effect>,
}

enum Phase {
    Idle,
    Loading,
    Queued,
    Running(Running),
    /// `after_run` is false for the report of a pass that could not start.
    Publishing {
        after_run: bool,
        outcome: Outcome,
        may_recover: bool,
    },
    CatchingUp,
    CheckingDeletion,
}

struct Running {
    request: Request,
    began: Instant,
    /// Far past its timeout.
    overdue_at: Instant,
    generation: u64,
    is_full: bool,
    /// The revision that the source gave it.
    offered: Option<String>,
    is_applied: bool,
    /// Drift that a suspension or window left is repaired as soon as the pass waits.
    owes_repairs: bool,
    /// The priority of the strongest cancellation that has been asked for.
    cancelled_by: Priority,
}

pub struct LastPass {
    pub outcome: Outcome,
    /// Why the Syncs that depend on this one must wait.
    pub unready: Option<String>,
    /// Whether it failed for an object that may yet become healthy.
    awaits_health: bool,
}

impl Machine {
    /// The first pass is requested, with an answer of the source from `since` or later. The first `step` starts it.
    pub fn new(owner: Owner, timing: Timing, full_interval: Option<Duration>, since: Instant, seed: u64) -> Self {
        let priority = if full_interval.is_some() { Priority::Routine } else { Priority::Prompt };
        let mut machine = Self {
            owner,
            timing,
            full_interval,
            jitter: fastrand::Rng::with_seed(seed),
            generation: 0,
            has_context: false,
            needs_reload: true,
            request: Some(Request::new(priority).since(since)),
            phase: Phase::Idle,
            is_gate_outdated: false,
            step_number: 0,
            last: None,
            failures: 0,
            overtaken: 0,
            retry_at: None,
            full_at: None,
            rests_until: None,
            was_blocked: false,
            writable_at: None,
            left_objects: Vec::new(),
            poller: Poller::default(),
            ledger: LedgerFollower::default(),
            repairs: RepairQueue::default(),
            health: HealthQueue::default(),
            effects: full_interval.map(|_| Effect::RestartTriggers).into_iter().collect(),
        };
        machine.put_off_full_pass(since);
        machine
    }

    pub fn step(&mut self, event: Event, now: Now) -> Vec<Effect> {
        let terms = self.terms_of_writing();
        self.take(event, now.instant);
        // A repair that is queued for the write lock would otherwise write under the old terms.
        if terms != self.terms_of_writing() {
            self.effects.push(Effect::CancelRepairs);
        }
        if !self.is_finished() {
            self.advance(now);
        }
        std::mem::take(&mut self.effects)
    }

    fn take(&mut self, event: Event, now: Instant) {
        match event {
            Event::Timer => {}
            Event::Reconfigured(timing) => self.reconfigure(timing, now),
            Event::Requested(request) => self.enqueue([request]),
            Event::ReloadRequested(request) => self.enqueue_with_reload(request),
            Event::GateMayHaveOpened => self.ask_gate_again(),
            // The first list is no news to a context that has yet to read the references.
            Event::ReferenceChanged { is_first_list: true } if self.needs_reload => {}
            Event::ReferenceChanged { .. } => self.enqueue_with_reload(Request::new(Priority::Overtake)),
            Event::PollRequested(since) => self.poller.request(since),
            Event::Tick { since, sees_objects, sees_references } => {
                self.poller.request(since);
                // Without watches, only a pass finds changes. A failed pass has its own, slower, retries.
                let is_rested = self.rests_until.is_none_or(|until| until <= now);
                if !sees_objects && is_rested && !self.is_running() && !self.has_failed() {
                    // Starting a waiting pass over at each tick would keep it from ever timing out.
                    self.needs_reload |= !sees_references && !matches!(self.phase, Phase::Loading | Phase::Queued);
                    self.enqueue([Request::new(Priority::Routine).since(since).listing()]);
                }
            }
            Event::Polled { generation, head } if generation == self.generation => {
                // The credentials may have been replaced.
                let has_failed = head.answer.is_err();
                let request = self.poller.polled(head, self.is_running());
                if request.is_some() && self.lifecycle() == Lifecycle::Serving {
                    self.needs_reload |= has_failed;
                    self.enqueue(request);
                }
            }
            Event::Pass(number, event) if number == self.step_number => self.take_pass_event(event, now),
            Event::Polled { .. } | Event::Pass(..) => {}

            Event::LedgerSeen { version, is_deleting } => {
                let request = self.ledger.seen(Some(version), is_deleting);
                self.enqueue(request);
            }
            Event::LedgerGone => {
                let request = self.ledger.seen(None, false);
                self.enqueue(request);
            }
            Event::LedgerRead(root) => {
                let request = self.ledger.read(root, self.is_running(), now);
                self.enqueue(request);
            }
            Event::ControlsLoaded(controls) => _ = self.ledger.controls.get_or_insert(*controls),
            Event::LedgerTracked(read) => self.ledger.own_record = read.map(|it| ledger::record_of(&it.root)),

            Event::ObjectChanged { id, may_have_drifted, is_health_stale, has_left } => {
                self.repairs.queued.extend(may_have_drifted.then(|| id.clone()));
                self.health.stale.extend(is_health_stale.then(|| id.clone()));
                self.left_objects.extend(has_left.then_some(id));
            }
            Event::Drifted(objects) => self.repairs.queued.extend(objects),
            Event::RepairDeferred { objects, tried } => {
                self.repairs.defer(objects, tried, now);
                if !self.timing.is_scheduled {
                    self.poller.request(now);
                }
            }
            Event::RepairEnded { objects, result, block } => {
                let has_failed = self.has_failed();
                let ended = self.repairs.ended(objects, result, now, &mut self.effects);
                // The running pass may have read the ledger before that suspension began.
                if ended.was_blocked && self.note_block(block) {
                    self.enqueue([Request::new(Priority::Interrupt)]);
                }
                // A pass can do more, such as recreate the object, and otherwise shows the failure in the status.
                self.enqueue((ended.failed_again && !has_failed).then(|| Request::new(Priority::Routine)));
                self.enqueue(ended.is_superseded.then(|| Request::new(Priority::Prompt)));
            }

            Event::HealthLoaded => self.health.is_followed = true,
            Event::HealthRead(unread) => self.health.read(unread, now),
            Event::StatusAwaited(objects) => self.health.awaiting_status.extend(objects),
            Event::HealthChanged { unready, is_settled, has_work } => {
                let is_running = self.is_running();
                let Some(last) = &mut self.last else { return };
                last.unready = unready;
                // The rollout came right after all, so the failure need not wait for its retry.
                let has_recovered = is_settled && std::mem::take(&mut last.awaits_health) && !is_running;
                self.enqueue((has_work || has_recovered).then(|| Request::new(Priority::Prompt)));
            }
        }
    }

    fn reconfigure(&mut self, timing: Timing, now: Instant) {
        self.timing = timing;
        self.generation += 1;
        // The old context must repair nothing more: the new spec may suspend, or ignore a field.
        self.has_context = false;
        self.poller.reset();
        self.ledger.restart_if_deleted();
        self.enqueue_with_reload(Request::by_user(now).with_priority(Priority::Interrupt));
        self.effects.push(Effect::RestartTriggers);
    }

    /// Starts whatever is due.
    fn advance(&mut self, now: Now) {
        let request = self.ledger.answer_rival(now.instant);
        self.enqueue(request);
        self.advance_passes(now);
        let now = now.instant;
        if self.has_context {
            self.effects.extend(self.ledger.start_read(self.is_running(), now));
        }
        if self.is_serving() {
            let generation = self.generation;
            self.effects.extend(self.poller.start().map(|since| Effect::Poll { generation, since }));
            self.effects.extend(self.health.start_read(now));
            let has_pass_ahead = self.request.is_some() || self.is_running();
            self.repairs.start(&self.poller, has_pass_ahead, now, &mut self.effects);
        }
    }

    /// When to send `Event::Timer`.
    pub fn next_wake(&self, now: Now) -> Option<Instant> {
        let wall = self.writable_at.map(|at| (at - now.wall).to_std().unwrap_or_default().min(WALL_CLOCK_CHECK));
        let passes = [self.retry_at, self.full_at, wall.map(|left| now.instant + left)];
        let passes = passes.into_iter().filter(|_| matches!(self.phase, Phase::Idle));
        let beside = [self.repairs.next_wake(), self.health.next_wake()].into_iter().filter(|_| self.is_serving());
        let ledger = [self.ledger.answer_at(), self.ledger.read_at().filter(|_| self.has_context)];
        passes.chain(beside).chain(ledger).flatten().min().filter(|_| !self.is_finished())
    }

    fn enqueue(&mut self, requests: impl IntoIterator<Item = Request>) {
        self.request = self.request.into_iter().chain(requests).reduce(Request::merge);
    }

    fn enqueue_with_reload(&mut self, request: Request) {
        self.needs_reload = true;
        self.enqueue([request]);
    }

    /// Returns true if the block is a suspension that no read of the ledger has shown yet.
    fn note_block(&mut self, block: Block) -> bool {
        self.was_blocked = true;
        self.writable_at = block.ends_at.or(self.writable_at);
        self.ledger.note_suspension(block.suspension)
    }

    fn put_off_full_pass(&mut self, now: Instant) {
        let next = self.full_interval.map(|interval| now + interval.mul_f64(1.0 - self.jitter.f64() / 4.0));
        self.full_at = self.full_at.max(next);
    }

    fn terms_of_writing(&self) -> (u64, Lifecycle, Option<Suspension>) {
        (self.generation, self.lifecycle(), self.controls().and_then(|controls| controls.pause.clone()))
    }
}

/// What others may ask.
impl Machine {
    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn has_context(&self) -> bool {
        self.has_context
    }

    pub fn lifecycle(&self) -> Lifecycle {
        self.ledger.lifecycle
    }

    /// Whether there is a context, and `delete` is neither at work nor done.
    pub fn is_serving(&self) -> bool {
        self.has_context && self.lifecycle() == Lifecycle::Serving
    }

    pub fn controls(&self) -> Option<&Controls> {
        self.ledger.controls.as_ref()
    }

    pub fn request(&self) -> Option<Request> {
        self.request
    }

    pub fn is_requested(&self, priority: Priority) -> bool {
        self.request.is_some_and(|request| request.priority >= priority)
    }

    pub fn head(&self) -> Option<&Head> {
        self.poller.head.as_ref()
    }

    /// What the requested pass is told of the source without asking it.
    pub fn known_answer(&self) -> Option<Result<String, SyncError>> {
        self.poller.known_answer(self.request?, self.timing.is_scheduled)
    }

    /// True from the start of a pass until its report is out.
    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running(_) | Phase::Publishing { after_run: true, .. })
    }

    /// Whether the running pass has made all its writes.
    pub fn is_applied(&self) -> bool {
        matches!(self.phase, Phase::Running(Running { is_applied: true, .. }))
    }

    pub fn is_overdue(&self, now: Instant) -> bool {
        matches!(self.phase, Phase::Running(Running { overdue_at, .. }) if overdue_at < now)
    }

    /// Whether the last report stands: no poll or pass is due or under way.
    pub fn is_at_rest(&self) -> bool {
        let is_busy = self.request.is_some() || matches!(self.phase, Phase::Running(_) | Phase::Publishing { .. });
        !is_busy && (self.poller.is_at_rest() || !self.is_serving())
    }

    /// The last pass whose report is out.
    pub fn last(&self) -> Option<&LastPass> {
        self.last.as_ref()
    }

    pub fn has_failed(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.outcome == Outcome::Failed)
    }

    pub fn passes_ended(&self) -> u64 {
        self.ledger.passes
    }

    /// True under `--once`, when the report is out.
    pub fn is_finished(&self) -> bool {
        self.full_interval.is_none() && self.last.is_some()
    }
}
