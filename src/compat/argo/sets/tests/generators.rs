//! The parameters that each generator gives, in both dialects.

use super::*;

fn repository() -> World {
    World::of(&[
        ("apps/Cart_1/config.json", r#"{"size": 1000000, "cluster": {"name": "a", "ports": [80, 0.5]}, "on": true}"#),
        ("apps/till/deep/config.json", "[{\"n\": \"x\"}, {\"n\": \"y\"}]"),
        ("apps/draft/config.json", ""),
        ("apps/.hidden/a", ""),
        ("apps/link", "-> till"),
        ("envs/prod.yaml", "env: prod\nfolder: till\n---\nenv: unread"),
        ("envs/test.yaml", "-> prod.yaml"),
        ("bad/outside.yaml", "-> ../../etc/passwd"),
        ("bad/text.yaml", "hunter2"),
        ("bad/syntax.yaml", "a: [hunter2"),
        ("top.yaml", "{}"),
    ])
}

fn clusters() -> World {
    World::default()
        .with_cluster(
            "argocd",
            "prod",
            "stringData: {name: Prod_1, server: 'https://prod', project: shop, config: key}",
        )
        .with_cluster("argocd", "test", "data: {name: dGVzdA==, server: aHR0cHM6Ly90ZXN0}")
        .with_cluster("tenant", "prod", "stringData: {name: theirs, server: 'https://theirs'}")
}

#[test]
fn a_list_gives_its_elements_and_then_those_of_its_yaml() {
    let list = "list: {elements: [{a: b, values: {c: d}}], elementsYaml: '- {a: [1]}'}";
    assert_eq!(World::default().rows(false, list), Ok(parse("[{a: b, values.c: d}, {a: [1]}]")));
    assert_eq!(World::default().rows(true, list), Ok(parse("[{a: b, values: {c: d}}, {a: [1]}]")));
    assert_refused("generators: [{list: {elements: [{size: 1}]}}]", "list.elements.0.size must be a string");
    assert_refused("generators: [{list: {elementsYaml: 'a: b'}}]", "elementsYaml must give a list of maps");
}

#[test]
fn clusters_are_the_secrets_of_the_sets_namespace_and_its_own_unless_there_is_a_selector() {
    let world = clusters();
    assert_eq!(world.column(false, "clusters: {}", "/name"), "Prod_1 test in-cluster");
    let others = "clusters: {selector: {matchExpressions: [{key: env, operator: NotIn, values: [prod]}]}}";
    assert_eq!(world.column(false, others, "/server"), "https://test");
    let world =
        world.with_cluster("argocd", "own", "stringData: {name: here, server: 'https://kubernetes.default.svc'}");
    assert_eq!(world.column(true, "clusters: {}", "/name"), "Prod_1 here test");
    assert_eq!(world.column(true, "clusters: {flatList: true}", "/clusters/2/name"), "test");
}

#[test]
fn a_cluster_gives_its_names_labels_and_values_but_no_credentials() {
    let entry =
        |value: &str| format!("clusters: {{selector: {{matchLabels: {{env: prod}}}}, values: {{v: '{value}'}}}}");
    let names = "name: Prod_1, nameNormalized: prod-1, server: 'https://prod', project: shop";
    let flat = "metadata.labels.env: prod, metadata.labels.argocd.argoproj.io/secret-type: cluster,
        metadata.annotations.region: eu, values.v: 'eu{{values.v}}'";
    let rows = clusters().rows(false, &entry("{{metadata.annotations.region}}{{values.v}}"));
    assert_eq!(rows, Ok(parse(&format!("[{{{names}, {flat}}}]"))));
    let nested = "values: {v: prod},
        metadata: {labels: {env: prod, argocd.argoproj.io/secret-type: cluster}, annotations: {region: eu}}";
    assert_eq!(
        clusters().rows(true, &entry("{{.metadata.labels.env}}")),
        Ok(parse(&format!("[{{{names}, {nested}}}]")))
    );
}

#[test]
fn folders_match_name_by_name_and_an_exclusion_always_wins() {
    let git =
        |list: &str| repository().column(false, &format!("git: {{repoURL: repo, directories: [{list}]}}"), "/path");
    assert_eq!(git("{path: apps/draft, exclude: true}, {path: 'apps/*'}, {path: apps/till}"), "apps/Cart_1 apps/till");
    assert_eq!(git("{path: '*/*/*'}"), "apps/till/deep");
    assert_eq!(git("{path: 'apps/**'}, {path: '*/[a-z]*', exclude: true}"), "apps/Cart_1");
    assert_eq!(git("{path: 'none/*'}"), "");
}

#[test]
fn a_folder_gives_its_path_in_each_dialect() {
    let entry = "git: {repoURL: repo, revision: main, pathParamPrefix: p, directories: [{path: 'apps/C*'}]}";
    let flat = "[{p.path: apps/Cart_1, p.path.basename: Cart_1, p.path.basenameNormalized: cart-1,
        'p.path[0]': apps, 'p.path[1]': Cart_1}]";
    assert_eq!(repository().rows(false, entry), Ok(parse(flat)));
    let nested =
        "[{p: {path: {path: apps/Cart_1, basename: Cart_1, basenameNormalized: cart-1, segments: [apps, Cart_1]}}}]";
    assert_eq!(repository().rows(true, entry), Ok(parse(nested)));
}

#[test]
fn files_match_as_git_matches_them() {
    let git = |list: &str, name| repository().column(false, &format!("git: {{repoURL: repo, files: [{list}]}}"), name);
    assert_eq!(git("{path: 'apps/*/config.json'}", "/path.basename"), "Cart_1 draft deep deep");
    assert_eq!(git("{path: '**/config.json'}, {path: 'apps/[!t]*', exclude: true}", "/n"), "x y");
    assert_eq!(git("{path: ./envs}", "/env"), "prod prod");
    assert_eq!(git("{path: top.yaml}", "/path"), ".");
    assert_eq!(git("{path: env}", "/path"), "");
}

#[test]
fn a_file_gives_its_content_and_its_path() {
    let entry = "git: {repoURL: repo, files: [{path: apps/Cart_1/config.json}], values: {v: '{{cluster.name}}'}}";
    let flat =
        "[{size: '1e+06', cluster.name: a, cluster.ports.0: '80', cluster.ports.1: '0.5', 'on': 'true', values.v: a,
        path: apps/Cart_1, path.basename: Cart_1, path.basenameNormalized: cart-1, 'path[0]': apps, 'path[1]': Cart_1,
        path.filename: config.json, path.filenameNormalized: config.json}]";
    assert_eq!(repository().rows(false, entry), Ok(parse(flat)));
    let nested = "[{size: 1000000, cluster: {name: a, ports: [80, 0.5]}, 'on': true, values: {v: a},
        path: {path: apps/Cart_1, basename: Cart_1, basenameNormalized: cart-1, segments: [apps, Cart_1],
          filename: config.json, filenameNormalized: config.json}}]";
    assert_eq!(repository().rows(true, &entry.replace("{{", "{{.")), Ok(parse(nested)));
}

#[test]
fn what_cannot_be_read_is_an_error_that_does_not_quote_it() {
    for (url, path, words) in [
        ("gone", "a", "it.git: cannot fetch"),
        ("repo", "bad/outside.yaml", "leaves the repository"),
        ("repo", "bad/text.yaml", "bad/text.yaml holds no map"),
        ("repo", "bad/syntax.yaml", "bad/syntax.yaml:"),
        ("repo", "apps/link", "apps/link holds no map"),
        ("repo", "../a", "is not a pattern"),
        ("repo", "[a", "is not a pattern"),
    ] {
        let error =
            repository().rows(false, &format!("git: {{repoURL: {url}, files: [{{path: '{path}'}}]}}")).unwrap_err();
        assert!(error.contains(words) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_matrix_fills_in_its_second_generator_with_each_row_of_the_first() {
    let entry = "matrix: {generators: [{git: {repoURL: repo, files: [{path: envs/prod.yaml}]}},
        {git: {repoURL: repo, pathParamPrefix: app, directories: [{path: 'apps/{{folder}}/*'}], values: {v: '{{env}}'}}}]}";
    assert_eq!(repository().column(false, entry, "/app.path"), "apps/till/deep");
    assert_eq!(repository().column(false, entry, "/values.v"), "prod");
    let clash = entry.replace("pathParamPrefix: app,", "");
    assert!(repository().rows(false, &clash).unwrap_err().contains("it.matrix gets two values for path"));
    let clash = clash.replace("{{", "{{.");
    assert_eq!(repository().column(true, &clash, "/path/path"), "envs");
    assert_eq!(repository().column(true, &clash, "/values/v"), "prod");
}

#[test]
fn a_matrix_takes_a_list_from_a_parameter_and_values_from_either_side() {
    let first = "{list: {elements: [{env: prod, name: outer, apps: [{app: a}, {app: b}]}]}}";
    let matrix = |second: &str| format!("matrix: {{generators: [{first}, {second}]}}");
    assert_eq!(clusters().column(true, &matrix("{list: {elementsYaml: '{{ .apps | toJson }}'}}"), "/app"), "a b");
    let second = "{clusters: {selector: {matchLabels: {env: '{{.env}}'}}, values: {a: '{{.name}}', b: '{{.server}}'}}}";
    assert_eq!(clusters().rows(true, &matrix(second)).unwrap()[0]["values"], parse("{a: outer, b: 'https://prod'}"));
}

#[test]
fn a_parameter_is_never_run_as_a_template() {
    for (is_go, dot) in [(false, ""), (true, ".")] {
        let entry = "matrix: {generators: [{list: {elements: [{code: '{{@b}}'}]}},
            {matrix: {generators: [{list: {elements: [{b: x}]}}, {list: {elements: [{copy: '{{@code}}'}]}}]}}]}";
        assert_eq!(World::default().column(is_go, &entry.replace('@', dot), "/copy"), format!("{{{{{dot}b}}}}"));
    }
    let nested = "matrix: {generators: [{list: {elements: [{a: w}]}},
        {matrix: {generators: [{list: {elements: [{b: x}]}}, {list: {elements: [{c: '{{.a}}{{`{{.b}}`}}'}]}}]}}]}";
    assert_eq!(World::default().column(true, nested, "/c"), "wx");
}

#[test]
fn a_merge_overrides_the_rows_of_its_first_generator_and_adds_none() {
    let entry = "merge: {mergeKeys: [name], generators: [{clusters: {values: {a: base, b: base}}},
        {list: {elements: [{name: test, values: {a: first}}, {name: other}, {name: Prod_1, values: {a: first}}]}},
        {list: {elements: [{name: test, values: {a: last}}]}}]}";
    for (is_go, values) in [(false, "/values."), (true, "/values/")] {
        assert_eq!(clusters().column(is_go, entry, &format!("{values}a")), "first last base");
        assert_eq!(clusters().column(is_go, entry, &format!("{values}b")), "base base base");
    }
    let error = clusters().rows(false, &entry.replace("other", "test")).unwrap_err();
    assert!(error.contains("it.merge.generators.1 gives the same values for mergeKeys twice"), "{error}");
    assert!(clusters().rows(true, &entry.replace("[name]", "[values.a]")).unwrap_err().contains("cannot be nested"));
}

#[test]
fn a_selector_filters_by_flat_names_at_any_level() {
    let inner = "{list: {elements: [{a: {b: 1}, name: one}, {a: {b: 2}, name: two}, {name: none}]},
        selector: {matchExpressions: [{key: a.b, operator: Exists}]}}";
    let entry =
        format!("matrix: {{generators: [{{clusters: {{}}}}, {inner}]}}\nselector: {{matchLabels: {{a.b: '2'}}}}");
    assert_eq!(World::default().column(true, inner, "/name"), "one two");
    assert_eq!(World::default().rows(true, &entry).unwrap().as_array().map(Vec::len), Some(1));
    assert_refused("generators: [{clusters: {selector: {matchExpressions: [{key: a, operator: In}]}}}]", "with values");
}

#[test]
fn a_matrix_that_explodes_is_refused() {
    let list =
        |key: &str| json!({"list": {"elements": (0..90).map(|n| json!({key: n.to_string()})).collect::<Vec<_>>()}});
    let matrix = |a: Value, b: Value| json!({"matrix": {"generators": [a, b]}});
    let mut set = spec("");
    set["generators"] = json!([matrix(list("a"), matrix(list("b"), list("c")))]);
    assert_eq!(World::default().generate(set.clone()).err().unwrap().code, Code::Limit);
    set["generators"] = json!([matrix(list("a"), list("b")), matrix(list("c"), list("d"))]);
    assert!(World::default().generate(set.clone()).err().unwrap().message.contains("limit of 10000 Applications"));
    set["generators"] = json!([{"list": {"elements": [{"name": "x".repeat(1 << 20)}]}}]);
    set["template"]["metadata"]["name"] = "{{name}}".repeat(1000).into();
    assert!(World::default().generate(set).err().unwrap().message.contains("limit of 128 MiB"));
}
