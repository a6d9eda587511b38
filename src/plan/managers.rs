//! The fields that `ignoreFields` leaves to other field managers.
//!
//! Such a field is left out of the body, and not copied into it. A copy would make espalier an owner too, and the
//! manager's next apply would conflict.

use super::fields::{Field, FieldSet};
use crate::model::live::Managed;
use crate::model::owner::{SYNC_LABEL, SYNC_ORIGIN};
use crate::model::{Meta, ObjectId, Policy};
use serde_json::Value;

/// The managers that the policy names for an object, apart from the rules with `onlyDrift`.
pub fn named_for(id: &ObjectId, policy: &Policy) -> Box<[String]> {
    policy.ignore_fields_of(id).filter(|rule| !rule.only_drift).flat_map(|rule| rule.managers.iter().cloned()).collect()
}

pub fn is_named(managed: &Managed, managers: &[String]) -> bool {
    managed.subresource != "status" && managers.contains(&managed.manager)
}

/// What the named managers own of one live object.
#[derive(Default)]
pub struct IgnoredFields {
    theirs: FieldSet,
    /// Every manager's fields. A map is owned as a whole only if nobody owns anything inside it.
    all: FieldSet,
}

impl IgnoredFields {
    pub fn of(live: &Meta, managers: &[String]) -> Self {
        let mut found = Self::default();
        for managed in live.managed_fields.iter().filter(|_| !managers.is_empty()) {
            let fields = FieldSet::parse(managed.fields_json());
            found.all.add(&fields);
            if is_named(managed, managers) {
                found.theirs.add(&fields);
            }
        }
        // Without these the object would no longer be the Sync's.
        found.theirs.remove(&Field::named(&["metadata", "labels", SYNC_LABEL]));
        found.theirs.remove(&Field::named(&["metadata", "annotations", SYNC_ORIGIN]));
        found
    }

    /// Whether `field` must stay. An item of a list does not stay just because the managers have set a field in it.
    pub fn keeps(&self, field: &Field) -> bool {
        self.theirs.at(field).is_some_and(|owned| owned.is_member() || !field.is_item())
    }

    /// `body` without the managers' fields in which it differs from `live`. Returns `None` if there are none.
    pub fn left_out_of(&self, body: &Value, live: &Value) -> Option<Value> {
        let is_empty = |value: &Value| value.as_object().is_some_and(|map| map.is_empty());
        let differs = |field: &Field| match (field.get(body), field.get(live)) {
            // Whoever writes an object with an update owns its empty structs, which says nothing about their fields.
            (Some(declared), Some(actual)) => declared != actual && !is_empty(actual),
            _ => false,
        };
        let mut fields = self.theirs.leaves();
        fields.retain(|it| !it.is_item() && self.all.at(it).is_some_and(FieldSet::is_leaf) && differs(it));
        if fields.is_empty() {
            return None;
        }
        let mut body = body.clone();
        fields.iter().for_each(|field| field.remove_from(&mut body));
        // A map that is left empty would read as one that the manifest declares empty.
        for parent in fields.iter().flat_map(|field| std::iter::successors(field.parent(), Field::parent)) {
            if parent.get(&body).is_some_and(is_empty) {
                parent.remove_from(&mut body);
            }
        }
        Some(body)
    }
}
