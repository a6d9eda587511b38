//! Objects that move between two Syncs.

use super::context::Asker;
use super::family::{Family, Moves};
use super::operation::OperationContext;
use crate::model::owner::SYNC_ORIGIN;
use crate::model::{Meta, ObjectId, Owner};
use std::time::{Duration, Instant};

impl OperationContext<'_> {
    /// A Sync that takes longer than `patience` to read counts as unreadable.
    pub async fn moves(&self, patience: Duration) -> Moves {
        self.family(patience).await.moves(&self.ctx.policy.owner)
    }

    /// Whether the object is another Sync's, and that Sync no longer desires it.
    pub async fn is_given_up(&self, id: &ObjectId, live: &Meta) -> bool {
        let Some(holder) = holder(live) else { return false };
        let policy = &self.ctx.policy;
        self.family(policy.timeout / 2).await.is_given_up(id, &holder, &policy.owner)
    }

    /// The other Sync of the tree that holds the object. Flux and Argo CD let several units declare one.
    pub async fn shares_with(&self, live: &Meta) -> Option<Owner> {
        let holder = holder(live).filter(|_| self.ctx.policy.expands)?;
        self.family(self.ctx.policy.timeout / 2).await.tree.contains(&holder).then_some(holder)
    }

    async fn family(&self, patience: Duration) -> &Family {
        let read = || async {
            let deadline = self.deadline.min(Instant::now() + patience);
            match &self.ctx.siblings {
                Some(siblings) => {
                    let Self { ctx, discovery, judge, revision, desired, .. } = self;
                    siblings
                        .family(Asker { ctx, discovery, judge, revision, desired: desired.as_deref() }, deadline)
                        .await
                }
                None => Family::default(),
            }
        };
        self.claims.get_or_init(read).await
    }
}

fn holder(live: &Meta) -> Option<Owner> {
    let (namespace, name) = live.annotation(SYNC_ORIGIN)?.split_once('/')?;
    Some(Owner::sync(namespace, name))
}
