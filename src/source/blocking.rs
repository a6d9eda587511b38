//! Runs blocking work so that it ends at its deadline, or as soon as nobody waits for it.

use super::failure;
use crate::model::{Code, SyncError};
use crate::network::Deadline;
use std::time::Instant;

struct AbandonOnDrop(Deadline);

impl Drop for AbandonOnDrop {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

/// Runs `work` on a blocking thread. `subject` names what was awaited, for error messages.
pub async fn run<T: Send + 'static>(
    subject: &(impl std::fmt::Display + Sync),
    deadline: Instant,
    work: impl FnOnce(&Deadline) -> Result<T, SyncError> + Send + 'static,
) -> Result<T, SyncError> {
    let limit = Deadline::until(deadline);
    let _abandon = AbandonOnDrop(limit.clone());
    match within(subject, deadline, tokio::task::spawn_blocking(move || work(&limit))).await? {
        Ok(Err(_)) if Instant::now() >= deadline => Err(timed_out(subject)),
        Ok(result) => result,
        Err(error) => Err(failure(format!("cannot read {subject}: {error}"))),
    }
}

pub async fn within<T>(
    subject: &(impl std::fmt::Display + Sync),
    deadline: Instant,
    future: impl Future<Output = T>,
) -> Result<T, SyncError> {
    tokio::time::timeout_at(deadline.into(), future).await.map_err(|_| timed_out(subject))
}

/// Runs `future` as a task that is aborted on drop. Use this for a future that queues on a lock: if its caller
/// stopped polling it, the future would still be granted the lock and block everyone else.
pub async fn driven<T: Send + 'static>(
    future: impl Future<Output = Result<T, SyncError>> + Send + 'static,
) -> Result<T, SyncError> {
    let mut task = tokio::task::JoinSet::new();
    task.spawn(future);
    let stopped = || Err(SyncError::new(Code::Cancelled, "reading the source was interrupted"));
    task.join_next().await.and_then(Result::ok).unwrap_or_else(stopped)
}

pub fn timed_out(subject: &impl std::fmt::Display) -> SyncError {
    SyncError::new(Code::Timeout, format!("timed out waiting for {subject}"))
}
