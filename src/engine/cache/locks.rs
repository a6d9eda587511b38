//! The write lock and shared Lease that coordinate one owner's passes and repairs within this process.

use crate::cluster::Lease;
use crate::model::SyncError;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::{Mutex, OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock, watch};

/// How long a pass waits for running repairs before it preempts them.
const REPAIR_GRACE: Duration = Duration::from_secs(1);

/// Held while checking or writing objects: by one pass, or by any number of repairs, each with objects of its own.
#[derive(Default)]
pub struct WriteLock {
    lock: Arc<RwLock<()>>,
    /// Signals that a pass has waited long enough.
    preempted: watch::Sender<()>,
}

pub type Exclusive = OwnedRwLockWriteGuard<()>;

pub struct Shared {
    _guard: OwnedRwLockReadGuard<()>,
    preempted: watch::Receiver<()>,
}

impl WriteLock {
    pub async fn exclusive(&self) -> Exclusive {
        let mut acquiring = std::pin::pin!(self.lock.clone().write_owned());
        loop {
            match tokio::time::timeout(REPAIR_GRACE, &mut acquiring).await {
                Ok(guard) => return guard,
                Err(_) => self.preempted.send_replace(()),
            }
        }
    }

    pub async fn shared(&self) -> Shared {
        Shared { _guard: self.lock.clone().read_owned().await, preempted: self.preempted.subscribe() }
    }
}

impl Shared {
    /// Resolves when the holder should stop and drop this, because a pass is waiting.
    pub async fn preempted(&mut self) {
        let _ = self.preempted.changed().await;
    }
}

/// The owner's Lease. Overlapping operations share it, and the last of them releases it.
#[derive(Default)]
pub struct SharedLease(Mutex<Weak<Lease>>);

impl SharedLease {
    pub async fn join_or(
        &self,
        acquire: impl Future<Output = Result<Lease, SyncError>>,
    ) -> Result<Arc<Lease>, SyncError> {
        let mut current = self.0.lock().await;
        if let Some(lease) = current.upgrade().filter(|lease| !lease.fence.is_closed()) {
            return Ok(lease);
        }
        let lease = Arc::new(acquire.await?);
        *current = Arc::downgrade(&lease);
        Ok(lease)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt as _;

    #[tokio::test]
    async fn repairs_run_side_by_side_and_give_way_to_a_pass() {
        let lock = WriteLock::default();
        let mut slow = lock.shared().await;
        let quick = lock.shared().await;
        drop(quick);
        assert!(slow.preempted().now_or_never().is_none());
        let (pass, ()) = tokio::join!(lock.exclusive(), async move { slow.preempted().await });
        assert!(lock.shared().now_or_never().is_none());
        drop(pass);
        assert!(lock.shared().await.preempted().now_or_never().is_none());
    }
}
