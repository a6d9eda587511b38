//! No document gives a child more than its parent's project or account allows.

use super::rights::team;
use super::*;
use crate::world;

fn project(name: &str, namespace: &str, spec: Value) -> Value {
    let spec = json!({"spec": json!({"sourceRepos": ["*"]}).with(spec)});
    manifest("argoproj.io/v1alpha1", "AppProject", name).within(namespace).with(spec)
}

fn only(namespace: &str) -> Value {
    json!({"destinations": [{"server": "*", "namespace": namespace}]})
}

#[test]
fn an_application_cannot_declare_its_way_out_of_its_project() {
    let w = world();
    let team = team(&w);
    let parent = application(&w, "team", json!({"project": "team", "destination": {"namespace": team}}));
    let admitting = project("admitting", &w.ns, only(&w.ns).with(json!({"sourceNamespaces": [team]})));
    w.repo.write("cluster/all.yaml", [project("team", &w.ns, only(&team)), admitting, parent]);
    let under = |name, project| application(&w, name, json!({"project": project}));
    let documents = [
        plain(&w, "flux"),
        w.document("native", json!({"source": {"path": "native"}})),
        under("unbound", "default"),
        project("own", &team, only("*")),
        under("own", "own"),
        under("admitted", "admitting"),
    ];
    w.repo.write("team/all.yaml", documents.map(|it| it.within(&team)));
    let names = ["flux", "native", "unbound", "own", "admitted"];
    w.repo.write_all(names.map(|it| (format!("{it}/a.yaml"), config_map(it, "1").within(&w.ns))));
    let run = expand(&w, &[]).failed();
    assert_eq!(names.map(|it| has_map(&w, it)), [false, false, false, false, true]);
    let reasons = ["would escape the limits", "would escape the limits", "its parent is limited", "is not declared"];
    for (name, words) in names.into_iter().zip(reasons) {
        assert!(entry(&run, name)["errors"].to_string().contains(words), "{name}: {run:?}");
    }
}

#[test]
fn an_open_project_or_its_own_namespace_limits_no_child() {
    let w = world();
    let open = only("*").with(json!({"clusterResourceWhitelist": [{"group": "*", "kind": "*"}]}));
    let under = |name| application(&w, name, json!({"project": name}));
    let projects = [project("open", &w.ns, open), project("apps", &w.ns, only(&w.ns))];
    w.repo.write("cluster/projects.yaml", projects).write("cluster/all.yaml", [under("open"), under("apps")]);
    w.repo.write("open/a.yaml", plain(&w, "flux")).write("apps/a.yaml", application(&w, "argo", json!({})));
    w.repo.write("flux/a.yaml", config_map("flux", "1")).write("argo/a.yaml", config_map("argo", "1"));
    expand(&w, &[]).ok();
    assert!(has_map(&w, "flux") && has_map(&w, "argo"));
}

#[test]
fn a_document_in_a_foreign_namespace_leaves_the_sync_of_its_name_alone() {
    let w = world();
    let team = team(&w);
    w.commit("victim/a.yaml", config_map("victim", "1"));
    w.sync_as("victim", &["--path", "victim"]).ok();
    let state = || command(&w, &["status", "victim", "-o", "json"]).ok().json();
    let before = state();
    let confined = kustomization(&w, "team", json!({"serviceAccountName": "deployer"})).within(&team);
    w.repo.write("cluster/all.yaml", [confined, plain(&w, "web")]).write("web/a.yaml", config_map("web", "1"));
    w.repo.write("team/a.yaml", config_map("a", "1"));
    w.repo.write("team/foreign.yaml", [w.document("victim", json!({})), plain(&w, "web")]);
    expand(&w, &[]).failed().says(&format!("refused.sync.{}.victim", w.ns)).never_says("declared twice");
    assert_eq!(w.value("web"), "1");
    w.repo.remove("team/foreign.yaml");
    expand(&w, &[]).ok();
    assert!(has_map(&w, "victim") && has_map(&w, "web"));
    assert_eq!(state(), before);
}

#[test]
fn no_child_can_name_a_context() {
    let w = world();
    let child = w.document("far", json!({"source": {"path": "far"}, "cluster": {"context": "any"}}));
    w.repo.write("cluster/a.yaml", child).write("far/a.yaml", config_map("a", "1"));
    expand(&w, &[]).failed().says("spec.cluster.context would use the agent's own kubeconfig");
}

#[test]
fn an_account_with_every_right_confines_nothing_in_its_own_namespace_either() {
    let w = world();
    let team = team(&w);
    let account = format!("--serviceaccount={team}:admin");
    w.kubectl(&["create", "clusterrolebinding", &team, "--clusterrole=cluster-admin", &account]);
    let parent = kustomization(&w, "infra", json!({"serviceAccountName": "admin"})).within(&team);
    w.repo.write("cluster/a.yaml", parent).write("infra/a.yaml", plain(&w, "apps").within(&team));
    w.repo.write("apps/a.yaml", plain(&w, "web")).write("web/a.yaml", config_map("web", "1"));
    expand(&w, &[]).ok();
    assert_eq!(w.value("web"), "1");
}

#[test]
fn a_confined_parent_can_neither_take_nor_ignore_the_name_of_anothers_child() {
    let w = world();
    let team = team(&w);
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]);
    w.grant(&format!("system:serviceaccount:{}:small", w.ns), &w.ns, rules);
    let victim = plain(&w, "web").within(&team);
    w.repo.write("cluster/a.yaml", kustomization(&w, "small", json!({"serviceAccountName": "small"})));
    w.repo.write("cluster/web.yaml", victim.clone()).write("web/a.yaml", config_map("web", "1").within(&w.ns));
    w.repo.write("small/a.yaml", config_map("small", "1"));
    w.repo.write("small/b.yaml", w.document(&format!("kustomization.{team}.web"), json!({})));
    expand(&w, &[]).failed().says("its name is that of a child").never_says("declared twice");
    assert!(has_map(&w, "web"));
    w.repo.write("small/b.yaml", annotated(victim, "espalier.dev/mode", "ignore")).remove("cluster/web.yaml");
    expand(&w, &[]).ok();
    assert!(!has_map(&w, "web"));
}
