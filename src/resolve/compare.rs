//! Two revisions side by side, with no cluster.

use super::SyncResolver;
use crate::api::sync::Sync;
use crate::engine::{Artifact, ManifestSource as _};
use crate::health::HealthChecker;
use crate::model::chart::{ChartHistory, Purpose};
use crate::model::{Code, Outcome, Policy, Rendered, SyncError, SyncReport};
use crate::plan::offline;
use crate::plan::prepare::{self, Context};
use std::sync::Arc;
use std::time::Instant;

impl SyncResolver {
    /// Compares the Sync's head revision with `against`.
    pub async fn compare(&self, sync: &Arc<Sync>, against: &str) -> SyncReport {
        let mut report = SyncReport::new(&sync.owner());
        if let Err(errors) = self.compare_into(&mut report, sync, against).await {
            report.outcome = Outcome::Failed;
            report.errors = errors;
        }
        report
    }

    async fn compare_into(
        &self,
        report: &mut SyncReport,
        sync: &Arc<Sync>,
        against: &str,
    ) -> Result<(), Vec<SyncError>> {
        let manifests = self.offline_source(sync);
        let policy = Policy::of_sync(sync);
        let now = Instant::now();
        let deadline = now + sync.spec.timeout();
        let history = ChartHistory { purpose: Purpose::Preview, ..ChartHistory::default() };
        let head: Arc<dyn Artifact> = manifests.head(now, deadline).await?;
        report.revision = head.revision().id.clone();
        let after = head.render(history.clone(), deadline).await?;
        let before = match manifests.at(against, deadline).await?.render(history, deadline).await {
            Err(problems) if problems.iter().all(|problem| problem.code == Code::PathNotFound) => Rendered::default(),
            before => before.map_err(|problems| in_revision(against, problems))?,
        };
        let context = Context {
            policy: &policy,
            discovery: &Default::default(),
            entries: &Default::default(),
            judge: &HealthChecker::default(),
        };
        let mut redactor = after.redactor.clone();
        redactor.merge(&before.redactor);
        let masked = |problems: Vec<SyncError>| -> Vec<_> {
            problems.iter().map(|problem| SyncError::new(problem.code, redactor.mask(&problem.message))).collect()
        };
        let old = prepare::prepare(&before, &context).map_err(|problems| in_revision(against, masked(problems)))?;
        let new = prepare::prepare(&after, &context).map_err(masked)?;
        report.objects = offline::compare(&old, &new, &policy, &redactor);
        report.warnings = after.warnings;
        Ok(())
    }
}

fn in_revision(revision: &str, problems: Vec<SyncError>) -> Vec<SyncError> {
    problems.into_iter().map(|problem| SyncError::new(problem.code, format!("at {revision}: {problem}"))).collect()
}
