//! A Kustomization's changes to its folder, and a HelmRelease's post-renderers, as `spec.kustomize`.

use crate::api::kustomize::{Kustomize, Patch};
use crate::compat::settings::Settings;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub fn of_kustomization(flux: &mut Settings) -> Option<Kustomize> {
    let components: Vec<String> = list(flux, "components");
    let overlay = Kustomize {
        namespace: flux.text("targetNamespace").map(String::from),
        patches: list(flux, "patches"),
        ignore_missing_components: flux.flag("ignoreMissingComponents").unwrap_or(false) && !components.is_empty(),
        components,
        images: list(flux, "images"),
        name_prefix: flux.text("namePrefix").map(String::from),
        name_suffix: flux.text("nameSuffix").map(String::from),
        common_metadata: flux.parse("commonMetadata"),
        ..Kustomize::default()
    };
    for item in flux.items("images") {
        let gives = |field: &str| flux.has(&format!("{item}.{field}"));
        let gives_version = gives("newTag") || gives("digest");
        if !(gives("newName") && gives_version) {
            let difference = "is merged with the kustomization.yaml's entry of this name, which Flux 2.8 replaces";
            flux.remark(&item, &format!("{difference}; if there is one, give both the image and its version"));
        }
    }
    for old in ["patchesStrategicMerge", "patchesJson6902"] {
        flux.refuse(old, "kustomize applies these at another step than patches; rewrite them as patches");
    }
    flux.refuse("buildMetadata", "move it into a kustomization.yaml in the repository");
    Some(overlay).filter(|overlay| *overlay != Kustomize::default())
}

pub fn of_release(flux: &mut Settings) -> Option<Kustomize> {
    let mut overlay = Kustomize::default();
    for renderer in flux.items("postRenderers") {
        let at = |field: &str| format!("{renderer}.kustomize.{field}");
        // One build changes images last, whereas Flux finishes each renderer before it starts the next.
        if !overlay.images.is_empty() && flux.has(&format!("{renderer}.kustomize")) {
            flux.block(&renderer, "runs after another that changes images, but a Sync changes all images last");
        }
        // In kustomize's order. The first and the last exist only in the beta versions of the API.
        for item in flux.items(&at("patchesStrategicMerge")) {
            overlay.patches.extend(flux.take(&item, strategic_merge));
        }
        overlay.patches.extend(list(flux, &at("patches")));
        for item in flux.items(&at("patchesJson6902")) {
            overlay.patches.extend(flux.take(&item, json_patch));
        }
        overlay.images.extend(list(flux, &at("images")));
    }
    if overlay.patches.iter().any(|patch| patch.patch.contains("driftDetection")) {
        flux.block(
            "postRenderers",
            "a Sync repairs objects that are marked driftDetection: disabled; use ignoreFields",
        );
    }
    overlay.common_metadata = flux.parse("commonMetadata");
    let reaching =
        [("postRenderers", overlay.patches.iter().any(may_fit_crd)), ("commonMetadata", flux.has("commonMetadata"))];
    for (path, _) in reaching.into_iter().filter(|(_, reaches)| *reaches) {
        flux.remark(path, "a Sync changes the objects in a chart's crds/ too, which Flux leaves out");
    }
    let overlay = Some(overlay).filter(|overlay| *overlay != Kustomize::default());
    match (&overlay, flux.choice("postRenderStrategy", &["nohooks", "combined", "separate"])) {
        (Some(_), Some("nohooks")) => flux.block("postRenderStrategy", "kustomize changes a chart's hooks too"),
        (Some(_), None) => flux.remark("postRenderStrategy", "kustomize changes hooks too, as Helm 4 does but not 3"),
        _ => {}
    }
    overlay
}

fn may_fit_crd(patch: &Patch) -> bool {
    let is_other = |kind: &str| kind != "CustomResourceDefinition" && kind.chars().all(|c| c.is_ascii_alphanumeric());
    patch.target.as_ref().is_some_and(|target| !target.kind.as_deref().is_some_and(is_other))
}

/// The items that a Sync takes as they are. Any other stays behind, and so is reported.
fn list<T: DeserializeOwned>(flux: &mut Settings, path: &str) -> Vec<T> {
    flux.items(path).iter().filter_map(|item| flux.parse(item)).collect()
}

fn strategic_merge(patch: &Value) -> Option<Patch> {
    patch.is_object().then(|| Patch { patch: patch.to_string(), ..Patch::default() })
}

fn json_patch(entry: &Value) -> Option<Patch> {
    let target = serde_json::from_value(entry["target"].clone()).ok()?;
    entry["patch"].is_array().then(|| Patch {
        patch: entry["patch"].to_string(),
        target: Some(target),
        ..Patch::default()
    })
}
