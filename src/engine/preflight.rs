//! Preflight: asking the server, by dry runs, what applying an object would do.

use super::listing::by_kind;
use super::operation::{OperationContext, all, each};
use super::prediction::{How, Outlook, predict};
use crate::model::error::first_few;
use crate::model::ledger::Entries;
use crate::model::owner::SYNC_ORIGIN;
use crate::model::{ApiError, ApiErrorKind, ApiResource, Live, Partial, SyncError};
use crate::plan::step::{self, Change, LiveState, Ownership};
use crate::plan::{Desired, Item, Step, deferral, diff, images, room, takeover};
use serde_json::Value;
use std::collections::HashMap;
use std::sync::Arc;

/// From this many objects of a kind, one list is cheaper than reading each.
const MANY: usize = 40;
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
}

/// What is known of an object before its dry run.
pub enum Prior {
    ProbablyAbsent,
    ProbablyPresent,
    Read(Box<Live>),
}

/// Settles the step of each chosen item, or marks it `Refused`.
pub async fn preflight_all(
    run: &OperationContext<'_>,
    items: &mut [Item],
    chosen: Vec<usize>,
    entries: &Entries,
) -> Result<(), SyncError> {
    let wants: Vec<_> = chosen.iter().map(|&at| items[at].want.clone()).collect();
    let was_applied = |want: &Desired| entries.get(&want.id).is_some_and(|entry| entry.body.is_some());
    let known = wants.iter().enumerate().filter(|(_, want)| was_applied(want) && run.serves(want));
    let mut kinds = by_kind(known.map(|(at, want)| (at, &want.id, &want.resource)));
    kinds.retain(|kind| kind.members.len() >= MANY);
    let work = async {
        let lists = all((0..kinds.len()).collect(), |at| {
            let kind = &kinds[at];
            let keep = move |live: Live| Some((kind.find(&live.metadata)?, Box::new(live)));
            async move { run.list_owned(&kind.resource, &kind.namespaces(), false, keep).await }
        });
        let mut read: HashMap<_, _> = lists.await.into_iter().flatten().flatten().collect();
        let preflight = |at: usize| {
            let guess = if was_applied(&wants[at]) { Prior::ProbablyPresent } else { Prior::ProbablyAbsent };
            let want = wants[at].clone();
            let prior = read.remove(&at).map_or(guess, Prior::Read);
            async move { (at, preflight(run, want, prior, entries).await) }
        };
        each((0..wants.len()).collect(), preflight, |(at, finding)| items[chosen[at]] = finding.item).await;
    };
    run.with_deadline("the server's dry runs", work).await
}

pub async fn preflight(run: &OperationContext<'_>, want: Arc<Desired>, prior: Prior, entries: &Entries) -> Finding {
    let held_a_secret = entries.get(&want.id).is_some_and(|entry| entry.conceals);
    let is_same_manifest = entries.get(&want.id).is_some_and(|entry| entry.body == Some(want.digest));
    let item = Item::new(want.clone(), Step::Unchecked);
    let mut finding = Finding { item, fields: Vec::new(), manager: None, live: None, held_a_secret, is_same_manifest };
    finding.item.step = match Box::pin(finding.ask(run, &want, prior)).await {
        Ok(step) => step,
        // Dry runs are not supported here, so only the write itself can tell.
        Err(refusal) if refusal.why == ApiErrorKind::NoDryRun => match finding.item.live {
            Some(_) => Step::Write(Change::UpdateLive { is_remedial: false }),
            None => Step::Write(Change::Create),
        },
        // The server allocates before it validates. Validate too, so no old Service is deleted for an invalid one.
        Err(refusal) if refusal.why == ApiErrorKind::Allocated => {
            let modest = room::without_allocations(want.value(), &[]).to_string();
            let other =
                run.create::<Partial>(&want, &modest, true).await.err().filter(|it| it.why != ApiErrorKind::Allocated);
            Step::Refused(Box::new(other.unwrap_or(refusal)))
        }
        Err(refusal) if refusal.why == ApiErrorKind::OverQuota && want.id.is("", "Service") => {
            let resource = ApiResource::known("", "v1", "ResourceQuota", "resourcequotas");
            let quotas = run.cluster.list_values(&resource, &want.id.namespace).await.ok().map(Vec::into);
            Step::Refused(Box::new(ApiError { quotas, ..refusal }))
        }
        Err(refusal) => Step::Refused(Box::new(refusal)),
    };
    let has_run = want.expires && is_same_manifest;
    // The TTL controller deletes in the foreground, so an expired Job stays until its Pods are gone.
    let is_going = finding.live.as_ref().is_some_and(|live| live.metadata.is_terminating());
    if has_run && (is_going || finding.item.step == Step::Write(Change::Create)) {
        let live = Some(LiveState { verdict: Some(run.verdict_after_expiry(&want.id).await), ..LiveState::default() });
        let note = "it has run and removed itself; it runs again when its manifest changes".into();
        finding.item = Item { note, live, ..Item::new(want, Step::Unchanged) };
    }
    finding
}

impl Finding {
    async fn ask(&mut self, run: &OperationContext<'_>, want: &Desired, prior: Prior) -> Result<Step, ApiError> {
        if !run.serves(want) {
            return Err(deferral::not_served(want, &run.discovery));
        }
        let read = || run.cluster.get::<Live>(&want.resource, &want.id.namespace, &want.id.name);
        let live = match prior {
            Prior::Read(live) => Some(*live),
            Prior::ProbablyPresent => read().await?,
            // A dry-run apply of an absent object says so, which saves the read.
            Prior::ProbablyAbsent => match self.try_creating(run, want).await {
                Ok(true) => return Ok(Step::Write(Change::Create)),
                Ok(false) => read().await?,
                Err(refusal) if refusal.is_transient() && refusal.why != ApiErrorKind::WebhookDown => {
                    return Err(refusal);
                }
                Err(refusal) if refusal.why == ApiErrorKind::MissingNamespace => return Err(refusal),
                Err(refusal) => Some(read().await.ok().flatten().ok_or(refusal)?),
            },
        };
        let live = match live {
            Some(live) => live,
            None if self.try_creating(run, want).await? => return Ok(Step::Write(Change::Create)),
            None => {
                read().await?.ok_or_else(|| ApiError::new(ApiErrorKind::Busy, "it keeps appearing and disappearing"))?
            }
        };
        let live = self.live.insert(Arc::new(live)).clone();
        self.item.live = Some(run.live_state(want, &live.metadata, Some(&*live)));
        self.item.note = match step::ownership(want, &live.metadata, &run.ctx.policy) {
            Ownership::Compare(note) => note,
            Ownership::Settled(step, note) => {
                self.item.note = note;
                return Ok(step);
            }
            Ownership::Claimed(problem) => match run.is_given_up(&want.id, &live.metadata).await {
                true => format!("moved from Sync {}", live.metadata.annotation(SYNC_ORIGIN).unwrap_or_default()),
                false if run.is_preview => problem.message,
                false => return Ok(Step::rejected(problem)),
            },
        };
        let mut live = live;
        let mut races = 0;
        loop {
            let outlook = predict(run, want, &live, self.is_same_manifest).await?;
            // A controller's write between the read and the dry run would look like a change of ours.
            let is_outrun = outlook.after["metadata"]["resourceVersion"] != *live.metadata.resource_version;
            let newer = if is_outrun && races < MAX_CONFLICT_RETRIES && outlook.changes(&live, want) {
                read().await?
            } else {
                None
            };
            let Some(newer) = newer.filter(|it| it.metadata.uid == live.metadata.uid) else {
                return Ok(self.compare(run, want, &live, outlook));
            };
            live = self.live.insert(Arc::new(newer)).clone();
            races += 1;
            self.item.live = Some(run.live_state(want, &live.metadata, Some(&*live)));
        }
    }

    /// Returns true if the object does not exist and could be created.
    async fn try_creating(&mut self, run: &OperationContext<'_>, want: &Desired) -> Result<bool, ApiError> {
        if !run.is_preview {
            return Ok(run.create::<Partial>(want, &want.body, true).await?.created);
        }
        let written = run.create::<Live>(want, &want.body, true).await?;
        if written.created {
            let after = diff::content(written.object.value(), &want.resource);
            self.item.diff = diff::marked(&want.id, Value::Null, after, &run.redactor, &want.generated);
        }
        Ok(written.created)
    }

    fn compare(&mut self, run: &OperationContext<'_>, want: &Desired, live: &Live, outlook: Outlook) -> Step {
        let id = &want.id;
        let resource = &want.resource;
        let policy = &*run.ctx.policy;
        let Outlook { fitted, after, how, manager, refusal } = outlook;
        self.manager = manager;
        self.item.live.iter_mut().for_each(|live| live.autoscaled = fitted.autoscaled);
        let change = match (&how, &refusal) {
            (How::Never, Some(refusal)) => match step::after_refused_update(want, &live.metadata, refusal, policy) {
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
        let after = diff::content(after, resource);
        let is_plain = self.manager.is_none() && self.item.note.is_empty();
        if before == after && is_plain && takeover::is_managed_at(&live.metadata, &resource.api_version()) {
            return Step::Unchanged;
        }
        if before == after && self.item.note.is_empty() {
            self.item.note = "only the record of who manages its fields changes".into();
        }
        self.fields = diff::changed_fields(&before, &after);
        self.item.images = images::changes(&before, &after);
        if run.is_preview {
            if self.held_a_secret {
                diff::mask_what_goes(&mut before, &after);
            }
            let anew = first_few(want.generated.iter().filter(|field| before.pointer(field).is_some()), 5);
            if !anew.is_empty() {
                let gap = if self.item.note.is_empty() { "" } else { "; " };
                self.item.note += &format!("{gap}the chart generates anew {anew}");
            }
            self.item.diff = diff::marked(id, before, after, &run.redactor, &want.generated);
        }
        Step::Write(change)
    }
}
