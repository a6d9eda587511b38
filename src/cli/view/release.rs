//! What returning to a release would change. `rollback` and `diff --release` print the same.

use super::Facts;
use crate::cli::terminal::{print, safe};
use crate::cli::{Format, logging};
use crate::model::SyncError;
use crate::ops::rollback::Fact;

/// With JSON or Markdown output, the facts go to the log instead.
pub fn print_returning(facts: &[Fact], format: Format) -> Result<(), SyncError> {
    let mut summary = Facts::default();
    for Fact { label, lines } in facts {
        lines.iter().enumerate().for_each(|(at, line)| summary.add(if at == 0 { label } else { "" }, safe(line)));
    }
    if format == Format::Text {
        return print(&summary.to_string());
    }
    summary.to_string().lines().for_each(logging::note);
    Ok(())
}
