//! Pods for a plane that has no nodes: the objects that controllers would make, and a stand-in for their logs.

use serde_json::{Value, json};

use crate::manifests::{Edit, manifest};
use crate::server::{Reply, Server};
use crate::wait::until;
use crate::world::World;

impl World {
    /// Gives a Deployment a ReplicaSet, and the Pod `NAME-1-x` in a crash loop with an Event. While the result lives, the
    /// API server gets `log` for that Pod, after the word `previous` if it asks for the run before.
    pub fn crash_loop(&self, name: &str, log: &str) -> Server {
        let log = log.to_owned();
        let logs = Server::https(&self.plane.certificates, move |request| {
            Reply::new(200, format!("{}{log}", if request.path.contains("previous=true") { "previous\n" } else { "" }))
        });
        let port: u16 = logs.url.rsplit(':').next().and_then(|port| port.parse().ok()).expect("a port");
        let node = format!("node-{}", self.ns);
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        });
        self.create("nodes", manifest("v1", "Node", &node).with(json!({"status": status})));
        let owned_by = |owner: &Value| {
            let (metadata, mut reference) =
                (&owner["metadata"], json!({"apiVersion": "apps/v1", "kind": owner["kind"]}));
            (reference["name"], reference["uid"]) = (metadata["name"].clone(), metadata["uid"].clone());
            json!({"metadata": {"ownerReferences": [reference], "labels": owner["spec"]["template"]["metadata"]["labels"]}})
        };
        // An agent writes workloads last, so a test may get here first.
        until(&format!("the Deployment {name}"), || self.exists("deployments", name));
        let deployment = self.get("deployments", name);
        let spec = &deployment["spec"];
        let set = manifest("apps/v1", "ReplicaSet", &format!("{name}-1")).with(owned_by(&deployment));
        let set = self.create(
            "replicasets",
            set.with(json!({"spec": {"selector": spec["selector"], "template": spec["template"]}})),
        );
        let counts = json!({"observedGeneration": 1, "replicas": 1, "readyReplicas": 0});
        self.edit_as("lab", "replicasets", &format!("{name}-1/status"), json!({"status": counts}));
        self.api.apply(&self.path("serviceaccounts", "default"), "lab", &manifest("v1", "ServiceAccount", "default"));
        let (pod, container) = (format!("{name}-1-x"), &spec["template"]["spec"]["containers"][0]);
        let placed =
            manifest("v1", "Pod", &pod).with(spec["template"].clone()).with(json!({"spec": {"nodeName": node}}));
        self.create("pods", placed.with(owned_by(&set)));
        let crashing = json!({
            "name": container["name"], "image": container["image"], "imageID": "", "ready": false, "restartCount": 5,
            "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 1, "reason": "Error"}},
        });
        self.edit_as(
            "lab",
            "pods",
            &format!("{pod}/status"),
            json!({"status": {"phase": "Running", "containerStatuses": [crashing]}}),
        );
        let event = json!({
            "involvedObject": {"kind": "Pod", "namespace": self.ns, "name": pod}, "type": "Warning", "reason": "BackOff",
            "message": "Back-off restarting failed container", "count": 5,
        });
        self.create("events", manifest("v1", "Event", &pod).with(event));
        self.roll_out(name, false);
        logs
    }
}
