//! Every field of an Application's spec, as of Argo CD 3.6.

use super::applications::run_among;
use super::*;
use serde_json::json;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    /// It changes the Sync.
    Honoured,
    /// It changes nothing that ends up in the cluster.
    Passed,
    Refused,
}

use Fate::*;

/// Each field with a value for it, and what else it needs in order to count.
const FIELDS: &[(&str, &str, &str, Fate)] = &[
    ("project", "team", "", Refused),
    ("info", "[{name: a, value: b}]", "", Passed),
    ("revisionHistoryLimit", "3", "", Passed),
    ("sources", "[{repoURL: https://git.example/b, path: b}]", "", Honoured),
    ("sourceHydrator", "{drySource: {repoURL: a}, syncSource: {path: b}, hydrateTo: {targetBranch: c}}", "", Refused),
    ("destination.namespace", "other", "", Honoured),
    ("destination.name", "unknown", "", Refused),
    ("destination.server", "https://unknown.example", "destination.name=null", Refused),
    ("source.repoURL", "https://git.example/b", "", Honoured),
    ("source.path", "b", "", Honoured),
    ("source.targetRevision", "v2", "", Honoured),
    ("source.chart", "web", "", Honoured),
    ("source.name", "a", "", Passed),
    ("source.ref", "a", "", Passed),
    ("source.tagPrefix", "web/", "", Refused),
    ("source.plugin.name", "a", "", Refused),
    ("source.plugin.env", "[{name: a, value: b}]", "", Refused),
    ("source.plugin.parameters", "[{name: a, string: b}]", "", Refused),
    ("source.directory.recurse", "true", "", Honoured),
    ("source.directory.include", "a", "", Honoured),
    ("source.directory.exclude", "a", "", Honoured),
    ("source.directory.disableExtensionFilter", "true", "", Refused),
    ("source.directory.jsonnet.extVars", "[{name: a, value: b, code: true}]", "", Refused),
    ("source.directory.jsonnet.tlas", "[{name: a, value: b}]", "", Refused),
    ("source.directory.jsonnet.libs", "[a]", "", Refused),
    ("source.helm.valueFiles", "[a]", CHART, Honoured),
    ("source.helm.parameters", "[{name: a, value: b, forceString: true}]", CHART, Honoured),
    ("source.helm.fileParameters", "[{name: a, path: b}]", CHART, Honoured),
    ("source.helm.releaseName", "a", CHART, Honoured),
    ("source.helm.values", "'a: b'", CHART, Honoured),
    ("source.helm.valuesObject", "{a: b}", CHART, Honoured),
    ("source.helm.ignoreMissingValueFiles", "true", CHART, Honoured),
    ("source.helm.skipCrds", "true", CHART, Honoured),
    ("source.helm.skipSchemaValidation", "true", CHART, Honoured),
    ("source.helm.namespace", "a", CHART, Honoured),
    ("source.helm.kubeVersion", "1.30.0", CHART, Honoured),
    ("source.helm.apiVersions", "[a/v1]", CHART, Honoured),
    ("source.helm.skipTests", "true", CHART, Passed),
    ("source.helm.passCredentials", "true", CHART, Passed),
    ("source.helm.version", "v2", CHART, Refused),
    ("source.kustomize.namePrefix", "a", "", Honoured),
    ("source.kustomize.nameSuffix", "a", "", Honoured),
    ("source.kustomize.namespace", "a", "", Honoured),
    ("source.kustomize.images", "[a=b]", "", Honoured),
    ("source.kustomize.replicas", "[{name: a, count: '2'}]", "", Honoured),
    ("source.kustomize.patches", "[{path: a, target: {kind: A}, options: {allowNameChange: true}}]", "", Honoured),
    ("source.kustomize.components", "[a]", "", Honoured),
    ("source.kustomize.ignoreMissingComponents", "true", "source.kustomize.components=[a]", Honoured),
    ("source.kustomize.commonLabels", "{a: b}", "", Honoured),
    ("source.kustomize.labelWithoutSelector", "true", LABELS, Honoured),
    ("source.kustomize.labelIncludeTemplates", "true", LABELS, Honoured),
    ("source.kustomize.forceCommonLabels", "true", LABELS, Passed),
    ("source.kustomize.commonAnnotations", "{a: b}", "", Honoured),
    ("source.kustomize.commonAnnotationsEnvsubst", "true", ANNOTATIONS, Honoured),
    ("source.kustomize.forceCommonAnnotations", "true", ANNOTATIONS, Passed),
    ("source.kustomize.kubeVersion", "1.30.0", "", Honoured),
    ("source.kustomize.apiVersions", "[a/v1]", "", Honoured),
    ("source.kustomize.version", "v4", "", Refused),
    ("syncPolicy.automated.enabled", "false", AUTOMATIC, Honoured),
    ("syncPolicy.automated.prune", "true", AUTOMATIC, Honoured),
    ("syncPolicy.automated.selfHeal", "true", AUTOMATIC, Honoured),
    ("syncPolicy.automated.allowEmpty", "true", AUTOMATIC, Passed),
    ("syncPolicy.syncOptions", "[Prune=confirm]", "", Honoured),
    ("syncPolicy.retry", "{limit: 1, refresh: true, backoff: {duration: 1s, factor: 2, maxDuration: 1m}}", "", Passed),
    ("syncPolicy.managedNamespaceMetadata.labels", "{a: b}", CREATES, Honoured),
    ("syncPolicy.managedNamespaceMetadata.annotations", "{a: b}", CREATES, Honoured),
    ("ignoreDifferences.0.group", "a", RULE, Honoured),
    ("ignoreDifferences.0.kind", "B", RULE, Honoured),
    ("ignoreDifferences.0.name", "a", RULE, Honoured),
    ("ignoreDifferences.0.namespace", "a", RULE, Honoured),
    ("ignoreDifferences.0.jsonPointers", "[/b]", RULE, Honoured),
    ("ignoreDifferences.0.jqPathExpressions", "[.b]", RULE, Honoured),
    ("ignoreDifferences.0.managedFieldsManagers", "[a]", RULE, Honoured),
    ("newer", "1", "", Refused),
    ("source.helm.newer", "false", CHART, Refused),
];

const CHART: &str = "source.chart=web";
const LABELS: &str = "source.kustomize.commonLabels={a: b}";
const ANNOTATIONS: &str = "source.kustomize.commonAnnotations={a: $ARGOCD_APP_NAME}";
const AUTOMATIC: &str = "syncPolicy.automated={}";
const CREATES: &str = "syncPolicy.syncOptions=[CreateNamespace=true]";
const RULE: &str = "ignoreDifferences=[{kind: A, jsonPointers: [/a]}]";

fn set(document: &mut Value, path: &str, value: &str) {
    let mut place = &mut document["spec"];
    for step in path.split('.') {
        place = if step == "0" { &mut place[0] } else { &mut place[step] };
    }
    *place = yaml(value);
}

#[test]
fn every_field_of_an_application_is_honoured_or_refused_by_name_unless_it_changes_no_object() {
    for (path, value, needs, expected) in FIELDS {
        let mut document =
            yaml(&argo(&format!("source: {{repoURL: https://git.example/a, targetRevision: 1.0.0}}, {HERE}")));
        needs.split_once('=').iter().for_each(|(path, value)| set(&mut document, path, value));
        let without = json!(run_among(&[document.clone()]).0);
        set(&mut document, path, value);
        let (with, notes) = run_among(&[document]);
        let names_it = |note: &Note| match note.setting.strip_prefix("spec.") {
            Some(setting) => path.starts_with(setting),
            None => note.message.contains(path),
        };
        assert!(notes.iter().all(names_it), "{path}: {notes:?}");
        let fate = match () {
            () if !notes.is_empty() => Refused,
            () if json!(with) == without => Passed,
            () => Honoured,
        };
        assert_eq!(fate, *expected, "{path}");
    }
}
