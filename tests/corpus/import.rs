//! Importing the Flux project's example repository.

use espalier_lab::*;

use crate::{shared, world};

#[test]
fn the_flux_example_gives_syncs_that_render_its_objects() {
    let w = world();
    let example = shared("corpus/flux2-kustomize-helm-example");
    w.repo.copy_in(&example, ".").commit();
    let (cluster, apps) = (example.join("clusters/production"), example.join("apps/base"));
    let repo = w.document("app", json!({}))["spec"]["source"]["repo"].take();
    let arguments = ["import", cluster.to_str().unwrap(), apps.to_str().unwrap(), "--repo", repo.as_str().unwrap()];
    let run = w.run(&arguments).ok().says("spec.retryInterval").says("name: helmrelease.podinfo");
    let config = w.config(run.out);
    let render =
        |name| w.run(&["render", "--config", &config, "--name", name, "-o", "json"]).ok().json()["items"].take();
    for (name, count) in [("apps", 3), ("infra-controllers", 6), ("infra-configs", 3)] {
        assert_eq!(render(name).as_array().unwrap().len(), count, "{name}");
    }
    // The Kustomization's patch swaps the staging server of the file for this one.
    let configs = render("infra-configs");
    let issuer = configs.as_array().unwrap().iter().find(|object| object["kind"] == "ClusterIssuer").unwrap();
    assert_eq!(issuer["spec"]["acme"]["server"], "https://acme-v02.api.letsencrypt.org/directory");
}

#[test]
fn the_controllers_of_the_flux_example_are_adopted_from_their_registries() {
    let folder = shared("corpus/flux2-kustomize-helm-example/infrastructure/controllers");
    let printed = world().run(&["import", folder.to_str().unwrap(), "--adopt", "-o", "json"]).ok().json();
    let specs: Vec<_> = printed["syncs"].as_array().unwrap().iter().map(|sync| &sync["spec"]).collect();
    let charts: Vec<_> = specs.iter().map(|spec| &spec["helm"]["chart"]["name"]).collect();
    assert_eq!(charts, ["cert-manager", "gateway-helm"]);
    assert!(specs.iter().all(|spec| spec["adopt"] == true), "{:#}", printed["notes"]);
}
