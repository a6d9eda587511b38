//! Connects hyper to one server, directly or through a proxy. The asynchronous counterpart of [`super::Route`].

use super::proxy::{Protocol, Proxy, authority};
use super::tcp::CONNECTING;
use super::{Deadline, Reach, tls};
use futures::FutureExt as _;
use futures::future::BoxFuture;
use http::{HeaderValue, Uri};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use tokio::io::{AsyncRead, AsyncWrite};
use tower::{Service, service_fn};

pub struct Server {
    /// The host, without an IPv6 address's brackets.
    pub host: String,
    pub port: u16,
    /// The name that the server's certificate must have. `None` for plain HTTP.
    pub tls_name: Option<String>,
    /// The TLS settings for the server, and for an `https://` proxy.
    pub tls: Arc<ClientConfig>,
    pub reach: Reach,
    /// The operator's proxy, which is not checked against `reach`.
    pub proxy: Option<Proxy>,
}

/// Always connects to the same server, whatever the URI, so it suits only a client that follows no redirect.
#[derive(Clone)]
pub struct Connector(pub Arc<Server>);

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub struct Stream {
    io: TokioIo<Box<dyn Io>>,
    is_forwarded: bool,
}

impl Server {
    /// The proxy, if it is to be handed each request rather than asked for a tunnel.
    pub fn forwarder(&self) -> Option<&Proxy> {
        self.proxy.as_ref().filter(|proxy| proxy.forwards(self.tls_name.is_some()))
    }

    async fn connect(&self) -> io::Result<Stream> {
        let mut io = match &self.proxy {
            Some(proxy) => self.connect_through(proxy).await?,
            None => connect_tcp(&self.host, self.port, &self.reach).await?,
        };
        if let Some(name) = &self.tls_name {
            io = self.secure(io, name).await?;
        }
        Ok(Stream { io: TokioIo::new(io), is_forwarded: self.forwarder().is_some() })
    }

    async fn connect_through(&self, proxy: &Proxy) -> io::Result<Box<dyn Io>> {
        if !self.reach.trusts(&self.host) {
            let reach = self.reach.clone();
            let host = self.host.clone();
            let deadline = Deadline::until(Instant::now() + CONNECTING);
            tokio::task::spawn_blocking(move || reach.admit_behind_proxy(&host, &deadline)).await??;
        }
        let connecting = async {
            let mut io = connect_tcp(&proxy.host, proxy.port, &Reach::Anywhere).await?;
            if proxy.protocol == Protocol::Https {
                io = self.secure(io, &proxy.host).await?;
            }
            if self.forwarder().is_some() { Ok(io) } else { tunnel(io, proxy, uri(&self.host, self.port)?).await }
        };
        let failed = |error| io::Error::other(format!("cannot use the proxy {}: {error}", proxy.authority()));
        connecting.await.map_err(failed)
    }

    async fn secure(&self, io: Box<dyn Io>, name: &str) -> io::Result<Box<dyn Io>> {
        let name = name.to_owned().try_into().map_err(io::Error::other)?;
        match tokio_rustls::TlsConnector::from(self.tls.clone()).connect(name, io).await {
            Ok(secured) => Ok(Box::new(secured)),
            Err(error) => Err(tls::failure(&error).map_or(error, io::Error::other)),
        }
    }
}

/// Resolves the name once, so that the addresses which were checked are the ones connected to.
async fn connect_tcp(host: &str, port: u16, reach: &Reach) -> io::Result<Box<dyn Io>> {
    // hyper does not ask the resolver about a literal address.
    reach.admit_name(host)?;
    let reach = reach.clone();
    let mut tcp = HttpConnector::new_with_resolver(service_fn(move |name| resolve(name, reach.clone()).boxed()));
    // Without TCP_NODELAY, a handshake takes 40 ms longer.
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECTING));
    tcp.set_keepalive(Some(Duration::from_secs(15)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
    tcp.set_keepalive_retries(Some(3));
    let connecting = tcp.call(uri(host, port)?);
    Ok(Box::new(connecting.await.map_err(|error| io::Error::other(root_cause(&error)))?.into_inner()))
}

async fn resolve(name: Name, reach: Reach) -> io::Result<std::vec::IntoIter<SocketAddr>> {
    let addresses: Vec<_> = tokio::net::lookup_host((name.to_string(), 0)).await?.collect();
    reach.admit_addresses(name.as_str(), addresses.iter().map(SocketAddr::ip))?;
    Ok(addresses.into_iter())
}

fn tunnel(io: Box<dyn Io>, proxy: &Proxy, target: Uri) -> BoxFuture<'static, io::Result<Box<dyn Io>>> {
    let mut unused = Some(TokioIo::new(io));
    let connected =
        service_fn(move |_: Uri| std::future::ready(unused.take().ok_or(io::Error::from(io::ErrorKind::NotConnected))));
    if proxy.protocol == Protocol::Socks {
        let mut socks = SocksV5::new(Uri::default(), connected);
        if let Some((user, password)) = proxy.login.clone() {
            socks = socks.with_auth(user, password);
        }
        return socks.call(target).map(|opened| opened.map(TokioIo::into_inner).map_err(io::Error::other)).boxed();
    }
    let mut http = Tunnel::new(Uri::default(), connected);
    if let Some(login) = proxy.authorization().and_then(|login| HeaderValue::try_from(login).ok()) {
        http = http.with_auth(login);
    }
    http.call(target).map(|opened| opened.map(TokioIo::into_inner).map_err(io::Error::other)).boxed()
}

fn uri(host: &str, port: u16) -> io::Result<Uri> {
    format!("http://{}", authority(host, port)).parse().map_err(io::Error::other)
}

/// The innermost error's message, since hyper's and kube's outer errors say only which step failed.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(deeper) = error.source() {
        error = deeper;
    }
    error.to_string()
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Stream>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let server = self.0.clone();
        async move { server.connect().await }.boxed()
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_forwarded)
    }
}

impl Read for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    /// Without vectored writes, hyper would copy each body into a buffer that the connection then keeps.
    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
