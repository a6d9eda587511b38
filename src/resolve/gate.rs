//! Gathers what `plan::gate` decides by: the ledgers of the upstream Syncs, and what each Sync renders.

use super::siblings::Search;
use super::source::SyncSource;
use super::tree::{Expansion, Follows};
use super::{ScopedSync, SyncResolver};
use crate::api::member::Hop;
use crate::api::promotion::PromoteAfter;
use crate::engine::operation::all;
use crate::engine::{self, Artifact, ManifestSource as _, SyncContext, first_of};
use crate::model::chart::{ChartHistory, Purpose};
use crate::model::ledger::{Ledger, LedgerRoot};
use crate::model::release::Version;
use crate::model::{Code, Digest, Owner, Revision, SyncError};
use crate::plan::gate::{self, Answers, Course, Facts, Passage, Question, Upstream};
use chrono::Utc;
use futures::future::OptionFuture;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A cluster that takes longer proves nothing this time, so that the Sync's own repairs need not wait for it.
const MAX_WAIT: Duration = Duration::from_secs(15);

/// One look at a Sync's gate, for one head.
pub struct Gatekeeper<'a> {
    search: Search,
    ctx: &'a SyncContext,
    tree: Option<Arc<Expansion>>,
    head: Arc<dyn Artifact>,
    deadline: Instant,
    own: LedgerRoot,
    /// Why the head cannot be rendered.
    fault: Option<SyncError>,
    answers: Answers,
    /// Each with its spec, if that is known. Read on first use.
    upstreams: Option<(Vec<Upstream>, Vec<Option<ScopedSync>>)>,
}

/// An upstream Sync, and the way to its cluster.
struct Located {
    owner: Owner,
    hops: Vec<Hop>,
    known: Option<ScopedSync>,
}

impl<'a> Gatekeeper<'a> {
    pub async fn open(
        resolver: &SyncResolver,
        scoped: &ScopedSync,
        ctx: &'a SyncContext,
        tree: Option<Arc<Expansion>>,
        head: Arc<dyn Artifact>,
    ) -> Result<Self, SyncError> {
        let deadline = Instant::now() + ctx.policy.timeout;
        let own = ctx.own_root().await?;
        let search = Search { resolver: resolver.clone(), scoped: scoped.clone(), target: ctx.target.clone() };
        Ok(Self { search, ctx, tree, head, deadline, own, fault: None, answers: Answers::new(), upstreams: None })
    }

    /// The passage that leaves the Sync where it is.
    pub fn resting(&self) -> Passage {
        Passage::resting(&self.own)
    }

    /// The passage, if it does not depend on any other Sync.
    pub async fn by_itself(&mut self) -> Option<Passage> {
        let policy = &self.ctx.policy;
        let controls = &self.own.controls;
        if !crate::plan::dependency::is_awaited(policy, Some(controls), Utc::now()) {
            return Some(self.resting());
        }
        let history = ChartHistory { purpose: Purpose::Identify, ..ChartHistory::default() };
        let rendered = self.head.render(history, self.deadline).await.map(|it| it.identity()).map_err(first_of);
        self.answers.push((Question::Own(None), rendered.as_ref().ok().copied()));
        self.fault = rendered.as_ref().err().cloned();
        let node = self.tree.as_ref().and_then(|tree| tree.nodes.get(&policy.owner));
        let returns = node.is_some_and(|it| it.reading.head != it.reading.revision);
        gate::without_proof(&self.own, rendered.ok(), policy.rollback_on_failure, returns)
    }

    /// Call after `by_itself`. `obstacle` says why the Sync's stage lets no rollout start.
    pub async fn decide(&mut self, obstacle: Option<&str>) -> Result<Passage, SyncError> {
        if self.upstreams.is_none() {
            self.deadline = Instant::now() + self.ctx.policy.timeout;
            self.upstreams = Some(all(self.located(), |it| self.read(it)).await.into_iter().unzip());
        }
        let spec = &self.search.scoped.sync.spec;
        let no_rule = PromoteAfter::default();
        let revision = self.head.revision().clone();
        let pin = spec.only_chart().map(|_| revision.id.clone());
        let settings = self.ctx.manifests.settings().map(|it| it.at_chart_version(pin.as_deref()));
        let rule = spec.promote_after.as_ref().unwrap_or(&no_rule);
        let head = &Version { revision, settings };
        loop {
            let upstreams = self.upstreams.as_ref().map_or(&[][..], |(all, _)| all);
            let facts =
                Facts { rule, own: &self.own, head, upstreams, obstacle, answers: &self.answers, now: Utc::now() };
            let question = match gate::decide(&facts) {
                Ok(passage) if passage.course == Course::Fail => {
                    return Err(first_of(self.fault.iter().cloned().collect()));
                }
                // This may cost a fetch, so it is asked only of a commit that is about to be taken.
                Ok(Passage { course: Course::Advance(ref version), .. })
                    if self.is_dropped(&version.revision).await =>
                {
                    self.answers.insert(0, (Question::Own(Some(Box::new(version.clone()))), None));
                    continue;
                }
                Ok(passage) => return Ok(passage),
                Err(question) => question,
            };
            let answer = match &question {
                Question::Own(None) => None,
                Question::Own(Some(version)) => self.own_identity(version).await,
                Question::Upstream(at, commit) => self.identity_in(*at, commit).await,
            };
            self.answers.push((question, answer));
        }
    }

    /// The files of a version that the gate has chosen. A shallow checkout, or a folder outside Git, may lack them.
    pub async fn artifact(&self, Version { revision, settings }: &Version) -> Result<Arc<dyn Artifact>, SyncError> {
        let then = settings.as_ref().and_then(|settings| self.ctx.manifests.under(settings));
        then.as_ref().unwrap_or(&self.ctx.manifests).at(&revision.id, self.deadline).await
    }

    /// The upstream Syncs that this agent may be serving. `None` for each that it is not.
    pub fn served(&self) -> Vec<Option<Owner>> {
        self.located().into_iter().map(|it| it.known.map(|_| it.owner)).collect()
    }

    /// Whether some upstream's ledger could not be read. No event says when it can be again.
    pub fn has_missed_one(&self) -> bool {
        self.upstreams.iter().flat_map(|(all, _)| all).any(|it| it.root.is_err())
    }

    fn located(&self) -> Vec<Located> {
        let ScopedSync { sync, tenant, .. } = &self.search.scoped;
        let locate = |(owner, named): (Owner, &crate::api::promotion::Upstream)| {
            let node = self.tree.as_ref().and_then(|tree| tree.nodes.get(&owner)).filter(|node| node.is_translated);
            let member =
                node.map(|it| ScopedSync { sync: it.sync.clone(), tenant: tenant.clone(), cache: Arc::default() });
            let given = named.cluster.clone().map(|cluster| sync.hops_to(cluster));
            // A Sync of that name on another cluster is another Sync.
            let is_meant = |it: &ScopedSync| given.as_ref().is_none_or(|hops| *hops == it.sync.hops());
            let known = member.or_else(|| self.search.known(&owner)).filter(is_meant);
            let known = known.filter(|_| self.ctx.may_learn_of(&owner));
            let hops = given.or(known.as_ref().map(|it| it.sync.hops())).unwrap_or_else(|| sync.hops());
            Located { owner, hops, known }
        };
        sync.upstreams().map(locate).collect()
    }

    async fn read(&self, Located { owner, hops, known }: Located) -> (Upstream, Option<ScopedSync>) {
        let Search { resolver, scoped, .. } = &self.search;
        let reading = async {
            if !self.ctx.may_learn_of(&owner) && !hops.iter().any(|hop| matches!(hop, Hop::Secret { .. })) {
                return Err(SyncError::new(
                    Code::Config,
                    "a tenant's Sync can be promoted only after those of its namespace",
                ));
            }
            let member = known.as_ref().unwrap_or(scoped).sync.spec.member.as_deref();
            let cluster = resolver.cluster_at(None, &hops, member, scoped.tenant.as_ref()).await?.failing_fast();
            let reader = self.ctx.is_tenant.then(|| self.own.owner.namespace.clone());
            let read = Box::pin(engine::soak::read_upstream(self.ctx, &cluster, &owner));
            resolver.0.upstreams.read((owner.clone(), hops.clone(), reader), read).await
        };
        let root = match tokio::time::timeout(MAX_WAIT, reading).await {
            Ok(Ok(root)) => Ok(root),
            Ok(Err(problem)) if problem.code == Code::NotFound => Err("it has never run there".into()),
            Ok(Err(problem)) if problem.code != Code::Cluster => Err(problem.message),
            Ok(Err(problem)) => Err(format!("its ledger cannot be read ({problem})")),
            Err(_) => Err("its cluster does not answer".into()),
        };
        let elsewhere = hops.last().filter(|_| known.is_none() && hops != scoped.sync.hops());
        let cluster = elsewhere.map(|(Hop::Context(name) | Hop::Secret { name, .. })| name.clone());
        let is_in_step = root.as_ref().is_ok_and(|root| self.is_in_step(root));
        (Upstream { owner, cluster, root, is_known: known.is_some(), is_in_step }, known)
    }

    fn is_in_step(&self, root: &LedgerRoot) -> bool {
        let repository = self.ctx.manifests.location().map(|it| it.digests()[0]);
        let has_head = root.applied.as_ref().is_some_and(|it| it.id == self.head.revision().id);
        // The default branch may be one that the other names, and a checkout may be of any.
        let ours = &self.ctx.policy.follows;
        let theirs = &root.settings.follows;
        let may_be_one = [ours, theirs].iter().any(|it| it.as_ref().is_none_or(String::is_empty));
        repository.is_some()
            && root.settings.location_digests().map(|[theirs, _]| theirs) == repository
            && (ours == theirs || may_be_one && has_head)
    }

    async fn is_dropped(&self, earlier: &Revision) -> bool {
        let source = SyncSource::new(&self.search.resolver, &self.search.scoped, None);
        Box::pin(source.is_missing_from_history(self.head.revision(), earlier, self.deadline)).await
    }

    async fn own_identity(&self, version: &Version) -> Option<Digest> {
        self.artifact(version).await.ok()?.identity(self.deadline).await
    }

    /// `None` if the commit is not one of that Sync's. What it cannot render has an identity that no release has, so that
    /// a release of the same commit with earlier settings is no proof.
    async fn identity_in(&self, at: usize, commit: &Revision) -> Option<Digest> {
        let (upstreams, specs) = self.upstreams.as_ref()?;
        let known = specs[at].clone();
        if let Some(known) = &known {
            let is_head = commit.id == self.head.revision().id;
            if let Some(identity) = self.read_by_tree(&known.sync.owner()).filter(|_| is_head) {
                return Some(identity);
            }
            // Each has a version of its own, and may have been given a new one along with the other.
            if known.sync.spec.only_chart().is_some() && is_head {
                let source = SyncSource::new(&self.search.resolver, known, None);
                let head = source.head(Instant::now(), self.deadline).await.ok();
                let head = head.filter(|it| it.revision().id == commit.id)?;
                return Some(head.identity(self.deadline).await.unwrap_or_default());
            }
        }
        let unread = Ledger::empty(&self.own.owner).root;
        let root = upstreams[at].root.as_ref().unwrap_or(&unread);
        let artifact = self.search.source_at(known, root, commit, self.deadline).await?;
        let identity = OptionFuture::from(artifact.as_ref().ok().map(|it| it.identity(self.deadline))).await;
        Some(identity.flatten().unwrap_or_default())
    }

    /// What the tree has rendered for another of its Syncs, if that was at this one's revision.
    fn read_by_tree(&self, other: &Owner) -> Option<Digest> {
        let nodes = &self.tree.as_ref()?.nodes;
        let own = nodes.get(&self.own.owner)?;
        let other = nodes.get(other)?;
        let is_together = own.follows == Follows::Root && other.follows == Follows::Root;
        let is_there = is_together || other.reading.revision == self.head.revision().id;
        other
            .content()
            .filter(|_| is_there && other.reading.recorded.steering.pin.is_none())
            .map(|content| content.identity)
    }
}
