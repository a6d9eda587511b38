//! `OperationContext`: the state shared by every step of one pass, repair or finalization.

use super::SyncContext;
use crate::cluster::{Cluster, Query, locked};
use crate::health::HealthChecker;
use crate::model::{ApiError, ApiErrorKind, ApiResource, Code, Discovery, ObjectId, Redactor, SyncError, View};
use crate::plan::redaction::{Redact, Redacted};
use crate::plan::stance::Stance;
use futures::stream::{self, StreamExt as _};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

/// An upper bound on concurrent work. The cluster's adaptive limit decides how many requests are in flight.
pub const AT_ONCE: usize = 64;
/// The most bytes of manifests that are checked or written at once. Each takes several times its size meanwhile.
const BYTES_AT_ONCE: usize = 2 << 20;
/// Each retry follows another writer's change to the object.
pub const MAX_CONFLICT_RETRIES: usize = 8;
const DISCOVERY_AGE: Duration = Duration::from_secs(300);

pub struct OperationContext<'a> {
    pub ctx: &'a SyncContext,
    /// The target cluster, with a request scope of its own.
    pub cluster: Cluster,
    pub health_checker: HealthChecker,
    pub discovery: Arc<Discovery>,
    pub started: Instant,
    pub deadline: Instant,
    pub is_preview: bool,
    /// Set once a pass has read its manifests. Under `AwaitRequest` it goes on as a preview.
    pub stance: Stance,
    pub redactor: Redactor,
    /// The revision that siblings are asked about.
    pub revision: String,
    /// The targets of each namespace's autoscalers, or `None` if the autoscalers cannot be listed.
    pub autoscalers: Memo<String, Result<Option<Targets>, ApiError>>,
    /// The UIDs of the autoscalers that this pass deletes, which therefore no longer count.
    pub pruned_autoscalers: HashSet<String>,
    /// What the source declares at `revision`, once a pass has rendered it.
    pub desired: Option<Vec<Arc<crate::plan::Desired>>>,
    /// What the Syncs that an object can move to or from declare.
    pub family: OnceCell<super::family::Family>,
    room: Semaphore,
}

/// Computes each value once, however many tasks need it.
pub struct Memo<K, V>(Mutex<HashMap<K, Arc<OnceCell<Arc<V>>>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V> Memo<K, V> {
    pub async fn get(&self, key: K, answer: impl Future<Output = V>) -> Arc<V> {
        let cell = locked(&self.0).entry(key).or_default().clone();
        cell.get_or_init(|| async { Arc::new(answer.await) }).await.clone()
    }
}

impl<'a> OperationContext<'a> {
    pub fn new(ctx: &'a SyncContext, is_preview: bool) -> Self {
        let started = Instant::now();
        Self {
            ctx,
            cluster: ctx.target.request_scope(),
            health_checker: ctx.health_checker.clone(),
            discovery: Arc::default(),
            started,
            deadline: started + ctx.policy.timeout,
            is_preview,
            stance: Stance::Write,
            redactor: Redactor::default(),
            revision: String::new(),
            autoscalers: Memo::default(),
            pruned_autoscalers: HashSet::new(),
            desired: None,
            family: OnceCell::new(),
            room: Semaphore::new(BYTES_AT_ONCE),
        }
    }

    /// Waits until the objects that are being worked on leave room in memory for this one.
    pub async fn room_for(&self, desired: &crate::plan::Desired) -> Option<SemaphorePermit<'_>> {
        self.room.acquire_many(desired.body.len().min(BYTES_AT_ONCE / 2) as u32).await.ok()
    }

    /// Whether differences are shown, and not written.
    pub fn shows_diffs(&self) -> bool {
        self.is_preview || self.stance != Stance::Write
    }

    /// Returns cached discovery, unless it is too old or marked stale.
    pub async fn cached_discovery(&self) -> Result<Arc<Discovery>, SyncError> {
        let is_doubted = self.ctx.cache.is_discovery_stale.swap(false, Ordering::Relaxed);
        match self.started.checked_sub(if is_doubted { Duration::ZERO } else { DISCOVERY_AGE }) {
            Some(since) => self.cluster.discovery_since(since).await,
            None => self.cluster.discovery().await,
        }
    }

    pub async fn refresh_discovery(&mut self, since: Instant) -> Result<(), SyncError> {
        self.discovery = self.with_deadline("discovery", self.cluster.discovery_since(since)).await??;
        Ok(())
    }

    /// Fails once the operation is cancelled or past its deadline.
    pub fn check_cancelled(&self, waiting_for: &str) -> Result<(), SyncError> {
        if self.ctx.cancel.is_cancelled() || Instant::now() >= self.deadline {
            Err(self.stopped(waiting_for))
        } else {
            Ok(())
        }
    }

    pub fn stopped(&self, waiting_for: &str) -> SyncError {
        if self.ctx.cancel.is_cancelled() {
            return SyncError::new(Code::Cancelled, format!("stopped while waiting for {waiting_for}"));
        }
        let timeout = crate::model::units::DurationSpec(self.ctx.policy.timeout);
        SyncError::new(Code::Timeout, format!("timed out after {timeout}, waiting for {waiting_for}"))
    }

    /// Abandons `work` when the operation is cancelled or past its deadline. It is boxed at once, since an `async fn`
    /// would keep room for it at each level, and a pass's future would be many times as large.
    pub fn with_deadline<T>(
        &self,
        waiting_for: &str,
        work: impl Future<Output = T>,
    ) -> impl Future<Output = Result<T, SyncError>> {
        self.until_deadline(Duration::ZERO, waiting_for, Box::pin(work))
    }

    /// Like `with_deadline`, with a short grace period so that writes in flight can finish.
    pub fn with_grace<T>(
        &self,
        waiting_for: &str,
        work: impl Future<Output = T>,
    ) -> impl Future<Output = Result<T, SyncError>> {
        self.until_deadline(Duration::from_secs(3), waiting_for, Box::pin(work))
    }

    async fn until_deadline<T>(
        &self,
        grace: Duration,
        waiting_for: &str,
        work: impl Future<Output = T>,
    ) -> Result<T, SyncError> {
        let end = async {
            self.ctx.cancel.run_until_cancelled(tokio::time::sleep_until(self.deadline.into())).await;
            tokio::time::sleep(grace).await;
        };
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = end => Err(self.stopped(waiting_for)),
        }
    }

    pub async fn pause(&self, length: Duration, waiting_for: &str) -> Result<(), SyncError> {
        self.with_deadline(waiting_for, tokio::time::sleep(length)).await
    }

    /// Lists our objects of one kind in these namespaces: cluster-wide if RBAC allows, else per namespace.
    pub async fn list_owned<T: View, K>(
        &self,
        resource: &ApiResource,
        namespaces: &BTreeSet<&str>,
        cached: bool,
        keep: impl Fn(T) -> Option<K>,
    ) -> Result<Vec<K>, ApiError> {
        let selector = self.ctx.policy.owner.selector();
        let query = |namespace: &str| Query { cached, ..Query::labelled(namespace, selector.clone()) };
        if namespaces.len() > 1 {
            match self.cluster.list_as(resource, &query(""), &keep).await {
                Err(refusal) if refusal.why == ApiErrorKind::Forbidden => {}
                listed => return Ok(listed?.0),
            }
        }
        let queries: Vec<_> = namespaces.iter().map(|namespace| query(namespace)).collect();
        let keep = &keep;
        let mut kept = Vec::new();
        for listed in all(queries, |query| async move { self.cluster.list_as(resource, &query, keep).await }).await {
            kept.extend(listed?.0);
        }
        Ok(kept)
    }

    pub fn redact<T: Redact>(&self, value: T) -> Redacted<T> {
        Redacted::new(value, &self.redactor)
    }
}

/// Does `work` for many inputs at once, and hands each result to `take` as it comes.
pub async fn each<I, F: Future>(inputs: Vec<I>, work: impl FnMut(I) -> F, mut take: impl FnMut(F::Output)) {
    let mut results = stream::iter(inputs).map(work).buffer_unordered(AT_ONCE);
    while let Some(result) = results.next().await {
        take(result);
    }
}

/// Like `each`, but collects the results, in any order.
pub async fn all<I, F: Future>(inputs: Vec<I>, work: impl FnMut(I) -> F) -> Vec<F::Output> {
    let mut results = Vec::new();
    each(inputs, work, |result| results.push(result)).await;
    results
}

/// What the autoscalers of a namespace scale, each with whether its autoscaler outlasts this pass.
pub type Targets = HashSet<(ObjectId, bool)>;
