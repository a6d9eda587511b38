//! The machine against a simulated world, by examples and by seeded random histories. Time is only a number here.

use super::*;
use crate::engine::{ChangeDetection, Drift, RepairOutcome, Unrepaired};
use crate::model::ledger::{Ledger, LedgerRoot};
use crate::model::{Code, Position, SyncReport};
use std::collections::BTreeSet;
use std::sync::Arc;

const TIMING: Timing = Timing { interval: Duration::from_secs(30), is_scheduled: false };
const HOUR: Duration = Duration::from_hours(1);

/// An effect that has begun, with what it read at its start.
struct Work {
    effect: Effect,
    asked: Instant,
    commit: u64,
    suspension: Option<Suspension>,
    is_cancelled: bool,
}

struct World {
    machine: Machine,
    now: Now,
    work: Vec<Work>,
    root: LedgerRoot,
    commit: u64,
    is_failing: bool,
    /// The commit that the cluster has.
    applied: Option<u64>,
    drifted: BTreeSet<ObjectId>,
    /// When each pass began, and how it was to find changes.
    passes: Vec<(Instant, ChangeDetection)>,
    reports: Vec<Outcome>,
}

fn object(number: usize) -> ObjectId {
    ObjectId::new("", "ConfigMap", "shop", &number.to_string())
}

impl World {
    fn new(full_interval: Option<Duration>) -> Self {
        let owner = Owner::sync("ops", "shop");
        let now = Now { instant: Instant::now(), wall: Time::default() };
        let mut world = Self {
            root: Ledger::empty(&owner).root,
            machine: Machine::new(owner, TIMING, full_interval, now.instant, 7),
            now,
            work: Vec::new(),
            commit: 0,
            is_failing: false,
            applied: None,
            drifted: BTreeSet::new(),
            passes: Vec::new(),
            reports: Vec::new(),
        };
        world.send(Event::Timer);
        world
    }

    fn at_rest() -> Self {
        let mut world = Self::new(Some(HOUR));
        world.run_for(Duration::from_secs(1));
        world
    }

    fn send(&mut self, event: Event) {
        for effect in self.machine.step(event, self.now) {
            match &effect {
                Effect::Pass(_, step) => {
                    assert!(!self.work.iter().any(is_run), "a step began beside a running pass");
                    self.work.retain(|work| !matches!(work.effect, Effect::Pass(..)));
                    if let PassStep::Run(order) = step {
                        assert_eq!(self.machine.lifecycle(), Lifecycle::Serving);
                        self.passes.push((self.now.instant, order.detection));
                    }
                }
                Effect::CancelPass { when_idle_for: None } => self.cancel(is_run),
                Effect::CancelRepairs => self.cancel(is_repair),
                Effect::RestartTriggers => self.work.retain(|work| !matches!(work.effect, Effect::Poll { .. })),
                _ => {}
            }
            let suspension = self.root.controls.pause_at(self.now.wall).cloned();
            self.work.push(Work {
                effect,
                asked: self.now.instant,
                commit: self.commit,
                suspension,
                is_cancelled: false,
            });
        }
        let knows_of_suspension =
            self.machine.controls().is_some_and(|it| it.pause.is_some() && *it == self.root.controls);
        if knows_of_suspension && self.root.controls.pause_at(self.now.wall).is_some() {
            let writes =
                |work: &Work| (is_run(work) || is_repair(work)) && work.suspension.is_none() && !work.is_cancelled;
            assert!(!self.work.iter().any(writes), "a write may follow the suspension");
        }
    }

    fn cancel(&mut self, is_chosen: fn(&Work) -> bool) {
        self.work.iter_mut().filter(|work| is_chosen(work)).for_each(|work| work.is_cancelled = true);
    }

    fn finish(&mut self, index: usize) {
        let Work { effect, asked, commit, suspension, is_cancelled } = self.work.remove(index);
        let head = |since| Head { asked, since, answer: Ok(commit.to_string()) };
        let may_write = suspension.is_none();
        let block = Block { ends_at: suspension.as_ref().and_then(|it| it.until), suspension };
        let event = match effect {
            Effect::Poll { generation, since } => Event::Polled { generation, head: head(since) },
            Effect::ReadLedger(_) => Event::LedgerRead(Ok(Some(Arc::new(self.root.clone())))),
            Effect::FindDrift => Event::Drifted(self.drifted.iter().cloned().collect()),
            Effect::ReadHealth(_) => Event::HealthRead(Vec::new()),
            Effect::Repair { objects, .. } if is_cancelled => {
                let result = Ok(RepairOutcome { drifts: Vec::new(), unfinished: objects.iter().cloned().collect() });
                Event::RepairEnded { objects, result, block }
            }
            Effect::Repair { objects, .. } => {
                let drifts: Vec<_> =
                    objects.iter().filter(|id| self.drifted.contains(id)).map(|id| drift(id, may_write)).collect();
                self.drifted.retain(|id| !(may_write && objects.contains(id)));
                Event::RepairEnded { objects, result: Ok(RepairOutcome { drifts, ..RepairOutcome::default() }), block }
            }
            Effect::Pass(number, PassStep::Run(order)) => {
                self.send(Event::Pass(number, PassEvent::Offered(head(order.since))));
                let owner = &self.root.owner;
                let report = match () {
                    () if is_cancelled => SyncReport::failed(owner, SyncError::new(Code::Cancelled, "")),
                    () if !may_write => SyncReport::skipped(owner, "suspended"),
                    () if self.is_failing => SyncReport::failed(owner, SyncError::new(Code::Rejected, "")),
                    () => SyncReport::new(owner),
                };
                if report.outcome == Outcome::Succeeded {
                    self.applied = Some(commit);
                    self.drifted.clear();
                }
                let ledger = Some(Arc::new(Ledger { root: self.root.clone(), entries: Default::default() }));
                let end = PassEnd {
                    report,
                    was_cancelled: is_cancelled,
                    is_unproved: false,
                    awaits_sibling: false,
                    ledger,
                    block,
                };
                Event::Pass(number, PassEvent::Ended(Box::new(end)))
            }
            Effect::Pass(number, step) => {
                let event = self.end_of(step, number);
                Event::Pass(number, event)
            }
            _ => return,
        };
        let is_admitted = matches!(event, Event::Pass(_, PassEvent::Admitted { .. }));
        self.send(event);
        if is_admitted {
            self.send(Event::ControlsLoaded(self.root.controls.clone().into()));
        }
    }

    fn end_of(&mut self, step: PassStep, number: u64) -> PassEvent {
        match step {
            PassStep::Load => {
                self.send(Event::Pass(number, PassEvent::ReadingReferences));
                PassEvent::Loaded(Ok(()))
            }
            PassStep::Queue => PassEvent::Admitted { timeout: HOUR },
            PassStep::Publish { report, .. } => {
                self.reports.push(report.outcome);
                PassEvent::Published { unready: None, is_settled: true }
            }
            PassStep::CheckDeletion => PassEvent::DeletionChecked(Lifecycle::Deleting),
            PassStep::CatchUp | PassStep::Run(_) => PassEvent::CaughtUp,
        }
    }

    /// Lets time pass, with the timers that fall into it. If `works`, all work ends the moment that it begins.
    fn pass_time(&mut self, length: Duration, works: bool) {
        let end = self.now.instant + length;
        for _ in 0..10_000 {
            if works && !self.work.is_empty() {
                self.finish(0);
                continue;
            }
            let wake = self.machine.next_wake(self.now).filter(|at| *at <= end);
            let step = wake.unwrap_or(end).saturating_duration_since(self.now.instant);
            self.now = Now { instant: self.now.instant + step, wall: self.now.wall + step };
            if wake.is_none() {
                return;
            }
            self.send(Event::Timer);
        }
        panic!("the machine never comes to rest");
    }

    fn run_for(&mut self, length: Duration) {
        self.pass_time(length, true);
    }

    fn start_a_pass(&mut self) {
        self.send(Event::Requested(Request::new(Priority::Routine)));
        while !self.work.iter().any(is_run) {
            self.finish(0);
        }
    }

    fn push(&mut self) {
        self.commit += 1;
        self.send(Event::PollRequested(self.now.instant));
    }

    fn edit(&mut self, id: ObjectId) {
        self.drifted.insert(id.clone());
        self.send(Event::ObjectChanged { id, may_have_drifted: true, is_health_stale: true, has_left: false });
    }

    fn control(&mut self, change: impl FnOnce(&mut Controls)) {
        change(&mut self.root.controls);
        self.send(Event::LedgerSeen { version: Arc::default(), is_deleting: self.root.controls.retiring });
    }

    fn suspend(&mut self, length: Option<Duration>) {
        let since = self.now.wall;
        let pause = Suspension { by: String::new(), reason: String::new(), since, until: length.map(|it| since + it) };
        self.control(|controls| controls.pause = Some(pause));
    }
}

fn is_run(work: &Work) -> bool {
    matches!(work.effect, Effect::Pass(_, PassStep::Run(_)))
}

fn is_repair(work: &Work) -> bool {
    matches!(work.effect, Effect::Repair { .. })
}

fn drift(id: &ObjectId, is_repaired: bool) -> Drift {
    let repaired = if is_repaired { Ok(()) } else { Err(Unrepaired::Withheld("suspended".into())) };
    let (api_version, uid, edits) = Default::default();
    Drift { id: id.clone(), api_version, uid, source: Position::default(), was_deleted: false, edits, repaired }
}

#[test]
fn under_once_nothing_follows_the_first_report() {
    let mut world = World::new(None);
    world.is_failing = true;
    world.run_for(HOUR * 2);
    assert!(world.machine.is_finished());
    assert_eq!(world.reports, [Outcome::Failed]);
}

#[test]
fn a_poll_starts_a_pass_only_if_the_source_has_moved() {
    let mut world = World::at_rest();
    world.send(Event::PollRequested(world.now.instant));
    world.run_for(TIMING.interval);
    assert_eq!(world.passes.len(), 1);
    world.push();
    world.run_for(Duration::ZERO);
    assert_eq!((world.passes.len(), world.applied), (2, Some(1)));
}

#[test]
fn requests_during_a_pass_merge_into_one_with_the_most_thorough_detection() {
    let mut world = World::at_rest();
    world.start_a_pass();
    for request in [Request::new(Priority::Routine).listing(), Request::new(Priority::Prompt)] {
        world.send(Event::Requested(request));
    }
    world.run_for(TIMING.interval);
    let detections: Vec<_> = world.passes[1..].iter().map(|(_, detection)| *detection).collect();
    assert_eq!(detections, [ChangeDetection::WatchCache, ChangeDetection::List]);
}

#[test]
fn a_gate_that_opens_at_any_step_of_a_pass_is_asked_once_more() {
    for steps in 0..4 {
        let mut world = World::at_rest();
        world.send(Event::Requested(Request::new(Priority::Routine)));
        assert!(matches!(world.machine.phase, Phase::Queued));
        for _ in 0..steps {
            if let Some(at) = world.work.iter().position(|it| matches!(it.effect, Effect::Pass(..))) {
                world.finish(at);
            }
        }
        world.send(Event::GateMayHaveOpened);
        world.run_for(TIMING.interval);
        assert_eq!(world.passes.len(), 3, "after {steps} steps");
    }
}

#[test]
fn a_newer_commit_ends_a_pass_only_once_that_is_idle() {
    let mut world = World::at_rest();
    world.start_a_pass();
    world.send(Event::Pass(world.machine.step_number, PassEvent::Reused("0".into())));
    world.push();
    world.finish(world.work.len() - 1);
    assert!(matches!(world.work.last().unwrap().effect, Effect::CancelPass { when_idle_for: Some(_) }));
}

#[test]
fn a_failing_pass_is_retried_ever_more_slowly_and_a_full_pass_comes_by_itself() {
    let mut world = World::new(Some(HOUR));
    world.is_failing = true;
    world.run_for(Duration::from_secs(31));
    let gaps: Vec<_> = world.passes.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    assert!(gaps.len() == 5 && gaps.is_sorted(), "{gaps:?}");
    world.is_failing = false;
    world.run_for(HOUR);
    assert_eq!(world.passes.iter().filter(|(_, detection)| *detection == ChangeDetection::DryRun).count(), 1);
}

#[test]
fn drift_waits_for_the_end_of_a_timed_suspension_and_no_longer() {
    let mut world = World::at_rest();
    world.suspend(Some(Duration::from_secs(600)));
    world.edit(object(0));
    world.run_for(Duration::from_secs(599));
    assert_eq!(world.drifted.len(), 1);
    world.run_for(Duration::from_secs(1));
    assert!(world.drifted.is_empty());
}

#[test]
fn a_fight_over_one_object_delays_no_other() {
    let mut world = World::at_rest();
    for _ in 0..6 {
        world.edit(object(0));
        world.run_for(Duration::ZERO);
    }
    world.edit(object(1));
    world.run_for(Duration::ZERO);
    assert_eq!(world.drifted, [object(0)].into());
    world.run_for(Duration::from_secs(1));
    assert!(world.drifted.is_empty());
}

#[test]
fn nothing_is_written_beside_a_deletion_or_after_it_until_the_spec_changes() {
    let mut world = World::at_rest();
    world.control(|controls| controls.retiring = true);
    world.edit(object(0));
    world.run_for(HOUR);
    world.send(Event::LedgerGone);
    world.run_for(HOUR);
    assert_eq!((world.passes.len(), world.drifted.len()), (1, 1));
    world.root.controls.retiring = false;
    world.send(Event::Reconfigured(TIMING));
    world.run_for(Duration::ZERO);
    assert_eq!((world.passes.len(), world.drifted.len()), (2, 0));
}

/// `World::send` checks at every step that no write can follow a known suspension, and that passes never overlap.
#[test]
fn in_any_history_no_trigger_is_lost_and_every_request_ends_in_a_pass() {
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new(Some(HOUR * 24));
        let mut passes_before_request = 0;
        for _ in 0..random.usize(1..120) {
            let now = world.now.instant;
            match random.u8(..24) {
                0 | 1 => world.push(),
                2 | 3 => world.edit(object(random.usize(..3))),
                4 => world.suspend(random.bool().then_some(Duration::from_secs(20))),
                5 => world.control(|controls| controls.pause = None),
                6 => world.is_failing = random.bool(),
                7 => world.send(Event::Reconfigured(TIMING)),
                8 => world.send(Event::Tick { since: now, sees_objects: random.bool(), sees_references: true }),
                9 => {
                    passes_before_request = world.passes.len();
                    let priority = [Priority::Routine, Priority::Prompt, Priority::Overtake][random.usize(..3)];
                    world.send(Event::Requested(Request::new(priority)));
                }
                10..=12 => world.pass_time(Duration::from_millis(random.u64(..5000)), false),
                _ if world.work.is_empty() => {}
                _ => world.finish(random.usize(..world.work.len())),
            }
            world.pass_time(Duration::from_micros(1), false);
        }
        world.is_failing = false;
        world.control(|controls| controls.pause = None);
        world.run_for(Duration::from_secs(120));
        assert_eq!(world.applied, Some(world.commit), "seed {seed}");
        assert!(world.drifted.is_empty() && world.machine.is_at_rest(), "seed {seed}");
        assert!(world.passes.len() > passes_before_request, "seed {seed}");
    }
}

#[test]
fn a_reload_that_is_asked_for_while_a_pass_is_queued_comes_before_that_pass() {
    let mut world = World::at_rest();
    let is_at = |world: &World, is_step: fn(&PassStep) -> bool| {
        world.work.iter().any(|work| matches!(&work.effect, Effect::Pass(_, step) if is_step(step)))
    };
    world.send(Event::Requested(Request::new(Priority::Routine)));
    assert!(is_at(&world, |step| matches!(step, PassStep::Queue)));
    world.send(Event::Tick { since: world.now.instant, sees_objects: false, sees_references: false });
    assert!(is_at(&world, |step| matches!(step, PassStep::Queue)));
    world.send(Event::ReloadRequested(Request::new(Priority::Routine)));
    assert!(is_at(&world, |step| matches!(step, PassStep::Load)));
}
