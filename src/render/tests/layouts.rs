//! Reading a folder as Flux or Argo CD does.

use super::*;
use serde_json::json;

pub fn read(files: &Files, source: Value) -> String {
    files.render("app", &laid_out(source), &Cache::default()).map_or_else(|refusal| refusal, |it| names(&it).join(" "))
}

#[test]
fn each_deployer_reads_its_own_choice_of_files() {
    let local = object("local") + "  annotations: {config.kubernetes.io/local-config: 'true'}\n";
    let files = Files::of(&[
        (".gitmodules", "path = app/module"),
        (".sourceignore", "ignored.yaml"),
        ("app/.hidden.yaml", &object("hidden")),
        ("app/UPPER.YAML", &object("upper")),
        ("app/folder", "-> ../other/folder"),
        ("app/ignored.yaml", &object("ignored")),
        ("app/json.json", &object("json")),
        ("app/link.yaml", "-> ../other/a.yaml"),
        ("app/local.yaml", &local),
        ("app/marked.yaml", &(object("marked") + "# +argocd:skip-file-rendering\n")),
        ("app/module/a.yaml", &object("module")),
        ("app/sub/a.yml", &object("sub")),
        ("other/a.yaml", &object("link")),
        ("other/folder/a.yaml", &object("folder")),
    ]);
    for (source, expected) in [
        (json!({}), "upper folder json link local marked module sub"),
        (json!({"recurse": false}), "upper json link local marked"),
        (json!({"readAs": "flux"}), "hidden marked sub"),
        (json!({"readAs": "flux", "recurseSubmodules": true}), "hidden marked module sub"),
        (json!({"readAs": "argocd"}), "hidden ignored json link local"),
        (json!({"readAs": "argocd", "recurse": true}), "hidden ignored json link local module sub"),
    ] {
        assert_eq!(read(&files, source.clone()), expected, "{source}");
    }
}

#[test]
fn fluxs_default_exclusions_end_with_the_first_rule_anywhere() {
    for (rules, expected) in [("# none", "a"), ("*.md", "ci a build")] {
        let files = Files::of(&[
            ("app/.github/ci.yaml", &object("ci")),
            ("app/a.yaml", &object("a")),
            ("app/cloudbuild.yaml", &object("build")),
            ("docs/.sourceignore", rules),
        ]);
        assert_eq!(read(&files, json!({"readAs": "flux"})), expected);
    }
}

#[test]
fn what_only_argo_cd_can_render_is_refused_by_name() {
    let with = |file: &str| {
        let files = Files::of(&[("app/a.yaml", &object("a")), (file, "helm: {}")]);
        assert_eq!(read(&files, json!({})), "a");
        read(&files, json!({"readAs": "argocd"}))
    };
    assert_says(&with("app/main.jsonnet"), "app/main.jsonnet is Jsonnet");
    assert_eq!(with("app/lib/main.jsonnet"), "a");
}

#[test]
fn a_chart_or_kustomization_is_built_only_where_that_deployer_builds_it() {
    let chart = Files::of(&[("app/web/Chart.yaml", "name: web"), ("app/web/a.yaml", &object("a"))]);
    assert_eq!(read(&chart, json!({})), "needs charts");
    assert_eq!(read(&chart, json!({"readAs": "flux"})), "a");
    assert_eq!(read(&chart, json!({"readAs": "argocd", "recurse": true})), "a");
    let files =
        Files::of(&[("app/kustomization.yaml", "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization")]);
    assert_says(&read(&files, json!({"readAs": "argocd", "recurse": true})), "remove source.recurse");
}
