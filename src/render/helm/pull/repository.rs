//! An HTTP chart repository, or a folder that mirrors one.

use super::index::{self, Release};
use super::registry::Registry;
use crate::model::range::Range;
use crate::model::{Digest, limits};
use crate::network::http::{self, Request, header};
use crate::network::{ContentId, Deadline, Failure, FetchPolicy, Memo, SharedMap, Upstream, basic, locked, read_file};
use ::http::Method;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;
use url::Url;

/// The largest public indexes have about a third of this.
const INDEX_BYTES: u64 = 2 * limits::FILE_BYTES;

static LISTINGS: LazyLock<SharedMap<Listing>> = LazyLock::new(SharedMap::default);

/// What an index says of one chart.
#[derive(Default)]
struct Listing {
    answer: Memo<Arc<[Release]>>,
    /// The last releases with their `ETag`, so that an unchanged index is not sent again.
    last: Mutex<Option<(String, Arc<[Release]>)>>,
}

/// The release that is listed as `version`, or else the highest in `range`.
pub fn choose(
    upstream: &Upstream,
    name: &str,
    version: &str,
    range: Option<Range>,
    since: Instant,
    deadline: &Deadline,
) -> Result<Release, Failure> {
    let listing = LISTINGS.get(Digest::of([&upstream.digest().to_string(), name]), Listing::default);
    let releases = listing.answer.get(since, deadline, || listing.fetch(upstream, name, deadline))?;
    let admitted = releases.iter().filter_map(|release| Some((range.as_ref()?.admit(&release.version)?, release)));
    let highest = admitted.rev().max_by(|(one, _), (other, _)| one.cmp_precedence(other)).map(|(_, release)| release);
    let lack = if releases.is_empty() { "chart" } else { "version" };
    let chosen = releases.iter().find(|release| release.version == version).or(highest);
    chosen.cloned().ok_or_else(|| Failure::absent(format!("the repository has no such {lack}")))
}

impl Listing {
    fn fetch(&self, upstream: &Upstream, name: &str, deadline: &Deadline) -> Result<Arc<[Release]>, Failure> {
        let parse = |content: Vec<u8>| index::releases(&String::from_utf8_lossy(&content), name).map(Arc::from);
        let no_index = |failure: Failure| failure.naming(|| "there is no index.yaml at that address".into());
        if let Some(folder) = upstream.folder() {
            return parse(read_file(&folder.join("index.yaml"), INDEX_BYTES).map_err(no_index)?);
        }
        let last = locked(&self.last).clone();
        let headers: Vec<_> = last.iter().map(|(tag, _)| ("if-none-match", &**tag)).collect();
        let request =
            Request { method: Method::GET, url: &locate(&upstream.url, "index.yaml")?, headers: &headers, body: None };
        let response = upstream.downloader(deadline)?.send(request, upstream.login().as_ref().map(basic).as_deref())?;
        if let Some((_, releases)) = last.filter(|_| response.status() == 304) {
            return Ok(releases);
        }
        let tag = header(&response, "etag").map(str::to_owned);
        let releases: Arc<[Release]> = parse(http::body(response, INDEX_BYTES).map_err(no_index)?)?;
        *locked(&self.last) = tag.map(|tag| (tag, releases.clone()));
        Ok(releases)
    }
}

/// As in Helm, the credentials go only to the repository's own site.
pub fn archive(upstream: &Upstream, release: &Release, deadline: &Deadline) -> Result<Vec<u8>, Failure> {
    let downloads = &upstream.policy.downloads;
    let listed = ContentId::parse(&format!("sha256:{}", release.digest.trim_start_matches("sha256:")));
    // An index can name any digest, so the cache serves only what this repository and login have given before.
    let key = Digest::of([&upstream.identity().to_string(), &release.url, &release.digest]);
    if let Some(archive) = listed.as_ref().and_then(|_| downloads.get(&downloads.recorded(key)?)) {
        return Ok(archive);
    }
    if release.url.is_empty() {
        return Err(Failure::invalid("the index gives no address for it"));
    }
    let url = locate(&upstream.url, &release.url)?;
    let archive = match (upstream.folder(), url.scheme()) {
        (Some(folder), "file") => {
            let file = url.to_file_path().ok().filter(|file| file.starts_with(folder));
            read_file(&file.ok_or_else(|| Failure::invalid("the index leads out of its folder"))?, limits::FILE_BYTES)?
        }
        (_, "oci") => in_registry(upstream, url, deadline)?,
        (_, "http" | "https") => {
            let is_own = url.origin() == upstream.url.origin();
            let other = if is_own { None } else { Some(Upstream::new(&url, None, &upstream.policy)?) };
            match other.as_ref().and_then(Upstream::folder) {
                Some(file) => read_file(&file, limits::FILE_BYTES)?,
                None => {
                    let login = other.as_ref().unwrap_or(upstream).login();
                    let url = other.as_ref().map_or(&url, |other| &other.url);
                    // The Sync's own CA also serves for the host that has the archives.
                    let mut downloader = upstream.downloader(deadline)?;
                    other.iter().for_each(|other| downloader.reach = other.policy.reach.clone());
                    http::body(downloader.get(url, "*/*", login.as_ref().map(basic).as_deref())?, limits::FILE_BYTES)?
                }
            }
        }
        _ => return Err(Failure::invalid("the index gives an address that is not http, https or oci")),
    };
    // A registry has checked its own digests, and the index may list the manifest's.
    let archive = match listed.filter(|_| !release.url.starts_with("oci://")) {
        Some(listed) => listed.check(archive)?,
        None => archive,
    };
    let id = ContentId::of(&archive);
    downloads.put(&id, &archive);
    downloads.record(key, &id);
    Ok(archive)
}

/// The chart at `oci://host/name:version`, which is fetched anonymously.
fn in_registry(upstream: &Upstream, mut url: Url, deadline: &Deadline) -> Result<Vec<u8>, Failure> {
    let path = url.path().to_owned();
    let (name, version) = path.rsplit_once(':').ok_or_else(|| Failure::invalid("its address has no tag"))?;
    url.set_path(name);
    let policy = FetchPolicy { ambient: Default::default(), ..upstream.policy.clone() };
    let registry = Registry::open(Upstream::new(&url, None, &policy)?, None)?;
    registry.archive(&registry.find(version, None, true, Instant::now(), deadline)?.1, deadline)
}

/// Resolves a chart's URL. A relative URL keeps the repository's query, which may be a signature.
fn locate(repository: &Url, reference: &str) -> Result<Url, Failure> {
    if let Ok(url) = Url::parse(reference) {
        return Ok(url);
    }
    let mut folder = repository.clone();
    folder.set_path(&format!("{}/", repository.path().trim_end_matches('/')));
    let mut url = folder.join(reference).map_err(|_| Failure::invalid("the index gives an invalid address for it"))?;
    if repository.query().is_some() && url.origin() == repository.origin() {
        url.set_query(repository.query());
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_address_starts_at_the_repository_and_keeps_its_query() {
        let located = |reference| locate(&"https://charts.example/a?sig=1".parse().unwrap(), reference).unwrap();
        assert_eq!(located("db/x.tgz").as_str(), "https://charts.example/a/db/x.tgz?sig=1");
        assert_eq!(located("//cdn.example/x.tgz").as_str(), "https://cdn.example/x.tgz");
    }
}
