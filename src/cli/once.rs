//! `sync --once`: starts the daemon's worker for each Sync, and prints the reports when all have ended.

use super::context::interruption;
use super::loader::{Loaded, Loader};
use super::progress::Meter;
use super::{Context, Exit, Failure, view};
use crate::api::sync::Sync;
use crate::cluster::locked;
use crate::daemon::{Adapter, Manager, Mode, SyncAdapter, SyncEvent, Triggers};
use crate::engine::{ObjectCache, Options, SyncContext};
use crate::model::{Code, Report, SyncError, SyncReport};
use futures::future::BoxFuture;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

/// Shows the pass's progress, and keeps its report.
struct OnceAdapter {
    inner: SyncAdapter,
    sync: Arc<Sync>,
    report: Mutex<Option<SyncReport>>,
}

pub async fn run(loader: &Loader, options: Options, context: &Context) -> Result<Exit, Failure> {
    let Loaded { chosen, known_syncs } = loader.load_some()?;
    let interrupted = interruption()?;
    let resolver = context.resolver();
    loader.share_config(&resolver);
    let manager = Manager::new(resolver, Mode::Once(options));
    let adapter = |sync: &Arc<Sync>| {
        let inner = manager.sync_adapter(sync.clone(), None);
        (sync.owner(), Arc::new(OnceAdapter { inner, sync: sync.clone(), report: Mutex::default() }))
    };
    let served: BTreeMap<_, _> = chosen.iter().filter(|sync| sync.spec.class == loader.class()).map(adapter).collect();
    let adapters = served.iter().map(|(owner, adapter)| (owner.clone(), adapter.clone() as _)).collect();
    manager.configure(known_syncs, served.keys().cloned().collect(), adapters);
    interrupted.run_until_cancelled(manager.finished()).await;
    manager.stop_workers().await;

    let report_of = |sync: &Arc<Sync>| {
        let Some(adapter) = served.get(&sync.owner()) else { return of_another_class(sync) };
        let unreported = match interrupted.is_cancelled() {
            true => SyncError::new(Code::Cancelled, "interrupted before the pass began"),
            false => SyncError::new(Code::Other, "the pass crashed; please report this, and run it again"),
        };
        locked(&adapter.report).take().unwrap_or_else(|| SyncReport::failed(&sync.owner(), unreported))
    };
    let report = Report { syncs: chosen.iter().map(report_of).collect() };
    let printed = view::print_passes(&report, context.output, &|held| {
        let approve = context.approve_command(held);
        format!("run `{approve}` and sync again; or pass --allow-prune, or --allow-prune=data where data would go")
    });
    manager.shut_down().await;
    printed?;
    let own = chosen.iter().zip(&report.syncs).filter(|(sync, _)| served.contains_key(&sync.owner()));
    Ok(if served.is_empty() { Exit::Skipped } else { Exit::of(own.map(|(_, report)| report)) })
}

pub fn of_another_class(sync: &Sync) -> SyncReport {
    let message = match sync.spec.class.as_str() {
        "" => "it has no class; leave out --class to serve it".into(),
        class => format!("its class is {class}; pass --class {class} to serve it"),
    };
    SyncReport::skipped(&sync.owner(), message)
}

/// Awaits `connecting`, for at most the Sync's timeout.
pub async fn connect(
    sync: &Sync,
    connecting: impl Future<Output = Result<SyncContext, SyncError>>,
) -> Result<SyncContext, SyncError> {
    tokio::time::timeout(sync.spec.timeout(), connecting).await.unwrap_or_else(|_| {
        Err(SyncError::new(Code::Timeout, "timed out while connecting to the cluster; check it with `kubectl version`"))
    })
}

impl Adapter for OnceAdapter {
    fn triggers(&self) -> Triggers {
        self.inner.triggers()
    }

    fn context(&self, cache: Arc<ObjectCache>) -> BoxFuture<'_, Result<SyncContext, SyncError>> {
        Box::pin(async move {
            let progress = Arc::new(Meter::new(&self.sync.name)).listener();
            Ok(SyncContext { progress, ..connect(&self.sync, self.inner.context(cache)).await? })
        })
    }

    fn on_event(&self, event: SyncEvent<'_>) {
        let SyncEvent::Passed(report) = event else { return };
        let context = self.sync.spec.cluster.as_ref().and_then(|cluster| cluster.context.clone());
        let mut kept = locked(&self.report);
        self.inner.on_event(SyncEvent::Passed(kept.insert(SyncReport { context, ..report.clone() })));
    }
}
