//! From manifests to a plan that the server has checked. Nothing here writes.

use super::{Pass, Round};
use crate::engine::examine::examine_all;
use crate::engine::observe::observe;
use crate::engine::run::{OperationContext, all};
use crate::engine::session::Stop;
use crate::engine::{ChangeDetection, Progress, hooks, survey};
use crate::model::ledger::{HoldKind, Ledger};
use crate::model::revision::short;
use crate::model::{ApiError, ApiErrorKind, Health, Outcome, Rendered};
use crate::plan::chart::releases;
use crate::plan::deferral::{self, DeferralContext};
use crate::plan::desired::{self, Context};
use crate::plan::directives::Directive;
use crate::plan::guard::Occasion;
use crate::plan::hooks::{Occasion as HookOccasion, Phase, due, runs};
use crate::plan::prune::{self, PruneAction, PruneCandidate, PruneContext};
use crate::plan::step::Change;
use crate::plan::{Desired, DesiredSet, Item, Step, adjust, diff, order};
use serde_json::Value;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

impl Pass<'_> {
    pub(super) async fn plan(&mut self, mut rendered: Rendered) -> Result<(), Stop> {
        let (ctx, base) = (self.run.ctx, self.session.stored.ledger.clone());
        self.round.warnings.append(&mut rendered.warnings);
        self.run.redactor = rendered.redactor.clone();
        ctx.cache.conceal(&self.run.redactor);
        self.run.revision.clone_from(&self.round.applying.id);
        let location =
            ctx.manifests.location().or(base.root.settings.location.clone().filter(|_| self.round.is_rollback));
        self.round.settings = ctx.policy.settings(&base.root.settings, location);
        // Without charts it equals a digest that is worked out anyway.
        let identity = (!rendered.charts.is_empty()).then(|| rendered.identity());
        self.round.basis = rendered.basis;
        self.plan_charts(rendered.charts.clone(), &base);
        self.round.desired = self.prepare(rendered, &base).await?;
        self.round.identity = identity.unwrap_or(self.round.desired.rendered);
        self.list_helm_leftovers();
        let objects = &self.round.desired.objects;
        self.run.desired = Some(objects.clone());
        ctx.tell(Progress::Checking { revision: &self.round.applying, objects: objects.len() });

        let asked = Instant::now();
        // What a wait or a deletion rests on is read afresh.
        let is_careful = ctx.policy.wait || base.entries.len() > objects.len() + self.round.desired.hooks.len();
        let detection = if ctx.options.detection == ChangeDetection::WatchCache && is_careful {
            ChangeDetection::List
        } else {
            ctx.options.detection
        };
        self.round.items =
            self.run.within("the lists of objects", observe(&self.run, objects, &base.entries, detection)).await?;
        self.round.levels = order::levels_of(objects.iter().map(Arc::as_ref)).0;
        self.preflight(&base).await?;
        self.round.health_before = self.round.health_of_what_runs(&base);
        self.run_again_on_request(&base);
        // What is deleted bears on what the server will accept, and a refusal must be reported even if this fails.
        let planned = self.plan_departures(&base).await;
        let is_at_home = ctx.home.address() == ctx.target.address();
        self.sort_out(is_at_home && !self.session.stored.exists());
        for item in &mut self.round.items {
            if !self.run.is_preview {
                ctx.cache.settle(item, asked);
            } else if matches!(item.step, Step::Waits(..)) && item.live.is_none() {
                item.diff = diff::marked(
                    &item.want.id,
                    Value::Null,
                    item.want.value(),
                    &self.run.redactor,
                    &item.want.generated,
                );
            }
        }
        planned?;
        self.draft_release(&base);
        self.plan_hooks(&base).await
    }

    async fn prepare(&mut self, rendered: Rendered, base: &Ledger) -> Result<DesiredSet, Stop> {
        let prepare = |run: &OperationContext<'_>| {
            let context =
                Context { policy: &run.ctx.policy, catalog: &run.catalog, entries: &base.entries, judge: &run.judge };
            desired::prepare(&rendered, &context).map_err(Stop::Failed)
        };
        let set = prepare(&self.run)?;
        if set
            .objects
            .iter()
            .chain(&set.hooks)
            .all(|want| self.run.serves(want) || want.directives.has(Directive::Skip))
        {
            return Ok(set);
        }
        let before = self.run.catalog.clone();
        self.run.refresh_discovery(self.run.started).await?;
        if Arc::ptr_eq(&before, &self.run.catalog) { Ok(set) } else { prepare(&self.run) }
    }

    /// Namespaces and CRDs are asked about first, so that no request is spent on what lies in a missing Namespace.
    async fn preflight(&mut self, base: &Ledger) -> Result<(), Stop> {
        let (run, items) = (&self.run, &mut self.round.items);
        let unchecked = |items: &[Item], is_chosen: fn(&Desired) -> bool| {
            (0..items.len()).filter(|&at| items[at].step == Step::Unchecked && is_chosen(&items[at].want)).collect()
        };
        let foundation = unchecked(items, order::is_prerequisite);
        examine_all(run, items, foundation, &base.entries).await?;
        let is_missing = |item: &&Item| item.want.id.is_namespace() && item.step == Step::Write(Change::Create);
        let missing: HashSet<_> = items.iter().filter(is_missing).map(|item| item.want.id.name.clone()).collect();
        for item in
            items.iter_mut().filter(|item| item.step == Step::Unchecked && missing.contains(&item.want.id.namespace))
        {
            item.step = Step::Refused(Box::new(match run.serves(&item.want) {
                true => ApiError::new(ApiErrorKind::MissingNamespace, "its Namespace does not exist yet"),
                false => deferral::not_served(&item.want, &run.catalog),
            }));
        }
        let rest = unchecked(items, |_| true);
        Ok(examine_all(run, items, rest, &base.entries).await?)
    }

    /// `espalier reconcile` runs again a Job that has removed itself, if it failed or a pass has failed for it.
    fn run_again_on_request(&mut self, base: &Ledger) {
        let has_failed = base.root.attempt.as_ref().is_some_and(|attempt| attempt.outcome == Some(Outcome::Failed));
        let is_owed = |item: &&mut Item| {
            let verdict = item.live.as_ref().filter(|live| live.uid.is_empty()).and_then(|live| live.verdict.as_ref());
            item.want.expires && verdict.is_some_and(|it| it.is_final && (has_failed || it.health == Health::Degraded))
        };
        if base.root.controls.reconcile > base.root.reconciled {
            let owed = self.round.items.iter_mut().filter(is_owed);
            owed.for_each(|item| *item = Item::new(item.want.clone(), Step::Write(Change::Create)));
        }
    }

    pub(super) fn sort_out(&mut self, creates_namespace: bool) {
        let root = self.session.root();
        let is_new = !self.round.is_rollback && root.rendered != Some(self.round.desired.rendered);
        let install = root.rollout.as_ref().map_or(root.applied.is_none(), |rollout| rollout.install);
        let plain = is_new.then_some(if install { HookOccasion::Install } else { HookOccasion::Upgrade });
        let occasions = self.round.occasions(plain);
        let Round { items, levels, desired, candidates, .. } = &mut self.round;
        let due = |phase| due(&desired.hooks, phase, &occasions);
        let around = DeferralContext {
            candidates,
            hooks: [due(Phase::PreSync), due(Phase::Sync)].concat(),
            defined: &desired.defined,
            ledger_namespace: creates_namespace.then_some(self.run.ctx.policy.owner.namespace.as_str()),
            has_hooks: due(Phase::PreSync).iter().any(|hook| runs(&hook.id)),
        };
        deferral::sort_out(items, levels, &around);
    }

    async fn plan_departures(&mut self, base: &Ledger) -> Result<(), Stop> {
        let mut candidates = prune::candidates(&self.round.situation(&self.run, base));
        if candidates.iter().any(|candidate| candidate.fate == PruneAction::Open) {
            self.run.refresh_discovery(self.run.started).await?;
            self.round.moves = self
                .run
                .within("the other Syncs of the repository", self.run.moves(self.run.ctx.policy.timeout / 2))
                .await?;
            let uses = async { self.note_users(&mut candidates).await.and(self.find_uses(&mut candidates).await) };
            let uses = self.run.within("the workloads", uses).await?;
            uses.map_err(|refusal| refusal.problem("cannot tell which workloads use the old configuration"))?;
            let situation = self.round.situation(&self.run, base);
            let reading = survey::survey(&self.run, &mut candidates, &situation);
            self.run.within("the objects that left the source", reading).await?;
            prune::decide(&mut candidates, &situation);
            self.round.surveyed = Some(Instant::now());
        }
        self.round.candidates = candidates;
        let is_marked = |item: &Item| item.live.as_ref().is_some_and(|live| live.is_ours);
        if base.root.applied.is_none() && base.entries.is_empty() && self.round.items.iter().any(is_marked) {
            let situation = self.round.situation(&self.run, base);
            let strays = self.run.within("a search for marked objects", survey::strays(&self.run, &situation)).await?;
            self.round.warnings.push("the ledger was lost, and is rebuilt from the source".into());
            self.round.strays.extend(strays);
        }
        // A pass takes the replicas back only once the autoscaler is really gone.
        if self.run.is_preview {
            let autoscaled = self.forget_autoscalers(|fate| matches!(fate, PruneAction::Delete(_)));
            examine_all(&self.run, &mut self.round.items, autoscaled, &base.entries).await?;
        }
        Ok(())
    }

    /// The workloads that have an autoscaler in the cluster, if this pass deletes any. Those no longer count from now on.
    pub(super) fn forget_autoscalers(&mut self, is_pruned: fn(&PruneAction) -> bool) -> Vec<usize> {
        let pruned = self.round.candidates.iter().filter(|it| adjust::is_autoscaler(&it.id) && is_pruned(&it.fate));
        let pruned: HashSet<_> = pruned.filter_map(|it| Some(it.live.as_ref()?.uid.clone())).collect();
        if pruned.is_subset(&self.run.pruned_autoscalers) {
            return Vec::new();
        }
        (self.run.pruned_autoscalers, self.run.autoscalers) = (pruned, Default::default());
        self.select(|item, _| item.is_autoscaled())
    }

    async fn plan_hooks(&mut self, base: &Ledger) -> Result<(), Stop> {
        let Round { items, candidates, desired, .. } = &self.round;
        let is_from_source =
            |item: &Item| self.round.is_changed_by_source(item, base) && !self.round.only_adopts(&item.want);
        let is_pruned = |it: &PruneCandidate| {
            matches!(it.fate, PruneAction::Delete(_)) && it.entry.role != crate::model::ledger::Role::Hook
        };
        let change = crate::plan::hooks::Change {
            rendered: desired.rendered,
            changes_objects: items.iter().any(is_from_source) || candidates.iter().any(is_pruned),
            adopts: items.iter().any(|item| item.live.is_some() && !order::is_prerequisite(&item.want)),
            is_rollback: self.round.is_rollback,
            releases_a_chart: self.round.charts.iter().any(|plan| plan.occasion.is_some()),
        };
        let Some(mut rollout) = crate::plan::hooks::rollout(&base.root, &change) else { return Ok(()) };
        if let Some(earlier) = base.root.rollout.as_ref().filter(|earlier| earlier.rendered != rollout.rendered) {
            releases::carry_over(&mut rollout, earlier, &desired.hooks, &self.round.charts, &base.entries);
        }
        let occasions = self.round.occasions(HookOccasion::of(&rollout));
        let is_due = |want: &&Arc<Desired>| want.hook.as_ref().is_some_and(|hook| hook.runs_on_rollout(&occasions));
        let due: Vec<_> = desired.hooks.iter().filter(is_due).cloned().collect();
        if due.is_empty() {
            return Ok(());
        }
        let run = &self.run;
        let asking = all(due, |want| async move { hooks::objection(run, &want).await });
        let objections: Vec<_> = run.within("the server's dry runs", asking).await?.into_iter().flatten().collect();
        self.round.rollout = Some(rollout);
        if objections.is_empty() { Ok(()) } else { Err(Stop::Failed(objections)) }
    }
}

impl Round {
    pub(super) fn situation<'a>(&'a self, run: &'a OperationContext<'_>, base: &'a Ledger) -> PruneContext<'a> {
        let ctx = run.ctx;
        let declared = self.desired.objects.iter().chain(&self.desired.hooks);
        let rollback = (self.fallback.as_ref())
            .map(|_| (HoldKind::Rollback, format!("rolled back to {}, which lacks it", short(&self.applying.id))));
        PruneContext {
            policy: &ctx.policy,
            occasion: Occasion::Prune,
            ledger: base,
            settings: &self.settings,
            allow: ctx.options.allow_prune,
            declared: declared.map(|want| (&want.id, want.directives.has(Directive::Skip))).collect(),
            desired_uids: self
                .items
                .iter()
                .filter(|it| it.step != Step::Skip)
                .filter_map(|it| Some(&*it.live.as_ref()?.uid))
                .collect(),
            moved: &self.moves.claims,
            caution: rollback.or(self.moves.caution.clone()),
            agent_namespace: ctx.agent_namespace.as_deref(),
        }
    }
}
