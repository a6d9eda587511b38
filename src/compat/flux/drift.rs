//! Which changes in the cluster Flux leaves alone.

use crate::api::sync::{Apply, IgnoreFields, SyncSpec};
use crate::compat::settings::Settings;
use serde_json::{Value, json};

const TOO_WIDE: &str = "a selector or pattern is not supported here; name the objects by their kind and name";
/// Where objects have their content. These stand for the empty path, which is the whole object.
const WHOLE: [&str; 8] =
    ["/spec", "/data", "/binaryData", "/rules", "/subjects", "/webhooks", "/metadata/labels", "/metadata/annotations"];

pub fn of_kustomization(flux: &mut Settings) -> Vec<IgnoreFields> {
    let mut rules = Vec::new();
    for item in flux.items("ignore") {
        let is_whole = flux.peek(&item)["paths"].as_array().is_some_and(|paths| paths.contains(&json!("")));
        if is_whole {
            flux.refuse(&item, "name the fields, or mark the objects kustomize.toolkit.fluxcd.io/ssa: IfNotPresent");
            continue;
        }
        rules.extend(flux.take(&item, ignore_rule));
        flux.refuse(&item, TOO_WIDE);
    }
    rules
}

/// With no mode, drift is repaired although Flux would leave it: that is what a Sync is for.
pub fn of_release(flux: &mut Settings, spec: &mut SyncSpec) {
    const MODE: &str = "driftDetection.mode";
    let mode = flux.choice(MODE, &["enabled", "warn", "disabled"]);
    let listed = flux.items("driftDetection.ignore").into_iter().map(|item| (ignore_rule(flux.peek(&item)), item));
    // A post-renderer may mark objects as exempt.
    let patches = spec.kustomize.iter().flat_map(|overlay| &overlay.patches);
    let marked = patches.filter(|it| it.patch.contains("driftDetection")).map(|patch| {
        let rule = patch.target.as_ref().and_then(|target| ignore_rule(&json!({"paths": [""], "target": target})));
        (rule, "postRenderers".to_owned())
    });
    let rules: Vec<_> = listed.chain(marked).collect();
    flux.take("driftDetection.ignore", Value::as_array);
    if mode.map_or(rules.iter().any(|(rule, _)| rule.is_none()), |mode| mode != "enabled") {
        spec.apply = Apply::OnChange;
        return;
    }
    if mode.is_none() {
        flux.remark(MODE, "Flux leaves drift alone by default, but a Sync repairs it, unless it has apply: onChange");
    }
    for (rule, path) in rules {
        match rule {
            Some(rule) => spec.ignore_fields.push(IgnoreFields { only_drift: true, ..rule }),
            None => flux.block(&path, TOO_WIDE),
        }
    }
}

fn ignore_rule(rule: &Value) -> Option<IgnoreFields> {
    let mut fields = IgnoreFields::default();
    for (name, value) in rule.as_object()? {
        match name.as_str() {
            "paths" => fields.paths = serde_json::from_value(value.clone()).ok()?,
            "target" => {}
            _ => return None,
        }
    }
    let target = &rule["target"];
    for (name, value) in target.as_object().into_iter().flatten().filter(|(_, value)| *value != "" && !value.is_null())
    {
        // Each is a regular expression. A dot in one is nearly always meant as itself.
        let is_literal = |text: &&str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-.:".contains(c));
        let wanted = if value == ".*" { None } else { Some(value.as_str().filter(is_literal)?.to_owned()) };
        match name.as_str() {
            "group" => fields.group = wanted,
            "kind" => fields.kind = wanted,
            "namespace" => fields.namespace = wanted,
            "name" => fields.name = wanted,
            // A version only repeats what the manifests of that kind say.
            "version" if target["kind"].is_string() => {}
            _ => return None,
        }
    }
    if fields.paths.iter().any(String::is_empty) {
        fields.paths = WHOLE.map(String::from).into();
    }
    let is_field = |path: &String| path.starts_with('/') && !path.ends_with('/') && path != "/metadata";
    (!fields.paths.is_empty() && fields.paths.iter().all(is_field)).then_some(fields)
}
