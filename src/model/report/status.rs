//! What the commands and the console show of a Sync, whether they have read its ledger or have asked its agent.

use super::{SyncReport, Synopsis};
use crate::model::gate::Gate;
use crate::model::ledger::{Fallback, Ledger, LedgerRoot, Settings};
use crate::model::release::{Release, Version};
use crate::model::{Health, Outcome, Owner, Placement, Revision, SyncError, Time};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub report: SyncReport,
    /// Only what a person may see who may not read Secrets.
    #[serde(rename = "record")]
    pub root: LedgerRoot,
    pub synopsis: Synopsis,
    pub activity: Activity,
}

/// What no ledger says.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Activity {
    pub is_observing: bool,
    /// Whether a pass is running, if that is known.
    pub is_running: Option<bool>,
    pub is_unreachable: bool,
    /// The newest revision that the source is known to have.
    pub head: Option<String>,
}

/// A line of a list.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub owner: Owner,
    /// As `NAMESPACE/NAME`.
    pub parent: Option<String>,
    pub placement: Placement,
    pub synopsis: Synopsis,
    pub activity: Activity,
    pub is_set: bool,
    pub is_readable: bool,
    pub is_retiring: bool,
    pub is_rolled_back: bool,
    pub is_behind: bool,
    /// The one that the last pass tried.
    pub revision: Revision,
    /// The newest that was applied in full.
    pub applied: Option<Revision>,
    pub changed_at: Option<Time>,
    /// The number and the revision of the newest release.
    pub release: Option<(u64, String)>,
    /// What its gate waits for.
    pub waiting: Option<String>,
}

impl Status {
    pub fn new(report: SyncReport, root: &LedgerRoot, synopsis: Synopsis, activity: Activity) -> Self {
        let recorded =
            root.gate.waiting.as_ref().map(|it| &it.revision).or(root.attempt.as_ref().map(|it| &it.revision.id));
        let head = activity.head.clone().or(recorded.cloned()).filter(|id| !id.is_empty());
        Self { report, root: public(root), synopsis, activity: Activity { head, ..activity } }
    }

    /// For a Sync whose ledger cannot be read.
    pub fn unreadable(owner: &Owner, report: SyncReport) -> Self {
        let remarks = report.errors.iter().map(SyncError::to_string).collect();
        let outcome = Some(Outcome::Failed);
        let health = Some(Health::Unknown);
        let synopsis = Synopsis { outcome, marks: Vec::new(), health, remarks };
        Self::new(
            report,
            &Ledger::empty(owner).root,
            synopsis,
            Activity { is_unreachable: true, ..Activity::default() },
        )
    }

    /// Restores what the report's JSON leaves out.
    pub fn received(mut self) -> Self {
        self.report.recorded_revision = self.root.attempt.as_ref().map(|attempt| attempt.revision.id.clone());
        self
    }

    /// The newest revision, unless that is applied.
    pub fn behind(&self) -> Option<&str> {
        let is_applied = |head: &&str| self.root.applied.as_ref().is_some_and(|applied| applied.id == *head);
        self.activity.head.as_deref().filter(|head| !self.activity.is_observing && !is_applied(head))
    }

    pub fn summary(&self) -> Summary {
        let Self { report, root, synopsis, activity } = self;
        // A pass that only observes, or cannot reach the cluster, records no attempt.
        let attempt =
            root.attempt.as_ref().filter(|it| report.revision.is_empty() || it.revision.id == report.revision);
        let unrecorded = || Revision { id: report.revision.clone(), ..Revision::default() };
        Summary {
            owner: root.owner.clone(),
            parent: report.parent.clone(),
            placement: report.placement.clone(),
            synopsis: synopsis.clone(),
            activity: activity.clone(),
            is_set: root.settings.is_set,
            is_readable: root.serial > 0 || !activity.is_unreachable,
            is_retiring: root.controls.retiring,
            is_rolled_back: root.is_rolled_back,
            is_behind: self.behind().is_some(),
            revision: attempt.map_or_else(unrecorded, |attempt| attempt.revision.clone()),
            applied: root.applied.clone(),
            changed_at: attempt.map(|attempt| attempt.at).or(report.finished_at),
            release: root.history.last().map(|it| (it.number, it.revision.id.clone())),
            waiting: root.gate.waiting.as_ref().map(|it| it.message.clone()),
        }
    }
}

impl Summary {
    /// Its own name and its parent's, for `as_tree`.
    pub fn names(&self) -> (String, Option<String>) {
        (self.owner.to_string(), self.parent.clone())
    }
}

/// Leaves out manifests, inline values and their digests. A field that is not named here stays private.
fn public(root: &LedgerRoot) -> LedgerRoot {
    let release = |it: &Release| Release {
        latest: it.latest.as_ref().map(|it| Box::new(Version { revision: it.revision.clone(), settings: None })),
        settings: None,
        manifests: None,
        identity: None,
        basis: None,
        tree: None,
        ..it.clone()
    };
    LedgerRoot {
        serial: root.serial,
        settings: Settings { unmasked_location: None, definition: None, own_document: None, ..root.settings.clone() },
        attempt: root.attempt.clone(),
        waiting: root.waiting.clone(),
        notice: root.notice.clone(),
        awaits_request: root.awaits_request,
        applied: root.applied.clone(),
        history: root.history.iter().map(release).collect(),
        fallback: root.fallback.clone().map(|it| Fallback { identity: None, ..it }),
        is_rolled_back: root.is_rolled_back,
        applied_pin: root.applied_pin,
        reconciled: root.reconciled,
        gate: Gate { offers: Vec::new(), waiting: root.gate.waiting.clone() },
        drift: root.drift.clone(),
        controls: root.controls.clone(),
        ..Ledger::empty(&root.owner).root
    }
}
