//! How long each release has been healthy. Any Sync records this, since another may be promoted after it.

use crate::model::Time;
use crate::model::ledger::LedgerRoot;
use crate::model::release::{Release, Soak};

/// Takes in the present health of the release `number`, if that is still the newest and is applied.
pub fn observe(root: &mut LedgerRoot, number: u64, is_healthy: bool, now: Time) {
    if let Some(last) = root.history.last_mut().filter(|last| last.number == number && last.applied) {
        last.soak = is_healthy.then(|| last.soak.unwrap_or(Soak { since: now, until: None }));
    }
}

/// Ends the soak of a release that makes way for the next. `is_healthy` is `None` if the pass could not tell.
pub fn close(release: &mut Release, is_healthy: Option<bool>, now: Time) {
    let since = match is_healthy {
        Some(false) => None,
        Some(true) if release.applied => Some(release.soak.map_or(now, |soak| soak.since)),
        _ => release.soak.map(|soak| soak.since),
    };
    release.soak = since.map(|since| Soak { since, until: Some(now) });
}

/// A rollback disowns every release that it undoes, and not only the newest. A bare commit may undo any.
pub fn undo(history: &mut [Release], returns_to: Option<u64>) {
    history.iter_mut().filter(|it| returns_to.is_none_or(|to| it.origin() > to)).for_each(|it| it.soak = None);
}
