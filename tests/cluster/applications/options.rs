//! An Application's kustomize options, override files and variables.

use super::*;

#[test]
fn kustomize_options_give_the_objects_of_the_commands_that_argo_cd_runs() {
    let w = world();
    let names = ["a", "b", "c", "d"];
    let images = names.map(|name| json!({"name": name, "newName": format!("mirror/{name}"), "newTag": "old"}));
    w.repo.write("app/all.yaml", documents(&names.map(|name| deployment(name, 1, &format!("{name}:1")))));
    w.repo.write("app/rename.yaml", manifest("apps/v1", "Deployment", "renamed"));
    w.repo.write("app/part/kustomization.yaml", "{kind: Component, nameSuffix: -z}");
    let own = json!({
        "resources": ["all.yaml"], "components": ["part"], "images": images, "replicas": [{"name": "a", "count": 5}],
        "commonAnnotations": {"note": "old", "own": "x"},
    });
    let commit = w.commit("app/kustomization.yaml", own.clone());
    let images = ["a=other", "b=*:2", "c=other:*", "d:$ARGOCD_APP_REVISION_SHORT"];
    let patch = json!({"path": "rename.yaml", "target": {"name": "d"}, "options": {"allowNameChange": true}});
    let options = json!({
        "images": images, "replicas": [{"name": "a", "count": 2}], "components": ["part"], "patches": [patch],
        "commonLabels": {"team": "$ARGOCD_APP_NAME"}, "commonAnnotations": {"note": "$new"}, "forceCommonAnnotations": true,
    });
    for (switches, flags) in [
        (json!({}), &[][..]),
        (json!({"labelWithoutSelector": true}), &["--without-selector"]),
        (
            json!({"labelWithoutSelector": true, "labelIncludeTemplates": true}),
            &["--without-selector", "--include-templates"],
        ),
    ] {
        let source = json!({"repoURL": w.repo.url(), "path": "app", "kustomize": options.clone().with(switches)});
        let ours = rendered(&w, &imported(&w, json!({"source": source})));

        w.repo.write("app/kustomization.yaml", own.clone().with(json!({"patches": [patch]})));
        let kustomize = |words: &[&str]| w.tool(tools::path("kustomize"), words).current_dir(w.repo.path.join("app"));
        kustomize(&["edit", "set", "image", &format!("d:{}", &commit[..7])]).args(&images[..3]).run().ok();
        kustomize(&["edit", "set", "replicas", "a=2"]).run().ok();
        kustomize(&["edit", "add", "label", "team:shop"]).args(flags).run().ok();
        kustomize(&["edit", "add", "annotation", "--force", "note:$new"]).run().ok();
        kustomize(&["edit", "add", "component", "part"]).run().ok();
        let built = kustomize(&["build"]).run().ok().out;
        let theirs: Vec<Value> = built.split("---\n").map(|text| serde_yaml::from_str(text).unwrap()).collect();
        assert_eq!(ours, theirs, "{flags:?}");
    }
}

#[test]
fn an_override_file_replaces_lists_and_merges_maps() {
    let w = world();
    w.repo.write("app/all.yaml", documents(&["a", "b"].map(|name| deployment(name, 1, &format!("{name}:1")))));
    w.repo.write("app/kustomization.yaml", "resources: [all.yaml]");
    w.commit(
        "app/.argocd-source-shop.yaml",
        "kustomize: {images: ['b:3'], commonLabels: {gone: null, new: $ARGOCD_APP_NAME}}",
    );
    let options = json!({"images": ["a:2"], "commonLabels": {"gone": "x", "kept": "x"}, "namePrefix": "eu-"});
    let source = json!({"repoURL": w.repo.url(), "path": "app", "kustomize": options});
    let objects = rendered(&w, &imported(&w, json!({"source": source})));
    let images: Vec<_> = objects.iter().map(|it| &it["spec"]["template"]["spec"]["containers"][0]["image"]).collect();
    assert_eq!(images, ["a:1", "b:3"]);
    let metadata = &objects[0]["metadata"];
    let labels = ["gone", "kept", "new"].map(|key| &metadata["labels"][key]);
    assert_eq!(json!([metadata["name"], labels]), json!(["eu-a", [null, "x", "shop"]]));
}

#[test]
fn a_parameter_sees_the_commit_until_an_override_file_replaces_it() {
    let w = world();
    write_chart(&w.repo, "web");
    let commit = w.repo.commit();
    let helm = json!({"parameters": [{"name": "value", "value": "at,$ARGOCD_APP_REVISION"}]});
    let config = imported(&w, json!({"source": {"repoURL": w.repo.url(), "path": "web", "helm": helm}}));
    assert_eq!(rendered(&w, &config)[0]["data"]["value"], format!("at,{commit}"));
    w.commit("web/.argocd-source.yaml", "helm: {parameters: [{name: value, value: '1234567', forceString: true}]}");
    assert_eq!(rendered(&w, &config)[0]["data"]["value"], "1234567");
}
