//! A worker's task: it carries out the effects of the owner's machine, and sends back how each one ended.

mod dependencies;
mod drift;
mod gate;
mod health;
mod ledger;
mod pass;
mod pass_logger;
mod services;
mod source;
mod task;

pub use services::{Mode, SYNCS_AT_ONCE, Services};
pub use task::spawn;
