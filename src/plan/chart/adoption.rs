//! Taking over the objects of a chart that the ledger has no release of.

use super::generated::{Twice, counterpart};
use super::id_as_written;
use crate::model::{Live, Policy};
use crate::plan::hooks::{ARGO_HOOK, HELM_HOOK};
use crate::plan::step::is_ours;
use serde_json::Value;

const RELEASE_NAME: &str = "meta.helm.sh/release-name";

/// What Helm has stored of its newest release. No `Debug`: it holds secret values.
pub struct HelmRelease {
    pub chart: String,
    pub revision: u64,
    /// False if it failed or was cut short.
    pub is_deployed: bool,
    /// Those that were given, without the chart's defaults.
    pub values: Value,
    /// Hooks included.
    pub manifests: Vec<Value>,
}

impl HelmRelease {
    /// The manifest that it has for the same object or hook. A name that is generated cannot be gone by.
    pub fn counterpart(&self, Twice { first, second }: &Twice) -> Option<&Value> {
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

/// Helm's Secrets outlast an adoption, and then say nothing true. Its marks on the objects do not.
pub fn is_managed_by_helm(live: &Value, release_name: &str) -> bool {
    annotation(live, RELEASE_NAME) == Some(release_name)
}

/// Our object as `lookup` would find it under Helm. Charts tell their own objects by Helm's marks, and leave out others.
pub fn with_helms_marks(live: &Live, policy: &Policy, release_name: &str) -> String {
    if !is_ours(&live.metadata, policy) || live.metadata.annotation(HELM_HOOK).is_some() {
        return live.json().into();
    }
    let mut object = live.value();
    let metadata = &mut object["metadata"];
    metadata["labels"]["app.kubernetes.io/managed-by"] = "Helm".into();
    metadata["annotations"][RELEASE_NAME] = release_name.into();
    metadata["annotations"]["meta.helm.sh/release-namespace"] = policy.default_namespace.as_str().into();
    object.to_string()
}

pub fn is_hook(manifest: &Value) -> bool {
    annotation(manifest, HELM_HOOK).is_some() || annotation(manifest, ARGO_HOOK).is_some()
}

/// Whether the chart is installed if this object exists. Others may be shared, or left by an earlier install.
pub fn proves_an_install(manifest: &Value) -> bool {
    let (id, is_kept) = (id_as_written(manifest), annotation(manifest, "helm.sh/resource-policy") == Some("keep"));
    !(is_hook(manifest) || is_kept || id.is_namespace() || id.is_crd() || id.is_storage())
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

/// For values that are never amounts, such as the versions 1.1 and 1.10.
fn has_texts(manifest: &Value, other: &Value) -> bool {
    match manifest.as_object() {
        Some(texts) => {
            texts.iter().all(|(key, text)| text.is_null() || *text == other[key] || *text == "" && other[key].is_null())
        }
        None => is_within(manifest, other, false),
    }
}

/// The server writes `0.5` as `500m`, and `1024Mi` as `1Gi`.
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

/// Takes from `fresh` the annotations of a pod template. A checksum there must change along with what it covers.
pub fn renew_checksums(kept: &mut Value, fresh: &Value) {
    const ANNOTATIONS: &str = "/spec/template/metadata/annotations";
    if let Some((kept, fresh)) = kept.pointer_mut(ANNOTATIONS).zip(fresh.pointer(ANNOTATIONS)) {
        kept.clone_from(fresh);
    }
}

fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}
