//! Reading a ledger, whole or not at all.

use super::format::{self, Head, Rows, Unreadable};
use super::{
    DATA_KEY, ENTRIES_LABEL, LEDGER_LABEL, OWNER_ANNOTATION, PART_LABEL, ROOTS, ROSTER, Store, Stored, Version,
};
use crate::cluster::objects::keys_of;
use crate::cluster::{Cluster, Query, Wish};
use crate::model::ledger::{Ledger, LedgerRoot};
use crate::model::owner::OwnerKind;
use crate::model::{ApiError, ApiErrorKind, ApiResource, Code, Live, Meta, Owner, Partial, SyncError, View, limits};
use futures::future::{Either, select, try_join_all};
use futures::stream::{self, StreamExt as _, TryStreamExt as _};
use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

/// Up to this many pieces are fetched one by one, which spares the server a scan of the namespace.
const FEW_PIECES: usize = 8;

/// The stored bytes of Secrets, by name.
type Contents = HashMap<String, Vec<u8>>;

/// The owners that have a ledger in `namespace`, or anywhere if that is empty.
pub async fn list_owners(cluster: &Cluster, namespace: &str) -> Result<Vec<Owner>, SyncError> {
    list(cluster, Query::labelled(namespace, ROOTS), "").await
}

/// The same for those that have a roster of children.
pub async fn list_parents(cluster: &Cluster, namespace: &str) -> Result<Vec<Owner>, SyncError> {
    list(cluster, Query::labelled(namespace, format!("{PART_LABEL}=roster")), ROSTER).await
}

/// `suffix` follows the owner's record name in the name of each Secret.
async fn list(cluster: &Cluster, query: Query, suffix: &str) -> Result<Vec<Owner>, SyncError> {
    let roots = cluster.list::<Partial>(&ApiResource::secrets(), &query).await;
    let roots = roots.map_err(|refusal| refusal.problem("cannot list the ledgers"))?;
    let mut owners: Vec<_> = roots.iter().filter_map(|root| owner_of(&root.metadata, suffix)).collect();
    owners.sort();
    Ok(owners)
}

fn owner_of(root: &Meta, suffix: &str) -> Option<Owner> {
    let (kind, name) = root.annotation(OWNER_ANNOTATION)?.split_once('/')?;
    let kind = if kind == "Sync" { OwnerKind::Sync } else { OwnerKind::ManagedResource };
    let owner = Owner { kind, namespace: root.namespace.clone(), name: name.into() };
    (owner.record_name() + suffix == root.name).then_some(owner)
}

impl Store {
    /// Reads the ledger, or returns an empty one. The entries of `known` are reused if they are still current.
    pub async fn load(&self, known: Option<&Stored>) -> Result<Stored, SyncError> {
        self.load_from(self.head().await?, known, Contents::new()).await
    }

    /// Like `load`, but may wait a moment, to read the root in one list with those of other owners.
    pub async fn load_with_others(&self, known: Option<&Stored>) -> Result<Stored, SyncError> {
        let listed = self.list_with_others::<Live>(ROOTS, 1).await;
        // A list makes the server look at every Secret of the namespace, which many passes would have it do as often.
        if listed.is_none() && !known.is_some_and(Stored::exists) && !self.cluster.has_many_passes() {
            return self.load_at_once().await;
        }
        self.load_from(self.head_among(listed).await?, known, Contents::new()).await
    }

    /// Asks for the pieces beside the root, which saves a round trip. A piece never changes, so the server's cache will do.
    async fn load_at_once(&self) -> Result<Stored, SyncError> {
        let selector = format!("{LEDGER_LABEL}={},{ENTRIES_LABEL}", self.owner.label());
        let query = Query { cached: true, ..Query::labelled(&self.owner.namespace, selector) };
        let (head, listed) = match select(pin!(self.head()), pin!(self.list_contents(&query))).await {
            Either::Left((Ok(Some(head)), listing)) if !head.0.pieces.is_empty() => (Some(head), listing.await),
            Either::Left((head, _)) => (head?, Ok(Contents::new())),
            Either::Right((listed, head)) => (head.await?, listed),
        };
        // What the list lacks is asked for by name.
        self.load_from(head, None, listed.unwrap_or_default()).await
    }

    /// The same for `root`.
    pub async fn root_with_others(&self) -> Result<Option<LedgerRoot>, SyncError> {
        Ok(self.head_among(self.list_with_others(ROOTS, 1).await).await?.map(|(head, _)| head.root))
    }

    /// A root that is not listed may only have lost its label, so it is then asked for by name.
    async fn head_among(
        &self,
        listed: Option<Result<Vec<Live>, ApiError>>,
    ) -> Result<Option<(Head, Version)>, SyncError> {
        let listed = listed.transpose().map_err(|refusal| self.cannot_read(&refusal))?.unwrap_or_default();
        match listed.iter().find(|root| root.metadata.name == self.owner.record_name()) {
            Some(root) => self.decode(root).map(Some),
            None => self.head().await,
        }
    }

    /// The owner's Secrets that `among` selects. See `Cluster::list_with_others`.
    pub(super) async fn list_with_others<T: View>(
        &self,
        among: &'static str,
        expected: usize,
    ) -> Option<Result<Vec<T>, ApiError>> {
        let resource = &ApiResource::secrets();
        let namespace = &self.owner.namespace;
        let wish = Wish {
            resource,
            label: (LEDGER_LABEL, self.owner.label()),
            among,
            namespace,
            is_private: true,
            cached: false,
            expected,
        };
        self.cluster.list_with_others(wish).await
    }

    /// `listed` are pieces that have been read already.
    async fn load_from(
        &self,
        mut head: Option<(Head, Version)>,
        known: Option<&Stored>,
        mut listed: Contents,
    ) -> Result<Stored, SyncError> {
        let mut incomplete = None;
        while let Some((read, version)) = head {
            let amended = read.amended();
            let Head { token, root, entries, pieces, .. } = read;
            let known = known.filter(|known| known.token == token).map(|known| &known.ledger);
            let ledger = match known {
                Some(ledger) if ledger.root == root => ledger.clone(),
                Some(ledger) => Arc::new(Ledger { root, entries: ledger.entries.clone() }),
                None => match self.read_pieces(&pieces, std::mem::take(&mut listed)).await? {
                    // Of two rows for one object the later counts, and that is the amendment.
                    Some(rows) => Arc::new(Ledger { root, entries: rows.into_iter().chain(entries).collect() }),
                    // A writer may have replaced the piece since the root was read.
                    None if incomplete.replace(token.clone()) != Some(token) => {
                        head = self.head().await?;
                        continue;
                    }
                    None => return Err(self.unreadable(&Unreadable::Damaged)),
                },
            };
            return Ok(Stored { ledger, version: Some(version), token, pieces, amended });
        }
        Ok(self.nothing())
    }

    /// Reads only the root, without the pieces.
    pub async fn root(&self) -> Result<Option<LedgerRoot>, SyncError> {
        Ok(self.head().await?.map(|(head, _)| head.root))
    }

    pub(super) async fn head(&self) -> Result<Option<(Head, Version)>, SyncError> {
        self.secret(&self.owner.record_name()).await?.map(|root| self.decode(&root)).transpose()
    }

    fn decode(&self, root: &Live) -> Result<(Head, Version), SyncError> {
        let head = format::decode_head(&content(root)).map_err(|why| self.unreadable(&why))?;
        if head.root.owner != self.owner {
            return Err(self.unreadable(&Unreadable::Damaged));
        }
        Ok((head, Version::of(&root.metadata)))
    }

    /// Returns `None` if a piece is missing.
    async fn read_pieces(&self, names: &[String], mut listed: Contents) -> Result<Option<Rows>, SyncError> {
        if names.iter().filter(|name| !listed.contains_key(*name)).count() > FEW_PIECES {
            match self.list_contents(&Query::labelled(&self.owner.namespace, self.pieces_selector())).await {
                Err(refusal) if refusal.why == ApiErrorKind::Forbidden => {}
                pieces => listed = pieces.map_err(|refusal| self.cannot_read(&refusal))?,
            }
        }
        let reads: Vec<_> = names.iter().map(|name| self.read_piece(name, listed.remove(name))).collect();
        let mut pieces = stream::iter(reads).buffer_unordered(FEW_PIECES);
        let mut entries = Rows::new();
        while let Some(piece) = pieces.try_next().await? {
            let Some(rows) = piece else { return Ok(None) };
            entries.extend(rows);
            // Desired objects and prune candidates may each reach the limit.
            if entries.len() > 2 * limits::OBJECTS {
                return Err(self.unreadable(&Unreadable::Damaged));
            }
        }
        Ok(Some(entries))
    }

    async fn list_contents(&self, query: &Query) -> Result<Contents, ApiError> {
        let keep = |secret: Live| Some((secret.metadata.name.clone(), content(&secret)));
        Ok(self.cluster.list_as(&ApiResource::secrets(), query, keep).await?.0.into_iter().collect())
    }

    async fn read_piece(&self, name: &str, listed: Option<Vec<u8>>) -> Result<Option<Rows>, SyncError> {
        if !name.starts_with(&self.owner.record_name()) {
            return Err(self.unreadable(&Unreadable::Damaged));
        }
        let stored = match listed {
            Some(stored) => Some(stored),
            None => self.secret(name).await?.as_ref().map(content),
        };
        stored.map(|stored| format::decode_piece(&stored).map_err(|why| self.unreadable(&why))).transpose()
    }

    /// The metadata of those Secrets that exist.
    pub(super) async fn find_by_name(&self, names: &[String]) -> Result<Vec<Partial>, ApiError> {
        let secrets = ApiResource::secrets();
        let reads = names.iter().map(|name| self.cluster.get(&secrets, &self.owner.namespace, name));
        Ok(try_join_all(reads).await?.into_iter().flatten().collect())
    }

    pub(super) async fn secret(&self, name: &str) -> Result<Option<Live>, SyncError> {
        let secret = self.cluster.get(&ApiResource::secrets(), &self.owner.namespace, name).await;
        secret.map_err(|refusal| self.cannot_read(&refusal))
    }

    fn cannot_read(&self, refusal: &ApiError) -> SyncError {
        refusal.problem(format_args!("cannot read the ledger of {}", self.owner))
    }

    fn unreadable(&self, why: &Unreadable) -> SyncError {
        let owner = &self.owner;
        let format = format::FORMAT;
        let message = match why {
            Unreadable::Newer(newer) => format!(
                "the ledger of {owner} has format {newer}, and this release reads up to {format}; \
                 upgrade espalier here to the release that wrote it"
            ),
            Unreadable::Damaged => format!(
                "the ledger of {owner} is damaged, so nothing was changed; restore its Secrets from a backup, or run \
                 `kubectl -n {} delete secret -l {LEDGER_LABEL}={}` and the next pass rebuilds it from the source, \
                 deleting nothing",
                owner.namespace,
                owner.label(),
            ),
        };
        SyncError::new(Code::Ledger, message)
    }
}

pub(super) fn content(secret: &Live) -> Vec<u8> {
    keys_of(&ApiResource::secrets(), &secret.value()).get(DATA_KEY).unwrap_or_default().to_vec()
}
