//! The table of `status`, `kubectl get syncs` and the page's list, side by side.

use super::*;
use std::collections::BTreeSet;
use std::time::Instant;

struct Lists {
    agent: Daemon,
    w: World,
}

impl Lists {
    fn new() -> Self {
        let w = world();
        Self { agent: w.controller(&[]), w }
    }

    /// Waits until all three give the Sync `app` this state and health, and say all these words of it.
    #[track_caller]
    fn show(&self, state: &str, health: &str, words: &[&str]) {
        let (w, started) = (&self.w, Instant::now());
        let line = |table: String| {
            let line = table.lines().find(|line| line.starts_with("app ")).unwrap_or_default();
            line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect::<Vec<_>>().join("|")
        };
        // The page has no badge for a success, and some for what no ledger says.
        let is_shared = |word: &&str| !["synced", "behind Git", "syncing now"].contains(word);
        let badges: BTreeSet<_> = state.split(", ").chain([health]).filter(|word| *word != "succeeded").collect();
        until("the lists to agree", || {
            let (status, kubectl) =
                (line(w.run(&["status", "-n", &w.ns]).ok().out), line(w.kubectl(&["get", "syncs.espalier.dev"])));
            let page = self.agent.get("/").1;
            let row = page.split("<tr ").find(|row| row.contains(">app</a>")).unwrap_or_default();
            let shown = row.split("class=\"badge").skip(1).filter_map(|rest| rest.split(['>', '<']).nth(1));
            let row = row.split('<').filter_map(|part| Some(part.split_once('>')?.1)).collect::<String>();
            let agree = [&status, &kubectl].iter().all(|line| line.contains(&format!("|{state}|{health}|")))
                && shown.filter(is_shared).collect::<BTreeSet<_>>() == badges
                && [&status, &kubectl, &row].iter().all(|text| words.iter().all(|word| text.contains(word)));
            assert!(
                agree || started.elapsed().as_secs() < 40,
                "not {state}, {health}, {words:?}:\n{status}\n{kubectl}\n{row}"
            );
            agree
        });
    }

    #[track_caller]
    fn command(&self, verb: &str, flags: &[&str]) {
        self.w.run(&[&[verb, "app", "-n", &self.w.ns], flags].concat()).ok();
    }

    /// Ends the rollout of `web`, once it has this image.
    #[track_caller]
    fn roll_out(&self, image: &str, succeeds: bool) {
        until(image, || {
            self.w.get("deployments", "web")["spec"]["template"]["spec"]["containers"][0]["image"] == image
        });
        self.w.roll_out("web", succeeds);
    }
}

#[test]
fn a_sync_that_does_not_wait_shows_its_health_and_why() {
    let lists = Lists::new();
    let (w, web) = (&lists.w, deployment("web", 1, "app:1"));
    let pod = manifest("v1", "Pod", "web-1").with(web["spec"]["template"].clone());
    w.create("serviceaccounts", manifest("v1", "ServiceAccount", "default"));
    w.create("pods", pod);
    let container = json!({"name": "web", "image": "app:1", "imageID": "", "ready": false, "restartCount": 5,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
    let crashing = json!({"status": {"phase": "Running", "containerStatuses": [container]}}).to_string();
    w.kubectl(&["patch", "pod", "web-1", "--subresource=status", "--type=merge", "-p", &crashing]);
    w.commit("app/web.yaml", web);
    w.declare(&w.ns, "app", json!({}));
    lists.show("succeeded", "progressing", &["/web: "]);
    w.roll_out("web", false);
    lists.show("succeeded", "degraded", &["ProgressDeadlineExceeded", "CrashLoopBackOff"]);
    w.roll_out("web", true);
    lists.show("succeeded", "healthy", &[]);
}

#[test]
fn a_pin_a_suspension_a_hold_and_a_window_show() {
    let lists = Lists::new();
    let w = &lists.w;
    let first = w.commit("app/a.yaml", config_map("a", "1"));
    w.declare(&w.ns, "app", json!({}));
    lists.show("succeeded", "healthy", &[&first[..7]]);
    let second = w.commit("app/a.yaml", config_map("a", "2"));
    lists.show("succeeded", "healthy", &[&second[..7]]);
    lists.command("rollback", &[]);
    lists.show("succeeded, pinned", "healthy", &["pinned to", &first[..7]]);
    lists.command("suspend", &["--reason", "incident"]);
    lists.show("succeeded, suspended, pinned", "healthy", &["incident", "pinned to"]);
    lists.command("resume", &[]);
    lists.command("rollback", &["--clear"]);
    lists.show("succeeded", "healthy", &[&second[..7]]);
    w.repo.remove("app/a.yaml").write("app/b.yaml", config_maps("m", 0..9)).commit();
    until("the new objects", || w.exists("configmaps", "m8") && !w.exists("configmaps", "a"));
    w.commit("app/b.yaml", config_maps("m", 0..1));
    lists.show("held", "healthy", &["8 deletions held"]);
    w.edit("syncs", "app", json!({"spec": {"windows": [{"kind": "deny", "schedule": "0 * * * *", "duration": "2h"}]}}));
    lists.show("held, window closed", "healthy", &["8 deletions held", "deny window"]);
}

#[test]
fn each_wait_shows_with_what_it_is_for() {
    let lists = Lists::new();
    let w = &lists.w;
    w.repo.write("db/a.yaml", config_map("db", "1")).write("app/a.yaml", config_map("a", "1")).commit();
    w.declare(&w.ns, "db", json!({}));
    w.declare(&w.ns, "app", json!({"dependsOn": [{"name": "db"}], "wait": true, "timeout": "1h"}));
    lists.show("succeeded", "healthy", &[]);
    w.repo.write("db/db.yaml", deployment("db", 1, "db:1")).write("app/a.yaml", config_map("a", "2")).commit();
    lists.show("succeeded, waiting", "healthy", &[&format!("waiting for the Sync {}/db", w.ns)]);
    w.roll_out("db", true);
    lists.show("succeeded", "healthy", &[]);
    let hook = job("migrate", "job:1").annotated("argocd.argoproj.io/hook", "PreSync");
    w.commit("app/web.yaml", [hook, deployment("web", 1, "app:1")]);
    lists.show("waiting", "healthy", &["waiting for Job", "/migrate (a hook"]);
    w.finish_job("migrate", true);
    lists.show("waiting", "progressing", &["waiting for Deployment"]);
    w.roll_out("web", true);
    lists.show("succeeded", "healthy", &[]);
}

#[test]
fn a_first_wait_and_a_rollback_after_a_failure_show() {
    let lists = Lists::new();
    let w = &lists.w;
    w.commit("app/web.yaml", deployment("web", 1, "app:1"));
    w.declare(&w.ns, "app", json!({"wait": true, "rollbackOnFailure": true, "timeout": "1h"}));
    lists.show("waiting", "progressing", &["waiting for Deployment"]);
    lists.roll_out("app:1", true);
    lists.show("succeeded", "healthy", &[]);
    w.commit("app/web.yaml", deployment("web", 1, "app:2"));
    lists.roll_out("app:2", false);
    lists.roll_out("app:1", true);
    lists.show("failed, rolled back", "healthy", &["ProgressDeadlineExceeded"]);
}

#[test]
fn kubectl_does_not_show_an_earlier_success_for_a_sync_that_no_pass_serves() {
    let lists = Lists::new();
    let w = &lists.w;
    w.commit("app/a.yaml", config_map("a", "1"));
    w.declare(&w.ns, "app", json!({}));
    lists.show("succeeded", "healthy", &[]);
    let await_words = |words: [&str; 2]| {
        until(words[0], || {
            let table = w.kubectl(&["get", "syncs.espalier.dev"]);
            words.iter().all(|word| table.contains(word)) && !table.contains("succeeded  ")
        });
    };
    w.edit("syncs", "app", json!({"spec": {"interval": null, "schedule": "at noon"}}));
    await_words(["failed", "unknown"]);
    lists.command("suspend", &[]);
    w.delete("syncs", "app");
    await_words(["deleting", "suspended"]);
}
