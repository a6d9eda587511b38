//! Which of a chart's files its templates may read with `.Files`, judged from their text. In doubt, a file counts.

use super::within_subcharts;
use super::workspace::ROOT;
use crate::render::paths;
use std::collections::HashSet;

const WILDCARDS: [char; 7] = ['*', '?', '{', '}', '[', ']', '%'];
const MAX_PATH: usize = 255;

#[derive(Default)]
pub struct Reads {
    /// The string literals that may be a path, a glob or a `printf` format.
    literals: HashSet<String>,
    /// Whether a path is computed at render time, so that it could name any file.
    is_computed: bool,
}

impl Reads {
    /// Scans `texts`. A computed path is noted only in a text for which `counts` returns true.
    pub fn of(texts: impl Iterator<Item = String>, counts: impl Fn(&str) -> bool) -> Self {
        let mut reads = Self::default();
        for text in texts {
            reads.is_computed |= text.split(".Files").skip(1).any(is_computed) && counts(&text);
            let quoted = text.split(['"', '`']).map(|it| it.trim_end_matches('\\'));
            reads
                .literals
                .extend(quoted.filter(|it| it.len() <= MAX_PATH && !it.contains(char::is_control)).map(String::from));
        }
        reads
    }

    pub fn may_read(&self, place: &str) -> bool {
        let path = path_in_chart(place);
        self.is_computed && !is_documentation(place) || self.literals.iter().any(|literal| may_name(literal, path))
    }
}

pub fn is_documentation(place: &str) -> bool {
    let name = paths::split(place).1;
    name.to_ascii_lowercase().ends_with(".md") || name.starts_with("LICENSE")
}

fn path_in_chart(place: &str) -> &str {
    within_subcharts(paths::within(ROOT, place).unwrap_or(place))
}

/// `call` is the text after `.Files`. The path is computed unless it is a literal that starts with no wildcard.
fn is_computed(call: &str) -> bool {
    let argument = call.strip_prefix('.').map(|call| call.trim_start_matches(char::is_alphabetic).trim_start());
    let literal = argument.and_then(|argument| argument.trim_start_matches('\\').strip_prefix(['"', '`']));
    literal.is_none_or(|literal| literal.starts_with(WILDCARDS))
}

fn may_name(literal: &str, path: &str) -> bool {
    match (literal.split_once(WILDCARDS), literal.rsplit_once(WILDCARDS)) {
        (Some((start, _)), _) if !start.is_empty() => path.starts_with(start),
        // The letter after a `%` is a verb, so only the extension is compared.
        (_, Some((_, end))) => end.find('.').is_some_and(|dot| path.ends_with(&end[dot..])),
        _ => literal == path,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_by(template: &str) -> [bool; 3] {
        let reads = Reads::of([template.to_owned()].into_iter(), |_| true);
        ["env/prod.pw", "other.yaml", "README.md"].map(|path| reads.may_read(&paths::join(ROOT, path)))
    }

    #[test]
    fn a_file_is_read_by_its_path_by_a_pattern_or_by_any_computed_path() {
        for call in [r#"Get "env/prod.pw""#, r#"Glob "env/*""#, "Glob `env/{prod,test}.pw`"] {
            assert_eq!(read_by(&format!("verbs: [\"*\"] {{{{ .Files.{call} }}}}")), [true, false, false], "{call}");
        }
        for call in [r#".Files.Get (print "env/" .Values.env ".pw")"#, r#"$path | .Files.Get"#, r#".Files.Glob "**""#] {
            assert_eq!(read_by(call), [true, true, false], "{call}");
        }
        assert_eq!(read_by(r#"printf "%s.pw" .Values.env"#), [true, false, false]);
        assert_eq!(read_by(r#".Files.Get "README.md""#), [false, false, true]);
    }
}
