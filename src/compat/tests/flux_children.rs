//! Flux's documents as children.

use super::releases::{CHART, INDEX, release};
use super::*;
use crate::api::sync::{Sync, SyncSpec};
use crate::compat::convert::translate;
use serde_json::json;

/// The spec of the first Kustomization or HelmRelease, and its blocking notes.
pub fn as_child(found: &[Found]) -> Result<(SyncSpec, Vec<Note>), String> {
    let choices = Choices { is_run: true, ..Choices::default() };
    let child = found.iter().find_map(|it| translate(it, found, &choices)).unwrap()?;
    let blocking: Vec<_> = child.notes.into_iter().filter(|note| note.blocking).collect();
    assert!(blocking.iter().all(|note| !note.message.contains("import")), "{blocking:?}");
    Ok((child.spec, blocking))
}

#[track_caller]
fn run(input: &str) -> SyncSpec {
    let (spec, blocking) = as_child(&read(&[("a.yaml", input)])).unwrap();
    assert_eq!(blocking, []);
    crate::resolve::config::validate(&Sync { namespace: "a".into(), name: "b".into(), spec: spec.clone() }).unwrap();
    spec
}

fn released(settings: &str) -> Value {
    json!(run(&release(INDEX, &format!("{CHART}, {settings}"))))
}

#[test]
fn a_kustomization_keeps_its_force_health_checks_and_dependencies() {
    let checks = "[{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, name: a}, {kind: Deployment, name: b, namespace: c}]";
    let spec =
        json!(run(&flux(REPOSITORY, &format!("force: true, dependsOn: [{{name: db}}], healthChecks: {checks}"))));
    let expected = "[true, null, [{name: db}], [{group: helm.toolkit.fluxcd.io, kind: HelmRelease, name: a, namespace: flux-system},
        {group: apps, kind: Deployment, name: b, namespace: c}]]";
    assert_eq!(json!(["recreate", "wait", "dependsOn", "healthChecks"].map(|it| &spec[it])), yaml(expected));
}

#[test]
fn a_source_keeps_its_login_and_its_secrets_namespace_and_must_be_declared() {
    let input = flux("url: 'https://me:word@git.example/a', secretRef: {name: login}, suspend: true", "");
    let elsewhere = input
        .replacen("metadata: {name: shop}", "metadata: {name: shop, namespace: sources}", 1)
        .replace("GitRepository, name: shop", "GitRepository, name: shop, namespace: sources");
    let SyncSpec { source, suspend, .. } = run(&elsewhere);
    assert_eq!((source.repo.unwrap().as_str(), suspend), ("https://me:word@git.example/a", true));
    assert_eq!(source.credentials.unwrap().secret_ref.unwrap().namespace.unwrap(), "sources");
    let missing = input.replace("GitRepository, name: shop", "GitRepository, name: other");
    let refusal = as_child(&read(&[("a.yaml", &missing)])).err().unwrap();
    assert_eq!(refusal, "GitRepository/flux-system/other was not found; declare it in the tree");
}

#[test]
fn a_sparse_checkout_leaves_out_all_other_folders_of_the_path() {
    let sparse = format!("{REPOSITORY}, ignore: '*.md', sparseCheckout: [./apps/web/, apps/db, infra, infra/dns]");
    let ignore = |path| run(&flux(&sparse, &format!("path: {path}"))).source.ignore.unwrap();
    assert_eq!(ignore("apps"), "/*\n!/apps\n/apps/*\n!/apps/db\n!/apps/web\n!/infra\n*.md");
    assert_eq!(ignore("apps/web/prod"), "*.md");
}

#[test]
fn a_folder_of_a_generated_artifact_is_found_as_cp_would_place_it() {
    let through = |from: &str, to: &str, settings: &str| {
        let generator = format!(
            "sources: [{{alias: r, kind: GitRepository, name: shop}}],
             artifacts: [{{name: shop, copy: [{{from: '@r/{from}', to: '@artifact/{to}'}}]}}]"
        );
        let input = flux(REPOSITORY, settings).replace("kind: GitRepository, name", "kind: ExternalArtifact, name")
            + &document("source.extensions.fluxcd.io/v1beta1", "ArtifactGenerator", &generator);
        as_child(&read(&[("a.yaml", &input)])).map(|(spec, _)| spec.source.path.unwrap())
    };
    assert_eq!(through("apps/web/**", "other/", "path: other/prod").unwrap(), "apps/web/prod");
    assert_eq!(through("apps/web", "", "path: web/prod").unwrap(), "apps/web/prod");
    assert_eq!(through("apps/web/", "apps/web/", "path: ./apps/web").unwrap(), "apps/web");
    assert!(through("apps/web/", "apps/", "path: apps, namePrefix: a").unwrap_err().contains("spec.artifacts.0.copy:"));
    assert!(through("apps/a.yaml", "", "path: .").unwrap_err().contains("spec.artifacts.0.copy.0:"));
}

#[test]
fn drift_is_repaired_unless_the_release_says_otherwise() {
    let rule = "{paths: [/spec/replicas], target: {kind: Deployment}}";
    let selecting = "{paths: [/spec], target: {labelSelector: a}}";
    for (detection, apply, ignored) in [
        (String::new(), "null", "null"),
        (format!("mode: warn, ignore: [{rule}]"), "onChange", "null"),
        (
            format!("mode: enabled, ignore: [{rule}]"),
            "null",
            "[{kind: Deployment, paths: [/spec/replicas], onlyDrift: true}]",
        ),
        (format!("ignore: [{selecting}]"), "onChange", "null"),
    ] {
        let spec = released(&format!("driftDetection: {{{detection}}}"));
        assert_eq!([&spec["apply"], &spec["ignoreFields"]], [&yaml(apply), &yaml(ignored)], "{detection}");
    }
    let patch = "{patch: 'helm.toolkit.fluxcd.io/driftDetection: disabled', target: {kind: Job}}";
    let marked = &released(&format!("postRenderers: [{{kustomize: {{patches: [{patch}]}}}}]"))["ignoreFields"][0];
    assert_eq!([&marked["kind"], &marked["paths"][0]], ["Job", "/spec"]);
}

#[test]
fn a_releases_actions_become_helm_settings() {
    let mut helm = released(
        "targetNamespace: prod, install: {crds: Skip, disableHooks: true, disableSchemaValidation: true},
         upgrade: {crds: CreateReplace}, uninstall: {disableHooks: true}, test: {enable: true},
         valuesFrom: [{kind: Secret, name: a, valuesKey: b, targetPath: c.d, literal: true}],
         commonMetadata: {labels: {a: b}}, postRenderStrategy: nohooks",
    )["helm"]
        .take();
    helm.as_object_mut().unwrap().remove("chart");
    let expected = "{releaseName: prod-shop, storageNamespace: web, crdsOnInstall: skip, skipHooks: [install, delete],
        skipSchemaValidation: true, runTests: true, keepFromOverlay: [crds, hooks],
        valuesFrom: [{secretRef: {name: a}, key: b, targetPath: c.d, literal: true}]}";
    assert_eq!(helm, yaml(expected));
    assert_eq!(released("test: {enable: true, ignoreFailures: true}")["helm"]["runTests"], Value::Null);
}

#[test]
fn alerts_become_receivers_and_others_are_passed_over() {
    let alerted = |provider: &str, sources: &str| {
        let alert = format!("providerRef: {{name: shop}}, eventSources: [{sources}]");
        let documents = [("Alert", &*alert), ("Provider", provider)];
        let documents = documents.map(|(kind, spec)| document("notification.toolkit.fluxcd.io/v1beta3", kind, spec));
        json!(run(&(flux(REPOSITORY, "") + &documents.concat())).notify)
    };
    let all = "{kind: Kustomization, name: '*'}";
    let slack = "type: slack, secretRef: {name: chat}";
    for (provider, expected) in [
        (slack, "[{webhook: {urlFrom: {secretRef: {name: chat}}}}]"),
        ("type: generic, address: 'http://hook.example/a'", "[{webhook: {url: 'http://hook.example/a'}}]"),
        (
            "type: github, address: 'https://github.com/team/shop.git', secretRef: {name: forge}",
            "[{commitStatus: {provider: github, apiUrl: 'https://api.github.com', repository: team/shop,
                tokenFrom: {secretRef: {name: forge}}}}]",
        ),
        ("type: msteams, secretRef: {name: chat}", "[{webhook: {format: teams, urlFrom: {secretRef: {name: chat}}}}]"),
        ("type: alertmanager", "[]"),
        ("type: pagerduty, secretRef: {name: chat}", "[]"),
        (&format!("{slack}, address: 'https://slack.com/api/chat.postMessage'"), "[]"),
        (&format!("{slack}, suspend: true"), "[]"),
    ] {
        assert_eq!(alerted(provider, all), yaml(expected), "{provider}");
    }
    for other in [
        "kind: HelmRelease, name: '*'",
        "kind: Kustomization, name: b",
        "kind: Kustomization, name: '*', namespace: b",
        "kind: Kustomization, name: '*', matchLabels: {a: b}",
    ] {
        assert_eq!(alerted(slack, &format!("{{{other}}}")), json!([]), "{other}");
    }
}
