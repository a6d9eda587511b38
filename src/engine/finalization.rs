//! Finalizing an owner: its objects are deleted or released, and its ledger is removed last.

use super::family::Moves;
use super::operation::{OperationContext, all};
use super::session::{LedgerSession, MAX_ATTEMPTS, Stop};
use super::{Progress, SyncContext, delete, hooks, inspection};
use crate::model::ledger::{Attempt, Ledger, LedgerRoot, Role, Rollout, Settings};
use crate::model::owner::SYNC_ORIGIN;
use crate::model::profile::Deletion;
use crate::model::{
    ApiResource, Code, Digest, Live, ObjectId, ObjectReport, Outcome, Owner, Partial, Rendered, SyncError, SyncReport,
};
use crate::plan::guard::{self, DeleteReason};
use crate::plan::hook::{Occasions, Phase};
use crate::plan::hooks::due;
use crate::plan::permission::WriteBlock;
use crate::plan::prepare::{self, Context};
use crate::plan::prune::{self, AllowPrune, PruneAction, PruneCandidate, PruneContext};
use crate::plan::redaction::Redacted;
use crate::plan::{record, secret_words};
use chrono::Utc;
use serde_json::Value;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

/// How long to wait for objects that have only Kubernetes' own finalizers left.
const OWN_FINALIZERS: Duration = Duration::from_secs(10);
const SIBLING_TIME: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finalization {
    Now,
    /// Only report what would be done.
    Preview,
}

/// Deletes or releases the objects, as the policy and the ledger say. `succeeded` means that the ledger is gone; `held`
/// and `failed` keep it, marked `retiring`, for a retry. Skipped by a suspension or a window. Needs no source.
pub async fn finalize(ctx: &SyncContext, how: Finalization) -> Redacted<SyncReport> {
    let ctx = &SyncContext { is_finalizing: true, ..ctx.clone() };
    let op = OperationContext::new(ctx, how == Finalization::Preview);
    let session = LedgerSession::new(ctx);
    let mut finalizer = Finalizer {
        op,
        session,
        settings: Settings::default(),
        moves: Moves::default(),
        candidates: Vec::new(),
        ancestors: HashSet::new(),
        settled: Vec::new(),
        warning: None,
    };
    let mut ended = Err(Stop::Again);
    // Retry, because a pass that is being stopped may still write its last record without the Lease.
    for _ in 0..MAX_ATTEMPTS {
        if matches!(ended, Err(Stop::Again)) {
            ended = Box::pin(finalizer.finalize()).await;
        }
    }
    let mut report = SyncReport::new(&ctx.policy.owner);
    match ended {
        Ok(()) => {}
        Err(Stop::Skipped(reason)) => (report.outcome, report.message) = (Outcome::Skipped, reason),
        Err(Stop::Failed(problems)) => report.errors = problems,
        Err(Stop::Again) => {
            report.errors.push(SyncError::new(Code::Superseded, "another agent wrote the ledger; run again"))
        }
    }
    report.errors.splice(0..0, finalizer.candidates.iter().filter_map(PruneCandidate::problem).cloned());
    finalizer.conceal_what_failed().await;
    if !report.errors.is_empty() {
        report.outcome = Outcome::Failed;
    } else if finalizer.is_held() {
        report.outcome = Outcome::Held;
    }
    if report.outcome != Outcome::Succeeded && finalizer.session.is_locked() {
        let _ = finalizer.record(Some(report.outcome), report.errors.clone()).await;
    }
    finalizer.session.unlock(&finalizer.op).await;
    report.revision = finalizer.session.root().applied.as_ref().map(|applied| applied.id.clone()).unwrap_or_default();
    let Finalizer { op, settled, candidates, warning, .. } = finalizer;
    report.warnings.extend(warning);
    let departed = candidates.iter().filter_map(|candidate| candidate.report(op.is_preview));
    report.objects = settled.into_iter().chain(departed).collect();
    op.redact(SyncReport { finished_at: Some(Utc::now()), context: ctx.state_cluster.context(), ..report })
}

impl SyncContext {
    /// Returns why the owner may not be finalized now, if it is suspended or outside its windows.
    pub fn obstacle_to_deletion(&self, root: &LedgerRoot) -> Option<String> {
        let window = || Some(WriteBlock::by_window(self.windows(), Utc::now())?.explain(&self.as_arguments()));
        self.suspension(root).or_else(window)
    }

    /// Returns why the owner may not be finalized now, if it is suspended.
    pub fn suspension(&self, root: &LedgerRoot) -> Option<String> {
        let block = WriteBlock::by_suspension(self.policy.suspend, Some(&root.controls), Utc::now());
        let WriteBlock::Suspended(pause) = block.filter(|_| !self.options.ignore_suspension)? else {
            return Some(
                "the Sync is suspended by its `suspend` field, so nothing is deleted; set that to false".into(),
            );
        };
        let reason = if pause.reason.is_empty() { String::new() } else { format!(" ({})", pause.reason) };
        let by = &pause.by;
        let sync = self.as_arguments();
        Some(format!("the Sync is suspended by {by}{reason}, so nothing is deleted; run `espalier resume {sync}`"))
    }
}

struct Finalizer<'a> {
    op: OperationContext<'a>,
    session: LedgerSession,
    settings: Settings,
    moves: Moves,
    candidates: Vec<PruneCandidate>,
    /// The Sync's own resource, the Sync that delivers that, and so on. Their finalizers wait for this one, so
    /// waiting for them would never end.
    ancestors: HashSet<ObjectId>,
    /// Reports on hooks, and on objects that went before the last hooks ran.
    settled: Vec<ObjectReport>,
    warning: Option<String>,
}

impl Finalizer<'_> {
    async fn finalize(&mut self) -> Result<(), Stop> {
        let ctx = self.op.ctx;
        self.session.lock_writes().await;
        if ctx.policy.profile.releases_kept_objects || ctx.policy.keep_objects != Some(true) {
            self.op.refresh_discovery(self.op.started).await?;
        }
        self.session.load(&self.op).await?;
        if !self.session.stored.exists() && ctx.inherited.is_empty() {
            return Err(self.session.store().absent().into());
        }
        self.stop_if_suspended()?;
        if !self.op.is_preview {
            if let Some(block) = WriteBlock::by_window(ctx.windows(), Utc::now()).filter(|_| !self.has_never_run()) {
                return Err(Stop::Skipped(block.explain(&ctx.as_arguments())));
            }
            self.stop_the_daemons().await?;
            if let Err(problem) = self.session.lock(&mut self.op).await
                && !self.is_namespace_terminating().await
            {
                return Err(problem.into());
            }
            self.session.load(&self.op).await?;
        }
        let recorded = &self.session.root().settings;
        self.settings = Settings { keep_objects: ctx.policy.keeps_on_delete(recorded), ..recorded.clone() };
        self.conceal_the_hooks();
        self.plan().await?;
        if self.op.is_preview {
            return Ok(());
        }
        self.stop_if_suspended()?;
        self.drop_unwanted_hooks().await?;
        if !self.is_stalled() && self.run_hooks(Phase::PreDelete).await? {
            self.plan().await?;
        }
        // Once a StatefulSet is gone, only the ledger knows which claims a Secret is held for.
        if self.session.is_locked()
            && self.candidates.iter().any(|it| it.action.is_held() && !it.entry.claims.is_empty())
        {
            self.record(None, Vec::new()).await?;
        }
        self.remove_objects().await?;
        if self.is_held() || !self.session.is_locked() {
            return Ok(());
        }
        self.record(None, Vec::new()).await?;
        if self.run_hooks(Phase::PostDelete).await? {
            let candidates = std::mem::take(&mut self.candidates);
            self.settled.extend(candidates.iter().filter_map(|candidate| candidate.report(false)));
            self.plan().await?;
            self.remove_objects().await?;
        }
        if !self.is_held() {
            self.session.remove(&self.op).await?;
        }
        Ok(())
    }

    fn stop_if_suspended(&self) -> Result<(), Stop> {
        let suspension = self.op.ctx.suspension(self.session.root()).filter(|_| !self.has_never_run());
        suspension.map_or(Ok(()), |reason| Err(Stop::Skipped(reason)))
    }

    /// Whether the ledger has no attempt and no entries, so that a suspension or window has nothing to protect.
    fn has_never_run(&self) -> bool {
        self.session.root().attempt.is_none() && self.session.stored.ledger.entries.is_empty()
    }

    /// The ledger does not say which parts of a hook are secret, so all that may be are masked.
    fn conceal_the_hooks(&mut self) {
        let root = self.session.root();
        if !root.plain_delete_hooks {
            self.conceal(root.delete_hooks.iter().map(|hook| hook.value()).collect());
        }
    }

    /// A policy that refuses a deletion may quote the object.
    async fn conceal_what_failed(&mut self) {
        let op = &self.op;
        let candidates = &self.candidates;
        let failed =
            (0..candidates.len()).filter(|&at| candidates[at].problem().is_some() && candidates[at].entry.conceals);
        let reads = all(failed.collect(), |at: usize| async move {
            let PruneCandidate { id, resource, .. } = &candidates[at];
            Some(op.cluster.get::<Live>(resource.as_ref()?, &id.namespace, &id.name).await.ok()??.value())
        });
        let objects = op.with_grace("the objects", reads).await.unwrap_or_default();
        self.conceal(objects.into_iter().flatten().collect());
    }

    fn conceal(&mut self, objects: Vec<Value>) {
        let words = secret_words::of(&objects, &self.session.stored.ledger);
        self.op.redactor.extend(words.iter().map(String::as_str));
    }

    /// Whether a ManagedResource's namespace is terminating. No Lease or ledger can be created there any more, so
    /// its objects are deleted without them.
    async fn is_namespace_terminating(&self) -> bool {
        let ctx = self.op.ctx;
        let namespaces = ApiResource::namespaces();
        let namespace = ctx.state_cluster.get::<Partial>(&namespaces, "", &ctx.policy.owner.namespace);
        ctx.policy.profile.has_detached_ledger
            && matches!(namespace.await, Ok(Some(namespace)) if namespace.metadata.is_terminating())
    }

    fn is_held(&self) -> bool {
        self.candidates.iter().any(|candidate| candidate.action.is_held())
    }

    /// Whether a hold or a failure keeps this attempt from deleting any object.
    fn is_stalled(&self) -> bool {
        let deletes = |it: &PruneCandidate| it.entry.role != Role::Hook && matches!(it.action, PruneAction::Delete(_));
        self.candidates.iter().any(|it| it.problem().is_some())
            || self.is_held() && !self.candidates.iter().any(deletes)
    }

    /// Why the hooks may not run: the deletion needs an approval, but no object is held, so nobody can give one.
    fn unapprovable(&self) -> Option<&str> {
        let options = &self.op.ctx.options;
        let root = self.session.root();
        let has_begun = root.rollout.as_ref().is_some_and(|it| it.rendered == Rollout::retirement());
        let can_be_approved =
            |it: &PruneCandidate| it.action.is_held() || it.entry.hold.is_some() || it.problem().is_some();
        let is_free = has_begun || options.allow_prune != AllowPrune::No || self.candidates.iter().any(can_be_approved);
        options.hold.as_ref().filter(|_| !is_free).map(|(_, reason)| reason.as_str())
    }

    /// Forgets the delete hooks if nobody can approve them, or if another Sync carries on. A retry could not tell the
    /// latter, since what moves leaves the ledger.
    async fn drop_unwanted_hooks(&mut self) -> Result<(), SyncError> {
        if self.settings.keep_objects || self.session.root().delete_hooks.is_empty() {
            return Ok(());
        }
        let asking = self.op.has_a_successor(self.session.root(), &self.candidates, &self.moves);
        let is_replaced = self.op.with_deadline("the Syncs that the objects move to", asking).await?;
        let unapprovable = self.unapprovable().filter(|_| !is_replaced);
        self.warning =
            unapprovable.map(|why| format!("its delete hooks were not run: {why}, and it has no object to approve"));
        if is_replaced || self.warning.is_some() {
            let mut ledger = Ledger::clone(&self.session.stored.ledger);
            ledger.root.delete_hooks.clear();
            self.session.save(ledger, &self.op).await?;
        }
        Ok(())
    }

    /// Marks the ledger `retiring`, which stops passes. Also records `keepObjects`, so that a rerun deletes nothing.
    async fn stop_the_daemons(&mut self) -> Result<(), SyncError> {
        let policy = &self.op.ctx.policy;
        let keeps = policy.keep_objects == Some(true);
        let prune = policy.prune.filter(|prunes| !prunes);
        let marking = self.session.store().edit(|root| {
            root.controls.retiring = true;
            root.waiting = None;
            root.settings.suspend = policy.suspend;
            root.settings.keep_objects |= keeps;
            root.settings.prune = prune.or(root.settings.prune);
            Ok(())
        });
        match self.op.with_grace("the ledger", marking).await? {
            // The namespace's deletion may have just removed the ledger; inherited objects must still go.
            Err(problem) if problem.code == Code::NotFound && !self.op.ctx.inherited.is_empty() => Ok(()),
            marked => marked,
        }
    }

    async fn plan(&mut self) -> Result<(), SyncError> {
        let ledger = self.session.stored.ledger.clone();
        if !self.settings.keep_objects {
            // Finalizing must work with the source gone, so an unreadable sibling holds no deletion.
            self.moves =
                self.op.with_deadline("the other Syncs of the repository", self.op.moves(SIBLING_TIME)).await?;
        }
        if self.op.ctx.policy.profile.deletion == Deletion::Staged && ledger.entries.keys().any(inspection::is_sync) {
            self.ancestors = self.op.with_deadline("the Syncs that deliver this one", self.read_ancestors()).await?;
        }
        let prune_context = prune_context(&self.op, &ledger, &self.settings, &self.moves);
        let mut candidates = prune::candidates(&prune_context);
        // Kept objects are not written to, so a ManagedResource can be finalized even if its target is gone.
        if !self.op.ctx.policy.profile.releases_kept_objects && self.settings.keep_objects {
            candidates
                .iter_mut()
                .for_each(|candidate| candidate.action = PruneAction::Left("keepObjects is set".into()));
        }
        self.op
            .with_deadline("the objects", inspection::inspect_candidates(&self.op, &mut candidates, &prune_context))
            .await?;
        prune::decide(&mut candidates, &prune_context);
        for candidate in candidates.iter_mut().filter(|it| matches!(it.action, PruneAction::Keep(_))) {
            candidate.action = PruneAction::Release("this hook is still running".into());
        }
        if self.settings.keep_objects && self.op.ctx.policy.profile.releases_kept_objects {
            let is_explicit = self.op.ctx.policy.keep_objects == Some(true) || ledger.root.settings.keep_objects;
            for candidate in &mut candidates {
                match &mut candidate.action {
                    PruneAction::Terminating => {
                        candidate.action = PruneAction::Left("it is being deleted already".into())
                    }
                    PruneAction::Release(reason) if !is_explicit => *reason = "prune is false".into(),
                    _ => {}
                }
            }
        }
        delete::stop_waiting_for(&self.ancestors, &mut candidates);
        self.candidates = candidates;
        Ok(())
    }

    async fn read_ancestors(&self) -> HashSet<ObjectId> {
        let ctx = self.op.ctx;
        let syncs = ApiResource::syncs();
        let named = |it: &Owner| ObjectId::new(&syncs.group, &syncs.kind, &it.namespace, &it.name);
        let mut ancestors = HashSet::new();
        let mut id = named(&ctx.policy.owner);
        while ancestors.insert(id.clone())
            && let Ok(Some(sync)) = ctx.state_cluster.get::<Partial>(&syncs, &id.namespace, &id.name).await
            && let Some(parent) = sync.metadata.sync_in(SYNC_ORIGIN)
        {
            id = named(&parent);
        }
        ancestors
    }

    async fn remove_objects(&mut self) -> Result<(), Stop> {
        // A hook may have run for long enough for someone to suspend the Sync.
        self.stop_if_suspended()?;
        let op = &self.op;
        let ledger = self.session.stored.ledger.clone();
        let prune_context = prune_context(op, &ledger, &self.settings, &self.moves);
        let candidates = &mut self.candidates;
        let is_at_once = op.ctx.policy.profile.deletion == Deletion::AllAtOnce;
        let max_wait =
            if is_at_once { Duration::ZERO } else { op.ctx.options.finalizer_timeout.unwrap_or(Duration::MAX) };
        op.ctx.tell(Progress::Writing { objects: candidates.iter().filter(|it| it.needs_write()).count() });
        delete::in_stages(op, &mut self.session, candidates, &prune_context, max_wait, &self.ancestors).await?;
        if candidates.iter().any(|candidate| candidate.problem().is_some()) {
            return Err(Stop::Failed(Vec::new()));
        }
        if is_at_once {
            return Ok(delete::await_gone(op, candidates, |_| true, max_wait).await?);
        }
        delete::await_gone(op, candidates, guard::awaits_an_operator, max_wait).await?;
        let _ = delete::await_gone(op, candidates, |_| true, max_wait.min(OWN_FINALIZERS)).await;
        Ok(())
    }

    /// Returns true if any hooks were due.
    async fn run_hooks(&mut self, phase: Phase) -> Result<bool, Stop> {
        if self.settings.keep_objects {
            return Ok(false);
        }
        let op = &self.op;
        let root = self.session.root();
        let rendered = Rendered { manifests: root.delete_hooks.clone(), ..Rendered::default() };
        let context = Context {
            policy: &op.ctx.policy,
            discovery: &op.discovery,
            entries: &Default::default(),
            health_checker: &op.health_checker,
        };
        let due =
            due(&prepare::prepare(&rendered, &context).map_err(Stop::Failed)?.hooks, phase, &Occasions::default());
        if due.is_empty() {
            return Ok(false);
        }
        let mut ledger = Ledger::clone(&self.session.stored.ledger);
        let retirement = Rollout::retirement();
        let earlier = ledger.root.rollout.take().filter(|rollout| rollout.rendered == retirement);
        let run_id = Digest::of([ledger.root.serial.to_le_bytes()]);
        let mut rollout = earlier.unwrap_or(Rollout {
            run: run_id,
            rendered: retirement,
            install: false,
            charts_only: false,
            hooks: BTreeMap::new(),
        });
        if ledger.root.controls.reconcile > ledger.root.reconciled {
            rollout.hooks.retain(|_, state| *state == crate::model::ledger::HookState::Succeeded);
            rollout.run = run_id;
            ledger.root.reconciled = ledger.root.controls.reconcile;
        }
        ledger.root.rollout = Some(rollout);
        self.session.save(ledger, op).await?;
        hooks::run_hooks(op, &mut self.session, phase, &due, &mut self.settled).await?;
        Ok(true)
    }

    async fn record(&mut self, outcome: Option<Outcome>, errors: Vec<SyncError>) -> Result<(), SyncError> {
        let stored = &self.session.stored.ledger;
        let mut root = stored.root.clone();
        root.settings.keep_objects |= self.op.ctx.policy.keep_objects == Some(true);
        let revision = root.applied.clone().unwrap_or_default();
        let by = self.op.ctx.agent.to_string();
        record::note_attempt(&mut root, self.op.redact(Attempt { revision, outcome, errors, at: Utc::now(), by }));
        // An object that is not deleted yet stays desired, in case the finalization is called off.
        let is_settled = |it: &&PruneCandidate| {
            it.entry.role != Role::Desired || !(it.needs_write() || it.action == PruneAction::Open)
        };
        let settled: Vec<_> = self.candidates.iter().filter(is_settled).cloned().collect();
        let ledger = Ledger { root, entries: record::entries(&stored.entries, &[], &settled) };
        if record::is_news(stored, &ledger) { self.session.save(ledger, &self.op).await } else { Ok(()) }
    }
}

fn prune_context<'a>(
    op: &'a OperationContext<'_>,
    ledger: &'a Ledger,
    settings: &'a Settings,
    moves: &'a Moves,
) -> PruneContext<'a> {
    PruneContext {
        policy: &op.ctx.policy,
        delete_reason: DeleteReason::Finalize,
        ledger,
        settings,
        allow: op.ctx.options.allow_prune,
        declared: HashMap::new(),
        desired_uids: HashSet::new(),
        chart_claims: Vec::new(),
        moved: &moves.claims,
        caution: op.ctx.options.hold.clone(),
        tree: prune::InTree::default(),
        agent_namespace: op.ctx.agent_namespace.as_deref(),
    }
}
