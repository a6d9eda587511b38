//! Flux's and Argo CD's documents as Syncs.

mod alterations;
mod appliers;
mod argo;
mod convert;
mod converted;
mod disclosure;
mod documents;
mod flux;
mod handover;
pub mod migration;
mod settings;
#[cfg(test)]
mod tests;

pub use appliers::settle_namespaces;
pub use argo::{overrides, secrets::as_keys, sets};
pub use convert::{Import, convert, translate};
pub use converted::{Choices, Converted};
pub use documents::{is_of_interest, objects};
pub use flux::allows_unset_variables;
pub use settings::{Found, Note};
