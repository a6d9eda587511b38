//! The workers of this agent, for the manager and for the trees.

use super::adapter::{Adapter, SyncAdapter};
use super::handle::Handle;
use super::worker::{self, Services};
use crate::api::sync::Sync;
use crate::model::Owner;
use crate::notify::Notifier;
use crate::source::Tenant;
use std::collections::HashMap;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

pub type ByLabel = HashMap<String, Arc<Handle>>;

/// Clones share one state.
#[derive(Clone)]
pub struct Pool {
    pub services: Arc<Services>,
    pub notifier: Notifier,
    /// Cancelled when the agent begins to stop.
    pub stop: CancellationToken,
}

impl Pool {
    pub fn sync_adapter(&self, sync: Arc<Sync>, tenant: Option<Tenant>) -> SyncAdapter {
        SyncAdapter::new(self.services.resolver.clone(), self.notifier.clone(), sync, tenant)
    }

    pub fn start_or_reconfigure(&self, workers: &mut ByLabel, owner: Owner, adapter: Arc<dyn Adapter>) {
        match workers.get(&owner.label()) {
            Some(worker) if !self.stop.is_cancelled() => worker.reconfigure(adapter),
            _ => self.start(workers, owner, adapter),
        }
    }

    /// Any earlier worker of this owner must have ended.
    pub fn start(&self, workers: &mut ByLabel, owner: Owner, adapter: Arc<dyn Adapter>) {
        if !self.stop.is_cancelled() {
            workers.insert(owner.label(), worker::spawn(&self.services, owner, adapter, self.stop.child_token()));
        }
    }

    pub fn stop_worker(&self, workers: &mut ByLabel, owner: &Owner) -> Option<Arc<Handle>> {
        let worker = workers.remove(&owner.label())?;
        worker.stop.cancel();
        self.services.status_store.forget(owner);
        self.notifier.forget(owner);
        Some(worker)
    }
}
