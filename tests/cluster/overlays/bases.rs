//! Remote bases that need a login, and mirrors of remote bases and files.

use super::*;
use crate::git::{keys, ssh_key};
use crate::git_ssh::Host;

/// A repository at `folder` of the home folder, whose kustomization in `lib` gives the ConfigMap `base`.
fn base_at(w: &World, folder: &str) -> Repo {
    let base = Repo::init(&w.home.join(folder));
    base.write("lib/kustomization.yaml", "resources: [a.yaml]").write("lib/a.yaml", config_map("base", "1")).commit();
    base
}

fn using(w: &World, address: &str, source: Value) -> Invocation {
    w.repo.write("kustomization.yaml", json!({"resources": [address]}));
    rendering(w, json!({"source": source}))
}

/// Serves the home folder's repositories to the user `deploy`.
fn forge(w: &World) -> Server {
    let root = w.home.clone();
    Server::http(move |request| match request.header("authorization") {
        Some(sent) if sent == format!("Basic {}", base64("deploy:marker/word")) => git_backend(&root, request),
        _ => Reply::new(401, ""),
    })
}

#[test]
fn the_syncs_login_opens_bases_on_its_own_host_and_reaches_no_other() {
    let w = world();
    base_at(&w, "team/base");
    let (own, other) = (forge(&w), forge(&w));
    let repo = format!("{}/repo", own.url);
    let check = |source: Value| {
        let run = using(&w, &format!("git::{}/team/base//lib?ref=main", own.url), source.clone()).run();
        assert_eq!(names(run.never_says("marker")), ["base"]);
        let refused = using(&w, &format!("{}/team/base/lib", other.url), source).run().failed();
        refused.says("kustomization.yaml names a base").says("gets credentials").never_says("marker");
    };
    check(
        json!({"repo": repo, "credentials": keys(&w, "login", &[("username", "deploy"), ("password", "marker/word")])}),
    );
    check(json!({"repo": repo.replace("://", "://deploy:marker%2Fword@")}));
    let logins = [&own, &other].map(|forge| forge.url.replace("://", "://deploy:marker%2Fword@") + "\n");
    w.write(".git-credentials", logins.concat());
    w.write(".gitconfig", "[credential]\nhelper = store\n");
    check(json!({"repo": repo}));
    assert!(!other.requests().is_empty() && other.requests().iter().all(|it| it.header("authorization").is_none()));

    w.repo.git(&["remote", "add", "origin", &repo]);
    w.commit("kustomization.yaml", json!({"resources": [format!("{}/team/base//lib", own.url)]}));
    w.run(&["render", "--dir", "repo"]).ok().says("name: base");
}

#[test]
fn an_ssh_base_is_read_with_the_syncs_key_on_its_own_host_alone() {
    let w = world();
    let base = base_at(&w, "base");
    let key = ssh_key(&w, "key", &[]);
    let host = Host::start(&w, &[&key]);
    let address = host.url.replace(w.repo.path.to_str().unwrap(), base.path.to_str().unwrap()) + "//lib?ref=main";
    let known = host.known(0) + &host.known(0).replace("127.0.0.1", "localhost");
    let credentials = keys(&w, "login", &[("identity", &key.private), ("known_hosts", &known)]);
    let source = json!({"repo": host.url, "credentials": credentials});
    assert_eq!(names(using(&w, &address, source.clone()).run()), ["base"]);
    w.write(".ssh/id_ed25519", &key.private);
    w.write(".ssh/known_hosts", &known);
    using(&w, &address.replace("127.0.0.1", "localhost"), source).run().failed().says("gets credentials");
}

#[test]
fn a_mirror_serves_a_file_from_a_folder_or_another_server() {
    let w = world();
    let origin = Server::http(|_| Reply::new(500, ""));
    let mirror = Server::http(|request| Reply::new(200, config_map("served", &request.path).to_string()));
    w.write("copies/v1/a b.yaml", config_map("copied", "1"));
    w.write("outside.yaml", config_map("marker", "1"));
    let from = |path: &str, to: &str| {
        using(&w, &format!("{}/{path}", origin.url), json!({}))
            .args(["--mirror", &format!("{}/={to}/", origin.url)])
            .run()
    };
    let copies = w.home.join("copies").display().to_string();
    assert_eq!(names(from("v1/a%20b.yaml?raw=1", &copies)), ["copied"]);
    assert_eq!(
        items(from("v1/a.yaml", &format!("{}/web", mirror.url.replace("://", "://me:word@"))))[0]["data"]["value"],
        "/web/v1/a.yaml"
    );
    assert_eq!(mirror.requests()[0].header("authorization"), Some(&*format!("Basic {}", base64("me:word"))));
    from("v1/absent.yaml", &copies).failed().says("cannot fetch");
    from("v1/x/%2e%2e/../../outside.yaml", &copies).failed().never_says("marker");
    assert!(origin.requests().is_empty());
}

#[test]
fn a_mirror_matches_a_base_as_kustomize_spells_it() {
    let w = world();
    base_at(&w, "copies/base.git");
    let origin = Server::http(|_| Reply::new(500, ""));
    let prefix = format!("git::{}/team/", origin.url);
    let mirror = format!("{prefix}={}/copies/", w.home.display());
    let run = using(&w, &format!("{prefix}base.git/lib?ref=main"), json!({})).args(["--mirror", &mirror]).run();
    assert_eq!(names(run), ["base"]);
    assert!(origin.requests().is_empty());
}
