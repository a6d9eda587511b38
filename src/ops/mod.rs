//! What people do with Syncs, for any front end: find and read them, steer them, migrate to them, and set up
//! the agent that runs them.

mod decision;
pub mod fleet;
pub mod migration;
pub mod preview;
pub mod reading;
mod request;
pub mod rollback;
pub mod setup;

pub use decision::{Actor, decide};
pub use request::{Done, Request, reason};

use crate::cluster::ledger::Store;
use crate::model::{Code, Digest, SyncError};
use chrono::Utc;

/// Edits the ledger's controls. With `seen`, it refuses unless that is still the request's `basis`.
pub async fn perform(
    store: &Store,
    request: &Request,
    actor: &Actor<'_>,
    seen: Option<Digest>,
) -> Result<Done, SyncError> {
    let now = Utc::now();
    let mut done = None;
    store
        .edit(|root| {
            // The edit is made again after a lost reply, and a second rollback would step back twice.
            let has_landed = root.controls.actions.iter().any(|it| it.at == now && it.by == actor.user);
            match done.clone().filter(|_| has_landed) {
                Some(done) => Ok(done),
                None if seen.is_some_and(|seen| seen != request.basis(root)) => Err(outdated()),
                None => decide(request, root, actor, now).inspect(|it| done = Some(it.clone())),
            }
        })
        .await
}

pub fn outdated() -> SyncError {
    SyncError::new(Code::Refused, "the Sync has changed since this was shown, so nothing was done")
}
