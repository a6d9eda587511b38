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
        let Some((namespace, name)) = live.annotation(SYNC_ORIGIN).and_then(|it| it.split_once('/')) else {
            return false;
        };
        let policy = &self.ctx.policy;
        self.family(policy.timeout / 2).await.is_given_up(id, &Owner::sync(namespace, name), &policy.owner)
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
