//! A text that two renders gave differently, as the fixed pieces that they share and the generated holes between.

use similar::{Algorithm, DiffTag, capture_diff_slices};

/// Two random texts share fewer characters at their start or end, and fewer than `MIN_INNER` elsewhere.
const MIN_OUTER: usize = 3;
const MIN_INNER: usize = 5;
const MIN_FRAME: usize = 8;
/// A stretch that differs in more words than this is one hole, which bounds the time to compare it.
const MAX_WORDS: usize = 2000;
pub const PEM_BEGIN: &str = "-----BEGIN ";
const PEM_END: &str = "-----END ";

pub struct Pattern {
    /// The fixed text before the first hole.
    head: String,
    holes: Vec<Hole>,
}

pub struct Hole {
    /// What the first render has here.
    pub first: String,
    pub second: String,
    /// The fixed text up to the next hole.
    after: String,
}

impl Pattern {
    pub fn of(first: &str, second: &str) -> Self {
        let mut pattern = Self { head: String::new(), holes: Vec::new() };
        let [ours, others] = [first, second].map(paragraphs);
        if ours.len() != others.len() {
            pattern.add_words(first, second);
            return pattern;
        }
        for (our_line, other_line) in ours.into_iter().zip(others) {
            let [first, second] = [our_line, other_line].map(|line| line.trim_end_matches(['\r', '\n']));
            match () {
                () if first == second => pattern.add_fixed(first),
                () if let Some((ours, others)) = around_pem(first).zip(around_pem(second)) => {
                    pattern.add_words(ours[0], others[0]);
                    pattern.add_hole(ours[1], others[1]);
                    pattern.add_words(ours[2], others[2]);
                }
                () => pattern.add_words(first, second),
            }
            pattern.add_fixed(&our_line[first.len()..]);
        }
        pattern
    }

    pub fn holes(&self) -> &[Hole] {
        &self.holes
    }

    /// Whether too little is fixed to tell a changed text from another password.
    pub fn is_all_generated(&self) -> bool {
        self.head.trim().len() + self.holes.iter().map(|hole| hole.after.trim().len()).sum::<usize>() < MIN_FRAME
    }

    /// What `text` has in each hole. Returns `None` if no third render could have produced `text`.
    pub fn matches<'t>(&self, text: &'t str) -> Option<Vec<&'t str>> {
        self.split(text, Hole::fits)
    }

    /// What `text` has between the fixed pieces, even if the generators could not have made that.
    pub fn between<'t>(&self, text: &'t str) -> Option<Vec<&'t str>> {
        self.matches(text).or_else(|| self.split(text, Hole::has_lines_of))
    }

    fn split<'t>(&self, text: &'t str, fits: fn(&Hole, &str) -> bool) -> Option<Vec<&'t str>> {
        let mut rest = text.strip_prefix(&self.head)?;
        let mut found = Vec::new();
        for (index, hole) in self.holes.iter().enumerate() {
            let ends: Vec<_> = match index + 1 == self.holes.len() {
                true => vec![rest.strip_suffix(&hole.after)?.len()],
                false => rest.match_indices(&hole.after).map(|(end, _)| end).collect(),
            };
            let end = ends.into_iter().find(|end| fits(hole, &rest[..*end]))?;
            found.push(&rest[..end]);
            rest = &rest[end + hole.after.len()..];
        }
        rest.is_empty().then_some(found)
    }

    /// What `text`, whose fixed pieces differ, has in each hole. A hole is found by the words before it.
    pub fn search<'t>(&self, text: &'t str) -> Vec<Option<&'t str>> {
        let own = self.filled(self.holes.iter().map(|hole| hole.first.clone()));
        let befores = [&self.head].into_iter().chain(self.holes.iter().map(|hole| &hole.after));
        let find = |(before, hole): (&String, &Hole)| {
            let start = if before.is_empty() { 0 } else { end_of_anchor(before, &own, text)? };
            hole.at_start_of(&text[start..])
        };
        let mut found: Vec<_> = befores.zip(&self.holes).map(find).collect();
        // Certificates and keys often follow each other with no words between, so they go by their order.
        let blocks: Vec<_> = paragraphs(text).into_iter().filter_map(|line| Some(around_pem(line)?[1])).collect();
        let own_blocks = found.iter_mut().zip(&self.holes).filter(|(_, hole)| hole.first.starts_with(PEM_BEGIN));
        let own_blocks: Vec<_> = own_blocks.collect();
        if own_blocks.len() == blocks.len() {
            own_blocks.into_iter().zip(blocks).for_each(|((found, _), block)| *found = found.or(Some(block)));
        }
        found
    }

    pub fn filled(&self, values: impl Iterator<Item = String>) -> String {
        values.zip(&self.holes).fold(self.head.clone(), |text, (value, hole)| text + &value + &hole.after)
    }

    fn add_fixed(&mut self, text: &str) {
        self.holes.last_mut().map_or(&mut self.head, |hole| &mut hole.after).push_str(text);
    }

    fn add_hole(&mut self, first: &str, second: &str) {
        match self.holes.last_mut().filter(|hole| hole.after.is_empty()) {
            Some(hole) => (hole.first, hole.second) = (hole.first.clone() + first, hole.second.clone() + second),
            None => self.holes.push(Hole { first: first.into(), second: second.into(), after: String::new() }),
        }
    }

    fn add_words(&mut self, first: &str, second: &str) {
        if first == second {
            return self.add_fixed(first);
        }
        let [ours, others] = [first, second].map(words);
        let is_shared = |(a, b): &(&&str, &&str)| a == b;
        let head = ours.iter().zip(&others).take_while(is_shared).count();
        let tail = ours[head..].iter().rev().zip(others[head..].iter().rev()).take_while(is_shared).count();
        // Two passwords may start or end with the same punctuation by chance.
        let are_marks = |words: &[&str]| words.iter().all(|word| !word.contains(char::is_alphanumeric));
        let has_marks = ours.len() - head - tail > 1;
        let head = head - usize::from(has_marks && head > 1 && are_marks(&ours[head - 2..head]));
        let tail = tail - usize::from(has_marks && tail > 1 && are_marks(&ours[ours.len() - tail..][..2]));
        let [our_middle, other_middle] = [&ours, &others].map(|words| &words[head..words.len() - tail]);
        self.add_shared(&ours[..head].concat(), MIN_OUTER);
        if our_middle.len().max(other_middle.len()) > MAX_WORDS {
            self.add_hole(&our_middle.concat(), &other_middle.concat());
        } else {
            for step in capture_diff_slices(Algorithm::Myers, our_middle, other_middle) {
                match step.as_tag_tuple() {
                    (DiffTag::Equal, own, _) => self.add_shared(&our_middle[own].concat(), MIN_INNER),
                    (_, own, other) => self.add_hole(&our_middle[own].concat(), &other_middle[other].concat()),
                }
            }
        }
        self.add_shared(&ours[ours.len() - tail..].concat(), MIN_OUTER);
    }

    fn add_shared(&mut self, text: &str, shortest: usize) {
        match text.len() {
            0 => {}
            length if length < shortest => self.add_hole(text, text),
            _ => self.add_fixed(text),
        }
    }
}

impl Hole {
    /// Whether the same generator could have made `text`. Without this, a hole would swallow an edit beside it.
    fn fits(&self, text: &str) -> bool {
        let is_word = |text: &str| text.chars().all(char::is_alphanumeric);
        let may_have_marks = !is_word(&self.first) || !is_word(&self.second) || text.len() == self.first.len();
        self.has_lines_of(text) && (may_have_marks || is_word(text))
    }

    fn has_lines_of(&self, text: &str) -> bool {
        let shape = |text: &str| (paragraphs(text).len().max(1), text.matches(PEM_END).count(), text.ends_with('\n'));
        !text.is_empty() && shape(text) == shape(&self.first)
    }

    /// The value with which `text` starts. It ends where most of what follows the hole is found.
    fn at_start_of<'t>(&self, text: &'t str) -> Option<&'t str> {
        let lines: usize = paragraphs(text).iter().take(paragraphs(&self.first).len()).map(|line| line.len()).sum();
        let line = text[..lines].trim_end_matches(['\r', '\n']);
        let after = self.after.lines().next().unwrap_or_default();
        let mut lengths = after.char_indices().map(|(start, letter)| start + letter.len_utf8()).rev();
        let end = if after.is_empty() { line.len() } else { lengths.find_map(|length| line.find(&after[..length]))? };
        Some(&line[..end]).filter(|value| !value.is_empty() && value.contains(PEM_END) == self.first.contains(PEM_END))
    }
}

/// The offset in `text` just after the shortest suffix of `before` that is unique in both `text` and `own`.
fn end_of_anchor(before: &str, own: &str, text: &str) -> Option<usize> {
    let starts = words(before).into_iter().rev().scan(before.len(), |start, word| {
        *start -= word.len();
        Some(*start)
    });
    let anchors = starts.map(|start| &before[start..]).filter(|anchor| anchor.contains(char::is_alphanumeric));
    let is_unique = |anchor: &&str| [own, text].iter().all(|whole| whole.matches(anchor).nth(1).is_none());
    let anchor = anchors.take(MAX_WORDS).take_while(|anchor| text.contains(anchor)).find(is_unique)?;
    Some(text.find(anchor)? + anchor.len())
}

/// Splits into runs of letters and digits, and single separators. A date or a time is one word, since all of it is
/// generated even though two renders agree in most of its parts.
fn words(text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let run = |text: &str| text.find(|c: char| !c.is_alphanumeric()).unwrap_or(text.len());
        let mut part = run(rest);
        let mut end = run(rest).max(first.len_utf8());
        while (1..=5).contains(&part)
            && let [last, b'-' | b':' | b'.' | b'_' | b' ', next, ..] = rest.as_bytes()[end - 1..]
            && last.is_ascii_digit()
            && next.is_ascii_digit()
        {
            part = run(&rest[end + 1..]);
            end += 1 + part;
        }
        found.push(&rest[..end]);
        rest = &rest[end..];
    }
    found
}

/// The text before a PEM block, the block, and the text after it.
fn around_pem(line: &str) -> Option<[&str; 3]> {
    let start = line.find(PEM_BEGIN)?;
    let end = line.rfind("-----")? + "-----".len();
    line[start..end].contains(PEM_END).then(|| [&line[..start], &line[start..end], &line[end..]])
}

/// Lines with their ends. A PEM block counts as one, since its lines match only by chance.
fn paragraphs(text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    let mut start = 0;
    let mut end = 0;
    let mut is_in_block = false;
    for line in text.split_inclusive('\n') {
        end += line.len();
        is_in_block = (is_in_block || line.contains(PEM_BEGIN)) && !line.contains(PEM_END);
        if !is_in_block || end == text.len() {
            found.push(&text[std::mem::replace(&mut start, end)..end]);
        }
    }
    found
}
