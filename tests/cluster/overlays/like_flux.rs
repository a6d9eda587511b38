//! `spec.kustomize` beside `flux build kustomization`.

use super::*;

const PLAIN: &str = "
apiVersion: v1
kind: ServiceAccount
metadata: {name: robot, namespace: elsewhere, annotations: {}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: robot, labels: {tier: back}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: robot, namespace: elsewhere}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: local, annotations: {config.kubernetes.io/local-config: 'true'}}
---
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: settings}
  data:
    region: ${region}
    mode: '0644'
    word: yes
";

const OWN: &str = "
namespace: own
namePrefix: own-
nameSuffix: -own
resources: [../plain/web.yaml, ../plain/deeper/more.yml, ../plain/base]
components: [../parts/first]
configMapGenerator: [{name: made, literals: [a=1]}]
images: [{name: nginx, newTag: own}, {name: redis, newTag: '7'}]
patches: [{target: {kind: Deployment}, patch: '- {op: add, path: /spec/minReadySeconds, value: 1}'}]
";

fn write_tree(w: &World) {
    let mut web = deployment("web", 1, "nginx:1");
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "settings"}}, {"configMapRef": {"name": "made"}}, {"secretRef": {"name": "word"}}]);
    w.repo.write("plain/web.yaml", [web, service("web")]).write("plain/base/db.yaml", stateful_set("db", "redis:6"));
    w.repo.write("parts/first/extra.yaml", config_map("extra", "1")).write_all([
        ("plain/deeper/more.yml", PLAIN),
        ("plain/empty.yaml", "# nothing\n"),
        (
            "plain/base/kustomization.yaml",
            "namePrefix: base-\nresources: [db.yaml]\nconfigMapGenerator: [{name: inner, literals: [b=2]}]",
        ),
        ("own/kustomization.yaml", OWN),
        ("parts/first/kustomization.yaml", "kind: Component\nresources: [extra.yaml]"),
        (
            "parts/second/kustomization.yaml",
            "kind: Component\nreplicas: [{name: web, count: 5}]\nlabels: [{pairs: {part: second}}]",
        ),
    ]);
}

fn overlays() -> Vec<Value> {
    let merge = |object: Value| json!({"patch": object.to_string()});
    let web = manifest("apps/v1", "Deployment", "web");
    let fields = [
        json!({"namespace": "shop"}),
        json!({"namePrefix": "eu-", "nameSuffix": "-1"}),
        json!({"components": ["../parts/second", "../parts/absent"], "ignoreMissingComponents": true}),
        json!({"images": [
            {"name": "nginx", "newName": "registry.example/nginx", "newTag": "2"},
            {"name": "redis", "digest": format!("sha256:{}", "a".repeat(64))},
        ]}),
        json!({"commonMetadata": {"labels": {"tier": "front"}, "annotations": {"note": "${region}"}}}),
        json!({"patches": [
            merge(web.with(json!({"spec": {"minReadySeconds": 2, "template": {"spec": {"serviceAccountName": "robot"}}}}))),
            merge(manifest("v1", "Service", "web").with(json!({"$patch": "delete"}))),
            adding(json!({"kind": "ConfigMap", "name": "made|inner"}), "/data/patched", "${region}"),
            adding(json!({"labelSelector": "tier=back"}), "/metadata/annotations", json!({"all": "replaced"})),
            adding(json!({"group": "apps", "version": "v1", "name": "base-.*"}), "/spec/replicas", 3),
            adding(json!({"kind": "Absent"}), "/spec", 1),
        ]}),
    ];
    let all = fields.iter().cloned().fold(json!({}), Edit::with);
    [json!({})].into_iter().chain(fields).chain([all]).collect()
}

fn by_flux(w: &World, path: &str, overlay: &Value) -> Vec<Value> {
    let mut spec = overlay.clone().with(json!({
        "path": path, "interval": "1m", "prune": true, "sourceRef": {"kind": "GitRepository", "name": "app"},
        "postBuild": {"substitute": {"region": "north"}},
    }));
    let fields = spec.as_object_mut().unwrap();
    fields.extend(fields.clone().remove("namespace").map(|namespace| ("targetNamespace".into(), namespace)));
    fields.remove("namespace");
    let document = manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "app").with(json!({"spec": spec}));
    let (file, folder) = (w.write("flux.yaml", document), format!("repo/{path}"));
    let build = ["build", "kustomization", "app", "--dry-run", "--path", &folder, "--kustomization-file", &file];
    let mut objects = by_kubectl(w, &w.tool(tools::require("flux", "flux=2.8.8"), &build).run().ok().out);
    for metadata in objects.iter_mut().filter_map(|object| object["metadata"].as_object_mut()) {
        let labels = metadata["labels"].as_object_mut().unwrap();
        labels.retain(|key, _| !key.starts_with("kustomize.toolkit.fluxcd.io/"));
        metadata.retain(|key, value| key != "labels" || *value != json!({}));
    }
    objects
}

#[test]
fn a_plain_folder_and_a_kustomization_give_the_objects_that_flux_builds() {
    let w = world();
    write_tree(&w);
    let sorted = |mut objects: Vec<Value>| {
        objects.sort_by_key(|it| json!([it["kind"], it["metadata"]["name"]]).to_string());
        objects
    };
    for path in ["plain", "own"] {
        for overlay in overlays() {
            let spec =
                json!({"source": {"path": path}, "kustomize": overlay, "substitute": {"vars": {"region": "north"}}});
            let ours = sorted(items(rendering(&w, spec).run()));
            assert!(ours.len() >= 6);
            assert_eq!(ours, sorted(by_flux(&w, path, &overlay)), "{path} with {overlay}");
        }
    }
}
