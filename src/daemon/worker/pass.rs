//! The steps of a pass: build its context, wait for its turn, run the engine, publish the report.

use super::services::{Mode, Worker, spawn_catching_panics};
use super::source::ObservedSource;
use super::{dependencies, gate, ledger};
use crate::cluster::{Target, locked};
use crate::daemon::adapter::{Queued, SyncEvent, Turn};
use crate::daemon::heap;
use crate::daemon::limiter::Slot;
use crate::daemon::machine::{Event, PassEnd, PassEvent, PassOrder, Priority};
use crate::engine::context::Children;
use crate::engine::{self, ChangeDetection, Listener, Options, Progress, SyncContext};
use crate::model::ledger::{Awaited, HoldKind};
use crate::model::release::TreeState;
use crate::model::{Code, SyncError, SyncReport};
use crate::plan::dependency;
use chrono::Utc;
use futures::future::{BoxFuture, FutureExt as _, OptionFuture};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

const LOAD_TIME: Duration = Duration::from_secs(120);

/// What a pass has waited for.
pub struct Admission {
    turn: Turn,
    pub slot: Arc<Slot>,
    once_permit: Option<OwnedSemaphorePermit>,
}

type OncePermit = Arc<Mutex<Option<OwnedSemaphorePermit>>>;

/// Gives up the pass's permit when it waits for its children, which need one too.
struct Yielding {
    children: Arc<dyn Children>,
    permit: OncePermit,
}

impl Children for Yielding {
    fn declared(&self) -> Option<TreeState> {
        self.children.declared()
    }

    fn before(&self, order: i64) -> Option<BoxFuture<'_, Result<(), SyncError>>> {
        self.children.before(order).inspect(|_| drop(locked(&self.permit).take()))
    }
}

pub async fn load(worker: Arc<Worker>, number: u64) -> Result<(), SyncError> {
    let Worker { handle, services, watches, .. } = &*worker;
    if services.is_daemon() {
        let triggers = handle.triggers();
        let host = async || match &triggers.hosted {
            Some(scoped) => services.resolver.host(scoped).await,
            None => services.resolver.cluster(&Target::Own).await,
        };
        // Without a connection, building the context fails and says why.
        let cluster = OptionFuture::from((!triggers.references.is_empty()).then(host)).await;
        watches.watch_references(cluster.and_then(Result::ok).as_ref()).await;
    }
    handle.send(Event::Pass(number, PassEvent::ReadingReferences));
    let too_slow = |_| {
        let message = format!("no answer in {} s while connecting and reading the references", LOAD_TIME.as_secs());
        SyncError::new(Code::Timeout, message)
    };
    let adapter = handle.adapter();
    let building = adapter.context(handle.cache.clone());
    let ctx = Arc::new(match services.is_daemon() {
        true => tokio::time::timeout(LOAD_TIME, building).await.map_err(too_slow)??,
        false => building.await?,
    });
    handle.set_context(Some(ctx.clone()));
    if services.is_daemon() {
        worker.status.set_clusters([&ctx.state_cluster, &ctx.target]);
        watches.watch_for(&ctx);
    }
    Ok(())
}

pub async fn queue(worker: &Worker, ctx: &SyncContext) -> Admission {
    let turn = await_turn(worker, ctx).await;
    let is_urgent = worker.handle.until(|machine| machine.is_requested(Priority::Prompt));
    if worker.services.is_daemon() {
        let slot = worker.services.limiter.acquire(&ctx.target, is_urgent).await;
        return Admission { turn, slot, once_permit: None };
    }
    let once_permit = worker.services.once_permits(&ctx.target).checking.acquire_owned().await.ok();
    Admission { turn, slot: Slot::unshared().await, once_permit }
}

/// Waits for the owner's tree, and then for its gate and its `dependsOn`.
async fn await_turn(worker: &Worker, ctx: &SyncContext) -> Turn {
    let handle = &worker.handle;
    let (since, controls) = handle.read(|it| (it.request().and_then(|it| it.since), it.controls().cloned()));
    let show = |message: &str| worker.status.set_waiting(Awaited::dependency(message));
    let adapter = handle.adapter();
    let turn = adapter.turn(Queued { ctx, since, controls, show: &show }).await;
    if turn.obstacle.is_some() || turn.postponement.is_some() {
        return turn;
    }
    if let Some(scoped) = handle.triggers().gated.as_ref().filter(|_| !ctx.policy.observe) {
        return Box::pin(gate::pass(worker, scoped, ctx, turn)).await;
    }
    match dependencies::wait(worker, ctx, None).await {
        Ok(proved) => Turn { proved: turn.proved.or(proved), ..turn },
        Err(problem) => Box::pin(gate::stopped_by_dependency(worker, ctx, turn, problem)).await,
    }
}

pub async fn run(
    worker: Arc<Worker>,
    base: Arc<SyncContext>,
    Admission { turn, slot, once_permit }: Admission,
    order: PassOrder,
    number: u64,
    cancel: CancellationToken,
) -> PassEnd {
    let handle = &worker.handle;
    let began_at = Utc::now();
    let Turn { proved, obstacle, postponement, passage, .. } = turn;
    // A gate may choose an earlier revision than the one that it has seen.
    let chosen = passage.as_ref().and_then(|it| it.version()).map(|it| it.revision.id.clone());
    let options = match &worker.services.mode {
        Mode::Once(options) => options.clone(),
        Mode::Daemon { .. } => {
            let detection = order.detection.min(worker.watches.detection());
            let slot = slot.clone();
            let step_aside = Arc::new(move || slot.clone().step_aside().boxed());
            let record_turn = (detection == ChangeDetection::WatchCache).then_some(step_aside as _);
            Options { detection, record_turn, records_health: true, keeps_manifests: true, ..Options::default() }
        }
    };
    let once_permit = Arc::new(Mutex::new(once_permit));
    let ctx = SyncContext {
        children: base
            .children
            .clone()
            .map(|children| Arc::new(Yielding { children, permit: once_permit.clone() }) as _),
        manifests: Arc::new(ObservedSource {
            handle: handle.clone(),
            number,
            slot: slot.clone(),
            inner: base.manifests.clone(),
            known: order.known.map(|answer| (order.since, answer)),
        }),
        options: Options {
            asked_since: Some(order.since),
            proved: proved.clone(),
            obstacle,
            postponement,
            passage,
            ..options
        },
        cancel: cancel.clone(),
        admission: (!worker.services.is_daemon())
            .then(|| admission(worker.services.once_permits(&base.target).rendering, once_permit.clone())),
        progress: Some(listener(
            worker.clone(),
            base.progress.clone(),
            slot.clone(),
            number,
            once_permit,
            base.policy.expands,
        )),
        ..SyncContext::clone(&base)
    };
    let report = tokio::select! {
        biased;
        report = spawn_catching_panics(async move { engine::sync(&ctx).await.into_inner() }) => report,
        never = slot.yield_when_idle() => match never {},
    };
    slot.release();
    heap::note_pass();
    let report = report.unwrap_or_else(|fault| SyncReport::failed(&handle.owner, fault));
    if report.outcome.is_applied() {
        worker.watches.mark_synced();
    }
    ledger::send_controls(handle);
    let ledger = handle.ledger();
    let mut holds = ledger.iter().flat_map(|ledger| ledger.entries.values()).flat_map(|entry| &entry.hold);
    let awaits_sibling = holds.any(|hold| hold.kind == HoldKind::UnreadSibling);
    PassEnd {
        was_cancelled: cancel.is_cancelled(),
        is_unproved: proved.is_some_and(|proved| report.is_past(&proved))
            && chosen.is_none_or(|it| report.is_past(&it)),
        awaits_sibling,
        ledger,
        block: ledger::block(&base, began_at),
        report,
    }
}

/// Exchanges the pass's permit for one of `rendering`. No retry follows a timeout under `--once`, so a pass that has
/// rendered never queues again.
fn admission(rendering: Arc<Semaphore>, permit: OncePermit) -> engine::context::Admission {
    let has_asked = AtomicBool::new(false);
    Arc::new(move || {
        let rendering = rendering.clone();
        let permit = permit.clone();
        let is_admitted = has_asked.swap(true, Ordering::Relaxed);
        Box::pin(async move {
            if is_admitted {
                return false;
            }
            let at_once = rendering.clone().try_acquire_owned().ok();
            let has_waited = at_once.is_none();
            *locked(&permit) = at_once;
            if has_waited {
                let later = rendering.acquire_owned().await.ok();
                *locked(&permit) = later;
            }
            has_waited
        })
    })
}

/// `inner` is the listener that the adapter has set.
fn listener(
    worker: Arc<Worker>,
    inner: Option<Listener>,
    slot: Arc<Slot>,
    number: u64,
    once_permit: OncePermit,
    has_children: bool,
) -> Listener {
    let logged = Mutex::new(None);
    Arc::new(move |progress| {
        let handle = &worker.handle;
        slot.note(&progress);
        match progress {
            Progress::Applied => {
                // It may now wait for objects of its children, which need a permit too.
                locked(&once_permit).take_if(|_| has_children);
                handle.send(Event::Pass(number, PassEvent::Applied));
            }
            Progress::Waiting(pending)
                if worker.services.is_daemon()
                    && let Some((first, _)) = pending.first() =>
            {
                let message = engine::waiting_for(pending);
                // Only a new object is logged, since reasons change all the time.
                if locked(&logged).replace(first.clone()).as_ref() != Some(first) {
                    tracing::info!(sync = %handle.owner, "{message}");
                }
                worker.status.set_waiting(Awaited::other(message));
                handle.send(Event::Pass(number, PassEvent::Waiting));
            }
            _ => {}
        }
        if let Some(listener) = &inner {
            listener(progress);
        }
    })
}

pub fn publish(worker: &Worker, mut report: SyncReport, took: Duration, generation: u64, number: u64) {
    let handle = &worker.handle;
    report.parent = handle.triggers().lineage.as_ref().map(|it| it.parent.to_string());
    report.placement.clone_from(&handle.triggers().placement);
    if worker.services.is_daemon() {
        let ctx = handle.context();
        let is_observing = ctx.as_ref().is_some_and(|ctx| ctx.policy.observe);
        report.context = ctx.and_then(|ctx| ctx.state_cluster.context());
        locked(&worker.logger).write(&handle.owner, &report, took, is_observing);
        if !report.was_cut_short() {
            worker.status.publish(std::mem::take(&mut report), took, is_observing);
        }
        // Verdicts may have changed since the pass reached them.
        report = worker.status.report().unwrap_or(report);
        handle.send(Event::StatusAwaited(handle.cache.awaiting_status()));
    }
    let published =
        PassEvent::Published { unready: dependency::lacks_health(&report), is_settled: report.is_settled() };
    if let Some(adapter) = handle.read(|machine| (machine.generation() == generation).then(|| handle.adapter())) {
        adapter.on_event(SyncEvent::Passed(&report));
    }
    handle.send(Event::Pass(number, published));
}
