//! How an owner reaches the daemon: from the config, as a Sync resource or as a ManagedResource.

use super::Notifier;
use crate::engine::{self, Drift, Intake, Job, Memory, Standing};
use crate::model::schedule::Schedule;
use crate::model::sync::Sync;
use crate::model::{ObjectId, Owner, Problem, Resource, SyncReport};
use crate::source::{self, Tenant};
use futures::future::BoxFuture;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub trait FrontDoor: Send + std::marker::Sync {
    /// Asked once, when the door is put into the fleet.
    fn triggers(&self) -> Triggers;

    /// Asked before the first pass, and again after a failure, a cue or a change to one of the references.
    /// The daemon sets the job's `options` and `cancel`; a `progress` listener is kept.
    fn job(&self, memory: Arc<Memory>) -> BoxFuture<'_, Result<Job, Problem>>;

    /// Must not block. A pass that was pre-empted or stopped makes no news.
    fn tell(&self, news: News<'_>);

    /// A watch has shown one of the owner's objects, for a door that judges them by rules of its own. Must not block.
    fn touched(&self, _id: &ObjectId, _is_gone: bool) {}
}

#[derive(Clone, Copy)]
pub enum News<'a> {
    /// A pass ended, could not start, or waits for a dependency. The report may equal the one before.
    Passed(&'a SyncReport),
    /// The last report again, after a verdict in it has changed.
    Health(&'a SyncReport),
    Drifted(&'a [Drift]),
}

/// What starts a pass, apart from the ledger and the windows of the job's policy.
#[derive(Clone)]
pub struct Triggers {
    /// How often to ask the supply for its head. A pass follows only if that has moved, or nothing can be watched.
    pub interval: Duration,
    /// In place of `interval`.
    pub schedule: Option<Schedule>,
    /// The key that a push names.
    pub repository: Option<String>,
    pub folder: Option<PathBuf>,
    /// Secrets and ConfigMaps, by name, in the owner's namespace of the agent's own cluster.
    pub references: Vec<(Resource, String)>,
    /// Each with whether it must be healthy.
    pub depends_on: Vec<(Owner, bool)>,
    /// A tenant is told nothing about a dependency in another namespace.
    pub is_tenant: bool,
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
            is_tenant: false,
        }
    }
}

/// The front door of a valid Sync. It also sends the Sync's notifications.
#[derive(Clone)]
pub struct SyncDoor {
    intake: Intake,
    notifier: Notifier,
    sync: Arc<Sync>,
    tenant: Option<Tenant>,
    /// The owner's, once a job has been asked for.
    memory: OnceLock<Arc<Memory>>,
}

impl SyncDoor {
    pub(super) fn new(intake: Intake, notifier: Notifier, sync: Arc<Sync>, tenant: Option<Tenant>) -> Self {
        Self { intake, notifier, sync, tenant, memory: OnceLock::new() }
    }

    fn standing(&self, memory: Arc<Memory>) -> Standing {
        Standing { sync: self.sync.clone(), tenant: self.tenant.clone(), memory }
    }
}

impl FrontDoor for SyncDoor {
    fn triggers(&self) -> Triggers {
        let spec = &self.sync.spec;
        Triggers {
            interval: spec.interval(),
            schedule: spec.schedule.as_ref().and_then(|line| Schedule::parse(line, None).ok()),
            repository: spec.source.repo.as_deref().map(source::repository_key),
            folder: spec.source.dir.clone().filter(|_| self.tenant.is_none()),
            references: engine::references(&self.sync),
            depends_on: engine::config::prerequisites(&self.sync).collect(),
            is_tenant: self.tenant.is_some(),
        }
    }

    fn job(&self, memory: Arc<Memory>) -> BoxFuture<'_, Result<Job, Problem>> {
        self.memory.get_or_init(|| memory.clone());
        let standing = self.standing(memory);
        Box::pin(async move {
            let job = self.intake.job(&standing).await?;
            self.notifier.recall(&standing, &job).await;
            Ok(job)
        })
    }

    fn tell(&self, news: News<'_>) {
        let standing = self.standing(self.memory.get().cloned().unwrap_or_default());
        match news {
            News::Passed(report) => self.notifier.passed(&standing, report),
            News::Health(report) => self.notifier.health_changed(&standing, report),
            News::Drifted(drifts) => self.notifier.drifted(&standing, drifts),
        }
    }
}
