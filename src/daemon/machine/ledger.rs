//! Answers what others write to the ledger: people's commands, and the passes of CI or of another agent.

use super::messages::{Effect, Lifecycle};
use super::request::{Priority, Request};
use crate::daemon::backoff::ConflictBackoff;
use crate::model::ledger::{Attempt, Controls, LedgerRoot, Suspension};
use crate::model::{Meta, SyncError};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The watch event of our own write may come before the reply. Waiting this long saves reading it back.
const ECHO: Duration = Duration::from_millis(50);
const RECENT_REVISIONS: usize = 4;

/// A version of the root that a watch has shown. `None` if the root is gone, or its version is not known.
type Version = Option<Arc<Meta>>;

/// The serial and the attempt of a root, which tell one pass's record from another's.
type Record = (u64, Option<Attempt>);

pub fn record_of(root: &LedgerRoot) -> Record {
    (root.serial, root.attempt.clone())
}

#[derive(Default)]
pub struct LedgerFollower {
    pub lifecycle: Lifecycle,
    /// The controls last seen. A change from these triggers a pass.
    pub controls: Option<Controls>,
    /// As the last pass left it.
    pub own_record: Option<Record>,
    /// Counts the passes that have ended.
    pub passes: u64,
    unread: Option<Version>,
    read_at: Option<Instant>,
    /// The read under way, with the count of passes when it began.
    reading: Option<(Version, u64)>,
    /// A version that was read during a pass. It is read again afterwards, to tell whose record it is.
    deferred: Option<(Version, u64)>,
    rival: RivalBackoff,
}

impl LedgerFollower {
    /// Deletion is taken from the event itself, since the ledger may be gone before it can be read.
    pub fn seen(&mut self, version: Version, is_deleting: bool) -> Option<Request> {
        let (lifecycle, priority) = match (self.lifecycle, &version, is_deleting) {
            (Lifecycle::Serving, Some(_), true) => (Lifecycle::Deleting, Some(Priority::Interrupt)),
            (Lifecycle::Deleting, Some(_), false) => (Lifecycle::Deleting, Some(Priority::Prompt)),
            (Lifecycle::Deleting, None, _) => (Lifecycle::Deleted, Some(Priority::Interrupt)),
            (lifecycle, ..) => (lifecycle, None),
        };
        self.lifecycle = lifecycle;
        self.unread = Some(version);
        priority.map(Request::new)
    }

    pub fn start_read(&mut self, is_pass_running: bool, now: Instant) -> Option<Effect> {
        let is_deferral_over = self.deferred.as_ref().is_some_and(|(_, passes)| *passes != self.passes);
        let may_read = self.reading.is_none() && self.controls.is_some() && self.lifecycle != Lifecycle::Deleted;
        if !may_read || self.unread.is_none() && !is_deferral_over {
            self.read_at = None;
            return None;
        }
        if is_pass_running && *self.read_at.get_or_insert(now + ECHO) > now {
            return None;
        }
        self.read_at = None;
        let version = self.unread.take().or(self.deferred.take().map(|(version, _)| version))?;
        self.reading = Some((version.clone(), self.passes));
        Some(Effect::ReadLedger(version))
    }

    pub fn read(
        &mut self,
        root: Result<Option<Arc<LedgerRoot>>, SyncError>,
        is_pass_running: bool,
        now: Instant,
    ) -> Option<Request> {
        let (version, passes) = self.reading.take()?;
        let Ok(root) = root else {
            // The pass that follows says what is wrong with the ledger.
            self.rival.note(None, now);
            return None;
        };
        if is_pass_running || self.passes != passes {
            self.deferred = Some((version, passes));
        } else if self.lifecycle == Lifecycle::Serving && root.as_deref().map(record_of) != self.own_record {
            self.rival.note(root.as_deref(), now);
        }
        let new = root.map(|root| root.controls.clone()).unwrap_or_default();
        let old = self.controls.replace(new.clone()).filter(|old| *old != new)?;
        let stops_writes = old.pause != new.pause || old.pin != new.pin || old.retiring != new.retiring;
        let request =
            if new.reconcile > old.reconcile { Request::by_user(now) } else { Request::new(Priority::Routine) };
        Some(request.with_priority(if stops_writes { Priority::Interrupt } else { Priority::Overtake }))
    }

    pub fn note_own_record(&mut self, root: Option<&LedgerRoot>) {
        if root.is_some_and(|root| root.controls.retiring) && self.lifecycle == Lifecycle::Serving {
            self.lifecycle = Lifecycle::Deleting;
        }
        self.own_record = root.map(record_of);
    }

    /// A short suspension may begin and end between two reads. It must still be seen to end, since it blocked a write.
    /// Returns true if the suspension is news.
    pub fn note_suspension(&mut self, suspension: Option<Suspension>) -> bool {
        let known = self.controls.as_mut().filter(|known| suspension.is_some() && known.pause != suspension);
        let Some(controls) = known else { return false };
        controls.pause = suspension;
        self.unread.get_or_insert(None);
        true
    }

    pub fn restart_if_deleted(&mut self) {
        if self.lifecycle == Lifecycle::Deleted {
            *self = Self { passes: self.passes, ..Self::default() };
        }
    }

    /// The other writer's revision may be newer than our last poll, and its objects ones that no watch of ours shows.
    pub fn answer_rival(&mut self, now: Instant) -> Option<Request> {
        self.rival.answer_at.take_if(|at| *at <= now)?;
        self.rival.backoff = Some(ConflictBackoff::answered(self.rival.backoff, now));
        Some(Request::new(Priority::Prompt).since(now).listing())
    }

    pub fn answer_at(&self) -> Option<Instant> {
        self.rival.answer_at
    }

    pub fn read_at(&self) -> Option<Instant> {
        self.read_at
    }
}

/// Two writers that disagree would answer each other's record for ever, so the answers slow down.
#[derive(Default)]
struct RivalBackoff {
    answer_at: Option<Instant>,
    backoff: Option<ConflictBackoff>,
    /// A record of a revision that is not among these is answered at once.
    revisions: VecDeque<String>,
}

impl RivalBackoff {
    fn note(&mut self, root: Option<&LedgerRoot>, now: Instant) {
        let revision = root.and_then(|root| root.attempt.as_ref()).map(|attempt| &attempt.revision.id);
        if let Some(new) = revision.filter(|revision| !self.revisions.contains(revision)) {
            self.revisions.truncate(RECENT_REVISIONS - 1);
            self.revisions.push_front(new.clone());
            self.backoff = None;
        }
        self.answer_at = Some(self.backoff.map_or(now, ConflictBackoff::next_at));
    }
}
