//! Hands each watch event to the owners that it concerns. Nothing of an object is kept.

use super::manager::Shared;
use super::seat::{Due, Haste, Life, Seat, Sighting};
use super::watches::Watch;
use crate::cluster::ledger::{LEDGER_LABEL, RETIRING_ANNOTATION};
use crate::cluster::{Change, Query};
use crate::model::ledger::{HoldKind, Role};
use crate::model::owner::SYNC_LABEL;
use crate::model::{Meta, ObjectId, Partial};
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// An autoscaler may be deleted only to be created again.
const AUTOSCALER_GRACE: Duration = Duration::from_secs(20);

pub fn objects(shared: &Shared, watch: &Watch, change: Change<Partial>) {
    let resource = &watch.topic.resource;
    match change {
        Change::Put(Partial { metadata }) => {
            let id = metadata.id(resource);
            deliver(shared, watch, &id, &metadata, true);
            watch.members().iter().for_each(|seat| notice_move(seat, &id, &metadata));
        }
        Change::Gone(Partial { metadata }) => deliver(shared, watch, &metadata.id(resource), &metadata, false),
        Change::Listed(objects) => {
            let present = objects.into_iter().map(|object| object.metadata.id(resource)).collect();
            watch.members().iter().for_each(|seat| notice_absent(seat, watch, &present));
        }
        Change::Broken(_) | Change::Resumed => {}
    }
}

/// Delivers an object as its page of a list arrives, and leaves only its name for the list's end.
pub fn listed(shared: &Shared, watch: &Watch, Partial { metadata }: Partial) -> Partial {
    deliver(shared, watch, &metadata.id(&watch.topic.resource), &metadata, true);
    Partial { metadata: Meta { name: metadata.name, namespace: metadata.namespace, ..Meta::default() } }
}

/// The label leads to its owner even before that has joined the watch, so a joiner misses nothing.
fn deliver(shared: &Shared, watch: &Watch, id: &ObjectId, meta: &Meta, is_there: bool) {
    let live = is_there.then_some(meta);
    let labelled = meta.label(SYNC_LABEL).and_then(|label| shared.seat(label));
    if let Some(seat) = labelled.filter(|seat| seat.targets(watch.topic.connection)) {
        notice(&seat, id, live);
        if seat.role_of(id).is_some() {
            return;
        }
    }
    // The label may be what was tampered with.
    watch.members().iter().for_each(|seat| notice(seat, id, live));
}

/// An object that another Sync has taken leaves its old owner's ledger, as one that was deleted does.
fn notice_move(seat: &Seat, id: &ObjectId, live: &Meta) {
    let is_anothers = live.label(SYNC_LABEL).is_some_and(|label| label != seat.label);
    // With pruning off, a pass does not read what has left the source, and so would change nothing.
    let prunes = || seat.cache.ledger().is_some_and(|stored| stored.ledger.root.settings.prunes());
    if is_anothers && seat.role_of(id) == Some(Role::Leaving) && prunes() {
        seat.update(|state| state.departed.push(id.clone()));
    }
}

impl Seat {
    /// Whether a deletion is held for a Sync that cannot be read. No event says when that Sync can be read again.
    pub fn awaits_a_sibling(&self) -> bool {
        let Some(stored) = self.cache.ledger() else { return false };
        stored.ledger.entries.values().flat_map(|entry| &entry.hold).any(|hold| hold.kind == HoldKind::UnreadSibling)
    }
}

/// Tells `seat` of those of its objects that a list for `watch` should have held.
pub fn notice_absent(seat: &Seat, watch: &Watch, present: &HashSet<ObjectId>) {
    let query = &watch.topic.query;
    let tracked = seat.cache.tracked(&watch.topic.resource.group_kind());
    let in_scope = tracked.iter().filter(|id| match query.fields.is_empty() {
        true => query.namespace.is_empty() || id.namespace == query.namespace,
        false => *query == Query::named(&id.namespace, &id.name),
    });
    in_scope.filter(|id| !present.contains(id)).for_each(|id| notice(seat, id, None));
}

pub fn notice(seat: &Seat, id: &ObjectId, live: Option<&Meta>) {
    let cue = seat.cache.notice(id, live);
    let role = seat.role_of(id);
    if role.is_some() {
        seat.read(|state| state.adapter.clone()).touched(id, live.is_none());
    }
    let has_departed = live.is_none() && role == Some(Role::Leaving);
    if cue.drift || cue.health || has_departed {
        seat.update(|state| {
            state.suspects.extend(cue.drift.then(|| id.clone()));
            state.unjudged.extend(cue.health.then(|| id.clone()));
            state.departed.extend(has_departed.then(|| id.clone()));
        });
    }
}

/// A workload gets its manifest's replicas back when its autoscaler goes, which leaves no trace on the workload.
pub fn autoscalers(watch: &Watch, change: &Change<Partial>) {
    if matches!(change, Change::Gone(_) | Change::Listed(_)) {
        let (members, until) = (watch.members(), Instant::now() + AUTOSCALER_GRACE);
        members.iter().for_each(|seat| seat.cache.await_autoscalers(&watch.topic.query.namespace, until));
        let seats: Vec<_> = members.iter().map(Arc::downgrade).collect();
        tokio::spawn(async move {
            tokio::time::sleep_until(until.into()).await;
            seats.iter().filter_map(Weak::upgrade).for_each(|seat| seat.update(|state| state.want(Due::routine())));
        });
    }
}

pub fn ledgers(shared: &Shared, watch: &Watch, change: Change<Partial>) {
    // A Secret elsewhere can carry any label.
    let owner_of = |root: &Meta| {
        let seat = shared.seat(root.label(LEDGER_LABEL)?)?;
        let is_its_own = seat.owner.namespace == root.namespace && seat.owner.record_name() == root.name;
        (is_its_own && seat.keeps_ledger_by(watch)).then_some(seat)
    };
    match change {
        Change::Put(Partial { metadata }) => owner_of(&metadata).iter().for_each(|seat| sight(seat, &metadata)),
        Change::Gone(Partial { metadata }) => owner_of(&metadata).iter().for_each(|seat| {
            sight(seat, &metadata);
            miss(seat);
        }),
        Change::Listed(roots) => {
            let roots: HashMap<_, _> = roots.iter().map(|root| (&root.metadata.name, &root.metadata)).collect();
            for seat in watch.members() {
                roots.get(&seat.owner.record_name()).map_or_else(|| miss(&seat), |root| sight(&seat, root));
            }
        }
        Change::Broken(_) | Change::Resumed => {}
    }
}

/// Retiring is taken from the event itself: by the time that the ledger could be read, it may be gone.
fn sight(seat: &Seat, root: &Meta) {
    let is_retiring = root.annotation(RETIRING_ANNOTATION).is_some();
    let version = Meta { uid: root.uid.clone(), resource_version: root.resource_version.clone(), ..Meta::default() };
    seat.update(|state| {
        state.record.sighting = Some(Sighting::Present(Arc::new(version)));
        match state.record.life {
            Life::Serving if is_retiring => {
                state.record.life = Life::Retiring;
                state.want(Due::new(Haste::Interrupt));
            }
            Life::Retiring if !is_retiring => state.want(Due::new(Haste::Prompt)),
            _ => {}
        }
    });
}

fn miss(seat: &Seat) {
    seat.update(|state| {
        state.record.sighting = Some(Sighting::Absent);
        if state.record.life == Life::Retiring {
            state.record.life = Life::Retired;
            state.want(Due::new(Haste::Interrupt));
        }
    });
}

/// `known` is the resourceVersion last seen; empty if there was no such object.
pub fn reference(watch: &Watch, known: &mut Option<String>, change: Change<Partial>) {
    let version = match change {
        Change::Put(object) => object.metadata.resource_version,
        Change::Listed(mut objects) => objects.pop().map(|one| one.metadata.resource_version).unwrap_or_default(),
        Change::Gone(_) => String::new(),
        Change::Broken(_) | Change::Resumed => return,
    };
    let before = known.replace(version);
    for seat in watch.members().iter().filter(|_| before != *known) {
        // The first list is news only to an owner that did not wait for it.
        if before.is_some() || seat.read(|state| !state.is_stale) {
            seat.renew(Due::new(Haste::Overtake));
        }
    }
}
