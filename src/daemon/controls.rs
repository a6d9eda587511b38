//! Answers what others write to the ledger: people's commands, and the passes of CI or of another agent.

use super::backoff::{Fight, sleep_until};
use super::seat::{Due, Haste, Life, Seat, Sighting, State};
use crate::cluster::ledger::{Store, Stored};
use crate::engine::{ChangeDetection, SyncContext};
use crate::model::SyncError;
use crate::model::ledger::{Controls, LedgerRoot};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The event of our own write may outrun the reply. Waiting this long saves reading it back.
const ECHO: Duration = Duration::from_millis(50);
const RECENT_REVISIONS: usize = 4;

pub async fn run(seat: &Seat) {
    let mut rivalry = Rivalry::default();
    // A sighting that came during a pass, to be judged after it.
    let mut deferred: Option<(Sighting, u64)> = None;
    loop {
        let is_over = |state: &State| deferred.as_ref().is_some_and(|(_, passes)| state.record.passes != *passes);
        let has_news = |state: &State| state.record.sighting.is_some() || is_over(state);
        let is_ready = |state: &State| state.record.controls.is_some() && state.record.life != Life::Retired;
        let ctx = tokio::select! {
            ctx = seat.until_some(|state| state.ctx.clone().filter(|_| has_news(state) && is_ready(state))) => ctx,
            () = sleep_until(rivalry.answer_at) => {
                rivalry.answer(seat);
                continue;
            }
        };
        if seat.read(|state| state.running.is_some()) {
            tokio::time::sleep(ECHO).await;
        }
        let (newest, passes) = seat.update(|state| (state.record.sighting.take(), state.record.passes));
        let Some(sighting) = newest.or(deferred.take().map(|(sighting, _)| sighting)) else { continue };
        deferred = None;
        let Ok(root) = Box::pin(read(seat, &ctx, &sighting)).await else {
            // A pass says what is wrong with it.
            rivalry.challenge(None);
            continue;
        };
        seat.update(|state| {
            let controls = root.as_ref().map(|root| root.controls.clone()).unwrap_or_default();
            if let Some(due) = state.record.controls.replace(controls.clone()).and_then(|old| asked(&old, &controls)) {
                state.want(due);
            }
            if state.running.is_some() || state.record.passes != passes {
                deferred = Some((sighting, passes));
            } else if state.record.life == Life::Serving && !is_same_record(root.as_ref(), state.record.left.as_deref())
            {
                rivalry.challenge(root.as_ref());
            }
        });
    }
}

async fn read(seat: &Seat, ctx: &SyncContext, sighting: &Sighting) -> Result<Option<LedgerRoot>, SyncError> {
    let is_sighted = |stored: &Stored| match sighting {
        Sighting::Absent => !stored.exists(),
        Sighting::Present(meta) => stored.is_version(meta),
    };
    match seat.cache.ledger().filter(is_sighted) {
        Some(stored) => Ok(stored.exists().then(|| stored.ledger.root.clone())),
        None => Store::new(&ctx.home, &seat.owner).root().await,
    }
}

fn is_same_record(now: Option<&LedgerRoot>, left: Option<&LedgerRoot>) -> bool {
    now.map(|root| (root.serial, &root.attempt)) == left.map(|root| (root.serial, &root.attempt))
}

/// The pass that a change of the controls calls for.
fn asked(old: &Controls, new: &Controls) -> Option<Due> {
    let stops_writes = old.pause != new.pause || old.pin != new.pin || old.retiring != new.retiring;
    let haste = if stops_writes { Haste::Interrupt } else { Haste::Overtake };
    let due = if new.reconcile > old.reconcile { Due::asked_for() } else { Due::routine() };
    (old != new).then_some(Due { haste, ..due })
}

/// Two writers that disagree would answer each other's record for ever, so the answers slow down.
#[derive(Default)]
struct Rivalry {
    answer_at: Option<Instant>,
    fight: Option<Fight>,
    revisions: VecDeque<String>,
}

impl Rivalry {
    fn challenge(&mut self, root: Option<&LedgerRoot>) {
        let revision = root.and_then(|root| root.attempt.as_ref()).map(|attempt| &attempt.revision.id);
        if let Some(new) = revision.filter(|revision| !self.revisions.contains(revision)) {
            self.revisions.truncate(RECENT_REVISIONS - 1);
            self.revisions.push_front(new.clone());
            self.fight = None;
        }
        self.answer_at = Some(self.fight.map_or_else(Instant::now, Fight::next_at));
    }

    /// The other's revision may be newer than our last look, and its objects ones that we never heard of.
    fn answer(&mut self, seat: &Seat) {
        let now = Instant::now();
        (self.answer_at, self.fight) = (None, Some(Fight::answered(self.fight, now)));
        seat.want(Due::new(Haste::Prompt).looking(now).trusting(ChangeDetection::List));
    }
}

impl Seat {
    /// The controls that the first pass has read need no second one.
    pub fn note_controls(&self) {
        if let Some(stored) = self.cache.ledger().filter(|_| self.read(|state| state.record.controls.is_none())) {
            self.update(|state| state.record.controls = Some(stored.ledger.root.controls.clone()));
        }
    }

    /// Asks the ledger how far `delete` has come, for want of a watch that may be broken or refused.
    pub async fn check_retirement(&self) -> Life {
        if let Some(home) = self.ledger_home().filter(|_| self.read(|state| state.record.life == Life::Retiring))
            && let Ok(root) = Store::new(&home, &self.owner).root().await
        {
            self.update(|state| match root {
                _ if state.record.life != Life::Retiring => {}
                None => state.record.life = Life::Retired,
                Some(root) if !root.controls.retiring => state.record.life = Life::Serving,
                Some(_) => {}
            });
        }
        let life = self.read(|state| state.record.life);
        if life == Life::Retired {
            self.stop_watching();
        }
        life
    }

    /// The root as last read or written.
    pub fn root(&self) -> Option<Arc<LedgerRoot>> {
        self.cache.ledger().filter(Stored::exists).map(|stored| Arc::new(stored.ledger.root.clone()))
    }
}
