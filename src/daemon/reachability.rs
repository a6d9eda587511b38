//! Whether an API server answers. An idle watch looks the same as one on a server that hangs, so the server is asked
//! when someone reads the status after a quiet spell.

use crate::cluster::Cluster;
use crate::model::SyncError;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::watch;

/// How long an answer counts as proof.
const TRUSTED_FOR: Duration = Duration::from_secs(10);
/// For each of the two tries of a probe.
const MAX_WAIT: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Shared by the Syncs of one connection.
pub struct Reachability {
    pub cluster: Cluster,
    state: watch::Sender<State>,
}

#[derive(PartialEq)]
enum State {
    Answering,
    Probing,
    /// It is probed until it answers again.
    Down(SyncError),
}

impl Reachability {
    pub fn new(cluster: &Cluster) -> Self {
        let state = watch::Sender::new(State::Answering);
        Self { cluster: cluster.as_agent(), state }
    }

    pub fn outage(&self) -> Option<SyncError> {
        if let State::Down(problem) = &*self.state.borrow() { Some(problem.clone()) } else { None }
    }

    /// Resolves once [`Self::outage`] is up to date.
    pub async fn refresh(self: Arc<Self>) {
        if self.cluster.silent_for() > TRUSTED_FOR {
            self.probe();
        }
        let _ = self.state.subscribe().wait_for(|state| *state != State::Probing).await;
    }

    /// Starts probing, unless that is under way.
    fn probe(self: &Arc<Self>) {
        let start = |state: &mut State| {
            let is_idle = *state == State::Answering;
            if is_idle {
                *state = State::Probing;
            }
            is_idle
        };
        if self.state.send_if_modified(start) {
            tokio::spawn(probe_until_answered(Arc::downgrade(self)));
        }
    }
}

/// Also ends when no Sync uses the connection any more.
async fn probe_until_answered(server: Weak<Reachability>) {
    while let Some(server) = server.upgrade() {
        match server.cluster.probe_twice(MAX_WAIT).await {
            Ok(()) => {
                if let State::Down(_) = server.state.send_replace(State::Answering) {
                    tracing::info!("the API server at {} answers again", server.cluster.address());
                }
                return;
            }
            Err(problem) => {
                if server.state.send_replace(State::Down(problem.clone())) == State::Probing {
                    tracing::warn!("{problem}");
                }
            }
        }
        drop(server);
        tokio::time::sleep(RETRY_AFTER).await;
    }
}
