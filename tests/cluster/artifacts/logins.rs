//! Logging in to a registry.

use super::*;
use std::os::unix::fs::PermissionsExt as _;

fn docker_config(host: &str, password: &str) -> String {
    json!({"auths": {format!("https://{host}/v1/"): {"auth": base64(format!("deploy:{password}"))}}}).to_string()
}

#[test]
fn a_private_registry_takes_a_password_or_a_docker_secret_under_its_own_ca() {
    let w = world();
    let certificates = Certificates::generate();
    let digest = Registry::start(&w).push(&w, "latest", Some("1"));
    let registry = Registry::guarded(&w, &certificates);
    let sync = |keys: Value| {
        let name = format!("login-{}", w.names("secrets").len());
        w.create("secrets", secret(&name, keys));
        w.sync_with(of_artifact(&registry.host, json!({"ref": digest, "credentials": {"secretRef": {"name": name}}})))
    };
    let trusting = |keys: Value| sync(keys.with(json!({"ca.crt": certificates.authority})));
    sync(json!({"username": "deploy", "password": "marker-right"})).failed().says("certificate");
    trusting(json!({"username": "deploy", "password": "marker-right\n"})).ok();
    trusting(json!({".dockerconfigjson": docker_config(&registry.host, "marker-right")})).ok();
    // The artifact is in the cache by now, but only for those logins.
    trusting(json!({})).failed().says("401");
    trusting(json!({"username": "deploy", "password": "marker-wrong"})).failed().says("401").never_says("marker");
    trusting(json!({".dockerconfigjson": docker_config("other.example", "marker-right")}))
        .failed()
        .says("no login for this host");
    trusting(json!({".dockerconfigjson": "{\"auths\": \"marker\"}"})).failed().says("invalid").never_says("marker");
}

#[test]
fn tokens_come_by_dockers_config_and_by_a_helper_only_when_allowed() {
    let w = world();
    let registry = Registry::start(&w);
    registry.push(&w, "latest", Some("1"));
    let (front, blobs) = (registry.front(), registry.front());
    let (realm, elsewhere) = (format!("{}/token", front.server.url), blobs.server.url.clone());
    front.meddle(move |request, reply| {
        let has_login = request.header("authorization") == Some(&format!("Basic {}", base64("deploy:marker-right")))
            || String::from_utf8_lossy(&request.body).contains("refresh_token=marker-refresh");
        match &*request.path {
            path if path.starts_with("/token") && has_login => Reply::of_json(200, &json!({"access_token": "pass"})),
            _ if request.header("authorization") != Some("Bearer pass") => Reply::new(401, "")
                .with_header("WWW-Authenticate", &format!("Bearer scope=\"a:b:pull,push\",realm=\"{realm}\"")),
            path if path.contains("/blobs/") => {
                Reply::new(307, "").with_header("Location", &format!("{elsewhere}{path}"))
            }
            _ => reply,
        }
    });
    let config = w.config([w.document("app", of_artifact(&front.host, json!({})))]);
    let sync =
        |flags: &[&str]| w.espalier(&["sync", "--once", "--config", &config]).args(flags).run().never_says("marker");
    sync(&[]).failed().says("give the Sync credentials");
    w.write(".docker/config.json", docker_config(&front.host, "marker-right"));
    sync(&[]).ok();
    assert!(matches!(&blobs.server.requests()[..], [only] if only.header("authorization").is_none()));

    let answer = json!({"Username": "<token>", "Secret": "marker-refresh"});
    let helper = w.write("bin/docker-credential-lab", format!("#!/bin/sh\ncat > asked\necho '{answer}'\n"));
    std::fs::set_permissions(helper, std::fs::Permissions::from_mode(0o755)).unwrap();
    w.set_env("PATH", format!("{}:{}", w.home.join("bin").display(), tools::search_path().display()));
    w.write(".docker/config.json", json!({"credHelpers": {&front.host: "lab"}}).to_string());
    sync(&[]).failed().says("--cloud-identity");
    assert!(!w.home.join("asked").exists());
    sync(&["--cloud-identity"]).ok();
    assert_eq!(std::fs::read_to_string(w.home.join("asked")).unwrap(), front.host);
}

#[test]
fn a_daemon_renews_a_token_however_its_expiry_is_announced() {
    let w = world();
    let registry = Registry::start(&w);
    let front = registry.front();
    let mut agent = None;
    for status in [401, 400, 403] {
        let (token, realm) = (format!("before-{status}"), format!("{}/token", front.server.url));
        front.meddle(move |request, reply| match request.header("authorization") {
            _ if request.path.starts_with("/token") => Reply::of_json(200, &json!({"token": token})),
            Some(given) if given.ends_with(&token) => reply,
            Some(_) => Reply::new(status, "").with_header("WWW-Authenticate", &format!("Bearer realm=\"{realm}\"")),
            None => Reply::new(401, "").with_header("WWW-Authenticate", &format!("Bearer realm=\"{realm}\"")),
        });
        registry.push(&w, "latest", Some(&status.to_string()));
        agent.get_or_insert_with(|| {
            w.daemon(&["--config", &w.config([w.document("app", of_artifact(&front.host, json!({})))])])
        });
        until("the new artifact", || w.exists("configmaps", "a") && w.value("a") == status.to_string());
    }
    assert_eq!(front.count("/token"), 3);
}
