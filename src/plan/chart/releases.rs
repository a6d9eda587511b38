//! Which release of a chart a render stands for, and how the ledger follows it.

use crate::model::chart::{ChartHistory, ChartRecord, ChartRelease, Inputs, Operation, Purpose, RenderedChart};
use crate::plan::hooks::Occasion;

/// The record that the chart in `folder` goes on with. A chart that has moved takes its record along, unless another
/// chart, of those in `folders`, is still in that place.
pub fn record_of<'a>(
    records: &'a [ChartRecord],
    folder: &str,
    name: &str,
    folders: &[String],
) -> Option<&'a ChartRecord> {
    let has_moved = |record: &&ChartRecord| record.name == name && !folders.contains(&record.folder);
    records.iter().find(|record| record.folder == folder).or_else(|| records.iter().find(has_moved))
}

/// What to do about a chart that has a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Course<'a> {
    /// Its stored output stands.
    Reuse(&'a ChartRelease),
    /// Only a file has changed that the templates may or may not read. A render tells.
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

/// The operation and revision of the release that follows the record's. An install is one until it has succeeded.
pub fn next(record: &ChartRecord) -> (Operation, u64) {
    let is_installing = record.applied.is_none() && record.releases().all(|it| it.operation == Operation::Install);
    let revision = record.releases().map(|release| release.revision).max().unwrap_or_default().saturating_add(1);
    (if is_installing { Operation::Install } else { Operation::Upgrade }, revision)
}

/// What a pass does with one chart.
#[derive(Clone)]
pub struct ChartPlan {
    pub chart: RenderedChart,
    /// With no pieces while its output has yet to be stored.
    pub release: ChartRelease,
    /// Which of the chart's hooks run.
    pub occasion: Option<Occasion>,
    before: ChartRecord,
    /// Whether there is anything to roll out.
    is_due: bool,
}

pub fn plan(records: &[ChartRecord], chart: RenderedChart, is_rollback: bool) -> ChartPlan {
    let in_folder = |folder: &String| records.iter().find(|record| record.folder == *folder);
    let before = in_folder(&chart.folder).or_else(|| in_folder(chart.recorded_as.as_ref()?));
    let (before, mut release) = (before.cloned().unwrap_or_default(), chart.release.clone());
    if let Some(stored) = before.releases().find(|it| it.output == release.output && !chart.is_output_lost) {
        release.pieces.clone_from(&stored.pieces);
    }
    let is_due = before.pending.is_some() || before.applied.as_ref().is_none_or(|it| it.manifests != release.manifests);
    let occasion = match release.operation {
        _ if !is_due => None,
        Operation::Adoption if before.applied.is_none() => None,
        Operation::Install if before.applied.is_none() => Some(Occasion::Install),
        _ if is_rollback => Some(Occasion::Rollback),
        _ => Some(Occasion::Upgrade),
    };
    ChartPlan { chart, release, occasion, before, is_due }
}

impl ChartPlan {
    /// Whether it takes over objects that are already as the chart has them.
    pub fn only_adopts(&self) -> bool {
        self.is_due && self.occasion.is_none()
    }

    pub fn is_first(&self) -> bool {
        self.before.releases().next().is_none()
    }
}

/// How far a pass has come.
#[derive(Clone, Copy)]
pub struct Progress {
    pub has_written: bool,
    pub is_applied: bool,
}

/// The ledger's records as things stand. That of a chart which has left the source stays until its objects have.
pub fn records(recorded: &[ChartRecord], plans: &[ChartPlan], progress: Progress) -> Vec<ChartRecord> {
    let record = |plan: &ChartPlan| {
        let (folder, name, release) = (plan.chart.folder.clone(), plan.chart.name.clone(), Some(plan.release.clone()));
        if progress.is_applied || !plan.is_due {
            return ChartRecord { folder, name, applied: release, pending: None, has_written: false };
        }
        let has_written = plan.before.has_written || progress.has_written;
        ChartRecord { folder, name, applied: plan.before.applied.clone(), pending: release, has_written }
    };
    let is_taken = |record: &ChartRecord, plan: &ChartPlan| {
        plan.chart.folder == record.folder || !plan.is_first() && plan.before.folder == record.folder
    };
    let left = recorded.iter().filter(|it| !progress.is_applied && !plans.iter().any(|plan| is_taken(it, plan)));
    plans.iter().map(record).chain(left.cloned()).collect()
}
