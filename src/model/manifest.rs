//! An object as it was read from the source.

use super::splice::Splice;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::fmt;
use std::sync::Arc;

/// Where an object is declared: a path from the source's root, and the line of its first key.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub file: Arc<str>,
    /// Counted from 1, or 0 if a renderer hides the line.
    pub line: u32,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}", self.file),
        }
    }
}

/// Where in a chart a manifest comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChartPart {
    /// From the templates of the chart at this index in `Rendered::charts`.
    Templates(u32),
    Crds,
}

/// Kept as compact JSON, which takes a tenth of the memory of a parsed tree.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub position: Position,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<ChartPart>,
    json: Arc<str>,
}

impl Manifest {
    pub fn new(object: &Value, position: Position) -> Self {
        Self { position, chart: None, json: object.to_string().into() }
    }

    /// `json` must be as `new` would write it: compact, with sorted keys.
    pub fn from_json(json: &str, position: Position) -> Self {
        Self { position, chart: None, json: json.into() }
    }

    /// Another body from the same place.
    pub fn with_body(&self, object: &Value) -> Self {
        Self { chart: self.chart, ..Self::new(object, self.position.clone()) }
    }

    pub fn json(&self) -> &str {
        &self.json
    }

    /// `text`, which differs little from the manifest, in little more memory.
    pub fn spliced(&self, text: &str) -> Splice {
        Splice::new(text, &self.json)
    }

    /// Null if the object is nested too deeply to be read back.
    pub fn value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

/// Omits the body, which may be a Secret's.
impl fmt::Debug for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Manifest({})", self.position)
    }
}
