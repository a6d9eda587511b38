//! Finds any of many values in a text, at a cost that hardly grows with their number.
//!
//! An automaton would be as fast, but takes many times the memory of the values, and a daemon keeps them for each Sync.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};

/// Masking a shorter value would garble every message and so give the value away.
pub const MIN_LENGTH: usize = 4;
/// A longer value is kept in pieces, which bounds the cost of a comparison and finds most of one that was cut short.
pub const MAX_LENGTH: usize = 128;
const FILTER_BITS: u32 = 17;

#[derive(Clone, Default)]
pub struct Index {
    values: BTreeSet<Box<[u8]>>,
    /// A bit for the hash of each value's first bytes, which rules out most places at once.
    filter: Vec<u64>,
}

/// What to insert for `value`. The last piece overlaps the one before it, so that none is short.
pub fn pieces(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    // Cut at character boundaries, so that a piece of text is text.
    let text = str::from_utf8(value).ok();
    let boundary = move |at: usize| text.map_or(at.min(value.len()), |text| text.floor_char_boundary(at));
    let mut start = 0;
    std::iter::from_fn(move || {
        (value.len() >= MIN_LENGTH && start < value.len()).then(|| {
            let end = boundary(start + MAX_LENGTH);
            let from = start.min(boundary(end.saturating_sub(MAX_LENGTH / 2)));
            start = end;
            &value[from..end]
        })
    })
}

/// The word and the bit of the filter.
fn slot(first: [u8; MIN_LENGTH]) -> (usize, u64) {
    let hash = u32::from_le_bytes(first).wrapping_mul(0x9e37_79b1) >> (32 - FILTER_BITS);
    (hash as usize / 64, 1 << (hash % 64))
}

impl Index {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn contains(&self, value: impl AsRef<[u8]>) -> bool {
        self.values.contains(value.as_ref())
    }

    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        self.values.iter().map(|value| &**value)
    }

    pub fn insert(&mut self, piece: &[u8]) {
        let Some((word, bit)) = piece.first_chunk().copied().map(slot) else { return };
        self.filter.resize((1 << FILTER_BITS) / 64, 0);
        self.filter[word] |= bit;
        self.values.insert(piece.into());
    }

    /// The longest value at each place where one starts.
    pub fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        let mut rest = text;
        while let [a, b, c, d, ..] = *rest {
            let (word, bit) = slot([a, b, c, d]);
            if word < self.filter.len() && self.filter[word] & bit != 0 {
                let start = text.len() - rest.len();
                found.extend(self.longest_prefix(rest).map(|length| start..start + length));
            }
            rest = &rest[1..];
        }
        found
    }

    fn longest_prefix(&self, mut text: &[u8]) -> Option<usize> {
        // The last value that sorts before the text is its longest prefix, or shares at least that much with it.
        while text.len() >= MIN_LENGTH {
            let before = self.values.range::<[u8], _>((Bound::Unbounded, Bound::Included(text))).next_back()?;
            let shared = before.iter().zip(text).take_while(|(a, b)| a == b).count();
            if shared == before.len() {
                return Some(shared);
            }
            text = &text[..shared];
        }
        None
    }
}
