//! An Application's `kustomize` options, which Argo CD writes into the folder's kustomization before it builds.

use super::fields::{self, list, update};
use super::variables::{self, Environment};
use crate::api::kustomize::{Image, Kustomize, Patch, PatchTarget, Replicas};
use crate::compat::settings::Settings;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

pub fn read(argo: &mut Settings, path: &str, environment: &Environment, overlay: &mut Kustomize) {
    let at = |field: &str| format!("{path}.{field}");
    update(argo, &at("namespace"), &mut overlay.namespace);
    update(argo, &at("namePrefix"), &mut overlay.name_prefix);
    update(argo, &at("nameSuffix"), &mut overlay.name_suffix);
    update(argo, &at("ignoreMissingComponents"), &mut overlay.ignore_missing_components);
    update(argo, &at("labelWithoutSelector"), &mut overlay.label_without_selector);
    update(argo, &at("labelIncludeTemplates"), &mut overlay.label_include_templates);
    update(argo, &at("kubeVersion"), &mut overlay.kube_version);
    update(argo, &at("apiVersions"), &mut overlay.api_versions);
    if let Some(components) = list(argo, &at("components"), component) {
        overlay.components = components;
    }
    if let Some(images) = list(argo, &at("images"), |written| image(written, environment)) {
        // `kustomize edit set image` keeps the last of each name.
        let by_name: BTreeMap<_, _> = images.into_iter().map(|image| (image.name.clone(), image)).collect();
        overlay.images = by_name.into_values().collect();
    }
    if let Some(replicas) = list(argo, &at("replicas"), replicas) {
        overlay.replicas = replicas;
    }
    if let Some(patches) = list(argo, &at("patches"), patch) {
        overlay.patches = patches;
    }
    metadata(argo, &at("commonLabels"), &mut overlay.common_labels, |value| environment.expand(value));
    let substitutes = argo.flag(&at("commonAnnotationsEnvsubst")) == Some(true);
    metadata(argo, &at("commonAnnotations"), &mut overlay.common_annotations, |value| {
        if substitutes { environment.expand(value) } else { variables::verbatim(value) }
    });
    argo.refuse(&at("version"), "the agent's own kustomize is used; remove it");
    // Without these, Argo CD fails on a key that the kustomization has too.
    argo.flag(&at("forceCommonLabels"));
    argo.flag(&at("forceCommonAnnotations"));
}

/// Merges labels or annotations into `all`. A null removes its key.
fn metadata(
    argo: &mut Settings,
    path: &str,
    all: &mut BTreeMap<String, String>,
    expand: impl Fn(&str) -> Result<String, &'static str>,
) {
    if fields::is_written(argo, path) && argo.peek(path).is_null() {
        all.clear();
    }
    for (key, value) in argo.parse::<BTreeMap<String, Option<String>>>(path).unwrap_or_default() {
        match value.as_deref().map(&expand) {
            None => _ = all.remove(&key),
            Some(Err(why)) => argo.block(path, why),
            Some(Ok(value)) => {
                // `kustomize edit add` takes off a pair of quotes.
                let unquoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
                all.insert(key, unquoted.unwrap_or(&value).into());
            }
        }
    }
}

fn component(written: &Value) -> Result<String, &'static str> {
    let is_local = |path: &&str| !path.contains([':', '*', '?', '[']) && !path.starts_with("github.com/");
    let path = written.as_str().filter(is_local);
    path.map(String::from).ok_or("is an address or a pattern; move it into the folder's kustomization.yaml")
}

/// Reads `[NAME=]IMAGE[:TAG][@DIGEST]`.
fn image(written: &Value, environment: &Environment) -> Result<Image, &'static str> {
    const FORM: &str = "is not of the form NAME=IMAGE, IMAGE:TAG or IMAGE@DIGEST; correct it";
    let text = environment.expand(written.as_str().ok_or(FORM)?)?;
    let (name, new) = text.split_once('=').map_or((None, &*text), |(name, new)| (Some(name), new));
    let (new, digest) = new.split_once('@').map_or((new, None), |(new, digest)| (new, Some(digest)));
    // A colon before the last slash belongs to the registry's port.
    let tagged = new.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (new, tag) = tagged.map_or((new, None), |(new, tag)| (new, Some(tag)));
    let given = |part: Option<&str>| part.filter(|part| !part.is_empty()).map(String::from);
    let is_whole = name.or(tag).or(digest).is_some() && text.matches('=').count() < 2;
    Ok(Image {
        name: given(name.or(Some(new))).filter(|_| is_whole).ok_or(FORM)?,
        new_name: given(name.and(Some(new))),
        new_tag: given(tag),
        digest: given(digest),
    })
}

fn replicas(written: &Value) -> Result<Replicas, &'static str> {
    let mut entry = written.clone();
    if let Some(count) = written["count"].as_str().and_then(|text| text.parse::<u32>().ok()) {
        entry["count"] = count.into();
    }
    Replicas::deserialize(entry).map_err(|_| "needs a name and a whole number as its count, and nothing else")
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenPatch {
    path: Option<String>,
    patch: Option<String>,
    target: Option<PatchTarget>,
    options: Option<BTreeMap<String, bool>>,
}

fn patch(written: &Value) -> Result<Patch, &'static str> {
    let WrittenPatch { path, patch, target, options } =
        WrittenPatch::deserialize(written).map_err(|_| "may have only a path or patch, a target and options")?;
    let allows = |option| options.as_ref().and_then(|options| options.get(option)) == Some(&true);
    Ok(Patch {
        patch: patch.unwrap_or_default(),
        file: path.filter(|path| !path.is_empty()),
        target,
        allow_name_change: allows("allowNameChange"),
        allow_kind_change: allows("allowKindChange"),
    })
}
