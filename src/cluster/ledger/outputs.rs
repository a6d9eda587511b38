//! Keeping what a chart was rendered to, in pieces that the root names.

use super::{PIECES, Part, Store, Stored, format};
use crate::model::chart::{ChartRelease, Output};
use crate::model::ledger::LedgerRoot;
use crate::model::{ApiErrorKind, Partial, SyncError};
use futures::future::try_join_all;

/// A Secret holds 1 MiB.
const PIECE_BYTES: usize = 768 << 10;

impl Store {
    /// Writes the output and returns its pieces' names. The next record after `base` must list them to keep them.
    pub async fn write_output(&self, base: &Stored, output: &Output) -> Result<Vec<String>, SyncError> {
        let stored = super::write::encoded(output)?;
        let record = format!("{}.{:016x}", base.ledger.root.serial.saturating_add(1), fastrand::u64(..));
        let mut names = Vec::new();
        for (place, piece) in stored.chunks(PIECE_BYTES).enumerate() {
            let name = format!("{}.{record}.chart-{place}", self.owner.record_name());
            match self.put(&name, Part::Output, piece, None).await {
                Err(refusal) if refusal.why != ApiErrorKind::AlreadyExists => return Err(self.cannot_write(&refusal)),
                _ => names.push(name),
            }
        }
        Ok(names)
    }

    /// Whether every piece of the outputs that `root` names is known to exist.
    pub async fn has_outputs(&self, root: &LedgerRoot) -> bool {
        let releases = root.charts.iter().flat_map(|record| record.releases());
        let names: Vec<_> = releases.flat_map(|release| release.pieces.clone()).collect();
        if names.is_empty() {
            return true;
        }
        let found = match self.list_with_others::<Partial>(PIECES, names.len()).await {
            Some(listed) => listed,
            None => self.find_by_name(&names).await,
        };
        found.is_ok_and(|found| names.iter().all(|name| found.iter().any(|piece| piece.metadata.name == *name)))
    }

    /// Returns `None` if a piece is missing or damaged.
    pub async fn read_output(&self, release: &ChartRelease) -> Result<Option<Output>, SyncError> {
        let own = release.pieces.iter().filter(|name| name.starts_with(&self.owner.record_name()));
        let pieces = try_join_all(own.map(|name| self.secret(name))).await?;
        let stored: Vec<u8> = pieces.iter().flatten().flat_map(super::read::content).collect();
        Ok(format::decode_output(&stored).ok().filter(|output| output.digest() == release.output))
    }
}
