//! What one test works with: its own namespace, users, repository and home folder, on a plane that it may share.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::api::{Api, resource_path};
use crate::audit::{Audited, Mark};
use crate::daemon::Daemon;
use crate::manifests::{Edit, manifest, namespace};
use crate::plane::Plane;
use crate::process::scratch;
use crate::proxy::{Answer, Call, Proxy};
use crate::relay::Relay;
use crate::repo::{Content, Repo, write_file};
use crate::run::{Invocation, Run};
use crate::tools;
use crate::wait::until;

pub struct World {
    pub plane: Arc<Plane>,
    /// The administrator's client, for what the shorthands here do not cover.
    pub api: Api,
    /// A namespace that exists and is this world's alone; a prefix for any other names that it needs.
    pub ns: String,
    pub repo: Repo,
    /// `HOME` and the working folder of each run. It holds `repo` and `cache`.
    pub home: PathBuf,
    /// The espalier binary.
    pub program: PathBuf,
    /// Whom espalier acts as by default; it may do anything.
    pub user: String,
    /// A user with no rights until [`World::grant`] gives some.
    pub tenant: String,
    env: Mutex<BTreeMap<String, OsString>>,
    _folder: TempDir,
}

/// Setting up.
impl World {
    /// A world on the shared plane.
    pub fn new(program: impl AsRef<Path>) -> Self {
        Self::on(Plane::shared(), program)
    }

    pub fn on(plane: Arc<Plane>, program: impl AsRef<Path>) -> Self {
        Self::with_namespace(plane, program, None)
    }

    /// A world with a namespace of the same name, on a plane that has only such twins.
    pub fn twin(&self, plane: Arc<Plane>) -> Self {
        Self::with_namespace(plane, &self.program, Some(self.ns.clone()))
    }

    fn with_namespace(plane: Arc<Plane>, program: impl AsRef<Path>, ns: Option<String>) -> Self {
        let (seat, folder) = (plane.take_seat(), scratch());
        let (home, user) = (folder.path().to_owned(), format!("agent-{seat}"));
        let env = [
            ("PATH", tools::search_path()),
            ("HOME", home.clone().into()),
            ("XDG_CACHE_HOME", home.join("cache").into()),
            // So that what a killed run leaves behind goes with the world.
            ("TMPDIR", home.join("tmp").into()),
            ("KUBECONFIG", plane.kubeconfig(&user).into()),
        ];
        std::fs::create_dir(home.join("tmp")).expect("a scratch folder");
        let world = Self {
            api: plane.api.clone(),
            plane,
            ns: ns.unwrap_or(format!("w{seat:04}")),
            repo: Repo::init(&home.join("repo")),
            home,
            program: program.as_ref().to_owned(),
            user,
            tenant: format!("tenant-{seat}"),
            env: Mutex::new(env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()),
            _folder: folder,
        };
        world.create("namespaces", namespace(&world.ns));
        crate::activity::set_server(&world.api);
        world
    }

    /// Sets a variable for every later run. Runs inherit nothing from this process.
    pub fn set_env(&self, name: &str, value: impl AsRef<OsStr>) {
        self.env.lock().unwrap().insert(name.to_owned(), value.as_ref().to_owned());
    }

    pub fn unset_env(&self, name: &str) {
        self.env.lock().unwrap().remove(name);
    }

    /// Writes a file under the home folder, and returns its full path.
    pub fn write(&self, name: &str, content: impl Content) -> String {
        let file = self.home.join(name);
        write_file(&file, content);
        file.display().to_string()
    }

    /// Writes one file to the repository and commits it; returns the commit's id.
    pub fn commit(&self, name: &str, content: impl Content) -> String {
        self.repo.write(name, content).commit()
    }

    /// An API group of this world's own, for [`widget_crd`](crate::widget_crd).
    pub fn group(&self) -> String {
        format!("{}.example.com", self.ns)
    }

    /// The path of a kubeconfig for [`World::user`], straight to the server.
    pub fn kubeconfig(&self) -> String {
        self.plane.kubeconfig(&self.user)
    }

    /// The path of a kubeconfig for [`World::tenant`].
    pub fn tenant_kubeconfig(&self) -> String {
        self.plane.kubeconfig(&self.tenant)
    }

    /// Gives later runs one context for each of these kubeconfigs, the first being the current one.
    pub fn set_contexts(&self, contexts: impl IntoIterator<Item = (impl AsRef<str>, String)>) {
        let mut all = json!({"apiVersion": "v1", "kind": "Config", "clusters": [], "users": [], "contexts": []});
        for (name, file) in contexts {
            let one: Value =
                serde_json::from_str(&crate::process::read_text(file.as_ref())).expect("our own kubeconfig");
            let name = json!({"name": name.as_ref()});
            let context = json!({"context": {"cluster": name["name"], "user": name["name"]}});
            for (list, entry) in
                [("clusters", &one["clusters"][0]), ("users", &one["users"][0]), ("contexts", &context)]
            {
                all[list].as_array_mut().expect("a list").push(entry.clone().with(name.clone()));
            }
        }
        all["current-context"] = all["contexts"][0]["name"].clone();
        self.set_env("KUBECONFIG", self.write("contexts", all.to_string()));
    }

    /// Gives `user` these RBAC rules in `namespace`, or everywhere if that is empty, and waits until they hold.
    /// A service account is the user `system:serviceaccount:<namespace>:<name>`.
    pub fn grant(&self, user: &str, namespace: &str, rules: Value) {
        const RBAC: &str = "rbac.authorization.k8s.io/v1";
        let name = format!("{}-{:08x}", self.ns, fastrand::u32(..));
        let kind = if namespace.is_empty() { "ClusterRole" } else { "Role" };
        // A right that only this role gives shows when the server has taken it in.
        let proof = json!({"apiGroups": [name], "resources": ["proofs"], "verbs": ["get"]});
        let rules = [rules.as_array().expect("a list of rules").as_slice(), &[proof]].concat();
        let role = manifest(RBAC, kind, &name).with(json!({"rules": rules}));
        let binding = manifest(RBAC, &format!("{kind}Binding"), &name)
            .with(json!({"roleRef": {"kind": kind, "name": name}, "subjects": [{"kind": "User", "name": user}]}));
        self.api.create(&resource_path(&format!("{}s", kind.to_lowercase()), namespace, ""), &role);
        self.api.create(&resource_path(&format!("{}bindings", kind.to_lowercase()), namespace, ""), &binding);
        let attributes = json!({"namespace": namespace, "group": name, "resource": "proofs", "verb": "get"});
        until("the rights to take effect", || self.api.allows(user, &attributes));
    }

    /// A proxy that asks `decide` about each request. Pass its `kubeconfig` to a run, or set `KUBECONFIG` to it.
    pub fn proxy(&self, decide: impl Fn(&Call) -> Answer + Send + Sync + 'static) -> Proxy {
        Proxy::start(&self.plane, &self.user, decide)
    }

    /// A relay that puts the server `round_trip` away; used like a proxy.
    pub fn relay(&self, round_trip: Duration) -> Relay {
        Relay::start(&self.plane, &self.user, round_trip)
    }
}

/// Running programs.
impl World {
    /// Any program, in this world's folder and environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env.lock().unwrap().iter()).current_dir(&self.home);
        command
    }

    /// A run of any program, such as `helm`, to add to and then `run` or `spawn`.
    pub fn tool(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Invocation {
        Invocation::new(self.command(program)).args(arguments)
    }

    /// Makes the age key `main.agekey` in a new `folder` of the home, and returns its recipient.
    pub fn age_key(&self, folder: &str) -> String {
        std::fs::create_dir(self.home.join(folder)).expect("a new folder");
        self.tool("age-keygen", &["-o", &format!("{folder}/main.agekey")]).run().ok();
        self.age_recipient(folder)
    }

    pub fn age_recipient(&self, folder: &str) -> String {
        self.tool("age-keygen", &["-y", &format!("{folder}/main.agekey")]).run().ok().out.trim().into()
    }

    /// A run of espalier, to add to and then `run` or `spawn`.
    pub fn espalier(&self, arguments: &[&str]) -> Invocation {
        self.tool(&self.program, arguments)
    }

    /// Runs espalier with exactly these arguments.
    #[track_caller]
    #[must_use = "check its exit status"]
    pub fn run(&self, arguments: &[&str]) -> Run {
        self.espalier(arguments).run()
    }

    /// The flags for a Sync called `name` of this world's repository and namespace.
    pub fn flags(&self, name: &str) -> Vec<String> {
        ["--name", name, "-n", &self.ns, "--repo", &self.repo.url()].map(str::to_owned).into()
    }

    /// `sync --once -o json` for a Sync called `name`, to add to and then `run` or `spawn`.
    pub fn pass(&self, name: &str) -> Invocation {
        self.espalier(&["sync", "--once", "-o", "json"]).args(self.flags(name))
    }

    /// One pass of the Sync `app`, with a JSON report.
    #[track_caller]
    #[must_use = "check its exit status"]
    pub fn sync(&self, flags: &[&str]) -> Run {
        self.sync_as("app", flags)
    }

    #[track_caller]
    #[must_use = "check its exit status"]
    pub fn sync_as(&self, name: &str, flags: &[&str]) -> Run {
        self.pass(name).args(flags).run()
    }

    /// One pass of the Sync `app` from a config file, with `spec` as in [`World::document`].
    #[track_caller]
    #[must_use = "check its exit status"]
    pub fn sync_with(&self, spec: Value) -> Run {
        self.run(&["sync", "--once", "-o", "json", "--config", &self.config([self.document("app", spec)])])
    }

    /// `diff` for the Sync `app`.
    #[track_caller]
    #[must_use = "check its exit status"]
    pub fn diff(&self, flags: &[&str]) -> Run {
        self.espalier(&["diff"]).args(self.flags("app")).args(flags).run()
    }

    /// A Sync of this world's repository with an interval of one second, and `spec` merged over that.
    pub fn document(&self, name: &str, spec: Value) -> Value {
        let spec = json!({"source": {"repo": self.repo.url()}, "interval": "1s"}).with(spec);
        manifest("espalier.dev/v1alpha1", "Sync", name).within(&self.ns).with(json!({"spec": spec}))
    }

    /// Writes `config/espalier.yaml`, and returns its path.
    pub fn config(&self, syncs: impl Content) -> String {
        self.write("config/espalier.yaml", syncs)
    }

    /// Starts `sync -n <ns> --listen …` with these further arguments, and waits until it is ready.
    #[track_caller]
    pub fn daemon(&self, arguments: &[&str]) -> Daemon {
        self.start_daemon(self.espalier(&["sync", "-n", &self.ns]).args(arguments))
    }

    /// Like [`World::daemon`], for a run that you have set up; it only adds `--listen`.
    #[track_caller]
    pub fn start_daemon(&self, invocation: Invocation) -> Daemon {
        Daemon::start(invocation, self.repo.path.clone())
    }

    /// Runs kubectl as the administrator, in this namespace unless told otherwise, and returns what it printed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        self.kubectl_with(arguments, "")
    }

    /// Like [`World::kubectl`], with `input` for `-f -`.
    #[track_caller]
    pub fn kubectl_with(&self, arguments: &[&str], input: impl Content) -> String {
        // Set in the kubeconfig, since `-n` would refuse a manifest that names another namespace.
        let mut config: Value =
            serde_json::from_str(&crate::process::read_text(self.plane.kubeconfig("admin").as_ref()))
                .expect("our own kubeconfig");
        config["contexts"][0]["context"]["namespace"] = self.ns.as_str().into();
        let config = self.write(&format!("tmp/kubectl-{:08x}", fastrand::u32(..)), config.to_string());
        self.tool(tools::path("kubectl"), arguments).env("KUBECONFIG", config).stdin(input).run().ok().out
    }
}

/// Reading and editing the cluster as its administrator. `resource` is as in [`resource_path`].
impl World {
    /// The URL path of an object in this namespace, or of the collection if `name` is empty.
    pub fn path(&self, resource: &str, name: &str) -> String {
        resource_path(resource, &self.ns, name)
    }

    /// The live object, or null if there is none.
    #[track_caller]
    pub fn get(&self, resource: &str, name: &str) -> Value {
        self.get_in(&self.ns, resource, name)
    }

    #[track_caller]
    pub fn get_in(&self, namespace: &str, resource: &str, name: &str) -> Value {
        self.api.get(&resource_path(resource, namespace, name))
    }

    /// Whether the object is there and not being deleted.
    #[track_caller]
    pub fn exists(&self, resource: &str, name: &str) -> bool {
        let object = self.get(resource, name);
        !object.is_null() && object["metadata"]["deletionTimestamp"].is_null()
    }

    #[track_caller]
    pub fn list(&self, resource: &str) -> Vec<Value> {
        self.get(resource, "")["items"].as_array().cloned().unwrap_or_default()
    }

    /// The names of this namespace's objects of one resource, sorted.
    #[track_caller]
    pub fn names(&self, resource: &str) -> Vec<String> {
        self.list(resource).iter().filter_map(|object| Some(object["metadata"]["name"].as_str()?.to_owned())).collect()
    }

    /// The `value` of a [`config_map`](crate::config_map); empty if there is none.
    #[track_caller]
    pub fn value(&self, name: &str) -> String {
        self.get("configmaps", name)["data"]["value"].as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn uid(&self, resource: &str, name: &str) -> String {
        let object = self.get(resource, name);
        object["metadata"]["uid"].as_str().unwrap_or_else(|| panic!("there is no {resource}/{name}")).to_owned()
    }

    /// Creates an object in its own namespace, or else in this one.
    #[track_caller]
    pub fn create(&self, resource: &str, object: Value) -> Value {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(&self.ns);
        self.api.create(&resource_path(resource, namespace, ""), &object)
    }

    /// A merge patch, as `kubectl edit` would make.
    #[track_caller]
    pub fn edit(&self, resource: &str, name: &str, change: Value) -> Value {
        self.edit_as("kubectl-edit", resource, name, change)
    }

    /// A merge patch by any field manager. `name` may end in a subresource, as in `web/status`.
    #[track_caller]
    pub fn edit_as(&self, manager: &str, resource: &str, name: &str, change: Value) -> Value {
        self.api.patch(&self.path(resource, name), manager, &change)
    }

    /// Deletes an object, or all of them if `name` is empty.
    #[track_caller]
    pub fn delete(&self, resource: &str, name: &str) {
        assert!(
            !name.is_empty() || self.path(resource, "").contains(&self.ns),
            "{resource} are not this world's alone"
        );
        self.api.delete(&self.path(resource, name));
    }

    /// Writes the status that a Deployment's controller would once its rollout has succeeded or failed.
    #[track_caller]
    pub fn roll_out(&self, name: &str, succeed: bool) {
        let live = self.get("deployments", name);
        let wanted = &live["spec"]["replicas"];
        let (up, status, reason) = match succeed {
            true => (wanted, "True", "NewReplicaSetAvailable"),
            false => (&json!(0), "False", "ProgressDeadlineExceeded"),
        };
        let status = json!({"status": {
            "observedGeneration": live["metadata"]["generation"],
            "replicas": wanted, "updatedReplicas": wanted, "readyReplicas": up, "availableReplicas": up,
            "conditions": [
                {"type": "Available", "status": status, "reason": "MinimumReplicas"},
                {"type": "Progressing", "status": status, "reason": reason},
            ],
        }});
        self.edit_as("kube-controller-manager", "deployments", &format!("{name}/status"), status);
    }

    /// Writes the status that a Job's controller would once it has succeeded or failed.
    #[track_caller]
    pub fn finish_job(&self, name: &str, succeed: bool) {
        let time = &self.get("jobs", name)["metadata"]["creationTimestamp"];
        let holds = |kind| json!({"type": kind, "status": "True"});
        let failure = |kind| holds(kind).with(json!({"reason": "BackoffLimitExceeded"}));
        let mut success = vec![holds("Complete")];
        // Refused before 1.31, and required since.
        if self.plane.minor_version() >= 31 {
            success.insert(0, holds("SuccessCriteriaMet"));
        }
        let status = match succeed {
            true => json!({"succeeded": 1, "completionTime": time, "conditions": success}),
            false => json!({"failed": 1, "conditions": [failure("FailureTarget"), failure("Failed")]}),
        };
        let status = json!({"status": status.with(json!({"startTime": time}))});
        self.edit_as("kube-controller-manager", "jobs", &format!("{name}/status"), status);
    }
}

/// What this world's runs have asked of the server. Other tests' requests, and the administrator's, are left out.
impl World {
    /// Now, for the methods below.
    pub fn mark(&self) -> Mark {
        self.plane.mark()
    }

    pub fn requests(&self, since: Mark) -> Vec<Audited> {
        self.plane.requests(since, &[&self.user, &self.tenant])
    }

    /// The requests that store or remove something.
    pub fn writes(&self, since: Mark) -> Vec<Audited> {
        self.requests(since).into_iter().filter(Audited::is_write).collect()
    }

    /// The writes, apart from those to the ledger, the Lease and Events.
    pub fn object_writes(&self, since: Mark) -> Vec<Audited> {
        self.writes(since).into_iter().filter(|write| !write.is_bookkeeping()).collect()
    }
}
