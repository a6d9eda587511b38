//! A folder as a source: the revision of its current files, and the repository that it is a checkout of.

use super::address::{Address, absolute};
use super::objects::revision_of;
use super::{blocking, failure, join};
use crate::model::{Digest, Location, Revision, SyncError};
use crate::network::Deadline;
use git2::{Oid, Repository, StatusOptions};
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Larger files are identified by size and timestamps, as is every file once a scan has read `READ_PER_SCAN`.
const LARGEST_READ: u64 = 8 << 20;
const READ_PER_SCAN: u64 = 64 << 20;

pub struct Folder {
    pub root: PathBuf,
    last: Arc<tokio::sync::Mutex<Option<Scan>>>,
}

/// One scan of the folder, shared by the Syncs that ask at the same time.
#[derive(Default)]
struct Scan {
    began: Option<Instant>,
    head: Option<Revision>,
    /// Digests of the files that differ from `head`, or of all files if there is no `head`.
    changes: BTreeMap<PathBuf, Digest>,
    /// The paths that Git ignores. They count only for a Sync whose path overlaps them.
    ignored: Vec<PathBuf>,
    answers: HashMap<String, Revision>,
    /// Digests of content by file status, from this scan and the one before, so that only changed files are read.
    contents: HashMap<Digest, Digest>,
    earlier: HashMap<Digest, Digest>,
    bytes_read: u64,
}

impl Folder {
    pub fn new(root: PathBuf) -> Self {
        Self { root, last: Arc::default() }
    }

    /// The repository that contains this folder, and the folder's path in it.
    fn checkout(&self) -> Option<(Repository, String)> {
        let root = self.root.canonicalize().ok()?;
        let repository = Repository::discover(&root).ok()?;
        let inside = root.strip_prefix(repository.workdir()?).ok()?.to_str()?.to_owned();
        Some((repository, inside))
    }

    pub fn top(&self) -> Option<(PathBuf, String)> {
        let (repository, inside) = self.checkout()?;
        Some((absolute(repository.workdir()?), inside))
    }

    /// The branch that is checked out, and the remote's default. A CI job's clone does not record the latter.
    pub fn branches(&self) -> Vec<String> {
        let Some((repository, _)) = self.checkout() else { return Vec::new() };
        let target = |name: &str, prefix: &str| {
            let reference = repository.find_reference(name).ok()?;
            Some(String::from_utf8_lossy(reference.symbolic_target_bytes()?).strip_prefix(prefix)?.to_owned())
        };
        let default = target("refs/remotes/origin/HEAD", "refs/remotes/origin/");
        let defaults = default.map_or_else(|| vec!["main".into(), "master".into()], |branch| vec![branch]);
        defaults.into_iter().chain(target("HEAD", "refs/heads/")).collect()
    }

    pub fn location(&self, path: &str) -> Location {
        let Some((repository, inside)) = self.checkout() else {
            // The last component is not resolved: it may be a symlink that is switched between releases.
            let parent = self.root.parent().and_then(|parent| parent.canonicalize().ok());
            let root = parent.zip(self.root.file_name()).map_or(self.root.clone(), |(parent, name)| parent.join(name));
            return Location { repository: root.to_string_lossy().into_owned(), path: path.to_owned() };
        };
        let top = || Address::Local(repository.workdir().unwrap_or(&self.root).to_owned());
        Location { repository: upstream(&repository).unwrap_or_else(top).key(), path: join(&inside, path) }
    }

    pub async fn revision(self: &Arc<Self>, path: &str, since: Instant, end: Instant) -> Result<Revision, SyncError> {
        blocking::driven(self.clone().take_turn(path.to_owned(), since, end)).await
    }

    async fn take_turn(self: Arc<Self>, path: String, since: Instant, end: Instant) -> Result<Revision, SyncError> {
        let name = self.root.display().to_string();
        let mut last = blocking::within(&name, end, self.last.clone().lock_owned()).await?;
        let is_fresh = last.as_ref().is_some_and(|scan| scan.began >= Some(since));
        if let Some(revision) = last.as_ref().filter(|_| is_fresh).and_then(|scan| scan.answers.get(&path)) {
            return Ok(revision.clone());
        }
        blocking::run(&name, end, move |deadline| {
            let mut scan = match last.take() {
                Some(scan) if is_fresh => scan,
                stale => self.scan(stale.unwrap_or_default().contents, deadline)?,
            };
            let revision = scan.revision(&self.root, &path, deadline)?;
            scan.answers.insert(path, revision.clone());
            *last = Some(scan);
            Ok(revision)
        })
        .await
    }

    fn scan(&self, earlier: HashMap<Digest, Digest>, deadline: &Deadline) -> Result<Scan, SyncError> {
        let mut scan = Scan { began: Some(Instant::now()), earlier, ..Scan::default() };
        fs::read_dir(&self.root).map_err(|error| failure(format!("cannot read {}: {error}", self.root.display())))?;
        let mut changed = vec![PathBuf::new()];
        if let Some((repository, inside)) = self.checkout()
            && let Ok(head) = repository.head().and_then(|head| head.peel_to_commit())
        {
            scan.head = Some(revision_of(&head));
            if let Ok(status) = status(&repository, &inside) {
                (changed, scan.ignored) = status;
            }
        }
        let mut changes = BTreeMap::new();
        changed.iter().try_for_each(|path| scan.walk(&self.root, path, &mut changes, deadline))?;
        Ok(Scan { changes, ..scan })
    }

    /// Compares by ancestry. Falls back to commit times if the history is incomplete, as in a shallow clone.
    pub fn is_older(&self, checkout: &Revision, applied: &Revision) -> bool {
        let [Some(ours), Some(theirs)] = [checkout, applied].map(|of| of.commit.as_ref()?.parse::<Oid>().ok()) else {
            return false;
        };
        let by_ancestry = || {
            let (repository, _) = self.checkout()?;
            let descends = |commit, ancestor| repository.graph_descendant_of(commit, ancestor).ok();
            match (descends(theirs, ours)?, descends(ours, theirs)?) {
                (false, false) if repository.is_shallow() => None,
                (is_behind, _) => Some(is_behind),
            }
        };
        let by_time = || checkout.committed_at.zip(applied.committed_at).is_some_and(|(ours, theirs)| ours < theirs);
        ours != theirs && by_ancestry().unwrap_or_else(by_time)
    }
}

impl Scan {
    fn revision(&mut self, root: &Path, path: &str, deadline: &Deadline) -> Result<Revision, SyncError> {
        let mut own = BTreeMap::new();
        let path = Path::new(path);
        let below =
            |ignored: &&PathBuf| ignored.strip_prefix(path).is_ok_and(|rest| !is_hidden(&root.join(ignored), rest));
        let mut starts: Vec<PathBuf> = self.ignored.iter().filter(below).cloned().collect();
        // The scan skipped a Sync path that is itself ignored or hidden, so walk all of it now.
        let is_unseen = self.head.is_none() && is_hidden(&root.join(path), path);
        if is_unseen || self.ignored.iter().any(|ignored| path.starts_with(ignored)) {
            starts = vec![path.to_owned()];
        }
        starts.iter().try_for_each(|start| self.walk(root, start, &mut own, deadline))?;
        let parts = self.changes.iter().chain(&own).flat_map(|(path, of)| [path.as_os_str().as_bytes(), of.as_ref()]);
        let digest = Digest::of(parts).short(16);
        Ok(match self.head.clone() {
            Some(head) if self.changes.is_empty() && own.is_empty() => head,
            Some(head) => Revision { id: format!("{}+{digest}", head.id), ..head },
            None => Revision { id: format!("dir:{digest}"), ..Revision::default() },
        })
    }

    /// Digests the files under `start`. An unreadable file is no error here; the renderer reports it if it matters.
    fn walk(
        &mut self,
        root: &Path,
        start: &Path,
        found: &mut BTreeMap<PathBuf, Digest>,
        deadline: &Deadline,
    ) -> Result<(), SyncError> {
        let real_root = root.canonicalize().unwrap_or_default();
        let mut pending = vec![start.to_owned()];
        let mut linked = std::collections::HashSet::new();
        while let Some(path) = pending.pop() {
            deadline.remaining().map_err(|_| blocking::timed_out(&root.display()))?;
            let file = real_root.join(&path);
            let digest = match fs::symlink_metadata(&file) {
                Ok(metadata) if metadata.is_dir() => {
                    let names = fs::read_dir(&file).into_iter().flatten().flatten().map(|entry| entry.file_name());
                    let visible = names.filter(|name| !is_hidden(&file.join(name), Path::new(name)));
                    pending.extend(visible.map(|name| path.join(name)));
                    // A folder that Git reports, such as a submodule, differs even when it is empty.
                    if path != start || self.head.is_none() || self.ignored.iter().any(|it| path.starts_with(it)) {
                        continue;
                    }
                    Digest::default()
                }
                Ok(metadata) if metadata.is_symlink() => {
                    // A mounted ConfigMap's files are links into a hidden folder.
                    let target =
                        file.canonicalize().ok().and_then(|to| Some(to.strip_prefix(&real_root).ok()?.to_owned()));
                    pending.extend(target.filter(|target| linked.insert(target.clone())));
                    Digest::of([b"link", fs::read_link(&file).unwrap_or_default().as_os_str().as_bytes()])
                }
                Ok(metadata) if metadata.is_file() => self.content(&file, &metadata),
                _ => Digest::default(),
            };
            found.insert(path, digest);
        }
        Ok(())
    }

    fn content(&mut self, file: &Path, metadata: &Metadata) -> Digest {
        let times = [metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec()];
        let status = Digest::of([format!("{} {} {times:?}", metadata.ino(), metadata.len())]);
        // Cached files count too, so that the same files are past the limit in every scan.
        self.bytes_read += if metadata.len() > LARGEST_READ { 0 } else { metadata.len() };
        if metadata.len() > LARGEST_READ || self.bytes_read > READ_PER_SCAN {
            return status;
        }
        let known = self.contents.get(&status).or_else(|| self.earlier.get(&status)).copied();
        let digest = known.unwrap_or_else(|| fs::read(file).map_or(status, |content| Digest::of([content])));
        // Recent files are not cached: a second write in the same clock tick would not change their timestamps.
        if metadata.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > Duration::from_secs(2))) {
            self.contents.insert(status, digest);
        }
        digest
    }
}

/// Whether `path` (`file` on disk) is a hidden folder or is in one. Dotfiles such as `.env` are not hidden.
fn is_hidden(file: &Path, path: &Path) -> bool {
    let is_dotted = |part: &OsStr| part.as_bytes().starts_with(b".");
    let mut parts = path.iter();
    let last = parts.next_back().is_some_and(|name| is_dotted(name) && (name == ".DS_Store" || file.is_dir()));
    last || parts.any(is_dotted)
}

/// The paths below `inside` that differ from HEAD, and those that Git ignores, both relative to `inside`.
fn status(repository: &Repository, inside: &str) -> Result<(Vec<PathBuf>, Vec<PathBuf>), git2::Error> {
    let mut options = StatusOptions::new();
    options.include_untracked(true).include_ignored(true).disable_pathspec_match(true);
    if !inside.is_empty() {
        options.pathspec(inside);
    }
    let top = repository.workdir().unwrap_or(repository.path());
    let mut changed = Vec::new();
    let mut ignored = Vec::new();
    for entry in repository.statuses(Some(&mut options))?.iter() {
        let path = Path::new(OsStr::from_bytes(entry.path_bytes()));
        // An entry for a parent of `inside` covers all of `inside`.
        let relative: PathBuf = path.strip_prefix(inside).unwrap_or(Path::new("")).components().collect();
        if entry.status().is_ignored() {
            ignored.push(relative);
        } else if !(entry.status().is_wt_new() && is_hidden(&top.join(path), &relative)) {
            changed.push(relative);
        }
    }
    // Git reports nothing for a folder deep inside an ignored or untracked one.
    let is_tracked = inside.is_empty() || repository.head()?.peel_to_tree()?.get_path(Path::new(inside)).is_ok();
    Ok(if is_tracked { (changed, ignored) } else { (vec![PathBuf::new()], Vec::new()) })
}

/// The top of the checkout that holds `path`, and the way from there to it. `path` need not exist.
pub fn checkout_around(path: &Path) -> Option<(PathBuf, String)> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path)).ok()?;
    let folder = path.ancestors().find(|folder| folder.is_dir())?;
    let (top, inside) = Folder::new(folder.to_owned()).top()?;
    Some((top, join(&inside, path.strip_prefix(folder).ok()?.to_str()?)))
}

/// The repository that a clone was made from.
pub fn upstream(repository: &Repository) -> Option<Address> {
    let url = repository.config().ok()?.get_string("remote.origin.url").ok()?;
    if url.starts_with('.') {
        return Some(Address::Local(absolute(&repository.workdir().unwrap_or(repository.path()).join(url))));
    }
    Address::parse(&url).ok()
}

/// Whether a revision id names uncommitted working files rather than a commit.
pub fn is_working_state(id: &str) -> bool {
    id.starts_with("dir:") || id.split_once('+').is_some_and(|(commit, _)| commit.len() >= 40)
}
