//! The settings of a Sync, apart from its chart's, that Flux's documents need.

use crate::world;
use espalier_lab::*;

#[test]
fn a_webhook_is_at_its_secrets_address_or_else_at_its_own() {
    let (w, chat) = (world(), Server::http(|_| Reply::new(200, "")));
    w.create("secrets", secret("chat", json!({"address": format!("{}/secret", chat.url)})));
    w.commit("a.yaml", deployment("web", -1, "app:1"));
    let plain = json!({"webhook": {"url": format!("{}/plain", chat.url)}});
    let secret = plain.clone().with(json!({"webhook": {"urlFrom": {"secretRef": {"name": "chat"}}}}));
    w.sync_with(json!({"notify": [plain, secret]})).failed();
    let mut paths: Vec<_> = chat.requests().iter().map(|request| request.path.clone()).collect();
    paths.sort();
    assert_eq!(paths, ["/plain", "/secret"]);
}

#[test]
fn a_kubeconfig_is_read_under_the_key_that_is_named() {
    let w = world();
    let kubeconfig = w.kubectl(&["config", "view", "--raw", "--flatten"]);
    w.create("secrets", secret("edge", json!({"admin.conf": kubeconfig})));
    w.commit("a.yaml", config_map("a", "1"));
    let through = |key: &str| w.sync_with(json!({"cluster": {"secretRef": {"name": "edge"}, "key": key}}));
    through("other").failed().says("has no key other");
    through("admin.conf").ok();
    assert_eq!(w.value("a"), "1");
}

#[test]
fn a_path_that_names_the_chart_file_is_a_chart_even_beside_a_kustomization() {
    let w = world();
    w.repo.write("web/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n").write("prod.yaml", "value: prod\n");
    w.repo.write("web/kustomization.yaml", "resources: []\n");
    w.commit("web/templates/a.yaml", config_map("a", "{{ .Values.value }}"));
    w.sync_with(json!({"source": {"path": "web/Chart.yaml"}, "helm": {"valuesFiles": ["../prod.yaml"]}})).ok();
    assert_eq!(w.value("a"), "prod");
}
