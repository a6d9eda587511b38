//! The past leaves no trace: after any history, an object is what creating it afresh would give.

use espalier_lab::*;
use fastrand::Rng;

use crate::world;

/// Who creates an object before the first commit, and whether all that it wrote is taken over. A tool that is no known
/// deployer keeps the fields that Git never had, so its object starts out as the first commit has it.
const EARLIER_OWNERS: [(&str, bool); 6] = [
    ("", false),
    ("kubectl-client-side-apply", true),
    ("helm", true),
    ("kustomize-controller", true),
    ("terraform", false),
    ("pulumi", false),
];
const APPLIERS: [&str; 2] = ["kustomize-controller", "pulumi"];
const COMMITS: usize = 5;

/// A manifest's least, and its optional parts: each a list of alternatives, to be merged in at a JSON pointer.
struct Kind {
    resource: &'static str,
    base: Value,
    options: Vec<(String, Value)>,
}

fn options(pointer: &str, alternatives: Value) -> Vec<(String, Value)> {
    alternatives.as_array().unwrap().iter().map(|option| (pointer.to_owned(), option.clone())).collect()
}

fn pod_options(template: &str) -> Vec<(String, Value)> {
    let volume = |source: Value| json!({"volumes": [json!({"name": "v"}).with(source)]});
    let env = |value: Value| json!({"env": [{"name": "FIRST", "value": "1"}, json!({"name": "MODE"}).with(value)]});
    let pod = json!([
        [{"serviceAccountName": "one"}, {"serviceAccountName": "two"}, {"serviceAccount": "old"}],
        [volume(json!({})), volume(json!({"emptyDir": {"medium": "Memory"}})), volume(json!({"configMap": {"name": "c"}})),
            volume(json!({"secret": {"secretName": "s", "defaultMode": 256}})), volume(json!({"hostPath": {"path": "/a"}}))],
        [{"dnsPolicy": "Default"}, {"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"}],
        [{"securityContext": {"runAsUser": 7}}, {"securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}},
            {"securityContext": {"seccompProfile": {"type": "Localhost", "localhostProfile": "p"}}}],
        [{"nodeSelector": {"disk": "ssd"}}, {"nodeSelector": {"zone": "a"}}, {"tolerations": [{"operator": "Exists"}]}],
        [{"terminationGracePeriodSeconds": 5}, {"initContainers": [{"name": "init", "image": "init"}]},
            {"initContainers": [{"name": "init", "image": "init:1"}]}, {"imagePullSecrets": [{"name": "pull"}]}],
    ]);
    let container = json!([
        [{"image": "app:latest"}, {"image": "app"}, {"image": "app:2"}, {"imagePullPolicy": "Never"}],
        [env(json!({"value": "a"})), env(json!({"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})),
            env(json!({"valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}})),
            {"env": [{"name": "MODE", "value": "a"}, {"name": "MODE", "value": "$(MODE)b"}]}],
        [{"ports": [{"containerPort": 80}]}, {"ports": [{"containerPort": 80, "name": "web"}, {"containerPort": 53, "protocol": "UDP"}]},
            {"ports": [{"containerPort": 53}]}],
        [{"livenessProbe": {"httpGet": {"port": 80}}}, {"livenessProbe": {"tcpSocket": {"port": 80}, "periodSeconds": 3}},
            {"livenessProbe": {"exec": {"command": ["true"]}}}, {"livenessProbe": {"httpGet": {"port": 80, "path": "/up"}}}],
        [{"resources": {"limits": {"cpu": "1"}}}, {"resources": {"requests": {"cpu": "2"}}}, {"resources": {}}],
        [{"args": ["-v"]}, {"lifecycle": {"preStop": {"exec": {"command": ["sleep"]}}}}, {"lifecycle": {"preStop": {"httpGet": {"port": 80}}}}],
    ]);
    let marks = json!([[{"annotations": {"a": "1"}}, {"annotations": {"b": "1"}, "labels": {"tier": "web"}}]]);
    let parts = [("spec", pod), ("spec/containers/0", container), ("metadata", marks)];
    parts.into_iter().flat_map(|(part, all)| options(&format!("{template}/{part}"), all)).collect()
}

fn kinds() -> Vec<Kind> {
    let kind = |resource, base: Value, template: &str, spec: Value| {
        let pod = if template.is_empty() { Vec::new() } else { pod_options(template) };
        let marks = json!([[{"labels": {"team": "a"}}, {"annotations": {"note": "n"}}]]);
        let at = if base["spec"].is_object() { "/spec" } else { "" };
        Kind { resource, options: [pod, options(at, spec), options("/metadata", marks)].concat(), base }
    };
    let with_spec = |api_version, kind, spec: Value| manifest(api_version, kind, "").with(json!({"spec": spec}));
    let workload = |kind: &str| deployment("x", 1, "app:1").with(json!({"kind": kind, "spec": {"replicas": null}}));
    let (surge, target) =
        (json!({"maxSurge": 2}), json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "other"}));
    let backend = json!({"service": {"name": "s", "port": {"number": 80}}});
    let cpu = json!([{"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}}]);
    vec![
        kind(
            "deployments",
            workload("Deployment"),
            "/spec/template",
            json!([
                [{"replicas": 3}, {"replicas": 0}], [{"revisionHistoryLimit": 2}, {"minReadySeconds": 5}],
                [{"strategy": {"type": "Recreate"}}, {"strategy": {"rollingUpdate": surge}}, {"strategy": {"type": "RollingUpdate"}}, {"strategy": {}}],
            ]),
        ),
        kind(
            "statefulsets",
            workload("StatefulSet").with(json!({"spec": {"serviceName": "x"}})),
            "/spec/template",
            json!([
                [{"updateStrategy": {"type": "OnDelete"}}, {"updateStrategy": {"type": "RollingUpdate"}}, {"updateStrategy": {"rollingUpdate": {"partition": 1}}}],
                [{"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}, {"replicas": 2}],
            ]),
        ),
        kind(
            "daemonsets",
            workload("DaemonSet"),
            "/spec/template",
            json!([
                [{"updateStrategy": {"type": "OnDelete"}}, {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 2}}}],
            ]),
        ),
        kind(
            "cronjobs",
            with_spec(
                "batch/v1",
                "CronJob",
                json!({"schedule": "0 0 * * *", "jobTemplate": {"spec": job("x", "app:1")["spec"]}}),
            ),
            "/spec/jobTemplate/spec/template",
            json!([
                [{"concurrencyPolicy": "Forbid"}, {"suspend": true}, {"timeZone": "Etc/UTC"}, {"jobTemplate": {"spec": {"backoffLimit": 1}}}],
            ]),
        ),
        kind(
            "services",
            service("x"),
            "",
            json!([
                [{"type": "NodePort"}, {"type": "NodePort", "externalTrafficPolicy": "Local"}, {"type": "LoadBalancer"},
                    {"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false},
                    {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}, {"ipFamilyPolicy": "PreferDualStack"},
                    {"type": "ExternalName", "externalName": "db.example.com"}, {"internalTrafficPolicy": "Local"}],
                [{"sessionAffinity": "ClientIP"}, {"sessionAffinity": "ClientIP", "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 9}}}],
                [{"ports": [{"port": 80, "targetPort": "web"}]}, {"ports": [{"name": "a", "port": 80}, {"name": "b", "port": 53, "protocol": "UDP"}]},
                    {"ports": [{"name": "a", "port": 81, "appProtocol": "http"}]}],
            ]),
        ),
        kind(
            "networkpolicies",
            with_spec("networking.k8s.io/v1", "NetworkPolicy", json!({"podSelector": {}})),
            "",
            json!([
                [{"egress": [{"ports": [{"port": 53}]}]}, {"policyTypes": ["Egress"]}, {"egress": [{}]}],
                [{"ingress": [{}]}, {"podSelector": {"matchLabels": {"app": "x"}}}],
            ]),
        ),
        kind(
            "horizontalpodautoscalers",
            with_spec("autoscaling/v2", "HorizontalPodAutoscaler", json!({"maxReplicas": 5, "scaleTargetRef": target})),
            "",
            json!([
                [{"minReplicas": 2}, {"metrics": cpu}],
                [{"behavior": {"scaleDown": {"stabilizationWindowSeconds": 9}}}, {"behavior": {"scaleUp": {"selectPolicy": "Min"}}}],
            ]),
        ),
        kind(
            "poddisruptionbudgets",
            with_spec("policy/v1", "PodDisruptionBudget", json!({"selector": {"matchLabels": {"app": "x"}}})),
            "",
            json!([
                [{"minAvailable": 1}, {"maxUnavailable": "10%"}],
            ]),
        ),
        kind(
            "ingresses",
            with_spec("networking.k8s.io/v1", "Ingress", json!({"defaultBackend": backend})),
            "",
            json!([
                [{"defaultBackend": {"service": {"port": {"number": null, "name": "web"}}}},
                    {"defaultBackend": {"service": null, "resource": {"kind": "Bucket", "name": "b"}}}],
                [{"ingressClassName": "edge"}, {"tls": [{"secretName": "s"}]}],
            ]),
        ),
        kind(
            "limitranges",
            with_spec("v1", "LimitRange", json!({"limits": [{"type": "Pod", "max": {"cpu": "9"}}]})),
            "",
            json!([
                [{"limits": [{"type": "Container", "max": {"cpu": "9"}}]}, {"limits": [{"type": "Container", "default": {"cpu": "2"}}]}],
            ]),
        ),
        kind(
            "configmaps",
            manifest("v1", "ConfigMap", ""),
            "",
            json!([
                [{"data": {"a": "1"}}, {"data": {"a": "1", "b": ""}}, {"binaryData": {"a": "MQ=="}}],
            ]),
        ),
        kind(
            "secrets",
            manifest("v1", "Secret", ""),
            "",
            json!([[{"data": {"a": "MQ=="}}, {"stringData": {"a": "1", "b": "2"}}]]),
        ),
    ]
}

struct History<'a> {
    kind: &'a Kind,
    name: String,
    /// For each option, the alternative. One past the last stands for none.
    choices: Vec<usize>,
    manifests: Vec<Value>,
}

impl History<'_> {
    /// Chooses anew about one option in `one_in`.
    fn advance(&mut self, rng: &mut Rng, one_in: usize) -> Value {
        let mut manifest = self.kind.base.clone().with(json!({"metadata": {"name": self.name}}));
        for ((pointer, alternatives), choice) in self.kind.options.iter().zip(&mut self.choices) {
            if rng.usize(..one_in) == 0 {
                *choice = rng.usize(..=alternatives.as_array().unwrap().len());
            }
            let part = manifest.pointer_mut(pointer).unwrap();
            *part = part.take().with(alternatives.get(*choice).cloned().unwrap_or(json!({})));
        }
        self.manifests.push(manifest.clone());
        manifest
    }
}

/// The object without its marks, its status, and what the server allocates.
fn comparable(mut object: Value) -> Value {
    let marks = json!({"labels": {"espalier.dev/sync": null}, "annotations": {"espalier.dev/origin": null, "deprecated.daemonset.template.generation": null}});
    let metadata = object["metadata"].take().with(marks);
    if object["kind"] == "Service" {
        let allocated = |value: &mut Value| *value = (!value.is_null()).into();
        ["clusterIP", "clusterIPs", "healthCheckNodePort"].iter().for_each(|it| allocated(&mut object["spec"][it]));
        object["spec"]["ports"].as_array_mut().unwrap().iter_mut().for_each(|port| allocated(&mut port["nodePort"]));
    }
    object.with(
        json!({"status": null, "metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]}}),
    )
}

fn differences(live: &Value, fresh: &Value, at: &str) -> Vec<String> {
    let keys = || {
        live.as_object()
            .into_iter()
            .chain(fresh.as_object())
            .flat_map(|it| it.keys())
            .collect::<std::collections::BTreeSet<_>>()
    };
    match (live, fresh) {
        _ if live == fresh => Vec::new(),
        (Value::Object(_), Value::Object(_)) => {
            keys().into_iter().flat_map(|key| differences(&live[key], &fresh[key], &format!("{at}/{key}"))).collect()
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            (0..a.len()).flat_map(|index| differences(&a[index], &b[index], &format!("{at}/{index}"))).collect()
        }
        _ => vec![format!("{at} is {live}, and afresh {fresh}")],
    }
}

/// `AFRESH_SEEDS=1..20` tries more histories.
#[test]
fn after_random_commits_and_any_earlier_owner_each_object_is_as_if_created_afresh() {
    let seeds = std::env::var("AFRESH_SEEDS").unwrap_or("0..1".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let faults: Vec<_> = (first.parse().unwrap()..end.parse().unwrap()).flat_map(faults_of).collect();
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}

fn faults_of(seed: u64) -> Vec<String> {
    let (w, kinds, mut rng) = (world(), kinds(), Rng::with_seed(seed));
    let elsewhere = format!("{}-afresh", w.ns);
    w.create("namespaces", namespace(&elsewhere));
    let mut histories = Vec::new();
    for (kind, (at, (manager, is_taken_over))) in
        kinds.iter().flat_map(|kind| EARLIER_OWNERS.iter().enumerate().map(move |it| (kind, it)))
    {
        let mut history = History {
            kind,
            name: format!("by-{at}{manager}"),
            choices: vec![0; kind.options.len()],
            manifests: Vec::new(),
        };
        let first = history.advance(&mut rng, 1);
        let create =
            || w.api.must("POST", &format!("{}?fieldManager={manager}", w.path(kind.resource, "")), "json", &first);
        let apply = format!("{}?fieldManager={manager}", w.path(kind.resource, &history.name));
        // What an applier writes as `stringData` stays in a Secret for good, as any key that was added to one does.
        let applies = APPLIERS.contains(manager) && kind.resource != "secrets";
        let is_applied = applies && w.api.call("PATCH", &apply, "apply-patch+yaml", &first).0 == 201;
        if !manager.is_empty() && !is_applied {
            create();
        }
        if *is_taken_over && kind.resource != "secrets" && !manager.starts_with("kubectl") {
            history.advance(&mut rng, 3);
        }
        histories.push(history);
    }
    let mut faults = Vec::new();
    for commit in 0..COMMITS {
        let manifest =
            |it: &mut History| if commit == 0 { it.manifests.last().unwrap().clone() } else { it.advance(&mut rng, 3) };
        w.commit("all.yaml", histories.iter_mut().map(manifest).collect::<Vec<_>>());
        let run = w.sync(&["--continue-on-error"]);
        faults.extend(
            run.report()["errors"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|error| format!("seed {seed}, commit {commit}: {error}")),
        );
        for History { kind, name, manifests, .. } in &histories {
            let path = format!("{}?dryRun=All", resource_path(kind.resource, &elsewhere, ""));
            let fresh = comparable(w.api.must("POST", &path, "json", manifests.last().unwrap()));
            let found = differences(&comparable(w.get(kind.resource, name)), &fresh, "");
            faults
                .extend(found.iter().map(|it| format!("seed {seed}, commit {commit}: {}/{name}: {it}", kind.resource)));
        }
        if !faults.is_empty() {
            return faults;
        }
    }
    let again = w.sync(&["--full"]).ok();
    let unsettled = again.objects().into_iter().filter(|object| object["action"] != "unchanged");
    w.delete("services", "");
    unsettled.map(|object| format!("seed {seed}: not settled: {object}")).collect()
}
