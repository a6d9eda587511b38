//! An HTTP chart repository, or a folder that mirrors one.

use super::index::{self, Release};
use super::registry::Registry;
use crate::api::sync::Deployer;
use crate::model::range::Range;
use crate::model::text::one_line;
use crate::model::{Digest, limits};
use crate::network::http::{self, Request, header};
use crate::network::{ContentId, Deadline, Failure, Memo, Reach, SharedMap, Upstream, basic, locked, read_file};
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

/// The release that is listed as `version`, or else the highest in that range.
pub fn choose(
    upstream: &Upstream,
    name: &str,
    version: &str,
    since: Instant,
    deadline: &Deadline,
) -> Result<Release, Failure> {
    let listing = LISTINGS.get(Digest::of([&upstream.digest().to_string(), name]), Listing::default);
    let releases = listing.answer.get(since, deadline, || listing.fetch(upstream, name, deadline))?;
    // Helm admits a version with fewer than three numbers, as Argo CD does, and takes any version if none is given.
    let range = Range::parse(if version.is_empty() { "*" } else { version }, Some(Deployer::ArgoCd));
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
        (_, "oci") => in_registry(upstream, url.clone(), deadline)?,
        (_, "http" | "https") => {
            // What an index says must not take a tenant to the rest of a mirror's host.
            let is_confined = upstream.is_mirror && upstream.policy.reach != Reach::Anywhere;
            let is_own =
                url.origin() == upstream.url.origin() && (!is_confined || url.path().starts_with(upstream.url.path()));
            let other = if is_own { None } else { Some(upstream.linked(&url)?) };
            match other.as_ref().and_then(Upstream::folder) {
                Some(file) => read_file(&file, limits::FILE_BYTES)?,
                None => {
                    let login = other.as_ref().unwrap_or(upstream).login();
                    let url = other.as_ref().map_or(&url, |other| &other.url);
                    // The Sync's own CA also serves for the host that has the archives.
                    let mut downloader = upstream.downloader(deadline)?;
                    other.iter().for_each(|other| downloader.reach = other.reach());
                    http::body(downloader.get(url, "*/*", login.as_ref().map(basic).as_deref())?, limits::FILE_BYTES)?
                }
            }
        }
        _ => return Err(Failure::invalid("the index gives an address that is not http, https or oci")),
    };
    let id = ContentId::of(&archive);
    // Helm takes such an archive, and many a public index is out of date. The cache goes by the archive's own digest.
    if listed.is_some_and(|listed| listed != id) && url.scheme() != "oci" {
        tracing::warn!(
            "the archive of version {} does not have the digest that its index lists",
            one_line(&release.version, 100)
        );
        downloads.put(&id, &archive);
        return Ok(archive);
    }
    downloads.put(&id, &archive);
    downloads.record(key, &id);
    Ok(archive)
}

/// The chart at `oci://host/name:version`, which is fetched anonymously.
fn in_registry(upstream: &Upstream, mut url: Url, deadline: &Deadline) -> Result<Vec<u8>, Failure> {
    let path = url.path().to_owned();
    let (name, version) = path.rsplit_once(':').ok_or_else(|| Failure::invalid("its address has no tag"))?;
    url.set_path(name);
    let registry = Registry::open(upstream.linked(&url)?, None)?;
    registry.archive(&registry.find(version, Instant::now(), deadline)?.1, deadline)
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
