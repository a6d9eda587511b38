//! Finding the Syncs that an object can move to or from: those of the same repository, and all that they deliver.

use super::candidate::{Candidate, Place, Repository, key_of};
use super::charts::Reader;
use super::declared::{Declared, Delivered};
use super::known_syncs::{Known, KnownSyncs};
use super::source::SyncSource;
use super::tree::{Expander, Expansion, Refresh, Use};
use super::{ScopedSync, SyncResolver, config};
use crate::api::sync::{Mode, Sync, SyncSpec};
use crate::cluster::ledger::Store;
use crate::cluster::{Cluster, Target, locked};
use crate::engine::context::{Asker, Siblings};
use crate::engine::family::{Family, Member, SpecState};
use crate::engine::operation::all;
use crate::engine::{Artifact, ChangeDetection, ManifestSource, Recalled, SyncContext, first_of};
use crate::model::chart::Purpose;
use crate::model::ledger::{Entries, LedgerRoot};
use crate::model::revision::of_first_source;
use crate::model::{Code, Owner, Policy, Revision, SyncError};
use crate::plan::prepare::{self, Context};
use crate::source::repository_key;
use futures::FutureExt as _;
use futures::future::{BoxFuture, OptionFuture};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Instant;

/// Past this many Syncs that are not in force yet, the rest count as unreadable. A chart can deliver Syncs without end.
const MAX_UPCOMING: usize = 1000;

/// Finds the siblings of one Sync.
pub struct Search {
    pub resolver: SyncResolver,
    pub scoped: ScopedSync,
    pub target: Cluster,
}

impl Siblings for Search {
    fn in_other_cluster<'a>(&'a self, owner: &'a Owner) -> BoxFuture<'a, Result<Option<SyncContext>, SyncError>> {
        let known = locked(&self.resolver.0.known_syncs).known(Vec::new()).remove(owner);
        async move {
            match known.filter(|known| known.sync.spec.cluster != self.scoped.sync.spec.cluster) {
                Some(Known { sync, tenant, .. }) => {
                    self.resolver.unregistered(&ScopedSync { sync, tenant, cache: Arc::default() }).await.map(Some)
                }
                None => Ok(None),
            }
        }
        .boxed()
    }

    fn in_step<'a>(
        &'a self,
        root: &'a LedgerRoot,
        revision: &'a Revision,
        deadline: Instant,
    ) -> BoxFuture<'a, Option<Result<Arc<dyn Artifact>, SyncError>>> {
        self.peer_at(root, revision, deadline).boxed()
    }

    fn family<'a>(&'a self, op: Asker<'a>, deadline: Instant) -> BoxFuture<'a, Family> {
        async move {
            let known_syncs = locked(&self.resolver.0.known_syncs).clone();
            let repository = Repository {
                key: key_of(&self.scoped.sync.spec),
                upstream: op.ctx.manifests.location().map(|location| location.repository),
            };
            let config = self.read_config(&known_syncs, &repository, of_first_source(op.revision), deadline).await;
            let known = known_syncs.known(config.on_disk);
            let own = Candidate::in_force(&self.scoped.sync, &self.scoped.tenant);
            let walk = Walk { search: self, op, deadline, known_syncs, repository, known, own };
            Family {
                members: walk.members(config.upcoming).await,
                lacks_the_config: config.is_unread,
                ..Family::default()
            }
        }
        .boxed()
    }
}

#[derive(Default)]
struct ConfigReading {
    on_disk: Vec<Arc<Sync>>,
    /// The config at the pass's revision, if the one on disk is from an earlier commit of that repository.
    upcoming: Vec<Arc<Sync>>,
    /// The repository holds the config, and the newest version of it is invalid.
    is_unread: bool,
}

impl Search {
    async fn read_config(
        &self,
        known_syncs: &KnownSyncs,
        repository: &Repository,
        revision: &str,
        deadline: Instant,
    ) -> ConfigReading {
        let Some(config) = &known_syncs.config else { return ConfigReading::default() };
        // Read last, so that an update of the checkout in between is not missed.
        let on_disk = config.on_disk();
        let upstream = repository.upstream.as_deref().filter(|_| self.scoped.tenant.is_none());
        let Some(checkout) = upstream.and_then(|upstream| config.checkout_of(&self.resolver, upstream)) else {
            return ConfigReading { on_disk: on_disk.await.unwrap_or_default(), ..ConfigReading::default() };
        };
        let upcoming = if repository.key.is_some() && !revision.is_empty() {
            let manifests = SyncSource::new(&self.resolver, &self.scoped, None);
            config.upcoming(checkout, &manifests, revision, deadline).await
        } else {
            Ok(Vec::new())
        };
        let on_disk = on_disk.await;
        let is_unread = upcoming.as_ref().map_or(true, |upcoming| upcoming.is_empty() && on_disk.is_err());
        ConfigReading { on_disk: on_disk.unwrap_or_default(), upcoming: upcoming.unwrap_or_default(), is_unread }
    }
}

enum Reading {
    Rendered(Declared),
    /// The Sync has `expand`, and these are the Syncs of its tree.
    Tree(Vec<Member>),
    /// Deletions must wait for the Sync.
    Unreadable,
    /// No object moves there by this revision.
    Irrelevant,
}

struct Walk<'a> {
    search: &'a Search,
    op: Asker<'a>,
    deadline: Instant,
    known_syncs: KnownSyncs,
    repository: Repository,
    known: BTreeMap<Owner, Known>,
    own: Candidate,
}

impl Walk<'_> {
    /// Renders the first candidates, then the Syncs that they deliver, and so on.
    async fn members(&self, upcoming_config: Vec<Arc<Sync>>) -> Vec<Member> {
        let mut due = self.first_candidates(upcoming_config);
        let mut seen: BTreeSet<_> = due.iter().map(|it| (it.sync.owner(), it.is_in_force)).collect();
        let mut members = Vec::new();
        let mut rendered = BTreeSet::new();
        let mut upcoming = 0;
        // The Syncs that the revision delivers with the spec that is in force.
        let mut unchanged = BTreeSet::new();
        while !due.is_empty() {
            let readings = all(std::mem::take(&mut due), |it: Candidate| async move { (self.read(&it).await, it) });
            for (reading, candidate) in readings.await {
                let owner = candidate.sync.owner();
                let state = if candidate.is_in_force { SpecState::Current } else { SpecState::Upcoming };
                let declared = match reading {
                    Reading::Rendered(declared) => declared,
                    Reading::Unreadable => {
                        members.push(Member { owner, state, desires: None });
                        continue;
                    }
                    Reading::Tree(tree) => {
                        members.extend(tree);
                        continue;
                    }
                    Reading::Irrelevant => continue,
                };
                for delivered in &declared.syncs {
                    let child = &delivered.owner;
                    let mut next = self.delivered_by(&candidate, delivered);
                    if next.is_in_force {
                        unchanged.insert(child.clone());
                    } else {
                        upcoming += 1;
                        if upcoming > MAX_UPCOMING {
                            next.refusal = Some(SyncError::new(Code::Render, "too many Syncs are delivered"));
                        }
                    }
                    // The spec in force is read too, since it runs until the new one is applied.
                    let running = self.known.get(child).map(|it| Candidate::in_force(&it.sync, &it.tenant));
                    let counts = |it: &Candidate| self.matters(it) && seen.insert((child.clone(), it.is_in_force));
                    due.extend([next].into_iter().chain(running).filter(counts));
                }
                rendered.insert(owner.clone());
                if candidate.place == self.own.place {
                    members.push(Member { owner, state, desires: Some(declared.ids) });
                }
            }
        }
        for member in members.iter_mut().filter(|member| member.state == SpecState::Current) {
            let parent = self.known.get(&member.owner).and_then(|known| known.parent.as_ref());
            if parent.is_some_and(|parent| rendered.contains(parent)) && !unchanged.contains(&member.owner) {
                member.state = SpecState::Outdated;
            }
        }
        members
    }

    /// The Sync itself and those of its repository. A tenant in another namespace counts only once one of these delivers
    /// it: otherwise anyone could stop a deletion, by declaring the object or by failing to render.
    fn first_candidates(&self, upcoming_config: Vec<Arc<Sync>>) -> Vec<Candidate> {
        let own = self.own.sync.owner();
        let parent = |owner: &Owner| self.known.get(owner)?.parent.clone();
        let ancestors: Vec<_> = std::iter::successors(parent(&own), parent).take(self.known.len()).collect();
        let is_sibling = |(owner, known): &(&Owner, &Known)| {
            let is_trusted = known.tenant.is_none() || owner.namespace == own.namespace || ancestors.contains(owner);
            is_trusted && **owner != own && self.repository.holds(&known.sync.spec)
        };
        let siblings = self.known.iter().filter(is_sibling).map(|(_, it)| Candidate::in_force(&it.sync, &it.tenant));
        let is_new = |sync: &Arc<Sync>| self.known.get(&sync.owner()).is_none_or(|known| known.sync != *sync);
        let upcoming = upcoming_config.into_iter().filter(is_new);
        let upcoming = upcoming.map(|sync| self.own.configured(Arc::unwrap_or_clone(sync), &self.repository));
        siblings.chain(upcoming).filter(|it| self.matters(it)).chain([self.own.clone()]).collect()
    }

    /// Whether the Sync writes to the asking Sync's cluster, or may deliver one that does.
    fn matters(&self, candidate: &Candidate) -> bool {
        let may_deliver =
            candidate.place == Place::Own && self.known_syncs.serves_resources() || candidate.sync.spec.set.is_some();
        candidate.sync.spec.mode == Mode::Enforce && (candidate.place == self.own.place || may_deliver)
    }

    fn delivered_by(&self, parent: &Candidate, delivered: &Delivered) -> Candidate {
        let Delivered { owner: child, kind, spec, is_resource } = delivered;
        // A resource in another cluster is served by an agent there.
        let known = self.known.get(child).filter(|_| parent.place == Place::Own);
        let is_in_force = |known: &&Known| {
            let is_same = |spec| SyncSpec { labels: known.sync.spec.labels.clone(), ..spec } == known.sync.spec;
            known.is_configured && *is_resource || config::parse_spec(kind, spec).is_ok_and(is_same)
        };
        match known.filter(is_in_force) {
            Some(known) => Candidate::in_force(&known.sync, &known.tenant),
            None => parent.child(delivered, &self.known_syncs, &self.repository),
        }
    }

    async fn read(&self, candidate: &Candidate) -> Reading {
        let owner = candidate.sync.owner();
        // A tree knows its own Syncs.
        let own_root = self.op.ctx.policy.lineage.as_ref().map(|it| &it.root);
        if own_root == Some(&owner) || self.op.ctx.policy.expands && owner == self.op.ctx.policy.owner {
            return Reading::Irrelevant;
        }
        // Only a pass has rendered the asking Sync. When it is being deleted, its source may be gone.
        if owner == self.op.ctx.policy.owner {
            match &self.op.desired {
                None => return Reading::Irrelevant,
                Some(objects) if candidate.is_in_force => return Reading::Rendered(Declared::of(objects)),
                Some(_) => {}
            }
        }
        let store = Store::new(&self.op.ctx.state_cluster, &owner);
        // No commit here changes what another repository declares. Such a Sync counts only until it is first applied.
        let is_foreign = !self.repository.holds(&candidate.sync.spec);
        let was_applied = async { store.root().await.ok().flatten().is_some_and(|root| root.applied.is_some()) };
        if is_foreign && (candidate.place != self.own.place || was_applied.await) {
            return Reading::Irrelevant;
        }
        if candidate.sync.spec.expand && candidate.refusal.is_none() {
            let mut expander =
                Expander::new(&self.search.resolver, &candidate.sync, candidate.tenant.clone(), Use::Cluster);
            let expansion =
                tokio::time::timeout_at(self.deadline.into(), expander.expand(Refresh::since(Instant::now())));
            let members = |tree: Expansion| Reading::Tree(tree.members(self.op.ctx, self.op.discovery));
            return Box::pin(expansion).await.map_or(Reading::Unreadable, members);
        }
        let declared = tokio::time::timeout_at(self.deadline.into(), self.declared(candidate)).await;
        let problem = match declared.unwrap_or_else(|_| Err(SyncError::new(Code::Timeout, "it takes too long"))) {
            Ok(declared) => return Reading::Rendered(declared),
            Err(problem) => problem,
        };
        tracing::debug!("{owner:#} cannot be read: {problem}");
        // Another agent may serve it with rights that this one lacks. That alone must not hold deletions for ever.
        let is_served_here = candidate.is_in_force || self.known_syncs.serves_resources();
        let is_broken = is_served_here || matches!(problem.code, Code::Render | Code::Manifest);
        let has_run = async { store.root().await.ok().flatten().is_some_and(|root| root.attempt.is_some()) };
        let holds = is_broken && !is_foreign || !has_run.await;
        if holds { Reading::Unreadable } else { Reading::Irrelevant }
    }

    async fn declared(&self, candidate: &Candidate) -> Result<Declared, SyncError> {
        match self.try_declared(candidate).await {
            Err(problem) if problem.code == Code::PathNotFound => Ok(Declared::default()),
            declared => declared,
        }
    }

    async fn try_declared(&self, candidate: &Candidate) -> Result<Declared, SyncError> {
        let Search { resolver, target, .. } = self.search;
        let Candidate { sync, tenant, place, is_in_force, refusal } = candidate.clone();
        if let Some(refusal) = refusal {
            return Err(refusal);
        }
        let cache = locked(&resolver.0.caches).get(&sync.owner()).and_then(Weak::upgrade);
        let scoped = ScopedSync { sync, tenant, cache: cache.filter(|_| is_in_force).unwrap_or_default() };
        let ctx = if is_in_force { Some(resolver.unregistered(&scoped).await?) } else { None };
        // A chart looks things up as its own Sync, or not at all.
        let as_nobody = |cluster| Arc::new(SyncSource::new(resolver, &scoped, Some(Reader { cluster, ledger: None })));
        let manifests: Arc<dyn ManifestSource> = match &ctx {
            Some(ctx) => ctx.manifests.clone(),
            None if place == self.own.place => as_nobody(target.clone()),
            None => as_nobody(resolver.cluster(&Target::Own).await?),
        };
        let artifact = self.artifact(&scoped.sync, &*manifests).await?;
        if let Some(ctx) = ctx.as_ref().filter(|_| place == self.own.place)
            && let Some(declared) = self.recalled(ctx, &*artifact).await
        {
            return Ok(declared);
        }
        let rendered = match artifact.try_render(None, self.deadline).await {
            Some(rendering) => rendering,
            None => {
                let root = OptionFuture::from(ctx.as_ref().map(SyncContext::own_root)).await.transpose()?;
                let history = root.map(|root| root.chart_history(Purpose::Apply)).unwrap_or_default();
                artifact.render(history, self.deadline).await
            }
        };
        let policy = &Policy::of_sync(&scoped.sync);
        let entries = &Entries::new();
        let context = Context { policy, discovery: self.op.discovery, entries, health_checker: self.op.health_checker };
        Ok(Declared::of(&prepare::prepare(&rendered.map_err(first_of)?, &context).map_err(first_of)?.objects))
    }

    /// The asking Sync's revision, if `sync` follows the same ref, and else its own head.
    async fn artifact(&self, sync: &Sync, manifests: &dyn ManifestSource) -> Result<Arc<dyn Artifact>, SyncError> {
        let theirs = &sync.spec.source;
        let ours = &self.own.sync.spec.source;
        let is_in_step = theirs.repo.is_some()
            && theirs.repo.as_deref().map(repository_key) == self.repository.key
            && (&theirs.reference, &theirs.semver) == (&ours.reference, &ours.semver);
        match is_in_step && !self.op.revision.is_empty() {
            true => manifests.at(of_first_source(self.op.revision), self.deadline).await,
            false => manifests.head(Instant::now(), self.deadline).await,
        }
    }

    /// What the Sync's ledger says that it declares. Any version of the ledger will do, since it says what it holds for.
    async fn recalled(&self, ctx: &SyncContext, artifact: &dyn Artifact) -> Option<Declared> {
        if self.op.ctx.options.detection == ChangeDetection::DryRun {
            return None;
        }
        let stored = match ctx.cache.ledger() {
            Some(stored) => stored,
            None => {
                Store::new(&ctx.state_cluster.request_scope(), &ctx.policy.owner).load_with_others(None).await.ok()?
            }
        };
        let Recalled { record, objects } = Recalled::of(ctx, self.op.discovery, &stored.ledger)?;
        let needs_bodies = objects.iter().any(|it| Declared::may_deliver(&it.id));
        (!needs_bodies && artifact.has_inputs(record, self.deadline).await).then(|| Declared::of(&objects))
    }
}
