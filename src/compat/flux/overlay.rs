//! A Kustomization's changes to its folder, and a HelmRelease's post-renderers, as `spec.kustomize`.

use crate::api::helm::{ChartSection, Helm};
use crate::api::kustomize::{Image, Kustomize, Patch};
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

pub fn of_release(flux: &mut Settings, helm: &mut Helm) -> Option<Kustomize> {
    let mut overlay = Kustomize::default();
    for renderer in flux.items("postRenderers") {
        let at = |field: &str| format!("{renderer}.kustomize.{field}");
        let earlier_patches = overlay.patches.len();
        // In kustomize's order. The first and the last exist only in the beta versions of the API.
        for item in flux.items(&at("patchesStrategicMerge")) {
            overlay.patches.extend(flux.take(&item, strategic_merge));
        }
        overlay.patches.extend(list(flux, &at("patches")));
        for item in flux.items(&at("patchesJson6902")) {
            overlay.patches.extend(flux.take(&item, json_patch));
        }
        let images: Vec<Image> = list(flux, &at("images"));
        // One build changes images last, whereas Flux finishes each renderer before it starts the next.
        let meets = |earlier: &Image| {
            let names = || [&earlier.name].into_iter().chain(&earlier.new_name);
            images.iter().any(|image| names().any(|name| *name == image.name))
                || overlay.patches[earlier_patches..].iter().any(|it| it.patch.contains("image"))
        };
        if overlay.images.iter().any(meets) {
            flux.block(&renderer, "changes images after another renderer has; merge the two");
        }
        overlay.images.extend(images);
    }
    overlay.common_metadata = flux.parse("commonMetadata");
    let strategy = flux.choice("postRenderStrategy", &["nohooks", "combined", "separate"]);
    let overlay = Some(overlay).filter(|overlay| *overlay != Kustomize::default())?;
    // Flux applies crds/ itself, past the post-renderers.
    helm.keep_from_overlay.push(ChartSection::Crds);
    match strategy {
        Some("nohooks") => helm.keep_from_overlay.push(ChartSection::Hooks),
        None => flux.remark("postRenderStrategy", "kustomize changes hooks too, as Helm 4 does but not 3"),
        _ => {}
    }
    Some(overlay)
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
