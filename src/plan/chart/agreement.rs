//! Fixed text that touches a generated value, and so lies within a hole. Two renders agree in it, as they do in a few
//! generated characters by chance.

use std::ops::Range;

/// Where fixed text meets generated text, this many characters may agree by chance in both revisions.
const CHANCE: usize = 2;
/// The same in one revision alone. Two checksums start alike too often for less.
const CHANCE_ALONE: usize = 6;
/// Two readings of a clock differ in no more digits in a row.
const CLOCK_DIGITS: usize = 10;

/// What the two renders of one revision have in a hole.
pub struct Renders {
    first: Vec<char>,
    second: Vec<char>,
}

impl Renders {
    pub fn of([first, second]: [&str; 2]) -> Self {
        Self { first: first.chars().collect(), second: second.chars().collect() }
    }

    /// Whether the revisions have different fixed text here.
    pub fn differ_from(&self, other: &Self) -> bool {
        let is_aligned = [&self.second, &other.first, &other.second].iter().all(|it| it.len() == self.first.len());
        let chance = if is_aligned { CHANCE_ALONE } else { CHANCE };
        [self, other].iter().all(|it| it.first != it.second)
            && (self.has_more_than(other, chance)
                || other.has_more_than(self, chance)
                || is_aligned && self.differ_in_place(other))
    }

    /// The first render, with `mask` for all that cannot be fixed text.
    pub fn masked(&self, mask: &str) -> String {
        let is_fixed = |run: &Range<usize>| run.len() > CHANCE || self.first[run.clone()].iter().any(|it| is_mark(*it));
        let mut text = String::new();
        let mut end = 0;
        for run in self.shared().into_iter().filter(is_fixed) {
            text.push_str(if run.start > end { mask } else { "" });
            end = run.end;
            text.extend(&self.first[run]);
        }
        text + if end < self.first.len() { mask } else { "" }
    }

    /// The stretches of the first render that the second has too.
    fn shared(&self) -> Vec<Range<usize>> {
        let Self { first, second } = self;
        if first.len() == second.len() {
            return runs(first.len(), |at| first[at] == second[at]);
        }
        let head = first.iter().zip(second).take_while(|(a, b)| a == b).count();
        let tail = first[head..].iter().rev().zip(second[head..].iter().rev()).take_while(|(a, b)| a == b).count();
        [0..head, first.len() - tail..first.len()].into_iter().filter(|run| !run.is_empty()).collect()
    }

    /// Whether these renders share a stretch that `other` lacks, apart from `chance` characters at its open ends.
    fn has_more_than(&self, other: &Self, chance: usize) -> bool {
        self.shared().into_iter().any(|run| {
            let is_head = run.start == 0;
            let is_tail = run.end == self.first.len();
            let start = run.start + if is_head { 0 } else { chance };
            let end = run.end.saturating_sub(if is_tail { 0 } else { chance });
            let is_number = self.touches_number(&run);
            let [fixed, text] =
                [self.first.get(start..end).unwrap_or_default(), &other.first].map(|it| spelt(it, is_number));
            match () {
                () if is_head => !text.starts_with(&fixed),
                () if is_tail => !text.ends_with(&fixed),
                () => !text.contains(&fixed),
            }
        })
    }

    /// Whether the revisions differ within a stretch that is fixed in both. All four texts have one length.
    fn differ_in_place(&self, other: &Self) -> bool {
        let length = self.first.len();
        let is_shared = |at: usize| [self, other].iter().all(|it| it.first[at] == it.second[at]);
        // Four renders do not share a mark by chance, so what lies behind one is fixed.
        let is_open = |at: &usize| !is_mark(self.first[*at]) || self.first[*at] != other.first[*at];
        runs(length, is_shared).into_iter().any(|run| {
            let head = run.clone().take(if run.start == 0 { 0 } else { CHANCE }).take_while(is_open).count();
            let tail = run.clone().rev().take(if run.end == length { 0 } else { CHANCE }).take_while(is_open).count();
            let is_number = self.touches_number(&run) || other.touches_number(&run);
            let fixed =
                |it: &Self| spelt(it.first.get(run.start + head..run.end - tail).unwrap_or_default(), is_number);
            fixed(self) != fixed(other)
        })
    }

    /// Whether the renders differ only in a few digits beside `run`. Its own digits may then be those of a time.
    fn touches_number(&self, run: &Range<usize>) -> bool {
        fn is_number<'a>(pairs: impl Iterator<Item = (&'a char, &'a char)>) -> bool {
            let differing: Vec<_> = pairs.take_while(|(a, _)| !is_mark(**a)).filter(|(a, b)| a != b).collect();
            (1..=CLOCK_DIGITS).contains(&differing.len())
                && differing.iter().all(|(a, b)| a.is_ascii_digit() && b.is_ascii_digit())
        }
        let Self { first, second } = self;
        is_number(first.iter().zip(second).skip(run.end))
            || is_number(first.iter().rev().zip(second.iter().rev()).skip(first.len() - run.start))
    }
}

pub fn is_mark(character: char) -> bool {
    !character.is_alphanumeric()
}

/// In a number, one digit is as good as another.
fn spelt(text: &[char], is_number: bool) -> String {
    text.iter().map(|it| if is_number && it.is_ascii_digit() { '0' } else { *it }).collect()
}

/// The longest stretches of `0..length` in which `holds` is true.
fn runs(length: usize, holds: impl Fn(usize) -> bool) -> Vec<Range<usize>> {
    let mut found: Vec<Range<usize>> = Vec::new();
    for at in (0..length).filter(|at| holds(*at)) {
        match found.last_mut().filter(|run| run.end == at) {
            Some(run) => run.end += 1,
            None => found.push(at..at + 1),
        }
    }
    found
}
