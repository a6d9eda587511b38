//! Choosing among the verdicts that several signs give.

use crate::model::{Health, Verdict};

/// Something that is stopped on purpose is also not ready, so only a failure outranks a pause. The first of equals wins.
pub fn worst(signs: impl IntoIterator<Item = Verdict>) -> Option<Verdict> {
    let rank = |it: &Verdict| (it.is_final, it.health == Health::Degraded, it.health == Health::Suspended, it.health);
    signs.into_iter().min_by_key(|it| std::cmp::Reverse(rank(it)))
}
