//! Keeps one dead or slow cluster from delaying the others. No Sync of a tree runs until all are read.

use crate::api::member::Hop;
use crate::api::sync::Sync;
use crate::cluster::{Cluster, locked};
use crate::model::SyncError;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const MAX_WAIT: Duration = Duration::from_secs(2);
/// A cluster that has answered nothing for this long is probed.
const SUSPICION: Duration = Duration::from_millis(250);
/// For this long, a cluster that has failed to answer is not waited for again.
const MEMORY: Duration = Duration::from_secs(120);

/// When each cluster last failed to answer. Clones share one state.
#[derive(Clone, Default)]
pub struct Silent(Arc<Mutex<HashMap<Vec<Hop>, Instant>>>);

/// Whether the tree can do with a reading that has not seen the Sync's cluster. Its own pass sees that in any case.
pub fn may_be_passed_over(sync: &Sync) -> bool {
    !sync.spec.expand && sync.spec.cluster.is_some()
}

/// Resolves if the cluster refuses connections. A request would be tried again for seconds before it said so.
pub async fn refusal(cluster: &Cluster) {
    tokio::time::sleep(SUSPICION).await;
    if cluster.silent_for() < SUSPICION || cluster.as_agent().probe_twice(MAX_WAIT).await.is_ok() {
        std::future::pending().await
    }
}

impl Silent {
    /// `None` if the Sync's cluster gives no answer in good time. `question` gives `None` if it is refused.
    pub async fn ask<T>(&self, sync: &Sync, question: impl Future<Output = Result<Option<T>, SyncError>>) -> Option<T> {
        let hops = sync.hops();
        if locked(&self.0).get(&hops).is_some_and(|since| since.elapsed() < MEMORY) {
            return None;
        }
        let answer = tokio::time::timeout(MAX_WAIT, question).await;
        if matches!(answer, Err(_) | Ok(Ok(None))) {
            let mut silent = locked(&self.0);
            silent.retain(|_, since| since.elapsed() < MEMORY);
            silent.insert(hops, Instant::now());
        }
        answer.ok()?.ok()?
    }
}
