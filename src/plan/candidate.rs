//! A prune candidate, an object that is in the ledger and no longer desired, and what becomes of it.

use super::cascade::Dependant;
use super::contents::Contents;
use super::guard::{self, Permit};
use crate::model::ledger::{Entry, Hold};
use crate::model::{Action, ApiResource, Meta, ObjectId, ObjectReport, Owner, SyncError};
use serde_json::Value;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub enum PruneAction {
    /// Not decided yet.
    Open,
    Delete(Permit),
    Hold(Hold),
    /// The object stays in the cluster and in the ledger.
    Keep(String),
    /// The object is to stay, lose its tracking metadata and leave the ledger.
    Release(String),
    /// The object is to be annotated for its new owner, and kept until that Sync takes it.
    HandOver(Owner),
    Fail(SyncError),
    /// Deleted, but not gone yet, so the object stays in the ledger.
    Terminating,
    /// The object stays in the cluster, and is out of the ledger.
    Left(String),
    Deleted,
    /// The server says that the object does not exist.
    Absent,
}

impl PruneAction {
    pub fn is_held(&self) -> bool {
        matches!(self, Self::Hold(_))
    }

    /// Whether the object is no longer the owner's concern, and so leaves the ledger.
    pub fn is_gone(&self) -> bool {
        matches!(self, Self::Deleted | Self::Absent | Self::Left(_))
    }

    /// Whether the object has been deleted, though a finalizer may still keep it.
    pub fn is_deleted(&self) -> bool {
        matches!(self, Self::Deleted | Self::Terminating)
    }
}

#[derive(Clone)]
pub struct PruneCandidate {
    pub id: ObjectId,
    pub entry: Entry,
    pub resource: Option<Arc<ApiResource>>,
    /// Set whenever the action is `Open` or was decided from the live object.
    pub live: Option<Meta>,
    /// For a Namespace, CRD, Sync or ManagedResource.
    pub contents: Option<Contents>,
    /// For a StatefulSet: the PersistentVolumeClaims that are deleted with it.
    pub claims: Vec<(ObjectId, Permit)>,
    /// The objects worth protecting that the garbage collector would delete with this one.
    pub dependants: Vec<Dependant>,
    /// For a ConfigMap or Secret: why it is still needed.
    pub in_use: Option<String>,
    /// The live spec of a Service, for its ports and addresses, or of an autoscaler, for its target.
    pub spec: Value,
    pub action: PruneAction,
    pub diff: String,
}

impl PruneCandidate {
    pub fn new(id: &ObjectId, entry: &Entry, action: PruneAction) -> Self {
        let id = id.clone();
        let entry = entry.clone();
        Self {
            id,
            entry,
            resource: None,
            live: None,
            contents: None,
            claims: Vec::new(),
            dependants: Vec::new(),
            in_use: None,
            spec: Value::Null,
            action,
            diff: String::new(),
        }
    }

    pub fn problem(&self) -> Option<&SyncError> {
        if let PruneAction::Fail(problem) = &self.action { Some(problem) } else { None }
    }

    pub fn needs_write(&self) -> bool {
        matches!(self.action, PruneAction::Delete(_) | PruneAction::Release(_) | PruneAction::HandOver(_))
    }

    /// Returns `None` for an object that was never created, or whose deletion was reported before.
    pub fn report(&self, is_preview: bool) -> Option<ObjectReport> {
        let (action, message) = match &self.action {
            PruneAction::Delete(_) if is_preview => (Action::Prune, self.with_claims()),
            PruneAction::Deleted => (Action::Prune, String::new()),
            PruneAction::Absent => (Action::Prune, self.entry.body.map(|_| "it was gone already".into())?),
            PruneAction::Terminating => {
                (Action::Prune, format!("terminating{}", self.live.as_ref().map(guard::finalizers).unwrap_or_default()))
            }
            PruneAction::Hold(hold) => (Action::Hold, hold.reason.clone()),
            PruneAction::Keep(reason) | PruneAction::Left(reason) | PruneAction::Release(reason) => {
                (Action::Keep, reason.clone())
            }
            PruneAction::HandOver(new_owner) => (Action::Keep, moving_to(new_owner)),
            PruneAction::Fail(problem) => (Action::Fail, problem.message.clone()),
            PruneAction::Open | PruneAction::Delete(_) => {
                (Action::Skip, "not deleted, because the pass stopped first".into())
            }
        };
        let report = ObjectReport::new(&self.id, &self.entry.version, &self.entry.source, action);
        Some(ObjectReport {
            message,
            is_terminating: self.action == PruneAction::Terminating,
            diff: if action == Action::Prune { self.diff.clone() } else { String::new() },
            ..report
        })
    }

    fn with_claims(&self) -> String {
        let names = crate::model::error::first_few(self.claims.iter().map(|(id, _)| &id.name), 5);
        if names.is_empty() { names } else { format!("with its claims {names}") }
    }
}

pub fn moving_to(new_owner: &Owner) -> String {
    format!("it is moving to {new_owner:#}")
}
