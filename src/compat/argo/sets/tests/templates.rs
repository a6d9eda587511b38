//! From rows to Applications.

use super::*;

#[test]
fn an_application_is_its_template_with_every_string_and_key_filled_in() {
    let template = "template: {metadata: {namespace: other, labels: {'{{ name }}': '{{unknown}} {{}} {{name}}'}},
        spec: {source: {helm: {valuesObject: {list: ['{{name}}', 1], gone: null, open: '{{'}}}}}";
    let expected = "{apiVersion: argoproj.io/v1alpha1, kind: Application,
        metadata: {name: b, namespace: argocd, labels: {b: '{{unknown}} {{}} b'},
          finalizers: [resources-finalizer.argocd.argoproj.io]},
        spec: {project: default, source: {helm: {valuesObject: {list: [b, 1], open: '{{'}}}}}";
    assert_eq!(applications(template)[1], parse(expected));
}

#[test]
fn the_finalizer_is_added_unless_resources_are_preserved_or_there_is_another() {
    assert!(applications("syncPolicy: {preserveResourcesOnDeletion: true}")[0]["metadata"]["finalizers"].is_null());
    assert_eq!(applications("template: {metadata: {finalizers: [x]}}")[0]["metadata"]["finalizers"], json!(["x"]));
}

#[test]
fn applications_are_kept_if_the_set_may_not_delete_them() {
    let keeps = |policy: &str| {
        World::default()
            .generate(spec(&format!("syncPolicy: {{applicationsSync: {policy}}}")))
            .unwrap()
            .keeps_applications
    };
    assert!(keeps("create-update") && !keeps("sync") && !keeps("null"));
    assert_refused("syncPolicy: {applicationsSync: create-only}", "applicationsSync must be sync or create-update");
    assert_refused("syncPolicy: {applicationsSync: create-delete}", "applicationsSync");
}

#[test]
fn a_generators_template_wins_where_it_is_not_empty() {
    let all = applications(
        "generators: [{list: {elements: [{name: a}], template: {metadata: {},
            spec: {project: '', source: {path: own, helm: {valuesObject: {a: 1}}}}}}}, {list: {elements: [{name: b}]}}],
        template: {spec: {source: {repoURL: r, path: base, helm: {valuesObject: {b: 2}}}}}",
    );
    assert_eq!(
        all[0]["spec"],
        parse("{project: default, source: {repoURL: r, path: own, helm: {valuesObject: {a: 1}}}}")
    );
    assert_eq!(all[1]["spec"]["source"]["path"], "base");
}

#[test]
fn a_patch_merges_maps_replaces_lists_and_leaves_the_project() {
    let mut set = spec(
        "goTemplate: true, template: {metadata: {name: '{{.name}}'}, spec: {info: [1], syncPolicy: {automated: {}, retry: {}}}}",
    );
    set["templatePatch"] = "{{ if eq .name \"a\" }}metadata: {finalizers: [x], labels: {app: {{ .name }}}}
spec: {project: admin, info: [2], syncPolicy: {retry: null}}{{ end }}"
        .into();
    let all = World::default().generate(set).unwrap().applications;
    assert_eq!(all[0]["spec"], parse("{project: default, info: [2], syncPolicy: {automated: {}}}"));
    assert_eq!(all[0]["metadata"]["finalizers"], json!(["x", "resources-finalizer.argocd.argoproj.io"]));
    assert_eq!((&all[0]["metadata"]["labels"]["app"], &all[1]["spec"]["info"]), (&json!("a"), &json!([1])));
    assert_refused("templatePatch: 'spec: {$patch: replace}'", "has the directive $patch");
    assert_refused("templatePatch: 'metadata: {labels: {a: 1}}'", "templatePatch.metadata.labels.a must be a string");
    assert_refused("templatePatch: 'a: ['", "spec.templatePatch:");
}

#[test]
fn a_name_must_be_valid_and_unique() {
    for (name, words) in [
        ("same", "gives the name same twice"),
        ("", "number 1: it is empty"),
        ("{{.name}}", "needs goTemplate: true"),
        ("{{nome}}", "a parameter that the generator lacks"),
        ("A_{{name}}", "lower-case letters"),
        ("{{name}}{{", "spec.template: a {{ is not closed"),
    ] {
        assert_refused(&format!("template: {{metadata: {{name: '{name}'}}}}"), words);
    }
    let strict = "goTemplate: true, goTemplateOptions: [missingkey=error], template: {metadata: {name: '{{.nome}}'}}";
    assert_refused(strict, "spec.template: the Go template fails at {{.nome}}: there is no parameter nome");
}

#[test]
fn a_rolling_sync_numbers_its_steps_and_syncs_only_their_applications() {
    let rollout = |steps: &str| {
        let all = applications(&format!(
            "generators: [{{list: {{elements: [{{name: a}}, {{name: b}}, {{name: c}}, {{name: d}}]}}}}],
            template: {{metadata: {{labels: {{app: '{{{{name}}}}'}}}}, spec: {{syncPolicy: {{automated: {{prune: true}}}}}}}},
            strategy: {{type: RollingSync, rollingSync: {{steps: [{steps}]}}}}"
        ));
        let shown = all.iter().map(|it| {
            let is_automated = it["spec"]["syncPolicy"]["automated"] == json!({"prune": true, "selfHeal": true});
            format!("{}{}", context::text(&it["metadata"]["annotations"][STEP]), if is_automated { "" } else { "m" })
        });
        shown.collect::<Vec<_>>().join(" ")
    };
    let only = |name: &str| format!("matchExpressions: [{{key: app, operator: In, values: [{name}]}}]");
    assert_eq!(rollout(&format!("{{{}}}, {{{}}}", only("c"), only("a, c, d"))), "2 m 1 2");
    assert_eq!(rollout(&format!("{{{}, maxUpdate: 0}}, {{maxUpdate: 2}}", only("a"))), "1m 2 2 3");
    assert_eq!(rollout("{maxUpdate: 10%}"), "1 2 3 4");
    assert_refused("strategy: {type: RollingSync, rollingSync: {steps: [{maxUpdate: x}]}}", "steps.0.maxUpdate");
}

#[test]
fn two_hundred_applications_take_a_few_runs_of_helm() {
    let files: Vec<_> = (0..100).map(|number| format!("apps/app{number}/a.yaml")).collect();
    let world = World::of(&files.iter().map(|file| (file.as_str(), "")).collect::<Vec<_>>());
    let set = spec(
        "goTemplate: true, goTemplateOptions: [missingkey=error], templatePatch: 'spec: {info: [{{ .values.v }}]}',
        generators: [{matrix: {generators: [
          {git: {repoURL: repo, directories: [{path: 'apps/*'}], values: {v: '{{ .path.basename | upper }}'}}},
          {list: {elements: [{name: 'a-{{ .path.basename }}'}, {name: 'b-{{ .path.basename }}'}]}}]}}],
        template: {metadata: {name: '{{ .name }}'}}",
    );
    let all = world.generate(set).unwrap().applications;
    assert_eq!((all.len(), world.helm_runs.get()), (200, 4));
    assert_eq!((&all[199]["metadata"]["name"], &all[199]["spec"]["info"]), (&json!("b-app99"), &json!(["APP99"])));
}
