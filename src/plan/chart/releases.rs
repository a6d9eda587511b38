//! Which release of a chart a render stands for, and how the ledger follows it.

use crate::model::chart::{
    AFTER_SOURCE, ChartHistory, ChartRecord, ChartRelease, Inputs, Operation, Purpose, RenderedChart,
};
use crate::model::ledger::{Entries, HookState, LedgerRoot, Rollout};
use crate::plan::Desired;
use crate::plan::hook::{Occasion, Phase};
use std::sync::Arc;

/// The ledger's record for `chart`. A chart that has moved keeps its record, unless another chart in `folders` is still
/// in the old folder. In doubt it gets none, and so keeps the values of its live objects.
pub fn record_of<'a>(records: &'a [ChartRecord], chart: &RenderedChart, folders: &[String]) -> Option<&'a ChartRecord> {
    let own = records.iter().filter(|record| record.release_id == chart.release_id);
    let namesakes = own.clone().filter(|record| record.name == chart.name);
    // A chart that has a new name in its old folder goes on with the release.
    let is_renamed = namesakes.clone().next().is_none();
    let is_same = |record: &&ChartRecord| record.folder == chart.folder && (is_renamed || record.name == chart.name);
    let moved: Vec<_> = namesakes.filter(|record| !folders.contains(&record.folder)).collect();
    let way = |folder: &str| without_refs(folder.rsplit(AFTER_SOURCE).next().unwrap_or_default());
    let alike: Vec<_> = moved.iter().copied().filter(|record| way(&record.folder) == way(&chart.folder)).collect();
    // Several kustomizations may include one `helmCharts` entry, and none must get the passwords of another.
    let is_sole_successor = |record: &ChartRecord| {
        let Some((_, entry)) = chart.folder.split_once('#') else { return true };
        let is_new = |folder: &&String| folder.ends_with(entry) && own.clone().all(|it| it.folder != **folder);
        !record.folder.contains("://") && folders.iter().filter(is_new).count() == 1
    };
    own.clone().find(is_same).or_else(|| match (&alike[..], &moved[..]) {
        ([record], _) => Some(*record),
        (_, [record]) if is_sole_successor(record) => Some(*record),
        _ => None,
    })
}

/// The way to a `helmCharts` entry, which names each remote base as `URL@REF//PATH`.
fn without_refs(way: &str) -> String {
    let mut parts = way.split('@');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |kept, part| kept + part.split_once("//").map_or(part, |(_, rest)| rest))
}

/// What to do about a chart that has a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Course<'a> {
    /// The release's stored output is still valid.
    Reuse(&'a ChartRelease),
    /// Only files that the templates may not read have changed, so render and compare.
    Compare(&'a ChartRelease),
    Render,
}

pub fn course<'a>(record: &'a ChartRecord, inputs: Inputs, history: &ChartHistory) -> Course<'a> {
    let is_recall = history.purpose == Purpose::Recall;
    // Once a later release has written anything, going back is an upgrade like any other.
    let applied = record.applied.iter().filter(|_| is_recall || !record.has_written);
    let mut candidates = (record.pending.iter().chain(applied))
        .filter(|it| it.inputs.chart == inputs.chart && (is_recall || it.inputs.upgrades == inputs.upgrades));
    match candidates.clone().find(|release| release.inputs.files == inputs.files) {
        Some(same) => Course::Reuse(same),
        None => candidates.next().map_or(Course::Render, Course::Compare),
    }
}

/// The operation and revision of the release that follows the record's.
pub fn next(record: &ChartRecord) -> (Operation, u64) {
    let installs = |release: &ChartRelease| matches!(release.operation, Operation::Install | Operation::Retry);
    let operation = match record.applied.is_none() && record.releases().all(installs) {
        true if record.has_written => Operation::Retry,
        true => Operation::Install,
        false => Operation::Upgrade,
    };
    (operation, record.releases().map(|release| release.revision).max().unwrap_or_default().saturating_add(1))
}

/// What a pass does with one chart.
#[derive(Clone)]
pub struct ChartPlan {
    pub chart: RenderedChart,
    /// `pieces` is empty until the release's output is stored.
    pub release: ChartRelease,
    /// Which of the chart's hooks run.
    pub occasion: Option<Occasion>,
    before: ChartRecord,
    /// Whether there is anything to roll out.
    is_due: bool,
}

pub fn plan(root: &LedgerRoot, chart: RenderedChart, is_rollback: bool) -> ChartPlan {
    let own = || root.charts.iter().filter(|record| record.release_id == chart.release_id);
    let in_folder = |folder: &String| own().find(|record| record.folder == *folder);
    let candidates: Vec<_> = [&chart.folder].into_iter().chain(&chart.recorded_as).filter_map(in_folder).collect();
    let before = candidates.iter().find(|record| record.name == chart.name).or(candidates.first()).copied();
    let before = before.cloned().unwrap_or_default();
    let mut release = chart.release.clone();
    // An unfinished rollout may have written all its objects and still have hooks to run.
    if let Some(unfinished) =
        root.rollout.as_ref().filter(|_| root.charts.is_empty() && release.operation == Operation::Adoption)
    {
        release.operation = if unfinished.install { Operation::Install } else { Operation::Upgrade };
    }
    if let Some(stored) = before.releases().find(|it| it.output == release.output && !chart.is_output_lost) {
        release.pieces.clone_from(&stored.pieces);
    }
    let is_due = before.pending.is_some() || before.applied.as_ref().is_none_or(|it| it.manifests != release.manifests);
    let occasion = match release.operation {
        _ if !is_due => None,
        Operation::Adoption if before.applied.is_none() => None,
        Operation::Install | Operation::Retry if before.applied.is_none() => Some(Occasion::Install),
        _ if is_rollback => Some(Occasion::Rollback),
        _ => Some(Occasion::Upgrade),
    };
    ChartPlan { chart, release, occasion, before, is_due }
}

impl ChartPlan {
    /// Whether the pass only takes over objects that already match the chart.
    pub fn only_adopts(&self) -> bool {
        self.is_due && self.occasion.is_none()
    }

    pub fn was_never_applied(&self) -> bool {
        self.before.applied.is_none()
    }

    pub fn is_first(&self) -> bool {
        self.before.releases().next().is_none()
    }
}

/// Decides which chart hooks a new rollout need not run again, since they succeeded in the `earlier` one.
pub fn carry_over(
    rollout: &mut Rollout,
    earlier: &Rollout,
    hooks: &[Arc<Desired>],
    plans: &[ChartPlan],
    entries: &Entries,
) {
    for desired in hooks {
        let Some((hook, plan)) = desired.hook.as_ref().and_then(|it| Some((it, plans.get(it.chart? as usize)?))) else {
            continue;
        };
        let is_resumed = plan.before.pending.as_ref().is_some_and(|it| it.manifests == plan.release.manifests);
        let has_changed = entries.get(&desired.id).is_none_or(|entry| entry.body != Some(desired.digest));
        for phase in [Phase::PreSync, Phase::PostSync] {
            let key = hook.key(phase, &desired.id);
            // Once workloads run, a password that a pre-install hook has made is in use.
            let may_change = !plan.before.has_written || phase == Phase::PostSync && !desired.is_awaited_hook();
            if is_resumed && earlier.hooks.get(&key) == Some(&HookState::Succeeded) {
                rollout.hooks.insert(key, HookState::Succeeded);
            } else if has_changed && may_change {
                rollout.hooks.remove(&key);
            }
        }
    }
}

/// How far a pass has come.
#[derive(Clone, Copy)]
pub struct Reached {
    pub has_written: bool,
    pub is_applied: bool,
}

/// The chart records to store now. A chart that has left the source keeps its record until the pass is applied.
pub fn records(recorded: &[ChartRecord], plans: &[ChartPlan], progress: Reached) -> Vec<ChartRecord> {
    let record = |plan: &ChartPlan| {
        let RenderedChart { folder, name, release_id, is_overlaid, .. } = plan.chart.clone();
        let is_overlaid = is_overlaid || plan.before.is_overlaid && plan.is_due && !progress.is_applied;
        let named = ChartRecord { folder, name, release_id, is_overlaid, ..ChartRecord::default() };
        let release = Some(plan.release.clone());
        if progress.is_applied || !plan.is_due {
            return ChartRecord { applied: release, ..named };
        }
        let has_written = plan.before.has_written || progress.has_written;
        ChartRecord { applied: plan.before.applied.clone(), pending: release, has_written, ..named }
    };
    let is_taken = |record: &ChartRecord, plan: &ChartPlan| {
        let is_in_its_place =
            plan.chart.folder == record.folder || !plan.is_first() && plan.before.folder == record.folder;
        is_in_its_place && plan.chart.release_id == record.release_id
    };
    let left = recorded.iter().filter(|it| !progress.is_applied && !plans.iter().any(|plan| is_taken(it, plan)));
    plans.iter().map(record).chain(left.cloned()).collect()
}
