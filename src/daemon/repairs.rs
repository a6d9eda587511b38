//! Undoes drift as the watches report it, beside any pass, and backs off from a fight over an object.

use super::backoff::{Fight, sleep_until};
use super::seat::{Due, Haste, Life, Seat, State, apart};
use super::{SyncEvent, verdicts};
use crate::cluster::Event;
use crate::engine::{self, Drift, Repaired, SyncContext, Unrepaired};
use crate::model::ledger::Suspension;
use crate::model::owner::OwnerKind;
use crate::model::problem::first_few;
use crate::model::{Digest, ObjectId, SyncError, Time};
use crate::plan::editors::Edit;
use chrono::Utc;
use futures::FutureExt as _;
use futures::stream::{FuturesUnordered, StreamExt as _};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Repairs at once, so that one that is stuck on a slow webhook does not hold up the next.
const MAX_AT_ONCE: usize = 16;
/// For one repair. Past that, the log and the metrics have the rest.
const MAX_EVENTS: usize = 50;
/// How long a deleted object stays away for a commit that may be meant to replace it.
const COMMIT_GRACE: Duration = Duration::from_secs(5);
const AFTER_FAILURE: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Repairs {
    /// Suspects whose turn has not come.
    queued: BTreeSet<ObjectId>,
    in_hand: HashSet<ObjectId>,
    /// Only objects that drifted lately.
    quarrels: HashMap<ObjectId, Quarrel>,
}

struct Quarrel {
    fight: Fight,
    next_at: Instant,
    /// What was last said of a drift that stayed, so that it is said once.
    said: Option<Digest>,
    has_failed: bool,
}

/// What says whether a repair may write. A repair ends when this changes, and starts over under the new terms.
#[derive(Clone, PartialEq)]
struct Terms {
    generation: u64,
    life: Life,
    pause: Option<Suspension>,
}

impl Terms {
    fn of(state: &State) -> Self {
        let pause = state.record.controls.as_ref().and_then(|controls| controls.pause.clone());
        Self { generation: state.generation, life: state.record.life, pause }
    }
}

struct Round {
    ctx: Arc<SyncContext>,
    began: Time,
    suspects: Vec<ObjectId>,
    result: Result<Repaired, SyncError>,
}

pub async fn run(seat: &Seat) {
    let (mut repairs, mut rounds) = (Repairs::default(), FuturesUnordered::new());
    // Deleted objects wait apart from the rounds, so that they take no edit's place.
    let (mut graces, mut waited) = (FuturesUnordered::new(), Vec::new());
    loop {
        let (ctx, terms) = seat.read(|state| (state.serving_job(), Terms::of(state)));
        let ctx = ctx.filter(|_| rounds.len() < MAX_AT_ONCE);
        let mut next_at = None;
        if let Some(ctx) = ctx.clone() {
            let suspects;
            (suspects, next_at) = repairs.take_due(Instant::now());
            let (replaceable, mut suspects): (Vec<_>, _) =
                suspects.into_iter().partition(|id| seat.cache.may_have_made_way(id));
            if !replaceable.is_empty() {
                graces.push(tokio::time::timeout(COMMIT_GRACE, let_a_new_commit_go_first(seat)).map(|_| replaceable));
            }
            suspects.append(&mut waited);
            if !suspects.is_empty() {
                rounds.push(repair(seat, ctx, terms, suspects));
            }
        }
        let has_room = rounds.len() < MAX_AT_ONCE;
        let is_news =
            |state: &State| !state.suspects.is_empty() || (has_room && ctx.is_none() && state.serving_job().is_some());
        tokio::select! {
            biased;
            () = seat.stop.cancelled() => break,
            Some(round) = rounds.next() => repairs.settle(seat, round),
            Some(suspects) = graces.next() => waited.extend(suspects),
            () = seat.until(is_news) => repairs.queued.append(&mut seat.update(|state| std::mem::take(&mut state.suspects))),
            () = sleep_until(next_at) => {}
        }
    }
    while rounds.next().await.is_some() {}
}

async fn repair(seat: &Seat, ctx: Arc<SyncContext>, terms: Terms, suspects: Vec<ObjectId>) -> Round {
    let (began, cancel) = (Utc::now(), seat.stop.child_token());
    let (own, ids) =
        (SyncContext { cancel: cancel.clone(), progress: None, ..SyncContext::clone(&ctx) }, suspects.clone());
    let repairing = async { apart(async move { engine::repair(&own, &ids).await }).await.flatten() };
    let revoking = async {
        seat.until(|state| Terms::of(state) != terms).await;
        cancel.cancel();
        std::future::pending().await
    };
    let result = tokio::select! {
        biased;
        never = revoking => never,
        result = repairing => result,
    };
    Round { ctx, began, suspects, result }
}

/// People push a change that no update can make, and delete the old object without waiting for the next poll. Restored,
/// it would block the commit, and a Job would run again.
async fn let_a_new_commit_go_first(seat: &Seat) {
    let tried = seat.cache.ledger().and_then(|stored| Some(stored.ledger.root.attempt.as_ref()?.revision.id.clone()));
    let asked = Instant::now();
    if seat.triggers().schedule.is_none() {
        seat.look(asked);
    }
    seat.until(|state| {
        let head = state.head.as_ref();
        let has_polled = state.look.is_none() && !state.is_looking || head.is_some_and(|head| head.since >= asked);
        let is_new = head.is_none_or(|head| head.answer.as_ref().is_ok_and(|id| Some(id) != tried.as_ref()));
        has_polled && (!is_new || state.due.is_none() && state.running.is_none())
    })
    .await;
}

impl Seat {
    /// Drift that was left to the next pass, for a pause or a newer manifest, is undone if that pass fails or waits.
    pub fn take_up_drift(&self) {
        let restorable = self.cache.restorable();
        if !restorable.is_empty() {
            self.update(|state| state.suspects.extend(restorable));
        }
    }
}

impl Repairs {
    /// The suspects whose turn it is, and when the next one's comes.
    fn take_due(&mut self, now: Instant) -> (Vec<ObjectId>, Option<Instant>) {
        let Self { queued, in_hand, quarrels } = self;
        let held_until = |id: &ObjectId| quarrels.get(id).map(|quarrel| quarrel.next_at).filter(|at| *at > now);
        let due: Vec<_> = queued.extract_if(.., |id| !in_hand.contains(id) && held_until(id).is_none()).collect();
        in_hand.extend(due.iter().cloned());
        (due, queued.iter().filter_map(held_until).min())
    }

    fn settle(&mut self, seat: &Seat, Round { ctx, began, suspects, result }: Round) {
        let now = Instant::now();
        self.quarrels.retain(|_, quarrel| !quarrel.fight.is_over(now));
        suspects.iter().for_each(|id| _ = self.in_hand.remove(id));
        self.in_hand.shrink_to(16);
        let Repaired { mut drifts, mut unfinished } = match result {
            Ok(repaired) => repaired,
            Err(problem) => {
                let is_news = suspects.iter().filter(|id| self.failed(id, &problem, now)).count() > 0;
                if is_news {
                    tracing::warn!(sync = %seat.owner, "cannot check {} for drift: {problem}", first_few(&suspects, 3));
                }
                return;
            }
        };
        self.queued.append(&mut unfinished);
        // An object that stays missing, or is back after that, has another health.
        let was_left = |id: &ObjectId| self.quarrels.get(id).is_some_and(|quarrel| quarrel.said.is_some());
        if drifts.iter().any(|drift| drift.repaired.is_err()) || suspects.iter().any(was_left) {
            verdicts::announce(seat);
        }
        let mut events = Vec::new();
        drifts.retain(|drift| {
            let had_failed = self.quarrels.get(&drift.id).is_some_and(|quarrel| quarrel.has_failed);
            let is_news = match &drift.repaired {
                Ok(()) => self.answered(&drift.id, None, now),
                Err(Unrepaired::Withheld(_)) => {
                    seat.update(|state| state.withheld_at = state.withheld_at.max(Some(began)));
                    self.answered(&drift.id, Some(Digest::of([describe(drift)])), now)
                }
                Err(Unrepaired::Superseded) => {
                    seat.want(Due::new(Haste::Prompt));
                    self.answered(&drift.id, Some(Digest::of([describe(drift)])), now)
                }
                Err(Unrepaired::Failed(problem)) => {
                    // A pass can do more, such as recreate it, and otherwise shows the failure in the status.
                    if had_failed && !seat.read(State::has_failed) {
                        seat.want(Due::routine());
                    }
                    self.failed(&drift.id, problem, now)
                }
            };
            seat.shared.status_store.record_drift(&seat.owner, drift, is_news);
            if is_news {
                let pause = self.quarrels.get(&drift.id).map(|quarrel| quarrel.fight.pause()).unwrap_or_default();
                events.extend(announce(seat, drift, pause));
            }
            is_news
        });
        if !drifts.is_empty() {
            seat.tell(SyncEvent::Drifted(&drifts));
        }
        if !events.is_empty() && !ctx.policy.observe {
            events.truncate(MAX_EVENTS);
            tokio::spawn(async move {
                for event in &events {
                    ctx.target.post(event).await;
                }
            });
        }
    }

    /// Counts one more round over `id`. True unless `said` is what was said the last time.
    fn answered(&mut self, id: &ObjectId, said: Option<Digest>, now: Instant) -> bool {
        let fight = Fight::answered(self.quarrels.get(id).map(|quarrel| quarrel.fight), now);
        let before =
            self.quarrels.insert(id.clone(), Quarrel { fight, next_at: fight.next_at(), said, has_failed: false });
        said.is_none() || before.is_none_or(|before| before.said != said)
    }

    /// As `answered`, and tries again: no further event may come.
    fn failed(&mut self, id: &ObjectId, problem: &SyncError, now: Instant) -> bool {
        let is_news = self.answered(id, Some(Digest::of([&problem.message])), now);
        if let Some(quarrel) = self.quarrels.get_mut(id) {
            (quarrel.next_at, quarrel.has_failed) = (quarrel.next_at.max(now + AFTER_FAILURE), true);
        }
        self.queued.insert(id.clone());
        is_news
    }
}

/// Tells the log, and returns the Event. While writes are withheld, so are Events.
fn announce(seat: &Seat, drift: &Drift, pause: Duration) -> Option<Event> {
    let (what, is_fight) = (describe(drift), !pause.is_zero());
    let (reason, message) = match &drift.repaired {
        Ok(()) if is_fight => ("DriftFight", format!("{what}; {}", fight_advice(drift, pause, seat.owner.kind))),
        Ok(()) => ("DriftRepaired", format!("{what}; restored it from {}", drift.source)),
        Err(Unrepaired::Failed(problem)) => ("DriftRepairFailed", format!("{what}; cannot repair it: {problem}")),
        Err(why) => ("", format!("{what}; not repaired: {why}")),
    };
    let (sync, object, manager) = (&seat.owner, &drift.id, last_editor(drift).and_then(|edit| edit.manager.as_deref()));
    let is_warning = is_fight || drift.repaired.is_err();
    match is_warning {
        true => tracing::warn!(%sync, %object, manager, "drift: {message}"),
        false => tracing::info!(%sync, %object, manager, "drift: {message}"),
    }
    let namespace = if object.namespace.is_empty() { "default" } else { &object.namespace }.into();
    let (about, api_version, uid) = (object.clone(), drift.api_version.clone(), drift.uid.clone());
    (!reason.is_empty()).then_some(Event { about, api_version, uid, namespace, is_warning, reason, message })
}

fn describe(Drift { id, edits, was_deleted, .. }: &Drift) -> String {
    let edits: Vec<_> = edits.iter().map(Edit::to_string).collect();
    match edits.is_empty() {
        _ if *was_deleted => format!("{id} was deleted"),
        true => format!("{id} was changed"),
        false => format!("{id} was changed {}", edits.join(", and ")),
    }
}

/// In a fight, that is the rival.
fn last_editor(drift: &Drift) -> Option<&Edit> {
    drift.edits.last()
}

fn fight_advice(drift: &Drift, pause: Duration, owner: OwnerKind) -> String {
    let Edit { manager, fields } = last_editor(drift).cloned().unwrap_or_default();
    let rival = manager.as_deref().unwrap_or("another writer");
    let remedy = match owner {
        OwnerKind::ManagedResource => "annotate its manifest with resources.gardener.cloud/ignore: \"true\"".into(),
        OwnerKind::Sync if fields.is_empty() => "annotate its manifest with espalier.dev/mode: ignore".into(),
        OwnerKind::Sync => {
            let (ObjectId { kind, name, .. }, paths) = (&drift.id, serde_json::json!(fields));
            format!("add to the Sync ignoreFields: [{{kind: {kind}, name: {name:?}, paths: {paths}}}]")
        }
    };
    let pause = humantime::format_duration(pause);
    format!("espalier is fighting {rival} over it, and backs off for {pause}; to end the fight, {remedy}")
}
