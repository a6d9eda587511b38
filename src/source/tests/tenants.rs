//! What a tenant's Sync, a submodule and a redirect may reach, and with whose credentials.

use super::*;
use crate::network::Reach;
use espalier_lab::{Certificates, Reply};

async fn as_tenant(
    scene: &Scene,
    spec: Value,
    name: &str,
    credentials: Option<SecretData>,
) -> Result<Checkout, SyncError> {
    let tenant = Some(Tenant { namespace: name.into(), reach: Reach::of_tenant(Some(&["127.0.0.1".into()])) });
    scene.sources.open(Request { tenant, credentials, ..scene.request(spec) })?.head(Instant::now(), soon()).await
}

/// Commits a submodule `vendor`, at a new commit of the repository `library`.
pub fn add_submodule(scene: &Scene, url: &str) {
    let commit = Repo::init(&scene.home.path().join("library")).write("b", "from the library").commit();
    scene.repo.write(".gitmodules", format!("[submodule \"v\"]\n\tpath = vendor\n\turl = {url}\n"));
    std::fs::create_dir_all(scene.repo.path.join("vendor")).unwrap();
    scene.repo.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},vendor")]);
    scene.commit("1");
}

fn guarded(scene: &Scene) -> Server {
    let root = scene.home.path().to_owned();
    let server = Server::http(move |request| match request.header("authorization") {
        Some("Bearer right") => git_backend(&root, request),
        _ => Reply::new(401, ""),
    });
    scene.repo.set_url(&format!("{}/repo", server.url));
    server
}

#[tokio::test]
async fn a_tenant_reaches_nothing_local_and_no_other_host() {
    let scene = Scene::new();
    scene.commit("1");
    for spec in [json!({}), json!({"repo": scene.repo.path}), json!({"dir": scene.repo.path})] {
        assert_refused(as_tenant(&scene, spec, "a", None).await, "local files");
    }
    let elsewhere = scene.serve_http();
    let by_name = elsewhere.url.replace("127.0.0.1", "localhost");
    let to = by_name.clone();
    let redirecting =
        Server::http(move |request| Reply::new(302, "").with_header("location", &format!("{to}{}", request.path)));
    for (url, credentials) in
        [(&by_name, None), (&redirecting.url, None), (&elsewhere.url, keys(&[("proxy", &by_name)]))]
    {
        let refused = as_tenant(&scene, json!({"repo": format!("{url}/repo")}), "a", credentials).await;
        assert_refused(refused, "localhost is not among the hosts");
    }
    assert!(elsewhere.requests().is_empty());
    add_submodule(&scene, &format!("{by_name}/library"));
    assert_refused(
        as_tenant(&scene, json!({}), "a", None).await.unwrap().tree.list("vendor"),
        "localhost is not among",
    );
    assert_eq!(text(&scene.head(json!({})).await.unwrap(), "vendor/b"), "from the library");
}

#[tokio::test]
async fn by_default_a_tenant_reaches_no_loopback_address_by_any_transport() {
    let scene = Scene::new();
    scene.commit("1");
    let server = scene.serve_http();
    let port = server.url.rsplit(':').next().unwrap();
    let tenant = Tenant { namespace: "a".into(), reach: Reach::of_tenant(None) };
    for scheme in ["http", "https", "ssh", "git"] {
        for host in ["127.0.0.1", "localhost", "0x7f.1", "[::ffff:127.0.0.1]"] {
            let url = format!("{scheme}://{host}:{port}/repo");
            let request = Request { tenant: Some(tenant.clone()), ..scene.request(json!({"repo": url})) };
            let fetch = async { scene.sources.open(request)?.head(Instant::now(), soon()).await };
            assert_refused(fetch.await, "only if --tenant-hosts names");
            let bases = scene.sources.bases(&Default::default(), None, Some(tenant.clone()));
            let base = tokio::task::spawn_blocking(move || bases.tree(&url, &url, None, soon()));
            assert_refused(base.await.unwrap(), "only if --tenant-hosts names");
        }
    }
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn a_tenant_gets_nothing_from_the_cache_of_another_namespace_or_credential() {
    let scene = Scene::new();
    let pinned = json!({"ref": scene.commit("1")});
    let _server = guarded(&scene);
    let entitled =
        async |name| as_tenant(&scene, pinned.clone(), name, keys(&[("bearerToken", "right")])).await.unwrap();
    assert_ne!(entitled("a").await.tree.content_id("a"), entitled("c").await.tree.content_id("a"));
    assert_refused(as_tenant(&scene, pinned.clone(), "b", None).await, "authentication is required");
    assert_refused(as_tenant(&scene, pinned, "a", keys(&[("bearerToken", "wrong")])).await, "authentication failed");
}

#[tokio::test]
async fn one_syncs_authority_is_not_trusted_for_another() {
    let scene = Scene::new();
    let certificates = Certificates::generate();
    let root = scene.home.path().to_owned();
    let server = Server::https(&certificates, move |request| git_backend(&root, request));
    scene.repo.set_url(&format!("{}/repo", server.url));
    scene.commit("1");
    as_tenant(&scene, json!({}), "a", keys(&[("ca.crt", &certificates.authority)])).await.unwrap();
    for other in [None, keys(&[("caFile", &Certificates::generate().authority)])] {
        assert_refused(as_tenant(&scene, json!({}), "b", other).await, "unknown authority");
    }
}

#[tokio::test]
async fn a_submodule_is_fetched_when_it_is_entered_and_with_credentials_only_from_the_same_site() {
    let scene = Scene::new();
    let other_site = scene.serve_http();
    let server = guarded(&scene);
    for url in ["../library", &format!("{}/library", server.url), &format!("{}/library", other_site.url)] {
        add_submodule(&scene, url);
        let tree = as_tenant(&scene, json!({}), "a", keys(&[("bearerToken", "right")])).await.unwrap().tree;
        let requests = || server.requests().len() + other_site.requests().len();
        let before = requests();
        assert!(tree.list("").unwrap().contains(&("vendor".into(), crate::model::tree::Node::Folder)));
        assert_eq!(requests(), before);
        assert_eq!(tree.read("vendor/b", 99).unwrap(), b"from the library");
    }
    assert!(
        count(&other_site, "POST") > 0 && other_site.requests().iter().all(|it| it.header("authorization").is_none())
    );
}

#[tokio::test]
async fn only_a_local_repository_may_have_a_local_submodule() {
    let scene = Scene::new();
    add_submodule(&scene, &format!("file://{}/library", scene.home.path().display()));
    assert_eq!(text(&scene.head(json!({})).await.unwrap(), "vendor/b"), "from the library");
    let _server = scene.serve_http();
    assert_refused(scene.head(json!({})).await.unwrap().tree.list("vendor"), "may not refer to");
    add_submodule(&scene, "../absent");
    assert_refused(scene.head(json!({})).await.unwrap().tree.list("vendor"), "cannot read the submodule vendor");
}

#[tokio::test]
async fn a_tenant_is_not_lent_the_agents_token() {
    // Threads share the environment, so the test runs itself again in a process that has the variable.
    if std::env::var("ESPALIER_GIT_TOKEN").as_deref() != Ok("right") {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        again.arg("a_tenant_is_not_lent_the_agents_token").env("ESPALIER_GIT_TOKEN", "right");
        return assert!(espalier_lab::output_of(&mut again).contains("1 passed"));
    }
    let scene = Scene::new();
    let server = guarded(&scene);
    scene.commit("1");
    crate::source::offer_token_to(&SourceSpec { repo: Some(server.url.clone()), ..SourceSpec::default() });
    scene.head(json!({})).await.unwrap();
    let before = server.requests().len();
    assert_refused(as_tenant(&scene, json!({}), "a", None).await, "authentication is required");
    assert!(server.requests()[before..].iter().all(|request| request.header("authorization").is_none()));
}
