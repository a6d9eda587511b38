//! Taking over the objects of a chart that the ledger has no release of.

use super::generated::{RenderedTwice, counterpart};
use super::id_as_written;
use crate::model::{Live, Policy};
use crate::plan::body;
use crate::plan::deployers::{self, is_ours};
use crate::plan::hook::{ARGO_HOOK, HELM_HOOK};
use serde_json::Value;
use std::collections::BTreeMap;

const RELEASE_NAME: &str = "meta.helm.sh/release-name";
const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// What Helm has stored of its newest release. No `Debug`: it holds secret values.
pub struct HelmRelease {
    pub chart: String,
    pub version: String,
    pub revision: u64,
    /// False if the release failed or was interrupted.
    pub is_deployed: bool,
    /// The user-supplied values, without the chart's defaults.
    pub values: Value,
    /// Hooks included.
    pub manifests: Vec<Value>,
}

impl HelmRelease {
    /// The release's manifest for the same object or hook. A generated name is matched only by its stem.
    pub fn counterpart(&self, RenderedTwice { first, second }: &RenderedTwice) -> Option<&Value> {
        let has_fixed_name = first["metadata"]["name"] == second["metadata"]["name"];
        let key = |it: &Value| {
            let mut id = id_as_written(it);
            id.name.retain(|_| has_fixed_name);
            (id, annotation(it, HELM_HOOK).map(String::from))
        };
        self.manifests.iter().find(|other| key(other) == key(first) && stem(other) == stem(first))
    }
}

/// A name without its last part, which is where charts put what they generate.
fn stem(object: &Value) -> Option<&str> {
    Some(object["metadata"]["name"].as_str()?.rsplit_once('-')?.0)
}

/// Whether `live` is annotated as part of this Helm release. Helm's Secrets cannot tell: they outlast an adoption.
pub fn is_of_release(live: &Value, name: &str, namespace: &str) -> bool {
    annotation(live, RELEASE_NAME) == Some(name) && annotation(live, RELEASE_NAMESPACE) == Some(namespace)
}

/// The JSON that `lookup` returns. Our objects get Helm's ownership metadata, by which charts recognise their own.
pub fn as_looked_up(live: &Live, policy: &Policy, release_name: &str, hides_own: bool) -> Option<String> {
    let mut object = live.value();
    let namespace = policy.default_namespace.as_str();
    if is_ours(&live.metadata, policy) && live.metadata.annotation(HELM_HOOK).is_none() {
        let metadata = &mut object["metadata"];
        metadata["labels"]["app.kubernetes.io/managed-by"] = "Helm".into();
        metadata["annotations"][RELEASE_NAME] = release_name.into();
        metadata["annotations"][RELEASE_NAMESPACE] = namespace.into();
    }
    (!hides_own || !is_of_release(&object, release_name, namespace)).then(|| object.to_string())
}

pub fn is_hook(manifest: &Value) -> bool {
    annotation(manifest, HELM_HOOK).is_some() || annotation(manifest, ARGO_HOOK).is_some()
}

/// Whether this object's existence suggests that the chart is installed. Other objects may be shared or left over.
pub fn counts_for_presence(manifest: &Value) -> bool {
    let id = id_as_written(manifest);
    let is_kept = annotation(manifest, "helm.sh/resource-policy") == Some("keep");
    !(is_hook(manifest) || is_kept || id.is_namespace() || id.is_crd() || id.is_storage())
}

#[derive(Debug, PartialEq)]
pub enum Presence {
    None,
    /// A few objects exist, created by hand or by Kubernetes, such as the ServiceAccount `default`.
    Few,
    Installed,
}

/// `live` has the live object, if any, for each manifest that passes `counts_for_presence`.
pub fn presence(live: &[Option<Value>]) -> Presence {
    let is_claimed = |object: &Value| {
        body::metadata(object).is_ok_and(|meta| deployers::other_owner(&id_as_written(object), &meta).is_some())
    };
    match live.iter().flatten().count() {
        0 => Presence::None,
        found if found * 2 > live.len() || live.iter().flatten().any(is_claimed) => Presence::Installed,
        _ => Presence::Few,
    }
}

/// Whether two manifests are equal. With `has_variables`, the first still has unsubstituted variables.
pub fn is_same(manifest: &Value, other: &Value, has_variables: bool) -> bool {
    let mut other = other.clone();
    // Flux adds these to all that it has Helm render.
    if let Some(Value::Object(labels)) = other.pointer_mut("/metadata/labels") {
        labels.retain(|key, _| !key.starts_with("helm.toolkit.fluxcd.io/"));
    }
    is_within(manifest, &other, has_variables) && (has_variables || is_within(&other, manifest, false))
}

/// Whether `other` has all that `manifest` sets. A live object has more besides, and lacks what is empty.
pub fn is_within(manifest: &Value, other: &Value, has_variables: bool) -> bool {
    let counts = |key: &str| !["status", "apiVersion", "creationTimestamp", "namespace"].contains(&key);
    let is_same_amount = || quantity(manifest).zip(quantity(other)).is_some_and(|(a, b)| (a - b).abs() <= a * 1e-9);
    match (manifest, other) {
        (Value::Object(fields), _) => {
            fields.iter().filter(|(key, _)| counts(key)).all(|(key, field)| match key.as_str() {
                "labels" | "annotations" | "data" if !has_variables => has_texts(field, &other[key]),
                _ => is_within(field, &other[key], has_variables),
            })
        }
        (Value::Array(items), _) => {
            items.iter().enumerate().all(|(at, item)| is_within(item, counterpart(item, at, other), has_variables))
        }
        (Value::Null, _) => true,
        (Value::String(text), _) if text.is_empty() || has_variables && text.contains('$') => true,
        (_, Value::Null) => *manifest == false || *manifest == 0,
        _ => manifest == other || is_same_amount(),
    }
}

/// Compares a map's values as text, since they are never quantities: the versions 1.1 and 1.10 differ.
fn has_texts(manifest: &Value, other: &Value) -> bool {
    match manifest.as_object() {
        Some(texts) => {
            texts.iter().all(|(key, text)| text.is_null() || *text == other[key] || *text == "" && other[key].is_null())
        }
        None => is_within(manifest, other, false),
    }
}

/// Parses a Kubernetes quantity, since the server rewrites `0.5` as `500m`, and `1024Mi` as `1Gi`.
fn quantity(value: &Value) -> Option<f64> {
    let Some(text) = value.as_str() else { return value.as_f64() };
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = |units: [&str; 5]| units.iter().position(|known| *known == unit).map(|at| at as i32 + 1);
    let factor = match unit {
        "" => 1.0,
        "m" => 1e-3,
        _ if let Some(power) = power(["k", "M", "G", "T", "P"]) => 1000f64.powi(power),
        _ => 1024f64.powi(power(["Ki", "Mi", "Gi", "Ti", "Pi"])?),
    };
    Some(number.parse::<f64>().ok()? * factor)
}

/// Copies the pod template's annotations from `fresh`, since a checksum there must change with what it covers.
pub fn renew_checksums(kept: &mut Value, fresh: &Value) {
    const ANNOTATIONS: &str = "/spec/template/metadata/annotations";
    if let Some((kept, fresh)) = kept.pointer_mut(ANNOTATIONS).zip(fresh.pointer(ANNOTATIONS)) {
        kept.clone_from(fresh);
    }
}

/// Whether `manifest` is a Secret or ConfigMap, and no hook, with other keys or values than its counterpart `in_use`.
pub fn changes_data(manifest: &Value, in_use: Option<&Value>) -> bool {
    fn entries(object: &Value) -> BTreeMap<&String, &Value> {
        ["data", "binaryData", "stringData"]
            .into_iter()
            .filter_map(|field| object[field].as_object())
            .flatten()
            .collect()
    }
    let id = id_as_written(manifest);
    (id.is_secret() || id.is("", "ConfigMap"))
        && !is_hook(manifest)
        && in_use.is_none_or(|it| entries(it) != entries(manifest))
}

fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}
