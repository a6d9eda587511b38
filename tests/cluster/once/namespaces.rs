//! `createNamespace`.

use super::*;
use crate::world;

fn shop(w: &World) -> String {
    format!("{}-shop", w.ns)
}

fn creating(w: &World, flags: &[&str]) -> Run {
    w.sync(&[&["--default-namespace", &shop(w), "--create-namespace"], flags].concat())
}

fn is_active(w: &World) -> bool {
    w.get("namespaces", &shop(w))["status"]["phase"] == "Active"
}

#[test]
fn the_namespace_is_created_once_costs_nothing_afterwards_and_is_never_deleted() {
    let w = world();
    let shop = shop(&w);
    w.repo.write("a.yaml", config_map("a", "1")).write("b.yaml", config_map("b", "1").within(&w.ns)).commit();
    w.sync(&["--default-namespace", &shop]).failed().says("createNamespace creates only defaultNamespace");
    creating(&w, &[]).ok().did("create", &shop).did("create", "a");
    let mark = w.mark();
    assert_eq!(creating(&w, &[]).ok().objects().len(), 2);
    assert!(w.requests(mark).iter().all(|request| request.resource != "namespaces"), "{:#?}", w.requests(mark));
    creating(&w, &["--full"]).ok();
    assert_no_object_written(&w, mark);

    w.repo.remove("a.yaml").commit();
    creating(&w, &["--allow-prune=data"]).ok().did("prune", "a");
    w.sync(&["--default-namespace", &shop, "--allow-prune=data"]).ok();
    w.run(&["delete", "app", "-n", &w.ns, "--yes", "--allow-prune=data"]).ok();
    assert!(is_active(&w) && !w.exists("configmaps", "b"));
}

#[test]
fn a_preview_a_suspension_and_a_rejection_create_no_namespace() {
    let w = world();
    let shop = shop(&w);
    w.commit("a.yaml", config_map("a", "1"));
    w.diff(&["--default-namespace", &shop, "--create-namespace", "-o", "json"])
        .exits(1)
        .did("create", &shop)
        .did("create", "a");
    let observed = creating(&w, &["--mode", "observe"]).did("create", "a");
    assert_eq!(observed.report()["outcome"], "succeeded");
    assert_eq!(creating(&w, &["--suspend"]).report()["outcome"], "skipped");
    w.commit("bad.yaml", config_map("Bad_Name", "1").within(&w.ns));
    creating(&w, &[]).failed().says("Bad_Name");
    assert!(!w.exists("namespaces", &shop));
}

#[test]
fn the_namespace_is_there_for_a_charts_first_hook_and_even_if_nothing_goes_into_it() {
    let w = world();
    let seen = r#"{{ lookup "v1" "Secret" .Release.Namespace "old" | len | quote }}"#;
    crate::render::helm::chart(&w, "web", "", seen);
    w.commit("web/templates/hook.yaml", config_map("early", "1").annotated("helm.sh/hook", "pre-install"));
    creating(&w, &["--path", "web"]).ok();
    assert!(["early", "web"].iter().all(|name| !w.get_in(&shop(&w), "configmaps", name).is_null()));

    let empty = format!("{}-empty", w.ns);
    w.commit("other/a.yaml", config_map("a", "1").within(&w.ns));
    w.sync_as("other", &["--path", "other", "--default-namespace", &empty]).ok();
    w.sync_as("other", &["--path", "other", "--default-namespace", &empty, "--create-namespace"]).ok();
    assert!(w.exists("namespaces", &empty));
}

#[test]
fn a_manifest_of_the_same_namespace_is_applied_and_then_released_instead_of_deleted() {
    for wave in ["0", "1"] {
        let w = world();
        let shop = shop(&w);
        let declared = namespace(&shop).annotated("espalier.dev/wave", wave).annotated("team", "blue");
        w.repo.write("shop.yaml", declared.clone()).write("a.yaml", config_map("a", "1")).commit();
        assert_eq!(creating(&w, &[]).ok().objects().len(), 2);
        assert_eq!(w.get("namespaces", &shop)["metadata"]["annotations"]["team"], "blue");
        w.repo.remove("shop.yaml").write("a.yaml", config_map("a", "1").within(&w.ns)).commit();
        creating(&w, &["--allow-prune=data"]).ok().did("keep", &shop);
        w.commit("shop.yaml", declared);
        creating(&w, &[]).ok();
        w.run(&["delete", "app", "-n", &w.ns, "--yes", "--allow-prune=data"]).ok();
        assert!(is_active(&w));
    }
}

#[test]
fn the_syncs_own_account_creates_the_namespace_and_needs_no_right_to_one_that_exists() {
    let w = world();
    let account = format!("system:serviceaccount:{}:deployer", w.ns);
    let may = |resource: &str, verb: &str| json!([{"apiGroups": [""], "resources": [resource], "verbs": [verb]}]);
    let as_account = ["--service-account-name", "deployer"];
    w.commit("a.yaml", config_map("a", "1"));
    creating(&w, &as_account).failed().says("configmaps").says("neither check nor create Namespace/");
    w.grant(&account, "", may("configmaps", "*"));
    creating(&w, &as_account).failed().says("createNamespace cannot create").says(&account);
    assert!(!w.exists("namespaces", &shop(&w)));
    w.sync_as("here", &["--create-namespace", "--service-account-name", "deployer"]).ok().did("create", "a");

    w.grant(&account, "", may("namespaces", "create"));
    creating(&w, &as_account).ok();
    creating(&w, &["--full", "--service-account-name", "deployer"]).ok().did("unchanged", "a");
    assert!(is_active(&w));
}
