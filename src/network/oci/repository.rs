//! One repository of a registry, as seen with one login. All Syncs with the same of both share it.

use super::layout::Layout;
use super::remote::{JSON_BYTES, Remote, json};
use crate::model::range::Range;
use crate::model::{Digest, limits};
use crate::network::downloads::{ContentId, Downloads};
use crate::network::failure::{Failure, FailureKind};
use crate::network::http::{self, header};
use crate::network::upstream::Upstream;
use crate::network::{Deadline, Memo, SharedMap};
use ::http::Method;
use oci_spec::image::{Descriptor, ImageIndex, ImageManifest, Os};
use serde::Deserialize;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

static OPEN: LazyLock<SharedMap<Repository>> = LazyLock::new(SharedMap::default);

pub struct Repository {
    backend: Backend,
    pub(super) downloads: Downloads,
    address: String,
    identity: Digest,
    tags: Memo<Arc<[String]>>,
    digests: SharedMap<Memo<ContentId>>,
}

enum Backend {
    Remote(Box<Remote>),
    Layout(Layout),
}

#[derive(Deserialize)]
struct Tags {
    tags: Option<Vec<String>>,
}

impl Repository {
    /// Does not use the network.
    pub fn open(upstream: Upstream) -> Result<Arc<Self>, Failure> {
        if !matches!(upstream.url.scheme(), "oci" | "file") {
            return Err(Failure::invalid("its mirror must be an oci:// address or a local path"));
        }
        Ok(OPEN.get(upstream.digest(), || Self {
            downloads: upstream.policy.downloads.clone(),
            address: upstream.url.to_string(),
            identity: upstream.identity(),
            tags: Memo::default(),
            digests: SharedMap::default(),
            backend: upstream
                .folder()
                .map_or_else(|| Backend::Remote(Box::new(Remote::new(upstream))), |it| Backend::Layout(Layout(it))),
        }))
    }

    /// The key of a record in the cache that only this repository and login can find.
    pub fn record_key(&self, what: &str) -> Digest {
        Digest::of([&self.identity.to_string(), what])
    }

    /// The highest tag in `range`. An answer is reused if it was asked for at or after `since`.
    pub fn highest_tag(&self, range: &Range, since: Instant, deadline: &Deadline) -> Result<String, Failure> {
        let tags = self.tags.get(since, deadline, || match &self.backend {
            Backend::Layout(layout) => Ok(layout.manifests()?.into_iter().filter_map(|(tag, _)| tag).collect()),
            Backend::Remote(remote) => {
                let pages = remote.pages("tags/list", deadline);
                let pages = pages.map_err(|failure| failure.naming(|| "the registry has no such repository".into()))?;
                let pages: Vec<Tags> = pages.iter().map(|page| json(page)).collect::<Result<_, _>>()?;
                Ok(pages.into_iter().flat_map(|page| page.tags).flatten().filter(|tag| is_tag(tag)).collect())
            }
        })?;
        // A tag cannot hold a `+`, so a version's build metadata follows a `_`.
        let admitted = tags.iter().filter_map(|tag| Some((range.admit(&tag.replace('_', "+"))?, tag)));
        let highest = admitted.max().map(|(_, tag)| tag.clone());
        highest.ok_or_else(|| Failure::absent(format!("it has no tag in the range {}", range.text)))
    }

    /// What the tag names now, by one request. An answer is reused if it was asked for at or after `since`.
    pub fn digest_of(&self, tag: &str, since: Instant, deadline: &Deadline) -> Result<ContentId, Failure> {
        let ask = || match &self.backend {
            Backend::Layout(layout) => {
                let entry = layout.manifests()?.into_iter().find(|(name, _)| name.as_deref() == Some(tag));
                id_of(&entry.ok_or_else(|| Failure::absent(""))?.1)
            }
            Backend::Remote(remote) => {
                // Docker Hub does not count a HEAD towards its limit on pulls.
                let path = format!("manifests/{tag}");
                let response = remote.request(Method::HEAD, &path, deadline)?;
                let named = header(&response, "docker-content-digest").and_then(ContentId::parse);
                let by_content =
                    || Ok(ContentId::of(&http::body(remote.request(Method::GET, &path, deadline)?, JSON_BYTES)?));
                named.map_or_else(by_content, Ok)
            }
        };
        let id = self.digests.get(Digest::of([tag]), Memo::default).get(since, deadline, ask);
        id.map_err(|failure| failure.naming(|| format!("it has no tag {tag}")))
    }

    /// The manifest of the artifact `id`. An index may hold one artifact, beside a builder's attestations.
    pub fn manifest(&self, id: &ContentId, deadline: &Deadline) -> Result<ImageManifest, Failure> {
        let content = self.manifest_bytes(id, deadline)?;
        let Ok(index) = serde_json::from_slice::<ImageIndex>(&content) else { return json(&content) };
        let is_attestation = |entry: &Descriptor| {
            entry.platform().as_ref().is_some_and(|platform| *platform.os() == Os::Other("unknown".into()))
        };
        match index.manifests().iter().filter(|entry| !is_attestation(entry)).collect::<Vec<_>>()[..] {
            [only] => json(&self.manifest_bytes(&id_of(only)?, deadline)?),
            ref all => {
                Err(Failure::invalid(format!("it is an index of {} artifacts; name one by its digest", all.len())))
            }
        }
    }

    /// The cache serves a manifest only to the login that has fetched it from this repository.
    pub(super) fn manifest_bytes(&self, id: &ContentId, deadline: &Deadline) -> Result<Vec<u8>, Failure> {
        let key = self.record_key(id.hex());
        if let Some(content) = self.downloads.recorded(key).and_then(|_| self.downloads.get(id)) {
            return Ok(content);
        }
        let content = self.download("manifests", id, JSON_BYTES, deadline);
        let content = content.map_err(|failure| failure.naming(|| format!("it has no artifact {id}")))?;
        self.downloads.record(key, id);
        Ok(content)
    }

    /// A layer of one of this repository's manifests. One past `limit` is refused unread.
    pub fn blob(&self, layer: &Descriptor, limit: u64, deadline: &Deadline) -> Result<Vec<u8>, Failure> {
        if layer.size() > limit {
            let message = format!("its content is past the limit of {}", limits::mebibytes(limit));
            return Err(Failure::new(FailureKind::TooLarge, message));
        }
        let id = id_of(layer)?;
        let download = || {
            self.download("blobs", &id, layer.size(), deadline).map_err(|failure| match failure.kind {
                FailureKind::TooLarge => Failure::invalid(format!("the layer {id} is longer than its manifest says")),
                _ => failure.naming(|| format!("the registry lacks its layer {id}")),
            })
        };
        // Any registry can name a digest, so the cache serves a layer only to the repository that has given it.
        let key = Digest::of([&self.address, id.hex()]);
        let cached = self.downloads.recorded(key).and_then(|_| self.downloads.get(&id));
        cached.map_or_else(|| download().inspect(|_| self.downloads.record(key, &id)), Ok)
    }

    /// The manifests that may refer to `id`, by the referrers API or else its fallback tag.
    pub(super) fn referrers(&self, id: &ContentId, deadline: &Deadline) -> Result<Vec<Descriptor>, Failure> {
        let pages = match &self.backend {
            Backend::Layout(layout) => {
                return Ok(layout.manifests()?.into_iter().filter(|(tag, _)| tag.is_none()).map(|it| it.1).collect());
            }
            Backend::Remote(remote) => match remote.pages(&format!("referrers/{id}"), deadline) {
                Err(failure) if failure.kind == FailureKind::Outage => return Err(failure),
                // Registries without the API answer with all sorts of errors.
                pages => pages.unwrap_or_default(),
            },
        };
        let fallback = self.tagged(&format!("sha256-{}", id.hex()), deadline)?;
        let fallback = fallback.map(|index| self.manifest_bytes(&index, deadline)).transpose()?;
        let indexes = pages.iter().chain(&fallback).filter_map(|page| json::<ImageIndex>(page).ok());
        Ok(indexes.flat_map(|index| index.manifests().clone()).collect())
    }

    pub(super) fn tagged(&self, tag: &str, deadline: &Deadline) -> Result<Option<ContentId>, Failure> {
        match self.digest_of(tag, Instant::now(), deadline) {
            Err(failure) if failure.kind == FailureKind::Absent => Ok(None),
            found => found.map(Some),
        }
    }

    fn download(&self, kind: &str, id: &ContentId, limit: u64, deadline: &Deadline) -> Result<Vec<u8>, Failure> {
        let content = id.check(match &self.backend {
            Backend::Layout(layout) => layout.content(id, limit)?,
            Backend::Remote(remote) => {
                http::body(remote.request(Method::GET, &format!("{kind}/{id}"), deadline)?, limit)?
            }
        })?;
        self.downloads.put(id, &content);
        Ok(content)
    }
}

pub fn id_of(descriptor: &Descriptor) -> Result<ContentId, Failure> {
    ContentId::parse(descriptor.digest().as_ref())
        .ok_or_else(|| Failure::invalid("it has a digest that is not SHA-256"))
}

pub fn is_tag(text: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.len() <= 128 && text.starts_with(is_word) && text.chars().all(|c| is_word(c) || ".-".contains(c))
}
