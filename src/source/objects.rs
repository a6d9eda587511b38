//! Reads commits, folders and files from one repository on disk, for any number of threads.

use super::locked;
use super::selector::{HEAD_IS, Refs};
use crate::model::text::one_line;
use crate::model::{Revision, Time};
use git2::{Error, ObjectType, Oid, Repository};
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

/// How many entries of parsed folders are cached, on top of the largest folder's.
const REMEMBERED_ENTRIES: usize = 10_000;

pub struct Objects {
    path: PathBuf,
    repository: Mutex<Option<Repository>>,
    folders: Mutex<(usize, HashMap<Oid, Arc<Entries>>)>,
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub id: Oid,
    pub tree: Oid,
    pub revision: Revision,
}

pub type Entries = BTreeMap<String, TreeEntry>;

#[derive(Clone, Copy)]
pub enum TreeEntry {
    File(Oid),
    Link(Oid),
    Folder(Oid),
    Submodule(Oid),
}

impl Objects {
    pub fn new(path: PathBuf) -> Self {
        Self { path, repository: Mutex::default(), folders: Mutex::default() }
    }

    /// Frees the mapped packs. The next read sees the repository as it is then, even if it was replaced.
    pub fn close(&self) {
        *locked(&self.repository) = None;
    }

    pub fn with<T>(&self, read: impl FnOnce(&Repository) -> Result<T, Error>) -> Result<T, Error> {
        let mut slot = locked(&self.repository);
        let repository = match slot.take() {
            Some(repository) => repository,
            None => Repository::open(&self.path)
                .or_else(|error| Repository::open(self.path.with_added_extension("git")).map_err(|_| error))?,
        };
        let result = read(&repository);
        *slot = result.is_ok().then_some(repository);
        result
    }

    pub fn refs(&self) -> Result<Refs, Error> {
        self.with(|repository| {
            let mut refs = Refs::new();
            for reference in repository.references()?.flatten().chain(repository.head()) {
                if let (Ok(name), Some(id)) = (reference.name(), reference.target()) {
                    refs.insert(name.to_owned(), id);
                }
            }
            refs.extend(repository.refname_to_id("HEAD").map(|id| ("HEAD".to_owned(), id)));
            let head = repository.head().ok();
            refs.extend(head.and_then(|head| Some((format!("{HEAD_IS}{}", head.name().ok()?), head.target()?))));
            Ok(refs)
        })
    }

    /// Returns the commit `id`, or the commit that the tag `id` points to.
    pub fn commit(&self, id: Oid) -> Result<Commit, Error> {
        self.with(|repository| {
            let commit = repository.find_object(id, None)?.peel_to_commit()?;
            Ok(Commit { id: commit.id(), tree: commit.tree_id(), revision: revision_of(&commit) })
        })
    }

    pub fn search(&self, expression: &str) -> Result<Oid, Error> {
        self.with(|repository| Ok(repository.revparse_single(expression)?.peel_to_commit()?.id()))
    }

    /// Returns a file's content, or `Err(size)` if the file is larger than `limit`.
    pub fn blob(&self, id: Oid, limit: u64) -> Result<Result<Vec<u8>, u64>, Error> {
        self.with(|repository| {
            let database = repository.odb()?;
            let size = database.read_header(id)?.0 as u64;
            Ok(if size > limit { Err(size) } else { Ok(database.read(id)?.data().to_vec()) })
        })
    }

    pub fn raw(&self, id: Oid) -> Result<(ObjectType, Vec<u8>), Error> {
        self.with(|repository| repository.odb()?.read(id).map(|object| (object.kind(), object.data().to_vec())))
    }

    /// The folder, if it has been read lately.
    pub fn remembered(&self, id: Oid) -> Option<Arc<Entries>> {
        locked(&self.folders).1.get(&id).cloned()
    }

    pub fn folder(&self, id: Oid) -> Result<Arc<Entries>, Error> {
        if let Some(entries) = self.remembered(id) {
            return Ok(entries);
        }
        let entries = Arc::new(self.with(|repository| entries_of(&repository.find_tree(id)?))?);
        let (count, folders) = &mut *locked(&self.folders);
        // A huge folder and its parents must fit together, or reading each file in it would parse the folder again.
        let largest = || folders.values().map(|entries| entries.len()).max().unwrap_or(0);
        if *count > REMEMBERED_ENTRIES && *count > REMEMBERED_ENTRIES + largest() {
            (*count, *folders) = Default::default();
        }
        *count += entries.len() + 1;
        folders.insert(id, entries.clone());
        Ok(entries)
    }
}

fn entries_of(tree: &git2::Tree) -> Result<Entries, Error> {
    let mut entries = Entries::new();
    for item in tree {
        let name = String::from_utf8_lossy(item.name_bytes()).into_owned();
        let entry = match item.kind() {
            Some(ObjectType::Tree) => TreeEntry::Folder(item.id()),
            Some(ObjectType::Commit) => TreeEntry::Submodule(item.id()),
            _ if item.filemode() == i32::from(git2::FileMode::Link) => TreeEntry::Link(item.id()),
            _ => TreeEntry::File(item.id()),
        };
        if name.eq_ignore_ascii_case(".git") {
            continue;
        }
        // Git never writes such names, and they could make a renderer write outside its folder.
        let is_unsafe = matches!(name.as_str(), "" | "." | "..") || name.contains('/');
        if is_unsafe || entries.insert(name.clone(), entry).is_some() {
            let message = format!("a folder has the unsafe or repeated name {name:?}");
            return Err(Error::new(git2::ErrorCode::User, git2::ErrorClass::Tree, message));
        }
    }
    Ok(entries)
}

pub fn revision_of(commit: &git2::Commit) -> Revision {
    let message = String::from_utf8_lossy(commit.message_bytes());
    Revision {
        id: commit.id().to_string(),
        commit: Some(commit.id().to_string()),
        committed_at: Time::from_timestamp(commit.time().seconds(), 0),
        subject: one_line(message.lines().next().unwrap_or_default(), 200),
        author: one_line(&String::from_utf8_lossy(commit.author().name_bytes()), 100),
    }
}

/// libgit2's error message, reworded in Git's terms for repository formats that it cannot read.
pub fn reason(error: &Error) -> String {
    let message = error.message();
    if message.contains("object format") || message.contains("objectformat") {
        super::errors::SHA_256.to_owned()
    } else if message.contains("refstorage") {
        "it keeps its refs as a reftable, which espalier cannot read; run `git refs migrate --ref-format=files`".into()
    } else {
        one_line(message, 500)
    }
}
