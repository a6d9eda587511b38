//! A secret value that a variable has put into a child's address.

use super::*;
use crate::world;

const TOKEN: &str = "hunter2MarkerToken";

#[test]
fn a_secret_in_a_repositorys_address_is_never_shown() {
    let w = world();
    for (name, content) in CHART {
        w.write(name, content);
    }
    w.tool("helm", &["package", "chart", "-d", "www"]).run().ok();
    w.tool("helm", &["repo", "index", "www"]).run().ok();
    let folder = w.home.join("www");
    let server = Server::http(move |request| {
        let file = request.path.strip_prefix(&format!("/{TOKEN}/")).and_then(|it| std::fs::read(folder.join(it)).ok());
        file.map_or(Reply::new(404, ""), |it| Reply::new(200, it))
    });
    w.create("secrets", secret("vars", json!({"TOKEN": TOKEN})));
    let from = json!({"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}});
    let source = |kind: &str, path: &str| {
        let spec = json!({"interval": "10m", "url": format!("{}/${{TOKEN}}/{path}", server.url)});
        manifest("source.toolkit.fluxcd.io/v1", kind, "private").within(&w.ns).with(json!({"spec": spec}))
    };
    let chart =
        json!({"chart": "small", "version": "1.0.0", "sourceRef": {"kind": "HelmRepository", "name": "private"}});
    w.repo.write("cluster/a.yaml", kustomization(&w, "apps", from));
    w.repo.write("apps/db.yaml", release(&w, "db", json!({"chart": {"spec": chart}})));
    w.repo.write("apps/source.yaml", source("HelmRepository", "")).commit();

    w.diff(&["--path", "cluster", "--expand"]).says("/***/small").never_says(TOKEN);
    expand(&w, &[]).ok().says("/***/small").never_says(TOKEN);
    command(&w, &["status", "db"]).ok().says("/***/small").never_says(TOKEN);
    for words in [&["status", "db", "-o", "json"][..], &["history", "db", "-o", "json"], &["why", "configmap/db-note"]]
    {
        command(&w, words).ok().never_says(TOKEN);
    }

    let of_git = kustomization(&w, "web", json!({"sourceRef": {"name": "private"}}));
    w.repo.write("apps/source.yaml", [source("HelmRepository", "gone"), source("GitRepository", "gone.git"), of_git]);
    expand(&w, &[]).failed().says("/***/gone").never_says(TOKEN);
    for name in ["db", "web"] {
        command(&w, &["status", name]).never_says(TOKEN);
    }
}

#[test]
fn a_secret_in_a_git_address_reaches_no_log_and_no_ledger_in_any_case() {
    let w = world();
    let hidden = Repo::init(&w.home.join(TOKEN));
    hidden.write("web/a.yaml", config_map("a", "1")).commit();
    let root = w.home.clone();
    let server = Server::http(move |request| git_backend(&root, request));
    // A host is shown and recorded in lower case.
    w.create("secrets", secret("vars", json!({"TOKEN": TOKEN, "HOST": "LocalHost"})));
    let from = json!({"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}});
    let url = server.url.replace("127.0.0.1", "${HOST}") + "/${TOKEN}";
    let spec = json!({"interval": "10m", "url": url, "ref": {"branch": "main"}});
    let source = manifest("source.toolkit.fluxcd.io/v1", "GitRepository", "private").within(&w.ns);
    let web = kustomization(&w, "web", json!({"sourceRef": {"name": "private"}}));
    w.repo.write("cluster/a.yaml", kustomization(&w, "apps", from));
    w.repo.write("apps/all.yaml", [source.with(json!({"spec": spec})), web]);
    let flags = ["--log-level", "trace"];
    let discreet = |run: Run| run.never_says(TOKEN).never_says("localhost");

    discreet(expand(&w, &flags).ok().says("fetching"));
    assert_eq!(w.value("a"), "1");
    for words in
        [&["status", "web"][..], &["status", "home", "-o", "json"], &["history", "web"], &["why", "configmap/a"]]
    {
        discreet(command(&w, words).ok());
    }
    command(&w, &["status", "web"]).says("***/***");

    hidden.write("web/a.yaml", config_map("a", "2")).commit();
    let config = w.config(w.document("home", json!({"source": {"path": "cluster"}, "expand": true})));
    let daemon = w.daemon(&[&["--config", &config][..], &flags].concat());
    until("the commit", || w.value("a") == "2");
    discreet(daemon.stop());
}
