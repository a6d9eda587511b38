//! Where charts or artifacts are fetched from, and as whom.

use super::downloads::Downloads;
use super::failure::Failure;
use super::http::Downloader;
use super::tls::{self, Identity, Trust};
use super::{Deadline, Reach};
use crate::model::mirror::Mirrors;
use crate::model::{Digest, SecretData};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use percent_encoding::percent_decode_str;
use std::path::{Path, PathBuf};
use url::Url;

/// What is set for all of a Sync's downloads.
#[derive(Clone, Default)]
pub struct FetchPolicy {
    pub reach: Reach,
    pub mirrors: Mirrors,
    pub downloads: Downloads,
    pub ambient: Ambient,
}

/// How much of the registry logins of the process's own user may be used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ambient {
    #[default]
    Nothing,
    DockerConfig,
    CredentialHelpers,
}

/// A chart repository, a registry's repository, or the mirror of one.
#[derive(Clone)]
pub struct Upstream {
    /// Has no user or password. The scheme is `file` only for a mirror.
    pub url: Url,
    /// With any login of the URL as `username` and `password`.
    pub keys: SecretData,
    pub policy: FetchPolicy,
    pub is_mirror: bool,
}

impl Upstream {
    /// `credentials` are dropped if a mirror on another site stands in for `written`.
    pub fn new(written: &Url, credentials: Option<&SecretData>, policy: &FetchPolicy) -> Result<Self, Failure> {
        policy.reach.admit_name(written.host_str().unwrap_or_default()).map_err(std::io::Error::from)?;
        let mut url = written.clone();
        let mirror = policy.mirrors.of(written.as_str());
        if let Some(mirror) = &mirror {
            // The error does not quote the mirror, which may hold a password.
            let local =
                || Url::from_file_path(std::path::absolute(mirror).ok()?).ok().filter(|_| !mirror.contains("://"));
            url = Url::parse(mirror)
                .ok()
                .or_else(local)
                .ok_or_else(|| Failure::invalid("its mirror is no URL or path; percent-encode any password in it"))?;
        }
        let site = |url: &Url| (url.scheme().to_owned(), url.host_str().map(str::to_owned), url.port());
        let own = credentials.filter(|_| site(&url) == site(written)).into_iter().flat_map(SecretData::iter);
        let in_url = [("username", url.username()), ("password", url.password().unwrap_or_default())];
        let in_url = in_url.into_iter().filter(|(_, value)| !value.is_empty());
        let keys = in_url
            .map(|(name, value)| (name.to_owned(), percent_decode_str(value).collect()))
            .chain(own.map(|(name, value)| (name.to_owned(), value.to_vec())))
            .collect();
        _ = (url.set_username(""), url.set_password(None));
        Ok(Self { url, keys, policy: policy.clone(), is_mirror: mirror.is_some() })
    }

    /// An address that this upstream's answer has named. It gets no login, and may be on any public host. Only a host that
    /// the Sync could name itself leads to a mirror.
    pub fn linked(&self, url: &Url) -> Result<Self, Failure> {
        let mut policy = FetchPolicy { ambient: Ambient::Nothing, ..self.policy.clone() };
        if policy.mirrors.of(url.as_str()).is_none() {
            policy.reach = policy.reach.or_public();
        }
        Self::new(url, None, &policy)
    }

    /// Blobs and archives are commonly served by another public host.
    pub fn reach(&self) -> Reach {
        self.policy.reach.clone().or_public().trusting(self.url.host_str().filter(|_| self.is_mirror))
    }

    /// A cache key, equal only for the same address, credentials and access rules.
    pub fn digest(&self) -> Digest {
        let FetchPolicy { reach, downloads, ambient, .. } = &self.policy;
        Digest::of([self.identity().to_string(), format!("{:?}", (reach, downloads, ambient, self.is_mirror))])
    }

    /// The address and the credentials, for records in the cache.
    pub fn identity(&self) -> Digest {
        let has_own_login = self.policy.ambient > Ambient::Nothing;
        Digest::of([self.url.to_string(), self.keys.digest().to_string(), has_own_login.to_string()])
    }

    pub fn folder(&self) -> Option<PathBuf> {
        self.url.to_file_path().ok().filter(|_| self.url.scheme() == "file")
    }

    pub fn login(&self) -> Option<(String, String)> {
        let [user, password] = ["username", "password"].map(|name| self.keys.line(name));
        (user.is_some() || password.is_some()).then(|| (user.unwrap_or_default(), password.unwrap_or_default()))
    }

    pub fn authority(&self) -> Option<&[u8]> {
        self.keys.get("ca.crt").or(self.keys.get("caFile"))
    }

    pub fn downloader(&self, deadline: &Deadline) -> Result<Downloader, Failure> {
        let unusable = |error: std::io::Error| Failure::invalid(format!("the credentials cannot be used: {error}"));
        let authorities = self.authority().map(|pem| tls::certificates("ca.crt", pem)).transpose().map_err(unusable)?;
        let identity = self
            .keys
            .get("tls.crt")
            .map(|pem| Identity::new(tls::certificates("tls.crt", pem)?, self.keys.get("tls.key").unwrap_or_default()));
        let trust = Trust::SystemAnd(authorities.unwrap_or_default());
        let tls = tls::config(trust, identity.transpose().map_err(unusable)?)?;
        Ok(Downloader { reach: self.reach(), tls, deadline: deadline.clone() })
    }
}

/// The value of an `Authorization` header.
pub fn basic((user, password): &(String, String)) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// A file of a mirror on disk.
pub fn read_file(path: &Path, limit: u64) -> Result<Vec<u8>, Failure> {
    let absent = |error| Failure::absent(format!("cannot read {}: {error}", path.display()));
    super::http::at_most(std::fs::File::open(path).map_err(absent)?, limit)
}
