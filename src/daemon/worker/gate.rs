//! Takes a pass through `promoteAfter`, and asks for another when the gate may have opened.

use super::dependencies;
use super::services::Worker;
use crate::daemon::adapter::Turn;
use crate::daemon::handle::{Handle, sleep_until};
use crate::daemon::machine::{Event, Machine};
use crate::engine::{Artifact, Progress, SyncContext};
use crate::model::{Code, Digest, SyncError, Time};
use crate::plan::gate::{Course, Passage};
use crate::resolve::{Gatekeeper, ScopedSync};
use chrono::Utc;
use futures::future::{FutureExt as _, OptionFuture, select_all};
use std::sync::Arc;
use std::time::Instant;

/// What may open the gate.
#[derive(Default)]
struct Wakers {
    /// The upstream Syncs that this agent serves, each with its state before its ledger was read.
    here: Vec<(Arc<Handle>, Digest)>,
    /// Whether only asking again can show a change.
    is_polled: bool,
    ends_at: Option<Time>,
    /// Why the stage has refused the rollout.
    refusal: Option<String>,
}

/// Waits for the dependencies too, since they must be ready for the revision that the gate chooses.
pub async fn pass(worker: &Worker, scoped: &ScopedSync, ctx: &SyncContext, turn: Turn) -> Turn {
    let mut wakers = Wakers::default();
    let turn = match decide(worker, scoped, ctx, &turn, &mut wakers).await {
        Ok(decided) => decided,
        Err(problem) => return Turn { obstacle: Some(problem), ..turn },
    };
    if worker.services.is_daemon() && turn.passage.as_ref().is_some_and(|it| it.gate.waiting.is_some()) {
        let handle = worker.handle.clone();
        let until = worker.renew_gate_watch();
        tokio::spawn(until.run_until_cancelled_owned(wake(handle, wakers)));
    }
    turn
}

async fn decide(
    worker: &Worker,
    scoped: &ScopedSync,
    ctx: &SyncContext,
    turn: &Turn,
    wakers: &mut Wakers,
) -> Result<Turn, SyncError> {
    // The revision that the dependencies are ready for. That wait may be long, so the gate is asked again after it.
    let mut ready_for = None;
    loop {
        worker.renew_gate_watch();
        let head = head(&worker.handle, ctx, turn).await?;
        let proved = Some(head.revision().id.clone());
        // A commit wakes a whole stage, and each read at once would take a connection of its own.
        let slot = worker.services.limiter.acquire(&ctx.target, std::future::pending()).await;
        let mut keeper =
            Gatekeeper::open(&worker.services.resolver, scoped, ctx, turn.tree.clone(), head.clone()).await?;
        drop(slot);
        let mut passage = match keeper.by_itself().await {
            Some(passage) => passage,
            None => {
                *wakers = watch_upstreams(worker, ctx, &keeper).await;
                keeper.decide(None).await?
            }
        };
        let id = passage.version().map_or(&head.revision().id, |it| &it.revision.id).clone();
        let moves = matches!(passage.course, Course::Head | Course::Advance(_));
        if moves && !ctx.policy.depends_on.is_empty() && ready_for.as_ref() != Some(&id) {
            let chosen = OptionFuture::from(passage.version().map(|version| keeper.artifact(version))).await;
            match dependencies::wait(worker, ctx, chosen.transpose()?).await {
                // The head may have moved, and a tree then has another state to go by.
                Ok(Some(ready)) if ready != id && turn.tree.is_some() => return Ok(unasked(&keeper, turn, proved)),
                Ok(ready) => ready_for = ready.or(Some(id)),
                Err(problem) => {
                    return Ok(stopped_by_dependency(worker, ctx, Turn { proved, ..turn.clone() }, problem).await);
                }
            }
            continue;
        }
        // A closed window starts no rollout, and must not use up a turn.
        let may_write = crate::plan::permission::WriteBlock::by_window(worker.windows(ctx), Utc::now()).is_none();
        if passage.needs_a_turn()
            && may_write
            && let Err(refusal) = worker.handle.adapter().start_rollout().await
        {
            passage = keeper.decide(Some(&refusal)).await?;
            wakers.refusal = Some(refusal);
        }
        wakers.is_polled |= keeper.has_missed_one();
        wakers.ends_at = passage.ends_at;
        return Ok(Turn { proved, passage: Some(Arc::new(passage)), ..turn.clone() });
    }
}

/// The turn of a pass whose dependencies are not ready. Under `--once`, one that waits at its gate is no failure: this
/// Sync then waits too, and keeps and repairs its present release.
pub async fn stopped_by_dependency(worker: &Worker, ctx: &SyncContext, turn: Turn, problem: SyncError) -> Turn {
    let may_wait = problem.code == Code::Dependency && !worker.services.is_daemon();
    let Some(why) = (if may_wait { dependencies::at_a_gate(ctx).await } else { None }) else {
        return Turn { obstacle: Some(problem), ..turn };
    };
    // Its children would take a pass that succeeds for their turn at the new revision.
    if ctx.policy.expands {
        return Turn { postponement: Some(why), ..turn };
    }
    match tokio::try_join!(head(&worker.handle, ctx, &turn), ctx.own_root()) {
        Ok((head, own)) => {
            let passage = Passage::behind(&own, head.revision(), &why);
            Turn { proved: Some(head.revision().id.clone()), passage: Some(Arc::new(passage)), ..turn }
        }
        Err(problem) => Turn { obstacle: Some(problem), ..turn },
    }
}

/// A pass that ends at once, since the source has moved past `proved`.
fn unasked(keeper: &Gatekeeper<'_>, turn: &Turn, proved: Option<String>) -> Turn {
    Turn { proved, passage: Some(Arc::new(keeper.resting())), ..turn.clone() }
}

async fn head(handle: &Handle, ctx: &SyncContext, turn: &Turn) -> Result<Arc<dyn Artifact>, SyncError> {
    let deadline = Instant::now() + ctx.policy.timeout;
    match turn.proved.clone().map(Ok).or_else(|| handle.read(Machine::known_answer)) {
        Some(known) => ctx.manifests.at(&known?, deadline).await,
        None => ctx.manifests.head(dependencies::wanted_since(handle).unwrap_or_else(Instant::now), deadline).await,
    }
}

/// Under `--once` nothing would ask again, so those of the same run go first.
async fn watch_upstreams(worker: &Worker, ctx: &SyncContext, keeper: &Gatekeeper<'_>) -> Wakers {
    let served = keeper.served().into_iter().map(|owner| worker.services.worker(&owner?.label()));
    let served: Vec<_> = served.collect();
    let deadline = Instant::now() + ctx.policy.timeout;
    for other in served.iter().flatten().filter(|_| !worker.services.is_daemon()) {
        ctx.tell(Progress::AwaitsSync(&other.owner));
        _ = tokio::time::timeout_at(deadline.into(), other.ended.cancelled()).await;
    }
    let is_polled = served.iter().any(Option::is_none);
    let here = served.into_iter().flatten().map(|other| (other.clone(), other.read(|it| state(&other, it)))).collect();
    Wakers { here, is_polled, ..Wakers::default() }
}

/// Changes when an upstream Sync may prove something else.
fn state(other: &Handle, machine: &Machine) -> Digest {
    let root = other.cache.ledger().map(|it| (it.ledger.root.serial, it.ledger.root.controls.clone()));
    Digest::of([format!("{:?}", (root, machine.last().map(|last| (last.outcome, last.unready.is_some()))))])
}

async fn wake(handle: Arc<Handle>, Wakers { here, is_polled, ends_at, refusal }: Wakers) {
    let adapter = handle.adapter();
    let interval = handle.triggers().interval;
    let has_changed = here.iter().map(|(other, before)| {
        other.ended.run_until_cancelled(other.until(move |machine| state(other, machine) != *before)).boxed()
    });
    tokio::select! {
        Some(_) = OptionFuture::from((!here.is_empty()).then(|| select_all(has_changed))) => {}
        Some(()) = OptionFuture::from(ends_at.map(sleep_until)) => {}
        Some(()) = OptionFuture::from(refusal.as_deref().map(|it| adapter.stage_has_moved(it))) => {}
        () = tokio::time::sleep(interval), if is_polled => {}
        else => return,
    }
    handle.send(Event::GateMayHaveOpened);
}
