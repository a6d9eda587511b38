//! Lets those who ask the same thing at once share one answer, which is never older than their question.

use crate::cluster::locked;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

/// An answer, and when its read began.
type Slot<V> = tokio::sync::Mutex<Option<(Instant, V)>>;

pub struct SharedReads<K, V>(Mutex<HashMap<K, Weak<Slot<V>>>>);

impl<K, V> Default for SharedReads<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> SharedReads<K, V> {
    pub async fn read(&self, key: K, read: impl Future<Output = V>) -> V {
        let asked = Instant::now();
        let slot = self.slot(key);
        let mut last = slot.lock().await;
        match &*last {
            Some((began, answer)) if asked < *began => answer.clone(),
            _ => last.insert((Instant::now(), read.await)).1.clone(),
        }
    }

    fn slot(&self, key: K) -> Arc<Slot<V>> {
        let mut slots = locked(&self.0);
        slots.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let slot = Arc::default();
            slots.retain(|_, slot| slot.strong_count() > 0);
            slots.insert(key, Arc::downgrade(&slot));
            slot
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicUsize, Ordering};

    #[tokio::test]
    async fn those_who_ask_during_a_read_share_the_next() {
        let reads = SharedReads::default();
        let count = AtomicUsize::new(0);
        let ask = || {
            reads.read("key", async {
                tokio::time::sleep(std::time::Duration::from_millis(1)).await;
                count.fetch_add(1, Ordering::SeqCst)
            })
        };
        assert_eq!(futures::future::join_all([ask(), ask(), ask()]).await, [0, 1, 1]);
        assert_eq!(ask().await, 2);
    }
}
