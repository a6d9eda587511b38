//! The daemon: it keeps any number of owners converged, each by its own triggers. `sync --once` runs on it too.
//!
//! The [`Manager`] starts a worker for each owner. A worker's `machine` decides what happens next, from the events that
//! watches, timers and its own finished work send it. The `worker` task carries out what the machine decides.

mod adapter;
mod backoff;
mod config;
mod counters;
mod files;
mod handle;
pub mod heap;
mod limiter;
mod machine;
mod manager;
pub mod metrics;
mod pool;
mod pushes;
mod reachability;
mod routing;
pub mod sharding;
pub mod status_store;
pub mod systemd;
mod tree;
mod watch_set;
mod watches;
mod worker;

pub use adapter::{Adapter, Concern, SyncAdapter, SyncEvent, Triggers, Trouble};
pub use config::{Config, Configured};
pub use manager::Manager;
pub use status_store::StatusStore;
pub use watches::MAX_NARROW;
pub use worker::{Mode, SYNCS_AT_ONCE};
