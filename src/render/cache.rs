//! Caches the rendered output of each input. It is kept only in memory, since it holds decrypted values.

use super::Part;
use super::plaintexts::Plaintexts;
use crate::model::Digest;
use crate::network::locked;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

/// One Sync's rendered parts, keyed by a digest of their inputs.
#[derive(Default)]
pub struct Cache {
    parts: Mutex<HashMap<Digest, CachedPart>>,
    pub(super) plaintexts: Plaintexts,
    /// Each source has a cache of its own, since a render evicts all that it has not used.
    others: Mutex<HashMap<usize, Arc<Cache>>>,
    keeps_all: bool,
}

struct CachedPart {
    part: Arc<Part>,
    used: bool,
}

impl Cache {
    /// A cache that evicts nothing, for a command that goes back and forth between revisions.
    pub fn keeping_all() -> Self {
        Self { keeps_all: true, ..Self::default() }
    }

    /// The cache of a source other than the Sync's first.
    pub(super) fn of_other(&self, place: usize) -> Arc<Self> {
        locked(&self.others)
            .entry(place)
            .or_insert_with(|| Arc::new(Self { keeps_all: self.keeps_all, ..Self::default() }))
            .clone()
    }

    pub(super) fn get_or_render<E>(
        &self,
        key: Digest,
        stands: impl FnOnce(&Part) -> bool,
        render: impl FnOnce() -> Result<Part, E>,
    ) -> Result<Arc<Part>, E> {
        if let Some(entry) = self.entries().get_mut(&key)
            && entry.part.expires.is_none_or(|expires| Instant::now() < expires)
            && stands(&entry.part)
        {
            entry.used = true;
            return Ok(entry.part.clone());
        }
        let part = Arc::new(render()?);
        self.entries().insert(key, CachedPart { part: part.clone(), used: true });
        Ok(part)
    }

    /// Evicts the entries that have not been used since the last call.
    pub(super) fn sweep(&self) {
        self.entries().retain(|_, entry| std::mem::take(&mut entry.used) || self.keeps_all);
    }

    pub fn clear(&self) {
        self.entries().clear();
        self.plaintexts.clear();
        locked(&self.others).clear();
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<Digest, CachedPart>> {
        locked(&self.parts)
    }
}
