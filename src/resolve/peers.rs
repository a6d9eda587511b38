//! Finding what a dependency would render at a commit of the Sync that waits for it.

use super::ScopedSync;
use super::siblings::Search;
use super::source::SyncSource;
use crate::api::sync::{Mode, Sync, SyncSpec};
use crate::cluster::locked;
use crate::engine::{Artifact, ManifestSource as _};
use crate::model::ledger::LedgerRoot;
use crate::model::{Owner, Revision, SyncError};
use crate::source::repository_key;
use std::sync::Arc;
use std::time::Instant;

impl Search {
    /// Returns the source of `root`'s Sync at `revision`, or `None` if it follows another repository or ref.
    pub(super) async fn peer_at(
        &self,
        root: &LedgerRoot,
        revision: &Revision,
        deadline: Instant,
    ) -> Option<Result<Arc<dyn Artifact>, SyncError>> {
        self.source_at(self.known(&root.owner), root, revision, deadline).await
    }

    /// The Sync, if it is in the config or is a resource.
    pub(super) fn known(&self, owner: &Owner) -> Option<ScopedSync> {
        let known = locked(&self.resolver.0.known_syncs).known(Vec::new()).remove(owner)?;
        Some(ScopedSync { sync: known.sync, tenant: known.tenant, cache: Arc::default() })
    }

    /// As `peer_at`, for a Sync that has this spec if it is `known`.
    pub(super) async fn source_at(
        &self,
        known: Option<ScopedSync>,
        root: &LedgerRoot,
        revision: &Revision,
        deadline: Instant,
    ) -> Option<Result<Arc<dyn Artifact>, SyncError>> {
        let revision = &revision.split().next()?;
        let scoped = match known {
            // An observing Sync applies nothing, so its ledger is out of date.
            Some(known) if known.sync.spec.mode == Mode::Observe => return None,
            Some(known) => known,
            None => {
                ScopedSync { sync: Arc::new(self.as_recorded(root)?), cache: Arc::default(), ..self.scoped.clone() }
            }
        };
        let ours = &self.scoped.sync.spec.source;
        let theirs = &scoped.sync.spec.source;
        let manifests = SyncSource::new(&self.resolver, &scoped, None);
        if ours.is_absent() || theirs.is_absent() {
            return None;
        } else if ours.dir.is_some() {
            // A folder's uncommitted revision differs for each path, so use the dependency's own head.
            return if ours.dir == theirs.dir { Some(manifests.head(Instant::now(), deadline).await) } else { None };
        }
        if ours.repo.as_deref().map(repository_key) != theirs.repo.as_deref().map(repository_key) {
            return None;
        }
        if ours.followed() == theirs.followed() {
            return Some(manifests.at(&revision.id, deadline).await);
        }
        // One Sync may name the default branch while the other leaves `ref` empty.
        let may_be_one = [ours, theirs].iter().any(|it| it.followed().is_some_and(|followed| followed.is_empty()));
        if !may_be_one || ours.semver.is_some() || theirs.semver.is_some() {
            return None;
        }
        let own = SyncSource::new(&self.resolver, &self.scoped, None);
        match tokio::try_join!(manifests.head(Instant::now(), deadline), own.head(Instant::now(), deadline)) {
            Ok((theirs, ours)) if ![&ours.revision().id, &revision.id].contains(&&theirs.revision().id) => None,
            Ok(_) => Some(manifests.at(&revision.id, deadline).await),
            Err(problem) => Some(Err(problem)),
        }
    }

    /// Rebuilds another agent's Sync from its ledger, with our own access to the repository. If its manifests depend
    /// on anything else they will not match, and that Sync has to reach the commit itself.
    fn as_recorded(&self, root: &LedgerRoot) -> Option<Sync> {
        let ours = &self.scoped.sync;
        let settings = &root.settings;
        let repository = ours.spec.source.repo.as_deref().map(repository_key);
        let is_ours = settings.location_digests().map(|[theirs, _]| theirs)
            == repository.map(|it| crate::model::Digest::of([it]));
        let follows = settings.follows.as_ref().filter(|_| is_ours)?;
        let mut source = ours.spec.source.clone();
        if source.followed().as_ref() != Some(follows) {
            // A space means a semver range, since no ref has one, and a different range cannot be compared.
            if follows.contains(' ') {
                return None;
            }
            source.reference = Some(follows.clone()).filter(|name| !name.is_empty());
            source.semver = None;
        }
        let newest = root.history.iter().rfind(|release| !release.rollback).and_then(|it| it.settings.clone());
        let spec =
            SyncSpec { source, default_namespace: Some(settings.default_namespace.clone()), ..SyncSpec::default() };
        let mut spec = newest.unwrap_or_default().applied_to(&spec);
        // Anyone who can write that ledger could otherwise have us fetch from an address of their choice.
        spec.helm.iter_mut().for_each(|helm| helm.chart = None);
        spec.other_sources.clear();
        // The names of Secrets mean nothing in our namespace, and must not lead us into another.
        if root.owner.namespace != ours.namespace {
            spec.helm.iter_mut().for_each(|helm| helm.values_from.clear());
            spec.substitute.iter_mut().for_each(|substitute| substitute.from.clear());
        }
        Some(Sync { namespace: ours.namespace.clone(), name: root.owner.name.clone(), spec })
    }
}
