//! Nothing held, kept or declared is lost through an owner reference.

use espalier_lab::*;

use super::*;
use crate::world;

const CLAIMS: &str = "persistentvolumeclaims";

/// Makes the object a dependant of these, as an operator would.
fn own(w: &World, (resource, name): (&str, &str), owners: &[(&str, &str)]) {
    let reference = |(resource, name): &(&str, &str)| {
        let owner = w.get(resource, name);
        json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": owner["metadata"]["uid"]})
    };
    let references: Vec<_> = owners.iter().map(reference).collect();
    w.edit_as("operator", resource, name, json!({"metadata": {"ownerReferences": references}}));
}

/// A world whose Sync has applied `owner.yaml` and these.
fn owning(others: &[Value]) -> World {
    let w = world();
    anchor(&w).write("owner.yaml", config_map("owner", "1")).write("others.yaml", others).commit();
    w.sync(&[]).ok();
    w
}

const OWNER: (&str, &str) = ("configmaps", "owner");

#[test]
fn a_claim_at_the_end_of_a_chain_holds_its_owner_until_that_is_approved() {
    let w = owning(&[]);
    w.create("replicasets", deployment("link", 0, "app:1").with(json!({"kind": "ReplicaSet"})));
    w.create(CLAIMS, claim("data"));
    own(&w, ("replicasets", "link"), &[OWNER]);
    own(&w, (CLAIMS, "data"), &[("replicasets", "link")]);
    w.repo.remove("owner.yaml").commit();
    w.sync(&["--allow-prune"]).exits(3).did("hold", "owner").says("PersistentVolumeClaim");
    w.run(&["delete", "app", "-n", &w.ns, "--yes"]).exits(3);
    assert!(w.exists("configmaps", "owner"));
    w.run(&["delete", "app", "-n", &w.ns, "--yes", "--allow-prune=data"]).ok();
    until("the claim to go with its owner", || !w.exists(CLAIMS, "data"));
}

#[test]
fn no_flag_deletes_the_owner_of_what_is_declared_kept_or_another_syncs() {
    for dependant in ["declared", "released", "marked", "theirs"] {
        let w = owning(&[secret("declared", json!({})), secret("released", json!({})).annotated(KEEP, "true")]);
        w.create("secrets", secret("marked", json!({})).annotated(KEEP, "true"));
        w.write("theirs/a.yaml", secret("theirs", json!({})));
        w.run(&["sync", "--once", "--name", "other", "-n", &w.ns, "--dir", "theirs"]).ok();
        own(&w, ("secrets", dependant), &[OWNER]);
        w.repo.remove("owner.yaml").write("others.yaml", secret("declared", json!({}))).commit();
        w.sync(&["--allow-prune=data"]).ok().did("keep", "owner").says(&format!("it owns Secret/{}/{dependant}", w.ns));
    }
}

#[test]
fn an_owner_waits_for_its_held_dependant_and_goes_with_it() {
    let w = owning(&[secret("asks", json!({})).annotated("argocd.argoproj.io/sync-options", "Prune=confirm")]);
    own(&w, ("secrets", "asks"), &[OWNER]);
    w.repo.remove("owner.yaml").remove("others.yaml").commit();
    w.sync(&[]).exits(3).did("hold", "owner").did("hold", "asks");
    w.run(&["approve", "app", "-n", &w.ns]).ok();
    w.sync(&[]).ok().did("prune", "owner");
}

#[test]
fn what_a_controller_made_and_what_has_another_owner_hold_nothing() {
    let w = owning(&[]);
    let copied = w.get("configmaps", "owner")["metadata"].take();
    w.create(
        "secrets",
        secret("made", json!({}))
            .with(json!({"metadata": {"labels": copied["labels"], "annotations": copied["annotations"]}})),
    );
    w.create(CLAIMS, claim("shared"));
    own(&w, ("secrets", "made"), &[OWNER]);
    own(&w, (CLAIMS, "shared"), &[OWNER, ("configmaps", "anchor")]);
    w.repo.remove("owner.yaml").commit();
    w.sync(&[]).ok().did("prune", "owner");
    until("the collector", || !w.exists("secrets", "made"));
    assert!(w.exists(CLAIMS, "shared"));
}

#[test]
fn a_cluster_scoped_owner_is_held_for_a_namespace_that_it_owns() {
    let w = world();
    let home = format!("{}-tenant", w.ns);
    anchor(&w).write("role.yaml", manifest(RBAC, "ClusterRole", &w.ns)).commit();
    w.sync(&[]).ok();
    w.create("namespaces", namespace(&home));
    own(&w, ("namespaces", &home), &[("clusterroles", &w.ns)]);
    w.repo.remove("role.yaml").commit();
    w.sync(&[]).exits(3).says(&format!("Namespace/{home}"));
}

#[test]
fn recreating_an_object_spares_its_claim() {
    let w = world();
    let release = |image| {
        w.commit("job.yaml", job("load", image).annotated("espalier.dev/recreate", "true"));
        w.sync(&[]).ok()
    };
    release("job:1");
    w.create(CLAIMS, claim("data"));
    w.create("configmaps", config_map("scratch", "1"));
    [(CLAIMS, "data"), ("configmaps", "scratch")].into_iter().for_each(|it| own(&w, it, &[("jobs", "load")]));
    release("job:2").did("recreate", "load");
    until("the collector", || !w.exists("configmaps", "scratch"));
    assert!(w.exists(CLAIMS, "data") && w.get(CLAIMS, "data")["metadata"]["ownerReferences"].is_null());
}

#[test]
fn a_kind_that_cannot_be_listed_just_now_stops_the_deletion() {
    let w = owning(&[]);
    w.repo.remove("owner.yaml").commit();
    let proxy = w.proxy(|call| if call.path.contains("/services") { Answer::Status(503) } else { Answer::Forward });
    w.sync(&["--kubeconfig", &proxy.kubeconfig]).failed().says("cannot list the services");
    assert!(w.exists("configmaps", "owner"));
}

#[test]
fn neither_a_hook_nor_generated_configuration_takes_a_kept_object_along() {
    let w = world();
    let release = |hash: &str| {
        let hook = config_map("hook", hash).annotated("argocd.argoproj.io/hook", "PreSync");
        w.commit("all.yaml", [hook, config_map(&format!("env-{hash}"), "1")]);
        w.sync(&[]).ok()
    };
    release("0000000001");
    for (name, owner) in [("one", "hook"), ("two", "env-0000000001")] {
        w.create("secrets", secret(name, json!({})).annotated(KEEP, "true"));
        own(&w, ("secrets", name), &[("configmaps", owner)]);
    }
    w.create(CLAIMS, claim("below"));
    own(&w, (CLAIMS, "below"), &[("secrets", "one")]);
    release("0000000002").did("keep", "env-0000000001");
    let owners = |resource, name| w.get(resource, name)["metadata"]["ownerReferences"].take();
    assert!(w.exists("secrets", "one") && owners("secrets", "one").is_null() && owners(CLAIMS, "below").is_array());
}

#[test]
fn beside_a_dead_conversion_webhook_a_hook_runs_again_and_its_dependants_stay() {
    let w = crate::private_world();
    let release = |value: &str| {
        let hook = config_map("hook", value).annotated("argocd.argoproj.io/hook", "PreSync");
        w.commit("all.yaml", [hook, config_map("app", value)]);
        w.sync(&[]).ok();
    };
    let (crd, collection) = (format!("widgets.{}", w.group()), w.path(&format!("{}/v2/widgets", w.group()), ""));
    w.create("customresourcedefinitions", widget_crd(&w.group(), &["v2", "v1"]));
    until("the kind", || w.api.call("POST", &w.path(&widgets(&w), ""), "json", &widget(&w.group(), "w")).0 == 201);
    release("1");
    w.create("secrets", secret("made", json!({})));
    own(&w, ("secrets", "made"), &[("configmaps", "hook")]);

    // The Widget is stored at a version that is no longer served, so every list needs the webhook.
    let dead = Server::https(&Certificates::generate(), |_| Reply::new(500, ""));
    let mut versions = widget_crd(&w.group(), &["v1", "v2"])["spec"]["versions"].take();
    versions[0]["served"] = false.into();
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": dead.url}});
    let conversion = json!({"strategy": "Webhook", "webhook": webhook});
    w.edit("customresourcedefinitions", &crd, json!({"spec": {"versions": versions, "conversion": conversion}}));
    let list = || w.api.call("GET", &format!("{collection}?limit=9"), "json", &Value::Null).1.to_string();
    until("the lists to fail", || list().contains("conversion webhook"));
    release("2");
    assert_eq!([w.value("hook"), w.value("app")], ["2", "2"]);
    assert!(w.exists("secrets", "made") && w.get("secrets", "made")["metadata"]["ownerReferences"].is_null());
}
