//! What a pass did or would do. Text, JSON, Markdown, the console and statuses are all views of this.

mod approval;
mod current;
mod status;
mod synopsis;
#[cfg(test)]
mod tests;

pub use approval::Approval;
pub use current::{Known, LastPass};
pub use status::{Activity, Status, Summary};
pub use synopsis::{Mark, Synopsis};

use super::gate::{Gate, Waiting};
use super::id::split_api_version;
use super::ledger::{LedgerRoot, Pin, Suspension};
use super::outcome::{Action, Outcome};
use super::{Code, Health, ObjectId, Owner, Placement, Position, SyncError, Time, Verdict};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub syncs: Vec<SyncReport>,
}

/// Puts each item after its parent, and otherwise keeps their order. Gives each its depth.
/// `names` gives an item's own name and its parent's, as `NAMESPACE/NAME`.
pub fn as_tree<T>(items: Vec<T>, names: impl Fn(&T) -> (String, Option<String>)) -> Vec<(usize, T)> {
    let names: Vec<_> = items.iter().map(names).collect();
    let mut children = HashMap::<_, Vec<_>>::new();
    names.iter().enumerate().rev().for_each(|(at, (_, parent))| children.entry(parent.as_ref()).or_default().push(at));
    let known: HashSet<_> = names.iter().map(|(own, _)| own).collect();
    let is_top = |at: &usize| names[*at].1.as_ref().is_none_or(|parent| !known.contains(parent));
    // Ledgers may name each other as parents, so whatever is left over comes last.
    let starts = (0..names.len()).filter(is_top).chain(0..names.len());
    let mut open: Vec<_> = starts.rev().map(|at| (0, at)).collect();
    let mut items: Vec<_> = items.into_iter().map(Some).collect();
    let mut ordered = Vec::new();
    while let Some((depth, at)) = open.pop() {
        if let Some(item) = items[at].take() {
            ordered.push((depth, item));
            open.extend(children.get(&Some(&names[at].0)).into_iter().flatten().map(|child| (depth + 1, *child)));
        }
    }
    ordered
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SyncReport {
    pub name: String,
    pub namespace: String,
    /// For a child, the Sync that declares it, as `NAMESPACE/NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    #[serde(flatten)]
    pub placement: Placement,
    /// The commit that the pass tried; empty if it never learnt one.
    pub revision: String,
    pub outcome: Outcome,
    #[serde(serialize_with = "codes_and_messages")]
    pub errors: Vec<SyncError>,
    pub objects: Vec<ObjectReport>,
    /// Why the pass was skipped, or another remark on the whole.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Between two revisions: what differs apart from the objects, such as a setting. Holds no secret value.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<String>,
    /// The newest revision that was applied in full.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_revision: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspended: Option<Suspension>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned: Option<Pin>,
    /// The newer revision that `promoteAfter` holds back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Waiting>,
    /// Under `apply: onRequest`: there is something to write, and nobody has asked for that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_request: bool,
    /// The revision of the ledger's last pass, if the report is made from a ledger. `approve` checks it.
    #[serde(skip)]
    pub recorded_revision: Option<String>,
    /// The Sync's `cluster.context`. Without it, a printed command would go to another cluster.
    #[serde(skip)]
    pub context: Option<String>,
}

fn codes_and_messages<S: serde::Serializer>(errors: &[SyncError], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(errors.iter().map(|error| SyncError::new(error.code, &error.message)))
}

/// Whether one of `Policy::health_checks` names the object.
pub fn is_checked(check: &ObjectId, id: &ObjectId) -> bool {
    id.is(&check.group, &check.kind)
        && id.name == check.name
        && (id.namespace.is_empty() || id.namespace == check.namespace)
}

impl SyncReport {
    pub fn new(owner: &Owner) -> Self {
        Self { name: owner.name.clone(), namespace: owner.namespace.clone(), ..Self::default() }
    }

    pub fn failed(owner: &Owner, errors: impl Into<Vec<SyncError>>) -> Self {
        Self { outcome: Outcome::Failed, errors: errors.into(), ..Self::new(owner) }
    }

    pub fn skipped(owner: &Owner, message: impl Into<String>) -> Self {
        Self { outcome: Outcome::Skipped, message: message.into(), ..Self::new(owner) }
    }

    /// Its own name and its parent's, for `as_tree`.
    pub fn names(&self) -> (String, Option<String>) {
        (format!("{}/{}", self.namespace, self.name), self.parent.clone())
    }

    /// This report, with the changes that an earlier pass of the same run has made.
    pub fn with_changes_of(mut self, earlier: &Self) -> Self {
        if earlier.changes().next().is_none() {
            return self;
        }
        let places: HashMap<_, _> = self.objects.iter().enumerate().map(|(at, it)| (it.id(), at)).collect();
        for change in earlier.changes().filter(|change| change.diff.is_empty()) {
            match places.get(&change.id()).map(|at| &mut self.objects[*at]) {
                Some(object) if object.action == Action::Unchanged => object.action = change.action,
                Some(_) => {}
                None => self.objects.push(change.clone()),
            }
        }
        self
    }

    pub fn has_error(&self, code: Code) -> bool {
        self.errors.iter().any(|error| error.code == code)
    }

    /// Whether a newer commit, another agent or a shutdown ended the pass, so that it says nothing about the Sync.
    pub fn was_cut_short(&self) -> bool {
        !self.errors.is_empty() && self.errors.iter().all(|it| matches!(it.code, Code::Cancelled | Code::Superseded))
    }

    /// The flags that select this Sync's namespace and context in a command.
    pub fn place(&self) -> String {
        super::shell::place(&self.namespace, self.context.as_deref())
    }

    /// Whether the pass stopped because the source had moved on from the revision that the dependencies had `proved`.
    pub fn is_past(&self, proved: &str) -> bool {
        self.revision != proved && self.has_error(Code::Superseded)
    }

    pub fn count(&self, action: Action) -> usize {
        self.objects.iter().filter(|object| object.action == action).count()
    }

    /// What the pass itself changed, or would change.
    pub fn changes(&self) -> impl Iterator<Item = &ObjectReport> {
        self.objects.iter().filter(|object| object.action.is_change() && !object.is_from_ledger && !object.is_left)
    }

    /// Says so if the Sync of `root` waits for `espalier reconcile`.
    pub fn note_request(&mut self, root: &LedgerRoot) {
        self.awaits_request = root.awaits_request;
        if self.awaits_request && self.message.is_empty() {
            self.message = "nothing is written until `espalier reconcile` asks for it".into();
        }
    }

    /// Says so if a newer revision waits at the gate.
    pub fn note_gate(&mut self, gate: &Gate) {
        self.waiting.clone_from(&gate.waiting);
        if let Some(waiting) = self.waiting.as_ref().filter(|_| self.message.is_empty()) {
            self.message.clone_from(&waiting.message);
        }
    }

    /// If there are `healthChecks`, no other object is a reason to wait.
    pub fn narrow_to(&mut self, checks: &[ObjectId]) {
        for object in self.objects.iter_mut().filter(|object| object.is_unsettled && !checks.is_empty()) {
            let id = object.id();
            object.is_unsettled = checks.iter().any(|check| is_checked(check, &id));
        }
    }

    /// Whether no object is a reason to wait.
    pub fn is_settled(&self) -> bool {
        self.objects.iter().all(|object| !object.is_unsettled)
    }

    /// The worst health among the objects.
    pub fn health(&self) -> Health {
        self.objects.iter().filter_map(|object| object.health).max().unwrap_or(Health::Healthy)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectReport {
    pub api_version: String,
    pub kind: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
    pub action: Action,
    /// `None` for an object that is not, or no longer, applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub health_reason: String,
    pub source: Position,
    /// Why the action is what it is.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// A unified diff without file headers, secret values masked. Only what was not written has one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub diff: String,
    /// Whether the object differs from the source, and the Sync's `apply` has left it so.
    #[serde(skip)]
    pub is_left: bool,
    /// Whether `action` is the object's recorded state, and not something that the reported pass did.
    #[serde(skip)]
    pub is_from_ledger: bool,
    /// In a preview: whether it has another owner, so that a pass would refuse it.
    #[serde(skip)]
    pub is_claimed: bool,
    /// Whether the object's health is a reason to wait, or to give up waiting.
    #[serde(skip)]
    pub is_unsettled: bool,
    /// Whether the server refused to return the object. A wait treats that as progressing, and continues.
    #[serde(skip)]
    pub is_unreadable: bool,
    #[serde(skip)]
    pub is_absent: bool,
    /// Deleted, and not gone yet.
    #[serde(skip)]
    pub is_terminating: bool,
}

impl ObjectReport {
    pub fn new(id: &ObjectId, version: &str, source: &Position, action: Action) -> Self {
        Self {
            api_version: super::id::join_api_version(&id.group, version),
            kind: id.kind.clone(),
            namespace: id.namespace.clone(),
            name: id.name.clone(),
            action,
            health: None,
            health_reason: String::new(),
            source: source.clone(),
            message: String::new(),
            diff: String::new(),
            is_left: false,
            is_from_ledger: false,
            is_claimed: false,
            is_unsettled: false,
            is_unreadable: false,
            is_absent: false,
            is_terminating: false,
        }
    }

    pub fn id(&self) -> ObjectId {
        ObjectId::new(split_api_version(&self.api_version).0, &self.kind, &self.namespace, &self.name)
    }

    pub fn differs(&self) -> bool {
        self.is_left || !self.diff.is_empty()
    }

    /// Whether the object is applied, but its health has not been read.
    pub fn is_unread(&self) -> bool {
        self.is_unreadable || self.health.is_none() && self.is_from_ledger && self.action == Action::Unchanged
    }

    pub fn set_verdict(&mut self, verdict: &Verdict) {
        self.health = Some(verdict.health);
        self.is_unsettled = !verdict.is_settled();
        self.is_absent = verdict.is_absent;
        self.is_unreadable = verdict.is_unreadable;
        self.health_reason.clone_from(&verdict.reason);
    }
}
