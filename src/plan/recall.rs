//! When the ledger can stand in for the manifests, so that a pass need not render them.

use super::directives::Directives;
use super::{Desired, Item, Step};
use crate::model::ledger::{Entry, Ledger, LedgerRoot, Role};
use crate::model::release::{Release, RenderSettings};
use crate::model::render_record::RenderRecord;
use crate::model::{ApiResource, Digest, Health, ObjectId, Outcome, Policy, Rendered};
use std::sync::Arc;

/// Begins the record of a render, and takes its inputs for that.
pub fn draft(rendered: &mut Rendered) -> Option<RenderRecord> {
    Some(RenderRecord {
        inputs: rendered.inputs.take()?,
        basis: rendered.basis,
        warnings: rendered.warnings.iter().map(|warning| rendered.redactor.mask(warning)).collect(),
        has_secrets: !rendered.redactor.is_empty(),
        ..RenderRecord::default()
    })
}

/// The record of the last render, if the last pass left nothing to do and nobody has asked for more.
pub fn standing(Ledger { root, entries }: &Ledger) -> Option<&Arc<RenderRecord>> {
    let is_settled = root.attempt.as_ref().is_some_and(|it| it.outcome == Some(Outcome::Succeeded))
        && root.undone.is_empty()
        && root.rollout.is_none()
        && root.fallback.is_none()
        && !root.is_rolled_back
        && !root.awaits_request
        && root.controls.reconcile <= root.reconciled
        && root.charts.iter().all(|chart| chart.pending.is_none())
        && entries.values().all(|entry| entry.role != Role::Leaving && entry.job.is_none());
    root.render.as_ref().filter(|_| is_settled && root.history.last().is_some_and(|last| last.applied))
}

/// An entry as an object to look for. It has no body, and so can be compared only by its fingerprint.
pub fn desired(id: &ObjectId, entry: &Entry, resource: &Arc<ApiResource>) -> Option<Desired> {
    Some(Desired {
        id: id.clone(),
        resource: resource.clone(),
        source: entry.source.clone(),
        body: Default::default(),
        digest: entry.body?,
        directives: Directives::default(),
        wave: 0,
        depends_on: Vec::new(),
        hook: None,
        chart: None,
        generated: Box::default(),
        ignored: Vec::new(),
        ignored_managers: Box::default(),
        drift_rules: None,
        blanked: Vec::new(),
        has_health_check: entry.judged,
        expires: false,
        conceals: entry.conceals,
        data_of: None,
        images: Box::default(),
    })
}

/// A digest of `objects`, and of all that turns the rendered manifests into them and decides which are due: espalier's
/// own code, the Sync, the shape of each kind, and the releases of charts. `upgrades` is `controls.upgrades`.
pub fn context(
    policy: &Policy,
    settings: Option<RenderSettings>,
    root: &LedgerRoot,
    upgrades: u64,
    objects: &[Arc<Desired>],
) -> Digest {
    let shape = |it: &Arc<Desired>| {
        let flags = [it.resource.namespaced, it.resource.has_status, it.has_health_check].map(u8::from);
        Digest::of([it.digest.as_ref(), &flags])
    };
    let release = root.history.last().map(|last| (last.number, last.manifests, last.identity));
    let made = (Release::manifests_of(objects.iter().map(shape)), root.rendered, release, &root.charts, upgrades);
    Digest::of([
        env!("ESPALIER_SOURCE_DIGEST"),
        &format!("{policy:?} {made:?}"),
        &serde_json::json!(settings).to_string(),
    ])
}

/// Whether every object is as it was applied. If secret values are unknown, all must be healthy too, since the reason
/// for any other verdict must be shown, and may quote one.
pub fn is_proved(items: &[Item], can_mask: bool) -> bool {
    items.iter().all(|item| {
        let health = item.live.as_ref().and_then(|live| Some(live.verdict.as_ref()?.health));
        item.step == Step::Unchanged && (can_mask || health == Some(Health::Healthy))
    })
}
