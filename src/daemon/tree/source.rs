//! The source of a Sync in a tree. It offers only what the tree has read, so that all passes go by one expansion.

use super::shared::Shared;
use crate::api::sync::Sync;
use crate::engine::{Artifact, ArtifactFuture, ManifestSource, Rendering};
use crate::model::chart::{ChartHistory, Purpose};
use crate::model::release::RenderSettings;
use crate::model::render_record::RenderRecord;
use crate::model::{Code, Location, Revision, SyncError};
use crate::resolve::tree::Node;
use futures::FutureExt as _;
use futures::future::BoxFuture;
use std::sync::Arc;
use std::time::Instant;

#[derive(Clone)]
pub struct MemberSource {
    pub shared: Arc<Shared>,
    pub sync: Arc<Sync>,
    pub inner: Arc<dyn ManifestSource>,
}

/// Tells the tree if a pass renders something else than the tree has, as after a change to a Secret in the cluster.
struct Observed {
    source: MemberSource,
    inner: Arc<dyn Artifact>,
}

pub fn superseded() -> SyncError {
    SyncError::new(Code::Superseded, "the tree has given it other settings")
}

impl MemberSource {
    fn node(&self) -> Result<Node, SyncError> {
        let node = self.shared.node(&self.sync.owner()).filter(|node| node.sync == self.sync).ok_or_else(superseded)?;
        node.refusal.clone().map_or(Ok(node), Err)
    }

    fn observed(&self, inner: Arc<dyn Artifact>) -> Arc<dyn Artifact> {
        Arc::new(Observed { source: self.clone(), inner })
    }

    async fn newest(&self, since: Instant, deadline: Instant) -> Result<Arc<dyn Artifact>, SyncError> {
        let owner = self.sync.owner();
        let node = match self.node() {
            // A refusal of the root ends only with a new revision, which nobody else may be asking for.
            Err(problem) if problem.code != Code::Superseded && owner == self.shared.root => {
                self.shared.node(&owner).ok_or(problem)?
            }
            node => node?,
        };
        let is_fresh = node.reading.since.is_some_and(|read| since <= read) && !node.offered().is_empty();
        // A folder cannot go back to what it held.
        if is_fresh
            && node.refusal.is_none()
            && let Ok(artifact) = self.inner.at(node.offered(), deadline).await
        {
            return Ok(artifact);
        }
        let head = self.inner.head(since, deadline).await?;
        if head.revision().id != node.reading.head {
            let late = |_| SyncError::new(Code::Timeout, "timed out while its tree was read; raise its timeout");
            tokio::time::timeout_at(deadline.into(), self.shared.refresh(&owner, since)).await.map_err(late)?;
        }
        let node = self.node()?;
        match node.offered() {
            offered if offered.is_empty() || offered == head.revision().id => Ok(head),
            offered => self.inner.at(offered, deadline).await,
        }
    }
}

impl ManifestSource for MemberSource {
    fn location(&self) -> Option<Location> {
        self.inner.location()
    }

    fn settings(&self) -> Option<RenderSettings> {
        self.inner.settings()
    }

    fn under(&self, settings: &RenderSettings) -> Option<Arc<dyn ManifestSource>> {
        self.inner.under(settings)
    }

    fn head(&self, since: Instant, deadline: Instant) -> ArtifactFuture<'_> {
        async move { Ok(self.observed(self.newest(since, deadline).await?)) }.boxed()
    }

    fn at<'a>(&'a self, revision: &'a str, deadline: Instant) -> ArtifactFuture<'a> {
        async move { Ok(self.observed(self.inner.at(revision, deadline).await?)) }.boxed()
    }

    fn why_older<'a>(&'a self, offered: &'a Revision, applied: &'a Revision) -> BoxFuture<'a, Option<String>> {
        let is_rolled_back = self.node().is_ok_and(|node| node.reading.head != node.reading.revision);
        if is_rolled_back { async { None }.boxed() } else { self.inner.why_older(offered, applied) }
    }
}

impl Artifact for Observed {
    fn revision(&self) -> &Revision {
        self.inner.revision()
    }

    fn has_inputs(&self, record: Arc<RenderRecord>, deadline: Instant) -> BoxFuture<'_, bool> {
        self.inner.has_inputs(record, deadline)
    }

    fn try_render(&self, history: Option<ChartHistory>, deadline: Instant) -> BoxFuture<'_, Option<Rendering>> {
        async move {
            let is_whole = history.as_ref().is_none_or(|it| matches!(it.purpose, Purpose::Apply | Purpose::Preview));
            let rendering = self.inner.try_render(history, deadline).await?;
            let is_current = |node: &Node| {
                node.reading.recorded.steering.pin.is_none() && [&*self.revision().id, ""].contains(&node.offered())
            };
            if let Some(node) = self.source.node().ok().filter(|node| is_whole && is_current(node)) {
                let rendered = rendering.as_ref().ok().map(|it| it.identity());
                let has_news = rendered.is_some() && node.content().map(|it| it.identity) != rendered;
                self.source.shared.edit(|board| {
                    let owner = node.owner();
                    board.states.entry(owner.clone()).and_modify(|state| state.rendered = rendered);
                    has_news.then(|| board.request(Some(&owner), node.reading.since.unwrap_or_else(Instant::now)));
                });
            }
            Some(rendering)
        }
        .boxed()
    }
}
