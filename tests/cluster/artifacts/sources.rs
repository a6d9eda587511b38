//! An artifact as a source.

use super::*;

#[test]
fn an_artifact_is_chosen_by_tag_digest_or_range_over_a_paged_list() {
    let w = world();
    let registry = Registry::start(&w);
    let digests = ["v1.2.0", "v1.10.0", "v1.11.0-rc.1", "v2.0.0", "latest"].map(|tag| registry.push(&w, tag, None));
    let front = registry.front();
    front.meddle(|request, reply| match request.path.strip_prefix("/v2/shop/tags/list") {
        Some("") => Reply::of_json(200, &json!({"tags": ["v1.2.0"]}))
            .with_header("Link", "</v2/shop/tags/list?last=v1.2.0>; rel=\"next\""),
        _ => reply,
    });
    for (source, tag, digest) in [
        (json!({}), "latest", &digests[4]),
        (json!({"semver": ">=1.2, <2"}), "v1.10.0", &digests[1]),
        (json!({"ref": digests[0]}), "v1.2.0", &digests[0]),
        (json!({"ref": "v2.0.0"}), "v2.0.0", &digests[3]),
    ] {
        assert_eq!(&w.sync_with(of_artifact(&front.host, source)).ok().report()["revision"], digest);
        assert_eq!(w.value("a"), tag);
    }
}

#[test]
fn files_folders_and_archives_from_oras_are_read() {
    let w = world();
    let registry = Registry::start(&w);
    w.write("deploy/a.yaml", config_map("a", "1"));
    w.write("deploy/deep/b.yaml", config_map("b", "1"));
    w.tool("tar", &["czf", "all.tar.gz", "deploy"]).run().ok();
    w.tool("tar", &["cf", "all.tar", "deploy"]).run().ok();
    let layers: [&[&str]; 5] = [
        &["deploy"],
        &["deploy/a.yaml", "deploy/deep/b.yaml"],
        &["all.tar"],
        &["all.tar.gz"],
        &["all.tar.gz:application/vnd.oci.image.layer.v1.tar+gzip"],
    ];
    for files in layers {
        tool(&w, "oras", &["push", "--plain-http", &format!("{}/shop:latest", registry.host)]).args(files).run().ok();
        assert_eq!(w.sync_with(of_artifact(&registry.host, json!({}))).ok().objects().len(), 2, "{files:?}");
        assert_eq!(w.names("configmaps"), ["a", "b"]);
    }
    let push = |more: &str| {
        tool(&w, "oras", &["push", "--plain-http", &format!("{}/shop:latest", registry.host), "deploy/a.yaml", more])
            .run()
            .ok();
        w.sync_with(of_artifact(&registry.host, json!({})))
    };
    w.write("more.zip", "PK".repeat(600));
    push("more.zip").failed().says("more.zip");
    std::fs::copy(w.home.join("all.tar.gz"), w.write("charts/all.tgz", "")).unwrap();
    push("charts/all.tgz").ok().did("prune", "b");
    tool(&w, "oras", &["push", "--plain-http", &format!("{}/shop:latest", registry.host), "--artifact-type=a/b"])
        .run()
        .ok();
    w.sync_with(of_artifact(&registry.host, json!({"path": null}))).failed().says("no layer with files");
}

#[test]
fn a_link_in_an_artifact_cannot_lead_out_of_it() {
    let w = world();
    let registry = Registry::start(&w);
    let outside = w.write("outside.yaml", config_map("outside", "marker"));
    w.write("deploy/a.yaml", config_map("a", "1"));
    std::os::unix::fs::symlink(outside, w.home.join("deploy/link.yaml")).unwrap();
    w.tool("tar", &["cf", "all.tar", "deploy"]).run().ok();
    tool(&w, "oras", &["push", "--plain-http", &format!("{}/shop:latest", registry.host), "all.tar"]).run().ok();
    w.sync_with(of_artifact(&registry.host, json!({}))).failed().says("link.yaml").never_says("marker");
}

#[test]
fn a_failing_registry_is_named_and_deletes_nothing() {
    let w = world();
    let registry = Registry::start(&w);
    let front = registry.front();
    let sync = |source| w.sync_with(of_artifact(&front.host, source));
    registry.push(&w, "latest", Some("1"));
    sync(json!({})).ok();
    registry.push(&w, "latest", Some("2"));
    sync(json!({"ref": "absent"})).failed().says("has no tag absent");
    sync(json!({"semver": "9.x"})).failed().says("no tag in the range 9.x");
    type Fault = fn(Reply) -> Reply;
    let faults: [(&str, Fault, &str); 5] = [
        ("/manifests/", |_| Reply::new(429, ""), "429 Too Many Requests"),
        ("/manifests/sha", |reply| reply.edit(|manifest| manifest["layers"] = json!([])), "does not match its digest"),
        ("/blobs/", |reply| Reply::new(200, &reply.body[..40]), "does not match its digest"),
        ("/blobs/", |reply| Reply::new(200, reply.body.repeat(2)), "longer than its manifest says"),
        ("/blobs/", |_| Reply::new(404, ""), "lacks its layer"),
    ];
    for (path, fault, words) in faults {
        front.meddle(move |request, reply| if request.path.contains(path) { fault(reply) } else { reply });
        sync(json!({})).failed().says(words);
        assert_eq!([w.value("a"), w.value("b")], ["1", "1"]);
    }
    front.meddle(|_, reply| reply);
    sync(json!({})).ok().did("update", "a");
}

#[test]
fn a_poll_is_one_request_and_syncs_share_a_download() {
    let w = world();
    let registry = Registry::start(&w);
    let front = registry.front();
    registry.push(&w, "latest", Some("1"));
    let of_file = |name| w.document(name, of_artifact(&front.host, json!({"path": format!("deploy/{name}.yaml")})));
    let agent = w.daemon(&["--config", &w.config([of_file("a"), of_file("b")])]);
    ["a", "b"].iter().for_each(|name| await_outcome(&agent, name, "succeeded"));
    assert_eq!(front.count("/blobs/"), 1);
    let before = front.server.requests().len();
    until("more polls", || front.server.requests().len() > before + 3);
    let polls = &front.server.requests()[before..];
    assert!(polls.iter().all(|it| it.method == "HEAD" && it.path == "/v2/shop/manifests/latest"));
    registry.push(&w, "latest", Some("2"));
    until("the moved tag", || w.value("a") == "2");

    front.meddle(|_, _| Reply::new(503, ""));
    await_outcome(&agent, "a", "failed");
    w.edit("configmaps", "a", json!({"data": {"value": "edited"}}));
    until("the repair", || w.value("a") == "2");
}

#[test]
fn a_rollback_goes_by_digest_after_the_tag_has_moved_and_the_registry_is_gone() {
    let w = world();
    let registry = Registry::start(&w);
    let spec = of_artifact(&registry.host, json!({}));
    let digests = ["1", "2", "3"].map(|value| {
        let digest = registry.push(&w, "latest", Some(value));
        w.sync_with(spec.clone()).ok();
        digest
    });
    drop(registry);
    command(&w, &["history", "app"]).ok().says(&digests[0][..14]);
    for (to, value) in [(&[][..], "2"), (&["--to", &digests[0][7..15]], "1"), (&["--to", &digests[2]], "3")] {
        command(&w, &[&["rollback", "app"], to].concat()).ok();
        w.sync_with(spec.clone()).ok();
        assert_eq!(w.value("a"), value);
    }
}

#[test]
fn a_release_from_git_is_not_pinned_once_the_sync_reads_an_artifact() {
    let w = world();
    let registry = Registry::start(&w);
    w.commit("a.yaml", config_map("a", "git"));
    w.sync_with(json!({})).ok();
    registry.push(&w, "latest", None);
    w.sync_with(of_artifact(&registry.host, json!({}))).ok();
    command(&w, &["rollback", "app"]).failed().says("no earlier release");
    command(&w, &["rollback", "app", "--to", "1"]).failed().says("another kind of source");
}

#[test]
fn a_chart_is_found_in_its_artifact_however_that_is_read() {
    let w = world();
    let registry = Registry::start(&w);
    registry.push_chart(&w, "1.0.0", "1");
    for deployer in [Value::Null, json!("flux"), json!("argocd")] {
        let path = if deployer == "flux" { "db" } else { "." };
        let source = json!({"repo": format!("oci://{}/charts/db", registry.host), "ref": "1.0.0", "path": path, "readAs": deployer});
        let config = w.config([w.document("app", json!({"source": source, "helm": {}}))]);
        w.run(&["render", "--config", &config]).ok().says("kind: ConfigMap");
    }
}
