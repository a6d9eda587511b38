//! Reads one root on both sides. A chart from a repository is left out until something about it is found to differ.

use crate::api::sync::Sync;
use crate::model::roster::{Enrolled, Roster};
use crate::model::{Action, Outcome, Owner, Rendered, SyncReport, child_name};
use crate::resolve::resolver::SyncResolver;
use crate::resolve::side::{Side, Subjects};
use crate::resolve::tree::{Expander, Expansion, Node, Refresh, Use};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The old side and the new, each with the resolver that reads it.
pub struct Sides([(Side, SyncResolver); 2]);

impl Sides {
    pub fn new(resolver: &SyncResolver, subjects: Subjects) -> Self {
        Self(subjects.into_sides().map(|side| (side.clone(), resolver.detached(Some(side)))))
    }
}

/// What is known of one Sync.
pub struct Compared {
    pub report: SyncReport,
    /// Whether it has nothing to tell, and so is only counted.
    pub is_quiet: bool,
}

/// One root's tree on each side that has the root.
pub struct Trees {
    pub root: Owner,
    pub old: Option<Expansion>,
    pub new: Option<Expansion>,
    sides: [Side; 2],
    expanders: [Option<Expander>; 2],
    /// The Syncs to read again. `None` if the trees are as they will stay.
    outdated: Option<BTreeSet<Owner>>,
}

pub fn rendered(node: &Node) -> Option<&Rendered> {
    node.content().filter(|_| !node.has_failed())?.rendered.as_ref()
}

impl Trees {
    pub fn new(Sides(sides): &Sides, root: Owner, syncs: [Option<Arc<Sync>>; 2]) -> Self {
        let expander = |at: usize| Some(Expander::new(&sides[at].1, syncs[at].as_ref()?, None, Use::Placeholders));
        let expanders = [0, 1].map(expander);
        let sides = sides.each_ref().map(|(side, _)| side.clone());
        Self { root, old: None, new: None, sides, expanders, outdated: Some(BTreeSet::new()) }
    }

    pub async fn read(&mut self) {
        while let Some(outdated) = self.outdated.take() {
            let refresh = Refresh { outdated, ..Refresh::since(self.sides[0].since()) };
            let [old, new] = &mut self.expanders;
            if let Some(new) = new {
                self.new = Some(new.expand(refresh.clone()).await);
            }
            if let Some(old) = old {
                new.iter().for_each(|new| old.learn_from(new));
                self.old = Some(old.expand(refresh).await);
            }
            self.want_charts(|trees, node| !trees.is_unchanged(&node.owner()));
        }
    }

    /// The Sync on the old side and on the new.
    pub fn nodes(&self, owner: &Owner) -> [Option<&Node>; 2] {
        [&self.old, &self.new].map(|side| side.as_ref()?.nodes.get(owner))
    }

    /// Whether the Sync has the same settings, values and files on both sides.
    pub fn is_unchanged(&self, owner: &Owner) -> bool {
        let [Some(old), Some(new)] = self.nodes(owner) else { return false };
        let is_defined_alike = match (old.is_translated, new.is_translated) {
            (true, true) => old.sync == new.sync,
            (false, false) => old.declaration.digest == new.declaration.digest,
            _ => false,
        };
        is_defined_alike && self.has_same_files(&new.sync)
    }

    pub fn has_same_files(&self, sync: &Sync) -> bool {
        self.sides[0].reads_of(sync) == self.sides[1].reads_of(sync)
    }

    /// The children that the old side would have enrolled.
    pub fn roster(&self) -> Roster {
        let mut roster = Roster::default();
        self.old.iter().for_each(|old| old.enrol(&mut roster));
        roster
    }

    /// The Sync that cannot be rendered now, and may still declare this child of the old side.
    pub fn hider(&self, child: &Enrolled, roster: &Roster) -> Option<Owner> {
        let new = self.new.as_ref()?;
        let has_failed = |node: &&Node| node.has_failed();
        let is_its_set = |node: &&Node| {
            let gone = roster.ancestors(child).filter_map(|it| roster.get(it)).chain([child]);
            let mut sets = gone.filter_map(Enrolled::application_set);
            sets.any(|set| node.sync.name == child_name::of(set))
        };
        let pruner = new.nodes.get(new.pruner(child, roster)).filter(has_failed);
        pruner.or_else(|| new.nodes.values().filter(has_failed).find(is_its_set)).map(Node::owner)
    }

    /// Asks for the unchanged charts that might alter what `compared` says, and returns their number.
    pub fn want_charts_for(&mut self, compared: &[Compared]) -> usize {
        let reports = || compared.iter().map(|it| &it.report);
        let going =
            || reports().flat_map(|it| &it.objects).filter(|it| matches!(it.action, Action::Prune | Action::Hold));
        let namespaces: Vec<_> = going().filter(|it| it.id().is_namespace()).map(|it| it.name.as_str()).collect();
        let nodes = |report: &SyncReport| self.nodes(&Owner::sync(&report.namespace, &report.name));
        // A chart may declare the source or project that a document lacks.
        let is_refused =
            |it: &SyncReport| it.outcome == Outcome::Failed && nodes(it)[1].is_some_and(|it| !it.is_translated);
        // Its objects count towards the share of the tree that may go.
        let retired = reports().filter(|it| matches!(nodes(it), [Some(_), None]));
        let retired: usize = retired.map(|it| it.count(Action::Prune) + it.count(Action::Hold)).sum();
        let is_mass = retired > 0 && self.new.as_ref().is_some_and(|new| new.mass_hold(retired).is_some());
        let wants_all = is_mass || reports().any(is_refused);
        self.want_charts(|_, Node { sync, .. }| {
            let charts = sync.spec.helm.iter().chain(sync.spec.other_sources.iter().flat_map(|other| &other.helm));
            let moved_to = sync.spec.kustomize.iter().filter_map(|overlay| overlay.namespace.as_deref());
            let mut used =
                charts.filter_map(|helm| helm.namespace.as_deref()).chain(moved_to).chain([sync.default_namespace()]);
            wants_all || used.any(|namespace| namespaces.contains(&namespace))
        })
    }

    fn want_charts(&mut self, is_wanted: impl Fn(&Self, &Node) -> bool) -> usize {
        let nodes = self.old.iter().chain(&self.new).flat_map(|side| side.nodes.values());
        let partial = nodes.filter(|node| rendered(node).is_some_and(|it| it.lacks_a_chart) && is_wanted(self, node));
        let wanted: BTreeSet<_> =
            partial.filter(|node| self.sides[0].want_charts_of(&node.sync)).map(Node::owner).collect();
        let count = wanted.len();
        self.outdated = (count > 0).then_some(wanted);
        count
    }
}
