//! What `espalier install` prints: that `config/` equals it, and that the agent works with its rights.

use super::*;
use std::collections::BTreeMap;

const CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config");

fn by_identity(yaml: &str) -> BTreeMap<String, Value> {
    let objects = yaml.split("\n---\n").map(|document| serde_yaml::from_str::<Value>(document).unwrap());
    objects.map(|object| (format!("{} {}", object["kind"], object["metadata"]["name"]), object)).collect()
}

/// Runs the Deployment's command as its Pod would: no kubeconfig, and its account's token at the usual path,
/// here in a private mount namespace.
pub fn run_as_pod(w: &World, namespace: &str, config: &str) -> Daemon {
    const MOUNT: &str = r#"mount -t tmpfs none /var/run && mkdir -p /var/run/secrets/kubernetes.io \
        && cp -r "$HOME/account" /var/run/secrets/kubernetes.io/serviceaccount && exec "$@""#;
    w.write("account/token", w.kubectl(&["create", "token", "espalier", "-n", namespace]));
    w.write("account/ca.crt", w.plane.certificates.authority.as_str());
    w.write("account/namespace", namespace);
    w.unset_env("KUBECONFIG");
    let deployment = w.get_in(namespace, "deployments", "espalier");
    let arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap().iter();
    let cache = w.home.join("cache").display().to_string();
    let arguments = arguments.filter_map(Value::as_str).filter(|argument| !argument.starts_with("--listen"));
    let arguments = arguments.map(|it| it.replace("/var/cache/espalier", &cache).replace("/etc/espalier", config));
    let pod = w.tool(tools::require("unshare", "util-linux"), &["--map-root-user", "--mount", "sh", "-c", MOUNT, "sh"]);
    let pod = pod.env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("KUBERNETES_SERVICE_PORT", w.plane.port.to_string());
    w.start_daemon(pod.args([&w.program]).args(arguments))
}

#[test]
fn the_kustomizations_equal_what_install_prints() {
    let w = crate::world();
    for (folder, flags) in [("", &[][..]), ("/namespaced", &["--namespaced"]), ("/crds", &["--crds-only"])] {
        let built =
            by_identity(&w.tool(tools::path("kustomize"), &["build", &format!("{CONFIG}{folder}")]).run().ok().out);
        let printed = by_identity(&w.espalier(&["install"]).args(flags).run().ok().out);
        assert_eq!(built.keys().collect::<Vec<_>>(), printed.keys().collect::<Vec<_>>());
        for (name, object) in built {
            assert!(object == printed[&name], "config{folder} differs in {name}; config/crds says how it is generated");
        }
    }
}

#[test]
fn the_server_refuses_contradictory_syncs_and_fills_in_no_default() {
    let w = world();
    let submit = |spec| {
        let sync = w.document("app", json!({})).with(json!({"spec": spec}));
        w.api.call("POST", &format!("{}?dryRun=All&fieldValidation=Strict", w.path("syncs", "")), "json", &sync)
    };
    let both = json!({"dir": "/keys", "secretRef": {"name": "keys"}});
    for spec in [
        json!({"source": {"dir": "."}}),
        json!({"source": {"repo": null}}),
        json!({"source": {"ref": "main", "semver": "1"}}),
        json!({"source": {"credentials": both}}),
        json!({"schedule": "* * * * *"}),
        json!({"mode": "watch"}),
        json!({"timeout": "soon"}),
        json!({"maxPrune": "half"}),
        json!({"keepObject": true}),
    ] {
        assert!([400, 422].contains(&submit(spec.clone()).0), "{spec} is accepted");
    }
    let spec = json!({"maxPrune": 3, "helm": {"values": {"any": {"depth": [1]}}}});
    assert_eq!(submit(spec.clone()).1["spec"], w.document("app", spec)["spec"]);
}

/// On a plane of its own, since it deletes a CRD.
#[test]
fn the_installed_agent_works_with_its_own_token_delivers_itself_and_survives_its_crd() {
    let w = crate::private_world();
    let manifests =
        w.run(&["install", "--image", "registry.example/espalier:1", "--managed-resources", &w.ns]).ok().out;
    w.kubectl_with(&["apply", "--server-side", "-f", "-"], manifests.as_str());
    let pod = &w.get_in("espalier", "deployments", "espalier")["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["image"], "registry.example/espalier:1");
    w.create("pods", manifest("v1", "Pod", "restricted").within("espalier").with(json!({"spec": pod})));

    let w = with_crds(w);
    let tenant = w.tenant_namespace();
    w.repo.write("agent/all.yaml", manifests.as_str()).write("app/a.yaml", config_map("a", "1")).commit();
    w.set_env("ESPALIER_TENANT_HOSTS", "127.0.0.1");
    let (_server, _agent) = (w.repo.serve(), run_as_pod(&w, "espalier", ""));
    w.declare("espalier", "agent", json!({"class": null, "adopt": true, "keepObjects": true}));
    await_condition(&w, &resource_path("syncs", "espalier", "agent"), APPLIED, READY);
    w.manage("addons", &[config_map("managed", "1")], json!({}));
    w.applied("addons");
    w.api.delete(&resource_path("syncs", "espalier", "agent"));
    until("the release", || w.get_in("espalier", "syncs", "agent").is_null());

    // Tenants need only what the agent has for itself.
    w.delete("clusterrolebindings", "espalier-deployer");
    w.declare(&tenant, "app", json!({"class": null, "serviceAccountName": "deployer"}));
    w.sync_shows(&tenant, "app", READY);
    let object = resource_path("configmaps", &tenant, "a");
    w.api.delete(&object);
    until("the repair", || !w.api.get(&object).is_null());

    w.delete("customresourcedefinitions", "syncs.espalier.dev");
    w.await_gone("customresourcedefinitions", "syncs.espalier.dev");
    assert!(!w.api.get(&object).is_null());
    assert!(matches!(&events(&w, "espalier", "ObjectsLeft")[..], [only] if only.contains("syncs.espalier.dev")));
}

/// Applied by an administrator of the namespace, who can grant nothing beyond it.
fn install_namespaced(w: &World) {
    let admin =
        json!({"roleRef": {"kind": "ClusterRole", "name": "admin"}, "subjects": [{"kind": "User", "name": w.tenant}]});
    w.create("rolebindings", manifest("rbac.authorization.k8s.io/v1", "RoleBinding", "admin").with(admin));
    let may_deploy =
        |user: &str| w.api.allows(user, &json!({"namespace": w.ns, "resource": "services", "verb": "create"}));
    until("the administrator's rights", || may_deploy(&w.tenant));
    let apply = ["apply", "--server-side", "-n", &w.ns, "-k", &format!("{CONFIG}/namespaced")];
    w.tool(tools::path("kubectl"), &apply).env("KUBECONFIG", w.tenant_kubeconfig()).run().ok();
    until("the agent's rights", || may_deploy(&format!("system:serviceaccount:{}:espalier", w.ns)));
}

#[test]
fn the_namespaced_agent_works_from_a_config_file_with_its_own_token() {
    let w = crate::world();
    install_namespaced(&w);
    w.commit("all.yaml", [config_map("a", "1"), service("web")]);
    let agent = run_as_pod(&w, &w.ns, &w.config([w.document("app", json!({}))]));
    agent.settle("app", "succeeded");
    w.edit("configmaps", "a", json!({"data": {"value": "edited"}}));
    until("the repair", || w.value("a") == "1");
    w.commit("all.yaml", config_map("a", "1"));
    w.await_gone("services", "web");
}

#[test]
fn the_namespaced_agent_serves_its_own_namespaces_sync_resources() {
    let w = world();
    install_namespaced(&w);
    let syncs = json!([{"apiGroups": ["espalier.dev"], "resources": ["syncs", "syncs/status"], "verbs": ["*"]}]);
    w.grant(&format!("system:serviceaccount:{}:espalier", w.ns), &w.ns, syncs);
    let mut containers = w.get("deployments", "espalier")["spec"]["template"]["spec"]["containers"].take();
    containers[0]["args"] = json!(["sync", "--from-cluster", "--class", w.ns]);
    w.edit("deployments", "espalier", json!({"spec": {"template": {"spec": {"containers": containers}}}}));
    w.commit("app/a.yaml", config_map("a", "1"));
    let _agent = run_as_pod(&w, &w.ns, "");
    w.declare(&w.ns, "app", json!({}));
    w.sync_shows(&w.ns, "app", READY);
    w.delete("syncs", "app");
    w.await_gone("syncs", "app");
    assert!(!w.exists("configmaps", "a"));
}
