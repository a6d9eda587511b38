//! OpenSSH's pattern lists, such as `*.example,!old.example`.

pub fn list_matches(list: &str, text: &str) -> bool {
    let mut patterns = list.split(',');
    let is_excluded = patterns.clone().filter_map(|pattern| pattern.strip_prefix('!')).any(|it| matches(it, text));
    !is_excluded && patterns.any(|pattern| matches(pattern, text))
}

/// Backtracks only to the last `*`, so that no pattern can take exponential time.
fn matches(pattern: &str, text: &str) -> bool {
    let mut pattern = pattern.as_bytes();
    let mut text = text.as_bytes();
    let mut last_star: Option<(&[u8], &[u8])> = None;
    loop {
        match (pattern, text, last_star) {
            ([b'*', rest @ ..], _, _) => (pattern, last_star) = (rest, Some((rest, text))),
            ([], [], _) => return true,
            ([wanted, more @ ..], [seen, rest @ ..], _) if wanted == seen || *wanted == b'?' => {
                (pattern, text) = (more, rest)
            }
            (_, _, Some((after, [_, rest @ ..]))) => (pattern, text, last_star) = (after, rest, Some((after, rest))),
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_negated_pattern_wins_over_any_match() {
        let list = "*.example,!old.*,h?st,a*b*c";
        assert!(["git.example", "host", "abbxc", "abc"].iter().all(|text| list_matches(list, text)));
        assert!(!["old.example", "example", "hst", "abcx", ""].iter().any(|text| list_matches(list, text)));
    }
}
