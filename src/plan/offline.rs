//! What going from one revision to another would do, as far as their manifests alone can tell.

use super::chart::masking;
use super::contents::{self, Contents};
use super::directives::Directive;
use super::guard::DeleteReason;
use super::prune::{self, AllowPrune, PruneAction, PruneContext};
use super::{Desired, DesiredSet, body, diff, record};
use crate::model::ledger::{Entry, HoldKind, Ledger, Settings};
use crate::model::{Action, Location, Meta, ObjectId, ObjectReport, Owner, Policy, Redactor};
use serde_json::Value;
use std::collections::{HashMap, HashSet};

/// One Sync's step from one revision to the next, among the other Syncs of its cluster.
pub struct Step<'a> {
    pub old: &'a DesiredSet,
    pub new: &'a DesiredSet,
    pub policy: &'a Policy,
    /// What a pass of the old revision has recorded.
    pub recorded: Settings,
    pub location: Option<Location>,
    pub delete_reason: DeleteReason,
    /// A reason to hold every deletion.
    pub hold: Option<(HoldKind, String)>,
    /// All that is declared in the new revision, each with its Sync.
    pub declared: &'a HashMap<ObjectId, Owner>,
    /// The objects that another Sync had in the old revision.
    pub arriving: HashMap<&'a ObjectId, (&'a Owner, &'a Desired)>,
    pub redactor: &'a Redactor,
}

/// The objects and hooks that are not left alone.
pub fn applied(set: &DesiredSet) -> impl Iterator<Item = &Desired> {
    set.objects.iter().chain(&set.hooks).map(|it| &**it).filter(|it| !it.directives.has(Directive::Skip))
}

/// Assumes that the cluster holds exactly the old revision, and prunes by the same rules as a pass.
pub fn compare(step: &Step) -> Vec<ObjectReport> {
    let Step { old, new, policy, redactor, .. } = *step;
    let before: HashMap<&ObjectId, &Desired> = applied(old).map(|desired| (&desired.id, desired)).collect();
    let shown = |id, was: Option<&Desired>, is: Option<&Desired>| {
        let [was, is] = without_generated(was, is);
        diff::unified(id, was, is, redactor)
    };
    let mut reports = Vec::new();
    for desired in new
        .objects
        .iter()
        .chain(&new.hooks)
        .filter(|desired| desired.hook.as_ref().is_none_or(|it| !it.is_never_applied()))
    {
        let arriving = step.arriving.get(&desired.id).filter(|_| !before.contains_key(&desired.id));
        let was = before.get(&desired.id).copied().or(arriving.map(|(_, was)| *was));
        let action = match was {
            _ if desired.directives.has(Directive::Skip) => Action::Skip,
            None => Action::Create,
            Some(was) if is_same(was, desired) || desired.directives.has(Directive::CreateOnly) => Action::Unchanged,
            Some(_) => Action::Update,
        };
        let diff = if action.is_change() { shown(&desired.id, was, Some(desired)) } else { String::new() };
        reports.push(ObjectReport {
            diff,
            message: arriving.map(|(from, _)| format!("it is moving from {from:#}")).unwrap_or_default(),
            ..ObjectReport::new(&desired.id, &desired.resource.version, &desired.source, action)
        });
    }

    let mut ledger = Ledger::empty(&policy.owner);
    ledger.root.settings = step.recorded.clone();
    ledger.entries.extend(
        applied(old)
            .map(|desired| (desired.id.clone(), Entry { body: Some(desired.digest), ..record::entry_for(desired) })),
    );
    let prune_context = PruneContext {
        policy,
        delete_reason: step.delete_reason,
        ledger: &ledger,
        settings: &policy.settings(&step.recorded, step.location.clone()),
        allow: AllowPrune::No,
        declared: new
            .objects
            .iter()
            .chain(&new.hooks)
            .map(|desired| (&desired.id, desired.directives.has(Directive::Skip)))
            .collect(),
        desired_uids: HashSet::new(),
        chart_claims: new.chart_claims(),
        moved: step.declared,
        caution: step.hold.clone(),
        agent_namespace: None,
        tree: prune::InTree { has_documents: !new.documents.is_empty(), retiring: None },
    };
    let live = |desired: &Desired| Meta {
        uid: desired.id.to_string(),
        ..body::metadata(&desired.value()).unwrap_or_default()
    };
    let mut candidates = prune::candidates(&prune_context);
    for candidate in candidates.iter_mut().filter(|candidate| candidate.action == PruneAction::Open) {
        let (id, Some(&was)) = (&candidate.id, before.get(&candidate.id)) else { continue };
        let is_inside = |other: &&Desired| {
            id.is_namespace() && other.id.namespace == id.name || old.defined.get(&other.id.group_kind()) == Some(id)
        };
        let inside = || before.values().copied().filter(is_inside).map(|it| (it.id.clone(), live(it))).collect();
        candidate.contents = Contents::declared_by(id, &was.value(), policy)
            .or_else(|| contents::has_contents(id).then(|| Contents { objects: inside(), ..Contents::default() }));
        candidate.diff = shown(&was.id, Some(was), None);
        candidate.live = Some(live(was));
    }
    prune::decide(&mut candidates, &prune_context);
    reports.extend(candidates.iter().filter_map(|candidate| candidate.report(true)));
    reports
}

fn is_same(was: &Desired, is: &Desired) -> bool {
    let has_generated = !was.generated.is_empty() && !is.generated.is_empty();
    was.body == is.body || has_generated && matches!(without_generated(Some(was), Some(is)), [was, is] if was == is)
}

/// Masks generated values: offline, `lookup` finds nothing, so nobody can tell which ones an upgrade would keep.
fn without_generated(was: Option<&Desired>, is: Option<&Desired>) -> [Value; 2] {
    let [was, is] = [was, is].map(|side| match side {
        Some(desired) => masking::rendered_twice(desired.value(), &desired.generated),
        None => masking::rendered_twice(Value::Null, &[]),
    });
    masking::side_by_side(&was, &is)
}
