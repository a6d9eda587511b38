//! Metadata watches that workers share: one for each connection, kind and query, for as long as anyone subscribes.

use super::backoff::doubled;
use super::handle::{Handle, Workers};
use super::machine::{Event, Priority, Request};
use super::routing::{Listed, Purpose, Router, WatchKey};
use crate::cluster::{Cluster, Query, WatchEvent, locked};
use crate::model::{ApiError, ApiErrorKind, Partial};
use futures::StreamExt as _;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

/// A watch that has lasted this long was allowed, so a refusal after it may come from a server that is starting.
const PROVEN: Duration = Duration::from_secs(3);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(120);
const ASK_AGAIN_WITHIN: Duration = Duration::from_secs(3600);

/// Past this many watches on single objects or namespaces of one kind, one on all namespaces serves the rest.
pub const MAX_NARROW: usize = 16;

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WatchState {
    Current,
    Starting,
    Broken,
    Refused,
}

/// Clones share one state.
#[derive(Clone)]
pub struct SharedWatches {
    workers: Workers,
    running: Arc<Mutex<HashMap<WatchKey, Weak<Watch>>>>,
    /// When each watch on all namespaces was last refused.
    refused: Arc<Mutex<HashMap<WatchKey, Instant>>>,
}

pub struct Watch {
    pub router: Router,
    pub cluster: Cluster,
    state: watch::Sender<WatchState>,
    _running: DropGuard,
}

/// Keeps a watch running, and its events coming to one worker.
pub struct Subscription {
    pub watch: Arc<Watch>,
    number: u64,
}

impl SharedWatches {
    pub fn new(workers: Workers) -> Self {
        Self { workers, running: Arc::default(), refused: Arc::default() }
    }

    /// Each watch takes a connection, so many narrow ones give way to one on all namespaces, where RBAC allows.
    fn widened(&self, narrow: WatchKey) -> WatchKey {
        let wide = WatchKey { query: Query::labelled("", &narrow.query.labels), ..narrow.clone() };
        if locked(&self.refused).get(&wide).is_some_and(|at| at.elapsed() < ASK_AGAIN_WITHIN) {
            return narrow;
        }
        let running = locked(&self.running);
        let is_running = |key: &WatchKey| running.get(key).is_some_and(|watch| watch.strong_count() > 0);
        let is_alike = |key: &&WatchKey| {
            (key.purpose, key.connection, &key.resource) == (wide.purpose, wide.connection, &wide.resource)
        };
        let many = || running.keys().filter(is_alike).filter(|key| is_running(key)).count() >= MAX_NARROW;
        if !is_running(&narrow) && (is_running(&wide) || many()) { wide } else { narrow }
    }

    pub fn subscribe(&self, worker: &Arc<Handle>, cluster: &Cluster, key: WatchKey) -> Subscription {
        let key = if key.purpose == Purpose::Objects { key } else { self.widened(key) };
        let subscribe = |watch: Arc<Watch>| {
            let number = fastrand::u64(..);
            locked(&watch.router.subscribers).insert(number, Arc::downgrade(worker));
            Subscription { watch, number }
        };
        let mut running = locked(&self.running);
        if let Some(watch) = running.get(&key).and_then(Weak::upgrade) {
            return subscribe(watch);
        }
        let stop = CancellationToken::new();
        let first = subscribe(Arc::new(Watch {
            router: Router::new(key.clone(), self.workers.clone()),
            cluster: cluster.as_agent(),
            state: watch::Sender::new(WatchState::Starting),
            _running: stop.clone().drop_guard(),
        }));
        running.retain(|_, watch| watch.strong_count() > 0);
        running.insert(key, Arc::downgrade(&first.watch));
        tokio::spawn(stop.run_until_cancelled_owned(run(Arc::downgrade(&first.watch), self.clone())));
        first
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        locked(&self.watch.router.subscribers).remove(&self.number);
    }
}

impl Watch {
    pub fn state(&self) -> WatchState {
        *self.state.borrow()
    }

    /// Whether the narrow watches that it stands in for must be used after all.
    pub fn is_too_wide(&self) -> bool {
        self.is_widened() && self.state() == WatchState::Refused
    }

    /// Whether it stands in for many narrow ones.
    fn is_widened(&self) -> bool {
        self.router.key.purpose != Purpose::Objects && self.router.key.query.namespace.is_empty()
    }

    /// Resolves once the first list has come, or has failed.
    pub async fn started(&self) {
        let _ = self.state.subscribe().wait_for(|state| *state != WatchState::Starting).await;
    }

    fn enter(&self, state: WatchState, error: Option<&ApiError>) {
        let before = self.state.send_replace(state);
        if before == state {
            return;
        }
        let WatchKey { resource, query, .. } = &self.router.key;
        let place = if query.namespace.is_empty() { String::new() } else { format!(" in {}", query.namespace) };
        let what = format!("{}{place}", resource.plural);
        match error {
            None if before == WatchState::Broken => tracing::info!("the watch of {what} is back"),
            None => {}
            // Each namespace is tried next.
            Some(_) if state == WatchState::Refused && resource.namespaced && place.is_empty() => {}
            Some(why) if state == WatchState::Refused => {
                tracing::warn!("cannot watch {what}, so changes there are found by a pass on each interval: {why}");
            }
            Some(why) => tracing::warn!("the watch of {what} broke, and is being restored: {why}"),
        }
        if [before, state].contains(&WatchState::Refused) {
            self.router.subscribers().iter().for_each(|worker| worker.cache.signal_scopes());
        }
    }
}

/// The task holds the watch only while it handles an event, so that the last subscriber to leave ends it.
async fn run(watch: Weak<Watch>, shared: SharedWatches) -> Option<()> {
    let mut refusals = 0;
    let mut has_worked = false;
    loop {
        let mut changes = {
            let weak = watch.clone();
            let sift = move |object: Partial| match weak.upgrade() {
                Some(watch) => watch.router.route_listed(object),
                None => Listed::Kept(Box::new(object.metadata)),
            };
            let watch = watch.upgrade()?;
            watch.cluster.watch_sifting(&watch.router.key.resource, watch.router.key.query.clone(), sift)
        };
        let mut listed_at = None;
        while let Some(change) = changes.next().await {
            let watch = watch.upgrade()?;
            match change {
                WatchEvent::Broken(error) if error.why == ApiErrorKind::Forbidden => {
                    if watch.is_widened() {
                        locked(&shared.refused).insert(watch.router.key.clone(), Instant::now());
                        // Each subscribes again when it loads its context.
                        let reload = || Event::ReloadRequested(Request::new(Priority::Overtake));
                        watch.router.subscribers().iter().for_each(|worker| worker.send(reload()));
                    }
                    watch.enter(WatchState::Refused, Some(&error));
                    break;
                }
                WatchEvent::Broken(error) => watch.enter(WatchState::Broken, Some(&error)),
                change => {
                    listed_at.get_or_insert_with(Instant::now);
                    watch.router.route(change);
                    if watch.state() != WatchState::Current {
                        watch.enter(WatchState::Current, None);
                    }
                }
            }
        }
        drop(changes);
        if listed_at.is_some_and(|at| at.elapsed() > PROVEN) {
            refusals = 0;
            has_worked = true;
        }
        let first_pause = if has_worked { Duration::from_secs(1) } else { ASK_AGAIN_AFTER };
        tokio::time::sleep(doubled(first_pause, refusals).min(ASK_AGAIN_WITHIN)).await;
        refusals += 1;
    }
}
