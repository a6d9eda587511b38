//! What the page and the API show, set beside what `status` says.

use super::*;
use crate::world;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

fn page(w: &World, agent: &Daemon) -> String {
    agent.get(&format!("/?namespace={}&name=app", w.ns)).1
}

/// Each object's name, with its health or else its action.
fn objects(report: &Value) -> BTreeSet<String> {
    let text = |value: &Value| value.as_str().map(String::from);
    let line = |it: &Value| Some(format!("{} {}", text(&it["name"])?, text(&it["health"]).or(text(&it["action"]))?));
    report["objects"].as_array().into_iter().flatten().filter_map(line).collect()
}

#[track_caller]
fn assert_both_show(w: &World, agent: &Daemon, expected: &[&str]) {
    let expected: BTreeSet<_> = expected.iter().map(|line| (*line).to_owned()).collect();
    until(&format!("the API to show {expected:?}"), || objects(&agent.state("app")) == expected);
    assert_eq!(objects(&status(w)), expected);
}

#[track_caller]
fn status(w: &World) -> Value {
    w.run(&["status", "app", "-n", &w.ns, "-o", "json"]).ok().report()
}

/// Waits until the API and `status` agree on this outcome, the revision and the errors, and both say `words`.
#[track_caller]
fn assert_both_say(w: &World, agent: &Daemon, outcome: &str, words: &str) {
    until(&format!("the API and status to agree on {outcome} and {words:?}"), || {
        let both = [agent.state("app"), status(w)];
        both.iter().all(|report| report["outcome"] == outcome && report.to_string().contains(words))
            && ["revision", "errors"].iter().all(|field| both[0][field] == both[1][field])
    });
}

/// The words of the first `approve` command in `text`.
#[track_caller]
fn approve_command(text: &str) -> Vec<String> {
    let (_, rest) = text.split_once("espalier approve app").unwrap_or_else(|| panic!("no command in {text}"));
    let flags = rest.split(['<', '`', '\n']).next().unwrap().split_whitespace();
    ["approve", "app"].into_iter().chain(flags).map(String::from).collect()
}

#[test]
fn holds_and_degraded_objects_stay_on_show_whatever_keeps_a_pass_from_the_objects() {
    let w = world();
    w.commit("all.yaml", [config_map("a", "1"), deployment("web", 1, "app:1"), claim("orders")]);
    w.sync(&[]).ok();
    w.commit("all.yaml", [config_map("a", "1"), deployment("web", 1, "app:1")]);
    w.sync(&[]).held();
    w.roll_out("web", false);
    let shows_all = |spec: Value, words: &str| {
        let agent = w.daemon(&["--config", &w.config([w.document("app", spec)])]);
        until(words, || agent.state("app").to_string().contains(words));
        assert_both_show(&w, &agent, &["a healthy", "orders hold", "web degraded"]);
        let page = page(&w, &agent);
        assert!(page.contains("1 deletion") && page.contains("ProgressDeadlineExceeded"), "{page}");
        assert_eq!(agent.metric("espalier_held_deletions"), 1.0);
        agent.stop();
    };
    shows_all(json!({"suspend": true}), "suspended by");
    w.run(&["status", "-n", &w.ns]).ok().says("held, suspended");
    shows_all(json!({"dependsOn": [{"name": "absent", "namespace": "elsewhere"}]}), "waiting for the Sync");
    w.commit("typo.yaml", "kind: [");
    shows_all(json!({}), "typo.yaml");
    std::fs::rename(&w.repo.path, w.home.join("away")).unwrap();
    shows_all(json!({}), r#""code":"source""#);
}

#[test]
fn a_wait_shows_the_commit_and_the_objects_that_it_waits_for() {
    let w = world();
    w.commit("all.yaml", config_maps("old", 0..2));
    let agent = serving(&w, json!({"wait": true, "timeout": "1h"}));
    w.commit("all.yaml", [config_map("old0", "1"), deployment("web", 1, "app:1")]);
    agent.settle("app", "skipped");
    assert_both_show(&w, &agent, &["old0 healthy", "web progressing"]);
    assert_both_say(&w, &agent, "skipped", "waiting for");
    w.run(&["status", "app", "-n", &w.ns]).ok().says("waiting for").never_says("interrupted");
    w.roll_out("web", true);
    agent.settle("app", "succeeded");
    w.run(&["status", "app", "-n", &w.ns]).ok().never_says("waiting");
}

#[test]
fn status_names_the_dependency_that_a_commit_waits_for_until_it_is_applied() {
    let w = world();
    w.repo.write("db/a.yaml", config_map("db", "1")).write("app/a.yaml", config_map("a", "1")).commit();
    let app = of_folder(&w, "app", json!({"dependsOn": [{"name": "db"}], "timeout": "1h"}));
    let agent = w.daemon(&["--config", &w.config([of_folder(&w, "db", json!({})), app])]);
    agent.settle("app", "succeeded");
    w.repo.write("db/web.yaml", deployment("web", 1, "app:1")).write("app/a.yaml", config_map("a", "2")).commit();
    let words = format!("waiting for the Sync {}/db", w.ns);
    assert_both_say(&w, &agent, "succeeded", &words);
    w.run(&["status", "app", "-n", &w.ns]).ok().says(&words).says("espalier status db");
    w.run(&["status", "-n", &w.ns]).ok().says("succeeded, waiting");
    w.roll_out("web", true);
    agent.settle("app", "succeeded");
    w.run(&["status", "-n", &w.ns]).ok().never_says("waiting");
}

#[test]
fn a_failure_is_told_alike_and_a_suspension_does_not_hide_it() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let agent = serving(&w, json!({}));
    w.commit("typo.yaml", "kind: [");
    assert_both_say(&w, &agent, "failed", "typo.yaml");
    command(&w, "suspend", &[]);
    assert_both_say(&w, &agent, "skipped", "typo.yaml");
    let shown = page(&w, &agent);
    assert!(shown.contains("typo.yaml") && shown.contains("Suspended by"), "{shown}");
    command(&w, "resume", &[]);
    std::fs::rename(&w.repo.path, w.home.join("away")).unwrap();
    assert_both_say(&w, &agent, "failed", r#""code":"source""#);
}

#[test]
fn a_rollout_that_a_suspension_cuts_short_has_not_failed() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let agent = serving(&w, json!({"wait": true}));
    w.commit("web.yaml", deployment("web", 1, "app:1"));
    until("the wait", || agent.state("app")["message"].as_str().is_some_and(|it| it.contains("Deployment")));
    command(&w, "suspend", &[]);
    until("no failure", || {
        let state = agent.state("app");
        state["message"].as_str().is_some_and(|it| it.contains("suspended")) && state["errors"] == json!([])
    });
    w.run(&["status", "-n", &w.ns]).ok().says("suspended").never_says("failed");
    w.roll_out("web", true);
    command(&w, "resume", &[]);
    agent.settle("app", "succeeded");
}

#[test]
fn nothing_is_shown_as_healthy_while_the_api_server_hangs() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let hangs = Arc::new(AtomicBool::new(false));
    let gate = hangs.clone();
    let proxy = w.proxy(move |_| if gate.load(SeqCst) { Answer::Stall } else { Answer::Forward });
    let agent = serving_with(&w, hourly(), &["--kubeconfig", &proxy.kubeconfig]);
    at_rest(&w);
    hangs.store(true, SeqCst);
    let state = agent.settle("app", "failed");
    assert_eq!((&state["errors"][0]["code"], objects(&state)), (&json!("cluster"), ["a unknown".to_owned()].into()));
    assert!(page(&w, &agent).contains("The cluster cannot be reached"));
    assert_eq!(agent.get("/healthz").0, 200);
    hangs.store(false, SeqCst);
    agent.settle("app", "succeeded");
}

#[test]
fn drift_during_a_suspension_names_each_editor_and_is_shown_as_repaired_after_it() {
    let w = world();
    let data = json!({"data": {"left": "1", "right": "1"}});
    w.commit("all.yaml", [config_map("a", "1").with(data), config_map("b", "1")]);
    let agent = serving(&w, hourly());
    command(&w, "suspend", &[]);
    await_outcome(&agent, "app", "skipped");
    w.edit_as("ann", "configmaps", "a", json!({"data": {"left": "2"}}));
    w.edit_as("bob", "configmaps", "a", json!({"data": {"right": "2"}}));
    w.delete("configmaps", "b");
    agent.await_log("was changed by ann at /data/left, and by bob at /data/right");
    assert_both_show(&w, &agent, &["a healthy", "b progressing"]);
    until("a line for each", || page(&w, &agent).matches("not repaired").count() == 3);
    let shown = page(&w, &agent);
    for (editor, field) in [("ann", "left"), ("bob", "right")] {
        assert!(shown.contains(&format!("<strong>{editor}</strong></p><p><code>/data/{field}</code>")), "{shown}");
    }
    command(&w, "resume", &[]);
    agent.settle("app", "succeeded");
    assert_both_show(&w, &agent, &["a healthy", "b healthy"]);
    let shown = page(&w, &agent);
    assert!(!shown.contains("not repaired") && !shown.contains(" times"), "{shown}");
}

#[test]
fn each_printed_approve_command_releases_only_what_was_shown_with_it() {
    let w = world();
    w.commit("all.yaml", [config_map("a", "1"), claim("logs"), claim("orders")]);
    w.sync(&[]).ok();
    w.commit("all.yaml", [config_map("a", "1"), claim("orders")]);
    let once = approve_command(&w.sync(&[]).held().err);
    let agent = w.daemon(&["--config", &w.config([w.document("app", json!({}))])]);
    agent.settle("app", "held");
    let status = w.run(&["status", "app", "-n", &w.ns]).ok().out;
    let stale = [once, approve_command(&status), approve_command(&page(&w, &agent)), approve_command(&agent.log())];
    let token = |words: &[String]| words.iter().skip_while(|word| *word != "--holds").nth(1).unwrap().clone();
    assert!(stale.iter().all(|words| token(words) == token(&stale[0])), "{stale:?}");

    let head = w.commit("all.yaml", config_map("a", "1"));
    agent.settle("app", "held");
    for words in &stale {
        w.espalier(&[]).args(words).run().failed().says("nothing was approved");
    }
    let at_head = ["approve", "app", "-n", &w.ns, "--revision", &head, "--holds", &token(&stale[0])];
    w.run(&at_head).failed().says("other deletions");
    w.espalier(&[]).args(approve_command(&page(&w, &agent))).run().ok().says("approved 2 deletions");
    agent.settle("app", "succeeded");
}

#[test]
fn an_edit_during_a_suspension_is_undone_after_it_even_if_the_newest_commit_is_broken() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let agent = serving(&w, json!({}));
    w.commit("typo.yaml", "kind: [");
    agent.settle("app", "failed");
    command(&w, "suspend", &[]);
    await_outcome(&agent, "app", "skipped");
    let overview = agent.get("/").1;
    assert!(overview.contains(">failed<") && overview.contains(">suspended<"), "{overview}");
    set_value(&w, "a", "edited");
    agent.await_log("not repaired");
    command(&w, "resume", &[]);
    await_value(&w, "a", "1");
}

#[test]
fn an_edit_during_a_suspension_is_undone_after_it_while_the_pass_waits_for_a_dependency_or_a_wave() {
    for folder in ["db", "app"] {
        let w = world();
        let late = config_map("a", "1").annotated("espalier.dev/wave", "1");
        w.repo.write("db/a.yaml", config_map("db", "1")).write("app/a.yaml", late).commit();
        let app = of_folder(&w, "app", json!({"dependsOn": [{"name": "db"}], "timeout": "1h"}));
        let agent = w.daemon(&["--config", &w.config([of_folder(&w, "db", json!({})), app])]);
        agent.settle("app", "succeeded");
        command(&w, "suspend", &[]);
        await_outcome(&agent, "app", "skipped");
        set_value(&w, "a", "edited");
        agent.await_log("not repaired");
        w.commit(&format!("{folder}/web.yaml"), deployment("web", 1, "app:1"));
        command(&w, "resume", &[]);
        await_value(&w, "a", "1");
        assert!(agent.state("app")["message"].as_str().unwrap().contains("waiting for"));
    }
}

#[test]
fn status_gives_up_on_an_api_server_that_hangs() {
    let w = world();
    let proxy = w.proxy(|_| Answer::Stall);
    w.run(&["status", "app", "-n", &w.ns, "--kubeconfig", &proxy.kubeconfig]).failed().says("gave no answer");
}

#[test]
fn printed_commands_lead_to_the_context_that_the_sync_names() {
    let w = world();
    let config = w.config([w.document("app", json!({"cluster": {"context": "lab"}}))]);
    w.commit("all.yaml", [config_map("a", "1"), claim("logs")]);
    w.sync(&[]).ok();
    w.commit("all.yaml", config_map("a", "1"));
    let once = w.run(&["sync", "--once", "--config", &config]).held().err;
    let agent = w.daemon(&["--config", &config]);
    agent.settle("app", "held");
    for text in [once, page(&w, &agent), agent.log()] {
        assert!(approve_command(&text).join(" ").contains("--context lab"), "{text}");
    }
    command(&w, "suspend", &[]);
    let resume = format!("espalier resume app -n {} --context lab", w.ns);
    agent.await_log(&resume);
    assert!(page(&w, &agent).contains(&resume));
}
