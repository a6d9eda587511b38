//! Moving a tree in from Flux or Argo CD, and back out.
//!
//! A [`Survey`] writes nothing. Every later step can be repeated, since what it has done is recorded on the old tool's
//! documents and in the ledgers.

mod documents;
mod outdated;
mod survey;
mod undo;

pub use documents::resume_all;
pub use survey::{Stop, Survey, why_left};
pub use undo::{Undo, stopped_roots};
