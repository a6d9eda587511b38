//! What `bootstrap` and `uninstall` do to each object.

use crate::cli::globals::Format;
use crate::cli::terminal::{print, safe};
use crate::ops::setup::Step;

/// Prints each step as a line when it is taken, or else keeps it for the JSON.
pub fn teller(format: Format, kept: &mut Vec<Step>) -> impl FnMut(Step) {
    move |step| match format {
        Format::Json => kept.push(step),
        _ => {
            let colon = if step.reason.is_empty() { "" } else { ": " };
            // The install goes on even if its report cannot be written.
            _ = print(&(safe(format_args!("{:<10} {}{colon}{}", step.action, step.object, step.reason)) + "\n"));
        }
    }
}
