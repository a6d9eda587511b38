//! The settings that a Kustomization and a HelmRelease share.

use crate::api::sync::{ClusterRef, Dependency, HealthRule, SyncSpec, ValuesFrom};
use crate::compat::converted::name_ref;
use crate::compat::settings::Settings;
use crate::health::HealthChecker;
use crate::model::id::split_api_version;

pub fn read(flux: &mut Settings, spec: &mut SyncSpec) {
    spec.suspend |= flux.flag("suspend").unwrap_or(false);
    spec.service_account_name = flux.text("serviceAccountName").map(String::from);
    for item in flux.items("dependsOn") {
        let namespace = flux.text(&format!("{item}.namespace")).map(String::from);
        let name = flux.text(&format!("{item}.name"));
        spec.depends_on.extend(name.map(|name| Dependency { name: name.into(), namespace, healthy: None }));
        flux.refuse(&format!("{item}.readyExpr"), "a dependency is ready once it is applied and healthy; remove it");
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
        let key = flux.text("kubeConfig.secretRef.key").map(String::from);
        spec.cluster = Some(ClusterRef { context: None, secret_ref: Some(name_ref(name)), key });
    } else if !flux.peek("kubeConfig").is_null() {
        // With no cluster set, the Sync would target the agent's own.
        spec.cluster = Some(ClusterRef { context: Some(flux.found.id.name.clone()), ..ClusterRef::default() });
        let advice = match flux.is_run {
            true => "a cluster is reached only with a kubeconfig; name one in kubeConfig.secretRef",
            false => "set cluster.context to a context of the agent's kubeconfig for that cluster",
        };
        flux.refuse("kubeConfig", advice);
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
