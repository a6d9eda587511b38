use super::*;
use crate::world;

#[test]
fn an_object_that_moves_between_children_of_another_repository_is_never_deleted() {
    let w = world();
    let folder = scratch();
    let other = Repo::init(&folder.path().join("other"));
    other.write("a/stays.yaml", config_map("a", "1")).write("a/moves.yaml", config_map("moves", "1"));
    other.write("b/stays.yaml", config_map("b", "1")).commit();
    let _server = other.serve();
    let child = |name: &str, interval: &str| {
        let spec = json!({"source": {"repo": other.url(), "path": name}, "interval": interval, "prune": true});
        manifest("espalier.dev/v1alpha1", "Sync", name).within(&w.ns).with(json!({"spec": spec}))
    };
    w.commit("cluster/all.yaml", [child("a", "1s"), child("b", "1h")]);
    let root = w.document("home", json!({"source": {"path": "cluster"}, "expand": true}));
    let daemon = w.daemon(&["--config", &w.config(root)]);
    until("both children", || ["a", "b"].iter().all(|name| daemon.state(name)["outcome"] == "succeeded"));
    let uid = w.uid("configmaps", "moves");
    other.remove("a/moves.yaml").write("b/moves.yaml", config_map("moves", "2")).commit();
    until("the move", || w.value("moves") == "2");
    assert_eq!(w.uid("configmaps", "moves"), uid);
}

#[test]
fn a_run_ends_and_fails_if_two_roots_declare_the_same_child() {
    let w = world();
    w.repo.write("one/a.yaml", plain(&w, "web")).write("two/a.yaml", plain(&w, "web"));
    w.commit("web/a.yaml", config_map("web", "1"));
    let roots = ["one", "two"].map(|name| w.document(name, json!({"source": {"path": name}, "expand": true})));
    w.run(&["sync", "--once", "--config", &w.config(roots)]).failed().says("this agent already serves Sync");
}
