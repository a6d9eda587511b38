//! The command that releases held deletions. It names the holds that were shown, so that it releases no others.

use super::{ObjectReport, SyncReport};
use crate::model::Digest;
use crate::model::outcome::Action;
use crate::model::revision::short;

const TOKEN_DIGITS: usize = 10;

/// The held deletions of one report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Approval {
    name: String,
    place: String,
    /// The revision of the last recorded pass; empty if that pass could not read its source.
    pub revision: String,
    /// A digest of the held objects and the reason for each. One revision can have different holds over time.
    pub token: String,
}

impl SyncReport {
    pub fn held(&self) -> impl Iterator<Item = &ObjectReport> {
        self.objects.iter().filter(|object| object.action == Action::Hold)
    }

    /// Returns `None` if no deletion is held.
    pub fn approval(&self) -> Option<Approval> {
        let mut holds: Vec<_> = self.held().map(|object| (object.id(), &object.message)).collect();
        holds.sort();
        let parts = holds.iter().flat_map(|(id, reason)| [&id.group, &id.kind, &id.namespace, &id.name, *reason]);
        (!holds.is_empty()).then(|| Approval {
            name: self.name.clone(),
            place: self.place(),
            revision: self.recorded_revision.as_ref().unwrap_or(&self.revision).clone(),
            token: Digest::of(parts).short(TOKEN_DIGITS),
        })
    }
}

impl Approval {
    /// The flags of `espalier approve` that name these holds.
    pub fn flags(&self) -> Vec<&str> {
        let revision = (!self.revision.is_empty()).then(|| ["--revision", short(&self.revision)]);
        revision.into_iter().flatten().chain(["--holds", &self.token]).collect()
    }

    pub fn command(&self) -> String {
        format!("espalier approve {} {} {}", self.name, self.place, self.flags().join(" "))
    }
}
