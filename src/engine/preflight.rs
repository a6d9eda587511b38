//! Preflight: asking the server, by dry runs, what applying an object would do.

use super::listing::{Kind, by_kind};
use super::operation::{OperationContext, all, each};
use super::prediction::{How, Prediction, Rehearsal, predict, rehearse};
use crate::api::sync::Apply;
use crate::model::drift::DetectedDrift;
use crate::model::error::first_few;
use crate::model::ledger::Entries;
use crate::model::owner::SYNC_ORIGIN;
use crate::model::{ApiError, ApiErrorKind, ApiResource, Code, Live, Partial, SyncError, mention};
use crate::plan::directives::Directive;
use crate::plan::step::{self, Change, LiveState, Ownership};
use crate::plan::{Desired, Item, Step, deferral, diff, editors, images, marks, room, takeover};
use futures::future::{Either, select};
use serde_json::Value;
use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

/// From this many objects of a kind, one list is cheaper than reading each.
const MANY: usize = 40;
/// Up to this many objects, a dry run that turns out to be useless costs less than the round trip that it may save.
const FEW: usize = 8;
/// From this many bytes, an object costs more to hold in a list than to read by itself.
const LARGE: usize = 16 << 10;
const MAX_CONFLICT_RETRIES: usize = 3;

/// What a dry run showed.
pub struct Finding {
    pub item: Item,
    /// JSON pointers to what would change.
    pub fields: Vec<String>,
    /// The field manager that set those fields.
    pub manager: Option<String>,
    /// The object as it was read, if it exists.
    pub live: Option<Arc<Live>>,
    held_a_secret: bool,
    /// Whether this very manifest is the one that was last applied.
    is_same_manifest: bool,
    /// Whether the object is taken from another owner, which needs a write even if no value changes.
    changes_owner: bool,
}

/// What is known of an object before its dry run.
pub enum Prior {
    ProbablyAbsent,
    ProbablyPresent,
    /// It has an earlier manifest, or was edited. The dry run is sent beside the read, which mostly saves a round trip.
    ProbablyDifferent,
    Read(Box<Live>),
}

impl Prior {
    /// For an object that is expected to differ from `desired` or to be gone, and is one of `count` that are checked.
    pub fn of_changed(op: &OperationContext<'_>, desired: &Desired, count: usize) -> Self {
        let cache = &op.ctx.cache;
        // What is sent for such an object depends on what is read.
        let keeps_live_fields = cache.autoscaled(&desired.id).is_some()
            || !desired.ignored.is_empty()
            || !desired.ignored_managers.is_empty()
            || desired.drift_rules.is_some();
        match () {
            () if desired.directives.has(Directive::CreateOnly) => Self::ProbablyPresent,
            () if cache.is_gone(&desired.id) => Self::ProbablyAbsent,
            () if count > FEW || op.is_preview || keeps_live_fields => Self::ProbablyPresent,
            () => Self::ProbablyDifferent,
        }
    }
}

/// Settles the step of each chosen item, or marks it `Refused`.
pub async fn preflight_all(
    op: &OperationContext<'_>,
    items: &mut [Item],
    chosen: Vec<usize>,
    entries: &Entries,
) -> Result<(), SyncError> {
    let manifests: Vec<_> = chosen.iter().map(|&at| items[at].desired.clone()).collect();
    let was_applied = |desired: &Desired| entries.get(&desired.id).is_some_and(|entry| entry.body.is_some());
    let known = manifests.iter().enumerate().filter(|(_, desired)| was_applied(desired) && op.serves(desired));
    let mut kinds = by_kind(known.map(|(at, desired)| (at, &desired.id, &desired.resource)));
    let bytes = |kind: &Kind<'_>| kind.members.values().map(|&at| manifests[at].body.len()).sum::<usize>();
    kinds.retain(|kind| kind.members.len() >= MANY && bytes(kind) < kind.members.len() * LARGE);
    let work = async {
        let lists = all((0..kinds.len()).collect(), |at| {
            let kind = &kinds[at];
            let keep = move |live: Live| Some((kind.find(&live.metadata)?, Box::new(live)));
            async move { op.list_owned(&kind.resource, &kind.namespaces(), false, keep).await }
        });
        let mut read: HashMap<_, _> = lists.await.into_iter().flatten().flatten().collect();
        let preflight = |at: usize| {
            let desired = manifests[at].clone();
            let guess = match entries.get(&desired.id).and_then(|entry| entry.body) {
                None => Prior::ProbablyAbsent,
                Some(body) if body != desired.digest => Prior::of_changed(op, &desired, manifests.len()),
                Some(_) => Prior::ProbablyPresent,
            };
            let prior = read.remove(&at).map_or(guess, Prior::Read);
            async move {
                let _room = op.room_for(&desired).await;
                (at, preflight(op, desired, prior, entries).await)
            }
        };
        let take = |(at, finding): (usize, Finding)| {
            let drift = finding.drift(entries).map(Box::new);
            items[chosen[at]] = Item { drift, ..finding.item };
        };
        each((0..manifests.len()).collect(), preflight, take).await;
    };
    op.with_deadline("the server's dry runs", work).await
}

pub async fn preflight(op: &OperationContext<'_>, desired: Arc<Desired>, prior: Prior, entries: &Entries) -> Finding {
    let held_a_secret = entries.get(&desired.id).is_some_and(|entry| entry.conceals);
    let is_same_manifest = entries.get(&desired.id).is_some_and(|entry| entry.body == Some(desired.digest));
    // An object that is taken over has no earlier manifest, so what differs in it counts as drift.
    let was_applied = entries.get(&desired.id).is_some_and(|entry| entry.body.is_some());
    let desired = desired.with_drift_rules(is_same_manifest || !was_applied);
    let item = Item::new(desired.clone(), Step::Unchecked);
    let mut finding = Finding {
        item,
        fields: Vec::new(),
        manager: None,
        live: None,
        held_a_secret,
        is_same_manifest,
        changes_owner: false,
    };
    finding.item.step = match Box::pin(finding.ask(op, &desired, prior)).await {
        Ok(step) => step,
        // Dry runs are not supported here, so only the write itself can tell.
        Err(refusal) if refusal.why == ApiErrorKind::NoDryRun => match finding.item.live {
            Some(_) => Step::Write(Change::UpdateLive { is_remedial: false }),
            None => Step::Write(Change::Create),
        },
        // The server allocates before it validates. Validate too, so no old Service is deleted for an invalid one.
        Err(refusal) if refusal.why == ApiErrorKind::Allocated => {
            let modest = room::without_allocations(desired.value(), &[]).to_string();
            let other = op
                .create::<Partial>(&desired, &modest, true)
                .await
                .err()
                .filter(|it| it.why != ApiErrorKind::Allocated);
            Step::Refused(Box::new(other.unwrap_or(refusal)))
        }
        Err(refusal) if refusal.why == ApiErrorKind::OverQuota && desired.id.is("", "Service") => {
            let resource = ApiResource::known("", "v1", "ResourceQuota", "resourcequotas");
            let quotas = op.cluster.list_values(&resource, &desired.id.namespace).await.ok().map(Vec::into);
            Step::Refused(Box::new(ApiError { quotas, ..refusal }))
        }
        Err(refusal) => Step::Refused(Box::new(refusal)),
    };
    if op.ctx.options.shows_all_diffs && matches!(finding.item.step, Step::Refused(_) | Step::Failed { .. }) {
        finding.item.diff = finding.diff_of_refused(op);
    }
    let has_run = desired.expires && is_same_manifest;
    // The TTL controller deletes in the foreground, so an expired Job stays until its Pods are gone.
    let is_going = finding.live.as_ref().is_some_and(|live| live.metadata.is_terminating());
    if has_run && (is_going || finding.item.step == Step::Write(Change::Create)) {
        let live =
            Some(LiveState { verdict: Some(op.verdict_after_expiry(&desired.id).await), ..LiveState::default() });
        let note = "it has run and removed itself; it runs again when its manifest changes".into();
        finding.item = Item { note, live, ..Item::new(desired, Step::Unchanged) };
    }
    finding
}

/// Does not wait for the dry run of an object that turns out to be gone, or not ours to compare.
async fn read_and_rehearse(
    op: &OperationContext<'_>,
    desired: &Desired,
) -> Result<(Option<Live>, Option<Rehearsal>), ApiError> {
    // The object may be left alone. If it is written, the server gives its warnings then.
    let cluster = op.cluster.without_warnings();
    let body = desired.body.text();
    let read = pin!(cluster.get::<Live>(&desired.resource, &desired.id.namespace, &desired.id.name));
    let is_compared =
        |live: &Live| matches!(step::ownership(desired, &live.metadata, &op.ctx.policy, false), Ownership::Compare(_));
    match select(read, pin!(rehearse(&cluster, desired, &body))).await {
        Either::Left((Ok(Some(live)), rehearsal)) if is_compared(&live) => Ok((Some(live), Some(rehearsal.await))),
        Either::Left((live, _)) => Ok((live?, None)),
        Either::Right((answer, read)) => Ok((read.await?, Some(answer))),
    }
}

impl Finding {
    /// What others have done to the object since it was applied.
    fn drift(&self, entries: &Entries) -> Option<DetectedDrift> {
        let is_write = matches!(self.item.step, Step::Write(_));
        let entry = entries.get(&self.item.desired.id).filter(|entry| is_write && entry.body.is_some())?;
        let at = chrono::Utc::now();
        let Some(live) = &self.live else {
            // A Job that removes itself is meant to be gone.
            return entry.job.is_none().then(|| DetectedDrift { was_deleted: true, edits: Vec::new(), at });
        };
        if entry.seen.is_some() && entry.seen == self.item.live.as_ref()?.fingerprint {
            return None;
        }
        let mut edits = editors::edits(&live.metadata, &live.value(), &self.fields, self.manager.as_deref());
        // A field that nobody else manages may differ because the manifest has changed.
        edits.retain(|edit| edit.manager.is_some() || self.is_same_manifest && entry.seen.is_some());
        (!edits.is_empty()).then_some(DetectedDrift { was_deleted: false, edits, at })
    }

    /// The server has not said what it would store, so the manifest is set beside the same fields of the live object.
    fn diff_of_refused(&self, op: &OperationContext<'_>) -> String {
        let desired = &self.item.desired;
        let after = desired.value();
        let mut before = self.live.as_ref().map_or(Value::Null, |live| diff::within(live.value(), &after));
        if self.held_a_secret {
            diff::mask_what_goes(&mut before, &after);
        }
        diff::marked(&desired.id, before, after, &op.redactor, &desired.generated)
    }

    async fn ask(&mut self, op: &OperationContext<'_>, desired: &Desired, prior: Prior) -> Result<Step, ApiError> {
        if !op.serves(desired) {
            return Err(deferral::not_served(desired, &op.discovery));
        }
        let read = || op.cluster.get::<Live>(&desired.resource, &desired.id.namespace, &desired.id.name);
        let mut rehearsed = None;
        let live = match prior {
            Prior::Read(live) => Some(*live),
            Prior::ProbablyDifferent => {
                let live;
                (live, rehearsed) = Box::pin(read_and_rehearse(op, desired)).await?;
                live
            }
            Prior::ProbablyPresent => read().await?,
            // A dry-run apply of an absent object says so, which saves the read.
            Prior::ProbablyAbsent => match self.try_creating(op, desired).await {
                Ok(true) => return Ok(Step::Write(Change::Create)),
                Ok(false) => read().await?,
                Err(refusal) if refusal.is_transient() && refusal.why != ApiErrorKind::WebhookDown => {
                    return Err(refusal);
                }
                Err(refusal) if refusal.why == ApiErrorKind::MissingNamespace => return Err(refusal),
                Err(refusal) => match read().await {
                    // An object that cannot be read may be another's, and its refusal may be that of an update.
                    Err(unread) if refusal.why == ApiErrorKind::NoDryRun || unread.is_transient() => {
                        return Err(unread);
                    }
                    live => Some(live.ok().flatten().ok_or(refusal)?),
                },
            },
        };
        let live = match live {
            Some(live) => live,
            None if self.try_creating(op, desired).await? => return Ok(Step::Write(Change::Create)),
            None => {
                read().await?.ok_or_else(|| ApiError::new(ApiErrorKind::Busy, "it keeps appearing and disappearing"))?
            }
        };
        let live = self.live.insert(Arc::new(live)).clone();
        self.item.live = Some(op.live_state(desired, &live.metadata, Some(&*live)));
        let rehearses_adoption = op.is_preview && op.ctx.policy.expands || op.ctx.options.only_adopts;
        let handover = match step::ownership(desired, &live.metadata, &op.ctx.policy, rehearses_adoption) {
            Ownership::Compare(note) => note,
            Ownership::Settled(step, note) => {
                self.item.note = note;
                return Ok(step);
            }
            Ownership::Claimed(what) => Some(match op.is_given_up(&desired.id, &live.metadata).await {
                true => {
                    format!("moved from {}", mention::of(live.metadata.annotation(SYNC_ORIGIN).unwrap_or_default()))
                }
                false if let Some(holder) = op.shares_with(&live.metadata).await => {
                    self.item.note = format!("{holder:#} declares it too, and manages it");
                    return Ok(Step::Skip);
                }
                false if op.ctx.options.only_adopts && marks::is_of_predecessor(&desired.id, &live.metadata) => {
                    "adopted".into()
                }
                false if op.is_preview => {
                    self.item.is_claimed = true;
                    what
                }
                false => return Ok(Step::rejected(desired.problem(Code::Conflict, what))),
            }),
        };
        self.changes_owner = handover.is_some();
        self.item.note = handover.unwrap_or_default();
        let mut live = live;
        let mut races = 0;
        loop {
            let prediction = predict(op, desired, &live, self.is_same_manifest, rehearsed.take()).await?;
            // A controller's write between the read and the dry run would look like a change of ours.
            let is_outrun = prediction.after["metadata"]["resourceVersion"] != *live.metadata.resource_version;
            let newer = if is_outrun && races < MAX_CONFLICT_RETRIES && prediction.changes(&live, desired) {
                read().await?
            } else {
                None
            };
            let Some(newer) = newer.filter(|it| it.metadata.uid == live.metadata.uid) else {
                return Ok(self.compare(op, desired, &live, prediction));
            };
            live = self.live.insert(Arc::new(newer)).clone();
            races += 1;
            self.item.live = Some(op.live_state(desired, &live.metadata, Some(&*live)));
        }
    }

    /// Returns true if the object does not exist and could be created.
    async fn try_creating(&mut self, op: &OperationContext<'_>, desired: &Desired) -> Result<bool, ApiError> {
        if !op.shows_diffs() {
            return Ok(op.create::<Partial>(desired, &desired.body.text(), true).await?.created);
        }
        let written = op.create::<Live>(desired, &desired.body.text(), true).await?;
        if written.created {
            let after = diff::content(written.object.value(), &desired.resource);
            self.item.diff = diff::marked(&desired.id, Value::Null, after, &op.redactor, &desired.generated);
        }
        Ok(written.created)
    }

    fn compare(&mut self, op: &OperationContext<'_>, desired: &Desired, live: &Live, prediction: Prediction) -> Step {
        let id = &desired.id;
        let resource = &desired.resource;
        let policy = &*op.ctx.policy;
        let Prediction { fitted, after, how, manager, refusal } = prediction;
        self.manager = manager;
        self.item.live.iter_mut().for_each(|live| live.autoscaled = fitted.autoscaled);
        let change = match (&how, &refusal) {
            (How::Never, Some(refusal)) => match step::after_refused_update(desired, &live.metadata, refusal, policy) {
                Step::Write(change) => {
                    self.item.note = format!("the plain update is refused: {refusal}");
                    change
                }
                step => return step,
            },
            (How::Apply, _) if !fitted.depends_on_live => Change::Update,
            (How::Apply, _) => Change::UpdateLive { is_remedial: fitted.is_mutated },
            (How::TakeOver(stale), None) => Change::UpdateLive { is_remedial: fitted.is_mutated || !stale.is_empty() },
            _ => Change::UpdateLive { is_remedial: true },
        };
        let mut before = diff::content(live.value(), resource);
        let mut after = diff::content(after, resource);
        let must_write = self.changes_owner || matches!((&how, &refusal), (How::Never, Some(_)));
        let is_plain = self.manager.is_none() && !must_write;
        if before == after && is_plain && takeover::is_managed_at(&live.metadata, &resource.api_version()) {
            return Step::Unchanged;
        }
        if before == after && !must_write {
            // An edit that was taken back by hand is no drift to show for as long as nothing is written.
            if policy.apply != Apply::Always && self.is_same_manifest {
                return Step::Unchanged;
            }
            self.item.note = "only the record of who manages its fields changes".into();
        }
        let ignores_marks = policy.expands && marks::is_of_predecessor(id, &live.metadata)
            || op.ctx.options.only_adopts && marks::is_unclaimed(id, &live.metadata, policy);
        if ignores_marks && change != Change::Recreate {
            [before, after] = [before, after].map(|object| marks::without(object, id, &live.metadata));
            self.item.changes_only_marks = before == after;
            if self.item.changes_only_marks && op.is_preview {
                self.item.note.clear();
                return Step::Unchanged;
            }
        }
        self.fields = diff::changed_fields(&before, &after);
        self.item.images = images::changes(&before, &after);
        if op.shows_diffs() {
            if self.held_a_secret {
                diff::mask_what_goes(&mut before, &after);
            }
            let generated = desired.generated.iter().map(|field| &field.pointer);
            let anew = first_few(generated.filter(|field| before.pointer(field).is_some()), 5);
            if !anew.is_empty() {
                let gap = if self.item.note.is_empty() { "" } else { "; " };
                self.item.note += &format!("{gap}the chart generates anew {anew}");
            }
            self.item.diff = diff::marked(id, before, after, &op.redactor, &desired.generated);
        }
        Step::Write(change)
    }
}
