//! Artifacts in a registry as the source.

use super::*;

const DIGEST: &str = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

fn artifact(settings: &str) -> String {
    flux(&format!("url: oci://registry.example/shop, {settings}"), "path: ./prod")
        .replace("GitRepository", "OCIRepository")
}

fn application(source: &str) -> String {
    argo(&format!("source: {{repoURL: oci://registry.example/team/shop, {source}}}, {HERE}, {AUTOMATED}"))
}

#[test]
fn an_oci_repository_becomes_the_source() {
    let (spec, notes) = import(&artifact(
        "interval: 5m, provider: generic, timeout: 60s, secretRef: {name: login}, certSecretRef: {name: login},
         verify: {provider: cosign, secretRef: {name: keys}},
         layerSelector: {mediaType: application/vnd.cncf.flux.content.v1.tar+gzip, operation: extract}",
    ));
    let source = "{repo: oci://registry.example/shop, ref: latest, path: prod, readAs: flux,
        credentials: {secretRef: {name: login}}, verify: {allowedSigners: {secretRef: {name: keys}}}}";
    assert_eq!((&spec["source"], &spec["interval"], notes), (&yaml(source), &"5m".into(), vec![]));
}

#[test]
fn a_digest_wins_over_a_range_and_that_over_a_tag() {
    for (reference, field, expected) in [
        ("tag: v1, semverFilter: rc".to_owned(), "ref", "v1"),
        ("tag: v1, semver: 1.x".into(), "semver", "1.x"),
        (format!("tag: v1, semver: 1.x, digest: '{DIGEST}'"), "ref", DIGEST),
    ] {
        let (spec, notes) = import(&artifact(&format!("ref: {{{reference}}}")));
        assert_eq!((&spec["source"][field], notes), (&expected.into(), vec![]));
    }
}

#[test]
fn what_a_registry_source_cannot_do_blocks() {
    for (settings, expected) in [
        ("ref: {semver: 1.x, semverFilter: rc}", "ref.semverFilter"),
        ("verify: {provider: cosign, matchOIDCIdentity: [{issuer: a, subject: b}]}", "verify"),
        ("verify: {}", "verify"),
        ("verify: {provider: notation, secretRef: {name: keys}}", "verify"),
        ("secretRef: {name: login}, certSecretRef: {name: tls}", "certSecretRef"),
        ("certSecretRef: {name: tls}, insecure: false, provider: aws", ""),
        ("insecure: true", "insecure"),
        ("serviceAccountName: puller", "serviceAccountName"),
        ("layerSelector: {mediaType: application/other}", "layerSelector.mediaType"),
        ("layerSelector: {operation: copy}", "layerSelector.operation"),
        ("ignore: '*.md', proxySecretRef: {name: a}", "proxySecretRef"),
    ] {
        assert_eq!(blocked(&artifact(settings)), expected);
    }
    for host in ["localhost:5000", "127.0.0.1:5000", "[::1]:5000"] {
        let address = format!("'oci://{host}/shop'");
        assert_eq!(blocked(&artifact("insecure: true").replace("oci://registry.example/shop", &address)), "");
    }
    assert_eq!(import(&artifact("provider: gcp")).1, ["provider"]);
    assert_eq!(import(&artifact("provider: gcp, secretRef: {name: login}")).1, [""; 0]);
}

#[test]
fn the_repo_flag_stands_only_for_a_source_of_its_kind() {
    let user = document("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "sourceRef: {kind: OCIRepository, name: a}");
    let with = |repo| import_files(&[("a.yaml", &user)], Some(repo));
    assert_eq!(with("oci://registry.example/a").0["source"]["repo"], "oci://registry.example/a");
    assert_eq!(with("https://git.example/a").1, ["sourceRef!"]);
}

#[test]
fn an_applications_artifact_is_a_folder_or_with_helm_settings_a_chart() {
    let (spec, notes) = import(&application("path: prod, targetRevision: 1.x"));
    let source = "{repo: oci://registry.example/team/shop, semver: 1.x, path: prod, readAs: argocd}";
    assert_eq!((&spec["source"], notes), (&yaml(source), vec![]));
    let (spec, notes) = import(&application(&format!("path: ., targetRevision: '{DIGEST}'")));
    assert_eq!((&spec["source"]["ref"], notes), (&DIGEST.into(), vec![]));

    for source in ["path: ., helm: {valueFiles: [values.yaml]}", "chart: shop"] {
        let (spec, notes) = import(&application(&format!("targetRevision: 1.2.3, {source}")));
        let helm = "{chart: {repo: oci://registry.example/team, name: shop, version: 1.2.3}}";
        assert_eq!((&spec["helm"], &spec["source"], notes), (&yaml(helm), &yaml("{readAs: argocd}"), vec![]));
    }
    let (spec, notes) = import(&application("targetRevision: 1.2.3+4, helm: {valueFiles: [values-prod.yaml]}"));
    assert_eq!((&spec["helm"]["valuesFiles"], notes), (&yaml("[$chart/values-prod.yaml]"), vec![]));
    assert_eq!(blocked(&application("targetRevision: 1.2.3, chart: web")), "source.chart");
}
