//! The fields of a live object that its manifest does not declare, and where each came from.

use super::fields::{Field, FieldSet};
use super::managers::IgnoredFields;
use super::takeover::{self, Rules};
use super::{Desired, kinds};
use crate::model::Meta;
use serde_json::Value;

/// Kinds with no defaults that depend on other fields, or whose defaults are fixed at creation.
const WITHOUT_DEFAULTS: [&str; 10] = [
    "ConfigMap",
    "CustomResourceDefinition",
    "Endpoints",
    "Job",
    "Namespace",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Pod",
    "Secret",
    "ServiceAccount",
];

/// Who manages which fields of a live object.
pub struct Owners {
    pub ours: FieldSet,
    /// The fields of every manager except our apply and the status writers.
    pub others: FieldSet,
    /// The union of `ours` and `others`, which shows the lists that merge and their keys.
    pub all: FieldSet,
    /// Whether each set is recorded at the API version that we send, so that a field in none has no manager.
    is_complete: bool,
}

impl Owners {
    pub fn of(live: &Meta, api_version: &str) -> Self {
        let mut ours = FieldSet::default();
        let mut others = FieldSet::default();
        let mut is_complete = !live.managed_fields.is_empty();
        for managed in live.managed_fields.iter().filter(|managed| managed.subresource != "status") {
            let fields = FieldSet::parse(managed.fields_json());
            is_complete &= managed.api_version == api_version;
            if managed.is_ours() {
                ours.add(&fields);
            }
            if !takeover::is_our_apply(managed) {
                others.add(&fields);
            }
        }
        let mut all = ours.clone();
        all.add(&others);
        Self { ours, others, all, is_complete }
    }
}

#[derive(Default)]
pub struct Leftovers {
    /// Declared by an earlier manifest, or allocated for one. These are removed even if another manager shares them.
    pub dropped: Vec<Field>,
    /// Filled in by the server or by an admission webhook.
    pub unowned: Vec<Field>,
    /// Owned by another manager. Includes defaults, which belong to whoever created the object without an apply.
    pub foreign: Vec<Field>,
}

impl Leftovers {
    pub fn find(owners: &Owners, live: &Value, rules: &Rules<'_>) -> Self {
        let mut found = Self::default();
        found.search(&Field::default(), live, Some(rules.body), owners);
        let is_protected = |field: &Field| rules.is_protected(&field.path(live), live);
        found.dropped.retain(|field| owners.others.at(field).is_none() || !is_protected(field));
        // A custom resource's defaults follow its CRD, whose upgrade must not change it.
        if !owners.is_complete || !kinds::is_built_in_group(&rules.desired.id.group) {
            found.foreign.append(&mut found.unowned);
        }
        for fields in [&mut found.unowned, &mut found.foreign] {
            fields.retain(|field| !field.starts_with(&["metadata"]) && !is_protected(field));
        }
        // With this setting the server stops allocating node ports, but does not release the existing ones.
        if rules.desired.id.is("", "Service") && rules.body["spec"]["allocateLoadBalancerNodePorts"] == false {
            found.dropped.extend(found.unowned.extract_if(.., |field| field.name() == Some("nodePort")));
        }
        found
    }

    /// Leaves alone the fields of the managers that `ignoreFields` names.
    pub fn spare(&mut self, ignored: &IgnoredFields) {
        for fields in [&mut self.dropped, &mut self.foreign] {
            fields.retain(|field| !ignored.keeps(field));
        }
    }

    fn search(&mut self, parent: &Field, live: &Value, body: Option<&Value>, owners: &Owners) {
        for (field, value) in parent.children(live, owners.all.at(parent)) {
            let declared = body.and_then(|body| field.within_parent(body));
            let is_leaf = || owners.all.at(&field).is_some_and(FieldSet::is_leaf);
            match (declared, owners.ours.at(&field)) {
                _ if value.is_null() => {}
                (None, Some(_)) if field.is_item() || is_leaf() => self.dropped.push(field),
                (None, None) if owners.others.at(&field).is_some() => self.foreign.push(field),
                (None, None) => self.unowned.push(field),
                (Some(_), _) => self.search(&field, value, declared, owners),
                (None, Some(_)) => {
                    let mut below = Self::default();
                    below.search(&field, value, None, owners);
                    // If no other manager owns anything inside the field, it is removed whole, with its defaults.
                    if below.foreign.is_empty() && owners.is_complete {
                        below = Self { dropped: vec![field], ..Self::default() };
                    }
                    self.dropped.extend(below.dropped);
                    self.unowned.extend(below.unowned);
                    self.foreign.extend(below.foreign);
                }
            }
        }
    }

    /// The dropped fields and the `stale` ones, or in their place the undeclared parents that they would leave empty.
    pub fn going(&self, stale: &[Field], live: &Value, body: &Value) -> Vec<Field> {
        let mut going: Vec<_> = self.dropped.iter().chain(stale).cloned().collect();
        if going.is_empty() {
            return going;
        }
        let mut rest = without(live.clone(), &going);
        let is_hollow =
            |parent: &Field, rest: &Value| parent.get(body).is_none() && parent.get(rest).is_some_and(is_empty);
        let mut next = 0;
        while let Some(field) = going.get(next) {
            if let Some(parent) = field.parent().filter(|parent| is_hollow(parent, &rest)) {
                parent.remove_from(&mut rest);
                going.push(parent);
            }
            next += 1;
        }
        going
    }

    /// The fields from `going` that an apply alone would not remove.
    pub fn stubborn(&self, stale: &[Field], owners: &Owners, live: &Value, body: &Value) -> Vec<Field> {
        let mut going = self.going(stale, live, body);
        going.retain(|field| {
            stale.contains(field) || owners.others.at(field).is_some() || owners.ours.at(field).is_none()
        });
        going
    }
}

pub fn without(mut object: Value, fields: &[Field]) -> Value {
    fields.iter().for_each(|field| field.remove_from(&mut object));
    object
}

/// Whether `field` may be a default that the server should derive again. One in a pod template waits until the
/// template changes anyway, so that it restarts nothing.
pub fn may_be_derived(desired: &Desired, field: &Field, changes_template: bool) -> bool {
    let is_built_in = kinds::is_built_in_group(&desired.id.group);
    let name = field.name().unwrap_or_default();
    let is_allocated = match &*desired.id.kind {
        "Service" => name.starts_with("clusterIP") || name.starts_with("ipFamil") || name.ends_with("odePort"),
        // Admission set this to the default IngressClass at creation.
        "Ingress" => name == "ingressClassName",
        _ => false,
    };
    !(is_built_in && (is_allocated || WITHOUT_DEFAULTS.contains(&&*desired.id.kind)))
        && !field.starts_with(&["spec", "replicas"])
        && (changes_template || !is_in_template(field))
}

/// Whether `field` is `serviceAccount` or `serviceAccountName`. The server restores either one from the other.
pub fn returns_by_alias(field: &Field) -> bool {
    is_in_template(field) && matches!(field.name(), Some("serviceAccount" | "serviceAccountName"))
}

fn is_in_template(field: &Field) -> bool {
    field.starts_with(&["spec", "template"])
}

/// The `candidates` that may have caused the server to reject the `blamed` fields: each that contains a blamed field,
/// is its direct child, or is its sibling, as with mutually exclusive fields.
pub fn blamed(candidates: &[Field], object: &Value, blamed: &[String]) -> Vec<Field> {
    let parts = |field: &String| field.split(['.', '[', ']']).filter(|it| !it.is_empty()).map(String::from).collect();
    let blamed: Vec<Vec<String>> = blamed.iter().map(parts).collect();
    let is_blamed = |candidate: &&Field| {
        let path = candidate.path(object);
        let parent = &path[..path.len() - 1];
        let is_near = |it: &Vec<String>| it.starts_with(parent) && it.len() <= path.len() + 1 && !candidate.is_item();
        candidate.get(object).is_some() && blamed.iter().any(|it| it.starts_with(&path) || is_near(it))
    };
    candidates.iter().filter(is_blamed).cloned().collect()
}

/// Whether the last fields are removed from a map or list that `body` declares empty. An apply would drop it too.
pub fn empties(owners: &Owners, body: &Value, after: &Value) -> bool {
    let is_emptied = |parent: Field| parent.get(body).is_some_and(is_empty);
    let goes = |field: &&Field| field.get(body).is_none() && field.get(after).is_none();
    owners.all.leaves().iter().filter(goes).any(|field| field.undeclared_part(body).parent().is_some_and(is_emptied))
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(|fields| fields.is_empty()) || value.as_array().is_some_and(Vec::is_empty)
}
