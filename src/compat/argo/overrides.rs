//! What only a render can know: the folder's `.argocd-source.yaml` files, and the revision.

pub use super::variables::{Environment, at_revision};

use super::helm::Files;
use super::{fields, renderer, variables};
use crate::api::source::OtherSource;
use crate::compat::settings::{Found, Settings};
use serde_json::{Value, json};

/// Changes `one` as Argo CD merges `file` into an Application's source. `is_named` tells the names of other sources.
pub fn apply(
    one: &mut OtherSource,
    file: Value,
    environment: &variables::Environment,
    is_named: &dyn Fn(&str) -> bool,
) -> Result<(), String> {
    if !file.is_object() {
        return Err("it must be a map, such as {kustomize: {images: [web:2]}}".into());
    }
    let found = Found::new(json!({"spec": {"source": file}}), None, None);
    let mut argo = Settings::of(&found);
    // Argo CD takes these from the Application alone.
    for field in ["repoURL", "path", "targetRevision", "chart", "ref", "name", "tagPrefix"] {
        argo.discard(&format!("source.{field}"));
    }
    // The outcome depends on which of the two fields the Application has, and a Sync does not keep that.
    let has_values = one.helm.as_ref().is_some_and(|helm| !helm.values.is_empty());
    for field in ["source.helm.values", "source.helm.valuesObject"] {
        if has_values && fields::is_written(&argo, field) {
            argo.block(field, "the Application has inline values too; keep them in one of the two places");
        }
    }
    let annotations = "source.kustomize.commonAnnotations";
    if argo.peek(annotations).to_string().contains('$') && !argo.has(&format!("{annotations}Envsubst")) {
        argo.block(annotations, "has a $; set commonAnnotationsEnvsubst to true or false in this file too");
    }
    let folder = one.source.path.clone().unwrap_or_default();
    let files = Files { folder: Some(&folder), prefix_of: &|name| is_named(name).then(|| format!("${name}/")) };
    renderer::read(&mut argo, "source", environment, &files, one);
    fields::discard_empty(&mut argo);
    match argo.finish().into_iter().find(|note| note.blocking) {
        None => Ok(()),
        Some(note) => {
            let first = || found.body["spec"]["source"].as_object()?.keys().next().map(String::as_str);
            let field = note.setting.strip_prefix("spec.source.").or_else(first).unwrap_or_default();
            Err(format!("{field}: {}", note.message))
        }
    }
}

/// Fills in `${ARGOCD_APP_REVISION}` and its short forms wherever Argo CD substitutes variables.
pub fn fill_in_revision(one: &mut OtherSource, revision: &str) {
    let mut texts: Vec<&mut String> = Vec::new();
    if let Some(helm) = &mut one.helm {
        texts.extend(&mut helm.values_files);
        texts.extend(helm.parameters.iter_mut().flat_map(|it| it.file.iter_mut().chain([&mut it.value])));
    }
    if let Some(overlay) = &mut one.kustomize {
        texts.extend(overlay.common_labels.values_mut().chain(overlay.common_annotations.values_mut()));
        let parts = overlay.images.iter_mut().flat_map(|it| [&mut it.new_name, &mut it.new_tag, &mut it.digest]);
        texts.extend(parts.flatten());
    }
    texts.into_iter().for_each(|text| *text = variables::at_revision(text, revision));
}
