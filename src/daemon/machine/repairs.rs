//! Decides when drift is repaired, and backs off from a fight over an object.

use super::messages::{DriftNotice, Effect};
use super::source::Poller;
use crate::daemon::backoff::ConflictBackoff;
use crate::engine::{RepairOutcome, Unrepaired};
use crate::model::{Digest, ObjectId, SyncError};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

/// Several repairs run at once, so that one that is stuck on a slow webhook does not delay the next.
const MAX_AT_ONCE: usize = 16;
/// How long a deleted object stays away for a commit that may be meant to replace it.
const COMMIT_GRACE: Duration = Duration::from_secs(5);
const AFTER_FAILURE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct RepairQueue {
    /// Objects that may have drifted.
    pub queued: BTreeSet<ObjectId>,
    /// Objects that a repair or a deferral has taken.
    taken: HashSet<ObjectId>,
    running: usize,
    deferrals: Vec<Deferral>,
    /// Only objects that drifted lately.
    backoffs: HashMap<ObjectId, ObjectBackoff>,
    next_wake: Option<Instant>,
}

struct ObjectBackoff {
    backoff: ConflictBackoff,
    /// Counts only the repairs that worked, since tries that fail or are withheld show no rival.
    fight: Option<ConflictBackoff>,
    next_at: Instant,
    /// What was last reported of a drift that stayed, so that it is reported once.
    reported: Option<Digest>,
    has_failed: bool,
}

/// People push a change that no update can make, and delete the old object without waiting for the next poll. If that
/// object were restored, it would block the commit, and a Job would run again. So the commit goes first.
struct Deferral {
    objects: Vec<ObjectId>,
    began: Instant,
    tried: Option<String>,
}

/// What a repair leaves for passes to do.
#[derive(Default)]
pub struct Ended {
    pub was_blocked: bool,
    pub is_superseded: bool,
    pub failed_again: bool,
}

impl Deferral {
    fn is_over(&self, poller: &Poller, has_pass_ahead: bool, now: Instant) -> bool {
        let head = poller.head.as_ref();
        let has_polled = poller.is_at_rest() || head.is_some_and(|head| head.since >= self.began);
        let is_new = head.is_none_or(|head| head.answer.as_ref().is_ok_and(|id| Some(id) != self.tried.as_ref()));
        has_polled && !(is_new && has_pass_ahead) || self.began + COMMIT_GRACE <= now
    }
}

impl RepairQueue {
    pub fn start(&mut self, poller: &Poller, has_pass_ahead: bool, now: Instant, effects: &mut Vec<Effect>) {
        self.next_wake = None;
        if self.running >= MAX_AT_ONCE {
            return;
        }
        let held_until = |id: &ObjectId| self.backoffs.get(id).map(|it| it.next_at).filter(|at| *at > now);
        let is_due = |id: &ObjectId| !self.taken.contains(id) && held_until(id).is_none();
        let due: Vec<_> = self.queued.extract_if(.., is_due).collect();
        let over = self.deferrals.extract_if(.., |it| it.is_over(poller, has_pass_ahead, now));
        let waited: Vec<_> = over.flat_map(|deferral| deferral.objects).collect();
        let graces = self.deferrals.iter().map(|deferral| deferral.began + COMMIT_GRACE);
        self.next_wake = self.queued.iter().filter_map(held_until).chain(graces).min();
        self.taken.extend(due.iter().cloned());
        for (objects, may_defer) in [(due, true), (waited, false)] {
            if !objects.is_empty() {
                self.running += 1;
                effects.push(Effect::Repair { objects, may_defer });
            }
        }
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.next_wake
    }

    pub fn defer(&mut self, objects: Vec<ObjectId>, tried: Option<String>, now: Instant) {
        self.deferrals.push(Deferral { objects, began: now, tried });
    }

    pub fn ended(
        &mut self,
        objects: Vec<ObjectId>,
        result: Result<RepairOutcome, SyncError>,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) -> Ended {
        self.running -= 1;
        self.backoffs.retain(|_, it| !it.backoff.has_reset(now));
        objects.iter().for_each(|id| _ = self.taken.remove(id));
        self.taken.shrink_to(16);
        let mut ended = Ended::default();
        let RepairOutcome { drifts, mut unfinished } = match result {
            Ok(repaired) => repaired,
            Err(error) => {
                let is_news = objects.iter().filter(|id| self.count_failure(id, &error, now)).count() > 0;
                effects.extend(is_news.then_some(Effect::ReportUnchecked { objects, error }));
                return ended;
            }
        };
        self.queued.append(&mut unfinished);
        // Health is reported again when an object stays missing, or returns.
        let was_left = |id: &ObjectId| self.backoffs.get(id).is_some_and(|it| it.reported.is_some());
        if drifts.iter().any(|drift| drift.repaired.is_err()) || objects.iter().any(was_left) {
            effects.push(Effect::AnnounceHealth);
        }
        let mut notices = Vec::new();
        for drift in drifts {
            let is_news = match &drift.repaired {
                Ok(()) => self.count(&drift.id, None, now),
                Err(Unrepaired::Failed(error)) => {
                    ended.failed_again |= self.backoffs.get(&drift.id).is_some_and(|it| it.has_failed);
                    self.count_failure(&drift.id, error, now)
                }
                Err(why) => {
                    ended.was_blocked |= matches!(why, Unrepaired::Withheld(_));
                    ended.is_superseded |= matches!(why, Unrepaired::Superseded);
                    self.count(&drift.id, Some(Digest::of([drift.to_string()])), now)
                }
            };
            let pause = self.backoffs.get(&drift.id).map(|it| it.backoff.pause()).unwrap_or_default();
            notices.push(DriftNotice { drift, is_news, pause });
        }
        effects.extend((!notices.is_empty()).then_some(Effect::ReportDrift(notices)));
        ended
    }

    /// Counts one more repair of `id`. Returns false if `reported` is what was reported the last time.
    fn count(&mut self, id: &ObjectId, reported: Option<Digest>, now: Instant) -> bool {
        let known = self.backoffs.get(id);
        let is_repaired = reported.is_none();
        let fight = known.and_then(|it| it.fight);
        let backoff = ConflictBackoff::answered(if is_repaired { fight } else { known.map(|it| it.backoff) }, now);
        let fight = if is_repaired { Some(backoff) } else { fight };
        let next = ObjectBackoff { backoff, fight, next_at: backoff.next_at(), reported, has_failed: false };
        let before = self.backoffs.insert(id.clone(), next);
        is_repaired || before.is_none_or(|before| before.reported != reported)
    }

    /// As `count`, and queues the object again, since no further watch event may come.
    fn count_failure(&mut self, id: &ObjectId, error: &SyncError, now: Instant) -> bool {
        let is_news = self.count(id, Some(Digest::of([&error.message])), now);
        if let Some(it) = self.backoffs.get_mut(id) {
            it.next_at = it.next_at.max(now + AFTER_FAILURE);
            it.has_failed = true;
        }
        self.queued.insert(id.clone());
        is_news
    }
}
