//! The loop that turns each effect into work.

use super::pass::{self, Admission};
use super::services::{Mode, Services, Worker};
use super::{drift, health, ledger, source};
use crate::daemon::adapter::{Adapter, Triggers};
use crate::daemon::handle::{Handle, now};
use crate::daemon::limiter::Slot;
use crate::daemon::machine::{Effect, Event, Machine, PassEvent, PassStep, Priority, Request};
use crate::daemon::watch_set::WatchSet;
use crate::engine::SyncContext;
use crate::model::Owner;
use futures::future::{BoxFuture, FutureExt as _, OptionFuture};
use futures::stream::{FuturesUnordered, StreamExt as _};
use std::sync::{Arc, Mutex};
use std::time::Instant;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::sync::CancellationToken;

struct Task {
    worker: Arc<Worker>,
    /// Each piece of work may end in an event. Passes and repairs finish their write in hand; the rest is dropped when
    /// its token is cancelled.
    work: FuturesUnordered<BoxFuture<'static, Option<Event>>>,
    triggers: CancellationToken,
    pass_step: CancellationToken,
    repairs: CancellationToken,
    /// Left by the step `Queue` for the step `Run`.
    admission: Arc<Mutex<Option<Admission>>>,
    /// The slot of the running pass.
    slot: Option<Arc<Slot>>,
}

pub fn spawn(
    services: &Arc<Services>,
    owner: Owner,
    adapter: Arc<dyn Adapter>,
    stop: CancellationToken,
) -> Arc<Handle> {
    let machine = |triggers: &Triggers| match services.mode {
        Mode::Daemon { full_interval } => {
            Machine::new(owner.clone(), triggers.timing(), Some(full_interval), Instant::now(), fastrand::u64(..))
        }
        // Syncs that share a repository share one answer from it, and so one commit.
        Mode::Once(_) => Machine::new(owner.clone(), triggers.timing(), None, services.epoch, 0),
    };
    let (handle, effects) = Handle::new(owner.clone(), adapter, stop.clone(), machine);
    let worker = Arc::new(Worker {
        services: services.clone(),
        handle: handle.clone(),
        watches: WatchSet::new(services.watches.clone(), handle.clone()),
        status: services.status_store.register(&owner, handle.cache.clone()),
        logger: Mutex::default(),
        gate_watch: Mutex::default(),
        soak: Default::default(),
    });
    worker.status.set_worker(&handle);
    let task = Task {
        worker,
        work: FuturesUnordered::new(),
        triggers: stop.child_token(),
        pass_step: stop.child_token(),
        repairs: stop.child_token(),
        admission: Arc::default(),
        slot: None,
    };
    handle.send(Event::Timer);
    tokio::spawn(task.run(effects));
    handle
}

impl Task {
    async fn run(mut self, mut effects: UnboundedReceiver<Effect>) {
        let worker = self.worker.clone();
        let handle = &worker.handle;
        let ending = handle.ended.clone().drop_guard();
        let mut steps = handle.steps();
        // Under `--once`, an interrupted pass still has its report to give.
        let is_stopping = || handle.stop.is_cancelled() && worker.services.is_daemon();
        loop {
            let has_stopped = handle.stop.is_cancelled() && self.work.is_empty() && effects.is_empty();
            if has_stopped || handle.read(Machine::is_finished) {
                break;
            }
            let wake = steps.borrow_and_update().next_wake(now()).filter(|_| !handle.stop.is_cancelled());
            tokio::select! {
                biased;
                Some(effect) = effects.recv() => if !is_stopping() { self.carry_out(effect) },
                Some(event) = self.work.next() => event.into_iter().for_each(|event| handle.send(event)),
                Some(()) = OptionFuture::from(wake.map(|at| tokio::time::sleep_until(at.into()))) => handle.send(Event::Timer),
                () = handle.cache.scopes_changed() => {
                    worker.watches.watch_objects();
                    ledger::send_controls(handle);
                }
                () = handle.stop.cancelled(), if self.work.is_empty() => {}
                _ = steps.changed() => {}
            }
        }
        worker.watches.clear();
        handle.set_context(None);
        drop(ending);
        // The handle outlives the worker, for the Syncs that depend on this one.
        if handle.read(Machine::is_finished) {
            handle.cache.clear();
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        let worker = self.worker.clone();
        let handle = worker.handle.clone();
        match (effect, handle.last_context()) {
            (Effect::Pass(number, step), ctx) => self.take_pass_step(number, step, ctx),
            (Effect::CancelPass { when_idle_for: None }, _) => self.pass_step.cancel(),
            (Effect::CancelPass { when_idle_for: Some(max_wait) }, _) => {
                let pass = self.pass_step.clone();
                let idle = OptionFuture::from(self.slot.clone().map(|slot| async move { slot.idle(max_wait).await }));
                self.start(&pass.clone(), idle.map(move |_| pass.cancel()).map(|()| None));
            }
            (Effect::RestartTriggers, _) => {
                let triggers = renew(&mut self.triggers, &handle.stop);
                self.start(&triggers, source::follow_triggers(worker).map(|()| None));
            }
            (Effect::StopWatching, _) => worker.watches.clear(),
            (Effect::CheckLeft(objects), _) => {
                // An object that the pass itself saw go has left the ledger.
                if objects.iter().any(|id| handle.cache.role_of(id).is_some()) {
                    handle.send(Event::Requested(Request::new(Priority::Prompt)));
                }
            }
            (Effect::FindDrift, _) => handle.send(Event::Drifted(handle.cache.restorable())),
            (Effect::CancelRepairs, _) => _ = renew(&mut self.repairs, &handle.stop),
            (Effect::ReportUnchecked { objects, error }, _) => drift::report_unchecked(&handle, &objects, &error),
            (Effect::AnnounceHealth, _) => health::announce(&worker),
            // The machine asks for the rest only after a context has been built.
            (_, None) => {}
            (Effect::Poll { generation, since }, Some(ctx)) => {
                self.start(
                    &self.triggers,
                    source::poll(ctx, since).map(move |head| Some(Event::Polled { generation, head })),
                );
            }
            (Effect::ReadLedger(version), Some(ctx)) => {
                self.start(&handle.stop, ledger::read(ctx, version).map(|root| Some(Event::LedgerRead(root))));
            }
            (Effect::Repair { objects, may_defer }, Some(ctx)) => {
                let repair = drift::repair(handle, ctx, objects, may_defer, self.repairs.child_token());
                self.work.push(repair.map(Some).boxed());
            }
            (Effect::ReportDrift(notices), Some(ctx)) => drift::report(&worker, ctx, notices),
            (Effect::ReadHealth(objects), Some(ctx)) => {
                self.start(&handle.stop, health::read(worker, ctx, objects).map(Some))
            }
        }
    }

    fn take_pass_step(&mut self, number: u64, step: PassStep, ctx: Option<Arc<SyncContext>>) {
        let worker = self.worker.clone();
        let token = renew(&mut self.pass_step, &worker.handle.stop);
        let admission = crate::cluster::locked(&self.admission).take();
        let event = move |event: PassEvent| Some(Event::Pass(number, event));
        self.slot = None;
        match (step, ctx, admission) {
            (PassStep::Load, ..) => self.start(&token, pass::load(worker, number).map(PassEvent::Loaded).map(event)),
            (PassStep::Queue, Some(ctx), _) => {
                let admitted = self.admission.clone();
                self.start(&token, async move {
                    let admission = pass::queue(&worker, &ctx).await;
                    *crate::cluster::locked(&admitted) = Some(admission);
                    event(PassEvent::Admitted { timeout: ctx.policy.timeout })
                });
            }
            (PassStep::Run(order), Some(ctx), Some(admission)) => {
                self.slot = Some(admission.slot.clone());
                let run = pass::run(worker, ctx, admission, order, number, token);
                self.work.push(run.map(|end| PassEvent::Ended(Box::new(end))).map(event).boxed());
            }
            (PassStep::Publish { report, took, generation }, ..) => {
                pass::publish(&worker, *report, took, generation, number)
            }
            (PassStep::CatchUp, ..) => {
                self.start(&token, async move { health::catch_up(&worker).map(|()| event(PassEvent::CaughtUp)).await });
            }
            (PassStep::CheckDeletion, ctx, _) => {
                let check = async move { ledger::check_deletion(&worker.handle, ctx).await };
                self.start(&token, check.map(PassEvent::DeletionChecked).map(event));
            }
            // The machine asks for these only after `Load` and `Queue` have succeeded.
            (PassStep::Queue | PassStep::Run(_), ..) => {}
        }
    }

    fn start(&self, until: &CancellationToken, work: impl Future<Output = Option<Event>> + Send + 'static) {
        self.work.push(until.clone().run_until_cancelled_owned(work).map(Option::flatten).boxed());
    }
}

/// Cancels `token`, and puts a new child of `parent` in its place.
fn renew(token: &mut CancellationToken, parent: &CancellationToken) -> CancellationToken {
    std::mem::replace(token, parent.child_token()).cancel();
    token.clone()
}
