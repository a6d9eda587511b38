//! Limits the passes that work at once, which bounds memory and load, without letting one that waits hold up others.

use crate::cluster::{Cluster, locked};
use crate::engine::Progress;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{timeout, timeout_at};

const WIDTH: usize = 8;
const MIN_WIDTH: usize = 2;
/// One push triggers every Sync of a repository, and the one that it changed must not queue behind the rest.
const PRIORITY_WIDTH: usize = 24;
/// The passes that may step aside at once. Each may keep its plan in memory meanwhile.
const ASIDE_WIDTH: usize = 128;
/// How long a pass with nothing to write lets the others work before it records.
const ASIDE_TIME: Duration = Duration::from_millis(150);
/// A pass that has shown no progress for this long may have stalled.
pub const STALL: Duration = Duration::from_secs(1);
/// A pass that has shown no progress for this long has stalled.
const STANDSTILL: Duration = Duration::from_secs(30);
const SLOW_SOURCE: Duration = Duration::from_millis(500);

/// Each cluster has its own lanes, so that a cluster which is down delays no other.
#[derive(Default)]
pub struct ConcurrencyLimiter(Mutex<HashMap<usize, Weak<Lanes>>>);

struct Lanes {
    common: Arc<Semaphore>,
    /// Kept for passes that someone is waiting for, so that they never queue behind a start or many retries.
    priority: Arc<Semaphore>,
    /// Slow passes move here. The lane is small: if every pass is slow then the server is, and more would swamp it.
    slow: Arc<Semaphore>,
    /// Passes that only have to record wait here, and hold up no one.
    stepping_aside: Arc<Semaphore>,
}

impl ConcurrencyLimiter {
    /// `is_urgent` resolves if someone is waiting for this pass.
    pub async fn acquire(&self, cluster: &Cluster, is_urgent: impl Future<Output = ()>) -> Arc<Slot> {
        let lanes = {
            let mut by_cluster = locked(&self.0);
            by_cluster.retain(|_, lanes| lanes.strong_count() > 0);
            // Every pass takes memory and connections, so the lanes narrow as more clusters are busy.
            let narrower = || Lanes::sharing(by_cluster.len() + 1);
            let lanes = by_cluster.get(&cluster.connection()).and_then(Weak::upgrade).unwrap_or_else(narrower);
            by_cluster.insert(cluster.connection(), Arc::downgrade(&lanes));
            lanes
        };
        lanes.acquire(is_urgent).await
    }
}

impl Lanes {
    fn new() -> Arc<Self> {
        Self::sharing(1)
    }

    fn sharing(clusters: usize) -> Arc<Self> {
        let share = |width: usize| (width / clusters).max(MIN_WIDTH);
        let widths = [share(WIDTH), share(PRIORITY_WIDTH), WIDTH, share(ASIDE_WIDTH)];
        let [common, priority, slow, stepping_aside] = widths.map(|width| Arc::new(Semaphore::new(width)));
        Arc::new(Self { common, priority, slow, stepping_aside })
    }

    async fn acquire(self: Arc<Self>, is_urgent: impl Future<Output = ()>) -> Arc<Slot> {
        let priority = async {
            is_urgent.await;
            self.priority.clone().acquire_owned().await
        };
        let (lane, permit) = tokio::select! {
            biased;
            permit = priority => (self.priority.clone(), permit),
            permit = self.common.clone().acquire_owned() => (self.common.clone(), permit),
        };
        let beat = watch::Sender::new(Heartbeat { at: Instant::now(), is_waiting: false });
        Arc::new(Slot {
            lanes: self,
            lane,
            permit: watch::Sender::new(permit.ok()),
            beat,
            has_stepped_aside: false.into(),
        })
    }
}

/// One pass's permit to work, and whether the pass makes progress.
pub struct Slot {
    lanes: Arc<Lanes>,
    lane: Arc<Semaphore>,
    permit: watch::Sender<Option<OwnedSemaphorePermit>>,
    beat: watch::Sender<Heartbeat>,
    has_stepped_aside: AtomicBool,
}

#[derive(Clone, Copy)]
struct Heartbeat {
    at: Instant,
    is_waiting: bool,
}

impl Slot {
    /// A slot that no other pass competes for.
    pub async fn unshared() -> Arc<Self> {
        Lanes::new().acquire(std::future::pending()).await
    }

    pub fn note(&self, progress: &Progress<'_>) {
        let is_waiting = matches!(progress, Progress::Waiting(_));
        self.beat.send_if_modified(|beat| {
            *beat = Heartbeat { at: Instant::now(), is_waiting };
            is_waiting
        });
    }

    /// Resolves once the pass waits for health, or has shown no progress for `max_wait`.
    pub async fn idle(&self, max_wait: Duration) {
        let mut beats = self.beat.subscribe();
        loop {
            let Heartbeat { at, is_waiting } = *beats.borrow_and_update();
            if is_waiting || at.elapsed() >= max_wait {
                return;
            }
            let _ = timeout_at((at + max_wait).into(), beats.changed()).await;
        }
    }

    /// Never returns. Gives up the permit whenever the pass makes no use of it.
    pub async fn yield_when_idle(&self) -> std::convert::Infallible {
        let mut permit = self.permit.subscribe();
        loop {
            let _ = permit.wait_for(Option::is_some).await;
            let step_aside = async {
                self.idle(STALL).await;
                self.permit.send_replace(self.lanes.slow.clone().acquire_owned().await.ok());
                std::future::pending().await
            };
            tokio::select! {
                biased;
                _ = async { permit.wait_for(Option::is_none).await.is_ok() } => {}
                () = self.idle(STANDSTILL) => self.release(),
                () = step_aside => {}
            }
        }
    }

    pub fn release(&self) {
        self.permit.send_replace(None);
    }

    /// Lets the passes behind this one work first. One push triggers every Sync of a repository, and the one that it
    /// has changed may be the last in the queue. Returns at once if this one has stepped aside already, or too many
    /// others have.
    pub async fn step_aside(self: Arc<Self>) {
        if self.has_stepped_aside.swap(true, Ordering::Relaxed) {
            return;
        }
        let Ok(aside) = self.lanes.stepping_aside.clone().try_acquire_owned() else { return };
        self.permit.send_replace(Some(aside));
        tokio::time::sleep(ASIDE_TIME).await;
        // Queueing again spares the server a burst of writes, but must not use up the pass's time.
        if let Ok(permit) = timeout(STALL / 2, self.lane.clone().acquire_owned()).await {
            self.permit.send_replace(permit.ok());
        }
    }

    /// Waits for a slow source without a permit, then queues again, for at most half the time that is left.
    pub async fn wait_without_slot<T>(&self, asking: impl Future<Output = T>, deadline: Instant) -> T {
        let mut asking = std::pin::pin!(asking);
        if let Ok(answer) = timeout(SLOW_SOURCE, &mut asking).await {
            return answer;
        }
        self.release();
        let answer = asking.await;
        let max_wait = deadline.saturating_duration_since(Instant::now()) / 2;
        if let Ok(permit) = timeout(max_wait, self.lane.clone().acquire_owned()).await {
            self.beat.send_replace(Heartbeat { at: Instant::now(), is_waiting: false });
            self.permit.send_replace(permit.ok());
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt as _;
    use futures::future::{join_all, pending, ready};

    async fn fill(lanes: &Arc<Lanes>) -> Vec<Arc<Slot>> {
        join_all((0..WIDTH).map(|_| lanes.clone().acquire(pending()))).await
    }

    fn has_room(lanes: &Arc<Lanes>) -> bool {
        lanes.clone().acquire(pending()).now_or_never().is_some()
    }

    #[tokio::test]
    async fn a_pressing_pass_does_not_queue_behind_routine_ones() {
        let lanes = Lanes::new();
        let _turns = fill(&lanes).await;
        assert!(!has_room(&lanes) && lanes.clone().acquire(ready(())).now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_pass_that_waits_for_health_gives_up_its_place_at_once() {
        let lanes = Lanes::new();
        let slots = fill(&lanes).await;
        let nothing = crate::plan::redaction::Redacted::new(Vec::new(), &Default::default());
        for (progress, leaves) in [(Progress::Writing { objects: 1 }, false), (Progress::Waiting(&nothing), true)] {
            slots[0].note(&progress);
            slots[0].yield_when_idle().now_or_never();
            assert_eq!(has_room(&lanes), leaves);
        }
    }

    #[tokio::test]
    async fn a_pass_that_gives_way_holds_no_place_meanwhile_and_only_so_many_do() {
        let lanes = Lanes::new();
        let mut waiting = Vec::new();
        for _ in 0..ASIDE_WIDTH {
            let slot = lanes.clone().acquire(pending()).now_or_never().expect("a free place");
            let mut stepping_aside = slot.clone().step_aside().boxed();
            assert!((&mut stepping_aside).now_or_never().is_none());
            waiting.push((slot, stepping_aside));
        }
        let slots = fill(&lanes).await;
        assert!(slots[0].clone().step_aside().now_or_never().is_some() && !has_room(&lanes));
    }

    #[tokio::test]
    async fn a_pass_gives_way_only_once() {
        let slot = Slot::unshared().await;
        assert!(slot.clone().step_aside().now_or_never().is_none());
        assert!(slot.step_aside().now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_few_slow_passes_step_aside_but_a_slow_server_gets_no_more() {
        let lanes = Lanes::new();
        let mut running = Vec::new();
        for has_slow_lane in [true, false] {
            for slot in fill(&lanes).await {
                slot.beat.send_modify(|beat| beat.at -= STALL);
                slot.yield_when_idle().now_or_never();
                running.push(slot);
            }
            assert_eq!(has_room(&lanes), has_slow_lane);
        }
    }

    #[tokio::test]
    async fn a_slow_source_is_awaited_outside_and_the_place_is_taken_again() {
        let lanes = Lanes::new();
        let slots = fill(&lanes).await;
        let source = async { lanes.clone().acquire(pending()).await.release() };
        slots[0].wait_without_slot(source, Instant::now() + STANDSTILL).await;
        assert!(!has_room(&lanes));
    }
}
