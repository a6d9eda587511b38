//! Outgoing connections: which hosts may be reached, through which proxy, and which certificates are trusted.
//! Also registries and the cache of downloads, which both sources and charts need.

pub mod connector;
mod deadline;
mod downloads;
mod failure;
pub mod http;
pub mod name_service;
pub mod oci;
pub mod proxy;
mod reach;
mod route;
mod shared;
mod tcp;
pub mod tls;
mod upstream;

pub use deadline::Deadline;
pub use downloads::{ContentId, Downloads};
pub use failure::{Failure, FailureKind};
pub use proxy::Proxy;
pub use reach::{ANY_PUBLIC, Reach, Refused};
pub use route::Route;
pub use shared::{Memo, SharedMap, locked};
pub use tcp::time_left;
pub use upstream::{Ambient, FetchPolicy, Upstream, basic, read_file};

use url::{Host, Url};

/// The first of these variables that is set and not empty.
pub fn variable(names: &[&str]) -> Option<String> {
    names.iter().filter_map(|name| std::env::var(name).ok()).map(|it| it.trim().to_owned()).find(|it| !it.is_empty())
}

/// A URL's host without the brackets of an IPv6 address.
pub fn unbracketed(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host_str().map(Host::parse) {
        Some(Ok(Host::Ipv4(address))) => address.is_loopback(),
        Some(Ok(Host::Ipv6(address))) => address.is_loopback(),
        Some(Ok(Host::Domain(name))) => name == "localhost",
        _ => false,
    }
}

/// Parses an address to which credentials are sent: it must be HTTPS, unless it is on loopback.
pub fn confidential_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    match url.ok_or("give an address that starts with https://")? {
        url if !url.username().is_empty() || url.password().is_some() => Err("give it without a login"),
        url if url.scheme() == "https" || is_loopback(&url) => Ok(url),
        _ => Err("it must be https://, unless it is on loopback, since tokens are sent to it"),
    }
}
