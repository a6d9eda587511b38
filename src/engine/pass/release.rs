//! A pass's line in the history.

use super::{Pass, Round};
use crate::engine::user_name;
use crate::model::ledger::{Ledger, LedgerRoot, Role};
use crate::model::release::{Release, RenderSettings};
use crate::model::{Code, Digest, Outcome, SyncError};
use crate::plan::history::{self, LISTED, Seen};
use crate::plan::prune::{PruneAction, PruneCandidate};
use crate::plan::{Item, Step, images};
use serde_json::Value;

/// The new objects that are searched for images.
const SEARCHED: usize = 100;

impl Pass<'_> {
    /// Describes the release while the plan still says what is about to change.
    pub(super) fn draft_release(&mut self, base: &Ledger) {
        let (round, mask) = (&self.round, |text: &str| self.run.redactor.mask(text));
        let wants = round.desired.objects.iter().chain(&round.desired.hooks);
        let manifests = wants.fold(0u128, |sum, want| sum.wrapping_add(want.digest.number()));
        let written: Vec<_> = round.items.iter().filter(|item| round.is_changed_by_source(item, base)).collect();
        let created = written.iter().filter(|item| item.live.is_none()).take(SEARCHED);
        let created = created.flat_map(|item| images::changes(&Value::Null, &item.want.value()));
        let mut images = Vec::new();
        let held_a_secret = |item: &Item| base.entries.get(&item.want.id).is_some_and(|it| it.conceals);
        let changed = written.iter().flat_map(|item| item.images.iter().map(|it| (it.clone(), held_a_secret(item))));
        let was_shown = |image: &String| base.root.history.iter().flat_map(|it| &it.images).any(|it| it.to == *image);
        for (mut change, was_secret) in changed.chain(created.map(|change| (change, false))) {
            // The secret that the earlier image held is no longer known, so it cannot be masked by its value.
            let is_hidden = was_secret || mask(&change.to) != change.to;
            change.from =
                change.from.map(|from| if is_hidden && !was_shown(&from) { "***".into() } else { mask(&from) });
            change.to = mask(&change.to);
            images.extend((images.len() < LISTED && !images.contains(&change)).then_some(change));
        }
        let leaving = round.candidates.iter().filter(|it| it.entry.role.is_desired()).map(|it| &it.id);
        let objects = written.iter().map(|item| &item.want.id).chain(leaving);
        let charts = round.charts.iter().map(|plan| &plan.chart);
        let settings = round.returns_to.as_ref().and_then(|release| release.settings.clone());
        let settings = settings.or(self.run.ctx.manifests.settings());
        let references = settings.as_ref().map(RenderSettings::references).unwrap_or_default();
        let version = charts.clone().next().map(|chart| chart.version.as_str());
        self.round.release = Release {
            revision: round.applying.clone(),
            rollback: round.is_rollback,
            repeats: round.returns_to.as_ref().map(Release::origin),
            manifests: Some(Digest::of([manifests.to_le_bytes()])),
            identity: Some(round.identity),
            basis: round.basis.map(|basis| Digest::of([basis, references])),
            settings: settings.map(|settings| settings.at_chart_version(version)),
            charts: charts.take(LISTED).map(|chart| format!("{} {}", chart.name, chart.version)).collect(),
            images,
            objects: objects.take(LISTED).map(|id| mask(&id.to_string())).collect(),
            ..Release::default()
        };
    }

    pub(super) fn makes_a_release(&self) -> bool {
        let (release, history) = (&self.round.release, &self.session.root().history);
        !history::is_released(history, release.manifests.unwrap_or_default(), !release.objects.is_empty())
    }

    /// Whoever asked for the release, or else the user that applies it.
    pub(super) async fn name_the_cause(&mut self) {
        let (ctx, LedgerRoot { controls, reconciled, attempt, .. }) = (self.run.ctx, self.session.root());
        let is_retried = attempt.as_ref().is_some_and(|it| it.revision.id == self.round.applying.id);
        self.round.release.by = match (&controls.pin, &controls.requested_by) {
            (Some(pin), _) => pin.by.clone(),
            _ if self.round.fallback.is_some() => "rollbackOnFailure".into(),
            (_, Some(user)) if controls.reconcile > *reconciled && is_retried => user.clone(),
            _ if ctx.policy.gardener.is_some() => ctx.agent.to_string(),
            _ => self.user().await,
        };
    }

    pub(super) async fn user(&self) -> String {
        let ctx = self.run.ctx;
        self.run.within("the user's name", user_name(&ctx.home, &ctx.agent)).await.unwrap_or(ctx.agent.to_string())
    }

    /// `ending` is absent while the pass runs.
    pub(super) fn note_release(&self, root: &mut LedgerRoot, ending: Option<(Outcome, &[SyncError])>) {
        let round = &self.round;
        let (outcome, errors) = ending.unwrap_or((Outcome::Skipped, &[]));
        let failed_to_be_healthy = errors.iter().any(|it| matches!(it.code, Code::Unhealthy | Code::Timeout));
        let is_pruned = |it: &&PruneCandidate| {
            it.entry.body.is_some()
                && it.entry.role != Role::Hook
                && matches!(it.fate, PruneAction::Deleted | PruneAction::Terminating)
        };
        // The failure that a fallback reports is that of the release before.
        let is_clean_fallback = round.fallback.is_some() && round.is_applied && outcome == Outcome::Failed;
        // A rollout that was cut short goes on in the next pass.
        let is_cut_short = errors.iter().any(|it| it.code == Code::Cancelled);
        let release = Release {
            outcome: match () {
                () if is_clean_fallback => Outcome::Succeeded,
                () if is_cut_short => Outcome::Skipped,
                () => outcome,
            },
            applied: round.is_applied,
            healthy: round.health().filter(|_| round.is_applied).or(failed_to_be_healthy.then_some(false)),
            written: round.items.iter().filter(|item| matches!(item.step, Step::Done(_))).count(),
            pruned: round.candidates.iter().filter(is_pruned).count(),
            at: chrono::Utc::now(),
            ..round.release.clone()
        };
        let began_with = round.base.as_ref().and_then(|base| base.root.history.last().cloned());
        let changes_objects = !release.objects.is_empty();
        history::note(root, Seen { release, changes_objects, health_before: round.health_before, began_with });
    }
}

impl Round {
    /// What the objects' verdicts prove.
    pub(super) fn health(&self) -> Option<bool> {
        history::health_of(self.items.iter().filter_map(|item| item.live.as_ref()?.verdict.as_ref()))
    }

    /// The same before any write. An object that may have been edited says nothing of the release before, and good health
    /// needs every object of that release.
    pub(super) fn health_of_what_runs(&self, base: &Ledger) -> Option<bool> {
        let is_as_applied = |item: &&Item| {
            let Some(entry) = base.entries.get(&item.want.id).filter(|it| it.role.is_desired()) else { return false };
            let is_untouched = entry.seen.is_some() && entry.seen == item.live.as_ref().and_then(|it| it.fingerprint);
            is_untouched || item.step == Step::Unchanged && entry.body == Some(item.want.digest)
        };
        let judged = self.items.iter().filter(is_as_applied).filter_map(|item| item.live.as_ref());
        let is_whole = judged.clone().count() == base.entries.values().filter(|it| it.role.is_desired()).count();
        history::health_of(judged.filter_map(|live| live.verdict.as_ref())).filter(|is_healthy| is_whole || !is_healthy)
    }

    /// Whether the source, and not drift, calls for a write.
    pub(super) fn is_changed_by_source(&self, item: &Item, base: &Ledger) -> bool {
        item.is_pending() && base.entries.get(&item.want.id).is_none_or(|it| it.body != Some(item.want.digest))
    }
}
