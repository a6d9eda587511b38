//! A chart in an OCI registry, by the distribution specification.

use super::Repository;
use crate::model::limits;
use crate::network::Refused;
use crate::network::http::{self, Downloader, Response, header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use std::io;
use url::Url;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
/// Helm's media type for a chart's archive, and the one that it used before 3.7.
const CHART_LAYERS: [&str; 2] = ["application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"];
const JSON_BYTES: u64 = 4 << 20;
const MAX_PAGES: usize = 100;

pub struct Registry<'a> {
    downloader: &'a Downloader,
    repository: &'a Repository<'a>,
    /// The chart's path in the registry.
    name: String,
    /// The URL of the registry's `/v2/` endpoint.
    root: Url,
    authorization: Option<String>,
}

#[derive(Deserialize)]
struct Manifest {
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
}

#[derive(Deserialize)]
struct Tags {
    tags: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

/// The chart at `oci://host/path:version`, as an HTTP repository's index may list it. It is fetched anonymously.
pub fn chart_at(downloader: &Downloader, url: &Url) -> io::Result<Vec<u8>> {
    let (name, version) = url.path().rsplit_once(':').ok_or_else(|| io::Error::other("its address has no tag"))?;
    let mut repository = Repository { url: url.clone(), user: String::new(), password: String::new(), authority: None };
    repository.url.set_path("");
    Registry::new(downloader, &repository, name)?.chart(version)
}

impl<'a> Registry<'a> {
    pub fn new(downloader: &'a Downloader, repository: &'a Repository<'a>, chart: &str) -> io::Result<Self> {
        let name = format!("{}/{chart}", repository.url.path().trim_matches('/')).trim_matches('/').to_owned();
        let host =
            Some(repository.url.authority()).filter(|host| *host != "docker.io").unwrap_or("registry-1.docker.io");
        let root = |scheme| Url::parse(&format!("{scheme}://{host}/v2/")).map_err(io::Error::other);
        let is_plain = repository.may_be_plain()
            && match downloader.get(&root("http")?, "*/*", None) {
                Err(error) if Refused::within(&error).is_some() => return Err(error),
                // Go's servers answer plain HTTP on a TLS port with a 400.
                answer => answer.is_ok_and(|response| response.status() != 400),
            };
        let root = root(if is_plain { "http" } else { "https" })?;
        Ok(Self { downloader, repository, name, root, authorization: None })
    }

    /// The tags that are versions. A tag has `_` in place of a version's `+`.
    pub fn versions(&mut self) -> io::Result<Vec<String>> {
        let mut versions = Vec::new();
        let mut url = self.url("tags/list")?;
        for _ in 0..MAX_PAGES {
            let response = self.get(&url, "application/json")?;
            let next = header(&response, "link").and_then(|link| url.join(link.split(['<', '>']).nth(1)?).ok());
            let tags = json::<Tags>(response)?.tags.into_iter().flatten().map(|tag| tag.replace('_', "+"));
            versions.extend(tags.filter(|tag| semver::Version::parse(tag.trim_start_matches('v')).is_ok()));
            match next.filter(|next| next.origin() == self.root.origin()) {
                Some(next) => url = next,
                None => return Ok(versions),
            }
        }
        Err(io::Error::other("the registry lists too many tags; name an exact version"))
    }

    pub fn chart(&mut self, version: &str) -> io::Result<Vec<u8>> {
        let url = self.url(&format!("manifests/{}", version.replace('+', "_")))?;
        let manifest: Manifest = json(self.get(&url, MANIFEST)?)?;
        let layer = manifest.layers.into_iter().find(|layer| CHART_LAYERS.contains(&layer.media_type.as_str()));
        let digest = layer.ok_or_else(|| io::Error::other("the artifact is not a chart"))?.digest;
        let url = self.url(&format!("blobs/{digest}"))?;
        let archive = http::content(self.get(&url, "*/*")?, limits::FILE_BYTES)?;
        if digest != format!("sha256:{}", hex::encode(Sha256::digest(&archive))) {
            return Err(io::Error::other("the archive does not match its digest"));
        }
        Ok(archive)
    }

    fn url(&self, rest: &str) -> io::Result<Url> {
        Url::parse(&format!("{}{}/{rest}", self.root, self.name)).map_err(io::Error::other)
    }

    /// Sends a GET. After a 401, logs in and retries once.
    fn get(&mut self, url: &Url, accept: &str) -> io::Result<Response> {
        let response = self.downloader.get(url, accept, self.authorization.as_deref())?;
        let challenge = header(&response, "www-authenticate").filter(|_| response.status() == 401);
        let Some(challenge) = challenge else { return Ok(response) };
        self.authorization = match challenge.split_once(' ') {
            Some((scheme, parameters)) if scheme.eq_ignore_ascii_case("bearer") => Some(self.bearer(parameters)?),
            _ => self.repository.authorization(),
        };
        self.downloader.get(url, accept, self.authorization.as_deref())
    }

    fn bearer(&self, challenge: &str) -> io::Result<String> {
        let realm = parameter(challenge, "realm").and_then(|realm| Url::parse(realm).ok());
        let realm = realm.filter(|realm| realm.scheme() == "https" || realm.scheme() == self.root.scheme());
        let mut url = realm.ok_or_else(|| io::Error::other("the registry names no secure address to log in at"))?;
        url.query_pairs_mut()
            .extend_pairs(parameter(challenge, "service").map(|service| ("service", service)))
            .append_pair("scope", &format!("repository:{}:pull", self.name));
        let login = self.repository.authorization();
        let answer: Token = json(self.downloader.get(&url, "application/json", login.as_deref())?)?;
        let token =
            answer.token.or(answer.access_token).ok_or_else(|| io::Error::other("the registry gave no token"))?;
        Ok(format!("Bearer {token}"))
    }
}

fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = challenge.split(',').filter_map(|pair| pair.trim().split_once('='));
    pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim_matches('"'))
}

/// Parses a JSON response. serde's error is dropped, since it would quote the body, which may hold a token.
fn json<T: DeserializeOwned>(response: Response) -> io::Result<T> {
    let content = http::content(response, JSON_BYTES)?;
    serde_json::from_slice(&content).map_err(|_| io::Error::other("the registry's answer is not the expected JSON"))
}
