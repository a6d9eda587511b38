//! The commands that know a Sync by its ledger alone.

use espalier_lab::*;

use crate::world;

#[track_caller]
fn run(w: &World, words: &[&str]) -> Run {
    w.espalier(words).args(["-n", &w.ns]).run()
}

/// Runs the one command that `status` suggests and that starts with `espalier <verb>`.
#[track_caller]
fn follow_advice(w: &World, verb: &str) -> Run {
    let status = run(w, &["status", "app"]).ok();
    let advice =
        status.out.lines().find_map(|line| line.trim().strip_prefix("$ espalier ").filter(|it| it.starts_with(verb)));
    w.espalier(&[]).args(advice.unwrap_or_else(|| panic!("no advice to {verb}: {status:?}")).split(' ')).run()
}

#[test]
fn the_table_shows_each_syncs_state() {
    let w = world();
    assert_eq!(run(&w, &["status"]).ok().says("there is no Sync").out, "");
    assert_eq!(run(&w, &["status", "-o", "json"]).ok().json(), json!({"syncs": []}));
    let head = w.repo.write("good/a.yaml", config_map("a", "1")).write("bad/b.yaml", deployment("b", -1, "b")).commit();
    w.sync_as("good", &["--path", "good"]).ok();
    w.sync_as("bad", &["--path", "bad"]).failed();
    let table = run(&w, &["status"]).ok().out;
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().take(4).collect()).collect();
    let (bad, good) = (["bad", "failed", "-", &head[..7]], ["good", "succeeded", "healthy", &head[..7]]);
    assert_eq!(rows, [["NAME", "STATE", "HEALTH", "REVISION"], bad, good]);
    assert!(w.run(&["status", "-A"]).ok().out.lines().any(|line| line.starts_with(&w.ns) && line.contains(" good ")));
    assert_eq!(run(&w, &["status", "-o", "json"]).ok().json()["syncs"][1]["objects"][0]["name"], "a");
    run(&w, &["status", "bad"]).ok().says("bad/b.yaml:");
}

/// The state and the health of each Sync in the table.
fn listed(table: &str) -> Vec<String> {
    table.lines().skip(1).map(|line| line.split_whitespace().take(3).collect::<Vec<_>>().join(" ")).collect()
}

/// The Syncs `maps` and `web`, applied once. No agent runs.
fn two_syncs() -> World {
    let w = world();
    w.repo.write("maps/a.yaml", config_maps("m", 0..20)).write("web/a.yaml", deployment("web", 1, "app:1")).commit();
    for name in ["maps", "web"] {
        w.sync_as(name, &["--path", name]).ok();
    }
    w
}

#[test]
fn the_list_reads_present_health_by_kind_long_after_the_pass() {
    let w = two_syncs();
    for (is_up, health) in [(false, "degraded"), (true, "healthy")] {
        w.roll_out("web", is_up);
        let rows = ["maps succeeded healthy".into(), format!("web succeeded {health}")];
        until(health, || listed(&run(&w, &["status"]).ok().out) == rows);
        let (mark, proxy) = (
            w.mark(),
            w.proxy(|call| {
                let scans_etcd = call.path.contains("/configmaps?") && !call.path.contains("resourceVersion=0");
                if scans_etcd { Answer::Status(403) } else { Answer::Forward }
            }),
        );
        assert_eq!(listed(&run(&w, &["status", "--kubeconfig", &proxy.kubeconfig]).ok().out), rows);
        assert_eq!(w.requests(mark).iter().filter(|request| request.resource == "configmaps").count(), 1);
        assert_eq!(run(&w, &["status", "-o", "json"]).ok().json()["syncs"][1]["objects"][0]["health"], health);
    }
}

#[test]
fn health_that_cannot_be_read_is_unknown_and_hides_no_other() {
    let w = two_syncs();
    w.roll_out("web", true);
    for (answer, why) in [(Answer::Status(403), "cannot read it"), (Answer::Stall, "not all read")] {
        let proxy =
            w.proxy(move |call| if call.path.contains("/deployments") { answer.clone() } else { Answer::Forward });
        let table = run(&w, &["status", "--kubeconfig", &proxy.kubeconfig]).ok().says(why).out;
        assert_eq!(listed(&table), ["maps succeeded healthy", "web succeeded unknown"]);
    }
    for refused in ["/apis/apps", "/apis"] {
        let proxy =
            w.proxy(move |call| if call.path.starts_with(refused) { Answer::Status(403) } else { Answer::Forward });
        let all = run(&w, &["status", "-o", "json", "--kubeconfig", &proxy.kubeconfig]).ok().json();
        let web = &all["syncs"][1];
        assert_eq!([&web["outcome"], &web["objects"][0]["health"]], ["succeeded", "unknown"], "{web}");
    }
}

#[test]
fn status_gives_live_health_and_when_a_window_opens() {
    let w = world();
    w.commit("web.yaml", deployment("web", 1, "app:1"));
    let windows = json!({"windows": [{"kind": "allow", "schedule": "0 0 29 2 *", "duration": "1s"}]});
    w.run(&["sync", "--once", "--ignore-windows", "--config", &w.config([w.document("app", windows)])]).ok();
    w.roll_out("web", false);
    let describe = format!("$ kubectl describe deployment.apps/web -n {}", w.ns);
    run(&w, &["status", "app"]).ok().says("ProgressDeadlineExceeded").says(&describe).says("-02-29T00:00:00Z");
    run(&w, &["reconcile", "app", "--wait"]).exits(4).says("opens at");
    w.roll_out("web", true);
    run(&w, &["status", "app"]).ok().says("1 healthy").never_says("kubectl");
}

#[test]
fn delete_obeys_a_window_unless_told_not_to() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let windows = json!({"windows": [{"kind": "deny", "schedule": "0 * * * *", "duration": "2h"}]});
    w.run(&["sync", "--once", "--ignore-windows", "--config", &w.config([w.document("app", windows)])]).ok();
    run(&w, &["delete", "app", "--yes"]).exits(4);
    assert!(w.exists("configmaps", "a"));
    run(&w, &["delete", "app", "--yes", "--ignore-windows"]).ok();
    assert!(!w.exists("configmaps", "a"));
}

#[test]
fn status_tells_a_running_pass_from_an_interrupted_one() {
    let w = world();
    w.commit("all.yaml", [deployment("db", 1, "db:1"), config_map("late", "1").annotated("espalier.dev/wave", "1")]);
    let running = w.pass("app").spawn();
    until("the first wave", || w.exists("deployments", "db"));
    run(&w, &["status", "app"]).ok().says("under way").never_says("interrupted");
    drop(running);
    w.delete("leases", "");
    run(&w, &["status", "app"]).ok().says("interrupted");
}

#[test]
fn approval_needs_a_hold_and_the_right_revision() {
    let w = world();
    let first = w.repo.write("a.yaml", config_map("a", "1")).write("many.yaml", config_maps("c", 0..8)).commit();
    w.sync(&[]).ok();
    run(&w, &["approve", "app"]).failed().says("nothing to approve");
    w.repo.remove("many.yaml").commit();
    w.sync(&[]).held().says("espalier approve app");
    run(&w, &["approve", "app", "--revision", &first]).failed().says("nothing was approved");
    w.sync(&[]).held();
    follow_advice(&w, "approve").ok().says("approved 8 deletions").says("/c7");
    run(&w, &["status", "app"]).ok().says("approved; the next pass").never_says("$ espalier approve");
    w.sync(&[]).ok();
    assert_eq!(w.names("configmaps"), ["a"]);
    w.repo.remove("a.yaml").write("README.md", "empty").commit();
    w.sync(&[]).held();
}

#[test]
fn on_a_terminal_approve_lists_the_deletions_and_asks() {
    let w = world();
    w.commit("all.yaml", [config_map("a", "1"), claim("orders")]);
    w.sync(&[]).ok();
    w.commit("all.yaml", config_map("a", "1"));
    w.sync(&[]).held();
    let command = format!("{} approve app -n {}", env!("CARGO_BIN_EXE_espalier"), w.ns);
    let answer = |typed: &str| w.tool("script", &["-qec", &command, "/dev/null"]).stdin(typed).run();
    answer("\n").failed().says("/orders").says("Approve 1 deletion").says("nothing was approved");
    w.sync(&[]).held();
    answer("y\n").ok().says("approved 1 deletion");
    w.sync(&[]).ok().did("prune", "orders");
}

#[test]
fn a_suspension_says_who_and_why_and_ends_by_command_or_by_itself() {
    let w = world();
    run(&w, &["suspend", "app"]).failed().says("there is no Sync");
    w.commit("a.yaml", config_map("a", "1"));
    w.sync(&[]).ok();
    w.commit("a.yaml", config_map("a", "2"));
    let pause = run(&w, &["suspend", "app", "--for", "2h", "--reason", "incident", "-o", "json"]).ok().report();
    run(&w, &["status", "app"]).ok().says("incident").says("(in 2h)").says(pause["suspended"]["by"].as_str().unwrap());
    w.sync(&[]).exits(4);
    follow_advice(&w, "resume").ok().says("resumed");
    run(&w, &["resume", "app"]).ok().says("not suspended");
    run(&w, &["suspend", "app", "--for", "1ms"]).ok();
    w.sync(&[]).ok().did("update", "a");
}

#[test]
fn each_rollback_steps_further_back_until_it_is_cleared() {
    let w = world();
    let commits = ["1", "2", "3"].map(|value| {
        let commit = w.commit("a.yaml", config_map("a", value));
        w.sync(&[]).ok();
        commit
    });
    let value_after = |run: Run| {
        run.ok();
        w.sync(&[]).ok();
        w.value("a")
    };
    assert_eq!(value_after(run(&w, &["rollback", "app"])), "2");
    assert_eq!(value_after(run(&w, &["rollback", "app"])), "1");
    run(&w, &["rollback", "app"]).failed().says("--to");
    run(&w, &["rollback", "app", "--to", "main"]).failed().says("not in the history");
    assert_eq!(value_after(run(&w, &["rollback", "app", "--to", &commits[1][..7]])), "2");
    let history = run(&w, &["history", "app"]).ok().says("pinned").out;
    assert!(
        history.lines().nth(1).is_some_and(|row| row.contains(&commits[1][..7]) && row.contains("(rollback to 2)"))
    );
    assert_eq!(value_after(follow_advice(&w, "rollback")), "3");
    assert_eq!(run(&w, &["history", "app", "-o", "json"]).ok().json()["history"][0]["revision"]["id"], commits[2]);
}

#[test]
fn reconcile_waits_for_the_pass_that_it_asked_for() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    w.sync(&[]).ok();
    run(&w, &["reconcile", "app", "--wait", "--timeout", "300ms"]).failed().says("check that a daemon runs it");
    let daemon = w.daemon(&["--config", &w.config([w.document("app", json!({"interval": "1h"}))])]);
    daemon.settle("app", "succeeded");
    let reconcile = || run(&w, &["reconcile", "app", "--wait", "--timeout", "30s"]);
    reconcile().ok();
    let head = w.commit("a.yaml", config_map("a", "2"));
    reconcile().ok().says(&head[..7]);
    assert_eq!(w.value("a"), "2");
    w.commit("a.yaml", "kind: [");
    reconcile().failed().says("a.yaml:");
}

#[test]
fn delete_without_yes_shows_the_plan_and_changes_nothing() {
    let w = world();
    w.commit("all.yaml", [config_map("a", "1"), claim("disk")]);
    w.sync(&[]).ok();
    let mark = w.mark();
    run(&w, &["delete", "app"])
        .exits(2)
        .says(&format!("prune    ConfigMap/{}/a", w.ns))
        .says("pass --yes")
        .never_says("apiVersion");
    run(&w, &["delete", "app", "-o", "json"]).exits(2).did("hold", "disk");
    assert!(w.writes(mark).is_empty());
    run(&w, &["delete", "app", "--yes"]).held().says("--keep-objects");
    run(&w, &["status", "app"]).ok().says("deleting");
    run(&w, &["delete", "app", "--yes", "--keep-objects"]).ok();
    assert!(w.exists("persistentvolumeclaims", "disk") && !w.exists("configmaps", "a") && w.list("secrets").is_empty());
}

#[test]
fn a_held_deletion_of_a_sync_is_released_by_a_command_that_names_its_holds() {
    let w = world();
    w.commit("all.yaml", [config_map("a", "1"), claim("disk")]);
    w.sync(&[]).ok();
    let printed = run(&w, &["delete", "app", "--yes"]).held().never_says("--allow-prune").err;
    let command = printed.split('`').find_map(|part| part.strip_prefix("espalier approve")).unwrap();
    assert!(command.contains("--holds"), "{command}");
    run(&w, &["status", "app"]).ok().says(command).never_says("--allow-prune");
    w.espalier(&["approve"]).args(command.split_whitespace()).run().ok().says("/disk");
    run(&w, &["delete", "app", "--yes", "-o", "json"]).ok().did("prune", "disk");
}

#[test]
fn why_traces_an_object_to_its_line_and_tells_whose_the_others_are() {
    let w = world();
    let head =
        w.repo.write("deploy/web.yaml", deployment("web", 1, "app:1")).write("a.yaml", config_map("a", "1")).commit();
    w.sync(&[]).ok();
    w.edit_as("night-shift", "deployments", "web", json!({"spec": {"replicas": 2}}));
    for kind in ["deploy", "Deployments.apps"] {
        run(&w, &["why", kind, "web"]).ok().says(&head).says("deploy/web.yaml:").says("Last edit:  by night-shift");
    }
    let origin = format!("{}/app", w.ns);
    let parent =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": w.uid("deployments", "web")});
    let child = config_map("child", "1").annotated("espalier.dev/origin", &origin);
    w.create("configmaps", child.with(json!({"metadata": {"ownerReferences": [parent]}})));
    run(&w, &["why", "cm/child"]).ok().says("Made by:    Deployment/").says("deploy/web.yaml:");
    w.create("configmaps", config_map("copy", "1").annotated("espalier.dev/origin", &origin));
    run(&w, &["why", "cm/copy"]).ok().says("does not list it");
    w.create("configmaps", config_map("theirs", "1").annotated("meta.helm.sh/release-name", "shop"));
    run(&w, &["why", "cm/theirs"]).ok().says("does not manage it").says("Helm release shop");
    w.delete("configmaps", "a");
    assert_eq!(run(&w, &["why", "cm/a", "-o", "json"]).ok().json()["sync"]["source"]["file"], "a.yaml");
    run(&w, &["why", "cm/nothing"]).failed().says("(-n)");
    run(&w, &["why", "configmpa/a"]).exits(2).says("did you mean configmap?");
}
