//! Tells whether a `Chart.lock` was made from the dependencies that the chart has now, by Helm's own digest of both.

use super::metadata::{dependencies, text};
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest as _, Sha256};

/// The fields that Helm digests, in its order.
#[derive(Serialize)]
struct Dependency {
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    version: String,
    repository: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    condition: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tags: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    enabled: bool,
    #[serde(rename = "import-values", skip_serializing_if = "Vec::is_empty")]
    import_values: Vec<Value>,
    #[serde(skip_serializing_if = "String::is_empty")]
    alias: String,
}

/// The form that Helm 2 digested, which a `requirements.lock` may still have.
#[derive(Serialize)]
struct Requirements<'a> {
    dependencies: &'a [Dependency],
}

pub fn is_current(listed: &Value, lock: &Value) -> bool {
    let wanted = read(listed);
    let locked = read(lock);
    let digests = [digest(&[&wanted, &locked]), digest(&Requirements { dependencies: &wanted })];
    digests.iter().any(|digest| lock["digest"] == *digest)
}

fn read(document: &Value) -> Vec<Dependency> {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let dependency = |it: &Value| {
        let [name, version, repository, condition, alias] =
            ["name", "version", "repository", "condition", "alias"].map(|field| one_line(&it[field]));
        let tags = items(&it["tags"]).iter().map(one_line).collect();
        let import_values = items(&it["import-values"]);
        Dependency { name, version, repository, condition, tags, enabled: it["enabled"] == true, import_values, alias }
    };
    dependencies(document).map(dependency).collect()
}

/// Helm replaces each line break in these fields with a space.
fn one_line(value: &Value) -> String {
    text(value).replace(char::is_whitespace, " ")
}

/// Escapes `<`, `>` and `&` before hashing, as Go's JSON encoder does.
fn digest(content: &impl Serialize) -> String {
    let json = serde_json::to_string(content).unwrap_or_default();
    let json = json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
    format!("sha256:{}", hex::encode(Sha256::digest(json)))
}
