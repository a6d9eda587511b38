//! One repository of kustomize overlays and local charts, with a Sync for each folder.

use serde_json::{Value, json};

use super::measure::FLEET;
use super::units::{self, Files, folder};
use crate::{World, fleet, namespace, resource_path};

const OVERLAYS_FOR_A_CHART: usize = 3;

#[derive(Clone, Copy)]
pub struct Monorepo {
    overlays: usize,
    charts: usize,
}

impl Monorepo {
    /// One of about this many folders.
    pub fn of(folders: usize) -> Self {
        let charts = (folders / (OVERLAYS_FOR_A_CHART + 1)).max(1);
        Self { overlays: charts * OVERLAYS_FOR_A_CHART, charts }
    }

    pub fn title(self) -> String {
        format!("A monorepo of {} overlays and {} charts, with a Sync for each", self.overlays, self.charts)
    }

    pub fn names(self) -> Vec<String> {
        (0..self.overlays).map(overlay_name).chain((0..self.charts).map(chart_name)).collect()
    }

    pub fn objects(self) -> usize {
        (self.overlays + self.charts) * units::OBJECTS
    }

    /// A copy whose objects go to `namespace`.
    pub fn files(self, namespace: &str) -> Files {
        let overlays = (0..self.overlays).map(|number| units::overlay(0, namespace, &overlay_name(number), "0"));
        let charts = (0..self.charts).flat_map(|number| wrapper(namespace, &chart_name(number)));
        units::base(0).into_iter().chain(overlays).chain(charts).collect()
    }

    /// Commits the measured program's copy, and creates its namespace.
    pub fn commit(self, w: &World) {
        w.create("namespaces", namespace(FLEET));
        w.repo.write_all(self.files(FLEET)).commit();
    }

    /// Their interval is about that of Argo CD's polls.
    pub fn syncs(self, w: &World) -> Vec<Value> {
        let spec = |name| json!({"source": {"path": folder(FLEET, name)}, "defaultNamespace": FLEET, "interval": "3m"});
        self.names().iter().map(|name| w.document(name, spec(name))).collect()
    }

    /// Commits a change to one overlay. The rounds are spread over them, since a tool may take them in order.
    pub fn change(self, w: &World, round: usize, rounds: usize) -> Change {
        let (name, release) = (overlay_name((2 * round + 1) * self.overlays / (2 * rounds)), (round + 1).to_string());
        let commit = w.repo.write_all([units::overlay(0, FLEET, &name, &release)]).commit();
        Change {
            commit,
            config_path: resource_path("configmaps", FLEET, &format!("{}-{name}", fleet::name(0))),
            release,
        }
    }
}

/// A commit, and the `release` that it gives to the ConfigMap at a URL path.
pub struct Change {
    pub commit: String,
    pub config_path: String,
    pub release: String,
}

fn overlay_name(number: usize) -> String {
    format!("overlay-{number:03}")
}

fn chart_name(number: usize) -> String {
    format!("chart-{number:03}")
}

/// A chart with only values of its own, around a copy of `web`.
fn wrapper(namespace: &str, name: &str) -> Files {
    let home = folder(namespace, name);
    let about = json!({"apiVersion": "v2", "name": name, "version": "1.0.0"});
    let own = [("Chart.yaml", about), ("values.yaml", json!({"web": units::web_values(name)}))];
    let own = own.map(|(file, content)| (format!("{home}/{file}"), format!("{content:#}\n")));
    own.into_iter().chain(units::web_chart(&format!("{home}/charts/web"))).collect()
}
