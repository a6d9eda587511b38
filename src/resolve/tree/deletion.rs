//! Deletes a Sync together with its descendants.

use super::retirement::Retirement;
use crate::cluster::ledger::Store;
use crate::engine::context::{Asker, Siblings};
use crate::engine::family::Family;
use crate::engine::{self, Artifact, Finalization, SyncContext};
use crate::model::error::first_few;
use crate::model::ledger::LedgerRoot;
use crate::model::roster::Enrolled;
use crate::model::{Outcome, Owner, Revision, SyncError, SyncReport};
use crate::resolve::SyncResolver;
use crate::source::Tenant;
use futures::FutureExt as _;
use futures::future::BoxFuture;
use std::sync::Arc;
use std::time::Instant;

/// Finalizes the Sync of `ctx`, after its descendants. Its own report comes last.
pub async fn finalize(
    resolver: &SyncResolver,
    ctx: &SyncContext,
    tenant: Option<Tenant>,
    how: Finalization,
) -> Vec<SyncReport> {
    let root = &ctx.policy.owner;
    let mut reports = match Box::pin(retire_descendants(resolver, ctx, tenant, how)).await {
        Ok(reports) => reports,
        Err(problem) => return vec![SyncReport::failed(root, problem)],
    };
    let rank =
        |it: &&SyncReport| [Outcome::Failed, Outcome::Held, Outcome::Skipped].iter().position(|o| *o == it.outcome);
    let unfinished = reports.iter().filter(|it| rank(it).is_some() && how == Finalization::Now).min_by_key(rank);
    let own = match unfinished {
        Some(child) => {
            let how = if child.errors.is_empty() { child.outcome.to_string() } else { first_few(&child.errors, 3) };
            let message = format!(
                "it is deleted after its child, {:#}: {how}; `espalier status {} {}` says more",
                Owner::sync(&child.namespace, &child.name),
                child.name,
                child.place()
            );
            SyncReport::skipped(root, message)
        }
        None => engine::finalize(ctx, how).await.into_inner(),
    };
    reports.push(own);
    reports
}

async fn retire_descendants(
    resolver: &SyncResolver,
    ctx: &SyncContext,
    tenant: Option<Tenant>,
    how: Finalization,
) -> Result<Vec<SyncReport>, SyncError> {
    let owner = &ctx.policy.owner;
    let cluster = ctx.state_cluster.clone();
    let root = ctx.policy.lineage.as_ref().map_or(owner, |it| &it.root).clone();
    let store = Store::new(&cluster, &root);
    let own_store = Store::new(&cluster, owner);
    let roster = store.roster().await?;
    if roster.descendants(owner).next().is_none() {
        return Ok(Vec::new());
    }
    // Its own finalization says why it waits.
    let Some(own) = own_store.root().await?.filter(|own| ctx.obstacle_to_deletion(own).is_none()) else {
        return Ok(Vec::new());
    };
    if how == Finalization::Now {
        // This stops a daemon from making the children again, and a rerun from deleting what was to be kept.
        let begin = |root: &mut LedgerRoot| {
            root.controls.retiring = true;
            root.settings.keep_objects |= ctx.policy.keep_objects == Some(true);
            Ok(())
        };
        own_store.edit(begin).await?;
    }
    let options = ctx.options.clone();
    let timeout = ctx.policy.timeout;
    let cancel = ctx.cancel.clone();
    let retirement = Retirement { resolver: resolver.clone(), tenant, cluster, store, root, options, timeout, cancel };
    let prepare = |child: &mut Enrolled, theirs: &mut SyncContext| {
        child.keeps_objects |= ctx.policy.keeps_on_delete(&own.settings);
        if let Some(outside) = ctx.siblings.clone().filter(|_| child.cluster.is_empty()) {
            theirs.siblings = Some(Arc::new(Outsiders(outside)));
        }
    };
    retirement.run_below(owner, roster, &prepare, how).await
}

/// The Syncs outside a tree that is being deleted. A renamed root has children of the same names as the old one.
struct Outsiders(Arc<dyn Siblings>);

impl Siblings for Outsiders {
    fn family<'a>(&'a self, op: Asker<'a>, deadline: Instant) -> BoxFuture<'a, Family> {
        async move {
            let own = &op.ctx.policy.owner;
            let mut family = self.0.family(op, deadline).await;
            for namesake in family.members.iter_mut().filter(|it| it.owner == *own) {
                namesake.owner.name += " of another tree";
            }
            family
        }
        .boxed()
    }

    fn in_other_cluster<'a>(&'a self, owner: &'a Owner) -> BoxFuture<'a, Result<Option<SyncContext>, SyncError>> {
        self.0.in_other_cluster(owner)
    }

    fn in_step<'a>(
        &'a self,
        root: &'a LedgerRoot,
        revision: &'a Revision,
        deadline: Instant,
    ) -> BoxFuture<'a, Option<Result<Arc<dyn Artifact>, SyncError>>> {
        self.0.in_step(root, revision, deadline)
    }
}
