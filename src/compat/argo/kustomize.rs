//! An Application's `kustomize` options, which Argo CD writes into the folder's kustomization before it builds.

use crate::api::kustomize::{CommonMetadata, Image, Kustomize};
use crate::compat::settings::Settings;
use serde_json::Value;
use std::collections::BTreeMap;

const MOVE: &str = "move it into the folder's kustomization.yaml";

pub fn read(argo: &mut Settings, path: &str) -> Option<Kustomize> {
    let at = |field: &str| format!("{path}.{field}");
    let components: Vec<String> = argo.parse(&at("components")).unwrap_or_default();
    let mut overlay = Kustomize {
        namespace: argo.text(&at("namespace")).map(String::from),
        patches: Vec::new(),
        ignore_missing_components: argo.flag(&at("ignoreMissingComponents")) == Some(true) && !components.is_empty(),
        components,
        images: images(argo, &at("images")),
        name_prefix: argo.text(&at("namePrefix")).map(String::from),
        name_suffix: argo.text(&at("nameSuffix")).map(String::from),
        common_metadata: labels(argo, path).map(|labels| CommonMetadata { labels, annotations: BTreeMap::new() }),
    };
    for item in argo.items(&at("patches")) {
        overlay.patches.extend(argo.parse(&item));
        argo.refuse(&item, &format!("a Sync's patch has no path or options; {MOVE}"));
    }
    argo.refuse(&at("commonAnnotations"), &format!("these reach pod templates, unlike commonMetadata; {MOVE}"));
    // A patch would not do, since the kustomization's own `replicas` would win over it.
    argo.refuse(&at("replicas"), MOVE);
    argo.refuse(&at("version"), "the agent's own kustomize is used");
    // Without these Argo CD fails on a key that the kustomization has, or takes a `$` as it is.
    for switch in ["forceCommonLabels", "forceCommonAnnotations", "commonAnnotationsEnvsubst"] {
        argo.flag(&at(switch));
    }
    Some(overlay).filter(|overlay| *overlay != Kustomize::default())
}

fn labels(argo: &mut Settings, path: &str) -> Option<BTreeMap<String, String>> {
    let at = |field: &str| format!("{path}.{field}");
    let spares_selectors = argo.flag(&at("labelWithoutSelector")) == Some(true);
    let spares_templates = argo.flag(&at("labelIncludeTemplates")) != Some(true);
    let has_variable = argo.peek(&at("commonLabels")).to_string().contains('$');
    let is_same = spares_selectors && spares_templates && !has_variable;
    let labels = is_same.then(|| argo.parse(&at("commonLabels"))).flatten();
    let reason = "commonMetadata reaches no selector or pod template, and takes no variable";
    argo.refuse(&at("commonLabels"), &format!("{reason}; {MOVE}"));
    labels
}

/// In the order of `kustomize edit set image`, which sorts by name and keeps the last of each.
fn images(argo: &mut Settings, path: &str) -> Vec<Image> {
    let mut images = BTreeMap::new();
    for item in argo.items(path) {
        images.extend(argo.take(&item, image).map(|image| (image.name.clone(), image)));
        argo.refuse(&item, &format!("has a variable or a *, or no tag or digest; {MOVE}"));
    }
    images.into_values().collect()
}

/// Reads `[NAME=]IMAGE[:TAG][@DIGEST]`.
///
/// Argo CD replaces the kustomization's entry of that name, while a Sync changes only the parts that it gives. The two
/// agree if both the image and its version are given.
fn image(written: &Value) -> Option<Image> {
    let text = written.as_str().filter(|text| !text.contains(['$', '*']))?;
    let (name, new) = text.split_once('=').map_or((None, text), |(name, new)| (Some(name), new));
    let (new, digest) = new.split_once('@').map_or((new, None), |(new, digest)| (new, Some(digest)));
    // A colon before the last slash belongs to the registry's port.
    let tagged = new.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (new, tag) = tagged.map_or((new, None), |(new, tag)| (new, Some(tag)));
    let is_whole = [name, Some(new), tag, digest].iter().flatten().all(|part| !part.is_empty() && !part.contains('='));
    (is_whole && tag.or(digest).is_some()).then(|| Image {
        name: name.unwrap_or(new).into(),
        new_name: Some(new.into()),
        new_tag: tag.map(String::from),
        digest: digest.map(String::from),
    })
}
