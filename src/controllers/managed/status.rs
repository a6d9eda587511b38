//! A ManagedResource's status in each situation, with Gardener's reasons.

use crate::api::managed_resource::ManagedResourceStatus;
use crate::api::status::{APPLIED, HEALTHY, ObjectReference, PROGRESSING, State};
use crate::model::error::first_few;
use crate::model::{Action, Code, ObjectId, Outcome, SyncError, SyncReport, Time};

/// Well within what etcd stores for one object, with room for the rest of it.
const INVENTORY_BYTES: usize = 900_000;
const DELETION_PENDING: &str = "DeletionPending";

/// What `status.resources` is to hold.
#[derive(Clone, Default, PartialEq)]
pub struct Inventory {
    pub listed: Vec<ObjectReference>,
    /// Says what had to be left out, if anything.
    remark: String,
}

impl Inventory {
    /// Sorts in Gardener's order. A list too long for one object loses labels and annotations, and then entries;
    /// the ledger has them all.
    pub fn new(mut listed: Vec<ObjectReference>) -> Self {
        listed.sort_by_cached_key(|entry| sort_key(&entry.id()));
        let fitting = |listed: &[ObjectReference]| {
            let sizes = listed.iter().map(|entry| serde_json::to_string(entry).map_or(0, |json| json.len() + 1));
            let room = sizes.scan(INVENTORY_BYTES, |room, size| room.checked_sub(size).inspect(|left| *room = *left));
            room.count()
        };
        let count = listed.len();
        let mut remark = String::new();
        if fitting(&listed) < count {
            listed = listed.iter().map(|entry| ObjectReference::new(&entry.id(), &entry.api_version)).collect();
            listed.truncate(fitting(&listed));
            remark = format!(
                " For its size, status.resources has {} of {count}, with no labels or annotations.",
                listed.len()
            );
        }
        Self { listed, remark }
    }
}

pub fn sort_key(id: &ObjectId) -> String {
    let namespace = if id.namespace.is_empty() && id.kind != "Namespace" { "default" } else { &id.namespace };
    format!("{}/{}/{namespace}/{}", id.group, id.kind, id.name)
}

/// How a pass ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Applied,
    /// Objects that were deleted are not gone yet.
    Deleting(Vec<(ObjectId, String)>),
    Skipped(String),
    Failed {
        reason: &'static str,
        message: String,
    },
}

impl Ending {
    /// `is_released` tells the objects that are in mode `Ignore`.
    pub fn of(report: &SyncReport, is_released: impl Fn(&ObjectId) -> bool) -> Self {
        let failed = |reason| Self::Failed { reason, message: first_few(&report.errors, 3) };
        let mut failures = report.objects.iter().filter(|object| object.action == Action::Fail).peekable();
        let only_releases = failures.peek().is_some() && failures.all(|object| is_released(&object.id()));
        let lingering = report.objects.iter().filter(|object| object.action == Action::Fail || object.is_terminating);
        let lingering: Vec<_> = lingering.map(|object| (object.id(), object.message.clone())).collect();
        match report.errors.iter().map(|error| error.code).find(|code| *code != Code::Prune) {
            _ if report.outcome == Outcome::Skipped => Self::Skipped(report.message.clone()),
            _ if only_releases => failed("ReleaseOfOrphanedResourcesFailed"),
            Some(Code::Reference) => failed("CannotReadSecret"),
            Some(Code::Limit) => failed("DecodingFailed"),
            Some(_) => failed("ApplyFailed"),
            None if !lingering.is_empty() => Self::Deleting(lingering),
            None if report.outcome == Outcome::Failed => failed("DeletionFailed"),
            None => Self::Applied,
        }
    }
}

/// The first finding of each check, as a reason and a message.
#[derive(Clone, Default, PartialEq)]
pub struct Findings {
    pub unhealthy: Option<(String, String)>,
    pub progressing: Option<(String, String)>,
    /// Whether an object does not exist.
    pub is_missing: bool,
}

pub enum Situation<'a> {
    /// A pass with this content is about to start.
    Starting {
        inventory: &'a Inventory,
        checksum: &'a str,
    },
    Applied {
        inventory: &'a Inventory,
        checksum: &'a str,
        generation: Option<i64>,
        undecodable: &'a [SyncError],
    },
    Unapplied {
        state: State,
        reason: &'a str,
        message: &'a str,
    },
    Checked(&'a Findings),
    Ignored,
    Retiring {
        keeps_objects: bool,
    },
}

impl<'a> Situation<'a> {
    pub fn deleting(message: &'a str) -> Self {
        Self::Unapplied { state: State::Progressing, reason: DELETION_PENDING, message }
    }

    pub fn write(&self, status: &mut ManagedResourceStatus, now: Time) {
        let ManagedResourceStatus { conditions, resources, secrets_data_checksum, observed_generation } = status;
        let applied = conditions.get(APPLIED).cloned().unwrap_or_default();
        let mut set = |kind, state, reason: &str, message: &str| conditions.set(kind, state, reason, message, now);
        match *self {
            Self::Starting { inventory, checksum } => {
                if *resources == inventory.listed && secrets_data_checksum.as_deref() == Some(checksum) {
                    return;
                }
                match applied.reason.as_str() {
                    "ApplyFailed" | "DeletionFailed" | DELETION_PENDING => {
                        set(APPLIED, State::Progressing, &applied.reason, &applied.message);
                    }
                    _ => set(APPLIED, State::Progressing, "ApplyProgressing", "The resources are being applied."),
                }
                for kind in [HEALTHY, PROGRESSING] {
                    set(kind, State::Unknown, "ChecksPending", "The checks wait for the resources to be applied.");
                }
            }
            Self::Applied { inventory, checksum, generation, undecodable } => {
                resources.clone_from(&inventory.listed);
                *secrets_data_checksum = Some(checksum.into());
                *observed_generation = generation;
                if undecodable.is_empty() {
                    set(
                        APPLIED,
                        State::True,
                        "ApplySucceeded",
                        &format!("All resources are applied.{}", inventory.remark),
                    );
                } else {
                    let message = format!("Nothing is pruned until this is fixed: {}", first_few(undecodable, 3));
                    set(APPLIED, State::False, "DecodingFailed", &message);
                }
            }
            Self::Unapplied { state, reason, message } => set(APPLIED, state, reason, message),
            Self::Checked(_) if applied.status != State::True => {}
            Self::Checked(Findings { unhealthy, progressing, .. }) => {
                match unhealthy {
                    Some((reason, message)) => set(HEALTHY, State::False, reason, message),
                    None => set(HEALTHY, State::True, "ResourcesHealthy", "All resources are healthy."),
                }
                match progressing {
                    Some((reason, message)) => set(PROGRESSING, State::True, reason, message),
                    None => set(PROGRESSING, State::False, "ResourcesRolledOut", "All resources are rolled out."),
                }
            }
            Self::Ignored => {
                for (kind, state) in [(APPLIED, State::True), (HEALTHY, State::True), (PROGRESSING, State::False)] {
                    set(kind, state, "ManagedResourceIgnored", "The ManagedResource is marked to be ignored.");
                }
            }
            Self::Retiring { keeps_objects } => {
                let message = "The ManagedResource is being deleted or handed to another class.";
                set(HEALTHY, State::False, DELETION_PENDING, message);
                set(PROGRESSING, State::True, DELETION_PENDING, message);
                if !keeps_objects && applied.reason != DELETION_PENDING {
                    set(APPLIED, State::Progressing, DELETION_PENDING, message);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(api_version: &str, kind: &str, namespace: &str, name: &str) -> ObjectReference {
        ObjectReference::new(&ObjectId::new("", kind, namespace, name), api_version)
    }

    fn after(situations: &[Situation]) -> [(Option<State>, String); 3] {
        let mut status = ManagedResourceStatus::default();
        situations.iter().for_each(|situation| situation.write(&mut status, Time::default()));
        [APPLIED, HEALTHY, PROGRESSING]
            .map(|kind| (status.conditions.state(kind), status.conditions.reason(kind).into()))
    }

    #[test]
    fn the_inventory_is_sorted_by_group_kind_namespace_and_name() {
        let sorted = [
            entry("v1", "Namespace", "", "z"),
            entry("v1", "Service", "a-b", "z"),
            entry("v1", "Service", "a", "y"),
            entry("apps/v1", "Deployment", "a", "a"),
        ];
        assert_eq!(Inventory::new(sorted.iter().rev().cloned().collect()).listed, sorted);
    }

    #[test]
    fn an_inventory_too_large_to_store_is_cut_and_says_so() {
        let inventory = Inventory::new((0..50_000).map(|n| entry("v1", "ConfigMap", "x", &n.to_string())).collect());
        assert!(serde_json::to_string(&inventory.listed).unwrap().len() <= INVENTORY_BYTES + 1);
        assert!(inventory.remark.contains(&format!("{} of 50000", inventory.listed.len())));
    }

    #[test]
    fn new_content_keeps_the_reason_of_a_failure_that_it_may_mend() {
        let inventory = &Inventory::default();
        let reason_after = |reason| {
            let failed = Situation::Unapplied { state: State::False, reason, message: "" };
            after(&[failed, Situation::Starting { inventory, checksum: "new" }])[0].clone()
        };
        assert_eq!(reason_after("ApplyFailed"), (Some(State::Progressing), "ApplyFailed".into()));
        assert_eq!(reason_after("CannotReadSecret"), (Some(State::Progressing), "ApplyProgressing".into()));
    }

    #[test]
    fn checks_write_nothing_unless_the_resources_are_applied() {
        let findings = &Findings::default();
        assert_eq!(after(&[Situation::Checked(findings)])[1].0, None);
        for state in [State::False, State::Progressing] {
            let unapplied = Situation::Unapplied { state, reason: "Any", message: "" };
            assert_eq!(after(&[unapplied, Situation::Checked(findings)]).map(|it| it.0), [Some(state), None, None]);
        }
    }

    #[test]
    fn retiring_with_keep_objects_leaves_applied_as_it_is() {
        let states = after(&[Situation::Ignored, Situation::Retiring { keeps_objects: true }]).map(|it| it.0.unwrap());
        assert_eq!(states, [State::True, State::False, State::True]);
    }
}
