//! Whether a tree can be moved in: how it differs from the cluster, and which documents have to be stopped.

use super::documents::{self, Deployed};
use crate::api::member::Hop;
use crate::api::sync::{Deployer, Mode, SourceSpec, Sync};
use crate::cluster::Cluster;
use crate::compat::migration::{KINDS, Marks, Phase, Record, folder_of, is_applied_by, tool_of};
use crate::engine::Options;
use crate::engine::operation::all;
use crate::model::document::{ARGO, HELM};
use crate::model::id::split_api_version;
use crate::model::{
    Action, Code, Location, Meta, ObjectId, ObjectReport, Owner, Partial, SyncError, SyncReport, child_name,
};
use crate::plan::permission::WriteBlock;
use crate::resolve::SyncResolver;
use crate::resolve::tree::{self, Expansion, Follows, Node};
use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;
use std::time::Instant;

pub struct Survey {
    pub expansion: Arc<Expansion>,
    /// What a pass of each Sync would do, apart from marks.
    pub reports: Vec<SyncReport>,
    /// Parents come before their children.
    pub stops: Vec<Stop>,
    /// The live documents that no Sync of the tree stands for.
    pub strangers: Vec<ObjectId>,
    /// What stands in the way, apart from the `reports`.
    pub obstacles: Vec<SyncError>,
}

/// A live document that belongs to the tree.
#[derive(Clone)]
pub struct Stop {
    pub document: Deployed,
    /// What the document gets, unless it has a record.
    pub record: Record,
    /// Whether it has a record.
    pub is_begun: bool,
    pub is_done: bool,
    /// Whether a person has suspended it in the cluster, and not in Git.
    pub was_halted_by_hand: bool,
}

/// A document of the tree, which the cluster may lack.
struct Declared<'a> {
    id: ObjectId,
    /// The Sync that stands for it, or for a set the one that declares it.
    node: &'a Node,
    host: Vec<Hop>,
}

type Objects = BTreeMap<Owner, Vec<(ObjectId, Meta)>>;

/// Why the Sync's objects are neither compared nor adopted.
pub fn why_left(node: &Node) -> Option<&'static str> {
    let spec = &node.sync.spec;
    let is_suspended = spec.suspend || node.reading.recorded.steering.is_paused;
    is_suspended.then_some("is suspended").or((spec.mode == Mode::Observe && node.depth > 0).then_some("only observes"))
}

impl Survey {
    pub async fn of(
        resolver: &SyncResolver,
        root: &Sync,
        tools: &[Deployer],
        options: &Options,
    ) -> Result<Self, SyncError> {
        let options = Options { asked_since: Some(Instant::now()), only_adopts: true, ..options.clone() };
        let (expansion, reports) = Box::pin(tree::preview(resolver, root, &options)).await;
        let obstacles = expansion.nodes.values().filter_map(|node| obstacle_of(node, &expansion, &options)).collect();
        let mut survey = Self { expansion, reports, stops: Vec::new(), strangers: Vec::new(), obstacles };
        if !survey.expansion.nodes.values().any(Node::has_failed) {
            survey.find_documents(resolver, tools).await?;
        }
        Ok(survey)
    }

    /// Whether the Sync's objects are compared and adopted, or it cannot be rendered.
    pub fn counts(&self, report: &SyncReport) -> bool {
        let node = self.expansion.nodes.get(&Owner::sync(&report.namespace, &report.name));
        node.is_none_or(|node| node.has_failed() || why_left(node).is_none())
    }

    /// Stops the documents, a level of the tree at a time, so that no parent undoes it.
    pub async fn stop(&self) -> Result<(), SyncError> {
        let timeout = self.expansion.nodes[&self.expansion.root].sync.spec.timeout();
        let due: Vec<_> = self.stops.iter().filter(|stop| !stop.is_done).collect();
        for level in due.chunk_by(|a, b| a.record.depth == b.record.depth) {
            let deadline = Instant::now() + timeout;
            let stopped = all(level.to_vec(), |stop| stop.document.stop(&stop.record, deadline)).await;
            stopped.into_iter().collect::<Result<(), _>>()?;
        }
        Ok(())
    }

    /// Records on the documents that the tree has its objects.
    pub async fn note_adoption(&self) -> Result<(), SyncError> {
        all(self.stops.iter().collect(), |stop| stop.document.enter(&Phase::Adopted)).await.into_iter().collect()
    }

    async fn find_documents(&mut self, resolver: &SyncResolver, tools: &[Deployer]) -> Result<(), SyncError> {
        let expansion = self.expansion.clone();
        let root = &expansion.nodes[&expansion.root];
        let mut listed = BTreeMap::new();
        let own = cluster_of(resolver, root, &root.sync.hops()).await?;
        listed.insert(own.address(), documents::list(&own, "").await?);
        let mut known = Vec::new();
        for Declared { id, node, host } in declared(&expansion) {
            let cluster = cluster_of(resolver, node, &host).await?;
            let there = match listed.entry(cluster.address()) {
                Entry::Occupied(there) => there.into_mut(),
                Entry::Vacant(unread) => unread.insert(documents::list(&cluster, "").await?),
            };
            known.extend(there.extract_if(.., |it| it.id == id).map(|document| (document, node)));
        }
        let objects = self.read_objects(resolver).await?;
        if !known.iter().any(|(document, node)| node.depth == 0 && document.id.kind != "ApplicationSet") {
            let location = resolver.location(&root.sync).await.unwrap_or_default();
            let children = known.iter().filter(|(_, node)| node.depth <= 1).map(|(it, _)| (&it.id, &it.live.metadata));
            let own_objects = objects.get(&expansion.root).into_iter().flatten().map(|(id, live)| (id, live));
            let applied: Vec<_> = children.chain(own_objects).collect();
            let there = listed.entry(own.address()).or_default();
            let found = roots_among(there, &expansion.root, &location, &applied).map(|at| there.remove(at));
            known.extend(found.map(|document| (document, root)));
        }
        let is_stopped = |it: &&Deployed| it.record().ok().flatten().is_some_and(|record| record.has_halted(&it.id));
        let stopped = known.iter().map(|(it, _)| it).filter(is_stopped).map(|it| it.id.clone()).collect();
        for (document, node) in known {
            self.take(document, node, &objects, tools, &stopped)?;
        }
        self.stops.sort_by_key(|stop| stop.record.depth);
        for stranger in listed.into_values().flatten() {
            self.obstacles.extend(self.threat_of(&stranger, &objects));
            self.strangers.extend(tools.contains(&tool_of(&stranger.id)).then_some(stranger.id));
        }
        Ok(())
    }

    fn take(
        &mut self,
        document: Deployed,
        node: &Node,
        objects: &Objects,
        tools: &[Deployer],
        stopped: &BTreeSet<ObjectId>,
    ) -> Result<(), SyncError> {
        let id = &document.id;
        let root = &self.expansion.root;
        let earlier = document.record()?;
        let obstacle = match earlier.as_ref().filter(|it| it.root != *root) {
            Some(other) => Some(format!("{id} was stopped for {:#}; undo that migration first", other.root)),
            None if document.live.metadata.is_terminating() => {
                Some(format!("{id} is being deleted, perhaps with its objects; wait until it is gone"))
            }
            None if earlier.is_none() && !tools.contains(&tool_of(id)) => {
                let tool = if tool_of(id) == Deployer::Flux { "flux" } else { "argocd" };
                Some(format!("{id} belongs to the tree, and would go on running; add --from {tool}"))
            }
            None => None,
        };
        self.obstacles.extend(obstacle.map(|message| SyncError::new(Code::Conflict, message)));
        let is_set = id.kind == "ApplicationSet";
        let objects = objects.get(&node.owner()).map_or(&[][..], Vec::as_slice);
        let is_elsewhere = !is_set && node.depth > 0 && node.sync.hops() != node.sync.host();
        let released = node.content().filter(|_| id.group == HELM).into_iter().flat_map(|it| &it.ids);
        let top = &self.expansion.nodes[root];
        let follows_root = !is_set && (node.depth == 0 || node.follows != Follows::Itself);
        let roots_source = top.location().map(|it| (it.digests()[0], top.sync.spec.source.followed()));
        let mut record = Record {
            roots_source: roots_source.filter(|_| follows_root),
            root: root.clone(),
            depth: node.depth * 2 + usize::from(is_set),
            sync: (!is_set).then(|| node.owner()),
            cluster: if is_elsewhere { node.sync.hops() } else { Vec::new() },
            marks: if is_set { Marks::default() } else { Marks::of(id, &node.sync, objects) },
            before: Default::default(),
            set: node.declaration.set.as_ref().filter(|_| !is_set).map(|(set, _)| set.clone()),
            description: (!is_set).then(|| self.expansion.description(node)),
            location: node.location().filter(|_| node.depth == 0 && !is_set).map(|it| it.digests()),
            objects: released.map(Record::key_of).collect(),
            phase: Phase::Stopped,
        };
        if let Some(is_set_stopped) = record.set.as_ref().map(|set| stopped.contains(set)) {
            record.anticipate(id, document.live.value(), is_set_stopped);
        }
        // Once it has a record, a suspension may as well be one that Git has ended since.
        let was_halted = earlier.is_none() && document.is_halted() && !record.has_halted(id);
        self.stops.push(Stop {
            was_halted_by_hand: was_halted && !is_set && why_left(node).is_none(),
            is_begun: earlier.is_some(),
            is_done: document.is_stopped()?,
            document,
            record,
        });
        Ok(())
    }

    /// A running document that applies one of the tree's documents would undo its stop, and one that applies an
    /// object of the tree would take that back.
    fn threat_of(&self, stranger: &Deployed, objects: &Objects) -> Option<SyncError> {
        let id = &stranger.id;
        let documents = self.stops.iter().map(|stop| (&stop.document.id, &stop.document.live.metadata));
        let objects = objects.values().flatten().map(|(id, live)| (id, live));
        // A mark may name an Application without its namespace, and never names a cluster.
        let namesakes =
            || self.stops.iter().map(|it| &it.document.id).filter(|it| it.kind == id.kind && it.name == id.name);
        let (applied, _) = documents.chain(objects).find(|(other, live)| {
            is_applied_by(other, live, id) && !namesakes().any(|namesake| is_applied_by(other, live, namesake))
        })?;
        let advice = match id.kind.as_str() {
            "ApplicationSet" => "delete it with --cascade=orphan",
            _ if stranger.is_halted() => return None,
            "Application" => "annotate it argocd.argoproj.io/skip-reconcile=true",
            _ => "suspend it",
        };
        let message = format!(
            "{id} is no part of the tree, but applies {applied} and would undo the move; choose a root that covers it, or {advice}"
        );
        Some(SyncError::new(Code::Conflict, message))
    }

    /// The metadata of the objects that are to be adopted.
    async fn read_objects(&self, resolver: &SyncResolver) -> Result<Objects, SyncError> {
        let mut objects = Objects::new();
        for report in self.reports.iter().filter(|report| self.counts(report)) {
            let Some(node) = self.expansion.nodes.get(&Owner::sync(&report.namespace, &report.name)) else { continue };
            let cluster = &cluster_of(resolver, node, &node.sync.hops()).await?.without_warnings();
            let discovery = &cluster.discovery().await?;
            let read = async |object: &ObjectReport| {
                let id = object.id();
                let resource = discovery.nearest(&id.group_kind(), split_api_version(&object.api_version).1)?;
                match cluster.get::<Partial>(resource, &id.namespace, &id.name).await {
                    Ok(live) => Some(Ok((id, live?.metadata))),
                    Err(refusal) => Some(Err(refusal.problem(format_args!("cannot read {id}")))),
                }
            };
            let present = report.objects.iter().filter(|object| object.action == Action::Unchanged);
            let found = all(present.collect(), read).await;
            objects.insert(node.owner(), found.into_iter().flatten().collect::<Result<_, _>>()?);
        }
        Ok(objects)
    }
}

async fn cluster_of(resolver: &SyncResolver, node: &Node, hops: &[Hop]) -> Result<Cluster, SyncError> {
    resolver.cluster_at(None, hops, node.sync.spec.member.as_deref(), None).await
}

/// Finds the root's document, which was often applied by hand or by an operator, and is not in Git. It has the root's
/// path, and either its repository or the marks on what the root has `applied`.
fn roots_among(live: &[Deployed], root: &Owner, location: &Location, applied: &[(&ObjectId, &Meta)]) -> Option<usize> {
    let evidence = |it: &Deployed| {
        let document = it.live.value();
        let (path, repository) = folder_of(&it.id, &document)?;
        let path = crate::source::path(&SourceSpec { path: Some(path.into()), ..SourceSpec::default() }).ok()?;
        let is_recorded = it.record().ok().flatten().is_some_and(|record| record.sync.as_ref() == Some(root));
        let has_repository = repository.is_some_and(|url| crate::source::repository_key(&url) == location.repository);
        // A mark may name an Application without its namespace.
        let is_named = |(id, meta): &(&ObjectId, &Meta)| {
            let mut named =
                live.iter().filter(|other| other.id.kind == it.id.kind && is_applied_by(id, meta, &other.id));
            is_applied_by(id, meta, &it.id) && (has_repository || named.all(|other| other.id == it.id))
        };
        (path == location.path).then(|| [is_recorded, applied.iter().any(is_named), has_repository])
    };
    let candidates = live.iter().enumerate().filter_map(|(at, it)| Some((evidence(it)?, at)));
    candidates.filter(|(evidence, _)| evidence.contains(&true)).max().map(|(_, at)| at)
}

/// What would keep the Sync's pass from adopting, once the old tool is stopped.
fn obstacle_of(node: &Node, expansion: &Expansion, options: &Options) -> Option<SyncError> {
    let owner = node.owner();
    let recorded = &node.reading.recorded;
    let windows = if options.ignore_windows || why_left(node).is_some() { &[][..] } else { &node.sync.spec.windows };
    let message = if let Some(other) = recorded.root.as_ref().filter(|root| **root != expansion.root) {
        format!("{owner:#} belongs to the tree of {other:#}; give each root its own namespace")
    } else if recorded.steering.is_retiring {
        format!("{owner:#} is being released or deleted; finish that with `migrate --undo` or `delete`")
    } else if node.depth == 0 && recorded.steering.is_paused {
        format!("{owner:#} is suspended, and so is its whole tree; run `espalier resume`")
    } else {
        let closed = WriteBlock::by_window(windows, chrono::Utc::now())?.explain("");
        format!("{owner:#} may not write now: {closed}; wait, or pass --ignore-windows")
    };
    Some(SyncError::new(Code::Conflict, message))
}

/// The tree's documents of Flux and Argo CD, those that sets generate included.
fn declared(expansion: &Expansion) -> Vec<Declared<'_>> {
    let mut declared = Vec::new();
    for node in expansion.nodes.values() {
        let Some(member) = &node.sync.spec.member else { continue };
        let named = KINDS.into_iter().map(|(group, kind)| ObjectId::new(group, kind, &member.namespace, &member.name));
        let own = named.filter(|id| node.sync.name == child_name::of(id));
        declared.extend(own.map(|id| Declared { id, node, host: node.sync.host().into() }));
    }
    for node in expansion.nodes.values() {
        for document in node.content().into_iter().flat_map(|it| &it.documents).filter(|it| !it.is_ignored) {
            let id = &document.id;
            // The document that describes the root is the only one that is run as no child.
            let is_roots = || {
                let may_be = node.depth == 0 && KINDS.contains(&(&id.group, &id.kind));
                may_be && declared.iter().all(|it| it.id != *id)
            };
            if id.is(ARGO, "ApplicationSet") || is_roots() {
                declared.push(Declared { id: id.clone(), node, host: node.sync.hops() });
            }
        }
    }
    declared
}
