//! `sync --once`: starts the daemon's worker for each Sync, and prints the reports when all have ended.

use super::context::interruption;
use super::loader::{Loaded, Loader};
use super::progress::Meter;
use super::{Context, Exit, Failure, view};
use crate::api::member::Hop;
use crate::api::sync::Sync;
use crate::cluster::locked;
use crate::daemon::{Adapter, Manager, Mode, SyncAdapter, SyncEvent, Triggers};
use crate::engine::{ObjectCache, Options, SyncContext};
use crate::model::report::as_tree;
use crate::model::{Code, Owner, Report, SyncError, SyncReport};
use futures::future::BoxFuture;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

/// Shows the pass's progress, and keeps its report.
struct OnceAdapter {
    inner: SyncAdapter,
    /// Those of the whole run, children included.
    reports: Arc<Mutex<BTreeMap<Owner, SyncReport>>>,
}

pub async fn run(
    loader: &Loader,
    options: Options,
    console: Option<url::Url>,
    context: &Context,
) -> Result<Exit, Failure> {
    let Loaded { chosen, known_syncs } = loader.load_some()?;
    let interrupted = interruption()?;
    let resolver = context.resolver();
    loader.share_config(&resolver);
    let manager = Manager::new(resolver, Mode::Once(options), console);
    let reports: Arc<Mutex<BTreeMap<_, _>>> = Arc::default();
    let adapter = |sync: &Arc<Sync>| {
        let inner = manager.sync_adapter(sync.clone(), None);
        (sync.owner(), Arc::new(OnceAdapter { inner, reports: reports.clone() }))
    };
    let served: BTreeMap<_, _> = chosen.iter().filter(|sync| sync.spec.class == loader.class()).map(adapter).collect();
    let adapters = served.iter().map(|(owner, adapter)| (owner.clone(), adapter.clone() as _)).collect();
    manager.configure(known_syncs, served.keys().cloned().collect(), adapters);
    interrupted.run_until_cancelled(manager.finished()).await;
    manager.stop_workers().await;

    let mut reports = std::mem::take(&mut *locked(&reports));
    let report_of = |sync: &Arc<Sync>| {
        if !served.contains_key(&sync.owner()) {
            return of_another_class(sync);
        }
        let unreported = match interrupted.is_cancelled() {
            true => SyncError::new(Code::Cancelled, "interrupted before the pass began"),
            false => SyncError::new(Code::Other, "the pass crashed; please report this, and run it again"),
        };
        reports.remove(&sync.owner()).unwrap_or_else(|| SyncReport::failed(&sync.owner(), unreported))
    };
    let mut syncs: Vec<_> = chosen.iter().map(report_of).collect();
    let own = chosen.iter().zip(&syncs).filter(|(sync, _)| served.contains_key(&sync.owner()));
    let exit = if served.is_empty() { Exit::Skipped } else { Exit::of(own.map(|(_, it)| it).chain(reports.values())) };
    // An interrupted run may have children that never began.
    let is_cut_short = interrupted.is_cancelled() && chosen.iter().any(|sync| sync.spec.expand);
    syncs.extend(reports.into_values());
    let report = Report { syncs: as_tree(syncs, SyncReport::names).into_iter().map(|(_, report)| report).collect() };
    let printed = view::print_passes(&report, context.output, &|held| {
        let approve = context.approve_command(held);
        format!("run `{approve}` and sync again; or pass --allow-prune, or --allow-prune=data where data would go")
    });
    manager.shut_down().await;
    printed?;
    Ok(if is_cut_short { Exit::Failed } else { exit })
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
            let sync = self.inner.sync();
            let progress = Arc::new(Meter::new(&sync.name)).listener();
            Ok(SyncContext { progress, ..connect(sync, self.inner.context(cache)).await? })
        })
    }

    fn on_event(&self, event: SyncEvent<'_>) {
        let SyncEvent::Passed(report) = event else { return self.inner.on_event(event) };
        let sync = self.inner.sync();
        let context = if let [Hop::Context(context)] = &sync.hops()[..] { Some(context.clone()) } else { None };
        let report = SyncReport { context: context.or(report.context.clone()), ..report.clone() };
        self.inner.on_event(SyncEvent::Passed(&report));
        let mut reports = locked(&self.reports);
        let earlier = reports.remove(&sync.owner()).unwrap_or_default();
        reports.insert(sync.owner(), report.with_changes_of(&earlier));
    }

    fn on_child_left(&self, child: &Owner) {
        // What it has changed is still part of the run.
        locked(&self.reports).retain(|owner, report| owner != child || report.changes().next().is_some());
    }

    fn of_child(&self, inner: SyncAdapter) -> Arc<dyn Adapter> {
        Arc::new(Self { inner, reports: self.reports.clone() })
    }
}
