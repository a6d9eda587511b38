//! What has become of a tree since its documents were stopped. The old tool knows nothing of that.

use crate::compat::migration::{Phase, Reason, Record};
use crate::model::ledger::{Entry, Ledger, LedgerRoot, Role};
use crate::model::roster::{Enrolled, Roster};
use crate::model::{ObjectId, Owner, Time};
use serde_json::Value;
use std::collections::BTreeSet;

/// A tree whose release has not begun.
pub struct Tree<'a> {
    pub root: &'a LedgerRoot,
    pub roster: &'a Roster,
    /// The ledgers of its Syncs, the root's included.
    pub ledgers: Vec<&'a Ledger>,
    pub now: Time,
}

pub struct Stopped<'a> {
    pub id: &'a ObjectId,
    pub record: &'a Record,
    pub document: Value,
}

/// The phase that an undo gives each document.
pub fn phases(tree: Option<&Tree>, documents: &[Stopped]) -> Vec<Phase> {
    let phase = |Stopped { id, record, document }: &Stopped| {
        // A migration that was cut short has yet to write the roster.
        let is_known = |tree: &&Tree| record.phase != Phase::Stopped || !tree.roster.children.is_empty();
        let Some(tree) = tree.filter(is_known) else { return record.phase.carried_on(document) };
        // A set that runs overwrites its Applications.
        let own = documents.iter().filter(|it| it.record.set.as_ref() == Some(id));
        let generated = own.flat_map(|it| tree.reasons(it.id, it.record));
        let generated = generated.map(|it| if it == Reason::Removed { Reason::Changed } else { it });
        Phase::of(tree.reasons(id, record).into_iter().chain(generated).collect(), document)
    };
    documents.iter().map(phase).collect()
}

impl Tree<'_> {
    fn reasons(&self, id: &ObjectId, record: &Record) -> BTreeSet<Reason> {
        let (change, is_suspended) = match &record.sync {
            None => (None, self.root.controls.pause_at(self.now).is_some()),
            Some(sync) if *sync == self.root.owner => (self.change_of_root(record), self.root.is_suspended(self.now)),
            Some(sync) => {
                let child = self.declared(sync);
                let is_changed = child.is_some_and(|it| it.description != record.description);
                let is_suspended_in_git = is_changed && child.is_some_and(|it| it.keeps_objects);
                let change =
                    if child.is_none() { Some(Reason::Removed) } else { is_changed.then_some(Reason::Changed) };
                (change, is_suspended_in_git || self.is_suspended(sync))
            }
        };
        let change = change.or(self.has_left(record).then_some(Reason::Changed));
        // One that was suspended before stays so anyway.
        let halts = [self.is_pinned(record).then_some(Reason::Pinned), is_suspended.then_some(Reason::Suspended)];
        change.into_iter().chain(halts.into_iter().flatten().filter(|_| record.has_halted(id))).collect()
    }

    /// Whether the document's Sync or the root is rolled back.
    fn is_pinned(&self, record: &Record) -> bool {
        let own = self.ledgers.iter().map(|it| &it.root).find(|it| record.sync.as_ref() == Some(&it.owner));
        own.into_iter().chain([self.root]).any(|it| it.controls.pin.is_some())
    }

    fn declared(&self, sync: &Owner) -> Option<&Enrolled> {
        self.roster.get(sync).filter(|it| it.description.is_some())
    }

    fn change_of_root(&self, record: &Record) -> Option<Reason> {
        let own = self.root.settings.own_document.unwrap_or_default();
        let is_edited = record.description.is_some_and(|was| was.document != own);
        let has_moved = self.root.settings.location_digests().zip(record.location).is_some_and(|(is, was)| is != was);
        (is_edited || has_moved).then_some(Reason::Changed)
    }

    /// Whether the document reads the root's source, and the root has gone to another repository or ref.
    fn has_left(&self, record: &Record) -> bool {
        let settings = &self.root.settings;
        record.roots_source.as_ref().is_some_and(|(repository, follows)| {
            settings.location_digests().is_some_and(|[is, _]| is != *repository)
                || settings.follows.as_ref().zip(follows.as_ref()).is_some_and(|(is, was)| is != was)
        })
    }

    /// Whether a person has suspended the child or its root, or the root's config does.
    fn is_suspended(&self, child: &Owner) -> bool {
        let own = self.ledgers.iter().map(|it| &it.root).find(|it| it.owner == *child);
        own.into_iter().chain([self.root]).any(|it| it.controls.pause_at(self.now).is_some())
            || self.root.settings.suspend && own.is_some_and(|it| it.settings.suspend)
    }

    /// What Flux would delete by Helm's record of a release, even once it has the documents that Git has now.
    pub fn loss_by_helm(&self, record: &Record) -> Option<String> {
        let sync = record.sync.as_ref()?;
        let child = self.roster.get(sync);
        let names = child.and_then(|it| it.description?.release).zip(record.description.and_then(|it| it.release));
        if names.is_some_and(|(is, was)| is != was) {
            return Some("uninstall its release, whose name, namespace or chart has changed".into());
        }
        let release = record.marks.release_id();
        let has_release = |it: &&&Ledger| {
            it.root.charts.iter().any(|chart| chart.release_id == release) && self.declared(&it.root.owner).is_some()
        };
        let place = |ledger: &Ledger| self.roster.get(&ledger.root.owner).map_or(&[][..], |it| &it.cluster);
        let here = || self.ledgers.iter().filter(|ledger| child.is_none_or(|it| place(ledger) == it.cluster));
        // An object that the chart has only ever shared is in another's ledger too.
        let holder = here().find(has_release).filter(|it| it.root.owner != *sync || it.root.history.len() > 1)?;
        let is_lost = |(id, entry): &(&ObjectId, &Entry)| {
            let is_wanted = entry.role == Role::Desired || entry.hold.is_some();
            let own = holder.entries.get(id);
            is_wanted
                && own.is_none_or(|it| it.role == Role::Leaving && it.chart.is_none())
                && record.objects.contains(&Record::key_of(id))
        };
        let (lost, _) = here().flat_map(|ledger| &ledger.entries).find(is_lost)?;
        Some(format!("delete {lost}, which has left its chart"))
    }
}
