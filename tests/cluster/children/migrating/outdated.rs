//! `migrate --undo` after Git has moved on.

use super::*;

fn migrated() -> World {
    let w = flux_world();
    // Nothing here would make another rollout ready.
    replace(&w, "cluster/all.yaml", r#""wait":true"#, r#""wait":false"#);
    w.repo.commit();
    migrate(&w, &[]).ok();
    w
}

fn undo(w: &World) -> Run {
    command(w, &["migrate", "--undo", "home"])
}

fn replace(w: &World, file: &str, old: &str, new: &str) {
    let text = std::fs::read_to_string(w.repo.path.join(file)).unwrap();
    assert!(text.contains(old), "{text}");
    w.repo.write(file, text.replace(old, new));
}

/// Takes the HelmRelease out of `apps`, and returns it.
fn take_release(w: &World) -> String {
    let text = std::fs::read_to_string(w.repo.path.join("apps/all.yaml")).unwrap();
    let release = text.lines().find(|line| line.contains("HelmRelease")).unwrap();
    replace(w, "apps/all.yaml", release, "");
    release.into()
}

#[test]
fn a_renamed_release_and_a_changed_path_stay_stopped_however_often_the_undo_is_cut_short() {
    let w = migrated();
    take_release(&w);
    w.repo.write(
        "apps/store.yaml",
        release(
            &w,
            "store",
            json!({"releaseName": "shop", "install": {"disableWait": true}, "upgrade": {"disableWait": true}}),
        ),
    );
    replace(&w, "cluster/all.yaml", r#""path":"late""#, r#""path":"later""#);
    w.repo.remove("late/all.yaml").write("later/all.yaml", config_map("last", "one").within(&w.ns));
    replace(&w, "cluster/all.yaml", r#""value":"one""#, r#""value":"two""#);
    expand(&w, &[]).ok();
    writes_nothing(&w, || command(&w, &["migrate", "--undo", "--dry-run"]))
        .ok()
        .says("/shop stopped: the tree no longer declares it")
        .says("/late stopped: it has changed");
    in_pieces(&w, 2, || w.espalier(&["migrate", "--undo", "home", "-n", &w.ns]));
    assert_eq!(suspended(&w), [false, false, true, true]);
    writes_nothing(&w, || undo(&w)).ok().says("2 left stopped");

    w.edit_as("kustomize-controller", KUSTOMIZATIONS, "late", json!({"spec": {"path": "later"}}));
    w.edit(RELEASES, "shop", json!({"metadata": {"labels": {"note": "old"}}, "spec": {"interval": "1m"}}));
    undo(&w).ok().says("1 left stopped");
    assert_eq!(suspended(&w), [false, false, false, true]);
    command(&w, &["migrate", "--undo", "--resume", "shop"]).exits(2).says("HelmRelease/");
    command(&w, &["migrate", "--undo", "--resume", &format!("helmrelease/{}/shop", w.ns)]).ok();
    assert_eq!(suspended(&w), [false; 4]);
}

#[test]
fn a_document_with_another_parent_stays_stopped_and_so_does_a_changed_root() {
    let w = migrated();
    w.repo.write("late/shop.yaml", take_release(&w));
    replace(&w, "cluster/all.yaml", r#""path":"./cluster""#, r#""path":"./cluster","force":true"#);
    expand(&w, &[]).ok();
    undo(&w).ok();
    assert_eq!(suspended(&w), [true, false, false, true]);
}

#[test]
fn a_release_that_left_a_tree_which_does_not_prune_stays_stopped() {
    let w = migrated();
    take_release(&w);
    expand(&w, &["--prune=false"]).ok();
    undo(&w).ok();
    assert_eq!(suspended(&w), [false, false, false, true]);
}

#[test]
fn it_is_refused_while_helms_record_would_delete_what_the_tree_has() {
    let w = migrated();
    let note = config_map("shop-note", "one").within(&w.ns);
    w.repo.remove("chart/templates/note.yaml").write("late/note.yaml", note);
    expand(&w, &[]).ok();
    writes_nothing(&w, || undo(&w)).failed().says("shop-note, which has left its chart").says("nothing was changed");

    replace(&w, "apps/all.yaml", r#""interval":"10m""#, r#""interval":"10m","storageNamespace":"other""#);
    expand(&w, &[]).ok();
    writes_nothing(&w, || undo(&w)).failed().says("would uninstall its release").says("-l owner=helm,name=shop");
    w.kubectl(&["delete", "secrets", "-n", &w.ns, "-l", "owner=helm,name=shop"]);
    undo(&w).ok();
    assert_eq!(suspended(&w), [false, false, false, true]);
}

#[test]
fn a_suspension_since_the_migration_outlasts_the_undo() {
    let w = migrated();
    replace(&w, "cluster/all.yaml", r#""suspend":false"#, r#""suspend":true"#);
    expand(&w, &[]);
    command(&w, &["suspend", "shop"]).ok();
    undo(&w).ok().says("/shop stopped: it has been suspended").says("--resume HelmRelease/");
    w.edit_as("kustomize-controller", KUSTOMIZATIONS, "late", json!({"spec": {"interval": "1m"}}));
    undo(&w).ok();
    assert_eq!(suspended(&w), [false, false, true, true]);
}

#[test]
fn what_is_rolled_back_stays_stopped_and_so_does_all_below_a_root_that_is() {
    let w = migrated();
    w.repo.write("late/all.yaml", config_map("last", "two").within(&w.ns));
    expand(&w, &[]).ok();
    command(&w, &["rollback", "home"]).ok();
    command(&w, &["migrate", "--undo", "--dry-run"]).ok().says("/shop stopped: it is pinned").never_says("restore ");
    command(&w, &["rollback", "home", "--clear"]).ok();

    command(&w, &["rollback", "late"]).ok();
    undo(&w).ok().says("/late stopped: it is pinned by a rollback").says("revert that in Git first");
    w.edit_as("kustomize-controller", KUSTOMIZATIONS, "late", json!({"spec": {"interval": "1m"}}));
    undo(&w).ok();
    assert_eq!(suspended(&w), [false, false, true, false]);
    command(&w, &["migrate", "--undo", "--resume", &format!("Kustomization/{}/late", w.ns)]).ok();
    assert_eq!(suspended(&w), [false; 4]);
}

#[test]
fn nothing_is_resumed_once_the_ledgers_are_deleted() {
    let w = migrated();
    command(&w, &["delete", "home", "--keep-objects", "--yes"]).ok();
    undo(&w).ok().says("no ledger says");
    assert_eq!(suspended(&w), [true; 4]);
}

#[test]
fn a_suspension_that_git_or_migrate_has_made_is_not_taken_for_one_by_hand() {
    let w = flux_world();
    replace(&w, "cluster/all.yaml", r#""suspend":false"#, r#""suspend":true"#);
    w.repo.commit();
    w.edit_as("kustomize-controller", KUSTOMIZATIONS, "late", json!({"spec": {"suspend": true}}));
    migrate(&w, &[]).ok().never_says("only in the cluster");
    undo(&w).ok().never_says("left stopped");
    migrate(&w, &[]).ok().never_says("only in the cluster");
    replace(&w, "cluster/all.yaml", r#""suspend":true"#, r#""suspend":false"#);
    w.repo.commit();
    migrate(&w, &[]).ok().never_says("only in the cluster");
}

#[test]
fn what_reads_the_roots_source_stays_stopped_once_the_root_follows_another_ref() {
    let w = migrated();
    w.repo.git(&["branch", "next"]);
    expand(&w, &["--ref", "next"]).ok();
    undo(&w).ok();
    assert_eq!(suspended(&w), [true; 4]);
}

#[test]
fn a_commit_that_cannot_be_rendered_removes_no_document() {
    let w = migrated();
    w.repo.write("apps/broken.yaml", "kind: [");
    expand(&w, &[]).failed();
    undo(&w).ok().never_says("left stopped");
}
