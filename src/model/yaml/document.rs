//! A document that was read, or the reason why it could not be.

use crate::model::{Code, Position, SyncError, limits};
use serde_json::Value;

/// One document that is not null.
#[derive(Default)]
pub struct Document {
    /// The line of the document's first key.
    pub line: u32,
    /// The document as compact JSON, with sorted keys.
    pub json: String,
    /// The line of each entry of a top-level `items` list.
    pub item_lines: Vec<u32>,
    /// The first line that repeats a top-level key.
    pub repeated_at_top: Option<u32>,
    /// The first line that repeats a key of an entry of `items`.
    pub repeated_in_item: Option<u32>,
    /// The first line that replaces the value of any other key.
    pub repeated_below: Option<u32>,
    /// Bytes copied for anchors and aliases.
    pub copied: u64,
}

impl Document {
    pub fn value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

/// A parse error. It never quotes the input, which may be a Secret.
#[derive(Debug)]
pub struct Fault {
    pub line: u32,
    pub(super) code: Code,
    pub(super) reason: String,
    /// The byte offset of a comment that has no space before it.
    pub(super) lacks_space_at: Option<usize>,
}

impl Fault {
    pub fn new(line: u32, reason: impl Into<String>) -> Self {
        Self { line, code: Code::Render, reason: reason.into(), lacks_space_at: None }
    }

    pub(super) fn limit(line: u32, what: &str, limit: String) -> Self {
        Self { code: Code::Limit, ..Self::new(line, limits::exceeded(what, limit).message) }
    }

    /// Adds a hint about common editor and copy-paste damage, which the parser's message would not reveal.
    pub(super) fn with_likely_cause(mut self, text: &str) -> Self {
        let any_line = |is: fn(&str) -> bool| text.lines().any(|line| is(line.trim_start_matches([' ', '\t'])));
        let cause = match self.code {
            Code::Limit => return self,
            _ if any_line(|line| line.contains('\r')) => "its lines end in CR alone, so save it with LF or CRLF",
            _ if any_line(|line| line.starts_with('\u{a0}') || line.contains(":\u{a0}")) => {
                "it has a no-break space where a space belongs"
            }
            _ if text.trim_start().starts_with("```") => "it starts with a Markdown fence",
            _ if any_line(|line| line.starts_with("<<<<<<< ")) => "it has the markers of a merge conflict",
            _ if text.trim_start().starts_with(['{', '/']) && any_line(|line| line.starts_with("//")) => {
                "JSON has no comments"
            }
            _ => return self,
        };
        self.reason = format!("{} ({cause})", self.reason);
        self
    }

    pub fn at(self, position: &Position) -> SyncError {
        SyncError::new(self.code, format!("{position}: {}", self.reason))
    }

    pub fn in_file(self, file: &str) -> SyncError {
        let position = Position { file: file.into(), line: self.line };
        self.at(&position)
    }
}
