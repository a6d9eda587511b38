//! A map of shared values that drops the unused ones.

use crate::model::Digest;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Shared values by key. Entries unused for an hour are dropped, as after a rotation of credentials.
pub struct Registry<T>(Arc<Mutex<HashMap<Digest, Entry<T>>>>);

pub type Entry<T> = (Instant, Arc<T>);

impl<T> Registry<T> {
    pub(super) fn get(&self, key: Digest, create: impl FnOnce() -> T) -> Arc<T> {
        let mut entries = locked(&self.0);
        if !entries.contains_key(&key) {
            entries.retain(|_, (used, value)| used.elapsed() < Duration::from_hours(1) || Arc::strong_count(value) > 1);
        }
        let (used, value) = entries.entry(key).or_insert_with(|| (Instant::now(), Arc::new(create())));
        *used = Instant::now();
        value.clone()
    }
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Registry<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Locks `mutex` and ignores poisoning, which is safe because the guarded data can be looked up again.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
