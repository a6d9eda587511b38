//! A unified diff, in colour.

use crate::cli::terminal::safe_lines;
use console::Style;

/// Escapes a diff, and colours it if the terminal supports that.
pub fn hunks(diff: &str) -> String {
    let coloured = |line: &str| {
        let style = match line.chars().next() {
            Some('+') => Style::new().green(),
            Some('-') => Style::new().red(),
            Some('@') => Style::new().cyan(),
            _ => Style::new(),
        };
        format!("{}\n", style.apply_to(line))
    };
    safe_lines(diff).lines().map(coloured).collect()
}
