//! How much input is accepted. Each limit is far above real use; `docs/limits.md` lists them.

use super::{Code, SyncError};
use std::fmt::Display;

const MIB: u64 = 1 << 20;

/// One file. A larger one is refused unread.
pub const FILE_BYTES: u64 = 64 * MIB;
/// Levels of maps and lists in a document. `serde_json`, which reads manifests back, stops at 128.
pub const NESTING: usize = 100;
/// Maps, lists and scalars in one object. The largest CRDs have about a twentieth of this.
pub const OBJECT_VALUES: usize = 1_000_000;
/// What YAML anchors and aliases may copy in one document.
pub const DOCUMENT_ALIAS_BYTES: u64 = 4 * MIB;
/// What YAML anchors and aliases may copy in all the files of a Sync.
pub const ALIAS_BYTES: u64 = 32 * MIB;
/// Objects in one Sync or ManagedResource.
pub const OBJECTS: usize = 250_000;
/// All the objects of one Sync, as JSON.
pub const RENDERED_BYTES: u64 = 1024 * MIB;
/// Files and folders that one Sync looks at.
pub const FILES: usize = 1_000_000;
/// Folders within folders, bases within bases, and charts within charts.
pub const FOLDER_DEPTH: usize = 64;
/// Entries of `helmCharts` in one build, counted for each use of a base.
pub const INFLATED_CHARTS: usize = 500;
/// Levels of children below a root.
pub const TREE_DEPTH: usize = 16;
/// Syncs in one tree.
pub const TREE_SYNCS: usize = 5000;
/// Pairs of a set's Syncs of which one is promoted after the other.
pub const STAGE_LINKS: usize = 100_000;
/// Applications of one ApplicationSet, and sets of parameters from any one of its generators.
pub const GENERATED_APPLICATIONS: usize = 10_000;
/// The files, parameters and documents that one ApplicationSet or SyncSet reads and makes.
pub const GENERATED_BYTES: u64 = 128 * MIB;
/// Symbolic links followed for one path, as on Linux.
pub const LINKS: usize = 40;
/// What substitution may read, compare and write for one object.
pub const SUBSTITUTED_BYTES: u64 = 4 * MIB;
/// What one compressed input, such as a bundle or a chart archive, may expand to.
pub const DECOMPRESSED_BYTES: u64 = 128 * MIB;
/// The files of one kustomization or chart together.
pub const RENDERER_INPUT_BYTES: u64 = 256 * MIB;
/// What one run of kustomize, Helm or sops may print, and what variables may add to one file.
pub const RENDERER_OUTPUT_BYTES: u64 = 128 * MIB;
/// The memory of one run of kustomize, Helm or sops.
pub const RENDERER_MEMORY_BYTES: u64 = 4096 * MIB;
/// One list that a chart's `lookup` asks for.
pub const LOOKUP_BYTES: u64 = 128 * MIB;
/// The items that `helm.parameters` and target paths add to the lists of one chart's values.
pub const ASSIGNED_ITEMS: usize = 65_536;
/// One of Argo CD's patterns, as it is written.
pub const PATTERN_BYTES: usize = 4096;
/// The choices among the braces of one pattern. Braces multiply, so a short pattern could stand for millions.
pub const PATTERN_CHOICES: usize = 1024;
/// All those choices, written out.
pub const PATTERN_CHOICES_BYTES: usize = 32 << 10;
/// The body of a push webhook. GitHub sends at most 25 MB.
pub const WEBHOOK_BODY_BYTES: usize = 25 << 20;
/// Push webhooks a second.
pub const WEBHOOK_RATE: u32 = 50;

/// A limit in bytes, as messages and the manual write it.
pub fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", bytes / MIB)
}

/// The error for `what` exceeding `limit`.
pub fn exceeded(what: impl Display, limit: impl Display) -> SyncError {
    SyncError::new(Code::Limit, format!("{what} is past the limit of {limit}"))
}
