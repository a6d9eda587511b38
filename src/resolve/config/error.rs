//! A mistake in a Sync document.

use crate::model::{Code, SyncError};

/// What is wrong with one field of a document.
pub struct FieldError {
    /// Such as `spec.windows[0].kind`; empty for the whole document.
    pub(super) field: String,
    complaint: Complaint,
}

enum Complaint {
    /// What follows the field's name.
    Continuation(String),
    Sentence(String),
}

impl FieldError {
    /// `complaint` continues a sentence that starts with the field.
    pub(super) fn new(field: &str, complaint: impl std::fmt::Display) -> Self {
        Self { field: field.into(), complaint: Complaint::Continuation(format!(" {complaint}")) }
    }

    pub(super) fn caused(field: &str, cause: impl std::fmt::Display) -> Self {
        Self { field: field.into(), complaint: Complaint::Continuation(format!(": {cause}")) }
    }

    pub(super) fn in_words(field: &str, sentence: String) -> Self {
        Self { field: field.into(), complaint: Complaint::Sentence(sentence) }
    }

    pub(super) fn message(&self) -> String {
        match &self.complaint {
            Complaint::Continuation(rest) => format!("{}{rest}", self.field),
            Complaint::Sentence(sentence) => sentence.clone(),
        }
    }

    /// The same mistake, found in a part that stands at `place` of its document, and not at `spec`.
    pub(super) fn below(self, place: &str) -> Self {
        Self {
            field: self.field.strip_prefix("spec.").map_or(self.field.clone(), |it| format!("{place}.{it}")),
            ..self
        }
    }
}

pub fn invalid(message: impl Into<String>) -> SyncError {
    SyncError::new(Code::Config, message)
}

impl From<FieldError> for SyncError {
    fn from(fault: FieldError) -> Self {
        invalid(fault.message())
    }
}

pub type Checked = Result<(), FieldError>;

pub fn each<T>(field: &str, items: &[T], check: impl Fn(&str, &T) -> Checked) -> Checked {
    items.iter().enumerate().try_for_each(|(n, item)| check(&format!("{field}[{n}]"), item))
}

pub fn require(field: &str, holds: bool, complaint: &str) -> Checked {
    if holds { Ok(()) } else { Err(FieldError::new(field, complaint)) }
}
