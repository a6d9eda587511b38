//! A quick order for the keys that a pass looks up thousands of times.

use std::cmp::Ordering;

/// Compares texts as `cmp` does, but never hands an empty one to `memcmp`.
///
/// An empty `String` points at no memory, and with AVX-512 glibc takes many times as long over such a pointer. The core
/// group is empty, so that was a fifth of a large pass's CPU.
pub(super) fn compare(a: &str, b: &str) -> Ordering {
    if a.is_empty() || b.is_empty() { a.len().cmp(&b.len()) } else { a.cmp(b) }
}

/// Equality and order, field by field as with `derive`. The texts before the `;` go by [`compare`], and are the hash.
macro_rules! ordered_by {
    ($type:ty: $($text:ident),+ $(; $($other:ident),+)?) => {
        impl Ord for $type {
            fn cmp(&self, other: &Self) -> std::cmp::Ordering {
                // This stops compiling if a field is left out.
                let Self { $($text,)+ $($($other,)+)? } = self;
                std::cmp::Ordering::Equal
                    $(.then_with(|| $crate::model::ordering::compare($text, &other.$text)))+
                    $($(.then_with(|| $other.cmp(&other.$other)))+)?
            }
        }

        impl PartialOrd for $type {
            fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                Some(self.cmp(other))
            }
        }

        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.cmp(other).is_eq()
            }
        }

        impl Eq for $type {}

        impl std::hash::Hash for $type {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                ($(&self.$text,)+).hash(state);
            }
        }
    };
}
pub(super) use ordered_by;

#[cfg(test)]
mod tests {
    use crate::model::{ApiResource, ObjectId};

    #[test]
    fn ids_are_ordered_as_their_fields_are() {
        let mut dice = fastrand::Rng::with_seed(1);
        let mut fields = || [(); 4].map(|()| ["", "a", "ab", "b"][dice.usize(..4)]);
        let id = |[group, kind, namespace, name]: [&str; 4]| ObjectId::new(group, kind, namespace, name);
        for _ in 0..5000 {
            let [a, b] = [fields(), fields()];
            assert_eq!((id(a).cmp(&id(b)), id(a) == id(b)), (a.cmp(&b), a == b), "{a:?} {b:?}");
            assert_eq!(id(a).group_kind().cmp(&id(b).group_kind()), a[..2].cmp(&b[..2]));
            assert_eq!(id(a).is(b[0], b[1]), a[..2] == b[..2]);
        }
    }

    #[test]
    fn resources_differ_by_any_field() {
        assert_eq!(ApiResource::secrets(), ApiResource::secrets());
        assert!(ApiResource::secrets() < ApiResource { has_status: true, ..ApiResource::secrets() });
    }
}
