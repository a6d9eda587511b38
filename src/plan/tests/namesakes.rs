//! Which marks name the document that a Sync stands for.

use super::*;
use crate::model::ObjectId;
use crate::plan::deployers::is_only_of_namesake;

#[test]
fn a_child_is_the_namesake_of_its_own_document_and_of_no_other() {
    let flux = |tool: &str| {
        let key = |part| format!("{tool}.toolkit.fluxcd.io/{part}");
        json!({"labels": {key("namespace"): "team", key("name"): "web.v2"}})
    };
    let argo = |name| json!({"annotations": {"argocd.argoproj.io/tracking-id": format!("{name}:/ConfigMap:shop/a")}});
    let both = json!({"labels": flux("helm")["labels"], "annotations": argo("web.v2")["annotations"]});
    let names = ["helmrelease", "kustomization", "application"]
        .map(|kind| ["team", "other"].map(|it| format!("{kind}.{it}.web.v2")));
    for (metadata, namesakes) in [
        (flux("helm"), &["helmrelease.team.web.v2"][..]),
        (flux("kustomize"), &["kustomization.team.web.v2"]),
        (argo("team_web.v2"), &["application.team.web.v2"]),
        (argo("web.v2"), &["application.team.web.v2", "application.other.web.v2"]),
        (both, &[]),
    ] {
        let live = body::metadata(&json!({"metadata": metadata})).unwrap();
        let id = ObjectId::new("", "ConfigMap", "shop", "a");
        let fits = |name: &&String| is_only_of_namesake(&id, &live, &Policy::new(Owner::sync("espalier", name)));
        assert_eq!(names.iter().flatten().filter(fits).collect::<Vec<_>>(), namesakes, "{metadata}");
    }
}
