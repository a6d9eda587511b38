//! The ledger's entries, which its versions share until one of them changes.

use super::Entry;
use crate::model::ObjectId;
use std::collections::{BTreeMap, btree_map};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// Cheap to clone. The first mutable use of a clone copies them all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entries(Arc<BTreeMap<ObjectId, Entry>>);

impl Entries {
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether neither has changed since one was cloned from the other.
    pub fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Deref for Entries {
    type Target = BTreeMap<ObjectId, Entry>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Entries {
    fn deref_mut(&mut self) -> &mut Self::Target {
        Arc::make_mut(&mut self.0)
    }
}

/// Of two rows for one object, the later counts.
impl FromIterator<(ObjectId, Entry)> for Entries {
    fn from_iter<I: IntoIterator<Item = (ObjectId, Entry)>>(rows: I) -> Self {
        Self(Arc::new(rows.into_iter().collect()))
    }
}

impl<'a> IntoIterator for &'a Entries {
    type Item = (&'a ObjectId, &'a Entry);
    type IntoIter = btree_map::Iter<'a, ObjectId, Entry>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
