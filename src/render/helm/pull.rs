//! Fetches a chart from an HTTP repository or a registry, through the cache.
//!
//! Helm never downloads: its connections cannot be restricted, not even by a proxy, which it skips for loopback.

mod index;
mod registry;
mod repository;

use crate::api::sync::RemoteChart;
use crate::model::{Code, Digest, SecretData, SyncError};
use crate::network::{Ambient, ContentId, Deadline, Failure, FailureKind, FetchPolicy, Upstream};
use crate::render::{Options, RenderContext, failure, remote};
use registry::Registry;
use std::time::{Duration, Instant};
use url::Url;

/// How long a repository may take to answer before a cached chart is used.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// A chart in a chart repository.
#[derive(Debug)]
pub struct Wanted {
    /// The chart's folder in the copy.
    pub place: String,
    pub repository: Url,
    pub name: String,
    /// A version or range. In a registry also a tag or a digest. A release records `VERSION@DIGEST`.
    pub version: String,
}

pub struct Pulled {
    pub archive: Vec<u8>,
    /// What to ask for in place of `Wanted::version`, to get this very chart again.
    pub pin: String,
}

pub fn address(repository: &str) -> Option<Url> {
    Url::parse(repository).ok().filter(|url| matches!(url.scheme(), "https" | "http" | "oci") && url.has_host())
}

impl Wanted {
    /// The chart that the Sync itself names.
    pub fn of(chart: &RemoteChart, place: &str) -> Result<Self, SyncError> {
        let repository = address(&chart.repo).ok_or_else(|| {
            SyncError::new(Code::Config, "helm.chart.repo must be an https://, http:// or oci:// address")
        })?;
        Ok(Self { place: place.into(), repository, name: chart.name.clone(), version: chart.version.clone() })
    }

    pub fn shown(&self) -> String {
        format!("{}/{}@{}", remote::shown(&self.repository).trim_end_matches('/'), self.name, self.version)
    }

    /// Whether the version names one release, rather than a range or a tag that is meant to move.
    pub fn is_exact(&self) -> bool {
        self.digest().is_some() || semver::Version::parse(self.version.trim_start_matches('v')).is_ok()
    }

    fn digest(&self) -> Option<ContentId> {
        ContentId::parse(self.version.rsplit('@').next()?)
    }
}

/// One chart's repository, with what the Sync has set for it.
struct Source<'a> {
    wanted: &'a Wanted,
    /// For a registry, the chart's own repository.
    upstream: Upstream,
    signers: Option<&'a SecretData>,
    secrets: &'a crate::model::Redactor,
}

impl<'a> Source<'a> {
    fn new(options: &'a Options, wanted: &'a Wanted, credentials: Option<&SecretData>) -> Result<Self, Failure> {
        let is_word = |part: &str| {
            part.starts_with(char::is_alphanumeric) && part.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
        };
        if !wanted.name.split('/').all(is_word) {
            return Err(Failure::invalid("that is not the name of a chart"));
        }
        let own = options.helm.as_ref().and_then(|helm| helm.chart.as_ref());
        let is_own =
            own.is_some_and(|own| own.name == wanted.name && address(&own.repo).as_ref() == Some(&wanted.repository));
        // Anyone who can commit chooses the addresses in files, so those get none of the agent's logins.
        let ambient = if is_own { options.ambient } else { Ambient::Nothing };
        let Options { reach, mirrors, downloads, .. } = options;
        let policy =
            FetchPolicy { reach: reach.clone(), mirrors: mirrors.clone(), downloads: downloads.clone(), ambient };
        let mut url = wanted.repository.clone();
        let name = if url.scheme() == "oci" { &wanted.name } else { "" };
        url.set_path(&format!("{}/{name}", url.path().trim_end_matches('/')));
        let upstream = Upstream::new(&url, credentials, &policy)?;
        Ok(Self {
            wanted,
            upstream,
            signers: options.chart_signers.as_ref().filter(|_| is_own),
            secrets: &options.secrets,
        })
    }

    /// Returns `None` for an HTTP repository.
    fn registry(&self) -> Result<Option<Registry<'a>>, Failure> {
        match self.signers {
            _ if self.wanted.repository.scheme() == "oci" => {
                Registry::open(self.upstream.clone(), self.signers).map(Some)
            }
            Some(_) => {
                Err(Failure::new(FailureKind::Untrusted, "only a chart in a registry can have a cosign signature"))
            }
            None => Ok(None),
        }
    }

    /// Asks the repository, unless it is down and an exact version is cached. A range gets no such answer: this
    /// machine's cache may be older than what another has rolled out.
    fn locate(
        &self,
        since: Instant,
        end: Instant,
        find: impl FnOnce(Instant, &Deadline) -> Result<ContentId, Failure>,
    ) -> Result<ContentId, Failure> {
        let downloads = &self.upstream.policy.downloads;
        let key = Digest::of([&self.upstream.identity().to_string(), &self.wanted.name, &self.wanted.version]);
        let cached = downloads.recorded(key).filter(|_| self.wanted.is_exact());
        let now = Instant::now();
        let end = if cached.is_some() { now + MAX_WAIT.min(end.saturating_duration_since(now) / 2) } else { end };
        match (find(since, &Deadline::until(end)), cached) {
            (Ok(id), _) => {
                downloads.record(key, &id);
                Ok(id)
            }
            (Err(outage), Some(id)) if outage.kind == FailureKind::Outage && downloads.get(&id).is_some() => {
                let chart = self.wanted.shown();
                let warning = format!("using the cached chart {chart}, since its repository is down: {outage}");
                tracing::warn!("{}", self.secrets.mask(&warning));
                Ok(id)
            }
            (Err(failure), _) => Err(failure),
        }
    }

    fn pin(&self, since: Instant, end: Instant) -> Result<String, Failure> {
        let Wanted { name, version, .. } = self.wanted;
        match self.registry()? {
            Some(registry) => Ok(self.in_registry(&registry, since, end)?.1),
            None if self.wanted.is_exact() => Ok(version.clone()),
            None => Ok(repository::choose(&self.upstream, name, version, since, &Deadline::until(end))?.version),
        }
    }

    /// The chart's digest, and its pin.
    fn in_registry(&self, registry: &Registry, since: Instant, end: Instant) -> Result<(ContentId, String), Failure> {
        let mut version = self.wanted.version.clone();
        if let Some(id) = self.wanted.digest() {
            return Ok((id, version));
        }
        let id = self.locate(since, end, |since, deadline| {
            let (found, id) = registry.find(&self.wanted.version, since, deadline)?;
            // An exact version is kept as it is written, since that is all that the cache knows in an outage.
            if !self.wanted.is_exact() {
                version = found;
            }
            Ok(id)
        })?;
        let pin = format!("{version}@{id}");
        Ok((id, pin))
    }

    fn pull(&self, since: Instant, end: Instant) -> Result<Pulled, Failure> {
        let deadline = Deadline::until(end);
        if let Some(registry) = self.registry()? {
            let (id, pin) = self.in_registry(&registry, since, end)?;
            return Ok(Pulled { archive: registry.archive(&id, &deadline)?, pin });
        }
        let downloads = &self.upstream.policy.downloads;
        let name = &self.wanted.name;
        let version = self.wanted.version.split('@').next().unwrap_or_default();
        let given = |id: &ContentId| Digest::of([&self.upstream.identity().to_string(), id.hex()]);
        let cached = |id: ContentId| {
            Some(Pulled { archive: downloads.get(&downloads.recorded(given(&id))?)?, pin: format!("{version}@{id}") })
        };
        if let Some(pulled) = self.wanted.digest().and_then(cached) {
            return Ok(pulled);
        }
        let mut pulled = None;
        let id = self.locate(since, end, |since, asking| {
            let release = repository::choose(&self.upstream, name, version, since, asking)?;
            let archive = repository::archive(&self.upstream, &release, &deadline)?;
            let id = ContentId::of(&archive);
            downloads.record(given(&id), &id);
            pulled = Some(Pulled { archive, pin: format!("{}@{id}", release.version) });
            Ok(id)
        })?;
        if self.wanted.digest().is_some_and(|wanted| wanted != id) {
            return Err(Failure::absent("that version has been published again since, with other content"));
        }
        pulled.or_else(|| cached(id)).ok_or_else(|| Failure::new(FailureKind::Outage, "the repository is down"))
    }
}

/// The version that `wanted` means now, with its digest if it is in a registry.
/// An answer is reused if it was asked for at or after `since`.
pub fn pin(options: &Options, wanted: &Wanted, since: Instant, end: Instant) -> Result<String, SyncError> {
    let source = Source::new(options, wanted, options.chart_credentials.as_ref());
    source.and_then(|source| source.pin(since, end)).map_err(|it| it.about(&format!("the chart {}", wanted.shown())))
}

/// Downloads the chart's archive.
pub fn pull(ctx: &RenderContext, wanted: &Wanted, credentials: Option<&SecretData>) -> Result<Pulled, SyncError> {
    let since = ctx.options.asked_since.unwrap_or_else(Instant::now);
    let pulled = Source::new(ctx.options, wanted, credentials).and_then(|source| source.pull(since, ctx.deadline));
    pulled.map_err(|it| match it.about(&format!("the chart {}", wanted.shown())) {
        SyncError { message, .. } if Instant::now() >= ctx.deadline => SyncError::new(Code::Timeout, message),
        SyncError { code: Code::Source, message, .. } => failure(message),
        other => other,
    })
}
