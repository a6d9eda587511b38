//! Where the console's Syncs come from: an agent's memory, or the ledgers.

mod ledgers;

pub use ledgers::Ledgers;

use super::response::built;
use crate::cluster::Cluster;
use crate::cluster::ledger::{Store, Stored};
use crate::daemon::StatusStore;
use crate::daemon::status_store::SyncState;
use crate::engine::SyncContext;
use crate::model::{Code, Owner, SyncError};
use crate::ops::reading::Reading;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a page waits for the newest ledger before it goes by the worker's.
const LEDGER_TIME: Duration = Duration::from_secs(2);

pub enum Backend {
    Agent(StatusStore),
    Ledgers(Arc<Ledgers>),
}

impl Backend {
    /// Every Sync, with its parent as `NAMESPACE/NAME`.
    pub async fn owners(&self) -> Result<Vec<(Owner, Option<String>)>, SyncError> {
        Ok(match self {
            Self::Agent(store) => store.rows().into_iter().map(|row| (row.owner, row.parent)).collect(),
            Self::Ledgers(ledgers) => ledgers
                .all()
                .await?
                .iter()
                .map(|it| (it.status.root.owner.clone(), it.status.report.parent.clone()))
                .collect(),
        })
    }

    pub fn has(&self, owner: &Owner) -> bool {
        matches!(self, Self::Agent(store) if store.row(owner).is_some())
    }

    /// What `keep` makes of each of `owners`, so that no more than one whole report is in memory.
    pub async fn each<T: Send + 'static>(
        &self,
        owners: HashSet<Owner>,
        keep: impl Fn(&Reading) -> T + Send + 'static,
    ) -> Result<Vec<T>, SyncError> {
        match self {
            Self::Agent(store) => {
                store.check_servers().await;
                let rows = store.rows().into_iter().filter(move |row| owners.contains(&row.owner));
                built(move || rows.map(|row| keep(&reading(&row, row.stored()))).collect()).await
            }
            Self::Ledgers(ledgers) => {
                let all = ledgers.all().await?.into_iter().filter(move |it| owners.contains(&it.status.root.owner));
                built(move || all.map(|it| keep(&it)).collect()).await
            }
        }
    }

    /// With its controls as they are now, since someone may have just changed them.
    pub async fn one(&self, owner: &Owner) -> Result<Option<Reading>, SyncError> {
        let store = match self {
            Self::Agent(store) => store,
            Self::Ledgers(ledgers) => return ledgers.one(owner).await,
        };
        let Some(row) = store.row(owner) else { return Ok(None) };
        let mut stored = row.stored();
        if row.check_servers().await
            && let Some([cluster, _]) = row.clusters()
            && let Ok(Ok(newest)) =
                tokio::time::timeout(LEDGER_TIME, Store::new(&cluster, owner).load(stored.as_ref())).await
        {
            stored = Some(newest).filter(Stored::exists);
        }
        // A pass may have ended meanwhile.
        let row = store.row(owner).unwrap_or(row);
        let stored = [row.stored(), stored].into_iter().flatten().max_by_key(|it| it.ledger.root.serial);
        built(move || Some(reading(&row, stored))).await
    }

    /// The clusters that have the Sync's ledger and its objects.
    pub async fn clusters(&self, owner: &Owner) -> Result<[Cluster; 2], SyncError> {
        let unconnected = || SyncError::new(Code::Cluster, "the agent has no connection to this Sync's cluster");
        let clusters = match self {
            Self::Agent(store) => store.row(owner).map(|row| row.clusters().ok_or_else(unconnected)).transpose()?,
            Self::Ledgers(ledgers) => ledgers.cluster(owner).await?.map(|cluster| [cluster.clone(), cluster]),
        };
        Ok(clusters.ok_or_else(|| absent(owner))?.map(|cluster| cluster.failing_fast()))
    }

    /// For reading the Sync's source, and how fresh an answer of the source must be.
    pub async fn context(&self, owner: &Owner) -> Result<(Arc<SyncContext>, Instant), SyncError> {
        let now = Instant::now();
        match self {
            Self::Agent(store) => {
                let unread = || SyncError::new(Code::Source, "the agent is not reading this Sync's source now");
                let row = store.row(owner).ok_or_else(unread)?;
                Ok((row.context().ok_or_else(unread)?, row.polled_since().unwrap_or(now)))
            }
            Self::Ledgers(ledgers) => Ok((Arc::new(ledgers.context(owner).await?), now)),
        }
    }

    /// The Sync has been steered, so what was read of it is outdated.
    pub fn note_action(&self, owner: &Owner) {
        if let Self::Ledgers(ledgers) = self {
            ledgers.forget(owner);
        }
    }

    pub fn config_error(&self) -> Option<String> {
        if let Self::Agent(store) = self { store.config_error() } else { None }
    }
}

fn reading(row: &SyncState, stored: Option<Stored>) -> Reading {
    let ledger = stored.map(|stored| stored.ledger);
    Reading { status: row.status(ledger.as_deref()), ledger }
}

/// The same for a Sync that does not exist and for one that the user may not see.
pub fn absent(owner: &Owner) -> SyncError {
    SyncError::new(Code::NotFound, format!("there is no {} {owner} here that you may see", owner.kind_name()))
}
