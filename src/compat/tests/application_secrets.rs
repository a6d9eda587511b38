//! Argo CD's repository and cluster Secrets.

use super::applications::run_among;
use super::*;
use crate::api::sync::NameRef;
use crate::compat::as_keys;
use crate::model::SecretData;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::json;

fn secret(name: &str, kind: &str, keys: &str) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or(("argocd", name));
    let metadata = json!({"name": name, "namespace": namespace, "labels": {"argocd.argoproj.io/secret-type": kind}});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": yaml(&format!("{{{keys}}}"))})
}

/// The Secret that the Application in `namespace` refers to, or why it is refused.
fn chosen(namespace: &str, spec: &str, secrets: &[Value]) -> String {
    let mut application = yaml(&argo(spec));
    application["metadata"]["namespace"] = namespace.into();
    let (spec, notes) = run_among(&[&[application], secrets].concat());
    let login = spec.source.credentials.or_else(|| spec.helm?.chart?.credentials);
    let name = login.and_then(|keys| keys.secret_ref).or_else(|| spec.cluster?.secret_ref);
    let shown = |NameRef { name, namespace }| namespace.map_or(name.clone(), |it| format!("{it}/{name}"));
    notes.first().map(|note| note.message.clone()).or(name.map(shown)).unwrap_or_default()
}

#[test]
fn an_ssh_address_may_have_a_slash_for_its_colon() {
    let spec = |sources: String| run_among(&[yaml(&argo(&format!("{sources}, {HERE}")))]).0;
    let read = |url: &str| spec(format!("source: {{repoURL: '{url}', path: a}}")).source.repo.unwrap();
    assert_eq!(read("git@git.example/o/r"), "git@git.example:o/r");
    for url in ["git@git.example:o/r", "ssh://git@git.example/o/r", "https://al@git.example/r", "./a@b/c", "/a@b/c"] {
        assert_eq!(read(url), url);
    }
    let several = spec("sources: [{repoURL: git@git.example/a, path: a}, {repoURL: git@git.example/b, ref: b}]".into());
    assert_eq!(several.other_sources[0].source.repo.as_deref(), Some("git@git.example:b"));
}

#[test]
fn a_source_gets_the_secret_that_argo_cd_would_log_in_with() {
    let mut encoded = secret("ssh", "repository", "sshPrivateKey: key");
    encoded["data"] = json!({"url": BASE64_STANDARD.encode("ssh://git@git.example/team/a\n")});
    let secrets = [
        secret("any", "repository", "url: https://git.example/team/a, password: x"),
        secret("ours", "repository", "url: https://git.example/team/b, password: x, project: default"),
        secret("all-projects", "repository", "url: https://git.example/team/b, password: x"),
        secret("theirs", "repository", "url: https://git.example/team/c, password: x, project: other"),
        secret("no-login", "repository", "url: https://git.example/team/d"),
        secret("host", "repo-creds", "url: https://git.example, password: x"),
        secret("team", "repo-creds", "url: https://git.example/team, password: x"),
        secret("tenant/stranger", "repo-creds", "url: https://git.example/team/e, password: x"),
        secret("cloud", "repository", "url: https://cloud.example/a, gcpServiceAccountKey: x"),
        secret("registry", "repository", "url: registry.example/charts, enableOCI: 'true', type: helm, password: x"),
        encoded,
    ];
    let of = |namespace, source: &str| chosen(namespace, &format!("source: {{repoURL: {source}}}, {HERE}"), &secrets);
    for (source, expected) in [
        ("https://Git.example/team/A.git", "any"),
        ("'git@git.example:team/a.git'", "ssh"),
        ("git@git.example/team/a", "ssh"),
        ("https://git.example/team/b", "ours"),
        ("https://git.example/team/c", "team"),
        ("https://git.example/team/d", "team"),
        ("https://git.example/team/e", "team"),
        ("https://git.example/other", "host"),
        ("https://git.example.other.example/a", ""),
        ("registry.example/charts, chart: web, targetRevision: 1.0.0", "registry"),
    ] {
        assert_eq!(of("argocd", source), expected, "{source}");
    }
    assert_eq!(of("team", "https://git.example/team/a"), "argocd/any");
    assert!(of("argocd", "https://cloud.example/a").contains("gcpServiceAccountKey"));
}

#[test]
fn a_destination_is_found_by_name_or_server_or_else_refused() {
    let secrets = [
        secret("edge", "cluster", "name: eu, server: https://eu.example/"),
        secret("local", "cluster", "name: home, server: https://kubernetes.default.svc"),
        secret("aws", "cluster", r#"name: aws, server: https://aws.example, config: '{"awsAuthConfig": {}}'"#),
        secret("exec", "cluster", r#"name: exec, server: https://exec.example, config: '{"execProviderConfig": {}}'"#),
        secret("some", "cluster", "name: some, server: https://some.example, namespaces: 'a,b'"),
        secret("one", "cluster", "name: twin, server: https://one.example"),
        secret("two", "cluster", "name: twin, server: https://two.example"),
        secret("tenant/stranger", "cluster", "name: in-cluster, server: https://other.example"),
    ];
    let of = |destination: &str| chosen("argocd", &format!("{SOURCE}, destination: {{{destination}}}"), &secrets);
    assert_eq!(
        ["name: eu", "server: https://eu.example", "name: home", "name: in-cluster"].map(of),
        ["edge", "edge", "", ""]
    );
    for (name, words) in [
        ("aws", "awsAuthConfig"),
        ("exec", "execProviderConfig"),
        ("some", "`namespaces`"),
        ("twin", "rename one"),
        ("us", "no cluster Secret"),
    ] {
        assert!(of(&format!("name: {name}")).contains(words), "{name}");
    }
}

fn keys(pairs: &[(&str, &str)]) -> SecretData {
    as_keys(pairs.iter().map(|(key, value)| (key.to_string(), value.as_bytes().to_vec())).collect())
}

#[test]
fn a_repositorys_keys_get_the_names_that_a_sync_reads() {
    let keys = keys(&[("sshPrivateKey", "a"), ("tlsClientCertData", "b"), ("tlsClientCertKey", "c"), ("username", "")]);
    assert_eq!(["identity", "tls.crt", "tls.key"].map(|name| keys.line(name).unwrap()), ["a", "b", "c"]);
    assert_eq!([keys.get("username"), keys.get("kubeconfig")], [None; 2]);
}

#[test]
fn a_clusters_secret_becomes_a_kubeconfig_unless_it_needs_a_plugin() {
    let kubeconfig =
        |config: Value| keys(&[("server", "https://a.example/"), ("config", &config.to_string())]).line("kubeconfig");
    let tls = json!({"caData": "Y2E=", "certData": "Y2VydA==", "keyData": "a2V5", "serverName": "b"});
    let made = yaml(&kubeconfig(json!({"bearerToken": "t", "username": "", "tlsClientConfig": tls})).unwrap());
    let cluster = "{server: https://a.example, certificate-authority-data: Y2E=, tls-server-name: b}";
    assert_eq!(made["clusters"][0]["cluster"], yaml(cluster));
    assert_eq!(made["users"][0]["user"], yaml("{token: t, client-certificate-data: Y2VydA==, client-key-data: a2V5}"));
    assert!(serde_json::from_value::<kube::config::Kubeconfig>(made).is_ok());
    assert_eq!(kubeconfig(json!({"execProviderConfig": {"command": "a"}})), None);
}
