//! HelmReleases.

use super::*;

pub const INDEX: &str = "url: https://charts.example/, interval: 1h";
pub const CHART: &str = "chart: {spec: {chart: web, sourceRef: {kind: HelmRepository, name: shop}}}";
const REGISTRY: &str = "url: oci://registry.example/charts, type: oci";
const BY_REFERENCE: &str = "chartRef: {kind: OCIRepository, name: shop}";

fn in_web(documents: &str) -> String {
    documents.replace("metadata: {name: shop}", "metadata: {name: shop, namespace: web}")
}

fn source(kind: &str, spec: &str) -> String {
    in_web(&document("source.toolkit.fluxcd.io/v1", kind, spec))
}

fn helm_release(spec: &str) -> String {
    in_web(&document("helm.toolkit.fluxcd.io/v2", "HelmRelease", spec))
}

pub fn release(repository: &str, spec: &str) -> String {
    source("HelmRepository", repository) + &helm_release(spec)
}

fn with(settings: &str) -> String {
    release(INDEX, &format!("{CHART}, {settings}"))
}

fn with_chart(repository: &str, settings: &str) -> String {
    release(repository, &CHART.replace("chart: web", &format!("chart: web, {settings}")))
}

fn in_git(reference: &str, settings: &str) -> String {
    with_chart(&format!("url: https://git.example/a, ref: {{{reference}}}"), settings)
        .replace("HelmRepository", "GitRepository")
        .replace("chart: web", "chart: ./charts/web")
}

/// The settings that have a note of either sort.
fn noted(input: &str) -> Vec<String> {
    import(input).1.into_iter().filter(|note| !note.contains(' ')).collect()
}

#[test]
fn a_release_and_its_repository_become_a_sync_with_only_a_chart() {
    let input = release(
        &format!("{INDEX}, secretRef: {{name: login}}, provider: generic, timeout: 60s"),
        "chart: {metadata: {labels: {a: b}}, spec: {chart: web, version: 1.x, reconcileStrategy: ChartVersion, interval: 12h,
           sourceRef: {kind: HelmRepository, name: shop}}},
         interval: 10m, timeout: 2m, releaseName: www, targetNamespace: prod, storageNamespace: prod, serviceAccountName: deployer,
         kubeConfig: {secretRef: {name: edge}}, install: {createNamespace: true, crds: Create}, driftDetection: {mode: enabled},
         upgrade: {crds: CreateReplace, remediation: {remediateLastFailure: true}},
         values: {a: {b: null, c: []}}, valuesFrom: [{kind: ConfigMap, name: a}, {kind: Secret, name: b, valuesKey: v, optional: true}],
         commonMetadata: {labels: {team: a}}, postRenderStrategy: combined,
         postRenderers: [{kustomize: {patches: [{patch: 'kind: A'}]}}, {kustomize: {patches: [{patch: 'kind: B'}], images: [{name: c, newTag: d}]}}]",
    );
    let expected = "{adopt: true, prune: true, keepObjects: false, wait: true, rollbackOnFailure: true, interval: 10m, timeout: 2m,
        defaultNamespace: prod, createNamespace: true, serviceAccountName: deployer, cluster: {secretRef: {name: edge}},
        helm: {releaseName: www, crdsOnInstall: create, keepFromOverlay: [crds], values: {a: {b: null, c: []}},
          chart: {repo: https://charts.example, name: web, version: 1.x, credentials: {secretRef: {name: login}}},
          valuesFrom: [{configMapRef: {name: a}}, {secretRef: {name: b}, key: v, optional: true}]},
        kustomize: {patches: [{patch: 'kind: A'}, {patch: 'kind: B'}], images: [{name: c, newTag: d}], commonMetadata: {labels: {team: a}}}}";
    assert_eq!((import(&input).0, noted(&input)), (yaml(expected), vec![]));
}

#[test]
fn where_the_defaults_of_flux_differ_there_is_a_note() {
    assert_eq!(noted(&with("")), ["driftDetection.mode"]);
    let patching = |target| {
        with(&format!("postRenderers: [{{kustomize: {{patches: [{{patch: 'kind: A', target: {target}}}]}}}}]"))
    };
    assert_eq!(noted(&patching("{kind: Job}"))[0], "postRenderStrategy");
    assert_eq!(import(&with("")).0["helm"]["chart"]["version"], "*");
}

#[test]
fn a_release_keeps_the_name_that_flux_gave_it() {
    let name = |settings: &str| import(&with(settings)).0["helm"]["releaseName"].clone();
    assert_eq!([name(""), name("targetNamespace: prod")], ["shop", "prod-shop"]);
    assert_eq!(name(&format!("targetNamespace: {}", "a".repeat(48))), format!("{}-shop", "a".repeat(48)));
    // The hash is the one in helm-controller's manual. Its code keeps 40 characters before it.
    let long = with("targetNamespace: a-very-lengthy-target-namespace").replace("shop", "with-a-nice-object-name");
    assert_eq!(import(&long).0["helm"]["releaseName"], "a-very-lengthy-target-namespace-with-a-n-97af5d7f41f3");
}

#[test]
fn a_release_and_a_kustomization_of_one_name_stay_apart_and_dependencies_follow() {
    let db = |documents: String| documents.replace("metadata: {name: shop", "metadata: {name: db");
    let user = "sourceRef: {kind: GitRepository, name: shop}";
    let input = [
        in_web(&flux(REPOSITORY, "dependsOn: [{name: db}]")),
        db(in_web(&document("kustomize.toolkit.fluxcd.io/v1", "Kustomization", user))),
        with("dependsOn: [{name: db}, {name: db, namespace: other}]"),
        db(helm_release(CHART)),
    ];
    let (syncs, notes) = import_all(&read(&[("a.yaml", &input.concat())]), None);
    let names: Vec<_> = syncs.iter().map(|sync| &sync["metadata"]["name"]).collect();
    assert_eq!(names, ["shop", "db", "helmrelease.shop", "helmrelease.db"]);
    // Only the release `db` waits for its objects.
    assert_eq!(syncs[0]["spec"]["dependsOn"], yaml("[{name: db, healthy: false}]"));
    assert_eq!(
        syncs[2]["spec"]["dependsOn"],
        yaml("[{name: helmrelease.db}, {name: helmrelease.db, namespace: other}]")
    );
    assert_eq!(notes.iter().filter(|note| note.setting == "spec.dependsOn").count(), 1);
}

#[test]
fn a_chart_in_a_registry_is_found_through_any_kind_of_source() {
    let keys = "verify: {provider: cosign, secretRef: {name: keys}}";
    let layer = "layerSelector: {mediaType: application/vnd.cncf.helm.chart.content.v1.tar+gzip, operation: copy}";
    let artifact = format!("url: oci://registry.example/charts/web, ref: {{tag: 1.2.3}}, {layer}, {keys}");
    let chart = format!("chart: web, version: 1.2.3, sourceRef: {{kind: HelmRepository, name: shop}}, {keys}");
    let by_reference = source("OCIRepository", &artifact) + &helm_release(BY_REFERENCE);
    for input in [
        &with_chart(REGISTRY, &format!("version: 1.2.3, {keys}")),
        &by_reference,
        &(source("HelmChart", &chart) + &release(REGISTRY, "chartRef: {kind: HelmChart, name: shop}")),
    ] {
        let expected = "{repo: oci://registry.example/charts, name: web, version: 1.2.3,
            verify: {allowedSigners: {secretRef: {name: keys}}}}";
        assert_eq!((&import(input).0["helm"]["chart"], &*blocked(input)), (&yaml(expected), ""));
    }
    assert_eq!(import(&by_reference).0["helm"]["versionSuffix"], "digest");
    for (tag, expected) in
        [("'2'", "ref.tag"), ("1.x", "ref.tag"), ("v1.2.3-rc.1", ""), ("1.2.3_4", ""), ("stable", "")]
    {
        assert_eq!(blocked(&by_reference.replace("1.2.3", tag)), expected, "{tag}");
    }
}

#[test]
fn a_chart_in_git_reads_its_values_files_from_its_own_folder() {
    let files = "valuesFiles: [./charts/web/values.yaml, env/prod.yaml], ignoreMissingValuesFiles: true";
    let input = in_git("branch: main", &format!("reconcileStrategy: Revision, {files}"));
    let spec = import(&input).0;
    assert_eq!(spec["source"], yaml("{repo: https://git.example/a, ref: main, path: charts/web}"));
    let helm = "{releaseName: shop, valuesFiles: [values.yaml, ../../env/prod.yaml], ignoreMissingValuesFiles: true,
        valuesFilesReplaceDefaults: true, versionSuffix: commit.1, crds: create}";
    assert_eq!((&spec["helm"], &*blocked(&input)), (&yaml(helm), ""));

    assert_eq!(import(&in_git("branch: main", "version: '*'")).0["helm"]["upgradeOn"], "version");
    let packaged = import(&in_git("tag: v1", "valuesFile: charts/prod.yaml").replace("charts/web", "charts/web.tgz")).0;
    assert_eq!([&packaged["source"]["path"], &packaged["helm"]["valuesFiles"][0]], ["charts/web.tgz", "prod.yaml"]);
}

#[test]
fn the_values_files_of_a_chart_in_a_repository_are_its_own() {
    for repository in [REGISTRY, INDEX] {
        let spec = import(&with_chart(repository, "valuesFiles: [values.yaml, ./values-prod.yaml]")).0;
        assert_eq!(spec["helm"]["valuesFiles"], yaml("[$chart/values.yaml, $chart/values-prod.yaml]"));
        assert_eq!((&spec["source"], &spec["adopt"]), (&Value::Null, &true.into()));
    }
}

#[test]
fn a_sync_waits_and_rolls_back_where_flux_would() {
    for (upgrade, waits, rolls_back) in [
        ("", true, false),
        ("disableWait: true", false, false),
        ("remediation: {retries: 3}", true, true),
        ("remediation: {retries: -1}", true, true),
        ("remediation: {retries: 3, remediateLastFailure: false}", true, false),
        ("remediation: {retries: 3}, strategy: {name: RetryOnFailure, retryInterval: 1m}", true, false),
    ] {
        let input = with(&format!("upgrade: {{{upgrade}}}"));
        let spec = import(&input).0;
        assert_eq!((spec["wait"] == true, spec["rollbackOnFailure"] == true), (waits, rolls_back), "{upgrade}");
        assert_eq!(blocked(&input), "");
    }
}

#[test]
fn the_timeout_is_the_longest_of_any_action() {
    for (settings, expected) in [
        ("timeout: 1m, upgrade: {timeout: 20m}", "20m"),
        ("timeout: 9m, install: {timeout: 1m}", "9m"),
        ("install: {timeout: 1m}", "null"),
    ] {
        assert_eq!(import(&with(settings)).0["timeout"], yaml(expected));
    }
}

#[test]
fn the_patches_of_the_beta_api_come_in_the_order_of_kustomize() {
    let renderer =
        "patchesJson6902: [{target: {kind: A}, patch: [{op: remove, path: /a}]}], patches: [{patch: 'kind: B'}],
        patchesStrategicMerge: [{kind: A}]";
    let input = with(&format!("postRenderers: [{{kustomize: {{{renderer}}}}}]")).replace("/v2,", "/v2beta1,");
    let expected =
        r#"[{patch: '{"kind":"A"}'}, {patch: 'kind: B'}, {patch: '[{"op":"remove","path":"/a"}]', target: {kind: A}}]"#;
    assert_eq!((&import(&input).0["kustomize"]["patches"], &*blocked(&input)), (&yaml(expected), ""));
}

#[test]
fn a_setting_of_a_release_that_a_sync_would_break_blocks() {
    let images = "{kustomize: {images: [{name: a, newName: b}]}}";
    for (settings, expected) in [
        ("valuesFrom: [{kind: Other, name: a}]", "valuesFrom"),
        ("values: text", "values"),
        (
            "install: {disableTakeOwnership: false}, upgrade: {disableTakeOwnership: true}",
            "upgrade.disableTakeOwnership",
        ),
        ("upgrade: {preserveValues: true, disableSchemaValidation: true}", "upgrade.preserveValues"),
        ("upgrade: {disableWait: true, remediation: {retries: 1}}", "upgrade.remediation"),
        ("upgrade: {remediation: {retries: 1, strategy: uninstall}}", "upgrade.remediation.strategy"),
        ("upgrade: {remediation: {retries: 1}, disableWaitForJobs: true}", "upgrade.disableWaitForJobs"),
        ("upgrade: {remediation: {retries: 1}}, test: {enable: true, ignoreFailures: true}", ""),
        (&format!("postRenderers: [{images}, {images}]"), "postRenderers.1"),
        (
            "driftDetection: {mode: enabled},
             postRenderers: [{kustomize: {patches: [{patch: 'helm.toolkit.fluxcd.io/driftDetection: disabled'}]}}]",
            "postRenderers",
        ),
        ("dependsOn: [{name: db, readyExpr: x}]", "dependsOn.0.readyExpr"),
        ("upgrade: {force: true, newer: true}", "upgrade.newer"),
        ("maxHistory: 2, rollback: {cleanupOnFail: true, recreate: true}, uninstall: {keepHistory: false}", ""),
    ] {
        assert_eq!(blocked(&with(settings)), expected);
    }
    assert_eq!(blocked(&with_chart(REGISTRY, "verify: {provider: cosign}")), "chart.spec.verify");
    assert_eq!(blocked(&release("url: oci://registry.example/charts", CHART)), "type");
    let login = format!("{INDEX}, secretRef: {{name: login}}");
    assert_eq!(blocked(&release(&format!("{login}, passCredentials: true"), CHART)), "passCredentials");
    let elsewhere = source("HelmRepository", &login).replace("web", "flux-system")
        + &helm_release(&CHART.replace("name: shop", "name: shop, namespace: flux-system"));
    assert_eq!(blocked(&elsewhere), "secretRef");
}

#[test]
fn a_release_that_is_suspended_or_orphans_its_objects_stays_so() {
    let spec = import(&with("suspend: true, uninstall: {deletionPropagation: orphan}")).0;
    assert_eq!((&spec["suspend"], &spec["keepObjects"]), (&true.into(), &true.into()));
}

#[test]
fn a_release_whose_chart_cannot_be_found_gives_no_sync() {
    for (input, reason) in [
        (helm_release(CHART), "HelmRepository/web/shop was not found"),
        (helm_release(BY_REFERENCE), "OCIRepository/web/shop was not found"),
        (helm_release(&CHART.replace("HelmRepository", "Bucket")), "\"Bucket\""),
        (helm_release("chartRef: {kind: ExternalArtifact, name: shop}"), "\"ExternalArtifact\""),
        (helm_release(BY_REFERENCE) + &source("OCIRepository", "url: oci://web"), "oci://HOST/NAME"),
    ] {
        let (spec, notes) = import(&input);
        assert!(spec.is_null() && notes[0].contains(reason), "{notes:?}");
    }
}

#[test]
fn no_value_of_the_wrong_type_causes_a_panic_or_passes_for_a_setting() {
    let fields =
        "chartRef releaseName targetNamespace values valuesFrom postRenderers install upgrade rollback test uninstall
        driftDetection dependsOn timeout commonMetadata kubeConfig healthCheckExprs";
    for field in fields.split_whitespace() {
        for value in ["7", "[7]", "[[a]]", "[{kustomize: 7}]"] {
            let (spec, _) = import(&with(&format!("{field}: {value}")));
            assert_ne!(spec["adopt"], true, "{field}: {value}");
        }
    }
}

#[test]
fn a_release_stays_in_its_namespace_if_its_sync_is_moved() {
    assert_eq!(import(&with("")).0["defaultNamespace"], "web");
}

#[test]
fn a_values_source_with_a_hash_in_its_name_gets_a_note() {
    for (name, is_noted) in [("values-5g7k2m9tbc", true), ("values-production", false), ("values-2", false)] {
        let notes = noted(&with(&format!("valuesFrom: [{{kind: ConfigMap, name: {name}}}]")));
        assert_eq!(notes.contains(&"valuesFrom.0.name".into()), is_noted, "{name}");
    }
}

#[test]
fn a_suspended_source_says_that_it_suspends_the_sync() {
    let chart = source("HelmChart", "chart: web, sourceRef: {kind: HelmRepository, name: shop}, suspend: true");
    for input in [
        release(&format!("{INDEX}, suspend: true"), CHART),
        chart + &release(INDEX, "chartRef: {kind: HelmChart, name: shop}"),
    ] {
        assert_eq!(import(&input).0["suspend"], true);
        assert!(noted(&input).contains(&"suspend".into()), "{input}");
    }
}

#[test]
fn a_lone_values_yaml_adds_no_suffix_to_the_version() {
    let suffix = |input: String| import(&input).0["helm"]["versionSuffix"].clone();
    assert_eq!(suffix(with_chart(INDEX, "valuesFiles: [./values.yaml]")), Value::Null);
    assert_eq!(suffix(in_git("tag: v1", "valuesFiles: [charts/web/values.yaml]")), "1");
}
