//! How an owner reaches the daemon: from the config, as a Sync resource or as a ManagedResource.

use super::machine::Timing;
use crate::api::sync::Sync;
use crate::engine::{Drift, ObjectCache, SyncContext};
use crate::model::ledger::Controls;
use crate::model::owner::Lineage;
use crate::model::schedule::Schedule;
use crate::model::{ObjectId, Owner, Placement, Prerequisite, SyncError, SyncReport};
use crate::notify::Notifier;
use crate::plan::gate::Passage;
use crate::resolve::tree::Expansion;
use crate::resolve::{ScopedSync, SyncResolver};
use crate::source::{self, Tenant};
use futures::future::BoxFuture;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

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

    /// A child has left its tree, so its last report no longer stands.
    fn on_child_left(&self, _child: &Owner) {}

    /// Why the Syncs of this set are not all ready, the worst first. An event with the set's own report follows.
    fn on_descendants(&self, _concerns: &[Concern]) {}

    /// The adapter for a descendant of this Sync, given its plain one.
    fn of_child(&self, plain: SyncAdapter) -> Arc<dyn Adapter> {
        Arc::new(plain)
    }

    /// The cache that a new worker is to have.
    fn cache(&self) -> Arc<ObjectCache> {
        Arc::default()
    }

    /// Resolves when the owner's next pass may begin.
    fn turn<'a>(&'a self, _: Queued<'a>) -> BoxFuture<'a, Turn> {
        Box::pin(std::future::ready(Turn::default()))
    }

    /// The owner's ledger says that it is being deleted. Calls that off, if the owner has been declared again since.
    fn reclaim<'a>(&'a self, _: &'a SyncContext) -> BoxFuture<'a, ()> {
        Box::pin(std::future::ready(()))
    }

    /// Asks to start a rollout. The error says why the Sync's stage allows none now.
    fn start_rollout(&self) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(std::future::ready(Ok(())))
    }

    /// Resolves when `refusal` is no longer the answer of `start_rollout`.
    fn stage_has_moved<'a>(&'a self, _refusal: &'a str) -> BoxFuture<'a, ()> {
        Box::pin(std::future::pending())
    }
}

/// Why a Sync of a set is not ready.
#[derive(Clone, Debug, PartialEq)]
pub struct Concern {
    pub trouble: Trouble,
    /// It names the Sync.
    pub message: String,
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Failed,
    Held,
    Degraded,
    Waiting,
    Progressing,
}

impl Concern {
    pub fn new(trouble: Trouble, message: String) -> Self {
        Self { trouble, message }
    }
}

/// A pass that waits for its turn.
pub struct Queued<'a> {
    pub ctx: &'a SyncContext,
    /// It needs an answer of the source from this moment or later.
    pub since: Option<Instant>,
    /// The ledger's, as the worker last saw them.
    pub controls: Option<Controls>,
    /// Shows what it waits for.
    pub show: &'a (dyn Fn(&str) + std::marker::Sync),
}

/// How a pass may begin.
#[derive(Clone, Default)]
pub struct Turn {
    /// The revision that it has waited for.
    pub proved: Option<String>,
    /// Why it fails without writing an object.
    pub obstacle: Option<SyncError>,
    /// Why it is skipped.
    pub postponement: Option<String>,
    /// The state of its tree that it goes by.
    pub tree: Option<Arc<Expansion>>,
    pub passage: Option<Arc<Passage>>,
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
    /// Secrets and ConfigMaps.
    pub references: Vec<ObjectId>,
    /// Set if the references are in this Sync's host cluster, and not in the agent's own.
    pub hosted: Option<ScopedSync>,
    pub depends_on: Vec<Prerequisite>,
    /// Set for a Sync with `expand` that is no child itself.
    pub root: Option<ScopedSync>,
    pub lineage: Option<Lineage>,
    pub placement: Placement,
    /// Set for a Sync with `promoteAfter`.
    pub gated: Option<ScopedSync>,
}

impl Triggers {
    pub fn every(interval: Duration) -> Self {
        Self {
            interval,
            schedule: None,
            repository: None,
            folder: None,
            references: Vec::new(),
            hosted: None,
            depends_on: Vec::new(),
            root: None,
            lineage: None,
            placement: Placement::default(),
            gated: None,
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

    pub fn sync(&self) -> &Arc<Sync> {
        &self.sync
    }

    fn scoped(&self, cache: Arc<ObjectCache>) -> ScopedSync {
        ScopedSync { sync: self.sync.clone(), tenant: self.tenant.clone(), cache }
    }
}

impl Adapter for SyncAdapter {
    fn triggers(&self) -> Triggers {
        let spec = &self.sync.spec;
        let member = spec.member.as_deref();
        let mut references = crate::resolve::references(&self.sync);
        references.retain(|id| member.is_none_or(|it| !it.provided.contains_key(id) && !it.of_root.contains(id)));
        Triggers {
            interval: spec.interval(),
            schedule: spec.schedule.as_ref().and_then(|line| Schedule::parse(line, None).ok()),
            repository: spec.source.repo.as_deref().map(source::repository_key),
            folder: spec.source.dir.clone().filter(|_| self.tenant.is_none()),
            references,
            hosted: (!self.sync.host().is_empty()).then(|| self.scoped(Arc::default())),
            root: (spec.expand && member.is_none()).then(|| self.scoped(Arc::default())),
            lineage: member.and_then(|member| member.lineage.clone()),
            placement: Placement::of(&self.sync),
            gated: spec.promote_after.as_ref().map(|_| self.scoped(Arc::default())),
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
