//! Undoing drift, one object at a time, to what was last applied.

use super::operation::{AT_ONCE, OperationContext, all, each};
use super::preflight::{Finding, Prior, preflight};
use super::session::{self, LedgerSession};
use super::wait::{WaitKind, WaitTarget};
use super::{SyncContext, namespace, write};
use crate::api::sync::Apply;
use crate::model::chart::Purpose;
use crate::model::drift::Edit;
use crate::model::id::join_api_version;
use crate::model::ledger::{Entries, LedgerRoot};
use crate::model::release::Release;
use crate::model::{ApiErrorKind, Code, ObjectId, Policy, Position, Redactor, SyncError, Verdict};
use crate::plan::editors;
use crate::plan::prepare::{self, Context};
use crate::plan::redaction::{Redact, Redacted};
use crate::plan::step::Change;
use crate::plan::{Desired, Item, Step};
use futures::stream::{self, StreamExt as _};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

const MAX_REPAIR: Duration = Duration::from_secs(120);
/// How long drift that is ready to be undone waits for the next dry run, which may be stuck on a webhook.
const NEXT_DRY_RUN_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Drift {
    pub id: ObjectId,
    pub api_version: String,
    pub uid: String,
    pub source: Position,
    pub was_deleted: bool,
    /// Who changed what. Empty for a deletion.
    pub edits: Vec<Edit>,
    /// `Ok` if repaired; else why not.
    pub repaired: Result<(), Unrepaired>,
}

impl std::fmt::Display for Drift {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let edits: Vec<_> = self.edits.iter().map(Edit::to_string).collect();
        match edits.is_empty() {
            _ if self.was_deleted => write!(f, "{} was deleted", self.id),
            true => write!(f, "{} was changed", self.id),
            false => write!(f, "{} was changed {}", self.id, edits.join(", and ")),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Unrepaired {
    /// Paused, outside a window, observing, or the manifest cannot be had. Trying again at once is useless.
    Withheld(String),
    /// Another Sync or deployer has taken the object, so a pass would fail.
    Claimed(String),
    /// The object was deleted to make way for a newer manifest, which only a pass may apply.
    Superseded,
    Failed(SyncError),
}

impl std::fmt::Display for Unrepaired {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Withheld(reason) | Self::Claimed(reason) => reason,
            Self::Superseded => "the next pass that succeeds creates it from its newer manifest",
            Self::Failed(problem) => &problem.message,
        })
    }
}

/// How a repair ended.
#[derive(Default)]
pub struct RepairOutcome {
    pub drifts: Vec<Drift>,
    /// The objects that the repair did not get to, which need another repair.
    pub unfinished: BTreeSet<ObjectId>,
}

impl Redact for RepairOutcome {
    fn redact(&mut self, redactor: &Redactor) {
        // Edits name managers and fields, and hold no value.
        for Drift { repaired, edits: _, id: _, api_version: _, uid: _, source: _, was_deleted: _ } in &mut self.drifts {
            match repaired {
                Err(Unrepaired::Failed(error)) => error.redact(redactor),
                Err(Unrepaired::Withheld(reason) | Unrepaired::Claimed(reason)) => reason.redact(redactor),
                Err(Unrepaired::Superseded) | Ok(()) => {}
            }
        }
    }
}

/// An object that differs from its manifest.
struct Difference {
    item: Item,
    edits: Vec<Edit>,
    is_superseded: bool,
    /// The object went with the namespace of `createNamespace`.
    needs_namespace: bool,
}

/// Undoes drift of these objects. It runs beside the repairs of other objects, and while a pass of the same owner
/// fetches or waits; it stops early for a pass that needs to write. Objects that turn out to be unchanged yield
/// nothing. While paused, outside a window, in observe mode or unless `apply` is `always`, it only reports.
/// It starts no write once it is cancelled.
pub async fn repair(ctx: &SyncContext, objects: &[ObjectId]) -> Redacted<Result<RepairOutcome, SyncError>> {
    let mut repaired = repair_unless_preempted(ctx, objects).await;
    // Two Syncs that adopt would take the object from each other for ever, if each loss started a pass.
    for drift in repaired.iter_mut().flat_map(|it| &mut it.drifts).filter(|_| ctx.policy.adopt) {
        if matches!(drift.repaired, Err(Unrepaired::Claimed(_))) {
            let reason = "another owner has taken it; the next pass takes it back, and `espalier reconcile` starts one";
            drift.repaired = Err(Unrepaired::Withheld(reason.into()));
        }
    }
    Redacted::new(repaired, &ctx.cache.redactor())
}

async fn repair_unless_preempted(ctx: &SyncContext, objects: &[ObjectId]) -> Result<RepairOutcome, SyncError> {
    // Taking an object from another owner is for a pass to decide.
    let policy =
        Policy { adopt: ctx.policy.profile.takes_over_by_name, timeout: MAX_REPAIR, ..Policy::clone(&ctx.policy) };
    let ctx =
        &SyncContext { policy: Arc::new(policy), siblings: None, cancel: ctx.cancel.child_token(), ..ctx.clone() };
    let untouched = || RepairOutcome { drifts: Vec::new(), unfinished: objects.iter().cloned().collect() };
    let Some(mut lock) = ctx.cancel.run_until_cancelled(ctx.cache.write_lock.shared()).await else {
        return Ok(untouched());
    };
    if ctx.cache.drifted(objects).is_empty() {
        return Ok(RepairOutcome::default());
    }
    let mut op = OperationContext::new(ctx, false);
    let mut session = LedgerSession::new(ctx);
    let preempted = async {
        lock.preempted().await;
        ctx.cancel.cancel();
        std::future::pending().await
    };
    let repaired = tokio::select! {
        repaired = Box::pin(repair_with(&mut op, &mut session, objects)) => repaired,
        never = preempted => never,
    };
    session.release_lease(&op).await;
    repaired.or_else(|problem| if problem.code == Code::Cancelled { Ok(untouched()) } else { Err(problem) })
}

async fn repair_with(
    op: &mut OperationContext<'_>,
    session: &mut LedgerSession,
    objects: &[ObjectId],
) -> Result<RepairOutcome, SyncError> {
    let ctx = op.ctx;
    op.discovery = op.with_deadline("discovery", op.cluster.discovery()).await??;
    op.redactor = ctx.cache.redactor();
    loop {
        let asked = Instant::now();
        let (differences, mut repaired) = find(op, session, objects).await?;
        if differences.is_empty() && repaired.drifts.is_empty() {
            return Ok(repaired);
        }
        let writes = differences.iter().any(|difference| !difference.is_superseded);
        let needs_lease = |session: &LedgerSession| writes && !session.is_locked() && allowed(ctx, session).is_ok();
        // Taking the Lease is a write too, so it is done only if the ledger last read allows writes.
        if needs_lease(session) {
            op.check_cancelled("the Lease")?;
            session.lock(op).await?;
        }
        // Another agent may have made this very change, for a newer revision.
        if !session.load(op).await? || needs_lease(session) {
            continue;
        }
        let op = &*op;
        let withheld = allowed(ctx, session).err();
        if withheld.is_none() && differences.iter().any(|difference| difference.needs_namespace) {
            op.with_grace("the namespace", namespace::create(op)).await??;
        }
        repaired.unfinished.extend(differences.iter().map(|difference| difference.item.desired.id.clone()));
        let take = |drift: Option<Drift>| {
            drift.iter().for_each(|drift| _ = repaired.unfinished.remove(&drift.id));
            repaired.drifts.extend(drift);
        };
        let restoring = each(differences, |difference| restore(op, difference, withheld.as_deref(), asked), take);
        // Objects whose repair is cut short stay in `unfinished`.
        let _ = op.with_grace("the server to take the repair", restoring).await;
        return Ok(repaired);
    }
}

/// Returns `None` if the operation ended before this object was reached.
async fn restore(
    op: &OperationContext<'_>,
    difference: Difference,
    withheld: Option<&str>,
    asked: Instant,
) -> Option<Drift> {
    let Difference { mut item, edits, is_superseded, .. } = difference;
    let cache = &op.ctx.cache;
    let was_deleted = item.step == Step::Write(Change::Create);
    let desired = item.desired.clone();
    op.check_cancelled("").ok()?;
    if withheld.is_none() && !is_superseded {
        item = write::write(op, item).await;
        cache.mark_applied(&item, asked);
    }
    cache.note_label(&item);
    let repaired = match (withheld, item.problem()) {
        (Some(reason), _) => Err(Unrepaired::Withheld(reason.into())),
        _ if is_superseded => Err(Unrepaired::Superseded),
        (_, Some(problem)) => match problem.clone() {
            SyncError { code: Code::Conflict, message, .. } => Err(Unrepaired::Claimed(message)),
            problem => Err(Unrepaired::Failed(problem)),
        },
        (None, None) => Ok(()),
    };
    let verdict = match &item.live {
        Some(live) => live.verdict.clone(),
        None => was_deleted.then(Verdict::absent),
    };
    if let Some(verdict) = verdict.filter(|_| repaired.is_err()) {
        cache.set_verdict(&desired.id, op.redact(verdict));
    }
    let id = desired.id.clone();
    let api_version = desired.resource.api_version();
    let source = desired.source.clone();
    let uid = item.live.map(|live| live.uid).unwrap_or_default();
    Some(Drift { id, api_version, uid, source, was_deleted, edits, repaired })
}

fn allowed(ctx: &SyncContext, session: &LedgerSession) -> Result<(), String> {
    match () {
        () if ctx.policy.observe => Err("it only observes".into()),
        () if ctx.policy.apply == Apply::OnChange => Err("it has apply: onChange".into()),
        () if ctx.policy.apply == Apply::OnRequest => Err("it has apply: onRequest".into()),
        () if !session.stored.exists() => Err("its ledger is gone".into()),
        () => session::write_permission(ctx, session.root()),
    }
}

/// Returns the objects that differ. `RepairOutcome` holds those with no manifest and those whose dry run was too slow.
async fn find(
    op: &OperationContext<'_>,
    session: &LedgerSession,
    objects: &[ObjectId],
) -> Result<(Vec<Difference>, RepairOutcome), SyncError> {
    let cache = &op.ctx.cache;
    let entries = &session.stored.ledger.entries;
    if cache.drifted(objects).iter().any(|(_, desired)| desired.is_none()) && !cache.has_rendered_again() {
        op.with_deadline("the source", render_again(op, session)).await?;
    }
    let mut manifests = Vec::new();
    let mut drifts = Vec::new();
    for (id, desired) in cache.drifted(objects) {
        match (desired, entries.get(&id)) {
            (Some(desired), _) => manifests.push(desired),
            (None, None) => {}
            (None, Some(entry)) => drifts.push(Drift {
                api_version: join_api_version(&id.group, &entry.version),
                id,
                uid: String::new(),
                source: entry.source.clone(),
                was_deleted: false,
                edits: Vec::new(),
                repaired: Err(Unrepaired::Withheld(
                    "the manifest that was last applied cannot be rendered again".into(),
                )),
            }),
        }
    }
    let (mut unfinished, mut differences): (BTreeSet<_>, _) =
        (manifests.iter().map(|it| it.id.clone()).collect(), Vec::new());
    let comparing = async {
        let count = manifests.len();
        let compare = |desired: Arc<Desired>| async move {
            let prior = Prior::of_changed(op, &desired, count);
            (desired.id.clone(), compare(op, desired, prior, entries).await)
        };
        let mut compared = stream::iter(manifests).map(compare).buffer_unordered(AT_ONCE);
        loop {
            let max_wait = if differences.is_empty() { MAX_REPAIR } else { NEXT_DRY_RUN_WAIT };
            let Ok(Some((id, difference))) = tokio::time::timeout(max_wait, compared.next()).await else { break };
            unfinished.remove(&id);
            differences.extend(difference);
        }
    };
    op.with_deadline("the server's dry runs", comparing).await?;
    Ok((differences, RepairOutcome { drifts, unfinished }))
}

async fn compare(
    op: &OperationContext<'_>,
    desired: Arc<Desired>,
    prior: Prior,
    entries: &Entries,
) -> Option<Difference> {
    let cache = &op.ctx.cache;
    let asked = Instant::now();
    let Finding { mut item, fields, manager, live, .. } = preflight(op, desired, prior, entries).await;
    cache.mark_applied(&item, asked);
    let policy = &op.ctx.policy;
    // A Namespace that the source declares is restored from its manifest instead, with its labels.
    let needs_namespace = item.refused().is_some_and(|(desired, refusal)| {
        refusal.why == ApiErrorKind::MissingNamespace
            && policy.create_namespace
            && desired.id.namespace == policy.default_namespace
            && !entries.contains_key(&ObjectId::of_namespace(&policy.default_namespace))
    });
    match &item.step {
        Step::Unchanged | Step::Skip => return None,
        _ if needs_namespace => item.step = Step::Write(Change::Create),
        Step::Refused(refusal) => item.step = Step::refused(&item.desired, refusal, false),
        _ => {}
    }
    // Restoring the old object would block the newer manifest again, unless that manifest is invalid anyway.
    let is_superseded = match cache.successor(&item.desired.id).filter(|_| item.step == Step::Write(Change::Create)) {
        Some(newer) => match preflight(op, newer, Prior::ProbablyAbsent, entries).await.item.step {
            Step::Refused(refusal) => refusal.is_transient(),
            step => step == item.step,
        },
        None => false,
    };
    let edits = live.map(|live| editors::edits(&live.metadata, &live.value(), &fields, manager.as_deref()));
    Some(Difference { item, edits: edits.unwrap_or_default(), is_superseded, needs_namespace })
}

/// Renders the recorded revisions again, for the manifests that a restart or another agent's pass left unknown.
async fn render_again(op: &OperationContext<'_>, session: &LedgerSession) {
    let ctx = op.ctx;
    let ledger = &session.stored.ledger;
    let mut is_thorough = true;
    for (revision, release) in revisions(&ledger.root, session.is_unfinished() && !ctx.cache.is_own_record()) {
        let Ok(artifact) = ctx.source_of(release).at(revision, op.deadline).await else {
            is_thorough = false;
            continue;
        };
        let context = Context {
            policy: &ctx.policy,
            discovery: &op.discovery,
            entries: &Default::default(),
            health_checker: &op.health_checker,
        };
        let Ok(rendered) = artifact.render(ledger.root.chart_history(Purpose::Recall), op.deadline).await else {
            continue;
        };
        ctx.cache.conceal(&rendered.redactor);
        if prepare::prepare(&rendered, &context).is_ok_and(|set| ctx.cache.restore_manifests(&set.objects)) {
            break;
        }
    }
    if is_thorough {
        ctx.cache.note_rendered_again();
    }
}

/// The revisions to render again. During another agent's unfinished pass, only that pass's revision is safe.
fn revisions(root: &LedgerRoot, is_contested: bool) -> Vec<(&str, Option<&Release>)> {
    let attempted = root.attempt.iter().map(|attempt| (&attempt.revision, None));
    let released = root.history.iter().rev().take(3).map(|release| (&release.revision, Some(release)));
    let earlier = root.applied.iter().map(|revision| (revision, None)).chain(released);
    let all = earlier.filter(|_| !is_contested).chain(attempted).filter(|(revision, _)| !revision.id.is_empty());
    let mut revisions = Vec::new();
    for next in all.map(|(revision, release)| (revision.id.as_str(), release)) {
        revisions.extend((!revisions.contains(&next)).then_some(next));
    }
    revisions
}

/// Reads the ledger into the cache, so that drift can be repaired before any pass has run.
pub async fn track(ctx: &SyncContext) -> Result<(), SyncError> {
    let mut op = OperationContext::new(ctx, false);
    let mut session = LedgerSession::new(ctx);
    op.discovery = op.with_deadline("discovery", op.cluster.discovery()).await??;
    session.lock_writes().await;
    session.load(&op).await.map(drop)
}

/// Reads these objects and caches their verdicts. Returns true if a verdict changed.
pub async fn refresh_health(ctx: &SyncContext, objects: &[ObjectId]) -> bool {
    let op = &OperationContext::new(ctx, false);
    let cache = &ctx.cache;
    let redactor = &cache.redactor();
    let awaited = |id: &ObjectId| {
        Some(WaitTarget::new(
            id,
            &cache.resource(id)?,
            if cache.expires(id) { WaitKind::Expiring } else { WaitKind::Ordinary },
        ))
    };
    let refresh = |awaited: WaitTarget| async move {
        if !cache.begin_judging(&awaited.id) {
            return false;
        }
        let Ok(verdict) = awaited.read(op, true).await else {
            cache.fail_judging(&awaited.id);
            return false;
        };
        cache.set_verdict(&awaited.id, Redacted::new(verdict, redactor))
    };
    let changes = op.with_deadline("", all(objects.iter().filter_map(awaited).collect(), refresh)).await;
    changes.is_ok_and(|changes| changes.contains(&true))
}
