//! Argo CD's and Helm's hooks.

use super::*;
use crate::world;

const ARGO: &str = "argocd.argoproj.io/hook";
const HELM: &str = "helm.sh/hook";

fn hook(name: &str, key: &str, when: &str) -> Value {
    job(name, "job:1").annotated(key, when)
}

/// Ends the run of a hook that is still going.
#[track_caller]
fn end(w: &World, name: &str, succeeds: bool) {
    let is_running = |job: Value| !job.is_null() && job["status"]["conditions"].is_null();
    until(&format!("the hook {name}"), || is_running(w.get("jobs", name)));
    w.finish_job(name, succeeds);
}

#[test]
fn hooks_run_around_a_change_and_not_for_drift_an_idle_pass_or_a_rollback() {
    let w = world();
    let tidy = hook("smoke", ARGO, "PostSync").annotated("argocd.argoproj.io/hook-delete-policy", "HookSucceeded");
    w.repo.write("hooks.yaml", [hook("migrate", ARGO, "PreSync"), tidy, hook("test", HELM, "test")]);
    for tag in ["app:1", "app:2"] {
        w.commit("web.yaml", deployment("web", 1, tag));
        let mut pass = start(&w, &[]);
        until("the hook", || w.exists("jobs", "migrate") && w.get("jobs", "migrate")["status"]["succeeded"].is_null());
        holds_for(MOMENT, "the change to wait for the hook", || image(&w) != tag);
        end(&w, "migrate", true);
        until("the change", || image(&w) == tag);
        holds_for(MOMENT, "the hook to wait for health", || !w.exists("jobs", "smoke"));
        w.roll_out("web", true);
        end(&w, "smoke", true);
        pass.finish().ok().did("create", "migrate");
        assert_eq!(w.names("jobs"), ["migrate"]);
    }
    let mark = w.mark();
    w.sync(&[]).ok();
    assert!(w.writes(mark).is_empty(), "{:#?}", w.writes(mark));
    w.edit("deployments", "web", json!({"spec": {"replicas": 4}}));
    w.sync(&[]).ok().did("update", "web");
    w.run(&["rollback", "app", "-n", &w.ns]).ok();
    w.sync(&[]).ok();
    assert!(image(&w) == "app:1" && w.object_writes(mark).iter().all(|write| write.resource == "deployments"));
}

#[test]
fn status_and_the_log_name_a_running_hook_and_status_stops_once_its_pass_is_dead() {
    let w = world();
    w.commit("all.yaml", [config_map("a", "1"), hook("migrate", ARGO, "PreSync")]);
    let named = format!("/{}/migrate", w.ns);
    let status = |name: &[&str]| w.run(&[&["status", "-n", &w.ns], name].concat()).ok().out;
    let mut pass = start(&w, &[]);
    await_object(&w, "jobs", "migrate");
    until("status to name the hook", || status(&["app"]).contains(&format!("{named} (a hook")));
    assert!(status(&[]).contains("waiting for Job"));
    pass.signal(Signal::KILL);
    pass.finish().says(&format!("{named}: a hook"));
    w.delete("leases", "");
    assert!(status(&["app"]).contains("interrupted") && !status(&["app"]).contains("waiting"));
    w.finish_job("migrate", true);
    w.sync(&[]).ok();
    assert!(!status(&[]).contains("waiting"));
}

#[test]
fn a_kill_neither_skips_nor_repeats_a_hook() {
    let w = world();
    w.commit("all.yaml", [config_map("a", "1"), hook("before", ARGO, "PreSync"), hook("after", ARGO, "PostSync")]);
    let mut uids = Vec::new();
    for name in ["before", "after"] {
        let mut pass = start(&w, &[]);
        await_object(&w, "jobs", name);
        uids.push(w.uid("jobs", name));
        pass.signal(Signal::KILL);
        pass.wait(Duration::from_secs(10));
        w.delete("leases", "");
        w.finish_job(name, true);
    }
    w.sync(&[]).ok();
    assert_eq!(uids, ["before", "after"].map(|name| w.uid("jobs", name)));
}

#[test]
fn a_failed_hook_stops_the_pass_and_runs_again_only_on_request() {
    let w = world();
    let alarm = config_map("alarm", "1").annotated(ARGO, "SyncFail");
    w.commit("all.yaml", [config_map("a", "1"), hook("migrate", HELM, "pre-install,pre-upgrade"), alarm]);
    let mut pass = start(&w, &[]);
    end(&w, "migrate", false);
    pass.finish().failed().did("fail", "migrate").did("skip", "a");
    let first = w.uid("jobs", "migrate");
    w.sync(&[]).failed().says("espalier reconcile");
    assert!(w.uid("jobs", "migrate") == first && w.names("configmaps") == ["alarm"]);

    w.run(&["reconcile", "app", "-n", &w.ns]).ok();
    let mut pass = start(&w, &[]);
    end(&w, "migrate", true);
    pass.finish().ok().did("create", "a");
}

#[test]
fn a_running_hook_is_awaited_by_the_next_revision_and_never_deleted() {
    let w = world();
    w.repo.write("hook.yaml", hook("migrate", ARGO, "PreSync"));
    w.commit("a.yaml", config_map("a", "1"));
    w.sync(&["--timeout", "3s"]).failed().says("migrate");
    let first = w.uid("jobs", "migrate");
    w.commit("a.yaml", config_map("a", "2"));
    let mut pass = start(&w, &[]);
    holds_for(MOMENT * 2, "the running hook to stay", || w.uid("jobs", "migrate") == first);
    end(&w, "migrate", true);
    end(&w, "migrate", true);
    pass.finish().ok();
    assert_ne!(w.uid("jobs", "migrate"), first);
}

#[test]
fn install_hooks_run_once_and_not_on_adoption() {
    let w = world();
    let note = |name: &str, when| config_map(name, "1").annotated(HELM, when);
    w.repo.write("fresh/hooks.yaml", [note("installed", "post-install"), note("upgraded", "post-upgrade")]);
    w.repo.write("old/all.yaml", [note("reinstalled", "pre-install"), config_map("theirs", "1")]);
    w.commit("fresh/a.yaml", config_map("a", "1"));
    w.sync(&["--path", "fresh"]).ok();
    assert_eq!(w.names("configmaps"), ["a", "installed"]);
    w.delete("configmaps", "installed");
    w.commit("fresh/a.yaml", config_map("a", "2"));
    w.sync(&["--path", "fresh"]).ok();
    w.create("configmaps", config_map("theirs", "1"));
    w.sync_as("old", &["--path", "old"]).ok();
    assert_eq!(w.names("configmaps"), ["a", "theirs", "upgraded"]);
}

#[test]
fn a_generated_name_is_new_for_each_revision_and_the_old_hook_is_pruned() {
    let w = world();
    let nameless = json!({"metadata": {"name": null, "generateName": "note-"}});
    w.repo.write("hook.yaml", config_map("", "1").with(nameless).annotated(ARGO, "Sync"));
    let notes = ["1", "2"].map(|value| {
        w.commit("a.yaml", config_map("a", value));
        w.sync(&[]).ok();
        w.names("configmaps").split_off(1)
    });
    assert!(
        notes[0] != notes[1] && notes.iter().all(|names| names.len() == 1 && names[0].starts_with("note-")),
        "{notes:?}"
    );
}

#[test]
fn delete_hooks_run_before_and_after_the_objects_go() {
    let w = world();
    w.commit("all.yaml", [config_map("a", "1"), hook("drain", ARGO, "PreDelete"), hook("sweep", HELM, "post-delete")]);
    w.sync(&[]).ok();
    assert!(w.names("jobs").is_empty());
    let mut deletion = w.espalier(&["delete", "app", "-n", &w.ns, "--yes"]).spawn();
    await_object(&w, "jobs", "drain");
    holds_for(MOMENT, "the objects to wait for the hook", || w.exists("configmaps", "a"));
    end(&w, "drain", true);
    await_object(&w, "jobs", "sweep");
    assert!(!w.exists("configmaps", "a"));
    end(&w, "sweep", true);
    deletion.finish().ok();
    assert!(w.names("jobs").is_empty() && w.names("secrets").is_empty());
}

#[test]
fn a_hook_that_removed_itself_unseen_is_neither_repeated_nor_taken_for_a_success() {
    let w = world();
    let expiring = hook("migrate", ARGO, "PreSync").with(json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    w.commit("all.yaml", [config_map("a", "1"), expiring]);
    let mut pass = start(&w, &[]);
    until("the wait for the hook", || pass.log().contains("waiting for"));
    pass.signal(Signal::TERM);
    pass.finish().failed();
    w.delete("jobs", "migrate");
    w.sync(&[]).failed().says("removed itself");
    assert!(w.names("jobs").is_empty() && !w.exists("configmaps", "a"));
}
