//! A Sync with `expand`, and all that descends from it.
//!
//! The [`Expander`] renders the root, turns its documents into children, renders those, and so on. The result is an
//! [`Expansion`]: every Sync of the tree with its revision and what it declares. Nothing is written until that is known.

mod adoption;
mod catalog;
mod child;
pub mod declared;
mod deletion;
mod departed;
mod description;
mod expander;
mod family;
mod fixed;
mod follows;
mod generated;
mod node;
mod order;
mod preview;
mod reading;
mod retirement;
mod root;
mod sets;
mod silence;
mod walk;

pub use adoption::adopt;
pub use deletion::finalize;
pub use expander::{Expander, Refresh};
pub use family::TreeSiblings;
pub use fixed::Fixed;
pub use follows::Follows;
pub use node::{Expansion, Node};
pub use order::Need;
pub use preview::{context_of, preview};
pub use reading::{Recorded, Steering, Use};
pub use retirement::Retirement;
