//! The reads of the ledger that the machine asks for.

use crate::cluster::ledger::{Store, Stored};
use crate::daemon::handle::Handle;
use crate::daemon::machine::{Block, Event, Lifecycle};
use crate::engine::SyncContext;
use crate::model::ledger::LedgerRoot;
use crate::model::schedule::Windows;
use crate::model::{Meta, SyncError, Time};
use std::sync::Arc;

/// The cache answers if it has this very version.
pub async fn read(ctx: Arc<SyncContext>, version: Option<Arc<Meta>>) -> Result<Option<Arc<LedgerRoot>>, SyncError> {
    let is_cached = |stored: &Stored| version.as_ref().map_or(!stored.exists(), |version| stored.is_version(version));
    let root = match ctx.cache.ledger().filter(is_cached) {
        Some(stored) => stored.exists().then(|| stored.ledger.root.clone()),
        None => Store::new(&ctx.state_cluster, &ctx.policy.owner).root().await?,
    };
    Ok(root.map(Arc::new))
}

/// A ledger that cannot be read counts as still being deleted.
pub async fn check_deletion(handle: &Handle, ctx: Option<Arc<SyncContext>>) -> Lifecycle {
    let Some(ctx) = ctx else { return Lifecycle::Deleting };
    handle.adapter().reclaim(&ctx).await;
    match Store::new(&ctx.state_cluster, &ctx.policy.owner).root().await {
        Ok(None) => Lifecycle::Deleted,
        Ok(Some(root)) if !root.controls.retiring => Lifecycle::Serving,
        _ => Lifecycle::Deleting,
    }
}

/// Tells the machine the controls that the engine has read, unless it knows some.
pub fn send_controls(handle: &Handle) {
    if let Some(stored) = handle.cache.ledger().filter(|_| handle.read(|machine| machine.controls().is_none())) {
        handle.send(Event::ControlsLoaded(stored.ledger.root.controls.clone().into()));
    }
}

/// The suspension or the closed window that may have blocked a write since `began`.
pub fn block(ctx: &SyncContext, began: Time) -> Block {
    let suspension = ctx.cache.ledger().and_then(|stored| stored.ledger.root.controls.pause_at(began).cloned());
    let closed = Windows::new(&ctx.policy.windows)
        .ok()
        .and_then(|it| it.closed(began).or_else(|| it.closed(chrono::Utc::now())));
    let ends = [suspension.as_ref().and_then(|it| it.until), closed.and_then(|closed| closed.opens_at)];
    Block { suspension, ends_at: ends.into_iter().flatten().min() }
}
