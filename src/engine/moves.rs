//! Objects that move between two Syncs.

use super::context::Asker;
use super::family::{Family, Moves};
use super::operation::OperationContext;
use crate::cluster::ledger::Store;
use crate::model::ledger::{LedgerRoot, Role};
use crate::model::owner::{MOVING_TO, SYNC_ORIGIN};
use crate::model::{Meta, ObjectId, Owner};
use crate::plan::chart::{id_as_written, names};
use crate::plan::prune::{PruneAction, PruneCandidate};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

impl OperationContext<'_> {
    /// A Sync that takes longer than `max_wait` to read counts as unreadable.
    pub async fn moves(&self, max_wait: Duration) -> Moves {
        self.family(max_wait).await.moves(&self.ctx.policy.owner)
    }

    /// Whether the object is another Sync's, and that Sync no longer desires it.
    pub async fn is_given_up(&self, id: &ObjectId, live: &Meta) -> bool {
        // An earlier release must not take back what has moved since.
        let Some(holder) = holder(live).filter(|_| !self.ctx.is_kept_by_gate()) else { return false };
        let policy = &self.ctx.policy;
        self.family(policy.timeout / 2).await.is_given_up(id, &holder, &policy.owner)
    }

    /// The other Sync that holds the object by right. Flux and Argo CD let several units of a tree declare one, and a Sync
    /// that a gate holds back may still declare one that has moved.
    pub async fn shares_with(&self, live: &Meta) -> Option<Owner> {
        let is_behind = self.ctx.options.passage.as_ref().is_some_and(|it| it.version().is_some());
        let holder = holder(live).filter(|_| self.ctx.policy.expands || is_behind)?;
        let family = self.family(self.ctx.policy.timeout / 2).await;
        let is_sibling =
            family.tree.contains(&holder) || is_behind && family.members.iter().any(|it| it.owner == holder);
        is_sibling.then_some(holder)
    }

    pub async fn is_declared_in_tree(&self, id: &ObjectId) -> bool {
        let family = self.family(self.ctx.policy.timeout / 2).await;
        let of_tree = family.members.iter().filter(|member| family.tree.contains(&member.owner));
        of_tree.flat_map(|member| &member.desires).any(|ids| ids.contains(id))
    }

    /// Whether a Sync that takes some of the objects carries on the whole: no other object goes, or that Sync has one
    /// of our delete hooks or of our charts' releases.
    pub async fn has_a_successor(&self, root: &LedgerRoot, candidates: &[PruneCandidate], moves: &Moves) -> bool {
        let objects = || candidates.iter().filter(|it| it.entry.role != Role::Hook);
        let new_owner = |it: &PruneCandidate| {
            let marked = |key| it.live.as_ref()?.sync_in(key);
            let mut new_owners =
                [marked(SYNC_ORIGIN), moves.claims.get(&it.id).cloned(), marked(MOVING_TO)].into_iter();
            new_owners.find_map(|new_owner| new_owner.filter(|new_owner| *new_owner != root.owner))
        };
        let new_owners: BTreeSet<_> = objects().filter_map(new_owner).collect();
        if new_owners.is_empty() {
            return false;
        }
        let may_go = |it: &PruneCandidate| {
            matches!(it.action, PruneAction::Delete(_) | PruneAction::Hold(_) | PruneAction::Fail(_))
        };
        let hooks: Vec<_> = root.delete_hooks.iter().map(|hook| id_as_written(&hook.value())).collect();
        let is_hook = |id: &ObjectId| {
            let is_in_place = |hook: &ObjectId| {
                !hook.namespace.is_empty() || ["", &self.ctx.policy.default_namespace].contains(&&*id.namespace)
            };
            hooks.iter().any(|hook| names(hook, id) && is_in_place(hook))
        };
        if !objects().any(may_go) || moves.claims.iter().any(|(id, owner)| new_owners.contains(owner) && is_hook(id)) {
            return true;
        }
        for new_owner in new_owners {
            if root.charts.is_empty() || !self.ctx.may_learn_of(&new_owner) {
                continue;
            }
            let Ok(Some(theirs)) = Store::new(&self.ctx.state_cluster, &new_owner).root().await else { continue };
            if theirs.charts.iter().any(|it| root.charts.iter().any(|ours| ours.release_id == it.release_id)) {
                return true;
            }
        }
        false
    }

    async fn family(&self, max_wait: Duration) -> &Family {
        let read = || async {
            let deadline = self.deadline.min(Instant::now() + max_wait);
            match &self.ctx.siblings {
                Some(siblings) => {
                    let Self { ctx, discovery, health_checker, revision, desired, .. } = self;
                    siblings
                        .family(
                            Asker { ctx, discovery, health_checker, revision, desired: desired.as_deref() },
                            deadline,
                        )
                        .await
                }
                None => Family::default(),
            }
        };
        self.family.get_or_init(read).await
    }
}

fn holder(live: &Meta) -> Option<Owner> {
    live.sync_in(SYNC_ORIGIN)
}
