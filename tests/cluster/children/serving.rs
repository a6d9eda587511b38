use super::*;
use crate::world;

fn serve(w: &World) -> Daemon {
    w.repo.commit();
    w.daemon(&["--config", &w.config(w.document("home", json!({"source": {"path": "cluster"}, "expand": true})))])
}

#[test]
fn the_daemon_follows_repairs_and_retires_children() {
    let w = world();
    let from = json!({"postBuild": {"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]}});
    w.create("configmaps", config_map("vars", "eu"));
    w.repo.write_all(CHART).write("cluster/a.yaml", kustomization(&w, "apps", from));
    w.repo.write("apps/a.yaml", release(&w, "cache", json!({"values": {"value": "in ${value}"}})));
    let daemon = serve(&w);
    until("the tree", || w.value("cache-note") == "in eu");
    w.edit("configmaps", "cache-note", json!({"data": {"value": "edited"}}));
    until("the repair", || w.value("cache-note") == "in eu");
    w.edit("configmaps", "vars", json!({"data": {"value": "us"}}));
    until("the new variable", || w.value("cache-note") == "in us");

    w.repo
        .write("cluster/db.yaml", plain(&w, "db"))
        .write("db/all.yaml", [config_map("db", "1"), claim("data")])
        .commit();
    let db = format!("kustomization.{}.db", w.ns);
    assert_eq!(daemon.settle(&db, "succeeded")["parent"], format!("{}/home", w.ns));
    assert!(daemon.get("/").1.contains("child of"));
    w.repo.remove("cluster/db.yaml").commit();
    until("the hold", || daemon.state(&db)["outcome"] == "held");
    assert!(stands(&w, "data") && !has_map(&w, "db"));
    w.edit("persistentvolumeclaims", "data", json!({"metadata": {"finalizers": null}}));
    command(&w, &["approve", "db"]).ok();
    until("the retirement", || !stands(&w, "data") && daemon.state(&db).is_null());
}

#[test]
fn the_children_of_a_broken_parent_go_on_and_its_dependants_follow_its_fix() {
    let w = world();
    let needy = kustomization(&w, "needy", json!({"dependsOn": [{"name": "base"}]}));
    w.repo.write("cluster/all.yaml", [plain(&w, "base"), needy]).write("base/a.yaml", plain(&w, "web"));
    let maps = |value| _ = w.repo.write_all(["web", "needy"].map(|it| (format!("{it}/a.yaml"), config_map(it, value))));
    maps("1");
    let daemon = serve(&w);
    until("the tree", || w.value("web") == "1" && w.value("needy") == "1");
    maps("2");
    w.commit("base/b.yaml", "kind: [");
    daemon.settle(&format!("kustomization.{}.needy", w.ns), "failed");
    until("the child", || w.value("web") == "2");
    assert_eq!(w.value("needy"), "1");
    w.repo.remove("base/b.yaml").commit();
    until("the dependant", || w.value("needy") == "2");
}

#[test]
fn suspending_the_root_stops_repairs_and_an_idle_tree_makes_no_request() {
    let w = world();
    w.repo.write("cluster/a.yaml", plain(&w, "web")).write("web/a.yaml", config_map("web", "1"));
    let daemon = serve(&w);
    let web = format!("kustomization.{}.web", w.ns);
    daemon.settle(&web, "succeeded");
    until("the tree to rest", || {
        let mark = w.mark();
        stays_true(Duration::from_millis(2500), || w.requests(mark).is_empty())
    });
    command(&w, &["suspend", "home"]).ok();
    daemon.settle(&web, "skipped");
    w.edit("configmaps", "web", json!({"data": {"value": "edited"}}));
    holds_for(Duration::from_secs(1), "the edit to stay", || w.value("web") == "edited");
    command(&w, &["resume", "home"]).ok();
    until("the repair", || w.value("web") == "1");
}

#[test]
fn an_object_that_moves_to_a_new_child_is_never_deleted() {
    let w = world();
    w.repo
        .write("cluster/a.yaml", plain(&w, "a"))
        .write("a/all.yaml", [config_map("stays", "1"), config_map("moves", "1")]);
    let _daemon = serve(&w);
    until("the tree", || has_map(&w, "moves"));
    let uid = w.uid("configmaps", "moves");
    w.repo
        .write("a/all.yaml", [config_map("stays", "1"), plain(&w, "b")])
        .write("b/a.yaml", config_map("moves", "2"))
        .commit();
    until("the move", || w.value("moves") == "2");
    assert_eq!(w.uid("configmaps", "moves"), uid);
}

#[test]
fn a_root_resource_is_ready_only_with_its_tree_and_takes_it_along() {
    let w = crate::private_world();
    w.kubectl_with(&["apply", "--server-side", "-f", "-"], w.run(&["install", "--crds-only"]).ok().out);
    w.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]);
    w.repo.write("cluster/a.yaml", plain(&w, "web")).write("web/a.yaml", "kind: [").commit();
    let _daemon = w.daemon(&["--from-cluster"]);
    w.kubectl_with(&["apply", "-f", "-"], w.document("home", json!({"source": {"path": "cluster"}, "expand": true})));
    let ready =
        || w.kubectl(&["get", "syncs.espalier.dev/home", "-o", r#"jsonpath={.status.conditions[?(@.type=="Ready")]}"#]);
    until("the child's failure", || ready().contains("web, has failed"));
    w.commit("web/a.yaml", config_map("web", "1"));
    until("the tree to be ready", || ready().contains(r#""status":"True""#));
    assert!(has_map(&w, "web"));
    w.kubectl(&["delete", "syncs.espalier.dev/home"]);
    assert!(!has_map(&w, "web") && w.names("secrets").is_empty());
}

#[test]
fn reconcile_says_that_it_does_not_wait_for_children() {
    let w = world();
    w.repo.write("cluster/a.yaml", plain(&w, "a")).write("a/a.yaml", config_map("a", "1"));
    let _daemon = serve(&w);
    until("the tree", || has_map(&w, "a"));
    command(&w, &["reconcile", "home", "--wait"]).ok().says("its children are not waited for");
    command(&w, &["reconcile", "ks/a", "--wait"]).ok().never_says("its children");
}
