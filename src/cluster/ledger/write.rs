//! Writing a ledger by compare-and-swap on its root.

use super::format::{self, FORMAT, Head, Rows};
use super::{
    DATA_KEY, ENTRIES_LABEL, LEDGER_LABEL, OWNER_ANNOTATION, PART_LABEL, Part, RETIRING_ANNOTATION, Store, Stored,
    Version,
};
use crate::cluster::lease::create_namespace;
use crate::cluster::{Precondition, Query, Write};
use crate::model::ledger::{Entries, Ledger, LedgerRoot};
use crate::model::{ApiError, ApiErrorKind, ApiResource, Code, Meta, Partial, SyncError};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures::stream::{self, StreamExt as _, TryStreamExt as _};
use serde::Serialize;
use serde_json::json;
use std::sync::Arc;

const PIECES_AT_ONCE: usize = 8;
/// Each lost race means that another writer got through.
pub(super) const MAX_CONFLICT_RETRIES: usize = 20;

impl Store {
    /// Records `ledger` in place of `base`, with the next serial and the newest controls.
    /// Fails as `Superseded` if another pass has recorded since `base`.
    pub async fn save(&self, base: &Stored, mut ledger: Ledger) -> Result<Stored, SyncError> {
        ledger.root.serial = base.ledger.root.serial.saturating_add(1);
        ledger.root.controls = base.ledger.root.controls.clone();
        if base.exists() && base.pieces.is_empty() && format::piece_count(format::weight(&ledger.entries), 0) > 0 {
            self.mark_unfinished(base.ledger.root.serial).await?;
        }
        let token = format!("{:016x}", fastrand::u64(..));
        let (pieces, entries) =
            self.store_entries(base, &ledger.entries, &format!("{}.{token}", ledger.root.serial)).await?;
        let mut head = Head { format: FORMAT, token, root: ledger.root, entries, pieces };
        let mut expected = base.version.clone();
        for _ in 0..MAX_CONFLICT_RETRIES {
            let version = match self.swap(&head, expected.as_ref()).await? {
                Some(version) => version,
                None => match self.head().await? {
                    Some((current, version)) if current.token == head.token => {
                        head.root.controls = current.root.controls;
                        version
                    }
                    Some((current, version)) if current.token == base.token => {
                        head.root.controls = current.root.controls;
                        expected = Some(version);
                        continue;
                    }
                    _ => break,
                },
            };
            let amended = head.amended();
            let Head { root, token, pieces, .. } = head;
            let ledger = Arc::new(Ledger { root, entries: ledger.entries });
            return Ok(Stored { ledger, version: Some(version), token, pieces, amended });
        }
        Err(self.superseded())
    }

    /// Changes the controls, without the Lease. `edit` may be called again, also on its own result.
    pub async fn edit<T>(&self, mut edit: impl FnMut(&mut LedgerRoot) -> Result<T, SyncError>) -> Result<T, SyncError> {
        for _ in 0..MAX_CONFLICT_RETRIES {
            let (mut head, version) = self.head().await?.ok_or_else(|| self.absent())?;
            let before = head.root.clone();
            let result = edit(&mut head.root)?;
            if head.root == before || self.swap(&head, Some(&version)).await?.is_some() {
                return Ok(result);
            }
        }
        Err(self.superseded())
    }

    /// Deletes the pieces that `current` has `replaced`, and those that a killed pass left.
    pub async fn sweep(&self, current: &Stored, replaced: &[String]) -> Result<(), SyncError> {
        let prefix = format!("{}.", self.owner.record_name());
        // A later serial is a successor's, which may be about to commit it.
        let is_stale = |name: &String| {
            let serial = name.strip_prefix(&prefix).and_then(|rest| rest.split('.').next()?.parse::<u64>().ok());
            serial.is_some_and(|serial| serial <= current.ledger.root.serial)
                && !current.all_pieces().any(|piece| piece == name)
        };
        // What a killed pass has left is old enough to be in the server's cache, which spares it a scan of the namespace.
        self.delete_pieces(replaced, replaced.is_empty(), is_stale).await
    }

    /// Removes a ledger that has no entries left, with the pieces that it has `replaced`.
    pub async fn remove(&self, current: &Stored, replaced: &[String]) -> Result<(), SyncError> {
        let pieces: Vec<_> = current.all_pieces().chain(replaced).cloned().collect();
        // The root goes last and names no piece by then, so a kill leaves a readable ledger or none.
        let root = LedgerRoot { charts: Vec::new(), ..current.ledger.root.clone() };
        let current = match current.has_pieces() {
            true => self.save(current, Ledger { root, entries: Entries::new() }).await?,
            false => current.clone(),
        };
        self.delete_pieces(&pieces, false, |_| true).await?;
        for _ in 0..MAX_CONFLICT_RETRIES {
            let Some((head, Version { uid, resource_version })) = self.head().await? else { return Ok(()) };
            if head.token != current.token {
                break;
            }
            let root = Meta { name: self.owner.record_name(), uid, resource_version, ..Meta::default() };
            match self.delete(&root).await {
                Err(refusal) if refusal.why == ApiErrorKind::Conflict => {}
                deleted => return deleted.map_err(|refusal| self.cannot_write(&refusal)),
            }
        }
        Err(self.superseded())
    }

    pub fn absent(&self) -> SyncError {
        let name = &self.owner.name;
        let namespace = &self.owner.namespace;
        let message = format!("there is no Sync {name:?} in namespace {namespace:?}; `espalier status -A` lists them");
        SyncError::new(Code::NotFound, message)
    }

    /// Called before the first pieces are written, so that after a crash the next pass looks for leftover ones.
    async fn mark_unfinished(&self, serial: u64) -> Result<(), SyncError> {
        let mark = move |root: &mut LedgerRoot| -> Result<(), SyncError> {
            if root.serial == serial
                && let Some(attempt) = &mut root.attempt
            {
                attempt.outcome = None;
            }
            Ok(())
        };
        self.edit(mark).await
    }

    /// Returns the pieces that the root is to name, and the rows that it is to hold itself.
    async fn store_entries(
        &self,
        base: &Stored,
        entries: &Entries,
        record: &str,
    ) -> Result<(Vec<String>, Rows), SyncError> {
        if !base.pieces.is_empty()
            && let Some(amendments) = format::amendments(&base.ledger.entries, &base.amended, entries)
        {
            return Ok((base.pieces.clone(), amendments));
        }
        let pieces = self.write_pieces(base, entries, record).await?;
        let rows = if pieces.is_empty() { Vec::from_iter((**entries).clone()) } else { Vec::new() };
        Ok((pieces, rows))
    }

    async fn write_pieces(&self, base: &Stored, entries: &Entries, record: &str) -> Result<Vec<String>, SyncError> {
        let count = format::piece_count(format::weight(entries), base.pieces.len());
        let before = format::split(&base.ledger.entries, if count == base.pieces.len() { count } else { 0 });
        let writes: Vec<_> = (format::split(entries, count).into_iter().enumerate())
            .map(|(place, rows)| {
                let is_amended = || base.amended.iter().any(|id| format::place(id, count) == place);
                let standing = base.pieces.get(place).filter(|_| before.get(place) == Some(&rows) && !is_amended());
                async move {
                    if let Some(name) = standing {
                        return Ok(name.clone());
                    }
                    let name = format!("{}.{record}.{place}", self.owner.record_name());
                    match self.put(&name, Part::Entries, &encoded(&rows)?, None).await {
                        // The name is this record's alone, so it can only be a retry that finds it there.
                        Err(refusal) if refusal.why != ApiErrorKind::AlreadyExists => Err(self.cannot_write(&refusal)),
                        _ => Ok(name),
                    }
                }
            })
            .collect();
        stream::iter(writes).buffered(PIECES_AT_ONCE).try_collect().await
    }

    /// Replaces the root. Returns `None` if its version is not `expected`.
    async fn swap(&self, head: &Head, expected: Option<&Version>) -> Result<Option<Version>, SyncError> {
        let name = self.owner.record_name();
        let stored = encoded(head)?;
        let put = || self.put(&name, Part::Root { is_retiring: head.root.controls.retiring }, &stored, expected);
        let mut written = put().await;
        // A first pass that fails or waits has taken no Lease, which would have created the namespace.
        if expected.is_none() && written.as_ref().is_err_and(|refusal| refusal.why == ApiErrorKind::MissingNamespace) {
            create_namespace(&self.cluster, &self.owner).await.map_err(|refusal| self.cannot_write(&refusal))?;
            written = put().await;
        }
        match written {
            Ok(root) => Ok(Some(Version::of(&root))),
            Err(refusal)
                if matches!(
                    refusal.why,
                    ApiErrorKind::Conflict | ApiErrorKind::AlreadyExists | ApiErrorKind::NotFound
                ) =>
            {
                Ok(None)
            }
            Err(refusal) => Err(self.cannot_write(&refusal)),
        }
    }

    pub(super) async fn put(
        &self,
        name: &str,
        part: Part,
        stored: &[u8],
        replaces: Option<&Version>,
    ) -> Result<Meta, ApiError> {
        let label = match part {
            Part::Root { .. } => "root",
            Part::Entries | Part::Output => "piece",
            Part::Roster => "roster",
        };
        let mut secret = json!({
            "apiVersion": "v1", "kind": "Secret", "type": "espalier.dev/ledger", "immutable": label == "piece",
            "metadata": {
                "name": name,
                "resourceVersion": replaces.map(|version| &version.resource_version),
                "labels": {LEDGER_LABEL: self.owner.label(), PART_LABEL: label},
                "annotations": {OWNER_ANNOTATION: format!("{}/{}", self.owner.kind_name(), self.owner.name)},
            },
            "data": {DATA_KEY: BASE64_STANDARD.encode(stored)},
        });
        match part {
            Part::Root { is_retiring: true } => secret["metadata"]["annotations"][RETIRING_ANNOTATION] = "true".into(),
            Part::Entries => secret["metadata"]["labels"][ENTRIES_LABEL] = "true".into(),
            _ => {}
        }
        if replaces.is_some() {
            // This clears the list. Nobody applies a ledger, so the server need not work out who set which field.
            secret["metadata"]["managedFields"] = json!([{}]);
        }
        let write = if replaces.is_some() { Write::Replace(&secret) } else { Write::Create(&secret) };
        Ok(self
            .cluster
            .write::<Partial>(&ApiResource::secrets(), &self.owner.namespace, name, write)
            .await?
            .object
            .metadata)
    }

    /// An account that may not list Secrets finds only the `known` pieces.
    async fn delete_pieces(
        &self,
        known: &[String],
        cached: bool,
        is_due: impl Fn(&String) -> bool,
    ) -> Result<(), SyncError> {
        let query = Query { cached, ..Query::labelled(&self.owner.namespace, self.pieces_selector()) };
        let pieces = match self.cluster.list::<Partial>(&ApiResource::secrets(), &query).await {
            Err(refusal) if refusal.why == ApiErrorKind::Forbidden => self.find_by_name(known).await,
            listed => listed,
        };
        let pieces = pieces.map_err(|refusal| self.cannot_write(&refusal))?;
        // A root that was edited may name any Secret.
        let label = self.owner.label();
        let is_ours = |it: &&Meta| it.label(LEDGER_LABEL) == Some(&label) && it.label(PART_LABEL) == Some("piece");
        let due = pieces.iter().map(|piece| &piece.metadata).filter(is_ours).filter(|piece| is_due(&piece.name));
        let deletions: Vec<_> = due.map(|piece| self.delete(piece)).collect();
        let deleted = stream::iter(deletions).buffer_unordered(PIECES_AT_ONCE).try_collect().await;
        deleted.map_err(|refusal| self.cannot_write(&refusal))
    }

    pub(super) async fn delete(&self, secret: &Meta) -> Result<(), ApiError> {
        let read = Precondition { uid: &secret.uid, resource_version: &secret.resource_version };
        self.cluster
            .delete(&ApiResource::secrets(), &self.owner.namespace, &secret.name, read, "Background")
            .await
            .map(drop)
    }

    pub(super) fn cannot_write(&self, refusal: &ApiError) -> SyncError {
        refusal.problem(format_args!("cannot write the ledger of {}", self.owner))
    }

    pub(super) fn superseded(&self) -> SyncError {
        SyncError::new(Code::Superseded, format!("another agent wrote the ledger of {} first; run again", self.owner))
    }
}

pub(super) fn encoded(content: &impl Serialize) -> Result<Vec<u8>, SyncError> {
    format::encode(content).map_err(|error| SyncError::new(Code::Ledger, format!("cannot encode the ledger: {error}")))
}
