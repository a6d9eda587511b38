//! How a command ends.

use super::{logging, terminal};
use crate::model::{Code, Outcome, Owner, Report, SyncError, SyncReport};

/// The exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Succeeded = 0,
    Failed = 1,
    Usage = 2,
    Held = 3,
    Skipped = 4,
}

impl Exit {
    /// The exit status for the worst outcome among `reports`.
    pub fn of<'a>(reports: impl IntoIterator<Item = &'a SyncReport>) -> Self {
        let of = |it: &SyncReport| [Some(it.outcome.into()), it.waiting.as_ref().map(|_| Self::Skipped)];
        Self::worst(&reports.into_iter().flat_map(of).flatten().collect::<Vec<_>>())
    }

    pub fn worst(exits: &[Self]) -> Self {
        let ranked = [Self::Failed, Self::Held, Self::Skipped];
        ranked.into_iter().find(|exit| exits.contains(exit)).unwrap_or(Self::Succeeded)
    }
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Succeeded => Self::Succeeded,
            Outcome::Failed => Self::Failed,
            Outcome::Held => Self::Held,
            Outcome::Skipped => Self::Skipped,
        }
    }
}

impl From<Exit> for std::process::ExitCode {
    fn from(exit: Exit) -> Self {
        (exit as u8).into()
    }
}

/// Why a command stopped before it had a result. `?` converts one `SyncError` or several into this.
pub struct Failure {
    pub problems: Vec<SyncError>,
    pub exit: Exit,
}

impl Failure {
    /// Logs the errors. If `owner` is given, also prints them as its JSON report.
    pub fn tell(self, owner: Option<&Owner>) -> Exit {
        self.problems.iter().for_each(logging::error);
        if let Some(owner) = owner {
            let _ = terminal::print_json(&Report { syncs: vec![SyncReport::failed(owner, self.problems)] });
        }
        self.exit
    }
}

impl From<Vec<SyncError>> for Failure {
    fn from(problems: Vec<SyncError>) -> Self {
        let is_usage = problems.iter().any(|problem| problem.code == Code::Config);
        Self { problems, exit: if is_usage { Exit::Usage } else { Exit::Failed } }
    }
}

impl From<SyncError> for Failure {
    fn from(problem: SyncError) -> Self {
        vec![problem].into()
    }
}
