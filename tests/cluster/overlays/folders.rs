//! `spec.kustomize` over files and kustomizations.

use super::*;
use std::fs;
use std::os::unix::fs::PermissionsExt as _;

#[test]
fn objects_keep_their_file_and_line_and_a_folder_keeps_its_rules() {
    let w = world();
    let two = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: b}\n";
    w.repo.write("two.yaml", format!("{two}---\nreplicas: 3\n")).write("values.yaml", "replicas: 3\n");
    w.repo
        .write("part/kustomization.yaml", "kind: Component\nresources: [../c.yaml]")
        .write("c.yaml", config_map("c", "1"));
    w.repo.write(".sourceignore", "ignored.yaml\n").write("ignored.yaml", config_map("ignored", "1")).commit();
    let patch = adding(json!({"name": "b"}), "/metadata/annotations", json!({"all": "replaced"}));
    let run = w.sync_with(json!({"kustomize": {"namePrefix": "eu-", "components": ["part"], "patches": [patch]}})).ok();
    assert_eq!(run.actions().len(), 3);
    assert_eq!(run.object("eu-a")["source"], json!({"file": "two.yaml", "line": 1}));
    assert_eq!(run.object("eu-b")["source"], json!({"file": "two.yaml", "line": 5}));
    assert_eq!(run.object("eu-c")["source"]["file"], "c.yaml");
    run.says("values.yaml:1: skipped a document").never_says("skipped a component");
    w.repo.write("two.yaml", two.replace("---\n", ""));
    rendering(&w, json!({"kustomize": {}})).run().failed().says("two.yaml:4").says("put --- before it");
}

#[test]
fn one_file_takes_an_overlay_and_an_emptied_kustomization_stays_an_error() {
    let w = world();
    w.repo.write("a.yaml", config_map("a", "1")).write("kustomization.yaml", "# resources: [a.yaml]\n");
    let overlay = json!({"nameSuffix": "-1"});
    assert_eq!(names(rendering(&w, json!({"source": {"path": "a.yaml"}, "kustomize": overlay})).run()), ["a-1"]);
    rendering(&w, json!({"kustomize": overlay})).run().failed().says("kustomization.yaml is empty");
}

#[test]
fn a_mistake_names_its_field_and_quotes_no_secret() {
    let w = world();
    w.repo.write("s.yaml", secret("s", json!({"word": "marker-file"})));
    let patch = |text: &str| json!({"patches": [{"patch": text}]});
    let failing = r#"[{"op": "test", "path": "/stringData/word", "value": "marker-patch"}]"#;
    for (overlay, words) in [
        (json!({"namespace": "Shop"}), "spec.kustomize.namespace must be"),
        (json!({"namePrefix": "a/"}), "spec.kustomize.namePrefix cannot"),
        (json!({"components": ["https://git.example/a/b"]}), "spec.kustomize.components[0] must be a folder"),
        (json!({"components": ["absent"]}), "spec.kustomize.components[0] refers to absent, which does not exist"),
        (json!({"images": [{"name": ""}]}), "spec.kustomize.images[0].name is empty"),
        (json!({"commonMetadata": {"labels": {"a": "b c"}}}), "spec.kustomize.commonMetadata.labels.a must"),
        (json!({"commonMetadata": {"annotations": {"a b": ""}}}), "is not an annotation's key"),
        (patch("word: marker: ["), "spec.kustomize.patches[0].patch is not valid YAML"),
        (patch(failing), "spec.kustomize.patches[0].target is missing"),
        (patch("stringData: {word: marker-patch}"), "spec.kustomize.patches[0]"),
        (patch(&secret("other", json!({"word": "marker-patch"})).to_string()), "no resource matches"),
        (json!({"patches": [{"patch": failing, "target": {"kind": "Secret"}}]}), "cannot build . with spec.kustomize"),
    ] {
        let run = rendering(&w, json!({"kustomize": overlay})).run().says(words);
        assert_ne!(run.never_says("marker").never_says("espalier-render").code, 0);
    }
}

#[test]
fn files_and_patches_are_decrypted_before_the_build() {
    let w = world();
    let recipient = w.age_key("keys");
    let sealed = |values: Value| {
        let file = w.write("plain.yaml", secret("s", values));
        w.tool("sops", &["encrypt", "--age", &recipient, "--encrypted-regex", "^stringData$", &file]).run().ok().out
    };
    w.commit("s.yaml", sealed(json!({"first": "marker-file"})));
    // Not a manifest, so it needs no key, with or without an overlay.
    w.commit("values.yaml", "word: ENC[AES256_GCM,data:AA==,iv:AA==,tag:AA==,type:str]\nsops: {mac: other}\n");
    let patch = sealed(json!({"second": "marker-patch"}));
    let spec = |patch: Value| {
        let keys = json!({"credentials": {"dir": w.home.join("keys")}});
        json!({"decryption": keys, "kustomize": {"namePrefix": "eu-", "patches": [patch]}})
    };
    w.sync_with(spec(json!({"patch": patch}))).ok().never_says("marker");
    let expected = json!({"first": base64("marker-file"), "second": base64("marker-patch")});
    assert_eq!(w.get("secrets", "eu-s")["data"], expected);
    let ciphertext = patch.split_whitespace().find(|word| word.starts_with("ENC[")).unwrap();
    w.sync_with(spec(adding(json!({"kind": "Secret"}), "/stringData/third", ciphertext)))
        .failed()
        .says("SOPS ciphertext");
    assert_eq!(w.get("secrets", "eu-s")["data"], expected);
}

#[test]
fn a_changed_or_dropped_overlay_is_a_release_that_a_rollback_undoes() {
    let w = world();
    w.commit("a.yaml", config_map("a", "plain"));
    let setting = |value: &str| json!({"kustomize": {"patches": [adding(json!({"name": "a"}), "/data/value", value)]}});
    for (spec, value) in [(setting("first"), "first"), (setting("second"), "second"), (json!({}), "plain")] {
        w.sync_with(spec).ok();
        assert_eq!(w.value("a"), value);
    }
    w.run(&["rollback", "app", "-n", &w.ns, "--to", "1"]).ok();
    w.sync_with(json!({})).ok();
    assert_eq!(w.value("a"), "first");
}

#[test]
fn a_daemon_runs_kustomize_only_when_an_input_has_changed() {
    let w = world();
    write_chart(&w.repo, "app/chart/");
    w.commit("app/a.yaml", config_map("a", "1"));
    let log = w.home.join("runs");
    let script =
        format!("#!/bin/sh\necho >> '{}'\nexec '{}' \"$@\"\n", log.display(), tools::path("kustomize").display());
    fs::set_permissions(w.write("bin/kustomize", script), fs::Permissions::from_mode(0o755)).unwrap();
    let rest = tools::search_path();
    w.set_env(
        "PATH",
        std::env::join_paths([w.home.join("bin")].into_iter().chain(std::env::split_paths(&rest))).unwrap(),
    );
    let spec = json!({"source": {"path": "app"}, "kustomize": {"namePrefix": "eu-"}});
    let agent = w.daemon(&["--config", &w.config(w.document("app", spec))]);
    agent.settle("app", "succeeded");
    assert_eq!([w.value("eu-a"), w.value("eu-app")], ["1", "one"]);
    let runs = fs::read_to_string(&log).unwrap();
    let head = w.commit("app/README.md", "notes");
    until("the second pass", || agent.state("app").to_string().contains(&head));
    agent.settle("app", "succeeded");
    assert_eq!(fs::read_to_string(&log).unwrap(), runs);
    w.commit("app/a.yaml", config_map("a", "2"));
    until("the third pass", || w.value("eu-a") == "2");
}

#[test]
fn what_only_kustomize_refuses_is_explained() {
    let w = world();
    let map = |name: &str, rest: &str| format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name}\n{rest}\n");
    for (content, words) in [
        (map("{name: a}", "data: {9000: x}"), "in quotes"),
        (map("{name: a}", "data:\n  port: x\n  port: y"), "\"port\" already defined"),
        (map("{name: a, namespace: one}", "") + &map("{name: a, namespace: two}", ""), "same name"),
    ] {
        w.commit("all.yaml", content);
        let config = w.config(w.document("app", json!({"kustomize": {"namespace": "shop"}})));
        w.run(&["render", "--config", &config]).failed().says(words);
    }
}
