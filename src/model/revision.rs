//! One state of a source.

use super::Time;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    /// The commit id. For a folder that is not a clean checkout, a name that changes with its content.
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

/// The start of a revision's id, as people quote it.
pub fn short(id: &str) -> &str {
    let digits_from = id.rfind([':', '+']).map_or(0, |at| at + 1);
    id.get(..digits_from + 7).unwrap_or(id)
}

/// Where a Sync's manifests come from, in a form that is equal for every way of reaching the same place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    /// `host/path` without scheme, user or `.git`, or an absolute local path. Never holds a credential.
    pub repository: String,
    /// From the repository's root, with no leading, trailing or `.` parts; empty for the root.
    pub path: String,
}
