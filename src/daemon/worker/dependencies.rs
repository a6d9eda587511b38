//! Holds a pass back until the Syncs that it depends on are applied and healthy.

use super::services::{Mode, Worker};
use super::{health, ledger};
use crate::daemon::adapter::SyncEvent;
use crate::daemon::handle::Handle;
use crate::daemon::machine::{Event, Head, Lifecycle, Machine};
use crate::engine::{self, Announcer, Artifact, Options, Progress, Proof, SyncContext, Wanted};
use crate::model::ledger::{Awaited, Wait};
use crate::model::schedule::Windows;
use crate::model::{Action, Code, Outcome, Owner, Prerequisite, SyncError, SyncReport};
use crate::plan::dependency::{self, UNFINISHED};
use chrono::Utc;
use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::watch;

/// A shorter wait is not worth showing.
const NOTICEABLE: Duration = Duration::from_millis(300);
/// How many dependencies are searched for one that waits at its gate.
const MAX_SEARCHED: usize = 256;

/// A revision that a gate has chosen in place of the head.
type Chosen = Option<Arc<dyn Artifact>>;

/// The revision that the dependencies are ready for, if the pass needs them. An error says what is still lacking.
pub async fn wait(worker: &Worker, ctx: &SyncContext, chosen: Chosen) -> Result<Option<String>, SyncError> {
    match &worker.services.mode {
        _ if ctx.policy.depends_on.is_empty() => Ok(None),
        Mode::Daemon { .. } => Box::pin(wait_in_daemon(worker, ctx, chosen)).await,
        Mode::Once(options) => Box::pin(wait_once(worker, ctx, options, chosen)).await,
    }
}

/// Names a dependency, direct or not, that waits at its gate. `None` if there is none, or if another has failed.
pub async fn at_a_gate(ctx: &SyncContext) -> Option<String> {
    let mut open = VecDeque::from(ctx.policy.depends_on.clone());
    let mut seen = HashSet::new();
    let mut found = None;
    while let Some(Prerequisite { owner, .. }) = open.pop_front().filter(|_| seen.len() < MAX_SEARCHED) {
        if !ctx.may_learn_of(&owner) || owner == ctx.policy.owner || !seen.insert(owner.clone()) {
            continue;
        }
        let elsewhere = tokio::time::timeout(ctx.policy.timeout, ctx.of_other_cluster(&owner)).await.ok()?.ok()?;
        let cluster = &elsewhere.as_ref().unwrap_or(ctx).state_cluster;
        let Ok(Some(root)) = ctx.read_root(cluster, &owner).await else { continue };
        match root.gate.waiting {
            Some(waiting) => _ = found.get_or_insert(format!("it depends on {owner:#}, where {}", waiting.message)),
            None if root.attempt.is_some_and(|it| it.outcome == Some(Outcome::Failed)) => return None,
            None => open.extend(root.settings.depends_on),
        }
    }
    found
}

/// No second pass follows under `--once`, so what a finished Sync of the run lacks is a failure at once.
async fn wait_once(
    worker: &Worker,
    ctx: &SyncContext,
    options: &Options,
    chosen: Chosen,
) -> Result<Option<String>, SyncError> {
    let policy = &ctx.policy;
    // A closed window ends the run of this Sync, so there is nothing to wait for.
    if !options.ignore_windows && Windows::new(&policy.windows)?.closed(Utc::now()).is_some() {
        return Ok(None);
    }
    if !dependency::is_awaited(policy, Some(&ctx.own_root().await?.controls), Utc::now()) {
        return Ok(None);
    }
    let in_run = |owner: &Owner| worker.services.worker(&owner.label());
    for Prerequisite { owner, needs_health } in &policy.depends_on {
        ctx.tell(Progress::AwaitsSync(owner));
        let Some(other) = in_run(owner) else { continue };
        // The other's pass has a deadline of its own.
        let is_enough = other.until(|machine| machine.is_finished() || machine.is_applied() && !needs_health);
        Announcer::of_dependency(ctx, owner).during(other.ended.run_until_cancelled(is_enough)).await;
        if *needs_health && other.read(Machine::has_failed) {
            return Err(SyncError::new(Code::Dependency, format!("it depends on {owner:#}, which failed")));
        }
    }
    let deadline = Instant::now() + policy.timeout;
    let since = wanted_since(&worker.handle).unwrap_or_else(Instant::now);
    let artifact = if let Some(chosen) = chosen { chosen } else { ctx.manifests.head(since, deadline).await? };
    let proof = &Proof::new(ctx, Some(artifact), deadline);
    for Prerequisite { owner, needs_health } in &policy.depends_on {
        let too_slow =
            |_| SyncError::new(Code::Timeout, format!("timed out while connecting to the cluster of {owner:#}"));
        let elsewhere =
            tokio::time::timeout_at(deadline.into(), ctx.of_other_cluster(owner)).await.map_err(too_slow)??;
        let there = elsewhere.as_ref().unwrap_or(ctx);
        let is_over = in_run(owner).is_some_and(|other| other.read(Machine::is_finished));
        if is_over && let Some(root) = ctx.read_root(&there.state_cluster, owner).await? {
            let unapplied = dependency::lacks_apply(&root).filter(|_| !needs_health);
            if let Some(lack) = proof.lack(&root).await.or(unapplied) {
                return Err(SyncError::new(Code::Dependency, format!("it depends on {owner:#}, but {lack}")));
            }
        }
        let ready = engine::await_ready(there, Wanted { owner, needs_health: *needs_health, proof }, deadline);
        Announcer::of_dependency(ctx, owner).during(ready).await?;
    }
    Ok(Some(proof.revision()))
}

async fn wait_in_daemon(worker: &Worker, ctx: &SyncContext, chosen: Chosen) -> Result<Option<String>, SyncError> {
    let handle = &worker.handle;
    let is_exempt = |machine: &Machine| {
        !dependency::is_awaited(&ctx.policy, machine.controls(), Utc::now())
            || machine.lifecycle() != Lifecycle::Serving
    };
    if handle.read(is_exempt) {
        return Ok(None);
    }
    refuse_cycle(worker, ctx)?;
    let deadline = Instant::now() + ctx.policy.timeout;
    let lacking = watch::Sender::new(None);
    let all_ready = async {
        loop {
            let wanted = wanted_since(handle);
            let asked = Instant::now();
            let artifact = if chosen.is_some() { chosen.clone() } else { next_artifact(handle, ctx).await };
            let proof = Proof::new(ctx, artifact, deadline);
            let has_moved =
                |head: &Head| head.asked > asked && head.answer.as_ref().is_ok_and(|id| *id != proof.revision());
            tokio::select! {
                () = each_ready(worker, ctx, &proof, &lacking) => {}
                () = handle.until(|machine| machine.head().is_some_and(has_moved)) => continue,
            }
            // A commit that has come meanwhile may change the dependencies too.
            if wanted == wanted_since(handle) {
                return proof.revision();
            }
        }
    };
    tokio::select! {
        biased;
        proved = all_ready => Ok(Some(proved)),
        () = show_wait(worker, ctx, &lacking) => Ok(None),
        () = async { repair_while_waiting(worker, ctx).await; handle.until(is_exempt).await } => Ok(None),
        () = tokio::time::sleep_until(deadline.into()) => {
            Err(SyncError::overdue(ctx.policy.timeout, lacking.borrow().as_deref().unwrap_or("waiting for dependsOn")))
        }
    }
}

/// The revision that the pass will get. A source that hangs must leave time for the dependencies.
async fn next_artifact(handle: &Handle, ctx: &SyncContext) -> Option<Arc<dyn Artifact>> {
    let deadline = Instant::now() + ctx.policy.timeout / 2;
    match handle.read(Machine::known_answer) {
        Some(known) => ctx.manifests.at(&known.ok()?, deadline).await.ok(),
        None => ctx.manifests.head(wanted_since(handle).unwrap_or_else(Instant::now), deadline).await.ok(),
    }
}

async fn each_ready(worker: &Worker, ctx: &SyncContext, proof: &Proof<'_>, lacking: &watch::Sender<Option<String>>) {
    let all = &ctx.policy.depends_on;
    // The first may have changed while the last was awaited, so several are checked twice.
    for Prerequisite { owner, needs_health } in std::iter::repeat_n(all, all.len().min(2)).flatten() {
        let announcer = Announcer::of_dependency(ctx, owner);
        let tell = |lack: &str| {
            let lack = if ctx.may_learn_of(owner) { lack } else { "it is not ready" };
            let words = format!("{}: {lack}", Wait::Dependency(owner.clone()));
            announcer.say(words.clone());
            lacking.send_if_modified(|before| before.replace(words) != *before);
        };
        announcer.during(until_ready(worker, ctx, Wanted { owner, needs_health: *needs_health, proof }, &tell)).await;
    }
}

/// Repairs need the ledger, which no pass may have read yet.
async fn repair_while_waiting(worker: &Worker, ctx: &SyncContext) {
    let handle = &worker.handle;
    tokio::time::sleep(NOTICEABLE).await;
    if handle.cache.ledger().is_none() && Box::pin(engine::track(ctx)).await.is_ok() {
        handle.send(Event::LedgerTracked(handle.ledger()));
        ledger::send_controls(handle);
        health::catch_up(worker).await;
    }
    // Otherwise the console would show a suspension that has ended, until the pass reads the ledger.
    let controls = handle.read(|machine| machine.controls().cloned());
    if handle.ledger().zip(controls).is_some_and(|(ledger, controls)| ledger.root.controls != controls) {
        let _ = Box::pin(engine::track(ctx)).await;
    }
    handle.send(Event::Drifted(handle.cache.restorable()));
}

pub fn wanted_since(handle: &Handle) -> Option<Instant> {
    handle.read(|machine| machine.request()?.since)
}

/// Never returns.
async fn show_wait(worker: &Worker, ctx: &SyncContext, lacking: &watch::Sender<Option<String>>) {
    let owner = &worker.handle.owner;
    let mut changes = lacking.subscribe();
    let _ = changes.wait_for(Option::is_some).await;
    loop {
        tokio::time::sleep(NOTICEABLE).await;
        let message = changes.borrow_and_update().clone().unwrap_or_default();
        tracing::info!(sync = %owner, "{message}");
        worker.status.set_waiting(Awaited::dependency(&message));
        let report = worker.status.report();
        // Once the wait is overdue, that failure stands, also after a restart.
        let is_overdue = match &report {
            Some(report) => report.outcome == Outcome::Failed && report.has_error(Code::Dependency),
            None => Box::pin(ctx.own_root()).await.is_ok_and(|root| root.lacks_a_dependency()),
        };
        if !is_overdue {
            let report = report.map_or_else(|| SyncReport::new(owner), without_changes);
            let report = SyncReport { outcome: Outcome::Skipped, errors: Vec::new(), message, ..report };
            worker.handle.announce(SyncEvent::Passed(&report));
        }
        let _ = changes.changed().await;
    }
}

/// The last pass has announced its changes already, and a wait makes none.
fn without_changes(mut report: SyncReport) -> SyncReport {
    report.objects.retain(|object| object.action != Action::Prune);
    for object in report.objects.iter_mut().filter(|object| object.action.is_change()) {
        object.action = Action::Unchanged;
    }
    report
}

/// The dependency may move between this agent and another during the wait.
async fn until_ready(worker: &Worker, ctx: &SyncContext, wanted: Wanted<'_>, tell: &(impl Fn(&str) + Sync)) {
    let label = wanted.owner.label();
    let mut workers = worker.services.workers.subscribe();
    loop {
        let other = worker.services.worker(&label);
        let moved = workers.wait_for(|now| now.get(&label).map(Arc::as_ptr) != other.as_ref().map(Arc::as_ptr));
        let ready = async {
            match &other {
                Some(other) => until_ready_here(&worker.handle, ctx, other, wanted, tell).await,
                None => until_ready_by_ledger(ctx, wanted, tell).await,
            }
        };
        tokio::select! {
            () = ready => return,
            _ = async { moved.await.is_ok() } => {}
        }
    }
}

async fn until_ready_here(
    handle: &Handle,
    ctx: &SyncContext,
    other: &Handle,
    wanted: Wanted<'_>,
    tell: &(impl Fn(&str) + Sync),
) {
    let ours = handle.triggers();
    let theirs = other.triggers();
    // One commit may change both Syncs, and the other's poll may be yet to come.
    if ours.repository == theirs.repository && ours.folder == theirs.folder && theirs.schedule.is_none() {
        other.send(Event::PollRequested(wanted_since(handle).unwrap_or_else(Instant::now)));
    }
    let by_ledger = async || until_ready_by_ledger(other.context().as_deref().unwrap_or(ctx), wanted, tell).await;
    // Only the ledger says that a pass which still waits for health has applied all.
    if !wanted.needs_health && other.context().is_none_or(|ctx| !ctx.policy.observe) {
        return by_ledger().await;
    }
    let is_skipped = |machine: &Machine| machine.last().is_some_and(|last| last.outcome == Outcome::Skipped);
    let is_ready = |machine: &Machine| {
        let lack = match machine.last() {
            Some(last) if last.unready.is_some() || machine.is_at_rest() => last.unready.as_deref(),
            _ => Some(UNFINISHED),
        };
        lack.inspect(|lack| tell(lack)).is_none()
    };
    loop {
        other.until(|machine| is_skipped(machine) || is_ready(machine)).await;
        if other.read(is_skipped) {
            // The other Sync is suspended, and what it applied before may well be running.
            tokio::select! {
                () = by_ledger() => return,
                () = other.until(|machine| !is_skipped(machine)) => continue,
            }
        }
        let passes = other.read(Machine::passes_ended);
        // A Sync that only observes has no ledger, and has just compared.
        let Some(ledger) = other.ledger() else { return };
        let Some(lack) = Box::pin(wanted.proof.lack(&ledger.root)).await else { return };
        tell(&lack);
        // No pass of the other Sync need follow when one of its own dependencies catches up.
        let max_wait = if ledger.root.settings.depends_on.is_empty() { ctx.policy.timeout } else { engine::POLL };
        _ = tokio::time::timeout(max_wait, other.until(|machine| machine.passes_ended() != passes)).await;
    }
}

async fn until_ready_by_ledger(ctx: &SyncContext, wanted: Wanted<'_>, tell: &(impl Fn(&str) + Sync)) {
    tell("its state is being read");
    Box::pin(engine::until_ready(ctx, wanted, tell)).await;
}

/// A config file with a cycle is refused as a whole, but Sync resources arrive one by one.
fn refuse_cycle(worker: &Worker, ctx: &SyncContext) -> Result<(), SyncError> {
    let own = &worker.handle.owner;
    let depends_on = |owner: &Owner| Some(worker.services.worker(&owner.label())?.triggers().depends_on.clone());
    let Some(cycle) = dependency::cycle([own.clone()], depends_on, |owner| owner == own) else { return Ok(()) };
    let name = |owner: &Owner| if ctx.may_learn_of(owner) { owner.to_string() } else { "another namespace".into() };
    let names = cycle.iter().map(name).collect::<Vec<_>>().join(" -> ");
    Err(SyncError::new(Code::Config, format!("dependsOn has a cycle: {names}; remove one link")))
}
