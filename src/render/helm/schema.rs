//! Keeps Helm from following a values schema to a file or an address of the chart's choosing.

use crate::model::{SyncError, placeholder};
use crate::render::ciphertext::MARK;
use crate::render::copy::Copy;
use crate::render::{Options, failure, remote};
use serde_json::Value;
use url::Url;

const FILE: &str = "values.schema.json";
/// The drafts that Helm knows without fetching them.
const DRAFTS: [&str; 6] =
    ["schema", "draft-04/schema", "draft-06/schema", "draft-07/schema", "draft/2019-09/schema", "draft/2020-12/schema"];

/// Rejects a schema that refers to files. A schema that refers to the web is removed with a warning, since what it
/// fetches could in turn refer to a file. Schemas only validate, so the output is the same. That is
/// also how `skipSchemaValidation` works, with any version of Helm.
pub fn check(copy: &mut Copy, options: &Options, warnings: &mut Vec<String>) -> Result<(), SyncError> {
    // A schema may require what a placeholder hides, or refuse the placeholder.
    let is_unknown = |content: &[u8]| placeholder::is_in(content) || String::from_utf8_lossy(content).contains(MARK);
    let has_placeholders = options.has_placeholders && copy.files.values().any(|file| is_unknown(file.content()));
    let mut taken_out = Vec::new();
    for (place, file) in &copy.files {
        let inner = place.split_once('/').unwrap_or_default().1;
        if !super::within_subcharts(inner).eq_ignore_ascii_case(FILE) || file.content().is_empty() {
            continue;
        }
        if has_placeholders || options.helm.as_ref().is_some_and(|helm| helm.skip_schema_validation) {
            taken_out.push(place.clone());
            continue;
        }
        let name = if file.origin.ends_with(FILE) { file.origin.clone() } else { format!("{FILE} in {}", file.origin) };
        let text = file.content().strip_prefix(b"\xef\xbb\xbf").unwrap_or(file.content());
        let schema: Value = serde_json::from_slice(text)
            .map_err(|error| failure(format!("{name}:{}: this is not valid JSON", error.line())))?;
        let own = schema["$id"].as_str().and_then(|id| Url::parse(id).ok());
        let mut references = Vec::new();
        outside_references(&schema, &mut references);
        for reference in &references {
            let url = Url::options().base_url(own.as_ref()).parse(reference).ok();
            let url = url.filter(|url| matches!(url.scheme(), "https" | "http")).ok_or_else(|| {
                failure(format!("{name} refers to {reference:?}, which is outside the schema; put it under $defs"))
            })?;
            remote::permit(options, &name, &url)?;
        }
        if !references.is_empty() {
            warnings.push(format!("{name} refers to a schema on the web, so the values were not checked against it"));
            taken_out.push(place.clone());
        }
    }
    copy.files.retain(|place, _| !taken_out.contains(place));
    Ok(())
}

fn outside_references<'a>(schema: &'a Value, found: &mut Vec<&'a str>) {
    for (key, value) in schema.as_object().into_iter().flatten() {
        match (key.as_str(), value.as_str()) {
            ("$ref" | "$dynamicRef" | "$recursiveRef", Some(target)) if !target.starts_with('#') => found.push(target),
            ("$schema", Some(target)) if !is_draft(target) => found.push(target),
            _ => outside_references(value, found),
        }
    }
    schema.as_array().into_iter().flatten().for_each(|item| outside_references(item, found));
}

fn is_draft(address: &str) -> bool {
    let path =
        ["http://json-schema.org/", "https://json-schema.org/"].iter().find_map(|site| address.strip_prefix(site));
    path.is_some_and(|path| DRAFTS.contains(&path.trim_end_matches('#')))
}
