//! Keeps a release's soak true between passes, for the Syncs that are promoted after it.

use super::SyncContext;
use super::status::{add_health, last_recorded};
use crate::cluster::Cluster;
use crate::cluster::ledger::Store;
use crate::model::ledger::LedgerRoot;
use crate::model::{Owner, SyncError, SyncReport};
use crate::plan::soak;
use chrono::Utc;

/// The ledger of a Sync that `asker` is promoted after. Its own agent may have stopped, or run only now and then, so its
/// objects are read too, as far as that is allowed.
pub async fn read_upstream(asker: &SyncContext, cluster: &Cluster, owner: &Owner) -> Result<LedgerRoot, SyncError> {
    let (mut report, stored) = last_recorded(cluster, owner).await?;
    let mut root = stored.ledger.root.clone();
    let settings = &stored.ledger.root.settings;
    if root.history.last().is_none_or(|last| !last.applied) || root.is_suspended(Utc::now()) {
        return Ok(root);
    }
    // A tenant can forge a ledger, and must not learn by that what it may not read.
    let reader = match asker.is_tenant && !cluster.is_by_kubeconfig_secret() {
        true => {
            cluster.as_service_account(&owner.namespace, settings.service_account_name.as_deref().unwrap_or("default"))
        }
        false => cluster.clone(),
    };
    let is_read = add_health(&SyncContext::recorded(&reader, owner, settings, "".into()), &stored, &mut report).await;
    let is_unwell = report.objects.iter().any(|object| object.is_unsettled && !object.is_unreadable);
    // Only its own passes read what `healthChecks` names of other Syncs.
    let is_whole =
        is_read.is_ok() && !report.objects.iter().any(|it| it.is_unread()) && settings.health_checks.is_empty();
    if (is_unwell || is_whole) && is_soaking(&root) == is_unwell {
        let number = root.newest_release();
        match record(cluster, owner, number, !is_unwell).await {
            Ok(recorded) => root = recorded,
            // A relapse counts even if it cannot be recorded.
            Err(_) if is_unwell => soak::observe(&mut root, number, false, Utc::now()),
            Err(_) => {}
        }
    }
    Ok(root)
}

/// Records a relapse of the Sync's own release, or its end. `report` has the present verdicts, and `written` is what
/// this has last written, with the serial of the cached ledger at the time.
pub async fn follow(ctx: &SyncContext, report: &SyncReport, written: &mut Option<(u64, bool)>) {
    let Some(stored) = ctx.cache.ledger().filter(|_| ctx.policy.profile.keeps_history && !ctx.policy.observe) else {
        return;
    };
    let root = &stored.ledger.root;
    // A pass records the first health.
    let was_healthy = root.history.last().is_some_and(|last| last.applied && last.healthy == Some(true));
    // A deleted object is drift, which a repair undoes at once.
    let is_unwell = report.objects.iter().any(|it| it.is_unsettled && !it.is_absent && !it.is_unreadable);
    let is_well = report.is_settled() && !report.objects.iter().any(|it| it.is_unread());
    let known = written.filter(|(serial, _)| *serial == root.serial).map_or(is_soaking(root), |(_, it)| it);
    if was_healthy && !root.is_suspended(Utc::now()) && (if known { is_unwell } else { is_well }) {
        match record(&ctx.state_cluster, &root.owner, root.newest_release(), !known).await {
            Ok(_) => *written = Some((root.serial, !known)),
            Err(problem) => tracing::debug!(sync = %root.owner, "its change of health is not recorded: {problem}"),
        }
    }
}

fn is_soaking(root: &LedgerRoot) -> bool {
    root.history.last().is_some_and(|last| last.soak.is_some())
}

async fn record(cluster: &Cluster, owner: &Owner, release: u64, is_healthy: bool) -> Result<LedgerRoot, SyncError> {
    let now = Utc::now();
    let observe = |root: &mut LedgerRoot| {
        soak::observe(root, release, is_healthy, now);
        Ok(root.clone())
    };
    Store::new(cluster, owner).edit(observe).await
}
