//! Adjusts a body for the live object, so that ignored and autoscaled fields keep their live values.

use super::body::map_at;
use super::diff::below;
use super::fields::{Field, FieldSet, Selector, covers, parts};
use super::leftovers::without;
use super::managers::IgnoredFields;
use super::{Desired, blanks, ip_families, kinds, takeover};
use crate::model::id::split_api_version;
use crate::model::{ApiError, ApiErrorKind, Meta, ObjectId, Policy};
use serde_json::{Value, json};

/// Stands for the replica count of an autoscaled workload where that need not be known.
const UNCOUNTED: i64 = -1;
pub const REPLICAS: &str = "/spec/replicas";

/// JSON pointers to the fields that the policy and the manifest's annotations ask to ignore, apart from `onlyDrift`.
pub fn ignored_fields(id: &ObjectId, meta: &Meta, object: &Value, policy: &Policy) -> Vec<String> {
    let mut pointers: Vec<_> = policy
        .ignore_fields_of(id)
        .filter(|rule| !rule.only_drift)
        .flat_map(|rule| rule.paths.iter().cloned())
        .collect();
    let preserves = |what| meta.annotation(what) == Some("true");
    if preserves("resources.gardener.cloud/preserve-replicas") {
        pointers.push(REPLICAS.into());
    }
    if preserves("resources.gardener.cloud/preserve-resources") {
        let job = if id.kind == "CronJob" { "/spec/jobTemplate" } else { "" };
        let amounts = ["requests/cpu", "requests/memory", "limits/cpu", "limits/memory"];
        pointers.extend(amounts.map(|amount| format!("{job}/spec/template/spec/containers/*/resources/{amount}")));
    }
    if policy.profile.preserves_live_fields
        && id.is("apps", "StatefulSet")
        && object["spec"]["volumeClaimTemplates"].is_array()
    {
        pointers.push("/spec/volumeClaimTemplates".into());
    }
    // Gardener leaves the replicas alone when the manifest names none.
    if policy.profile.preserves_live_fields && id.group == "apps" && object["spec"]["replicas"].is_null() {
        pointers.push(REPLICAS.into());
    }
    // Gardener applies these fields only when it creates the ServiceAccount.
    if policy.profile.preserves_live_fields && id.is("", "ServiceAccount") {
        pointers.extend(["/secrets".into(), "/imagePullSecrets".into()]);
    }
    pointers
}

pub fn is_autoscaler(id: &ObjectId) -> bool {
    id.is("autoscaling", "HorizontalPodAutoscaler") || id.is("keda.sh", "ScaledObject")
}

/// The workload that an autoscaler in `namespace` targets, under each of its equivalent identities.
pub fn scale_targets(spec: &Value, namespace: &str, policy: &Policy) -> Vec<ObjectId> {
    let target = &spec["scaleTargetRef"];
    let kind = target["kind"].as_str().unwrap_or("Deployment");
    let group = target["apiVersion"].as_str().map_or("apps", |api_version| split_api_version(api_version).0);
    let id = ObjectId::new(group, kind, namespace, target["name"].as_str().unwrap_or_default());
    kinds::equivalents(&id, &policy.equivalences)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scaling {
    Manual,
    /// An autoscaler in the cluster decides the replicas.
    Automatic,
    /// An autoscaler decided the replicas, and has been deleted.
    Abandoned,
}

/// The body to send over a live object.
#[derive(Clone)]
pub struct Fitted {
    pub body: Value,
    /// The body with the fields that are left to other managers, if there are any.
    whole: Option<Value>,
    pub depends_on_live: bool,
    /// The live replica count, if the body is valid only while an autoscaler in the cluster targets the object.
    pub autoscaled: Option<i64>,
    /// Whether the body keeps values that a mutating webhook set at creation.
    pub is_mutated: bool,
    /// Replicas that the manifest does not name, set by an autoscaler that is gone.
    pub abandoned: Option<Field>,
}

impl Fitted {
    /// The body for a creation, which has no other managers' fields to rely on.
    pub fn for_creation(&self) -> &Value {
        self.whole.as_ref().unwrap_or(&self.body)
    }

    /// A copy with the live values at `pointers`. Returns `None` if that changes nothing.
    pub fn keeping(&self, pointers: &[String], live: &Value) -> Option<Self> {
        let mut body = self.body.clone();
        pointers.iter().for_each(|pointer| copy(&parts(pointer).collect::<Vec<_>>(), live, None, &mut body));
        (body != self.body).then(|| Self { body, depends_on_live: true, is_mutated: true, ..self.clone() })
    }
}

/// `injected` has the keys of all labels that the owner injects, or once did.
pub fn fit(desired: &Desired, meta: &Meta, live: &Value, scaling: Scaling, injected: &[&String]) -> Fitted {
    // Scaling down to a default that nobody declared must not delete PersistentVolumeClaims.
    let has_claims_at_stake = live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete"
        && (scaling == Scaling::Abandoned || takeover::is_scaled_by_controller(meta))
        && desired.value()["spec"]["replicas"].is_null();
    let is_autoscaled = scaling == Scaling::Automatic || has_claims_at_stake;
    let mut pointers = desired.ignored.clone();
    pointers.extend(is_autoscaled.then(|| REPLICAS.into()));
    // Claim templates are immutable, so injected labels can only reach them at creation.
    if desired.id.is("apps", "StatefulSet") {
        let pointer = |key: &&String| below("/spec/volumeClaimTemplates/*/metadata/labels", key);
        pointers.extend(injected.iter().map(pointer));
    }
    // A null that reached the server in a map is stored as a zero value. Removing that would restart the Pods.
    let is_zero = |pointer: &&String| live.pointer(pointer).is_some_and(|value| value == "" || value == "0");
    pointers.extend(desired.blanked.iter().filter(|pointer| pointer.starts_with("/spec/")).filter(is_zero).cloned());
    let is_left_alone = pointers.iter().any(|pointer| covers(pointer, &["spec", "replicas"], live));
    let copied = with_live_values(desired, meta, live, pointers.iter().map(String::as_str).collect());
    let is_copied = copied.is_some();
    let body = copied.unwrap_or_else(|| desired.value());
    let filled_in = blanks::filled_in(&desired.id, &body, meta, live);
    let mut body = without(body, &filled_in);
    let is_reset = ip_families::fit(desired, &mut body, meta, live);
    let is_abandoned = scaling == Scaling::Abandoned && !is_left_alone && body["spec"]["replicas"].is_null();
    let abandoned = is_abandoned.then(|| Field::named(&["spec", "replicas"]));
    let partial = IgnoredFields::of(meta, &desired.ignored_managers).left_out_of(&body, live);
    let whole = partial.map(|partial| std::mem::replace(&mut body, partial));
    // An ignored manager may take a field at any moment, so the write always needs the resourceVersion that was read.
    let depends_on_live = is_copied || is_reset || !filled_in.is_empty() || !desired.ignored_managers.is_empty();
    // A new count is written to the ledger, so it is kept only where nothing else would show who chose the replicas.
    let is_evidence = || desired.value()["spec"]["replicas"].is_null() && !takeover::is_scaled_by_controller(meta);
    let autoscaled = live["spec"]["replicas"].as_i64().filter(|_| is_autoscaled);
    let autoscaled = autoscaled.map(|count| if is_evidence() { count } else { UNCOUNTED });
    Fitted { body, whole, depends_on_live, autoscaled, is_mutated: false, abandoned }
}

/// A Service stays headless when an update leaves `clusterIP` out, and the server says nothing.
pub fn silently_kept(desired: &Desired, live: &Value, sent: impl FnOnce() -> Value) -> Option<ApiError> {
    let spec = (desired.id.is("", "Service") && live["spec"]["clusterIP"] == "None").then(|| sent()["spec"].take())?;
    (spec["clusterIP"].is_null() && spec["type"] != "ExternalName" && desired.value()["spec"]["clusterIPs"].is_null())
        .then(|| {
            ApiError::new(
                ApiErrorKind::Immutable,
                "spec.clusterIP is immutable, so a headless Service cannot get an address",
            )
        })
}

/// The body with the live values at `pointers`. Returns `None` if there are no pointers.
fn with_live_values(desired: &Desired, meta: &Meta, live: &Value, mut pointers: Vec<&str>) -> Option<Value> {
    // kapp wrote its labels into selectors, which may never change, and so into templates.
    if live["spec"]["template"]["metadata"]["labels"].get("kapp.k14s.io/app").is_some() {
        pointers.extend([
            "/spec/selector/matchLabels/kapp.k14s.io~1app",
            "/spec/template/metadata/labels/kapp.k14s.io~1app",
            "/spec/template/metadata/labels/kapp.k14s.io~1association",
        ]);
    }
    if pointers.is_empty() {
        return None;
    }
    let declared = desired.value();
    let mut body = declared.clone();
    let mut shape = FieldSet::default();
    if pointers.iter().any(|pointer| parts(pointer).any(|part| Selector::of(&part).is_some())) {
        meta.managed_fields.iter().for_each(|managed| shape.add(&FieldSet::parse(managed.fields_json())));
    }
    for pointer in pointers {
        copy(&parts(pointer).collect::<Vec<_>>(), live, Some(&shape), &mut body);
    }
    // Ignoring all of the metadata must not send server-owned fields back, nor drop the tracking metadata.
    if let (Some(Value::Object(metadata)), Value::Object(own)) = (body.get_mut("metadata"), &declared["metadata"]) {
        metadata.retain(|field, _| own.contains_key(field));
        for (field, key) in [("labels", "espalier.dev/sync"), ("annotations", "espalier.dev/origin")] {
            let mark = own.get(field).and_then(|marks| marks.get(key));
            map_at(metadata, field).extend(mark.map(|value| (key.to_owned(), value.clone())));
        }
    }
    Some(body)
}

/// Copies the value at `path` from `live` to `body`, or removes it from `body` if `live` has none.
/// `shape` is what any manager owns of `live`, which tells whether a list is merged by item.
fn copy(path: &[String], live: &Value, shape: Option<&FieldSet>, body: &mut Value) {
    let Some((part, rest)) = path.split_first() else {
        return body.clone_from(live);
    };
    let live_items = live.as_array().map(Vec::as_slice).unwrap_or_default();
    match (body, Selector::of(part)) {
        (Value::Array(items), Some(selector)) if rest.is_empty() => {
            // An apply leaves the other items of a merged list alone, so those need not become ours.
            let is_merged = shape.is_some_and(|shape| !shape.is_leaf());
            if !is_merged || items.iter().any(|item| selector.selects(item)) {
                copy_items(selector, live_items, items);
            }
        }
        (Value::Array(items), selector) => {
            let is_candidate = |item: &Value| selector.is_none_or(|it| it.selects(item));
            let candidates = || live_items.iter().filter(|item| is_candidate(item));
            for (index, item) in items.iter_mut().filter(|item| is_candidate(item)).enumerate() {
                // Items are paired by name where they have one, since an injector may have shifted them.
                let twin = match item.get("name") {
                    Some(name) => candidates().find(|twin| twin["name"] == *name),
                    None => candidates().nth(index),
                };
                if let Some(twin) = twin.filter(|_| part == "*" || selector.is_some() || part.parse() == Ok(index)) {
                    copy(rest, twin, shape.and_then(|shape| Some(shape.item(twin)?.1)), item);
                }
            }
        }
        (Value::Object(map), _) => {
            let shape = shape.and_then(|shape| shape.field(part));
            match (live.get(part), map.get_mut(part)) {
                (None, Some(_)) if rest.is_empty() => drop(map.remove(part)),
                (below, Some(child)) => copy(rest, below.unwrap_or(&Value::Null), shape, child),
                (Some(below), None) => {
                    let empty = if below.is_array() { json!([]) } else { json!({}) };
                    let mut child = empty.clone();
                    copy(rest, below, shape, &mut child);
                    if rest.is_empty() || child != empty {
                        map.insert(part.clone(), child);
                    }
                }
                (None, None) => {}
            }
        }
        _ => {}
    }
}

/// Puts the selected items of `live` in the place of those in `items`, each after the item that it follows there.
fn copy_items(selector: Selector, live: &[Value], items: &mut Vec<Value>) {
    items.retain(|item| !selector.selects(item));
    let mut place = 0;
    for twin in live {
        if selector.selects(twin) {
            items.insert(place, twin.clone());
            place += 1;
        } else {
            // An item with no name may have defaults filled in, so only its position is known.
            let is_twin = |item: &Value| item.get("name").is_none_or(|name| twin["name"] == *name);
            place += items[place..].iter().position(is_twin).map_or(0, |offset| offset + 1);
        }
    }
}
