//! The settings that a Kustomization and a HelmRelease share.

use crate::api::sync::{ClusterRef, Dependency, HealthRule, IgnoreFields, SyncSpec, ValuesFrom};
use crate::compat::converted::name_ref;
use crate::compat::settings::Settings;
use crate::health::HealthChecker;
use crate::model::id::split_api_version;
use serde_json::Value;

pub fn read(flux: &mut Settings, spec: &mut SyncSpec) {
    spec.suspend |= flux.flag("suspend").unwrap_or(false);
    spec.service_account_name = flux.text("serviceAccountName").map(String::from);
    for item in flux.items("dependsOn") {
        let namespace = flux.text(&format!("{item}.namespace")).map(String::from);
        let name = flux.text(&format!("{item}.name"));
        spec.depends_on.extend(name.map(|name| Dependency { name: name.into(), namespace, healthy: None }));
        flux.refuse(&format!("{item}.readyExpr"), "a dependency is ready once it is applied and healthy");
    }
    health_rules(flux, spec);
    cluster(flux, spec);
}

fn health_rules(flux: &mut Settings, spec: &mut SyncSpec) {
    for item in flux.items("healthCheckExprs") {
        let entry = flux.peek(&item);
        let text = |name: &str| entry[name].as_str().map(str::trim).filter(|text| !text.is_empty());
        // Flux tests `inProgress` before the other two.
        let settled = |test: &str| text("inProgress").map_or(test.into(), |busy| format!("!({busy}) && ({test})"));
        spec.health_rules.push(HealthRule {
            group: split_api_version(text("apiVersion").unwrap_or_default()).0.into(),
            kind: text("kind").unwrap_or_default().into(),
            healthy: text("current").map(settled).unwrap_or_default(),
            degraded: text("failed").map(settled),
        });
        match HealthChecker::new(&spec.health_rules) {
            Ok(_) => ["apiVersion", "kind", "current", "failed", "inProgress"]
                .iter()
                .for_each(|name| _ = flux.text(&format!("{item}.{name}"))),
            Err(problem) => {
                spec.health_rules.pop();
                flux.refuse(&item, &problem.message);
            }
        }
    }
}

fn cluster(flux: &mut Settings, spec: &mut SyncSpec) {
    if let Some(name) = flux.text("kubeConfig.secretRef.name") {
        spec.cluster = Some(ClusterRef { context: None, secret_ref: Some(name_ref(name)) });
        ["kubeconfig", "value", "value.yaml"].into_iter().for_each(|key| flux.accept("kubeConfig.secretRef.key", key));
        flux.refuse("kubeConfig.secretRef.key", "store the kubeconfig under the key kubeconfig");
    } else if !flux.peek("kubeConfig").is_null() {
        // With no cluster set, the Sync would target the agent's own.
        spec.cluster = Some(ClusterRef { context: Some(flux.found.id.name.clone()), secret_ref: None });
        flux.refuse("kubeConfig", "set cluster.context to a context of the agent's kubeconfig for that cluster");
    }
}

/// The ConfigMap or Secret that the list item at `item` names.
pub fn values_from(flux: &mut Settings, item: &str) -> Option<ValuesFrom> {
    let kind = flux.choice(&format!("{item}.kind"), &["ConfigMap", "Secret"])?;
    let name = flux.text(&format!("{item}.name"))?;
    if has_hash(name) {
        let danger = "seems to end in kustomize's hash, and nothing writes the next name into the Sync";
        flux.remark(&format!("{item}.name"), &format!("{danger}; set disableNameSuffixHash, and import again"));
    }
    Some(ValuesFrom {
        config_map_ref: (kind == "ConfigMap").then(|| name_ref(name)),
        secret_ref: (kind == "Secret").then(|| name_ref(name)),
        key: None,
        target_path: None,
        literal: false,
        optional: flux.flag(&format!("{item}.optional")).unwrap_or(false),
    })
}

/// Whether a name ends as those of kustomize's generators do, whose alphabet spells no words.
fn has_hash(name: &str) -> bool {
    let is_hash = |end: &str| (8..=10).contains(&end.len()) && end.chars().all(|c| "2456789bcdfghkmt".contains(c));
    name.rsplit_once('-').is_some_and(|(_, end)| is_hash(end))
}

/// The rules at `path`, each of JSON pointers and a target.
pub fn ignore_rules(flux: &mut Settings, path: &str) -> Vec<IgnoreFields> {
    let mut rules = Vec::new();
    for item in flux.items(path) {
        rules.extend(flux.take(&item, ignore_rule));
        flux.refuse(&item, "ignoreFields takes no selector, pattern or whole object; name the objects and fields");
    }
    rules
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
    for (name, value) in target.as_object().into_iter().flatten().filter(|(_, value)| *value != "") {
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
    let is_field = |path: &String| path.starts_with('/') && !path.ends_with('/') && path != "/metadata";
    (!fields.paths.is_empty() && fields.paths.iter().all(is_field)).then_some(fields)
}
