//! The state of an owner, from its ledger, whichever way it is run.

use super::operation::OperationContext;
use super::wait::{self, WaitKind, WaitTarget};
use super::{SyncContext, session};
use crate::cluster::ledger::{Store, Stored};
use crate::cluster::{Cluster, Lease};
use crate::model::ledger::Entry;
use crate::model::report::Known;
use crate::model::{Code, Health, ObjectId, Outcome, Owner, SyncError, SyncReport, Verdict};
use crate::plan::redaction::Redacted;
use chrono::Utc;
use std::collections::HashMap;
use std::sync::Arc;

/// The state as a daemon would show it. With `live`, each object's present health too.
pub async fn status(cluster: &Cluster, owner: &Owner, live: bool) -> Result<(SyncReport, Stored), SyncError> {
    let mut stored = load(cluster, owner).await?;
    let root = &stored.ledger.root;
    // This wait holds the Lease, which expires sooner than the notice and so reveals a crashed agent first.
    let is_leased = root.notice.is_some() && root.waiting.is_none() && root.is_unfinished();
    if is_leased && Lease::is_held(cluster, owner).await == Some(false) {
        Arc::make_mut(&mut stored.ledger).root.notice = None;
    }
    let root = &stored.ledger.root;
    let known = known(owner, &stored);
    let unchecked = root.notice_at(known.now).filter(|notice| notice.is_unchecked);
    let mut report = Known { waiting: unchecked.map(|notice| &*notice.message), ..known }.shown();
    let ctx = SyncContext::recorded(cluster, owner, &root.settings, "".into());
    let is_suspended = root.is_suspended(known.now);
    if let Err(reason) = session::write_permission(&ctx, root)
        && (is_suspended || root.controls.retiring)
    {
        report.message = reason;
    }
    if is_suspended {
        report.outcome = Outcome::Skipped;
    }
    if live {
        match add_health(&ctx, &stored, &mut report).await {
            // The report is still useful without health.
            Err(problem) if matches!(problem.code, Code::Cluster | Code::Timeout) => {
                report.warnings.push(format!("health is left out: {problem}"));
            }
            added => added?,
        }
    }
    Ok((report, stored))
}

/// Reports the last recorded pass, even if the Sync has been suspended since.
pub(super) async fn last_recorded(cluster: &Cluster, owner: &Owner) -> Result<(SyncReport, Stored), SyncError> {
    let stored = load(cluster, owner).await?;
    Ok((known(owner, &stored).report(), stored))
}

async fn load(cluster: &Cluster, owner: &Owner) -> Result<Stored, SyncError> {
    let store = Store::new(cluster, owner);
    Some(store.load(None).await?).filter(Stored::exists).ok_or_else(|| store.absent())
}

fn known<'a>(owner: &'a Owner, stored: &'a Stored) -> Known<'a> {
    let ledger = Some(&*stored.ledger);
    let now = Utc::now();
    Known { owner, ledger, verdict: &|_| None, last_pass: None, waiting: None, outage: None, now }
}

pub(super) async fn add_health(ctx: &SyncContext, stored: &Stored, report: &mut SyncReport) -> Result<(), SyncError> {
    let mut op = OperationContext::new(ctx, false);
    op.discovery = op.cached_discovery().await?;
    // The ledger says which objects hold secret values, and so whose messages must be hidden.
    ctx.cache.load_ledger(stored, false, &op.discovery, &ctx.policy);
    let verdicts = read_verdicts(&op, stored.ledger.entries.iter().collect()).await?;
    for object in &mut report.objects {
        if let Some(verdict) = verdicts.get(&object.id()) {
            object.set_verdict(verdict);
        }
    }
    report.narrow_to(&stored.ledger.root.settings.health_checks);
    Ok(())
}

/// Reads the health of the applied objects that have no cached verdict, as `status` would. No pass gives
/// them one while the Sync is suspended, waits or cannot read its source.
pub async fn fill_in_health(ctx: &SyncContext) -> Result<(), SyncError> {
    remember_health(ctx, |id| ctx.cache.verdict(id).is_none()).await
}

/// Reads the health of every applied object into the cache, for an owner that has no watches.
pub async fn renew_health(ctx: &SyncContext) -> Result<(), SyncError> {
    remember_health(ctx, |_| true).await
}

async fn remember_health(ctx: &SyncContext, is_due: impl Fn(&ObjectId) -> bool) -> Result<(), SyncError> {
    let mut op = OperationContext::new(ctx, false);
    let cache = &ctx.cache;
    let Some(stored) = cache.ledger() else { return Ok(()) };
    op.discovery = op.with_deadline("discovery", op.cluster.discovery()).await??;
    let due = stored.ledger.entries.iter().filter(|(id, _)| is_due(id)).collect();
    let verdicts = read_verdicts(&op, due).await?;
    let redactor = cache.redactor();
    for (id, verdict) in verdicts.into_iter().filter(|(id, _)| is_due(id)) {
        cache.set_verdict(&id, Redacted::new(verdict, &redactor));
    }
    Ok(())
}

async fn read_verdicts(
    op: &OperationContext<'_>,
    entries: Vec<(&ObjectId, &Entry)>,
) -> Result<HashMap<ObjectId, Verdict>, SyncError> {
    let mut verdicts = HashMap::new();
    let mut awaited = Vec::new();
    for (id, entry) in entries.into_iter().filter(|(_, entry)| entry.role.is_desired() && entry.body.is_some()) {
        match op.discovery.nearest(&id.group_kind(), &entry.version) {
            Some(resource) => {
                // Absence is a Job's normal end if it removes itself.
                let sort = if entry.job.is_some() { WaitKind::Expiring } else { WaitKind::Ordinary };
                awaited.push(WaitTarget::new(id, resource, sort));
            }
            None => {
                verdicts.insert(id.clone(), Verdict::new(Health::Degraded, "the cluster does not serve its kind"));
            }
        }
    }
    op.with_deadline("the objects", wait::read_health(op, &mut awaited)).await?;
    verdicts.extend(awaited.into_iter().map(|awaited| (awaited.id, awaited.verdict)));
    Ok(verdicts)
}
