//! What the server derives or allocates for a Service follows its manifest.

use espalier_lab::*;

use super::*;
use crate::world;

/// Changes a Service from each of these specs to each, as espalier's and as kubectl's, and sets `part` of its spec beside
/// that of a fresh one.
fn assert_every_change_is_as_afresh(specs: &[(&str, Value)], part: fn(&Value) -> Value) {
    let w = world();
    let with =
        |name: &str, spec: &Value| service(name).with(json!({"spec": {"selector": null}})).with(json!({"spec": spec}));
    let (mut ours, mut kubectls, mut changed) = (Vec::new(), Vec::new(), Vec::new());
    for ((from, before), (to, after)) in specs.iter().flat_map(|from| specs.iter().map(move |to| (from, to))) {
        for (owner, first) in [("ours", &mut ours), ("kubectl", &mut kubectls)] {
            let name = format!("{from}-to-{to}-{owner}");
            first.push(with(&name, before));
            changed.push(with(&name, after));
        }
    }
    w.kubectl_with(&["apply", "-f", "-"], kubectls);
    w.commit("all.yaml", ours);
    w.sync(&[]).ok();
    w.commit("all.yaml", changed.clone());
    w.sync(&[]).ok();
    for manifest in changed {
        let name = manifest["metadata"]["name"].as_str().unwrap();
        let fresh = manifest.clone().with(json!({"metadata": {"name": "fresh"}}));
        let fresh = w.api.must("POST", &format!("{}?dryRun=All", w.path("services", "")), "json", &fresh);
        assert_eq!(part(&w.get("services", name)["spec"]), part(&fresh["spec"]), "{name}");
    }
    assert_settled(&w);
    w.delete("services", "");
}

fn ip_families(spec: &Value) -> Value {
    json!([spec["ipFamilyPolicy"], spec["ipFamilies"]])
}

fn headless(more: Value) -> Value {
    json!({"clusterIP": "None"}).with(more)
}

#[test]
fn a_headless_services_ip_families_follow_its_selector() {
    let specs = [
        ("selector", headless(json!({"selector": {"app": "a"}}))),
        ("none", headless(json!({}))),
        ("single", headless(json!({"ipFamilyPolicy": "SingleStack"}))),
        ("preferred", headless(json!({"ipFamilyPolicy": "PreferDualStack", "selector": {"app": "a"}}))),
        ("ipv4", headless(json!({"ipFamilies": ["IPv4"]}))),
    ];
    assert_every_change_is_as_afresh(&specs, ip_families);
}

#[test]
fn an_empty_selector_counts_as_none() {
    let specs = [
        ("empty", headless(json!({"selector": {}}))),
        ("none", headless(json!({}))),
        ("selector", headless(json!({"selector": {"app": "a"}}))),
    ];
    assert_every_change_is_as_afresh(&specs, ip_families);
}

#[test]
fn another_tools_selector_or_policy_keeps_a_headless_service_single_stack() {
    let w = world();
    let bare = |name: &str| service(name).with(json!({"spec": {"clusterIP": "None", "selector": null}}));
    let selecting = |name: &str| service(name).with(json!({"spec": {"clusterIP": "None"}}));
    w.api.apply(&w.path("services", "selector"), "terraform", &selecting("selector"));
    w.api.apply(
        &w.path("services", "policy"),
        "terraform",
        &bare("policy").with(json!({"spec": {"ipFamilyPolicy": "SingleStack"}})),
    );
    for policy in [selecting("policy"), bare("policy")] {
        w.commit("all.yaml", [bare("selector"), policy]);
        w.sync(&[]).ok();
    }
    assert!(w.list("services").iter().all(|it| it["spec"]["ipFamilyPolicy"] == "SingleStack"));
    assert_settled(&w);
}

#[test]
fn node_ports_are_released_once_a_load_balancer_asks_for_none() {
    let specs = [
        ("balancer", json!({"type": "LoadBalancer"})),
        ("direct", json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false})),
        ("nodes", json!({"type": "NodePort"})),
    ];
    assert_every_change_is_as_afresh(&specs, |spec| spec["ports"][0]["nodePort"].is_number().into());
}

#[test]
fn a_node_port_that_the_manifest_names_stays_while_the_others_are_released() {
    let w = world();
    let mut ports = json!([{"name": "named", "port": 80}, {"name": "allocated", "port": 81}]);
    w.commit("a.yaml", service("a").with(json!({"spec": {"type": "LoadBalancer", "ports": ports}})));
    w.sync(&[]).ok();
    let node_ports = || [0, 1].map(|at| w.get("services", "a")["spec"]["ports"][at]["nodePort"].take());
    let [named, allocated] = node_ports();
    ports[0]["nodePort"] = named.clone();
    let spec = json!({"type": "LoadBalancer", "ports": ports, "allocateLoadBalancerNodePorts": false});
    w.commit("a.yaml", service("a").with(json!({"spec": spec})));
    w.diff(&[]).exits(1).says(&format!("-    nodePort: {allocated}"));
    w.sync(&[]).ok();
    assert_eq!(node_ports(), [named, Value::Null]);
}
