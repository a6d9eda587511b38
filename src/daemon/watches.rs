//! Metadata watches that owners share: one for each connection, kind and query, for as long as anyone needs it.

use super::backoff::doubled;
use super::manager::Shared;
use super::routing;
use super::seat::Seat;
use crate::cluster::{Change, Cluster, Query, locked};
use crate::model::{ApiError, ApiErrorKind, ApiResource, Partial};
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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// The objects that owners manage.
    Objects,
    Ledgers,
    /// One Secret or ConfigMap that owners refer to.
    Reference,
    /// The autoscalers of a namespace where one scales an owner's workload.
    Autoscalers,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Topic {
    pub purpose: Purpose,
    pub connection: usize,
    pub resource: Arc<ApiResource>,
    pub query: Query,
}

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sight {
    Current,
    Starting,
    Broken,
    Refused,
}

#[derive(Default)]
pub struct Hub(Mutex<HashMap<Topic, Weak<Watch>>>);

pub struct Watch {
    pub topic: Topic,
    pub cluster: Cluster,
    sight: watch::Sender<Sight>,
    members: Mutex<HashMap<u64, Weak<Seat>>>,
    _running: DropGuard,
}

/// Keeps a watch running, and its seat among the members.
pub struct Membership {
    pub watch: Arc<Watch>,
    number: u64,
}

impl Hub {
    pub fn join(
        &self,
        seat: &Arc<Seat>,
        purpose: Purpose,
        cluster: &Cluster,
        resource: &Arc<ApiResource>,
        query: Query,
    ) -> Membership {
        let topic = Topic { purpose, connection: cluster.connection(), resource: resource.clone(), query };
        let subscription = |watch: Arc<Watch>| {
            let number = fastrand::u64(..);
            locked(&watch.members).insert(number, Arc::downgrade(seat));
            Membership { watch, number }
        };
        let mut watches = locked(&self.0);
        if let Some(watch) = watches.get(&topic).and_then(Weak::upgrade) {
            return subscription(watch);
        }
        let stop = CancellationToken::new();
        let joined = subscription(Arc::new(Watch {
            topic: topic.clone(),
            cluster: cluster.as_agent(),
            sight: watch::Sender::new(Sight::Starting),
            members: Mutex::default(),
            _running: stop.clone().drop_guard(),
        }));
        watches.retain(|_, watch| watch.strong_count() > 0);
        watches.insert(topic, Arc::downgrade(&joined.watch));
        tokio::spawn(stop.run_until_cancelled_owned(run(seat.shared.clone(), Arc::downgrade(&joined.watch))));
        joined
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        locked(&self.watch.members).remove(&self.number);
    }
}

impl Watch {
    pub fn sight(&self) -> Sight {
        *self.sight.borrow()
    }

    /// Resolves once the first list has come, or has failed.
    pub async fn started(&self) {
        let _ = self.sight.subscribe().wait_for(|sight| *sight != Sight::Starting).await;
    }

    pub fn members(&self) -> Vec<Arc<Seat>> {
        locked(&self.members).values().filter_map(Weak::upgrade).collect()
    }

    fn enter(&self, sight: Sight, refusal: Option<&ApiError>) {
        let before = self.sight.send_replace(sight);
        if before == sight {
            return;
        }
        let Topic { resource, query, .. } = &self.topic;
        let place = if query.namespace.is_empty() { String::new() } else { format!(" in {}", query.namespace) };
        let what = format!("{}{place}", resource.plural);
        match refusal {
            None if before == Sight::Broken => tracing::info!("the watch of {what} is back"),
            None => {}
            // Each namespace is tried next.
            Some(_) if sight == Sight::Refused && resource.namespaced && place.is_empty() => {}
            Some(why) if sight == Sight::Refused => {
                tracing::warn!("cannot watch {what}, so changes there are found by a pass on each interval: {why}");
            }
            Some(why) => tracing::warn!("the watch of {what} broke, and is being restored: {why}"),
        }
        if [before, sight].contains(&Sight::Refused) {
            self.members().iter().for_each(Seat::watch_objects);
        }
    }
}

/// It holds the watch only while it handles an event, so that the last member to leave ends it.
async fn run(shared: Arc<Shared>, watch: Weak<Watch>) -> Option<()> {
    let (mut refusals, mut has_worked, mut version) = (0, false, None);
    loop {
        let mut changes = {
            let (shared, weak, watch) = (shared.clone(), watch.clone(), watch.upgrade()?);
            let sift = move |object: Partial| match weak.upgrade() {
                Some(watch) if watch.topic.purpose == Purpose::Objects => routing::listed(&shared, &watch, object),
                _ => object,
            };
            watch.cluster.watch_sifting(&watch.topic.resource, watch.topic.query.clone(), sift)
        };
        let mut listed_at = None;
        while let Some(change) = changes.next().await {
            let watch = watch.upgrade()?;
            match change {
                Change::Broken(refusal) if refusal.why == ApiErrorKind::Forbidden => {
                    watch.enter(Sight::Refused, Some(&refusal));
                    break;
                }
                Change::Broken(refusal) => watch.enter(Sight::Broken, Some(&refusal)),
                change => {
                    listed_at.get_or_insert_with(Instant::now);
                    match watch.topic.purpose {
                        Purpose::Objects => routing::objects(&shared, &watch, change),
                        Purpose::Autoscalers => routing::autoscalers(&watch, &change),
                        Purpose::Ledgers => routing::ledgers(&shared, &watch, change),
                        Purpose::Reference => routing::reference(&watch, &mut version, change),
                    }
                    if watch.sight() != Sight::Current {
                        watch.enter(Sight::Current, None);
                    }
                }
            }
        }
        drop(changes);
        if listed_at.is_some_and(|at| at.elapsed() > PROVEN) {
            (refusals, has_worked) = (0, true);
        }
        let first_pause = if has_worked { Duration::from_secs(1) } else { ASK_AGAIN_AFTER };
        tokio::time::sleep(doubled(first_pause, refusals).min(ASK_AGAIN_WITHIN)).await;
        refusals += 1;
    }
}
