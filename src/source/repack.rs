//! Rewrites packs to hold only some commits and their files, at a cost proportional to what changed.

use super::pack::{Builder, Pack};
use crate::network::Deadline;
use git2::{ObjectType, Oid, Repository};
use std::cmp::Reverse;
use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

/// A pack with fewer bytes than this in use is always merged.
const LARGE: u64 = 1 << 20;
const MAX_LEFT_ALONE: usize = 8;

/// Writes the commits and tags `roots`, with their files, from `packs` of the repository `from` to one new pack.
pub fn copy(
    from: &Repository,
    packs: &[PathBuf],
    roots: &[Oid],
    into: &Path,
    deadline: &Deadline,
) -> io::Result<PathBuf> {
    let mut wanted = HashSet::new();
    add_with_files(from, roots.to_vec(), &mut wanted, deadline)?;
    write(from, packs, &wanted, into, deadline)
}

/// Merges what `roots` need of a repository's `packs`, but leaves large ones alone while most of each is in use.
/// Returns the packs that are still needed, the new one included.
pub fn merge(
    repository: &Repository,
    packs: &[PathBuf],
    roots: &[Oid],
    into: &Path,
    deadline: &Deadline,
) -> io::Result<Vec<PathBuf>> {
    let mut wanted = HashSet::new();
    add_with_files(repository, roots.to_vec(), &mut wanted, deadline)?;
    let mut by_size = packs.to_vec();
    by_size.sort_by_cached_key(|path| Reverse(path.metadata().map_or(0, |file| file.len())));
    let mut needed = Vec::new();
    let mut left_alone = HashSet::new();
    for path in by_size {
        let entries = Pack::open(&path)?.entries;
        let in_use = entries.iter().filter(|entry| wanted.contains(&entry.id) && !left_alone.contains(&entry.id));
        let in_use: u64 = in_use.map(|entry| entry.size()).sum();
        if needed.len() < MAX_LEFT_ALONE && in_use >= LARGE.max(path.metadata()?.len() / 2) {
            left_alone.extend(entries.iter().map(|entry| entry.id));
            needed.push(path);
        }
    }
    // A cached commit is assumed complete, so commits that stay in a large pack must keep their files.
    let database = repository.odb().map_err(io::Error::other)?;
    let is_root = |id: &Oid| matches!(database.read_header(*id), Ok((_, ObjectType::Commit | ObjectType::Tag)));
    let staying = left_alone.difference(&wanted).copied().filter(is_root).collect();
    add_with_files(repository, staying, &mut wanted, deadline)?;
    wanted.retain(|id| !left_alone.contains(id));
    let others: Vec<_> = packs.iter().filter(|path| !needed.contains(path)).cloned().collect();
    if !wanted.is_empty() {
        needed.push(write(repository, &others, &wanted, into, deadline)?);
    }
    Ok(needed)
}

/// Adds every object reachable from `queue` but parent commits. Corrupt ones are skipped, and repaired when needed.
fn add_with_files(
    from: &Repository,
    mut queue: Vec<Oid>,
    found: &mut HashSet<Oid>,
    deadline: &Deadline,
) -> io::Result<()> {
    while let Some(id) = queue.pop() {
        deadline.remaining()?;
        let Some(Ok(object)) = found.insert(id).then(|| from.find_object(id, None)) else { continue };
        queue.extend(object.as_tag().map(git2::Tag::target_id));
        queue.extend(object.as_commit().map(git2::Commit::tree_id));
        for entry in object.as_tree().into_iter().flatten() {
            match entry.kind() {
                Some(ObjectType::Tree) => queue.push(entry.id()),
                Some(ObjectType::Blob) => _ = found.insert(entry.id()),
                _ => {}
            }
        }
    }
    Ok(())
}

/// `packs` are oldest first, since a later version of a file arrives as a delta against an earlier one.
fn write(
    from: &Repository,
    packs: &[PathBuf],
    wanted: &HashSet<Oid>,
    into: &Path,
    deadline: &Deadline,
) -> io::Result<PathBuf> {
    let mut builder = Builder::new(into)?;
    let database = from.odb().map_err(io::Error::other)?;
    for path in packs {
        let pack = Pack::open(path)?;
        let entries = pack.entries.iter().filter(|entry| wanted.contains(&entry.id));
        let mut entries: Vec<_> = entries.filter_map(|entry| Some((entry, pack.header(entry)?))).collect();
        // The bases that a fetch left out were appended to its pack, after their deltas.
        entries.sort_by_key(|(_, header)| header.base.is_some());
        for (entry, header) in entries {
            deadline.remaining()?;
            if builder.has(entry.id) {
                continue;
            }
            if header.base.is_none_or(|base| builder.has(base)) {
                builder.copy(&pack, entry, header)?;
            } else if let Ok(object) = database.read(entry.id) {
                builder.add(entry.id, object.kind(), object.data())?;
            }
        }
    }
    builder.finish()
}
