//! Asks the source for its head: on the interval or schedule, on a push, when a folder changes, and for a pass.

use super::services::Worker;
use crate::daemon::handle::{Handle, sleep_until};
use crate::daemon::limiter::Slot;
use crate::daemon::machine::{Event, Head, PassEvent};
use crate::engine::{Artifact, ArtifactFuture, ManifestSource, SyncContext};
use crate::model::release::RenderSettings;
use crate::model::{Digest, Location, Revision, SyncError};
use chrono::Utc;
use futures::future::BoxFuture;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A poll comes early by up to this part of the interval.
const JITTER: f64 = 0.1;
const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_hours(24 * 365);

/// Sends the machine an event for each tick and for each change to the source's folder.
pub async fn follow_triggers(worker: Arc<Worker>) {
    let Worker { handle, services, watches, .. } = &*worker;
    let triggers = handle.triggers();
    let follow_folder = async {
        let Some(folder) = triggers.folder.as_ref().filter(|_| triggers.schedule.is_none()) else { return };
        let mut changes = services.folders.follow(folder);
        loop {
            handle.send(Event::PollRequested(changes.next().await));
        }
    };
    let next_tick = async || {
        let Some(schedule) = &triggers.schedule else {
            let source = triggers.repository.as_deref().unwrap_or_default();
            let tick = Tick::after(services.epoch.elapsed(), triggers.interval, services.seed, source);
            tokio::time::sleep_until((services.epoch + tick.at).into()).await;
            return Some(services.epoch + tick.since);
        };
        let time = schedule.next_after(Utc::now())?;
        sleep_until(time).await;
        // Workers on the same schedule wake a moment apart, and share one answer all the same.
        Some(Instant::now().checked_sub((Utc::now() - time).to_std().unwrap_or_default()).unwrap_or(Instant::now()))
    };
    let keep_time = async {
        while let Some(since) = next_tick().await {
            handle.send(Event::Tick {
                since,
                sees_objects: watches.sees_objects(),
                sees_references: watches.sees_references(),
            });
        }
    };
    tokio::join!(follow_folder, keep_time);
}

pub async fn poll(ctx: Arc<SyncContext>, since: Instant) -> Head {
    let asked = Instant::now();
    Head { asked, since, answer: id_of(&ctx.manifests.head(since, asked + ctx.policy.timeout).await) }
}

fn id_of(answer: &Result<Arc<dyn Artifact>, SyncError>) -> Result<String, SyncError> {
    answer.as_ref().map(|artifact| artifact.revision().id.clone()).map_err(SyncError::clone)
}

/// The source as one pass sees it. It tells the machine which revision the pass got.
pub struct ObservedSource {
    pub handle: Arc<Handle>,
    /// The number of the pass's step.
    pub number: u64,
    pub slot: Arc<Slot>,
    pub inner: Arc<dyn ManifestSource>,
    /// What to answer without looking, unless something fresher than this moment is asked for.
    pub known: Option<(Instant, Result<String, SyncError>)>,
}

impl ManifestSource for ObservedSource {
    fn location(&self) -> Option<Location> {
        self.inner.location()
    }

    fn settings(&self) -> Option<RenderSettings> {
        self.inner.settings()
    }

    fn under(&self, settings: &RenderSettings) -> Option<Arc<dyn ManifestSource>> {
        self.inner.under(settings)
    }

    fn head(&self, since: Instant, deadline: Instant) -> ArtifactFuture<'_> {
        Box::pin(async move {
            if let Some((_, known)) = self.known.as_ref().filter(|(as_of, _)| since <= *as_of) {
                let id = known.clone()?;
                // A folder cannot go back to what it held, and then its present state has to do.
                if let Ok(artifact) = self.inner.at(&id, deadline).await {
                    self.handle.send(Event::Pass(self.number, PassEvent::Reused(id)));
                    return Ok(artifact);
                }
            }
            let asked = Instant::now();
            let answer = self.slot.wait_without_slot(self.inner.head(since, deadline), deadline).await;
            self.handle
                .send(Event::Pass(self.number, PassEvent::Offered(Head { asked, since, answer: id_of(&answer) })));
            answer
        })
    }

    fn at<'a>(&'a self, revision: &'a str, deadline: Instant) -> ArtifactFuture<'a> {
        self.inner.at(revision, deadline)
    }

    fn why_older<'a>(&'a self, offered: &'a Revision, applied: &'a Revision) -> BoxFuture<'a, Option<String>> {
        self.inner.why_older(offered, applied)
    }
}

/// One poll, in time since the agent started. It is the same for every Sync with that repository and interval.
#[derive(Debug, PartialEq)]
struct Tick {
    at: Duration,
    /// An answer from this moment on will do.
    since: Duration,
}

impl Tick {
    fn after(now: Duration, interval: Duration, seed: u64, source: &str) -> Self {
        let interval = interval.clamp(MIN_INTERVAL, MAX_INTERVAL);
        let tick = |number: u128| {
            let beat = Duration::from_nanos_u128(interval.as_nanos() * number);
            let digest = Digest::of([&seed.to_le_bytes()[..], source.as_bytes(), &beat.as_nanos().to_le_bytes()]);
            let chance = (digest.number() % 1000) as f64 / 1000.0;
            Self { at: beat - interval.mul_f64(JITTER * chance), since: beat - interval.mul_f64(JITTER) }
        };
        let number = now.as_nanos() / interval.as_nanos() + 1;
        Some(tick(number)).filter(|next| next.at > now).unwrap_or_else(|| tick(number + 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_secs(30);

    #[test]
    fn polls_come_once_an_interval_with_jitter_and_never_accept_the_answer_of_the_one_before() {
        let mut now = Duration::ZERO;
        let mut gaps = Vec::new();
        for _ in 0..200 {
            let tick = Tick::after(now, INTERVAL, 7, "git.example/shop");
            assert!(now < tick.since && tick.since <= tick.at);
            gaps.push((tick.at - now).as_secs());
            now = tick.at;
        }
        assert!(gaps.iter().all(|gap| (27..=33).contains(gap)) && gaps.iter().any(|gap| *gap != gaps[0]));
        assert!(now.abs_diff(INTERVAL * 200) <= INTERVAL / 10);
    }

    #[test]
    fn syncs_of_one_repository_poll_together_whenever_they_started() {
        let tick = |seconds, source| Tick::after(Duration::from_secs(seconds), INTERVAL, 7, source);
        assert_eq!(tick(31, "git.example/shop"), tick(55, "git.example/shop"));
        assert_ne!(tick(31, "git.example/shop").at, tick(31, "git.example/blog").at);
    }

    #[test]
    fn no_interval_makes_a_tight_loop_or_overflows() {
        for interval in [Duration::ZERO, Duration::MAX] {
            assert!(Tick::after(Duration::ZERO, interval, 7, "").at >= Duration::from_millis(90));
        }
    }
}
