//! The URL and credentials of one chart repository.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use url::{Host, Url};

/// A chart repository or registry, with its credentials.
pub struct Repository<'a> {
    pub(super) url: Url,
    pub(super) user: String,
    pub(super) password: String,
    /// A private CA, in PEM.
    pub(super) authority: Option<&'a [u8]>,
}

impl Repository<'_> {
    pub(super) fn login(&self) -> String {
        BASE64_STANDARD.encode(format!("{}:{}", self.user, self.password))
    }

    pub(super) fn has_login(&self) -> bool {
        !self.user.is_empty() || !self.password.is_empty()
    }

    pub(super) fn authorization(&self) -> Option<String> {
        self.has_login().then(|| format!("Basic {}", self.login()))
    }

    /// As with Docker, a registry on this machine needs no TLS.
    pub(super) fn may_be_plain(&self) -> bool {
        is_loopback(&self.url) && self.authority.is_none()
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match Host::parse(url.host_str().unwrap_or_default()) {
        Ok(Host::Ipv4(address)) => address.is_loopback(),
        Ok(Host::Ipv6(address)) => address.is_loopback(),
        other => other == Ok(Host::Domain("localhost".into())),
    }
}
