//! `SyncContext`, the engine's only input, and the traits that its callers implement.

use super::family::Family;
use super::{AllowPrune, ObjectCache};
use crate::api::sync::Window;
use crate::cluster::Cluster;
use crate::cluster::ledger::Store;
use crate::health::HealthChecker;
use crate::model::chart::{ChartHistory, Purpose};
use crate::model::ledger::{HoldKind, Ledger, LedgerRoot, Settings};
use crate::model::release::{Release, RenderSettings, TreeState};
use crate::model::render_record::RenderRecord;
use crate::model::{
    Code, Digest, Discovery, Location, ObjectId, ObjectReport, Owner, Policy, Rendered, Revision, SyncError, shell,
};
use crate::plan::Desired;
use crate::plan::gate::Passage;
use crate::plan::redaction::Redacted;
use futures::FutureExt as _;
use futures::future::BoxFuture;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub struct SyncContext {
    pub policy: Arc<Policy>,
    /// The cluster that holds the objects, accessed as the account that may write them.
    pub target: Cluster,
    /// The cluster that holds the ledger and the Lease, accessed as the agent itself.
    pub state_cluster: Cluster,
    pub manifests: Arc<dyn ManifestSource>,
    pub siblings: Option<Arc<dyn Siblings>>,
    /// Set if the Sync has children that take their turn among its waves.
    pub children: Option<Arc<dyn Children>>,
    /// Shared by every pass and repair of this owner in this process.
    pub cache: Arc<ObjectCache>,
    /// Names this process in the Lease and the history.
    pub agent: Arc<str>,
    /// The namespace that the agent runs in, which is never deleted.
    pub agent_namespace: Option<String>,
    /// Whether the owner is a tenant's, and so may learn nothing that its own account could not.
    pub is_tenant: bool,
    /// Objects and their API versions that start the ledger if there is none: what Gardener left.
    pub inherited: Arc<[(ObjectId, String)]>,
    pub options: Options,
    pub health_checker: HealthChecker,
    /// Set by `finalize`, whose waits are not ended by a suspension.
    pub is_finalizing: bool,
    /// Ends waits at once. Writes in flight finish and are recorded, and the Lease is released.
    pub cancel: CancellationToken,
    pub progress: Option<Listener>,
    /// Set if only so many passes may hold their manifests at once.
    pub admission: Option<Admission>,
}

/// Resolves once the pass may render, to whether it has had to wait.
pub type Admission = Arc<dyn Fn() -> BoxFuture<'static, bool> + Send + Sync>;

pub type Listener = Arc<dyn Fn(Progress<'_>) + Send + Sync>;

/// What varies from one pass to the next.
#[derive(Clone, Default)]
pub struct Options {
    pub detection: ChangeDetection,
    pub allow_prune: AllowPrune,
    pub allow_older: bool,
    pub ignore_windows: bool,
    /// Take objects over from another deployer, and fail if more than their marks would change. Since nothing is rolled
    /// out, no hook runs and no health is awaited.
    pub only_adopts: bool,
    /// Finalize the owner even if it is suspended.
    pub ignore_suspension: bool,
    /// Reuse a head revision requested at or after this time, such as by the poll that triggered the pass.
    pub asked_since: Option<Instant>,
    /// The revision for which the dependencies were found ready. For any other, the pass ends as `Superseded`.
    pub proved: Option<String>,
    /// Why the dependencies are not ready. The pass records that as its failure, and writes no object.
    pub obstacle: Option<SyncError>,
    /// Why the pass is to be skipped: a Sync that it waits for is suspended or only observes.
    pub postponement: Option<String>,
    /// What a gate, its own or a dependency's, lets the pass run, given the revision `proved`.
    pub passage: Option<Arc<Passage>>,
    /// Why every deletion of a finalization waits for approval.
    pub hold: Option<(HoldKind, String)>,
    /// Whether to write the ledger when only a release's health has changed, as is always done under `wait`.
    pub records_health: bool,
    /// Whether the cache must end up with every manifest, for repairs.
    pub keeps_manifests: bool,
    /// Whether the process ends after its passes, and so may spend memory to save time.
    pub is_short_lived: bool,
    /// What a pass waits for once it has nothing to do but record. Only the first call waits.
    pub record_turn: Option<Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>>,
    /// Preview the return to the release of this number.
    pub release: Option<u64>,
    /// Preview the source, though a pin or a fallback keeps the Sync at an earlier release.
    pub ignores_rollbacks: bool,
    /// Give a preview's rejected objects and held deletions a diff too.
    pub shows_all_diffs: bool,
    /// How long to wait for an operator's finalizers, for a caller that will come back anyway.
    pub finalizer_timeout: Option<Duration>,
}

/// What shows that an object is unchanged, from the most thorough to the cheapest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeDetection {
    /// Always use a dry run.
    DryRun,
    /// Compare fingerprints, from one list for each kind.
    #[default]
    List,
    /// Compare the fingerprint last given to [`ObjectCache::on_watch_event`]. Needs all watches to have synced.
    WatchCache,
}

#[derive(Clone, Copy)]
pub enum Progress<'a> {
    /// The pass waits for this Sync before it starts.
    AwaitsSync(&'a Owner),
    /// The revision is read, and this many objects are being checked.
    Checking { revision: &'a Revision, objects: usize },
    /// This many objects are about to be written or deleted.
    Writing { objects: usize },
    /// One object has been written or deleted.
    Done(&'a Redacted<ObjectReport>),
    /// Every write and hook is done and recorded, and only the wait for health is left.
    Applied,
    /// What a wait is still waiting for, each with its reason.
    Waiting(&'a Redacted<Vec<(ObjectId, String)>>),
}

/// One revision, not rendered yet.
pub trait Artifact: Send + Sync {
    fn revision(&self) -> &Revision;

    /// Returns `None` if there is a chart and no `history` to render it with.
    fn try_render(&self, history: Option<ChartHistory>, deadline: Instant) -> BoxFuture<'_, Option<Rendering>>;

    fn render(&self, history: ChartHistory, deadline: Instant) -> BoxFuture<'_, Rendering> {
        let unrendered = || Err(SyncError::new(Code::Render, "rendering stopped without a result").into());
        self.try_render(Some(history), deadline).map(move |rendering| rendering.unwrap_or_else(unrendered)).boxed()
    }

    /// Whether a render would read just what the recorded one did, and so give the same manifests.
    fn has_inputs(&self, _: Arc<RenderRecord>, _: Instant) -> BoxFuture<'_, bool> {
        async { false }.boxed()
    }

    /// Digests the rendered manifests. Returns `None` if rendering fails.
    fn identity(&self, deadline: Instant) -> BoxFuture<'_, Option<Digest>> {
        let history = ChartHistory { purpose: Purpose::Identify, ..ChartHistory::default() };
        self.render(history, deadline).map(|rendering| Some(rendering.ok()?.identity())).boxed()
    }
}

pub type Rendering = Result<Rendered, Vec<SyncError>>;

pub type ArtifactFuture<'a> = BoxFuture<'a, Result<Arc<dyn Artifact>, SyncError>>;

/// Where manifests come from.
pub trait ManifestSource: Send + Sync {
    fn location(&self) -> Option<Location>;

    /// Returns `None` if the source does not come from a Sync.
    fn settings(&self) -> Option<RenderSettings> {
        None
    }

    /// Returns the same source with a release's settings, or `None` if they equal the current ones.
    fn under(&self, _: &RenderSettings) -> Option<Arc<dyn ManifestSource>> {
        None
    }

    /// Returns the newest revision, from a request made at or after `asked_since`.
    fn head(&self, asked_since: Instant, deadline: Instant) -> ArtifactFuture<'_>;

    /// An earlier revision.
    fn at<'a>(&'a self, revision: &'a str, deadline: Instant) -> ArtifactFuture<'a>;

    /// Returns a reason if applying `offered` would be an unrequested step back from `applied`. Call after `head`.
    fn why_older<'a>(&'a self, offered: &'a Revision, applied: &'a Revision) -> BoxFuture<'a, Option<String>>;
}

/// The state of the operation that asks about its siblings.
pub struct Asker<'a> {
    pub ctx: &'a SyncContext,
    pub discovery: &'a Discovery,
    pub health_checker: &'a HealthChecker,
    pub revision: &'a str,
    /// What its own source declares at that revision, once that is rendered.
    pub desired: Option<&'a [Arc<Desired>]>,
}

/// The other Syncs that an object can move to or from.
pub trait Siblings: Send + Sync {
    /// Reads what the siblings declare at the asker's revision, or at their own heads if they follow another ref or
    /// the asker has no revision. A sibling that is not read by `deadline` counts as unreadable.
    fn family<'a>(&'a self, op: Asker<'a>, deadline: Instant) -> BoxFuture<'a, Family>;

    /// Returns `None` if this agent does not know the Sync, or the Sync uses the same cluster.
    fn in_other_cluster<'a>(&'a self, owner: &'a Owner) -> BoxFuture<'a, Result<Option<SyncContext>, SyncError>>;

    /// Returns the source of `root`'s Sync at `revision`, or `None` if it follows another repository or ref.
    fn in_step<'a>(
        &'a self,
        root: &'a LedgerRoot,
        revision: &'a Revision,
        deadline: Instant,
    ) -> BoxFuture<'a, Option<Result<Arc<dyn Artifact>, SyncError>>>;
}

/// The children of a Sync.
pub trait Children: Send + Sync {
    fn declared(&self) -> Option<TreeState>;

    /// Lets those before `order` start. Returns the wait until they are ready, unless there are none.
    fn before(&self, order: i64) -> Option<BoxFuture<'_, Result<(), SyncError>>>;
}

/// For commands that have only the ledger.
struct NoSource;

impl ManifestSource for NoSource {
    fn location(&self) -> Option<Location> {
        None
    }

    fn head(&self, _: Instant, _: Instant) -> ArtifactFuture<'_> {
        async { Err(SyncError::new(Code::Source, "the ledger does not record how to reach the source")) }.boxed()
    }

    fn at<'a>(&'a self, _: &'a str, deadline: Instant) -> ArtifactFuture<'a> {
        self.head(deadline, deadline)
    }

    fn why_older<'a>(&'a self, _: &'a Revision, _: &'a Revision) -> BoxFuture<'a, Option<String>> {
        async { None }.boxed()
    }
}

/// Returns the user name that the API server reports, or else `agent`.
pub async fn user_name(cluster: &Cluster, agent: &str) -> String {
    cluster.user().await.ok().filter(|name| !name.is_empty()).unwrap_or_else(|| agent.into())
}

impl SyncContext {
    /// Creates a context with default options, no siblings and nothing inherited. The health rules must be valid.
    pub fn new(
        policy: Policy,
        target: Cluster,
        state_cluster: Cluster,
        manifests: Arc<dyn ManifestSource>,
        cache: Arc<ObjectCache>,
        agent: Arc<str>,
    ) -> Self {
        Self {
            health_checker: HealthChecker::new(&policy.health_rules)
                .unwrap_or_default()
                .like_flux(policy.judges_as_flux),
            policy: Arc::new(policy),
            target,
            state_cluster,
            manifests,
            siblings: None,
            children: None,
            cache,
            agent,
            agent_namespace: None,
            is_tenant: false,
            inherited: Arc::default(),
            options: Options::default(),
            is_finalizing: false,
            cancel: CancellationToken::new(),
            progress: None,
            admission: None,
        }
    }

    pub fn recorded(cluster: &Cluster, owner: &Owner, settings: &Settings, agent: Arc<str>) -> Self {
        let policy = Policy::recorded(owner.clone(), settings);
        Self::new(policy, cluster.clone(), cluster.clone(), Arc::new(NoSource), Arc::default(), agent)
    }

    /// The source as `release` saw it, or as it is today.
    pub fn source_of(&self, release: Option<&Release>) -> Arc<dyn ManifestSource> {
        let then = release.and_then(|release| self.manifests.under(release.settings.as_ref()?));
        then.unwrap_or_else(|| self.manifests.clone())
    }

    /// The windows that apply to this operation.
    pub fn windows(&self) -> &[Window] {
        if self.options.ignore_windows { &[] } else { &self.policy.windows }
    }

    /// A tenant is told nothing about a Sync of another namespace.
    pub fn may_learn_of(&self, other: &Owner) -> bool {
        !self.is_tenant || other.namespace == self.policy.owner.namespace
    }

    /// Reads the root of a ledger, within this owner's timeout.
    pub async fn read_root(&self, cluster: &Cluster, owner: &Owner) -> Result<Option<LedgerRoot>, SyncError> {
        let late = |_| SyncError::new(Code::Timeout, "timed out waiting for the ledger");
        tokio::time::timeout(self.policy.timeout, Store::new(cluster, owner).root()).await.map_err(late)?
    }

    /// The root of this owner's ledger, which is empty if there is none yet.
    pub async fn own_root(&self) -> Result<LedgerRoot, SyncError> {
        let owner = &self.policy.owner;
        Ok(self.read_root(&self.state_cluster, owner).await?.unwrap_or_else(|| Ledger::empty(owner).root))
    }

    /// Whether a gate, its own or a dependency's, keeps this pass at the present release.
    pub fn is_kept_by_gate(&self) -> bool {
        self.options.passage.as_ref().is_some_and(|it| matches!(it.course, crate::plan::gate::Course::Keep(_)))
    }

    /// The context of `other`, if this agent knows that Sync and it has another cluster.
    pub async fn of_other_cluster(&self, other: &Owner) -> Result<Option<Self>, SyncError> {
        match &self.siblings {
            Some(siblings) => siblings.in_other_cluster(other).await,
            None => Ok(None),
        }
    }

    /// The command-line arguments that name the owner, for commands suggested in messages.
    pub fn as_arguments(&self) -> String {
        let Owner { namespace, name, .. } = &self.policy.owner;
        format!("{name} {}", shell::place(namespace, self.state_cluster.context().as_deref()))
    }

    pub fn tell(&self, progress: Progress<'_>) {
        if let Some(listener) = &self.progress {
            listener(progress);
        }
    }
}
