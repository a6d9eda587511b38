//! Gives the Syncs of a stage with `maxParallel` their turns. One agent serves a whole set, so its board knows them all.

use super::board::Board;
use super::shared::Shared;
use crate::model::Owner;
use crate::plan::stage::Refusal;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a stage waits to learn whether a Sync on a slow cluster has failed.
const PATIENCE: Duration = Duration::from_secs(10);

impl Shared {
    /// Under `--once` no later pass would ask again, so this waits for the passes that may make room.
    pub async fn start_rollout(&self, owner: &Owner) -> Result<(), String> {
        let Some(node) = self.node(owner).filter(|node| node.limit().is_some()) else { return Ok(()) };
        let is_final = |it: &Refusal| !it.is_passing || self.pool.services.is_daemon();
        let deadline = Instant::now() + node.sync.spec.timeout();
        loop {
            let answer = self.until(|board| Some(refusal(board, owner)).filter(|it| it.as_ref().is_none_or(is_final)));
            let answer = tokio::time::timeout_at(deadline.into(), answer).await;
            match answer.unwrap_or_else(|_| self.read(|board| refusal(board, owner))) {
                Some(refusal) => return Err(refusal.reason),
                None if self.admit(owner) => return Ok(()),
                None => {}
            }
        }
    }

    /// Takes the turn at once if there is one, so that only the Syncs that get one make another pass.
    pub async fn stage_has_moved(&self, owner: &Owner, reason: &str) {
        loop {
            let is_other = |now: &Option<Refusal>| now.as_ref().is_none_or(|it| it.reason != reason);
            if self.until(|board| Some(refusal(board, owner)).filter(is_other)).await.is_some() || self.admit(owner) {
                return;
            }
        }
    }

    pub async fn give_up_on_the_unheard(self: Arc<Self>) {
        tokio::time::sleep(PATIENCE).await;
        self.edit(|board| board.stages.give_up_on_the_unheard());
    }

    fn admit(&self, owner: &Owner) -> bool {
        let limit = self.read(|board| board.node(owner)?.limit());
        limit.is_none_or(|limit| self.edit(|board| board.stages.admit(owner, &limit)).is_ok())
    }
}

fn refusal(board: &Board, owner: &Owner) -> Option<Refusal> {
    board.stages.refusal(owner, &board.node(owner)?.limit()?)
}
