//! How one source is rendered: its `helm`, `kustomize`, `directory` or `plugin`.

use super::fields::{self, update};
use super::helm::{self, Files};
use super::kustomize;
use super::variables::Environment;
use crate::api::helm::Helm;
use crate::api::kustomize::Kustomize;
use crate::api::source::{OtherSource, SourceSpec};
use crate::compat::settings::Settings;

pub const KINDS: [&str; 3] = ["helm", "kustomize", "directory"];

/// Reads the source at `path` over what `one` has.
pub fn read(argo: &mut Settings, path: &str, environment: &Environment, files: &Files, one: &mut OtherSource) {
    let at = |field: &str| format!("{path}.{field}");
    let is_unset = |kind| fields::is_written(argo, &at(kind)) && argo.peek(&at(kind)).is_null();
    let [drops_helm, drops_kustomize, drops_directory] = KINDS.map(is_unset);

    let earlier = one.helm.take().filter(|helm| !drops_helm || helm.chart.is_some());
    // Any Helm setting makes the folder a chart, even one that changes nothing else.
    let is_chart = earlier.is_some() || !fields::is_zero(argo.peek(&at("helm")));
    let mut settings = earlier.unwrap_or_default();
    helm::read(argo, &at("helm"), environment, files, &mut settings);
    one.helm = Some(settings).filter(|helm| is_chart || *helm != Helm::default());

    let mut overlay = one.kustomize.take().filter(|_| !drops_kustomize).unwrap_or_default();
    kustomize::read(argo, &at("kustomize"), environment, &mut overlay);
    let switches = Kustomize {
        ignore_missing_components: overlay.ignore_missing_components,
        label_without_selector: overlay.label_without_selector,
        label_include_templates: overlay.label_include_templates,
        ..Kustomize::default()
    };
    one.kustomize = Some(overlay).filter(|overlay| *overlay != switches);

    if drops_directory {
        (one.source.recurse, one.source.include, one.source.exclude) = (None, None, None);
    }
    directory(argo, &at("directory"), &mut one.source);
    // Even an empty `plugin` blocks, since it makes Argo CD discover a matching plugin.
    if !argo.peek(&at("plugin")).is_null() {
        argo.discard(&at("plugin"));
        argo.block(&at("plugin"), "no plugins are run; commit the rendered manifests instead");
    }
}

fn directory(argo: &mut Settings, path: &str, source: &mut SourceSpec) {
    let at = |field: &str| format!("{path}.{field}");
    update(argo, &at("recurse"), &mut source.recurse);
    source.recurse.take_if(|recurses| !*recurses);
    update(argo, &at("include"), &mut source.include);
    update(argo, &at("exclude"), &mut source.exclude);
    argo.refuse_if_on(&at("disableExtensionFilter"), "only .yaml, .yml and .json files are read; rename the others");
    if !fields::is_zero(argo.peek(&at("jsonnet"))) {
        argo.refuse(&at("jsonnet"), "Jsonnet is not run; commit what it prints instead");
    }
}
