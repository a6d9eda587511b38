//! A ManagedResource's Secrets as the engine's source of manifests.

use super::bundle::Bundle;
use crate::api::managed_resource::ManagedResourceSpec;
use crate::cluster::Cluster;
use crate::controllers::resource::ResourceHandle;
use crate::engine::{Artifact, ArtifactFuture, ManifestSource, Rendering};
use crate::model::chart::ChartHistory;
use crate::model::{ApiResource, Code, Digest, Location, Rendered, Revision, SecretData, SyncError, limits};
use futures::future::BoxFuture;
use std::sync::Arc;
use std::time::Instant;

pub struct Secrets {
    cluster: Cluster,
    namespace: String,
    names: Vec<String>,
}

/// The Secrets at one moment, decoded.
#[derive(Default)]
pub struct Content {
    revision: Revision,
    pub bundle: Bundle,
}

impl Secrets {
    pub fn of(handle: &ResourceHandle, spec: &ManagedResourceSpec) -> Self {
        let names = spec.secret_refs.iter().map(|secret| secret.name.clone()).collect();
        Self { cluster: handle.cluster.clone(), namespace: handle.owner.namespace.clone(), names }
    }

    /// `known` is returned if the Secrets still hold what it was made from.
    pub async fn content(&self, known: Option<Arc<Content>>) -> Result<Arc<Content>, SyncError> {
        let (revision, secrets) = self.read().await?;
        if let Some(known) = known.filter(|known| known.revision == revision) {
            return Ok(known);
        }
        let decoded = tokio::task::spawn_blocking(move || Bundle::decode(&secrets)).await;
        let bundle = decoded.map_err(|_| SyncError::new(Code::Render, "decoding the Secrets was cut short"))??;
        Ok(Arc::new(Content { revision, bundle }))
    }

    async fn read(&self) -> Result<(Revision, Vec<(String, SecretData)>), SyncError> {
        let mut secrets = Vec::new();
        let mut size = 0;
        for name in &self.names {
            let cannot = |why: &dyn std::fmt::Display| {
                SyncError::new(Code::Reference, format!("cannot read Secret/{}/{name}: {why}", self.namespace))
            };
            let keys = self.cluster.keys(&ApiResource::secrets(), &self.namespace, name).await;
            let keys = keys.map_err(|refusal| cannot(&refusal))?.ok_or_else(|| cannot(&"it does not exist"))?;
            size += keys.iter().map(|(_, value)| value.len() as u64).sum::<u64>();
            if size > limits::DECOMPRESSED_BYTES {
                let limit = limits::mebibytes(limits::DECOMPRESSED_BYTES);
                return Err(limits::exceeded(format!("with the Secret {name}, the bundle"), limit));
            }
            secrets.push((name.clone(), keys));
        }
        let digest = Digest::of(secrets.iter().flat_map(|(name, keys)| [Digest::of([name]), keys.digest()]));
        Ok((Revision { id: format!("secrets:{digest}"), ..Revision::default() }, secrets))
    }
}

impl Artifact for Content {
    fn revision(&self) -> &Revision {
        &self.revision
    }

    fn try_render(&self, _: Option<ChartHistory>, _: Instant) -> BoxFuture<'_, Option<Rendering>> {
        Box::pin(async { Some(Ok(Rendered { manifests: self.bundle.manifests.clone(), ..Rendered::default() })) })
    }
}

/// A source with one fixed content, since whether its context may prune depends on that content.
pub struct Fixed {
    pub secrets: Secrets,
    pub content: Arc<Content>,
    pub read_at: Instant,
    /// Called when the Secrets have changed, to ask for a new context.
    pub outdated: Box<dyn Fn() + Send + Sync>,
}

impl Fixed {
    /// An empty source for finalization, which reads no manifests.
    pub fn empty(secrets: Secrets) -> Self {
        Self { secrets, content: Arc::default(), read_at: Instant::now(), outdated: Box::new(|| {}) }
    }

    fn artifact(&self, revision: &str) -> Result<Arc<dyn Artifact>, SyncError> {
        if revision != self.content.revision.id {
            return Err(SyncError::new(Code::Superseded, "the Secrets have changed, and keep no earlier content"));
        }
        Ok(self.content.clone())
    }
}

impl ManifestSource for Fixed {
    fn location(&self) -> Option<Location> {
        None
    }

    fn head(&self, asked_since: Instant, _: Instant) -> ArtifactFuture<'_> {
        Box::pin(async move {
            if asked_since <= self.read_at {
                return self.artifact(&self.content.revision.id);
            }
            self.artifact(&self.secrets.read().await?.0.id).inspect_err(|_| (self.outdated)())
        })
    }

    fn at<'a>(&'a self, revision: &'a str, _: Instant) -> ArtifactFuture<'a> {
        Box::pin(async move { self.artifact(revision) })
    }

    fn why_older<'a>(&'a self, _: &'a Revision, _: &'a Revision) -> BoxFuture<'a, Option<String>> {
        Box::pin(async { None })
    }
}
