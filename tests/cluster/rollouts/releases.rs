//! Releases: what the history records, where a rollback returns to, and what a dependency has to prove.

use super::*;
use crate::render::helm as charts;
use crate::world;

fn history(w: &World, name: &str) -> Vec<Value> {
    w.run(&["history", name, "-n", &w.ns, "-o", "json"]).ok().json()["history"].as_array().unwrap().clone()
}

fn column(w: &World, field: &str) -> Value {
    history(w, "app").iter().map(|release| release[field].clone()).collect()
}

fn rollback(w: &World, flags: &[&str]) -> Run {
    w.espalier(&["rollback", "app", "-n", &w.ns]).args(flags).run()
}

fn release_map(w: &World, value: &str) -> String {
    let commit = w.commit("a.yaml", config_map("a", value));
    w.sync(&[]).ok();
    commit
}

/// Waits until the Deployment has this image, and then ends its rollout.
fn end_rollout(w: &World, name: &str, image: &str, succeed: bool) {
    let has_it = |it: &Value| name_of(it) == name && it["spec"]["template"]["spec"]["containers"][0]["image"] == image;
    until(&format!("{name} to run {image}"), || w.list("deployments").iter().any(has_it));
    w.roll_out(name, succeed);
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

#[test]
fn a_commit_that_changes_nothing_is_no_release_and_hides_none() {
    let w = world();
    let (good, _) = (release_map(&w, "good"), release_map(&w, "bad"));
    for number in 0..3 {
        w.repo.remove("a.yaml").write("README.md", number.to_string());
        w.repo.write(&format!("{number}.yaml"), config_map("a", "bad")).commit();
        w.sync(&[]).ok();
        w.repo.remove(&format!("{number}.yaml")).write("a.yaml", "");
    }
    assert_eq!(column(&w, "number"), json!([2, 1]));
    rollback(&w, &[]).ok().says(&format!("release 1 ({})", &good[..7])).says("ConfigMap");
    w.sync(&[]).ok();
    assert_eq!((w.value("a"), column(&w, "bad")), ("good".into(), json!([null, true, null])));
    rollback(&w, &[]).failed().says("no earlier release");
    rollback(&w, &["--to", "9"]).failed().says("no release 9");
    for (target, value) in [("2", "bad"), (&good[..7], "good")] {
        rollback(&w, &["--to", target]).ok();
        w.sync(&[]).ok();
        assert_eq!(w.value("a"), value);
    }
}

#[test]
fn history_says_what_changed_and_who_caused_it_and_a_rollback_says_what_it_undoes() {
    let w = world();
    for tag in ["web:1", "web:2"] {
        w.repo.write("web.yaml", deployment("web", 1, tag));
        w.repo.git(&["add", "-A"]);
        w.repo.git(&["commit", "-m", &format!("Ship {tag}"), "--author", "Release Team <releases@example.com>"]);
        w.sync(&[]).ok();
        w.roll_out("web", true);
    }
    w.run(&["history", "app", "-n", &w.ns])
        .ok()
        .says("web:1 -> web:2")
        .says("Release Team")
        .says("Ship web:2")
        .says(&w.user);
    assert_eq!(column(&w, "healthy"), json!([null, true]));
    let shown = w.diff(&["--release", "1"]).exits(1).says("+      - image: web:1").text();
    let summary: Vec<_> =
        shown.lines().filter(|line| line.starts_with("Images:") || line.starts_with("Objects:")).collect();
    assert!(summary.len() == 2 && summary[0].ends_with("web:2 -> web:1") && image(&w) == "web:2", "{shown}");

    let admin = w.plane.kubeconfig("admin");
    w.espalier(&["rollback", "app", "-n", &w.ns])
        .env("KUBECONFIG", &admin)
        .env("USER", "local")
        .run()
        .ok()
        .says(summary[0])
        .says(summary[1]);
    w.sync(&[]).ok();
    assert_eq!(column(&w, "by"), json!(["admin", w.user, w.user]));
    w.espalier(&["suspend", "app", "-n", &w.ns]).env("KUBECONFIG", &admin).env("USER", "local").run().ok();
    w.run(&["status", "app", "-n", &w.ns]).says("by admin").never_says("local@");
}

#[test]
fn a_rollback_returns_the_chart_version_and_inline_values_and_keeps_todays_secrets() {
    let w = world();
    let mut archives = Vec::new();
    for version in ["1.0.0", "1.1.0"] {
        charts::chart(&w, "db", "", "v{{ .Chart.Version }} {{ .Values.size }} {{ .Values.word }} ${region}");
        w.tool("helm", &["package", "repo/db", "--version", version]).run().ok();
        archives.push(std::fs::read(w.home.join(format!("db-{version}.tgz"))).unwrap());
    }
    w.repo.remove("db").write("README.md", "").commit();
    let published = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(1));
    let count = published.clone();
    let server = Server::http(move |request| {
        let versions = &["1.0.0", "1.1.0"][..count.load(std::sync::atomic::Ordering::SeqCst)];
        let entry =
            |version| json!({"apiVersion": "v2", "name": "db", "version": version, "urls": [format!("{version}.tgz")]});
        match versions.iter().position(|version| request.path == format!("/{version}.tgz")) {
            Some(at) => Reply::new(200, archives[at].clone()),
            None => Reply::of_json(
                200,
                &json!({"apiVersion": "v1", "entries": {"db": versions.iter().map(entry).collect::<Value>()}}),
            ),
        }
    });
    w.create("secrets", secret("values", json!({"values.yaml": "word: first"})));
    let sync = |size: &str, region: &str| {
        let chart = json!({"repo": server.url, "name": "db", "version": "^1"});
        let helm = json!({"chart": chart, "values": {"size": size}, "valuesFrom": [{"secretRef": {"name": "values"}}]});
        w.sync_with(json!({"helm": helm, "substitute": {"vars": {"region": region}}})).ok();
        w.value("db")
    };
    assert_eq!(sync("small", "east"), "v1.0.0 small first east");
    published.store(2, std::sync::atomic::Ordering::SeqCst);
    w.edit("secrets", "values", json!({"stringData": {"values.yaml": "word: rotated"}}));
    assert_eq!(sync("large", "west"), "v1.1.0 large rotated west");
    rollback(&w, &[]).ok().says("db 1.1.0 -> db 1.0.0");
    for _ in 0..2 {
        assert_eq!(sync("large", "west"), "v1.0.0 small rotated east");
    }
    assert_eq!(column(&w, "charts"), json!([["db 1.0.0"], ["db 1.1.0"], ["db 1.0.0"]]));
    w.run(&["history", "app", "-n", &w.ns, "-o", "json"]).never_says("small");
}

#[test]
fn during_a_rollout_a_rollback_returns_to_the_release_before_it_with_the_health_that_it_reached() {
    let w = world();
    w.commit("web.yaml", deployment("web", 1, "web:1"));
    let _daemon = w.daemon(&["--config", &w.config(w.document("app", json!({})))]);
    for (tag, succeed) in [("web:1", true), ("web:2", true), ("web:3", false)] {
        w.commit("web.yaml", deployment("web", 1, tag));
        end_rollout(&w, "web", tag, succeed);
        until("its health to be recorded", || {
            let newest = &history(&w, "app")[0];
            newest["images"][0]["to"] == tag && newest["healthy"] == succeed
        });
    }
    w.commit("web.yaml", deployment("web", 1, "web:4"));
    until("the rollout", || image(&w) == "web:4");
    rollback(&w, &[]).ok();
    until("the rollback", || image(&w) == "web:2");
}

#[test]
fn a_bad_release_is_tried_again_only_with_other_manifests_or_on_request() {
    let w = world();
    charts::chart(&w, "web", "", "x{{ randAlphaNum 9 }}");
    w.repo.write("web/templates/web.yaml", deployment("web", 1, "web:{{ .Values.tag }}")).commit();
    let config =
        |tag: &str| w.config(w.document("app", json!({"rollbackOnFailure": true, "helm": {"values": {"tag": tag}}})));
    let start = |tag: &str| w.espalier(&["sync", "--once", "--config", &config(tag)]).spawn();
    let mut pass = start("good");
    end_rollout(&w, "web", "web:good", true);
    pass.finish().ok();
    for is_requested in [false, true] {
        if is_requested {
            w.run(&["reconcile", "app", "-n", &w.ns]).ok();
        }
        let mut pass = start("bad");
        end_rollout(&w, "web", "web:bad", false);
        pass.finish().failed().says("is applied until the manifests change");
        end_rollout(&w, "web", "web:good", true);
        w.commit("README.md", is_requested.to_string());
        let mark = w.mark();
        start("bad").finish().failed().says("is applied until the manifests change");
        assert!(w.object_writes(mark).is_empty());
    }
    let mut pass = start("fixed");
    end_rollout(&w, "web", "web:fixed", true);
    pass.finish().ok();
    assert_eq!(column(&w, "healthy"), json!([true, true, false, true, false, true]));
}

#[test]
fn a_rollback_passes_a_closed_window_once_and_fails_on_a_suspended_sync() {
    let w = world();
    _ = (release_map(&w, "good"), release_map(&w, "bad"));
    w.run(&["suspend", "app", "-n", &w.ns]).ok();
    rollback(&w, &[]).failed().says("espalier resume app");
    w.run(&["resume", "app", "-n", &w.ns]).ok();
    let frozen = || w.sync_with(json!({"windows": [{"kind": "deny", "schedule": "0 * * * *", "duration": "2h"}]}));
    frozen().exits(4);
    assert_eq!(w.value("a"), "bad");
    rollback(&w, &[]).ok().says("though its window is closed");
    frozen().ok();
    frozen().exits(4);
    rollback(&w, &["--clear"]).ok().says("once its window opens");
    frozen().exits(4);
    assert_eq!(w.value("a"), "good");
}

fn stage(w: &World, name: &str, spec: Value) -> Value {
    w.document(name, json!({"source": {"path": name}, "timeout": "20s"}).with(spec))
}

fn ship(w: &World, staging: &str, prod: &str) {
    w.repo
        .write("staging/a.yaml", config_map("staging", staging))
        .write("prod/a.yaml", config_map("prod", prod))
        .commit();
}

#[test]
fn a_pinned_or_suspended_dependency_holds_back_only_what_it_lacks() {
    let w = world();
    ship(&w, "1", "1");
    let prod = stage(&w, "prod", json!({"dependsOn": [{"name": "staging"}]}));
    let daemon = w.daemon(&["--config", &w.config([stage(&w, "staging", json!({})), prod])]);
    let runs = |staging: &str, prod: &str| {
        let has = |name, value| w.exists("configmaps", name) && w.value(name) == value;
        until("the releases", || has("staging", staging) && has("prod", prod));
    };
    let waits = |why: &str| until(why, || daemon.state("prod")["message"].as_str().is_some_and(|it| it.contains(why)));
    runs("1", "1");
    ship(&w, "2", "2");
    runs("2", "2");
    w.run(&["suspend", "staging", "-n", &w.ns]).ok();
    ship(&w, "2", "3");
    runs("2", "3");
    ship(&w, "4", "4");
    waits("it is suspended, and lacks the manifests");
    w.run(&["resume", "staging", "-n", &w.ns]).ok();
    runs("4", "4");
    w.run(&["rollback", "staging", "-n", &w.ns]).ok();
    runs("2", "4");
    ship(&w, "4", "5");
    waits("it is pinned, and lacks the manifests");
    assert_eq!(w.value("prod"), "4");
    w.run(&["rollback", "staging", "-n", &w.ns, "--clear"]).ok();
    runs("4", "5");
}

#[test]
fn a_single_run_asks_the_same_of_a_dependency_that_another_job_runs() {
    let w = world();
    let run = |syncs: &[Value]| w.run(&["sync", "--once", "--config", &w.config(syncs)]);
    let staging = stage(&w, "staging", json!({}));
    let prod = stage(&w, "prod", json!({"dependsOn": [{"name": "staging"}], "timeout": "5s"}));
    ship(&w, "1", "1");
    run(std::slice::from_ref(&staging)).ok();
    ship(&w, "1", "2");
    run(std::slice::from_ref(&prod)).ok();
    ship(&w, "3", "3");
    run(std::slice::from_ref(&prod)).failed().says("it has not applied");
    w.run(&["suspend", "staging", "-n", &w.ns]).ok();
    run(&[staging.clone(), prod.clone()]).failed().says("it is suspended, and lacks");
    assert_eq!(w.value("prod"), "2");
    w.run(&["resume", "staging", "-n", &w.ns]).ok();
    run(&[staging, prod]).ok();
    assert_eq!(w.value("prod"), "3");
}

#[test]
fn a_dependency_that_need_not_be_healthy_is_waited_for_only_until_it_is_applied() {
    for mode in [&["--once"][..], &[]] {
        let w = world();
        w.repo
            .write("staging/web.yaml", deployment("web", 1, "web:1"))
            .write("prod/a.yaml", config_map("prod", "1"))
            .commit();
        let prod = stage(&w, "prod", json!({"dependsOn": [{"name": "staging", "healthy": false}]}));
        let config = w.config([stage(&w, "staging", json!({"wait": true, "timeout": "5m"})), prod]);
        let _agent = w.espalier(&["sync", "--config", &config]).args(mode).spawn();
        await_object(&w, "configmaps", "prod");
        assert!(w.exists("deployments", "web"));
    }
}

#[test]
fn a_commit_waits_for_the_dependency_of_a_dependency_that_it_leaves_unchanged() {
    let w = world();
    w.repo.write("middle/a.yaml", config_map("middle", "1"));
    ship(&w, "1", "1");
    let after = |name, other| stage(&w, name, json!({"dependsOn": [{"name": other}]}));
    let config = w.config([stage(&w, "staging", json!({})), after("middle", "staging"), after("prod", "middle")]);
    let once = || w.run(&["sync", "--once", "--config", &config]);
    once().ok();
    w.run(&["suspend", "staging", "-n", &w.ns]).ok();
    ship(&w, "2", "2");
    once().failed().says("in turn, and it is suspended");
    w.run(&["status", "prod", "-n", &w.ns]).says("failed").says("in turn");
    let daemon = w.daemon(&["--config", &config]);
    until("the wait", || daemon.state("prod")["message"].as_str().is_some_and(|it| it.contains("in turn")));
    assert_eq!(w.value("prod"), "1");
    w.run(&["resume", "staging", "-n", &w.ns]).ok();
    until("the release", || w.value("prod") == "2");
}

#[test]
fn a_commit_waits_for_the_health_of_a_dependency_behind_one_that_has_not_run() {
    let w = world();
    w.repo.write("middle/a.yaml", config_map("middle", "1"));
    ship(&w, "1", "1");
    let after = |name, other| stage(&w, name, json!({"dependsOn": [{"name": other}], "timeout": "6s"}));
    let run = |sync: &Value| w.run(&["sync", "--once", "--config", &w.config(sync.clone())]);
    let (staging, prod) = (stage(&w, "staging", json!({})), after("prod", "middle"));
    _ = (run(&staging).ok(), run(&after("middle", "staging")).ok(), run(&prod).ok());
    w.repo.write("staging/web.yaml", deployment("web", 1, "web:2"));
    ship(&w, "2", "2");
    run(&staging).ok();
    run(&prod).failed().says("in turn, and").says("Deployment");
    assert_eq!(w.value("prod"), "1");
    w.roll_out("web", true);
    run(&prod).ok();
    assert_eq!(w.value("prod"), "2");
}

#[test]
fn a_rollback_returns_to_the_secret_that_a_release_named() {
    let w = world();
    w.commit("a.yaml", config_map("a", "${word}"));
    let sync = |name| w.sync_with(json!({"substitute": {"from": [{"secretRef": {"name": name}}]}})).ok();
    for name in ["good-vars", "bad-vars"] {
        w.create("secrets", secret(name, json!({"word": format!("from {name}")})));
        sync(name);
    }
    rollback(&w, &[]).ok().says("pinned to release 1");
    sync("bad-vars");
    assert_eq!(w.value("a"), "from good-vars");
}

#[test]
fn an_image_that_held_a_secret_is_not_shown_once_that_has_left_the_variables() {
    let w = world();
    let spec = json!({"substitute": {"from": [{"secretRef": {"name": "vars"}}]}});
    w.create("secrets", secret("vars", json!({"tag": "first-secret", "word": "other-secret"})));
    for image in ["web:${tag}", "web:plain"] {
        w.commit("web.yaml", deployment("web", 1, image).annotated("example.com/word", "${word}"));
        w.sync_with(spec.clone()).ok();
        w.edit("secrets", "vars", json!({"data": {"tag": null}}));
    }
    w.run(&["history", "app", "-n", &w.ns]).ok().says("web:plain").never_says("first-secret");
}

#[test]
fn a_dependency_is_in_step_under_either_name_of_the_default_branch_and_not_while_it_owes_a_rollback() {
    let w = world();
    let run = |sync: &Value| w.run(&["sync", "--once", "--config", &w.config(sync.clone())]);
    let staging = w.document("staging", json!({"source": {"path": "staging", "ref": "main"}}));
    let prod = stage(&w, "prod", json!({"dependsOn": [{"name": "staging"}], "timeout": "4s"}));
    ship(&w, "1", "1");
    _ = (run(&staging).ok(), run(&prod).ok());
    ship(&w, "2", "2");
    run(&prod).failed().says("it has not applied");
    run(&staging).ok();
    w.run(&["rollback", "staging", "-n", &w.ns]).ok();
    run(&prod).failed().says("it is pinned");
    assert_eq!(w.value("prod"), "1");
}

#[test]
fn a_rollback_passes_over_a_release_that_differs_only_in_a_rotated_secret_and_shows_no_old_one() {
    let w = world();
    w.create("secrets", secret("vars", json!({"tag": "first-secret"})));
    let sync = || w.sync_with(json!({"substitute": {"from": [{"secretRef": {"name": "vars"}}]}})).ok();
    w.repo.write("web.yaml", deployment("web", 1, "web:${tag}"));
    for (file, content) in [("a.yaml", config_map("a", "good")), ("a.yaml", config_map("a", "bad"))] {
        w.commit(file, content);
        sync();
    }
    w.commit("README.md", "Words.\n");
    w.edit("secrets", "vars", json!({"stringData": {"tag": "second-secret"}}));
    sync();
    w.run(&["history", "app", "-n", &w.ns]).ok().never_says("first-secret").never_says("second-secret");
    rollback(&w, &["--to", "2"]).failed().says("only in values from Secrets");
    rollback(&w, &[]).ok().says("pinned to release 1");
    sync();
    assert_eq!((w.value("a"), image(&w)), ("good".into(), "web:second-secret".into()));
}

#[test]
fn a_hand_edit_lends_a_release_no_health() {
    let w = world();
    w.commit("web.yaml", deployment("web", 1, "web:broken"));
    w.sync(&[]).ok();
    w.kubectl(&["set", "image", "deployment/web", "*=web:by-hand"]);
    w.roll_out("web", true);
    w.commit("web.yaml", deployment("web", 1, "web:2"));
    w.sync(&[]).ok();
    assert_eq!(column(&w, "healthy"), json!([null, null]));
}

#[test]
fn a_stream_of_unrelated_commits_does_not_put_off_rollback_on_failure() {
    assert_falls_back_under_commits(&world());
}

#[test]
fn a_stream_of_unrelated_commits_does_not_put_off_rollback_on_failure_between_waves() {
    let w = world();
    w.repo.write("later.yaml", config_map("later", "1").annotated("espalier.dev/wave", "1"));
    assert_falls_back_under_commits(&w);
}

#[test]
fn a_stream_of_unrelated_commits_does_not_put_off_rollback_on_failure_while_a_hook_hangs() {
    let w = world();
    w.commit("a.yaml", config_map("a", "good"));
    let config = w.config(w.document("app", json!({"rollbackOnFailure": true, "timeout": "12s"})));
    let daemon = w.daemon(&["--config", &config]);
    daemon.settle("app", "succeeded");
    w.repo.write("check.yaml", job("check", "check").annotated("argocd.argoproj.io/hook", "PostSync"));
    w.commit("a.yaml", config_map("a", "bad"));
    until("the hook", || w.exists("jobs", "check"));
    commit_until(&w, || w.value("a") == "good");
}

#[test]
fn a_charts_readme_does_not_bring_back_a_release_that_was_rolled_back() {
    let w = world();
    w.repo.write("Chart.yaml", "apiVersion: v2\nname: small\nversion: 1.0.0\n");
    w.repo.write("templates/web.yaml", deployment("web", 1, "{{ .Files.Get `image.txt` }}"));
    let start = || w.pass("app").args(["--rollback-on-failure"]).spawn();
    for (value, succeeds) in [("good", true), ("bad", false)] {
        w.commit("image.txt", value);
        let mut pass = start();
        end_rollout(&w, "web", value, succeeds);
        pass.finish().exits(i32::from(!succeeds));
    }
    w.commit("README.md", "Words.\n");
    let mark = w.mark();
    start().finish().failed().says("until the manifests change");
    assert!(image(&w) == "good" && w.object_writes(mark).is_empty());
}

fn commit_until(w: &World, holds: impl Fn() -> bool) {
    let mut numbers = 0..;
    until("the return", || {
        w.commit("README.md", numbers.next().unwrap().to_string());
        std::thread::sleep(std::time::Duration::from_secs(1));
        holds()
    });
}

fn assert_falls_back_under_commits(w: &World) {
    w.commit("web.yaml", deployment("web", 1, "web:good"));
    let config = w.config(w.document("app", json!({"rollbackOnFailure": true, "timeout": "12s"})));
    let daemon = w.daemon(&["--config", &config]);
    end_rollout(w, "web", "web:good", true);
    daemon.settle("app", "succeeded");
    if w.exists("configmaps", "later") {
        w.repo.write("later.yaml", config_map("later", "2").annotated("espalier.dev/wave", "1"));
    }
    w.commit("web.yaml", deployment("web", 1, "web:stuck"));
    until("the rollout", || image(w) == "web:stuck");
    commit_until(w, || image(w) == "web:good");
}

#[test]
fn a_return_that_is_rejected_is_not_called_a_rollback() {
    let w = world();
    let fixed = |value| config_map("fixed", value).with(json!({"immutable": value == "new"}));
    let start = || w.pass("app").args(["--rollback-on-failure"]).spawn();
    for (value, succeeds) in [("old", true), ("new", false)] {
        w.repo.write("fixed.yaml", fixed(value)).write("web.yaml", deployment("web", 1, value)).commit();
        let mut pass = start();
        end_rollout(&w, "web", value, succeeds);
        let ended = pass.finish().exits(i32::from(!succeeds)).never_says("is applied until");
        assert_eq!(ended.text().contains("has failed too"), !succeeds);
    }
    w.run(&["status", "-n", &w.ns]).says("failed").never_says("rolled back");
}
