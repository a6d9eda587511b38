//! Text from outside, made fit for a message.

/// At most `most` characters, with no line break or other control character. A cut is marked.
pub fn one_line(text: &str, most: usize) -> String {
    let mut line: Vec<char> =
        text.trim().chars().take(most + 1).map(|c| if c.is_control() { ' ' } else { c }).collect();
    if line.len() > most {
        line.truncate(most - 1);
        line.push('…');
    }
    line.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::one_line;

    #[test]
    fn a_line_has_no_control_character_and_is_cut_by_characters() {
        assert_eq!(one_line(" a\n\x1b[2Jb\n", 20), "a  [2Jb");
        assert_eq!([one_line("ééé", 3), one_line("éééé", 3)], ["ééé", "éé…"]);
    }
}
