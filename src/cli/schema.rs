//! `schema`: the JSON Schema of a Sync document.

use super::{Exit, Failure, terminal};
use crate::resolve::config::Document;
use schemars::Schema;
use schemars::generate::SchemaSettings;

/// Print the JSON Schema of a Sync document, for editors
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

/// The schema in JSON Schema draft 7, which every editor reads.
pub fn schema() -> Schema {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<Document>()
}
