//! Looking at the source: on the interval or schedule, on a push and when a folder changes. It asks nothing of the
//! cluster, and goes on while a pass runs.

use super::Triggers;
use super::gate::Turn;
use super::seat::{Due, Haste, Head, Life, Seat, State};
use crate::engine::{Artifact, ArtifactFuture, ManifestSource};
use crate::model::release::RenderSettings;
use crate::model::{Digest, Location, Revision, SyncError, Time};
use chrono::Utc;
use futures::future::BoxFuture;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A poll comes early by up to this part of the interval.
const JITTER: f64 = 0.1;
const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_hours(24 * 365);

pub async fn run(seat: &Arc<Seat>) {
    loop {
        let (generation, triggers) = seat.read(|state| (state.generation, state.triggers.clone()));
        let folder = triggers.folder.as_ref().filter(|_| triggers.schedule.is_none());
        let changes = folder.map(|folder| seat.shared.folders.follow(folder));
        let follow_folder = async {
            let Some(mut changes) = changes else { return };
            loop {
                seat.look(changes.next().await);
            }
        };
        tokio::select! {
            biased;
            () = seat.until(|state| state.generation != generation) => {}
            _ = async { tokio::join!(keep_time(seat, &triggers), follow_folder, poll_on_request(seat, generation)) } => {}
        }
        seat.update(|state| state.is_looking = false);
    }
}

async fn keep_time(seat: &Seat, triggers: &Triggers) {
    loop {
        let since = match &triggers.schedule {
            Some(schedule) => {
                let Some(time) = schedule.next_after(Utc::now()) else { return };
                sleep_until_time(time).await;
                // Others on the same schedule wake a moment apart.
                Instant::now().checked_sub((Utc::now() - time).to_std().unwrap_or_default()).unwrap_or(Instant::now())
            }
            None => {
                let source = triggers.repository.as_deref().unwrap_or_default();
                let tick = Tick::after(seat.shared.epoch.elapsed(), triggers.interval, seat.shared.seed, source);
                tokio::time::sleep_until((seat.shared.epoch + tick.at).into()).await;
                seat.shared.epoch + tick.since
            }
        };
        seat.look(since);
        seat.pass_if_blind(since);
    }
}

async fn poll_on_request(seat: &Seat, generation: u64) {
    loop {
        let ctx = seat.until_some(|state| state.look.and(state.serving_job())).await;
        let since = seat.update(|state| {
            state.is_looking = true;
            state.look.take()
        });
        let asked = Instant::now();
        let since = since.unwrap_or(asked);
        let answer = ctx.manifests.head(since, asked + ctx.policy.timeout).await;
        let head = Head { asked, since, answer: id_of(&answer) };
        seat.update(|state| {
            state.is_looking = false;
            if state.generation == generation {
                take_poll(state, head);
            }
        });
    }
}

fn id_of(answer: &Result<Arc<dyn Artifact>, SyncError>) -> Result<String, SyncError> {
    answer.as_ref().map(|artifact| artifact.revision().id.clone()).map_err(SyncError::clone)
}

fn take_poll(state: &mut State, head: Head) {
    let has_moved = match &state.head {
        Some(known) if known.asked > head.asked => return,
        Some(known) => known.answer.as_ref().ok() != head.answer.as_ref().ok(),
        // A pass under way is about to ask for itself.
        None => state.running.is_none(),
    };
    if has_moved && state.record.life == Life::Serving {
        // The credentials may have been replaced.
        state.is_stale |= head.answer.is_err();
        state.want(Due::new(if head.answer.is_ok() { Haste::Prompt } else { Haste::Routine }).looking(head.since));
    }
    state.head = Some(head);
}

/// Takes in what the running pass was offered.
fn take_offer(state: &mut State, head: Head) {
    if let Some(running) = &mut state.running {
        running.offered = head.answer.clone().ok();
    }
    match &state.head {
        Some(known) if known.asked > head.asked => {
            if known.answer.is_ok() && known.answer != head.answer {
                state.want(Due::new(Haste::Prompt).looking(known.since));
            }
        }
        _ => state.head = Some(head),
    }
}

/// One pass's view of the supply. It tells the poller what the pass was offered.
pub struct Lookout {
    pub seat: Arc<Seat>,
    pub generation: u64,
    pub turn: Arc<Turn>,
    pub manifests: Arc<dyn ManifestSource>,
    /// What to answer without looking, unless something fresher than this moment is asked for.
    pub known: Option<(Instant, Result<String, SyncError>)>,
}

impl ManifestSource for Lookout {
    fn location(&self) -> Option<Location> {
        self.manifests.location()
    }

    fn settings(&self) -> Option<RenderSettings> {
        self.manifests.settings()
    }

    fn under(&self, settings: &RenderSettings) -> Option<Arc<dyn ManifestSource>> {
        self.manifests.under(settings)
    }

    fn head(&self, since: Instant, deadline: Instant) -> ArtifactFuture<'_> {
        Box::pin(async move {
            if let Some((_, known)) = self.known.as_ref().filter(|(as_of, _)| since <= *as_of) {
                let id = known.clone()?;
                // A folder cannot go back to what it held, and then its present state has to do.
                if let Ok(artifact) = self.manifests.at(&id, deadline).await {
                    self.seat.update(|state| state.running.iter_mut().for_each(|pass| pass.offered = Some(id.clone())));
                    return Ok(artifact);
                }
            }
            let asked = Instant::now();
            let answer = self.turn.outside(self.manifests.head(since, deadline), deadline).await;
            self.seat.update(|state| {
                if state.generation == self.generation {
                    take_offer(state, Head { asked, since, answer: id_of(&answer) });
                }
            });
            answer
        })
    }

    fn at<'a>(&'a self, revision: &'a str, deadline: Instant) -> ArtifactFuture<'a> {
        self.manifests.at(revision, deadline)
    }

    fn why_older<'a>(&'a self, offered: &'a Revision, applied: &'a Revision) -> BoxFuture<'a, Option<String>> {
        self.manifests.why_older(offered, applied)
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

/// Sleeps in pieces, since the wall clock may be set and the machine suspended.
pub async fn sleep_until_time(time: Time) {
    while let Ok(left) = (time - Utc::now()).to_std() {
        tokio::time::sleep(left.min(Duration::from_secs(60))).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_secs(30);

    #[test]
    fn polls_come_once_an_interval_with_jitter_and_never_accept_the_answer_of_the_one_before() {
        let (mut now, mut gaps) = (Duration::ZERO, Vec::new());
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
