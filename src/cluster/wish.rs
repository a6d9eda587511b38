//! What an owner wants listed, and which such wishes one list can serve.

use crate::model::ApiResource;
use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

/// What one owner wants.
pub struct Wish<'a> {
    pub resource: &'a ApiResource,
    /// The label that tells the owners apart, and this owner's value of it.
    pub label: (&'static str, String),
    /// More of the selector, if not empty.
    pub among: &'static str,
    /// Where its objects are; empty if in several namespaces or in none.
    pub namespace: &'a str,
    /// Whether only owners of that namespace may share the list, since the others might fill theirs with lookalikes.
    pub is_private: bool,
    /// See `Query::cached`.
    pub cached: bool,
    /// About how many objects it has.
    pub expected: usize,
}

/// Equal for the wishes that may share a list.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub view: TypeId,
    pub acting_as: Option<String>,
    pub resource: ApiResource,
    pub selector: (&'static str, &'static str),
    pub private_to: Option<String>,
    pub cached: bool,
}

/// The batches that can still be joined.
pub(super) type OpenBatches = Mutex<HashMap<Key, Arc<dyn Any + Send + Sync>>>;
