//! The agent's Helm chart, under Helm 3 and 4.

use espalier_lab::*;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const IMAGE: &str = "registry.example:5000/espalier:1.0";
const MANAGED: &str = "managedresources.resources.gardener.cloud";

fn helms() -> [PathBuf; 2] {
    [tools::helm_3(), tools::path("helm")]
}

fn install(w: &World, flags: &[&str]) -> String {
    w.espalier(&["install", "--image", IMAGE]).args(flags).run().ok().out
}

fn package(w: &World, install: &str, version: &str) -> String {
    w.write(&format!("espalier-{version}.tgz"), release::chart::package(install, version, &IMAGE.parse().unwrap()))
}

/// By `Kind/name`.
fn objects(yaml: &str) -> BTreeMap<String, Value> {
    let objects = yaml.split("\n---\n").map(|document| serde_yaml::from_str::<Value>(document).unwrap());
    let name = |object: &Value| format!("{}/{}", object["kind"], object["metadata"]["name"]).replace('"', "");
    objects.map(|object| (name(&object), object)).collect()
}

fn template(w: &World, helm: &Path, chart: &str, namespace: &str, values: &Value) -> Run {
    let flags = ["template", "espalier", chart, "-n", namespace, "--kube-version=1.30.0", "--values=-"];
    w.tool(helm, &flags).stdin(values.to_string()).run()
}

#[test]
fn the_chart_renders_what_install_prints() {
    let w = crate::world();
    let chart = package(&w, &install(&w, &[]), "1.0.0");
    for (namespace, values, flags) in [
        ("espalier", json!({}), &[][..]),
        ("gitops", json!({"managedResources": ["a", "b"]}), &["-n", "gitops", "--managed-resources=a,b"]),
    ] {
        let mut expected = objects(&install(&w, flags));
        expected.retain(|name, _| !(name.starts_with("Namespace/") || name.ends_with(MANAGED) && flags.is_empty()));
        for crd in expected.values_mut().filter(|object| object["kind"] == "CustomResourceDefinition") {
            crd["metadata"]["annotations"]["helm.sh/resource-policy"] = "keep".into();
        }
        for helm in helms() {
            let rendered = objects(&template(&w, &helm, &chart, namespace, &values).ok().out);
            assert_eq!(Vec::from_iter(rendered.keys()), Vec::from_iter(expected.keys()));
            rendered.iter().for_each(|(name, object)| assert!(*object == expected[name], "{name} is {object}"));
        }
    }
    w.tool(tools::path("helm"), &["lint", "--strict", "--kube-version=1.30.0", &chart]).run().ok();
}

#[test]
fn each_value_reaches_its_field() {
    let w = crate::world();
    let printed = install(&w, &[]);
    let (chart, digest) = (package(&w, &printed, "1.0.0"), format!("sha256:{}", "0".repeat(64)));
    let scheduling = json!({
        "imagePullSecrets": [{"name": "registry"}],
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"podAntiAffinity": {}},
        "topologySpreadConstraints": [{"maxSkew": 1}],
        "priorityClassName": "high",
    });
    let mut values = scheduling.clone().with(json!({
        "image": {"repository": "mirror.example/espalier", "digest": digest, "pullPolicy": "Always"},
        "replicas": 0,
        "resources": {"limits": {"memory": "2Gi"}},
        "extraArgs": ["--class=blue"],
        "extraEnv": [{"name": "HTTPS_PROXY", "value": "http://proxy.example"}],
        "extraPorts": [{"name": "webhook", "containerPort": 9292}],
        "extraVolumes": [{"name": "keys", "secret": {"secretName": "keys"}}],
        "extraVolumeMounts": [{"name": "keys", "mountPath": "/keys"}],
        "podAnnotations": {"a": "1"},
        "podLabels": {"b": "2", "app.kubernetes.io/name": "other"},
        "serviceAccount": {"annotations": {"c": "3"}},
        "crds": {"install": false},
        "rbac": {"clusterAdmin": false},
        "networkPolicy": {"enabled": false},
    }));
    values["podSecurityContext"] = json!({"runAsUser": null});

    let mut expected =
        objects(&printed)["Deployment/espalier"].clone().with(json!({"spec": {"replicas": 0, "template": {
            "metadata": {"annotations": {"a": "1"}, "labels": {"b": "2"}},
            "spec": scheduling,
        }}}));
    let pod = &mut expected["spec"]["template"]["spec"];
    pod["securityContext"].as_object_mut().unwrap().remove("runAsUser");
    pod["volumes"].as_array_mut().unwrap().push(values["extraVolumes"][0].clone());
    let container = &mut pod["containers"][0];
    for (field, value) in [("args", "extraArgs"), ("ports", "extraPorts"), ("volumeMounts", "extraVolumeMounts")] {
        container[field].as_array_mut().unwrap().push(values[value][0].clone());
    }
    *container = container.take().with(json!({
        "image": format!("mirror.example/espalier@{digest}"),
        "imagePullPolicy": "Always",
        "resources": values["resources"],
        "env": values["extraEnv"],
    }));

    for helm in helms() {
        let run = template(&w, &helm, &chart, "espalier", &values).ok();
        let run = run.never_says("CustomResourceDefinition").never_says("cluster-admin").never_says("NetworkPolicy");
        let rendered = objects(&run.out);
        assert_eq!(rendered["Deployment/espalier"], expected);
        assert_eq!(rendered["ServiceAccount/espalier"]["metadata"]["annotations"], json!({"c": "3"}));
        assert!(rendered.contains_key("ClusterRoleBinding/espalier"));
    }
}

#[test]
fn a_misspelt_or_mistyped_value_is_refused() {
    let w = crate::world();
    let chart = package(&w, &install(&w, &[]), "1.0.0");
    for (values, named) in [
        (json!({"replicaCount": 2}), "replicaCount"),
        (json!({"rbac": {"clusteradmin": false}}), "clusteradmin"),
        (json!({"rbac": {"clusterAdmin": "false"}}), "clusterAdmin"),
        (json!({"image": {"digest": "latest"}}), "digest"),
        (json!({"managedResources": true}), "managedResources"),
    ] {
        template(&w, &tools::path("helm"), &chart, "espalier", &values).failed().says("schema").says(named);
    }
}

/// On a plane of its own, since the chart owns the CRDs.
#[test]
fn helm_upgrades_the_crds_and_an_uninstall_keeps_them_and_every_sync() {
    let w = crate::private_world();
    let helm = |arguments: &[&str]| w.tool(tools::path("helm"), arguments).args(["-n", "espalier"]).run().ok();
    let crd = |name| w.get("customresourcedefinitions", name);
    let printed = install(&w, &[]);
    helm(&["install", "espalier", &package(&w, &printed, "1.0.0"), "--create-namespace"]);
    assert!(w.exists("clusterrolebindings", "espalier-deployer") && crd(MANAGED).is_null());
    until("the CRD", || !w.get("syncs", "").is_null());
    w.kubectl_with(&["apply", "-f", "-"], w.document("app", json!({"source": {"repo": "https://git.example/a.git"}})));
    w.kubectl(&["scale", "-n", "espalier", "deployment/espalier", "--replicas=3"]);

    let mut newer = objects(&printed);
    newer.get_mut("CustomResourceDefinition/syncs.espalier.dev").unwrap()["spec"]["names"]["shortNames"] =
        json!(["new"]);
    let newer = package(&w, &newer.values().map(Value::to_string).collect::<Vec<_>>().join("\n---\n"), "1.1.0");
    helm(&["upgrade", "espalier", &newer, "--set=managedResources={*},rbac.clusterAdmin=false"]);
    assert_eq!(crd("syncs.espalier.dev")["spec"]["names"]["shortNames"], json!(["new"]));
    assert!(!w.exists("clusterrolebindings", "espalier-deployer") && !crd(MANAGED).is_null());
    assert_eq!(w.get_in("espalier", "deployments", "espalier")["spec"]["replicas"], 3);

    helm(&["uninstall", "espalier"]);
    until("the agent to go", || w.get_in("espalier", "deployments", "espalier").is_null());
    assert!(w.exists("customresourcedefinitions", MANAGED) && w.exists("syncs", "app"));
    helm(&["install", "espalier", &newer]);
    assert!(w.exists("syncs", "app"));
}
