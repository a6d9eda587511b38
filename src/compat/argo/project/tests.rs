//! Applications under their projects.

use super::*;
use serde_json::json;

const OPEN: &str = "sourceRepos: ['*'], destinations: [{server: '*', namespace: '*'}]";
const APP: &str = "project: team, source: {repoURL: 'https://Git.example/team/shop.git', path: a},
    destination: {server: 'https://kubernetes.default.svc', namespace: web}, syncPolicy: {automated: {}}";

/// Later keys win.
fn yaml(fields: &str) -> Value {
    crate::model::yaml::values(format!("---\n{{{fields}}}").as_bytes()).unwrap().remove(0).1
}

fn document(kind: &str, namespace: &str, name: &str, spec: &str) -> Found {
    let body =
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": yaml(spec)});
    Found::new(body, None, Some(namespace))
}

fn project(namespace: &str, more: &str) -> Found {
    document("AppProject", namespace, "team", &format!("{OPEN}, {more}"))
}

fn secret(namespace: &str, kind: &str, keys: &str) -> Found {
    let metadata = json!({"name": "a", "labels": {"argocd.argoproj.io/secret-type": kind}});
    let body = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": yaml(keys)});
    Found::new(body, None, Some(namespace))
}

/// The Sync, and the settings that refuse it.
fn judge(namespace: &str, more: &str, all: &[Found], is_run: bool) -> (SyncSpec, String) {
    let application = document("Application", namespace, "shop", &format!("{APP}, {more}"));
    let mut argo = Settings::of(&application);
    let mut spec = SyncSpec { create_namespace: true, ..SyncSpec::default() };
    let project = check(&mut argo, all, &Choices { is_run, ..Choices::default() }, &mut spec);
    ["source", "sources", "destination", "syncPolicy"].iter().for_each(|field| argo.discard(field));
    let notes = [argo].into_iter().chain(project).flat_map(Settings::finish).filter(|note| note.blocking);
    (spec, notes.map(|note| note.setting.replace("spec.", "")).collect::<Vec<_>>().join(" "))
}

fn run(of_project: &str, of_application: &str) -> (SyncSpec, String) {
    judge("argocd", of_application, &[project("argocd", of_project)], true)
}

#[test]
fn only_the_default_project_need_not_be_declared() {
    let (spec, refused) = judge("argocd", "project: default", &[], true);
    assert_eq!((spec.limits, refused.as_str()), (None, ""));
    assert_eq!(judge("argocd", "", &[], true).1, "project");
    assert_eq!(
        judge("argocd", "project: default", &[document("AppProject", "argocd", "default", "")], true).1,
        "source.repoURL destination"
    );
}

#[test]
fn a_tenant_cannot_shadow_a_project_or_lend_it_a_cluster() {
    let closed = "sourceNamespaces: [tenant], sourceRepos: []";
    for namespace in ["tenant", "argocd"] {
        assert_eq!(judge(namespace, "", &[project("tenant", ""), project("argocd", closed)], true).1, "source.repoURL");
        assert_eq!(judge(namespace, "", &[project("tenant", ""), project("gitops", closed)], true).1, "project");
    }
    assert_eq!(judge("gitops", "", &[project("gitops", "")], true).1, "");
    let lent = secret("tenant", "cluster", "project: team, name: a, server: 'https://kubernetes.default.svc'");
    assert_eq!(judge("argocd", "", &[project("argocd", "destinations: []"), lent], true).1, "destination");
}

#[test]
fn an_application_in_another_namespace_must_be_admitted() {
    for (patterns, refused) in [("", "project"), ("'team-*'", ""), ("'/^team-[a-c]$/'", ""), ("'/^x/', a", "project")] {
        let all = [project("argocd", &format!("sourceNamespaces: [{patterns}]"))];
        assert_eq!(judge("team-a", "", &all, true).1, refused, "{patterns}");
    }
}

#[test]
fn every_source_must_be_allowed_and_none_denied() {
    for (patterns, is_allowed) in [
        ("'https://git.example/team/shop'", true),
        ("'https://git.example/team/*'", true),
        ("'https://git.example/*'", false),
        ("'https://git.example/**'", true),
        ("'https://git.example/{a,team}/sho?.git'", true),
        ("'!https://other.example/**'", true),
        ("'*', '!https://git.example/team/*'", false),
        ("", false),
    ] {
        assert_eq!(run(&format!("sourceRepos: [{patterns}]"), "").1.is_empty(), is_allowed, "{patterns}");
    }
    let sources = "sources: [{repoURL: 'ssh://git@host/a/b'}, {repoURL: 'git@host:c/d.git'}]";
    assert_eq!(run("sourceRepos: ['git@host:a/*']", sources).1, "sources.1.repoURL");
}

#[test]
fn a_destination_must_be_allowed_by_either_of_its_names_and_denied_by_neither() {
    let any = "{server: '*', namespace: '*'}";
    for (destinations, is_allowed) in [
        ("{name: in-cluster, namespace: 'w*', server: null}".into(), true),
        ("{server: 'https://other', namespace: '*'}".into(), false),
        ("{server: '*', namespace: '!kube-*'}".into(), true),
        (format!("{any}, {{server: '*', namespace: '!web'}}"), false),
        (format!("{any}, {{name: '!in-cluster', namespace: other}}"), false),
        (format!("{any}, {{server: 'https://other', namespace: '!web'}}"), true),
    ] {
        assert_eq!(run(&format!("destinations: [{destinations}]"), "").1.is_empty(), is_allowed, "{destinations}");
    }
    assert_eq!(run("", "destination: {name: in-cluster}").1, "");
    let edge = secret("argocd", "cluster", "name: edge, server: 'https://edge'");
    let all = [project("argocd", "destinations: [{server: '!https://edge', namespace: '*'}]"), edge];
    assert_eq!(judge("argocd", "destination: {name: edge}", &all, true).1, "destination");
}

#[test]
fn a_projects_own_clusters_and_repositories_are_allowed() {
    let all = |more| {
        let cluster =
            secret("argocd", "cluster", "project: team, name: edge, server: 'https://edge', namespaces: 'a, web'");
        [
            project("argocd", more),
            cluster,
            secret("argocd", "repository", "project: team, url: 'https://git.example/team/shop'"),
        ]
    };
    let edge = "destination: {name: edge, namespace: web}";
    assert_eq!(judge("argocd", edge, &all("sourceRepos: [], destinations: []"), true).1, "");
    assert_eq!(judge("argocd", &edge.replace("web", "b"), &all("destinations: []"), true).1, "destination");
    assert_eq!(judge("argocd", edge, &all("permitOnlyProjectScopedClusters: true"), true).1, "");
    assert_eq!(judge("argocd", "", &all("permitOnlyProjectScopedClusters: true"), true).1, "destination");
}

#[test]
fn objects_are_held_to_the_lists_of_their_scope_and_to_the_destinations() {
    let (spec, _) = run(
        "destinations: [{server: '*', namespace: 'web*'}],
        clusterResourceWhitelist: [{group: '*', kind: '*Role'}, {group: '', kind: Namespace, name: 'web-*'}],
        clusterResourceBlacklist: [{group: '*', kind: '*', name: admin}],
        namespaceResourceWhitelist: [{group: '', kind: '*'}], namespaceResourceBlacklist: [{kind: Secret}]",
        "",
    );
    assert!(!spec.create_namespace);
    for (group, kind, namespace, name, words) in [
        ("rbac.authorization.k8s.io", "ClusterRole", "", "a", ""),
        (
            "rbac.authorization.k8s.io",
            "ClusterRole",
            "",
            "admin",
            "in the clusterResourceBlacklist of AppProject/argocd/team",
        ),
        ("", "Namespace", "", "web-2", ""),
        ("", "Namespace", "", "db", "not in the clusterResourceWhitelist"),
        ("", "ConfigMap", "web-2", "a", ""),
        ("", "ConfigMap", "db", "a", "not among the destinations"),
        ("", "Secret", "web", "a", "in the namespaceResourceBlacklist"),
        ("apps", "Deployment", "web", "a", "not in the namespaceResourceWhitelist"),
    ] {
        let why =
            spec.limits.as_ref().unwrap().refusal(&ObjectId::new(group, kind, namespace, name)).unwrap_or_default();
        assert!(why.contains(words) && why.is_empty() == words.is_empty(), "{kind} {name}: {why}");
    }
    let limits = run("", "").0.limits.unwrap();
    assert!(limits.refusal(&ObjectId::new("apps", "Deployment", "a", "a")).is_none());
    assert!(limits.refusal(&ObjectId::of_namespace("a")).is_some());
}

#[test]
fn the_windows_that_concern_an_application_become_its_own() {
    let window = |more: &str| format!("syncWindows: [{{kind: deny, schedule: '0 22 * * *', duration: 1h30m, {more}}}]");
    for (more, applies) in [
        ("applications: ['sh*']", true),
        ("applications: [a], namespaces: [web]", true),
        ("applications: [a], namespaces: [web], andOperator: true", false),
        ("clusters: ['https://*'], namespaces: [web], andOperator: true", true),
        ("clusters: [in-cluster]", false),
        ("description: none, syncOverrun: true", false),
        ("applications: ['*'], manualSync: true", true),
    ] {
        let (spec, refused) = run(&window(more), "");
        assert_eq!((spec.windows.len(), refused.as_str()), (applies.into(), ""), "{more}");
    }
    assert!(run(&window("applications: ['*'], manualSync: true"), "syncPolicy: {}").0.windows.is_empty());
    assert_eq!(run(&window("applications: ['*']"), "syncPolicy: {}").0.windows.len(), 1);
    assert_eq!(run(&window("applications: ['*'], timeZone: Mars"), "").1, "syncWindows.0");
    assert_eq!(run(&window("applications: ['*'], duration: long"), "").1, "syncWindows.0");

    let (imported, _) =
        judge("argocd", "", &[project("argocd", &window("namespaces: [web], timeZone: Asia/Tokyo"))], false);
    let expected = yaml("kind: deny, schedule: '0 22 * * *', duration: 1h30m, timeZone: Asia/Tokyo");
    assert_eq!((json!(imported.windows), imported.limits), (json!([expected]), None));
}

#[test]
fn every_field_of_a_project_is_honoured_or_refused_or_deploys_nothing() {
    let open = run("", "");
    for honoured in [
        "sourceRepos: [a]",
        "destinations: [{name: '*', namespace: '*'}]",
        "clusterResourceWhitelist: [{group: a, kind: b, name: c}]",
        "clusterResourceBlacklist: [{group: a, kind: b, name: c}]",
        "namespaceResourceWhitelist: []",
        "namespaceResourceBlacklist: [{group: a, kind: b}]",
        "permitOnlyProjectScopedClusters: true",
        "syncWindows: [{kind: allow, schedule: '* * * * *', duration: 1h, applications: [shop]}]",
    ] {
        let (spec, refused) = run(honoured, "");
        assert!((spec, refused.clone()) != open && !honoured.starts_with(&format!("{refused}:")), "{honoured}");
    }
    for idle in ["description: a", "roles: [{name: a}]", "orphanedResources: {warn: true}", "sourceNamespaces: [a]"] {
        assert!(run(idle, "") == open, "{idle}");
    }
    for refused in
        ["destinationServiceAccounts", "signatureKeys", "sourceIntegrity", "clusterResourceBlacklist", "other"]
    {
        assert_eq!(run(&format!("{refused}: [{{a: b}}]"), "").1, refused);
    }
}

#[test]
fn a_pattern_fits_what_its_regular_expression_does() {
    let pieces = [("a", "a"), ("/", "/"), ("*", ".*"), ("?", "."), ("[!a]", "[^a]"), ("{a,b{/,}}", "(a|b/?)")];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..200 {
        let (pattern, expression): (String, String) = (0..random.usize(..5)).map(|_| pieces[random.usize(..6)]).unzip();
        let expression = regex::Regex::new(&format!("^{expression}$")).unwrap();
        for _ in 0..20 {
            let text: String = (0..random.usize(..5)).map(|_| ['a', 'b', '/'][random.usize(..3)]).collect();
            assert_eq!(fits(&pattern, &text), expression.is_match(&text), "{pattern} {text}");
        }
    }
}

#[test]
fn a_tenants_secret_cannot_redirect_a_cluster_that_the_project_names() {
    let all = [
        project("argocd", "sourceNamespaces: [tenant]"),
        project("tenant", ""),
        secret("tenant", "cluster", "name: edge, server: 'https://kubernetes.default.svc'"),
    ];
    let application = document("Application", "tenant", "shop", &format!("{APP}, destination: {{name: edge}}"));
    let choices = Choices { is_run: true, ..Choices::default() };
    let notes = crate::compat::translate(&application, &all, &choices).unwrap().unwrap().notes;
    assert!(notes.iter().any(|note| note.blocking && note.setting == "spec.destination.name"), "{notes:?}");
}

#[test]
fn a_pattern_that_is_too_large_to_deny_refuses_the_application() {
    let large = format!("'!{{web,{}}}'", "x".repeat(5000));
    assert_eq!(run(&format!("destinations: [{{server: '*', namespace: {large}}}]"), "").1, "destinations");
    assert_eq!(run(&format!("sourceRepos: ['*', {large}]"), "").1, "sourceRepos");
}
