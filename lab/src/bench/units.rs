//! What the generated repositories are made of: kustomize overlays of a shared base, and a chart.

use serde_json::{Value, json};

use crate::fleet;

/// Paths and contents for [`Repo::write_all`](crate::Repo::write_all).
pub type Files = Vec<(String, String)>;

/// How many objects an overlay has, and the chart with [`web_values`].
pub const OBJECTS: usize = 5;

/// The folder `bases/NUMBER`, with one app of the fleet.
pub fn base(number: usize) -> Files {
    vec![
        (format!("bases/{number}/app.yaml"), fleet::app(number, "base", 0).1),
        (format!("bases/{number}/kustomization.yaml"), "resources: [app.yaml]\n".to_owned()),
    ]
}

/// The folder `apps/NAMESPACE/NAME`. `release` goes into its ConfigMap alone, under that key.
pub fn overlay(base: usize, namespace: &str, name: &str, release: &str) -> (String, String) {
    let patch = json!([{"op": "replace", "path": "/data/release", "value": release}]);
    let overlay = json!({
        "resources": [format!("../../../bases/{base}")],
        "namespace": namespace,
        "nameSuffix": format!("-{name}"),
        "labels": [{"pairs": {"instance": name}, "includeSelectors": true}],
        "patches": [{"target": {"kind": "ConfigMap"}, "patch": patch.to_string()}],
    });
    (format!("{}/kustomization.yaml", folder(namespace, name)), format!("{overlay:#}\n"))
}

pub fn folder(namespace: &str, name: &str) -> String {
    format!("apps/{namespace}/{name}")
}

/// The chart `web`, in `folder`. As is usual, about half of its templates are switched off.
pub fn web_chart(folder: &str) -> Files {
    macro_rules! files {
        ($($name:literal),+) => {
            vec![$((format!("{folder}/{}", $name), include_str!(concat!("web/", $name)).to_owned())),+]
        };
    }
    files!(
        "Chart.yaml",
        "values.yaml",
        "templates/_helpers.tpl",
        "templates/account.yaml",
        "templates/autoscaler.yaml",
        "templates/claim.yaml",
        "templates/deployment.yaml",
        "templates/disruption.yaml",
        "templates/ingress.yaml",
        "templates/monitor.yaml",
        "templates/network.yaml",
        "templates/rights.yaml",
        "templates/service.yaml",
        "templates/settings.yaml",
        "templates/tasks.yaml"
    )
}

pub fn web_values(name: &str) -> Value {
    let (image, host) = (format!("registry.example/{name}"), format!("{name}.example.com"));
    json!({"image": {"repository": image}, "ingress": {"hosts": [host]}})
}
