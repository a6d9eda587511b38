//! A Flux Kustomization as a Sync.

mod source;

pub use source::Sources;

use super::alterations;
use super::converted::{Converted, in_secret, name_ref, span};
use super::settings::{Found, Settings};
use crate::api::sync::{ClusterRef, Decryption, Dependency, Deployer, HealthRule, Substitute, SyncSpec, ValuesFrom};
use crate::health::HealthChecker;
use crate::model::id::split_api_version;
use crate::model::units::DurationSpec;
use std::time::Duration;

const OVERLAY: &[&str] = &[
    "patches",
    "patchesStrategicMerge",
    "patchesJson6902",
    "images",
    "components",
    "namePrefix",
    "nameSuffix",
    "commonMetadata",
    "buildMetadata",
];

pub fn kustomization<'a>(found: &'a Found, sources: &mut Sources<'a, '_>) -> Result<Converted<'a>, String> {
    let mut flux = Settings::of(found);
    let mut spec = SyncSpec::default();
    spec.source.read_as = Some(Deployer::Flux);
    let source_notes = sources.resolve(&mut flux, &mut spec)?;

    let prune = flux.flag("prune").unwrap_or(false);
    let keeps = flux.take("deletionPolicy", |policy| match policy.as_str()? {
        "MirrorPrune" => Some(!prune),
        "Orphan" => Some(true),
        "Delete" | "WaitForTermination" => Some(false),
        _ => None,
    });
    spec.prune = Some(prune);
    spec.keep_objects = Some(keeps.unwrap_or(!prune));
    spec.suspend |= flux.flag("suspend").unwrap_or(false);
    spec.service_account_name = flux.text("serviceAccountName").map(String::from);
    spec.default_namespace = flux.text("targetNamespace").map(String::from);
    if spec.default_namespace.is_some() {
        let message = "became defaultNamespace, which does not move objects that name a namespace of their own; \
                       set namespace in a kustomization.yaml of the path";
        flux.block("targetNamespace", message);
    }
    // Flux's default timeout is the interval minus 30 seconds.
    let implied = span(flux.peek("interval")).map(|it| DurationSpec(it.0.saturating_sub(Duration::from_secs(30))));
    spec.timeout = flux.take("timeout", span).or(implied.filter(|implied| implied.0 > spec.timeout()));
    match spec.interval {
        Some(_) => flux.waive("interval", "drift is watched for, so only the GitRepository's interval is used"),
        None => spec.interval = flux.take("interval", span),
    }
    flux.waive("retryInterval", "a failed pass is retried with a growing delay");
    flux.accept("force", false);
    flux.refuse("force", "annotate the objects that may be recreated with espalier.dev/recreate: \"true\"");
    for setting in OVERLAY {
        flux.refuse(setting, "move it into a kustomization.yaml in the repository");
    }
    flux.flag("ignoreMissingComponents");
    flux.refuse("ignore", "list the fields, and the objects that have them, in ignoreFields");
    if found.id.name == "flux-system" {
        flux.block("", "this one installs Flux and the other Kustomizations, so adopting it keeps Flux running");
    }
    for item in flux.items("dependsOn") {
        let namespace = flux.text(&format!("{item}.namespace")).map(String::from);
        spec.depends_on.extend(flux.text(&format!("{item}.name")).map(|name| Dependency {
            name: name.into(),
            namespace,
            healthy: None,
        }));
        flux.refuse(&format!("{item}.readyExpr"), "a dependency is ready once it is applied and healthy");
    }
    health(&mut flux, &mut spec);
    cluster(&mut flux, &mut spec);
    decryption(&mut flux, &mut spec);
    spec.substitute = substitute(&mut flux);
    Ok(Converted { from: found, spec, notes: [alterations::finish(flux, sources.all), source_notes].concat() })
}

fn health(flux: &mut Settings, spec: &mut SyncSpec) {
    spec.wait = flux.flag("wait").unwrap_or(false);
    if spec.wait {
        flux.discard("healthChecks");
    }
    spec.wait |= !flux.items("healthChecks").is_empty();
    flux.refuse("healthChecks", "became wait, which covers every object of the Sync and no others");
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

fn decryption(flux: &mut Settings, spec: &mut SyncSpec) {
    if let Some(name) = flux.text("decryption.secretRef.name") {
        flux.accept("decryption.provider", "sops");
        flux.remark("decryption.secretRef", "only its age keys (*.agekey) are used");
        spec.decryption = Some(Decryption { credentials: Some(in_secret(name)) });
    } else {
        flux.refuse("decryption", "put age keys in a Secret, and name it in decryption.credentials");
    }
}

fn substitute(flux: &mut Settings) -> Option<Substitute> {
    let vars = flux.take("postBuild.substitute", |vars| serde_json::from_value(vars.clone()).ok()).unwrap_or_default();
    let mut from = Vec::new();
    for item in flux.items("postBuild.substituteFrom") {
        let kind =
            flux.take(&format!("{item}.kind"), |kind| kind.as_str().filter(|it| ["ConfigMap", "Secret"].contains(it)));
        let Some((kind, name)) = kind.and_then(|kind| Some((kind, flux.text(&format!("{item}.name"))?))) else {
            continue;
        };
        from.push(ValuesFrom {
            config_map_ref: (kind == "ConfigMap").then(|| name_ref(name)),
            secret_ref: (kind == "Secret").then(|| name_ref(name)),
            key: None,
            optional: flux.flag(&format!("{item}.optional")).unwrap_or(false),
        });
    }
    flux.accept("postBuild.substituteStrategy", "WithVariables");
    let is_forced = flux.take("postBuild.substituteStrategy", |it| (it == "Always").then_some(())).is_some();
    let substitute = Some(Substitute { vars, from }).filter(|it| *it != Substitute::default() || is_forced)?;
    let may_have_none = substitute.vars.is_empty() && substitute.from.iter().all(|from| from.optional);
    if is_forced && may_have_none && !substitute.from.is_empty() {
        flux.block(
            "postBuild.substituteStrategy",
            "nothing is substituted while no source exists; add any variable to vars",
        );
    }
    flux.remark(
        "postBuild",
        "an unset variable fails the pass, as from Flux 2.9; write ${name:=} where it may be empty",
    );
    Some(substitute)
}
