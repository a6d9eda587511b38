//! One document as a child: its name, its rights, and where it reads from.

use super::catalog::{Catalog, restriction};
use super::follows::Follows;
use super::generated;
use super::node::{Declaration, Node};
use super::reading::Use;
use super::root::{Root, is_outside};
use crate::api::member::{Hop, Member, Secrets};
use crate::api::sync::{Deployer, HealthCheck, SourceSpec, Sync, SyncSpec};
use crate::compat::{self, Choices, Found};
use crate::model::document::{ARGO, Document, HELM, KUSTOMIZE, Treatment};
use crate::model::mirror::Mirrors;
use crate::model::owner::Lineage;
use crate::model::project::Limits;
use crate::model::{Code, Digest, GroupKind, ObjectId, Owner, Redactor, SecretData, SyncError, child_name};
use crate::resolve::{config, references};
use std::sync::Arc;

/// What all the documents of a tree are read with.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub root: &'a Root,
    pub catalog: &'a Catalog<'a>,
    pub mirrors: &'a Mirrors,
    pub usage: Use,
}

/// A document, and the Sync that declares it.
#[derive(Clone, Copy)]
pub struct Child<'a> {
    pub document: &'a Document,
    pub parent: &'a Node,
    pub confined_to: Option<&'a String>,
    /// The sources and other objects that the document may use.
    pub visible: &'a [Found],
    /// The secret values that those and the document may hold.
    pub secrets: &'a Redactor,
}

/// The Sync that the document `id` is run as.
pub fn owner_of(id: &ObjectId, root: &Root) -> Owner {
    match id.group.as_str() {
        "espalier.dev" => Owner::sync(&id.namespace, &id.name),
        _ => Owner::sync(&root.given.namespace, &child_name::of(id)),
    }
}

impl Child<'_> {
    /// Why the parent may not declare this document, whatever it says.
    pub fn trespass(&self) -> Option<String> {
        let id = &self.document.id;
        let parent = self.parent.owner();
        if let Some(namespace) = self.confined_to.filter(|namespace| **namespace != id.namespace) {
            return Some(format!(
                "{parent:#} acts as an account of namespace {namespace}, so its documents must be there"
            ));
        }
        if let Some(namespace) = self.namesakes_namespace().filter(|it| self.confined_to.is_some_and(|own| own != it)) {
            return Some(format!("its name is that of a child from namespace {namespace}; choose another"));
        }
        // An Application has a project of its own, and whoever may write to Argo CD's namespace may choose any.
        let limits = restriction(self.parent)?;
        let has_project = id.group == ARGO && (id.kind == "Application" || id.namespace == limits.namespace);
        (!has_project).then(|| {
            format!(
                "it would escape the limits of {} on {parent:#}; use an Application, or declare it in a Sync with no such limits",
                limits.project
            )
        })
    }

    /// For a Sync that has the name of a translated child, the namespace of that child's document.
    fn namesakes_namespace(&self) -> Option<&str> {
        let id = &self.document.id;
        let parent = &self.parent.sync;
        let root = parent.spec.member.as_ref()?.lineage.as_ref().map_or(&parent.namespace, |it| &it.root.namespace);
        child_name::namespace_in(&id.name).filter(|_| id.group == "espalier.dev" && id.namespace == *root)
    }

    fn owner(&self, root: &Root) -> Owner {
        let id = &self.document.id;
        if self.trespass().is_none() {
            return owner_of(id, root);
        }
        Owner::sync(&root.given.namespace, &child_name::of_refused(id))
    }

    /// What the document says, with the member that says where its references are.
    pub fn as_written(&self, setting: Setting) -> Result<Sync, SyncError> {
        let Document { id, body, position, .. } = self.document;
        if let Some(why) = self.trespass() {
            return Err(self.refusal(why));
        }
        let mut spec = if id.group == "espalier.dev" {
            let spec = config::parse_spec(&id.kind, &body["spec"]).map_err(|problem| self.refusal(problem))?;
            SyncSpec { labels: config::labels_of(body), ..spec }
        } else {
            let found = Found::new(body.clone(), Some(position.clone()), None);
            let choices = Choices { is_run: true, ..Choices::default() };
            let translated =
                compat::translate(&found, self.visible, &choices).unwrap_or_else(|| Err("it cannot be run".into()));
            let translated = translated.map_err(|why| self.refusal(why))?;
            let refuses = |note: &&compat::Note| note.blocking && (setting.usage == Use::Cluster || !note.is_access);
            let reasons = translated.notes.iter().filter(refuses).map(|note| {
                let object = if note.object == id.to_string() { String::new() } else { format!("{} ", note.object) };
                format!("{object}{}: {}", note.setting, note.message).trim_start_matches(": ").to_owned()
            });
            let reasons: Vec<_> = reasons.collect();
            if !reasons.is_empty() {
                return Err(self.refusal(reasons.join(". ")));
            }
            translated.spec
        };
        let moved_to = spec.kustomize.as_ref().and_then(|it| it.namespace.clone()).filter(|_| id.group == KUSTOMIZE);
        spec.default_namespace = spec.default_namespace.or(moved_to).or(Some(id.namespace.clone()));
        spec.member = Some(Arc::new(self.member(setting.root, &spec)));
        let Owner { namespace, name, .. } = owner_of(id, setting.root);
        Ok(Sync { namespace, name, spec })
    }

    /// The child, or else one that is refused. `waits` is set if others wait for its health.
    pub fn node(&self, setting: Setting, declaration: Declaration, waits: bool) -> Node {
        let Owner { namespace, name, .. } = self.owner(setting.root);
        let mut spec = SyncSpec::default();
        self.act_as_parent(&mut spec);
        spec.member = Some(Arc::new(self.member(setting.root, &SyncSpec::default())));
        setting.root.hand_down(&mut spec, Follows::Itself);
        let mut node = Node {
            sync: Arc::new(Sync { namespace, name, spec }),
            declaration,
            refusal: None,
            is_translated: false,
            follows: Follows::Itself,
            depends_on: Vec::new(),
            checks: Vec::new(),
            awaits_children: false,
            confined_to: self.confined_to.cloned(),
            has_its_values: true,
            depth: self.parent.depth + 1,
            reading: Arc::default(),
        };
        match self.settle(setting, &mut node, waits) {
            Ok(sync) => (node.sync, node.is_translated) = (Arc::new(sync), true),
            Err(refusal) => node.refusal = Some(refusal),
        }
        node
    }

    fn settle(&self, setting: Setting, node: &mut Node, waits: bool) -> Result<Sync, SyncError> {
        let Setting { root, catalog, .. } = setting;
        let id = &self.document.id;
        let mut sync = self.as_written(setting)?;
        self.check_rights(&sync.spec, setting).map_err(|why| self.refusal(why))?;
        let written = serde_json::to_string(&sync.spec).unwrap_or_default();
        let spec = &mut sync.spec;
        let set = self.parent.sync.spec.set.as_ref();
        set.and_then(|set| set.folder.as_ref()).iter().for_each(|folder| config::anchor(spec, folder));
        let is_at_sets_revision = set.is_some() && generated::inherit(&mut spec.source, &self.parent.sync.spec.source);
        let is_at_roots = is_at_sets_revision && (self.parent.depth == 0 || self.parent.follows == Follows::Root);
        let mut are_roots = vec![is_at_roots || root.lend(&mut spec.source)];
        are_roots.extend(spec.other_sources.iter_mut().map(|it| root.lend(&mut it.source)));
        node.follows = Follows::of(&are_roots);
        if id.group != "espalier.dev" {
            let named = |it: crate::api::sync::Dependency| {
                let namespace = it.namespace.unwrap_or_else(|| id.namespace.clone());
                owner_of(&ObjectId { namespace, name: it.name, ..id.clone() }, root)
            };
            node.depends_on = std::mem::take(&mut spec.depends_on).into_iter().map(named).collect();
        }
        node.checks = take_checks(spec, &id.namespace, root);
        node.declaration.is_suspended = spec.suspend;
        spec.wait |= waits;
        follow_the_trees_flux(spec, catalog);
        node.awaits_children = spec.wait;
        self.act_as_parent(spec);
        root.hand_down(spec, node.follows);
        config::validate(&sync).map_err(|problem| self.refusal(format!("in its Sync, {problem}")))?;
        // A stage's limit needs a gate to hold the Sync at, even where nothing comes before.
        if sync.spec.member.as_ref().is_some_and(|member| member.max_parallel.is_some()) {
            sync.spec.promote_after.get_or_insert_default();
        }
        node.has_its_values = provide(&mut sync, catalog, &written);
        Ok(sync)
    }

    fn member(&self, root: &Root, spec: &SyncSpec) -> Member {
        let id = &self.document.id;
        let parent = &self.parent.sync;
        let host = parent.hops();
        // The parent's kubeconfig may be in no cluster yet.
        let is_on_the_way = |secret: &ObjectId| {
            let names = |hop: &Hop| matches!(hop, Hop::Secret { namespace, name, .. } if *secret == ObjectId::new("", "Secret", namespace, name));
            host.iter().any(names)
        };
        let provided =
            parent.spec.member.iter().flat_map(|member| &member.provided).filter(|(id, _)| is_on_the_way(id));
        let has_account = spec.service_account_name.is_some();
        let (stage, max_parallel) =
            parent.spec.set.as_ref().and_then(|set| generated::stage_of(self.document, set)).unzip();
        Member {
            is_generated: parent.spec.set.is_some(),
            stage,
            max_parallel: max_parallel.flatten(),
            lineage: Some(Lineage { root: root.given.owner(), parent: parent.owner() }),
            name: id.name.clone(),
            confined_to: self.confined_to.cloned(),
            root_repo: root.given.spec.source.repo.clone(),
            namespace: id.namespace.clone(),
            account_namespace: if has_account { &id.namespace } else { parent.account_namespace() }.into(),
            provided: provided.map(|(id, data)| (id.clone(), data.clone())).collect(),
            of_root: if host.is_empty() { Vec::new() } else { root.secrets() },
            host,
            secrets: Secrets(self.secrets.clone()),
            spare_keys: root.keys().filter(|_| self.confined_to.is_none()),
            is_application: id.group == ARGO,
            ..Member::default()
        }
    }

    /// An account means nothing on another cluster, where the kubeconfig says who the child is.
    fn act_as_parent(&self, spec: &mut SyncSpec) {
        if spec.service_account_name.is_none() && spec.cluster.is_none() {
            spec.service_account_name.clone_from(&self.parent.sync.spec.service_account_name);
        }
    }

    /// Whoever can commit writes the documents, so none may reach the agent's own files.
    fn check_rights(&self, spec: &SyncSpec, Setting { root, mirrors, .. }: Setting) -> Result<(), String> {
        let is_local = |source: &SourceSpec| {
            let is_elsewhere = |url: &String| !root.has_repository_of(source) && mirrors.of(url).is_none();
            source.dir.is_some() || source.repo.iter().any(|url| crate::source::is_local(url) && is_elsewhere(url))
        };
        if is_local(&spec.source) || spec.other_sources.iter().any(|other| is_local(&other.source)) {
            return Err("a child cannot read a local path; give its repository's URL, and the path to --mirror".into());
        }
        // The template of such a set is the operator's own, as a Sync of the config is.
        let is_operators = self.parent.depth == 0 && self.parent.sync.spec.set.is_some() && self.confined_to.is_none();
        if references::has_folder(spec) && !is_operators {
            return Err("a child cannot read keys from a local folder; use a secretRef".into());
        }
        if !spec.class.is_empty() && spec.class != root.given.spec.class {
            return Err("spec.class chooses an agent, but a child is run by that of its root; remove it".into());
        }
        let upstreams = spec.promote_after.iter().flat_map(|gate| &gate.syncs).flat_map(|it| &it.cluster);
        if spec.cluster.iter().chain(upstreams).any(|cluster| cluster.context.is_some()) && !is_operators {
            return Err(
                "spec.cluster.context would use the agent's own kubeconfig; a child's cluster must be named by a Secret, in secretRef".into(),
            );
        }
        if let Some(Limits { namespace, project, .. }) = restriction(self.parent)
            && *namespace != self.document.id.namespace
            && spec.limits.as_ref().is_none_or(|own| own.namespace != *namespace)
        {
            return Err(format!(
                "spec.project: its parent is limited by {project}; name a project of namespace {namespace} whose sourceNamespaces admit it"
            ));
        }
        match spec.cluster.as_ref().zip(self.confined_to) {
            Some((cluster, namespace)) if cluster.secret_ref.as_ref().is_none_or(|it| is_outside(it, namespace)) => {
                Err(format!(
                    "its parent acts as an account, so another cluster must be named by a Secret of namespace {namespace}"
                ))
            }
            _ => Ok(()),
        }
    }

    pub fn refusal(&self, why: impl std::fmt::Display) -> SyncError {
        let Document { id, position, .. } = self.document;
        SyncError::new(Code::Manifest, format!("{id} ({position}): {}", self.secrets.mask(&why.to_string())))
    }
}

/// Gives a Kustomization the strictness of the Flux that the tree installs.
pub fn follow_the_trees_flux(spec: &mut SyncSpec, catalog: &Catalog) {
    let substitutes_as_flux = spec.substitute.is_some() && spec.source.read_as == Some(Deployer::Flux);
    spec.allow_unset_variables |= substitutes_as_flux && catalog.allows_unset_variables;
}

/// Takes out the health checks that name documents, and returns the Syncs that those are run as.
pub fn take_checks(spec: &mut SyncSpec, namespace: &str, root: &Root) -> Vec<Owner> {
    let is_document = |it: &mut HealthCheck| Treatment::of(&GroupKind::new(&it.group, &it.kind)) == Treatment::Run;
    let documents = spec.health_checks.extract_if(.., is_document);
    // A source is ready once a child has read it.
    let units = documents
        .filter(|it| matches!(it.group.as_str(), KUSTOMIZE | HELM | "espalier.dev") || it.kind == "Application");
    let id =
        |it: HealthCheck| ObjectId::new(&it.group, &it.kind, it.namespace.as_deref().unwrap_or(namespace), &it.name);
    units.map(|it| owner_of(&id(it), root)).collect()
}

/// Gives the Sync the values that the tree declares for it. Returns false if it renders with any others.
pub fn provide(sync: &mut Sync, catalog: &Catalog, written: &str) -> bool {
    let mut member = sync.spec.member.as_deref().cloned().unwrap_or_default();
    for id in references::references(sync) {
        let Some((manifest, secrets)) = catalog.value(&id, &member.host) else { continue };
        let object = manifest.value();
        if !id.is_secret() && secrets.is_within(&object) {
            member.secrets.0.merge(secrets);
        }
        member.provided.insert(id.clone(), SecretData::of(&object, id.is_secret()));
    }
    crate::source::add_spellings(&mut member.secrets.0, &sync.spec);
    let values = member.provided.values().map(SecretData::digest);
    member.definition = Digest::of(values.chain([Digest::of([written])]));
    let has_all = references::of_values(sync).all(|id| member.provided.contains_key(&id));
    sync.spec.member = Some(Arc::new(member));
    has_all
}
