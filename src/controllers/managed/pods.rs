//! Notices Pods coming and going, which decides whether a Deployment is rolled out. A watch serves a namespace, or all.

use super::suspects::Suspects;
use crate::cluster::{Cluster, Query, WatchEvent, locked};
use crate::daemon::MAX_NARROW;
use crate::model::{ApiErrorKind, ApiResource, Meta, ObjectId, Partial};
use futures::stream::{BoxStream, StreamExt as _};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, Weak};
use tokio_util::sync::{CancellationToken, DropGuard};

pub type Labels = BTreeMap<String, String>;

type Namespaces = Mutex<BTreeMap<String, Weak<Watch>>>;
type Followers = Mutex<Vec<Weak<Follower>>>;

#[derive(Clone)]
pub struct PodWatches {
    target: Cluster,
    namespaces: Arc<Namespaces>,
    wide: Arc<Mutex<Weak<WideWatch>>>,
}

/// A namespace's Pod watch, which ends when its last follower drops it.
struct Watch {
    followers: Arc<Followers>,
    _running: DropGuard,
}

/// The watch on all namespaces, which stands in for the further ones since each takes a connection.
struct WideWatch {
    refused: CancellationToken,
    _running: DropGuard,
}

struct Follower {
    selectors: Mutex<BTreeMap<ObjectId, Labels>>,
    suspects: Arc<Suspects>,
}

/// The Deployments of one ManagedResource whose Pods matter.
pub struct Following {
    all: PodWatches,
    follower: Arc<Follower>,
    watches: BTreeMap<String, Arc<Watch>>,
}

impl PodWatches {
    pub fn new(target: &Cluster) -> Self {
        Self { target: target.clone(), namespaces: Arc::default(), wide: Arc::default() }
    }

    pub fn follow(&self, suspects: &Arc<Suspects>) -> Following {
        let follower = Arc::new(Follower { selectors: Mutex::default(), suspects: suspects.clone() });
        Following { all: self.clone(), follower, watches: BTreeMap::new() }
    }

    fn join(&self, namespace: &str, follower: &Arc<Follower>) -> Arc<Watch> {
        let mut namespaces = locked(&self.namespaces);
        namespaces.retain(|_, watch| watch.strong_count() > 0);
        let watch = namespaces.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            let followers = Arc::<Followers>::default();
            let wide = (namespaces.len() >= MAX_NARROW).then(|| self.wide());
            let relay = relay(self.target.clone(), namespace.into(), followers.clone(), wide);
            Arc::new(Watch { followers, _running: spawn(relay) })
        });
        namespaces.insert(namespace.into(), Arc::downgrade(&watch));
        let mut followers = locked(&watch.followers);
        let follower = Arc::downgrade(follower);
        followers.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&follower));
        followers.push(follower);
        watch.clone()
    }

    fn wide(&self) -> Arc<WideWatch> {
        let mut known = locked(&self.wide);
        let wide = known.upgrade().unwrap_or_else(|| {
            let refused = CancellationToken::new();
            let relay = relay_all(self.target.clone(), self.namespaces.clone(), refused.clone());
            Arc::new(WideWatch { refused, _running: spawn(relay) })
        });
        *known = Arc::downgrade(&wide);
        wide
    }
}

impl Following {
    pub fn set(&mut self, selectors: BTreeMap<ObjectId, Labels>) {
        let namespaces: BTreeSet<_> = selectors.keys().map(|id| id.namespace.clone()).collect();
        let mut known = locked(&self.follower.selectors);
        // A Pod may have gone between the count and now.
        selectors.keys().filter(|id| !known.contains_key(id)).for_each(|id| self.follower.suspects.add(id, false));
        *known = selectors;
        drop(known);
        self.watches.retain(|namespace, _| namespaces.contains(namespace));
        for namespace in namespaces {
            self.watches.entry(namespace).or_insert_with_key(|namespace| self.all.join(namespace, &self.follower));
        }
    }
}

/// Runs `work` until the guard is dropped.
fn spawn(work: impl Future<Output = ()> + Send + 'static) -> DropGuard {
    let stop = CancellationToken::new();
    tokio::spawn(stop.clone().run_until_cancelled_owned(work));
    stop.drop_guard()
}

fn changes(target: &Cluster, namespace: &str) -> BoxStream<'static, WatchEvent<Partial, ()>> {
    // The server's cache would send the Pods of a whole cluster in one page.
    let query = Query { cached: !namespace.is_empty(), ..Query::within(namespace) };
    target.watch_sifting(&ApiResource::pods(), query, drop)
}

/// With a `wide` watch, the namespace needs one of its own only if that is refused.
async fn relay(target: Cluster, namespace: String, followers: Arc<Followers>, wide: Option<Arc<WideWatch>>) {
    if let Some(wide) = &wide {
        wide.refused.cancelled().await;
    }
    let mut changes = changes(&target, &namespace);
    while let Some(change) = changes.next().await {
        match change {
            WatchEvent::Put(pod) | WatchEvent::Gone(pod) => tell(&followers, &namespace, Some(&pod.metadata)),
            WatchEvent::Listed(_) => tell(&followers, &namespace, None),
            WatchEvent::Broken(_) | WatchEvent::Resumed => {}
        }
    }
}

async fn relay_all(target: Cluster, namespaces: Arc<Namespaces>, refused: CancellationToken) {
    let tell_of = |namespace: &str, watch: &Weak<Watch>, pod: Option<&Meta>| {
        watch.upgrade().inspect(|watch| tell(&watch.followers, namespace, pod));
    };
    let mut changes = changes(&target, "");
    while let Some(change) = changes.next().await {
        let watches = locked(&namespaces);
        match change {
            WatchEvent::Put(Partial { metadata: pod }) | WatchEvent::Gone(Partial { metadata: pod }) => {
                watches.get(&pod.namespace).inspect(|watch| tell_of(&pod.namespace, watch, Some(&pod)));
            }
            WatchEvent::Listed(_) => watches.iter().for_each(|(namespace, watch)| tell_of(namespace, watch, None)),
            WatchEvent::Broken(error) if error.why == ApiErrorKind::Forbidden => return refused.cancel(),
            WatchEvent::Broken(_) | WatchEvent::Resumed => {}
        }
    }
}

/// Has the Deployments that select `pod` checked again, or without a Pod all those of the namespace.
fn tell(followers: &Followers, namespace: &str, pod: Option<&Meta>) {
    let selects =
        |labels: &Labels| pod.is_none_or(|pod| labels.iter().all(|(key, value)| pod.label(key) == Some(value)));
    for follower in locked(followers).iter().filter_map(Weak::upgrade) {
        for (id, labels) in locked(&follower.selectors).iter() {
            if id.namespace == namespace && selects(labels) {
                follower.suspects.add(id, false);
            }
        }
    }
}
