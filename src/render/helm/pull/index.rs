//! An HTTP chart repository: its `index.yaml`, and the archives that it lists.

use super::Repository;
use crate::model::limits;
use crate::network::http::{self, Downloader};
use granit_parser::{Event, Parser};
use std::io;
use url::Url;

const MAX_VERSIONS: usize = 100_000;

pub struct Index<'a> {
    downloader: &'a Downloader,
    repository: &'a Repository<'a>,
    releases: Vec<Release>,
}

#[derive(Debug, Default, PartialEq)]
struct Release {
    version: String,
    url: String,
}

impl<'a> Index<'a> {
    /// Downloads the index, and keeps only the entries of the chart `name`.
    pub fn fetch(downloader: &'a Downloader, repository: &'a Repository<'a>, name: &str) -> io::Result<Self> {
        let mut index = Self { downloader, repository, releases: Vec::new() };
        index.releases = releases(&String::from_utf8_lossy(&index.get("index.yaml")?), name)?;
        if index.releases.is_empty() { Err(io::Error::other("the repository has no such chart")) } else { Ok(index) }
    }

    pub fn versions(&self) -> Vec<String> {
        self.releases.iter().map(|release| release.version.clone()).collect()
    }

    pub fn chart(&self, version: &str) -> io::Result<Vec<u8>> {
        let release = self.releases.iter().find(|release| release.version == version && !release.url.is_empty());
        self.get(&release.ok_or_else(|| io::Error::other("the index gives no address for it"))?.url)
    }

    /// As in Helm, the credentials go only to the repository's own site.
    fn get(&self, reference: &str) -> io::Result<Vec<u8>> {
        let url = locate(&self.repository.url, reference)?;
        let authorization = self.repository.authorization().filter(|_| url.origin() == self.repository.url.origin());
        if url.scheme() == "oci" {
            return super::registry::chart_at(self.downloader, &url);
        }
        http::content(self.downloader.get(&url, "*/*", authorization.as_deref())?, limits::FILE_BYTES)
    }
}

/// Resolves a chart's URL. A relative URL keeps the repository's query, which may be a signature.
fn locate(repository: &Url, reference: &str) -> io::Result<Url> {
    if let Ok(url) = Url::parse(reference) {
        return Ok(url);
    }
    let mut folder = repository.clone();
    folder.set_path(&format!("{}/", repository.path().trim_end_matches('/')));
    let mut url = folder.join(reference).map_err(|_| io::Error::other("the index gives an invalid address for it"))?;
    if repository.query().is_some() && url.origin() == repository.origin() {
        url.set_query(repository.query());
    }
    Ok(url)
}

/// A map or list that the parser is inside.
enum Level {
    /// Holds the key whose value is being read, if any.
    Map(Option<String>),
    List,
}

/// Reads the parser's events, since the tree of a large index would take hundreds of megabytes.
fn releases(index: &str, name: &str) -> io::Result<Vec<Release>> {
    use Level::{List, Map};
    let mut releases = Vec::<Release>::new();
    let mut path = Vec::new();
    for event in Parser::new_from_str(index.trim_start_matches('\u{feff}')) {
        let (event, _) = event.map_err(|_| io::Error::other("its index.yaml is not valid YAML"))?;
        let inside_chart = match path.as_slice() {
            [Map(Some(top)), Map(Some(chart)), List, rest @ ..] if top == "entries" && chart == name => Some(rest),
            _ => None,
        };
        match (&event, inside_chart, releases.last_mut()) {
            (Event::MappingStart(..), Some([]), _) => releases.push(Release::default()),
            (Event::Scalar(text, ..), Some([Map(Some(key))]), Some(release)) if key == "version" => {
                release.version = text.to_string();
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
            return Err(io::Error::other("its index.yaml is nested too deeply, or lists too many versions"));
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
        let expected = expected.map(|(version, url)| Release { version: version.into(), url: url.into() });
        assert!([yaml, json].iter().all(|index| releases(index, "db").unwrap() == expected));
        assert!(releases("entries: [", "db").is_err() && releases("<html>", "db").unwrap().is_empty());
    }

    #[test]
    fn a_relative_address_starts_at_the_repository_and_keeps_its_query() {
        let located = |reference| locate(&"https://charts.example/a?sig=1".parse().unwrap(), reference).unwrap();
        assert_eq!(located("db/x.tgz").as_str(), "https://charts.example/a/db/x.tgz?sig=1");
        assert_eq!(located("//cdn.example/x.tgz").as_str(), "https://cdn.example/x.tgz");
    }
}
