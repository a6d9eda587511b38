//! Gives the Syncs of a stage with `maxParallel` their turns. One agent serves a whole set, so its board knows them all.

use super::board::Board;
use super::shared::Shared;
use crate::model::Owner;
use crate::plan::stage::Refusal;
use std::time::{Duration, Instant};
use tokio::sync::watch;

/// It costs a pass to name the Syncs that are now waited for. That is put off by this much for each Sync in line, or
/// every rollout of a large stage would cause a pass of all the rest.
const RENAMING: Duration = Duration::from_millis(500);

/// Counts a Sync among those that wait for a turn, until it is dropped.
struct InLine<'a>(&'a watch::Sender<u32>);

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Shared {
    /// Under `--once` no later pass would ask again, so this waits for the passes that may make room.
    pub async fn start_rollout(&self, owner: &Owner) -> Result<(), String> {
        let Some(node) = self.node(owner).filter(|node| node.limit().is_some()) else { return Ok(()) };
        let _in_line = self.join_line();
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
        let _in_line = self.join_line();
        let is_urgent = |now: &Option<Refusal>| now.as_ref().is_none_or(|it| it.is_failure && it.reason != reason);
        let turn_or_failure = async {
            while self.until(|board| Some(refusal(board, owner)).filter(is_urgent)).await.is_none()
                && !self.admit(owner)
            {}
        };
        let other_names = async {
            self.until(|board| refusal(board, owner).filter(|it| it.reason != reason)).await;
            let in_line = *self.line.borrow();
            tokio::time::sleep(RENAMING * in_line).await;
        };
        tokio::select! { () = turn_or_failure => {}, () = other_names => {} }
    }

    fn join_line(&self) -> InLine<'_> {
        self.line.send_modify(|count| *count += 1);
        InLine(&self.line)
    }

    fn admit(&self, owner: &Owner) -> bool {
        let limit = self.read(|board| board.node(owner)?.limit());
        limit.is_none_or(|limit| self.edit(|board| board.stages.admit(owner, &limit)).is_ok())
    }
}

fn refusal(board: &Board, owner: &Owner) -> Option<Refusal> {
    board.stages.refusal(owner, &board.node(owner)?.limit()?)
}
