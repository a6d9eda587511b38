//! Where a request comes from. Pure.

use crate::model::{Code, SyncError};
use crate::network::is_loopback;
use http::HeaderMap;
use std::net::SocketAddr;
use url::{Position, Url};

/// A proxy on the same host, or a mesh's sidecar, makes every peer look like loopback.
const PROXIED: [&str; 5] = ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"];

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// The `Host` is checked too, since any site can have its own name resolve to loopback.
pub fn is_local(headers: &HeaderMap, peer: Option<&SocketAddr>) -> bool {
    let host = header(headers, "host").and_then(|host| Url::parse(&format!("http://{host}")).ok());
    peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback())
        && host.is_some_and(|host| is_loopback(&host))
        && !PROXIED.iter().any(|name| headers.contains_key(*name))
}

/// For a request that changes something. Programs send neither header, and have no cookie that another site could use.
pub fn refuse_cross_site(headers: &HeaderMap, console: Option<&Url>) -> Result<(), SyncError> {
    let is_own = |origin: Url| {
        header(headers, "host") == Some(&origin[Position::BeforeHost..Position::AfterPort])
            || console.is_some_and(|console| console.origin() == origin.origin())
    };
    let is_allowed = match (header(headers, "sec-fetch-site"), header(headers, "origin")) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => Url::parse(origin).is_ok_and(is_own),
        (None, None) => true,
    };
    is_allowed
        .then_some(())
        .ok_or_else(|| SyncError::new(Code::Forbidden, "the request came from another site, so nothing was done"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(lines: &[(&'static str, &'static str)]) -> HeaderMap {
        lines.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn only_a_loopback_peer_that_asks_for_a_loopback_name_without_a_proxy_is_local() {
        let is = |peer: &str, lines: &[_]| is_local(&headers(lines), Some(&peer.parse().unwrap()));
        for (peer, host) in
            [("127.0.0.1:1", "localhost:8080"), ("[::1]:1", "[::1]"), ("[::ffff:127.0.0.1]:1", "127.0.0.2")]
        {
            assert!(is(peer, &[("host", host)]), "{peer} {host}");
        }
        for host in ["rebound.example", "localhost.example", "127.0.0.1.example", "", "localhost@other.example"] {
            assert!(!is("127.0.0.1:1", &[("host", host)]), "{host}");
        }
        assert!(!is("10.0.0.7:1", &[("host", "localhost"), ("x-forwarded-for", "127.0.0.1")]));
        assert!(!is("10.0.0.7:1", &[("host", "localhost")]) && !is("127.0.0.1:1", &[]));
        assert!(!is("127.0.0.6:1", &[("host", "localhost"), ("x-forwarded-proto", "http")]));
    }

    #[test]
    fn a_request_from_another_site_or_port_is_refused() {
        let console = "https://console.example/x/".parse().unwrap();
        let passes = |line| refuse_cross_site(&headers(&[("host", "127.0.0.1:8080"), line]), Some(&console)).is_ok();
        let own = [
            ("sec-fetch-site", "same-origin"),
            ("origin", "http://127.0.0.1:8080"),
            ("origin", "https://console.example"),
        ];
        assert!(own.into_iter().all(passes) && passes(("accept", "*/*")));
        let foreign =
            [("sec-fetch-site", "same-site"), ("sec-fetch-site", "cross-site"), ("origin", "http://127.0.0.1:9")];
        assert!(!foreign.into_iter().chain([("origin", "null")]).any(passes));
    }
}
