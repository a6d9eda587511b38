use super::*;
use crate::world;

#[test]
fn a_broken_child_stops_its_dependants_and_every_retirement() {
    let w = world();
    let maps = |value| {
        _ = w.repo.write_all(["base", "needy", "free"].map(|it| (format!("{it}/a.yaml"), config_map(it, value))))
    };
    let needy = kustomization(&w, "needy", json!({"dependsOn": [{"name": "base"}]}));
    w.repo
        .write("cluster/all.yaml", [plain(&w, "base"), needy, plain(&w, "free")])
        .write("cluster/old.yaml", plain(&w, "old"));
    w.repo
        .write_all(CHART)
        .write("old/a.yaml", config_map("old", "1"))
        .write("base/cache.yaml", release(&w, "cache", json!({})));
    maps("1");
    expand(&w, &[]).ok();
    maps("2");
    w.repo.write("base/cache.yaml", "kind: [").remove("cluster/old.yaml");
    let run = expand(&w, &[]).failed();
    assert_eq!(["base", "needy", "free", "old", "cache-note"].map(|it| w.value(it)), ["1", "1", "2", "1", "one"]);
    assert_eq!(["needy", "cache", "old"].map(|it| entry(&run, it)["outcome"].take()), ["failed", "skipped", "skipped"]);
}

#[test]
fn a_dependant_waits_for_the_releases_of_a_kustomization_that_waits() {
    let w = world();
    let after = kustomization(&w, "apps", json!({"dependsOn": [{"name": "infra"}]}));
    w.repo.write("cluster/all.yaml", [kustomization(&w, "infra", json!({"wait": true})), after]).write_all(CHART);
    w.repo
        .write("chart/templates/db.yaml", deployment("db", 1, "db:1"))
        .write("infra/a.yaml", release(&w, "db", json!({})));
    w.repo.write("apps/a.yaml", config_map("web", "1")).commit();
    let mut running = w.pass("home").args(["--path", "cluster", "--expand"]).spawn();
    until("the release", || w.exists("deployments", "db"));
    holds_for(Duration::from_secs(1), "the dependant to wait", || !has_map(&w, "web"));
    w.roll_out("db", true);
    running.finish().ok();
    assert!(has_map(&w, "web"));
}

#[test]
fn applications_take_their_turn_among_the_waves_of_their_parent() {
    let w = world();
    let wave = |object, wave| annotated(object, "argocd.argoproj.io/sync-wave", wave);
    let [first, last] = [("first", "-1"), ("last", "2")].map(|(name, at)| wave(application(&w, name, json!({})), at));
    w.repo.write("cluster/all.yaml", [first, last, wave(widget(&w.group(), "between"), "1")]);
    w.repo.write("first/all.yaml", [widget_crd(&w.group(), &["v1"]), deployment("operator", 1, "app:1")]);
    w.repo.write("last/a.yaml", config_map("last", "1")).commit();
    let mut running = w.pass("home").args(["--path", "cluster", "--expand"]).spawn();
    until("the first wave", || w.exists("deployments", "operator"));
    holds_for(Duration::from_secs(1), "the later waves to wait", || !has_map(&w, "last"));
    w.roll_out("operator", true);
    running.finish().ok().did("create", "between");
    assert!(has_map(&w, "last"));
}

#[test]
fn what_needs_a_siblings_work_succeeds_in_the_same_run() {
    let w = world();
    let shop = format!("{}-shop", w.ns);
    let late = kustomization(&w, "late", json!({"dependsOn": [{"name": "early"}]}));
    w.repo
        .write("cluster/all.yaml", [plain(&w, "web"), plain(&w, "early"), late])
        .write("early/a.yaml", config_map("a", "1"));
    w.repo.write("late/a.yaml", namespace(&shop)).write("web/a.yaml", config_map("web", "1").within(&shop));
    expand(&w, &[]).ok();
    assert!(w.get_in(&shop, "configmaps", "web").is_object());
}

#[test]
fn a_suspended_parent_keeps_new_settings_from_its_children_and_a_suspended_root_stops_all() {
    let w = world();
    let write = |value| {
        _ = w
            .repo
            .write("apps/all.yaml", [release(&w, "cache", json!({"values": {"value": value}})), plain(&w, "web")])
            .write("web/a.yaml", config_map("web", value))
    };
    w.repo.write_all(CHART).write("cluster/a.yaml", plain(&w, "apps"));
    write("1");
    expand(&w, &[]).ok();
    command(&w, &["suspend", "apps"]).ok();
    write("2");
    expand(&w, &[]).exits(4);
    assert_eq!([w.value("cache-note"), w.value("web")], ["1", "2"]);
    command(&w, &["resume", "apps"]).ok();
    command(&w, &["suspend", "home"]).ok();
    write("3");
    expand(&w, &[]).exits(4);
    assert_eq!([w.value("cache-note"), w.value("web")], ["1", "2"]);
    command(&w, &["resume", "home"]).ok();
    expand(&w, &[]).ok();
    assert_eq!([w.value("cache-note"), w.value("web")], ["3", "3"]);
}

#[test]
fn an_unwell_wave_stops_new_documents_and_not_the_commits_of_a_running_application() {
    let w = world();
    let later = |name| annotated(application(&w, name, json!({})), "argocd.argoproj.io/sync-wave", "1");
    w.repo.write("cluster/all.yaml", [application(&w, "first", json!({})), later("running")]);
    w.repo.write_all(["first", "running", "new"].map(|it| (format!("{it}/a.yaml"), config_map(it, "1"))));
    expand(&w, &[]).ok();
    w.repo.write("first/b.yaml", config_map("Not A Name", "1")).write("running/a.yaml", config_map("running", "2"));
    w.repo.write("cluster/new.yaml", later("new"));
    expand(&w, &[]).failed();
    assert_eq!((w.value("running"), has_map(&w, "new")), ("2".into(), false));
}

#[test]
fn a_parent_that_waits_covers_its_copy_of_another_parents_document() {
    let w = world();
    let after = kustomization(&w, "apps", json!({"dependsOn": [{"name": "infra"}]}));
    w.repo.write("cluster/all.yaml", [plain(&w, "db"), kustomization(&w, "infra", json!({"wait": true})), after]);
    w.repo.write("infra/a.yaml", plain(&w, "db")).write("apps/a.yaml", config_map("web", "1"));
    w.repo.write("db/a.yaml", config_map("Not A Name", "1"));
    assert!(entry(&expand(&w, &[]).failed(), "apps")["errors"].to_string().contains(".db, which failed"));
    w.repo.write("db/a.yaml", config_map("db", "1"));
    expand(&w, &[]).ok();
    assert!(has_map(&w, "web"));
}

#[test]
fn a_diff_and_a_check_accept_a_namespace_that_another_child_brings_and_no_other() {
    let w = world();
    let space = format!("{}-new", w.ns);
    w.repo.write("cluster/all.yaml", [plain(&w, "spaces"), plain(&w, "app")]);
    w.repo.write("spaces/a.yaml", manifest("v1", "Namespace", &space));
    w.repo.write("app/a.yaml", config_map("a", "1").within(&space)).commit();
    on_the_tree(&w, &["diff"]).exits(1).says("unchecked until");
    on_the_tree(&w, &["check"]).ok();
    w.repo.write("app/b.yaml", config_map("b", "1").within(&format!("{}-none", w.ns))).commit();
    on_the_tree(&w, &["diff"]).exits(2).says("add that Namespace");
}
