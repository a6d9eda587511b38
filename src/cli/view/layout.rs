//! Columns and labelled lines. The text given to them is already safe, and may be coloured.

use console::{Alignment, measure_text_width, pad_str, style};
use std::fmt::{self, Display};

pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Self { rows: vec![headings.iter().map(|heading| style(heading).bold().to_string()).collect()] }
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = String>) {
        self.rows.push(row.into_iter().collect());
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut widths = vec![0; self.rows.first().map_or(0, Vec::len)];
        for row in &self.rows {
            widths.iter_mut().zip(row).for_each(|(width, cell)| *width = measure_text_width(cell).max(*width));
        }
        // The last column is free text.
        widths.pop();
        widths.push(0);
        for row in &self.rows {
            let cells: Vec<_> =
                row.iter().zip(&widths).map(|(cell, width)| pad_str(cell, *width, Alignment::Left, None)).collect();
            writeln!(f, "{}", cells.join("   ").trim_end())?;
        }
        Ok(())
    }
}

/// Lines such as `Revision:  1a2b3c4`.
#[derive(Default)]
pub struct Facts(String);

impl Facts {
    const INDENT: usize = 12;

    pub fn add(&mut self, label: &str, value: impl Display) {
        let label = if label.is_empty() { String::new() } else { format!("{label}:") };
        self.0 += &format!("{:<width$} {value}\n", style(label).bold(), width = Self::INDENT - 1);
    }

    /// Adds a suggested command for the line above.
    pub fn next(&mut self, command: &str) {
        self.add("", style(format!("$ {command}")).cyan());
    }

    pub fn gap(&mut self) {
        self.0.push('\n');
    }
}

impl Display for Facts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
