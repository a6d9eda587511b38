//! The daemon: it keeps any number of owners converged, each by its own triggers.
//!
//! A front door puts an owner into the [`Manager`], which gives it a seat. Five loops share the seat's state and wake
//! one another through it: `polls` looks at the source, `controls` at the ledger, `passes` runs the engine, `repairs`
//! undoes drift and `verdicts` keeps health current. The fleet's `watches` feed them all.

mod adapter;
mod backoff;
mod config;
mod controls;
mod coverage;
mod dependencies;
pub mod drift_log;
mod files;
mod gate;
pub mod heap;
mod manager;
pub mod metrics;
mod pass_logger;
mod passes;
mod polls;
mod reachability;
mod repairs;
mod routing;
mod seat;
pub mod sharding;
pub mod status_store;
pub mod systemd;
mod verdicts;
mod watches;

pub use adapter::{Adapter, SyncAdapter, SyncEvent, Triggers};
pub use config::{Config, Configured};
pub use manager::Manager;
pub use status_store::StatusStore;
