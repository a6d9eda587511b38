//! The settings of `helm` that Flux's and Argo CD's documents need.

use super::*;
use crate::render::helm::{chart_repository, registry};

fn with_helm(w: &World, helm: Value) -> Run {
    w.sync_with(json!({"helm": helm}))
}

fn rendered(w: &World, spec: Value) -> Run {
    w.run(&["render", "--config", &w.config([w.document("app", spec)])])
}

/// Packs the chart of the repository as `db`, version 1.2.0.
fn packed(w: &World) -> Vec<u8> {
    w.repo.write("Chart.yaml", "apiVersion: v2\nname: db\nversion: 1.2.0\n").write(".helmignore", ".git\n");
    w.tool("helm", &["package", "repo"]).run().ok();
    std::fs::read(w.home.join("db-1.2.0.tgz")).unwrap()
}

#[test]
fn parameters_mean_what_helms_flags_do() {
    for Beside { ours: w, helms, helm } in Beside::each_helm() {
        w.repo.write("templates/app.yaml", printing("app", "printf `%v %T` .Values .Values.text"));
        let file = w.write("repo/note.txt", "a,b\n");
        w.repo.commit();
        let parameters = json!([
            {"name": "text", "value": "12", "forceString": true}, {"name": "text", "value": "13"},
            {"name": "a[1].big", "value": "12345678"}, {"name": "list", "value": "{x,true}"},
            {"name": "value", "value": "null"}, {"name": r"a\.b", "file": "note.txt"},
        ]);
        with_helm(&w, json!({"values": {"a": ["kept"]}, "parameters": parameters})).ok();
        let (from_file, sets) = (format!(r"--set-file=a\.b={file}"), "a[0]=kept,text=13,a[1].big=12345678");
        let flags = ["--set-string=text=12", "--set", sets, "--set=list={x,true},value=null", &from_file];
        helm_into(&helms, &helm, &w, &flags).ok();
        assert_eq!(w.value("app"), helms.value("app"));
    }
}

#[test]
fn a_parameters_file_is_an_input_and_its_name_is_only_a_path() {
    let w = chart();
    for content in ["first", "second"] {
        w.commit("$other/note.txt", content);
        with_helm(&w, json!({"parameters": [{"name": "value", "file": "$other/note.txt"}]})).ok();
        assert_eq!(w.value("app"), content);
    }
    let name = format!("value={},b", w.write("private", "private"));
    with_helm(&w, json!({"parameters": [{"name": name, "file": "values.yaml"}]})).exits(2).says("parameters[0].name");
    with_helm(&w, json!({"valuesFiles": ["$other/../values.yaml"]})).failed().says("outside the repository");
}

#[test]
fn a_target_path_wins_over_inline_values_keeps_numbers_whole_and_is_masked() {
    let w = chart();
    let shown = "list .Values.db.password .Values.db.user .Values.raw .Values.global.id | join ` `";
    w.repo.write("templates/app.yaml", printing("app", shown));
    w.repo.write("charts/sub/Chart.yaml", "apiVersion: v2\nname: sub\nversion: 1.0.0\n");
    w.commit("charts/sub/templates/a.yaml", printing("sub", "print .Values.global.id"));
    w.create("secrets", secret("given", json!({"word": "'hunter2-hunter2'", "raw": "left,right", "id": "123456789"})));
    let from = |key: &str, path: &str| json!({"secretRef": {"name": "given"}, "key": key, "targetPath": path});
    let all = [from("word", "db.password"), from("id", "global.id"), from("raw", "raw").with(json!({"literal": true}))];
    let helm = json!({"values": {"db": {"password": "inline", "user": "me"}}, "valuesFrom": all});
    with_helm(&w, json!({"valuesFrom": [from("raw", "raw")]})).failed().says("set literal").never_says("right");
    let config = w.config([w.document("app", json!({"helm": helm}))]);
    w.run(&["diff", "--config", &config]).exits(1).never_says("hunter2").never_says("123456789");
    with_helm(&w, helm).ok();
    assert_eq!([w.value("app"), w.value("sub")], ["hunter2-hunter2 me left,right 123456789", "123456789"]);
}

#[test]
fn capabilities_and_namespace_can_be_set_and_the_rest_is_the_clusters() {
    for Beside { ours: w, .. } in Beside::each_helm() {
        let has = |api| format!("(.Capabilities.APIVersions.Has `{api}`)");
        let facts = format!(".Capabilities.KubeVersion.Minor {} {}", has("a.b/v1"), has("apps/v1/Deployment"));
        w.commit("templates/app.yaml", printing("app", &format!("list .Release.Namespace {facts} | join ` `")));
        w.sync(&[]).ok();
        let minor = w.value("app").split(' ').nth(1).unwrap().to_owned();
        with_helm(&w, json!({"kubeVersion": "1.21.0", "namespace": "seen"})).ok();
        assert_eq!(w.value("app"), "seen 21 false true");
        with_helm(&w, json!({"apiVersions": ["a.b/v1"]})).ok();
        assert_eq!(w.value("app"), format!("{} {minor} true false", w.ns));
    }
}

#[test]
fn a_charts_own_files_are_laid_over_its_defaults_or_replace_them() {
    let w = chart();
    w.repo.write("templates/app.yaml", printing("app", "toJson .Values")).write("env/prod.yaml", "size: 3\n");
    w.repo.write("values.schema.json", r#"{"required": ["value"]}"#);
    let server = Server::http(chart_repository(packed(&w)));
    let sync = |more: Value| {
        let chart = json!({"repo": server.url, "name": "db", "version": "1.2.0"});
        let helm = json!({"chart": chart, "valuesFiles": ["$chart/env/prod.yaml"]}).with(more);
        let mut document = w.document("app", json!({"helm": helm}));
        document["spec"].as_object_mut().unwrap().remove("source");
        w.run(&["sync", "--once", "--config", &w.config([document])])
    };
    sync(json!({})).ok();
    assert_eq!(w.value("app"), r#"{"size":3,"value":"one"}"#);
    sync(json!({"valuesFilesReplaceDefaults": true})).failed().says("schema");
    sync(json!({"valuesFilesReplaceDefaults": true, "skipSchemaValidation": true})).ok();
    assert_eq!(w.value("app"), r#"{"size":3}"#);
    sync(json!({"valuesFiles": ["$chart/no.yaml"]})).failed().says("$chart/no.yaml is not in the chart");
    sync(json!({"valuesFiles": ["$chart/no.yaml"], "ignoreMissingValuesFiles": true})).ok();
    assert_eq!(w.value("app"), r#"{"value":"one"}"#);
}

#[test]
fn a_packaged_chart_in_the_source_is_rendered() {
    let w = chart();
    w.commit("packed/db-1.2.0.tgz", packed(&w));
    w.sync_with(json!({"source": {"path": "packed/db-1.2.0.tgz"}, "helm": {"values": {"value": "two"}}})).ok();
    assert_eq!(w.value("app"), "two");
}

#[test]
fn crds_are_skipped_only_created_or_upgraded_and_no_password_changes_for_that() {
    let w = chart();
    w.repo.write("templates/login.yaml", LOGIN);
    w.commit("crds/a.yaml", config_map("defined", "first"));
    with_helm(&w, json!({"crds": "create", "crdsOnInstall": "skip"})).ok();
    assert!(!w.exists("configmaps", "defined"));
    with_helm(&w, json!({"crds": "create"})).ok();
    w.commit("crds/a.yaml", config_map("defined", "second"));
    with_helm(&w, json!({"crds": "create"})).ok();
    let before = login(&w);
    assert_eq!(w.value("defined"), "first");
    w.sync(&[]).ok();
    assert_eq!((&*w.value("defined"), login(&w)), ("second", before));
    rendered(&w, json!({"helm": {"crds": "skip"}})).ok().never_says("defined");
}

#[test]
fn hooks_are_skipped_by_action_and_tests_run_last() {
    let w = chart();
    let step = |name, when| hook(config_map(name, "{{ .Values.value }}"), when, "before-hook-creation");
    let late = step("step", "post-install,post-upgrade").annotated("helm.sh/hook-weight", "5");
    w.commit("templates/hooks.yaml", [late, step("check", "test")]);
    with_helm(&w, json!({"skipHooks": ["install"]})).ok();
    assert!(!w.exists("configmaps", "step") && !w.exists("configmaps", "check"));
    let helm = json!({"skipHooks": ["install"], "runTests": true, "values": {"value": "two"}});
    with_helm(&w, helm.clone()).ok();
    let version = |name| w.get("configmaps", name)["metadata"]["resourceVersion"].as_str()?.parse::<u64>().ok();
    assert!(version("step").unwrap() < version("check").unwrap());
    rendered(&w, json!({"helm": helm})).ok().never_says("check");
}

#[test]
fn an_overlay_leaves_alone_what_is_kept_from_it() {
    let w = chart();
    w.repo.write("crds/a.yaml", config_map("defined", "as-is"));
    w.commit("templates/step.yaml", hook(config_map("step", "as-is"), "pre-install", "before-hook-creation"));
    let patch = json!({"patch": "- {op: replace, path: /data/value, value: patched}", "target": {"kind": "ConfigMap"}});
    let overlay = json!({"patches": [patch], "commonMetadata": {"labels": {"team": "a"}}});
    w.sync_with(json!({"kustomize": overlay, "helm": {"keepFromOverlay": ["crds", "hooks"]}})).ok();
    let seen = |name| (w.value(name), w.get("configmaps", name)["metadata"]["labels"]["team"] == "a");
    let expected = [("patched".into(), true), ("as-is".into(), false), ("as-is".into(), false)];
    assert_eq!(["app", "defined", "step"].map(seen), expected);
}

#[test]
fn the_version_names_the_commit_of_the_release_and_other_commits_roll_nothing_out() {
    let w = chart();
    w.repo.write("templates/login.yaml", LOGIN);
    let first = w.commit("templates/app.yaml", printing("app", ".Chart.Version"));
    let helm = json!({"versionSuffix": "commit.1"});
    with_helm(&w, helm.clone()).ok();
    let before = login(&w);
    w.commit("README.md", "Words.");
    with_helm(&w, helm.clone()).ok();
    assert_eq!((w.value("app"), login(&w)), (format!("1.0.0+{}.1", &first[..12]), before));
    let second = w.commit("values.yaml", "value: two\n");
    with_helm(&w, helm.clone()).ok();
    assert_eq!(w.value("app"), format!("1.0.0+{}.1", &second[..12]));
    rendered(&w, json!({"helm": helm})).ok().never_says("1.0.0+");
}

#[test]
fn the_version_names_the_digest_of_a_chart_in_a_registry() {
    let w = chart();
    w.commit("templates/app.yaml", printing("app", ".Chart.Version"));
    let server = Server::http(registry(packed(&w)));
    let chart = json!({"repo": server.url.replace("http://", "oci://"), "name": "db", "version": "1.2.0"});
    with_helm(&w, json!({"chart": chart, "versionSuffix": "digest"})).ok();
    let digest = w.value("app").strip_prefix("1.2.0+").unwrap().to_owned();
    assert_eq!(digest.len(), 12);
    let manifest = format!("{}/v2/db/manifests/1.2.0", server.url);
    w.tool("curl", &["-si", &manifest]).run().ok().says(&format!("sha256:{digest}"));
}

#[test]
fn adoption_finds_helms_record_in_another_namespace_and_keeps_its_suffix() {
    let (w, storage) = (chart(), world());
    w.repo.write("templates/app.yaml", printing("app", "print .Chart.Version ` ` .Release.Revision"));
    w.repo.write("Chart.yaml", "apiVersion: v2\nname: small\nversion: 1.0.0+0123456789ab.7\n");
    (0..3).for_each(|_| _ = helm_into(&w, &tools::path("helm"), &w, &[]).ok());
    let record = w.get("secrets", "sh.helm.release.v1.app.v3");
    storage.create("secrets", record.with(json!({"metadata": {"resourceVersion": "", "namespace": storage.ns}})));
    w.kubectl(&["delete", "secret", "-l", "owner=helm"]);
    w.commit("Chart.yaml", "apiVersion: v2\nname: small\nversion: 1.0.0\n");
    w.sync_with(json!({"adopt": true, "helm": {"versionSuffix": "commit.1", "storageNamespace": storage.ns}})).ok();
    assert_eq!(w.value("app"), "1.0.0+0123456789ab.7 3");
}

#[test]
fn a_chart_may_wait_for_a_new_version() {
    let w = chart();
    w.repo.commit();
    let sync = |value: &str| with_helm(&w, json!({"upgradeOn": "version", "values": {"value": value}})).ok();
    sync("a");
    w.commit("templates/app.yaml", printing("app", "upper .Values.value"));
    sync("a");
    assert_eq!(w.value("app"), "a");
    w.commit("Chart.yaml", "apiVersion: v2\nname: small\nversion: 1.0.1\n");
    sync("a");
    assert_eq!(w.value("app"), "A");
    sync("b");
    assert_eq!(w.value("app"), "B");
}

#[test]
fn the_indexes_of_all_parameters_share_one_limit() {
    let w = chart();
    w.repo.commit();
    let with = |name: fn(usize) -> String| {
        let parameters: Vec<_> = (0..500).map(|at| json!({"name": name(at), "value": "1"})).collect();
        with_helm(&w, json!({"parameters": parameters}))
    };
    with(|at| format!("a{at}[4096]")).failed().says("helm.parameters[15]").says("limit of 65536");
    with(|at| format!("a[{at}]")).ok();
}
