//! Sync and ManagedResource as custom resources. Every `--from-cluster` agent sees all namespaces of the shared
//! plane, so each test's Syncs have its namespace's name as their class.

mod bootstrap;
mod checking;
mod decrypting;
mod deleting;
mod install;
mod lists;
mod managed_applying;
mod managed_checks;
mod managed_classes;
mod managed_deleting;
mod moves;
mod replicas;
mod requests;
mod syncs;
mod tenants;

use espalier_lab::*;

const MANAGED: &str = "managedresources";
const APPLIED: &str = "ResourcesApplied";
const READY: &str = "True ApplySucceeded";
const HEALTHY: &str = "ResourcesHealthy";
const PROGRESSING: &str = "ResourcesProgressing";
const FINALIZER: &str = "resources.gardener.cloud/gardener-resource-manager";

fn world() -> World {
    with_crds(crate::world())
}

pub fn with_crds(w: World) -> World {
    for crd in w.run(&["install", "--crds-only", "-o", "json"]).ok().json()["items"].as_array().unwrap() {
        let name = crd["metadata"]["name"].as_str().unwrap();
        w.api.apply(&w.path("customresourcedefinitions", name), "install", crd);
    }
    until("the CRDs", || ["syncs", "syncsets", MANAGED].iter().all(|it| !w.get(it, "").is_null()));
    w
}

/// A key under Gardener's prefix.
fn gardener(key: &str) -> String {
    format!("resources.gardener.cloud/{key}")
}

/// The condition of this type, or null.
pub fn condition(object: &Value, kind: &str) -> Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
}

/// Such as `True ApplySucceeded`; empty if there is no such condition.
fn brief(object: &Value, kind: &str) -> String {
    let condition = condition(object, kind);
    ["status", "reason"].iter().filter_map(|field| condition[field].as_str()).collect::<Vec<_>>().join(" ")
}

/// Waits for a condition as [`brief`] gives it, and returns its message.
#[track_caller]
pub fn await_condition(w: &World, path: &str, kind: &str, wanted: &str) -> String {
    let (mut object, started) = (Value::Null, std::time::Instant::now());
    until(&format!("{kind} {wanted}"), || {
        object = w.api.get(path);
        assert!(started.elapsed().as_secs() < 50, "{path} is not {kind} {wanted}: {:#}", object["status"]);
        brief(&object, kind) == wanted
    });
    condition(&object, kind)["message"].as_str().unwrap().to_owned()
}

pub trait Resources {
    /// An agent for this namespace's ManagedResources.
    fn manager(&self, flags: &[&str]) -> Daemon;
    /// An agent for the Syncs of this world's class.
    fn controller(&self, flags: &[&str]) -> Daemon;
    /// Writes the Secret `name` with these objects under one key. Those that name no namespace get this world's.
    fn bundle(&self, name: &str, objects: &[Value]);
    fn bundle_keys(&self, name: &str, keys: &[(&str, &[u8])]);
    /// A bundle, and a ManagedResource of the same name that refers to it.
    fn manage(&self, name: &str, objects: &[Value], spec: Value);
    fn managed_resource(&self, name: &str, spec: Value) -> Value;
    fn shows(&self, name: &str, kind: &str, wanted: &str) -> String;
    fn applied(&self, name: &str);
    /// Creates a Sync of this world's class for the folder `name`.
    fn declare(&self, namespace: &str, name: &str, spec: Value);
    fn sync_shows(&self, namespace: &str, name: &str, ready: &str) -> String;
    /// A second namespace, whose account `deployer` may do anything inside it.
    fn tenant_namespace(&self) -> String;
    fn await_gone(&self, resource: &str, name: &str);
}

impl Resources for World {
    fn manager(&self, flags: &[&str]) -> Daemon {
        self.daemon(&[&["--managed-resources", &self.ns], flags].concat())
    }

    fn controller(&self, flags: &[&str]) -> Daemon {
        // Tenants' repositories are on loopback.
        let hosts = if flags.contains(&"--tenant-hosts") { [].as_slice() } else { &["--tenant-hosts", "127.0.0.1"] };
        self.daemon(&[&["--from-cluster", "--class", &self.ns], hosts, flags].concat())
    }

    fn bundle(&self, name: &str, objects: &[Value]) {
        let placed = |object: &Value| match object["metadata"].get("namespace") {
            Some(_) => object.clone(),
            None => object.clone().within(&self.ns),
        };
        self.bundle_keys(
            name,
            &[("objects.yaml", documents(&objects.iter().map(placed).collect::<Vec<_>>()).as_bytes())],
        );
    }

    fn bundle_keys(&self, name: &str, keys: &[(&str, &[u8])]) {
        let data = Value::from_iter(keys.iter().map(|(key, value)| (*key, base64(value))));
        self.api.apply(
            &self.path("secrets", name),
            "producer",
            &manifest("v1", "Secret", name).with(json!({"data": data})),
        );
    }

    fn manage(&self, name: &str, objects: &[Value], spec: Value) {
        self.bundle(name, objects);
        self.create(MANAGED, self.managed_resource(name, spec));
    }

    fn managed_resource(&self, name: &str, spec: Value) -> Value {
        let spec = json!({"secretRefs": [{"name": name}]}).with(spec);
        manifest(&gardener("v1alpha1"), "ManagedResource", name).with(json!({"spec": spec}))
    }

    #[track_caller]
    fn shows(&self, name: &str, kind: &str, wanted: &str) -> String {
        await_condition(self, &self.path(MANAGED, name), kind, wanted)
    }

    #[track_caller]
    fn applied(&self, name: &str) {
        self.shows(name, APPLIED, "True ApplySucceeded");
    }

    fn declare(&self, namespace: &str, name: &str, spec: Value) {
        let sync = self.document(name, json!({"class": self.ns, "source": {"path": name}})).within(namespace);
        self.create("syncs", sync.with(json!({"spec": spec})));
    }

    #[track_caller]
    fn sync_shows(&self, namespace: &str, name: &str, ready: &str) -> String {
        await_condition(self, &resource_path("syncs", namespace, name), "Ready", ready)
    }

    fn tenant_namespace(&self) -> String {
        let tenant = format!("{}-tenant", self.ns);
        self.create("namespaces", namespace(&tenant));
        let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
        self.grant(&format!("system:serviceaccount:{tenant}:deployer"), &tenant, everything);
        tenant
    }

    #[track_caller]
    fn await_gone(&self, resource: &str, name: &str) {
        until(&format!("{resource}/{name} to go"), || self.get(resource, name).is_null());
    }
}

/// The names in a status's `resources`.
fn listed(object: &Value) -> Vec<&str> {
    object["status"]["resources"].as_array().into_iter().flatten().filter_map(|entry| entry["name"].as_str()).collect()
}

fn held_by_finalizer(object: Value) -> Value {
    object.with(json!({"metadata": {"finalizers": ["example.com/hold"]}}))
}

fn events(w: &World, namespace: &str, reason: &str) -> Vec<String> {
    let all = w.get_in(namespace, "events", "");
    let chosen = all["items"].as_array().into_iter().flatten().filter(|event| event["reason"] == reason);
    chosen.map(|event| event["message"].as_str().unwrap().to_owned()).collect()
}
