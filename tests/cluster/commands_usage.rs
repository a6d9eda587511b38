//! Flags, variables and mistakes, and the commands that need no cluster.

use std::process::Stdio;

use espalier_lab::*;

use crate::world;

#[test]
fn a_mistake_gets_a_sentence_with_the_way_forward() {
    let w = world();
    let config = w.config([w.document("app", json!({}))]);
    let empty = w.write("empty.yaml", "# nothing yet\n");
    let mistakes: [(&[&str], &str); 12] = [
        (&["sync", "--once"], "pass --config PATH, or --name NAME"),
        (&["sync", "--once", "--dir", "."], "pass --name NAME"),
        (&["sync", "--once", "--dir", ".", "--name", "My App"], "lower-case letters"),
        (&["sync", "--once", "--config", &config, "--ref", "main"], "cannot be used with '--ref"),
        (&["sync", "--once", "--config", &config, "--interval", "1m"], "cannot be used with '--interval"),
        (&["sync", "--once", "--config", &config, "--name", "ap"], "no Sync called ap; it has app"),
        (&["sync", "--once", "--config", &config, "--prune", "false"], "write --prune=false"),
        (&["sync", "--once", "--config", &empty], "there is no Sync in"),
        (&["sync", "--config", &config, "--allow-prune"], "need --once"),
        (&["diff", "--config", &config, "--against", "main", "--adopt"], "cannot be used with '--adopt"),
        (&["status", "-o", "markdown"], "only `espalier diff`"),
        (&["why", "web"], "KIND/NAME"),
    ];
    let mark = w.mark();
    for (words, advice) in mistakes {
        assert_eq!(w.run(words).exits(2).says(advice).out, "");
    }
    assert!(w.requests(mark).is_empty());
    w.run(&["sync", "https://me:marker@git.example/shop.git"]).exits(2).says("git.example").never_says("marker");
}

#[test]
fn json_is_one_document_however_early_the_failure() {
    let w = world();
    let bad = w.config([w.document("app", json!({"keepObject": true}))]);
    let code = |run: Run| {
        assert_eq!(run.report()["outcome"], "failed");
        run.report()["errors"][0]["code"].clone()
    };
    assert_eq!(code(w.run(&["sync", "--once", "-o", "json", "--config", &bad]).exits(2)), "config");
    assert_eq!(code(w.run(&["diff", "--output=json", "--no-such-flag"]).exits(2)), "config");
    assert_eq!(code(w.run(&["status", "absent", "-ojson"]).failed()), "not-found");
    assert_eq!(code(w.run(&["delete", "absent", "--yes", "-o", "json"]).failed()), "not-found");
    w.set_env("KUBECONFIG", w.home.join("absent"));
    assert_eq!(code(w.sync(&[]).failed().says("--kubeconfig")), "cluster");
    assert_eq!(code(w.diff(&["-o", "json"]).exits(2)), "cluster");
    assert_eq!(code(w.run(&["status", "-o", "json"]).failed()), "cluster");
}

#[test]
fn variables_stand_in_for_flags_and_yield_to_them() {
    let w = world();
    w.commit("a.yaml", config_map("a", "from-git"));
    w.write("plain/b.yaml", config_map("b", "from-folder"));
    w.set_env("KUBECONFIG", w.home.join("absent"));
    for (name, value) in [("REPO", w.repo.url().as_str()), ("REF", "main"), ("PATH", ""), ("OUTPUT", "json")] {
        w.set_env(&format!("ESPALIER_{name}"), value);
    }
    assert_eq!(w.run(&["render"]).ok().json()["items"], json!([config_map("a", "from-git")]));
    w.run(&["render", "--dir", "plain", "-o", "text"]).ok().says("value: from-folder");
    w.run(&["render", "--help"]).ok().says("ESPALIER_REPO").never_says(&w.repo.url());
}

#[test]
fn no_variable_lifts_a_guard() {
    let w = world();
    w.repo.write("a.yaml", config_map("a", "1")).write("b.yaml", config_map("b", "1")).commit();
    w.pass("app").env("ESPALIER_KEEP_OBJECTS", "1").run().ok();
    for (name, value) in [("KEEP_OBJECTS", "false"), ("PRUNE", "true"), ("ALLOW_PRUNE", "data"), ("YES", "true")] {
        w.set_env(&format!("ESPALIER_{name}"), value);
    }
    w.repo.remove("a.yaml").remove("b.yaml").write("README.md", "gone").commit();
    w.sync(&[]).ok().did("keep", "a").says("ESPALIER_PRUNE is ignored");
    w.sync(&["--prune"]).held().says("ESPALIER_ALLOW_PRUNE is ignored");
    w.run(&["delete", "app", "-n", &w.ns]).exits(2).says("--yes");
    w.run(&["delete", "app", "-n", &w.ns, "--yes"]).ok();
    assert_eq!(w.names("configmaps"), ["a", "b"]);
}

#[test]
fn render_masks_secret_values_unless_asked() {
    let w = world();
    w.create("secrets", secret("vars", json!({"word": "marker-word"})));
    w.commit("a.yaml", config_map("a", "is ${word}"));
    let config = w.config([w.document("app", json!({"substitute": {"from": [{"secretRef": {"name": "vars"}}]}}))]);
    for format in ["text", "json"] {
        let render = || w.espalier(&["render", "--config", &config, "-o", format]);
        render().run().ok().says("is ***").says("--show-secrets").never_says("marker").never_says("namespace");
        render().args(["--show-secrets"]).run().ok().says("is marker-word");
    }
}

#[test]
fn a_reader_that_leaves_is_no_failure_but_a_full_disk_is() {
    let w = world();
    let run = |out: Stdio| w.command(&w.program).args(["completions", "bash"]).stdout(out).output().unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let closed = run(writer.into());
    assert!(closed.status.success() && closed.stderr.is_empty(), "{closed:?}");
    let full = run(std::fs::File::create("/dev/full").unwrap().into());
    assert!(full.status.code() == Some(1) && full.stderr.starts_with(b"error: cannot write"), "{full:?}");
}

#[test]
fn manual_pages_completions_and_the_schema_cover_the_commands() {
    let w = world();
    w.run(&["man", "pages"]).ok();
    assert!(std::fs::read_to_string(w.home.join("pages/espalier-rollback.1")).unwrap().contains("clear"));
    let script = w.write("complete.bash", w.run(&["completions", "bash"]).ok().says("--keep-objects").out);
    w.tool("bash", &["-n", &script]).run().ok();
    assert!(w.run(&["schema"]).ok().json()["properties"]["spec"]["properties"]["source"].is_object());
}

#[test]
fn a_json_log_has_only_json_lines_and_none_from_libraries() {
    let w = world();
    w.commit("s.yaml", secret("s", json!({"word": "marker-word"})));
    let run = w.sync(&["--log-format", "json", "--log-level", "trace"]).ok();
    assert!(run.err.lines().count() > 1);
    assert!(run.err.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{run:?}");
    run.never_says("marker").never_says(&base64("marker-word")).never_says("handshak").never_says("pooling");
}
