//! Checking that each dependency on the same repository and ref has applied the commit that is about to be applied.

use super::operation::Memo;
use super::status::{add_health, last_recorded};
use super::{Artifact, SyncContext};
use crate::cluster::Cluster;
use crate::cluster::ledger::{Store, Stored};
use crate::model::ledger::LedgerRoot;
use crate::model::{ApiErrorKind, ApiResource, Code, Digest, Owner, Partial, Prerequisite, SyncError, SyncReport};
use crate::plan::dependency;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::OnceCell;

/// How many dependencies of dependencies are followed.
const MAX_INDIRECT: usize = 256;

/// The check for one commit. Usually the dependency is at that commit, and nothing is rendered.
pub struct Proof<'a> {
    ctx: &'a SyncContext,
    /// `None` if the source could not be read, which the pass will then report.
    artifact: Option<Arc<dyn Artifact>>,
    deadline: Instant,
    changes_nothing: OnceCell<bool>,
    /// For each dependency on the same repository and ref, the identity of its manifests at the commit.
    theirs: Memo<Owner, Option<Option<Digest>>>,
}

impl<'a> Proof<'a> {
    pub fn new(ctx: &'a SyncContext, artifact: Option<Arc<dyn Artifact>>, deadline: Instant) -> Self {
        Self { ctx, artifact, deadline, changes_nothing: OnceCell::new(), theirs: Memo::default() }
    }

    /// The revision to put in `Options::proved`.
    pub fn revision(&self) -> String {
        self.artifact.as_ref().map(|artifact| artifact.revision().id.clone()).unwrap_or_default()
    }

    /// Returns why the Sync of `root` blocks the commit, or `None` if it does not.
    pub async fn lack(&self, root: &LedgerRoot) -> Option<String> {
        let artifact = self.artifact.as_ref()?;
        let lack = match self.own_lack(root, &**artifact).await {
            Some(lack) => lack,
            None => self.indirect_lack(root, &**artifact).await?,
        };
        // There is nothing to prove for a commit that leaves this Sync as it is.
        let changes_nothing = self.changes_nothing.get_or_init(async || {
            let own = Store::new(&self.ctx.state_cluster, &self.ctx.policy.owner).root().await.ok().flatten();
            match own {
                Some(own) => dependency::has_manifests(&own, artifact.identity(self.deadline).await),
                None => false,
            }
        });
        (!changes_nothing.await).then_some(lack)
    }

    async fn own_lack(&self, root: &LedgerRoot, artifact: &dyn Artifact) -> Option<String> {
        if dependency::is_at(root, artifact.revision()) {
            return None;
        }
        let identity = (*self.theirs.get(root.owner.clone(), self.identity_in(root, artifact)).await)?;
        dependency::lacks_commit(root, artifact.revision(), identity, chrono::Utc::now())
    }

    /// Why the objects of this ledger, in the cluster of `there`, are not healthy. Their verdicts are added to `report`.
    pub(super) async fn lack_of_health(
        &self,
        there: &SyncContext,
        stored: &Stored,
        report: &mut SyncReport,
    ) -> Result<Option<String>, SyncError> {
        let LedgerRoot { owner, settings, .. } = &stored.ledger.root;
        // A tenant can forge a ledger in its own namespace, and must not learn by that what it may not read.
        let is_forgeable = self.ctx.is_tenant && owner.namespace == self.ctx.policy.owner.namespace;
        let reader = match &settings.service_account_name {
            Some(account) if is_forgeable => there.state_cluster.as_service_account(&owner.namespace, account),
            None if is_forgeable => there.target.clone(),
            _ => there.state_cluster.clone(),
        };
        if report.outcome.is_applied() {
            add_health(&SyncContext::recorded(&reader, owner, settings, "".into()), stored, report).await?;
        }
        Ok(dependency::lacks_health(report))
    }

    /// Checks the dependencies of `root`'s Sync, since a commit that does not change that Sync skips its own check.
    async fn indirect_lack(&self, root: &LedgerRoot, artifact: &dyn Artifact) -> Option<String> {
        let own = &self.ctx.policy.owner;
        let mut open = root.settings.depends_on.clone();
        let mut seen = HashSet::new();
        while let Some(next) = open.pop().filter(|_| seen.len() <= MAX_INDIRECT) {
            if next.owner == *own || !seen.insert((next.owner.clone(), next.needs_health)) {
                continue;
            }
            let lack = Box::pin(self.lack_in_turn(&next, artifact, &mut open)).await;
            match lack.unwrap_or_else(|problem| Some(problem.message)) {
                Some(lack) if next.owner.namespace == own.namespace => {
                    return Some(format!("it depends on the {:#} in turn, and {lack}", next.owner));
                }
                Some(_) => return Some("it depends on a Sync of another namespace in turn, which is not ready".into()),
                None => {}
            }
        }
        None
    }

    /// Returns why `other` blocks the commit, and adds its dependencies to `open`.
    async fn lack_in_turn(
        &self,
        other: &Prerequisite,
        artifact: &dyn Artifact,
        open: &mut Vec<Prerequisite>,
    ) -> Result<Option<String>, SyncError> {
        let elsewhere = self.ctx.of_other_cluster(&other.owner).await?;
        let there = elsewhere.as_ref().unwrap_or(self.ctx);
        let (mut report, stored) = match last_recorded(&there.state_cluster, &other.owner).await {
            Err(problem)
                if problem.code == Code::NotFound || is_forbidden(&there.state_cluster, &other.owner).await =>
            {
                return Ok(None);
            }
            read => read?,
        };
        let root = &stored.ledger.root;
        open.extend(root.settings.depends_on.iter().cloned());
        let lack = self.own_lack(root, artifact).await;
        let is_in_step = || async {
            dependency::is_at(root, artifact.revision())
                || self.theirs.get(root.owner.clone(), self.identity_in(root, artifact)).await.is_some()
        };
        match lack.is_none() && other.needs_health && is_in_step().await {
            true => self.lack_of_health(there, &stored, &mut report).await,
            false => Ok(lack),
        }
    }

    async fn identity_in(&self, root: &LedgerRoot, ours: &dyn Artifact) -> Option<Option<Digest>> {
        let peer = self.ctx.siblings.as_ref()?.in_step(root, ours.revision(), self.deadline).await?;
        Some(match peer {
            Ok(artifact) => artifact.identity(self.deadline).await,
            Err(_) => None,
        })
    }
}

/// A Sync whose ledger this account may not read is left to the Sync that depends on it directly.
async fn is_forbidden(state_cluster: &Cluster, owner: &Owner) -> bool {
    let read = state_cluster.get::<Partial>(&ApiResource::secrets(), &owner.namespace, &owner.record_name()).await;
    read.is_err_and(|refusal| refusal.why == ApiErrorKind::Forbidden)
}
