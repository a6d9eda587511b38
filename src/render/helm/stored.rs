//! Reads a release as Helm stores it in a Secret: JSON, gzipped, in base64.

use crate::model::limits;
use crate::plan::chart::adoption::HelmRelease;
use crate::render::{lines_of, objects};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use flate2::read::MultiGzDecoder;
use serde_json::{Value, json};
use std::io::{BufReader, Read as _};

/// Returns `None` if the release is unreadable or has been uninstalled.
pub fn decode(stored: &[u8]) -> Option<HelmRelease> {
    let zipped = BASE64_STANDARD.decode(stored).ok()?;
    let json = MultiGzDecoder::new(&zipped[..]).take(limits::DECOMPRESSED_BYTES);
    let release: Value = serde_json::from_reader(BufReader::new(json)).ok()?;
    let status = release["info"]["status"].as_str().filter(|status| *status != "uninstalled")?;
    let hooks = release["hooks"].as_array().into_iter().flatten().map(|hook| &hook["manifest"]);
    let mut manifests = Vec::new();
    for text in [&release["manifest"]].into_iter().chain(hooks).filter_map(Value::as_str) {
        let part = objects::read_as_helm(text.as_bytes(), &lines_of("")).ok()?;
        manifests.extend(part.manifests.iter().map(|manifest| manifest.value()));
    }
    Some(HelmRelease {
        chart: release["chart"]["metadata"]["name"].as_str()?.into(),
        version: release["chart"]["metadata"]["version"].as_str().unwrap_or_default().into(),
        revision: release["version"].as_u64()?,
        is_deployed: status == "deployed",
        values: release.get("config").filter(|values| values.is_object()).cloned().unwrap_or(json!({})),
        manifests,
    })
}
