//! The status of a Sync resource, and the conditions that it shares with a ManagedResource. Comments here reach the CRD.

use crate::model::report::Synopsis;
use crate::model::text::one_line;
use crate::model::{Code, ObjectId, Time};
use chrono::SecondsFormat;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const READY: &str = "Ready";
pub const APPLIED: &str = "ResourcesApplied";
pub const HEALTHY: &str = "ResourcesHealthy";
pub const PROGRESSING: &str = "ResourcesProgressing";

/// The reasons of a pass that has not failed, and has not applied everything either.
pub const HELD: &str = "DeletionsHeld";
pub const SKIPPED: &str = "Skipped";
pub const DIFFERS: &str = "Differs";
pub const AWAITS_REQUEST: &str = "AwaitsRequest";

/// kubectl prints a message in a table.
const MAX_MESSAGE: usize = 2000;

/// The reason of a pass that has failed with this code first.
pub fn reason_for(code: Code) -> &'static str {
    match code {
        Code::Config => "InvalidSpec",
        Code::Source | Code::PathNotFound | Code::Untrusted | Code::Older => "SourceFailed",
        Code::Render | Code::Manifest => "RenderFailed",
        Code::Limit => "TooLarge",
        Code::Reference => "CannotReadReference",
        Code::Dependency => "DependencyNotReady",
        Code::Prune => "DeletionFailed",
        Code::Hook | Code::Unhealthy | Code::RolledBack => "RolloutFailed",
        _ => "ApplyFailed",
    }
}

/// What the agent last did with the Sync.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SyncStatus {
    /// The generation of the spec that the conditions describe.
    pub observed_generation: Option<i64>,
    /// The commit that was last tried.
    pub revision: Option<String>,
    /// The newest commit that was applied in full.
    pub applied_revision: Option<String>,
    /// How the last pass ended and what stands in the way of the next, for people, as in `succeeded, pinned`.
    pub state: Option<String>,
    /// The worst health among the applied objects: healthy, unknown, progressing or degraded.
    pub health: Option<String>,
    /// Why, for people: what the Sync waits for, what has failed, and who has pinned or suspended it.
    pub message: Option<String>,
    /// Ready, ResourcesApplied, ResourcesHealthy and ResourcesProgressing.
    pub conditions: Conditions,
    /// How many objects the Sync has.
    pub resource_count: Option<i64>,
    /// Up to 200 of them, those that need attention first. `espalier status` lists all.
    pub resources: Vec<ObjectReference>,
}

impl SyncStatus {
    /// Fills the columns of `kubectl get`. Without a remark, the message is that of Ready.
    pub fn set_synopsis(&mut self, synopsis: &Synopsis) {
        self.state = Some(synopsis.state());
        self.health = synopsis.health.map(|health| health.to_string());
        self.message = match synopsis.remarks.is_empty() {
            true => self.conditions.get(READY).map(|ready| ready.message.clone()),
            false => Some(one_line(&synopsis.detail(), MAX_MESSAGE)),
        };
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ObjectReference {
    /// The object's API group and version.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its namespace; absent if it is cluster-scoped.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// For a ManagedResource, the labels that were applied.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// For a ManagedResource, the annotations of its manifest.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Never set; it is in Gardener's schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// Never set; it is in Gardener's schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_version: Option<String>,
    /// Never set; it is in Gardener's schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field_path: Option<String>,
}

impl ObjectReference {
    pub fn new(id: &ObjectId, api_version: &str) -> Self {
        let ObjectId { kind, namespace, name, .. } = id.clone();
        Self { api_version: api_version.into(), kind, namespace, name, ..Self::default() }
    }

    pub fn id(&self) -> ObjectId {
        ObjectId::new(crate::model::id::split_api_version(&self.api_version).0, &self.kind, &self.namespace, &self.name)
    }

    pub fn version(&self) -> &str {
        crate::model::id::split_api_version(&self.api_version).1
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    True,
    False,
    Progressing,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Condition {
    /// What the condition is about.
    pub r#type: String,
    /// True, False, Unknown or Progressing.
    #[schemars(with = "String")]
    pub status: State,
    /// Why, in one word.
    pub reason: String,
    /// Why, for people.
    pub message: String,
    /// When status last changed.
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: Option<String>,
    /// When reason or message last changed.
    #[schemars(extend("format" = "date-time"))]
    pub last_update_time: Option<String>,
    /// Error codes that other controllers have added.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub codes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.r#type == kind)
    }

    pub fn state(&self, kind: &str) -> Option<State> {
        self.get(kind).map(|condition| condition.status)
    }

    #[cfg(test)]
    pub fn reason(&self, kind: &str) -> &str {
        self.get(kind).map_or("", |condition| &condition.reason)
    }

    /// Saying the same again changes nothing, times included.
    pub fn set(&mut self, kind: &str, status: State, reason: &str, message: &str, now: Time) {
        let now = Some(now.to_rfc3339_opts(SecondsFormat::Secs, true));
        let message = one_line(message, MAX_MESSAGE);
        if self.get(kind).is_none() {
            self.0.push(Condition { r#type: kind.into(), ..Condition::default() });
        }
        for condition in self.0.iter_mut().filter(|condition| condition.r#type == kind) {
            if condition.status != status || condition.last_transition_time.is_none() {
                condition.status = status;
                condition.last_transition_time = now.clone();
            }
            if condition.reason != reason || condition.message != message || condition.last_update_time.is_none() {
                condition.reason = reason.into();
                condition.message = message.clone();
                condition.last_update_time.clone_from(&now);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_time_moves_only_with_what_it_dates() {
        let mut conditions = Conditions::default();
        let mut times_after = |second, state, message| {
            conditions.set(APPLIED, state, "Reason", message, Time::from_timestamp(second, 0).unwrap());
            let Condition { last_transition_time, last_update_time, .. } = conditions.get(APPLIED).unwrap().clone();
            [last_transition_time, last_update_time].map(|time| time.unwrap()[17..19].to_owned())
        };
        assert_eq!(times_after(1, State::Unknown, "a"), ["01", "01"]);
        assert_eq!(times_after(2, State::Unknown, "a"), ["01", "01"]);
        assert_eq!(times_after(3, State::Unknown, "b"), ["01", "03"]);
        assert_eq!(times_after(4, State::True, "b"), ["04", "03"]);
    }
}
