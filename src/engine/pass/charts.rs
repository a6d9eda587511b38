//! The releases of a pass's charts.

use super::{Pass, Round};
use crate::model::chart::{ChartRecord, RenderedChart};
use crate::model::ledger::Ledger;
use crate::model::{Action, ChartPart, ObjectId, ObjectReport, Position, SyncError};
use crate::plan::chart::releases::{self, Reached};
use crate::plan::hooks::{Occasion, Occasions};
use crate::plan::{Desired, chart};

impl Pass<'_> {
    pub(super) fn plan_charts(&mut self, charts: Vec<RenderedChart>, base: &Ledger) {
        let plan = |chart| releases::plan(&base.root, chart, self.round.is_rollback);
        self.round.charts = charts.into_iter().map(plan).collect();
    }

    /// Helm's objects that the chart no longer has. They were never this Sync's, so it does not prune them.
    pub(super) fn list_helm_leftovers(&mut self) {
        let (round, namespace) = (&mut self.round, &self.run.ctx.policy.default_namespace);
        let declared = || round.desired.objects.iter().chain(&round.desired.hooks);
        let helms = round.charts.iter().filter(|plan| plan.is_first()).flat_map(|plan| &plan.chart.helm_objects);
        for (written, version) in helms {
            let resource = self.run.catalog.nearest(&written.group_kind(), version);
            let namespace = match written.namespace.as_str() {
                _ if resource.is_some_and(|resource| !resource.namespaced) => "",
                "" => namespace,
                own => own,
            };
            let id = ObjectId { namespace: namespace.into(), ..written.clone() };
            if !declared().any(|want| chart::names(&id, &want.id)) {
                let message = "the Helm release has it and the chart does not; delete it by hand".into();
                let report = ObjectReport::new(&id, version, &Position::default(), Action::Keep);
                round.strays.push(ObjectReport { message, ..report });
            }
        }
    }

    pub(super) fn has_unstored_output(&self) -> bool {
        self.round.charts.iter().any(|plan| plan.release.pieces.is_empty())
    }

    /// Before anything is written, so that whoever goes on after a crash has the same passwords.
    pub(super) async fn store_outputs(&mut self) -> Result<(), SyncError> {
        for plan in self.round.charts.iter_mut().filter(|plan| plan.release.pieces.is_empty()) {
            let writing = self.session.store().write_output(&self.session.stored, &plan.chart.output);
            plan.release.pieces = self.run.finishing("the ledger", writing).await??;
        }
        Ok(())
    }

    pub(super) fn chart_records(&self) -> Vec<ChartRecord> {
        let progress = Reached { has_written: self.round.is_writing, is_applied: self.round.is_applied };
        releases::records(&self.session.root().charts, &self.round.charts, progress)
    }
}

impl Round {
    /// `plain` is the occasion of the hooks that are not a chart's.
    pub(super) fn occasions(&self, plain: Option<Occasion>) -> Occasions {
        Occasions { plain, charts: self.charts.iter().map(|plan| plan.occasion).collect() }
    }

    /// Whether writing the object can change nothing but its marks.
    pub(super) fn only_adopts(&self, want: &Desired) -> bool {
        match want.chart {
            Some(ChartPart::Templates(at)) => self.charts.get(at as usize).is_some_and(|plan| plan.only_adopts()),
            Some(ChartPart::Crds) => self.charts.iter().all(|plan| plan.only_adopts()),
            None => false,
        }
    }
}
