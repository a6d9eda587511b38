//! `LedgerSession`: one operation's access to the ledger, the Lease and the write lock.

use super::cache::Exclusive;
use super::operation::OperationContext;
use super::{ObjectCache, SyncContext};
use crate::cluster::Lease;
use crate::cluster::ledger::{Store, Stored};
use crate::model::ledger::{Entry, Ledger, LedgerRoot};
use crate::model::{Code, SyncError};
use crate::plan::permission::WriteBlock;
use chrono::Utc;
use std::sync::Arc;

/// Each new attempt follows another agent's record, or a change in what the cluster serves.
pub const MAX_ATTEMPTS: usize = 10;

/// Why an operation ends early.
pub enum Stop {
    /// The plan is out of date, so the operation starts over.
    Again,
    Skipped(String),
    /// The objects' own failures are not repeated here, so this may be empty.
    Failed(Vec<SyncError>),
}

impl From<SyncError> for Stop {
    fn from(problem: SyncError) -> Self {
        if problem.code == Code::Superseded { Self::Again } else { Self::Failed(vec![problem]) }
    }
}

pub struct LedgerSession {
    store: Store,
    cache: Arc<ObjectCache>,
    pub stored: Stored,
    lease: Option<Arc<Lease>>,
    write_guard: Option<Exclusive>,
    /// Whether this operation has written the ledger.
    pub has_recorded: bool,
    /// The ledger pieces that this operation's records have stopped naming.
    replaced_pieces: Vec<String>,
    /// Whether a killed process may have left a piece that no record names.
    suspects_stray_pieces: bool,
    /// Whether this operation has created the ledger.
    has_created: bool,
}

impl LedgerSession {
    pub fn new(ctx: &SyncContext) -> Self {
        let store = Store::new(&ctx.state_cluster, &ctx.policy.owner);
        let stored = ctx.cache.ledger().unwrap_or_else(|| store.nothing());
        let cache = ctx.cache.clone();
        Self {
            store,
            cache,
            stored,
            lease: None,
            write_guard: None,
            has_recorded: false,
            replaced_pieces: Vec::new(),
            suspects_stray_pieces: false,
            has_created: false,
        }
    }

    pub fn root(&self) -> &LedgerRoot {
        &self.stored.ledger.root
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Reads the ledger. Returns false if another pass has recorded since it was last read.
    pub async fn load(&mut self, op: &OperationContext<'_>) -> Result<bool, SyncError> {
        let stored = op.with_deadline("the ledger", self.store.load(Some(&self.stored))).await??;
        Ok(self.accept(stored, op))
    }

    pub fn accept(&mut self, mut stored: Stored, op: &OperationContext<'_>) -> bool {
        if !stored.exists() && !op.ctx.inherited.is_empty() {
            let entry = |version: &str| {
                let version = crate::model::id::split_api_version(version).1.into();
                Entry { version, ..Entry::default() }
            };
            let entries = op.ctx.inherited.iter().map(|(id, version)| (id.clone(), entry(version))).collect();
            stored.ledger = Arc::new(Ledger { entries, root: stored.ledger.root.clone() });
        }
        let is_same = stored.is_same_record(&self.stored);
        self.stored = stored;
        self.cache.load_ledger(&self.stored, false, &op.discovery, &op.ctx.policy);
        is_same
    }

    pub async fn save(&mut self, ledger: Ledger, op: &OperationContext<'_>) -> Result<(), SyncError> {
        self.suspects_stray_pieces |= self.is_locked() || self.stored.has_pieces() && !self.cache.is_own_record();
        let saved = op.with_grace("the ledger", self.store.save(&self.stored, ledger)).await??;
        self.replaced_pieces.extend(self.stored.pieces_replaced_by(&saved));
        self.has_created |= !self.stored.exists();
        self.stored = saved;
        self.has_recorded = true;
        self.cache.load_ledger(&self.stored, true, &op.discovery, &op.ctx.policy);
        Ok(())
    }

    /// Removes the ledger, which has no entries left.
    pub async fn remove(&mut self, op: &OperationContext<'_>) -> Result<(), SyncError> {
        // No sweep may follow. A new ledger of this name counts its serials from 1, so its pieces would look stale.
        self.suspects_stray_pieces = false;
        let replaced = std::mem::take(&mut self.replaced_pieces);
        op.with_grace("the ledger", self.store.remove(&self.stored, &replaced)).await?
    }

    pub fn is_unfinished(&self) -> bool {
        self.root().is_unfinished()
    }

    pub fn is_locked(&self) -> bool {
        self.lease.is_some()
    }

    /// Takes the Lease, or shares it with this process's other operations, and fences every write with it.
    pub async fn lock(&mut self, op: &mut OperationContext<'_>) -> Result<(), SyncError> {
        let ctx = op.ctx;
        let taking = Lease::acquire(&ctx.state_cluster, &ctx.policy.owner, &ctx.agent, op.deadline, &ctx.cancel);
        let lease = op.with_grace("the Lease", self.cache.lease.join_or(taking)).await??;
        let fence = self.lease.insert(lease).fence.clone();
        op.cluster = op.cluster.fenced(fence.clone());
        self.store = Store::new(&ctx.state_cluster.fenced(fence), &ctx.policy.owner);
        Ok(())
    }

    pub async fn unlock(&mut self, op: &OperationContext<'_>) {
        self.lock_writes().await;
        let replaced = std::mem::take(&mut self.replaced_pieces);
        // A new ledger without pieces hardly ever has strays, and the next write under the Lease sweeps any.
        let is_new_and_whole = self.has_created && !self.stored.has_pieces();
        let suspects_strays = std::mem::take(&mut self.suspects_stray_pieces) && !is_new_and_whole;
        let has_stale_pieces = suspects_strays || !replaced.is_empty();
        let sweeps = has_stale_pieces && self.has_recorded && self.stored.exists();
        // No later record can name a piece that this one has replaced, so the sweep needs no Lease.
        let swept = sweeps.then(|| (Store::new(&op.ctx.state_cluster, &op.ctx.policy.owner), self.stored.clone()));
        let sweep = async {
            if let Some((store, stored)) = swept
                && let Err(problem) = op.with_grace("the ledger", store.sweep(&stored, &replaced)).await.flatten()
            {
                tracing::debug!("replaced ledger pieces stay until the next write: {problem}");
            }
        };
        tokio::join!(sweep, self.release_lease(op));
    }

    /// The Lease itself is released by the last operation that shares it.
    pub async fn release_lease(&mut self, op: &OperationContext<'_>) {
        let Some(lease) = self.lease.take() else { return };
        self.store = Store::new(&op.ctx.state_cluster, &op.ctx.policy.owner);
        if let Some(lease) = Arc::into_inner(lease) {
            lease.release().await;
        }
    }

    pub async fn lock_writes(&mut self) {
        if self.write_guard.is_none() {
            self.write_guard = Some(self.cache.write_lock.exclusive().await);
        }
    }

    /// Releases the write lock, so that repairs can run.
    pub fn unlock_writes(&mut self) {
        self.write_guard = None;
    }

    /// Releases the write lock while waiting, so that repairs can run.
    pub async fn unlocked<T>(&mut self, wait: impl Future<Output = T>) -> T {
        self.unlock_writes();
        let result = wait.await;
        self.lock_writes().await;
        result
    }

    /// Like `unlocked`, and then checks that the operation may still write.
    pub async fn wait_unlocked<T>(
        &mut self,
        op: &OperationContext<'_>,
        wait: impl Future<Output = T>,
    ) -> Result<T, Stop> {
        let result = self.unlocked(wait).await;
        // After a timeout, skip the checks: the caller's error says better what it waited for.
        if op.check_cancelled("").is_ok() {
            if !self.load(op).await? {
                return Err(Stop::Again);
            }
            if !op.ctx.is_finalizing {
                write_permission(op.ctx, self.root()).map_err(Stop::Skipped)?;
            }
        }
        Ok(result)
    }
}

/// Fails with the reason if nothing may be written now.
pub fn write_permission(ctx: &SyncContext, root: &LedgerRoot) -> Result<(), String> {
    let block = WriteBlock::of(ctx.policy.suspend, ctx.windows(), root, Utc::now());
    block.map_or(Ok(()), |block| {
        Err(match (&block, &ctx.policy.lineage) {
            (WriteBlock::SuspendField, Some(it)) => {
                format!("suspended by its document, or along with {:#}", it.root)
            }
            _ => block.explain(&ctx.as_arguments()),
        })
    })
}
