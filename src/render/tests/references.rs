//! References that are refused before any program runs.

use super::*;
use crate::api::sync::Helm;

/// Every way to name a file in a kustomization, with `@` for the reference.
const FIELDS: [&str; 26] = [
    "resources: ['@']",
    "Resources: ['@']",
    "reſources: ['@']",
    "bases: ['@']",
    "components: ['@']",
    "crds: ['@']",
    "configurations: ['@']",
    "openapi: {path: '@'}",
    "patches: [{PATH: '@'}]",
    "patchesJson6902: [{path: '@'}]",
    "patchesStrategicMerge: ['@']",
    "replacements: [{path: '@'}]",
    "configMapGenerator: [{files: ['@']}]",
    "configMapGenerator: [{files: ['key=@']}]",
    "configMapGenerator: [{envs: ['@']}]",
    "secretGenerator: [{env: '@'}]",
    "secretGenerator: [{<<: {files: ['@']}}]",
    "generators: ['@']",
    "transformers: ['@']",
    "validators: ['@']",
    r#"transformers: ["{apiVersion: builtin, kind: PatchTransformer, path: '@'}"]"#,
    r#"transformers: ["{apiVersion: builtin, kind: PatchStrategicMergeTransformer, paths: ['@']}"]"#,
    r#"transformers: ["{apiVersion: builtin, kind: ReplacementTransformer, replacements: [{path: '@'}]}"]"#,
    r#"transformers: ["{apiVersion: builtin, kind: ValueAddTransformer, targetFilePath: '@'}"]"#,
    r#"generators: ["{apiVersion: builtin, kind: SecretGenerator, files: ['@']}"]"#,
    r#"generators: ["{apiVersion: builtin, kind: ConfigMapGenerator, envs: ['@']}"]"#,
];

#[test]
fn no_field_of_a_nested_base_may_leave_the_repository() {
    let references = [
        ("/outside", "outside the repository"),
        ("../../outside", "outside the repository"),
        ("file:///outside", "outside the repository"),
        ("git::FILE:///outside", "outside the repository"),
        ("link", "leaves the repository"),
        ("https://git.example/a/b", "fetches nothing remote"),
        ("github.com/a/b", "fetches nothing remote"),
        ("git@git.example:a/b", "fetches nothing remote"),
        ("git://git.example/a/b", "has a scheme that kustomize does not know"),
    ];
    for field in FIELDS {
        for (reference, words) in references {
            let files = Files::of(&[
                ("prod/kustomization.yaml", "resources: [../base]"),
                ("base/Kustomization", &field.replace('@', reference)),
                ("base/link", "-> /outside"),
            ]);
            assert_says(&files.refusal("prod"), words);
        }
    }
}

#[test]
fn a_kustomization_cannot_run_a_program_or_hide_a_path() {
    let cases = [
        ("transformers: [exec.yaml]", "exec.yaml configures a kustomize plugin"),
        ("helmChartInflationGenerator: [{chartName: a}]", "write helmCharts"),
        ("transformers: [patched]", "patched/kustomization.yaml is used as a transformer"),
        ("laterField: /outside", "unknown field \"laterField\""),
        ("resources: [.]", "includes itself"),
        ("resources: [exec.yaml]\nresources: []", "kustomization.yaml:2: a top-level key is repeated"),
        ("resources: [gone.yaml]", "kustomization.yaml refers to gone.yaml, which does not exist"),
        ("resources: ['https://user:marker@git.example/a?token=marker']", "refers to https://git.example/a, and"),
    ];
    for (kustomization, words) in cases {
        let files = Files::of(&[
            ("kustomization.yaml", kustomization),
            ("exec.yaml", "apiVersion: example.com/v1\nkind: Run"),
            ("patched/kustomization.yaml", "patches: []"),
        ]);
        assert_says(&files.refusal(""), words);
    }
}

#[test]
fn helm_charts_and_an_overlay_cannot_leave_the_repository() {
    let refusal = |kustomization: &str, overlay: Value| {
        let files = Files::of(&[
            ("app/kustomization.yaml", kustomization),
            ("app/charts/web/Chart.yaml", "name: web"),
            ("app/link", "-> /outside"),
        ]);
        let options = Options { kustomize: serde_json::from_value(overlay).unwrap(), ..Options::default() };
        files.render("app", &options, &Cache::default()).unwrap_err()
    };
    for (path, words) in [("/outside", "outside the"), ("../../outside", "outside the"), ("link", "leaves the")] {
        for field in [
            "helmCharts: [{name: web, valuesFile: '@'}]",
            "HELMCHARTS: [{name: web, additionalValuesFileſ: ['@']}]",
            "helmCharts: [{name: web}]\nhelmGlobals: {chartHome: '@'}",
        ] {
            assert_says(&refusal(&field.replace('@', path), Value::Null), words);
        }
        let overlay = serde_json::json!({"components": [path], "ignoreMissingComponents": true});
        assert_says(&refusal("resources: []", overlay), words);
    }
    for (entry, words) in [
        ("{name: ../../../outside}", "outside the repository"),
        ("{name: web, valuesFile: 'https://values.example/a'}", "fetches nothing remote"),
        ("{name: db, repo: 'oci://charts.example'}", "fetches nothing remote"),
        ("{name: db}", "names the chart db, which is not in charts/db"),
        ("{name: web, postRenderer: run}", "helmCharts[0] has the unknown field \"postRenderer\""),
        ("{name: web, version: 1.0}", "helmCharts[0].version must be a string"),
        ("{name: web, nameTemplate: '{{ randAlpha 4 }}'}", "set only releaseName"),
        ("{name: web, valuesMerge: both}", "must be override, merge or replace"),
        ("{}", "helmCharts[0].name is missing"),
        ("web", "helmCharts[0] must be a map"),
    ] {
        assert_says(&refusal(&format!("helmCharts: [{entry}]"), Value::Null), words);
    }
}

#[test]
fn kustomizations_that_include_each_other_are_not_read_as_empty() {
    let files =
        Files::of(&[("a/kustomization.yaml", "resources: [../b]"), ("b/kustomization.yaml", "resources: [../a]")]);
    assert_says(&files.refusal(""), "includes itself: a > b > a");
}

fn chart_refusal(files: &[(&str, &str)], options: Options) -> String {
    let files = Files::of(&[&[("web/Chart.yaml", "name: web")], files].concat());
    files.render("web", &Options { charts: Some(Charts::default()), ..options }, &Cache::default()).unwrap_err()
}

#[test]
fn a_chart_cannot_leave_the_repository() {
    let depends = |repository: &str| format!("dependencies: [{{name: db, repository: '{repository}'}}]");
    let cases = [
        ("web/Chart.yaml", depends("file:///outside"), "the dependency db is outside the repository"),
        ("web/requirements.yaml", depends("file://../../outside"), "the dependency db is outside the repository"),
        ("web/Chart.yaml", depends("file://."), "contains itself"),
        ("web/Chart.yaml", depends("oci://charts.example"), "fetches nothing remote"),
        ("web/Chart.yaml", depends("@local"), "is not in charts/"),
        ("web/files/a", "-> /outside".into(), "leaves the repository"),
        ("web/values.schema.json", r#"{"$ref": "file:///outside"}"#.into(), "outside the schema"),
        ("web/values.schema.json", r#"{"$schema": "file:///outside"}"#.into(), "outside the schema"),
        ("web/charts/db/values.schema.json", r#"{"anyOf": [{"$ref": "outside"}]}"#.into(), "outside the schema"),
        ("web/values.schema.json", r#"{"$ref": "https://schemas.example/a"}"#.into(), "fetches nothing remote"),
    ];
    for (path, content, words) in cases {
        assert_says(&chart_refusal(&[(path, &content)], Options::default()), words);
    }
    for file in ["/outside", "../../outside", "https://values.example/a"] {
        let helm = Some(Helm { values_files: vec![file.into()], ..Helm::default() });
        assert_says(&chart_refusal(&[], Options { helm, ..Options::default() }), "is outside the repository");
    }
}

#[test]
fn allowing_remote_bases_does_not_allow_every_host() {
    let unlisted = espalier_lab::Server::http(|_| espalier_lab::Reply::new(500, ""));
    let reach = crate::network::Reach::of_tenant(Some(&["git.example".into()]));
    let options = Options { allow_remote: true, reach, ..Options::default() };
    let chart = format!("dependencies: [{{name: db, repository: '{}'}}]", unlisted.url);
    let kustomization = format!("resources: ['{}/a.yaml']", unlisted.url);
    for file in [("web/Chart.yaml", chart.as_str()), ("web/kustomization.yaml", kustomization.as_str())] {
        assert_says(&chart_refusal(&[file], options.clone()), "127.0.0.1 is not among the hosts");
    }
    assert!(unlisted.requests().is_empty());
}
