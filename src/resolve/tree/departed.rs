//! Which children have left a tree, whether they stay, and why their deletions are held.

use super::node::{Expansion, Node};
use crate::model::ledger::HoldKind;
use crate::model::roster::{Enrolled, Roster};
use crate::model::{Location, Owner, child_name};

impl Expansion {
    /// Enters the tree's children in the roster.
    pub fn enrol(&self, roster: &mut Roster) {
        // Once a new set's Applications are entered, nothing shows that it is new.
        let undecided = self.missing(roster).filter(|child| !child.is_leaving && child.hold.is_none());
        let held =
            undecided.filter_map(|it| Some(Enrolled { hold: Some(self.replaced_set(it, roster)?), ..it.clone() }));
        held.collect::<Vec<_>>().into_iter().for_each(|child| roster.put(child));
        for node in self.nodes.values() {
            let known = roster.get(&node.owner());
            // A refused document says nothing reliable about where its objects are.
            if let Some(mut child) = self.enrolled(node).filter(|_| node.is_translated || known.is_none()) {
                child.origin = child.origin.or_else(|| known?.origin.clone());
                child.rollout = known.and_then(|it| it.rollout);
                // One that is leaving stays so until its own pass has called that off.
                roster.put(known.filter(|it| it.is_leaving).cloned().unwrap_or(child));
            }
        }
        // The document may be removed next, and its annotation with it.
        roster.children.iter_mut().for_each(|child| child.is_kept |= self.ignores(child));
        self.describe(roster);
    }

    /// The children whose way to their cluster is no longer the one in the roster.
    pub fn relocated(&self, roster: &Roster) -> Vec<Owner> {
        let children = self.nodes.values().filter(|node| node.is_translated).filter_map(|node| self.enrolled(node));
        let has_moved = |now: &Enrolled| roster.get(&now.owner).is_some_and(|was| was.cluster != now.cluster);
        children.filter(has_moved).map(|child| child.owner).collect()
    }

    fn ignores(&self, child: &Enrolled) -> bool {
        let set = child.application_set().map(child_name::of);
        !self.nodes.contains_key(&child.owner)
            && self.ignored.iter().any(|it| *it == child.owner || Some(&it.name) == set.as_ref())
    }

    /// The children of the roster that the tree lacks, whether they have left or their parent cannot be read.
    pub fn missing<'a>(&'a self, roster: &'a Roster) -> impl Iterator<Item = &'a Enrolled> {
        roster.children.iter().filter(|child| !self.nodes.contains_key(&child.owner))
    }

    /// The children that are known to have left.
    pub fn departed<'a>(&'a self, roster: &'a Roster) -> impl Iterator<Item = &'a Enrolled> {
        let is_sure = !self.nodes.values().any(Node::has_failed);
        self.missing(roster).filter(move |_| is_sure)
    }

    /// The nearest ancestor that is still in the tree. Its pass is what would prune the child's document.
    pub fn pruner<'a>(&'a self, child: &'a Enrolled, roster: &'a Roster) -> &'a Owner {
        roster.ancestors(child).find(|it| self.nodes.contains_key(it)).unwrap_or(&self.root)
    }

    /// The child and the ancestors that have left with it, the nearest first.
    fn line<'a>(&'a self, child: &'a Enrolled, roster: &'a Roster) -> impl Iterator<Item = &'a Enrolled> {
        let gone = roster.ancestors(child).take_while(|it| !self.nodes.contains_key(it));
        [child].into_iter().chain(gone.filter_map(|it| roster.get(it)))
    }

    /// Whether its own tool would leave the child's document in the cluster, or that of an ancestor.
    pub fn stays(&self, child: &Enrolled, roster: &Roster) -> bool {
        let top = self.line(child, roster).last().unwrap_or(child);
        let is_generated = top.set.as_ref().is_some_and(|set| self.sets.contains(set));
        let is_unpruned = !is_generated && self.nodes.get(&top.parent).is_some_and(|parent| !parent.prunes());
        !top.is_leaving && !child.is_leaving && (top.is_kept || is_unpruned || self.ignores(top))
    }

    /// Why the deletions of a child that has left are held. `going` counts those of the whole tree.
    pub fn hold_of(&self, child: &Enrolled, roster: &Roster, going: usize) -> Option<(HoldKind, String)> {
        let pruner = &self.nodes[self.pruner(child, roster)];
        let owner = pruner.owner();
        let dropped = self.line(child, roster).find_map(|it| match it.set.as_ref()? {
            set if self.sets.contains(set) => Some((HoldKind::Confirm, format!("{set} no longer generates it"))),
            set if set.is("espalier.dev", "SyncSet") => Some((HoldKind::Confirm, format!("{set} has left"))),
            _ => it.hold.clone().or_else(|| self.replaced_set(it, roster)),
        });
        let origin = self.line(child, roster).last().and_then(|top| top.origin.clone());
        let moved = origin.zip(pruner.masked_location()).and_then(|(was, is)| relocation(&was, &is));
        let is_empty =
            pruner.content().is_some_and(|it| it.ids.is_empty() && it.documents.iter().all(|it| it.is_ignored));
        dropped
            .or(moved.map(|how| (HoldKind::SourceChanged, format!("in {owner:#}, {how}"))))
            .or(is_empty.then(|| (HoldKind::EmptySource, format!("the source of {owner:#} is empty"))))
            .or_else(|| self.mass_hold(going))
            .or_else(|| self.too_many(going, pruner))
    }

    /// The hold of a child whose set has left while another has come, which may be the same one under a new name.
    fn replaced_set(&self, child: &Enrolled, roster: &Roster) -> Option<(HoldKind, String)> {
        let old = child.set.as_ref().filter(|set| !self.sets.contains(set))?;
        let new = self.sets.iter().find(|set| roster.children.iter().all(|it| it.set.as_ref() != Some(set)))?;
        Some((HoldKind::Confirm, format!("{old} has left, and the new {new} does not generate it")))
    }

    /// Why all retirements are held, if `going` objects are too much of the tree.
    pub fn mass_hold(&self, going: usize) -> Option<(HoldKind, String)> {
        let is_empty = self.nodes.len() == 1 && self.staying() == 0;
        (is_empty.then(|| (HoldKind::EmptySource, "the tree is empty".into())))
            .or_else(|| self.too_many(going, &self.nodes[&self.root]))
    }

    fn too_many(&self, going: usize, by: &Node) -> Option<(HoldKind, String)> {
        let limit = by.sync.spec.max_prune.unwrap_or_default();
        let owned = going + self.staying();
        let why = format!("{going} of the tree's {owned} objects would go, which is more than maxPrune ({limit})");
        limit.is_exceeded(going, owned).then_some((HoldKind::TooMany, why))
    }

    fn staying(&self) -> usize {
        self.nodes.values().filter_map(|node| Some(node.content()?.ids.len())).sum()
    }
}

/// How a source has moved, if it has.
fn relocation(was: &Location, is: &Location) -> Option<String> {
    let parts = [("repository", &was.repository, &is.repository), ("path", &was.path, &is.path)];
    let (what, was, is) = parts.into_iter().find(|(_, was, is)| was != is)?;
    Some(format!("the {what} was {was:?} and is now {is:?}"))
}
