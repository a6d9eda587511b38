//! The bare repository that holds what was fetched from one remote. Several processes may share it.
//!
//! The cache has no history: each commit is stored with its files, as if it had no parents. Readers take no lock,
//! because a pack appears atomically and is removed only after its replacement is in place.

use super::access::Access;
use super::address::{Address, Endpoint};
use super::blocking::timed_out;
use super::objects::{Objects, reason};
use super::{failure, locked, repack};
use crate::model::{Digest, SyncError};
use crate::network::Deadline;
use git2::{Oid, Repository, RepositoryInitOptions};
use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};
use tempfile::TempDir;

/// How many of the most recently used commits survive a repack.
const KEPT: usize = 32;
/// libgit2 offers 20 commits to a round of negotiation, and one round is enough.
const OFFERED: usize = 16;
const MAX_PACKS: usize = 40;
/// How much the packs may hold beyond twice what the last repack left, or twice the largest of them.
const SLACK: u64 = 64 << 20;
const PACKS: &str = "objects/pack";
const DAY: Duration = Duration::from_hours(24);

pub struct Cache {
    folder: PathBuf,
    /// The last commit, and its time, for each `Question` that a Sync polls. A repack keeps these commits.
    followed: Mutex<HashMap<Digest, (Instant, Oid)>>,
}

/// The cache's write lock, held until this is dropped or the process ends.
pub struct Writer<'a> {
    cache: &'a Cache,
    _lock: File,
}

impl Cache {
    pub fn new(cache_dir: &Path, endpoint: &Endpoint, access: &Access) -> Self {
        let url = endpoint.to_string();
        // A tenant must not read by commit id what was fetched with credentials that it lacks.
        let name = match &access.tenant {
            None => Digest::of([url]).to_string(),
            Some(tenant) => {
                let credentials = Digest::of([Address::Remote(endpoint.clone()).digest(), access.settings().digest()]);
                format!("{}-{}", Digest::of([&url, &tenant.namespace]), credentials.short(16))
            }
        };
        Self { folder: cache_dir.join("git").join(name), followed: Mutex::default() }
    }

    pub fn repository_path(&self) -> PathBuf {
        self.folder.join("repository")
    }

    fn packs(&self) -> PathBuf {
        self.repository_path().join(PACKS)
    }

    pub fn open(&self, deadline: &Deadline) -> Result<Repository, SyncError> {
        let open =
            || Repository::open_bare(self.repository_path()).and_then(|found| found.odb().map(drop).and(Ok(found)));
        if let Ok(repository) = open() {
            return Ok(repository);
        }
        let writer = self.lock(deadline)?;
        open().or_else(|_| writer.reset())
    }

    pub fn lock(&self, deadline: &Deadline) -> Result<Writer<'_>, SyncError> {
        let is_new = !self.folder.is_dir();
        make_folder(&self.folder).map_err(|error| self.unusable(error))?;
        let lock = File::create(self.folder.join("lock")).map_err(|error| self.unusable(error))?;
        let taken =
            deadline.wait_for(|| Some(lock.try_lock()).filter(|tried| !matches!(tried, Err(TryLockError::WouldBlock))));
        taken
            .map_err(|_| timed_out(&format!("another process to finish with {}", self.folder.display())))?
            .map_err(|error| self.unusable(error))?;
        // The lock is held, so any partial file was left by a process that was killed.
        let leftovers = children(&self.folder).filter(|path| name_of(path).starts_with("scratch"));
        leftovers.chain(children(&self.packs()).filter(|path| !is_whole_pack(path))).for_each(|path| remove(&path));
        remove(&self.repository_path().join("shallow.lock"));
        if is_new {
            self.remove_unused_neighbours();
        }
        Ok(Writer { cache: self, _lock: lock })
    }

    /// Marks a commit or tag as just used. Errors are ignored, since they should not fail a pass.
    pub fn keep(&self, id: Oid) {
        let marker = File::options().create(true).append(true).open(self.folder.join("kept").join(id.to_string()));
        let _ = marker.and_then(|marker| marker.set_modified(SystemTime::now()));
    }

    pub fn follow(&self, question: Digest, commit: Oid) {
        locked(&self.followed).insert(question, (Instant::now(), commit));
    }

    /// The commits and tags marked by `keep`, most recently used first.
    pub fn kept(&self) -> Vec<Oid> {
        let markers = children(&self.folder.join("kept"));
        let dated: BTreeSet<(SystemTime, Oid)> =
            markers.filter_map(|path| Some((modified(&path)?, name_of(&path).parse().ok()?))).collect();
        dated.into_iter().rev().map(|(_, id)| id).collect()
    }

    /// Removes the caches of repositories that nobody has read for a month, and of a tenant's former credentials.
    fn remove_unused_neighbours(&self) {
        let family = |path: &Path| name_of(path).split('-').next().map(str::to_owned);
        for other in self.folder.parent().into_iter().flat_map(children) {
            // `--cache-dir` may name a folder whose `git` subfolder also holds the user's own files.
            let is_ours = family(&other).is_some_and(|name| name.len() == 32 && hex::decode(name).is_ok());
            let files = children(&other.join("kept")).chain([other.join("lock")]);
            let idle = files.filter_map(|path| modified(&path)).max().and_then(|used| used.elapsed().ok());
            let max_idle = if family(&other) == family(&self.folder) { DAY / 24 } else { DAY * 30 };
            if is_ours
                && idle.is_some_and(|idle| idle > max_idle)
                && let Ok(lock) = File::open(other.join("lock"))
                && lock.try_lock().is_ok()
            {
                remove(&other);
            }
        }
    }

    fn unusable(&self, error: impl std::fmt::Display) -> SyncError {
        let folder = self.folder.display();
        failure(format!("cannot write the Git cache {folder}: {error}; fix that, or choose another --cache-dir"))
    }
}

impl Writer<'_> {
    /// Starts again with an empty repository.
    pub fn reset(&self) -> Result<Repository, SyncError> {
        let kept = self.cache.folder.join("kept");
        [&kept, &self.cache.repository_path()].into_iter().for_each(|path| remove(path));
        fs::create_dir(kept).map_err(|error| self.cache.unusable(error))?;
        self.create(&self.cache.repository_path())
    }

    pub fn scratch(&self) -> Result<(TempDir, Repository), SyncError> {
        let folder =
            TempDir::with_prefix_in("scratch", &self.cache.folder).map_err(|error| self.cache.unusable(error))?;
        let repository = self.create(folder.path())?;
        Ok((folder, repository))
    }

    fn create(&self, path: &Path) -> Result<Repository, SyncError> {
        let created = Repository::init_opts(path, RepositoryInitOptions::new().bare(true).external_template(false));
        created.map_err(|error| self.cache.unusable(reason(&error)))
    }

    /// Sets what the next fetch tells the server it has, so that only the difference is sent.
    pub fn offer(&self, objects: &Objects) -> Result<(), SyncError> {
        let kept = self.cache.kept().into_iter().filter_map(|id| objects.commit(id).ok());
        let commits: BTreeSet<Oid> = kept.take(OFFERED).map(|commit| commit.id).collect();
        let refs: String = commits.iter().map(|id| format!("{id} refs/kept/{id}\n")).collect();
        let roots: String = commits.iter().map(|id| format!("{id}\n")).collect();
        let write = |name: &str, content: String| {
            let mut file = tempfile::NamedTempFile::with_prefix_in("scratch", &self.cache.folder)?;
            std::io::Write::write_all(&mut file, content.as_bytes())?;
            file.persist(self.cache.repository_path().join(name)).map(drop).map_err(|failed| failed.error)
        };
        let folders = make_folder(&self.cache.packs()).and(make_folder(&self.cache.folder.join("kept")));
        folders.and(write("packed-refs", refs)).and(write("shallow", roots)).map_err(|error| self.cache.unusable(error))
    }

    /// Writes a commit or tag of `from`, with its files, as one pack.
    pub fn copy(&self, from: &Repository, id: Oid, deadline: &Deadline) -> Result<(), SyncError> {
        let copied = repack::copy(from, &packs_in(&from.path().join(PACKS)), &[id], &self.cache.packs(), deadline);
        copied.map(drop).map_err(|error| self.cache.unusable(error))
    }

    /// Merges the packs and drops unused objects once past a threshold, since each fetch adds a pack.
    pub fn tidy(&self, objects: &Objects, deadline: &Deadline) {
        let note = self.cache.repository_path().join("repacked-size");
        let packs = packs_in(&self.cache.packs());
        let left = fs::read_to_string(&note).unwrap_or_default();
        let baseline = sizes(&packs).chain(left.parse().ok()).max().unwrap_or(0);
        if packs.len() <= MAX_PACKS && sizes(&packs).sum::<u64>().saturating_sub(SLACK) / 2 <= baseline {
            return;
        }
        match self.repack(&packs, objects, deadline) {
            // If this write fails, the next repack only comes sooner.
            Ok(needed) => _ = fs::write(note, sizes(&needed).sum::<u64>().to_string()),
            Err(problem) => tracing::warn!("{problem}"),
        }
    }

    /// Returns the packs that are left.
    fn repack(&self, packs: &[PathBuf], objects: &Objects, deadline: &Deadline) -> Result<Vec<PathBuf>, SyncError> {
        let mut followed = locked(&self.cache.followed);
        followed.retain(|_, (asked, _)| asked.elapsed() < DAY);
        let followed_now: BTreeSet<Oid> = followed.values().map(|(_, id)| *id).collect();
        drop(followed);
        let mut wanted = Vec::new();
        for id in self.cache.kept() {
            match objects.commit(id) {
                Ok(commit) if wanted.len() < KEPT || followed_now.contains(&commit.id) => wanted.push(id),
                _ => remove(&self.cache.folder.join("kept").join(id.to_string())),
            }
        }
        // Opens a separate handle, so that readers do not wait for the repack.
        let repository = Repository::open_bare(self.cache.repository_path());
        let repository = repository.map_err(|error| self.cache.unusable(reason(&error)))?;
        let needed = repack::merge(&repository, packs, &wanted, &self.cache.packs(), deadline);
        let needed = needed.map_err(|error| self.cache.unusable(error))?;
        let is_needed = |path: &PathBuf| needed.contains(&path.with_extension("pack"));
        children(&self.cache.packs()).filter(|path| !is_needed(path)).for_each(|path| remove(&path));
        objects.close();
        Ok(needed)
    }
}

/// The packs in `folder`, oldest first.
fn packs_in(folder: &Path) -> Vec<PathBuf> {
    let mut packs: Vec<_> = children(folder).filter(|path| name_of(path).ends_with(".pack")).collect();
    packs.sort_by_cached_key(|path| modified(path));
    packs
}

fn sizes(files: &[PathBuf]) -> impl Iterator<Item = u64> {
    files.iter().filter_map(|path| Some(path.metadata().ok()?.len()))
}

/// Creates a private folder, since a repository may hold Secrets. A file at that path is corruption, and is removed.
fn make_folder(path: &Path) -> std::io::Result<()> {
    if path.is_file() {
        fs::remove_file(path)?;
    }
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

fn is_whole_pack(path: &Path) -> bool {
    let index = path.with_extension("idx");
    let pack = path.with_extension("pack");
    (path == index || path == pack) && index.exists() && pack.exists()
}

/// Ignores errors: a leftover only wastes space, or fails the next write with a better message.
fn remove(path: &Path) {
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
}
