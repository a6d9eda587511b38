//! A commit is not stuck on what it replaces, nor on what it brings.

use super::*;
use crate::world;

const PRE_SYNC: (&str, &str) = ("argocd.argoproj.io/hook", "PreSync");

#[test]
fn a_renamed_service_gets_its_old_port_and_address_unless_the_commit_is_rejected() {
    let w = world();
    w.repo.write("anchor.yaml", config_map("anchor", "1"));
    w.commit("s.yaml", service("old").with(json!({"spec": {"type": "NodePort"}})));
    w.sync(&[]).ok();
    let held = w.get("services", "old")["spec"].take();
    let by_port = service("new").with(json!({"spec": {"type": "NodePort", "ports": held["ports"]}}));
    w.commit("s.yaml", [by_port.clone(), deployment("wrong", -1, "app:1")]);
    w.sync(&[]).failed();
    w.commit("s.yaml", by_port.clone().with(json!({"spec": {"sessionAffinity": "typo"}})));
    w.sync(&[]).failed().says("sessionAffinity");
    let named = |name: &str, port: Value| held["ports"][0].clone().with(json!({"name": name})).with(port);
    let ports = [named("held", json!({})), named("out-of-range", json!({"port": 81, "nodePort": 81}))];
    w.commit("s.yaml", by_port.clone().with(json!({"spec": {"ports": ports}})));
    w.sync(&["--timeout", "5s"]).failed();
    assert_eq!(w.names("services"), ["old"]);

    w.edit_as(
        "cloud",
        "services",
        "old",
        json!({"metadata": {"finalizers": ["service.kubernetes.io/load-balancer-cleanup"]}}),
    );
    w.commit("s.yaml", by_port);
    let mut pass = start(&w, &[]);
    until("the deletion", || !w.exists("services", "old"));
    std::thread::sleep(Duration::from_secs(12));
    w.edit_as("cloud", "services", "old", json!({"metadata": {"finalizers": null}}));
    pass.finish().ok().did("create", "new").did("prune", "old");

    let address = w.get("services", "new")["spec"]["clusterIP"].take();
    w.commit("s.yaml", service("newer").with(json!({"spec": {"clusterIP": address}})));
    w.sync(&[]).ok().did("create", "newer").did("prune", "new");
}

#[test]
fn a_renamed_object_gets_its_old_quota_and_nothing_goes_early_in_vain() {
    let w = world();
    w.repo.write("anchor.yaml", config_map("anchor", "1"));
    w.commit("s.yaml", service("old"));
    w.sync(&[]).ok();
    let one = json!({"services": "1", "services.loadbalancers": "0"});
    w.create("resourcequotas", manifest("v1", "ResourceQuota", "q").with(json!({"spec": {"hard": one}})));
    let count = |used: &str| {
        w.edit(
            "resourcequotas",
            "q/status",
            json!({"status": {"hard": one, "used": {"services": used, "services.loadbalancers": "0"}}}),
        )
    };
    count("1");
    let probe = format!("{}?dryRun=All", w.path("services", ""));
    until("the quota", || w.api.call("POST", &probe, "json", &service("probe")).1.to_string().contains("exceeded"));
    w.commit("s.yaml", [service("new"), service("more")]);
    w.sync(&[]).failed().says("exceeded quota");
    w.commit("s.yaml", service("new").with(json!({"spec": {"type": "LoadBalancer"}})));
    w.sync(&[]).failed().says("exceeded quota");
    assert_eq!(w.names("services"), ["old"]);

    w.commit("s.yaml", service("new").with(json!({"spec": {"type": "NodePort"}})));
    let mut pass = start(&w, &[]);
    until("the old one to go", || !w.exists("services", "old"));
    count("0");
    pass.finish().ok().did("create", "new");
}

#[test]
fn under_two_quotas_a_renamed_service_goes_early_only_if_that_satisfies_both() {
    let w = world();
    let exposed = |name: &str, ports: Value| service(name).with(json!({"spec": {"type": "NodePort", "ports": ports}}));
    w.repo.write("anchor.yaml", config_map("anchor", "1"));
    w.commit("s.yaml", exposed("old", json!([{"port": 80}])));
    w.sync(&[]).ok();
    let quotas = ["services", "services.nodeports"];
    let count = |quota: &str, used: &str| {
        w.edit(
            "resourcequotas",
            &format!("{quota}/status"),
            json!({"status": {"hard": {quota: "1"}, "used": {quota: used}}}),
        );
    };
    for quota in quotas {
        w.create(
            "resourcequotas",
            manifest("v1", "ResourceQuota", quota).with(json!({"spec": {"hard": {quota: "1"}}})),
        );
        count(quota, "1");
    }
    let probe = format!("{}?dryRun=All", w.path("services", ""));
    until("the quota", || w.api.call("POST", &probe, "json", &service("probe")).1.to_string().contains("exceeded"));
    w.commit("s.yaml", exposed("new", json!([{"name": "a", "port": 80}, {"name": "b", "port": 81}])));
    // The server names one of the two, by chance.
    for _ in 0..12 {
        w.sync(&[]).failed().says("exceeded quota");
        assert_eq!(w.names("services"), ["old"]);
    }

    w.commit("s.yaml", exposed("new", w.get("services", "old")["spec"]["ports"].take()));
    let mut pass = start(&w, &[]);
    until("the old one to go", || !w.exists("services", "old"));
    quotas.iter().for_each(|quota| count(quota, "0"));
    pass.finish().ok().did("create", "new");
}

#[test]
fn what_follows_a_workload_does_not_wait_for_the_replicas_of_a_pruned_autoscaler() {
    for by_wave in [true, false] {
        let w = world();
        let replicas = |name| w.get("deployments", name)["spec"]["replicas"].take();
        let last = deployment("last", 1, "app:1").annotated("espalier.dev/wave", "2");
        w.commit("all.yaml", [deployment("web", 2, "app:1"), autoscaler("web"), autoscaler("last")]);
        w.sync(&[]).ok();
        w.edit_as("kube-controller-manager", "deployments", "web/scale", json!({"spec": {"replicas": 7}}));
        let (key, value) = match by_wave {
            true => ("espalier.dev/wave", "1".into()),
            false => ("config.kubernetes.io/depends-on", format!("apps/namespaces/{}/Deployment/web", w.ns)),
        };
        w.commit("all.yaml", [deployment("web", 2, "app:1"), config_map("later", "1").annotated(key, &value), last]);
        let mut pass = start(&w, &[]);
        until("the replicas of the manifest", || replicas("web") == 2);
        assert!(w.names("horizontalpodautoscalers") == ["last"] && !w.exists("configmaps", "later"));
        w.roll_out("web", true);
        pass.finish().ok().did("create", "later");
        assert!(w.names("horizontalpodautoscalers").is_empty());
    }
}

#[test]
fn a_hook_that_cannot_start_gives_way_to_its_fix() {
    for name in [json!({"name": "migrate"}), json!({"name": null, "generateName": "migrate-"})] {
        let w = world();
        let release = |image| {
            let hook = job("migrate", image).with(json!({"metadata": name})).annotated(PRE_SYNC.0, PRE_SYNC.1);
            w.commit("all.yaml", [hook, config_map("app", image)]);
        };
        release("typo");
        w.sync(&["--timeout", "3s"]).failed();
        let stuck = w.list("jobs").remove(0);
        w.create("serviceaccounts", manifest("v1", "ServiceAccount", "default"));
        w.create("pods", manifest("v1", "Pod", "stuck").with(stuck["spec"]["template"].clone()));
        let waiting = json!({"waiting": {"reason": "ImagePullBackOff"}});
        let status = json!([{"name": "app", "image": "typo", "imageID": "", "ready": false, "restartCount": 0, "state": waiting}]);
        w.edit_as("kubelet", "pods", "stuck/status", json!({"status": {"containerStatuses": status}}));
        release("fixed");
        let mut pass = start(&w, &[]);
        until("the fixed hook alone", || matches!(&w.list("jobs")[..], [job] if job.to_string().contains("fixed")));
        w.finish_job(&w.names("jobs")[0], true);
        pass.finish().ok().did("create", "app");
    }
}

#[test]
fn a_namespace_that_is_a_hook_counts_as_declared() {
    let w = world();
    let home = format!("{}-new", w.ns);
    w.commit("all.yaml", [namespace(&home).annotated(PRE_SYNC.0, PRE_SYNC.1), config_map("a", "1").within(&home)]);
    w.sync(&[]).ok().did("create", "a");
}

#[test]
fn a_crd_that_the_server_rejects_is_not_waited_for() {
    let w = world();
    let names = json!({"metadata": {"name": format!("gadgets.{}", w.group())}, "spec": {"names": {"plural": "gadgets", "kind": "Gadget", "singular": "widget"}}});
    w.create("customresourcedefinitions", widget_crd(&w.group(), &["v1"]));
    let gadget = widget(&w.group(), "g").with(json!({"kind": "Gadget"}));
    w.commit("all.yaml", [widget_crd(&w.group(), &["v1"]).with(names), gadget]);
    assert_eq!(w.sync(&["--timeout", "10m"]).failed().report()["errors"][0]["code"], "rejected");
}

#[test]
fn a_crd_that_comes_with_the_commit_is_waited_for_past_ten_seconds() {
    let w = world();
    let (collection, first_call) = (format!("/namespaces/{}/widgets", w.ns), std::sync::OnceLock::new());
    let proxy = w.proxy(move |call| {
        let lags =
            call.path.contains(&collection) && first_call.get_or_init(std::time::Instant::now).elapsed().as_secs() < 16;
        if lags { Answer::Status(404) } else { Answer::Forward }
    });
    w.commit("all.yaml", [widget_crd(&w.group(), &["v1"]), widget(&w.group(), "w")]);
    w.sync(&["--kubeconfig", &proxy.kubeconfig]).ok().did("create", "w");
}
