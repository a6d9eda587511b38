//! What a pass would write, worked out beside a Sync's own passes and without disturbing them.

use crate::engine::{self, Options, SyncContext};
use crate::model::ledger::LedgerRoot;
use crate::model::{Action, ObjectReport, SyncReport};
use crate::resolve::tree::Fixed;
use std::sync::Arc;
use std::time::Instant;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// The newest revision, whatever keeps the Sync from it.
    Source,
    /// What the next pass would apply, which may be a pinned release.
    NextPass,
    Release(u64),
    /// A revision that waits at the gate.
    Waiting(String),
}

/// A report of only the objects that would change, fail or be held. Any answer of the source from `since` on will do.
pub async fn preview(ctx: &SyncContext, root: &LedgerRoot, target: &Target, since: Instant) -> SyncReport {
    let mut ctx = SyncContext { cache: Arc::default(), children: None, progress: None, ..ctx.clone() };
    ctx.options = Options { asked_since: Some(since), shows_all_diffs: true, ..Options::default() };
    // A gate keeps the Sync at its release until a pass is let through.
    let kept = root.history.last().filter(|_| root.gate.waiting.is_some() && root.controls.pin.is_none());
    match target {
        Target::Source => ctx.options.ignores_rollbacks = true,
        Target::NextPass => ctx.options.release = kept.map(|release| release.number),
        Target::Release(number) => ctx.options.release = Some(*number),
        Target::Waiting(revision) => {
            let offer = root.gate.offers.iter().rfind(|it| it.version.revision.id == *revision);
            let then = offer.and_then(|offer| ctx.manifests.under(offer.version.settings.as_ref()?));
            ctx.manifests = Arc::new(Fixed { revision: revision.clone(), inner: then.unwrap_or(ctx.manifests) });
        }
    }
    let mut report = engine::preview(&ctx).await.into_inner();
    report.objects.retain(is_pending);
    report.objects.shrink_to_fit();
    report
}

fn is_pending(object: &ObjectReport) -> bool {
    object.differs() || object.action.is_change() || matches!(object.action, Action::Hold | Action::Fail)
}
