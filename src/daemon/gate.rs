//! Limits the passes that work at once, which bounds memory and load, without letting one that waits hold up others.

use crate::cluster::{Cluster, locked};
use crate::engine::Progress;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{timeout, timeout_at};

const WIDTH: usize = 8;
/// One push cues every Sync of a repository, and the one that it changed must not queue behind the rest.
const EXPRESS_WIDTH: usize = 24;
/// A pass that has shown no progress for this long may have stalled.
pub const STALL: Duration = Duration::from_secs(1);
/// After this long it has.
const STANDSTILL: Duration = Duration::from_secs(30);
const SLOW_SOURCE: Duration = Duration::from_millis(500);

/// A gate for each cluster, so that one which is down holds up no other.
#[derive(Default)]
pub struct Gates(Mutex<HashMap<usize, Weak<Gate>>>);

struct Gate {
    common: Arc<Semaphore>,
    /// Kept for passes that someone is waiting for, which so never queue behind a start or a storm of retries.
    express: Arc<Semaphore>,
    /// Where slow passes step aside. It is small: when all are slow the server is, and more passes would swamp it.
    siding: Arc<Semaphore>,
}

impl Gates {
    /// `pressing` resolves if someone is waiting for this pass.
    pub async fn enter(&self, cluster: &Cluster, pressing: impl Future<Output = ()>) -> Arc<Turn> {
        let gate = {
            let mut gates = locked(&self.0);
            gates.retain(|_, gate| gate.strong_count() > 0);
            let gate = gates.get(&cluster.connection()).and_then(Weak::upgrade).unwrap_or_else(Gate::new);
            gates.insert(cluster.connection(), Arc::downgrade(&gate));
            gate
        };
        gate.enter(pressing).await
    }
}

impl Gate {
    fn new() -> Arc<Self> {
        let [common, express, siding] = [WIDTH, EXPRESS_WIDTH, WIDTH].map(|width| Arc::new(Semaphore::new(width)));
        Arc::new(Self { common, express, siding })
    }

    async fn enter(self: Arc<Self>, pressing: impl Future<Output = ()>) -> Arc<Turn> {
        let express = async {
            pressing.await;
            self.express.clone().acquire_owned().await
        };
        let (lane, place) = tokio::select! {
            biased;
            place = express => (self.express.clone(), place),
            place = self.common.clone().acquire_owned() => (self.common.clone(), place),
        };
        let beat = watch::Sender::new(Beat { at: Instant::now(), is_waiting: false });
        Arc::new(Turn { gate: self, lane, place: watch::Sender::new(place.ok()), beat })
    }
}

/// One pass's place at the gate, and whether the pass is getting anywhere.
pub struct Turn {
    gate: Arc<Gate>,
    lane: Arc<Semaphore>,
    place: watch::Sender<Option<OwnedSemaphorePermit>>,
    beat: watch::Sender<Beat>,
}

#[derive(Clone, Copy)]
struct Beat {
    at: Instant,
    is_waiting: bool,
}

impl Turn {
    pub fn note(&self, progress: &Progress<'_>) {
        let is_waiting = matches!(progress, Progress::Waiting(_));
        self.beat.send_if_modified(|beat| {
            *beat = Beat { at: Instant::now(), is_waiting };
            is_waiting
        });
    }

    /// Resolves once the pass waits for health, or has shown no progress for `patience`.
    pub async fn idle(&self, patience: Duration) {
        let mut beats = self.beat.subscribe();
        loop {
            let Beat { at, is_waiting } = *beats.borrow_and_update();
            if is_waiting || at.elapsed() >= patience {
                return;
            }
            let _ = timeout_at((at + patience).into(), beats.changed()).await;
        }
    }

    /// Never returns. It gives up the place whenever the pass makes no use of it.
    pub async fn give_way(&self) {
        let mut place = self.place.subscribe();
        loop {
            let _ = place.wait_for(Option::is_some).await;
            let step_aside = async {
                self.idle(STALL).await;
                self.place.send_replace(self.gate.siding.clone().acquire_owned().await.ok());
                std::future::pending().await
            };
            tokio::select! {
                biased;
                _ = async { place.wait_for(Option::is_none).await.is_ok() } => {}
                () = self.idle(STANDSTILL) => self.leave(),
                () = step_aside => {}
            }
        }
    }

    pub fn leave(&self) {
        self.place.send_replace(None);
    }

    /// Waits for a slow source outside the gate, then queues again, for at most half the time that is left.
    pub async fn outside<T>(&self, asking: impl Future<Output = T>, deadline: Instant) -> T {
        let mut asking = std::pin::pin!(asking);
        if let Ok(answer) = timeout(SLOW_SOURCE, &mut asking).await {
            return answer;
        }
        self.leave();
        let answer = asking.await;
        let patience = deadline.saturating_duration_since(Instant::now()) / 2;
        if let Ok(place) = timeout(patience, self.lane.clone().acquire_owned()).await {
            self.beat.send_replace(Beat { at: Instant::now(), is_waiting: false });
            self.place.send_replace(place.ok());
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt as _;
    use futures::future::{join_all, pending, ready};

    async fn fill(gate: &Arc<Gate>) -> Vec<Arc<Turn>> {
        join_all((0..WIDTH).map(|_| gate.clone().enter(pending()))).await
    }

    fn has_room(gate: &Arc<Gate>) -> bool {
        gate.clone().enter(pending()).now_or_never().is_some()
    }

    #[tokio::test]
    async fn a_pressing_pass_does_not_queue_behind_routine_ones() {
        let gate = Gate::new();
        let _turns = fill(&gate).await;
        assert!(!has_room(&gate) && gate.clone().enter(ready(())).now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_pass_that_waits_for_health_gives_up_its_place_at_once() {
        let gate = Gate::new();
        let turns = fill(&gate).await;
        for (progress, leaves) in [(Progress::Writing { objects: 1 }, false), (Progress::Waiting(&[]), true)] {
            turns[0].note(&progress);
            turns[0].give_way().now_or_never();
            assert_eq!(has_room(&gate), leaves);
        }
    }

    #[tokio::test]
    async fn a_few_slow_passes_step_aside_but_a_slow_server_gets_no_more() {
        let (gate, mut running) = (Gate::new(), Vec::new());
        for has_siding in [true, false] {
            for turn in fill(&gate).await {
                turn.beat.send_modify(|beat| beat.at -= STALL);
                turn.give_way().now_or_never();
                running.push(turn);
            }
            assert_eq!(has_room(&gate), has_siding);
        }
    }

    #[tokio::test]
    async fn a_slow_source_is_awaited_outside_and_the_place_is_taken_again() {
        let gate = Gate::new();
        let turns = fill(&gate).await;
        let source = async { gate.clone().enter(pending()).await.leave() };
        turns[0].outside(source, Instant::now() + STANDSTILL).await;
        assert!(!has_room(&gate));
    }
}
