//! Every field of Flux's documents, and what becomes of it in a child. The lists are checked against the CRDs that
//! `flux install` prints. They also have the fields of Flux 2.9, and those of the beta APIs that Flux 2.6 still served.

use super::flux_children::as_child;
use super::*;
use Fate::*;
use serde_json::json;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    /// Each of the fields changes the Sync.
    Honoured,
    /// It is about procedure, or has no effect in Flux either.
    Passed,
    Refused,
    /// Refused, but not in a render from a mirror.
    NoAccess,
}

/// A fate, the settings that its fields need beside them, and the fields.
type Row = (Fate, &'static str, &'static str);

/// Stands for `TARGET` in a row.
const TARGET: &str = "{group: a, version: v1, kind: B, namespace: c, name: d, labelSelector: e, annotationSelector: f}";
const JSON_PATCH: &str = "patchesJson6902: [{target: TARGET, patch: [{op: copy, from: /a, path: /b, value: c}]}]";
const LOGIN: Row = (Honoured, "", "secretRef: {name: a}");
const ACCESS_FROM: Row = (Passed, "", "accessFrom: {namespaceSelectors: [{matchLabels: {a: b}}]}");

const SHARED: &[Row] = &[
    (Honoured, "", "suspend: true, serviceAccountName: a, timeout: 9m, dependsOn: [{name: a, namespace: b}]"),
    (Honoured, "", "kubeConfig: {secretRef: {name: a, key: b}}, commonMetadata: {labels: {a: b}, annotations: {a: b}}"),
    (
        Honoured,
        "",
        "healthCheckExprs: [{apiVersion: a/v1, kind: B, current: status.a, failed: status.b, inProgress: status.c}]",
    ),
    (Refused, "dependsOn: [{name: a}]", "dependsOn: [{readyExpr: a}]"),
    (Refused, "", "kubeConfig: {configMapRef: {name: a}}"),
];

const KUSTOMIZATION: &[Row] = &[
    (Honoured, "", "sourceRef: {kind: GitRepository, name: other, namespace: other}"),
    (
        Honoured,
        "",
        "path: a, interval: 1h, prune: true, deletionPolicy: Orphan, force: true, wait: true, targetNamespace: a",
    ),
    (Honoured, "", "namePrefix: a, nameSuffix: a, components: [a], ignoreMissingComponents: true"),
    (Honoured, "", "images: [{name: a, newName: b, newTag: c, digest: d}], patches: [{patch: a, target: TARGET}]"),
    (Honoured, "", "healthChecks: [{apiVersion: a/v1, kind: B, name: c, namespace: d}]"),
    (Honoured, "", "decryption: {provider: sops, secretRef: {name: a}}"),
    (Honoured, "", "postBuild: {substitute: {a: b}, substituteFrom: [{kind: Secret, name: a, optional: true}]}"),
    (Honoured, "", "postBuild: {substituteStrategy: Always}"),
    (Honoured, "", "ignore: [{paths: [/a], target: {group: a, kind: B, namespace: c, name: d}}]"),
    (Passed, "ignore: [{paths: [/a], target: {kind: B}}]", "ignore: [{target: {version: v1}}]"),
    (Passed, "", "retryInterval: 1m, validation: server, sourceRef: {apiVersion: a/v1}"),
    (Refused, "ignore: [{paths: [/a]}]", "ignore: [{target: {labelSelector: a}}]"),
    (Refused, "ignore: [{paths: [/a]}]", "ignore: [{target: {annotationSelector: a}}]"),
    (Refused, "decryption: {provider: sops}", "decryption: {serviceAccountName: a}"),
    (Refused, "", "buildMetadata: [originAnnotations], patchesStrategicMerge: [{kind: A}], JSON_PATCH"),
];

const IGNORING: &str = "driftDetection: {mode: enabled, ignore: [{paths: [/a], target: {kind: B}}]}";
const RELEASE: &[Row] = &[
    (Honoured, "", "chart: {spec: {chart: b, version: 1.0.0, interval: 1m, valuesFiles: [a], valuesFile: b, ignoreMissingValuesFiles: true}}"),
    (Honoured, "", "chart: {spec: {reconcileStrategy: Revision, sourceRef: {kind: GitRepository, name: other, namespace: other}}}"),
    (Honoured, "", "chart: {spec: {verify: {secretRef: {name: a}}}}"),
    (Honoured, "chart: null", "chartRef: {kind: OCIRepository, name: other, namespace: other}"),
    (Honoured, "", "interval: 1m, releaseName: a, targetNamespace: b, storageNamespace: c, values: {a: b}"),
    (Honoured, "", "valuesFrom: [{kind: Secret, name: a, valuesKey: b, targetPath: c, literal: true, optional: true}]"),
    (Honoured, "", "postRenderers: [{kustomize: {patches: [{patch: a, target: TARGET}], patchesStrategicMerge: [{kind: A}], JSON_PATCH,
        images: [{name: a, newName: b, newTag: c, digest: d}]}}], postRenderStrategy: nohooks"),
    (Honoured, "", "driftDetection: {mode: warn}"),
    (Honoured, "", "driftDetection: {ignore: [{paths: [/a], target: {group: a, kind: B, namespace: c, name: d}}]}"),
    (Honoured, "", "install: {crds: Skip, createNamespace: true, disableHooks: true, disableSchemaValidation: true, timeout: 9m}"),
    (Honoured, "", "upgrade: {crds: Skip, disableHooks: true, disableSchemaValidation: true, disableWait: true, timeout: 9m}"),
    (Honoured, "", "rollback: {disableHooks: true, timeout: 9m}, uninstall: {disableHooks: true}"),
    (Honoured, "", "upgrade: {remediation: {retries: 1}}, test: {enable: true}"),
    (Honoured, "", "upgrade: {remediation: {remediateLastFailure: true}}"),
    (Honoured, "upgrade: {remediation: {retries: 1}}", "upgrade: {strategy: {name: RetryOnFailure}}"),
    (Honoured, "test: {enable: true}", "test: {ignoreFailures: true}"),
    (Honoured, "test: {enable: true}", "install: {remediation: {ignoreTestFailures: true}}, upgrade: {remediation: {ignoreTestFailures: true}}"),
    (Passed, "", "chart: {metadata: {labels: {a: b}, annotations: {a: b}}, spec: {sourceRef: {apiVersion: a/v1}}}"),
    (Passed, "chart: null, chartRef: {kind: OCIRepository, name: shop}", "chartRef: {apiVersion: a/v1}"),
    (Passed, IGNORING, "driftDetection: {ignore: [{target: {version: v1}}]}"),
    (Passed, "", "maxHistory: 1, persistentClient: false, waitStrategy: {name: legacy}, test: {timeout: 9m}"),
    (Passed, "", "install: {disableOpenAPIValidation: true, disableTakeOwnership: true, disableWait: true, disableWaitForJobs: true,
        remediation: {retries: 1, remediateLastFailure: true}, replace: true, serverSideApply: false, skipCRDs: true,
        strategy: {name: RetryOnFailure, retryInterval: 1m}}"),
    (Passed, "", "upgrade: {chartNameChangeStrategy: Reinstall, cleanupOnFail: true, disableOpenAPIValidation: true, force: true,
        disableTakeOwnership: true, remediation: {strategy: uninstall}, serverSideApply: disabled, strategy: {retryInterval: 1m}}"),
    (Passed, "", "rollback: {cleanupOnFail: true, disableWait: true, disableWaitForJobs: true, force: true, recreate: true,
        serverSideApply: auto}, uninstall: {disableWait: true, keepHistory: true, timeout: 9m}"),
    (Refused, "", "upgrade: {preserveValues: true}, uninstall: {deletionPropagation: orphan}"),
    (Refused, "upgrade: {remediation: {retries: 1}}", "upgrade: {disableWaitForJobs: true}"),
    (Refused, "test: {enable: true}", "test: {filters: [{name: a, exclude: true}]}"),
    (Refused, IGNORING, "driftDetection: {ignore: [{target: {labelSelector: a}}]}"),
    (Refused, IGNORING, "driftDetection: {ignore: [{target: {annotationSelector: a}}]}"),
    (NoAccess, "", "chart: {spec: {verify: {provider: cosign}}}"),
];

const GIT: &[Row] = &[
    LOGIN,
    ACCESS_FROM,
    (
        Honoured,
        "",
        "url: 'https://git.example/b', interval: 1m, suspend: true, recurseSubmodules: true, ref: {branch: a}",
    ),
    (Honoured, "", "ignore: a, sparseCheckout: [a], verify: {secretRef: {name: a}}"),
    (Honoured, "", "ref: {tag: a}"),
    (Honoured, "", "ref: {semver: 1.x}"),
    (Honoured, "", "ref: {name: refs/pull/1/head}"),
    (Honoured, "", "ref: {commit: abc}"),
    (Passed, "", "timeout: 9m, gitImplementation: libgit2"),
    (Refused, "", "include: [{repository: {name: a}, fromPath: b, toPath: c}]"),
    (NoAccess, "", "provider: azure, serviceAccountName: a, proxySecretRef: {name: a}"),
    (NoAccess, "verify: {secretRef: {name: a}}", "verify: {mode: Tag}"),
];

const OCI: &[Row] = &[
    LOGIN,
    (Honoured, "", "url: 'oci://registry.example/b', interval: 1m, suspend: true, ignore: a, ref: {tag: a}"),
    (Honoured, "", "ref: {semver: 1.x}, certSecretRef: {name: a}, verify: {secretRef: {name: a}}"),
    (Honoured, "", "ref: {digest: 'sha256:ab'}"),
    (Passed, "", "timeout: 9m, provider: aws"),
    (Refused, "ref: {semver: 1.x}", "ref: {semverFilter: a}, layerSelector: {mediaType: a, operation: copy}"),
    (NoAccess, "", "insecure: true, serviceAccountName: a, proxySecretRef: {name: a}"),
    (
        NoAccess,
        "",
        "verify: {provider: cosign, matchOIDCIdentity: [{issuer: a, subject: b}], trustedRootSecretRef: {name: a}}",
    ),
];

const INDEXED: &str = "url: 'https://charts.example', type: default";
const HELM_REPOSITORY: &[Row] = &[
    LOGIN,
    ACCESS_FROM,
    (Honoured, INDEXED, "url: 'oci://registry.example/b', type: oci"),
    (Honoured, INDEXED, "interval: 1m, suspend: true, certSecretRef: {name: a}"),
    (Passed, "", "timeout: 9m, provider: aws"),
    (NoAccess, "", "insecure: true"),
    (NoAccess, "url: 'https://charts.example', type: default, secretRef: {name: a}", "passCredentials: true"),
];

const HELM_CHART: &[Row] = &[
    ACCESS_FROM,
    (Honoured, "", "chart: b, version: 1.0.0, interval: 1m, suspend: true, verify: {secretRef: {name: a}}"),
    (Honoured, "", "valuesFiles: [a], valuesFile: b, ignoreMissingValuesFiles: true"),
    (Honoured, "", "reconcileStrategy: Revision, sourceRef: {kind: GitRepository, name: other}"),
    (Passed, "", "sourceRef: {apiVersion: a/v1}"),
    (NoAccess, "", "verify: {provider: notation, matchOIDCIdentity: [{issuer: a, subject: b}]}"),
];

const GENERATOR: &[Row] = &[
    (
        Honoured,
        "",
        "sources: [{alias: b, kind: OCIRepository, name: other, namespace: other}],
        artifacts: [{name: shop, copy: [{from: '@b/c/**', to: '@artifact/'}]}]",
    ),
    (Passed, "", "artifacts: [{revision: '@a', originRevision: '@a'}]"),
    (Refused, "", "artifacts: [{copy: [{exclude: [a], strategy: Merge}]}]"),
];

const OF_GIT: &str = "sourceRef: {kind: GitRepository, name: shop}";
const OF_REGISTRY: &str = "chart: {spec: {chart: a, sourceRef: {kind: HelmRepository, name: shop}}}";

/// Each kind, its lists, and the document that is run to try them.
const KINDS: [(&str, [&[Row]; 2], &str, &str); 7] = [
    ("Kustomization", [SHARED, KUSTOMIZATION], "Kustomization", OF_GIT),
    ("HelmRelease", [SHARED, RELEASE], "HelmRelease", OF_REGISTRY),
    ("GitRepository", [GIT, &[]], "Kustomization", OF_GIT),
    ("OCIRepository", [OCI, &[]], "Kustomization", "sourceRef: {kind: OCIRepository, name: shop}"),
    ("HelmRepository", [HELM_REPOSITORY, &[]], "HelmRelease", OF_REGISTRY),
    ("HelmChart", [HELM_CHART, &[]], "HelmRelease", "chartRef: {kind: HelmChart, name: shop}"),
    ("ArtifactGenerator", [GENERATOR, &[]], "Kustomization", "sourceRef: {kind: ExternalArtifact, name: shop}"),
];

const SOURCES: [(&str, &str); 5] = [
    ("GitRepository", "url: 'https://git.example/NAME'"),
    ("OCIRepository", "url: 'oci://registry.example/NAME'"),
    ("HelmRepository", "url: 'oci://registry.example/NAME', type: oci"),
    ("HelmChart", "chart: a, sourceRef: {kind: HelmRepository, name: shop}"),
    (
        "ArtifactGenerator",
        "sources: [{alias: a, kind: GitRepository, name: shop}],
        artifacts: [{name: NAME, copy: [{from: '@a/**', to: '@artifact/'}]}]",
    ),
];

fn parsed(fields: &str) -> Value {
    yaml(&format!("{{{}}}", fields.replace("JSON_PATCH", JSON_PATCH).replace("TARGET", TARGET)))
}

/// A null removes a field, and lists are merged by their first items.
fn merge(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
            base.retain(|_, value| !value.is_null());
        }
        (Value::Array(base), Value::Array(over)) => merge(&mut base[0], &over[0]),
        (base, over) => base.clone_from(over),
    }
}

/// The paths of the innermost fields, with dots between names and indexes.
fn leaves(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Object(fields) => fields.iter().flat_map(|(key, it)| leaves(it, &format!("{path}.{key}"))).collect(),
        Value::Array(items) => leaves(&items[0], &format!("{path}.0")),
        _ => vec![path[1..].into()],
    }
}

/// A value with every field of `schema`.
fn example(schema: &Value) -> Value {
    match schema["properties"].as_object() {
        Some(fields) => fields.iter().map(|(key, schema)| (key.clone(), example(schema))).collect(),
        None if schema["type"] == "array" => json!([example(&schema["items"])]),
        None => Value::Null,
    }
}

fn is_within(path: &str, outer: &str) -> bool {
    format!("{path}.").starts_with(&format!("{outer}."))
}

/// Runs `user` once `change` has been made to the spec of the document of `kind`.
fn outcome(kind: &str, user: (&str, &str), change: impl Fn(&mut Value)) -> Result<(Value, Vec<Note>), String> {
    let places = [("flux-system", "shop"), ("flux-system", "other"), ("other", "other")];
    let sources = places.iter().flat_map(|place| SOURCES.map(|source| (source, *place)));
    let found = [(user, places[0])].into_iter().chain(sources).map(|((its_kind, spec), (namespace, name))| {
        let mut spec =
            parsed(&spec.replace("NAME", &if name == "shop" { name.into() } else { format!("{namespace}-{name}") }));
        if (its_kind, name) == (kind, "shop") {
            change(&mut spec);
        }
        let group = match its_kind {
            "Kustomization" => "kustomize",
            "HelmRelease" => "helm",
            _ => "source",
        };
        let api = format!("{group}.toolkit.fluxcd.io/v1");
        let metadata = json!({"name": name, "namespace": namespace});
        Found::new(json!({"apiVersion": api, "kind": its_kind, "metadata": metadata, "spec": spec}), None, None)
    });
    as_child(&found.collect::<Vec<_>>()).map(|(spec, notes)| (json!(spec), notes))
}

#[test]
fn every_field_of_the_crds_is_listed() {
    let printed = espalier_lab::oracles::flux_manifests();
    let documents = crate::model::yaml::documents("flux", printed.as_bytes()).unwrap();
    for (kind, rows, ..) in KINDS {
        let listed: Vec<_> = rows.concat().iter().flat_map(|(.., fields)| leaves(&parsed(fields), "")).collect();
        let (_, crd) = documents.iter().find(|(_, it)| it["spec"]["names"]["kind"] == kind).unwrap();
        for version in crd["spec"]["versions"].as_array().unwrap() {
            let mut fields = leaves(&example(&version["schema"]["openAPIV3Schema"]["properties"]["spec"]), "");
            assert!(fields.len() > 5, "{kind}");
            fields.retain(|field| !listed.iter().any(|it| is_within(it, field)));
            assert_eq!(fields, [""; 0], "{kind} has fields that are neither honoured nor refused");
        }
    }
}

#[test]
fn each_listed_field_meets_its_fate() {
    let mut wrong = Vec::new();
    for (kind, rows, user_kind, user) in KINDS {
        for (fate, given, fields) in rows.concat() {
            let without = |leaf: Option<&str>| {
                outcome(kind, (user_kind, user), |spec| {
                    [given, fields].iter().for_each(|it| merge(spec, &parsed(it)));
                    leaf.iter()
                        .for_each(|it| _ = spec.pointer_mut(&format!("/{}", it.replace('.', "/"))).unwrap().take());
                })
            };
            let whole = without(None);
            let (_, notes) = whole.as_ref().unwrap_or_else(|why| panic!("{kind} with {fields}: {why}"));
            for leaf in leaves(&parsed(fields), "") {
                let note = notes.iter().find(|it| is_within(&format!("spec.{leaf}"), &it.setting));
                let found = match note {
                    Some(note) if note.is_access => NoAccess,
                    Some(_) => Refused,
                    None if without(Some(&leaf)) == whole => Passed,
                    None => Honoured,
                };
                wrong.extend((found != fate).then(|| format!("{kind} {leaf} is {found:?}, not {fate:?}")));
            }
            assert_eq!(notes.is_empty(), matches!(fate, Honoured | Passed), "{kind} with {fields}: {notes:?}");
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn the_manual_names_every_field() {
    let manual = include_str!("../../../docs/flux.md");
    let is_named = |name: &str| manual.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word == name);
    for (.., fields) in KINDS.iter().flat_map(|(_, rows, ..)| rows.concat()) {
        for (name, inner) in parsed(fields).as_object().unwrap() {
            let is_action = ["install", "upgrade", "rollback", "uninstall", "test"].contains(&name.as_str());
            let inner = inner.as_object().filter(|_| is_action).into_iter().flat_map(|it| it.keys());
            [name].into_iter().chain(inner).for_each(|name| assert!(is_named(name), "{name}"));
        }
    }
}
