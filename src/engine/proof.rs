//! Asks of each dependency that follows the same repository and ref whether it has proved the commit at hand.

use super::run::Memo;
use super::{Artifact, SyncContext};
use crate::cluster::ledger::Store;
use crate::model::ledger::LedgerRoot;
use crate::model::{Digest, Owner};
use crate::plan::dependency;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::OnceCell;

/// How many dependencies of dependencies are followed.
const MAX_INDIRECT: usize = 256;

/// For one commit. Most often the dependency is at that very commit, and nothing is rendered.
pub struct Proof<'a> {
    ctx: &'a SyncContext,
    /// Absent if the source could not be read, which the pass will then report.
    artifact: Option<Arc<dyn Artifact>>,
    deadline: Instant,
    changes_nothing: OnceCell<bool>,
    /// For each dependency that is in step, the identity of its manifests at the commit.
    theirs: Memo<Owner, Option<Option<Digest>>>,
}

impl<'a> Proof<'a> {
    pub fn new(ctx: &'a SyncContext, artifact: Option<Arc<dyn Artifact>>, deadline: Instant) -> Self {
        Self { ctx, artifact, deadline, changes_nothing: OnceCell::new(), theirs: Memo::default() }
    }

    /// For `Options::proved`.
    pub fn revision(&self) -> String {
        self.artifact.as_ref().map(|artifact| artifact.revision().id.clone()).unwrap_or_default()
    }

    /// Why the Sync whose ledger has this root holds the commit back.
    pub async fn lack(&self, root: &LedgerRoot) -> Option<String> {
        let artifact = self.artifact.as_ref()?;
        let lack = match self.own_lack(root, &**artifact).await {
            Some(lack) => lack,
            None => self.indirect_lack(root, &**artifact).await?,
        };
        // There is nothing to prove for a commit that leaves this Sync as it is.
        let changes_nothing = self.changes_nothing.get_or_init(async || {
            let own = Store::new(&self.ctx.home, &self.ctx.policy.owner).root().await.ok().flatten();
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

    /// A commit that changes nothing for the Sync of `root` has passed it unproved, so its own dependencies count too.
    async fn indirect_lack(&self, root: &LedgerRoot, artifact: &dyn Artifact) -> Option<String> {
        let (mut open, mut seen) = (root.settings.depends_on.clone(), HashSet::from([self.ctx.policy.owner.clone()]));
        while let Some(owner) = open.pop().filter(|_| seen.len() <= MAX_INDIRECT) {
            if !seen.insert(owner.clone()) {
                continue;
            }
            let lack = match Store::new(&self.ctx.home, &owner).root().await {
                Ok(None) => None,
                Ok(Some(theirs)) => {
                    open.extend(theirs.settings.depends_on.iter().cloned());
                    self.own_lack(&theirs, artifact).await
                }
                Err(problem) => Some(problem.message),
            };
            match lack {
                Some(lack) if owner.namespace == self.ctx.policy.owner.namespace => {
                    return Some(format!("it depends on the Sync {owner} in turn, and {lack}"));
                }
                Some(_) => return Some("it depends on a Sync of another namespace in turn, which is not ready".into()),
                None => {}
            }
        }
        None
    }

    async fn identity_in(&self, root: &LedgerRoot, ours: &dyn Artifact) -> Option<Option<Digest>> {
        let peer = self.ctx.siblings.as_ref()?.in_step(root, ours.revision(), self.deadline).await?;
        Some(match peer {
            Ok(artifact) => artifact.identity(self.deadline).await,
            Err(_) => None,
        })
    }
}
