//! Keeps an owner's health current between passes.

use super::services::Worker;
use crate::daemon::adapter::SyncEvent;
use crate::daemon::machine::{Event, Machine};
use crate::engine::{self, SyncContext};
use crate::model::{ObjectId, Outcome};
use crate::plan::dependency;
use std::sync::Arc;

pub async fn read(worker: Arc<Worker>, ctx: Arc<SyncContext>, objects: Vec<ObjectId>) -> Event {
    if engine::refresh_health(&ctx, &objects).await {
        announce(&worker);
        follow_soak(&worker, &ctx).await;
    }
    worker.handle.send(Event::StatusAwaited(ctx.cache.awaiting_status()));
    Event::HealthRead(ctx.cache.with_stale_health(objects))
}

pub fn announce(worker: &Worker) {
    let Some(report) = worker.status.report() else { return };
    worker.handle.send(Event::HealthChanged {
        unready: dependency::lacks_health(&report),
        is_settled: report.is_settled(),
        // A pass that has failed is tried again in any case.
        has_work: report.outcome != Outcome::Failed && worker.handle.cache.verdicts_call_for_a_pass(),
    });
    worker.handle.announce(SyncEvent::Health(&report));
}

/// Finds drift and health when no pass has reached the objects, as when the source is broken from the start.
pub async fn catch_up(worker: &Worker) {
    let handle = &worker.handle;
    if !worker.watches.list_if_unsynced().await {
        return;
    }
    if let Some(ctx) = handle.context().filter(|_| handle.read(Machine::is_serving)) {
        if let Err(error) = Box::pin(engine::fill_in_health(&ctx)).await {
            tracing::debug!(sync = %handle.owner, "health stays unknown: {error}");
        }
        handle.send(Event::HealthLoaded);
        handle.send(Event::StatusAwaited(handle.cache.awaiting_status()));
        announce(worker);
        follow_soak(worker, &ctx).await;
    }
    worker.watches.mark_synced();
}

async fn follow_soak(worker: &Worker, ctx: &SyncContext) {
    if let Some(report) = worker.status.report() {
        Box::pin(engine::soak::follow(ctx, &report, &mut *worker.soak.lock().await)).await;
    }
}
