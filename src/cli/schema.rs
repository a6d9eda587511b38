//! `schema`: the JSON Schema of a config's documents.

use super::{Exit, Failure, terminal};
use crate::api::set::SyncSetSpec;
use crate::api::sync::SyncSpec;
use crate::resolve::config::Document;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

/// Print the JSON Schema of a Sync or SyncSet document, for editors
#[derive(clap::Args)]
#[command(after_help = "Example:
  espalier schema > sync.schema.json

Then start a config file with this line:
  # yaml-language-server: $schema=sync.schema.json")]
pub struct Args {}

pub fn run() -> Result<Exit, Failure> {
    terminal::print_json(&schema())?;
    Ok(Exit::Succeeded)
}

/// The schema of either document in JSON Schema draft 7, which every editor reads. Its `spec` has the fields of both,
/// and the kind says which apply.
pub fn schema() -> Value {
    let mut schema = of::<Document<SyncSpec>>();
    let set = of::<SyncSetSpec>();
    let fields =
        |spec: &Value| json!(spec["properties"].as_object().into_iter().flat_map(Map::keys).collect::<Vec<_>>());
    let only = |names: Value| json!({"propertyNames": {"enum": names}});
    let spec = &mut schema["properties"]["spec"];
    let of_sync = only(fields(spec));
    let mut of_set = only(fields(&set));
    of_set["required"] = set["required"].clone();
    for (name, field) in set["properties"].as_object().into_iter().flatten() {
        if spec["properties"][name].is_null() {
            spec["properties"][name] = field.clone();
        }
    }
    schema["if"] = json!({"properties": {"kind": {"const": "SyncSet"}}, "required": ["kind"]});
    schema["then"] = json!({"properties": {"spec": of_set}});
    schema["else"] = json!({"properties": {"spec": of_sync}});
    schema
}

pub fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}
