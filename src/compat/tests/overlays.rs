//! Overlays, ignored fields and decryption, from either tool.

use super::*;

fn application(source: &str, more: &str) -> String {
    argo(&format!("source: {{repoURL: https://git.example/shop.git, path: prod, {source}}}, {HERE}, {more}"))
}

fn with_options(options: &str) -> String {
    application(&format!("kustomize: {{{options}}}"), AUTOMATED)
}

#[test]
fn a_kustomizations_overlay_is_carried_over_whole() {
    let overlay = "patches: [{patch: 'kind: A'}, {patch: 'kind: B', target: {kind: Deployment, labelSelector: a=b}}], components: [../tls],
        ignoreMissingComponents: true, images: [{name: web, newName: mirror/web, newTag: '2'}], namePrefix: a-, nameSuffix: -z,
        commonMetadata: {labels: {a: b}, annotations: {c: d}}";
    let (spec, notes) = import(&flux(REPOSITORY, &format!("targetNamespace: prod, {overlay}")));
    assert_eq!((&spec["kustomize"], notes), (&yaml(&format!("{{namespace: prod, {overlay}}}")), vec![]));
}

#[test]
fn an_ignore_rule_is_carried_over_only_if_it_fits_the_same_objects() {
    let rule = |target: &str| flux(REPOSITORY, &format!("ignore: [{{paths: [/spec/replicas], target: {{{target}}}}}]"));
    let (spec, notes) = import(&rule("group: '', version: v1, kind: Deployment, name: web.a, namespace: '.*'"));
    assert_eq!(
        (&spec["ignoreFields"], notes),
        (&yaml("[{kind: Deployment, name: web.a, paths: [/spec/replicas]}]"), vec![])
    );
    for target in ["kind: (A|B)", "name: web-.*", "labelSelector: a", "annotationSelector: a", "version: v1", "new: a"]
    {
        assert_eq!(blocked(&rule(target)), "ignore.0", "{target}");
        assert_eq!(import(&rule(target)).0["ignoreFields"], Value::Null);
    }
}

#[test]
fn decryption_uses_the_secret_or_else_the_agents_identity() {
    for (settings, expected, notes) in [
        ("decryption: {provider: sops, secretRef: {name: keys}}", "{credentials: {secretRef: {name: keys}}}", ""),
        ("decryption: {provider: sops}", "{}", "decryption"),
        ("decryption: {provider: sops, serviceAccountName: kms}", "{}", "decryption decryption.serviceAccountName!"),
        ("decryption: {provider: other}", "null", "decryption!"),
    ] {
        let (spec, found) = import(&flux(REPOSITORY, settings));
        assert_eq!((&spec["decryption"], &*found.join(" ")), (&yaml(expected), notes));
    }
}

#[test]
fn an_applications_kustomize_options_are_carried_over() {
    let same = "namespace: prod, namePrefix: a-, nameSuffix: -z, components: [../tls], ignoreMissingComponents: true,
        patches: [{patch: 'kind: A', target: {kind: Deployment}}], commonLabels: {a: b}, labelWithoutSelector: true";
    let (spec, notes) = import(&with_options(same));
    assert_eq!((&spec["kustomize"], notes), (&yaml(&format!("{{{same}}}")), vec![]));
}

#[test]
fn an_image_of_an_application_replaces_the_kustomizations_entry() {
    for (written, expected) in [
        ("'web:2'", "{name: web, newTag: '2'}"),
        ("'host:5000/web:2'", "{name: 'host:5000/web', newTag: '2'}"),
        ("'web=host:5000/web@sha256:ab'", "{name: web, newName: 'host:5000/web', digest: 'sha256:ab'}"),
        ("'web=other:2@sha256:ab'", "{name: web, newName: other, newTag: '2', digest: 'sha256:ab'}"),
        ("'b:1', 'a:1', 'b:2'", "{name: a, newTag: '1'}, {name: b, newTag: '2'}"),
    ] {
        let (spec, notes) = import(&with_options(&format!("images: [{written}]")));
        assert_eq!((&spec["kustomize"]["images"], notes), (&yaml(&format!("[{expected}]")), vec![]));
    }
}

#[test]
fn a_kustomize_option_that_would_mean_something_else_blocks() {
    for (options, setting) in [
        ("replicas: [{name: web, count: many}]", "replicas.0"),
        ("patches: [{patch: 'kind: A', newer: 1}]", "patches.0"),
        ("components: ['https://git.example/a//b']", "components.0"),
        ("images: ['=:']", "images.0"),
        ("version: v3.5.4", "version"),
    ] {
        assert_eq!(blocked(&with_options(options)), format!("source.kustomize.{setting}"));
        assert_eq!(import(&with_options(options)).0["kustomize"], Value::Null);
    }
}

#[test]
fn an_application_keeps_its_namespace_optional_files_and_ignored_managers() {
    let (spec, notes) = import(&application(
        "helm: {valueFiles: [a.yaml], ignoreMissingValueFiles: true}",
        "syncPolicy: {automated: {selfHeal: true}, syncOptions: [CreateNamespace=true, RespectIgnoreDifferences=true]},
         ignoreDifferences: [{group: apps, kind: Deployment, managedFieldsManagers: [mesh]}]",
    ));
    assert_eq!(notes, [""; 0]);
    assert_eq!(spec["createNamespace"], true);
    assert_eq!(spec["helm"], yaml("{valuesFiles: [a.yaml], ignoreMissingValuesFiles: true}"));
    assert_eq!(spec["ignoreFields"], yaml("[{group: apps, kind: Deployment, managers: [mesh]}]"));
}
