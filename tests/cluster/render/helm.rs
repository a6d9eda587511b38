//! Charts.

use super::*;
use espalier_lab::{Certificates, Reply, Request, Server, base64, manifest, secret};
use sha2::{Digest, Sha256};

/// Writes a chart with one ConfigMap, which is named after the chart and holds `value`.
pub fn chart(w: &World, folder: &str, about: &str, value: &str) {
    let name = folder.rsplit('/').next().unwrap();
    let template =
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{{{ .Chart.Name }}}}\ndata:\n  value: {value}\n");
    w.repo.write(&format!("{folder}/Chart.yaml"), format!("apiVersion: v2\nname: {name}\nversion: 1.2.0\n{about}"));
    w.repo.write(&format!("{folder}/templates/map.yaml"), template);
}

/// Packs a chart of the repository, and takes it out of there.
pub fn package(w: &World, name: &str) -> Vec<u8> {
    w.tool("helm", &["package", &format!("repo/{name}")]).run().ok();
    w.repo.remove(name);
    fs::read(w.home.join(format!("{name}-1.2.0.tgz"))).unwrap()
}

pub fn chart_repository(archive: Vec<u8>) -> impl Fn(&Request) -> Reply {
    let index = json!({"apiVersion": "v1", "entries": {"db": [{"apiVersion": "v2", "name": "db", "version": "1.2.0", "urls": ["db-1.2.0.tgz"]}]}});
    move |request| match request.path.as_str() {
        "/index.yaml" => Reply::of_json(200, &index),
        "/db-1.2.0.tgz" => Reply::new(200, archive.clone()),
        _ => Reply::new(404, ""),
    }
}

pub fn registry(archive: Vec<u8>) -> impl Fn(&Request) -> Reply {
    let digest = |bytes: &[u8]| format!("sha256:{}", hex::encode(Sha256::digest(bytes)));
    let about = br#"{"apiVersion": "v2", "name": "db", "version": "1.2.0"}"#.to_vec();
    let part = |kind: &str, bytes: &[u8]| json!({"mediaType": format!("application/vnd.cncf.helm.{kind}"), "digest": digest(bytes), "size": bytes.len()});
    let kind = "application/vnd.oci.image.manifest.v1+json";
    let layers = [part("chart.content.v1.tar+gzip", &archive)];
    let index =
        json!({"schemaVersion": 2, "mediaType": kind, "config": part("config.v1+json", &about), "layers": layers});
    let blobs = [index.to_string().into_bytes(), about, archive];
    move |request| {
        let wanted = request.path.replace("manifests/1.2.0", &digest(&blobs[0]));
        let Some(blob) = blobs.iter().find(|blob| wanted.ends_with(&digest(blob))) else { return Reply::new(404, "") };
        Reply::new(200, blob.clone())
            .with_header("Content-Type", kind)
            .with_header("Docker-Content-Digest", &digest(blob))
    }
}

#[test]
fn the_example_is_synced_with_its_values() {
    let w = world();
    let run = w
        .espalier(&["sync", "--once", "--config", "espalier.yaml", "-n", &w.ns, "-o", "json"])
        .current_dir(example("helm"))
        .run()
        .ok();
    let spec = &w.get("deployments", "shop-web")["spec"];
    assert_eq!(
        (&spec["replicas"], &spec["template"]["spec"]["containers"][0]["env"][0]["value"]),
        (&json!(3), &json!("Welcome to the shop"))
    );
    assert_eq!(run.object("shop-web")["source"]["file"], "chart/templates/deployment.yaml");
}

#[test]
fn a_chart_sees_its_values_in_order_and_the_real_cluster() {
    let w = world();
    let facts = r#".Values.a .Values.b .Values.c .Values.d .Release.Name .Release.Namespace .Capabilities.KubeVersion.Minor (.Capabilities.APIVersions.Has "apps/v1/Deployment")"#;
    chart(&w, "web", "", &format!("{{{{ list {facts} | join \" \" }}}}"));
    w.repo
        .write("web/values.yaml", "{a: chart, b: chart, c: chart, d: chart}")
        .write("prod.yaml", "{b: file, c: file, d: file}")
        .commit();
    w.create("secrets", secret("values", json!({"values.yaml": "{c: marker-secret, d: marker-secret}"})));
    let helm = json!({"releaseName": "first", "valuesFiles": ["prod.yaml"], "valuesFrom": [{"secretRef": {"name": "values"}}], "values": {"d": "inline"}});
    w.run(&["diff", "--config", &w.config(w.document("shop", json!({"helm": helm})))])
        .exits(1)
        .says("chart file *** inline")
        .never_says("marker");
    w.sync_with(json!({"helm": helm})).ok().never_says("skipped a document");
    let version: Value = serde_json::from_str(&w.kubectl(&["get", "--raw", "/version"])).unwrap();
    assert_eq!(
        w.value("web"),
        format!("chart file marker-secret inline first {} {} true", w.ns, version["minor"].as_str().unwrap())
    );
}

#[test]
fn crds_and_hooks_are_passed_on_but_tests_and_ignored_files_are_not() {
    let w = world();
    let hook = |name: &str| {
        format!("apiVersion: batch/v1\nkind: Job\nmetadata: {{name: {name}, annotations: {{helm.sh/hook: {name}}}}}")
    };
    chart(&w, "web", "", "a");
    w.repo.write("web/crds/a.yaml", manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "crd"));
    w.repo.write("web/templates/test.yaml", hook("test")).write("web/templates/hook.yaml", hook("pre-install"));
    w.repo.write("web/.helmignore", "*.bak\n").write("web/templates/old.bak", "{{");
    assert_eq!(names(render(&w, json!({}))), ["crd", "web", "pre-install"]);
}

#[test]
fn failures_name_the_template_and_quote_no_value() {
    let w = world();
    chart(&w, "apps/fails", "", "{{ fail (printf \"bad %s %s\" .Values.word (b64enc .Values.word)) }}");
    chart(&w, "apps/garbled", "", "{{ .Values.word }}: [");
    chart(&w, "apps/strict", "", "a");
    w.repo.write("apps/strict/values.schema.json", r#"{"properties": {"word": {"pattern": "^[0-9]+$"}}}"#);
    let run = render(&w, json!({"helm": {"values": {"word": "marker-word"}}})).failed();

    let run = run
        .says("apps/fails/templates/map.yaml:6")
        .says("apps/garbled/templates/map.yaml")
        .says("apps/strict/Chart.yaml");
    run.never_says("marker").never_says(&base64("marker-word"));
}

#[test]
fn dependencies_come_from_archives_the_source_and_allowed_repositories() {
    let w = world();
    chart(&w, "db", "", "remote");
    let server = Server::http(chart_repository(package(&w, "db")));
    chart(&w, "packed", "", "packed");
    w.repo.write("web/charts/packed-1.2.0.tgz", package(&w, "packed"));
    chart(&w, "common", "", "local");
    let needs = json!([
        {"name": "db", "version": "^1", "repository": server.url},
        {"name": "common", "version": "1.2.0", "repository": "file://../common", "alias": "shared"},
        {"name": "packed", "version": "1.2.0", "repository": "https://charts.example"},
    ]);
    chart(&w, "web", &format!("dependencies: {needs}"), "own");
    render(&w, json!({"source": {"allowRemoteBases": false}})).failed().says("web/Chart.yaml").says("allowRemoteBases");
    assert!(server.requests().is_empty());
    let run = w.sync(&[]).ok();
    assert_eq!(["web", "db", "shared", "packed"].map(|name| w.value(name)), ["own", "remote", "local", "packed"]);
    assert_eq!(
        (run.objects().len(), &run.object("shared")["source"]["file"]),
        (4, &json!("common/templates/map.yaml"))
    );
}

#[test]
fn an_archive_is_checked_like_a_folder() {
    let w = world();
    chart(&w, "packed", "", "a");
    let outside = w.write("outside.json", r#"{"required": ["marker"]}"#);
    w.repo.write("packed/values.schema.json", json!({"$ref": format!("file://{outside}")}).to_string());
    w.repo.write("web/charts/packed-1.2.0.tgz", package(&w, "packed"));
    chart(&w, "web", "", "a");
    render(&w, json!({})).failed().says("web/charts/packed-1.2.0.tgz").says("outside the schema").never_says("marker");
}

#[test]
fn charts_come_from_http_and_oci_repositories_with_credentials() {
    let w = world();
    chart(&w, "db", "", "remote");
    let (archive, certificates) = (package(&w, "db"), Certificates::generate());
    let guarded = |answer: Box<dyn Fn(&Request) -> Reply + Send + Sync>| {
        Server::https(&certificates, move |request| match request.header("authorization") {
            Some(given) if given == format!("Basic {}", base64("deploy:marker-right")) => answer(request),
            _ => Reply::new(401, "").with_header("WWW-Authenticate", "Basic realm=\"charts\""),
        })
    };
    let (http, oci) =
        (guarded(Box::new(chart_repository(archive.clone()))), guarded(Box::new(registry(archive.clone()))));
    w.write("login/username", "deploy\n");
    w.write("login/ca.crt", certificates.authority.clone());
    let spec = |repo: &str| json!({"helm": {"chart": {"repo": repo, "name": "db", "version": "1.2.0", "credentials": {"dir": w.home.join("login")}}}});
    for repo in [http.url.clone(), oci.url.replace("https", "oci") + "/charts"] {
        w.write("login/password", "marker-wrong\n");
        render(&w, spec(&repo)).failed().says("401").never_says("marker");
        w.write("login/password", "marker-right\n");
        assert_eq!(names(render(&w, spec(&repo))), ["db"]);
    }
    fs::remove_file(w.home.join("login/ca.crt")).unwrap();
    let local = Server::http(registry(archive));
    assert_eq!(names(render(&w, spec(&local.url.replace("http", "oci")))), ["db"]);
}
