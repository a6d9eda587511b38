//! What the other files of the input mean for a document.

use super::releases::{CHART, INDEX, release};
use super::*;

#[test]
fn an_object_that_another_file_may_change_is_not_adopted() {
    let base = flux(REPOSITORY, "path: ./staging").replace("{name: shop}", "{name: shop, namespace: flux-system}");
    let parent = |spec: &str| flux(REPOSITORY, spec).replace("{name: shop}", "{name: all}");
    let patch = |target: &str| format!("patches: [{{target: {{{target}}}, patch: x}}]");
    let overlay = |more: &str| format!("resources: [../base]\n{more}");
    for (file, text, blocks) in [
        ("c/prod/a.yaml", flux(REPOSITORY, "path: ./prod"), true),
        ("c/prod/a.yaml", flux(&REPOSITORY.replace("main", "prod"), "path: ./staging"), true),
        ("c/prod/a.yaml", base.clone(), false),
        ("c/prod/kustomization.yaml", overlay(&patch("kind: Kustomization")), true),
        ("c/prod/kustomization.yaml", overlay(&patch("kind: GitRepository, name: shop")), true),
        ("c/prod/kustomization.yaml", overlay("namespace: prod"), true),
        ("c/prod/kustomization.yaml", overlay("nameSuffix: -prod"), true),
        ("c/prod/kustomization.yaml", overlay("namespace: flux-system"), false),
        ("c/prod/kustomization.yaml", overlay(&patch("kind: Deployment")), false),
        ("c/prod/kustomization.yaml", "resources: [., other]\nnamespace: prod".into(), false),
        ("root.yaml", parent(&patch("kind: Kustomization")), true),
        ("root.yaml", parent("path: ./c/base, targetNamespace: prod"), true),
        ("root.yaml", parent("path: ./c/other, targetNamespace: prod"), false),
    ] {
        let files =
            [("./c/base/a.yaml", &*base), ("./c/base/kustomization.yaml", "resources: [a.yaml]"), (file, &text)];
        let (spec, notes) = import_files(&files, None);
        assert_eq!(spec["mode"] == "observe", blocks, "{text}: {notes:?}");
    }
}

#[test]
fn one_repo_flag_does_not_stand_for_two_repositories() {
    let user = |name: &str| {
        let source = "sourceRef: {kind: GitRepository, name: shop}";
        document("kustomize.toolkit.fluxcd.io/v1", "Kustomization", source).replace("shop", name)
    };
    let notes = |text: &str| import_files(&[("a.yaml", text)], Some("https://git.example/a")).1.join(" ");
    assert_eq!([notes(&user("a")), notes(&(user("a") + &user("b")))], ["", "sourceRef! sourceRef!"]);
}

/// A Kustomization with the path `apps/shop` and `spec`, and the `files`, which it may lead to.
fn tree(spec: &str, files: &[(&str, &str)]) -> Vec<Found> {
    let parent = flux(REPOSITORY, &format!("path: ./apps/shop, {spec}"));
    read(&[&[("repo/clusters/shop.yaml", &*parent)], files].concat())
}

fn unplaced() -> String {
    release(INDEX, CHART).replace(", namespace: web", "")
}

fn of_release(found: &[Found]) -> (Value, Vec<String>) {
    let (syncs, notes) = import_all(found, None);
    let sync = syncs.into_iter().find(|sync| sync["metadata"]["name"] == "helmrelease.shop").unwrap();
    let blocking = notes.into_iter().filter(|note| note.blocking && note.object.starts_with("HelmRelease"));
    (sync, blocking.map(|note| note.message).collect())
}

#[test]
fn a_release_that_names_no_namespace_gets_the_one_that_it_is_moved_to() {
    let base = ("repo/apps/base/release.yaml", &*unplaced());
    let listed = ("repo/apps/base/kustomization.yaml", "resources: [release.yaml]");
    for found in [
        tree("targetNamespace: prod", &[("repo/apps/shop/deep/release.yaml", &unplaced())]),
        tree("targetNamespace: prod", &[base, listed, ("repo/apps/shop/kustomization.yaml", "resources: [../base]")]),
        tree(
            "targetNamespace: prod, components: [../base]",
            &[base, listed, ("repo/apps/shop/kustomization.yaml", "a: b")],
        ),
        tree("", &[base, listed, ("repo/apps/shop/kustomization.yaml", "{namespace: prod, resources: [../base]}")]),
    ] {
        assert_eq!(of_release(&found).0["metadata"]["namespace"], "prod");
    }
    let (sync, blocking) = of_release(&tree("targetNamespace: prod", &[("repo/apps/shop/a.yaml", &unplaced())]));
    assert_eq!((&sync["spec"]["adopt"], blocking), (&true.into(), vec![]));
}

#[test]
fn a_release_whose_namespace_is_not_known_is_not_adopted() {
    let file = ("repo/apps/shop/release.yaml", &*unplaced());
    let staging = ("repo/staging/kustomization.yaml", "{namespace: staging, resources: [../apps/shop]}");
    for found in [
        tree("", &[file]),
        tree("", &[(file.0, &file.1.replace(CHART, &format!("{CHART}, targetNamespace: prod")))]),
        tree("targetNamespace: prod", &[("repo/examples/apps/shop/release.yaml", file.1)]),
        tree("targetNamespace: prod", &[file, staging]),
        tree("targetNamespace: prod", &[file, ("repo/apps/shop/kustomization.yaml", "resources: [other.yaml]")]),
    ] {
        let (_, blocking) = of_release(&found);
        assert!(blocking.iter().any(|note| note.contains("names no namespace")), "{blocking:?}");
    }
}

#[test]
fn a_release_that_is_changed_on_its_way_to_the_cluster_is_not_adopted() {
    let plain = release(INDEX, CHART);
    let with_variable = release(INDEX, &format!("{CHART}, values: {{host: '${{domain}}'}}"));
    let opted_out = with_variable
        .replace("namespace: web}", "namespace: web, annotations: {kustomize.toolkit.fluxcd.io/substitute: disabled}}");
    let handed_down =
        "patches: [{target: {kind: Kustomization}, patch: 'spec: {patches: [{target: {kind: HelmRelease}}]}'}]";
    let patch = document("helm.toolkit.fluxcd.io/v2", "HelmRelease", "values: {a: b}");
    let generated = "{resources: [a.yaml], configurations: [names.yaml]}";
    let parent_patched = "{resources: [shop.yaml], patches: [{target: {kind: Kustomization}, path: x.yaml}]}";
    for (spec, text, other, words) in [
        ("", &plain, ("repo/other.yaml", ""), None),
        ("", &opted_out, ("repo/other.yaml", ""), None),
        ("", &with_variable, ("repo/other.yaml", ""), Some("has a variable")),
        (
            "",
            &plain.replace("kind: HelmRelease", "kind: HelmRelease, sops: {}"),
            ("repo/b.yaml", ""),
            Some("encrypted"),
        ),
        (handed_down, &plain, ("repo/other.yaml", ""), Some("may change it")),
        ("", &plain, ("repo/clusters/kustomization.yaml", parent_patched), Some("may change it")),
        ("", &plain, ("repo/apps/shop/kustomization.yaml", generated), Some("configurations")),
        ("", &plain, ("repo/prod/values.yaml", &patch), Some("other settings")),
    ] {
        let (_, blocking) = of_release(&tree(spec, &[("repo/apps/shop/a.yaml", text), other]));
        assert_eq!(blocking.len(), words.iter().len(), "{spec} {other:?}: {blocking:?}");
        assert!(words.is_none_or(|words| blocking[0].contains(words)), "{blocking:?}");
    }
}

#[test]
fn both_a_release_and_the_kustomization_that_applies_it_warn_of_the_uninstall() {
    let (_, notes) = import_all(&tree("", &[("repo/apps/shop/a.yaml", &release(INDEX, CHART))]), None);
    let warned: Vec<_> = notes.iter().filter(|note| note.message.contains("uninstalls")).map(|it| &it.object).collect();
    assert_eq!(warned, ["Kustomization/flux-system/shop", "HelmRelease/web/shop"]);
}

/// The documents as the Kustomization `name` leaves them in the cluster.
fn applied_by(name: &str, documents: &str) -> String {
    let labels =
        format!("kustomize.toolkit.fluxcd.io/name: {name}, kustomize.toolkit.fluxcd.io/namespace: flux-system");
    documents.replace("metadata: {", &format!("metadata: {{labels: {{{labels}}}, "))
}

#[test]
fn settings_that_a_parent_may_have_put_a_secret_into_are_pointed_out() {
    let patches = "patches: [{patch: 'kind: A'}]";
    let children = [
        release(INDEX, &format!("{CHART}, values: {{a: b}}, postRenderers: [{{kustomize: {{{patches}}}}}]")),
        flux(REPOSITORY, &format!("{patches}, postBuild: {{substitute: {{a: b}}}}")),
    ];
    let children = applied_by("parent", &children.concat());
    let named = |name: &str, spec: &str| flux(REPOSITORY, spec).replace("name: shop", &format!("name: {name}"));
    let from = |kind: &str| format!("postBuild: {{substituteFrom: [{{kind: {kind}, name: vars}}]}}");
    let handing_on = named("parent", "postBuild: {substitute: {a: b}}");
    for (parents, words) in [
        (named("parent", &from("Secret")), Some("parent filled in from a Secret")),
        (named("parent", "decryption: {provider: sops}"), Some("parent decrypted")),
        (String::new(), Some("parent, which was not read")),
        (applied_by("root", &handing_on) + &named("root", &from("Secret")), Some("root filled in")),
        (named("parent", &from("ConfigMap")), None),
        (applied_by("parent", &handing_on), None),
    ] {
        let (_, mut notes) = import_all(&read(&[("a.yaml", &(parents + &children))]), None);
        notes.retain(|note| note.object.ends_with("/shop") && note.message.starts_with("may hold"));
        let settings: Vec<_> = notes.iter().map(|note| &note.setting).collect();
        let Some(words) = words else {
            assert_eq!(settings, [""; 0]);
            continue;
        };
        assert_eq!(settings, ["spec.values", "spec.postRenderers", "spec.patches", "spec.postBuild.substitute"]);
        assert!(notes.iter().all(|note| note.message.contains(words)), "{notes:?}");
    }
}
