//! How an owner reaches the daemon: from the config, as a Sync resource or as a ManagedResource.

use super::machine::Timing;
use crate::api::sync::Sync;
use crate::engine::{Drift, ObjectCache, SyncContext};
use crate::model::schedule::Schedule;
use crate::model::{ApiResource, ObjectId, Prerequisite, SyncError, SyncReport};
use crate::notify::Notifier;
use crate::resolve::{ScopedSync, SyncResolver};
use crate::source::{self, Tenant};
use futures::future::BoxFuture;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// What a worker needs from one kind of owner.
pub trait Adapter: Send + std::marker::Sync {
    /// Called once, when the adapter is given to the manager.
    fn triggers(&self) -> Triggers;

    /// Called before the first pass, and again after a failure, a forced reconcile or a change to a reference.
    /// The worker sets the context's `options` and `cancel`, and keeps its `progress` listener.
    fn context(&self, cache: Arc<ObjectCache>) -> BoxFuture<'_, Result<SyncContext, SyncError>>;

    /// Must not block. In the daemon, a pass that was pre-empted or stopped causes no event.
    fn on_event(&self, event: SyncEvent<'_>);

    /// A watch has shown one of the owner's objects. For an adapter with health rules of its own. Must not block.
    fn on_object(&self, _id: &ObjectId, _is_gone: bool) {}
}

#[derive(Clone, Copy)]
pub enum SyncEvent<'a> {
    /// A pass ended, could not start, or waits for a dependency. The report may equal the one before.
    Passed(&'a SyncReport),
    /// The last report again, after a verdict in it has changed.
    Health(&'a SyncReport),
    Drifted(&'a [Drift]),
}

/// What starts a pass, apart from the ledger and the windows of the policy.
#[derive(Clone)]
pub struct Triggers {
    /// How often to ask the source for its head. A pass follows only if that has moved, or nothing can be watched.
    pub interval: Duration,
    /// In place of `interval`.
    pub schedule: Option<Schedule>,
    /// The key that a push names.
    pub repository: Option<String>,
    pub folder: Option<PathBuf>,
    /// Secrets and ConfigMaps, by name, in the owner's namespace of the agent's own cluster.
    pub references: Vec<(ApiResource, String)>,
    pub depends_on: Vec<Prerequisite>,
}

impl Triggers {
    pub fn every(interval: Duration) -> Self {
        Self {
            interval,
            schedule: None,
            repository: None,
            folder: None,
            references: Vec::new(),
            depends_on: Vec::new(),
        }
    }

    pub(super) fn timing(&self) -> Timing {
        Timing { interval: self.interval, is_scheduled: self.schedule.is_some() }
    }
}

/// The adapter of a valid Sync. It also sends the Sync's notifications.
#[derive(Clone)]
pub struct SyncAdapter {
    resolver: SyncResolver,
    notifier: Notifier,
    sync: Arc<Sync>,
    tenant: Option<Tenant>,
    /// The worker's cache, once it has asked for a context.
    cache: OnceLock<Arc<ObjectCache>>,
}

impl SyncAdapter {
    pub(super) fn new(resolver: SyncResolver, notifier: Notifier, sync: Arc<Sync>, tenant: Option<Tenant>) -> Self {
        Self { resolver, notifier, sync, tenant, cache: OnceLock::new() }
    }

    fn scoped(&self, cache: Arc<ObjectCache>) -> ScopedSync {
        ScopedSync { sync: self.sync.clone(), tenant: self.tenant.clone(), cache }
    }
}

impl Adapter for SyncAdapter {
    fn triggers(&self) -> Triggers {
        let spec = &self.sync.spec;
        Triggers {
            interval: spec.interval(),
            schedule: spec.schedule.as_ref().and_then(|line| Schedule::parse(line, None).ok()),
            repository: spec.source.repo.as_deref().map(source::repository_key),
            folder: spec.source.dir.clone().filter(|_| self.tenant.is_none()),
            references: crate::resolve::references(&self.sync),
            depends_on: self.sync.dependencies().collect(),
        }
    }

    fn context(&self, cache: Arc<ObjectCache>) -> BoxFuture<'_, Result<SyncContext, SyncError>> {
        self.cache.get_or_init(|| cache.clone());
        let scoped = self.scoped(cache);
        Box::pin(async move {
            let ctx = self.resolver.context(&scoped).await?;
            self.notifier.recall(&scoped, &ctx).await;
            Ok(ctx)
        })
    }

    fn on_event(&self, news: SyncEvent<'_>) {
        let scoped = self.scoped(self.cache.get().cloned().unwrap_or_default());
        match news {
            SyncEvent::Passed(report) | SyncEvent::Health(report) => self.notifier.passed(&scoped, report),
            SyncEvent::Drifted(drifts) => self.notifier.drifted(&scoped, drifts),
        }
    }
}
