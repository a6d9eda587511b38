//! Holds a pass back until the Syncs that it depends on are applied and healthy.

use super::SyncEvent;
use super::passes::known_answer;
use super::seat::{Head, Life, Seat, State};
use crate::engine::{self, Announcer, Artifact, Proof, SyncContext, Wanted};
use crate::model::{Action, Code, Outcome, Owner, Prerequisite, SyncError, SyncReport};
use crate::plan::dependency::UNFINISHED;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::watch;

/// A shorter wait is not worth showing.
const NOTICEABLE: Duration = Duration::from_millis(300);

/// The revision that the dependencies are ready for, if there are any. Fails at the Sync's timeout, saying what it
/// still lacks.
pub async fn wait(seat: &Arc<Seat>, ctx: &SyncContext) -> Result<Option<String>, SyncError> {
    let is_exempt = |state: &State| {
        !engine::awaits_dependencies(&ctx.policy, state.record.controls.as_ref()) || state.record.life != Life::Serving
    };
    if seat.triggers().depends_on.is_empty() || seat.read(is_exempt) {
        return Ok(None);
    }
    if let Some(cycle) = cycle(seat) {
        return Err(cycle);
    }
    let (deadline, lacking) = (Instant::now() + ctx.policy.timeout, watch::Sender::new(String::new()));
    let all_ready = async {
        loop {
            let (wanted, asked) = (wanted_since(seat), Instant::now());
            let proof = Proof::new(ctx, artifact(seat, ctx).await, deadline);
            let has_moved =
                |head: &Head| head.asked > asked && head.answer.as_ref().is_ok_and(|id| *id != proof.revision());
            tokio::select! {
                () = each_ready(seat, ctx, &proof, &lacking) => {}
                () = seat.until(|state| state.head.as_ref().is_some_and(has_moved)) => continue,
            }
            // A commit that has come meanwhile may change them too.
            if wanted == wanted_since(seat) {
                return proof.revision();
            }
        }
    };
    tokio::select! {
        biased;
        proved = Box::pin(all_ready) => Ok(Some(proved)),
        () = show(seat, &lacking) => Ok(None),
        () = async { guard_meanwhile(seat, ctx).await; seat.until(is_exempt).await } => Ok(None),
        () = tokio::time::sleep_until(deadline.into()) => {
            let timeout = humantime::format_duration(ctx.policy.timeout);
            Err(SyncError::new(Code::Dependency, format!("after {timeout}, still {}", *lacking.borrow())))
        }
    }
}

/// What the next pass will be offered. A source that hangs must leave time for the dependencies.
async fn artifact(seat: &Seat, ctx: &SyncContext) -> Option<Arc<dyn Artifact>> {
    let deadline = Instant::now() + ctx.policy.timeout / 2;
    match seat.read(|state| known_answer(state, state.due?)) {
        Some(known) => ctx.manifests.at(&known.ok()?, deadline).await.ok(),
        None => ctx.manifests.head(wanted_since(seat).unwrap_or_else(Instant::now), deadline).await.ok(),
    }
}

async fn each_ready(seat: &Arc<Seat>, ctx: &SyncContext, proof: &Proof<'_>, lacking: &watch::Sender<String>) {
    let triggers = seat.triggers();
    // The first may have changed while the last was awaited.
    for Prerequisite { owner, needs_health } in
        std::iter::repeat_n(&triggers.depends_on, triggers.depends_on.len().min(2)).flatten()
    {
        let is_private = triggers.is_tenant && owner.namespace != seat.owner.namespace;
        let announcer = Announcer::of_dependency(ctx, owner);
        let tell = |lack: &str| {
            let lack = if is_private { "it is not ready" } else { lack };
            let words = format!("waiting for the Sync {owner}: {lack}");
            announcer.say(words.clone());
            lacking.send_if_modified(|before| std::mem::replace(before, words) != *before);
        };
        announcer.during(until_ready(seat, ctx, Wanted { owner, needs_health: *needs_health, proof }, &tell)).await;
    }
}

/// Drift is repaired during the wait, which takes the ledger that no pass has read yet.
async fn guard_meanwhile(seat: &Arc<Seat>, ctx: &SyncContext) {
    tokio::time::sleep(NOTICEABLE).await;
    if seat.cache.ledger().is_none() && Box::pin(engine::track(ctx)).await.is_ok() {
        let root = seat.root();
        seat.update(|state| state.record.left = root);
        seat.note_controls();
        seat.catch_up().await;
    }
    // Otherwise the page would show a pause that has ended, until the pass reads the ledger.
    let controls = seat.read(|state| state.record.controls.clone());
    if seat.root().zip(controls).is_some_and(|(root, controls)| root.controls != controls) {
        let _ = Box::pin(engine::track(ctx)).await;
    }
    seat.take_up_drift();
}

fn wanted_since(seat: &Seat) -> Option<Instant> {
    seat.read(|state| state.due?.since)
}

/// Never returns.
async fn show(seat: &Seat, lacking: &watch::Sender<String>) {
    let mut changes = lacking.subscribe();
    let _ = changes.wait_for(|message| !message.is_empty()).await;
    loop {
        tokio::time::sleep(NOTICEABLE).await;
        let message = changes.borrow_and_update().clone();
        tracing::info!(sync = %seat.owner, "{message}");
        seat.shared.status_store.set_waiting(&seat.owner, &message);
        let report = seat.report().map_or_else(|| SyncReport::new(&seat.owner), without_changes);
        // Once the wait is overdue, that failure stands.
        if report.outcome != Outcome::Failed || report.errors.iter().all(|error| error.code != Code::Dependency) {
            seat.tell(SyncEvent::Passed(&SyncReport {
                outcome: Outcome::Skipped,
                errors: Vec::new(),
                message,
                ..report
            }));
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

async fn until_ready(seat: &Seat, ctx: &SyncContext, other: Wanted<'_>, tell: &(impl Fn(&str) + Sync)) {
    let (mut roll, label) = (seat.shared.roll.subscribe(), other.owner.label());
    loop {
        let served = seat.shared.seat(&label);
        let is_served_alike =
            |now: Option<Arc<Seat>>| now.as_ref().map(Arc::as_ptr) == served.as_ref().map(Arc::as_ptr);
        let moved = async { while roll.changed().await.is_ok() && is_served_alike(seat.shared.seat(&label)) {} };
        let ready = async {
            match &served {
                Some(served) => until_ready_here(seat, ctx, served, other, tell).await,
                None => until_ready_by_ledger(ctx, other, tell).await,
            }
        };
        tokio::select! {
            () = ready => return,
            () = moved => {}
        }
    }
}

async fn until_ready_here(
    seat: &Seat,
    ctx: &SyncContext,
    other: &Seat,
    wanted: Wanted<'_>,
    tell: &(impl Fn(&str) + Sync),
) {
    let (ours, theirs) = (seat.triggers(), other.triggers());
    // One commit may change both, and the other's poll may be yet to come.
    if (&ours.repository, &ours.folder) == (&theirs.repository, &theirs.folder) && theirs.schedule.is_none() {
        other.look(wanted_since(seat).unwrap_or_else(Instant::now));
    }
    let job_of_other = other.read(|state| state.ctx.clone());
    // Only the ledger says that a pass which still waits for health has applied all.
    if !wanted.needs_health && job_of_other.as_ref().is_none_or(|ctx| !ctx.policy.observe) {
        return until_ready_by_ledger(job_of_other.as_deref().unwrap_or(ctx), wanted, tell).await;
    }
    let is_skipped = |state: &State| state.last.as_ref().is_some_and(|last| last.outcome == Outcome::Skipped);
    let is_ready = |state: &State| {
        let is_looking = state.is_looking || (state.look.is_some() && state.serving_job().is_some());
        let lack = match &state.last {
            Some(last) if last.unready.is_some() => last.unready.as_deref(),
            Some(_) if !is_looking && state.due.is_none() && state.running.is_none() => None,
            _ => Some(UNFINISHED),
        };
        lack.inspect(|lack| tell(lack)).is_none()
    };
    loop {
        other.until(|state| is_skipped(state) || is_ready(state)).await;
        let Some(job_of_other) = other.read(|state| is_skipped(state).then(|| state.ctx.clone())) else {
            let passes = other.read(|state| state.record.passes);
            // One that only observes has no ledger, and has just looked.
            let Some(root) = other.root() else { return };
            let Some(lack) = Box::pin(wanted.proof.lack(&root)).await else { return };
            tell(&lack);
            // No pass of the other Sync need follow when one of its own dependencies catches up.
            let patience = if root.settings.depends_on.is_empty() { ctx.policy.timeout } else { engine::POLL };
            _ = tokio::time::timeout(patience, other.until(|state| state.record.passes != passes)).await;
            continue;
        };
        // It is paused, and what it applied before may well be running.
        tokio::select! {
            () = until_ready_by_ledger(job_of_other.as_deref().unwrap_or(ctx), wanted, tell) => return,
            () = other.until(|state| !is_skipped(state)) => {}
        }
    }
}

async fn until_ready_by_ledger(ctx: &SyncContext, wanted: Wanted<'_>, tell: &(impl Fn(&str) + Sync)) {
    tell("its state is being read");
    Box::pin(engine::until_ready(ctx, wanted, tell)).await;
}

/// A config file with a cycle is refused as a whole, but custom resources arrive one by one.
fn cycle(seat: &Seat) -> Option<SyncError> {
    let (mut paths, mut seen) = (vec![vec![seat.owner.clone()]], HashSet::new());
    while let Some(path) = paths.pop() {
        let Some(last) = path.last().and_then(|last| seat.shared.seat(&last.label())) else { continue };
        for Prerequisite { owner: next, .. } in &last.triggers().depends_on {
            let path = [&path[..], std::slice::from_ref(next)].concat();
            if *next == seat.owner {
                let is_visible = |owner: &&Owner| !seat.triggers().is_tenant || owner.namespace == seat.owner.namespace;
                let name = |owner| Some(owner).filter(is_visible).map_or("another namespace".into(), Owner::to_string);
                let names = path.iter().map(name).collect::<Vec<_>>().join(" -> ");
                return Some(SyncError::new(Code::Config, format!("dependsOn has a cycle: {names}; remove one link")));
            }
            if seen.insert(next.clone()) {
                paths.push(path);
            }
        }
    }
    None
}
