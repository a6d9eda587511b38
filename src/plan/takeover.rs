//! Making other managers' fields ours, so that the next apply removes those that the source lacks.

use super::body::LAST_APPLIED;
use super::directives::{self, Directive, Directives};
use super::fields::{self, Field, FieldSet};
use super::managers::{self, IgnoredFields};
use super::{Desired, deployers, overlay};
use crate::model::live::Managed;
use crate::model::owner::{FIELD_MANAGER, MOVING_TO};
use crate::model::{Live, Meta, Policy};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

/// Kubernetes writes these itself, and would put them back or stop working.
const SYSTEM_KEYS: [&str; 10] = [
    "kubernetes.io/metadata.name",
    "kubernetes.io/service-account.uid",
    "kubernetes.io/legacy-token-",
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/",
    "batch.kubernetes.io/",
    "loadbalancer.openstack.org",
];

/// The manager of `kubectl rollout restart`.
const RESTARTER: &str = "kubectl-rollout";

pub fn is_by_hand(manager: &str) -> bool {
    (manager.starts_with("kubectl") && manager != RESTARTER) || manager == "before-first-apply"
}

/// Whether the manager is espalier, a person or another deployer, and so no controller.
pub fn deploys(managed: &Managed) -> bool {
    managed.is_ours() || is_by_hand(&managed.manager) || deployers::MANAGERS.contains(&managed.manager.as_str())
}

pub fn is_our_apply(managed: &Managed) -> bool {
    managed.manager == FIELD_MANAGER && managed.operation == "Apply" && managed.subresource.is_empty()
}

/// Whether we own fields of the object, recorded at the version that we send.
pub fn is_managed_at(live: &Meta, api_version: &str) -> bool {
    live.managed_fields.iter().any(|managed| managed.is_ours() && managed.api_version == api_version)
}

pub struct Rules<'a> {
    pub desired: &'a Desired,
    /// What will be applied.
    pub body: &'a Value,
    pub policy: &'a Policy,
    /// The object does not carry our origin yet.
    pub is_new_to_us: bool,
}

pub struct Takeover {
    taken: FieldSet,
    /// The fields that stay: the other managers', and the declared ones.
    left: FieldSet,
    /// The fields that we manage after the takeover.
    ours: FieldSet,
    others: Vec<Managed>,
    labels: Vec<String>,
    annotations: Vec<String>,
    api_version: String,
    resource_version: String,
    /// Whether some manager's fields are recorded at another API version, which may lack a field that is declared.
    is_outdated: bool,
    /// The managers that lose fields.
    pub from: Vec<String>,
}

impl Takeover {
    /// Takes what was added by hand or by the deployer before us, and the `stubborn` fields from everyone.
    pub fn of(meta: &Meta, object: &Value, rules: &Rules<'_>, stubborn: &[Field]) -> Self {
        let ignored = IgnoredFields::of(meta, &rules.desired.ignored_managers);
        let mut takeover = Self {
            taken: FieldSet::default(),
            left: FieldSet::default(),
            ours: FieldSet::default(),
            others: Vec::new(),
            labels: rules.surplus("labels", &meta.labels, rules.policy.force_overwrite_labels, &ignored),
            annotations: rules.surplus(
                "annotations",
                &meta.annotations,
                rules.policy.force_overwrite_annotations,
                &ignored,
            ),
            api_version: rules.desired.resource.api_version(),
            resource_version: meta.resource_version.clone(),
            is_outdated: meta.managed_fields.iter().any(|it| it.api_version != rules.desired.resource.api_version()),
            from: Vec::new(),
        };
        let merges = rules.desired.directives.has(Directive::Merge) || Directives::of(meta).has(Directive::Merge);
        let theirs = rules.left_to_controllers(meta, object);
        for managed in &meta.managed_fields {
            let mut fields = FieldSet::parse(managed.fields_json());
            if managed.is_ours() {
                takeover.ours.add(&fields);
                continue;
            }
            let is_deployer = rules.is_replaced(managed);
            let may_take =
                managed.subresource.is_empty() && !managers::is_named(managed, &rules.desired.ignored_managers);
            if may_take && (is_deployer || is_by_hand(&managed.manager) && !merges) {
                let spared = fields.split_off(object, &|path| {
                    rules.is_spared(path, object, is_deployer) || !is_deployer && theirs.iter().any(|it| it == path)
                });
                takeover.from.extend((!fields.is_empty()).then(|| managed.manager.clone()));
                takeover.taken.add(&std::mem::replace(&mut fields, spared));
            }
            stubborn.iter().for_each(|field| _ = fields.remove(field));
            takeover.left.add(&fields);
            if !fields.is_empty() {
                let fields = serde_json::value::to_raw_value(&fields.to_value()).ok();
                takeover.others.push(Managed { fields, ..managed.clone() });
            }
        }
        stubborn.iter().for_each(|field| takeover.taken.insert(field));
        takeover.ours.add(&takeover.taken);
        takeover.ours.add(&takeover.left.within(rules.body));
        takeover.left.add(&takeover.ours.within(rules.body));
        takeover
    }

    /// False if an apply alone gives the object that the source describes.
    pub fn is_needed(&self) -> bool {
        !self.taken.is_empty() || !self.labels.is_empty() || !self.annotations.is_empty()
    }
}

impl Rules<'_> {
    /// Whether the manager is the deployer before us.
    fn is_replaced(&self, managed: &Managed) -> bool {
        self.is_new_to_us && deployers::MANAGERS.contains(&managed.manager.as_str())
            || self.policy.profile.gardener_marks.is_some() && managed.manager == "gardener-resource-manager"
    }

    /// The paths of the items and maps that were edited by hand, but are a controller's and not declared.
    ///
    /// An edit takes the field from the controller, and its old value is lost. Removing it would break what is left.
    fn left_to_controllers(&self, meta: &Meta, live: &Value) -> Vec<Vec<String>> {
        if !has_hand_edits(meta) {
            return Vec::new();
        }
        let mut by_hand = FieldSet::default();
        let mut controllers = FieldSet::default();
        for managed in meta.managed_fields.iter().filter(|it| it.subresource.is_empty() && !it.is_ours()) {
            let fields = FieldSet::parse(managed.fields_json());
            match &*managed.manager {
                _ if managers::is_named(managed, &self.desired.ignored_managers) => controllers.add(&fields),
                manager if is_by_hand(manager) => by_hand.add(&fields),
                manager if manager == RESTARTER || self.is_replaced(managed) => {}
                _ => controllers.add(&fields),
            }
        }
        // The body lacks the declared fields that `ignoreFields` leaves to a manager.
        let manifest = self.desired.value();
        let is_declared = |field: &Field| field.get(self.body).or(field.get(&manifest)).is_some();
        let outermost = |leaf: &Field| {
            let parents: Vec<_> = std::iter::successors(leaf.parent(), Field::parent).collect();
            for part in parents.iter().rev().filter(|part| !is_declared(part)) {
                let owned = controllers.at(part)?;
                let value = part.get(live)?;
                if part.is_item() {
                    return owned.is_member().then(|| part.path(live));
                }
                // An apply owns only the fields of a map. An update also owns every empty struct, which says nothing.
                let has_added_it = owned.is_member() || !by_hand.at(part).is_some_and(FieldSet::is_member);
                if value.is_object() && has_added_it && !owned.is_leaf() {
                    return Some(part.path(live));
                }
            }
            None
        };
        let mut paths: Vec<_> = by_hand.leaves().iter().filter_map(outermost).collect();
        paths.dedup();
        paths
    }

    /// The labels or annotations to remove, whoever owns them.
    fn surplus(
        &self,
        field: &str,
        live: &BTreeMap<String, String>,
        overwrites: bool,
        ignored: &IgnoredFields,
    ) -> Vec<String> {
        let goes = |(key, value): &(&String, &String)| {
            let is_old_mark = self.is_new_to_us && deployers::MARKS.contains(&key.as_str());
            let is_old_reference =
                self.policy.profile.gardener_marks.is_some() && key.starts_with("reference.resources.gardener.cloud/");
            let is_needed = SYSTEM_KEYS.iter().any(|known| key.starts_with(known))
                || directives::is_protection(key, value)
                || ignored.keeps(&Field::named(&["metadata", field, key]));
            let is_last_applied = *key == LAST_APPLIED && !self.desired.directives.has(Directive::Merge) && !is_needed;
            self.body["metadata"][field].get(key).is_none()
                && (is_last_applied || *key == MOVING_TO || is_old_mark || is_old_reference || overwrites && !is_needed)
                && !self.is_ignored(&["metadata", field, key], &Value::Null)
        };
        live.iter().filter(goes).map(|(key, _)| key.clone()).collect()
    }

    fn is_ignored(&self, path: &[&str], live: &Value) -> bool {
        self.desired.ignored.iter().any(|pointer| fields::covers(pointer, path, live))
    }

    /// Whether the field stays with its other managers even when the manifest drops it.
    pub fn is_protected(&self, path: &[String], live: &Value) -> bool {
        let (id, path): (_, Vec<_>) = (&self.desired.id, path.iter().map(String::as_str).collect());
        match path[..] {
            _ if self.is_ignored(&path, live) => true,
            ["metadata", "labels" | "annotations", key] => SYSTEM_KEYS.iter().any(|it| key.starts_with(it)),
            ["metadata", "finalizers" | "ownerReferences", ..] | ["status", ..] => true,
            ["secrets", ..] => id.is("", "ServiceAccount"),
            ["spec", "volumeName" | "storageClassName" | "claimRef", ..] => id.is_storage(),
            ["spec", "finalizers", ..] => id.is_namespace(),
            ["rules", ..] => self.body["aggregationRule"].is_object(),
            [.., "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"] => true,
            _ => false,
        }
    }

    /// The server gives these kinds their Pods' labels if they have none, and whoever creates one then manages those.
    fn is_label_of_pods(&self, key: &str, live: &Value) -> bool {
        let id = &self.desired.id;
        (id.is("batch", "Job") || id.is("", "ReplicationController"))
            && live["metadata"]["labels"][key] == live["spec"]["template"]["metadata"]["labels"][key]
    }

    fn is_spared(&self, path: &[String], live: &Value, is_deployer: bool) -> bool {
        let names: Vec<_> = path.iter().map(String::as_str).collect();
        let is_declared = || names.iter().try_fold(self.body, |value, part| value.get(part)).is_some();
        match names[..] {
            _ if self.is_ignored(&names, live) => true,
            // An autoscaled replica count is in the body, so it counts as declared.
            _ if is_declared() => false,
            _ if self.is_protected(path, live) => true,
            ["metadata", "labels", key] if self.is_label_of_pods(key, live) => true,
            ["metadata", field @ ("labels" | "annotations"), key] => {
                let value = live["metadata"][field][key].as_str().unwrap_or_default();
                key != LAST_APPLIED && (!is_deployer || directives::is_protection(key, value))
            }
            ["data", _] => self.desired.id.is_secret() && !is_deployer,
            _ => false,
        }
    }
}

impl Takeover {
    /// Whether an apply that was refused may be accepted afterwards.
    pub fn may_unblock(&self) -> bool {
        self.is_needed() || self.is_outdated
    }

    /// A merge patch with the planned resourceVersion as its precondition. With `unblocks`, it also records every
    /// manager's fields at our API version.
    pub fn patch(&self, unblocks: bool) -> Value {
        let removed = |keys: &[String]| keys.iter().map(|key| (key.clone(), Value::Null)).collect::<Map<_, _>>();
        json!({"metadata": {
            "resourceVersion": self.resource_version, "managedFields": self.managed_fields(unblocks),
            "labels": removed(&self.labels), "annotations": removed(&self.annotations),
        }})
    }

    /// A JSON patch that takes the fields over and turns `live` into `target`, at the resourceVersion of `live`.
    pub fn with_content(&self, live: &Value, target: &Value, has_status: bool) -> Value {
        let set = |name: &str, value: Value| json!({"op": "add", "path": format!("/metadata/{name}"), "value": value});
        let mut patch = overlay::patch(live, target, has_status);
        patch.push(set("resourceVersion", live["metadata"]["resourceVersion"].clone()));
        patch.push(set("managedFields", self.managed_fields(false)));
        patch.into()
    }

    fn managed_fields(&self, unblocks: bool) -> Value {
        let ours = json!({
            "manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": self.api_version,
            "fieldsType": "FieldsV1", "fieldsV1": self.ours.to_value(),
        });
        let other = |other: &Managed| match unblocks {
            true => json!(Managed { api_version: self.api_version.clone(), ..other.clone() }),
            false => json!(other),
        };
        std::iter::once(ours).chain(self.others.iter().map(other)).collect()
    }

    /// Removes from `object` what the takeover and the apply after it will remove.
    pub fn predict(&self, object: &mut Value, body: &Value) {
        self.taken.remove_from(object, Some(&self.left));
        // A parent goes with its last field that anyone manages, and its defaults with it.
        for leaf in self.taken.leaves() {
            let parents = std::iter::successors(leaf.parent(), Field::parent);
            let abandoned = parents.take_while(|it| self.left.at(it).is_none() && it.get(body).is_none());
            abandoned.last().iter().for_each(|parent| parent.remove_from(object));
        }
        for (field, keys) in [("/metadata/labels", &self.labels), ("/metadata/annotations", &self.annotations)] {
            if let Some(Value::Object(map)) = object.pointer_mut(field) {
                map.retain(|key, _| !keys.contains(key));
            }
        }
    }
}

/// The managers that set the replicas through the scale subresource.
pub fn scalers(live: &Meta) -> impl Iterator<Item = &str> {
    let owns_replicas = |managed: &Managed| FieldSet::parse(managed.fields_json()).has(&["spec", "replicas"]);
    live.managed_fields.iter().filter(move |it| it.subresource == "scale" && owns_replicas(it)).map(|it| &*it.manager)
}

pub fn is_scaled_by_controller(live: &Meta) -> bool {
    scalers(live).any(|manager| !is_by_hand(manager))
}

/// The manager whose fields an apply would take back.
pub fn overruled(live: &Meta, applied: &Meta) -> Option<String> {
    let keeps_its_fields = |before: &Managed| {
        let is_same = |after: &&Managed| after.manager == before.manager && after.subresource == before.subresource;
        let fields = FieldSet::parse(before.fields_json());
        applied.managed_fields.iter().filter(is_same).any(|after| FieldSet::parse(after.fields_json()) == fields)
    };
    let others = live.managed_fields.iter().filter(|it| !it.is_ours() && it.subresource != "status");
    others.filter(|managed| !keeps_its_fields(managed)).max_by_key(|it| it.time).map(|it| it.manager.clone())
}

/// Like `overruled`, but compares values, for when the result's `managedFields` are not known.
pub fn editor(meta: &Meta, live: &Value, after: &Value) -> Option<String> {
    let loses = |managed: &&Managed| {
        FieldSet::parse(managed.fields_json()).leaves().iter().any(|field| field.get(live) != field.get(after))
    };
    let others = meta.managed_fields.iter().filter(|it| !it.is_ours() && it.subresource != "status");
    others.filter(loses).max_by_key(|it| it.time).map(|it| it.manager.clone())
}

/// Whether an object that was just written still has fields that were added by hand.
pub fn is_edited(written: &Live, rules: &Rules<'_>) -> bool {
    has_hand_edits(&written.metadata) && !Takeover::of(&written.metadata, &written.value(), rules, &[]).from.is_empty()
}

pub fn has_hand_edits(live: &Meta) -> bool {
    live.managed_fields.iter().any(|managed| is_by_hand(&managed.manager))
}
