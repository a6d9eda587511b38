//! Which commit a Sync asks for, and what that means among a repository's refs.

use super::errors::invalid;
use crate::api::sync::{Deployer, SourceSpec};
use crate::model::SyncError;
use crate::model::error::first_few;
use crate::model::range::Range;
use git2::Oid;
use semver::Version;
use std::collections::BTreeMap;
use std::fmt;

/// Refs by full name. As in Git's protocol, `name^{}` is the commit that the annotated tag `name` points at.
pub type Refs = BTreeMap<String, Oid>;
/// Starts an entry of `Refs` that names the ref which HEAD stands for. No ref has a colon.
pub const HEAD_IS: &str = "HEAD:";

/// The most tags of one version to compare. Each costs a fetch, and some repositories tag every build.
const MAX_RIVALS: usize = 16;

#[derive(Clone, Debug)]
pub enum Selector {
    Commit(Oid),
    /// `typed` names come from a command line, where `main` and `origin/main` are interchangeable.
    Name {
        name: String,
        typed: bool,
    },
    Range(Range),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Pick {
    /// `id` is a commit or an annotated tag.
    Ref { name: String, id: Oid },
    /// A commit that no ref points at.
    Commit(Oid),
    /// A short id, or an expression such as `main~1`, which needs the history to resolve.
    Search(String),
}

impl Selector {
    pub fn of(spec: &SourceSpec) -> Result<Self, SyncError> {
        match (spec.reference.as_deref().map(str::trim), &spec.semver) {
            (Some(_), Some(_)) => Err(invalid("the source has both ref and semver; keep one")),
            (None, Some(text)) => range(text, spec.read_as).map(Self::Range),
            (Some(name), None) if name.is_empty() || name.contains(|c: char| c.is_control() || c == ' ') => {
                Err(invalid(format!("source.ref {name:?} is not the name of a branch, tag or commit")))
            }
            (name, None) => Ok(Self::named(name.unwrap_or("HEAD"), false)),
        }
    }

    pub fn typed(name: &str) -> Self {
        Self::named(name, true)
    }

    fn named(name: &str, typed: bool) -> Self {
        let id = name.parse::<Oid>().ok().filter(|id| id.to_string().eq_ignore_ascii_case(name));
        id.map_or_else(|| Self::Name { name: name.to_owned(), typed }, Self::Commit)
    }

    /// The highest tags of a range, if several differ only in a `v` or their build metadata.
    pub fn rivals(&self, refs: &Refs) -> Vec<Self> {
        let Self::Range(range) = self else { return Vec::new() };
        let tags = highest_tags(range, refs);
        tags.iter().filter(|_| tags.len() > 1).map(|name| Self::named(name, false)).collect()
    }

    /// The tags that would be a range's highest but for their spelling, each with what it points at.
    pub fn passed_over(&self, refs: &Refs) -> Refs {
        let Self::Range(range) = self else { return Refs::new() };
        let tags = || refs.iter().filter_map(|(name, id)| Some((name.strip_prefix("refs/tags/")?, *id)));
        let highest = tags().filter_map(|(tag, _)| range.admit(tag)).max();
        let peeled = |tag: &str, id| refs.get(&format!("refs/tags/{tag}^{{}}")).copied().unwrap_or(id);
        let higher = tags().filter(|(tag, _)| range.passes_over(tag) > highest);
        higher.map(|(tag, id)| (tag.to_owned(), peeled(tag, id))).collect()
    }

    /// Resolves the selector. An error is worded to follow the repository's name: "has no commits".
    pub fn pick(&self, refs: &Refs) -> Result<Pick, String> {
        let known = |name: &str| refs.get(name).map(|id| Pick::Ref { name: name.to_owned(), id: *id });
        match self {
            Self::Commit(commit) => {
                let tip = refs.iter().find(|(_, id)| *id == commit);
                Ok(tip.and_then(|(name, _)| known(name.trim_end_matches("^{}"))).unwrap_or(Pick::Commit(*commit)))
            }
            Self::Range(range) => {
                // To Argo CD, `1.x` is the name of a branch until a tag falls into that range.
                let branch =
                    || known(&format!("refs/heads/{self}")).filter(|_| range.read_as == Some(Deployer::ArgoCd));
                let highest = highest_tags(range, refs).pop().and_then(known);
                highest.or_else(branch).ok_or_else(|| format!("has no tag in the range {self}"))
            }
            Self::Name { name, typed } => {
                let branch = format!("refs/heads/{name}");
                let tag = format!("refs/tags/{name}");
                // Whoever may push one kind of ref must not be able to take over a Sync that follows the other.
                if refs.contains_key(&branch) && refs.contains_key(&tag) {
                    return Err(format!("has both a branch and a tag {name}; write {branch} or {tag}"));
                }
                let mut spellings = vec![name.clone(), branch, tag];
                if *typed {
                    spellings.extend([format!("refs/remotes/{name}"), format!("refs/remotes/origin/{name}")]);
                    spellings.extend(name.strip_prefix("origin/").map(|name| format!("refs/heads/{name}")));
                }
                let is_expression = *typed && name.contains(['~', '^']);
                // A deleted branch called `2024` must not resolve to a commit whose id starts with those digits.
                let is_id = is_short_id(name) && (*typed || name.len() >= 7);
                let search = (is_id || is_expression).then(|| Pick::Search(name.clone()));
                spellings.iter().find_map(|name| known(name)).or(search).ok_or_else(|| absent(name, refs))
            }
        }
    }
}

pub fn range(text: &str, read_as: Option<Deployer>) -> Result<Range, SyncError> {
    Range::parse(text, read_as).ok_or_else(|| {
        invalid(format!("source.semver {text:?} is not a version range, such as \">=1.2, <2\" or \"1.x\""))
    })
}

/// The tags of the highest version in `range`, in ascending order of build metadata.
fn highest_tags<'a>(range: &Range, refs: &'a Refs) -> Vec<&'a str> {
    let mut tags: Vec<(Version, &str)> =
        refs.keys().filter_map(|name| Some((range.admit(name.strip_prefix("refs/tags/")?)?, name.as_str()))).collect();
    tags.sort();
    let is_highest =
        |version: &Version| tags.last().is_some_and(|(highest, _)| highest.cmp_precedence(version).is_eq());
    let last = &tags[tags.len().saturating_sub(MAX_RIVALS)..];
    last.iter().filter(|(version, _)| is_highest(version)).map(|(_, name)| *name).collect()
}

pub fn is_short_id(name: &str) -> bool {
    name.len() >= 4 && name.chars().all(|c| c.is_ascii_hexdigit())
}

fn absent(name: &str, refs: &Refs) -> String {
    let branches = first_few(refs.keys().filter_map(|name| name.strip_prefix("refs/heads/")), 5);
    match name {
        _ if refs.is_empty() => "has no commits".to_owned(),
        _ if branches.is_empty() => format!("has no branch or tag {name}"),
        "HEAD" => format!("has no default branch; set the ref to one of: {branches}"),
        _ => format!("has no branch or tag {name}; its branches are: {branches}"),
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Commit(id) => id.fmt(f),
            Self::Name { name, .. } => name.fmt(f),
            Self::Range(range) => range.text.fmt(f),
        }
    }
}
