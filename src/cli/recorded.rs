//! A Sync that a command finds by name, through its ledger.

use super::named::Named;
use super::terminal::{print, print_json};
use super::{Context, Exit, Failure, Format, logging};
use crate::cluster::Cluster;
use crate::cluster::ledger::Store;
use crate::engine;
use crate::model::ledger::LedgerRoot;
use crate::model::{Owner, Report, SyncError};

pub struct Recorded {
    pub cluster: Cluster,
    pub owner: Owner,
    pub store: Store,
}

impl Recorded {
    /// Sends no request yet.
    pub async fn open(named: Named, context: &Context) -> Result<Self, SyncError> {
        let (cluster, namespace) = context.connect().await?;
        let owner = Owner { kind: named.kind, namespace, name: named.name };
        Ok(Self { store: Store::new(&cluster, &owner), cluster, owner })
    }

    pub async fn root(&self) -> Result<LedgerRoot, SyncError> {
        self.store.root().await?.ok_or_else(|| self.store.absent())
    }

    pub async fn user(&self, context: &Context) -> String {
        engine::user_name(&self.cluster, &context.resolver().agent()).await
    }

    /// Ends a command that has edited the controls: with `sentence`, or with the Sync's report as JSON.
    pub async fn confirm(&self, sentence: &str, context: &Context) -> Result<Exit, Failure> {
        let line = format!("{}: {sentence}", self.owner.name);
        if context.output == Format::Json {
            logging::note(line);
            print_json(&Report { syncs: vec![engine::status(&self.cluster, &self.owner, false).await?.0] })?;
        } else {
            print(&(super::terminal::safe(line) + "\n"))?;
        }
        Ok(Exit::Succeeded)
    }
}
