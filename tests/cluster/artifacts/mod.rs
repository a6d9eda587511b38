//! Artifacts and charts in a real registry, pushed by the real flux, oras, helm and cosign; and mirrors.

mod charts;
mod logins;
mod mirrors;
mod signatures;
mod sources;

use crate::world;
use espalier_lab::*;
use std::sync::{Arc, Mutex};

/// `deploy:marker-right`, by bcrypt.
const HTPASSWD: &str = "deploy:$2b$04$abcdefghijklmnopqrstuu0fp8vkFk0dx52DR.jrSqn0mVMh4im/6\n";

pub struct Registry {
    pub host: String,
    _process: Process,
}

impl Registry {
    pub fn start(w: &World) -> Self {
        Self::with(w, json!({}))
    }

    /// All the registries of one test share their storage, so one without a login can fill another.
    fn with(w: &World, settings: Value) -> Self {
        let port = free_port();
        let host = format!("127.0.0.1:{port}");
        let storage = json!({"filesystem": {"rootdirectory": w.home.join("registry")}});
        let config = json!({"version": "0.1", "storage": storage, "http": {"addr": host}}).with(settings);
        let config = w.write(&format!("registry-{port}.yaml"), config.to_string());
        let process =
            Process::start(w.command("docker-registry").args(["serve", &config]), &w.home.join("registry.log"));
        until("the registry", || is_listening(port));
        Self { host, _process: process }
    }

    fn guarded(w: &World, certificates: &Certificates) -> Self {
        let tls = json!({"certificate": w.write("tls.crt", &*certificates.certificate), "key": w.write("tls.key", &*certificates.key)});
        let auth = json!({"htpasswd": {"realm": "lab", "path": w.write("htpasswd", HTPASSWD)}});
        Self::with(w, json!({"http": {"tls": tls}, "auth": auth}))
    }

    /// Publishes the ConfigMaps `a`, holding the tag unless `value` is given, and `b` as `shop:TAG`. Returns the digest.
    pub fn push(&self, w: &World, tag: &str, value: Option<&str>) -> String {
        w.write("out/deploy/a.yaml", config_map("a", value.unwrap_or(tag)));
        w.write("out/deploy/b.yaml", config_map("b", "1"));
        let address = format!("oci://{}/shop:{tag}", self.host);
        let origin = ["--source=https://git.example/shop.git", "--revision=main@sha1:0123abcd", "--insecure-registry"];
        let push = tool(w, "flux", &["push", "artifact", &address, "--path=out", "-o", "json"]).args(origin);
        push.run().ok().json()["digest"].as_str().unwrap().into()
    }

    /// Publishes `charts/db`, whose ConfigMap `db` holds `value`. Returns the digest.
    fn push_chart(&self, w: &World, version: &str, value: &str) -> String {
        let archive = package(w, version, value);
        let pushed =
            w.tool("helm", &["push", "--plain-http", &archive, &format!("oci://{}/charts", self.host)]).run().ok();
        pushed.text().split("Digest: ").nth(1).unwrap().split_whitespace().next().unwrap().into()
    }

    /// A server that passes requests on to the registry, unless the closure in its cell answers them.
    fn front(&self) -> Front {
        let (host, meddle) = (self.host.clone(), Arc::<Mutex<Option<Meddle>>>::default());
        let shared = meddle.clone();
        let server = Server::http(move |request| {
            let headers = [("accept", request.header("accept").unwrap_or("*/*"))];
            let reply = http_send(&request.method, &format!("http://{host}{}", request.path), &headers, b"").unwrap();
            match &*shared.lock().unwrap() {
                Some(meddle) => meddle(request, reply),
                None => reply,
            }
        });
        Front { host: server.url.replace("http://", ""), server, meddle }
    }
}

type Meddle = Box<dyn Fn(&Request, Reply) -> Reply + Send>;

struct Front {
    host: String,
    server: Server,
    meddle: Arc<Mutex<Option<Meddle>>>,
}

impl Front {
    fn meddle(&self, meddle: impl Fn(&Request, Reply) -> Reply + Send + 'static) {
        *self.meddle.lock().unwrap() = Some(Box::new(meddle));
    }

    fn count(&self, words: &str) -> usize {
        self.server.requests().iter().filter(|request| request.path.contains(words)).count()
    }
}

fn tool(w: &World, program: &str, arguments: &[&str]) -> Invocation {
    let version = [("flux", "2.8.8"), ("oras", "1.2.3"), ("cosign", "3.0.4")].into_iter().find(|it| it.0 == program);
    w.tool(tools::require(program, &format!("{program}={}", version.unwrap().1)), arguments).env("COSIGN_PASSWORD", "")
}

/// Packs the chart `db` into `www/`, and returns the archive's path.
fn package(w: &World, version: &str, value: &str) -> String {
    w.write("db/Chart.yaml", "apiVersion: v2\nname: db\nversion: 0.0.0\n");
    w.write("db/templates/map.yaml", config_map("db", value));
    w.tool("helm", &["package", "db", "--version", version, "--destination", "www"]).run().ok();
    format!("www/db-{version}.tgz")
}

/// The spec of a Sync of `shop`, with `source` merged in.
fn of_artifact(host: &str, source: Value) -> Value {
    json!({"source": json!({"repo": format!("oci://{host}/shop"), "path": "deploy"}).with(source)})
}

/// The spec of a Sync that has only the chart `db`.
fn of_chart(repo: &str, chart: Value) -> Value {
    json!({"source": null, "helm": {"chart": json!({"repo": repo, "name": "db"}).with(chart)}})
}

fn command(w: &World, words: &[&str]) -> Run {
    w.espalier(words).args(["-n", &w.ns]).run()
}

#[track_caller]
fn await_outcome(agent: &Daemon, name: &str, outcome: &str) {
    until(&format!("{name} to have {outcome}"), || agent.state(name)["outcome"] == outcome);
}
