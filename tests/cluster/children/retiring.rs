use super::*;
use crate::world;

#[test]
fn a_renamed_child_keeps_its_objects() {
    let w = world();
    w.repo.write("cluster/a.yaml", plain(&w, "shop")).write("shop/all.yaml", [config_map("a", "1"), claim("data")]);
    expand(&w, &[]).ok();
    let uid = w.uid("configmaps", "a");
    w.repo.write("cluster/a.yaml", kustomization(&w, "store", json!({"path": "shop"})));
    expand(&w, &[]).ok();
    assert!(w.uid("configmaps", "a") == uid && stands(&w, "data"));
    command(&w, &["status"]).ok().says(".store").never_says(".shop");
}

#[test]
fn a_removed_childs_claim_is_held_and_a_revert_calls_the_retirement_off() {
    let w = world();
    w.repo.write("cluster/web.yaml", plain(&w, "web")).write("web/a.yaml", config_map("web", "1"));
    w.repo.write("cluster/db.yaml", plain(&w, "db")).write("db/all.yaml", [config_map("db", "1"), claim("data")]);
    expand(&w, &[]).ok();
    w.repo.remove("cluster/db.yaml");
    expand(&w, &["--allow-prune"]).held();
    assert!(stands(&w, "data") && !has_map(&w, "db"));
    w.repo.write("cluster/db.yaml", plain(&w, "db"));
    expand(&w, &[]).ok();
    assert!(stands(&w, "data") && has_map(&w, "db"));
    w.repo.remove("cluster/db.yaml");
    expand(&w, &[]).held();
    w.edit("persistentvolumeclaims", "data", json!({"metadata": {"finalizers": null}}));
    command(&w, &["approve", "db"]).ok();
    expand(&w, &[]).ok();
    assert!(!stands(&w, "data") && has_map(&w, "web"));
}

#[test]
fn deletions_are_counted_over_the_tree_and_stay_held() {
    let w = world();
    for name in ["a", "b", "c", "d"] {
        w.repo
            .write(&format!("cluster/{name}.yaml"), plain(&w, name))
            .write(&format!("{name}/all.yaml"), config_maps(name, 0..4));
    }
    expand(&w, &[]).ok();
    w.repo.remove("cluster/b.yaml").remove("cluster/c.yaml").remove("cluster/d.yaml");
    expand(&w, &[]).held().says("12 of the tree's 16 objects");
    w.repo.write("a/more.yaml", config_maps("more", 0..30));
    expand(&w, &[]).held();
    assert_eq!(w.names("configmaps").iter().filter(|it| it.starts_with(['b', 'c', 'd'])).count(), 12);
    expand(&w, &["--allow-prune"]).ok();
    assert_eq!(w.names("configmaps").iter().filter(|it| it.starts_with(['b', 'c', 'd'])).count(), 0);
}

#[test]
fn a_child_is_left_where_its_own_tool_would_leave_it() {
    let w = world();
    let names = ["orphan", "below", "suspended", "marked", "unpruned"];
    w.repo.write_all(names.map(|it| (format!("{it}/a.yaml"), config_map(it, "1"))));
    let marked = annotated(plain(&w, "marked"), "kustomize.toolkit.fluxcd.io/prune", "disabled");
    let orphan = kustomization(&w, "orphan", json!({"deletionPolicy": "Orphan"}));
    w.repo
        .write("cluster/gone.yaml", [orphan.clone(), marked.clone(), plain(&w, "suspended")])
        .write("orphan/b.yaml", plain(&w, "below"));
    w.repo
        .write("cluster/stays.yaml", kustomization(&w, "stays", json!({"prune": false})))
        .write("stays/a.yaml", config_map("stays", "1"));
    w.repo.write("stays/b.yaml", plain(&w, "unpruned"));
    expand(&w, &[]).ok();
    w.repo.write("cluster/gone.yaml", [orphan, marked, kustomization(&w, "suspended", json!({"suspend": true}))]);
    expand(&w, &[]).exits(4);
    w.repo.remove("cluster/gone.yaml").remove("stays/b.yaml");
    expand(&w, &[]).ok().says("is not pruned");
    assert_eq!(names.map(|it| has_map(&w, it)), [true; 5]);
    command(&w, &["status"])
        .ok()
        .says(".marked")
        .says(".unpruned")
        .never_says(".orphan")
        .never_says(".below")
        .never_says(".suspended");
}

#[test]
fn a_child_is_retired_before_its_parent_prunes_its_account() {
    let w = world();
    let account = manifest("v1", "ServiceAccount", "deployer");
    let binding = manifest("rbac.authorization.k8s.io/v1", "RoleBinding", "deployer").with(json!({
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [{"kind": "ServiceAccount", "name": "deployer", "namespace": w.ns}],
    }));
    let child = kustomization(&w, "team", json!({"serviceAccountName": "deployer"}));
    w.repo.write("cluster/team.yaml", [account, binding, child]).write("cluster/a.yaml", config_map("a", "1"));
    w.repo.write("team/a.yaml", config_map("team", "1"));
    expand(&w, &[]).ok();
    w.repo.remove("cluster/team.yaml");
    expand(&w, &[]).ok();
    assert!(!has_map(&w, "team") && !w.exists("rolebindings", "deployer"));
}

#[test]
fn an_older_checkout_retires_nothing() {
    let w = world();
    let old = w.commit("cluster/a.yaml", config_map("a", "1"));
    w.repo.write("cluster/b.yaml", plain(&w, "b")).write("b/b.yaml", config_map("b", "1")).commit();
    let sync = || {
        command(
            &w,
            &[
                "sync",
                "--once",
                "--name",
                "home",
                "--dir",
                w.repo.path.to_str().unwrap(),
                "--path",
                "cluster",
                "--expand",
            ],
        )
    };
    sync().ok();
    w.repo.git(&["checkout", "--quiet", &old]);
    sync().failed().says("older");
    assert!(has_map(&w, "b"));
}

#[test]
fn deleting_the_root_deletes_or_keeps_the_whole_tree() {
    for keeps in [true, false] {
        let w = world();
        w.repo
            .write_all(CHART)
            .write("cluster/a.yaml", plain(&w, "apps"))
            .write("apps/a.yaml", release(&w, "cache", json!({})));
        expand(&w, &[]).ok();
        command(&w, &["delete", "home"]).exits(2).says("cache-note");
        command(&w, &["delete", "home", "--yes", &format!("--keep-objects={keeps}")]).ok();
        assert_eq!((has_map(&w, "cache-note"), w.names("secrets").len()), (keeps, 0));
    }
}

#[test]
fn what_a_set_no_longer_generates_is_held() {
    let w = world();
    let template =
        json!({"metadata": {"name": "{{path.basename}}"}, "spec": application(&w, "{{path}}", json!({}))["spec"]});
    let generator = json!({"git": {"repoURL": w.repo.url(), "revision": "HEAD", "directories": [{"path": "apps/*"}]}});
    let set = manifest("argoproj.io/v1alpha1", "ApplicationSet", "apps")
        .with(json!({"spec": {"generators": [generator], "template": template}}));
    w.repo
        .write("cluster/set.yaml", set)
        .write_all(["cart", "till"].map(|it| (format!("apps/{it}/a.yaml"), config_map(it, "1"))));
    expand(&w, &[]).ok();
    w.repo.remove("apps/till/a.yaml");
    expand(&w, &[]).held().says("no longer generates it");
    command(&w, &["approve", "application/till"]).ok();
    expand(&w, &[]).ok();
    assert!(has_map(&w, "cart") && !has_map(&w, "till"));
}

#[test]
fn a_commit_does_not_make_the_daemon_call_off_a_deletion_by_hand() {
    let w = crate::world();
    for (folder, child) in [("cluster", "mid"), ("mid", "sub"), ("sub", "leaf")] {
        w.repo.write(&format!("{folder}/child.yaml"), plain(&w, child));
    }
    w.commit("leaf/objects.yaml", [config_map("note", "1").within(&w.ns), claim("data").within(&w.ns)]);
    let agent =
        w.daemon(&["--name", "home", "--repo", &w.repo.url(), "--path", "cluster", "--expand", "--interval", "1s"]);
    agent.settle(&format!("kustomization.{}.leaf", w.ns), "succeeded");
    command(&w, &["delete", "mid", "--yes"]).held();
    w.commit("README.md", "Words.\n");
    agent.settle("home", "succeeded");
    holds_for(Duration::from_secs(3), "the deletion", || !has_map(&w, "note"));
}
