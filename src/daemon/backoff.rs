//! How long to hold back: after failures, and against someone who keeps undoing our work.

use std::time::{Duration, Instant};

const IMMEDIATE_ANSWERS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(30);
const RESET_AFTER: Duration = Duration::from_secs(60);

/// The wait before the next try of a pass that has failed this often in a row. `chance` is from 0 to 1.
pub fn retry_after(failures: u32, interval: Duration, chance: f64) -> Duration {
    let longest = interval.clamp(Duration::from_secs(30), Duration::from_secs(300));
    doubled(Duration::from_secs(1), failures.saturating_sub(1)).min(longest).mul_f64(1.0 - chance / 4.0)
}

pub fn doubled(first: Duration, times: u32) -> Duration {
    first.saturating_mul(1 << times.min(20))
}

/// Slows down the answers to another writer of one object or ledger, so that two writers never loop at full speed.
#[derive(Clone, Copy)]
pub struct ConflictBackoff {
    answers: u32,
    last: Instant,
}

impl ConflictBackoff {
    /// `earlier` with one more answer, given at `now`.
    pub fn answered(earlier: Option<Self>, now: Instant) -> Self {
        let before = earlier.filter(|backoff| !backoff.has_reset(now)).map_or(0, |backoff| backoff.answers);
        Self { answers: before.saturating_add(1), last: now }
    }

    /// The least time between the last answer and the next.
    pub fn pause(self) -> Duration {
        let beyond = self.answers.checked_sub(IMMEDIATE_ANSWERS);
        beyond.map_or(Duration::ZERO, |times| doubled(FIRST_PAUSE, times).min(MAX_PAUSE))
    }

    pub fn next_at(self) -> Instant {
        self.last + self.pause()
    }

    pub fn has_reset(self, now: Instant) -> bool {
        now.saturating_duration_since(self.last) > RESET_AFTER
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_repairs_are_immediate_and_then_the_pause_doubles_up_to_30_seconds() {
        let mut backoff = None;
        let mut now = Instant::now();
        let mut pauses = Vec::new();
        for _ in 0..13 {
            let next = ConflictBackoff::answered(backoff, now);
            pauses.push(next.pause().as_millis());
            (backoff, now) = (Some(next), next.next_at());
        }
        assert_eq!(pauses, [0, 0, 0, 0, 500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000, 30_000]);
        assert_eq!(ConflictBackoff::answered(backoff, now + RESET_AFTER).pause(), Duration::ZERO);
    }

    #[test]
    fn retries_slow_down_to_a_cap_and_are_jittered() {
        let seconds =
            |failures, interval, chance| retry_after(failures, Duration::from_secs(interval), chance).as_secs_f64();
        assert_eq!([1, 2, 3, 6, u32::MAX].map(|failures| seconds(failures, 1, 0.0)), [1.0, 2.0, 4.0, 30.0, 30.0]);
        assert_eq!((seconds(50, 3600, 0.0), seconds(50, 3600, 1.0)), (300.0, 225.0));
    }
}
