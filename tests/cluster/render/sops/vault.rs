//! Files that are encrypted with the transit engine of a real Vault.

use super::*;
use espalier_lab::{Certificates, Edit as _, Process, free_port, http_send, until};

const TOKEN: &str = "marker-token";

struct Vault {
    url: String,
    _process: Process,
}

impl Vault {
    /// Also gives the world Vault's token, as whoever runs the agent might have it.
    fn start(w: &World) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = w.command(espalier_lab::tools::require("vault", "vault"));
        command.args(["server", "-dev", "-dev-no-store-token", "-dev-root-token-id", TOKEN]);
        let process = Process::start(command.args(["-dev-listen-address", &address]), &w.home.join("vault.log"));
        let url = format!("http://{address}");
        let post = |path: &str, body: &str| {
            let reply = http_send("POST", &format!("{url}/v1/{path}"), &[("x-vault-token", TOKEN)], body.as_bytes());
            reply.is_some_and(|reply| reply.status < 300)
        };
        until("Vault", || post("sys/mounts/team/sops", r#"{"type": "transit"}"#));
        assert!(post("team/sops/keys/main", "{}"));
        w.set_env("VAULT_TOKEN", TOKEN);
        Self { url, _process: process }
    }

    /// Passes requests on to Vault.
    fn forwarding(&self) -> impl Fn(&espalier_lab::Request) -> Reply + use<> {
        let url = self.url.clone();
        move |request| {
            let token = [("x-vault-token", request.header("x-vault-token").unwrap_or_default())];
            let reply = http_send(&request.method, &format!("{url}{}", request.path), &token, &request.body).unwrap();
            Reply::new(reply.status, reply.body)
        }
    }
}

fn seal_for(w: &World, address: &str, file: &str, content: impl Content) -> String {
    seal_with(w, file, content, &["--hc-vault-transit", &format!("{address}/v1/team/sops/keys/main")])
}

#[test]
fn vault_is_asked_with_the_syncs_token_and_with_the_agents_only_where_the_operator_allows() {
    let w = world();
    let vault = Vault::start(&w);
    let sealed = seal_for(&w, &vault.url, "c.yaml", config_map("c", "marker-plain"));
    let token = ("sops.vault-token", "marker-token\r\n");
    w.repo.write("c.yaml", sealed.replace("key_name: main", "key_name: absent"));
    render(&w, keyed(&w, &[token])).failed().says("400").says("engine and key").never_says("login");
    w.repo.write("c.yaml", sealed);
    let bare = ("sops.vault-address", vault.url.trim_start_matches("http://"));
    render(&w, keyed(&w, &[token, bare])).failed().says("with their scheme");
    assert_eq!(value(render(&w, keyed(&w, &[token]))), "marker-plain");
    render(&w, keyed(&w, &[(token.0, "marker-wrong")])).failed().says("403").says("denied").never_says("marker");
    assert_eq!(value(render(&w, keyed(&w, &[token, ("sops.vault-address", &vault.url)]))), "marker-plain");
    render(&w, keyed(&w, &[token, ("sops.vault-address", "http://127.0.0.1:1")])).failed().says("gets no token");

    let as_agent = || rendering(&w, json!({"decryption": {}})).args(["--cloud-identity"]).run();
    as_agent().failed().says("not the agent's VAULT_ADDR");
    w.set_env("VAULT_ADDR", &vault.url);
    assert_eq!(value(as_agent()), "marker-plain");
    w.write(".vault-token", TOKEN);
    render(&w, json!({"decryption": {}})).failed().says("needs sops.vault-token");
    w.unset_env("VAULT_TOKEN");
    assert_eq!(value(as_agent()), "marker-plain");

    drop(vault);
    render(&w, keyed(&w, &[token])).failed().says("c.yaml").says("cannot be reached");
}

#[test]
fn a_private_ca_a_standby_and_a_server_that_echoes_the_token_are_handled() {
    let w = world();
    let vault = Vault::start(&w);
    let sealed = seal_for(&w, &vault.url, "c.yaml", config_map("c", "word"));
    let certificates = Certificates::generate();
    let active = Server::https(&certificates, vault.forwarding());
    let to = active.url.clone();
    let standby = Server::http(move |it| Reply::new(307, "").with_header("location", &format!("{to}{}", it.path)));
    w.repo.write("c.yaml", sealed.replace(&vault.url, &standby.url));
    let token = ("sops.vault-token", TOKEN);
    render(&w, keyed(&w, &[token])).failed().says("ca.crt");
    assert_eq!(value(render(&w, keyed(&w, &[token, ("ca.crt", &certificates.authority)]))), "word");

    let echo = Server::http(|it| Reply::of_json(500, &json!({"errors": [it.header("x-vault-token")]})));
    w.repo.write("c.yaml", sealed.replace(&vault.url, &echo.url));
    render(&w, keyed(&w, &[token])).failed().says("500").never_says(TOKEN);
}

#[test]
fn a_packed_chart_cannot_choose_where_the_token_goes() {
    let w = world();
    let vault = Vault::start(&w);
    let front = Server::http(vault.forwarding());
    crate::render::helm::chart(&w, "packed", "", "a");
    seal_for(&w, &front.url, "packed/templates/c.yaml", config_map("c", "word"));
    w.repo.write("web/charts/packed-1.2.0.tgz", crate::render::helm::package(&w, "packed"));
    crate::render::helm::chart(&w, "web", "", "a");
    let token = ("sops.vault-token", TOKEN);
    render(&w, keyed(&w, &[token])).failed().says("sops.vault-address");
    render(&w, keyed(&w, &[token, ("sops.vault-address", &format!("{}/other", front.url))])).failed();
    assert!(front.requests().iter().all(|request| !request.path.contains("/decrypt/")));
    render(&w, keyed(&w, &[token, ("sops.vault-address", &front.url)])).ok().says("word");
}

#[test]
fn a_source_of_another_repository_cannot_choose_where_the_token_goes() {
    let w = world();
    let vault = Vault::start(&w);
    let front = Server::http(vault.forwarding());
    let sealed = seal_for(&w, &front.url, "sealed/c.yaml", config_map("c", "word"));
    crate::render::helm::chart(&w, "web", "", "a");
    w.repo.commit();
    let second = espalier_lab::Repo::init(&w.home.join("second"));
    second.write("sealed/c.yaml", sealed.as_str()).write("built/c.yaml", sealed.as_str());
    second.write("built/kustomization.yaml", "resources: [c.yaml]\n").commit();
    let beside = |other: Value, files: &[&str], keys: &[(&str, &str)]| {
        let first = json!({"source": {"repo": w.repo.url(), "path": "web"}, "helm": {"valuesFiles": files}});
        let spec = keyed(&w, keys).with(first).with(json!({"otherSources": [other]}));
        w.run(&["render", "--show-secrets", "--config", &w.config(w.document("app", spec))])
    };
    let at = |repo: &espalier_lab::Repo, path| json!({"source": {"repo": repo.url(), "path": path}});
    let lent = json!({"name": "env", "filesOnly": true, "source": {"repo": second.url()}});
    let token = ("sops.vault-token", TOKEN);
    beside(at(&second, "sealed"), &[], &[token]).failed().says("sops.vault-address");
    beside(at(&second, "built"), &[], &[token]).failed().says("sops.vault-address");
    beside(lent, &["$env/sealed/c.yaml"], &[token]).failed().says("sops.vault-address");
    assert!(front.requests().iter().all(|request| !request.path.contains("/decrypt/")));
    beside(at(&second, "sealed"), &[], &[token, ("sops.vault-address", &front.url)]).ok().says("word");
    beside(at(&w.repo, "sealed"), &[], &[token]).ok().says("word");
}

#[test]
fn a_daemon_asks_vault_only_about_files_that_have_changed() {
    let w = world();
    let vault = Vault::start(&w);
    let front = Server::http(vault.forwarding());
    let seal = |name: &str, word: &str| seal_for(&w, &front.url, &format!("{name}.yaml"), config_map(name, word));
    let asked = || front.requests().iter().filter(|request| request.path.contains("/decrypt/")).count();
    seal("a", "first");
    seal("b", "first");
    w.commit("kustomization.yaml", "resources: [a.yaml, b.yaml]\n");
    let agent = w.daemon(&["--config", &w.config(w.document("app", keyed(&w, &[("sops.vault-token", TOKEN)])))]);
    agent.settle("app", "succeeded");
    assert_eq!(asked(), 2);
    seal("b", "second");
    w.repo.commit();
    until("the commit", || w.value("b") == "second");
    assert_eq!(asked(), 3);
}
