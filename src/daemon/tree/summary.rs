//! How the descendants are doing, for those who are told of the root alone: its resource, and its commit status.

use super::board::{Board, State};
use crate::daemon::adapter::{Concern, Trouble};
use crate::model::error::first_few;
use crate::model::{
    Action, Code, Health, ObjectId, ObjectReport, Outcome, Owner, Position, SyncError, SyncReport, Verdict,
};
use std::collections::BTreeMap;

const MAX_FAILURES: usize = 5;

#[derive(Clone, Default, PartialEq)]
pub struct Summary {
    failures: Vec<SyncError>,
    unfinished: Option<Owner>,
    /// For a set: one for each kind of trouble that its Syncs have, the worst first.
    pub concerns: Vec<Concern>,
}

impl Summary {
    pub fn of(board: &Board) -> Self {
        let root = board.expansion.as_ref().map(|it| &it.root);
        let descendants = || board.states.iter().filter(|(owner, _)| Some(*owner) != root);
        let failed = |(owner, state): (&Owner, &State)| {
            let message = format!("its child, {owner:#}, has failed: {}", state.failure.as_ref()?);
            Some(SyncError::new(Code::Dependency, message))
        };
        let is_set = root.and_then(|root| board.node(root)).is_some_and(|it| it.sync.spec.set.is_some());
        let concerns = descendants().filter_map(|(_, state)| state.concern.as_ref()).chain(board.leaving.values());
        Self {
            failures: descendants().filter_map(failed).take(MAX_FAILURES).collect(),
            unfinished: descendants().find(|(_, state)| !state.has_ended).map(|(owner, _)| owner.clone()),
            concerns: if is_set { first_of_each_kind(concerns) } else { Vec::new() },
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        (&self.failures, self.unfinished.is_some(), &self.concerns)
            == (&other.failures, other.unfinished.is_some(), &other.concerns)
    }

    /// The root's report, which is no success while a descendant has failed or is under way.
    pub fn added_to(&self, report: &SyncReport) -> SyncReport {
        let mut report = report.clone();
        if report.outcome.is_applied() && !self.failures.is_empty() {
            (report.outcome, report.errors) = (Outcome::Failed, self.failures.clone());
        }
        if let Some(child) = &self.unfinished {
            let id = ObjectId::new("espalier.dev", "Sync", &child.namespace, &child.name);
            let mut object = ObjectReport::new(&id, "v1alpha1", &Position::default(), Action::Unchanged);
            object.set_verdict(&Verdict::new(Health::Progressing, "this child's pass has not ended"));
            report.objects.push(object);
        }
        report
    }
}

fn first_of_each_kind<'a>(concerns: impl Iterator<Item = &'a Concern>) -> Vec<Concern> {
    let mut kinds = BTreeMap::new();
    concerns.for_each(|it| kinds.entry(it.trouble).or_insert((it, 0)).1 += 1);
    let counted = |(first, count): (&Concern, usize)| match count {
        1 => first.clone(),
        _ => Concern::new(first.trouble, format!("{} (1 of {count} such Syncs)", first.message)),
    };
    kinds.into_values().map(counted).collect()
}

/// Why a child is not ready. `is_applied` says whether it has the manifests of the tree's revision.
pub fn concern(report: &SyncReport, is_applied: bool) -> Option<Concern> {
    let with_health = |health| {
        let object = report.objects.iter().find(|it| it.health == Some(health))?;
        Some(format!("{} is {health}: {}", object.id(), object.health_reason))
    };
    let is_behind = report.outcome == Outcome::Skipped && !is_applied || report.awaits_request;
    let waiting = report.waiting.as_ref().map(|it| &it.message).or(is_behind.then_some(&report.message));
    let troubles = [
        (Trouble::Failed, (report.outcome == Outcome::Failed).then(|| first_few(&report.errors, 1))),
        (Trouble::Held, report.approval().map(|it| holds(report, &format!("run `{}`", it.command())))),
        (Trouble::Degraded, with_health(Health::Degraded)),
        (Trouble::Waiting, waiting.cloned()),
        (Trouble::Progressing, with_health(Health::Progressing)),
    ];
    troubles.into_iter().find_map(|(trouble, why)| Some(named(report, trouble, &why?)))
}

/// Why a child that has left the tree of `root` is not retired yet.
pub fn concern_of_leaving(report: &SyncReport, root: &Owner) -> Option<Concern> {
    let approve = format!("approve {root:#}: run `espalier approve {} -n {}`", root.name, root.namespace);
    match report.outcome {
        Outcome::Succeeded => None,
        Outcome::Held => Some(named(report, Trouble::Held, &holds(report, &approve))),
        Outcome::Failed | Outcome::Skipped => concern(report, false),
    }
}

fn holds(report: &SyncReport, remedy: &str) -> String {
    let held = first_few(report.held().map(|it| format!("{} ({})", it.id(), it.message)), 1);
    format!("deletions are held: {held}; to release them, {remedy}")
}

fn named(report: &SyncReport, trouble: Trouble, why: &str) -> Concern {
    Concern::new(trouble, format!("{:#}: {why}", Owner::sync(&report.namespace, &report.name)))
}
