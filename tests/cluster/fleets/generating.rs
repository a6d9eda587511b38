//! What a set generates, and what becomes of a Sync that it no longer does.

use super::*;

/// A Sync, and a ConfigMap, for each file of `sites`.
fn sites(w: &World, sites: &[(&str, &str)]) -> Value {
    w.repo.write("app/a.yaml", config_map("${site}", "1"));
    w.repo
        .write_all(sites.iter().map(|(site, on)| (format!("sites/{site}.yaml"), format!("site: {site}\nvia: {on}\n"))));
    w.repo.commit();
    let template = json!({"source": {"path": "app"}, "cluster": {"context": "${via}"}, "substitute": {"vars": {"site": "${site}"}}});
    set(w, json!([{"files": "sites/*.yaml"}]), "${site}", template, json!({}))
}

#[test]
fn a_mistake_changes_nothing_and_a_sync_that_leaves_is_held_on_its_own_cluster() {
    let (w, far) = two_worlds();
    let config = w.config(sites(&w, &[("oslo", "near"), ("lima", "far"), ("pune", "far")]));
    let lima = entry(&once(&w, &config).ok(), "lima");
    assert_eq!((&lima["cluster"], &lima["labels"]["site"]), (&json!("far"), &json!("lima")));
    assert_eq!(
        (w.names("configmaps"), far.names("configmaps")),
        (vec!["oslo".into()], vec!["lima".into(), "pune".into()])
    );
    let (marks, uid) = ([&w, &far].map(|it| (it, it.mark())), far.uid("configmaps", "lima"));
    once(&w, &config).ok();
    assert!(marks.iter().all(|(it, mark)| it.writes(*mark).is_empty()));

    for (text, words) in [("site: [", "sites/lima.yaml"), ("via: far\n", "not set"), ("site: oslo\nvia: far\n", "both")]
    {
        w.repo.write("sites/lima.yaml", text).write("sites/agra.yaml", "site: agra\nvia: far\n").commit();
        once(&w, &config).failed().says(words);
    }
    w.repo.remove("sites/agra.yaml").remove("sites/lima.yaml").remove("sites/pune.yaml").commit();
    once(&w, &config).held();
    assert!(marks.iter().all(|(it, mark)| it.object_writes(*mark).is_empty()));

    w.commit("sites/lima.yaml", "site: lima\nvia: far\n");
    once(&w, &config).held();
    command(&w, &["approve", "fleet"]).ok().says("pune").never_says("lima");
    once(&w, &config).ok();
    assert!(!far.exists("configmaps", "pune") && far.uid("configmaps", "lima") == uid);

    command(&w, &["delete", "fleet", "--yes"]).ok();
    assert!([&w, &far].iter().all(|it| it.names("configmaps").is_empty() && it.names("secrets").is_empty()));
}

#[test]
fn a_sync_that_moves_to_another_cluster_deletes_nothing_on_the_one_before() {
    let (w, far) = two_worlds();
    let config = w.config(sites(&w, &[("oslo", "near"), ("lima", "near")]));
    once(&w, &config).ok();
    w.commit("sites/lima.yaml", "site: lima\nvia: far\n");
    once(&w, &config).ok().says("its objects stay on the one before");
    assert!(w.exists("configmaps", "lima") && far.exists("configmaps", "lima"));
}

#[test]
fn a_set_runs_as_a_child_and_then_reaches_other_clusters_only_by_secrets() {
    let (w, far) = two_worlds();
    let set = sites(&w, &[("lima", "far")]);
    let pass = |set: &Value| {
        w.commit("cluster/fleet.yaml", set);
        w.pass("home").args(["--path", "cluster", "--expand"]).run()
    };
    pass(&set).failed().says("the agent's own kubeconfig");
    w.create("secrets", secret("far", json!({"kubeconfig": std::fs::read_to_string(far.kubeconfig()).unwrap()})));
    let cluster = json!({"context": null, "secretRef": {"name": "${via}"}});
    let run = pass(&set.with(json!({"spec": {"template": {"spec": {"cluster": cluster}}}}))).ok();
    assert_eq!(entry(&run, "lima")["parent"], format!("{}/fleet", w.ns));

    w.repo.remove("cluster/fleet.yaml").write("cluster/note.yaml", config_map("note", "1")).commit();
    let pass = || w.pass("home").args(["--path", "cluster", "--expand"]).run();
    pass().held();
    assert!(far.exists("configmaps", "lima"));
    command(&w, &["approve", "fleet"]).ok();
    pass().ok();
    assert!(!far.exists("configmaps", "lima"));
}

#[test]
fn render_and_diff_against_cover_a_set_without_a_cluster() {
    let w = world();
    let set =
        sites(&w, &[("oslo", "near"), ("lima", "far")]).with(json!({"spec": {"source": {"repo": null, "dir": "."}}}));
    let base = w.commit("fleet.yaml", set);
    w.unset_env("KUBECONFIG");
    let run = |words: &[&str]| w.espalier(words).args(["--config", "fleet.yaml"]).current_dir(&w.repo.path).run();
    run(&["render"]).ok().says("name: oslo").says("name: lima").never_says("kind: Sync");
    run(&["diff", "--against", &base]).ok();
    w.repo.remove("sites/lima.yaml").write("sites/pune.yaml", "site: pune\nvia: far\n").commit();
    run(&["diff", "--against", &base]).exits(1).says("lima").says("pune").never_says("oslo");
}

#[test]
fn the_example_installs_staging_and_holds_production() {
    // It has three clusters.
    let w = World::on(Plane::start_with(PlaneOptions { controllers: "", ..PlaneOptions::default() }), crate::ESPALIER);
    let (pune, lima) = two_worlds();
    w.set_contexts([("oslo", w.kubeconfig()), ("lima", lima.kubeconfig()), ("pune", pune.kubeconfig())]);
    w.repo.copy_in(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/fleet"), ".").commit();
    let run = |words: &[&str]| w.espalier(words).args(["--config", "espalier.yaml"]).current_dir(&w.repo.path).run();
    let spec = |on: &World, app: &str| on.get_in(app, "deployments", app)["spec"].take();
    run(&["render"]).ok().says("value: pune");
    let first = run(&["sync", "--once", "-o", "json"]).exits(WAITING);
    assert_eq!(spec(&w, "shop")["template"]["spec"]["containers"][0]["env"][0]["value"], "oslo");
    assert!(spec(&lima, "shop").is_null() && spec(&lima, "search").is_null());
    assert!(entry(&first, "shop-lima")["waiting"]["message"].as_str().unwrap().contains("shop-oslo"));

    run(&["promote", "search-lima", "--skip-gates", "--reason", "trial"]).ok();
    run(&["sync", "--once"]).exits(WAITING);
    assert!(spec(&lima, "search")["replicas"] == 3 && spec(&pune, "search").is_null());
    run(&["status", "fleet"]).ok().says("env=prod").says("apps/shop");
}

#[test]
fn the_daemon_runs_a_held_sync_again_when_it_is_generated_again() {
    let (w, far) = two_worlds();
    let agent = w.daemon(&["--config", &w.config(sites(&w, &[("oslo", "near"), ("lima", "far")]))]);
    agent.settle("lima", "succeeded");
    let uid = far.uid("configmaps", "lima");
    assert_eq!(command(&w, &["status", "-l", "site=oslo", "-o", "json"]).ok().json()["syncs"][1], Value::Null);
    w.repo.remove("sites/lima.yaml").commit();
    until("the hold", || agent.state("lima")["outcome"] == "held");
    w.repo.write("sites/lima.yaml", "site: lima\nvia: far\n").write("app/a.yaml", config_map("${site}", "2")).commit();
    until("its next commit", || far.value("lima") == "2");
    assert_eq!(far.uid("configmaps", "lima"), uid);

    command(&w, &["delete", "fleet", "--yes"]).ok();
    holds_for(A_WHILE, "the deletion", || !w.exists("configmaps", "oslo") && !far.exists("configmaps", "lima"));
}
