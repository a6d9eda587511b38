//! What a worker works with: what all workers share, and what is its own.

use super::pass_logger::PassLogger;
use crate::api::sync::Window;
use crate::cluster::{Cluster, locked};
use crate::daemon::files::Folders;
use crate::daemon::handle::{Handle, Workers};
use crate::daemon::limiter::ConcurrencyLimiter;
use crate::daemon::status_store::{StatusStore, StatusWriter};
use crate::daemon::watch_set::WatchSet;
use crate::daemon::watches::SharedWatches;
use crate::engine::{Options, SyncContext};
use crate::model::{Code, SyncError};
use crate::resolve::SyncResolver;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

/// For each cluster. It bounds the memory of a command, since each pass holds its manifests.
pub const SYNCS_AT_ONCE: usize = 32;
/// For each cluster, how many more passes may look whether they have anything to do, which takes no manifests.
const CHECKS_AT_ONCE: usize = 128;

/// The permits of one cluster under `--once`. A dead cluster uses up only its own.
#[derive(Clone)]
pub struct OncePermits {
    pub checking: Arc<Semaphore>,
    pub rendering: Arc<Semaphore>,
}

pub enum Mode {
    /// Workers watch, poll, repair and retry until they are stopped. Fingerprints are trusted for `full_interval`.
    Daemon { full_interval: Duration },
    /// Each worker ends with its first report.
    Once(Options),
}

pub struct Services {
    pub mode: Mode,
    pub resolver: SyncResolver,
    pub status_store: StatusStore,
    pub workers: Workers,
    pub watches: SharedWatches,
    pub folders: Folders,
    pub limiter: ConcurrencyLimiter,
    /// By connection.
    once_permits: Mutex<HashMap<usize, OncePermits>>,
    /// Polls are counted from here, so that those of one repository fall together.
    pub epoch: Instant,
    /// Keeps this agent's jitter apart from that of others.
    pub seed: u64,
}

impl Services {
    pub fn new(mode: Mode, resolver: SyncResolver, status_store: StatusStore) -> Self {
        let workers = Workers::default();
        Self {
            mode,
            resolver,
            status_store,
            watches: SharedWatches::new(workers.clone()),
            workers,
            folders: Folders::default(),
            limiter: ConcurrencyLimiter::default(),
            once_permits: Mutex::default(),
            epoch: Instant::now(),
            seed: fastrand::u64(..),
        }
    }

    pub fn is_daemon(&self) -> bool {
        matches!(self.mode, Mode::Daemon { .. })
    }

    pub fn once_permits(&self, cluster: &Cluster) -> OncePermits {
        let new = || {
            let [checking, rendering] = [CHECKS_AT_ONCE, SYNCS_AT_ONCE].map(|width| Arc::new(Semaphore::new(width)));
            OncePermits { checking, rendering }
        };
        locked(&self.once_permits).entry(cluster.connection()).or_insert_with(new).clone()
    }

    pub fn worker(&self, label: &str) -> Option<Arc<Handle>> {
        self.workers.borrow().get(label).cloned()
    }
}

pub struct Worker {
    pub services: Arc<Services>,
    pub handle: Arc<Handle>,
    pub watches: WatchSet,
    pub status: StatusWriter,
    pub logger: Mutex<PassLogger>,
    /// Ends the watch on what the last pass has waited for at its gate.
    pub gate_watch: Mutex<CancellationToken>,
    /// For `engine::soak::follow`.
    pub soak: tokio::sync::Mutex<Option<(u64, bool)>>,
}

impl Worker {
    /// Ends the last watch, and returns the token of the next.
    pub fn renew_gate_watch(&self) -> CancellationToken {
        let next = self.handle.stop.child_token();
        std::mem::replace(&mut *locked(&self.gate_watch), next.clone()).cancel();
        next
    }

    /// The windows that its passes obey.
    pub fn windows<'a>(&self, ctx: &'a SyncContext) -> &'a [Window] {
        let ignores = matches!(&self.services.mode, Mode::Once(options) if options.ignore_windows);
        if ignores { &[] } else { &ctx.policy.windows }
    }
}

/// Runs `work` as a task of its own, so that it delays nothing else and a panic in it ends nothing else.
pub async fn spawn_catching_panics<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T, SyncError> {
    let fault =
        |_| SyncError::new(Code::Other, "espalier hit an internal error, which is in its log; please report it");
    tokio::spawn(work).await.map_err(fault)
}
