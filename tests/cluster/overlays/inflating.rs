//! A kustomization's `helmCharts`, beside `kustomize build --enable-helm`.

use super::*;
use std::fs;

const SEEN: &str = r#"apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-seen}
data:
  namespace: {{ .Release.Namespace }}
  values: {{ toJson .Values | quote }}
  old: {{ eq .Capabilities.KubeVersion.Minor "21" | quote }}
  widgets: {{ .Capabilities.APIVersions.Has "example.com/v1" | quote }}
"#;

fn write_full_chart(repo: &Repo, at: &str) {
    write_chart(repo, at);
    let hook = |name: &str, when: &str| {
        config_map(&format!("{{{{ .Release.Name }}}}-{name}"), "1").annotated("helm.sh/hook", when)
    };
    repo.remove(&format!("{at}templates/app.yaml")).write(&format!("{at}templates/seen.yaml"), SEEN);
    repo.write(&format!("{at}templates/hooks.yaml"), [hook("step", "pre-install"), hook("test", "test")]);
    repo.write(&format!("{at}crds/widget.yaml"), widget_crd("inflated.example", &["v1"]));
    repo.write(&format!("{at}values.yaml"), "a: 1\nb: {c: 1, d: null}\nlist: [{name: x}]\n");
    repo.write(&format!("{at}values-ha.yaml"), "a: ha\n");
}

#[track_caller]
fn assert_like_kustomize(w: &World, path: &str) {
    let ours = items(rendering(w, json!({"source": {"path": path}, "defaultNamespace": "default"})).run());
    let built =
        w.tool("kustomize", &["build", "--enable-helm", &format!("repo/{path}")]).env("KUBECONFIG", "none").run();
    assert!(!ours.is_empty());
    assert_eq!(ours, by_kubectl(w, &built.ok().out));
    // kustomize unpacks what it downloads beside the kustomization.
    w.repo.git(&["clean", "-dfq"]);
}

#[test]
fn every_setting_of_an_entry_gives_what_kustomize_gives() {
    let w = world();
    write_full_chart(&w.repo, "app/charts/small/");
    w.repo
        .write("app/own.yaml", "b: {c: 7, e: null}\nf: 1\ng: 1\nlist: [{name: w}]\n")
        .write("app/more.yaml", "f: more\n");
    let inline = json!({"a": null, "b": {"h": 2}, "g": null, "list": [{"name": "v"}], "new": {"i": null, "j": "0644"}});
    for mut entry in [
        json!({}),
        json!({"releaseName": "shop", "namespace": "own", "includeCRDs": true, "skipTests": true}),
        json!({"nameTemplate": "named", "skipHooks": true, "kubeVersion": "1.21.0", "apiVersions": ["example.com/v1"]}),
        json!({"valuesInline": inline}),
        json!({"valuesInline": inline, "valuesMerge": "merge"}),
        json!({"valuesInline": inline, "valuesFile": "own.yaml", "additionalValuesFiles": ["more.yaml"]}),
        json!({"valuesInline": inline, "valuesFile": "own.yaml", "valuesMerge": "merge"}),
        json!({"valuesInline": inline, "valuesFile": "own.yaml", "valuesMerge": "replace"}),
    ] {
        entry["name"] = "small".into();
        w.repo.write("app/kustomization.yaml", json!({"helmCharts": [entry]}));
        assert_like_kustomize(&w, "app");
    }
}

#[test]
fn a_base_is_inflated_for_each_overlay_in_that_overlays_namespace() {
    let w = world();
    write_full_chart(&w.repo, "vendor/small/");
    let patch = adding(json!({"name": "shop-seen"}), "/data/patched", "yes");
    let base =
        json!({"helmGlobals": {"chartHome": "../vendor"}, "helmCharts": [{"name": "small", "releaseName": "shop"}]});
    w.repo
        .write("base/kustomization.yaml", base)
        .write("all/kustomization.yaml", "namespace: top\nresources: [../eu, ../us]");
    w.repo.write(
        "eu/kustomization.yaml",
        json!({"resources": ["../base"], "namePrefix": "eu-", "namespace": "eu", "patches": [patch]}),
    );
    w.repo.write("us/kustomization.yaml", json!({"resources": ["../base"], "namePrefix": "us-"}));
    let ours = items(rendering(&w, json!({"source": {"path": "all"}})).run());
    let theirs = w.tool("kustomize", &["build", "--enable-helm", "--load-restrictor=LoadRestrictionsNone", "repo/all"]);
    assert_eq!(ours, by_kubectl(&w, &theirs.run().ok().out));
    assert_eq!(items(rendering(&w, json!({})).run()), ours, "the chart's folder is not rendered on its own");
    let moved = items(rendering(&w, json!({"source": {"path": "all"}, "kustomize": {"namespace": "shop"}})).run());
    assert!(moved.len() == 6 && moved.iter().all(|it| it["metadata"]["namespace"] == "shop"));
}

/// Serves the full chart as a chart repository.
fn chart_repository(w: &World) -> Server {
    write_full_chart(&Repo::init(&w.home.join("packaged")), "small/");
    w.tool("helm", &["package", "packaged/small", "-d", "served"]).run().ok();
    w.write("packaged/small/values.yaml", "a: next\n");
    w.tool("helm", &["package", "packaged/small", "-d", "served", "--version", "2.0.0-rc.1"]).run().ok();
    w.tool("helm", &["repo", "index", "served"]).run().ok();
    let folder = w.home.join("served");
    Server::http(move |request| match fs::read(folder.join(request.path.trim_start_matches('/'))) {
        Ok(content) => Reply::new(200, content),
        Err(_) => Reply::new(404, ""),
    })
}

#[test]
fn a_chart_of_a_repository_is_fetched_only_where_remote_bases_are() {
    let w = world();
    let server = chart_repository(&w);
    let entry = json!({"name": "small", "repo": server.url, "releaseName": "shop"});
    w.repo.write("app/kustomization.yaml", json!({"helmCharts": [entry]}));
    rendering(&w, json!({"source": {"allowRemoteBases": false}})).run().failed().says("allowRemoteBases");
    assert!(server.requests().is_empty());
    assert_like_kustomize(&w, "app");
    w.repo.write("app/kustomization.yaml", json!({"helmCharts": [entry.clone().with(json!({"devel": true}))]}));
    assert_like_kustomize(&w, "app");
    let entry = entry.with(json!({"version": "1.0.0", "valuesFile": "charts/small-1.0.0/small/values-ha.yaml"}));
    w.repo.write("app/kustomization.yaml", json!({"helmCharts": [entry]}));
    assert_like_kustomize(&w, "app");
    let chart = json!({"repo": server.url, "name": "small", "version": "1.0.0"});
    let spec = json!({"helm": {"chart": chart}, "kustomize": {"namePrefix": "eu-"}});
    assert_eq!(names(rendering(&w, spec.clone()).run())[1..], ["eu-app-seen", "eu-app-step"]);
    let mut alone = w.document("app", spec);
    alone["spec"].as_object_mut().unwrap().remove("source");
    assert_eq!(
        names(w.run(&["render", "--config", &w.config(alone), "-o", "json"]))[1..],
        ["eu-app-seen", "eu-app-step"]
    );
}

#[test]
fn passwords_outlast_other_processes_other_patches_and_upgrades() {
    for settings in [json!({}), json!({"kubeVersion": "1.30.0"})] {
        let w = world();
        write_chart(&w.repo, "charts/small/");
        w.repo.write("charts/small/templates/login.yaml", LOGIN);
        w.repo.write("charts/small/templates/test.yaml", config_map("test", "1").annotated("helm.sh/hook", "test"));
        let commit = |value: &str, note: &str| {
            let entry = settings.clone().with(json!({"name": "small", "valuesInline": {"value": value}}));
            w.commit("kustomization.yaml", json!({"helmCharts": [entry], "commonAnnotations": {"note": note}}));
            w.sync(&[]).ok();
        };
        commit("first", "a");
        let first = passwords(&w, "login");
        assert_at_rest(&w, &json!({}));
        commit("first", "b");
        assert_eq!(passwords(&w, "login"), first);
        commit("second", "b");
        assert_eq!((w.value("app"), &passwords(&w, "login")["kept"]), ("second".into(), &first["kept"]));
        assert!(!w.exists("configmaps", "test"));
    }
}

#[test]
fn a_remote_base_may_inflate_a_chart_of_its_own() {
    let w = world();
    let base = Repo::init(&w.home.join("forge/team/base"));
    write_chart(&base, "charts/small/");
    base.write("charts/small/templates/login.yaml", LOGIN).write("own.yaml", "value: remote\n");
    base.write("kustomization.yaml", "helmCharts: [{name: small, valuesFile: own.yaml}]").commit();
    let forge = w.home.join("forge");
    let server = Server::http(move |request| git_backend(&forge, request));
    w.commit("kustomization.yaml", json!({"resources": [format!("{}/team/base", server.url)]}));
    let run = w.sync(&[]).ok();
    assert_eq!(w.value("app"), "remote");
    assert!(
        run.object("app")["source"]["file"].as_str().unwrap().ends_with("base@HEAD//charts/small/templates/app.yaml")
    );
    assert_at_rest(&w, &json!({}));
}
