//! Passes, one at a time: when the next is due, what it waits for, and what cuts it short.

use super::{
    Effect, LastPass, Lifecycle, Machine, Now, PassEnd, PassEvent, PassOrder, PassStep, Phase, Priority, Request,
    Running,
};
use crate::daemon::backoff;
use crate::daemon::limiter::STALL;
use crate::engine::ChangeDetection;
use crate::model::{Code, Outcome, SyncReport};
use std::time::{Duration, Instant};

/// What a pass may need beyond its timeout, to finish and record the writes in hand.
const OVERTIME: Duration = Duration::from_secs(600);
/// Passes that stand in for watches rest at least this many times as long as they work.
const REST_FACTOR: u32 = 4;
/// After a dependency was overdue, the wait for it goes on almost at once.
const DEPENDENCY_RETRY: Duration = Duration::from_millis(500);

impl Machine {
    pub(super) fn advance_passes(&mut self, now: Now) {
        let is_dropped = match &self.phase {
            // It would use up the request, and run with the old context.
            Phase::Queued if self.needs_reload => true,
            Phase::Loading | Phase::Queued | Phase::CheckingDeletion => self.is_requested(Priority::Overtake),
            Phase::CatchingUp => self.is_requested(Priority::Prompt),
            _ => false,
        };
        if is_dropped {
            self.needs_reload |= matches!(self.phase, Phase::Loading);
            self.phase = Phase::Idle;
        }
        if matches!(self.phase, Phase::Idle) {
            self.take_timers(now);
            self.start_pass(now.instant);
        }
        self.cancel_if_overtaken();
    }

    fn take_timers(&mut self, now: Now) {
        if self.request.is_some() {
            return;
        }
        if !self.left_objects.is_empty() {
            self.effects.push(Effect::CheckLeft(std::mem::take(&mut self.left_objects)));
        }
        if self.writable_at.take_if(|at| *at <= now.wall).is_some() {
            self.enqueue([Request::new(Priority::Prompt)]);
        }
        if self.retry_at.take_if(|at| *at <= now.instant).is_some() {
            self.enqueue_with_reload(Request::new(Priority::Routine).listing());
        }
        if self.full_at.is_some_and(|at| at <= now.instant) {
            self.enqueue_with_reload(Request::new(Priority::Routine));
        }
    }

    fn start_pass(&mut self, now: Instant) {
        let Some(request) = &mut self.request else { return };
        // No pass is running, so the request has nothing left to interrupt.
        request.priority = request.priority.min(Priority::Prompt);
        self.is_gate_outdated = false;
        if self.lifecycle() != Lifecycle::Serving {
            // A pass beside `delete` might find the ledger gone, and create everything anew.
            self.request = None;
            self.put_off_full_pass(now);
            self.enter(Phase::CheckingDeletion, PassStep::CheckDeletion);
        } else if self.needs_reload || !self.has_context {
            self.enter(Phase::Loading, PassStep::Load);
        } else {
            self.enter(Phase::Queued, PassStep::Queue);
        }
    }

    fn enter(&mut self, phase: Phase, step: PassStep) {
        self.phase = phase;
        self.step_number += 1;
        self.effects.push(Effect::Pass(self.step_number, step));
    }

    fn cancel_if_overtaken(&mut self) {
        let Phase::Running(running) = &mut self.phase else { return };
        let newest = self.poller.head.as_ref().and_then(|head| head.answer.as_ref().ok());
        let is_outdated = running.offered.as_ref().zip(newest).is_some_and(|(offered, newest)| offered != newest);
        let priority = self.request.map(|request| request.priority).max(is_outdated.then_some(Priority::Overtake));
        if let Some(priority) = priority.filter(|priority| *priority > running.cancelled_by) {
            running.cancelled_by = priority;
            // A long preflight shows no progress either, and a stream of commits must not starve it.
            let when_idle_for = (priority == Priority::Overtake).then(|| backoff::doubled(STALL, self.overtaken));
            self.effects.push(Effect::CancelPass { when_idle_for });
        }
    }

    pub(super) fn take_pass_event(&mut self, event: PassEvent, now: Instant) {
        match (event, &mut self.phase) {
            (PassEvent::ReadingReferences, Phase::Loading) => self.needs_reload = false,
            (PassEvent::Loaded(Ok(())), Phase::Loading) => {
                self.has_context = true;
                self.enter(Phase::Queued, PassStep::Queue);
            }
            (PassEvent::Loaded(Err(error)), Phase::Loading) => {
                self.needs_reload = true;
                self.request = None;
                self.put_off_full_pass(now);
                self.publish(SyncReport::failed(&self.owner, error), None, false, now);
            }
            (PassEvent::Admitted { timeout }, Phase::Queued) => self.run(timeout, now),
            (PassEvent::Offered(head), Phase::Running(running)) if running.generation == self.generation => {
                running.offered = head.answer.clone().ok();
                let request = self.poller.offered(head);
                self.enqueue(request);
            }
            (PassEvent::Reused(revision), Phase::Running(running)) => running.offered = Some(revision),
            (PassEvent::Applied, Phase::Running(running)) => running.is_applied = true,
            (PassEvent::Waiting, Phase::Running(running)) => {
                self.health.is_followed = true;
                self.effects.extend(std::mem::take(&mut running.owes_repairs).then_some(Effect::FindDrift));
            }
            (PassEvent::Ended(end), Phase::Running(_)) => self.end(*end, now),
            (
                PassEvent::Published { unready, is_settled },
                &mut Phase::Publishing { after_run, outcome, may_recover },
            ) => {
                self.last = Some(LastPass { outcome, unready, awaits_health: may_recover && !is_settled });
                self.health.is_followed = true;
                self.effects.extend((outcome == Outcome::Failed).then_some(Effect::FindDrift));
                self.phase = Phase::Idle;
                if after_run {
                    self.after_run(outcome);
                }
            }
            (PassEvent::CaughtUp, Phase::CatchingUp) => self.phase = Phase::Idle,
            (PassEvent::DeletionChecked(found), Phase::CheckingDeletion) => self.end_deletion_check(found, now),
            _ => {}
        }
    }

    fn run(&mut self, timeout: Duration, now: Instant) {
        let known = self.known_answer();
        let Some(request) = self.request.take() else { return };
        let is_full = self.full_at.is_some_and(|at| at <= now);
        self.writable_at = None;
        let running = Running {
            request,
            began: now,
            overdue_at: now + timeout * 2 + OVERTIME,
            generation: self.generation,
            is_full,
            offered: None,
            is_applied: false,
            owes_repairs: std::mem::take(&mut self.was_blocked),
            cancelled_by: Priority::Prompt,
        };
        let detection = if is_full { ChangeDetection::DryRun } else { request.detection };
        let order = PassOrder { since: request.since.unwrap_or(now), detection, known };
        self.enter(Phase::Running(running), PassStep::Run(order));
        if std::mem::take(&mut self.is_gate_outdated) {
            self.ask_gate_again();
        }
    }

    pub(super) fn ask_gate_again(&mut self) {
        // A queued pass takes up every request, and would answer this one with what the gate said before.
        if matches!(self.phase, Phase::Queued) {
            self.is_gate_outdated = true;
            return;
        }
        // The source has been polled meanwhile, so it need not be asked.
        let since = self.head().map(|head| head.since);
        self.enqueue([Request { since, ..Request::new(Priority::Routine) }]);
    }

    fn end(&mut self, end: PassEnd, now: Instant) {
        let Phase::Running(running) = std::mem::replace(&mut self.phase, Phase::Idle) else { return };
        let took = now.saturating_duration_since(running.began);
        let outcome = end.report.outcome;
        self.rests_until = Some(now + took * REST_FACTOR);
        self.ledger.note_own_record(end.ledger.as_ref().map(|it| &it.root));
        if running.is_full && !end.was_cancelled {
            self.put_off_full_pass(now);
        }
        if outcome == Outcome::Skipped {
            self.note_block(end.block);
        }
        let again = running.request.with_priority(Priority::Prompt);
        if end.is_unproved {
            self.enqueue([again.since(running.began)]);
        } else if end.was_cancelled && outcome == Outcome::Failed && self.full_interval.is_some() {
            self.overtaken += 1;
            self.enqueue([again]);
        } else {
            self.overtaken = 0;
            if running.generation == self.generation {
                return self.publish(end.report, Some(took), end.awaits_sibling, now);
            }
        }
        self.after_run(outcome);
    }

    /// `took` is absent for a pass that could not start.
    fn publish(&mut self, report: SyncReport, took: Option<Duration>, awaits_sibling: bool, now: Instant) {
        // A rollback stands until the manifests change.
        let is_retried = report.outcome == Outcome::Failed && !report.has_error(Code::RolledBack)
            || report.outcome == Outcome::Held && awaits_sibling;
        self.failures = if is_retried { self.failures.saturating_add(1) } else { 0 };
        let pause = match report.has_error(Code::Dependency) {
            true => DEPENDENCY_RETRY,
            false => backoff::retry_after(self.failures, self.timing.interval, self.jitter.f64()),
        };
        self.retry_at = is_retried.then(|| now + pause);
        let may_recover = report.has_error(Code::Unhealthy) || report.has_error(Code::Timeout);
        let phase = Phase::Publishing { after_run: took.is_some(), outcome: report.outcome, may_recover };
        self.enter(
            phase,
            PassStep::Publish { report: Box::new(report), took: took.unwrap_or_default(), generation: self.generation },
        );
    }

    fn after_run(&mut self, outcome: Outcome) {
        self.ledger.passes += 1;
        if !outcome.is_applied() && !self.is_requested(Priority::Prompt) && self.full_interval.is_some() {
            self.enter(Phase::CatchingUp, PassStep::CatchUp);
        }
    }

    fn end_deletion_check(&mut self, found: Lifecycle, now: Instant) {
        self.phase = Phase::Idle;
        if self.lifecycle() == Lifecycle::Deleting {
            self.ledger.lifecycle = found;
        }
        let message = match self.lifecycle() {
            Lifecycle::Serving => return self.enqueue_with_reload(Request::by_user(now)),
            Lifecycle::Deleting => "it is being deleted",
            Lifecycle::Deleted => {
                self.effects.push(Effect::StopWatching);
                "it was deleted, and stays stopped until its config changes or the agent restarts"
            }
        };
        self.publish(SyncReport::skipped(&self.owner, message), None, false, now);
    }
}
