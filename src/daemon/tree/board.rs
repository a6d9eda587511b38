//! How far each Sync of a tree has got with the newest expansion, and so whose turn it is.

use super::peers;
use crate::daemon::adapter::{Concern, Trouble};
use crate::model::ledger::LedgerRoot;
use crate::model::roster::Roster;
use crate::model::{Action, Code, Digest, Outcome, Owner, SyncError, SyncReport};
use crate::plan::dependency;
use crate::plan::stage::{Stages, Standing};
use crate::resolve::tree::{Expansion, Need, Node};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

#[derive(Default)]
pub struct Board {
    pub expansion: Option<Arc<Expansion>>,
    pub states: BTreeMap<Owner, State>,
    /// The expansion that has been asked for, and the one under way.
    pub wanted: Option<Wanted>,
    pub running: Option<Wanted>,
    /// How many expansions have ended.
    pub expansions: u64,
    /// The Syncs that need a pass; true for those that need their new spec too.
    pub due: BTreeMap<Owner, bool>,
    /// The children that could not start, since a Sync outside the tree has taken their name.
    displaced: BTreeSet<Owner>,
    /// Rises whenever the tree has changed something, after which a failed pass may succeed.
    pub changes: u64,
    /// `changes` when the last expansion ended.
    pub read_at: u64,
    pub stages: Stages,
    /// Why each child that has left is not retired yet.
    pub leaving: BTreeMap<Owner, Concern>,
}

#[derive(Clone)]
pub struct Wanted {
    pub since: Instant,
    pub outdated: BTreeSet<Owner>,
}

#[derive(Default)]
pub struct State {
    /// Rises with each new spec or revision. A pass that began with an earlier one says nothing about this one.
    pub version: u64,
    pub phase: Phase,
    /// Whether its ledger has this spec, so that its parent need not apply the document first.
    pub is_admitted: bool,
    /// Whether it has ever applied anything.
    pub is_installed: bool,
    /// The identity of what its pass has rendered.
    pub rendered: Option<Digest>,
    /// Whether a pass has ended with this version.
    pub has_ended: bool,
    /// Why its last pass failed. It stands until another has ended.
    pub failure: Option<SyncError>,
    /// Why its objects were not healthy when it last ran. A pass that is skipped does not judge them.
    pub unready: Option<String>,
    /// Why it is not ready, by its last report.
    pub concern: Option<Concern>,
    /// `Board::changes` when its pass began.
    pub changes: u64,
}

#[derive(Clone, Default, PartialEq)]
pub enum Phase {
    #[default]
    Pending,
    /// It has written all that comes before this order.
    Reached(i64),
    Applied,
    Ended(End),
}

#[derive(Clone, PartialEq)]
pub struct End {
    pub outcome: Outcome,
    /// Whether its manifests are applied, by this pass or an earlier one.
    pub is_applied: bool,
    /// Why its objects are not healthy, if it waits for them.
    pub unready: Option<String>,
    /// Whether it never had its turn.
    pub was_blocked: bool,
    pub was_rejected: bool,
    /// Whether another pass may do more once the others have changed something.
    pub may_do_more: bool,
}

#[derive(Debug, PartialEq)]
pub enum Clearance {
    Go,
    Wait(Owner),
    Fail(SyncError),
    Skip(String),
}

impl End {
    pub fn of(report: &SyncReport, node: &Node, is_applied: bool, was_blocked: bool) -> Self {
        let fails_by =
            |codes: &[Code]| !report.errors.is_empty() && report.errors.iter().all(|it| codes.contains(&it.code));
        let has_left_some =
            report.objects.iter().any(|it| matches!(it.action, Action::Hold | Action::Keep | Action::Skip));
        Self {
            outcome: report.outcome,
            is_applied,
            unready: unready(report, node),
            was_blocked,
            was_rejected: fails_by(&[Code::Rejected]),
            may_do_more: match report.outcome {
                Outcome::Failed => fails_by(&[Code::Rejected, Code::Reference, Code::Render, Code::Conflict]),
                _ => has_left_some && node.sync.spec.mode == crate::api::sync::Mode::Enforce,
            },
        }
    }
}

pub fn unready(report: &SyncReport, node: &Node) -> Option<String> {
    let unwell = report.objects.iter().any(|object| object.is_unsettled);
    dependency::lacks_health(report).filter(|_| node.sync.spec.wait && report.outcome.is_applied() && unwell)
}

/// Why a Sync that is skipped was not ready when it last ran, going by its ledger.
pub fn unready_on_record(root: &LedgerRoot, node: &Node) -> Option<String> {
    let spec = &node.sync.spec;
    let attempt = root.attempt.as_ref()?;
    let has_failed = attempt.errors.iter().any(|it| !matches!(it.code, Code::Cancelled | Code::Superseded));
    let is_finished = attempt.outcome.is_some_and(|it| it.is_applied());
    let was_healthy = root.history.last().is_some_and(|last| last.healthy == Some(true));
    let awaits_health = spec.wait || !spec.health_checks.is_empty();
    match () {
        () if has_failed => Some("its last pass failed".into()),
        () if awaits_health && !is_finished && !was_healthy => Some("it was never seen healthy".into()),
        () => None,
    }
}

impl State {
    pub fn end(&mut self, mut end: End, unready_on_record: Option<String>) {
        match end.outcome {
            Outcome::Skipped => end.unready = self.unready.clone().or(unready_on_record),
            _ => self.unready.clone_from(&end.unready),
        }
        self.phase = Phase::Ended(end);
    }

    /// Takes in a change of health between passes.
    pub fn set_unready(&mut self, unready: Option<String>) {
        if let Phase::Ended(end) = &mut self.phase
            && end.outcome != Outcome::Skipped
        {
            end.unready.clone_from(&unready);
            self.unready = unready;
        }
    }
}

impl Board {
    pub fn node(&self, owner: &Owner) -> Option<&Node> {
        self.expansion.as_ref()?.nodes.get(owner)
    }

    /// Asks for an expansion that reads `owner` again. Returns the count of expansions at which that is done.
    pub fn request(&mut self, owner: Option<&Owner>, since: Instant) -> u64 {
        let wanted = self.wanted.get_or_insert(Wanted { since, outdated: BTreeSet::new() });
        wanted.since = wanted.since.max(since);
        wanted.outdated.extend(owner.cloned());
        self.expansions + 1 + u64::from(self.running.is_some())
    }

    /// The next expansion refuses the child, or else starts it, if its name is free again.
    pub fn displace(&mut self, owner: Owner, since: Instant) {
        self.displaced.insert(owner);
        self.request(None, since);
    }

    pub fn is_expanding(&self) -> bool {
        self.wanted.is_some() || self.running.is_some()
    }

    /// Whether nothing is running or due.
    pub fn is_quiet(&self) -> bool {
        !self.is_expanding()
            && self.due.is_empty()
            && self.states.values().all(|it| matches!(it.phase, Phase::Ended(_)))
    }

    /// Takes in a new expansion. Returns the Syncs that it lacks. `roster` stands in for the ledgers that were not read.
    pub fn adopt(&mut self, expansion: Arc<Expansion>, roster: Option<&Roster>) -> Vec<Owner> {
        let before = self.expansion.replace(expansion.clone());
        self.stages.renew(|owner| expansion.nodes.get(owner)?.limit());
        for (owner, node) in &expansion.nodes {
            let was = before.as_ref().and_then(|before| before.nodes.get(owner));
            if let Some(limit) = node.limit().filter(|_| was.and_then(Node::limit).is_none()) {
                let remembered = roster.map(|roster| roster.get(owner).and_then(|it| it.rollout).map(Standing::from));
                let standing = match remembered {
                    _ if !node.reading.has_connected => remembered.unwrap_or(Some(Standing::Unchecked)),
                    Some(Some(Standing::Failed)) => Some(Standing::UncheckedFailure),
                    _ => node.reading.recorded.is_rolling.then_some(Standing::Unchecked),
                };
                self.stages.set(owner, standing.map(|it| (limit, it)));
            }
            let has_new_spec = was.is_none_or(|was| was.sync != node.sync);
            let identity = |node: &Node| node.content().map(|content| content.identity);
            let state = self.states.entry(owner.clone()).or_default();
            // A reading may catch up with what the pass has already rendered, or be ahead of it.
            let is_ahead =
                identity(node).is_some_and(|now| was.and_then(identity) != Some(now) && state.rendered != Some(now));
            if has_new_spec
                || is_ahead
                || was.is_some_and(|was| (was.offered(), &was.refusal) != (node.offered(), &node.refusal))
            {
                let State { version, failure, unready, concern, .. } = std::mem::take(state);
                *state = State { version: version + 1, failure, unready, concern, ..State::default() };
                *self.due.entry(owner.clone()).or_default() |= has_new_spec;
            }
        }
        let gone: Vec<_> = self.states.keys().filter(|it| !expansion.nodes.contains_key(it)).cloned().collect();
        gone.iter().for_each(|owner| _ = (self.states.remove(owner), self.due.remove(owner)));
        let leaving = |owner: &Owner| Concern::new(Trouble::Waiting, format!("{owner:#} is about to be retired"));
        self.leaving.extend(gone.iter().map(|owner| (owner.clone(), leaving(owner))));
        self.leaving.retain(|owner, _| !expansion.nodes.contains_key(owner));
        let displaced = std::mem::take(&mut self.displaced);
        self.due.extend(displaced.into_iter().filter(|it| expansion.nodes.contains_key(it)).map(|it| (it, true)));
        if let Some((before, Wanted { since, .. })) = before.zip(self.running.take()) {
            peers::left_behind(&before, &expansion).iter().for_each(|peer| _ = self.request(Some(peer), since));
        }
        self.expansions += 1;
        self.changes += 1;
        self.read_at = self.changes;
        gone
    }

    /// Asks for another pass of the Syncs that have ended and `may_do_more`. Returns false if there are none.
    pub fn try_again(&mut self) -> bool {
        let changes = self.changes;
        let is_due =
            |state: &State| matches!(&state.phase, Phase::Ended(end) if end.may_do_more && state.changes < changes);
        let due: Vec<_> =
            self.states.iter().filter(|(_, state)| is_due(state)).map(|(owner, _)| owner.clone()).collect();
        due.iter().for_each(|owner| self.reopen(owner));
        !due.is_empty()
    }

    /// Gives those that were blocked another turn, once nothing blocks them. This is part of every change, so that
    /// nobody takes their last failure for an answer to it.
    pub fn unblock(&mut self) {
        let is_free = |board: &Self, owner: &Owner, state: &State| {
            matches!(&state.phase, Phase::Ended(end) if end.was_blocked)
                && matches!(board.clearance(owner), Clearance::Go | Clearance::Wait(_))
        };
        while let Some(owner) =
            self.states.iter().find(|(owner, state)| is_free(self, owner, state)).map(|(it, _)| it.clone())
        {
            self.reopen(&owner);
        }
    }

    fn reopen(&mut self, owner: &Owner) {
        self.states.entry(owner.clone()).and_modify(|state| state.phase = Phase::Pending);
        self.due.entry(owner.clone()).or_default();
    }

    /// Whether the Sync has applied the expansion's manifests, and may write.
    pub fn has_applied(&self, owner: &Owner) -> bool {
        match self.phase(owner) {
            Some(Phase::Ended(end)) => end.is_applied && end.outcome != Outcome::Skipped,
            phase => phase == Some(&Phase::Applied),
        }
    }

    /// One that is being read again may be about to get other children.
    pub fn phase(&self, owner: &Owner) -> Option<&Phase> {
        let is_outdated = self.wanted.iter().chain(&self.running).any(|it| it.outdated.contains(owner));
        self.states.get(owner).map(|state| if is_outdated { &Phase::Pending } else { &state.phase })
    }

    /// Whether the Sync may change anything now.
    pub fn clearance(&self, owner: &Owner) -> Clearance {
        let Some((expansion, node)) = self.expansion.as_ref().zip(self.node(owner)) else { return Clearance::Go };
        let (is_admitted, is_installed) =
            self.states.get(owner).map_or((false, false), |state| (state.is_admitted, state.is_installed));
        worst(expansion.needs(node, is_admitted && is_installed).iter().map(|need| match need {
            Need::Parent(parent, order) => self.of_parent(parent, *order, node, is_admitted),
            Need::Ready(other) => self.of_ready(other),
        }))
    }

    /// Whether the children before `order` are ready.
    pub fn clearance_before(&self, parent: &Owner, order: i64) -> Clearance {
        let earlier = self.expansion.iter().flat_map(|it| it.needs_before(parent, order));
        worst(earlier.map(|other| self.of_ready(&other)))
    }

    pub fn of_parent(&self, parent: &Owner, order: i64, child: &Node, is_admitted: bool) -> Clearance {
        match self.phase(parent) {
            None | Some(Phase::Applied) => Clearance::Go,
            Some(Phase::Reached(reached)) if *reached > order => Clearance::Go,
            Some(Phase::Pending | Phase::Reached(_)) => Clearance::Wait(parent.clone()),
            // A set that has failed changes nothing, since its files may say where a commit is not to go.
            Some(Phase::Ended(end)) if child.sync.spec.is_generated() && end.outcome == Outcome::Failed => {
                Clearance::Skip(format!("it takes no new revision while its set, {parent:#}, fails"))
            }
            // Argo CD applies what it can, and what it could not may need the CRDs of this very child.
            Some(Phase::Ended(end)) if end.is_applied || is_admitted || child.is_application() && end.was_rejected => {
                Clearance::Go
            }
            Some(Phase::Ended(end)) if end.outcome == Outcome::Failed => {
                blocked(format!("its document has changed, and its parent, {parent:#}, has failed to apply that"))
            }
            Some(Phase::Ended(_)) => {
                Clearance::Skip(format!("it waits for its parent, {parent:#}, to apply its document"))
            }
        }
    }

    fn of_ready(&self, other: &Owner) -> Clearance {
        match self.phase(other) {
            None if self.expansion.iter().any(|it| it.ignored.contains(other)) => Clearance::Go,
            None => blocked(format!("it depends on {other:#}, which the tree does not declare")),
            Some(Phase::Ended(end)) => match &end.unready {
                _ if end.outcome == Outcome::Failed => blocked(format!("it depends on {other:#}, which failed")),
                _ if !end.is_applied => {
                    Clearance::Skip(format!("it waits for {other:#}, which has not applied this revision"))
                }
                Some(lack) if end.outcome == Outcome::Skipped => {
                    Clearance::Skip(format!("it waits for {other:#}, which is skipped, and {lack}"))
                }
                Some(lack) => blocked(format!("it depends on {other:#}, but {lack}")),
                None => Clearance::Go,
            },
            Some(_) => Clearance::Wait(other.clone()),
        }
    }
}

fn blocked(message: String) -> Clearance {
    Clearance::Fail(SyncError::new(Code::Dependency, message))
}

fn worst(clearances: impl Iterator<Item = Clearance>) -> Clearance {
    let rank = |clearance: &Clearance| match clearance {
        Clearance::Fail(_) => 0,
        Clearance::Skip(_) => 1,
        Clearance::Wait(_) => 2,
        Clearance::Go => 3,
    };
    clearances.min_by_key(rank).unwrap_or(Clearance::Go)
}
