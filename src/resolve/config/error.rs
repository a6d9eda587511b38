//! A mistake in a Sync document.

use crate::model::{Code, SyncError};

/// What is wrong with one field of a document.
pub struct FieldError {
    /// Such as `spec.windows[0].kind`; empty for the whole document.
    pub(super) field: String,
    /// A whole sentence, which names the field.
    pub(super) message: String,
}

impl FieldError {
    /// `complaint` continues a sentence that starts with the field.
    pub(super) fn new(field: &str, complaint: impl std::fmt::Display) -> Self {
        Self { field: field.into(), message: format!("{field} {complaint}") }
    }

    pub(super) fn caused(field: &str, cause: impl std::fmt::Display) -> Self {
        Self { field: field.into(), message: format!("{field}: {cause}") }
    }
}

pub fn invalid(message: impl Into<String>) -> SyncError {
    SyncError::new(Code::Config, message)
}

impl From<FieldError> for SyncError {
    fn from(fault: FieldError) -> Self {
        invalid(fault.message)
    }
}

pub type Checked = Result<(), FieldError>;

pub fn each<T>(field: &str, items: &[T], check: impl Fn(&str, &T) -> Checked) -> Checked {
    items.iter().enumerate().try_for_each(|(n, item)| check(&format!("{field}[{n}]"), item))
}

pub fn require(field: &str, holds: bool, complaint: &str) -> Checked {
    if holds { Ok(()) } else { Err(FieldError::new(field, complaint)) }
}
