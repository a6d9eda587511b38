//! The step `plan`: from manifests to a plan that the server has checked. Nothing here writes.

use super::values::{Input, Plan, unread_checks};
use super::{generated, release};
use crate::engine::listing::{Survey, list_live};
use crate::engine::namespace::{self, Presence};
use crate::engine::operation::{OperationContext, all};
use crate::engine::preflight::preflight_all;
use crate::engine::session::{LedgerSession, Stop};
use crate::engine::{ChangeDetection, Progress, hooks, inspection, successors};
use crate::model::ledger::Ledger;
use crate::model::release::Release;
use crate::model::{
    Action, ApiError, ApiErrorKind, Code, Digest, Health, ObjectId, ObjectReport, Outcome, Position, Rendered,
    SyncError,
};
use crate::plan::chart::{self, releases};
use crate::plan::directives::Directive;
use crate::plan::hook::Occasion as HookOccasion;
use crate::plan::prepare::{self, Context};
use crate::plan::prune::{self, PruneAction, PruneCandidate};
use crate::plan::stance::{self, Offer, Stance};
use crate::plan::step::Change;
use crate::plan::{Desired, DesiredSet, Item, Step, deferral, diff, order, recall};
use serde_json::Value;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

pub struct Planner<'a, 'r> {
    pub op: &'a mut OperationContext<'r>,
    pub session: &'a LedgerSession,
    pub input: &'a Input,
    pub plan: Plan,
}

/// A plan that fails is returned too, since the report shows what it found.
pub async fn plan(
    op: &mut OperationContext<'_>,
    session: &mut LedgerSession,
    input: &Input,
    rendered: Rendered,
    survey: Survey,
) -> (Plan, Result<(), Stop>) {
    session.lock_writes().await;
    let mut planner = Planner { op, session, input, plan: Plan::default() };
    let mut planned = planner.plan(rendered, survey).await;
    if planner.op.stance == Stance::AwaitRequest {
        planner.plan.leave_all(&planner.op.ctx.policy);
        let failure = stance::standing_failure(planner.session.root(), planner.plan.desired.manifests());
        if planned.is_ok() && planner.plan.stop_if_failed().is_ok() && !failure.is_empty() {
            planned = Err(Stop::Failed(failure));
        }
    }
    (planner.plan, planned)
}

impl Planner<'_, '_> {
    async fn plan(&mut self, mut rendered: Rendered, survey: Survey) -> Result<(), Stop> {
        let ctx = self.op.ctx;
        let base = self.session.stored.ledger.clone();
        self.plan.render = recall::draft(&mut rendered);
        self.plan.warnings.append(&mut rendered.warnings);
        self.op.redactor = rendered.redactor.clone();
        ctx.cache.conceal(&self.op.redactor);
        self.op.revision.clone_from(&self.input.applying.id);
        let recorded = base.root.settings.location.clone().filter(|_| self.input.is_rollback);
        let location = self.input.location.clone().or(recorded);
        self.plan.settings = ctx.policy.settings(&base.root.settings, location);
        // Without charts the identity equals `desired.rendered`, which is computed anyway.
        let identity = (!rendered.charts.is_empty()).then(|| rendered.identity());
        let basis = rendered.basis;
        let plan_chart = |chart| releases::plan(&base.root, chart, self.input.is_rollback);
        self.plan.charts = rendered.charts.iter().cloned().map(plan_chart).collect();
        self.plan.desired = self.prepare(rendered, &base).await?;
        let identity = identity.unwrap_or(self.plan.desired.rendered);
        let admitted = ctx.options.passage.as_ref().and_then(|it| it.admitted).filter(|_| !self.input.is_rollback);
        if admitted.is_some_and(|admitted| admitted != identity) {
            let message = "its manifests have changed since they passed the gate; run again";
            return Err(Stop::Failed(vec![SyncError::new(Code::Superseded, message)]));
        }
        self.take_stance(&base, identity);
        self.plan.checks = unread_checks(&ctx.policy);
        self.list_helm_leftovers();
        let objects = &self.plan.desired.objects;
        self.op.desired = Some(objects.clone());
        ctx.tell(Progress::Checking { revision: &self.input.applying, objects: objects.len() });

        let asked = Instant::now();
        let listing = list_live(self.op, objects, &base.entries, self.detection(&base), survey);
        self.plan.items = self.op.with_deadline("the lists of objects", listing).await?;
        self.plan.levels = order::levels_of(objects.iter().map(Arc::as_ref)).0;
        let presence = self.default_namespace(&base).await?;
        self.plan.creates_namespace = matches!(presence, Presence::Creatable);
        self.preflight(&base).await?;
        match presence {
            Presence::Unknown(problem) => namespace::explain_refusals(self.op, &mut self.plan.items, problem)?,
            Presence::Outdated(relabelling) => self.plan.relabelling = Some(relabelling),
            Presence::Present | Presence::Creatable => {}
        }
        if self.op.stance == Stance::LeaveDrift {
            self.plan.leave_drift(&ctx.policy);
        }
        self.plan.spare_adopted_charts();
        for chart in self.plan.charts.iter_mut().filter(|it| ctx.options.only_adopts && it.was_never_applied()) {
            chart.occasion = None;
        }
        if !self.op.is_preview {
            ctx.cache.set_prepared_under(None);
            self.op.with_deadline("the CRDs", successors::note(self.op, &self.plan.items)).await?;
        }
        self.plan.note_health_before(&base);
        self.run_again_on_request(&base);
        // Deletions affect what the server will accept. Rejections must be reported even if this step fails.
        let planned = self.plan_pruning(&base).await;
        let of_siblings = Box::pin(self.namespaces_of_siblings()).await;
        let is_same_cluster = ctx.state_cluster.address() == ctx.target.address();
        let for_ledger = (is_same_cluster && !self.session.stored.exists()).then_some(&*ctx.policy.owner.namespace);
        let on_request = self.plan.creates_namespace.then_some(&*ctx.policy.default_namespace);
        let coming = for_ledger.into_iter().chain(on_request).chain(of_siblings.iter().map(String::as_str));
        self.plan.classify_rejections(self.input, &base.root, &Vec::from_iter(coming));
        for item in &mut self.plan.items {
            if !self.op.is_preview {
                ctx.cache.record_item(item, asked);
            } else if matches!(item.step, Step::Waits(..)) && item.live.is_none() {
                item.diff = diff::marked(
                    &item.desired.id,
                    Value::Null,
                    item.desired.value(),
                    &self.op.redactor,
                    &item.desired.generated,
                );
            }
        }
        planned?;
        self.plan.release =
            Release { identity: Some(identity), ..release::draft(self.op, self.input, &self.plan, &base, basis) };
        self.refuse_another_release(&base)?;
        self.plan_hooks(&base).await?;
        self.refuse_more_than_marks()
    }

    /// For a preview, the missing Namespaces that other Syncs of the tree would create. A pass is retried instead.
    async fn namespaces_of_siblings(&self) -> Vec<String> {
        let refused = self.plan.items.iter().filter_map(Item::refused);
        let homeless = refused.filter(|(_, refusal)| refusal.why == ApiErrorKind::MissingNamespace);
        let missing: HashSet<_> = homeless.map(|(desired, _)| &desired.id.namespace).collect();
        let mut coming = Vec::new();
        for name in missing.into_iter().filter(|_| self.op.is_preview && self.op.ctx.policy.expands) {
            if self.op.is_declared_in_tree(&ObjectId::of_namespace(name)).await {
                coming.push(name.clone());
            }
        }
        coming
    }

    /// A wait or a deletion must not rely on the watch cache, so those list again.
    pub(super) fn detection(&self, base: &Ledger) -> ChangeDetection {
        let ctx = self.op.ctx;
        let desired = &self.plan.desired;
        let may_prune = !self.plan.is_recalled && base.entries.len() > desired.objects.len() + desired.hooks.len();
        let cheapest = match ctx.policy.awaits_health() || may_prune {
            true => ChangeDetection::List,
            false => ChangeDetection::WatchCache,
        };
        ctx.options.detection.min(cheapest)
    }

    /// What a gate keeps must not change by way of a remote base or a chart's range.
    fn refuse_another_release(&self, base: &Ledger) -> Result<(), Stop> {
        let keeps = self.op.ctx.is_kept_by_gate() && !self.input.is_rollback;
        let kept = base.root.history.last().filter(|last| keeps && last.identity.is_some());
        match kept.filter(|kept| !crate::plan::history::is_same(kept, &self.plan.release)) {
            Some(kept) => Err(Stop::Skipped(format!(
                "it waits at its gate, and release {} is not repaired meanwhile, since that now renders other manifests",
                kept.label()
            ))),
            None => Ok(()),
        }
    }

    fn refuse_more_than_marks(&self) -> Result<(), Stop> {
        let Plan { items, candidates, rollout, .. } = &self.plan;
        let changes_more = || {
            items.iter().any(|item| item.is_pending() && !item.changes_only_marks)
                || candidates.iter().any(PruneCandidate::needs_write)
                || rollout.is_some()
                || self.plan.writes_namespace()
        };
        if self.op.ctx.options.only_adopts && !self.op.is_preview && changes_more() {
            let message = "more than marks would change by now, so nothing is adopted; `espalier diff` shows what";
            return Err(SyncError::new(Code::Conflict, message).into());
        }
        Ok(())
    }

    fn take_stance(&mut self, base: &Ledger, identity: Digest) {
        let Plan { desired, settings, charts, .. } = &self.plan;
        let offer = Offer {
            manifests: desired.manifests(),
            identity,
            rendered: desired.rendered,
            settings,
            releases_a_chart: charts.iter().any(|it| it.occasion.is_some() || it.release.pieces.is_empty()),
            is_fallback: self.input.fallback.is_some(),
        };
        if !self.op.is_preview {
            self.op.stance = stance::of(self.op.ctx.policy.apply, base, &offer);
            self.op.is_preview = self.op.stance == Stance::AwaitRequest;
        }
    }

    async fn prepare(&mut self, rendered: Rendered, base: &Ledger) -> Result<DesiredSet, Stop> {
        let prepare = |op: &OperationContext<'_>| {
            let context = Context {
                policy: &op.ctx.policy,
                discovery: &op.discovery,
                entries: &base.entries,
                health_checker: &op.health_checker,
            };
            prepare::prepare(&rendered, &context).map_err(Stop::Failed)
        };
        let set = prepare(self.op)?;
        let is_left_alone =
            |it: &Desired| it.directives.has(Directive::Skip) && !it.directives.has(Directive::Unserved);
        if set.objects.iter().chain(&set.hooks).all(|desired| self.op.serves(desired) || is_left_alone(desired)) {
            return Ok(set);
        }
        let before = self.op.discovery.clone();
        self.op.refresh_discovery(self.op.started).await?;
        if Arc::ptr_eq(&before, &self.op.discovery) { Ok(set) } else { prepare(self.op) }
    }

    /// Reports the Helm release's objects that the chart no longer has. They were never ours, so are not pruned.
    fn list_helm_leftovers(&mut self) {
        let plan = &mut self.plan;
        let namespace = &self.op.ctx.policy.default_namespace;
        let declared = || plan.desired.objects.iter().chain(&plan.desired.hooks);
        let helms = plan.charts.iter().filter(|it| it.is_first()).flat_map(|it| &it.chart.helm_objects);
        for (written, version) in helms {
            let resource = self.op.discovery.nearest(&written.group_kind(), version);
            let namespace = match written.namespace.as_str() {
                _ if resource.is_some_and(|resource| !resource.namespaced) => "",
                "" => namespace,
                own => own,
            };
            let id = ObjectId { namespace: namespace.into(), ..written.clone() };
            if !declared().any(|desired| chart::names(&id, &desired.id)) {
                let message = "the Helm release has it and the chart does not; delete it by hand".into();
                let report = ObjectReport::new(&id, version, &Position::default(), Action::Keep);
                plan.strays.push(ObjectReport { message, ..report });
            }
        }
    }

    /// What `createNamespace` finds. It counts as present where the setting has nothing to do.
    pub(super) async fn default_namespace(&self, base: &Ledger) -> Result<Presence, Stop> {
        let policy = &self.op.ctx.policy;
        let id = ObjectId::of_namespace(&policy.default_namespace);
        if !policy.create_namespace || self.plan.desired.hooks.iter().any(|hook| hook.id == id) {
            return Ok(Presence::Present);
        }
        let earlier = crate::plan::namespace::earlier(policy, &base.root.settings);
        let has_metadata = [&earlier, &policy.namespace_metadata].iter().any(|it| **it != Default::default());
        if has_metadata && !self.plan.declares_namespace(policy) {
            return Ok(self.op.with_deadline("the namespace", namespace::compare(self.op, &earlier)).await??);
        }
        // An object that was found in the namespace proves that it exists, so an idle pass need not ask.
        let is_inside = |item: &Item| {
            item.desired.id.namespace == id.name && item.live.as_ref().is_some_and(|live| !live.uid.is_empty())
        };
        let comes_first =
            |item: &Item| item.desired.id == id && item.step != Step::Skip && order::is_prerequisite(&item.desired);
        if self.plan.items.iter().any(|item| is_inside(item) || comes_first(item)) {
            return Ok(Presence::Present);
        }
        Ok(self.op.with_deadline("the namespace", namespace::presence(self.op)).await??)
    }

    /// Checks Namespaces and CRDs first, so that no request is spent on objects in a missing Namespace.
    async fn preflight(&mut self, base: &Ledger) -> Result<(), Stop> {
        let op = &*self.op;
        let items = &mut self.plan.items;
        let unchecked = |items: &[Item], is_chosen: fn(&Desired) -> bool| {
            (0..items.len()).filter(|&at| items[at].step == Step::Unchecked && is_chosen(&items[at].desired)).collect()
        };
        let prerequisites = unchecked(items, order::is_prerequisite);
        preflight_all(op, items, prerequisites, &base.entries).await?;
        let is_missing = |item: &&Item| item.desired.id.is_namespace() && item.step == Step::Write(Change::Create);
        let mut missing: HashSet<_> =
            items.iter().filter(is_missing).map(|item| item.desired.id.name.clone()).collect();
        missing.extend(self.plan.creates_namespace.then(|| op.ctx.policy.default_namespace.clone()));
        for item in
            items.iter_mut().filter(|item| item.step == Step::Unchecked && missing.contains(&item.desired.id.namespace))
        {
            item.step = Step::Refused(Box::new(match op.serves(&item.desired) {
                true => ApiError::new(ApiErrorKind::MissingNamespace, "its Namespace does not exist yet"),
                false => deferral::not_served(&item.desired, &op.discovery),
            }));
        }
        let rest = unchecked(items, |_| true);
        Ok(preflight_all(op, items, rest, &base.entries).await?)
    }

    /// `espalier reconcile` runs again a Job that has removed itself, if it failed or a pass has failed for it.
    fn run_again_on_request(&mut self, base: &Ledger) {
        let has_failed = base.root.attempt.as_ref().is_some_and(|attempt| attempt.outcome == Some(Outcome::Failed));
        let is_owed = |item: &&mut Item| {
            let verdict = item.live.as_ref().filter(|live| live.uid.is_empty()).and_then(|live| live.verdict.as_ref());
            item.desired.expires
                && verdict.is_some_and(|it| it.is_final && (has_failed || it.health == Health::Degraded))
        };
        if base.root.controls.reconcile > base.root.reconciled {
            let owed = self.plan.items.iter_mut().filter(is_owed);
            owed.for_each(|item| *item = Item::new(item.desired.clone(), Step::Write(Change::Create)));
        }
    }

    async fn plan_pruning(&mut self, base: &Ledger) -> Result<(), Stop> {
        let mut candidates = prune::candidates(&self.plan.prune_context(self.input, self.op, base));
        if candidates.iter().any(|candidate| candidate.action == PruneAction::Open) {
            self.op.refresh_discovery(self.op.started).await?;
            self.plan.moves = self
                .op
                .with_deadline("the other Syncs of the repository", self.op.moves(self.op.ctx.policy.timeout / 2))
                .await?;
            let uses = async {
                generated::note_users(self.op, &self.plan.items, &mut candidates)
                    .await
                    .and(generated::find_uses(self.op, &self.plan.items, &mut candidates).await)
            };
            let uses = self.op.with_deadline("the workloads", uses).await?;
            uses.map_err(|refusal| refusal.problem("cannot tell which workloads use the old configuration"))?;
            let prune_context = self.plan.prune_context(self.input, self.op, base);
            let reading = inspection::inspect_candidates(self.op, &mut candidates, &prune_context);
            self.op.with_deadline("the objects that left the source", reading).await?;
            prune::decide(&mut candidates, &prune_context);
            self.plan.inspected_at = Some(Instant::now());
        }
        self.plan.candidates = candidates;
        self.warn_if_pruning_lapses(base);
        let is_marked = |item: &Item| item.live.as_ref().is_some_and(|live| live.is_ours);
        if base.root.applied.is_none() && base.entries.is_empty() && self.plan.items.iter().any(is_marked) {
            let prune_context = self.plan.prune_context(self.input, self.op, base);
            let strays = self
                .op
                .with_deadline("a search for marked objects", inspection::strays(self.op, &prune_context))
                .await?;
            self.plan.warnings.push("the ledger was lost, and is rebuilt from the source".into());
            self.plan.strays.extend(strays);
        }
        // A pass takes the replicas back only once the autoscaler is really gone.
        if self.op.is_preview {
            let autoscaled = self.plan.forget_autoscalers(self.op, |action| matches!(action, PruneAction::Delete(_)));
            preflight_all(self.op, &mut self.plan.items, autoscaled, &base.entries).await?;
        }
        Ok(())
    }

    /// The ledger remembers `keepObjects` but not a `prune: true` beside it, so flags that say neither keep more than the
    /// Sync that they stand in for.
    fn warn_if_pruning_lapses(&mut self, base: &Ledger) {
        let policy = &self.op.ctx.policy;
        let is_unsaid = policy.prune.is_none() && policy.keep_objects.is_none();
        let keeps = self.plan.candidates.iter().any(|it| it.entry.role.is_desired());
        // A pass that records says so at once, since no later one can tell.
        let matters = keeps || !self.op.is_preview;
        if is_unsaid && matters && base.root.settings.prunes() && !self.plan.settings.prunes() {
            let warning =
                "the last pass had `prune: true`, and would delete what this one keeps; --prune does the same";
            self.plan.warnings.push(warning.into());
        }
    }

    async fn plan_hooks(&mut self, base: &Ledger) -> Result<(), Stop> {
        let Plan { items, candidates, desired, .. } = &self.plan;
        let is_from_source = |item: &Item| {
            self.plan.is_changed_by_source(item, base)
                && !item.changes_only_marks
                && !self.plan.only_adopts(&item.desired)
        };
        let is_pruned = |it: &PruneCandidate| {
            matches!(it.action, PruneAction::Delete(_)) && it.entry.role != crate::model::ledger::Role::Hook
        };
        let change = crate::plan::hooks::HookContext {
            rendered: desired.rendered,
            changes_objects: items.iter().any(is_from_source) || candidates.iter().any(is_pruned),
            adopts: items.iter().any(|item| item.live.is_some() && !order::is_prerequisite(&item.desired)),
            is_rollback: self.input.is_rollback,
            releases_a_chart: self.plan.charts.iter().any(|plan| plan.occasion.is_some()),
        };
        let Some(mut rollout) = crate::plan::hooks::rollout(&base.root, &change) else { return Ok(()) };
        if let Some(earlier) = base.root.rollout.as_ref().filter(|earlier| earlier.rendered != rollout.rendered) {
            releases::carry_over(&mut rollout, earlier, &desired.hooks, &self.plan.charts, &base.entries);
        }
        let occasions = self.plan.occasions(HookOccasion::of(&rollout));
        let is_due =
            |desired: &&Arc<Desired>| desired.hook.as_ref().is_some_and(|hook| hook.runs_on_rollout(&occasions));
        let due: Vec<_> = desired.hooks.iter().filter(is_due).cloned().collect();
        if due.is_empty() {
            return Ok(());
        }
        let op = &*self.op;
        let asking = all(due, |desired| async move { hooks::objection(op, &desired).await });
        let objections: Vec<_> =
            op.with_deadline("the server's dry runs", asking).await?.into_iter().flatten().collect();
        self.plan.rollout = Some(rollout);
        if objections.is_empty() { Ok(()) } else { Err(Stop::Failed(objections)) }
    }
}
