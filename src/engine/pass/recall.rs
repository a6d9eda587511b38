//! The plan of a pass that finds nothing changed, made from the ledger without a render.

use super::plan::Planner;
use super::values::{Input, Plan, unread_checks};
use crate::engine::listing::{Survey, list_live};
use crate::engine::namespace::Presence;
use crate::engine::operation::OperationContext;
use crate::engine::session::{LedgerSession, Stop};
use crate::engine::{ChangeDetection, Progress, SyncContext};
use crate::model::ledger::{Entry, Ledger, LedgerRoot};
use crate::model::release::Release;
use crate::model::render_record::RenderRecord;
use crate::model::{Discovery, ObjectId};
use crate::plan::stance::{self, Offer, Stance};
use crate::plan::{Desired, DesiredSet, Item, order, recall};
use std::sync::Arc;
use std::time::Instant;

/// The last render, as the ledger has it.
pub struct Recalled {
    pub record: Arc<RenderRecord>,
    /// In the order of their files.
    pub objects: Vec<Arc<Desired>>,
}

impl Recalled {
    /// Returns `None` if the ledger has no record, or if the Sync or its kinds have changed since. The files may have.
    pub fn of(ctx: &SyncContext, discovery: &Discovery, ledger: &Ledger) -> Option<Self> {
        let lacks_manifests = ctx.options.keeps_manifests && !ctx.cache.is_prepared_under(&ctx.policy);
        let is_trusted = ctx.options.detection != ChangeDetection::DryRun && !lacks_manifests;
        let record = recall::standing(ledger).filter(|_| is_trusted)?.clone();
        let object = |(id, entry): (_, &Entry)| {
            let resource = discovery.exact(&ObjectId::group_kind(id), &entry.version)?;
            let is_it = |it: &Arc<Desired>| {
                (Some(it.digest), &it.source, &it.resource) == (entry.body, &entry.source, resource)
            };
            match ctx.options.keeps_manifests {
                true => ctx.cache.desired(id).filter(is_it),
                false => recall::desired(id, entry, resource).map(Arc::new),
            }
        };
        let desired = ledger.entries.iter().filter(|(_, entry)| entry.role.is_desired());
        let mut objects: Vec<_> = desired.map(object).collect::<Option<_>>()?;
        objects.sort_by(|a, b| a.source.cmp(&b.source));
        let root = &ledger.root;
        let context = recall::context(&ctx.policy, ctx.manifests.settings(), root, root.controls.upgrades, &objects);
        (context == record.context).then_some(Self { record, objects })
    }
}

/// Plans from the ledger, given that the files are as recorded. Returns `None` unless every object is too, and
/// then leaves what it has found in `survey`.
pub async fn plan(
    op: &mut OperationContext<'_>,
    session: &mut LedgerSession,
    input: &Input,
    Recalled { record, objects }: Recalled,
    survey: &mut Survey,
) -> Result<Option<Plan>, Stop> {
    let ctx = op.ctx;
    let base = session.stored.ledger.clone();
    let Some(release) = base.root.history.last() else { return Ok(None) };
    let plan = Plan {
        is_recalled: true,
        settings: ctx.policy.settings(&base.root.settings, input.location.clone()),
        desired: DesiredSet { objects, rendered: base.root.rendered.unwrap_or_default(), ..DesiredSet::default() },
        release: Release {
            revision: input.applying.clone(),
            settings: release.version().settings,
            rollback: false,
            objects: Vec::new(),
            ..release.clone()
        },
        checks: unread_checks(&ctx.policy),
        warnings: record.warnings.clone(),
        ..Plan::default()
    };
    session.lock_writes().await;
    let mut planner = Planner { op, session, input, plan };
    let plan = planner.confirm(&base, &record, survey).await?.then_some(planner.plan);
    if plan.is_none() {
        session.unlock_writes();
    }
    Ok(plan)
}

impl Planner<'_, '_> {
    /// Asks the cluster whether the recalled objects are still as they were applied.
    async fn confirm(&mut self, base: &Ledger, record: &RenderRecord, survey: &mut Survey) -> Result<bool, Stop> {
        let ctx = self.op.ctx;
        let stance = if self.op.is_preview { self.op.stance } else { self.stance_of_recalled(base) };
        let can_mask = !record.has_secrets || ctx.options.keeps_manifests;
        if stance == Stance::AwaitRequest || !can_mask && !ctx.policy.health_checks.is_empty() {
            return Ok(false);
        }
        self.op.redactor = ctx.cache.redactor();
        let objects = &self.plan.desired.objects;
        ctx.tell(Progress::Checking { revision: &self.input.applying, objects: objects.len() });
        let asked = Instant::now();
        let items = list_live(self.op, objects, &base.entries, self.detection(base), Survey::default());
        // A pass that renders stores a lost output again, while the passwords in it can still be read from the cluster.
        let has_outputs = async { ctx.options.keeps_manifests || self.session.store().has_outputs(&base.root).await };
        let reads = async { tokio::join!(items, has_outputs) };
        let (items, has_outputs) = self.op.with_deadline("the lists of objects", reads).await?;
        self.plan.items = items;
        if !has_outputs
            || !recall::is_proved(&self.plan.items, can_mask)
            || !matches!(self.default_namespace(base).await?, Presence::Present)
        {
            *survey = Survey::of(self.op, std::mem::take(&mut self.plan.items), asked);
            return Ok(false);
        }
        let verdicts = self.plan.items.iter_mut().filter_map(|item| item.live.as_mut()?.verdict.as_mut());
        verdicts.filter(|_| !can_mask).for_each(|verdict| verdict.reason.clear());
        self.op.stance = stance;
        self.plan.levels = order::levels_of(self.plan.desired.objects.iter().map(Arc::as_ref)).0;
        self.plan.note_health_before(base);
        if !self.op.is_preview {
            self.plan.items.iter().for_each(|item| ctx.cache.record_item(item, asked));
        }
        Ok(true)
    }

    fn stance_of_recalled(&self, base: &Ledger) -> Stance {
        let Plan { release, desired, settings, .. } = &self.plan;
        let offer = Offer {
            manifests: release.manifests.unwrap_or_default(),
            identity: release.identity.unwrap_or_default(),
            rendered: desired.rendered,
            settings,
            releases_a_chart: false,
            is_fallback: false,
        };
        stance::of(self.op.ctx.policy.apply, base, &offer)
    }
}

/// The record of the plan's render, for the `root` that a successful pass is about to store.
pub fn record(op: &OperationContext<'_>, input: &Input, plan: &Plan, root: &LedgerRoot) -> Option<Arc<RenderRecord>> {
    let ctx = op.ctx;
    let draft = plan.render.clone()?;
    // A later pass could not mask these names, and the ledger has no path with a secret value in it.
    let names = plan.items.iter().map(|it| format!("{} {}", it.desired.id, it.desired.source));
    let mut names = names.chain(draft.inputs.paths.names().cloned());
    let is_complete = plan.items.iter().all(Item::is_applied) && plan.candidates.iter().all(|it| it.action.is_gone());
    let is_of_the_sync = !input.is_rollback && input.source.is_none();
    if !is_complete || !is_of_the_sync || draft.has_secrets && names.any(|name| op.redactor.is_in(&name)) {
        return None;
    }
    drop(names);
    let upgrades = input.base.as_ref()?.root.controls.upgrades;
    Some(Arc::new(RenderRecord {
        context: recall::context(&ctx.policy, ctx.manifests.settings(), root, upgrades, &plan.desired.objects),
        hooks: plan.desired.hooks.iter().map(|hook| hook.id.clone()).collect(),
        ..draft
    }))
}
