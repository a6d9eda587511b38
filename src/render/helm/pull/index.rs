//! Reads a chart repository's `index.yaml`.

use crate::model::limits;
use crate::network::Failure;
use granit_parser::{Event, Parser};

const MAX_VERSIONS: usize = 100_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Release {
    pub version: String,
    pub url: String,
    /// The archive's SHA-256, if the index gives it.
    pub digest: String,
}

/// A map or list that the parser is inside.
enum Level {
    /// Holds the key whose value is being read, if any.
    Map(Option<String>),
    List,
}

/// Reads the parser's events, since the tree of a large index would take hundreds of megabytes.
pub fn releases(index: &str, name: &str) -> Result<Vec<Release>, Failure> {
    use Level::{List, Map};
    let mut releases = Vec::<Release>::new();
    let mut path = Vec::new();
    for event in Parser::new_from_str(index.trim_start_matches('\u{feff}')) {
        let (event, _) = event.map_err(|_| Failure::invalid("its index.yaml is not valid YAML"))?;
        let inside_chart = match path.as_slice() {
            [Map(Some(top)), Map(Some(chart)), List, rest @ ..] if top == "entries" && chart == name => Some(rest),
            _ => None,
        };
        match (&event, inside_chart, releases.last_mut()) {
            (Event::MappingStart(..), Some([]), _) => releases.push(Release::default()),
            (Event::Scalar(text, ..), Some([Map(Some(key))]), Some(release)) if key == "version" => {
                release.version = text.to_string();
            }
            (Event::Scalar(text, ..), Some([Map(Some(key))]), Some(release)) if key == "digest" => {
                release.digest = text.to_lowercase();
            }
            (Event::Scalar(text, ..), Some([Map(Some(key)), List]), Some(release))
                if key == "urls" && release.url.is_empty() =>
            {
                release.url = text.to_string();
            }
            _ => {}
        }
        let finished = match event {
            Event::MappingStart(..) | Event::SequenceStart(..) => {
                path.push(if matches!(event, Event::MappingStart(..)) { Map(None) } else { List });
                None
            }
            Event::MappingEnd | Event::SequenceEnd => path.pop().map(|_| String::new()),
            Event::Scalar(text, ..) => Some(text.into_owned()),
            Event::Alias(_) => Some(String::new()),
            _ => None,
        };
        // In a map, keys and values alternate.
        if let (Some(text), Some(Map(key))) = (finished, path.last_mut()) {
            *key = key.is_none().then_some(text);
        }
        if path.len() > limits::NESTING || releases.len() > MAX_VERSIONS {
            return Err(Failure::invalid("its index.yaml is nested too deeply, or lists too many versions"));
        }
    }
    Ok(releases)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_gives_the_versions_and_first_addresses_of_one_chart() {
        let yaml = "apiVersion: v1\nentries:\n  other: [{version: 9.0.0, urls: [x]}]\n  db:\n  - dependencies:\n    \
                    - {name: db, version: 8.0.0}\n    description: version\n    urls: [a.tgz, b.tgz]\n    version: 1.10\n  \
                    - {keywords: &k [urls], home: *k, version: 2.0.0, urls: [c.tgz]}\n";
        let json = r#"{"entries":{"db":[{"version":"1.10","urls":["a.tgz"]},{"urls":["c.tgz"],"version":"2.0.0"}]}}"#;
        let expected = [("1.10", "a.tgz"), ("2.0.0", "c.tgz")];
        let expected =
            expected.map(|(version, url)| Release { version: version.into(), url: url.into(), ..Release::default() });
        assert!([yaml, json].iter().all(|index| releases(index, "db").unwrap() == expected));
        assert!(releases("entries: [", "db").is_err() && releases("<html>", "db").unwrap().is_empty());
    }
}
