//! The engine: one pass, a repair, a retirement. It does not know which front door called it.

mod autoscalers;
pub mod config;
mod delete;
mod dependants;
mod examine;
mod expiry;
mod foresee;
mod hooks;
mod intake;
mod job;
mod journal;
mod memory;
mod moves;
mod notice;
mod observe;
mod pass;
mod proof;
mod readiness;
mod repair;
mod retire;
mod run;
mod status;
mod survey;
mod verdict;
mod wait;
mod write;

pub use crate::plan::prune::AllowPrune;
pub use intake::{ConfigReader, Intake, Standing, references};
pub use job::{Job, Offer, Offered, Options, Progress, Rendering, Supply, Trust, user_name};
pub use memory::Memory;
pub use notice::{Announcer, waiting_for};
pub use pass::{preview, sync};
pub use proof::Proof;
pub use readiness::{POLL, Wanted, await_ready, awaits_dependencies, until_ready};
pub use repair::{Drift, Repaired, Unrepaired, refresh_health, repair, track};
pub use retire::{Retirement, retire};
pub use status::{fill_in_health, renew_health, status};

use crate::model::{Code, Problem};

fn first_of(problems: Vec<Problem>) -> Problem {
    problems.into_iter().next().unwrap_or_else(|| Problem::new(Code::Render, "it cannot be rendered"))
}
