use super::*;
use crate::world;

/// Makes a namespace whose account `deployer` may do anything there.
pub fn team(w: &World) -> String {
    let team = format!("{}-team", w.ns);
    w.kubectl(&["create", "namespace", &team]);
    w.grant(
        &format!("system:serviceaccount:{team}:deployer"),
        &team,
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]),
    );
    team
}

#[test]
fn no_descendant_sheds_the_confinement_of_an_account() {
    let w = world();
    let team = team(&w);
    w.repo.write("cluster/a.yaml", kustomization(&w, "team", json!({"serviceAccountName": "deployer"})).within(&team));
    let context =
        w.document("context", json!({"source": {"path": "abroad"}, "cluster": {"context": "any"}})).within(&team);
    w.repo.write(
        "team/all.yaml",
        [plain(&w, "own").within(&team), plain(&w, "abroad").within(&team), plain(&w, "outside"), context],
    );
    w.repo.write("own/a.yaml", config_map("own", "1")).write("outside/a.yaml", config_map("outside", "1"));
    w.repo.write("abroad/a.yaml", config_map("abroad", "1").within(&w.ns));
    let run = expand(&w, &[]).failed();
    assert!(w.get_in(&team, "configmaps", "own").is_object() && !has_map(&w, "abroad") && !has_map(&w, "outside"));
    for (name, words) in
        [("abroad", "forbidden"), ("outside", "its documents must be there"), ("context", "named by a Secret")]
    {
        assert!(entry(&run, name)["errors"].to_string().contains(words), "{name}: {run:?}");
    }
}

#[test]
fn an_account_with_every_right_may_have_children_anywhere() {
    let w = world();
    let team = team(&w);
    let binding = manifest("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", &w.ns).with(json!({
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [{"kind": "ServiceAccount", "name": "admin", "namespace": w.ns}],
    }));
    w.repo.write("cluster/all.yaml", [binding, kustomization(&w, "tenants", json!({"serviceAccountName": "admin"}))]);
    w.repo.write("tenants/a.yaml", kustomization(&w, "team", json!({"serviceAccountName": "deployer"})).within(&team));
    w.repo.write("team/a.yaml", config_map("own", "1"));
    expand(&w, &[]).ok();
    assert!(w.get_in(&team, "configmaps", "own").is_object());
}

#[test]
fn what_a_confined_child_declares_elsewhere_is_no_value_for_another() {
    let w = world();
    let team = team(&w);
    w.create("configmaps", config_map("vars", "real"));
    let from = json!({"postBuild": {"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]}});
    let confined = kustomization(&w, "team", json!({"serviceAccountName": "deployer"})).within(&team);
    w.repo
        .write("cluster/all.yaml", [confined, kustomization(&w, "web", from)])
        .write("web/a.yaml", config_map("web", "is ${value}"));
    w.repo.write("team/a.yaml", config_map("vars", "planted").within(&w.ns));
    expand(&w, &[]).failed();
    assert_eq!(w.value("web"), "is real");
}

#[test]
fn a_document_cannot_name_the_agents_files() {
    let w = world();
    let other = Repo::init(&w.home.join("other"));
    other.write("a/a.yaml", config_map("a", "1")).commit();
    let local = application(&w, "a", json!({"source": {"repoURL": other.url()}}));
    let keys = w.document("keys", json!({"source": {"path": "a"}, "decryption": {"credentials": {"dir": "/"}}}));
    w.repo.write("cluster/all.yaml", [local, keys]);
    expand(&w, &[]).failed().says("cannot read a local path").says("keys from a local folder");
    assert!(!has_map(&w, "a"));
}

#[test]
fn a_child_of_another_tree_is_not_taken_over() {
    let w = world();
    w.repo.write("cluster/a.yaml", plain(&w, "apps")).write("apps/a.yaml", config_map("a", "1"));
    w.repo
        .write("second/a.yaml", kustomization(&w, "apps", json!({"path": "others"})))
        .write("others/b.yaml", config_map("b", "1"));
    expand(&w, &[]).ok();
    w.sync_as("second", &["--path", "second", "--expand"]).failed().says("belongs to the tree of");
    assert!(has_map(&w, "a") && !has_map(&w, "b"));
}

#[test]
fn a_child_with_a_kubeconfig_is_run_and_retired_on_that_cluster() {
    let (w, far) = (world(), crate::private_world());
    let kubeconfig = secret("far", json!({"value": std::fs::read_to_string(far.kubeconfig()).unwrap()}));
    let child = kustomization(&w, "edge", json!({"kubeConfig": {"secretRef": {"name": "far"}}}));
    w.repo.write("cluster/edge.yaml", [kubeconfig, child]).write("cluster/a.yaml", config_map("a", "1"));
    w.repo.write("edge/a.yaml", plain(&w, "below")).write("below/a.yaml", config_map("a", "far").within(&far.ns));
    expand(&w, &[]).ok();
    assert_eq!(far.value("a"), "far");
    command(&w, &["status", "home"]).ok().says(".below");
    w.repo.remove("cluster/edge.yaml");
    expand(&w, &[]).ok();
    assert!(!has_map(&far, "a") && !w.exists("secrets", "far") && has_map(&w, "a"));
}

#[test]
fn a_child_that_moves_to_another_cluster_says_what_it_leaves_behind() {
    let (w, far) = (world(), crate::private_world());
    w.create("secrets", secret("far", json!({"value": std::fs::read_to_string(far.kubeconfig()).unwrap()})));
    w.repo.write("cluster/a.yaml", plain(&w, "edge")).write("edge/a.yaml", config_map("a", "1"));
    expand(&w, &[]).ok().never_says("another cluster");
    let moved = json!({"kubeConfig": {"secretRef": {"name": "far"}}, "targetNamespace": far.ns});
    w.repo.write("cluster/a.yaml", kustomization(&w, "edge", moved));
    expand(&w, &[]).ok().says("its objects stay on the one before");
    assert!(has_map(&w, "a") && has_map(&far, "a"));
    command(&w, &["delete", &format!("kustomization.{}.edge", w.ns), "--yes"]).ok();
    expand(&w, &[]).ok().never_says("another cluster");
    assert!(!has_map(&w, "a") && has_map(&far, "a"));
}

#[test]
fn only_a_kubeconfig_that_the_operator_names_may_run_a_program() {
    let w = world();
    let trace = w.home.join("trace");
    let mut kubeconfig: Value = serde_json::from_str(&std::fs::read_to_string(w.kubeconfig()).unwrap()).unwrap();
    let version = "client.authentication.k8s.io/v1";
    let login = json!({"apiVersion": version, "kind": "ExecCredential", "status": kubeconfig["users"][0]["user"]});
    let script = format!("touch '{}'; echo '{login}'", trace.display());
    let plugin = json!({"apiVersion": version, "command": "sh", "args": ["-c", script], "interactiveMode": "Never"});
    kubeconfig["users"][0]["user"] = json!({"exec": plugin});
    let holding = |name| secret(name, json!({"value": kubeconfig.to_string()}));
    let child = |name| kustomization(&w, name, json!({"path": "a", "kubeConfig": {"secretRef": {"name": name}}}));
    w.create("secrets", holding("live"));
    w.repo.write("cluster/all.yaml", [holding("declared"), child("declared"), child("live")]);
    w.repo.write("a/a.yaml", config_map("a", "1"));
    let run = expand(&w, &[]).failed();
    for name in ["declared", "live"] {
        assert!(entry(&run, name)["errors"].to_string().contains("exec plugin"), "{name}: {run:?}");
    }
    w.espalier(&["status", "home", "-n", &w.ns]).run().says("exec plugin");
    assert!(!trace.exists());

    w.commit("own/child.yaml", plain(&w, "a"));
    let own = json!({"source": {"path": "own"}, "expand": true, "cluster": {"secretRef": {"name": "live"}}});
    let config = w.config([w.document("own", own)]);
    w.run(&["sync", "--once", "--config", &config]).ok();
    assert!(trace.exists() && has_map(&w, "a"));
    w.run(&["status", "--config", &config]).ok().never_says("exec plugin");
}

/// Serves the repositories in the home folder to the token `marker` alone.
fn forge_with_token(w: &World) -> Server {
    let root = w.home.clone();
    Server::http(move |request| match request.header("authorization") {
        Some("Bearer marker") => git_backend(&root, request),
        _ => Reply::new(401, ""),
    })
}

#[test]
fn the_environments_token_goes_only_to_the_roots_server() {
    let w = world();
    let forge = forge_with_token(&w);
    let stranger = Server::http(|_| Reply::new(401, ""));
    Repo::init(&w.home.join("other")).write("near/a.yaml", config_map("near", "1")).commit();
    let child =
        |name, server: &Server| application(&w, name, json!({"source": {"repoURL": format!("{}/other", server.url)}}));
    w.repo.set_url(&format!("{}/repo", forge.url));
    w.repo.write("cluster/all.yaml", [child("near", &forge), child("far", &stranger)]);
    w.set_env("ESPALIER_GIT_TOKEN", "marker");
    expand(&w, &[]).failed().says("authentication is required");
    assert!(has_map(&w, "near"));
    let asked = stranger.requests();
    assert!(!asked.is_empty() && asked.iter().all(|request| request.header("authorization").is_none()));
}

#[test]
fn the_server_that_a_sets_own_template_names_is_offered_the_token() {
    let w = world();
    let forge = forge_with_token(&w);
    Repo::init(&w.home.join("other")).write("a.yaml", config_map("a", "1")).commit();
    w.commit("README.md", "");
    let template =
        json!({"metadata": {"name": "${name}"}, "spec": {"source": {"repo": format!("{}/${{name}}", forge.url)}}});
    let spec =
        json!({"source": {"repo": w.repo.url()}, "forEach": [{"list": [{"name": "other"}]}], "template": template});
    let set = manifest("espalier.dev/v1alpha1", "SyncSet", "set").within(&w.ns).with(json!({"spec": spec}));
    w.set_env("ESPALIER_GIT_TOKEN", "marker");
    w.run(&["sync", "--once", "--config", &w.config([set])]).ok();
    assert!(has_map(&w, "a"));
}
