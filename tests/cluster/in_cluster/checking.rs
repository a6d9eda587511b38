//! `check` and `install-renderers`.

use super::*;
use crate::git::keys;
use std::os::unix::fs::symlink;

/// Each line of the run as `RESULT SUBJECT: MESSAGE`.
fn lines(run: &Run) -> Vec<String> {
    let line = |it: &Value| ["result", "subject", "message"].map(|field| it[field].as_str().unwrap().to_owned());
    let all = run.json()["checks"].as_array().unwrap().iter().map(line).collect::<Vec<_>>();
    all.into_iter().map(|[result, subject, message]| format!("{result} {subject}: {message}")).collect()
}

#[track_caller]
fn finds(run: &Run, start: &str, words: &str) {
    assert!(lines(run).iter().any(|line| line.starts_with(start) && line.contains(words)), "{:#?}", lines(run));
}

#[test]
fn check_names_what_is_wrong_with_rights_keys_and_sources_and_writes_nothing() {
    let w = crate::world();
    w.repo.write("good/a.yaml", config_map("a", "1")).write("bad/a.yaml", "kind: [").commit();
    let check = |flags: &[&str]| w.espalier(&["check", "-o", "json", "-n", &w.ns, "--repo", &w.repo.url()]).args(flags);
    let folder = keys(&w, "age", &[("a.agekey", "AGE-SECRET-KEY-marker")])["dir"].take();
    let mark = w.mark();
    let good = check(&["--path", "good", "--decryption-dir", folder.as_str().unwrap()]).run().ok().never_says("marker");
    finds(&good, "ok cluster", "Kubernetes v1.");
    finds(&good, "ok helm", "v4.");
    finds(&good, "ok sops", "3.");
    finds(&good, "ok keys", "a.agekey");
    finds(&good, "ok Sync", "1 to create");
    finds(&check(&["--path", "bad"]).run().failed(), "failed Sync", "bad/a.yaml");
    finds(&check(&["--ref", "absent"]).run().failed(), "failed Sync", "absent");
    finds(&check(&["--path", "good", "--decryption-secret", "sops"]).run().failed(), "failed keys", "no Secret");
    let misnamed = keys(&w, "misnamed", &[("keys.txt", "AGE-SECRET-KEY-marker")])["dir"].take();
    let run = check(&["--path", "good", "--decryption-dir", misnamed.as_str().unwrap()]).run().failed();
    finds(&run, "failed keys", "*.agekey");
    let powerless = check(&["--path", "good"]).env("KUBECONFIG", w.tenant_kubeconfig()).run().failed();
    finds(&powerless, "failed rights", "may not get secrets");
    assert!(w.writes(mark).is_empty());
    w.sync(&["--path", "good"]).ok();
    finds(&check(&["--path", "good"]).run().ok(), "warning Sync", "--name");
    finds(&check(&["--path", "good", "--name", "app"]).run().ok(), "ok Sync", "no changes");
    finds(&check(&["--path", "good", "--name", "other"]).run().failed(), "failed Sync", "another owner has 1 object");

    let alone = check(&["--path", "good"]).env("KUBECONFIG", w.home.join("absent")).run().failed();
    finds(&alone, "failed cluster", "kubeconfig");
    finds(&alone, "ok Sync", "renders");
}

#[test]
fn check_refuses_an_old_cluster_and_so_does_bootstrap() {
    let w = crate::world();
    let old = Server::http(|_| Reply::of_json(200, &json!({"gitVersion": "v1.29.4-eks-1"})));
    w.set_env("KUBECONFIG", w.plane.kubeconfig_for(&old.url, "token"));
    finds(&w.run(&["check", "-o", "json"]).failed(), "failed cluster", "1.30 or later");
    w.run(&["bootstrap", "--repo", "https://git.example/shop.git"]).failed().says("1.30 or later");
}

#[test]
fn check_tells_why_an_installed_agent_does_not_work() {
    let w = crate::private_world();
    let flags = ["bootstrap", "--repo", "https://git.example/shop.git", "--export"];
    w.kubectl_with(&["apply", "--server-side", "-f", "-"], w.run(&["install"]).ok().out);
    let w = with_crds(w);
    w.kubectl_with(&["apply", "--server-side", "-f", "-"], w.run(&flags).ok().out);
    let template = w.get_in("espalier", "deployments", "espalier")["spec"]["template"].take();
    w.create("pods", manifest("v1", "Pod", "agent").within("espalier").with(template));
    let waiting = json!({"name": "espalier", "state": {"waiting": {"reason": "ImagePullBackOff"}}});
    let status = json!({"status": {"containerStatuses": [waiting]}});
    w.api.patch(&format!("{}/status", resource_path("pods", "espalier", "agent")), "node", &status);
    w.edit("clusterroles", "espalier", json!({"rules": []}));
    w.delete("clusterrolebindings", "espalier-deployer");
    w.delete("customresourcedefinitions", "syncsets.espalier.dev");
    w.await_gone("customresourcedefinitions", "syncsets.espalier.dev");
    let run = w.run(&["check", "-o", "json"]).failed();
    finds(&run, "failed agent:", "ImagePullBackOff");
    finds(&run, "warning agent's rights", "may not list *");
    finds(&run, "failed definitions", "syncsets");
    finds(&run, "warning Sync/espalier/root", "no agent");
    w.espalier(&flags[..3])
        .args(["--timeout", "1s"])
        .run()
        .failed()
        .says("ImagePullBackOff")
        .says("unchanged  NetworkPolicy");
}

#[test]
fn a_missing_renderer_is_named_with_its_command_and_found_in_espaliers_own_folder() {
    let w = crate::world();
    w.repo.write("kustomization.yaml", "resources: [a.yaml]").write("a.yaml", config_map("a", "built")).commit();
    let bare = |words: &[&str]| w.espalier(words).env("PATH", &w.home).env("XDG_DATA_HOME", w.home.join("data")).run();
    let render = ["render", "--repo", &w.repo.url()];
    bare(&render).failed().says("`espalier install-renderers kustomize`");
    finds(&bare(&["check", "-o", "json", "--repo", render[2]]).failed(), "warning kustomize", "install-renderers");

    let stranger = Server::http(|_| Reply::new(200, "#!/bin/sh"));
    let mirror = format!("https://={}/", stranger.url);
    bare(&["install-renderers", "--mirror", &mirror]).failed().says("not the pinned");
    let asked: Vec<_> = stranger.requests().into_iter().map(|request| request.path).collect();
    assert!(asked.len() == 3 && asked[1].starts_with("/get.helm.sh/helm-v4."), "{asked:?}");
    let folder = w.home.join("data/espalier/bin");
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);

    symlink(tools::path("kustomize"), folder.join("kustomize")).unwrap();
    bare(&render).ok().says("built");
    bare(&["install-renderers", "kustomize", "--mirror", &mirror]).ok().says("kept");
}
