//! Answers that hold for a while, so that a page which is open costs little.

use crate::cluster::locked;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::OnceCell;

/// How often the answers that have expired are dropped.
const SWEEP: Duration = Duration::from_secs(5);

/// A value, and when it expires. It is empty while someone is asking.
type Cell<V> = Arc<OnceCell<(V, Instant)>>;

pub struct Expiring<K, V>(Mutex<(HashMap<K, Cell<V>>, Instant)>);

impl<K, V> Default for Expiring<K, V> {
    fn default() -> Self {
        Self(Mutex::new((HashMap::new(), Instant::now())))
    }
}

impl<K: Hash + Eq, V: Clone> Expiring<K, V> {
    /// `ask` gives the value and for how long it holds. Callers with one key share one call. No error is kept.
    pub async fn get<E>(&self, key: K, ask: impl Future<Output = Result<(V, Duration), E>>) -> Result<V, E> {
        let cell = self.cell(key, Instant::now());
        let ask = || async { ask.await.map(|(value, life)| (value, Instant::now() + life)) };
        Ok(cell.get_or_try_init(ask).await?.0.clone())
    }

    pub fn forget(&self, key: &K) {
        locked(&self.0).0.remove(key);
    }

    pub fn sweep(&self) {
        locked(&self.0).0.retain(|_, cell| holds(cell, Instant::now()));
    }

    fn cell(&self, key: K, now: Instant) -> Cell<V> {
        let (cells, swept) = &mut *locked(&self.0);
        if now.saturating_duration_since(*swept) > SWEEP {
            *swept = now;
            cells.retain(|_, cell| holds(cell, now));
        }
        let cell = cells.entry(key).or_default();
        if !holds(cell, now) {
            *cell = Cell::default();
        }
        cell.clone()
    }
}

fn holds<V>(cell: &Cell<V>, now: Instant) -> bool {
    cell.get().map_or(Arc::strong_count(cell) > 1, |(_, expires)| now < *expires)
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::executor::block_on;

    #[test]
    fn an_answer_holds_for_its_life_and_an_error_not_at_all() {
        let answers = Expiring::default();
        let get = |key, answer: Result<u8, ()>, life| block_on(answers.get(key, async { answer.map(|it| (it, life)) }));
        let long = Duration::from_secs(3600);
        let none = Duration::ZERO;
        assert_eq!([get("a", Err(()), long), get("a", Ok(1), long), get("a", Ok(2), long)], [Err(()), Ok(1), Ok(1)]);
        assert_eq!([get("b", Ok(3), none), get("b", Ok(4), none)], [Ok(3), Ok(4)]);
        answers.cell("c", Instant::now() + 2 * SWEEP);
        assert!(locked(&answers.0).0.contains_key("a") && !locked(&answers.0).0.contains_key("b"));
    }
}
