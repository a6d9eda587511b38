//! `ignoreFields` by field manager.

use super::*;
use crate::world;

fn ignoring(managers: &[&str]) -> Value {
    json!({"ignoreFields": [{"kind": "Deployment", "managers": managers}]})
}

fn web(image: &str, replicas: i32) -> Value {
    let env = json!([{"name": "MODE", "value": "git"}, {"name": "OTHER", "value": image}]);
    let fields = json!({"image": image, "env": env, "args": ["git"], "resources": {"limits": {"cpu": "1"}}});
    deployment_with("web", fields).with(json!({"spec": {"replicas": replicas}}))
}

/// Applies these fields of the Deployment's containers as `manager`.
fn apply_containers(w: &World, manager: &str, containers: Value) {
    let spec = json!({"spec": {"template": {"spec": {"containers": containers}}}});
    w.api.apply(&w.path("deployments", "web"), manager, &manifest("apps/v1", "Deployment", "web").with(spec));
}

#[track_caller]
fn assert_settled_under(w: &World, spec: &Value) {
    let (mark, config) = (w.mark(), w.config(w.document("app", spec.clone())));
    w.run(&["sync", "--once", "--config", &config]).ok();
    w.run(&["sync", "--once", "--full", "--config", &config]).ok();
    w.run(&["diff", "--config", &config]).ok();
    assert_no_object_written(w, mark);
}

#[test]
fn a_managers_fields_and_items_stay_its_own_across_commits_until_the_rule_goes() {
    let w = world();
    let spec = ignoring(&["mesh", "scaler"]);
    w.commit("web.yaml", web("app:1", 1));
    w.sync_with(spec.clone()).ok();
    let env = json!([{"name": "MODE", "value": "mesh"}, {"name": "ADDED", "value": "mesh"}]);
    let tuned = json!({"name": "app", "env": env, "args": ["mesh"], "resources": {"limits": {"cpu": "2"}}});
    apply_containers(&w, "mesh", json!([tuned, {"name": "proxy", "image": "proxy:1"}]));
    w.edit_as("scaler", "deployments", "web", json!({"spec": {"replicas": 5}}));
    assert_settled_under(&w, &spec);

    for (image, replicas) in [("app:2", 2), ("app:3", 5), ("app:4", 1)] {
        w.commit("web.yaml", web(image, replicas));
        w.sync_with(spec.clone()).ok().did("update", "web");
        assert_settled_under(&w, &spec);
        let (live, app) = (w.get("deployments", "web")["spec"].take(), container(&w, "web"));
        let env =
            |name: &str| app["env"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["value"].clone();
        assert_eq!(["MODE", "ADDED", "OTHER"].map(env), ["mesh", "mesh", image]);
        assert_eq!([&app["image"], &app["args"][0], &app["resources"]["limits"]["cpu"]], [image, "mesh", "2"]);
        assert_eq!(live["replicas"], 5);
        assert_eq!(live["template"]["spec"]["containers"][1]["name"], "proxy");
    }
    // Without force, this would conflict if espalier had become an owner.
    let again = json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "args": ["again"]}]}}}});
    let again = manifest("apps/v1", "Deployment", "web").with(again);
    w.kubectl_with(&["apply", "--server-side", "--field-manager=mesh", "-n", &w.ns, "-f", "-"], again);
    w.sync_with(spec).ok();
    assert_eq!(container(&w, "web")["resources"]["limits"]["cpu"], "1", "what the manager gives up returns to Git");

    w.sync_with(ignoring(&["scaler"])).ok().did("update", "web");
    assert_eq!(container(&w, "web")["args"], json!(["git"]));
    assert_eq!(w.get("deployments", "web")["spec"]["replicas"], 5);
    w.sync(&[]).ok();
    assert_eq!(w.get("deployments", "web")["spec"]["replicas"], 1);
}

#[test]
fn a_shared_field_stays_when_it_leaves_git_but_a_container_goes_with_the_fields_set_in_it() {
    let w = world();
    let spec = ignoring(&["mesh"]);
    let mut both = web("app:1", 1);
    let containers = both["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap();
    containers.push(json!({"name": "log", "image": "log:1"}));
    w.commit("web.yaml", both);
    w.sync_with(spec.clone()).ok();
    apply_containers(&w, "mesh", json!([{"name": "app", "resources": {"limits": {"cpu": "1"}}}]));
    w.kubectl(&["set", "image", "-n", &w.ns, "--field-manager=mesh", "deployment/web", "log=log:2"]);
    assert_settled_under(&w, &spec);
    w.commit("web.yaml", deployment_with("web", json!({})));
    w.sync_with(spec.clone()).ok();
    assert_eq!(container(&w, "web")["resources"]["limits"]["cpu"], "1");
    assert_eq!(w.get("deployments", "web")["spec"]["template"]["spec"]["containers"].as_array().unwrap().len(), 1);
    assert_settled_under(&w, &spec);
}

#[test]
fn a_named_kubectl_keeps_its_edits_and_labels_but_not_the_syncs_marks() {
    let w = world();
    let spec = ignoring(&["kubectl-edit"]).with(json!({"forceOverwriteLabels": true}));
    w.commit("all.yaml", [web("app:1", 1), config_map("c", "1")]);
    w.sync_with(spec.clone()).ok();
    let mark = w.get("deployments", "web")["metadata"]["labels"]["espalier.dev/sync"].clone();
    let labels = json!({"kept": "yes", "espalier.dev/sync": "other"});
    let edit = json!({"metadata": {"labels": labels}, "spec": {"replicas": 3, "minReadySeconds": 9}});
    w.edit_as("kubectl-edit", "deployments", "web", edit);
    let edit = json!({"metadata": {"labels": {"gone": "yes"}}, "spec": {"paused": true}});
    w.edit_as("kubectl-patch", "deployments", "web", edit);
    w.edit_as("kubectl-edit", "configmaps", "c", json!({"data": {"value": "edited"}}));
    w.sync_with(spec.clone()).ok();
    let live = w.get("deployments", "web");
    let [labels, fields] = [&live["metadata"]["labels"], &live["spec"]];
    assert_eq!([&labels["kept"], &labels["gone"], &labels["espalier.dev/sync"]], [&json!("yes"), &Value::Null, &mark]);
    assert_eq!(json!([fields["replicas"], fields["minReadySeconds"], fields["paused"]]), json!([3, 9, null]));
    assert_eq!(w.value("c"), "1");
    assert_settled_under(&w, &spec);
}

#[test]
fn an_object_is_recreated_although_a_manager_owns_a_field_that_it_cannot_do_without() {
    let w = world();
    let spec = ignoring(&["updater"]);
    let selecting = |app: &str| {
        let labels = json!({"tier": app});
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
        web("app:1", 1).annotated("espalier.dev/recreate", "true").with(json!({"spec": spec}))
    };
    w.commit("web.yaml", selecting("one"));
    w.sync_with(spec.clone()).ok();
    apply_containers(&w, "updater", json!([{"name": "app", "image": "app:9"}]));
    assert_settled_under(&w, &spec);
    w.commit("web.yaml", selecting("two"));
    w.sync_with(spec).ok().did("recreate", "web");
    assert_eq!(container(&w, "web")["image"], "app:1");
}

#[test]
fn a_hand_edit_inside_a_controllers_item_or_map_stays_and_one_beside_it_goes() {
    for (spec, is_applied) in [ignoring(&["mesh"]), json!({})].iter().flat_map(|spec| [(spec, true), (spec, false)]) {
        let w = world();
        let pod = || w.get("deployments", "web")["spec"]["template"]["spec"].take();
        let patch = |manager: &str, containers: Value| {
            let patch = json!({"spec": {"template": {"spec": {"containers": containers}}}}).to_string();
            w.kubectl(&["patch", "deployment/web", "--field-manager", manager, "--patch", &patch]);
        };
        let named = |name: &str| pod()["containers"].as_array().unwrap().iter().find(|it| it["name"] == name).cloned();
        w.commit("web.yaml", deployment_with("web", json!({})));
        w.sync_with(spec.clone()).ok();
        let probe = json!({"httpGet": {"path": "/mesh", "port": 80}});
        let app = json!({"name": "app", "livenessProbe": probe, "env": [{"name": "MESH", "value": "1"}]});
        let added = json!([app, {"name": "side", "image": "side:1"}]);
        if is_applied {
            apply_containers(&w, "mesh", added)
        } else {
            patch("mesh", added)
        }
        w.kubectl(&["set", "image", "deployment/web", "side=side:2"]);
        patch("kubectl-patch", json!([{"name": "app", "livenessProbe": {"httpGet": {"port": 81}}}]));
        assert_settled_under(&w, spec);

        w.kubectl(&["set", "env", "deployment/web", "DEBUG=1"]);
        patch("kubectl-patch", json!([{"name": "debug", "image": "debug:1"}]));
        w.commit("web.yaml", deployment_with("web", json!({"image": "app:2"})));
        w.sync_with(spec.clone()).ok().did("update", "web");
        let [app, side] = ["app", "side"].map(|name| named(name).unwrap());
        assert_eq!([&app["image"], &side["image"], &side["env"][0]["name"]], ["app:2", "side:2", "DEBUG"]);
        assert_eq!(app["livenessProbe"]["httpGet"]["port"], 81);
        assert_eq!(app["env"], json!([{"name": "MESH", "value": "1"}]));
        assert_eq!(named("debug"), None);
        assert_settled_under(&w, spec);
    }
}

#[test]
fn neither_a_restart_nor_an_empty_struct_of_the_objects_creator_shelters_a_hand_edit() {
    let w = world();
    let web = deployment_with("web", json!({}));
    w.kubectl_with(&["create", "--field-manager=installer", "-f", "-"], web.clone());
    w.commit("web.yaml", web);
    w.sync(&[]).ok();
    w.kubectl(&["rollout", "restart", "deployment/web"]);
    w.kubectl(&["set", "resources", "deployment/web", "--limits=cpu=1"]);
    w.edit("deployments", "web", json!({"spec": {"template": {"metadata": {"annotations": {"by": "hand"}}}}}));
    w.sync(&[]).ok().did("update", "web");
    assert_eq!(container(&w, "web")["resources"], json!({}));
    assert!(w.get("deployments", "web")["spec"]["template"]["metadata"]["annotations"]["by"].is_null());
}
