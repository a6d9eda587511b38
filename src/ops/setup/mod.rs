//! Putting the agent into a cluster, taking it out, and finding what is wrong with a set-up.

pub mod agent;
pub mod bootstrap;
pub mod findings;
pub mod keys;
mod requirements;
pub mod root;
mod step;
pub mod uninstall;

pub use step::Step;
