//! Applications that are run.

use super::*;
use crate::api::sync::{Sync, SyncSpec};
use crate::compat::translate;
use serde_json::json;

const GIT: &str = "repoURL: https://git.example/shop.git";
const CHART: &str = "repoURL: https://charts.example, chart: web, targetRevision: 1.2.3";

/// The spec for the first document, and its blocking notes. Checks that a spec with none is valid.
#[track_caller]
pub fn run_among(documents: &[Value]) -> (SyncSpec, Vec<Note>) {
    let all: Vec<_> = documents.iter().map(|it| Found::new(it.clone(), None, Some("argocd"))).collect();
    let (spec, mut notes) = match translate(&all[0], &all, &Choices { is_run: true, ..Choices::default() }).unwrap() {
        Ok(converted) => (converted.spec, converted.notes),
        Err(why) => (SyncSpec::default(), vec![all[0].note_on("", &why, true)]),
    };
    notes.retain(|note| note.blocking);
    if notes.is_empty() {
        let sync = Sync { namespace: "argocd".into(), name: "shop".into(), spec: spec.clone() };
        crate::resolve::config::validate(&sync).unwrap();
    }
    (spec, notes)
}

#[track_caller]
fn run(spec: &str) -> Value {
    let (spec, notes) = run_among(&[yaml(&argo(spec))]);
    assert_eq!(notes, []);
    json!(spec)
}

#[track_caller]
fn of_source(source: &str) -> Value {
    run(&format!("source: {{{source}}}, {HERE}"))
}

fn refused(spec: &str) -> String {
    let notes = run_among(&[yaml(&argo(spec))]).1;
    notes.iter().map(|note| note.setting.trim_start_matches("spec.")).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_sync_policy_says_when_to_write_and_whether_to_prune() {
    for (policy, apply, prune) in [
        ("{}", json!("onRequest"), false),
        ("{automated: null}", json!("onRequest"), false),
        ("{automated: {enabled: false, prune: true, selfHeal: true}}", json!("onRequest"), false),
        ("{automated: {}}", json!("onChange"), false),
        ("{automated: {prune: true, allowEmpty: true}, retry: {limit: 3}}", json!("onChange"), true),
        (
            "{automated: {selfHeal: true}, syncOptions: [Replace=true, Force=true, Validate=false, A=b]}",
            Value::Null,
            false,
        ),
    ] {
        let spec = run(&format!("{SOURCE}, {HERE}, syncPolicy: {policy}"));
        assert_eq!(
            [&spec["apply"], &spec["prune"], &spec["recreate"]],
            [&apply, &prune.into(), &Value::Null],
            "{policy}"
        );
    }
}

#[test]
fn a_namespace_is_created_and_labelled_only_where_argo_cd_does() {
    let with = |destination: &str, option: &str| {
        let policy = format!("managedNamespaceMetadata: {{labels: {{a: b}}}}, syncOptions: [{option}]");
        let spec = run(&format!("source: {{{CHART}}}, {destination}, syncPolicy: {{{policy}}}"));
        json!([spec["defaultNamespace"], spec["createNamespace"], spec["namespaceMetadata"]])
    };
    assert_eq!(with(HERE, "CreateNamespace=true"), yaml("[web, true, {labels: {a: b}}]"));
    assert_eq!(with(HERE, ""), yaml("[web, null, null]"));
    assert_eq!(with("destination: {name: in-cluster}", "CreateNamespace=true"), yaml("[default, null, null]"));
}

#[test]
fn several_sources_keep_their_order_and_lend_their_files() {
    let spec = run(&format!(
        "{HERE}, sources: [{{{GIT}, ref: chart}}, {{{GIT}, path: base, ref: own}}, {{{GIT}}},
          {{{CHART}, helm: {{valueFiles: [$chart/a.yaml, $own/b.yaml, c.yaml]}}}}]"
    ));
    let git = "repo: https://git.example/shop.git, readAs: argocd";
    assert_eq!(spec["source"], yaml(&format!("{{{git}, path: base}}")));
    let others = format!(
        "[{{source: {{readAs: argocd}}, helm: {{chart: {{repo: https://charts.example, name: web, version: 1.2.3}},
           valuesFiles: [$chart-ref/a.yaml, $own/b.yaml, $chart/c.yaml]}}}},
          {{name: chart-ref, source: {{{git}}}, filesOnly: true}}, {{name: own, source: {{{git}}}, filesOnly: true}}]"
    );
    assert_eq!(spec["otherSources"], yaml(&others));
}

#[test]
fn variables_are_filled_in_where_argo_cd_does_and_the_revision_is_left_to_the_render() {
    for (written, expected) in [
        ("$ARGOCD_APP_NAME.${ARGOCD_APP_NAMESPACE}-$ARGOCD_APP_PROJECT_NAME", "shop.web-default"),
        ("$ARGOCD_APP_SOURCE_PATH@$ARGOCD_APP_SOURCE_TARGET_REVISION", "apps/web@main"),
        ("v$ARGOCD_APP_REVISION_SHORT", "v${ARGOCD_APP_REVISION_SHORT}"),
        ("$$a $HOME $12 $é ${b $", "$a  2 $é b $"),
        ("a,b\\,c", "a\\,b\\,c"),
        ("{a,b}", "{a,b}"),
    ] {
        let helm = format!("helm: {{parameters: [{{name: a, value: '{written}'}}]}}");
        let spec = of_source(&format!("{GIT}, path: apps/web, targetRevision: main, {helm}"));
        assert_eq!(spec["helm"]["parameters"][0]["value"], expected);
    }
    let spec = of_source(&format!("{GIT}, path: apps/web, helm: {{valueFiles: [/env/$ARGOCD_APP_NAME.yaml, $$a]}}"));
    assert_eq!(spec["helm"]["valuesFiles"], yaml("[../../env/shop.yaml, ./$a]"));
    for (switch, expected) in [(true, "shop"), (false, "$ARGOCD_APP_NAME")] {
        let options = format!("commonAnnotations: {{a: $ARGOCD_APP_NAME}}, commonAnnotationsEnvsubst: {switch}");
        assert_eq!(
            of_source(&format!("{GIT}, kustomize: {{{options}}}"))["kustomize"]["commonAnnotations"]["a"],
            expected
        );
    }
}

#[test]
fn a_jq_expression_is_read_if_it_is_a_path_or_selects_items_by_a_text() {
    let rule = |jq: &str| format!("{SOURCE}, {HERE}, ignoreDifferences: [{{kind: A, jqPathExpressions: ['{jq}']}}]");
    for (jq, pointers) in [
        (".webhooks[]?.clientConfig.caBundle", "/webhooks/*/clientConfig/caBundle"),
        (r#".spec.initContainers[] | select(.name == "injected")"#, "/spec/initContainers/[name=injected]"),
        (r#".webhooks[]? | select(.name == "x").clientConfig.caBundle"#, "/webhooks/[name=x]/clientConfig/caBundle"),
        (r#".a[]|select( .b.c=="d/e" ) | .f[] | select(.g == "h")"#, "/a/[b.c=d~1e]/f/[g=h]"),
        (".spec.rules[0].[] | .a_1", "/spec/rules/0/*/a_1"),
        (r#".metadata.labels["a.b/c~"], .data."tls.crt""#, "/metadata/labels/a.b~1c~0, /data/tls.crt"),
    ] {
        let rules = run_among(&[yaml(&argo(&rule(jq)))]).0.ignore_fields;
        assert_eq!((rules[0].paths.join(", "), rules[0].only_drift), (pointers.into(), true));
    }
    for jq in [
        ".a[] | select(.b == 1)",
        r#".a[] | select(.b != "c")"#,
        r#".a[] | select(.b == "c" or .b == "d")"#,
        r#".a[] | select(.b | length == "c")"#,
        r#".a | select(.b == "c")"#,
        r#".a, .b[] | select(.c == "d")"#,
        r#".a[] | select(.b == "c") | select(.d == "e")"#,
        ".",
        "..",
        "",
        ".a-b",
        ".a[-1]",
        ".a[1:]",
        "[.a]",
        ".a, .b | .c",
        ".a |",
        "é",
        ".[\"*\"]",
    ] {
        assert_eq!(refused(&rule(jq)), "ignoreDifferences.0.jqPathExpressions.0", "{jq}");
    }
}

#[test]
fn a_rule_that_fits_nothing_in_argo_cd_ignores_nothing() {
    for rule in ["jsonPointers: [/a]", "kind: A, name: '*', jsonPointers: [/a]", "kind: A, jsonPointers: [/a/*/b, .a]"]
    {
        assert_eq!(run(&format!("{SOURCE}, {HERE}, ignoreDifferences: [{{{rule}}}]"))["ignoreFields"], Value::Null);
    }
}

#[test]
fn empty_settings_mean_nothing_and_a_login_stays_in_its_address() {
    let empty = "helm: {valueFiles: [], values: ''}, kustomize: {}, directory: {recurse: false, jsonnet: {}}";
    let spec = of_source(&format!("repoURL: 'https://me:word@git.example/a', path: '', {empty}"));
    assert_eq!(spec["source"], yaml("{repo: 'https://me:word@git.example/a', readAs: argocd}"));
    assert_eq!([&spec["helm"], &spec["kustomize"]], [&Value::Null; 2]);
}

#[test]
fn what_argo_cd_refuses_or_only_it_can_do_is_refused_by_field() {
    let source = |rest: &str| format!("source: {{{rest}}}, {HERE}");
    for (spec, field) in [
        (source(&format!("{GIT}, helm: {{skipCrds: true}}, directory: {{recurse: true}}")), "source.directory"),
        (source(&format!("{CHART}, kustomize: {{namePrefix: a}}")), "source.kustomize"),
        (source(&format!("{GIT}, helm: {{valueFiles: ['https://a.example/b']}}")), "source.helm.valueFiles.0"),
        (source(&format!("{GIT}, helm: {{version: v2}}")), "source.helm.version"),
        (
            source(&format!("{GIT}, kustomize: {{commonAnnotations: {{a: '${{ARGOCD_APP_REVISION}}'}}}}")),
            "source.kustomize.commonAnnotations",
        ),
        (format!("{SOURCE}, destination: {{name: a, server: b}}"), "destination"),
        (format!("{SOURCE}, {HERE}, ignoreDifferences: [{{kind: 'A*', jsonPointers: [/a]}}]"), "ignoreDifferences.0"),
        (
            format!("{SOURCE}, {HERE}, syncPolicy: {{syncOptions: [PrunePropagationPolicy=orphan]}}"),
            "syncPolicy.syncOptions.0",
        ),
        (format!("{HERE}, sources: [{{{CHART}, ref: a}}]"), "sources.0.ref"),
    ] {
        assert_eq!(refused(&spec), field);
    }
}
