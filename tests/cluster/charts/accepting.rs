//! What Helm accepts is accepted, and what it refuses is refused.

use super::*;
use crate::render::helm as charts;

#[test]
fn null_labels_and_repeated_keys_mean_what_they_do_to_helm() {
    for both in Beside::each_helm() {
        let odd = "apiVersion: v1\nkind: ConfigMap\ndata: {value: '0'}\nmetadata:\n  name: odd\n  labels:\n    own: {{ .Values.unset }}\ndata: {value: '1'}\n";
        both.ours.repo.write("templates/odd.yaml", odd);
        let mut web = deployment("web", 1, "web:1");
        web["spec"]["template"]["metadata"]["labels"]["own"] = Value::Null;
        both.ours.repo.write("templates/web.yaml", web);
        both.release();
        let label = |w: &World| w.get("deployments", "web")["spec"]["template"]["metadata"]["labels"]["own"].clone();
        assert_eq!([&both.ours, &both.helms].map(label), [""; 2]);
        assert_at_rest(&both.ours);
    }
}

#[test]
fn a_document_that_is_no_object_is_refused() {
    for both in Beside::each_helm() {
        both.ours.repo.write("templates/stray.yaml", "replicas: 3\n");
        let (ours, helms) = both.try_release();
        _ = (helms.failed(), ours.failed().says("templates/stray.yaml").says("no kind"));
    }
}

#[test]
fn crds_are_shared_upgraded_and_never_deleted() {
    let (w, other) = (chart(), world());
    let (crd, name) = (widget_crd(&w.group(), &["v1"]), format!("widgets.{}", w.group()));
    let needs = ["left", "right"].map(|alias| json!({"name": "part", "version": "1.0.0", "alias": alias}));
    w.repo.write(
        "Chart.yaml",
        json!({"apiVersion": "v2", "name": "small", "version": "1.0.0", "dependencies": needs}).to_string(),
    );
    w.repo.write("charts/part/Chart.yaml", "apiVersion: v2\nname: part\nversion: 1.0.0\n");
    w.repo.write("charts/part/templates/shared.yaml", config_map("shared", "1"));
    w.commit("charts/part/crds/widget.yaml", crd.clone());
    w.sync(&[]).ok().did("create", &name);
    other.repo.write("Chart.yaml", "apiVersion: v2\nname: part\nversion: 1.0.0\n").write("crds/a.yaml", &crd).commit();
    other.sync(&[]).ok().did("skip", &name);
    w.commit("charts/part/crds/widget.yaml", crd.clone().annotated("version", "2"));
    w.sync(&[]).ok().did("update", &name);
    w.repo.remove("charts/part/crds").commit();
    w.sync(&[]).ok().did("keep", &name);
    other.sync(&[]).ok().did("update", &name);
    other.run(&["delete", "app", "-n", &other.ns, "--yes"]).ok();
    assert_eq!(w.kubectl(&["get", "crd", &name, "-o", "jsonpath={.metadata.deletionTimestamp}"]), "");
}

#[test]
fn a_lock_is_stale_exactly_when_helm_says_so() {
    let w = world();
    charts::chart(&w, "db", "", "remote");
    let server = Server::http(charts::chart_repository(charts::package(&w, "db")));
    let need = json!({
        "name": "db", "version": ">=1.0.0 <2.0.0", "repository": server.url, "condition": "db.on,global.on", "alias": "store",
        "tags": ["a&b"], "import-values": ["data", {"parent": "x", "child": "y"}],
    });
    let want = |need: &Value| charts::chart(&w, "web", &format!("dependencies: [{need}]"), "own");
    let helm = |verb| w.tool("helm", &["dependency", verb, "repo/web"]).run();
    want(&need);
    w.tool("helm", &["repo", "add", "local", &server.url]).run().ok();
    helm("update").ok();
    w.repo.remove("web/charts").commit();
    w.sync(&[]).ok().did("create", "store");
    for change in [json!({"version": "^1.2.0"}), json!({"alias": "other"}), json!({"tags": ["b"]})] {
        want(&need.clone().with(change));
        w.repo.commit();
        helm("build").failed().says("out of sync");
        w.sync(&[]).failed().says("web/Chart.lock").says("helm dependency update");
    }
}
