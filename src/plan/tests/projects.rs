//! A project's limits, as they meet manifests.

use super::*;
use crate::model::project::{Destination, Limits, Resources};

fn refusal(object: Value, cluster_kind: &str) -> String {
    let limits = Limits {
        project: "AppProject/argocd/team".into(),
        server: "here".into(),
        destinations: vec![Destination { server: "*".into(), namespace: "team".into(), ..Destination::default() }],
        cluster_allowed: vec![Resources { group: "*".into(), kind: cluster_kind.into(), name: String::new() }],
        ..Limits::default()
    };
    let policy = Policy { limits: Some(limits.into()), expands: true, ..policy() };
    try_prepare(&[object], &policy).err().into_iter().flatten().map(|problem| problem.message).collect()
}

#[test]
fn with_no_cluster_a_custom_kind_passes_if_either_scope_would() {
    let issuer = object("cert-manager.io/v1", "ClusterIssuer", "a");
    assert_eq!(refusal(issuer.clone(), "ClusterIssuer"), "");
    assert!(refusal(issuer, "Namespace").contains("not among the destinations of AppProject/argocd/team"));
    for namespaced in [config_map("a"), object("argoproj.io/v1alpha1", "Application", "a")] {
        assert!(refusal(namespaced, "*").contains("not among the destinations"));
    }
}

#[test]
fn what_is_never_applied_is_not_refused() {
    assert_eq!(refusal(annotated(config_map("a"), "argocd.argoproj.io/hook", "Skip"), "*"), "");
}
