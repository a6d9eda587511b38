//! A ManagedResource's ResourcesHealthy and ResourcesProgressing.

use super::*;

fn pod(name: &str, app: &str) -> Value {
    manifest("v1", "Pod", name).with(pod_template(app, "app:1"))
}

/// No controller makes the account that Pods need.
fn world_for_pods() -> World {
    let w = world();
    w.create("serviceaccounts", manifest("v1", "ServiceAccount", "default"));
    w
}

#[test]
fn nothing_is_healthy_and_rolled_out_and_what_is_not_applied_is_not_checked() {
    let w = world();
    let _agent = w.manager(&[]);
    w.create(MANAGED, w.managed_resource("unreadable", json!({})));
    w.shows("unreadable", APPLIED, "False CannotReadSecret");
    w.create(MANAGED, w.managed_resource("empty", json!({"secretRefs": []})));
    w.shows("empty", HEALTHY, "True ResourcesHealthy");
    w.shows("empty", PROGRESSING, "False ResourcesRolledOut");
    assert_eq!([HEALTHY, PROGRESSING].map(|kind| brief(&w.get(MANAGED, "unreadable"), kind)), ["", ""]);
}

#[test]
fn an_object_that_cannot_be_brought_back_is_missing() {
    let w = world();
    let crd = w.create("customresourcedefinitions", widget_crd(&w.group(), &["v1"]));
    until("the CRD", || !w.get(&format!("{}/v1/widgets", w.group()), "").is_null());
    let _agent = w.manager(&[]);
    w.manage("app", &[widget(&w.group(), "a")], json!({}));
    w.shows("app", HEALTHY, "True ResourcesHealthy");
    w.delete("customresourcedefinitions", crd["metadata"]["name"].as_str().unwrap());
    w.shows("app", HEALTHY, "False WidgetMissing");
    w.shows("app", PROGRESSING, "False ResourcesRolledOut");
}

#[test]
fn a_pod_is_unhealthy_until_it_runs_or_is_exempt() {
    let w = world_for_pods();
    let _agent = w.manager(&[]);
    w.manage("app", &[pod("a", "a"), pod("b", "b")], json!({}));
    assert!(w.shows("app", HEALTHY, "False PodUnhealthy").contains("/a "));
    w.edit_as("kubelet", "pods", "a/status", json!({"status": {"phase": "Running"}}));
    until("the next finding", || w.shows("app", HEALTHY, "False PodUnhealthy").contains("/b "));
    w.edit("pods", "b", json!({}).annotated(&gardener("skip-health-check"), "true"));
    w.shows("app", HEALTHY, "True ResourcesHealthy");
}

#[test]
fn a_deployment_progresses_until_it_has_exactly_its_pods() {
    let w = world_for_pods();
    let _agent = w.manager(&[]);
    w.manage("app", &[deployment("web", 1, "app:1")], json!({}));
    w.manage("exempt", &[stateful_set("db", "db:1").annotated(&gardener("skip-health-check"), "true")], json!({}));
    w.shows("app", PROGRESSING, "True DeploymentProgressing");
    w.shows("exempt", PROGRESSING, "False ResourcesRolledOut");

    w.create("pods", pod("first", "web"));
    w.roll_out("web", true);
    w.shows("app", HEALTHY, "True ResourcesHealthy");
    w.shows("app", PROGRESSING, "False ResourcesRolledOut");
    w.create("pods", pod("surplus", "web"));
    assert!(w.shows("app", PROGRESSING, "True DeploymentProgressing").contains("2 Pods"));
    w.edit_as("kubelet", "pods", "surplus/status", json!({"status": {"phase": "Failed"}}));
    w.shows("app", PROGRESSING, "False ResourcesRolledOut");
}

#[test]
fn the_pods_of_many_namespaces_share_a_watch_unless_that_is_refused() {
    for is_refused in [false, true] {
        let w = world_for_pods();
        let proxy = w.proxy(move |call| match is_refused && call.path.starts_with("/api/v1/pods?") {
            true => Answer::Status(403),
            false => Answer::Forward,
        });
        let _agent = w.manager(&["--kubeconfig", &proxy.kubeconfig]);
        let spaces: Vec<_> = (0..17).map(|n| format!("{}-{n}", w.ns)).collect();
        let mark = w.mark();
        let idle = |space: &String| [namespace(space), deployment("web", 0, "app:1").within(space)];
        w.manage("many", &spaces.iter().flat_map(idle).collect::<Vec<_>>(), json!({}));
        w.applied("many");
        let conditions = json!([
            {"type": "Available", "status": "True", "reason": "MinimumReplicas"},
            {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
        ]);
        for space in &spaces {
            let status = json!({"status": {"observedGeneration": 1, "conditions": conditions}});
            w.api.patch(&resource_path("deployments", space, "web/status"), "kube-controller-manager", &status);
        }
        w.shows("many", PROGRESSING, "False ResourcesRolledOut");

        w.manage("last", &[deployment("web", 0, "app:1")], json!({}));
        w.applied("last");
        w.roll_out("web", true);
        w.shows("last", PROGRESSING, "False ResourcesRolledOut");
        w.create("pods", pod("surplus", "web"));
        w.shows("last", PROGRESSING, "True DeploymentProgressing");
        w.edit_as("kubelet", "pods", "surplus/status", json!({"status": {"phase": "Failed"}}));
        w.shows("last", PROGRESSING, "False ResourcesRolledOut");
        let watches = w.requests(mark).into_iter().filter(|it| it.resource == "pods" && it.verb == "list");
        let places: Vec<_> = watches.filter(|it| !it.uri.contains("labelSelector")).map(|it| it.namespace).collect();
        assert_eq!((places.len(), places.contains(&String::new())), if is_refused { (18, false) } else { (17, true) });
    }
}

#[test]
fn a_load_balancer_without_an_address_quotes_its_warnings() {
    let w = world();
    let _agent = w.manager(&[]);
    let about = json!({"kind": "Service", "namespace": w.ns, "name": "web"});
    let warning = json!({"involvedObject": about, "type": "Warning", "message": "the quota is used up"});
    w.create("events", manifest("v1", "Event", "web.1").with(warning));
    w.manage("app", &[service("web").with(json!({"spec": {"type": "LoadBalancer"}}))], json!({}));
    assert!(w.shows("app", HEALTHY, "False ServiceUnhealthy").contains("the quota is used up"));
    w.edit_as(
        "cloud",
        "services",
        "web/status",
        json!({"status": {"loadBalancer": {"ingress": [{"ip": "127.0.0.9"}]}}}),
    );
    w.shows("app", HEALTHY, "True ResourcesHealthy");
}
