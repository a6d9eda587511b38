//! Decides what to announce, so that each change of state is announced once. Pure.

use crate::engine::Drift;
use crate::model::drift::Edit;
use crate::model::error::first_few;
use crate::model::ledger::Ledger;
use crate::model::report::Approval;
use crate::model::{Code, Digest, Health, ObjectId, ObjectReport, Outcome, SyncError, SyncReport};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// The same drift is announced again only after this long without it, so that recurring drift is announced once.
const DRIFT_QUIET: Duration = Duration::from_secs(600);
const DRIFTS_REMEMBERED: usize = 1000;
const MAX_DETAILS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Failed,
    Held,
    Degraded,
    Recovered,
}

impl Event {
    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Held => "held",
            Self::Degraded => "degraded",
            Self::Recovered => "recovered",
        }
    }
}

/// What Alertmanager is to know of a Sync.
#[derive(Clone, Debug, Default)]
pub struct Alerts {
    pub firing: Option<Announcement>,
    /// The one that has fired until now.
    pub ended: Option<Announcement>,
}

#[derive(Clone, Debug)]
pub struct Announcement {
    pub event: Event,
    pub revision: String,
    pub details: Details,
    /// Present while deletions are held.
    pub approval: Option<Approval>,
}

/// The first few lines of a list, and its length.
#[derive(Clone, Debug, Default)]
pub struct Details {
    pub lines: Vec<String>,
    pub count: usize,
}

#[derive(Clone, Debug)]
pub struct Drifts {
    pub details: Details,
    pub repaired: usize,
}

/// A status for a commit.
#[derive(Clone, Debug)]
pub struct CommitState {
    pub commit: String,
    pub state: CommitResult,
    pub description: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitResult {
    Success,
    Failure,
    Pending,
}

#[derive(Clone, Debug, Default, PartialEq)]
enum State {
    #[default]
    Fine,
    /// The revision that failed. The errors are left out, since their wording varies between retries.
    Failed(String),
    /// A digest of the held objects.
    Held(Digest),
    Degraded,
}

/// What the receivers of one Sync have been told.
#[derive(Default)]
pub struct NotifiedState {
    state: State,
    /// The trouble that lasts.
    pub standing: Option<Announcement>,
    /// The trouble that Alertmanager was last told of, and whether this process has told it.
    alerted: (Option<Announcement>, bool),
    mark: Option<(String, CommitResult)>,
    drifts: HashMap<Digest, Instant>,
}

impl NotifiedState {
    /// Infers from the ledger's last pass what an earlier process has announced.
    pub fn recalled(ledger: &Ledger) -> Self {
        let Some(attempt) = &ledger.root.attempt else { return Self::default() };
        let revision = attempt.revision.id.clone();
        let held = ledger.entries.iter().filter(|(_, entry)| entry.hold.is_some()).map(|(id, _)| id.clone());
        let (state, mark) = match attempt.outcome {
            Some(Outcome::Failed) => (State::Failed(revision.clone()), CommitResult::Failure),
            Some(Outcome::Held) => (State::held(held), CommitResult::Pending),
            Some(Outcome::Succeeded) => (State::Fine, CommitResult::Success),
            Some(Outcome::Skipped) | None => return Self::default(),
        };
        let event = match state {
            State::Failed(_) => Some(Event::Failed),
            State::Held(_) => Some(Event::Held),
            State::Fine | State::Degraded => None,
        };
        let standing = event.map(|event| Announcement {
            event,
            revision: revision.clone(),
            details: Details::default(),
            approval: None,
        });
        Self { state, alerted: (standing.clone(), false), standing, mark: Some((revision, mark)), ..Self::default() }
    }

    pub fn change(&mut self, report: &SyncReport, follows_health: bool) -> Option<Announcement> {
        let (state, event, details) = match report.outcome {
            Outcome::Skipped => return None,
            // An unreachable source does not change a failure that was already announced.
            Outcome::Failed if report.revision.is_empty() && matches!(self.state, State::Failed(_)) => return None,
            Outcome::Failed => {
                let errors = report.errors.iter().map(|error| error.message.clone());
                (State::Failed(report.revision.clone()), Event::Failed, errors.collect())
            }
            // The held deletions are approved, and the pass that makes them has yet to end.
            Outcome::Held if report.held().next().is_none() => return None,
            Outcome::Held => {
                let lines = report.held().map(|object| format!("{}: {}", object.id(), object.message));
                (State::held(report.held().map(ObjectReport::id)), Event::Held, lines.collect())
            }
            Outcome::Succeeded if follows_health && report.health() == Health::Degraded => {
                let lines = degraded(report).map(|object| format!("{}: {}", object.id(), object.health_reason));
                (State::Degraded, Event::Degraded, lines.collect())
            }
            // A crash loop passes through `progressing` again and again.
            Outcome::Succeeded if self.state == State::Degraded && !report.health().is_settled() => return None,
            Outcome::Succeeded => (State::Fine, Event::Recovered, Details::default()),
        };
        let before = std::mem::replace(&mut self.state, state);
        let announcement =
            Announcement { event, revision: report.revision.clone(), details, approval: report.approval() };
        self.standing = (event != Event::Recovered).then(|| announcement.clone());
        (before != self.state).then_some(announcement)
    }

    /// Call after `change`. An alert lapses unless it is sent again, so each process sends the standing one.
    pub fn alerts(&mut self, has_changed: bool) -> Option<Alerts> {
        let firing = self.standing.clone();
        let (earlier, was_told) = std::mem::replace(&mut self.alerted, (firing.clone(), true));
        let ended = earlier.filter(|earlier| firing.as_ref().is_none_or(|it| it.event != earlier.event));
        (ended.is_some() || firing.is_some() && (has_changed || !was_told)).then_some(Alerts { firing, ended })
    }

    pub fn mark(&mut self, report: &SyncReport, follows_health: bool) -> Option<CommitState> {
        let commit = &report.revision;
        if ![40, 64].contains(&commit.len()) || !commit.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        let stands = |state| self.mark.as_ref().is_some_and(|told| told.0 == *commit && told.1 == state);
        let is_outage = |error: &SyncError| matches!(error.code, Code::Source | Code::Cluster | Code::Lease);
        let is_applied = stands(CommitResult::Success) || report.applied_revision.as_ref() == Some(commit);
        let (state, description) = match report.outcome {
            Outcome::Skipped => return None,
            // An outage is not the fault of a commit that is live.
            Outcome::Failed if is_applied && report.errors.iter().all(is_outage) => return None,
            Outcome::Failed => (CommitResult::Failure, format!("Failed: {}", first_few(&report.errors, 1))),
            Outcome::Held => (CommitResult::Pending, format!("Applied; deletions held: {}", report.held().count())),
            Outcome::Succeeded if follows_health && report.health() == Health::Degraded => {
                (CommitResult::Failure, format!("Degraded: {}", first_few(degraded(report).map(ObjectReport::id), 2)))
            }
            Outcome::Succeeded if self.state == State::Degraded && stands(CommitResult::Failure) => return None,
            Outcome::Succeeded => (CommitResult::Success, "Applied".into()),
        };
        if stands(state) {
            return None;
        }
        self.mark = Some((commit.clone(), state));
        Some(CommitState { commit: commit.clone(), state, description })
    }

    pub fn is_new_drift(&mut self, drift: &Drift, now: Instant) -> bool {
        let result = if drift.repaired.is_ok() { "repaired" } else { "left" };
        let managers = drift.edits.iter().filter_map(|edit| edit.manager.as_deref());
        let key = Digest::of([&drift.id.group, &drift.id.to_string(), result].into_iter().chain(managers));
        self.drifts.retain(|_, seen| now.saturating_duration_since(*seen) < DRIFT_QUIET);
        // Past this many at once, the receivers know well enough that something is wrong.
        let has_room = self.drifts.len() < DRIFTS_REMEMBERED || self.drifts.contains_key(&key);
        has_room && self.drifts.insert(key, now).is_none()
    }
}

impl State {
    fn held(objects: impl Iterator<Item = ObjectId>) -> Self {
        let mut objects: Vec<_> = objects.collect();
        objects.sort();
        Self::Held(Digest::of(objects.iter().map(ObjectId::to_string)))
    }
}

fn degraded(report: &SyncReport) -> impl Iterator<Item = &ObjectReport> {
    report.objects.iter().filter(|object| object.health == Some(Health::Degraded))
}

impl FromIterator<String> for Details {
    fn from_iter<T: IntoIterator<Item = String>>(lines: T) -> Self {
        let mut rest = lines.into_iter();
        let lines: Vec<_> = rest.by_ref().take(MAX_DETAILS).collect();
        Self { count: lines.len() + rest.count(), lines }
    }
}

impl Drifts {
    pub fn of(drift: &Drift) -> Self {
        let edited = |Edit { manager, fields }: &Edit| {
            let by = manager.as_ref().map(|manager| format!(" by {manager}")).unwrap_or_default();
            format!("{} edited{by}", first_few(fields, 3)).trim_start().to_owned()
        };
        let what = match &drift.edits[..] {
            _ if drift.was_deleted => "deleted".into(),
            [] => "edited".into(),
            edits => edits.iter().map(edited).collect::<Vec<_>>().join("; "),
        };
        let result = drift.repaired.as_ref().map_or_else(|why| format!("not repaired: {why}"), |()| "repaired".into());
        let details = [format!("{}: {what}; {result}", drift.id)].into_iter().collect();
        Self { details, repaired: drift.repaired.is_ok().into() }
    }

    pub fn absorb(&mut self, later: &Self) {
        self.details.lines.extend_from_slice(&later.details.lines);
        self.details.lines.truncate(MAX_DETAILS);
        self.details.count += later.details.count;
        self.repaired += later.repaired;
    }
}
