//! The release that a pass adds to the history.

use super::values::{Input, Plan, State};
use crate::engine::operation::OperationContext;
use crate::model::ledger::{Ledger, LedgerRoot, Role};
use crate::model::release::{Release, RenderSettings, TreeState};
use crate::model::{Code, Digest, Outcome, SyncError, Time};
use crate::plan::history::{self, LISTED, Seen};
use crate::plan::prune::PruneCandidate;
use crate::plan::{Item, Step, images};
use serde_json::Value;

/// How many new objects are searched for images.
const SEARCHED: usize = 100;

/// Describes the release while the plan still says what is about to change.
pub fn draft(op: &OperationContext<'_>, input: &Input, plan: &Plan, base: &Ledger, basis: Option<Digest>) -> Release {
    let mask = |text: &str| op.redactor.mask(text);
    let written: Vec<_> = plan.items.iter().filter(|item| plan.is_changed_by_source(item, base)).collect();
    let created = written.iter().filter(|item| item.live.is_none()).take(SEARCHED);
    let created = created.flat_map(|item| images::changes(&Value::Null, &item.desired.value()));
    let mut images = Vec::new();
    let held_a_secret = |item: &Item| base.entries.get(&item.desired.id).is_some_and(|it| it.conceals);
    let changed = written.iter().flat_map(|item| item.images.iter().map(|it| (it.clone(), held_a_secret(item))));
    let was_shown = |image: &String| base.root.history.iter().flat_map(|it| &it.images).any(|it| it.to == *image);
    for (mut change, was_secret) in changed.chain(created.map(|change| (change, false))) {
        // The secret that the earlier image held is no longer known, so it cannot be masked by its value.
        let is_hidden = was_secret || mask(&change.to) != change.to;
        change.from = change.from.map(|from| if is_hidden && !was_shown(&from) { "***".into() } else { mask(&from) });
        change.to = mask(&change.to);
        images.extend((images.len() < LISTED && !images.contains(&change)).then_some(change));
    }
    let leaving = plan.candidates.iter().filter(|it| it.entry.role.is_desired()).map(|it| &it.id);
    let objects = written.iter().map(|item| &item.desired.id).chain(leaving);
    let charts = plan.charts.iter().map(|it| &it.chart);
    let settings = input.returns_to.as_ref().and_then(|release| release.settings.clone());
    let settings = settings.or(input.source.as_ref().unwrap_or(&op.ctx.manifests).settings());
    let references = settings.as_ref().map(RenderSettings::references).unwrap_or_default();
    let version = charts.clone().next().and_then(|chart| chart.pin.as_deref());
    // A revision keeps its digest, even if a child cannot be read just now.
    let is_applied = base.root.applied.as_ref().is_some_and(|it| it.id == input.applying.id);
    let known = input.returns_to.as_ref().or(base.root.history.last().filter(|it| is_applied && it.applied));
    let tree = known.and_then(|it| Some(TreeState { digest: it.tree?, broken: it.broken.clone() }));
    let tree = tree.or_else(|| op.ctx.children.as_ref()?.declared());
    Release {
        tree: tree.as_ref().map(|it| it.digest),
        broken: tree.map(|it| it.broken).unwrap_or_default(),
        revision: input.applying.clone(),
        rollback: input.is_rollback,
        promotion: op.ctx.options.passage.as_ref().and_then(|it| it.promotion.clone()).filter(|_| !input.is_rollback),
        repeats: input.returns_to.as_ref().map(Release::origin),
        manifests: Some(plan.desired.manifests()),
        basis: basis.map(|basis| Digest::of([basis, references])),
        settings: settings.map(|settings| settings.at_chart_version(version)),
        charts: charts.take(LISTED).map(|chart| format!("{} {}", chart.name, chart.version)).collect(),
        images,
        objects: objects.take(LISTED).map(|id| mask(&id.to_string())).collect(),
        ..Release::default()
    }
}

/// Adds or updates the pass's release in the history. `ending` is `None` while the pass runs.
pub fn note(
    State { input, plan, done }: State<'_>,
    root: &mut LedgerRoot,
    ending: Option<(Outcome, &[SyncError])>,
    soaks: bool,
    at: Time,
) {
    let (outcome, errors) = ending.unwrap_or((Outcome::Skipped, &[]));
    let failed_to_be_healthy = errors.iter().any(|it| matches!(it.code, Code::Unhealthy | Code::Timeout));
    let is_pruned =
        |it: &&PruneCandidate| it.entry.body.is_some() && it.entry.role != Role::Hook && it.action.is_deleted();
    // The failure that a fallback reports belongs to the previous release.
    let is_clean_fallback = input.fallback.is_some() && done.is_applied && outcome == Outcome::Failed;
    // A rollout that was cut short goes on in the next pass.
    let is_cut_short = errors.iter().any(|it| it.code == Code::Cancelled);
    let release = Release {
        outcome: match () {
            () if is_clean_fallback => Outcome::Succeeded,
            () if is_cut_short => Outcome::Skipped,
            () => outcome,
        },
        applied: done.is_applied,
        healthy: plan.health().filter(|_| done.is_applied).or(failed_to_be_healthy.then_some(false)),
        written: plan.items.iter().filter(|item| matches!(item.step, Step::Done(_))).count(),
        pruned: plan.candidates.iter().filter(is_pruned).count(),
        at,
        ..plan.release.clone()
    };
    let began_with = input.base.as_ref().and_then(|base| base.root.history.last().cloned());
    let changes_objects = !release.objects.is_empty();
    let Plan { health_before, was_unwell, .. } = *plan;
    history::note(root, Seen { release, changes_objects, health_before, was_unwell, soaks, began_with });
}
