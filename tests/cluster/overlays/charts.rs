//! `spec.kustomize` over a chart's output.

use super::*;

fn chart() -> World {
    let w = world();
    write_chart(&w.repo, "");
    w.commit("templates/login.yaml", LOGIN);
    w
}

fn hook(object: Value, when: &str) -> Value {
    object.annotated("helm.sh/hook", when)
}

fn noting(note: &str) -> Value {
    json!({"kustomize": {"patches": [adding(json!({"kind": "ConfigMap"}), "/data/note", note)]}})
}

#[test]
fn a_new_overlay_runs_the_upgrade_hooks_and_keeps_the_passwords() {
    let w = chart();
    w.commit("templates/step.yaml", hook(config_map("step", "1"), "pre-upgrade"));
    w.sync_with(json!({})).ok();
    let first = passwords(&w, "login");
    assert_at_rest(&w, &json!({"kustomize": {}}));
    for note in ["first", "second"] {
        let run = w.sync_with(noting(note)).ok();
        assert_eq!(run.object("ConfigMap/app")["source"]["file"], "templates/app.yaml");
        assert_eq!(
            [&w.get("configmaps", "app")["data"]["note"], &w.get("configmaps", "step")["data"]["note"]],
            [note; 2]
        );
        assert_at_rest(&w, &noting(note));
    }
    w.delete("secrets", "login");
    w.sync_with(noting("second")).ok();
    w.sync_with(json!({})).ok();
    assert_eq!((passwords(&w, "login"), &w.get("configmaps", "app")["data"]), (first, &json!({"value": "one"})));
}

#[test]
fn a_renamed_secret_keeps_its_passwords_through_an_upgrade_and_a_lost_ledger() {
    let w = chart();
    w.commit("templates/step.yaml", hook(config_map("step", "1"), "pre-install,pre-upgrade"));
    let spec = noting("a").with(json!({"kustomize": {"namePrefix": "eu-", "commonMetadata": {"labels": {"a": "b"}}}}));
    w.sync_with(spec.clone()).ok();
    let first = passwords(&w, "eu-login");
    w.commit("values.yaml", "value: two\n");
    w.sync_with(spec.clone()).ok();
    assert_eq!((w.value("eu-app"), passwords(&w, "eu-login")), ("two".into(), first.clone()));
    let step = w.uid("configmaps", "eu-step");
    w.kubectl(&["delete", "secret", "-l", "espalier.dev/ledger"]);
    w.sync_with(spec.clone()).ok();
    assert_eq!((passwords(&w, "eu-login"), w.uid("configmaps", "eu-step")), (first.clone(), step));
    w.commit("values.yaml", "value: three\n");
    w.sync_with(spec.with(json!({"kustomize": {"namePrefix": "us-"}, "prune": false}))).ok();
    assert_eq!(passwords(&w, "us-login"), first);
    w.commit("values.yaml", "value: four\n");
    w.sync_with(json!({})).ok();
    assert_eq!(passwords(&w, "login"), first);
}

#[test]
fn an_upgrade_under_an_overlay_that_moves_nothing_is_helms_and_a_diff_marks_what_is_generated() {
    let w = chart();
    w.sync_with(noting("a")).ok();
    let first = passwords(&w, "login");
    w.commit("values.yaml", "value: two\n");
    w.run(&["diff", "--config", &w.config(w.document("app", noting("a")))]).exits(1).says("generated anew");
    w.sync_with(noting("a")).ok();
    let second = passwords(&w, "login");
    assert!(first["kept"] == second["kept"] && first["random"] != second["random"]);
}

#[test]
fn a_release_that_helm_has_post_rendered_alike_is_adopted_as_it_is() {
    use std::os::unix::fs::PermissionsExt as _;
    let w = chart();
    w.commit("templates/step.yaml", hook(job("step", "step:1"), "pre-upgrade"));
    let overlay = noting("a")["kustomize"].take().with(json!({"namePrefix": "eu-"}));
    w.write("post/kustomization.yaml", overlay.clone().with(json!({"resources": ["all.yaml"]})));
    let script = w.write("post/run", "#!/bin/sh\ncat > post/all.yaml\nexec kustomize build post\n");
    std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o755)).unwrap();
    w.tool(tools::helm_3(), &["install", "app", "repo", "-n", &w.ns, "--post-renderer", &script]).run().ok();
    let first = passwords(&w, "eu-login");
    let spec = json!({"kustomize": overlay, "adopt": true, "timeout": "20s"});
    w.sync_with(spec.clone()).ok();
    assert_eq!((passwords(&w, "eu-login"), w.names("jobs")), (first, Vec::new()));
    assert_at_rest(&w, &spec);
}

#[test]
fn namesake_hooks_nameless_hooks_and_crds_go_through_the_overlay() {
    let w = world();
    write_chart(&w.repo, "");
    let mut nameless = hook(config_map("", "nameless"), "post-install");
    nameless["metadata"].as_object_mut().unwrap().remove("name");
    let hooks =
        [hook(config_map("app", "early"), "pre-install"), nameless.with(json!({"metadata": {"generateName": "x-"}}))];
    w.repo.write("templates/hooks.yaml", hooks).write("crds/widget.yaml", widget_crd(&w.group(), &["v1"]));
    let spec = noting("a").with(json!({"kustomize": {"namePrefix": "eu-", "commonMetadata": {"labels": {"a": "b"}}}}));
    let objects = items(rendering(&w, spec.clone()).run());
    let gist = |it: &Value| json!([it["metadata"]["name"], it["metadata"]["generateName"], it["data"]]);
    let data = |value: &str| json!({"value": value, "note": "a"});
    let expected = [
        json!(["eu-app", null, data("one")]),
        json!(["eu-app", null, data("early")]),
        json!([null, "eu-x-", data("nameless")]),
    ];
    assert_eq!(objects[1..].iter().map(gist).collect::<Vec<_>>(), expected);
    assert!(
        objects
            .iter()
            .all(|it| it["metadata"]["labels"]["a"] == "b" && !it.to_string().contains("config.kubernetes.io"))
    );
    w.sync_with(spec.clone()).ok();
    assert_eq!(w.value("eu-app"), "one");
    w.repo.remove("crds/widget.yaml").commit();
    w.sync_with(spec).ok();
    w.kubectl(&["get", "crd", &format!("widgets.{}", w.group())]);
}

#[test]
fn charts_and_files_of_one_folder_are_built_together() {
    let w = world();
    write_chart(&w.repo, "one/");
    w.repo
        .write("two/Chart.yaml", "apiVersion: v2\nname: other\nversion: 1.0.0\n")
        .write("two/templates/login.yaml", LOGIN);
    let mut web = deployment("web", 0, "web:1");
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "login"}}]);
    w.commit("web.yaml", web);
    let all_annotations = json!({"metadata": {"annotations": {"$patch": "replace", "all": "replaced"}}});
    let patches = [secret("login", json!({"more": "${word}"})), config_map("app", "patched").with(all_annotations)];
    let overlay = json!({"nameSuffix": "-1", "patches": patches.map(|patch| json!({"patch": patch.to_string()}))});
    let spec = json!({"kustomize": overlay, "substitute": {"vars": {"word": "filled"}}});
    let run = w.sync_with(spec.clone()).ok();
    assert_eq!(run.object("app-1")["source"]["file"], "one/templates/app.yaml");
    assert!(w.get("deployments", "web-1").to_string().contains("login-1"));
    assert_eq!((w.value("app-1"), &passwords(&w, "login-1")["more"]), ("patched".into(), &base64("filled").into()));
    assert_at_rest(&w, &spec);
}

#[test]
fn a_missing_values_file_is_passed_over_only_on_request() {
    let w = world();
    write_chart(&w.repo, "chart/");
    w.repo.write("prod.yaml", "value: prod\n");
    let with = |files: [&str; 2], ignores: bool| {
        let helm = json!({"valuesFiles": files, "ignoreMissingValuesFiles": ignores});
        rendering(&w, json!({"source": {"path": "chart"}, "helm": helm})).run()
    };
    with(["../prod.yaml", "absent.yaml"], false).failed().says("absent.yaml is not in the source");
    assert_eq!(items(with(["../prod.yaml", "absent.yaml"], true))[0]["data"]["value"], "prod");
    with(["../prod.yaml", "../../absent.yaml"], true).failed().says("outside the repository");
}

#[test]
fn a_rollback_restores_the_overlay_and_a_restarted_daemon_repairs_with_it() {
    let w = chart();
    let spec = |note: &str| noting(note).with(json!({"kustomize": {"namePrefix": "eu-"}}));
    w.sync_with(spec("first")).ok();
    let first = passwords(&w, "eu-login");
    w.sync_with(spec("second")).ok();
    w.run(&["rollback", "app", "-n", &w.ns]).ok();
    w.sync_with(spec("second")).ok();
    assert_eq!(w.get("configmaps", "eu-app")["data"]["note"], "first");
    w.run(&["rollback", "app", "-n", &w.ns, "--clear"]).ok();
    w.sync_with(spec("second")).ok();

    w.commit("templates/broken.yaml", "{{ fail }}");
    let agent = w.daemon(&["--config", &w.config(w.document("app", spec("second")))]);
    agent.settle("app", "failed");
    w.delete("secrets", "eu-login");
    w.edit("configmaps", "eu-app", json!({"data": {"note": "edited"}}));
    until("the repairs", || {
        w.exists("secrets", "eu-login") && w.get("configmaps", "eu-app")["data"]["note"] == "second"
    });
    assert_eq!(passwords(&w, "eu-login"), first);
}

#[test]
fn a_checksum_of_kept_values_changes_only_with_the_configuration() {
    let w = chart();
    let mut web = deployment("web", 1, "app:1");
    web["spec"]["template"]["metadata"]["annotations"] = json!({"sum": "SUM"});
    let sum = "{{ include (print .Template.BasePath `/login.yaml`) . | sha256sum }}";
    w.commit("templates/web.yaml", web.to_string().replace("SUM", sum));
    let sum_after = |values: Value| {
        w.sync_with(json!({"kustomize": {"namePrefix": "eu-"}, "helm": {"values": values}})).ok();
        w.get("deployments", "eu-web")["spec"]["template"]["metadata"]["annotations"]["sum"].take()
    };
    let first = sum_after(json!({}));
    assert_eq!(sum_after(json!({"unused": 1})), first);
    assert_ne!(sum_after(json!({"value": "two"})), first);
}
