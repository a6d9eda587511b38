//! One custom resource as last seen, and the writes to its status and finalizers.

use crate::cluster::{Cluster, Event, Write};
use crate::model::{ApiError, ApiErrorKind, ApiResource, Live, ObjectId, Owner};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

pub struct ResourceHandle {
    pub owner: Owner,
    pub cluster: Cluster,
    pub resource: ApiResource,
    pub(super) latest: watch::Sender<Arc<Live>>,
    /// `None` until the watch shows the resource being deleted; then whether that was with `--cascade=orphan`.
    is_orphaning: watch::Sender<Option<bool>>,
}

impl ResourceHandle {
    pub(super) fn new(owner: Owner, cluster: Cluster, resource: ApiResource, live: Live) -> Self {
        let is_orphaning = watch::Sender::new(is_orphaning(&live));
        Self { owner, cluster, resource, latest: watch::Sender::new(Arc::new(live)), is_orphaning }
    }

    /// To be called for every watch event: the garbage collector removes its finalizer within milliseconds.
    pub(super) fn note_deletion(&self, live: &Live) {
        self.is_orphaning.send_modify(|known| *known = is_orphaning(live).max(*known));
    }

    /// Whether the deletion orphans. Waits for the watch, since a reply may miss the short-lived `orphan` finalizer.
    pub async fn is_orphaning(&self) -> bool {
        self.is_orphaning.subscribe().wait_for(Option::is_some).await.is_ok_and(|known| *known == Some(true))
    }

    pub fn live(&self) -> Arc<Live> {
        self.latest.borrow().clone()
    }

    pub fn status<S: DeserializeOwned + Default>(&self) -> S {
        status_of(&self.live())
    }

    /// Takes in a watch event or the reply to a write, whichever order they come in.
    pub(super) fn saw(&self, live: Live) {
        let version = |live: &Live| live.metadata.resource_version.parse::<u128>().ok();
        self.latest.send_if_modified(|latest| {
            let is_news = version(&live).zip(version(latest)).is_none_or(|(new, old)| new > old);
            if is_news {
                *latest = Arc::new(live);
            }
            is_news
        });
    }

    /// Writes the status if `edit` changes it, and says whether it did. Like every write here, it tries until it
    /// succeeds, so the caller bounds it.
    pub async fn edit_status<S>(&self, edit: impl Fn(&mut S)) -> bool
    where
        S: Serialize + DeserializeOwned + Default + Clone + PartialEq,
    {
        self.patch("status", |live| {
            let before: S = status_of(live);
            let mut after = before.clone();
            edit(&mut after);
            (after != before).then(|| json!({"status": after}))
        })
        .await
    }

    pub async fn add_finalizer(&self, finalizer: &str) {
        self.patch("finalizers", |Live { metadata, .. }| {
            let is_due = !metadata.is_terminating() && !metadata.finalizers.iter().any(|held| held == finalizer);
            is_due.then(
                || json!({"metadata": {"finalizers": ([&metadata.finalizers[..], &[finalizer.into()]].concat())}}),
            )
        })
        .await;
    }

    pub async fn drop_finalizer(&self, finalizer: &str) {
        self.patch("finalizers", |Live { metadata, .. }| {
            let others: Vec<_> = metadata.finalizers.iter().filter(|held| *held != finalizer).collect();
            (others.len() < metadata.finalizers.len()).then(|| json!({"metadata": {"finalizers": others}}))
        })
        .await;
    }

    pub async fn annotate(&self, key: &str, value: &str) {
        self.patch("annotations", |Live { metadata, .. }| {
            (metadata.annotation(key) != Some(value)).then(|| json!({"metadata": {"annotations": {key: value}}}))
        })
        .await;
    }

    pub async fn drop_annotation(&self, key: &str, value: &str) {
        self.patch("annotations", |Live { metadata, .. }| {
            (metadata.annotation(key) == Some(value)).then(|| json!({"metadata": {"annotations": {key: null}}}))
        })
        .await;
    }

    /// An Event about the resource, in its own namespace.
    pub fn event(&self, is_warning: bool, reason: &'static str, message: String) -> Event {
        let Owner { namespace, name, .. } = &self.owner;
        Event {
            about: ObjectId::new(&self.resource.group, &self.resource.kind, namespace, name),
            api_version: self.resource.api_version(),
            uid: self.live().metadata.uid.clone(),
            namespace: namespace.clone(),
            is_warning,
            reason,
            message,
        }
    }

    async fn patch(&self, part: &str, change: impl Fn(&Live) -> Option<Value>) -> bool {
        let uid = self.live().metadata.uid.clone();
        let mut pause = Pause::default();
        loop {
            let live = self.live();
            let Some(patch) = change(&live).filter(|_| live.metadata.uid == uid) else { return false };
            match self.send(&live, patch).await {
                Ok(true) => return true,
                Ok(false) => {}
                Err(refusal) if matches!(refusal.why, ApiErrorKind::NotFound | ApiErrorKind::MissingNamespace) => {
                    return false;
                }
                Err(refusal) => {
                    tracing::warn!("cannot write the {part} of {} {}: {refusal}", self.resource.kind, self.owner);
                    pause.take(Duration::from_secs(60)).await;
                }
            }
        }
    }

    /// Returns false after a conflict, having read the resource again.
    async fn send(&self, base: &Live, mut patch: Value) -> Result<bool, ApiError> {
        let Owner { namespace, name, .. } = &self.owner;
        patch["metadata"]["resourceVersion"] = base.metadata.resource_version.as_str().into();
        let write = if patch.get("status").is_some() { Write::Status(&patch) } else { Write::MergePatch(&patch) };
        match self.cluster.write::<Live>(&self.resource, namespace, name, write).await {
            Ok(written) => {
                self.saw(written.object);
                Ok(true)
            }
            Err(refusal) if refusal.why == ApiErrorKind::Conflict => {
                let current = self.cluster.get::<Live>(&self.resource, namespace, name).await?;
                let current = current.ok_or_else(|| ApiError::new(ApiErrorKind::NotFound, "it is gone"))?;
                if current.metadata.resource_version == base.metadata.resource_version {
                    return Err(refusal);
                }
                self.latest.send_replace(Arc::new(current));
                Ok(false)
            }
            Err(refusal) => Err(refusal),
        }
    }
}

fn is_orphaning(Live { metadata, .. }: &Live) -> Option<bool> {
    metadata.is_terminating().then(|| metadata.finalizers.iter().any(|finalizer| finalizer == "orphan"))
}

/// A status that cannot be read is written anew.
fn status_of<S: DeserializeOwned + Default>(live: &Live) -> S {
    #[derive(serde::Deserialize)]
    struct Whole<S> {
        status: S,
    }
    serde_json::from_str::<Whole<S>>(live.json()).map(|whole| whole.status).unwrap_or_default()
}

/// The spec, without the cost of parsing a long status.
pub fn spec_of(live: &Live) -> Value {
    #[derive(serde::Deserialize)]
    struct Whole {
        spec: Value,
    }
    serde_json::from_str::<Whole>(live.json()).map(|whole| whole.spec).unwrap_or_default()
}

/// A wait between tries that doubles each time.
#[derive(Default)]
pub struct Pause(Duration);

impl Pause {
    pub fn next(&mut self, longest: Duration) -> Duration {
        self.0 = (self.0 * 2).max(Duration::from_millis(250)).min(longest);
        self.0.mul_f64(0.8 + fastrand::f64() / 5.0)
    }

    pub async fn take(&mut self, longest: Duration) {
        tokio::time::sleep(self.next(longest)).await;
    }
}
