//! The plain values that every other folder shares.

pub mod api_error;
pub mod chart;
pub mod digest;
pub mod discovery;
pub mod document;
pub mod error;
mod generated_values;
pub mod glob;
pub mod id;
pub mod keys;
pub mod ledger;
pub mod limits;
pub mod live;
pub mod manifest;
pub mod mirror;
pub mod outcome;
pub mod owner;
pub mod paths;
pub mod placeholder;
pub mod policy;
pub mod profile;
pub mod project;
pub mod range;
pub mod redactor;
pub mod release;
pub mod rendered;
pub mod report;
pub mod revision;
pub mod roster;
pub mod schedule;
pub mod secret;
pub mod shell;
pub mod tree;
pub mod units;
pub mod verdict;
pub mod yaml;

pub use api_error::{ApiError, ApiErrorKind, Objector};
pub use digest::Digest;
pub use discovery::{ApiResource, Discovery};
pub use error::{Code, SyncError};
pub use id::{GroupKind, ObjectId};
pub use keys::SecretData;
pub use live::{Live, Meta, Partial, View};
pub use manifest::{ChartPart, Manifest, Position};
pub use outcome::{Action, Outcome};
pub use owner::{Owner, Prerequisite};
pub use policy::Policy;
pub use redactor::Redactor;
pub use rendered::Rendered;
pub use report::{ObjectReport, Report, SyncReport};
pub use revision::{Location, Revision};
pub use verdict::{Health, Verdict};

/// A moment on the wall clock.
pub type Time = chrono::DateTime<chrono::Utc>;
