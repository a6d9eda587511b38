//! What an apply alone would leave behind: shared fields, derived defaults, and the work of autoscalers and webhooks.

use espalier_lab::*;

use super::*;
use crate::world;

fn pod(w: &World) -> Value {
    w.get("deployments", "web")["spec"]["template"]["spec"].take()
}

fn with_pod(fields: Value) -> Value {
    deployment("web", 1, "app:1").with(json!({"spec": {"template": {"spec": fields}}}))
}

#[test]
fn a_dropped_field_goes_whoever_shares_it_and_their_own_fields_stay() {
    let w = world();
    let both = config_map("a", "1").with(json!({"data": {"debug": "1"}}));
    w.api.apply(&w.path("configmaps", "a"), "terraform", &both.clone().with(json!({"data": {"theirs": "1"}})));
    w.commit("a.yaml", both);
    w.sync(&[]).ok();
    w.commit("a.yaml", config_map("a", "1"));
    w.diff(&[]).exits(1).says("-  debug:");
    w.sync(&[]).ok().did("update", "a");
    assert_eq!(w.get("configmaps", "a")["data"], json!({"value": "1", "theirs": "1"}));
    assert_settled(&w);
}

#[test]
fn a_network_policy_is_enforced_for_egress_as_soon_as_it_has_a_rule_and_no_longer() {
    let w = world();
    let types_after = |egress: Value| {
        let spec = json!({"podSelector": {}, "egress": egress});
        w.commit("a.yaml", manifest("networking.k8s.io/v1", "NetworkPolicy", "a").with(json!({"spec": spec})));
        w.sync(&[]).ok();
        w.get("networkpolicies", "a")["spec"]["policyTypes"].take()
    };
    assert_eq!(types_after(Value::Null), json!(["Ingress"]));
    assert_eq!(types_after(json!([{}])), json!(["Ingress", "Egress"]));
    assert_eq!(types_after(Value::Null), json!(["Ingress"]));
}

#[test]
fn an_outdated_default_in_a_pod_template_waits_for_the_next_change_to_the_template() {
    let w = world();
    w.commit("web.yaml", with_pod(json!({"serviceAccountName": "old"})));
    w.sync(&[]).ok();
    // What a plain apply leaves when the field is dropped.
    let marks = w.get("deployments", "web")["metadata"].take();
    let marks = json!({"metadata": {"labels": marks["labels"], "annotations": marks["annotations"]}});
    w.api.apply(&w.path("deployments", "web"), "espalier", &with_pod(json!({})).with(marks));
    w.commit("web.yaml", deployment("web", 2, "app:1"));
    w.sync(&[]).ok().did("update", "web");
    assert_eq!(pod(&w)["serviceAccountName"], "old");
    w.commit("web.yaml", deployment("web", 2, "app:2"));
    w.diff(&[]).exits(1).says("serviceAccount: old");
    w.sync(&[]).ok();
    assert!(pod(&w)["serviceAccountName"].is_null() && pod(&w)["serviceAccount"].is_null(), "{}", pod(&w));
}

#[test]
fn another_tools_alternative_goes_only_where_it_is_in_the_way() {
    let w = world();
    let theirs = with_pod(json!({"hostname": "theirs", "volumes": [{"name": "v", "hostPath": {"path": "/a"}}]}));
    w.api.apply(&w.path("deployments", "web"), "terraform", &theirs);
    w.commit("web.yaml", with_pod(json!({"volumes": [{"name": "v", "emptyDir": {}}]})));
    w.sync(&[]).ok();
    assert_eq!(json!([pod(&w)["hostname"], pod(&w)["volumes"]]), json!(["theirs", [{"name": "v", "emptyDir": {}}]]));
    assert_settled(&w);
}

#[test]
fn a_service_does_not_stay_headless_in_silence() {
    let w = world();
    w.commit("a.yaml", service("a").with(json!({"spec": {"clusterIP": "None"}})));
    w.sync(&[]).ok();
    w.commit("a.yaml", service("a"));
    w.sync(&[]).failed().says("clusterIP").says("espalier.dev/recreate");
}

#[test]
fn replicas_return_to_the_manifest_once_the_autoscaler_is_gone() {
    let w = world();
    let names = ["named", "silent", "pruned"];
    let silent = deployment("silent", 1, "app:1").with(json!({"spec": {"replicas": null}}));
    w.repo.write("scaler.yaml", autoscaler("pruned"));
    w.commit("all.yaml", [deployment("named", 2, "app:1"), silent, deployment("pruned", 3, "app:1")]);
    w.sync(&[]).ok();
    names[..2].iter().for_each(|name| drop(w.create("horizontalpodautoscalers", autoscaler(name))));
    for name in names {
        w.edit_as("kube-controller-manager", "deployments", &format!("{name}/scale"), json!({"spec": {"replicas": 7}}));
    }
    assert_settled(&w);
    w.edit_as("kube-controller-manager", "deployments", "silent/scale", json!({"spec": {"replicas": 9}}));
    assert_settled(&w);
    names[..2].iter().for_each(|name| w.delete("horizontalpodautoscalers", name));
    w.repo.remove("scaler.yaml").commit();
    w.sync(&[]).ok();
    assert_eq!(names.map(|name| w.get("deployments", name)["spec"]["replicas"].take()), [2, 1, 3]);
    assert_settled(&w);
}

#[test]
fn a_claim_templates_own_labels_cannot_change_in_silence() {
    let w = world();
    let labelled = |labels: Value| {
        let mut db = stateful_set("db", "db:1");
        db["spec"]["volumeClaimTemplates"][0]["metadata"]["labels"] = labels;
        w.commit("db.yaml", db);
    };
    labelled(json!({"backup": "no"}));
    w.sync_with(json!({"injectLabels": {"team": "blue"}})).ok();
    w.sync_with(json!({})).ok();
    assert_settled(&w);
    for labels in [json!({"backup": "yes"}), json!({}), json!({"backup": "no", "more": "1"})] {
        labelled(labels);
        w.sync(&[]).failed().did("fail", "db");
    }
}

#[test]
fn declared_endpoints_outlive_their_service() {
    let w = world();
    let subsets = json!({"subsets": [{"addresses": [{"ip": "10.1.2.3"}], "ports": [{"port": 80}]}]});
    w.repo.write("endpoints.yaml", manifest("v1", "Endpoints", "ext").with(subsets));
    for address in [Value::Null, json!("None")] {
        let spec = json!({"spec": {"selector": null, "clusterIP": address}});
        w.commit("service.yaml", service("ext").with(spec).annotated("espalier.dev/recreate", "true"));
        w.sync(&[]).ok();
        assert!(w.exists("endpoints", "ext"));
    }
    w.repo.remove("service.yaml").commit();
    w.sync(&[]).ok();
    assert!(w.exists("endpoints", "ext") && !w.exists("services", "ext"));
}

fn replicas(w: &World) -> Value {
    w.get("deployments", "web")["spec"]["replicas"].take()
}

#[test]
fn replicas_stay_while_a_failing_pass_leaves_the_autoscaler() {
    let w = world();
    w.commit("all.yaml", [deployment("web", 2, "app:1"), autoscaler("web")]);
    w.sync(&[]).ok();
    w.edit_as("kube-controller-manager", "deployments", "web/scale", json!({"spec": {"replicas": 7}}));
    w.commit("all.yaml", [deployment("web", 2, "app:1"), deployment("wrong", -1, "app:1")]);
    w.sync(&["--continue-on-error"]).failed();
    assert_eq!(replicas(&w), 7);
    w.commit("all.yaml", deployment("web", 2, "app:1"));
    w.diff(&[]).exits(1).says("+  replicas: 2");
}

#[test]
fn emptying_a_field_or_a_block_takes_one_rollout() {
    let w = world();
    let release = |account: &str, context: Value, image: &str| {
        let container = json!({"name": "app", "image": image, "securityContext": context, "ports": [{"containerPort": 80, "protocol": ""}]});
        w.commit("web.yaml", with_pod(json!({"serviceAccountName": account, "containers": [container]})));
        w.sync(&[]).ok();
        assert_settled(&w);
    };
    release("admin", json!({"runAsUser": 1}), "app:1");
    release("", json!({}), "app:2");
    assert!(pod(&w)["serviceAccountName"].is_null() && pod(&w)["containers"][0]["securityContext"] == json!({}));
    assert_eq!(pod(&w)["containers"][0]["ports"], json!([{"containerPort": 80, "protocol": "TCP"}]));
    assert_eq!(w.get("deployments", "web")["metadata"]["generation"], 2);
}

#[test]
fn a_controllers_write_just_before_the_dry_run_is_no_difference() {
    let w = world();
    w.commit("web.yaml", deployment("web", 1, "app:1"));
    w.sync(&[]).ok();
    let (api, path) = (w.api.clone(), w.path("deployments", "web"));
    let proxy = w.proxy(move |call| {
        if call.method == "PATCH" {
            api.patch(&path, "controller", &json!({}).annotated("example.com/revision", "1"));
        }
        Answer::Forward
    });
    w.diff(&["--kubeconfig", &proxy.kubeconfig]).ok();
}

#[test]
fn replicas_that_someone_chose_after_the_autoscaler_went_stay() {
    let w = world();
    w.commit("web.yaml", deployment("web", 1, "app:1").with(json!({"spec": {"replicas": null}})));
    w.sync(&[]).ok();
    w.create("horizontalpodautoscalers", autoscaler("web"));
    w.edit_as("kube-controller-manager", "deployments", "web/scale", json!({"spec": {"replicas": 4}}));
    w.sync(&[]).ok();
    w.delete("horizontalpodautoscalers", "web");
    w.kubectl(&["scale", "deployment/web", "--replicas=7"]);
    assert_settled(&w);
    assert_eq!(replicas(&w), 7);
}

#[test]
fn a_null_that_the_server_once_stored_as_empty_restarts_nothing() {
    let w = world();
    let mut web = deployment("web", 1, "app:1");
    web["spec"]["template"]["metadata"]["annotations"] = json!({"note": null});
    w.api.apply(&w.path("deployments", "web"), "espalier", &web);
    let before = w.get("deployments", "web")["spec"].take();
    assert_eq!(before["template"]["metadata"]["annotations"]["note"], "");
    w.commit("web.yaml", web);
    w.sync(&[]).ok();
    assert_eq!(w.get("deployments", "web")["spec"], before);
    assert_settled(&w);
}

#[test]
fn a_block_that_kubectl_filled_and_git_leaves_empty_is_emptied_whole() {
    let w = world();
    let term = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]});
    w.kubectl_with(&["apply", "--server-side", "-f", "-"], with_pod(json!({"affinity": {"podAffinity": term}})));
    w.commit("web.yaml", with_pod(json!({"affinity": {}})));
    w.sync(&[]).ok();
    assert_eq!(pod(&w)["affinity"], json!({}));
    assert_settled(&w);
}

#[test]
fn a_port_that_comes_while_a_block_is_emptied_comes_once() {
    let w = world();
    for (port, resources) in [(80, json!({"limits": {"cpu": "1"}})), (53, json!({}))] {
        w.commit(
            "web.yaml",
            deployment_with("web", json!({"ports": [{"containerPort": port}], "resources": resources})),
        );
        w.sync(&[]).ok();
    }
    assert_eq!(container(&w, "web")["ports"], json!([{"containerPort": 53, "protocol": "TCP"}]));
    assert_settled(&w);
}

#[test]
fn replicas_go_back_when_the_autoscaler_is_on_record_as_their_last_writer() {
    let w = world();
    let web = |image| deployment("web", 1, image).with(json!({"spec": {"replicas": null}}));
    let scale =
        |to| w.edit_as("kube-controller-manager", "deployments", "web/scale", json!({"spec": {"replicas": to}}));
    w.commit("web.yaml", web("app:1"));
    w.sync(&[]).ok();
    w.create("horizontalpodautoscalers", autoscaler("web"));
    scale(4);
    // The limit of what can be known: the server does not say who scaled replicas that nobody manages.
    assert!(!w.get("deployments", "web")["metadata"]["managedFields"].to_string().contains("f:replicas"));
    w.commit("web.yaml", web("app:2"));
    w.sync(&[]).ok();
    scale(6);
    w.delete("horizontalpodautoscalers", "web");
    w.sync(&[]).ok();
    assert_eq!(replicas(&w), 1);
}
