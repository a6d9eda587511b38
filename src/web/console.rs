//! What every request to the console works with.

use super::backend::Backend;
use super::expiring::Expiring;
use super::login::{Cookies, Login, Viewer};
use super::replicas::Replicas;
use super::response::internal;
use crate::engine::{self, Declared};
use crate::model::ledger::Ledger;
use crate::model::{Code, Digest, ObjectId, Owner, SyncError, SyncReport};
use crate::ops::preview::{self, Target};
use crate::ops::reading::Reading;
use http::request::Parts;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Semaphore;
use url::Url;

/// For how long a diff or a manifest is shown again, as long as the Sync's record and source stay the same.
const RENDERING_LIFE: Duration = Duration::from_secs(20);
/// Rendering and dry runs compete with the passes.
const RENDERINGS_AT_ONCE: usize = 2;
const MAX_RENDERING: Duration = Duration::from_secs(120);

pub struct Console {
    pub(super) backend: Backend,
    pub(super) login: Login,
    /// Where people reach it.
    pub(super) url: Option<Url>,
    pub(super) replicas: Option<Replicas>,
    previews: Expiring<(Owner, Digest, Target), Result<Arc<SyncReport>, SyncError>>,
    manifests: Expiring<(Owner, Digest, ObjectId), Result<Declared, SyncError>>,
    renderings: Semaphore,
}

impl Console {
    pub fn new(backend: Backend, login: Login, url: Option<Url>, replicas: Option<Replicas>) -> Self {
        let (previews, manifests) = Default::default();
        Self { backend, login, url, replicas, previews, manifests, renderings: Semaphore::new(RENDERINGS_AT_ONCE) }
    }

    pub(super) fn cookies<'a>(&'a self, request: &'a Parts) -> Cookies<'a> {
        Cookies { headers: &request.headers, url: self.url.as_ref() }
    }

    pub(super) async fn viewer(&self, request: &Parts) -> Result<Viewer<'_>, SyncError> {
        self.login.viewer(self.login.admit(request, &self.cookies(request))?).await
    }

    /// What a pass would do. If that is not known within `max_wait`, the work goes on for a later request.
    pub(super) async fn preview(
        self: &Arc<Self>,
        sync: &Reading,
        target: Target,
        max_wait: Duration,
    ) -> Result<Arc<SyncReport>, SyncError> {
        let console = self.clone();
        let (owner, state, ledger) = state_of(sync);
        let work = async move {
            let preview = console.rendering(async {
                let (ctx, since) = console.backend.context(&owner).await?;
                Ok(Arc::new(preview::preview(&ctx, &ledger.root, &target, since).await))
            });
            console.previews.get((owner.clone(), state, target.clone()), preview).await?
        };
        within(max_wait, work).await
    }

    pub(super) async fn declared(
        self: &Arc<Self>,
        sync: &Reading,
        id: ObjectId,
        max_wait: Duration,
    ) -> Result<Declared, SyncError> {
        if let Backend::Agent(store) = &self.backend
            && let Some(declared) =
                store.row(&sync.status.root.owner).and_then(|row| engine::cached(&*row.context()?, &id))
        {
            return Ok(declared);
        }
        let console = self.clone();
        let (owner, state, ledger) = state_of(sync);
        let work = async move {
            let declared = console.rendering(async {
                let (ctx, since) = console.backend.context(&owner).await?;
                engine::declared(&ctx, &ledger, &id, since).await
            });
            console.manifests.get((owner.clone(), state, id.clone()), declared).await?
        };
        within(max_wait, work).await
    }

    /// A failure is kept too, so that an open page does not ask a dead remote again and again.
    async fn rendering<T>(
        &self,
        work: impl Future<Output = Result<T, SyncError>>,
    ) -> Result<(Result<T, SyncError>, Duration), SyncError> {
        let work = async {
            let _turn = self.renderings.acquire().await;
            let started = Instant::now();
            (work.await, RENDERING_LIFE.max(started.elapsed() * 4))
        };
        let late = |_| SyncError::new(Code::Timeout, format!("it was not worked out in {} s", MAX_RENDERING.as_secs()));
        let result = tokio::time::timeout(MAX_RENDERING, Box::pin(work)).await;
        Ok(result.unwrap_or_else(|elapsed| (Err(late(elapsed)), MAX_RENDERING)))
    }

    /// The source's newest revision, asked for now. `None` if it does not answer within `max_wait`.
    pub(super) async fn head(&self, owner: &Owner, max_wait: Duration) -> Option<String> {
        let now = Instant::now();
        let ask = async {
            let (ctx, _) = self.backend.context(owner).await.ok()?;
            Some(ctx.manifests.head(now, now + max_wait).await.ok()?.revision().id.clone())
        };
        tokio::time::timeout(max_wait, Box::pin(ask)).await.ok()?
    }

    /// Frees the renderings that have expired, which may be large. It never returns.
    pub(super) async fn sweep(&self) {
        loop {
            tokio::time::sleep(MAX_RENDERING).await;
            self.previews.sweep();
            self.manifests.sweep();
        }
    }
}

fn state_of(Reading { status, ledger }: &Reading) -> (Owner, Digest, Arc<Ledger>) {
    let root = &status.root;
    let state = serde_json::json!([root.serial, root.controls, root.drift, status.activity.head]).to_string();
    (root.owner.clone(), Digest::of([state]), ledger.clone().unwrap_or_else(|| Arc::new(Ledger::empty(&root.owner))))
}

async fn within<T: Send + 'static>(
    max_wait: Duration,
    work: impl Future<Output = Result<T, SyncError>> + Send + 'static,
) -> Result<T, SyncError> {
    let late = |_| SyncError::new(Code::Timeout, "it is still being worked out; reload in a moment");
    tokio::time::timeout(max_wait, tokio::spawn(work)).await.map_err(late)?.map_err(internal)?
}
