//! What a Sync outside the agent's namespace may and may not do.

use super::*;
use crate::render::helm::{chart, chart_repository, package, registry};
use std::io::{Read as _, Write as _};

const READY: &str = "True ApplySucceeded";

fn as_deployer(spec: Value) -> Value {
    json!({"serviceAccountName": "deployer"}).with(spec)
}

/// Waits for the Sync to fail, for whatever reason, and returns the message.
#[track_caller]
fn refusal(w: &World, tenant: &str, name: &str) -> String {
    let ready = || condition(&w.get_in(tenant, "syncs", name), "Ready");
    until(&format!("{name} to be refused"), || ready()["status"] == "False");
    ready()["message"].as_str().unwrap().to_owned()
}

#[test]
fn a_tenant_acts_as_its_account_or_as_default_and_never_as_the_agent() {
    let w = world();
    let tenant = w.tenant_namespace();
    w.repo.write("own/a.yaml", config_map("own", "1")).write("bare/a.yaml", config_map("bare", "1"));
    w.commit("abroad/a.yaml", config_map("private", "1").within(&w.ns));
    w.create("configmaps", config_map("private", "hunter2"));
    let (_server, _agent) = (w.repo.serve(), w.controller(&[]));
    w.declare(&tenant, "own", as_deployer(json!({})));
    w.declare(&tenant, "abroad", as_deployer(json!({"adopt": true})));
    w.declare(&tenant, "bare", json!({}));

    w.sync_shows(&tenant, "own", READY);
    assert!(refusal(&w, &tenant, "abroad").contains(&format!("{tenant}:deployer")));
    assert!(refusal(&w, &tenant, "bare").contains(&format!("{tenant}:default")));
    assert!(w.value("private") == "hunter2" && w.get_in(&tenant, "configmaps", "bare").is_null());
    assert!(!w.get_in(&tenant, "syncs", "").to_string().contains("hunter2"));

    let own = resource_path("configmaps", &tenant, "own");
    w.api.patch(&own, "kubectl-edit", &json!({"data": {"value": "edited"}}));
    until("the repair", || w.api.get(&own)["data"]["value"] == "1");
    w.api.delete(&resource_path("syncs", &tenant, ""));
    until("the finalizers", || w.get_in(&tenant, "syncs", "")["items"] == json!([]));
    assert!(w.api.get(&own).is_null() && w.exists("configmaps", "private"));
}

#[test]
fn a_tenant_reaches_none_of_the_agents_files_contexts_programs_or_other_hosts() {
    let w = world();
    let tenant = w.tenant_namespace();
    w.commit("a.yaml", config_map("a", "1"));
    let (folder, trace) = (w.repo.path.display().to_string(), w.home.join("plugin-ran"));
    let server = w.repo.serve();
    let kubeconfig = |name: &str, user: Value| {
        let mut config: Value = serde_json::from_str(&std::fs::read_to_string(w.kubeconfig()).unwrap()).unwrap();
        config["users"][0]["user"] = user;
        w.create("secrets", secret(name, json!({"kubeconfig": config.to_string()})).within(&tenant));
        json!({"cluster": {"secretRef": {"name": name}}})
    };
    let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [trace], "interactiveMode": "Never"});
    let token = w.write("token", format!("{}-token", w.user));
    w.create("secrets", secret("agents-own", json!({"name": "x"})));
    let cases = [
        ("dir", json!({"source": {"repo": null, "dir": folder}}), "tenant"),
        ("path", json!({"source": {"repo": folder}}), "tenant"),
        ("file-url", json!({"source": {"repo": format!("file://{folder}")}}), "tenant"),
        ("keys", json!({"source": {"credentials": {"dir": w.home}}}), "local folder"),
        ("context", json!({"cluster": {"context": "lab"}}), "cluster.context"),
        ("exec", kubeconfig("exec", json!({"exec": plugin})), "exec plugin"),
        ("token-file", kubeconfig("token-file", json!({"tokenFile": token})), "file reference"),
        ("host", json!({"source": {"repo": w.repo.url().replace("127.0.0.1", "localhost")}}), "localhost"),
        ("secret", json!({"substitute": {"from": [{"secretRef": {"name": "agents-own"}}]}}), "agents-own"),
    ];
    let _agent = w.controller(&["--tenant-hosts", "127.0.0.1"]);
    for (name, spec, _) in &cases {
        let sync = w.document(name, as_deployer(json!({"class": w.ns}))).within(&tenant);
        w.create("syncs", sync.with(json!({"spec": spec})));
    }
    for (name, _, words) in &cases {
        let message = refusal(&w, &tenant, name);
        assert!(message.contains(words), "{name}: {message}");
    }
    assert!(w.get_in(&tenant, "configmaps", "a").is_null() && !trace.exists());

    w.declare(&tenant, "allowed", as_deployer(json!({"source": {"path": "."}})));
    w.sync_shows(&tenant, "allowed", READY);
    drop(server);
    w.api.delete(&resource_path("syncs", &tenant, ""));
    until("the finalizers", || w.get_in(&tenant, "syncs", "")["items"] == json!([]));
}

#[test]
fn a_forged_ledger_deletes_nothing_that_the_tenant_could_not() {
    let w = world();
    let tenant = w.tenant_namespace();
    w.commit("app/all.yaml", [config_map("a", "1"), config_map("victim", "1")]);
    let (_server, agent) = (w.repo.serve(), w.controller(&[]));
    w.declare(&tenant, "app", as_deployer(json!({})));
    w.sync_shows(&tenant, "app", READY);
    agent.stop().ok();

    // Even the marks are right, so only the account's rights stand in the way.
    let marks = &w.get_in(&tenant, "configmaps", "victim")["metadata"];
    let marks = json!({"metadata": {"labels": marks["labels"], "annotations": marks["annotations"]}});
    w.create("configmaps", config_map("victim", "1").with(marks));
    let ledger = w.get_in(&tenant, "secrets", "")["items"][0].clone();
    let (key, packed) = ledger["data"].as_object().unwrap().iter().next().unwrap();
    let mut text = String::new();
    flate2::read::GzDecoder::new(&unbase64(packed)[..]).read_to_string(&mut text).unwrap();
    let entry = |namespace: &str| format!(r#""namespace":"{namespace}","name":"victim""#);
    let forged = text.replace(&entry(&tenant), &entry(&w.ns)).replace(r#""deployer""#, "null");
    assert!(forged.contains(&entry(&w.ns)));
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(forged.as_bytes()).unwrap();
    let path = resource_path("secrets", &tenant, ledger["metadata"]["name"].as_str().unwrap());
    w.api.patch(&path, "tenant", &json!({"data": {key: base64(packer.finish().unwrap())}}));

    let _agent = w.controller(&[]);
    assert!(refusal(&w, &tenant, "app").contains(&format!("{tenant}:deployer")));
    let sync = resource_path("syncs", &tenant, "app");
    w.api.delete(&sync);
    until("the refusal", || w.sync_shows(&tenant, "app", "False DeletionFailed").contains("keepObjects"));
    w.api.patch(&sync, "kubectl-edit", &json!({"spec": {"keepObjects": true}}));
    until("the finalizer", || w.api.get(&sync).is_null());
    assert!(w.get("configmaps", "victim")["metadata"]["annotations"]["espalier.dev/origin"].is_string());
}

/// Declares a tenant's Sync of the chart `db`.
fn declare_chart(w: &World, tenant: &str, name: &str, chart: Value) {
    let chart = json!({"name": "db", "version": "1.2.0"}).with(chart);
    w.declare(tenant, name, as_deployer(json!({"source": {"path": "."}, "helm": {"chart": chart}})));
}

#[test]
fn by_default_a_tenant_makes_the_agent_call_no_loopback_address() {
    let w = world();
    let (tenant, inside) = (w.tenant_namespace(), Server::http(|_| Reply::new(500, "")));
    let agent = w.daemon(&["--from-cluster", "--class", &w.ns]);
    // A name is refused only once it has been resolved.
    for (name, host) in [("number", "127.0.0.1"), ("name", "localhost")] {
        let url = inside.url.replace("127.0.0.1", host);
        let kubeconfig = std::fs::read_to_string(w.plane.kubeconfig_for(&url, "any")).unwrap();
        let keys = json!({"kubeconfig": kubeconfig, "url": format!("{url}/hush-hush")});
        w.create("secrets", secret(name, keys).within(&tenant));
        let (source, reference) = (json!({"repo": format!("{url}/repo")}), json!({"secretRef": {"name": name}}));
        let (git, cluster) = (format!("git-{name}"), format!("cluster-{name}"));
        let notify = json!([{"webhook": {"urlFrom": reference}}]);
        w.declare(&tenant, &git, as_deployer(json!({"source": source, "notify": notify})));
        w.declare(&tenant, &cluster, json!({"source": source, "cluster": reference}));
        for sync in [git, cluster] {
            let message = refusal(&w, &tenant, &sync);
            assert!(message.contains(&format!("{host} has a loopback")), "{message}");
        }
    }
    until("both notifications", || agent.log().matches("notify[0]: its host has a loopback").count() >= 2);
    agent.stop().ok().never_says("hush-hush");
    assert!(inside.requests().is_empty());
}

#[test]
fn a_listed_host_cannot_lead_a_tenant_on_to_a_private_one() {
    let w = world();
    let (tenant, inside) = (w.tenant_namespace(), Server::http(|_| Reply::new(500, "")));
    let unlisted = inside.url.replace("127.0.0.1", "localhost");
    let leading = Server::http(move |request| match request.path.as_str() {
        "/listing/index.yaml" => Reply::of_json(
            200,
            &json!({"entries": {"db": [{"version": "1.2.0", "urls": [format!("{unlisted}/db.tgz")]}]}}),
        ),
        "/v2/" => Reply::new(200, ""),
        "/v2/login/db/manifests/1.2.0" => {
            Reply::new(401, "").with_header("WWW-Authenticate", &format!("Bearer realm=\"{unlisted}/token\""))
        }
        path => Reply::new(302, "").with_header("Location", &format!("{unlisted}{path}")),
    });
    let (http, oci) = (&leading.url, leading.url.replace("http", "oci"));
    w.repo.write("file/kustomization.yaml", format!("resources: [{http}/a.yaml]"));
    w.repo.write("base/kustomization.yaml", format!("resources: ['{http}/team/base.git//app?ref=v1']"));
    chart(&w, "parent", &format!("dependencies: [{{name: db, version: 1.2.0, repository: '{http}'}}]"), "a");
    w.repo.commit();
    let (_server, _agent) = (w.repo.serve(), w.controller(&["--tenant-hosts", "*,127.0.0.1"]));
    let folders = ["file", "base", "parent"];
    folders
        .iter()
        .for_each(|name| w.declare(&tenant, name, as_deployer(json!({"source": {"allowRemoteBases": true}}))));
    let charts = [
        ("index", http.clone()),
        ("archive", format!("{http}/listing")),
        ("login", format!("{oci}/login")),
        ("oci", oci),
    ];
    charts.iter().for_each(|(name, repo)| declare_chart(&w, &tenant, name, json!({"repo": repo})));
    for name in folders.into_iter().chain(charts.map(|(name, _)| name)) {
        let message = refusal(&w, &tenant, name);
        assert!(message.contains("localhost has a loopback"), "{name}: {message}");
    }
    assert!(inside.requests().is_empty());
}

#[test]
fn a_tenant_gets_charts_and_a_cluster_from_a_listed_host() {
    let w = world();
    let (tenant, certificates) = (w.tenant_namespace(), Certificates::generate());
    chart(&w, "db", "", "remote");
    let archive = package(&w, "db");
    w.commit("own/a.yaml", config_map("own", "1").within(&tenant));
    let (repository, registry) = (chart_repository(archive.clone()), registry(archive));
    let server = Server::https(&certificates, move |request| {
        let has_login = request.header("authorization") == Some(&format!("Basic {}", base64("me:pw")));
        let challenge =
            format!("Bearer realm=\"https://{}/token\",service=\"charts\"", request.header("host").unwrap());
        match request.path.as_str() {
            "/token?service=charts&scope=repository%3Acharts%2Fdb%3Apull" if has_login => {
                Reply::of_json(200, &json!({"token": "pass"}))
            }
            _ if has_login => repository(request),
            _ if request.header("authorization") != Some("Bearer pass") => {
                Reply::new(401, "").with_header("WWW-Authenticate", &challenge)
            }
            "/v2/charts/db/tags/list" => {
                Reply::of_json(200, &json!({"tags": ["1.1.0", "2.0.0", "1.2.0", "1.3.0-rc1", "new"]}))
            }
            _ => registry(request),
        }
    });
    let kubeconfig = std::fs::read_to_string(w.kubeconfig()).unwrap();
    let keys = json!({"username": "me", "password": "pw", "ca.crt": certificates.authority, "kubeconfig": kubeconfig});
    w.create("secrets", secret("login", keys).within(&tenant));
    let login = json!({"secretRef": {"name": "login"}});
    let (_server, _agent) = (w.repo.serve(), w.controller(&[]));
    for repo in [server.url.clone(), server.url.replace("https", "oci") + "/charts"] {
        declare_chart(&w, &tenant, "db", json!({"repo": repo, "version": "^1.0", "credentials": login}));
        w.sync_shows(&tenant, "db", READY);
        assert_eq!(w.get_in(&tenant, "configmaps", "db")["data"]["value"], "remote");
        w.api.delete(&resource_path("syncs", &tenant, "db"));
        until("the finalizer", || w.get_in(&tenant, "syncs", "db").is_null());
    }
    w.declare(&tenant, "own", json!({"cluster": login}));
    w.sync_shows(&tenant, "own", READY);
}

#[test]
fn a_tenant_reaches_a_registry_only_if_it_is_listed_and_never_with_the_agents_login() {
    let w = world();
    let tenant = w.tenant_namespace();
    let registry = Server::http(|_| Reply::new(401, "").with_header("WWW-Authenticate", "Basic realm=\"lab\""));
    let host = registry.url.replace("http://", "");
    w.write(".docker/config.json", json!({"auths": {&host: {"auth": base64("agent:pw")}}}).to_string());
    let _agent = w.controller(&["--tenant-hosts", "*,127.0.0.1", "--cloud-identity"]);
    for (name, host, words) in
        [("listed", host.clone(), "401"), ("other", host.replace("127.0.0.1", "localhost"), "loopback")]
    {
        w.declare(&tenant, name, json!({"source": {"repo": format!("oci://{host}/{name}")}}));
        let message = refusal(&w, &tenant, name);
        assert!(message.contains(words), "{message}");
    }
    assert!(registry.requests().iter().all(|it| it.path.contains("listed") && it.header("authorization").is_none()));
}

#[test]
fn a_mirror_serves_a_tenant_and_opens_nothing_else_of_its_host() {
    let w = world();
    let (tenant, inside) = (w.tenant_namespace(), Server::http(|_| Reply::new(500, "")));
    let archive = format!("{}/db.tgz", inside.url);
    let index = Server::http(move |_| {
        Reply::of_json(200, &json!({"entries": {"db": [{"version": "1.2.0", "urls": [archive]}]}}))
    });
    let commit = w.commit("own/a.yaml", config_map("own", "1").within(&tenant));
    std::fs::create_dir_all(w.repo.path.join("module")).unwrap();
    w.repo.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},module")]);
    w.commit(".gitmodules", format!("[submodule \"m\"]\npath = module\nurl = {}/m.git\n", inside.url));
    let _server = w.repo.serve();
    let (git, charts) = ("http://localhost:1/shop.git", "http://localhost:1/charts");
    let mirrors = format!("{git}={}\n{charts}={}", w.repo.url(), index.url);
    let _agent = w.controller(&["--tenant-hosts", "localhost", "--mirror", &mirrors]);
    ["own", "module"].iter().for_each(|name| w.declare(&tenant, name, as_deployer(json!({"source": {"repo": git}}))));
    w.declare(&tenant, "chart", as_deployer(json!({"source": {"repo": git, "path": "own"}, "helm": {"chart": {"repo": charts, "name": "db", "version": "1.2.0"}}})));
    w.sync_shows(&tenant, "own", READY);
    for name in ["module", "chart"] {
        let message = refusal(&w, &tenant, name);
        assert!(message.contains("--tenant-hosts"), "{name}: {message}");
    }
    assert!(inside.requests().is_empty());
}

#[test]
fn the_children_of_a_tenant_with_a_kubeconfig_act_as_that_kubeconfig() {
    let w = world();
    let tenant = w.tenant_namespace();
    let kubeconfig = w.kubectl(&["config", "view", "--raw", "--flatten"]);
    w.create("secrets", secret("far", json!({"kubeconfig": kubeconfig})).within(&tenant));
    let source = json!({"kind": "GitRepository", "name": "flux-system"});
    let spec = json!({"spec": {"interval": "10m", "path": "web", "prune": true, "sourceRef": source}});
    w.repo.write("home/web.yaml", manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "web").with(spec));
    w.repo.write("home/a.yaml", config_map("top", "1"));
    w.commit("web/a.yaml", config_map("web", "1").within(&w.ns));
    let (_server, _agent) = (w.repo.serve(), w.controller(&[]));
    w.declare(&tenant, "home", json!({"expand": true, "interval": "1s", "cluster": {"secretRef": {"name": "far"}}}));
    until("the child", || w.exists("configmaps", "web"));
    w.repo.remove("home/web.yaml").commit();
    until("its retirement", || !w.exists("configmaps", "web"));
}
