//! Notices Pods coming and going, which decides whether a Deployment is rolled out. One watch serves a namespace.

use super::suspects::Suspects;
use crate::cluster::{Cluster, Query, WatchEvent, locked};
use crate::model::{ApiResource, ObjectId, Partial};
use futures::StreamExt as _;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, Weak};
use tokio::task::AbortHandle;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone)]
pub struct PodWatches {
    target: Cluster,
    namespaces: Arc<Mutex<BTreeMap<String, Weak<Watch>>>>,
}

/// A namespace's Pod watch, which ends when its last follower drops it.
struct Watch {
    followers: Arc<Mutex<Vec<Weak<Follower>>>>,
    task: AbortHandle,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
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
        Self { target: target.clone(), namespaces: Arc::default() }
    }

    pub fn follow(&self, suspects: &Arc<Suspects>) -> Following {
        let follower = Arc::new(Follower { selectors: Mutex::default(), suspects: suspects.clone() });
        Following { all: self.clone(), follower, watches: BTreeMap::new() }
    }

    fn join(&self, namespace: &str, follower: &Arc<Follower>) -> Arc<Watch> {
        let mut namespaces = locked(&self.namespaces);
        namespaces.retain(|_, watch| watch.strong_count() > 0);
        let watch = namespaces.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            let followers = Arc::<Mutex<Vec<_>>>::default();
            let task = tokio::spawn(relay(self.target.clone(), namespace.into(), followers.clone())).abort_handle();
            Arc::new(Watch { followers, task })
        });
        namespaces.insert(namespace.into(), Arc::downgrade(&watch));
        let mut followers = locked(&watch.followers);
        let follower = Arc::downgrade(follower);
        followers.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&follower));
        followers.push(follower);
        watch.clone()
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

async fn relay(target: Cluster, namespace: String, followers: Arc<Mutex<Vec<Weak<Follower>>>>) {
    let mut changes =
        target.watch::<Partial>(&ApiResource::pods(), Query { cached: true, ..Query::within(&namespace) });
    while let Some(change) = changes.next().await {
        let pod = match change {
            WatchEvent::Put(pod) | WatchEvent::Gone(pod) => Some(pod.metadata),
            WatchEvent::Listed(_) => None,
            WatchEvent::Broken(_) | WatchEvent::Resumed => continue,
        };
        let selects = |labels: &Labels| {
            pod.as_ref().is_none_or(|pod| labels.iter().all(|(key, value)| pod.label(key) == Some(value)))
        };
        for follower in locked(&followers).iter().filter_map(Weak::upgrade) {
            for (id, labels) in locked(&follower.selectors).iter() {
                if id.namespace == namespace && selects(labels) {
                    follower.suspects.add(id, false);
                }
            }
        }
    }
}
