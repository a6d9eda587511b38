//! The sources as one side of a comparison has them: the compared repositories at its revision, and all others alike.

use crate::api::sync::{SourceSpec, Sync};
use crate::cluster::locked;
use crate::model::tree::{Checkout, Node, Tree};
use crate::model::{Digest, Location, Owner, SyncError};
use crate::render::{self, Options};
use crate::source::{self, Request, Source, Sources, checkout_around, repository_and_ref, repository_key};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// Words in a chart's values, in lower case, that suggest it declares children, their sources or their projects.
const SIGNS_OF_DOCUMENTS: [&str; 7] =
    ["repourl", "sourceref", "gitrepository", "sourcerepos", "clustercredentials", "fluxcd.io/v", "argoproj.io/v"];

/// A Git checkout. Its working files are the new side.
pub struct Local {
    top: PathBuf,
    /// See `Location::repository`.
    repository: String,
    /// The refs of that repository which it stands for.
    refs: Vec<String>,
    /// The old side.
    commit: String,
}

/// What the two sides share.
pub struct Subjects {
    sources: Sources,
    /// All are asked as of one moment, so that a branch or a version range means the same on both sides.
    since: Instant,
    checkouts: Vec<Local>,
    /// For a repository and ref that is compared with no checkout, the revision of the old side.
    remotes: BTreeMap<(String, String), String>,
    /// No pass uses these, since they hold placeholders.
    caches: Mutex<HashMap<Owner, Arc<render::Cache>>>,
    /// The Syncs whose charts are to be fetched and rendered.
    wanted: Mutex<BTreeSet<Name>>,
}

/// A Sync's root, and the Sync. Two trees may have children of one name.
type Name = (Owner, Owner);
/// A digest of the path and content of each file.
type Reads = Arc<Mutex<BTreeSet<Digest>>>;

#[derive(Clone)]
pub struct Side {
    subjects: Arc<Subjects>,
    is_old: bool,
    reads: Arc<Mutex<HashMap<Name, Reads>>>,
}

fn name_of(sync: &Sync) -> Name {
    let lineage = sync.spec.member.as_ref().and_then(|member| member.lineage.as_ref());
    (lineage.map_or_else(|| sync.owner(), |it| it.root.clone()), sync.owner())
}

impl Local {
    /// Whether `spec` names this checkout's origin or its folder, at a ref that it stands for.
    pub fn stands_for(&self, spec: &SourceSpec) -> bool {
        repository_and_ref(spec).is_some_and(|(repository, followed)| {
            let is_own = repository == self.repository || repository == repository_key(&self.top.to_string_lossy());
            is_own && self.refs.contains(&followed)
        })
    }
}

impl Subjects {
    pub fn new(sources: Sources) -> Self {
        let (checkouts, remotes, caches, wanted) = Default::default();
        Self { sources, since: Instant::now(), checkouts, remotes, caches, wanted }
    }

    fn open(&self, spec: SourceSpec) -> Result<Source, SyncError> {
        self.sources.open(Request { spec, credentials: None, signers: None, tenant: None })
    }

    fn repository(&self, top: &Path) -> Result<Source, SyncError> {
        self.open(SourceSpec { repo: Some(top.to_string_lossy().into()), ..SourceSpec::default() })
    }

    async fn committed(&self, top: &Path, revision: &str, deadline: Instant) -> Result<Checkout, SyncError> {
        self.repository(top)?.at(revision, deadline).await
    }

    /// The checkout at `top`, which is not compared until it is added.
    pub fn describe(&self, top: &Path, against: &str) -> Result<Local, SyncError> {
        let folder = self.open(SourceSpec { dir: Some(top.into()), ..SourceSpec::default() })?;
        // A pull request is to be merged into the branch that it is compared with.
        let base = against.trim_start_matches("refs/remotes/").strip_prefix("origin/").map(String::from);
        let repository = folder.location().repository;
        let refs = folder.refs(base);
        Ok(Local { top: top.into(), repository, refs, commit: String::new() })
    }

    /// Compares the checkout at `top` with its revision `against`, and returns the files of that.
    pub async fn add_checkout(&mut self, top: &Path, against: &str, end: Instant) -> Result<Arc<dyn Tree>, SyncError> {
        let known = self.checkouts.iter().find(|local| local.top == top).map(|local| local.commit.clone());
        let old = self.committed(top, known.as_deref().unwrap_or(against), end).await?;
        if known.is_none() {
            // A local branch may stand in for the remote's, unless it is checked out: its commits would not show.
            let checked_out = self.repository(top)?.default_branch();
            if checked_out.is_some_and(|branch| against == format!("origin/{branch}")) {
                self.committed(top, &format!("refs/remotes/{against}"), end).await?;
            }
            self.checkouts.push(Local { commit: old.revision.id, ..self.describe(top, against)? });
        }
        Ok(old.tree)
    }

    /// Compares the head of what `spec` follows with `revision`.
    pub fn add_remote(&mut self, spec: &SourceSpec, revision: String) {
        self.remotes.extend(repository_and_ref(spec).map(|remote| (remote, revision)));
    }

    /// The checkout that has the source's files, and the way from its top to the source's root.
    pub fn checkout_of(&self, spec: &SourceSpec) -> Option<(&Local, String)> {
        let Some(dir) = &spec.dir else {
            return Some((self.checkouts.iter().find(|local| local.stands_for(spec))?, String::new()));
        };
        let (top, inside) = checkout_around(dir)?;
        Some((self.checkouts.iter().find(|local| local.top == top)?, inside))
    }

    /// The old side and the new.
    pub fn into_sides(self) -> [Side; 2] {
        let subjects = Arc::new(self);
        [true, false].map(|is_old| Side { subjects: subjects.clone(), is_old, reads: Arc::default() })
    }
}

impl Side {
    pub fn since(&self) -> Instant {
        self.subjects.since
    }

    pub fn has_checkout_of(&self, spec: &SourceSpec) -> bool {
        self.subjects.checkout_of(spec).is_some()
    }

    /// If a checkout has the source: where that is, and each ref that means it.
    pub fn names(&self, spec: &SourceSpec) -> Option<(Location, Vec<String>)> {
        let (local, inside) = self.subjects.checkout_of(spec)?;
        let repository = spec.repo.as_deref().map_or_else(|| local.repository.clone(), repository_key);
        Some((Location { repository, path: joined(&inside, &source::path(spec).ok()?) }, local.refs.clone()))
    }

    /// The files of the Sync's first source. `remote` is opened only if no checkout has them.
    pub async fn checkout(
        &self,
        sync: &Sync,
        remote: impl Future<Output = Result<Arc<Source>, SyncError>>,
        deadline: Instant,
    ) -> Result<Checkout, SyncError> {
        let subjects = &self.subjects;
        let spec = &sync.spec.source;
        let (checkout, folder) = match subjects.checkout_of(spec) {
            Some((local, inside)) if self.is_old => {
                (subjects.committed(&local.top, &local.commit, deadline).await?, inside)
            }
            Some((local, _)) => {
                let dir = Some(spec.dir.as_ref().unwrap_or(&local.top).clone());
                let working = subjects.open(SourceSpec { dir, path: spec.path.clone(), ..SourceSpec::default() })?;
                (working.head(subjects.since, deadline).await?, String::new())
            }
            None => {
                let source = remote.await?;
                // The old side asks too, to learn the default branch.
                let head = source.head(subjects.since, deadline).await?;
                match repository_and_ref(spec).and_then(|remote| subjects.remotes.get(&remote)) {
                    Some(revision) if self.is_old => (source.at(revision, deadline).await?, String::new()),
                    Some(_) => (head, String::new()),
                    None => return Ok(head),
                }
            }
        };
        let reads = locked(&self.reads).entry(name_of(sync)).or_default().clone();
        let tree = Arc::new(Watched { tree: checkout.tree, folder, reads });
        Ok(Checkout { revision: checkout.revision, tree, path: source::path(spec)? })
    }

    /// What the Sync has read of the compared repositories.
    pub fn reads_of(&self, sync: &Sync) -> BTreeSet<Digest> {
        locked(&self.reads).get(&name_of(sync)).map(|reads| locked(reads).clone()).unwrap_or_default()
    }

    /// The same for both sides, so that what has not changed is rendered once.
    pub fn cache(&self, sync: &Sync) -> Arc<render::Cache> {
        let new = || Arc::new(render::Cache::keeping_all());
        locked(&self.subjects.caches).entry(sync.owner()).or_insert_with(new).clone()
    }

    /// Asks for the Sync's charts on both sides. Returns false if that was done before.
    pub fn want_charts_of(&self, sync: &Sync) -> bool {
        locked(&self.subjects.wanted).insert(name_of(sync))
    }

    pub fn wants_charts_of(&self, sync: &Sync) -> bool {
        locked(&self.subjects.wanted).contains(&name_of(sync))
    }

    /// Whether the source is a chart from a repository, on whose output no other Sync is likely to depend. Blocks.
    pub fn may_leave_out(&self, checkout: &Checkout, options: &Options, deadline: Instant) -> bool {
        let Some(helm) = options.helm.as_ref().filter(|helm| helm.chart.is_some()) else { return false };
        // A component's files are read only by the render.
        if options.kustomize.as_ref().is_some_and(|overlay| !overlay.components.is_empty()) {
            return false;
        }
        let Some(files) = render::values_files(&*checkout.tree, &checkout.path, options, deadline) else {
            return false;
        };
        let inline = json!([helm.values, helm.parameters]).to_string().into_bytes();
        let Subjects { checkouts, remotes, .. } = &*self.subjects;
        let compared = checkouts.iter().map(|local| &local.repository).chain(remotes.keys().map(|(name, _)| name));
        // An address for SSH has a colon before its path.
        let plain = |text: &str| text.to_lowercase().replace(':', "/");
        let signs: Vec<_> = compared.map(|name| plain(name)).chain(SIGNS_OF_DOCUMENTS.map(String::from)).collect();
        let texts = files.iter().chain(options.helm_values_from.iter().map(|values| &values.text)).chain([&inline]);
        !texts.map(|text| plain(&String::from_utf8_lossy(text))).any(|text| signs.iter().any(|it| text.contains(it)))
    }
}

fn joined(folder: &str, path: &str) -> String {
    format!("{folder}/{path}").trim_matches('/').into()
}

/// A folder of a compared repository, which notes the files that are read.
struct Watched {
    tree: Arc<dyn Tree>,
    folder: String,
    reads: Reads,
}

impl Tree for Watched {
    fn node(&self, path: &str) -> Result<Option<Node>, SyncError> {
        self.tree.node(&joined(&self.folder, path))
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, Node)>, SyncError> {
        self.tree.list(&joined(&self.folder, folder))
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>, SyncError> {
        let content = self.tree.read(&joined(&self.folder, path), limit);
        locked(&self.reads).insert(Digest::of([path.as_bytes(), content.as_deref().unwrap_or_default()]));
        content
    }

    fn is_foreign(&self, path: &str) -> bool {
        self.tree.is_foreign(&joined(&self.folder, path))
    }

    /// Working files have no ids, and a commit's must be cached under the same keys as they are.
    fn content_id(&self, _: &str) -> Option<Digest> {
        None
    }
}
