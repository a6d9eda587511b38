//! What the steps of a pass hand to each other.

use crate::engine::ManifestSource;
use crate::engine::family::Moves;
use crate::engine::namespace::Relabelling;
use crate::engine::operation::OperationContext;
use crate::engine::session::Stop;
use crate::model::document::ARGO;
use crate::model::ledger::{Fallback, HoldKind, Ledger, LedgerRoot, Rollout, Settings};
use crate::model::release::Release;
use crate::model::render_record::RenderRecord;
use crate::model::report::is_checked;
use crate::model::revision::short;
use crate::model::{
    Action, ChartPart, Location, ObjectId, ObjectReport, Outcome, Policy, Position, Revision, SyncError, Verdict,
};
use crate::plan::chart::releases::ChartPlan;
use crate::plan::deferral::{self, DeferralContext};
use crate::plan::directives::Directive;
use crate::plan::hook::{self, Occasion, Occasions, Phase};
use crate::plan::order::Level;
use crate::plan::prune::InTree;
use crate::plan::prune::{PruneAction, PruneCandidate, PruneContext};
use crate::plan::{Desired, DesiredSet, Item, Step, adjust, guard, history, hooks};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

/// What a pass is to apply, as far as that could be read.
#[derive(Default)]
pub struct Input {
    /// The ledger that the plan is based on.
    pub base: Option<Arc<Ledger>>,
    /// The revision that the pass was asked for.
    pub tried: Option<Revision>,
    /// The revision that the pass applies: `tried`, unless `rollbackOnFailure` has fallen back.
    pub applying: Revision,
    pub is_rollback: bool,
    /// The release that a rollback returns to, unless it is to a bare commit.
    pub returns_to: Option<Release>,
    /// Set while `rollbackOnFailure` applies an earlier release in place of the source's manifests.
    pub fallback: Option<Fallback>,
    /// The source under earlier settings, if the gate has chosen those.
    pub source: Option<Arc<dyn ManifestSource>>,
    /// Where `applying` was read. A later poll may find that a link leads to another repository.
    pub location: Option<Location>,
    pub warnings: Vec<String>,
}

/// What is to be written and deleted. Applying updates each item and candidate in place.
#[derive(Default)]
pub struct Plan {
    /// Set if nothing was rendered, since the ledger shows that nothing has changed. The objects may then have no body.
    pub is_recalled: bool,
    /// What is known of the render before anything is applied.
    pub render: Option<RenderRecord>,
    pub settings: Settings,
    pub desired: DesiredSet,
    pub charts: Vec<ChartPlan>,
    /// The release that the pass makes, unless the newest one has its manifests.
    pub release: Release,
    /// The objects of the source, and the level of each.
    pub items: Vec<Item>,
    pub levels: Vec<Level>,
    /// Whether `createNamespace` has a namespace to create.
    pub creates_namespace: bool,
    pub relabelling: Option<Relabelling>,
    /// Takes the place of the two above if the Sync's `apply` leaves the namespace as it is.
    pub left_namespace: Option<ObjectReport>,
    /// The objects of `healthChecks`. If there are any, they alone decide the release's health.
    pub checks: Vec<(ObjectId, Verdict)>,
    /// The objects that have left the source, and when they were read.
    pub candidates: Vec<PruneCandidate>,
    pub inspected_at: Option<Instant>,
    pub moves: Moves,
    /// Objects that are only reported, since they are not the owner's to prune.
    pub strays: Vec<ObjectReport>,
    /// Present if hooks are due.
    pub rollout: Option<Rollout>,
    /// The health of the previous release, before anything was written.
    pub health_before: Option<bool>,
    /// See `Seen::was_unwell`.
    pub was_unwell: bool,
    pub warnings: Vec<String>,
}

/// How far applying has come.
#[derive(Default)]
pub struct Done {
    /// Whether the plan passed preflight, so that its entries and settings are recorded.
    pub is_accepted: bool,
    /// Whether the PreSync hooks are done and objects are about to be written. Recorded before the writes.
    pub is_writing: bool,
    /// Whether every write and hook is done.
    pub is_applied: bool,
    /// Whether verdicts have been read again since the plan.
    pub has_waited: bool,
    /// What earlier attempts of this pass wrote, which later ones find unchanged.
    pub written: HashMap<ObjectId, Action>,
    /// What `createNamespace` or `namespaceMetadata` has written.
    pub namespace: Option<ObjectReport>,
    pub hook_reports: Vec<ObjectReport>,
}

pub struct Applied {
    pub plan: Plan,
    pub done: Done,
}

/// A pass at one moment. Records and the report are made from this.
#[derive(Clone, Copy)]
pub struct State<'a> {
    pub input: &'a Input,
    pub plan: &'a Plan,
    pub done: &'a Done,
}

pub struct Ending {
    pub outcome: Outcome,
    pub errors: Vec<SyncError>,
    pub fallback: Option<Fallback>,
}

impl Applied {
    pub fn state<'a>(&'a self, input: &'a Input) -> State<'a> {
        State { input, plan: &self.plan, done: &self.done }
    }

    /// What the next attempt must remember.
    pub fn carry_over(self) -> Done {
        let Done { mut written, namespace, hook_reports, .. } = self.done;
        for item in self.plan.items {
            if let Step::Done(action) = item.step {
                written.insert(item.desired.id.clone(), action);
            }
        }
        Done { written, namespace, hook_reports, ..Done::default() }
    }
}

impl State<'_> {
    /// Whether the pass has changed anything. Any write may fix another object, as by adding a missing Secret.
    pub fn has_changed_something(self) -> bool {
        !self.done.hook_reports.is_empty()
            || !self.done.written.is_empty()
            || self.plan.items.iter().any(|item| matches!(item.step, Step::Done(_)))
            || self.plan.candidates.iter().any(|it| it.action.is_deleted())
    }
}

impl Plan {
    pub fn select(&self, is_chosen: impl Fn(&Item, Level) -> bool) -> Vec<usize> {
        (0..self.items.len()).filter(|&at| is_chosen(&self.items[at], self.levels[at])).collect()
    }

    pub fn due_hooks(&self, phase: Phase) -> Vec<Arc<Desired>> {
        let due = |rollout| hooks::due(&self.desired.hooks, phase, &self.occasions(Occasion::of(rollout)));
        self.rollout.as_ref().map(due).unwrap_or_default()
    }

    pub fn writes_namespace(&self) -> bool {
        self.creates_namespace || self.relabelling.is_some()
    }

    /// Whether the source has a manifest of the default namespace.
    pub fn declares_namespace(&self, policy: &Policy) -> bool {
        let id = ObjectId::of_namespace(&policy.default_namespace);
        self.items.iter().any(|item| item.desired.id == id && item.step != Step::Skip)
    }

    /// The report of what is done to the default namespace, unless a manifest of that has its own.
    pub fn namespace_report(&self, policy: &Policy, with_diff: bool) -> Option<ObjectReport> {
        let (action, setting) = if self.creates_namespace {
            (Action::Create, "createNamespace")
        } else {
            (Action::Update, "namespaceMetadata")
        };
        (self.writes_namespace() && !self.declares_namespace(policy)).then(|| ObjectReport {
            message: format!("as {setting} asks"),
            diff: self.relabelling.as_ref().filter(|_| with_diff).map(|it| it.diff.clone()).unwrap_or_default(),
            ..ObjectReport::new(&ObjectId::of_namespace(&policy.default_namespace), "v1", &Position::default(), action)
        })
    }

    /// Keeps the verdict if `healthChecks` names the object.
    pub fn note_check(&mut self, id: &ObjectId, verdict: &Verdict) {
        let named = self.checks.iter_mut().filter(|(check, _)| is_checked(check, id));
        named.for_each(|(_, known)| known.clone_from(verdict));
    }

    /// The failures of single objects.
    pub fn problems(&self) -> impl Iterator<Item = &SyncError> {
        self.items.iter().filter_map(Item::problem).chain(self.candidates.iter().filter_map(PruneCandidate::problem))
    }

    pub fn stop_if_failed(&self) -> Result<(), Stop> {
        if self.problems().next().is_some() { Err(Stop::Failed(Vec::new())) } else { Ok(()) }
    }

    pub fn stop_if_rejected(&self, policy: &Policy) -> Result<(), Stop> {
        let is_rejected = self.items.iter().any(|item| matches!(item.step, Step::Failed { blocks: true, .. }));
        if is_rejected && !policy.continue_on_error { Err(Stop::Failed(Vec::new())) } else { Ok(()) }
    }

    pub fn makes_a_release(&self, root: &LedgerRoot) -> bool {
        !history::is_released(&root.history, &self.release, !self.release.objects.is_empty())
    }

    /// Decides which refused objects may pass later in the pass. `bare_namespaces` are about to be created.
    pub fn classify_rejections(&mut self, input: &Input, root: &LedgerRoot, bare_namespaces: &[&str]) {
        let is_new = !input.is_rollback && root.rendered != Some(self.desired.rendered);
        let install = root.rollout.as_ref().map_or(root.applied.is_none(), |rollout| rollout.install);
        let occasions = self.occasions(is_new.then_some(if install { Occasion::Install } else { Occasion::Upgrade }));
        let due = |phase| hooks::due(&self.desired.hooks, phase, &occasions);
        let around = DeferralContext {
            candidates: &self.candidates,
            hooks: [due(Phase::PreSync), due(Phase::Sync)].concat(),
            defined: &self.desired.defined,
            bare_namespaces,
            first_child: self.desired.documents.iter().filter(|it| it.id.group == ARGO).map(|it| it.order).min(),
            has_hooks: due(Phase::PreSync).iter().any(|hook| hook::runs(&hook.id)),
        };
        deferral::classify_rejections(&mut self.items, &self.levels, &around);
    }

    /// Stops counting the autoscalers that this pass deletes. If there are new ones, returns the autoscaled workloads.
    pub fn forget_autoscalers(&self, op: &mut OperationContext<'_>, is_pruned: fn(&PruneAction) -> bool) -> Vec<usize> {
        let pruned = self.candidates.iter().filter(|it| adjust::is_autoscaler(&it.id) && is_pruned(&it.action));
        let pruned: HashSet<_> = pruned.filter_map(|it| Some(it.live.as_ref()?.uid.clone())).collect();
        if pruned.is_subset(&op.pruned_autoscalers) {
            return Vec::new();
        }
        op.pruned_autoscalers = pruned;
        op.autoscalers = Default::default();
        self.select(|item, _| item.is_autoscaled())
    }

    pub fn prune_context<'a>(
        &'a self,
        input: &Input,
        op: &'a OperationContext<'_>,
        base: &'a Ledger,
    ) -> PruneContext<'a> {
        let ctx = op.ctx;
        let declared = self.desired.objects.iter().chain(&self.desired.hooks);
        let rollback = (input.fallback.as_ref())
            .map(|_| (HoldKind::Rollback, format!("rolled back to {}, which lacks it", short(&input.applying.id))));
        PruneContext {
            policy: &ctx.policy,
            delete_reason: guard::DeleteReason::Prune,
            ledger: base,
            settings: &self.settings,
            allow: ctx.options.allow_prune,
            declared: declared.map(|desired| (&desired.id, desired.directives.has(Directive::Skip))).collect(),
            desired_uids: self
                .items
                .iter()
                .filter(|it| it.step != Step::Skip)
                .filter_map(|it| Some(&*it.live.as_ref()?.uid))
                .collect(),
            chart_claims: self.desired.chart_claims(),
            moved: &self.moves.claims,
            caution: rollback.or(self.moves.caution.clone()),
            agent_namespace: ctx.agent_namespace.as_deref(),
            tree: InTree { has_documents: !self.desired.documents.is_empty(), retiring: self.moves.retiring.as_ref() },
        }
    }

    /// Whether the objects are healthy, or `None` if their verdicts do not tell yet.
    pub fn health(&self) -> Option<bool> {
        if !self.checks.is_empty() {
            return history::health_of(self.checks.iter().map(|(_, verdict)| verdict));
        }
        history::health_of(self.items.iter().filter_map(|item| item.live.as_ref()?.verdict.as_ref()))
    }

    /// Sets `health_before` and `was_unwell`. Objects that may have been edited say nothing about the previous release,
    /// which counts as healthy only if all its objects do.
    pub fn note_health_before(&mut self, base: &Ledger) {
        let running: Vec<_> = self.items.iter().filter(|item| runs_as_applied(item, base)).collect();
        let is_whole = running.len() == base.entries.values().filter(|it| it.role.is_desired()).count();
        let judged = running.iter().filter_map(|item| Some((&item.desired.id, item.live.as_ref()?.verdict.as_ref()?)));
        let health = history::health_of(judged.clone().map(|(_, verdict)| verdict));
        self.health_before = health.filter(|is_healthy| self.checks.is_empty() && (is_whole || !is_healthy));
        let counts = |id| self.checks.is_empty() || self.checks.iter().any(|(check, _)| is_checked(check, id));
        self.was_unwell = judged.into_iter().any(|(id, verdict)| !verdict.is_settled() && counts(id));
    }

    /// Whether the source, and not drift, calls for a write.
    pub fn is_changed_by_source(&self, item: &Item, base: &Ledger) -> bool {
        item.is_pending() && base.entries.get(&item.desired.id).is_none_or(|it| it.body != Some(item.desired.digest))
    }

    /// `plain` is the occasion of the hooks that are not a chart's.
    pub fn occasions(&self, plain: Option<Occasion>) -> Occasions {
        Occasions { plain, charts: self.charts.iter().map(|plan| plan.occasion).collect() }
    }

    /// A chart's first release runs no hook if it only takes objects over from Flux, Helm or Argo CD.
    pub fn spare_adopted_charts(&mut self) {
        for (at, chart) in self.charts.iter_mut().enumerate().filter(|(_, chart)| chart.is_first()) {
            let mut own = self.items.iter().filter(|it| it.desired.chart == Some(ChartPart::Templates(at as u32)));
            let is_kept = |item: &Item| item.changes_only_marks || matches!(item.step, Step::Unchanged | Step::Skip);
            if own.clone().all(is_kept) && own.any(|item| item.changes_only_marks) {
                chart.occasion = None;
            }
        }
    }

    /// Whether writing the object can change only its ownership labels and annotations.
    pub fn only_adopts(&self, desired: &Desired) -> bool {
        match desired.chart {
            Some(ChartPart::Templates(at)) => self.charts.get(at as usize).is_some_and(|plan| plan.only_adopts()),
            Some(ChartPart::Crds) => self.charts.iter().all(|plan| plan.only_adopts()),
            None => false,
        }
    }
}

/// Whether the live object is still what the previous release made it.
fn runs_as_applied(item: &Item, base: &Ledger) -> bool {
    let entry = base.entries.get(&item.desired.id).filter(|it| it.role.is_desired());
    entry.zip(item.live.as_ref()).is_some_and(|(entry, live)| {
        let is_untouched = entry.seen.is_some() && entry.seen == live.fingerprint;
        is_untouched || item.step == Step::Unchanged && entry.body == Some(item.desired.digest)
    })
}

/// The verdicts of `healthChecks` before any is read.
pub fn unread_checks(policy: &Policy) -> Vec<(ObjectId, Verdict)> {
    policy.health_checks.iter().map(|id| (id.clone(), Verdict::unread())).collect()
}
