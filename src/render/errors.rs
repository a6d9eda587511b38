//! Rendering errors, and helpers for reporting them.

use crate::model::{Code, Position, SyncError};
use std::sync::Arc;

/// The most errors that are reported in full. `at_most` allows five times as many warnings.
pub const MAX_PROBLEMS: usize = 20;

#[derive(Debug)]
pub enum RenderError {
    Problems(Vec<SyncError>),
    /// There is a chart, so the call must be repeated with `Options::charts`.
    NeedsCharts,
}

impl From<SyncError> for RenderError {
    fn from(problem: SyncError) -> Self {
        Self::Problems(vec![problem])
    }
}

pub fn at_most(mut warnings: impl Iterator<Item = String>, rest: &str) -> Vec<String> {
    let mut shown: Vec<_> = warnings.by_ref().take(5 * MAX_PROBLEMS).collect();
    shown.extend(Some(warnings.count()).filter(|more| *more > 0).map(|more| format!("{more} more {rest}")));
    shown
}

pub fn lines_of(file: &str) -> impl Fn(u32) -> Position + use<> {
    let file: Arc<str> = file.into();
    move |line| Position { file: file.clone(), line }
}

pub fn failure(message: impl Into<String>) -> SyncError {
    SyncError::new(Code::Render, message)
}
