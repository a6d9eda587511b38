//! A Flux repository. Its root has a Kustomization for each team, and each of those has overlays and HelmReleases.

use std::fs;

use serde_json::{Value, json};

use super::units::{self, Files, folder};
use crate::{Edit, Reply, Server, World, config_map, documents, manifest, namespace};

pub const ROOT: &str = "clusters/prod";
/// The namespace of the sources and Kustomizations, and the name of the root's own two.
const FLUX: &str = "flux-system";
const BASES: usize = 4;
const OVERLAYS_IN_A_TEAM: usize = 11;
const RELEASES_IN_A_TEAM: usize = 3;
const UNITS_IN_A_TEAM: usize = 1 + OVERLAYS_IN_A_TEAM + RELEASES_IN_A_TEAM;

#[derive(Clone, Copy)]
pub struct Tree {
    teams: usize,
}

impl Tree {
    /// One of about this many Kustomizations and HelmReleases.
    pub fn of(units: usize) -> Self {
        Self { teams: (units / UNITS_IN_A_TEAM).max(1) }
    }

    pub fn title(self) -> String {
        let (overlays, releases) = (self.teams * OVERLAYS_IN_A_TEAM, self.teams * RELEASES_IN_A_TEAM);
        format!("A Flux repository of {} Kustomizations and {releases} HelmReleases", self.teams + overlays)
    }

    /// Without Flux's own documents. Each team has a Namespace, and the root has the variables.
    pub fn objects(self) -> usize {
        self.teams * ((OVERLAYS_IN_A_TEAM + RELEASES_IN_A_TEAM) * units::OBJECTS + 1) + 1
    }

    /// Commits it, and returns the repository of its chart.
    pub fn commit(self, w: &World) -> Server {
        let charts = serve_chart(w);
        let source = |kind, name, spec| document("source.toolkit.fluxcd.io/v1", kind, name, spec);
        let root = [
            source("GitRepository", FLUX, json!({"url": w.repo.url(), "ref": {"branch": "main"}})),
            source("HelmRepository", "charts", json!({"url": charts.url})),
            kustomization(FLUX, ROOT, json!({})),
            config_map("variables", "stable").within(FLUX),
        ];
        let teams: Vec<_> = (0..self.teams).map(team).collect();
        w.repo.write(&format!("{ROOT}/flux.yaml"), root).write(&format!("{ROOT}/teams.yaml"), teams);
        w.repo.write(&format!("{ROOT}/kustomization.yaml"), "resources: [flux.yaml, teams.yaml]\n");
        w.repo.write_all((0..BASES).flat_map(units::base)).write_all((0..self.teams).flat_map(team_files)).commit();
        // As in a clone, so that the checkout stands for the GitRepository.
        w.repo.git(&["remote", "add", "origin", &w.repo.url()]);
        charts
    }

    /// Commits `release` as a new value in one overlay.
    pub fn change(self, w: &World, release: &str) {
        w.repo.write_all([overlay(&team_name(self.teams / 2), 0, release)]).commit();
    }
}

fn serve_chart(w: &World) -> Server {
    const ARCHIVE: &str = "web-1.0.0.tgz";
    for (path, text) in units::web_chart("web") {
        w.write(&path, text);
    }
    w.tool("helm", &["package", "web", "--destination", "charts"]).run().ok();
    w.tool("helm", &["repo", "index", "charts"]).run().ok();
    let files = ["index.yaml", ARCHIVE].map(|name| (name, fs::read(w.home.join("charts").join(name)).expect(name)));
    Server::http(move |request| match files.iter().find(|(name, _)| request.path == format!("/{name}")) {
        Some((_, content)) => Reply::new(200, content.clone()),
        None => Reply::new(404, ""),
    })
}

fn document(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    manifest(api_version, kind, name).within(FLUX).with(json!({"spec": spec.with(json!({"interval": "10m"}))}))
}

fn kustomization(name: &str, path: &str, spec: Value) -> Value {
    let usual =
        json!({"path": format!("./{path}"), "prune": true, "sourceRef": {"kind": "GitRepository", "name": FLUX}});
    document("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, usual.with(spec))
}

/// The first of some siblings, as the `dependsOn` of the others.
fn after_first(number: usize, first: &str) -> Value {
    json!({"dependsOn": (number > 0).then(|| json!([{"name": first}]))})
}

fn team_name(number: usize) -> String {
    format!("team-{number:02}")
}

fn team(number: usize) -> Value {
    let name = team_name(number);
    kustomization(&name, &format!("teams/{name}"), after_first(number, &team_name(0)))
}

fn team_files(number: usize) -> Files {
    let team = team_name(number);
    let mut declared = vec![namespace(&team)];
    let mut files = Files::new();
    for number in 0..OVERLAYS_IN_A_TEAM {
        let (name, substitutes) = (overlay_name(&team, number), number % 3 == 1);
        let variables =
            json!({"substitute": {"team": team}, "substituteFrom": [{"kind": "ConfigMap", "name": "variables"}]});
        let spec =
            after_first(number, &overlay_name(&team, 0)).with(json!({"postBuild": substitutes.then_some(variables)}));
        declared.push(kustomization(&name, &folder(&team, &name), spec));
        files.push(overlay(&team, number, if substitutes { "${team}-${value}" } else { "first" }));
    }
    declared.extend((0..RELEASES_IN_A_TEAM).map(|number| helm_release(&team, number)));
    files.push((format!("teams/{team}/units.yaml"), documents(&declared)));
    files.push((format!("teams/{team}/kustomization.yaml"), "resources: [units.yaml]\n".to_owned()));
    files
}

fn overlay_name(team: &str, number: usize) -> String {
    format!("{team}-app-{number:02}")
}

fn overlay(team: &str, number: usize, release: &str) -> (String, String) {
    units::overlay(number % BASES, team, &overlay_name(team, number), release)
}

fn helm_release(team: &str, number: usize) -> Value {
    let name = format!("{team}-site-{number}");
    let source = json!({"kind": "HelmRepository", "name": "charts", "namespace": FLUX});
    let chart = json!({"spec": {"chart": "web", "version": "1.0.0", "sourceRef": source}});
    let spec = json!({"chart": chart, "values": units::web_values(&name)});
    document("helm.toolkit.fluxcd.io/v2", "HelmRelease", &name, spec).within(team)
}
