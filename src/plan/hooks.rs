//! Which of Argo CD's and Helm's hooks a rollout runs, in what order, and when each is done.

use super::hook::{ONCE, Occasions, Phase};
use super::{Desired, order};
use crate::model::ledger::{HookState, LedgerRoot, Rollout};
use crate::model::{Digest, Health, Verdict};
use serde_json::Value;
use std::sync::Arc;

/// Tells the object of this run from one that an earlier run left.
pub const RUN_ANNOTATION: &str = "espalier.dev/hook-run";

/// The hooks of a phase, in the order in which they run. Helm goes by name before kind, and Argo CD the other way.
pub fn due(all: &[Arc<Desired>], phase: Phase, occasions: &Occasions) -> Vec<Arc<Desired>> {
    let runs = |desired: &&Arc<Desired>| desired.hook.as_ref().is_some_and(|hook| hook.runs_in(phase, occasions));
    let mut due: Vec<_> = all.iter().filter(runs).cloned().collect();
    due.sort_by_key(|desired| {
        let rank = (!desired.is_chart_hook()).then(|| order::rank(&desired.id));
        (desired.wave, rank, desired.id.name.clone(), order::helm_rank(&desired.id.kind), desired.id.kind.clone())
    });
    due
}

/// What a pass knows when it decides whether hooks run.
pub struct HookContext {
    pub rendered: Digest,
    /// The source, not drift, calls for a write or a deletion.
    pub changes_objects: bool,
    /// Some object existed before the Sync's first pass.
    pub adopts: bool,
    pub is_rollback: bool,
    /// Some chart has a release to roll out.
    pub releases_a_chart: bool,
}

/// The rollout that this pass starts or goes on with.
pub fn rollout(root: &LedgerRoot, change: &HookContext) -> Option<Rollout> {
    if change.is_rollback && !change.releases_a_chart {
        return None;
    }
    let unfinished = root.rollout.as_ref();
    let same = unfinished.filter(|it| it.rendered == change.rendered && (it.charts_only || !change.is_rollback));
    // An unfinished rollout may have written every object and still have hooks to run.
    let is_owed = change.changes_objects || unfinished.is_some_and(|earlier| !earlier.charts_only);
    let charts_only = change.is_rollback || root.rendered == Some(change.rendered) || !is_owed;
    let mut rollout = match same {
        Some(same) if root.controls.reconcile <= root.reconciled => return Some(same.clone()),
        // A person asked for another try.
        Some(same) if same.hooks.values().any(|state| *state == HookState::Failed) => same.clone(),
        Some(same) => return Some(same.clone()),
        None if !charts_only || change.releases_a_chart => {
            let install = unfinished.map_or(root.applied.is_none() && !change.adopts, |earlier| earlier.install);
            let mut hooks = unfinished.map(|earlier| earlier.hooks.clone()).unwrap_or_default();
            hooks.retain(|key, _| key.starts_with(ONCE));
            Rollout { run: Digest::default(), rendered: change.rendered, install, charts_only, hooks }
        }
        None => return None,
    };
    rollout.hooks.retain(|_, state| *state == HookState::Succeeded);
    rollout.run = Digest::of([change.rendered.as_ref(), &root.serial.to_le_bytes()]);
    Some(rollout)
}

/// A hook is done when it has run to its end, where an ordinary Pod or Job only needs to run or be suspended.
pub fn verdict(object: &Value, ordinary: Verdict) -> Verdict {
    let is_pod = object["apiVersion"] == "v1" && object["kind"] == "Pod";
    let is_job = object["apiVersion"] == "batch/v1" && object["kind"] == "Job";
    match end(object).filter(|_| is_pod || is_job) {
        Some("Failed") => Verdict { health: Health::Degraded, is_final: true, ..ordinary },
        Some(_) => Verdict::new(Health::Healthy, "completed"),
        None if (is_pod || is_job) && ordinary.health.is_settled() => Verdict::new(Health::Progressing, "running"),
        None => Verdict { is_final: ordinary.is_final && !is_pod && !is_job, ..ordinary },
    }
}

/// The condition or phase with which a Job or Pod has ended. Returns `None` if it has not.
pub fn end(object: &Value) -> Option<&str> {
    let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let holding = conditions.filter(|it| it["status"] == "True").filter_map(|it| it["type"].as_str());
    holding.chain(object["status"]["phase"].as_str()).find(|word| matches!(*word, "Complete" | "Succeeded" | "Failed"))
}
