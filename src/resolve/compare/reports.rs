//! Sets the Syncs of the two sides against each other.

use super::differences;
use super::trees::{Compared, Trees, rendered};
use crate::api::member::Hop;
use crate::health::HealthChecker;
use crate::model::ledger::Settings;
use crate::model::roster::{Enrolled, Roster};
use crate::model::{Action, Code, ObjectId, ObjectReport, Outcome, Owner, Policy, Redactor, Rendered, SyncReport};
use crate::plan::guard::DeleteReason;
use crate::plan::offline::{self, Step, applied};
use crate::plan::prepare::{self, Context};
use crate::plan::redaction::Redacted;
use crate::plan::{Desired, DesiredSet};
use crate::resolve::tree::Node;
use std::collections::{BTreeSet, HashMap};

/// A Sync on one side.
struct State<'a> {
    node: &'a Node,
    owner: Owner,
    policy: Policy,
    /// `None` if it cannot be rendered. The set is then empty.
    rendered: Option<&'a Rendered>,
    set: DesiredSet,
}

/// One tree's Syncs, each with its old state and its new. Those that have left come last.
type Pairs<'a> = Vec<[Option<State<'a>>; 2]>;

/// The objects of all Syncs in one cluster.
#[derive(Default)]
struct Place<'a> {
    declared: HashMap<ObjectId, Owner>,
    /// What a Sync had on the old side, and has no more.
    released: HashMap<&'a ObjectId, (&'a State<'a>, &'a Desired)>,
}

struct Reporter<'a> {
    trees: &'a Trees,
    roster: Roster,
    against: &'a str,
    places: &'a HashMap<Vec<Hop>, Place<'a>>,
}

/// A report for each Sync whose root is `chosen`.
pub fn all(trees: &[Trees], against: &str, chosen: &[Owner]) -> Vec<Compared> {
    let pairs: Vec<_> = trees.iter().map(pairs).collect();
    let mut places = HashMap::<_, Place>::new();
    for [old, new] in pairs.iter().flatten() {
        let ids: BTreeSet<_> = new.iter().flat_map(|new| applied(&new.set)).map(|it| &it.id).collect();
        if let Some(new) = new {
            let declared = &mut places.entry(new.node.sync.hops()).or_default().declared;
            declared.extend(ids.iter().map(|id| ((*id).clone(), new.owner.clone())));
        }
        if let Some(old) = old {
            let released = applied(&old.set).filter(|it| !ids.contains(&it.id)).map(|it| (&it.id, (old, it)));
            places.entry(old.node.sync.hops()).or_default().released.extend(released);
        }
    }
    let mut compared = Vec::new();
    for (trees, pairs) in trees.iter().zip(&pairs).filter(|(trees, _)| chosen.contains(&trees.root)) {
        compared.extend(Reporter { trees, roster: trees.roster(), against, places: &places }.tree(pairs));
    }
    // A diff that could compare nothing must not pass for one that found no changes.
    let has_any = compared.iter().any(|it| it.report.outcome != Outcome::Skipped);
    for Compared { report, .. } in compared.iter_mut().filter(|it| it.report.outcome == Outcome::Skipped) {
        if has_any {
            report.warnings.extend(report.errors.drain(..).map(|problem| problem.message));
        } else if !report.errors.is_empty() {
            (report.outcome, report.message) = (Outcome::Failed, String::new());
        }
    }
    compared
}

fn pairs(trees: &Trees) -> Pairs<'_> {
    let all = trees.new.iter().chain(&trees.old).flat_map(|side| side.in_order()).map(Node::owner);
    let mut seen = BTreeSet::new();
    all.filter(|owner| seen.insert(owner.clone()))
        .map(|owner| trees.nodes(&owner).map(|it| it.map(State::of)))
        .collect()
}

impl<'a> State<'a> {
    fn of(node: &'a Node) -> Self {
        let policy = Policy::of_sync(&node.sync);
        let rendered = rendered(node);
        let discovery = &Default::default();
        let entries = &Default::default();
        let context = Context { policy: &policy, discovery, entries, health_checker: &HealthChecker::default() };
        // The reading has prepared the same manifests, and has failed if that did.
        let set = rendered.and_then(|rendered| prepare::prepare(rendered, &context).ok()).unwrap_or_default();
        Self { node, owner: node.owner(), policy, rendered, set }
    }

    fn recorded(&self) -> Settings {
        self.policy.settings(&Settings::default(), self.node.location())
    }

    fn add_secrets_to(&self, redactor: &mut Redactor) {
        self.rendered.iter().for_each(|rendered| redactor.merge(&rendered.redactor));
        self.node.sync.spec.member.iter().for_each(|member| redactor.merge(&member.secrets.0));
    }
}

impl Reporter<'_> {
    fn tree(&self, pairs: &Pairs) -> Vec<Compared> {
        let removed: Vec<_> = pairs.iter().filter_map(|[old, new]| old.as_ref().filter(|_| new.is_none())).collect();
        let going =
            removed.iter().map(|old| self.removed(old, 0)).map(|it| it.count(Action::Prune) + it.count(Action::Hold));
        let going = going.sum();
        let present = pairs.iter().filter_map(|[old, new]| Some(self.present(old.as_ref(), new.as_ref()?)));
        present
            .chain(removed.iter().map(|old| Compared { report: self.removed(old, going), is_quiet: false }))
            .collect()
    }

    /// For a Sync that the new side has.
    fn present(&self, old: Option<&State>, new: &State) -> Compared {
        let mut report = new.node.report();
        let mut redactor = Redactor::default();
        old.into_iter().chain([new]).for_each(|state| state.add_secrets_to(&mut redactor));
        report.differences = match old {
            Some(old) if old.node.is_translated && new.node.is_translated => {
                differences::of_settings(old.node, new.node)
            }
            Some(_) => Vec::new(),
            None => vec!["it is new".into()],
        };
        let Some(after) = new.rendered else {
            if old.is_some_and(|old| self.fails_alike(old, new)) {
                report.outcome = Outcome::Skipped;
                report.message = format!("it is not compared, since it fails in the same way at {}", self.against);
            }
            return Compared { report: Redacted::new(report, &redactor).into_inner(), is_quiet: false };
        };
        let nothing = DesiredSet::default();
        let place = &self.places[&new.node.sync.hops()];
        let arriving: Vec<_> = applied(&new.set).filter_map(|it| place.released.get(&it.id)).collect();
        arriving.iter().for_each(|(from, _)| from.add_secrets_to(&mut redactor));
        report.objects = offline::compare(&Step {
            old: old.map_or(&nothing, |old| &old.set),
            new: &new.set,
            policy: &new.policy,
            recorded: old.map(State::recorded).unwrap_or_default(),
            location: new.node.location(),
            delete_reason: DeleteReason::Prune,
            hold: None,
            declared: &place.declared,
            arriving: arriving.iter().map(|(from, was)| (&was.id, (&from.owner, *was))).collect(),
            redactor: &redactor,
        });
        report.warnings.clone_from(&after.warnings);
        let has_other_objects = report.objects.iter().any(|it| !matches!(it.action, Action::Unchanged | Action::Skip));
        let before = old.and_then(|old| old.rendered);
        let waiting = before
            .filter(|_| has_other_objects && !self.trees.has_same_files(&new.node.sync))
            .and_then(|it| differences::of_waiting_chart(it, (new.node, after)));
        report.warnings.extend(waiting);
        report
            .differences
            .extend(before.iter().flat_map(|it| differences::of_ciphertext(it, after, has_other_objects)));
        report.differences.extend(before.iter().flat_map(|it| differences::of_recipients(it, after)));
        report
            .differences
            .extend(differences::of_lost_decryption(old.map(|it| it.node).zip(before), (new.node, after)));
        if let Some(problem) =
            old.and_then(|old| old.node.problems().into_iter().find(|it| it.code != Code::PathNotFound))
        {
            report.differences.push(format!("it cannot be rendered at {}, so all of it is shown as new", self.against));
            report.warnings.push(format!("at {}: {problem}", self.against));
        }
        if after.lacks_a_chart {
            report.message = "its chart and values are the same, so the chart is not rendered".into();
        }
        // The placeholders of a Sync whose documents have changed may be in those.
        let is_alike = before.is_some_and(|before| before.digest() == after.digest());
        let is_quiet = !has_other_objects && report.differences.is_empty() && (is_alike || report.warnings.is_empty());
        Compared { report: Redacted::new(report, &redactor).into_inner(), is_quiet }
    }

    /// Whether the change has no part in the Sync's failure.
    fn fails_alike(&self, old: &State, new: &State) -> bool {
        // A document fails no differently for being on another line.
        let words = |state: &State| {
            let problems = state.node.problems().into_iter();
            problems.map(|problem| problem.message.replace(|c: char| c.is_ascii_digit(), "")).collect::<Vec<_>>()
        };
        // A chart may insist on a value that only the cluster has, whatever else it is given.
        let lacks_values = new.node.is_translated && !new.node.has_its_values && new.node.sync.spec.helm.is_some();
        let is_innocent =
            self.trees.is_unchanged(&new.owner) || lacks_values && self.trees.has_same_files(&new.node.sync);
        is_innocent && words(old) == words(new)
    }

    /// For a Sync that only the old side has. `going` counts the objects that the whole tree would lose.
    fn removed(&self, old: &State, going: usize) -> SyncReport {
        let parent = old.node.parent().map(Owner::to_string);
        let child = self.roster.get(&old.owner);
        let roster = &self.roster;
        if let Some(hider) = child.and_then(|child| self.trees.hider(child, roster)) {
            let message = format!("it is not compared, since {hider:#} cannot be rendered");
            return SyncReport { parent, ..SyncReport::skipped(&old.owner, message) };
        }
        let mut report =
            SyncReport { parent, differences: vec!["it is removed".into()], ..SyncReport::new(&old.owner) };
        let in_tree = self.trees.new.as_ref().zip(child);
        let stays = in_tree.is_some_and(|(new, child)| new.stays(child, roster));
        if stays {
            report.message = "its document is not pruned, so it stays until `espalier delete` retires it".into();
        } else if child.is_none() {
            report.message = "this is what `espalier delete` would do; until then nothing is deleted".into();
        }
        if old.rendered.is_none() {
            report.warnings.push(format!("it cannot be rendered at {}, so its objects are not known", self.against));
        }
        let mut redactor = Redactor::default();
        old.add_secrets_to(&mut redactor);
        let keeps = stays || self.keeps_objects(old, child);
        report.objects = offline::compare(&Step {
            old: &old.set,
            new: &DesiredSet::default(),
            policy: &Policy { keep_objects: Some(keeps), ..old.policy.clone() },
            recorded: old.recorded(),
            location: None,
            delete_reason: DeleteReason::Finalize,
            hold: in_tree.and_then(|(new, child)| new.hold_of(child, roster, going)),
            declared: &self.places[&old.node.sync.hops()].declared,
            arriving: HashMap::new(),
            redactor: &redactor,
        });
        if keeps {
            report.objects.iter_mut().for_each(|object| self.explain_keeping(object, old));
        }
        Redacted::new(report, &redactor).into_inner()
    }

    /// Whether the Sync's objects outlive it, by its own settings or those of an ancestor that leaves with it.
    fn keeps_objects(&self, old: &State, child: Option<&Enrolled>) -> bool {
        let ancestors = child.into_iter().flat_map(|child| self.roster.ancestors(child));
        let gone = ancestors.map_while(|owner| match self.trees.nodes(owner) {
            [old, None] => old,
            _ => None,
        });
        let has_left = |owner: &Owner| self.trees.nodes(owner)[1].is_none();
        gone.chain([old.node]).any(|node @ Node { sync, declaration, .. }| {
            declaration.is_kept
                || declaration.outlives_parent && node.parent().is_some_and(has_left)
                || declaration.is_suspended
                || Policy::of_sync(sync).keeps_on_delete(&Settings::default())
        })
    }

    /// The plan names `keepObjects`, which the Sync need not have set.
    fn explain_keeping(&self, object: &mut ObjectReport, old: &State) {
        object.message = match self.places[&old.node.sync.hops()].declared.get(&object.id()) {
            Some(owner) => crate::plan::prune::moving_to(owner),
            None => "it outlives its Sync".into(),
        };
    }
}
