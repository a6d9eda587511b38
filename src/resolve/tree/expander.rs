//! Reads a tree until it is stable. What one Sync renders may be another's source or values, in any order.

use super::catalog::restriction;
use super::follows::Follows;
use super::node::{Expansion, Node};
use super::reading::{Reading, Task, Use};
use super::root::Root;
use super::sets::Generator;
use super::silence::Silent;
use super::walk::{Known, Walked, pinned_revision};
use crate::api::sync::Sync;
use crate::cluster::{Query, locked};
use crate::engine::{ChangeDetection, ObjectCache, Options};
use crate::model::document::ARGO;
use crate::model::{ApiResource, Code, Digest, Live, Owner, SyncError};
use crate::resolve::shaping::ARGO_SECRET;
use crate::resolve::source::SyncSource;
use crate::resolve::{ScopedSync, SyncResolver};
use crate::source::Tenant;
use futures::FutureExt as _;
use futures::stream::{self, StreamExt as _};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const AT_ONCE: usize = 8;
/// How often a Sync is read in one expansion before its settings count as unstable.
const MAX_READINGS: usize = 8;
/// A source that hangs must not keep a commit from the others. The child's own pass has its whole timeout.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// Remembers its readings, so that a later expansion reads only what may have changed.
#[derive(Clone)]
pub struct Expander {
    resolver: SyncResolver,
    tenant: Option<Tenant>,
    known: Arc<Known>,
    caches: Arc<Mutex<BTreeMap<Owner, Arc<ObjectCache>>>>,
    templates: HashMap<Digest, Vec<String>>,
    silent: Silent,
    /// Whether a child's ledger may stand in for its render.
    recalls: bool,
    /// The children that are rendered all the same, for their values.
    providers: BTreeSet<Owner>,
    /// Counts the readings of the root.
    serial: u64,
}

/// What an expansion is asked for.
#[derive(Clone)]
pub struct Refresh {
    /// Answers of the sources from this moment on will do.
    pub since: Instant,
    /// The Syncs to read again, whatever their settings.
    pub outdated: BTreeSet<Owner>,
    /// The root's revision, in place of its head.
    pub revision: Option<String>,
    /// The Syncs that this agent serves outside the tree.
    pub taken: BTreeSet<Owner>,
}

impl Refresh {
    pub fn since(since: Instant) -> Self {
        Self { since, outdated: BTreeSet::new(), revision: None, taken: BTreeSet::new() }
    }
}

/// One expansion under way.
struct Round {
    refresh: Refresh,
    counts: BTreeMap<Owner, usize>,
    /// The walks that found nothing to read.
    idle_walks: usize,
    /// The readings from before, whose content stands in for what cannot be rendered now.
    earlier: BTreeMap<Owner, Arc<Reading>>,
    /// Whether the root's content has been drafted with placeholders.
    has_drafted: bool,
    listed: BTreeSet<String>,
}

impl Expander {
    pub fn new(resolver: &SyncResolver, root: &Sync, tenant: Option<Tenant>, usage: Use) -> Self {
        let known = Known {
            root: Root::new(root),
            usage,
            is_tenant: tenant.is_some(),
            mirrors: resolver.0.sources.settings.mirrors.clone(),
            readings: BTreeMap::new(),
            own: None,
            not_own: BTreeSet::new(),
            last: None,
            generated: BTreeMap::new(),
            cluster_secrets: Vec::new(),
            taken: BTreeSet::new(),
        };
        let known = Arc::new(known);
        let caches = Arc::default();
        Self {
            resolver: resolver.clone(),
            tenant,
            known,
            caches,
            templates: HashMap::new(),
            silent: Silent::default(),
            recalls: false,
            providers: BTreeSet::new(),
            serial: 0,
        }
    }

    /// For passes with these options. Unless those need every manifest, only the children that have changed are rendered.
    pub fn for_passes(self, options: &Options) -> Self {
        Self { recalls: options.detection != ChangeDetection::DryRun, ..self }
    }

    /// Takes another spec for the root.
    pub fn set_root(&mut self, root: &Sync) {
        Arc::make_mut(&mut self.known).root = Root::new(root);
    }

    /// Spares this expander the templates that `other` has rendered.
    pub fn learn_from(&mut self, other: &Self) {
        self.templates.extend(other.templates.clone());
    }

    /// The Sync with its cache, which its passes share so that nothing is rendered twice.
    pub fn scoped(&self, sync: &Arc<Sync>) -> ScopedSync {
        let cache = locked(&self.caches).entry(sync.owner()).or_default().clone();
        ScopedSync { sync: sync.clone(), tenant: self.tenant.clone(), cache }
    }

    /// Never fails: a Sync that cannot be read says so.
    pub async fn expand(&mut self, mut refresh: Refresh) -> Expansion {
        let generator = Arc::new(Generator {
            resolver: self.resolver.clone(),
            tenant: self.tenant.clone(),
            runtime: tokio::runtime::Handle::current(),
            since: refresh.since,
            done: Mutex::default(),
            templates: [Mutex::new(std::mem::take(&mut self.templates)), Mutex::default()],
            reads_elsewhere: Default::default(),
        });
        let known = Arc::make_mut(&mut self.known);
        known.taken = std::mem::take(&mut refresh.taken);
        known.not_own.clear();
        let earlier = known.readings.clone();
        let mut round = Round {
            refresh,
            counts: BTreeMap::new(),
            idle_walks: 0,
            earlier,
            has_drafted: false,
            listed: BTreeSet::new(),
        };
        let mut expansion = loop {
            if let Some(expansion) = self.step(&mut round, &generator).boxed().await {
                break expansion;
            }
        };
        let known = Arc::make_mut(&mut self.known);
        known.readings.retain(|owner, _| expansion.nodes.contains_key(owner));
        locked(&self.caches).retain(|owner, _| expansion.nodes.contains_key(owner));
        self.templates = std::mem::take(&mut locked(&generator.templates[1]));
        expansion.reads_elsewhere =
            generator.reads_elsewhere.load(Ordering::Relaxed) || !round.listed.is_empty() && !expansion.sets.is_empty();
        expansion
    }

    /// Walks the tree, and reads what is due. Returns the expansion once nothing is.
    async fn step(&mut self, round: &mut Round, generator: &Arc<Generator>) -> Option<Expansion> {
        let known = self.known.clone();
        let generator = generator.clone();
        let walked = tokio::task::spawn_blocking(move || known.walk(&generator)).await;
        let Walked { mut expansion, own, generated, wanted } =
            walked.unwrap_or_else(|it| std::panic::resume_unwind(it.into_panic()));
        let known = Arc::make_mut(&mut self.known);
        known.generated = generated;
        let shape = |it: &Expansion| {
            it.nodes
                .values()
                .map(|it| (it.owner(), it.sync.hops(), it.confined_to.clone(), restriction(it).cloned()))
                .collect::<Vec<_>>()
        };
        let is_reshaped = known.last.replace(expansion.clone()).is_none_or(|last| shape(&last) != shape(&expansion));
        let root = expansion.nodes[&expansion.root].clone();
        let providers = wanted.into_iter().filter(|owner| self.providers.insert(owner.clone()));
        let providers: Vec<_> = providers.filter_map(|owner| expansion.nodes.get(&owner)).collect();
        if !providers.is_empty() {
            self.read_children(&providers, &root, round).await;
            return None;
        }
        let known = Arc::make_mut(&mut self.known);
        let is_due = |node: &Node, round: &Round, stamp: &str| {
            let is_behind = node.follows != Follows::Itself && node.reading.root_stamp != stamp;
            let is_outdated = round.refresh.outdated.contains(&node.owner());
            node.is_translated && (is_outdated || is_behind || node.reading.sync.as_ref() != Some(&node.sync))
        };
        let may_read =
            |node: &Node, round: &Round| round.counts.get(&node.owner()).is_none_or(|count| *count < MAX_READINGS);
        if is_due(&root, round, "") && may_read(&root, round) {
            self.read_root(&root, round).await;
            return None;
        }
        if own != known.own && may_read(&root, round) && (own.is_some() || root.reading.problems.is_empty()) {
            let dropped = std::mem::replace(&mut known.own, own);
            known.not_own.extend(dropped.filter(|_| known.own.is_none()).map(|it| it.id));
            *round.counts.entry(root.owner()).or_default() += usize::from(known.own.is_none());
            return None;
        }
        if self.forget_failed_renders(&expansion, round, |node| node.depth == 0)
            || self.list_secrets(&expansion, round).await
        {
            return None;
        }
        let stamp = root.reading.root_stamp.clone();
        let mut due: Vec<_> =
            expansion.nodes.values().filter(|it| is_due(it, round, &stamp) && may_read(it, round)).collect();
        // A Sync that lacks a value comes last, since any other may yet declare it.
        let rank = |node: &Node| (!node.has_its_values, node.depth);
        let first = due.iter().map(|node| rank(node)).min();
        due.retain(|node| Some(rank(node)) == first);
        if !due.is_empty() {
            self.read_children(&due, &root, round).await;
            return None;
        }
        round.idle_walks += 1;
        if round.idle_walks < MAX_READINGS && (is_reshaped || self.forget_failed_renders(&expansion, round, |_| true)) {
            return None;
        }
        for node in expansion.nodes.values_mut().filter(|node| is_due(node, round, &stamp)) {
            let message = format!("the settings of {:#} change each time that it is rendered with them", node.owner());
            node.refusal.get_or_insert(SyncError::new(Code::Manifest, message));
            node.is_translated = false;
        }
        Some(expansion)
    }

    async fn read_root(&mut self, root: &Node, round: &mut Round) {
        let at = round.refresh.revision.clone().map(|revision| (String::new(), revision));
        let usage = self.known.usage;
        let mut reading = self.task(root, at.clone(), round).run().await;
        let given = Arc::new(self.known.root.given.clone());
        let source = SyncSource::offline(&self.resolver, &self.scoped(&given), false);
        let identity = source.names().await;
        // The document that describes the root may be the only one to name its keys and variables.
        if !reading.problems.is_empty()
            && !reading.revision.is_empty()
            && usage != Use::Placeholders
            && !std::mem::replace(&mut round.has_drafted, true)
        {
            let scoped = ScopedSync { sync: given, tenant: self.tenant.clone(), cache: Arc::default() };
            let at = Some((reading.head.clone(), reading.revision.clone()));
            reading.content =
                Task { scoped, usage: Use::Placeholders, ..self.task(root, at, round) }.run().await.content;
        }
        self.serial += 1;
        // A folder's revision for one path may change while the root's does not.
        let changes_unseen = root.sync.spec.source.dir.is_some() && usage == Use::Cluster;
        reading.root_stamp =
            format!("{} {} {}", reading.head, reading.revision, if changes_unseen { self.serial } else { 0 });
        let known = Arc::make_mut(&mut self.known);
        if let Some((location, refs)) = identity {
            known.root.names = refs.into_iter().map(|name| (location.repository.clone(), name)).collect();
            known.root.location = location;
        }
        known.root.is_paused = reading.recorded.steering.is_paused || reading.recorded.steering.is_retiring;
        if reading.revision.is_empty() {
            // The children stay at the revision that they have.
            let Reading { head, revision, root_stamp, .. } = Reading::clone(&root.reading);
            reading = Reading { head, revision, root_stamp, ..reading };
        }
        self.note(root, reading, round);
    }

    async fn read_children(&mut self, due: &[&Node], root: &Node, round: &mut Round) {
        let at = pinned_revision(root).map(|revision| (root.reading.head.clone(), revision.to_owned()));
        let mut tasks = Vec::new();
        for (place, node) in due.iter().enumerate() {
            let task = self.task(node, at.clone().filter(|_| node.follows != Follows::Itself), round);
            tasks.push(async move { (place, task.run().await) }.boxed());
        }
        let readings = stream::iter(tasks).buffer_unordered(AT_ONCE).collect::<Vec<_>>().boxed().await;
        for (at, reading) in readings {
            self.note(due[at], Reading { root_stamp: root.reading.root_stamp.clone(), ..reading }, round);
        }
    }

    fn task(&self, node: &Node, at: Option<(String, String)>, round: &Round) -> Task<'_> {
        let usage = self.known.usage;
        let timeout = node.sync.spec.timeout();
        let timeout = if usage == Use::Cluster && node.depth > 0 { timeout.min(MAX_WAIT) } else { timeout };
        let is_outdated = round.refresh.outdated.contains(&node.owner());
        Task {
            is_outdated,
            may_recall: self.recalls && node.depth > 0 && !self.providers.contains(&node.owner()),
            resolver: &self.resolver,
            scoped: self.scoped(&node.sync),
            usage,
            at,
            follows: node.follows,
            since: round.refresh.since,
            timeout,
            silent: &self.silent,
        }
    }

    fn note(&mut self, node: &Node, mut reading: Reading, round: &mut Round) {
        // Until the end, a failure takes nothing away: the Sync may have failed for want of its own last result.
        if reading.content.is_none() {
            (reading.content, reading.is_unconfined) = (node.reading.content.clone(), node.reading.is_unconfined);
        }
        round.refresh.outdated.remove(&node.owner());
        *round.counts.entry(node.owner()).or_default() += 1;
        Arc::make_mut(&mut self.known).readings.insert(node.owner(), Arc::new(reading));
    }

    /// Gives the Syncs that have failed the content of the expansion before, since what they rendered on the way to
    /// their settings was never meant to run. Returns true if that has changed anything.
    fn forget_failed_renders(&mut self, expansion: &Expansion, round: &Round, counts: fn(&Node) -> bool) -> bool {
        let mut has_changed = false;
        for node in expansion.nodes.values().filter(|node| counts(node) && !node.reading.problems.is_empty()) {
            let Reading { content, is_unconfined, .. } =
                round.earlier.get(&node.owner()).map(|earlier| Reading::clone(earlier)).unwrap_or_default();
            if content.as_ref().map(Arc::as_ptr) != node.reading.content.as_ref().map(Arc::as_ptr) {
                let reading = Reading { content, is_unconfined, ..Reading::clone(&node.reading) };
                Arc::make_mut(&mut self.known).readings.insert(node.owner(), Arc::new(reading));
                has_changed = true;
            }
        }
        has_changed
    }

    /// Reads Argo CD's Secrets from the namespaces of its documents. Returns true if there was a new namespace.
    async fn list_secrets(&mut self, expansion: &Expansion, round: &mut Round) -> bool {
        let root = &expansion.nodes[&expansion.root];
        let documents = expansion.nodes.values().flat_map(|node| &node.reading.content).flat_map(|it| &it.documents);
        let may_read = |namespace: &&String| self.tenant.as_ref().is_none_or(|tenant| tenant.namespace == **namespace);
        let namespaces = documents.filter(|it| it.id.group == ARGO).map(|it| &it.id.namespace).filter(may_read);
        let new: BTreeSet<_> = namespaces.filter(|it| !round.listed.contains(*it)).cloned().collect();
        if new.is_empty() || self.known.usage != Use::Cluster {
            return false;
        }
        let cluster = self.resolver.connect(&self.scoped(&root.sync)).await.map(|(cluster, _)| cluster);
        for namespace in new {
            // If they cannot be read the last ones stand. A child that needs another says what it lacks.
            if let Ok(cluster) = &cluster
                && let Ok(listed) =
                    cluster.list::<Live>(&ApiResource::secrets(), &Query::labelled(&namespace, ARGO_SECRET)).await
            {
                let secrets = &mut Arc::make_mut(&mut self.known).cluster_secrets;
                secrets.retain(|secret| secret["metadata"]["namespace"] != namespace);
                // One that a Sync has applied counts only for as long as the tree declares it.
                let is_by_hand = |it: &&Live| {
                    let origin = it.metadata.sync_in(crate::model::owner::SYNC_ORIGIN);
                    origin.is_none_or(|origin| !expansion.nodes.contains_key(&origin))
                };
                secrets.extend(listed.iter().filter(is_by_hand).map(as_manifest));
            }
            round.listed.insert(namespace);
        }
        true
    }
}

/// The items of a list have no kind of their own.
fn as_manifest(secret: &Live) -> Value {
    let mut secret = secret.value();
    (secret["apiVersion"], secret["kind"]) = ("v1".into(), "Secret".into());
    secret
}
