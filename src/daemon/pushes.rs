//! A push, as one replica tells the others of it: in an annotation on its Lease.

use crate::model::Digest;
use serde::{Deserialize, Serialize};

/// A forge gives a repository a few addresses. A push with more counts as one to any repository.
const MAX_REPOSITORIES: usize = 16;

/// The pushes that a replica has received.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pushes {
    count: u64,
    /// The repository of the last one, by `name_of`. Empty if it may be any.
    last: Vec<Digest>,
}

/// An address may hold a value that a child has from a Secret, so only its digest is told.
pub fn name_of(repository_key: &str) -> Digest {
    Digest::of([repository_key])
}

impl Pushes {
    pub fn add(&mut self, names: &[Digest]) {
        self.count += 1;
        self.last = if names.len() <= MAX_REPOSITORIES { names.into() } else { Vec::new() };
    }

    /// The repository that was pushed to since `earlier`, if any. It is not known if there were several pushes.
    pub fn since(&self, earlier: &Self) -> Option<&[Digest]> {
        match self.count.saturating_sub(earlier.count) {
            0 => None,
            1 => Some(&self.last),
            _ => Some(&[]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_push_that_a_later_one_has_overwritten_is_not_lost() {
        let none = Pushes::default();
        let shop = [name_of("shop")];
        let blog = [name_of("blog")];
        let mut one = none.clone();
        one.add(&shop);
        let mut two = one.clone();
        two.add(&blog);
        assert_eq!([one.since(&one), one.since(&none), two.since(&one)], [None, Some(&shop[..]), Some(&blog[..])]);
        assert_eq!(two.since(&none), Some(&[][..]));
    }
}
