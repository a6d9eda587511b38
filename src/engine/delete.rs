//! Carrying out deletions and releases, in the reverse of the order of writing.

use super::Progress;
use super::notice::Announcer;
use super::run::{Run, all};
use super::survey;
use crate::cluster::{Precondition, Write};
use crate::model::owner::{MOVING_TO, SYNC_LABEL};
use crate::model::problem::first_few;
use crate::model::{Code, Meta, ObjectId, Partial, Problem, Refusal, Resource, Why};
use crate::plan::guard::{self, Permit};
use crate::plan::intents::{Intent, Intents};
use crate::plan::order::{self, Node};
use crate::plan::prune::{self, Departure, Fate, Situation};
use crate::plan::residents;
use chrono::Utc;
use serde_json::json;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Each retry follows another writer's change to the object.
const RACES: usize = 8;

impl Run<'_> {
    /// The only way in which the engine deletes. Returns the object if it lingers.
    pub async fn delete(
        &self,
        resource: &Resource,
        id: &ObjectId,
        permit: &Permit,
        propagation: &str,
    ) -> Result<Option<Meta>, Refusal> {
        let read = Precondition { uid: permit.uid(), resource_version: permit.resource_version() };
        let lingering = self.cluster.delete(resource, &id.namespace, &id.name, read, propagation).await?;
        tracing::info!(sync = %self.job.policy.owner, "deleted {id}");
        Ok(lingering.map(|object| object.metadata))
    }
}

/// The departures that need a write or are terminating, in stages. A ManagedResource's go all at once.
pub fn stages(run: &Run<'_>, departures: &[Departure]) -> Vec<Vec<usize>> {
    let is_due = |departure: &Departure| departure.needs_write() || departure.fate == Fate::Terminating;
    let due: Vec<_> = (0..departures.len()).filter(|&at| is_due(&departures[at])).collect();
    let absent = Meta::default();
    let live = |at: usize| departures[at].live.as_ref().unwrap_or(&absent);
    let needs: Vec<_> = due.iter().map(|&at| order::depends_on(live(at)).unwrap_or_default()).collect();
    let node = |(&at, depends_on): (&usize, _)| Node {
        id: &departures[at].id,
        wave: order::wave(live(at)).unwrap_or(0),
        depends_on,
    };
    let (levels, _) = order::levels(&due.iter().zip(needs.iter().map(Vec::as_slice)).map(node).collect::<Vec<_>>());
    let mut stages = BTreeMap::<_, Vec<usize>>::new();
    for (&at, level) in due.iter().zip(levels) {
        let departure = &departures[at];
        // Releases come first, so that nothing that is to stay is still ours when its Namespace is judged.
        let (is_deletion, rank) =
            (!matches!(departure.fate, Fate::Release(_) | Fate::HandOver(_)), order::rank(&departure.id));
        let (is_container, is_last) = (rank <= order::Rank::Definition, Intents::of(live(at)).has(Intent::PruneLast));
        let place = match run.job.policy.gardener {
            Some(_) => (is_deletion, is_container, None),
            None => (is_deletion, is_container, Some((is_last, Reverse(level), Reverse(rank)))),
        };
        stages.entry(place).or_default().push(at);
    }
    stages.into_values().collect()
}

/// Deletes or releases the objects of one stage. Each is judged again if it has changed since it was read.
pub async fn carry_out(
    run: &Run<'_>,
    departures: &mut [Departure],
    stage: &[usize],
    situation: &Situation<'_>,
) -> Result<(), Problem> {
    run.may_go_on("deletions")?;
    let before: &[Departure] = departures;
    let settle = |at: usize| async move {
        let mut departure = before[at].clone();
        if run.may_go_on("").is_ok() {
            let was_due = departure.needs_write();
            Box::pin(settle(run, &mut departure, before, situation)).await;
            departure.report(false).iter().filter(|_| was_due).for_each(|report| run.job.tell(Progress::Done(report)));
        }
        (at, departure)
    };
    for (at, departure) in run.finishing("deletions", all(stage.to_vec(), settle)).await? {
        departures[at] = departure;
    }
    match stage.iter().any(|&at| departures[at].needs_write()) {
        true => run.may_go_on("deletions"),
        false => Ok(()),
    }
}

async fn settle(run: &Run<'_>, departure: &mut Departure, others: &[Departure], situation: &Situation<'_>) {
    // What is inside may have changed without the container's own version changing.
    let mut is_stale = matches!(departure.fate, Fate::Delete(_)) && residents::has_contents(&departure.id);
    let mut refusal = Refusal::new(Why::Conflict, "something else keeps changing it");
    for _ in 0..RACES {
        if is_stale {
            let (planned, seen) = (departure.fate.clone(), departure.contents.take());
            departure.live = None;
            survey::inspect(run, departure, situation).await;
            if let Some((contents, seen)) = departure.contents.as_mut().zip(seen) {
                contents.remember_dependants(seen);
            }
            if departure.fate == Fate::Open {
                departure.fate = match (planned, prune::reconsider(departure, others, situation)) {
                    // A second look may spare an object, and never doom one.
                    (spared @ (Fate::Release(_) | Fate::HandOver(_)), Fate::Delete(_)) => spared,
                    (_, fate) => fate,
                };
            }
        }
        match attempt(run, departure).await {
            Ok(fate) => return departure.fate = fate,
            Err(race) if matches!(race.why, Why::Conflict | Why::NotServed) => is_stale = true,
            Err(last) => {
                refusal = last;
                break;
            }
        }
    }
    let (id, source) = (&departure.id, &departure.entry.source);
    let verb = if matches!(departure.fate, Fate::Release(_) | Fate::HandOver(_)) { "release" } else { "delete" };
    departure.fate = Fate::Fail(Problem::new(Code::Prune, format!("{id} ({source}): cannot {verb} it: {refusal}")));
}

async fn attempt(run: &Run<'_>, departure: &mut Departure) -> Result<Fate, Refusal> {
    let (id, policy) = (&departure.id, &run.job.policy);
    let (Some(resource), Some(live)) = (&departure.resource, &departure.live) else {
        return Ok(departure.fate.clone());
    };
    let patch = async |metadata| {
        let patch = json!({"metadata": metadata});
        match run.cluster.write::<Partial>(resource, &id.namespace, &id.name, Write::MergePatch(&patch)).await {
            Err(refusal) if refusal.why != Why::NotFound => Err(refusal),
            _ => Ok(()),
        }
    };
    match &departure.fate {
        Fate::Release(reason) => {
            let marks = json!({policy.origin_key(): null, MOVING_TO: null, crate::plan::GARDENER_DESCRIPTION: null});
            patch(
                json!({"resourceVersion": live.resource_version, "labels": {SYNC_LABEL: null}, "annotations": marks}),
            )
            .await?;
            Ok(Fate::Left(reason.clone()))
        }
        Fate::HandOver(heir) => {
            patch(json!({"resourceVersion": live.resource_version, "annotations": {MOVING_TO: heir.to_string()}}))
                .await?;
            Ok(Fate::Keep(prune::moving_to(heir)))
        }
        Fate::Delete(permit) => {
            // First, since nothing would name them once their StatefulSet is gone.
            let claims = Resource::known("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
            for (claim, permit) in &departure.claims {
                run.delete(&claims, claim, permit, "Background").await?;
            }
            let waits_for_pods = policy.gardener.is_some() && matches!(id.group.as_str(), "apps" | "batch");
            let lingering =
                run.delete(resource, id, permit, if waits_for_pods { "Foreground" } else { "Background" }).await?;
            Ok(lingering.map_or(Fate::Deleted, |live| {
                departure.live = Some(live);
                Fate::Terminating
            }))
        }
        Fate::Terminating if policy.gardener.is_some() && is_overdue(live) => {
            patch(json!({"resourceVersion": live.resource_version, "finalizers": null})).await?;
            Ok(Fate::Terminating)
        }
        fate => Ok(fate.clone()),
    }
}

/// Whether the object has asked, in Gardener's way, to lose its finalizers by now.
pub fn is_overdue(live: &Meta) -> bool {
    let allowed = live.annotation("resources.gardener.cloud/finalize-deletion-after");
    let allowed = allowed.and_then(|text| humantime::parse_duration(text).ok()).filter(|time| !time.is_zero());
    let waited = live.deletion_timestamp.and_then(|since| (Utc::now() - since).to_std().ok());
    !live.finalizers.is_empty() && allowed.zip(waited).is_some_and(|(allowed, waited)| waited >= allowed)
}

/// Whether something outside `stage` waits for an operator to finalize it.
pub fn lingers(departures: &[Departure], stage: &[usize]) -> bool {
    let awaits =
        |it: &Departure| it.fate == Fate::Terminating && it.live.as_ref().is_some_and(guard::awaits_an_operator);
    departures.iter().enumerate().any(|(at, departure)| awaits(departure) && !stage.contains(&at))
}

/// Waits, for `patience` at most, until the terminating objects that `matters` picks are gone. Finalizers are never removed.
pub async fn await_gone(
    run: &Run<'_>,
    departures: &mut [Departure],
    matters: fn(&Meta) -> bool,
    patience: Duration,
) -> Result<(), Problem> {
    let announcer = Announcer::of_pass(run.job);
    let gone = poll_until_gone(run, departures, matters, patience, &announcer);
    // A caller that comes back every few seconds records what lingers as its failure.
    if run.job.options.linger.is_some() { gone.await } else { announcer.during(gone).await }
}

async fn poll_until_gone(
    run: &Run<'_>,
    departures: &mut [Departure],
    matters: fn(&Meta) -> bool,
    patience: Duration,
    announcer: &Announcer<'_>,
) -> Result<(), Problem> {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(20));
    loop {
        let lingers =
            |departure: &Departure| departure.fate == Fate::Terminating && departure.live.as_ref().is_some_and(matters);
        let lingering: Vec<_> = (0..departures.len()).filter(|&at| lingers(&departures[at])).collect();
        let describe = |departure: &Departure| {
            (
                departure.id.clone(),
                format!("terminating{}", departure.live.as_ref().map(guard::finalizers).unwrap_or_default()),
            )
        };
        let pending: Vec<_> = lingering.iter().map(|&at| describe(&departures[at])).collect();
        if pending.is_empty() {
            return Ok(());
        }
        announcer.say_pending(run, pending.iter().cloned());
        let what = first_few(pending.iter().map(|(id, state)| format!("{id} ({state})")), 5);
        if started.elapsed() >= patience {
            return Err(Problem::new(Code::Prune, format!("still not gone: {what}; look at what should finalize it")));
        }
        run.pause(pause, &what).await?;
        pause = (pause * 2).min(Duration::from_secs(1));
        let before: &[Departure] = departures;
        let read = |at: usize| async move {
            let (id, resource) = (&before[at].id, before[at].resource.as_ref()?);
            Some((at, run.cluster.get::<Partial>(resource, &id.namespace, &id.name).await.ok()?))
        };
        for (at, now) in run.within(&what, all(lingering, read)).await?.into_iter().flatten() {
            let departure = &mut departures[at];
            match now.filter(|now| departure.live.as_ref().is_some_and(|live| live.uid == now.metadata.uid)) {
                Some(now) => departure.live = Some(now.metadata),
                None => departure.fate = Fate::Deleted,
            }
        }
    }
}
