//! A Sync that a command finds by name, through its ledger.

use super::named::Named;
use super::terminal::{print, print_json};
use super::{Context, Exit, Failure, Format, logging};
use crate::cluster::Cluster;
use crate::cluster::ledger::{Store, list_owners};
use crate::engine;
use crate::model::error::first_few;
use crate::model::ledger::LedgerRoot;
use crate::model::{ApiResource, Code, Owner, Partial, Report, SyncError};

pub struct Recorded {
    pub cluster: Cluster,
    pub owner: Owner,
    pub store: Store,
}

impl Recorded {
    /// The name may be short for a child's.
    pub async fn open(named: Named, context: &Context) -> Result<Self, SyncError> {
        let (cluster, namespace) = context.connect().await?;
        let owner = find(&cluster, &namespace, &named).await?;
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

/// If nothing fits, returns the owner as it was typed, so that reading its ledger says what is wrong.
async fn find(cluster: &Cluster, namespace: &str, named: &Named) -> Result<Owner, SyncError> {
    let typed = Owner { kind: named.kind, namespace: namespace.into(), name: named.name.clone() };
    if let Some(exact) = named.exact(namespace) {
        let ledger = cluster.get::<Partial>(&ApiResource::secrets(), namespace, &exact.record_name()).await;
        match ledger {
            Ok(None) => {}
            Err(refusal) if refusal.is_transient() => {
                return Err(refusal.problem(format_args!("cannot read the ledger of {exact}")));
            }
            _ => return Ok(exact),
        }
    }
    let mut owners = list_owners(cluster, namespace).await.unwrap_or_default();
    owners.retain(|owner| named.is_short_for(owner));
    match &owners[..] {
        [] if named.exact(namespace).is_some() => Ok(typed),
        [] => Err(SyncError::new(
            Code::NotFound,
            format!(
                "namespace {namespace} has no child of that kind called {}; `espalier status -A` lists the Syncs",
                named.name
            ),
        )),
        [owner] => Ok(owner.clone()),
        _ => {
            let names = first_few(owners.iter().map(|owner| &owner.name), 10);
            Err(super::errors::usage(format!("{} may be any of {names}; give more of its name", named.name)))
        }
    }
}
