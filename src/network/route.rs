//! Connects to a host that may be reached, directly or through a proxy's tunnel.

use super::proxy::{Convention, Protocol, Proxy, authority};
use super::tcp::{TcpConnection, resolve};
use super::{Deadline, Reach};
use crate::model::text::one_line;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use url::Url;

/// A short DNS timeout, because behind a proxy the local resolver may never answer for outside names.
const RESOLVING_BEHIND_A_PROXY: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Route {
    reach: Reach,
    /// The proxy, and the `Reach` that its own address is checked against.
    proxy: Option<(Proxy, Reach)>,
}

impl Route {
    /// A route that is direct, or goes through the operator's proxy, which may be at any address.
    pub fn new(reach: Reach, proxy: Option<Proxy>) -> Self {
        Self { reach, proxy: proxy.map(|proxy| (proxy, Reach::Anywhere)) }
    }

    /// A route through a proxy that a Sync names, which is checked like the Sync's other hosts.
    pub fn through_own(reach: Reach, proxy: Proxy) -> Self {
        Self { proxy: Some((proxy, reach.clone())), reach }
    }

    /// A route through the proxy that the environment names for `url`, if any.
    pub fn to(url: &Url, reach: Reach) -> io::Result<Self> {
        let host = url.host_str().unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or_default();
        Ok(Self::new(reach, Convention::Git.proxy_for(url.scheme() == "https", host, port)?))
    }

    pub fn proxy(&self) -> Option<&Proxy> {
        self.proxy.as_ref().map(|(proxy, _)| proxy)
    }

    /// Opens a TCP connection to the host, tunnelled through the proxy if there is one.
    pub fn connect(&self, host: &str, port: u16, deadline: &Deadline) -> io::Result<TcpConnection> {
        if self.proxy().is_some_and(|proxy| proxy.protocol == Protocol::Https) {
            return Err(io::Error::other("an https:// proxy carries only HTTP; use an http:// or socks5:// proxy"));
        }
        let mut connection = self.first_hop(host, port, deadline)?;
        self.proxy().iter().try_for_each(|proxy| proxy.tunnel(&mut connection, host, port))?;
        Ok(connection)
    }

    /// A connection to the proxy if there is one, or else to the host.
    pub(super) fn first_hop(&self, host: &str, port: u16, deadline: &Deadline) -> io::Result<TcpConnection> {
        let Some((proxy, proxy_reach)) = &self.proxy else {
            return TcpConnection::connect(host, port, &self.reach, deadline);
        };
        self.reach.admit_behind_proxy(host, deadline)?;
        TcpConnection::connect(&proxy.host, proxy.port, proxy_reach, deadline)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot use the proxy: {error}")))
    }
}

impl Reach {
    /// Checks a host that a proxy will resolve. A name that does not resolve locally is left to the proxy's rules.
    pub fn admit_behind_proxy(&self, host: &str, deadline: &Deadline) -> io::Result<()> {
        self.admit_name(host)?;
        if !self.trusts(host) {
            let brief = Deadline::until(Instant::now() + deadline.remaining()?.min(RESOLVING_BEHIND_A_PROXY));
            self.admit_proxied(host, resolve(host, 0, &brief).unwrap_or_default().iter().map(SocketAddr::ip))?;
        }
        Ok(())
    }
}

impl Proxy {
    pub(super) fn tunnel(&self, stream: &mut (impl Read + Write), host: &str, port: u16) -> io::Result<()> {
        let opened = match self.protocol {
            Protocol::Socks => self.ask_socks(stream, host, port),
            Protocol::Http | Protocol::Https => self.ask_http(stream, &authority(host, port)),
        };
        opened.map_err(|error| io::Error::other(format!("the proxy {} gave no tunnel: {error}", self.authority())))
    }

    fn ask_http(&self, stream: &mut (impl Read + Write), target: &str) -> io::Result<()> {
        let login = self.authorization().map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
        stream.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n").as_bytes())?;
        stream.flush()?;
        // Byte by byte, since what follows the head belongs to the tunnel.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") && head.len() < 16 << 10 {
            head.extend(take::<1>(stream)?);
        }
        let head = String::from_utf8_lossy(&head);
        let (_, status) = head.lines().next().unwrap_or_default().split_once(' ').unwrap_or_default();
        if status.starts_with('2') { Ok(()) } else { Err(io::Error::other(one_line(status, 100))) }
    }

    /// Opens a SOCKS 5 tunnel (RFC 1928 and 1929). The proxy resolves the name.
    fn ask_socks(&self, stream: &mut (impl Read + Write), host: &str, port: u16) -> io::Result<()> {
        let counted = |text: &str| match u8::try_from(text.len()) {
            Ok(length) => Ok([&[length], text.as_bytes()].concat()),
            Err(_) => Err(io::Error::other("a name or password is too long for SOCKS")),
        };
        stream.write_all(&[5, 2, 0, 2])?;
        match (take::<2>(stream)?, &self.login) {
            ([5, 0], _) => {}
            ([5, 2], Some((user, password))) => {
                stream.write_all(&[vec![1], counted(user)?, counted(password)?].concat())?;
                if !matches!(take::<2>(stream)?, [_, 0]) {
                    return Err(io::Error::other("it rejected the password"));
                }
            }
            _ => return Err(io::Error::other("it wants a login, or does not speak SOCKS 5")),
        }
        stream.write_all(&[&[5, 1, 0, 3], counted(host)?.as_slice(), &port.to_be_bytes()].concat())?;
        let address_length = match take::<4>(stream)? {
            [5, 0, _, 1] => 4,
            [5, 0, _, 4] => 16,
            [5, 0, _, 3] => u8::from_be_bytes(take(stream)?).into(),
            [_, code, ..] => return Err(io::Error::other(format!("SOCKS error {code}"))),
        };
        stream.read_exact(&mut vec![0; address_length + 2])
    }
}

fn take<const N: usize>(stream: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}
