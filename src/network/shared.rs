//! What the Syncs of a process share, so that they ask a server once.

use super::deadline::Deadline;
use super::failure::Failure;
use crate::model::Digest;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Shared values by key. Entries unused for an hour are dropped, as after a rotation of credentials.
pub struct SharedMap<T>(Arc<Mutex<HashMap<Digest, Entry<T>>>>);

type Entry<T> = (Instant, Arc<T>);

impl<T> SharedMap<T> {
    pub fn get(&self, key: Digest, create: impl FnOnce() -> T) -> Arc<T> {
        let mut entries = locked(&self.0);
        if !entries.contains_key(&key) {
            entries.retain(|_, (used, value)| used.elapsed() < Duration::from_hours(1) || Arc::strong_count(value) > 1);
        }
        let (used, value) = entries.entry(key).or_insert_with(|| (Instant::now(), Arc::new(create())));
        *used = Instant::now();
        value.clone()
    }
}

impl<T> Default for SharedMap<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for SharedMap<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The last answer to one question, and when it was asked.
pub struct Memo<T>(Mutex<Option<(Instant, Result<T, Failure>)>>);

impl<T: Clone> Memo<T> {
    /// Calls `ask` unless an answer was asked for at or after `since`. Callers queue, and reuse the first one's answer.
    pub fn get(
        &self,
        since: Instant,
        deadline: &Deadline,
        ask: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut last = deadline.lock(&self.0)?;
        if let Some((_, answer)) = last.as_ref().filter(|(asked, _)| *asked >= since) {
            return answer.clone();
        }
        let asked = Instant::now();
        let answer = ask();
        // A timeout is not kept, since another caller may have a later deadline.
        *last = (!deadline.is_spent()).then(|| (asked, answer.clone()));
        answer
    }
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

/// Locks `mutex` and ignores poisoning, which is safe because the guarded data can be looked up again.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
