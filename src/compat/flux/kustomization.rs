//! A Flux Kustomization as a Sync.

use super::sources::{Reference, Sources};
use super::{common, drift, overlay, paths};
use crate::api::sync::{Decryption, Deployer, HealthCheck, Substitute, SyncSpec};
use crate::compat::converted::{Converted, RETRIED, in_secret, span};
use crate::compat::settings::{Found, Settings};
use crate::model::id::split_api_version;
use crate::model::units::DurationSpec;
use std::time::Duration;

pub fn kustomization<'a>(found: &'a Found, mut sources: Sources<'a, '_>) -> Result<Converted<'a>, String> {
    let mut flux = sources.settings(found);
    let mut spec = SyncSpec::default();
    common::read(&mut flux, &mut spec);
    let reference = Reference::read(&mut flux, "sourceRef")?;
    let path = paths::trim(flux.text("path").unwrap_or_default());
    sources.folder(&mut flux, reference, path, &mut spec)?;
    spec.source.read_as = Some(Deployer::Flux);

    let prune = flux.flag("prune").unwrap_or(false);
    let keeps = flux.take("deletionPolicy", |policy| match policy.as_str()? {
        "MirrorPrune" => Some(!prune),
        "Orphan" => Some(true),
        "Delete" | "WaitForTermination" => Some(false),
        _ => None,
    });
    spec.prune = Some(prune);
    spec.keep_objects = Some(keeps.unwrap_or(!prune));
    timing(&mut flux, &mut spec);
    spec.recreate = flux.flag("force").unwrap_or(false);
    flux.waive("validation", "the API server always checks the objects, as in Flux");
    spec.kustomize = overlay::of_kustomization(&mut flux);
    spec.ignore_fields = drift::of_kustomization(&mut flux);
    wait(&mut flux, &mut spec);
    decryption(&mut flux, &mut spec);
    spec.substitute = substitute(&mut flux);
    Ok(sources.finish(flux, spec))
}

fn timing(flux: &mut Settings, spec: &mut SyncSpec) {
    // Flux's default timeout is the interval minus 30 seconds.
    let implied = span(flux.peek("interval")).map(|it| DurationSpec(it.0.saturating_sub(Duration::from_secs(30))));
    spec.timeout = flux.take("timeout", span).or(implied.filter(|implied| implied.0 > spec.timeout()));
    match spec.interval {
        Some(_) => flux.waive("interval", "drift is watched for, so only the source's interval is used"),
        None => spec.interval = flux.take("interval", span),
    }
    flux.waive("retryInterval", RETRIED);
}

fn wait(flux: &mut Settings, spec: &mut SyncSpec) {
    spec.wait = flux.flag("wait").unwrap_or(false);
    if spec.wait {
        return flux.discard("healthChecks");
    }
    spec.health_checks = flux.items("healthChecks").iter().filter_map(|item| health_check(flux, item)).collect();
}

fn health_check(flux: &mut Settings, item: &str) -> Option<HealthCheck> {
    let entry = flux.peek(item);
    let kind = entry["kind"].as_str()?;
    let name = entry["name"].as_str()?;
    let [api_version, namespace, ..] =
        ["apiVersion", "namespace", "kind", "name"].map(|field| flux.text(&format!("{item}.{field}")));
    Some(HealthCheck {
        // Flux takes a check that names no API for one of a workload.
        group: split_api_version(api_version.unwrap_or("apps/v1")).0.into(),
        kind: kind.into(),
        namespace: Some(namespace.unwrap_or(&flux.found.id.namespace).into()),
        name: name.into(),
    })
}

fn decryption(flux: &mut Settings, spec: &mut SyncSpec) {
    if flux.choice("decryption.provider", &["sops"]).is_none() {
        return flux.refuse("decryption", "only SOPS is supported; set provider: sops");
    }
    let credentials = flux.text("decryption.secretRef.name").map(in_secret);
    if credentials.is_none() {
        let advice = "run the agent with --cloud-identity, or put keys in decryption.credentials, as a tenant must";
        flux.remark("decryption", &format!("names no Secret; {advice}"));
    }
    flux.refuse(
        "decryption.serviceAccountName",
        "a Sync has no cloud identity of its own; put a login in the Secret that holds the keys, and remove this",
    );
    spec.decryption = Some(Decryption { credentials });
}

fn substitute(flux: &mut Settings) -> Option<Substitute> {
    let vars = flux.parse("postBuild.substitute").unwrap_or_default();
    let items = flux.items("postBuild.substituteFrom");
    let from = items.iter().filter_map(|item| common::values_from(flux, item)).collect();
    flux.accept("postBuild.substituteStrategy", "WithVariables");
    let is_forced = flux.take("postBuild.substituteStrategy", |it| (it == "Always").then_some(())).is_some();
    let mut substitute = Some(Substitute { vars, from }).filter(|it| *it != Substitute::default() || is_forced)?;
    let may_have_none = substitute.vars.is_empty() && substitute.from.iter().all(|from| from.optional);
    if is_forced && may_have_none && !substitute.from.is_empty() {
        // Without any variable, nothing would be substituted while no source exists.
        substitute.vars.insert("substitute_always".into(), "true".into());
    }
    flux.remark(
        "postBuild",
        "an unset variable fails the pass, as from Flux 2.9; set allowUnsetVariables, or write ${name:=}",
    );
    Some(substitute)
}
