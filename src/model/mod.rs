//! The plain values that every other folder shares.

pub mod catalog;
pub mod chart;
pub mod digest;
pub mod id;
pub mod keys;
pub mod ledger;
pub mod limits;
pub mod live;
pub mod manifest;
pub mod outcome;
pub mod owner;
pub mod policy;
pub mod problem;
pub mod profile;
pub mod redactor;
pub mod refusal;
pub mod release;
pub mod rendered;
pub mod report;
pub mod revision;
pub mod schedule;
pub mod secret;
pub mod shell;
pub mod tree;
pub mod units;
pub mod verdict;
pub mod yaml;

pub use catalog::{ApiResource, Discovery};
pub use digest::Digest;
pub use id::{GroupKind, ObjectId};
pub use keys::SecretData;
pub use live::{Live, Meta, Partial, View};
pub use manifest::{ChartPart, Manifest, Position};
pub use outcome::{Action, Outcome};
pub use owner::{Owner, Prerequisite};
pub use policy::Policy;
pub use problem::{Code, SyncError};
pub use redactor::Redactor;
pub use refusal::{ApiError, ApiErrorKind, Objector};
pub use rendered::Rendered;
pub use report::{ObjectReport, Report, SyncReport};
pub use revision::{Location, Revision};
pub use verdict::{Health, Verdict};

/// A moment on the wall clock.
pub type Time = chrono::DateTime<chrono::Utc>;
