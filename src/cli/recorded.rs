//! A Sync that a command finds by name, through its ledger.

use super::Context;
use super::named::Named;
use crate::cluster::Cluster;
use crate::cluster::ledger::{Store, list_owners};
use crate::model::error::first_few;
use crate::model::{ApiResource, Owner, Partial, SyncError};
use crate::ops::fleet::{self, Listed};
use crate::resolve::SyncResolver;

#[derive(Clone)]
pub struct Recorded {
    pub cluster: Cluster,
    pub owner: Owner,
    pub store: Store,
}

impl Recorded {
    /// The name may be short for a child's, and a child's ledger may be on another cluster.
    pub async fn open(named: Named, context: &Context) -> Result<Self, SyncError> {
        let (cluster, namespace) = context.connect().await?;
        let owner = match find(&cluster, &namespace, &named).await? {
            Some(owner) => owner,
            None => {
                let resolver = context.resolver();
                let children = fleet::of_rosters(&cluster, &namespace, &resolver).await.unwrap_or_default();
                let is_named = |it: &&Listed| {
                    named.exact(&it.owner.namespace).as_ref() == Some(&it.owner) || named.is_short_for(&it.owner)
                };
                if let [child] = children.iter().filter(is_named).collect::<Vec<_>>()[..] {
                    return Self::at(child, &resolver).await;
                }
                // Reading its ledger says what is wrong.
                named.exact(&namespace).ok_or_else(|| named.no_such_child(&namespace))?
            }
        };
        Ok(Self::on(cluster, owner))
    }

    pub async fn at(listed: &Listed, resolver: &SyncResolver) -> Result<Self, SyncError> {
        Ok(Self::on(listed.cluster(resolver).await?, listed.owner.clone()))
    }

    pub fn on(cluster: Cluster, owner: Owner) -> Self {
        Self { store: Store::new(&cluster, &owner), cluster, owner }
    }
}

/// Looks among the ledgers of the namespace.
async fn find(cluster: &Cluster, namespace: &str, named: &Named) -> Result<Option<Owner>, SyncError> {
    if let Some(exact) = named.exact(namespace) {
        let ledger = cluster.get::<Partial>(&ApiResource::secrets(), namespace, &exact.record_name()).await;
        match ledger {
            Ok(None) => {}
            Err(refusal) if refusal.is_transient() => {
                return Err(refusal.problem(format_args!("cannot read the ledger of {exact}")));
            }
            _ => return Ok(Some(exact)),
        }
    }
    let mut owners = list_owners(cluster, namespace).await.unwrap_or_default();
    owners.retain(|owner| named.is_short_for(owner));
    match &owners[..] {
        [] | [_] => Ok(owners.pop()),
        _ => {
            let names = first_few(owners.iter().map(|owner| &owner.name), 10);
            Err(super::errors::usage(format!("{} may be any of {names}; give more of its name", named.name)))
        }
    }
}
