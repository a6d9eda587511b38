//! `--mirror`. The originals are on a loopback port where nothing may be asked.

use super::*;

fn mirrored(w: &World, spec: Value, mirrors: &[String]) -> Run {
    let sync = w.espalier(&["sync", "--once", "-o", "json", "--config", &w.config([w.document("app", spec)])]);
    sync.args(mirrors.iter().map(|mirror| format!("--mirror={mirror}"))).run()
}

#[test]
fn a_repository_and_its_submodules_are_mirrored_and_recorded_as_the_original() {
    let w = world();
    let original = Server::http(|_| Reply::new(500, ""));
    let at = |path: &str| format!("{}/{path}", original.url);
    let mut modules = String::new();
    for (name, url) in [("near", "../near.git".into()), ("far", at("other/far.git"))] {
        let commit = Repo::init(&w.home.join(name)).write("a.yaml", config_map(name, "1")).commit();
        std::fs::create_dir_all(w.repo.path.join(name)).unwrap();
        w.repo.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},{name}")]);
        modules += &format!("[submodule \"{name}\"]\npath = {name}\nurl = {url}\n");
    }
    w.repo.write("old.yaml", config_map("old", "1"));
    w.commit(".gitmodules", modules);
    let to = |from: &str, name: &str| format!("{}={}", at(from), w.home.join(name).display());
    let spec = json!({"source": {"repo": at("team/shop.git"), "credentials": {"secretRef": {"name": "absent"}}}});
    let mut mirrors =
        [to("", "nowhere/"), to("team/near.git", "near"), to("other/far.git", "far"), to("team/shop.git", "repo")];
    mirrored(&w, spec.clone(), &mirrors).ok();
    assert_eq!(w.names("configmaps"), ["far", "near", "old"]);

    let _server = w.repo.serve();
    w.repo.remove("old.yaml").commit();
    mirrors[3] = format!("{}={}", at("team/shop.git"), w.repo.url());
    mirrored(&w, spec, &mirrors).ok().did("prune", "old");
    assert!(original.requests().is_empty());
}

#[test]
fn artifacts_and_charts_are_mirrored_without_the_originals_login() {
    let w = world();
    let (registry, original) = (Registry::start(&w), Server::http(|_| Reply::new(500, "")));
    let (host, front) = (original.url.replace("http://", ""), registry.front());
    registry.push(&w, "latest", Some("1"));
    registry.push_chart(&w, "1.0.0", "mirrored");
    w.tool("helm", &["repo", "index", "www", "--url", &original.url]).run().ok();
    for (from, to) in [("shop:latest", "layouts/shop:latest"), ("charts/db:1.0.0", "layouts/charts/db:1.0.0")] {
        tool(&w, "oras", &["cp", "--from-plain-http", "--to-oci-layout", &format!("{}/{from}", registry.host), to])
            .run()
            .ok();
    }
    w.write("login/password", "marker");
    let credentials = json!({"credentials": {"dir": w.home.join("login")}});
    let chart = |repo: &str| of_chart(repo, json!({"version": "1.x"}).with(credentials.clone()));
    for to in [format!("oci://{}", front.host), w.home.join("layouts").display().to_string()] {
        let mirrors = [format!("oci://{host}={to}")];
        let render =
            |spec| w.run(&["render", "--config", &w.config([w.document("app", spec)]), "--mirror", &mirrors[0]]);
        render(of_artifact(&host, credentials.clone())).ok().says("name: b");
        render(chart(&format!("oci://{host}/charts"))).ok().says("mirrored");
    }
    mirrored(&w, chart(&original.url), &[format!("{}={}", original.url, w.home.join("www").display())]).ok();
    assert_eq!(w.value("db"), "mirrored");

    for mirror in [format!("oci://{host}=oci://me:marker/1@{host}"), "oci://me:marker@nowhere".into()] {
        assert_ne!(mirrored(&w, of_artifact(&host, json!({})), &[mirror]).never_says("marker").code, 0);
    }
    front.meddle(|_, _| Reply::new(401, "").with_header("WWW-Authenticate", "Basic realm=\"lab\""));
    mirrored(&w, of_artifact(&host, credentials), &[format!("oci://{host}=oci://{}", front.host)]).failed().says("401");
    assert!(
        front.server.requests().iter().all(|it| it.header("authorization").is_none()) && original.requests().is_empty()
    );
}
