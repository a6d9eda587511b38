//! A source that stays at one revision, such as the one that its tree has read.

use crate::engine::{ArtifactFuture, ManifestSource};
use crate::model::release::RenderSettings;
use crate::model::{Location, Revision};
use futures::future::BoxFuture;
use std::sync::Arc;
use std::time::Instant;

pub struct Fixed {
    pub revision: String,
    pub inner: Arc<dyn ManifestSource>,
}

impl ManifestSource for Fixed {
    fn location(&self) -> Option<Location> {
        self.inner.location()
    }

    fn settings(&self) -> Option<RenderSettings> {
        self.inner.settings()
    }

    fn under(&self, settings: &RenderSettings) -> Option<Arc<dyn ManifestSource>> {
        self.inner.under(settings)
    }

    fn head(&self, _: Instant, deadline: Instant) -> ArtifactFuture<'_> {
        self.inner.at(&self.revision, deadline)
    }

    fn at<'a>(&'a self, revision: &'a str, deadline: Instant) -> ArtifactFuture<'a> {
        self.inner.at(revision, deadline)
    }

    fn why_older<'a>(&'a self, offered: &'a Revision, applied: &'a Revision) -> BoxFuture<'a, Option<String>> {
        self.inner.why_older(offered, applied)
    }
}
