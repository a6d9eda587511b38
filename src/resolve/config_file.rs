//! Reading the config again, on disk or at a commit.

use super::SyncResolver;
use super::known_syncs::{ConfigFile, Syncs};
use super::source::SyncSource;
use crate::api::sync::SourceSpec;
use crate::model::tree::Tree;
use crate::model::{Code, SyncError};
use crate::source::{Request, Source};
use std::sync::Arc;
use std::time::Instant;

/// The Git checkout that holds the config.
pub struct ConfigCheckout {
    pub(super) folder: Source,
    /// The config's path from the top of the repository.
    pub(super) inside: String,
}

impl ConfigFile {
    pub async fn on_disk(&self) -> Syncs {
        self.read(None).await
    }

    /// Returns `None` unless the config is in a checkout of `repository`.
    pub fn checkout_of(&self, resolver: &SyncResolver, repository: &str) -> Option<ConfigCheckout> {
        let path = self.path.canonicalize().ok()?;
        let (dir, name) = if path.is_dir() { (&*path, "") } else { (path.parent()?, path.file_name()?.to_str()?) };
        let spec = SourceSpec { dir: Some(dir.to_owned()), ..SourceSpec::default() };
        let folder = resolver.0.sources.open(Request { spec, credentials: None, signers: None, tenant: None }).ok()?;
        let location = Some(folder.location()).filter(|location| location.repository == repository)?;
        let inside = format!("{}/{name}", location.path).trim_matches('/').to_owned();
        Some(ConfigCheckout { folder, inside })
    }

    /// The config at `revision` of `manifests`, if `checkout` has yet to be updated to that commit.
    pub async fn upcoming(
        &self,
        checkout: ConfigCheckout,
        manifests: &SyncSource,
        revision: &str,
        deadline: Instant,
    ) -> Syncs {
        let local = checkout.folder.head(Instant::now(), deadline).await?.revision;
        let theirs = manifests.checkout(revision, deadline).await?;
        if local.commit == theirs.revision.commit || checkout.folder.is_older(&theirs.revision, &local).await {
            return Ok(Vec::new());
        }
        self.read(Some((theirs.tree, checkout.inside))).await
    }

    pub(super) async fn read(&self, committed: Option<(Arc<dyn Tree>, String)>) -> Syncs {
        let Self { path, reader } = self.clone();
        let read = move || reader.read(&path, committed.as_ref().map(|(tree, inside)| (&**tree, inside.as_str())));
        let stopped = |_| SyncError::new(Code::Config, "reading the config stopped without a result");
        tokio::task::spawn_blocking(read).await.map_err(stopped)?
    }
}
