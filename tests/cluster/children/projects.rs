//! What the chart of an Application may see of the cluster under its AppProject.

use super::*;
use crate::world;

/// Declares the Application `chart`, whose project allows the world's own namespace and `more`.
fn declare(w: &World, more: &[&str]) {
    let destination = |namespace| json!({"server": "*", "namespace": namespace});
    let destinations: Vec<_> = more.iter().copied().chain([w.ns.as_str()]).map(destination).collect();
    let spec = json!({"spec": {"sourceRepos": ["*"], "destinations": destinations}});
    let project = manifest("argoproj.io/v1alpha1", "AppProject", "team").within(&w.ns).with(spec);
    w.repo.write("cluster/all.yaml", [project, application(w, "chart", json!({"project": "team"}))]);
    CHART.iter().for_each(|(file, content)| _ = w.repo.write(file, *content));
}

#[test]
fn lookup_finds_only_what_the_project_allows() {
    let (w, other) = (world(), world());
    w.create("secrets", secret("login", json!({"word": "own"})));
    other.create("secrets", secret("login", json!({"word": "other"})));
    let word =
        |namespace: &str| format!(r#"(lookup "v1" "Secret" "{namespace}" "login" | dig "data" "word" "" | b64dec)"#);
    let count = format!(r#"(lookup "v1" "Secret" "{}" "" | dig "items" list | len)"#, other.ns);
    let expression = format!(r#"list {} {} {count} | join ",""#, word(&w.ns), word(&other.ns));
    let seen = |more: &[&str], version: &str| {
        declare(&w, more);
        w.repo.write(CHART[0].0, CHART[0].1.replace("1.0.0", version));
        w.repo.write(CHART[2].0, CHART[2].1.replace(".Values.value", &expression));
        expand(&w, &[]).ok();
        w.value("chart-note")
    };
    assert_eq!(seen(&[], "1.0.0"), "own,,0");
    assert_eq!(seen(&[&other.ns], "1.0.1"), "own,other,1");
}

#[test]
fn a_helm_release_outside_the_project_is_not_read() {
    let (w, other) = (world(), world());
    declare(&w, &[]);
    w.tool("helm", &["install", "chart", "-n", &other.ns]).args([w.repo.path.join("chart")]).run().ok();
    w.repo.write("chart/.argocd-source.yaml", format!("helm: {{namespace: {}}}\n", other.ns));
    let mark = w.mark();
    expand(&w, &[]).ok();
    assert_eq!(w.value("chart-note"), "one");
    let asked: Vec<_> = w.requests(mark).into_iter().map(|request| request.uri).collect();
    assert!(asked.iter().any(|uri| uri.contains(&format!("/{}/secrets?", other.ns))), "{asked:?}");
    assert!(!asked.iter().any(|uri| uri.contains("sh.helm.release")), "{asked:?}");
}
