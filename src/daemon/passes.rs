//! One owner's passes, one at a time: when the next is due, what it waits for, and what may cut it short.

use super::backoff::{self, sleep_until};
use super::gate::{STALL, Turn};
use super::pass_logger::PassLogger;
use super::polls::{Lookout, sleep_until_time};
use super::seat::{Due, Haste, Head, Last, Life, Running, Seat, State, apart};
use super::{SyncEvent, dependencies};
use crate::cluster::locked;
use crate::engine::{self, ChangeDetection, Options, Progress, SyncContext};
use crate::model::schedule::Windows;
use crate::model::{Code, Outcome, SyncError, SyncReport, Time};
use crate::plan::dependency;
use chrono::Utc;
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};
use tokio_util::sync::CancellationToken;

const JOB_TIME: Duration = Duration::from_secs(120);
/// What a pass may need beyond its timeout, to finish and record the writes in hand.
const OVERTIME: Duration = Duration::from_secs(600);

struct Passes<'a> {
    seat: &'a Arc<Seat>,
    pass_logger: PassLogger,
    failures: u32,
    /// Passes in a row that were cut short.
    overtaken: u32,
    retry_at: Option<Instant>,
    full_at: Instant,
}

/// All that a pass needs in order to start.
struct Start {
    ctx: Arc<SyncContext>,
    generation: u64,
    /// A dependency that is overdue. The pass only records that.
    obstacle: Option<SyncError>,
    /// The revision that the dependencies are ready for.
    proved: Option<String>,
    turn: Arc<Turn>,
}

pub async fn run(seat: &Arc<Seat>) {
    let (pass_logger, full_at) = (PassLogger::default(), next_full_pass(seat));
    let mut passes = Passes { seat, pass_logger, failures: 0, overtaken: 0, retry_at: None, full_at };
    while seat.stop.run_until_cancelled(passes.until_due()).await.is_some() {
        // Boxed, so that an idle owner does not carry the room for it.
        Box::pin(passes.take_turn()).await;
    }
}

fn next_full_pass(seat: &Seat) -> Instant {
    Instant::now() + seat.shared.full_interval.mul_f64(1.0 - fastrand::f64() / 4.0)
}

impl Passes<'_> {
    async fn until_due(&mut self) {
        let seat = self.seat;
        while seat.read(|state| state.due.is_none()) {
            let withheld_at = seat.read(|state| state.withheld_at);
            let reopening = async {
                match withheld_at.and_then(|time| reopens_at(seat, time)) {
                    Some(time) => sleep_until_time(time).await,
                    None => std::future::pending().await,
                }
            };
            let is_news =
                |state: &State| state.due.is_some() || !state.departed.is_empty() || state.withheld_at != withheld_at;
            tokio::select! {
                () = seat.until(is_news) => {
                    // What the pass itself saw go has left the ledger.
                    let departed = seat.update(|state| std::mem::take(&mut state.departed));
                    if departed.iter().any(|id| seat.role_of(id).is_some()) {
                        seat.want(Due::new(Haste::Prompt));
                    }
                }
                () = reopening => seat.want(Due::new(Haste::Prompt)),
                () = sleep_until(self.retry_at) => seat.renew(Due::routine().trusting(ChangeDetection::List)),
                () = sleep_until(Some(self.full_at)) => seat.renew(Due::routine()),
            }
        }
    }

    async fn take_turn(&mut self) {
        let seat = self.seat;
        let (generation, life) = seat.update(|state| {
            // The pass that had to end has ended.
            state.due.iter_mut().for_each(|due| due.haste = due.haste.min(Haste::Prompt));
            (state.generation, state.record.life)
        });
        if life != Life::Serving {
            seat.stop.run_until_cancelled(self.stand_aside(generation)).await;
            return;
        }
        let prepared = tokio::select! {
            biased;
            () = seat.stop.cancelled() => return,
            () = seat.until(|state| state.is_due(Haste::Overtake)) => return,
            prepared = self.prepare(generation) => prepared,
        };
        match prepared {
            Ok(start) => self.pass(start).await,
            Err(problem) => {
                if seat.update(|state| (!state.is_due(Haste::Overtake)).then(|| state.due.take())).is_some() {
                    self.full_at = self.full_at.max(next_full_pass(seat));
                    self.conclude(SyncReport::failed(&seat.owner, problem), Duration::ZERO, generation);
                }
            }
        }
    }

    async fn prepare(&self, generation: u64) -> Result<Start, SyncError> {
        let seat = self.seat;
        let ctx = match seat.read(|state| state.ctx.clone().filter(|_| !state.is_stale)) {
            Some(ctx) => ctx,
            None => renew_job(seat, generation).await?,
        };
        let waited = dependencies::wait(seat, &ctx).await;
        let (obstacle, proved) = (waited.clone().err(), waited.ok().flatten());
        let turn = seat.shared.gates.enter(&ctx.target, seat.until(|state| state.is_due(Haste::Prompt))).await;
        Ok(Start { ctx, generation, obstacle, proved, turn })
    }

    async fn pass(&mut self, Start { ctx, generation, obstacle, proved, turn }: Start) {
        let seat = self.seat;
        let (began, began_at) = (Instant::now(), Utc::now());
        let overdue_at = began + ctx.policy.timeout * 2 + OVERTIME;
        let taken = seat.update(|state| {
            let due = state.due.take_if(|due| due.haste < Haste::Overtake)?;
            state.running = Some(Running { offered: None, overdue_at });
            Some((due, known_answer(state, due), state.withheld_at.take().is_some()))
        });
        let Some((due, known, was_withheld)) = taken else { return };
        let is_full = self.full_at <= began;
        let detection = match due.detection {
            _ if is_full => ChangeDetection::DryRun,
            ChangeDetection::WatchCache => seat.detection(),
            less => less,
        };
        let since = due.since.unwrap_or(began);
        let known = known.map(|answer| (since, answer));
        let (cancel, manifests) = (seat.stop.child_token(), ctx.manifests.clone());
        let ctx = SyncContext {
            manifests: Arc::new(Lookout { seat: seat.clone(), generation, turn: turn.clone(), manifests, known }),
            options: Options {
                detection,
                asked_since: Some(since),
                proved: proved.clone(),
                obstacle,
                records_health: true,
                ..Options::default()
            },
            cancel: cancel.clone(),
            progress: Some(listener(seat.clone(), &ctx, turn.clone(), was_withheld)),
            ..SyncContext::clone(&ctx)
        };
        let report = tokio::select! {
            biased;
            report = apart(async move { engine::sync(&ctx).await }) => report,
            () = self.supervise(&turn, &cancel) => return,
        };
        turn.leave();
        super::heap::note_pass();
        let report = report.unwrap_or_else(|fault| SyncReport::failed(&seat.owner, fault));
        if is_full && !cancel.is_cancelled() {
            self.full_at = next_full_pass(seat);
        }
        let has_looked = matches!(report.outcome, Outcome::Succeeded | Outcome::Held);
        seat.passed(has_looked, began.elapsed());
        seat.note_controls();
        if report.outcome == Outcome::Skipped {
            seat.update(|state| state.withheld_at = Some(began_at));
        }
        if proved.is_some_and(|proved| report.is_past(&proved)) {
            seat.want(Due { haste: Haste::Prompt, ..due }.looking(began));
        } else if cancel.is_cancelled() && report.outcome == Outcome::Failed {
            self.overtaken += 1;
            seat.want(Due { haste: Haste::Prompt, ..due });
        } else {
            self.overtaken = 0;
            self.conclude(report, began.elapsed(), generation);
        }
        let left = seat.root();
        seat.update(|state| {
            if left.as_ref().is_some_and(|root| root.controls.retiring) && state.record.life == Life::Serving {
                state.record.life = Life::Retiring;
            }
            (state.running, state.record.left, state.record.passes) = (None, left, state.record.passes + 1);
        });
        if !has_looked {
            let next = seat.until(|state| state.is_due(Haste::Prompt));
            seat.stop.run_until_cancelled(futures::future::select(Box::pin(seat.catch_up()), Box::pin(next))).await;
        }
    }

    /// Never returns.
    async fn supervise(&self, turn: &Turn, cancel: &CancellationToken) {
        let overtaken = async {
            self.seat.until(|state| state.is_due(Haste::Overtake) || has_newer_revision(state)).await;
            // A long preflight shows no progress either, and a stream of commits must not starve it.
            turn.idle(backoff::doubled(STALL, self.overtaken)).await;
        };
        let cut_short = async {
            tokio::select! {
                () = self.seat.until(|state| state.is_due(Haste::Interrupt)) => {}
                () = overtaken => {}
            }
            cancel.cancel();
        };
        tokio::join!(turn.give_way(), cut_short);
    }

    fn conclude(&mut self, mut report: SyncReport, took: Duration, generation: u64) {
        let seat = self.seat;
        if seat.stop.is_cancelled() || seat.read(|state| state.generation != generation) {
            return;
        }
        let has = |code| report.errors.iter().any(|error| error.code == code);
        // A rollback stands until the manifests change.
        let is_worth_retrying = report.outcome == Outcome::Failed && !has(Code::RolledBack)
            || report.outcome == Outcome::Held && seat.awaits_a_sibling();
        self.failures = if is_worth_retrying { self.failures.saturating_add(1) } else { 0 };
        let pause = match has(Code::Dependency) {
            // The wait goes on.
            true => Duration::from_millis(500),
            false => backoff::retry_after(self.failures, seat.triggers().interval, fastrand::f64()),
        };
        self.retry_at = is_worth_retrying.then(|| Instant::now() + pause);
        let is_observing = seat.read(|state| state.ctx.as_ref().is_some_and(|ctx| ctx.policy.observe));
        report.context = seat.read(|state| state.ctx.as_ref().and_then(|ctx| ctx.home.context()));
        self.pass_logger.write(&seat.owner, &report, took, is_observing);
        let last = Last {
            outcome: report.outcome,
            awaits_health: (has(Code::Unhealthy) || has(Code::Timeout)) && !report.health().is_settled(),
            unready: None,
        };
        seat.shared.status_store.publish(&seat.owner, report, took, is_observing);
        // Read back, for the verdicts that have changed since the pass judged them.
        let Some(report) = seat.report() else { return };
        let (unready, awaiting) = (dependency::lacks_health(&report), seat.cache.awaiting_status());
        seat.update(|state| (state.last, state.follows_health) = (Some(Last { unready, ..last }), true));
        if report.outcome == Outcome::Failed {
            seat.take_up_drift();
        }
        seat.expect_status(awaiting);
        seat.tell(SyncEvent::Passed(&report));
    }

    /// No pass runs beside `delete`: the ledger might be gone by the time that it is read, and all would be made anew.
    async fn stand_aside(&mut self, generation: u64) {
        let seat = self.seat;
        seat.update(|state| state.due = None);
        self.full_at = next_full_pass(seat);
        let message = match seat.check_retirement().await {
            Life::Serving => return seat.renew(Due::asked_for()),
            Life::Retiring => "it is being deleted",
            Life::Retired => "it was deleted, and stays stopped until its config changes or the agent restarts",
        };
        let report = SyncReport { outcome: Outcome::Skipped, message: message.into(), ..SyncReport::new(&seat.owner) };
        self.conclude(report, Duration::ZERO, generation);
    }
}

/// If it fails, repairs go on with the job before.
async fn renew_job(seat: &Arc<Seat>, generation: u64) -> Result<Arc<SyncContext>, SyncError> {
    seat.watch_references().await;
    let adapter = seat.update(|state| {
        state.is_stale = false;
        state.adapter.clone()
    });
    let mut unfinished = Unfinished(Some(seat));
    let too_slow = |_| {
        let message = format!("no answer in {} s while connecting and reading the references", JOB_TIME.as_secs());
        SyncError::new(Code::Timeout, message)
    };
    let ctx = Arc::new(tokio::time::timeout(JOB_TIME, adapter.context(seat.cache.clone())).await.map_err(too_slow)??);
    unfinished.0 = None;
    seat.watch_for(&ctx);
    seat.update(|state| {
        if state.generation == generation {
            state.ctx = Some(ctx.clone());
        }
    });
    Ok(ctx)
}

/// Marks the job as stale again if no new one comes of an attempt.
struct Unfinished<'a>(Option<&'a Seat>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|seat| seat.update(|state| state.is_stale = true));
    }
}

/// What the pass is told of the source without a look.
pub fn known_answer(state: &State, due: Due) -> Option<Result<String, SyncError>> {
    let Head { since, answer, .. } = state.head.as_ref()?;
    let stands = match answer {
        // The poll has waited for the remote once already.
        Err(_) => due.since.is_some_and(|wanted| wanted <= *since),
        // Only the schedule, a push or a person brings a new revision, and no other reason for a pass.
        Ok(_) => state.triggers.schedule.is_some() && due.since.is_none(),
    };
    stands.then(|| answer.clone())
}

fn has_newer_revision(state: &State) -> bool {
    let offered = state.running.as_ref().and_then(|running| running.offered.as_ref());
    let newest = state.head.as_ref().and_then(|head| head.answer.as_ref().ok());
    offered.zip(newest).is_some_and(|(offered, newest)| offered != newest)
}

fn listener(
    seat: Arc<Seat>,
    ctx: &SyncContext,
    turn: Arc<Turn>,
    was_withheld: bool,
) -> Arc<dyn Fn(Progress<'_>) + Send + Sync> {
    let (adapters, first_wait, logged) = (ctx.progress.clone(), Once::new(), Mutex::new(None));
    Arc::new(move |progress| {
        turn.note(&progress);
        if let Progress::Waiting(pending @ [(first, _), ..]) = progress {
            let message = engine::waiting_for(pending);
            // Reasons change all the time, and are no news.
            if locked(&logged).replace(first.clone()).as_ref() != Some(first) {
                tracing::info!(sync = %seat.owner, "{message}");
            }
            seat.shared.status_store.set_waiting(&seat.owner, message);
            seat.follow_health();
            if was_withheld {
                first_wait.call_once(|| seat.take_up_drift());
            }
        }
        if let Some(listener) = &adapters {
            listener(progress);
        }
    })
}

/// When the pause or the window that withheld a write at about `time` ends.
fn reopens_at(seat: &Seat, time: Time) -> Option<Time> {
    let ctx = seat.read(State::serving_job)?;
    let pause_ends = seat.cache.ledger().and_then(|stored| stored.ledger.root.controls.pause_at(time)?.until);
    let windows = Windows::new(&ctx.policy.windows).ok()?;
    let window_opens = windows.closed(time).or_else(|| windows.closed(Utc::now())).and_then(|closed| closed.opens_at);
    pause_ends.into_iter().chain(window_opens).min()
}

impl Seat {
    /// The present state, once a pass has ended.
    pub fn report(&self) -> Option<SyncReport> {
        self.shared.status_store.row(&self.owner).filter(|row| row.last_pass().is_some()).map(|row| row.as_passed())
    }
}
