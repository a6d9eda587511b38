//! What protects a Sync's own objects protects those of the children that it drops.

use super::*;
use crate::world;

/// Enough beside the children that `maxPrune` holds nothing.
fn with_ballast(w: &World) -> &World {
    w.repo.write("cluster/ballast.yaml", plain(w, "ballast")).write("ballast/all.yaml", config_maps("ballast", 0..8));
    w.repo.write("db/a.yaml", config_map("db", "1"));
    w
}

#[test]
fn another_path_holds_the_children_that_it_lacks() {
    let w = world();
    with_ballast(&w).repo.write("cluster/a.yaml", plain(&w, "apps")).write("apps/db.yaml", plain(&w, "db"));
    w.repo.write("other/a.yaml", config_map("other", "1"));
    expand(&w, &[]).ok();
    w.pass("home").args(["--path", "other", "--expand", "--max-prune", "100%"]).run().held().says("the path was");
    assert!(has_map(&w, "db") && has_map(&w, "ballast0"));
    expand(&w, &["--allow-prune"]).ok();
    w.repo.write("cluster/a.yaml", kustomization(&w, "apps", json!({"path": "other"})));
    expand(&w, &[]).held().says("the path was");
    expand(&w, &[]).held();
    assert!(has_map(&w, "db"));
    expand(&w, &["--allow-prune"]).ok();
    assert!(!has_map(&w, "db"));
}

#[test]
fn an_empty_parent_holds_its_children() {
    let w = world();
    with_ballast(&w).repo.write("cluster/a.yaml", plain(&w, "apps")).write("apps/db.yaml", plain(&w, "db"));
    expand(&w, &[]).ok();
    w.repo.write("apps/db.yaml", "# nothing\n");
    expand(&w, &[]).held().says("apps is empty");
    assert!(has_map(&w, "db"));
}

#[test]
fn a_parent_that_confirms_its_pruning_confirms_its_childrens() {
    let w = world();
    let parent = application(&w, "apps", json!({"syncPolicy": {"syncOptions": ["Prune=confirm"]}}));
    with_ballast(&w).repo.write("cluster/a.yaml", parent).write("apps/a.yaml", config_map("apps", "1"));
    w.repo.write("apps/db.yaml", application(&w, "db", json!({})));
    expand(&w, &[]).ok();
    w.repo.remove("apps/db.yaml");
    expand(&w, &[]).held().says("maxPrune (0)");
    assert!(has_map(&w, "db"));
}

#[test]
fn the_roots_recorded_protection_covers_the_tree() {
    let w = world();
    with_ballast(&w).repo.write("cluster/db.yaml", plain(&w, "db")).write("ballast/b.yaml", config_map("b", "1"));
    expand(&w, &["--prune=false"]).ok();
    w.repo.remove("cluster/db.yaml").remove("ballast/b.yaml");
    expand(&w, &[]).ok();
    assert!(has_map(&w, "db") && has_map(&w, "b"));
    expand(&w, &["--prune=true"]).ok();
    assert!(!has_map(&w, "db") && !has_map(&w, "b"));
}

#[test]
fn a_document_that_is_ignored_or_outlives_its_parent_keeps_its_objects() {
    let w = world();
    let set = set_of(&w, "set", &["made"]);
    let lasting = annotated(application(&w, "lasting", json!({})), "argocd.argoproj.io/sync-options", "Delete=false");
    let names = ["made", "removed", "below", "lasting"];
    with_ballast(&w).repo.write_all(names.map(|it| (format!("{it}/a.yaml"), config_map(it, "1"))));
    w.repo.write("cluster/apps.yaml", plain(&w, "apps")).write("apps/a.yaml", [lasting, plain(&w, "db")]);
    w.repo.write("cluster/a.yaml", [set.clone(), plain(&w, "removed")]).write("apps/b.yaml", plain(&w, "below"));
    expand(&w, &[]).ok();
    let ignored = |document| annotated(document, "espalier.dev/mode", "ignore");
    w.repo.write("cluster/a.yaml", [set, plain(&w, "removed")].map(ignored));
    w.repo.write("apps/b.yaml", ignored(plain(&w, "below")));
    expand(&w, &[]).ok();
    w.repo.remove("cluster/a.yaml").remove("cluster/apps.yaml");
    expand(&w, &[]).ok();
    assert_eq!((names.map(|it| has_map(&w, it)), has_map(&w, "db")), ([true; 4], false));
}

#[test]
fn a_suspended_parent_keeps_its_descendants_until_it_is_resumed() {
    let w = world();
    with_ballast(&w).repo.write("cluster/a.yaml", plain(&w, "apps")).write("apps/db.yaml", plain(&w, "db"));
    expand(&w, &[]).ok();
    command(&w, &["suspend", "ks/apps"]).ok();
    w.repo.remove("cluster/a.yaml");
    expand(&w, &[]).exits(4).says("apps is suspended");
    assert!(has_map(&w, "db"));
    command(&w, &["resume", "ks/apps"]).ok();
    expand(&w, &[]).ok();
    assert!(!has_map(&w, "db"));
}

#[test]
fn deleting_a_child_deletes_or_keeps_its_descendants() {
    for keeps in [true, false] {
        let w = world();
        with_ballast(&w).repo.write("cluster/a.yaml", plain(&w, "apps")).write("apps/db.yaml", plain(&w, "db"));
        expand(&w, &[]).ok();
        command(&w, &["delete", "ks/apps", "--yes", &format!("--keep-objects={keeps}")]).ok();
        assert_eq!(has_map(&w, "db"), keeps);
        w.repo.remove("cluster/a.yaml");
        expand(&w, &[]).ok();
        assert_eq!((has_map(&w, "db"), has_map(&w, "ballast0")), (keeps, true));
    }
}

#[test]
fn a_renamed_root_resource_takes_the_tree_over() {
    let w = crate::private_world();
    w.kubectl_with(&["apply", "--server-side", "-f", "-"], w.run(&["install", "--crds-only"]).ok().out);
    w.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]);
    w.repo.write("cluster/a.yaml", plain(&w, "web")).write("web/a.yaml", config_map("web", "1")).commit();
    let _daemon = w.daemon(&["--from-cluster"]);
    let root = |name| w.document(name, json!({"source": {"path": "cluster"}, "expand": true, "interval": "1s"}));
    w.kubectl_with(&["apply", "-f", "-"], root("old"));
    until("the first tree", || has_map(&w, "web"));
    let uid = w.uid("configmaps", "web");
    w.kubectl_with(&["apply", "-f", "-"], root("new"));
    until("the second root to be served", || {
        !w.kubectl(&["get", "syncs.espalier.dev/new", "-o", "jsonpath={.status}"]).is_empty()
    });
    w.kubectl(&["delete", "syncs.espalier.dev/old"]);
    w.commit("web/b.yaml", config_map("more", "1"));
    until("the second tree", || has_map(&w, "more"));
    assert_eq!(w.uid("configmaps", "web"), uid);
}

#[test]
fn a_renamed_set_holds_what_it_drops_and_a_removed_one_does_not() {
    let w = world();
    with_ballast(&w).repo.write("web/a.yaml", config_map("web", "1"));
    w.repo.write("cluster/set.yaml", set_of(&w, "old", &["web", "db"]));
    expand(&w, &[]).ok();
    w.repo.write("cluster/set.yaml", set_of(&w, "new", &["web"]));
    for _ in 0..2 {
        expand(&w, &[]).held().says("does not generate it");
    }
    assert!(has_map(&w, "db"));
    command(&w, &["approve", "application/db"]).ok();
    w.repo.remove("cluster/set.yaml");
    expand(&w, &[]).ok();
    assert!(!has_map(&w, "db") && !has_map(&w, "web"));
}
