//! Asks of each dependency that follows the same repository and ref whether it has proved the commit at hand.

use super::run::Memo;
use super::{Job, Offer};
use crate::cluster::ledger::Store;
use crate::model::ledger::Root;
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
    job: &'a Job,
    /// Absent if the source could not be read, which the pass will then report.
    offer: Option<Arc<dyn Offer>>,
    deadline: Instant,
    changes_nothing: OnceCell<bool>,
    /// For each dependency that is in step, the identity of its manifests at the commit.
    theirs: Memo<Owner, Option<Option<Digest>>>,
}

impl<'a> Proof<'a> {
    pub fn new(job: &'a Job, offer: Option<Arc<dyn Offer>>, deadline: Instant) -> Self {
        Self { job, offer, deadline, changes_nothing: OnceCell::new(), theirs: Memo::default() }
    }

    /// For `Options::proved`.
    pub fn revision(&self) -> String {
        self.offer.as_ref().map(|offer| offer.revision().id.clone()).unwrap_or_default()
    }

    /// Why the Sync whose ledger has this root holds the commit back.
    pub async fn lack(&self, root: &Root) -> Option<String> {
        let offer = self.offer.as_ref()?;
        let lack = match self.own_lack(root, &**offer).await {
            Some(lack) => lack,
            None => self.indirect_lack(root, &**offer).await?,
        };
        // There is nothing to prove for a commit that leaves this Sync as it is.
        let changes_nothing = self.changes_nothing.get_or_init(async || {
            let own = Store::new(&self.job.home, &self.job.policy.owner).root().await.ok().flatten();
            match own {
                Some(own) => dependency::has_manifests(&own, offer.identity(self.deadline).await),
                None => false,
            }
        });
        (!changes_nothing.await).then_some(lack)
    }

    async fn own_lack(&self, root: &Root, offer: &dyn Offer) -> Option<String> {
        if dependency::is_at(root, offer.revision()) {
            return None;
        }
        let identity = (*self.theirs.get(root.owner.clone(), self.identity_in(root, offer)).await)?;
        dependency::lacks_commit(root, offer.revision(), identity, chrono::Utc::now())
    }

    /// A commit that changes nothing for the Sync of `root` has passed it unproved, so its own dependencies count too.
    async fn indirect_lack(&self, root: &Root, offer: &dyn Offer) -> Option<String> {
        let (mut open, mut seen) = (root.settings.depends_on.clone(), HashSet::from([self.job.policy.owner.clone()]));
        while let Some(owner) = open.pop().filter(|_| seen.len() <= MAX_INDIRECT) {
            if !seen.insert(owner.clone()) {
                continue;
            }
            let lack = match Store::new(&self.job.home, &owner).root().await {
                Ok(None) => None,
                Ok(Some(theirs)) => {
                    open.extend(theirs.settings.depends_on.iter().cloned());
                    self.own_lack(&theirs, offer).await
                }
                Err(problem) => Some(problem.message),
            };
            match lack {
                Some(lack) if owner.namespace == self.job.policy.owner.namespace => {
                    return Some(format!("it depends on the Sync {owner} in turn, and {lack}"));
                }
                Some(_) => return Some("it depends on a Sync of another namespace in turn, which is not ready".into()),
                None => {}
            }
        }
        None
    }

    async fn identity_in(&self, root: &Root, ours: &dyn Offer) -> Option<Option<Digest>> {
        let peer = self.job.siblings.as_ref()?.in_step(root, ours.revision(), self.deadline).await?;
        Some(match peer {
            Ok(offer) => offer.identity(self.deadline).await,
            Err(_) => None,
        })
    }
}
