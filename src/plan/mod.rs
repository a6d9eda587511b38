//! Deciding what to write and what to delete, from plain values. `diff` and `sync` share all of it.

pub mod adjust;
pub mod blanks;
mod body;
mod candidate;
pub mod cascade;
pub mod chart;
pub mod contents;
pub mod deferral;
pub mod dependency;
pub mod deployers;
pub mod desired;
pub mod diff;
pub mod directives;
pub mod documents;
pub mod editors;
pub mod expiry;
pub mod fields;
pub mod fingerprint;
pub mod gate;
pub mod generated;
pub mod guard;
pub mod history;
pub mod hook;
pub mod hooks;
pub mod images;
pub mod immutable;
mod ip_families;
pub mod kinds;
pub mod leftovers;
pub mod managers;
pub mod marks;
pub mod namespace;
pub mod offline;
pub mod order;
pub mod overlay;
pub mod passwords;
pub mod permission;
pub mod prepare;
pub mod prune;
pub mod recall;
pub mod record;
pub mod redaction;
pub mod room;
pub mod secret_words;
pub mod soak;
pub mod stage;
pub mod stance;
pub mod step;
pub mod takeover;

#[cfg(test)]
mod tests;

pub use body::GARDENER_DESCRIPTION;
pub use desired::{Desired, DesiredSet};
pub use step::{Item, Step};
