//! Which of a child's sources are at the root's revision.

use crate::model::revision;

/// How a Sync's revision depends on the root's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Follows {
    Itself,
    /// Some of its several sources are the root's: those whose bit is set, the first source's being the lowest.
    RootInPart(u128),
    Root,
}

impl Follows {
    /// From whether each source is the root's.
    pub fn of(sources: &[bool]) -> Self {
        match sources {
            [true] => Self::Root,
            _ if !sources.contains(&true) => Self::Itself,
            _ => Self::RootInPart(sources.iter().rev().fold(0, |bits, is_own| bits << 1 | u128::from(*is_own))),
        }
    }
}

/// The revision `head` of several sources, with the root's `revision` for those whose bit is set.
pub fn with_roots(head: &str, bits: u128, revision: &str) -> String {
    let each = revision::of_each_source(head).zip(0..);
    revision::of_all(each.map(|(own, at)| if bits.unbounded_shr(at) & 1 == 1 { revision } else { own }))
}
