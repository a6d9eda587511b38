//! The API server, and the ledger and Lease that are kept in it.

mod apis;
mod batch;
mod connect;
mod discovery;
mod events;
mod fence;
mod gateway;
mod kubeconfig;
mod lease;
pub mod ledger;
mod lock;
mod objects;
mod pace;
mod probe;
mod request;
mod user;
mod watch;
mod wish;

pub use connect::{Access, Target};
pub use events::Event;
pub use fence::Fence;
pub use gateway::{Gateway, Show};
pub use lease::Lease;
pub use lock::locked;
pub use objects::{Precondition, Query, Write, Written};
pub use request::request_counts;
pub use user::{Permission, User};
pub use watch::WatchEvent;
pub use wish::Wish;

use crate::model::SyncError;
use crate::model::error::first_few;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// A handle on one API server. Clones share connections and discovery.
#[derive(Clone)]
pub struct Cluster {
    server: Arc<Server>,
    /// The user to impersonate.
    acting_as: Option<String>,
    request_scope: Option<Arc<RequestScope>>,
    fence: Option<Fence>,
    keeps_warnings: bool,
    retries_timeouts: bool,
    lists_from_cache: bool,
}

struct Server {
    link: connect::Link,
    /// Cached discovery, and when it was requested.
    discovery: tokio::sync::Mutex<Option<(Arc<crate::model::Discovery>, std::time::Instant)>>,
    /// The same in the form that charts need, if one has been rendered.
    capabilities: tokio::sync::Mutex<Option<(Arc<apis::Capabilities>, Instant)>>,
    user: tokio::sync::OnceCell<String>,
    /// Caps the requests in flight over all request scopes.
    in_flight: tokio::sync::Semaphore,
    most_in_flight: usize,
    /// When the server last answered with anything but a server error.
    answered_at: Mutex<Instant>,
    batches: wish::OpenBatches,
    /// How many request scopes there are.
    scopes: Arc<AtomicUsize>,
}

/// One pass's share of the server.
struct RequestScope {
    pace: pace::AdaptiveLimit,
    /// Each warning, with all that it was said about.
    warnings: Mutex<BTreeMap<String, BTreeSet<String>>>,
    scopes: Arc<AtomicUsize>,
}

impl Drop for RequestScope {
    fn drop(&mut self) {
        self.scopes.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Cluster {
    /// Loads credentials. No request is made yet.
    pub async fn connect(access: &Access, target: Target) -> Result<Self, SyncError> {
        let most_in_flight = access.concurrency.max(1);
        let server = Server {
            link: connect::Link::open(access.clone(), target).await?,
            discovery: Default::default(),
            capabilities: Default::default(),
            user: tokio::sync::OnceCell::new(),
            in_flight: tokio::sync::Semaphore::new(most_in_flight),
            most_in_flight,
            answered_at: Mutex::new(Instant::now()),
            batches: Default::default(),
            scopes: Arc::default(),
        };
        Ok(Self::of(Arc::new(server)))
    }

    fn of(server: Arc<Server>) -> Self {
        Self {
            server,
            acting_as: None,
            request_scope: None,
            fence: None,
            keeps_warnings: true,
            retries_timeouts: true,
            lists_from_cache: false,
        }
    }

    /// The namespace of the kubeconfig's context, or of the Pod.
    pub fn default_namespace(&self) -> String {
        self.server.link.current().namespace.clone()
    }

    /// The server's URL, which tells clusters apart.
    pub fn address(&self) -> String {
        self.server.link.current().address.clone()
    }

    /// The context of the kubeconfig, if a Sync has chosen one.
    pub fn context(&self) -> Option<String> {
        if let Target::Context(name) = self.server.link.target() { Some(name.clone()) } else { None }
    }

    /// Whether a Secret's kubeconfig leads to it, so that it has none of the agent's rights.
    pub fn is_by_kubeconfig_secret(&self) -> bool {
        matches!(self.server.link.target(), Target::Kubeconfig { .. })
    }

    pub fn as_service_account(&self, namespace: &str, name: &str) -> Self {
        Self { acting_as: Some(format!("system:serviceaccount:{namespace}:{name}")), ..self.clone() }
    }

    /// A handle that impersonates no one.
    pub fn as_agent(&self) -> Self {
        Self::of(self.server.clone())
    }

    /// Equal for the handles that share one set of credentials, for as long as any of them lives.
    pub fn connection(&self) -> usize {
        Arc::as_ptr(&self.server).addr()
    }

    /// A handle whose requests are paced, and whose warnings are collected, apart from all others.
    pub fn request_scope(&self) -> Self {
        // No scope gets every slot, so that one stuck on a slow webhook does not stall the rest.
        let pace = pace::AdaptiveLimit::new((self.server.most_in_flight * 3 / 4).max(1));
        let scopes = self.server.scopes.clone();
        scopes.fetch_add(1, Ordering::Relaxed);
        Self {
            request_scope: Some(Arc::new(RequestScope { pace, warnings: Mutex::default(), scopes })),
            ..self.clone()
        }
    }

    /// A handle that sends no write once `fence` has closed.
    pub fn fenced(&self, fence: Fence) -> Self {
        Self { fence: Some(fence), ..self.clone() }
    }

    /// A handle whose warnings are dropped.
    pub fn without_warnings(&self) -> Self {
        Self { keeps_warnings: false, ..self.clone() }
    }

    /// A handle that does not wait for a server which has stopped answering, since a person is waiting for it.
    pub fn failing_fast(&self) -> Self {
        Self { retries_timeouts: false, ..self.clone() }
    }

    /// A handle whose every list is [`Query::cached`], for what is only shown.
    pub fn listing_from_cache(&self) -> Self {
        Self { lists_from_cache: true, ..self.clone() }
    }

    /// Takes the warnings that the server has given in this request scope.
    pub fn take_warnings(&self) -> Vec<String> {
        let taken =
            self.request_scope.as_ref().map(|request_scope| std::mem::take(&mut *locked(&request_scope.warnings)));
        taken.into_iter().flatten().map(|(text, about)| format!("{}: {text}", first_few(about, 5))).collect()
    }
}
