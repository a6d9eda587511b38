//! What the log says of an owner's passes: each change once.

use crate::model::revision::short;
use crate::model::{Action, Digest, ObjectReport, Outcome, Owner, SyncReport};
use std::collections::HashSet;
use std::time::Duration;
use tracing::{debug, error, info, warn};

/// More objects than this in one pass are named only at the debug level.
const MAX_NAMED: usize = 20;

#[derive(Default)]
pub struct PassLogger {
    /// What the last report said that a later one may repeat.
    said: HashSet<Digest>,
}

impl PassLogger {
    pub fn write(&mut self, owner: &Owner, report: &SyncReport, took: Duration, is_observing: bool) {
        let before = std::mem::take(&mut self.said);
        let mut is_news = |parts: &[&str]| {
            let digest = Digest::of(parts);
            self.said.insert(digest) && !before.contains(&digest)
        };
        for warning in report.warnings.iter().filter(|warning| is_news(&[warning])) {
            warn!(sync = %owner, "{warning}");
        }
        for problem in report.errors.iter().filter(|problem| is_news(&[&report.revision, &problem.message])) {
            error!(sync = %owner, "{problem}");
        }
        let mut written = 0;
        let mut has_news = false;
        for object in report.objects.iter().filter(|object| object.action.is_change() || object.action == Action::Hold)
        {
            let ObjectReport { action, message, diff, .. } = object;
            let id = object.id().to_string();
            if *action == Action::Hold {
                if is_news(&[&id, message]) {
                    warn!(sync = %owner, "the deletion of {id} is held: {message}");
                }
            } else if !is_observing && !object.is_left {
                written += 1;
                match written {
                    ..=MAX_NAMED => info!(sync = %owner, "{action} {id}"),
                    _ => debug!(sync = %owner, "{action} {id}"),
                }
            } else if is_news(&[&id, &action.to_string(), diff]) {
                has_news = true;
                info!(sync = %owner, "{id} differs from the source, and a sync would {action} it");
            }
        }
        if let Some(command) = report.approval().filter(|_| !is_observing).map(|approval| approval.command())
            && is_news(&[&command])
        {
            warn!(sync = %owner, "to release the held deletions, run `{command}`");
        }
        let summary = summary(report);
        if is_news(&[&report.revision, &report.outcome.to_string(), &report.message]) || has_news || written > 0 {
            info!(sync = %owner, seconds = took.as_millis() as f64 / 1000.0, "{summary}");
        } else {
            debug!(sync = %owner, "{summary}");
        }
    }
}

fn summary(report: &SyncReport) -> String {
    use Action::*;
    let counts = [Create, Update, Recreate, Prune, Hold, Fail, Unchanged].map(|action| (action, report.count(action)));
    let mut parts: Vec<_> =
        counts.iter().filter(|(_, count)| *count > 0).map(|(action, count)| format!("{count} {action}")).collect();
    if report.outcome == Outcome::Skipped || report.awaits_request {
        parts.clear();
    }
    parts.extend(Some(report.message.clone()).filter(|message| !message.is_empty()));
    let at = if report.revision.is_empty() { String::new() } else { format!(" at {}", short(&report.revision)) };
    let colon = if parts.is_empty() { "" } else { ": " };
    format!("{}{at}{colon}{}", report.outcome, parts.join(", "))
}
