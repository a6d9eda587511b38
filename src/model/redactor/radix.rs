//! Searches what may be base64, base32 or hexadecimal, wherever in a word the encoding starts.

use super::index::MIN_LENGTH;
use std::ops::Range;

const NO_DIGIT: u8 = u8::MAX;
/// After this many digits, white space may be where an encoder wrapped its lines.
const MIN_WRAPPED_LINE: usize = 16;

type Search<'a> = &'a dyn Fn(&[u8]) -> Vec<Range<usize>>;

struct Encoding {
    digits: [u8; 256],
    bits: usize,
    /// After this many digits, a byte and a digit start together again.
    period: usize,
}

static ENCODINGS: [Encoding; 3] = [
    Encoding::new(
        6,
        4,
        [
            b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
            b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
        ],
    ),
    Encoding::new(5, 8, [b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", b""]),
    Encoding::new(4, 2, [b"0123456789abcdef", b"0123456789ABCDEF"]),
];

/// The encoded words of `text` in which `search` finds something.
pub fn find(text: &[u8], search: Search) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for encoding in &ENCODINGS {
        let mut start = 0;
        while start < text.len() {
            let end = encoding.end_of_run(text, start);
            if (end - start) * encoding.bits >= MIN_LENGTH * 8 {
                found.extend(encoding.find(text, start..end, search));
            }
            start = end + 1;
        }
    }
    found
}

impl Encoding {
    const fn new(bits: usize, period: usize, alphabets: [&[u8]; 2]) -> Self {
        let mut digits = [NO_DIGIT; 256];
        let mut alphabet = 0;
        while alphabet < alphabets.len() {
            let mut value = 0;
            while value < alphabets[alphabet].len() {
                digits[alphabets[alphabet][value] as usize] = value as u8;
                value += 1;
            }
            alphabet += 1;
        }
        Self { digits, bits, period }
    }

    fn is_digit(&self, byte: u8) -> bool {
        self.digits[byte as usize] != NO_DIGIT
    }

    fn end_of_word(&self, text: &[u8], mut index: usize) -> usize {
        while index < text.len() && self.is_digit(text[index]) {
            index += 1;
        }
        index
    }

    /// The end of a run of digits. A run continues over wrapped lines, and over the separators in `de:ad` or `de ad`.
    fn end_of_run(&self, text: &[u8], mut start: usize) -> usize {
        loop {
            let end = self.end_of_word(text, start);
            let gap = match end - start {
                MIN_WRAPPED_LINE.. => text[end..].iter().take_while(|byte| byte.is_ascii_whitespace()).count(),
                2 if self.period == 2 => usize::from(matches!(text.get(end), Some(b':' | b' '))),
                _ => 0,
            };
            if gap == 0 {
                return end;
            }
            start = end + gap;
        }
    }

    fn find(&self, text: &[u8], run: Range<usize>, search: Search) -> Vec<Range<usize>> {
        let offsets: Vec<usize> = run.filter(|offset| self.is_digit(text[*offset])).collect();
        let mut found: Vec<Range<usize>> = Vec::new();
        for offsets in (0..self.period).filter_map(|skipped| offsets.get(skipped..)) {
            for place in search(&self.decode(text, offsets)) {
                let first = offsets[place.start * 8 / self.bits];
                let last = offsets[((place.end * 8).div_ceil(self.bits)).min(offsets.len()) - 1];
                if found.last().is_none_or(|known| !known.contains(&first) || !known.contains(&last)) {
                    found.push(self.whole_words(text, first, last));
                }
            }
        }
        found
    }

    fn decode(&self, text: &[u8], offsets: &[usize]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(offsets.len());
        let mut pending = 0u32;
        let mut bits = 0;
        for offset in offsets {
            pending = pending << self.bits | u32::from(self.digits[text[*offset] as usize]);
            bits += self.bits;
            if bits >= 8 {
                bits -= 8;
                bytes.push((pending >> bits) as u8);
            }
        }
        bytes
    }

    /// Widens a match to whole words and their padding, which could reveal more of the secret or its length.
    fn whole_words(&self, text: &[u8], first: usize, last: usize) -> Range<usize> {
        let start = first - text[..first].iter().rev().take_while(|byte| self.is_digit(**byte)).count();
        let end = self.end_of_word(text, last);
        start..end + text[end..].iter().take_while(|byte| **byte == b'=').count()
    }
}
