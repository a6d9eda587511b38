//! One list for several owners that each want their objects of a kind at about the same time.
//!
//! The list is requested after the last of them has asked, so no answer is older than a list of one's own would be.

use super::wish::{Key, Wish};
use super::{Cluster, Query, locked};
use crate::model::{ApiError, View};
use std::any::TypeId;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::{Notify, oneshot};

/// A batch leaves once nobody has joined it for this long,
const LULL: Duration = Duration::from_millis(6);
/// or once it is this old.
const MAX_WAIT: Duration = Duration::from_millis(50);
/// Fewer owners are served sooner by their own requests, for which the server need not look at other namespaces.
const MIN_OWNERS: usize = 4;
/// Keeps the selector within the 8 KiB that proxies allow a request's first line.
const MAX_OWNERS: usize = 128;
/// A batch is held whole, while a list of one's own is digested a page at a time.
const MAX_OBJECTS: usize = 1000;

struct Batch<T> {
    members: Mutex<Members<T>>,
    joined: Notify,
}

struct Members<T> {
    by_label: BTreeMap<String, oneshot::Sender<Result<Vec<T>, ApiError>>>,
    namespaces: BTreeSet<String>,
    expected: usize,
}

impl Cluster {
    /// Returns `None` if the owner must ask by itself: too few others have asked, or the wider list is refused or too long.
    /// The objects may be of any namespace.
    pub async fn list_with_others<T: View>(&self, wish: Wish<'_>) -> Option<Result<Vec<T>, ApiError>> {
        if !self.has_many_passes() || wish.expected > MAX_OBJECTS / MIN_OWNERS {
            return None;
        }
        self.join(wish)?.await.ok()
    }

    /// Whether so many passes are under way that the server's work counts for more than a round trip.
    pub(super) fn has_many_passes(&self) -> bool {
        self.scopes() >= MIN_OWNERS
    }

    fn scopes(&self) -> usize {
        self.server.scopes.load(Ordering::Relaxed)
    }

    fn join<T: View>(&self, wish: Wish<'_>) -> Option<oneshot::Receiver<Result<Vec<T>, ApiError>>> {
        let Wish { resource, label: (label, value), among, namespace, is_private, cached, expected } = wish;
        let acting_as = self.acting_as.clone();
        let key = Key {
            view: TypeId::of::<T>(),
            acting_as,
            resource: resource.clone(),
            selector: (label, among),
            private_to: is_private.then(|| namespace.into()),
            cached,
        };
        let mut open = locked(&self.server.batches);
        let start = || {
            let members = Members { by_label: BTreeMap::new(), namespaces: BTreeSet::new(), expected: 0 };
            let batch = Arc::new(Batch::<T> { members: Mutex::new(members), joined: Notify::new() });
            let cluster = Self { acting_as: self.acting_as.clone(), ..self.as_agent() };
            tokio::spawn(cluster.serve(key.clone(), batch.clone()));
            batch as _
        };
        let batch = open.entry(key.clone()).or_insert_with(start).clone().downcast::<Batch<T>>().ok()?;
        let mut members = locked(&batch.members);
        if members.by_label.contains_key(&value) {
            return None;
        }
        let (sender, receiver) = oneshot::channel();
        members.by_label.insert(value, sender);
        members.namespaces.insert(namespace.into());
        members.expected += expected;
        if members.by_label.len() >= MAX_OWNERS || members.expected >= MAX_OBJECTS {
            open.remove(&key);
        }
        batch.joined.notify_one();
        Some(receiver)
    }

    async fn serve<T: View>(self, key: Key, batch: Arc<Batch<T>>) {
        let opened = Instant::now();
        let may_grow = || locked(&batch.members).by_label.len() < self.scopes() && opened.elapsed() < MAX_WAIT;
        while may_grow() && tokio::time::timeout(LULL, batch.joined.notified()).await.is_ok() {}
        let (by_label, mut namespaces, expected) = {
            let mut open = locked(&self.server.batches);
            if open.get(&key).is_some_and(|it| std::ptr::addr_eq(Arc::as_ptr(it), Arc::as_ptr(&batch))) {
                open.remove(&key);
            }
            let members = &mut *locked(&batch.members);
            (std::mem::take(&mut members.by_label), std::mem::take(&mut members.namespaces), members.expected)
        };
        if by_label.len() < MIN_OWNERS {
            return;
        }
        let (label, among) = key.selector;
        let namespace = namespaces.pop_first().filter(|_| namespaces.is_empty()).unwrap_or_default();
        let values = by_label.keys().map(String::as_str).collect::<Vec<_>>().join(",");
        let selector = format!("{label} in ({values}),{among}");
        let query = Query { cached: key.cached, ..Query::labelled(&namespace, selector.trim_end_matches(',')) };
        match self.list_if_few::<T>(&key.resource, &query, 2 * expected).await {
            Ok(Some(objects)) => {
                let mut shares = HashMap::<String, Vec<T>>::new();
                for object in objects {
                    shares.entry(object.meta().label(label).unwrap_or_default().into()).or_default().push(object);
                }
                by_label.into_iter().for_each(|(value, it)| _ = it.send(Ok(shares.remove(&value).unwrap_or_default())));
            }
            // Each would only wait as long again.
            Err(refusal) if refusal.is_transient() => {
                by_label.into_values().for_each(|it| _ = it.send(Err(refusal.clone())))
            }
            Ok(None) | Err(_) => {}
        }
    }
}
