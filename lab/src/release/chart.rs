//! Packs the Helm chart: the sources in `packaging/chart`, around what `espalier install` prints.

use std::path::Path;

use serde_json::{Value, json};

use super::Reference;
use super::tree::{Tree, gzip};
use crate::binary::PROJECT;
use crate::process::read_text;

/// The chart's archive. `install` is the output of `espalier install` for the default namespace.
pub fn package(install: &str, version: &str, image: &Reference) -> Vec<u8> {
    let mut objects = install.split("\n---\n").map(|text| serde_yaml::from_str::<Value>(text).expect("YAML"));
    let deployment = objects.find(|object| object["kind"] == "Deployment").expect("the agent's Deployment");
    let pod = &deployment["spec"]["template"]["spec"];
    let blanks = [
        ("VERSION", &json!(version)),
        ("REPOSITORY", &json!(image.name)),
        ("TAG", &json!(image.tag)),
        ("RESOURCES", &pod["containers"][0]["resources"]),
        ("POD_SECURITY_CONTEXT", &pod["securityContext"]),
    ];
    let sources = Path::new(PROJECT).join("packaging/chart");
    let mut chart = Tree::default();
    chart.copy("espalier", &sources).file("espalier/files/install.yaml", install);
    for name in ["Chart.yaml", "values.yaml"] {
        let fill =
            |text: String, (blank, value): &(&str, &Value)| text.replace(&format!("${blank}"), &value.to_string());
        chart.file(&format!("espalier/{name}"), blanks.iter().fold(read_text(&sources.join(name)), fill));
    }
    gzip(&chart.tar())
}
