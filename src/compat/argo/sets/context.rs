//! What the parts of one set's generation share: the set, its surroundings and its limits.

use crate::compat::settings::Found;
use crate::model::tree::Tree;
use crate::model::{Code, SyncError, limits};
use serde_json::Value;
use std::cell::Cell;
use std::sync::Arc;

/// What generators and templates need from outside. Every call may block.
pub trait Surroundings {
    /// The files of a Git repository at a revision as Argo CD writes it.
    fn repository(&self, url: &str, revision: &str) -> Result<Arc<dyn Tree>, SyncError>;

    /// Renders each Go template with its parameters.
    fn go_templates(&self, templates: &[(&str, &Value)], options: &[String]) -> Result<Vec<String>, SyncError>;
}

pub struct Context<'a> {
    pub set: &'a Found,
    pub all: &'a [Found],
    pub around: &'a dyn Surroundings,
    /// Whether the templates are Go's, whose parameters are nested. The others have flat names with dots.
    pub is_go: bool,
    bytes: Cell<u64>,
    files: Cell<usize>,
}

impl<'a> Context<'a> {
    pub fn new(set: &'a Found, all: &'a [Found], around: &'a dyn Surroundings) -> Self {
        let is_go = set.body["spec"]["goTemplate"] == true;
        Self { set, all, around, is_go, bytes: Cell::new(0), files: Cell::new(0) }
    }

    pub fn spec(&self) -> &'a Value {
        &self.set.body["spec"]
    }

    /// Checks the number of Applications, or of sets of parameters, that `field` gives.
    pub fn count(&self, count: usize, field: &str) -> Result<(), SyncError> {
        let most = limits::GENERATED_APPLICATIONS;
        if count > most {
            return Err(limits::exceeded(format!("what {field} yields"), format!("{most} Applications")));
        }
        Ok(())
    }

    /// Counts a value that is kept or copied.
    pub fn spend(&self, value: &Value) -> Result<(), SyncError> {
        self.spend_bytes(weight(value))
    }

    pub fn spend_bytes(&self, bytes: usize) -> Result<(), SyncError> {
        self.bytes.set(self.bytes.get() + bytes as u64);
        if self.bytes.get() > limits::GENERATED_BYTES {
            return Err(limits::exceeded("what it reads and generates", limits::mebibytes(limits::GENERATED_BYTES)));
        }
        Ok(())
    }

    pub fn look_at_files(&self, count: usize) -> Result<(), SyncError> {
        self.files.set(self.files.get() + count);
        if self.files.get() > limits::FILES {
            return Err(limits::exceeded("the search", format!("{} files and folders", limits::FILES)));
        }
        Ok(())
    }
}

fn weight(value: &Value) -> usize {
    let inside = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(fields) => fields.iter().map(|(name, value)| name.len() + weight(value)).sum(),
        _ => 0,
    };
    size_of::<Value>() + inside
}

pub fn refusal(field: &str, why: &str) -> SyncError {
    SyncError::new(Code::Manifest, format!("{field} {why}"))
}

/// Puts the field before an error that does not name it.
pub fn within(field: &str) -> impl Fn(SyncError) -> SyncError {
    move |error| SyncError::new(error.code, format!("{field}: {error}"))
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

pub fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
