//! A proxy's URL, and which proxy the environment names for a host.

use super::{unbracketed, variable};
use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use std::io;
use std::net::IpAddr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http,
    Https,
    Socks,
}

/// A parsed proxy URL. Has no `Debug`, since it may hold a password.
#[derive(Clone)]
pub struct Proxy {
    pub protocol: Protocol,
    /// The host, without an IPv6 address's brackets.
    pub host: String,
    pub port: u16,
    /// The user and the password.
    pub login: Option<(String, String)>,
}

/// Which tool's rules to follow for the proxy environment variables.
#[derive(Clone, Copy, PartialEq)]
pub enum Convention {
    /// curl's rules, which Git uses.
    Git,
    /// Go's rules: upper case wins, there is no `ALL_PROXY`, and loopback is never proxied.
    Kubectl,
}

impl Proxy {
    /// A URL with no scheme is an HTTP proxy. Errors never quote the URL, which may hold a password.
    pub fn parse(url: &str) -> io::Result<Self> {
        let malformed = || io::Error::other("the proxy's URL must be http://, https:// or socks5://, then host:port");
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
        let (protocol, usual_port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (Protocol::Http, 80),
            "https" => (Protocol::Https, 443),
            "socks5" | "socks5h" => (Protocol::Socks, 1080),
            _ => return Err(malformed()),
        };
        let (login, rest) = rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        let (host, port) = split_port(rest.split('/').next().unwrap_or_default());
        let host = unbracketed(&url::Host::parse(host).map_err(|_| malformed())?.to_string()).to_owned();
        let port = port.map_or(Ok(usual_port), str::parse).map_err(|_| malformed())?;
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = login.map(|login| login.split_once(':').unwrap_or((login, "")));
        Ok(Self { protocol, host, port, login: login.map(|(user, password)| (decode(user), decode(password))) })
    }

    pub fn authority(&self) -> String {
        authority(&self.host, self.port)
    }

    /// The value of `Proxy-Authorization`.
    pub fn authorization(&self) -> Option<String> {
        let (user, password) = self.login.as_ref()?;
        Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
    }

    /// Proxies commonly allow tunnels to port 443 alone, so plain HTTP is handed to them to forward.
    pub fn forwards(&self, is_https: bool) -> bool {
        !is_https && self.protocol != Protocol::Socks
    }
}

impl Convention {
    /// The proxy that the variables name for a server.
    pub fn proxy_for(self, is_https: bool, host: &str, port: u16) -> io::Result<Option<Proxy>> {
        let url = variable(self.proxy_variables(is_https)).filter(|_| !self.bypasses(host, port));
        url.map(|url| Proxy::parse(&url)).transpose()
    }

    /// Whether `NO_PROXY` exempts a server.
    pub fn bypasses(self, host: &str, port: u16) -> bool {
        let names = if self == Self::Git { ["no_proxy", "NO_PROXY"] } else { ["NO_PROXY", "no_proxy"] };
        self.is_exempt(&variable(&names).unwrap_or_default(), host, port)
    }

    fn proxy_variables(self, is_https: bool) -> &'static [&'static str] {
        match (self, is_https) {
            (Self::Git, true) => &["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"],
            (Self::Git, false) => &["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"],
            (Self::Kubectl, true) => &["HTTPS_PROXY", "https_proxy"],
            (Self::Kubectl, false) => &["HTTP_PROXY", "http_proxy"],
        }
    }

    /// An entry that is empty or malformed matches nothing.
    fn is_exempt(self, list: &str, host: &str, port: u16) -> bool {
        let list = list.to_ascii_lowercase();
        let host = unbracketed(host).to_ascii_lowercase();
        let address = host.parse().ok().map(|address: IpAddr| address.to_canonical());
        if self == Self::Kubectl && (host == "localhost" || address.is_some_and(|address| address.is_loopback())) {
            return true;
        }
        let is_separator = |c: char| c == ',' || (self == Self::Git && c == ' ');
        list.split(is_separator).map(str::trim).any(|entry| {
            let (pattern, wanted_port) = split_port(entry);
            let matches = match address {
                Some(address) => covers_address(unbracketed(pattern), address),
                None => self.covers_name(pattern, &host),
            };
            entry == "*"
                || (matches && wanted_port.is_none_or(|wanted| wanted.is_empty() || wanted.parse() == Ok(port)))
        })
    }

    /// For Go, `.example` and `*.example` cover only the names below `example`.
    fn covers_name(self, pattern: &str, host: &str) -> bool {
        let below = pattern.strip_prefix("*.").or_else(|| pattern.strip_prefix('.'));
        let domain = below.unwrap_or(pattern);
        let covers_itself = below.is_none() || self == Self::Git;
        let start = host.strip_suffix(domain).filter(|_| !domain.is_empty());
        start.is_some_and(|start| start.ends_with('.') || (start.is_empty() && covers_itself))
    }
}

fn covers_address(pattern: &str, address: IpAddr) -> bool {
    pattern.parse().is_ok_and(|single: IpAddr| single.to_canonical() == address)
        || pattern.parse().is_ok_and(|network: IpNet| network.contains(&address))
}

/// Splits `host:port`. A bare IPv6 address has no port, despite its colons.
fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (text, None),
    }
}

pub fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

#[cfg(test)]
mod tests {
    use super::Convention::{Git, Kubectl};
    use super::*;

    #[test]
    fn no_proxy_covers_names_below_an_entry_and_addresses_inside_a_network() {
        let list =
            ",Corp.example, .svc,,*.lan,10.1.2.3/8,192.0.2.1,fd00::1,[fd00::2]:443,fd01::/16,git.example:8443,:80,/,";
        let exempt =
            "corp.example A.Corp.example a.svc b.lan 10.9.8.7 ::ffff:10.0.0.1 192.0.2.1 fd00::1 [fd00::2] fd01::9";
        for convention in [Git, Kubectl] {
            for host in exempt.split(' ') {
                assert!(convention.is_exempt(list, host, 443), "{host}");
            }
            for host in ["acorp.example", "11.0.0.1", "192.0.2.11", "git.example", "fd00::3", "other."] {
                assert!(!convention.is_exempt(list, host, 443), "{host}");
            }
            assert!(convention.is_exempt(list, "git.example", 8443) && !convention.is_exempt(list, "fd00::2", 80));
            assert!(convention.is_exempt("a, *", "git.example", 443) && !convention.is_exempt(".0.1", "11.0.0.1", 443));
        }
    }

    #[test]
    fn kubectl_never_proxies_loopback_and_reads_a_leading_dot_as_below() {
        for (list, host) in [("", "localhost"), ("", "127.8.0.1"), ("", "[::1]")] {
            assert!(Kubectl.is_exempt(list, host, 443) && !Git.is_exempt(list, host, 443), "{host}");
        }
        for list in [".corp.example", "*.corp.example", "a corp.example"] {
            assert!(
                !Kubectl.is_exempt(list, "corp.example", 443) && Git.is_exempt(list, "corp.example", 443),
                "{list}"
            );
        }
    }

    #[test]
    fn a_proxy_may_lack_its_scheme_or_port() {
        for (url, protocol, at) in [
            ("proxy.example:3128", Protocol::Http, "proxy.example:3128"),
            ("HTTP://proxy.example/", Protocol::Http, "proxy.example:80"),
            ("https://[::1]", Protocol::Https, "[::1]:443"),
            ("socks5h://me:a@b/c@proxy.example", Protocol::Socks, "proxy.example:1080"),
        ] {
            let proxy = Proxy::parse(url).unwrap();
            assert_eq!((proxy.protocol, proxy.authority().as_str()), (protocol, at));
        }
        assert_eq!(Proxy::parse("me:p%40ss@a:1").unwrap().login, Some(("me".into(), "p@ss".into())));
        assert!(["ftp://a", "http://", "a:port"].iter().all(|url| Proxy::parse(url).is_err()));
    }
}
