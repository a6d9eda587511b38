//! One object's manifest, for people to read.

use super::SyncContext;
use super::operation::OperationContext;
use crate::model::chart::Purpose;
use crate::model::error::first_few;
use crate::model::ledger::Ledger;
use crate::model::{Code, ObjectId, Redactor, SyncError};
use crate::plan::prepare::{self, Context};
use crate::plan::{Desired, diff};
use serde_json::Value;
use std::time::Instant;

#[derive(Clone, Default)]
pub struct Declared {
    /// With no secret value in it. `None` if the source does not have the object.
    pub manifest: Option<Value>,
    /// The secret values of the Sync, to mask in whatever else is shown of the object.
    pub redactor: Redactor,
}

/// The manifest that was last applied, if this process still has it.
pub fn cached(ctx: &SyncContext, id: &ObjectId) -> Option<Declared> {
    ctx.cache.desired(id).map(|desired| masked(&desired, ctx.cache.redactor()))
}

/// Renders the manifest that was last applied, or else the one that the newest revision has.
pub async fn declared(
    ctx: &SyncContext,
    ledger: &Ledger,
    id: &ObjectId,
    since: Instant,
) -> Result<Declared, SyncError> {
    let mut redactor = ctx.cache.redactor();
    let mut op = OperationContext::new(ctx, true);
    op.discovery = op.cluster.discovery().await?;
    let was_applied = ledger.entries.get(id).is_some_and(|entry| entry.body.is_some());
    let applied = ledger.root.history.iter().rev().take(2).filter(|_| was_applied);
    for release in applied.map(Some).chain([None]) {
        let source = ctx.source_of(release);
        let (artifact, purpose) = match release {
            Some(release) => (source.at(&release.revision.id, op.deadline).await, Purpose::Recall),
            None => (source.head(since, op.deadline).await, Purpose::Preview),
        };
        let rendered = async { artifact?.render(ledger.root.chart_history(purpose), op.deadline).await };
        let context = Context {
            policy: &ctx.policy,
            discovery: &op.discovery,
            entries: &ledger.entries,
            health_checker: &op.health_checker,
        };
        let set = rendered.await.and_then(|rendered| {
            redactor.merge(&rendered.redactor);
            prepare::prepare(&rendered, &context)
        });
        let set = match set {
            Ok(set) => set,
            Err(_) if release.is_some() => continue,
            Err(problems) => return Err(SyncError::new(Code::Render, redactor.mask(&first_few(problems, 1)))),
        };
        if let Some(desired) = set.objects.iter().chain(&set.hooks).find(|it| it.id == *id) {
            return Ok(masked(desired, redactor));
        }
    }
    Ok(Declared { manifest: None, redactor })
}

fn masked(desired: &Desired, redactor: Redactor) -> Declared {
    Declared { manifest: Some(diff::masked(desired.value(), &redactor, &desired.generated)), redactor }
}
