//! HTTP requests, sent by ureq over a connection that a [`Route`] has made.

use super::failure::{Failure, FailureKind};
use super::proxy::Protocol;
use super::{Deadline, Reach, Route, is_loopback, tls, unbracketed};
use crate::model::limits;
use http::Method;
use rustls::ClientConfig;
use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport};
use url::Url;

pub const USER_AGENT: &str = concat!("espalier/", env!("CARGO_PKG_VERSION"));
const MAX_REDIRECTS: usize = 10;

pub type Response = http::Response<ureq::Body>;

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub struct Request<'a> {
    pub method: Method,
    pub url: &'a Url,
    pub headers: &'a [(&'a str, &'a str)],
    pub body: Option<&'a [u8]>,
}

impl Request<'_> {
    /// Does not follow redirects, and does not treat any HTTP status as an error.
    pub fn send(&self, route: &Route, tls: &Arc<ClientConfig>, deadline: &Deadline) -> io::Result<Response> {
        let (host, port) = match (self.url.scheme(), self.url.host_str(), self.url.port_or_known_default()) {
            ("http" | "https", Some(host), Some(port)) => (unbracketed(host), port),
            _ => return Err(io::Error::new(ErrorKind::InvalidInput, "its address is not an http or https URL")),
        };
        let is_https = self.url.scheme() == "https";
        let forwarder = route.proxy().filter(|proxy| proxy.forwards(is_https));
        let mut stream: Box<dyn Stream> = Box::new(route.first_hop(host, port, deadline)?);
        if let Some(proxy) = route.proxy() {
            if proxy.protocol == Protocol::Https {
                stream = secure(stream, &proxy.host, tls)?;
            }
            if forwarder.is_none() {
                proxy.tunnel(&mut stream, host, port)?;
            }
        }
        let connection = Connection {
            stream: Mutex::new(if is_https { secure(stream, host, tls)? } else { stream }),
            buffers: LazyBuffers::new(64 << 10, 16 << 10),
            site_to_name: forwarder.map(|_| self.url.origin().ascii_serialization()),
        };
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).max_redirects(0);
        let config = config.user_agent(USER_AGENT).build();
        let agent =
            ureq::Agent::with_parts(config, Connected(Mutex::new(Some(connection))), Connected(Mutex::default()));

        let proxy_login = forwarder.and_then(|proxy| proxy.authorization());
        let headers = self.headers.iter().copied().chain(proxy_login.as_deref().map(|it| ("proxy-authorization", it)));
        let request = http::Request::builder().method(&self.method).uri(&self.url[..url::Position::AfterQuery]);
        let request = headers.fold(request, |request, (name, value)| request.header(name, value));
        let malformed = |_| {
            io::Error::new(ErrorKind::InvalidInput, "its URL or a credential has a character that HTTP does not allow")
        };
        let response = match self.body {
            Some(body) => agent.run(request.body(body).map_err(malformed)?),
            None => agent.run(request.body(()).map_err(malformed)?),
        };
        response.map_err(ureq::Error::into_io)
    }
}

impl Request<'_> {
    /// For a service that the operator has named. The body may have `limit` bytes. Plain HTTP is never proxied, since
    /// a proxy could read its tokens.
    pub fn exchange(&self, timeout: Duration, limit: u64) -> io::Result<http::Response<Vec<u8>>> {
        let is_direct = self.url.scheme() == "http" || is_loopback(self.url);
        let route = if is_direct { Route::new(Reach::Anywhere, None) } else { Route::to(self.url, Reach::Anywhere)? };
        let tls = tls::config(tls::Trust::SystemAnd(Vec::new()), None)?;
        let response = self.send(&route, &tls, &Deadline::until(Instant::now() + timeout));
        let (head, body) = response.map_err(|error| tls::failure(&error).map_or(error, io::Error::other))?.into_parts();
        let body = at_most(body.into_reader(), limit).map_err(|failure| io::Error::other(failure.to_string()))?;
        Ok(http::Response::from_parts(head, body))
    }
}

/// Downloads through the environment's proxy.
pub struct Downloader {
    pub reach: Reach,
    pub tls: Arc<ClientConfig>,
    pub deadline: Deadline,
}

impl Downloader {
    pub fn get(&self, url: &Url, accept: &str, authorization: Option<&str>) -> io::Result<Response> {
        self.send(Request { method: Method::GET, url, headers: &[("accept", accept)], body: None }, authorization)
    }

    /// Follows redirects unless there is a body, checks each host, and never leaves HTTPS. `authorization` goes only to the first site.
    pub fn send(&self, first: Request<'_>, authorization: Option<&str>) -> io::Result<Response> {
        let mut url = first.url.clone();
        for _ in 0..MAX_REDIRECTS {
            let mut headers = first.headers.to_vec();
            let is_upgrade = [&url, first.url].map(|it| (it.scheme(), it.host_str(), it.port()))
                == [("https", first.url.host_str(), None), ("http", url.host_str(), None)];
            let is_first_site = url.origin() == first.url.origin() || is_upgrade;
            headers.extend(authorization.filter(|_| is_first_site).map(|it| ("authorization", it)));
            let route = Route::to(&url, self.reach.clone())?;
            let request = Request { method: first.method.clone(), url: &url, headers: &headers, body: first.body };
            let response = request.send(&route, &self.tls, &self.deadline);
            let mut response = response.map_err(|error| tls::failure(&error).map_or(error, io::Error::other))?;
            if !response.status().is_redirection() || response.status() == 304 || first.body.is_some() {
                response.extensions_mut().insert(url);
                return Ok(response);
            }
            let next = header(&response, "location").and_then(|next| url.join(next).ok());
            let mut next = next.ok_or_else(|| io::Error::other("it redirects to no address"))?;
            // GitHub Pages sends HTTPS on to a custom domain's plain HTTP, though that domain commonly has both.
            if url.scheme() == "https" && next.scheme() == "http" {
                _ = next.set_scheme("https");
            }
            url = next;
        }
        Err(io::Error::other("it redirects too often"))
    }
}

pub fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Where a downloader's response came from, after any redirects.
pub fn url_of(response: &Response) -> Option<&Url> {
    response.extensions().get()
}

/// Reads the body of a successful response, of at most `limit` bytes.
pub fn body(response: Response, limit: u64) -> Result<Vec<u8>, Failure> {
    if !response.status().is_success() {
        return Err(Failure::of_status(response.status()));
    }
    at_most(response.into_body().into_reader(), limit)
}

pub(super) fn at_most(reader: impl Read, limit: u64) -> Result<Vec<u8>, Failure> {
    let mut content = Vec::new();
    reader.take(limit + 1).read_to_end(&mut content)?;
    let too_large =
        || Failure::new(FailureKind::TooLarge, format!("it is past the limit of {}", limits::mebibytes(limit)));
    if content.len() as u64 > limit { Err(too_large()) } else { Ok(content) }
}

fn secure(stream: Box<dyn Stream>, host: &str, tls: &Arc<ClientConfig>) -> io::Result<Box<dyn Stream>> {
    let name = host.to_owned().try_into().map_err(io::Error::other)?;
    let session = rustls::ClientConnection::new(tls.clone(), name).map_err(io::Error::other)?;
    Ok(Box::new(rustls::StreamOwned::new(session, stream)))
}

/// Hands ureq a connection that is already made, and so has nothing to resolve.
#[derive(Debug)]
struct Connected(Mutex<Option<Connection>>);

impl Connector for Connected {
    type Out = Connection;

    fn connect(&self, _: &ConnectionDetails, _: Option<()>) -> Result<Option<Connection>, ureq::Error> {
        Ok(self.0.lock().unwrap_or_else(PoisonError::into_inner).take())
    }
}

impl Resolver for Connected {
    fn resolve(
        &self,
        _: &http::Uri,
        _: &ureq::config::Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        Ok(self.empty())
    }
}

struct Connection {
    stream: Mutex<Box<dyn Stream>>,
    buffers: LazyBuffers,
    /// What to put before the path in the request line, for a proxy that forwards.
    site_to_name: Option<String>,
}

impl Transport for Connection {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), ureq::Error> {
        let stream = self.stream.get_mut().unwrap_or_else(PoisonError::into_inner);
        let output = &self.buffers.output()[..amount];
        match self.site_to_name.take().zip(output.iter().position(|byte| *byte == b'/')) {
            Some((site, path)) => stream.write_all(&[&output[..path], site.as_bytes(), &output[path..]].concat())?,
            None => stream.write_all(output)?,
        }
        Ok(stream.flush()?)
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, ureq::Error> {
        let stream = self.stream.get_mut().unwrap_or_else(PoisonError::into_inner);
        let amount = match stream.read(self.buffers.input_append_buf()) {
            // Many servers close without a TLS close_notify. HTTP and Git's framing both detect a real truncation.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
            other => other?,
        };
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    fn is_open(&mut self) -> bool {
        false
    }

    fn is_tls(&self) -> bool {
        // ureq asks only to check that an https URL got a secure connection, which `send` has ensured.
        true
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connection")
    }
}
