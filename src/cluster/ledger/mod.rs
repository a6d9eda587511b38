//! Keeping the ledger in Secrets: a root, and past some size immutable pieces that one write of the root commits.

mod format;
mod outputs;
mod read;
mod roster;
mod write;

pub use read::{list_owners, list_parents};

use super::Cluster;
use crate::model::ledger::Ledger;
use crate::model::{Meta, ObjectId, Owner};
use std::sync::Arc;

/// On every ledger Secret; its value is the owner's label.
pub const LEDGER_LABEL: &str = "espalier.dev/ledger";
const PART_LABEL: &str = "espalier.dev/ledger-part";
/// Selects the root of every ledger.
pub const ROOTS: &str = "espalier.dev/ledger-part=root";
const PIECES: &str = "espalier.dev/ledger-part=piece";
/// Tells the pieces that hold entries from those that hold a chart's output.
const ENTRIES_LABEL: &str = "espalier.dev/ledger-entries";
/// On a root: `Sync/<name>` or `ManagedResource/<name>`, for people and for listing.
const OWNER_ANNOTATION: &str = "espalier.dev/ledger-of";
/// Marks a root that is being finalized, since a metadata watch may see it deleted before anyone can read it.
pub const RETIRING_ANNOTATION: &str = "espalier.dev/retiring";
/// What the name of a roster has after that of its root.
const ROSTER: &str = ".children";
const DATA_KEY: &str = "ledger.json.gz";

/// What a Secret of the ledger holds.
#[derive(Clone, Copy)]
enum Part {
    Root { is_retiring: bool },
    Entries,
    Output,
    Roster,
}

/// The ledger of one owner.
#[derive(Clone)]
pub struct Store {
    cluster: Cluster,
    owner: Owner,
}

/// A ledger as it was read or written. Cheap to clone.
#[derive(Clone)]
pub struct Stored {
    pub ledger: Arc<Ledger>,
    /// `None` if there is no ledger yet.
    version: Option<Version>,
    token: String,
    pieces: Vec<String>,
    /// The entries that the root has in a newer version than their pieces, in order.
    amended: Vec<ObjectId>,
}

#[derive(Clone, PartialEq)]
pub struct Version {
    uid: String,
    resource_version: String,
}

impl Version {
    pub fn of(meta: &Meta) -> Self {
        Self { uid: meta.uid.clone(), resource_version: meta.resource_version.clone() }
    }
}

impl Stored {
    pub fn exists(&self) -> bool {
        self.version.is_some()
    }

    pub fn version(&self) -> Option<&Version> {
        self.version.as_ref()
    }

    pub fn has_pieces(&self) -> bool {
        self.all_pieces().next().is_some()
    }

    /// The pieces that this names, and `later` does not.
    pub fn pieces_replaced_by(&self, later: &Self) -> Vec<String> {
        self.all_pieces().filter(|name| !later.all_pieces().any(|kept| kept == *name)).cloned().collect()
    }

    /// The names of the pieces that hold the entries and the charts' outputs.
    fn all_pieces(&self) -> impl Iterator<Item = &String> {
        let releases = self.ledger.root.charts.iter().flat_map(|record| record.releases());
        self.pieces.iter().chain(releases.flat_map(|release| &release.pieces))
    }

    /// Whether this is what the root Secret with this metadata holds.
    pub fn is_version(&self, root: &Meta) -> bool {
        self.version == Some(Version::of(root))
    }

    /// Whether no pass has recorded anything between the two. Controls may differ.
    pub fn is_same_record(&self, other: &Self) -> bool {
        self.token == other.token
    }
}

impl Store {
    pub fn new(cluster: &Cluster, owner: &Owner) -> Self {
        Self { cluster: cluster.clone(), owner: owner.clone() }
    }

    /// What is read when there is no ledger.
    pub fn nothing(&self) -> Stored {
        let (token, pieces, amended) = Default::default();
        Stored { ledger: Arc::new(Ledger::empty(&self.owner)), version: None, token, pieces, amended }
    }

    fn pieces_selector(&self) -> String {
        format!("{LEDGER_LABEL}={},{PIECES}", self.owner.label())
    }
}
