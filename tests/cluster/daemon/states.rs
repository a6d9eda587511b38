//! A daemon is walked through every state, and in each `status` must say what its API does.

use super::*;
use crate::world;
use std::collections::BTreeSet;
use std::time::Instant;

/// All that both can know. Only the daemon remembers which objects its last pass wrote or pruned.
fn story(report: &Value) -> Value {
    let line = |object: &Value| match object["action"].as_str()? {
        "prune" => None,
        "create" | "update" | "unchanged" => Some(format!("{} applied {}", object["name"], object["health"])),
        action => Some(format!("{} {action} {} {}", object["name"], object["source"], object["message"])),
    };
    let objects: BTreeSet<_> = report["objects"].as_array().into_iter().flatten().filter_map(line).collect();
    let fields = ["outcome", "revision", "appliedRevision", "errors", "message", "suspended", "pinned"];
    Value::from_iter(fields.map(|field| (field, report[field].clone()))).with(json!({"objects": objects}))
}

struct Views<'a> {
    w: &'a World,
    agent: Daemon,
    namespace: &'a str,
}

impl Views<'_> {
    /// Waits until both tell the same story of the Sync `app`, with this outcome and all these words.
    #[track_caller]
    fn agree(&self, outcome: &str, words: &[&str]) {
        let started = Instant::now();
        until("the views to agree", || {
            let listed = self.w.run(&["status", "-n", self.namespace]).ok().out.contains("\napp ");
            let status = listed.then(|| self.w.run(&["status", "app", "-n", self.namespace, "-o", "json"]).report());
            let (api, status) = (story(&self.agent.state("app")), story(&status.unwrap_or_default()));
            let text = api.to_string().replace("\\\"", "");
            let agree = api == status && api["outcome"] == outcome && words.iter().all(|word| text.contains(word));
            assert!(agree || started.elapsed().as_secs() < 20, "not {outcome} {words:?}: {api:#}\nstatus: {status:#}");
            agree
        });
    }
}

#[test]
fn status_and_the_api_tell_one_story_in_every_state() {
    let w = world();
    let configure = |spec: Value| {
        let app = json!({"dependsOn": [{"name": "db"}], "timeout": "1h"}).with(spec);
        w.config([of_folder(&w, "db", json!({})), of_folder(&w, "app", app)])
    };
    let start = || Views { w: &w, agent: w.daemon(&["--config", &configure(json!({}))]), namespace: &w.ns };
    let late = |value| config_map("late", value).annotated("espalier.dev/wave", "1");
    // Nothing binds it, and no wave is to wait for that.
    let orders = || claim("orders").annotated("argocd.argoproj.io/ignore-healthcheck", "true");
    let ignored = config_map("ignored", "1").annotated("resources.gardener.cloud/mode", "Ignore");
    w.repo.write("db/db.yaml", deployment("db", 1, "db:1"));
    w.commit("app/a.yaml", [config_map("a", "1"), orders(), ignored]);
    let views = start();
    views.agree("skipped", &["waiting for the Sync", "db is progressing"]);
    w.roll_out("db", true);
    views.agree("succeeded", &["a applied", "ignored skip"]);

    w.repo.write("app/new.yaml", [config_map("fine", "1"), deployment("bad", -1, "app:1")]);
    w.commit("app/a.yaml", config_map("a", "2"));
    views.agree("failed", &["bad fail", "fine skip", "a skip", "orders skip"]);
    assert!(!views.agent.log().contains("espalier approve"));
    command(&w, "suspend", &[]);
    views.agree("skipped", &["suspended by", "bad fail"]);
    w.repo.remove("app/new.yaml").write("app/a.yaml", [config_map("a", "2"), orders()]);
    w.commit("db/db.yaml", deployment("db", 1, "db:2"));
    command(&w, "resume", &[]);
    views.agree("skipped", &["waiting for the Sync", "bad fail"]);
    w.roll_out("db", true);
    views.agree("succeeded", &[&w.repo.head()]);

    w.commit("db/db.yaml", deployment("db", 1, "db:3"));
    views.agree("succeeded", &["waiting for the Sync"]);
    views.agent.stop();
    let views = start();
    views.agree("skipped", &["waiting for the Sync"]);
    w.roll_out("db", true);
    views.agree("succeeded", &[&w.repo.head()]);

    w.repo.write("app/hook.yaml", job("migrate", "job:1").annotated("argocd.argoproj.io/hook", "PreSync"));
    w.commit("app/waves.yaml", [deployment("web", 1, "app:1"), late("1")]);
    views.agree("skipped", &["waiting for Job", "migrate (a hook"]);
    views.agent.await_log("migrate (a hook");
    w.finish_job("migrate", true);
    views.agree("skipped", &["waiting for Deployment", "late skip"]);
    w.repo.remove("app/hook.yaml").commit();
    w.roll_out("web", true);
    views.agree("succeeded", &[&w.repo.head(), "late applied"]);

    w.commit("app/waves.yaml", [deployment("web", 1, "app:2"), late("2")]);
    views.agree("skipped", &["waiting for Deployment"]);
    w.roll_out("web", false);
    views.agree("failed", &["ProgressDeadlineExceeded", "late skip"]);
    w.edit_as("controller", "deployments", "web/status", json!({"status": {"conditions": null}}));
    views.agree("failed", &["ProgressDeadlineExceeded", "waiting for Deployment"]);
    w.roll_out("web", true);
    views.agree("succeeded", &[]);

    w.commit("app/a.yaml", config_map("a", "3"));
    views.agree("held", &["orders hold"]);
    w.commit("app/typo.yaml", "kind: [");
    views.agree("failed", &["typo.yaml", "orders hold"]);
    w.repo.remove("app/typo.yaml").commit();
    views.agree("held", &[&w.repo.head()]);
    configure(json!({"windows": [{"kind": "allow", "schedule": "0 0 29 2 *", "duration": "1s"}]}));
    views.agree("skipped", &["opens at", "orders hold"]);
    w.commit("app/a.yaml", config_map("a", "4"));
    configure(json!({"suspend": true}));
    views.agree("skipped", &["`suspend` field"]);
    configure(json!({}));
    views.agree("held", &[&w.repo.head()]);
    command(&w, "approve", &["--yes"]);
    until("the deletion", || !w.get("persistentvolumeclaims", "orders")["metadata"]["deletionTimestamp"].is_null());
    w.edit_as("controller", "persistentvolumeclaims", "orders", json!({"metadata": {"finalizers": null}}));
    views.agree("succeeded", &[]);

    configure(json!({"wait": true}));
    w.commit("app/waves.yaml", [deployment("web", 1, "app:3"), late("2")]);
    views.agree("skipped", &["waiting for Deployment"]);
    w.roll_out("web", true);
    views.agree("succeeded", &[]);
    command(&w, "rollback", &[]);
    until("the rollback", || w.get("deployments", "web").to_string().contains("app:2"));
    w.roll_out("web", true);
    views.agree("succeeded", &["since"]);
}

#[test]
fn status_shows_a_sync_that_has_never_been_applied() {
    let w = world();
    w.repo.write("broken/a.yaml", "kind: [").write("app/a.yaml", config_map("a", "1")).commit();
    let closed = json!([{"kind": "allow", "schedule": "0 0 29 2 *", "duration": "1s"}]);
    let cases = [
        (json!({"source": {"path": "broken"}}), "failed", "a.yaml"),
        (json!({"source": {"ref": "absent"}}), "failed", "absent"),
        (json!({"dependsOn": [{"name": "db", "namespace": w.ns}]}), "skipped", "or its name is wrong"),
        (json!({"suspend": true}), "skipped", "`suspend` field"),
        (json!({"windows": closed}), "skipped", "opens at"),
    ];
    for (number, (spec, outcome, words)) in cases.into_iter().enumerate() {
        let home = format!("{}-{number}", w.ns);
        // A Sync that may not write does not create its namespace either.
        if number >= 3 {
            w.create("namespaces", namespace(&home));
        }
        let config = w.config([of_folder(&w, "app", spec).within(&home)]);
        let agent = w.start_daemon(w.espalier(&["sync", "--config", &config]));
        Views { w: &w, agent, namespace: &home }.agree(outcome, &[words]);
    }
}
