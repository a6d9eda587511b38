//! Seeing why an app is not up: Pods, Events, logs, manifests, diffs and drift.

use super::*;

#[test]
fn an_objects_live_state_pods_events_and_logs_each_take_the_users_own_right() {
    let w = world();
    w.commit("app/all.yaml", [deployment("web", 1, "app:1"), secret("key", json!({"password": "hush-hush"}))]);
    allow(&w, "get", &[]);
    let agent = serving(&w, [sync(&w, "app", json!({}))]);
    until("the objects", || w.exists("deployments", "web") && w.exists("secrets", "key"));
    let _logs = w.crash_loop("web", "\u{1b}[31mfatal\u{1b}[0m: <no table>\n");
    let object = page_of(&w, "app", &format!("&object=apps/Deployment/{}/web", w.ns));
    let log = format!("{object}&pod=web-1-x&container=app");
    let page = await_words(&w, &agent, &object, "ProgressDeadlineExceeded");
    assert!(
        page.contains("image: app:1")
            && page.contains("You may not get deployments")
            && page.contains("You may not list events")
    );
    assert!(
        !page.contains(&w.uid("deployments", "web")) && !page.contains("restarts") && !page.contains("Back-off"),
        "{page}"
    );
    assert!(!get(&w, &agent, &log).text().contains("fatal"));

    allow_reading(&w, &["deployments", "replicasets", "pods", "events", "secrets"]);
    await_words(&w, &agent, &object, "5 restarts");
    let page = await_words(&w, &agent, &object, "Back-off restarting");
    for words in [">web-1<", ">web-1-x<", "CrashLoopBackOff", "Error, exit code 1", &w.uid("deployments", "web")] {
        assert!(page.contains(words), "no {words} in {page}");
    }
    assert!(!await_words(&w, &agent, &log, "You may not get pods/log").contains("fatal"));
    allow_reading(&w, &["pods/log"]);
    await_words(&w, &agent, &log, "fatal: &lt;no table&gt;");
    await_words(&w, &agent, &format!("{log}&tab=previous"), "previous\nfatal");

    w.kubectl_with(&["apply", "-f", "-"], secret("key", json!({"password": "hush-hush"})));
    let page = await_words(
        &w,
        &agent,
        &page_of(&w, "app", &format!("&object=/Secret/{}/key", w.ns)),
        &w.uid("secrets", "key"),
    );
    assert!(
        page.matches("password").count() >= 2 && !page.contains("hush-hush") && !page.contains(&base64("hush-hush")),
        "{page}"
    );
    w.create("configmaps", config_map("unmanaged", "private"));
    assert_eq!(get(&w, &agent, &page_of(&w, "app", &format!("&object=/ConfigMap/{}/unmanaged", w.ns))).status, 404);
}

#[test]
fn the_diff_shows_what_is_rejected_and_held_and_its_live_side_only_to_who_may_read_that() {
    let w = world();
    let rest = |value| [config_map("a", value), secret("key", json!({"password": format!("hush-{value}")}))];
    w.repo
        .write("app/all.yaml", rest("before"))
        .write("app/data.yaml", claim("data"))
        .write("app/web.yaml", deployment("web", 1, "app:1"))
        .commit();
    allow(&w, "get", &[]);
    let agent = serving(&w, [sync(&w, "app", json!({}))]);
    await_value(&w, "a", "before");
    w.repo.write("app/all.yaml", rest("after")).write("app/web.yaml", deployment("web", -1, "app:1")).commit();
    await_words(&w, &agent, &page_of(&w, "app", ""), "The last pass failed");
    let diff = page_of(&w, "app", "&tab=diff");
    let page = await_words(&w, &agent, &diff, "+  replicas: -1");
    assert!(
        page.contains("+  value: after") && page.contains("live side is hidden") && !page.contains("value: before"),
        "{page}"
    );
    allow_reading(&w, &["*"]);
    let page = await_words(&w, &agent, &diff, "-  value: before");
    assert!(page.contains("-  replicas: 1") && page.contains("*** (after)") && !page.contains("hush"), "{page}");

    let mark = w.mark();
    await_words(&w, &agent, &diff, "rejected");
    assert!(w.object_writes(mark).is_empty());
    w.repo.remove("app/data.yaml").write("app/web.yaml", deployment("web", 1, "app:1")).commit();
    assert!(await_words(&w, &agent, &diff, "deletion held").contains("-kind: PersistentVolumeClaim"));
}

#[test]
fn edits_made_while_no_agent_ran_show_with_each_editor_and_a_commit_is_no_edit() {
    let w = world();
    let maps = |value| ["a", "b", "c"].map(|name| config_map(name, "1").with(json!({"data": {"other": value}})));
    w.commit("app/all.yaml", [&maps("1")[..], &[config_map("same", "1")]].concat());
    let config = w.config([sync(&w, "app", json!({}))]);
    w.run(&["sync", "--once", "--config", &config]).ok();
    w.edit_as("night-shift", "configmaps", "a", json!({"data": {"value": "edited"}}));
    w.edit_as("day-shift", "configmaps", "same", json!({"data": {"value": "edited"}}));
    w.delete("configmaps", "b");
    w.commit("app/all.yaml", [&maps("2")[..], &[config_map("same", "1")]].concat());
    w.run(&["sync", "--once", "--config", &config]).ok();
    let mark = w.mark();
    w.run(&["sync", "--once", "--config", &config]).ok();
    assert!(w.writes(mark).is_empty());

    w.edit_as("weekend", "configmaps", "c", json!({"data": {"value": "edited"}}));
    allow(&w, "get", &[]);
    let agent = w.daemon(&["--config", &config, "--token-login"]);
    let route = format!("/api/v1/syncs/{}/app", w.ns);
    let line = |it: &Value| {
        json!([it["id"]["name"], it["wasDeleted"], it["edit"]["manager"], it["edit"]["fields"], it["state"]])
    };
    let mut lines = Vec::new();
    until("the last repair", || {
        lines = get(&w, &agent, &route).json()["record"]["drift"].as_array().into_iter().flatten().map(line).collect();
        lines.iter().filter(|it| it[4] == "repaired").count() == 4
    });
    lines.sort_by_key(Value::to_string);
    let edited = |name, manager| json!([name, false, manager, ["/data/value"], "repaired"]);
    let deleted = json!(["b", true, null, [], "repaired"]);
    assert_eq!(lines, [edited("a", "night-shift"), deleted, edited("c", "weekend"), edited("same", "day-shift")]);
    await_words(&w, &agent, &page_of(&w, "app", ""), "night-shift");
}

#[test]
fn an_observed_difference_shows_with_no_secret_value_and_a_commit_links_to_its_forge() {
    let w = world();
    w.commit("app/all.yaml", [config_map("a", "in-git"), secret("s", json!({"password": "hush-hush"}))]);
    w.kubectl_with(&["create", "-f", "-"], config_map("a", "by-hand"));
    let commit = w.commit("live/a.yaml", config_map("live", "1"));
    let _git = w.repo.serve();
    let syncs = [sync(&w, "app", json!({"mode": "observe"})), sync(&w, "live", json!({"source": {"ref": "main"}}))];
    let agent = w.daemon(&["--config", &w.config(syncs)]);
    let page = await_words(&w, &agent, &page_of(&w, "app", ""), "2 pending differences");
    assert!(page.contains(">observing<") && page.contains("would create") && page.contains("in-git"));
    assert!(page.contains(">Source<") && page.contains("Branch or tag"), "{page}");
    for text in [page, agent.get("/api/v1/syncs").1] {
        assert!(text.contains("-  value: by-hand"), "{text}");
        assert!(!text.contains("hush-hush") && !text.contains(&base64("hush-hush")), "{text}");
    }
    assert!(await_words(&w, &agent, &page_of(&w, "live", ""), &format!("/commit/{commit}\"")).contains(">main<"));
}
