//! YAML as kubectl reads and writes it.

mod build;
mod document;
mod read;
mod scalar;
mod write;

pub use document::{Document, Fault};
pub use read::{documents, each_document, values};
pub use write::{Plain, needs_no_quotes, to_yaml};

/// What to tell of [`Document::repeated_at_top`].
pub const REPEATED_AT_TOP: &str =
    "a top-level key is repeated; remove it, or if another object starts here, put --- before it";
