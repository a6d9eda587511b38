//! Whether a force push has taken a commit off a branch.

use git2::{Error, Oid, Repository};
use std::collections::HashSet;

/// The most commits that are looked at.
const MAX_COMMITS: usize = 10_000;

/// The recent history of one commit.
pub struct Ancestry {
    pub head: Oid,
    commits: HashSet<Oid>,
    /// The time of the oldest first parent that is known, unless the history is whole.
    known_since: Option<i64>,
}

impl Ancestry {
    pub fn read(repository: &Repository, head: Oid) -> Result<Self, Error> {
        let mut walk = repository.revwalk()?;
        walk.push(head)?;
        let commits: HashSet<_> = walk.take(MAX_COMMITS).collect::<Result<_, _>>()?;
        let parent = |it: &git2::Commit<'_>| it.parent_id(0).ok().filter(|id| commits.contains(id));
        let line =
            std::iter::successors(repository.find_commit(head).ok(), |it| repository.find_commit(parent(it)?).ok());
        let is_whole = !repository.is_shallow() && commits.len() < MAX_COMMITS;
        let known_since = line.last().filter(|_| !is_whole).map(|oldest| oldest.time().seconds());
        Ok(Self { head, commits, known_since })
    }

    /// False for a commit that is older than all that is known.
    pub fn lacks(&self, commit: Oid, committed_at: i64) -> bool {
        !self.commits.contains(&commit) && self.known_since.is_none_or(|since| since < committed_at)
    }
}
