//! What a diff fetches and renders.

use super::*;
use std::os::unix::fs::PermissionsExt as _;

/// Serves versions 1.0.0 and 1.1.0 of the chart `small`, whose templates also print the list `objects`.
fn chart_server(w: &World) -> Server {
    for (name, content) in CHART {
        w.write(name, content);
    }
    w.write("chart/templates/more.yaml", "{{ range .Values.objects }}\n---\n{{ toYaml . }}\n{{ end }}\n");
    w.write(
        "chart/templates/version.yaml",
        config_map("{{ .Release.Name }}-version", "v{{ .Chart.Version }}").to_string(),
    );
    for version in ["1.0.0", "1.1.0"] {
        w.tool("helm", &["package", "chart", "--version", version, "-d", "www"]).run().ok();
    }
    w.tool("helm", &["repo", "index", "www"]).run().ok();
    let folder = w.home.join("www");
    Server::http(move |request| {
        std::fs::read(folder.join(&request.path[1..])).map_or(Reply::new(404, ""), |it| Reply::new(200, it))
    })
}

/// Puts a counter before helm and kustomize. The result gives their runs since it was last called.
fn count_runs(w: &World) -> impl Fn() -> [usize; 2] {
    let (log, path) = (w.write("runs", ""), tools::search_path());
    for name in ["helm", "kustomize"] {
        let real = std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file()).unwrap();
        let script = format!("#!/bin/sh\necho {name} \"$1\" >>'{log}'\nexec '{}' \"$@\"\n", real.display());
        std::fs::set_permissions(w.write(&format!("bin/{name}"), script), std::fs::Permissions::from_mode(0o755))
            .unwrap();
    }
    w.set_env("PATH", [w.home.join("bin").into_os_string(), path].join(":".as_ref()));
    move || {
        let runs = std::fs::read_to_string(&log).unwrap();
        std::fs::write(&log, "").unwrap();
        ["helm template", "kustomize build"].map(|run| runs.matches(run).count())
    }
}

fn from_server(w: &World, server: &Server, name: &str, version: &str, values: Value) -> Value {
    let source = json!({"repoURL": server.url, "chart": "small", "path": null, "targetRevision": version, "helm": {"valuesObject": values}});
    application(w, name, json!({"source": source}))
}

#[test]
fn only_a_chart_that_has_changed_is_fetched_and_nothing_is_rendered_twice() {
    let w = checkout();
    let server = chart_server(&w);
    let runs = count_runs(&w);
    let apps = |version, value: &str| {
        let ranged = from_server(&w, &server, "ranged", "1.x", json!({"value": value}));
        [from_server(&w, &server, "exact", version, json!({})), ranged, release(&w, "local", json!({}))]
    };
    w.repo
        .write_all(CHART)
        .write("cluster/apps.yaml", apps("1.0.0", "small"))
        .write("cluster/built.yaml", plain(&w, "built"));
    w.repo
        .write("built/kustomization.yaml", "resources: [a.yaml]\n")
        .write("built/a.yaml", config_map("a", "1"))
        .commit();
    w.repo.write("README.md", "Words.\n");
    propose(&w).ok();
    assert_eq!((runs(), server.requests().len()), ([1, 1], 0));

    w.repo.write("cluster/apps.yaml", apps("1.1.0", "small"));
    assert_eq!(changes(&propose(&w).exits(1)), ["update exact-version"]);
    assert_eq!(runs(), [3, 1]);
    let asked = server.requests().len();
    w.repo.write("cluster/apps.yaml", apps("1.1.0", "large"));
    assert_eq!(changes(&propose(&w).exits(1)), ["update ranged-note"]);
    assert_eq!(server.requests()[asked..].iter().filter(|it| it.path == "/index.yaml").count(), 1);
}

#[test]
fn a_chart_is_rendered_when_its_values_file_in_another_source_changes() {
    let w = checkout();
    let server = chart_server(&w);
    let sources = json!([
        {"repoURL": server.url, "chart": "small", "targetRevision": "1.0.0", "helm": {"valueFiles": ["$own/values/web.yaml"]}},
        {"repoURL": ORIGIN, "targetRevision": "main", "ref": "own"},
    ]);
    w.repo.write("cluster/web.yaml", application(&w, "web", json!({"source": null, "sources": sources})));
    w.repo.write("values/web.yaml", "value: small\n").commit();
    w.repo.write("values/other.yaml", "value: other\n");
    propose(&w).ok();
    assert_eq!(server.requests().len(), 0);
    w.repo.write("values/web.yaml", "value: large\n");
    assert_eq!(changes(&propose(&w).exits(1)), ["update web-note"]);
}

#[test]
fn an_unchanged_chart_is_rendered_if_it_may_declare_children_or_uses_a_namespace_that_goes() {
    let w = checkout();
    let server = chart_server(&w);
    let inner = application(&w, "inner", json!({"source": {"repoURL": ORIGIN}}));
    let tenant = from_server(&w, &server, "tenant", "1.0.0", json!({}))
        .with(json!({"spec": {"destination": {"namespace": "team"}}}));
    w.repo.write("cluster/all.yaml", [from_server(&w, &server, "apps", "1.0.0", json!({"objects": [inner]})), tenant]);
    w.repo.write("cluster/team.yaml", namespace("team")).write("cluster/rest.yaml", config_maps("rest", 0..2));
    w.repo.write("inner/a.yaml", config_map("inner", "1")).commit();
    w.repo.write("inner/a.yaml", config_map("inner", "2"));
    assert_eq!(changes(&propose(&w).exits(1)), ["update inner"]);
    w.repo.remove("cluster/team.yaml");
    assert_eq!(changes(&propose(&w).ok()), ["keep team"]);
}

#[test]
fn a_sync_of_only_a_chart_shows_its_bump_and_has_no_revision_of_the_checkout() {
    let w = checkout();
    let server = chart_server(&w);
    let at = |version: &str| {
        [w.document(
            "db",
            json!({"source": null, "helm": {"chart": {"repo": server.url, "name": "small", "version": version}}}),
        )]
    };
    w.repo.write("espalier.yaml", at("1.0.0")).commit();
    w.repo.write("espalier.yaml", at("1.1.0"));
    assert_eq!(changes(&propose_config(&w, "espalier.yaml", &[]).exits(1)), ["update db-version"]);
    against(&w, "HEAD~1", &["--config", &w.config(at("1.0.0"))]).ok();
}

#[test]
fn a_change_beside_a_generated_value_is_shown_and_the_generated_part_alone_is_none() {
    let w = checkout();
    let objects = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: file}
data:
  app.ini: |
    key = {{ randAlphaNum 16 }}
    level = {{ .Values.level }}
---
apiVersion: v1
kind: Secret
metadata: {name: url}
stringData: {url: "db://app:{{ randAlphaNum 16 }}@{{ .Values.host }}/shop"}
---
apiVersion: v1
kind: Secret
metadata: {name: encoded}
data: {file: {{ printf "key: %s\nuser: %s\n" (randAlphaNum 16) .Values.user | b64enc }}, word: {{ randBytes 16 }}}
"#;
    let mut values = json!({"level": "info", "host": "marker-a", "user": "marker-b"});
    let write = |values: &Value| _ = w.repo.write("cluster/db.yaml", release(&w, "db", json!({"values": values})));
    write(&values);
    w.repo.write_all(CHART).write("chart/templates/generated.yaml", objects).commit();
    for (key, changed) in [("value", "db-note"), ("host", "url"), ("user", "encoded"), ("level", "file")] {
        values[key] = if key == "level" { "debug" } else { "marker-c" }.into();
        write(&values);
        let run = propose(&w).exits(1).never_says("marker-a").never_says("marker-b");
        assert_eq!(changes(&run), [format!("update {changed}")]);
    }
    again(&w, "text").exits(1).says("     key = *** (generated)\n-    level = info\n+    level = debug\n");
    w.repo.write("chart/templates/generated.yaml", format!("# Words.{objects}"));
    assert_eq!(changes(&propose(&w).ok()), [""; 0]);
}
