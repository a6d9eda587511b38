//! What counts as proof.

use super::*;

/// Version 1, healthy on both clusters. Returns the config with these stages.
fn running(w: &World, far: &World, staging: Value, prod: Value) -> String {
    release(w, 1);
    let config = w.config(staged(w, json!({}), json!({})));
    once(w, &config).exits(WAITING);
    assert_eq!((version(w), version(far)), (1, 0));
    w.roll_out("web", true);
    once(w, &config).ok();
    far.roll_out("web", true);
    let config = w.config(staged(w, staging, prod));
    once(w, &config).ok();
    config
}

#[test]
fn production_keeps_and_repairs_its_release_until_staging_is_healthy_with_the_next() {
    let (w, far) = two_worlds();
    let config = running(&w, &far, json!({}), json!({}));
    let second = release(&w, 2);
    once(&w, &config).exits(WAITING);
    far.delete("deployments", "web");
    once(&w, &config).exits(WAITING);
    assert_eq!((version(&w), version(&far)), (2, 1));
    command(&w, &["status", "prod"]).ok().says("staging: it is not healthy");
    command(&w, &["status", "fleet"]).ok().says("env=staging").says("#1").says("waiting");

    w.roll_out("web", true);
    release(&w, 3);
    let prod = entry(&once(&w, &config).exits(WAITING), "prod");
    assert_eq!((version(&w), version(&far), &prod["revision"]), (3, 2, &json!(second)));
    w.roll_out("web", true);
    w.commit("prod/web.yaml", deployment("web", 1, "app:4"));
    once(&w, &config).ok();
    assert_eq!(version(&far), 4);
}

#[test]
fn a_sync_keeps_and_repairs_its_release_while_a_dependency_waits_at_its_gate() {
    let w = world();
    let sync = |name: &str, spec: Value| w.document(name, json!({"source": {"path": name}}).with(spec));
    let config = w.config([
        sync("base", json!({"promoteAfter": {"approve": true}})),
        sync("gated", json!({"dependsOn": [{"name": "base"}], "promoteAfter": {"syncs": [{"name": "free"}]}})),
        sync("free", json!({})),
        sync("same", json!({"dependsOn": [{"name": "base"}]})),
        sync("plain", json!({"dependsOn": [{"name": "same"}]})),
    ]);
    let changing = ["base", "gated", "plain"];
    let commit = |value| w.repo.write_all(changing.map(|it| (format!("{it}/a.yaml"), config_map(it, value)))).commit();
    let promote = || {
        command(&w, &["promote", "base"]).ok();
        once(&w, &config).ok().never_says("waits");
    };
    w.repo.write_all(["free", "same"].map(|it| (format!("{it}/a.yaml"), config_map(it, "1"))));
    commit("1");
    once(&w, &config).exits(WAITING);
    assert!(!w.exists("configmaps", "gated") && !w.exists("configmaps", "plain"));
    promote();

    commit("2");
    ["gated", "plain"].iter().for_each(|name| w.delete("configmaps", name));
    once(&w, &config).exits(WAITING);
    assert_eq!(changing.map(|it| w.value(it)), ["1"; 3]);
    command(&w, &["status", "plain"]).ok().says("/base, where");
    promote();
    assert_eq!(changing.map(|it| w.value(it)), ["2"; 3]);
}

#[test]
fn neither_a_suspended_stage_nor_a_release_that_it_has_rolled_back_from_is_proof() {
    let (w, far) = two_worlds();
    let config = running(&w, &far, json!({}), json!({}));
    release(&w, 2);
    once(&w, &config).exits(WAITING);
    command(&w, &["suspend", "-l", "env=staging"]).ok();
    w.roll_out("web", true);
    once(&w, &config).exits(WAITING).says("it is suspended");
    command(&w, &["resume", "-l", "env=staging"]).ok();

    command(&w, &["suspend", "-l", "env=prod", "--for", "2h"]).ok();
    once(&w, &config).exits(WAITING);
    command(&w, &["rollback", "staging"]).ok();
    command(&w, &["resume", "-l", "env=prod", "--config", &config]).ok();
    for _ in 0..2 {
        once(&w, &config).exits(WAITING);
        w.roll_out("web", true);
        assert_eq!((version(&w), version(&far)), (1, 1));
    }
    command(&w, &["suspend", "-l", "env=porod"]).failed();
}

#[test]
fn promotion_does_not_undo_a_rollback() {
    let (w, far) = two_worlds();
    let config = running(&w, &far, json!({}), json!({}));
    let prove = |version| {
        release(&w, version);
        once(&w, &config).text();
        w.roll_out("web", true);
        once(&w, &config).ok();
    };
    prove(2);
    command(&w, &["rollback", "prod"]).ok();
    prove(3);
    assert_eq!(version(&far), 1);
    command(&w, &["rollback", "prod", "--clear"]).ok();
    once(&w, &config).ok();
    assert_eq!(version(&far), 3);
}

#[test]
fn an_approval_is_for_the_proved_release_and_a_hotfix_for_one_commit() {
    let (w, far) = two_worlds();
    let config = running(&w, &far, json!({}), json!({"approve": true}));
    let second = release(&w, 2);
    once(&w, &config).exits(WAITING);
    command(&w, &["promote", "prod"]).failed();
    w.roll_out("web", true);
    once(&w, &config).exits(WAITING).says("espalier promote");
    command(&w, &["promote", "prod", "--revision", "0000000"]).failed();
    command(&w, &["promote", "-l", "env=prod", "--revision", &second[..7]]).ok();
    release(&w, 3);
    once(&w, &config).exits(WAITING);
    assert_eq!(version(&far), 2);

    command(&w, &["promote", "prod", "--skip-gates"]).exits(2);
    command(&w, &["promote", "prod", "--skip-gates", "--reason", "incident 7"]).ok();
    once(&w, &config).ok();
    release(&w, 4);
    once(&w, &config).exits(WAITING);
    assert_eq!(version(&far), 3);
    command(&w, &["history", "prod"]).ok().says("incident 7").says(&far.user);
}

#[test]
fn the_daemon_restarts_a_soak_on_a_relapse_and_keeps_it_through_commits_and_its_own_restart() {
    let (w, far) = two_worlds();
    let config = running(&w, &far, json!({"soak": "1h"}), json!({}));
    let agent = w.daemon(&["--config", &config]);
    let soak = || {
        let history = command(&w, &["history", "staging", "-o", "json"]).ok().json();
        history["history"].as_array().unwrap().iter().find(|it| it["number"] == 2).unwrap()["soak"].clone()
    };
    release(&w, 2);
    await_version(&w, 2);
    w.roll_out("web", true);
    await_wait(&w, &agent, "prod", "it soaks until");
    assert_eq!(agent.metric("espalier_promotion_waiting"), 1.0);
    assert!(agent.get("/metrics").1.contains(r#"name="prod",cluster="far""#));
    let first = soak();

    w.roll_out("web", false);
    await_wait(&w, &agent, "prod", "it is not healthy");
    w.roll_out("web", true);
    await_wait(&w, &agent, "prod", "it soaks until");
    let second = soak();
    assert_ne!(first, second);
    w.commit("README.md", "Words.\n");
    await_wait(&w, &agent, "prod", "it soaks until");
    let marks = [&w, &far].map(|it| (it, it.mark()));
    holds_for(A_WHILE, "no write", || marks.iter().all(|(it, mark)| it.object_writes(*mark).is_empty()));
    agent.stop().ok();

    let _agent = w.daemon(&["--config", &w.config(staged(&w, json!({"soak": "8s"}), json!({})))]);
    await_version(&far, 2);
    assert_eq!(soak(), second);
}

#[test]
fn a_change_to_the_template_waits_like_one_to_the_files() {
    let (w, far) = two_worlds();
    w.repo
        .write_all(["staging", "prod"].map(|env| (format!("{env}/web.yaml"), deployment("web", 1, "app:${tag}"))))
        .commit();
    let pass = |tag: &str| {
        let template = json!({"template": {"spec": {"substitute": {"vars": {"tag": tag}}}}});
        once(&w, &w.config(staged(&w, json!({}), json!({})).with(json!({"spec": template}))))
    };
    pass("1").exits(WAITING);
    w.roll_out("web", true);
    pass("1").ok();
    w.commit("README.md", "Words.\n");
    pass("2").exits(WAITING);
    far.delete("deployments", "web");
    pass("2").exits(WAITING);
    assert_eq!((version(&w), version(&far)), (2, 1));
    w.roll_out("web", true);
    pass("2").ok();
    assert_eq!(version(&far), 2);
}

#[test]
fn a_chart_that_generates_values_is_proved_by_its_inputs() {
    let (w, far) = two_worlds();
    let web = deployment("web", 1, "app:{{ .Values.tag }}").annotated("seed", "{{ randAlphaNum 12 }}");
    w.repo
        .write("chart/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n")
        .write("chart/templates/web.yaml", web);
    let template = json!({"template": {"spec": {"source": {"path": "chart"}}}});
    let config = w.config(staged(&w, json!({}), json!({})).with(json!({"spec": template})));
    for tag in [1, 2] {
        w.commit("chart/values.yaml", format!("tag: {tag}\n"));
        once(&w, &config).exits(WAITING);
        assert_eq!((version(&w), version(&far)), (tag, tag - 1));
        w.roll_out("web", true);
        once(&w, &config).ok();
        assert_eq!(version(&far), tag);
    }
}

#[test]
fn a_waiting_sync_keeps_its_choice_of_files_and_takes_a_rotated_secret() {
    let (w, far) = two_worlds();
    w.create("secrets", secret("vars", json!({"word": "first"})));
    let files = ["staging", "prod"].map(|env| (format!("{env}/a.yaml"), config_map("a", "${word}")));
    w.repo.write_all(files).write("prod/b.yaml", config_map("b", "1")).commit();
    let pass = |ignore: &str| {
        let spec = json!({"source": {"ignore": ignore}, "substitute": {"from": [{"secretRef": {"name": "vars"}}]}});
        let set = staged(&w, json!({}), json!({"approve": true})).with(json!({"spec": {"template": {"spec": spec}}}));
        once(&w, &w.config(set))
    };
    pass("none.yaml").exits(WAITING);
    command(&w, &["promote", "prod"]).ok();
    pass("none.yaml").ok();
    w.edit("secrets", "vars", json!({"stringData": {"word": "second"}}));
    pass("b.yaml").exits(WAITING);
    assert_eq!([far.value("a"), far.value("b")], ["second", "1"]);
}

#[test]
fn a_template_that_staging_cannot_render_does_not_pass_on_the_proof_of_the_one_before() {
    let (w, far) = two_worlds();
    w.repo.write_all(["staging", "prod"].map(|env| (format!("{env}/a.yaml"), config_map("a", "${tag}")))).commit();
    w.create("configmaps", config_map("only-prod", "1"));
    let pass = |substitute: Value| {
        let template = json!({"template": {"spec": {"substitute": substitute}}});
        once(&w, &w.config(staged(&w, json!({}), json!({})).with(json!({"spec": template}))))
    };
    pass(json!({"vars": {"tag": "one"}})).ok();
    pass(json!({"vars": {"tag": "two"}, "from": [{"configMapRef": {"name": "only-${env}"}}]}))
        .failed()
        .says("prod: succeeded");
    assert_eq!([w.value("a"), far.value("a")], ["one", "one"]);
}

#[test]
fn an_object_moves_between_gated_syncs_whichever_is_promoted_first() {
    let w = world();
    let for_each = json!([{"list": [{"env": "staging"}, {"env": "prod"}]}, {"folders": "apps/*"}]);
    let template = json!({"source": {"path": "${folder}"}, "substitute": {"vars": {"env": "${env}"}}});
    let stages = json!({"stages": [{"match": {"env": "staging"}}, {"match": {}, "approve": true}]});
    let config = w.config(set(&w, for_each, "${folderName}-${env}", template, stages));
    let promote = |chosen: &[&str]| {
        once(&w, &config).exits(WAITING);
        command(&w, &[&["promote"], chosen].concat()).ok();
        once(&w, &config)
    };
    let file =
        |app: &str, name: &str| (format!("apps/{app}/{name}.yaml"), config_map(&format!("{name}-${{env}}"), app));
    w.repo.write_all([file("a", "a"), file("b", "b"), file("b", "x")]).commit();
    promote(&["-l", "env=prod"]).ok();
    let uid = w.uid("configmaps", "x-prod");

    w.repo.remove("apps/b/x.yaml").write_all([file("a", "x")]).commit();
    promote(&["a-prod"]).exits(WAITING);
    promote(&["b-prod"]).ok();
    assert_eq!(w.value("x-prod"), "a");

    w.repo.remove("apps/a/x.yaml").write_all([file("b", "x")]).commit();
    promote(&["a-prod"]).exits(WAITING);
    command(&w, &["suspend", "b-staging"]).ok();
    w.repo.remove("apps/b/x.yaml").commit();
    once(&w, &config).held();
    assert_eq!(w.uid("configmaps", "x-prod"), uid);
}

#[test]
fn a_stage_with_no_objects_proves_nothing() {
    let (w, far) = two_worlds();
    let config = running(&w, &far, json!({}), json!({}));
    release(&w, 2);
    w.commit("staging/web.yaml", "");
    once(&w, &config).held().says("it has no objects");
    assert_eq!(version(&far), 1);
}

#[test]
fn a_rollback_of_the_set_needs_no_approval() {
    let (w, far) = two_worlds();
    let config = running(&w, &far, json!({}), json!({"approve": true}));
    let release_before =
        command(&w, &["history", "fleet", "-o", "json"]).ok().json()["history"][0]["number"].to_string();
    release(&w, 2);
    once(&w, &config).exits(WAITING);
    command(&w, &["promote", "prod", "--skip-gates", "--reason", "trial"]).ok();
    once(&w, &config).ok();
    command(&w, &["rollback", "fleet", "--to", &release_before]).ok();
    once(&w, &config).ok();
    assert_eq!((version(&w), version(&far)), (1, 1));
}

#[test]
fn a_renamed_sync_keeps_its_objects_until_its_heir_is_promoted() {
    let w = world();
    let template = json!({"source": {"path": "${folder}"}, "promoteAfter": {"approve": true}});
    let config = w.config(set(&w, json!([{"folders": "apps/*"}]), "${folderName}", template, json!({})));
    let rename = |from: &str, to: &str| {
        w.repo.git(&["mv", &format!("apps/{from}"), &format!("apps/{to}")]);
        w.repo.commit();
        once(&w, &config).exits(WAITING).says("is promoted, and has taken");
    };
    let promote = |name: &str| {
        command(&w, &["promote", name]).ok();
        once(&w, &config).ok()
    };
    w.commit("apps/first/a.yaml", config_map("a", "1"));
    once(&w, &config).exits(WAITING);
    promote("first");
    let uid = w.uid("configmaps", "a");
    rename("first", "second");
    promote("second").says("is retired");

    rename("second", "third");
    w.repo.remove("apps/third").commit();
    assert_eq!(entry(&once(&w, &config).held(), "second")["outcome"], "held");
    assert_eq!(w.uid("configmaps", "a"), uid);
}

#[test]
fn a_proved_commit_is_taken_only_while_the_branch_has_it() {
    for is_remote in [false, true] {
        let (w, far) = two_worlds();
        let _server = is_remote.then(|| w.repo.serve());
        let config = running(&w, &far, json!({}), json!({}));
        let prove = |version| {
            release(&w, version);
            once(&w, &config).exits(WAITING);
            w.roll_out("web", true);
        };
        prove(2);
        w.repo.git(&["reset", "--hard", "HEAD~1"]);
        prove(3);
        assert_eq!(version(&far), 1);
        prove(4);
        assert_eq!(version(&far), 3);
    }
}
