//! The ledger: what a Sync owns, and all that it must remember. Its serialized form is stored, so fields are only ever added.

mod controls;
mod entries;
mod entry;
mod wait;

pub use controls::{ActionRecord, Controls, Pin, Suspension};
pub use entries::Entries;
pub use entry::{Entry, Hold, HoldKind, JobRun, Outlasting, Role};
pub use wait::{Awaited, Notice, Wait};

use super::chart::{ChartHistory, ChartRecord, Purpose};
use super::drift::DriftLog;
use super::gate::{Approval, Gate, Ticket};
use super::owner::Lineage;
use super::placement::Placement;
use super::release::Release;
use super::render_record::RenderRecord;
use super::units::MaxPrune;
use super::{Action, Code, Digest, Location, Manifest, ObjectId, Outcome, Owner, Position, Revision, SyncError, Time};
use crate::api::kustomize::CommonMetadata;
use crate::api::sync::{HealthRule, Window};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub struct Ledger {
    pub root: LedgerRoot,
    pub entries: Entries,
}

impl Ledger {
    pub fn empty(owner: &Owner) -> Self {
        let root = LedgerRoot {
            owner: owner.clone(),
            serial: 0,
            settings: Settings::default(),
            attempt: None,
            waiting: None,
            notice: None,
            undone: Vec::new(),
            awaits_request: false,
            applied: None,
            rendered: None,
            render: None,
            history: Vec::new(),
            charts: Vec::new(),
            rollout: None,
            delete_hooks: Vec::new(),
            plain_delete_hooks: false,
            fallback: None,
            is_rolled_back: false,
            applied_pin: None,
            reconciled: 0,
            gate: Gate::default(),
            drift: DriftLog::default(),
            controls: Controls::default(),
        };
        Self { root, entries: Entries::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LedgerRoot {
    pub owner: Owner,
    /// Rises with every record of a pass, and not with an edit of `controls`. 0 before the first.
    pub serial: u64,
    pub settings: Settings,
    /// The newest pass that changed anything or ended differently from the one before.
    pub attempt: Option<Attempt>,
    /// Tells commands what the running or the next pass waits for. Any later record replaces it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Wait>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice: Option<Notice>,
    /// The first few objects that `attempt` failed at, did not reach or left alone. For display only: being listed here
    /// does not permit deleting them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undone: Vec<Undone>,
    /// Set if `attempt` left something to write, under `apply: onRequest`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_request: bool,
    /// The newest revision that was applied in full.
    pub applied: Option<Revision>,
    /// A digest of the manifests of `applied`.
    pub rendered: Option<Digest>,
    /// What those manifests were rendered from, if the pass that applied them left nothing to do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub render: Option<Arc<RenderRecord>>,
    /// Oldest first.
    pub history: Vec<Release>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charts: Vec<ChartRecord>,
    /// The hooks of the rollout under way, if it has any.
    pub rollout: Option<Rollout>,
    /// Kept here because `delete` has no source to read.
    pub delete_hooks: Vec<Manifest>,
    /// Set if `delete_hooks` are known to hold no secret value, so that messages about them need no masking.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub plain_delete_hooks: bool,
    pub fallback: Option<Fallback>,
    /// Whether the last pass to apply anything followed a pin or a fallback, and not the source.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_rolled_back: bool,
    /// The `since` of the newest pin that a pass has applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied_pin: Option<Time>,
    /// The newest `controls.reconcile` that a pass has answered.
    pub reconciled: u64,
    #[serde(default, skip_serializing_if = "Gate::is_empty")]
    pub gate: Gate,
    /// The drift that passes have found. A repair writes no ledger, so only its daemon knows of it.
    #[serde(default, skip_serializing_if = "DriftLog::is_empty")]
    pub drift: DriftLog,
    pub controls: Controls,
}

impl LedgerRoot {
    /// The current wait. Returns `None` if its deadline or notice has expired, which means it was interrupted.
    pub fn wait_at(&self, now: Time) -> Option<&Wait> {
        let has_lapsed = self.notice.is_some() && self.notice_at(now).is_none();
        self.waiting.as_ref().filter(|wait| match wait {
            Wait::Dependency(_) => !has_lapsed,
            Wait::Health { until } => !has_lapsed && now <= *until,
            Wait::Deletion => true,
        })
    }

    pub fn notice_at(&self, now: Time) -> Option<&Notice> {
        self.notice.as_ref().filter(|notice| now < notice.expires)
    }

    /// What the Sync waits for: the notice if there is one, since that is more exact, or else the recorded wait.
    pub fn awaited(&self, now: Time) -> Option<Awaited> {
        let wait = self.wait_at(now);
        let message = self.notice_at(now).map(|notice| notice.message.clone()).or_else(|| wait.map(Wait::to_string))?;
        Some(Awaited { message, is_dependency: matches!(wait, Some(Wait::Dependency(_))) })
    }

    /// Whether the last pass to record is still running, or was killed.
    pub fn is_unfinished(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.outcome.is_none())
    }

    /// Whether the last pass has failed for want of a dependency. That failure stands while the wait goes on.
    pub fn lacks_a_dependency(&self) -> bool {
        self.attempt.iter().flat_map(|attempt| &attempt.errors).any(|error| error.code == Code::Dependency)
    }

    /// Whether a person has asked for a rollback that no pass has finished.
    pub fn owes_a_rollback(&self) -> bool {
        let is_there = |pin: &Pin| {
            pin.release.is_none() && self.applied_pin.is_none() && self.applied.iter().any(|it| it.id == pin.revision)
        };
        self.controls.pin.as_ref().is_some_and(|pin| self.applied_pin != Some(pin.since) && !is_there(pin))
    }

    /// Whether `rollbackOnFailure` has finished rolling back.
    pub fn has_fallen_back(&self) -> bool {
        self.fallback.as_ref().is_some_and(|fallback| {
            let is_applied = self.applied.as_ref().is_some_and(|applied| applied.id == fallback.to);
            is_applied && self.history.last().is_none_or(|last| last.rollback && last.applied)
        })
    }

    pub fn chart_history(&self, purpose: Purpose) -> ChartHistory {
        ChartHistory { records: self.charts.clone(), upgrades: self.controls.upgrades, purpose }
    }

    /// The number of the newest release, or 0.
    pub fn newest_release(&self) -> u64 {
        self.history.last().map_or(0, |last| last.number)
    }

    /// The `promote` that no release has used up.
    pub fn promotion(&self) -> Option<&Approval> {
        self.controls.promotion.as_ref().filter(|it| it.after == self.newest_release())
    }

    /// What is proved, and has yet to be promoted.
    pub fn promotable(&self) -> Option<&Ticket> {
        let proved = self.gate.waiting.as_ref()?.proved.as_ref();
        proved.filter(|it| self.promotion().is_none_or(|given| given.ticket.identity != it.identity))
    }

    pub fn is_suspended(&self, now: Time) -> bool {
        self.settings.suspend || self.controls.pause_at(now).is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Undone {
    pub id: ObjectId,
    pub version: String,
    pub source: Position,
    pub action: Action,
    /// Empty for a failure, which the errors describe.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// See `ObjectReport::is_left`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left: bool,
}

/// The settings of the last pass, as far as a later pass or a command without the Sync needs them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    /// With its secret values masked.
    pub location: Option<Location>,
    /// Set if masking has changed `location`: the `Location::digests` of what it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmasked_location: Option<[Digest; 2]>,
    /// The repository's page at its forge.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub website: Option<String>,
    /// See `SourceSpec::followed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follows: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<super::Prerequisite>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rollback_on_failure: bool,
    pub default_namespace: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub create_namespace: bool,
    /// What was last put on the namespace, so that a key which leaves the Sync can be removed.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace_metadata: CommonMetadata,
    pub keep_objects: bool,
    /// The last explicit value.
    pub prune: Option<bool>,
    /// Set by `keepObjects: false` beside `prune: false`: deleting the Sync deletes its objects all the same.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deletes_unpruned: bool,
    /// The Sync's `suspend` field.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub suspend: bool,
    pub max_prune: MaxPrune,
    pub delete_persistent_volume_claims: bool,
    pub service_account_name: Option<String>,
    /// Set if the account is of another namespace than the ledger.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account_namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Lineage>,
    #[serde(skip_serializing_if = "Placement::is_empty")]
    pub placement: Placement,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_set: bool,
    /// See `Member::definition`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub definition: Option<Digest>,
    /// See `Member::own_document`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_document: Option<Digest>,
    pub windows: Vec<Window>,
    pub health_rules: Vec<HealthRule>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub health_checks: Vec<ObjectId>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub judges_as_flux: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_application: bool,
    /// The key of every label that was ever injected. Claim templates keep those that they were created with.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub injected_labels: BTreeSet<String>,
}

impl Settings {
    /// The namespace and name of the ServiceAccount that the Sync of `owner` acts as.
    pub fn account<'a>(&'a self, owner: &'a Owner) -> Option<(&'a str, &'a str)> {
        let name = self.service_account_name.as_deref()?;
        Some((self.service_account_namespace.as_deref().unwrap_or(&owner.namespace), name))
    }

    /// What to compare in place of `location`, whose masks may hide a difference or make one.
    pub fn location_digests(&self) -> Option<[Digest; 2]> {
        self.unmasked_location.or_else(|| Some(self.location.as_ref()?.digests()))
    }

    pub fn prunes(&self) -> bool {
        self.prune.unwrap_or(!self.keep_objects)
    }

    /// Whether the objects outlive the Sync.
    pub fn keeps_on_delete(&self) -> bool {
        self.keep_objects || self.prune == Some(false) && !self.deletes_unpruned
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// The id is empty if the source could not be read.
    pub revision: Revision,
    /// `None` while the pass runs, and after it was killed.
    pub outcome: Option<Outcome>,
    /// The first few errors. During a retry of the same revision, those of the previous try.
    pub errors: Vec<SyncError>,
    pub at: Time,
    pub by: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    /// Tells this rollout's hook objects from those of an earlier one.
    pub run: Digest,
    /// A digest of the manifests being rolled out.
    pub rendered: Digest,
    /// Whether Helm's install hooks apply, in place of its upgrade hooks. A chart's own hooks go by its release.
    pub install: bool,
    /// Set if only the hooks of charts run.
    #[serde(default, rename = "chartsOnly", skip_serializing_if = "std::ops::Not::not")]
    pub charts_only: bool,
    /// By phase and hook.
    pub hooks: BTreeMap<String, HookState>,
}

impl Rollout {
    /// The `rendered` of the rollout that runs the delete hooks.
    pub fn retirement() -> Digest {
        Digest::of(["retirement"])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HookState {
    Started,
    /// Recorded only for a Job that removes itself, whose absence would otherwise read as not yet created.
    Created,
    Succeeded,
    Failed,
}

/// Set by `rollbackOnFailure`: `to` is applied for as long as the source offers the manifests of `failed`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fallback {
    pub failed: String,
    /// The failed release's identity. Without one, only the commit `failed` itself is kept out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Digest>,
    pub to: String,
    /// The number of the release that is returned to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<u64>,
    pub reason: String,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
