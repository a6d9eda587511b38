//! One state of a source.

use super::{Digest, Time};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    /// The commit id, an artifact's digest, or a chart's version with any digest. For a folder that is not a clean
    /// checkout, a name that changes with its content. For several sources, their ids with commas between them.
    pub id: String,
    /// The commit that a folder is a checkout of, clean or not; the same as `id` for a repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed_at: Option<Time>,
    /// The first line of the commit message, cut to 200 characters.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub subject: String,
    /// The name of the commit's author.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub author: String,
}

const BETWEEN_SOURCES: &str = ",";

/// The id of each source, in the Sync's order.
pub fn of_each_source(id: &str) -> impl Iterator<Item = &str> {
    id.split(BETWEEN_SOURCES)
}

pub fn of_all<'a>(sources: impl Iterator<Item = &'a str>) -> String {
    sources.collect::<Vec<_>>().join(BETWEEN_SOURCES)
}

pub fn of_first_source(id: &str) -> &str {
    of_each_source(id).next().unwrap_or(id)
}

fn is_commit(id: &str) -> bool {
    [40, 64].contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Revision {
    /// The revision of several sources, with the subject and author of the newest commit among them.
    pub fn combined(each: &[&Self]) -> Self {
        let id = of_all(each.iter().map(|it| it.id.as_str()));
        let newest = each.iter().max_by_key(|it| it.committed_at).map(|it| Self::clone(it));
        Self { id, commit: None, ..newest.unwrap_or_default() }
    }

    /// What the id alone says of each source's revision.
    pub fn split(&self) -> impl Iterator<Item = Self> {
        of_each_source(&self.id).map(|id| {
            let commit = id.split('+').next().filter(|start| is_commit(start)).map(String::from);
            Self { id: id.into(), commit, ..Self::default() }
        })
    }

    /// Whether the id names the same files for good, as that of a folder's working state or of Secrets does not.
    pub fn is_immutable(&self) -> bool {
        if self.id.contains(BETWEEN_SOURCES) {
            return self.split().all(|it| it.is_immutable());
        }
        let is_published = || self.id.contains("sha256:") || !self.id.is_empty() && !self.id.contains(':');
        self.commit.as_ref().map_or_else(is_published, |commit| *commit == self.id)
    }
}

/// Whether `text` names the revision `id`: by its start, by its digest's, or by a chart's whole version.
pub fn is_named(id: &str, text: &str) -> bool {
    if id.contains(BETWEEN_SOURCES) {
        return id == text || of_each_source(id).any(|id| is_named(id, text));
    }
    // The version 1.0.1 is not the start of 1.0.10.
    if text.contains('.') && !text.contains('@') {
        return id.split('@').next() == Some(text);
    }
    let digest = id.find("sha256:").map(|at| &id[at..]);
    let digits = digest.and_then(|digest| digest.strip_prefix("sha256:"));
    [Some(id), digest, digits].into_iter().flatten().any(|form| form.starts_with(text))
}

/// The start of a revision's id, as people quote it. Of several sources, the first commit stands for all.
pub fn short(id: &str) -> &str {
    let id = of_each_source(id).find(|id| is_commit(id)).unwrap_or_else(|| of_first_source(id));
    let digits_from = id.rfind([':', '+']).map_or(0, |at| at + 1);
    // A chart's version has no digits to leave out.
    let is_version = id.contains('.') && !id.contains('@');
    id.get(..digits_from + 7).filter(|_| !is_version).unwrap_or(id)
}

/// Where a Sync's manifests come from, in a form that is equal for every way of reaching the same place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    /// `host/path` without scheme, user or `.git`, or an absolute local path. Never holds a credential.
    pub repository: String,
    /// From the repository's root, with no leading, trailing or `.` parts; empty for the root.
    pub path: String,
}

impl Location {
    /// Of the repository, and of the path.
    pub fn digests(&self) -> [Digest; 2] {
        [&self.repository, &self.path].map(|part| Digest::of([part]))
    }
}
