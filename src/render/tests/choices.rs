//! `source.ignore`, `include` and `exclude`, Argo CD's override files, and objects that are declared twice.

use super::layouts::read;
use super::*;
use serde_json::json;

fn folder(more: &[(&str, &str)]) -> Files {
    let objects = ["a.yaml", "b.yml", "c.json", "prod/d.yaml", "prod/eu/e.yaml"]
        .map(|file| (format!("app/{file}"), object(&paths::split(file).1[..1])));
    let objects = objects.iter().map(|(file, content)| (file.as_str(), content.as_str()));
    Files::of(&objects.chain(more.iter().copied()).collect::<Vec<_>>())
}

#[test]
fn the_syncs_own_rules_win_over_every_ignore_file_and_end_fluxs_defaults() {
    let files = folder(&[("app/prod/.sourceignore", "d.yaml\n!e.yaml")]);
    assert_eq!(read(&files, json!({"ignore": "!d.yaml\neu/\n*.json"})), "a b d");
    assert_eq!(read(&files, json!({"ignore": "/*\n!/app/prod/eu"})), "e");
    assert_says(&read(&files, json!({"ignore": "/*"})), "source.ignore or a .sourceignore file leaves out all of app");
    assert_says(&read(&files, json!({"ignore": "a\n[b"})), "source.ignore:2");
    let files = folder(&[("app/.github/ci.yaml", &object("ci"))]);
    assert_eq!(read(&files, json!({"readAs": "flux", "ignore": "# none"})), "a b d e");
    assert_eq!(read(&files, json!({"readAs": "flux", "ignore": "prod"})), "ci a b");
}

#[test]
fn argo_cds_patterns_match_the_whole_path_and_exclusion_wins() {
    let files = folder(&[("app/main.jsonnet", "{}"), ("app/kustomization.yaml", "resources: []")]);
    for (include, exclude, expected) in [
        ("*.yaml", "", "a d e"),
        ("{*.yml,*.json}", "", "b c"),
        ("{a.yaml,prod/{x,eu}/*}", "", "a e"),
        ("**/*.yaml", "*/eu/*", "d"),
        ("[!a].*", "?.json", "b"),
        ("", "{*.jsonnet,prod/*}", "a b c"),
    ] {
        let source = json!({"readAs": "argocd", "recurse": true, "include": include, "exclude": exclude});
        assert_eq!(read(&files, source), expected, "{include} {exclude}");
    }
    assert_eq!(read(&files, json!({"readAs": "argocd", "include": "*.yaml"})), "a");
    assert_says(&read(&files, json!({"readAs": "argocd", "include": "m*"})), "main.jsonnet is Jsonnet");
    for pattern in ["{a", "[a", "a\\"] {
        assert_says(&read(&files, json!({"readAs": "argocd", "exclude": pattern})), "source.exclude is not a valid");
    }
    let large = json!({"readAs": "argocd", "exclude": "{a,b}".repeat(40)});
    assert_says(&read(&files, large), "source.exclude is past the limit");
}

#[test]
fn the_override_file_of_the_application_wins_over_that_for_all() {
    let for_all = ("app/.argocd-source.yaml", "{path: other, directory: {recurse: true, exclude: a.yaml}}");
    for (whose, expected) in
        [("shop", "a b c d e"), ("team_shop", "a b c d e"), ("x_shop", "b c d e"), ("my-shop", "b c d e")]
    {
        let files = folder(&[for_all, (&format!("app/.argocd-source-{whose}.yaml"), "directory: {exclude: null}")]);
        assert_eq!(read(&files, json!({"readAs": "argocd"})), expected, "{whose}");
    }
}

#[test]
fn an_override_file_is_not_warned_of_as_a_skipped_document() {
    let files = folder(&[("app/.argocd-source.yaml", "directory: {recurse: true}")]);
    let rendered = files.render("app", &laid_out(json!({"readAs": "argocd"})), &Cache::default()).unwrap();
    assert_eq!((names(&rendered).len(), rendered.warnings), (5, Vec::new()));
}

#[test]
fn what_an_override_file_cannot_have_is_refused_by_name() {
    for (content, words) in [
        ("plugin: {}", "plugin: no plugins"),
        ("directory: {jsonnet: {libs: [a]}}", "directory.jsonnet: Jsonnet"),
        ("kustomize: {images: [a]}", "kustomize.images.0: is not"),
        ("kustomize: {commonLabels: {a: $ARGOCD_APP_PROJECT_NAME}}", "kustomize.commonLabels: the project"),
        ("helm: {releaseName: --debug}", "helm.releaseName: is not"),
        ("newer: 1", "newer: has no counterpart"),
        ("[a]", "it must be a map"),
    ] {
        let files = folder(&[("app/.argocd-source.yaml", content)]);
        assert_says(&read(&files, json!({"readAs": "argocd"})), &format!("app/.argocd-source.yaml: {words}"));
    }
}

#[test]
fn as_in_argo_cd_the_last_of_two_namesakes_wins() {
    let files = folder(&[("app/z.yaml", &(object("a") + "  namespace: web\n"))]);
    let options = Options { namespace: "web".into(), ..laid_out(json!({"readAs": "argocd"})) };
    let rendered = files.render("app", &options, &Cache::default()).unwrap();
    assert_eq!(names(&rendered), ["b", "c", "a"]);
    assert_eq!(rendered.warnings, ["app/a.yaml:1: ConfigMap/a gives way to the one at app/z.yaml:1"]);
}
