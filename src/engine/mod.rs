//! The engine: passes, repairs and finalization. It does not know which adapter or command called it.

mod autoscalers;
mod cache;
mod census;
pub mod context;
mod declared;
mod delete;
mod dependants;
mod expiry;
pub mod family;
mod finalization;
mod hooks;
mod inspection;
mod listing;
mod moves;
mod namespace;
mod notice;
pub mod operation;
mod pass;
mod prediction;
mod preflight;
mod proof;
mod readiness;
mod repair;
mod session;
pub mod soak;
mod status;
mod successors;
mod verdict;
mod wait;
mod write;

pub use crate::plan::prune::AllowPrune;
pub use cache::ObjectCache;
pub use context::{
    Artifact, ArtifactFuture, ChangeDetection, Listener, ManifestSource, Options, Progress, Rendering, SyncContext,
    user_name,
};
pub use declared::{Declared, cached, declared};
pub use finalization::{Finalization, finalize};
pub use inspection::is_sync;
pub use notice::{Announcer, waiting_for};
pub use pass::{Recalled, preview, sync};
pub use proof::Proof;
pub use readiness::{POLL, Wanted, await_ready, until_ready};
pub use repair::{Drift, RepairOutcome, Unrepaired, refresh_health, repair, track};
pub use status::{fill_in_health, renew_health, status};

use crate::model::{Code, SyncError};

pub fn first_of(problems: Vec<SyncError>) -> SyncError {
    problems.into_iter().next().unwrap_or_else(|| SyncError::new(Code::Render, "it cannot be rendered"))
}
