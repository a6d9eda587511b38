//! Recording in the ledger what this process waits for, so that `status` can show it.

use super::operation::OperationContext;
use super::{Progress, SyncContext};
use crate::cluster::ledger::Store;
use crate::model::error::first_few;
use crate::model::ledger::{Ledger, LedgerRoot, Notice, Wait};
use crate::model::{Code, ObjectId, Owner, SyncError};
use crate::plan::record;
use chrono::Utc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// A shorter wait is not worth a write of the ledger.
const DELAY: Duration = Duration::from_secs(2);
/// The reasons of a long wait are written no more often than this.
const MAX_REST: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(30);
/// Leaves room for a missed renewal, and for clocks that differ.
const LIFETIME: Duration = Duration::from_secs(90);
/// The longest that writing a notice may delay a pass.
const WRITING_TIME: Duration = Duration::from_secs(2);

/// Formats the message for a wait, wherever it is shown.
pub fn waiting_for(pending: &[(ObjectId, String)]) -> String {
    format!("waiting for {}", first_few(pending.iter().map(|(id, reason)| format!("{id} ({reason})")), 3))
}

/// Keeps the notice of one wait in the ledger. A notice that cannot be written fails nothing.
pub struct Announcer<'a> {
    ctx: &'a SyncContext,
    /// The Sync that is waited for, or `None` for a wait within a pass.
    dependency: Option<&'a Owner>,
    message: watch::Sender<Option<String>>,
}

impl<'a> Announcer<'a> {
    pub fn of_pass(ctx: &'a SyncContext) -> Self {
        Self { ctx, dependency: None, message: watch::Sender::default() }
    }

    pub fn of_dependency(ctx: &'a SyncContext, other: &'a Owner) -> Self {
        let message = watch::Sender::new(Some(Wait::Dependency(other.clone()).to_string()));
        Self { ctx, dependency: Some(other), message }
    }

    pub fn say(&self, message: String) {
        self.message.send_if_modified(|before| before.replace(message) != *before);
    }

    /// Sets the message from the pending objects and their reasons, and tells the context's listener.
    pub(super) fn say_pending(&self, op: &OperationContext<'_>, pending: impl IntoIterator<Item = (ObjectId, String)>) {
        let pending = op.redact(pending.into_iter().collect::<Vec<_>>());
        self.ctx.tell(Progress::Waiting(&pending));
        if !pending.is_empty() {
            self.say(waiting_for(&pending));
        }
    }

    /// Keeps the message in the ledger while `wait` lasts. If cancelled, the next record removes the notice.
    pub fn during<T>(&self, wait: impl Future<Output = T>) -> impl Future<Output = T> {
        // Boxed at once, to keep the callers' futures small.
        let wait = Box::pin(wait);
        async move {
            let ended = CancellationToken::new();
            let waiting = async {
                let _ending = ended.drop_guard_ref();
                wait.await
            };
            tokio::join!(waiting, Box::pin(self.keep_posted(&ended))).0
        }
    }

    async fn keep_posted(&self, ended: &CancellationToken) {
        let started = Instant::now();
        let mut messages = self.message.subscribe();
        let mut posted = None;
        while ended.run_until_cancelled(sleep((started.elapsed() / 4).clamp(DELAY, MAX_REST))).await.is_some() {
            let message = messages.borrow_and_update().clone();
            if let Some(message) = message {
                let is_unchecked = !self.ctx.cache.has_checked.load(Ordering::Relaxed);
                let notice = posted.insert(Notice { message, expires: Utc::now() + LIFETIME, is_unchecked });
                self.try_to(self.post(notice)).await;
            }
            ended.run_until_cancelled(timeout(RENEWAL - MAX_REST, messages.changed())).await;
        }
        if let Some(posted) = posted {
            self.try_to(self.withdraw(&posted)).await;
        }
    }

    async fn post(&self, notice: &Notice) -> Result<(), SyncError> {
        let known = self.ctx.cache.ledger().map(|stored| stored.ledger.root.serial);
        let note = |root: &mut LedgerRoot| {
            match self.dependency {
                // Once the wait is overdue, the recorded failure names it.
                Some(_) if root.lacks_a_dependency() => return Ok(()),
                Some(other) => root.waiting = Some(Wait::Dependency(other.clone())),
                // Another agent's pass has written the ledger since.
                None if known != Some(root.serial) => return Ok(()),
                None => {}
            }
            root.notice = Some(notice.clone());
            Ok(())
        };
        let store = self.store();
        match store.edit(note).await {
            Err(problem) if problem.code == Code::NotFound && self.dependency.is_some() => {
                let mut first = Ledger::empty(&self.ctx.policy.owner);
                record::note_protections(&mut first.root.settings, &self.ctx.policy);
                note(&mut first.root)?;
                store.save(&store.nothing(), first).await.map(drop)
            }
            noted => noted,
        }
    }

    async fn withdraw(&self, posted: &Notice) -> Result<(), SyncError> {
        let remove = |root: &mut LedgerRoot| {
            if root.notice.take_if(|notice| notice == posted).is_some() {
                root.waiting.take_if(|wait| matches!(wait, Wait::Dependency(_)));
            }
            Ok(())
        };
        self.store().edit(remove).await
    }

    async fn try_to(&self, write: impl Future<Output = Result<(), SyncError>>) {
        if let Ok(Err(problem)) = timeout(WRITING_TIME, write).await {
            tracing::debug!(sync = %self.ctx.policy.owner, "the wait is not recorded: {problem}");
        }
    }

    fn store(&self) -> Store {
        Store::new(&self.ctx.state_cluster, &self.ctx.policy.owner)
    }
}
