//! Carries Git's protocol, which libgit2 speaks, over connections of our own.
//!
//! libgit2's transports take their CAs, host key types and time limits from the process, so Syncs could not differ in
//! them, and nothing could end a wait on a silent remote.

mod client;
mod credential;
mod errors;
mod git_config;
mod github_app;
mod http;
mod known_hosts;
mod login;
mod proxy;
mod remote;
mod ssh;
mod tls;

pub use remote::Remote;
pub use ssh::host_keys;

use super::access::Access;
use super::address::{Endpoint, Scheme};
use super::errors::SHA_256;
use super::selector::Refs;
use crate::model::text::one_line;
use crate::network::Deadline;
use errors::refusal;
use git_config::git_setting;
use git2::transport::{Service, SmartSubtransport, Transport};
use git2::{AutotagOption, Direction, ErrorClass, ErrorCode, FetchOptions, RemoteCallbacks, Repository};
use remote::Stream;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::sync::Arc;

/// libgit2 gets this scheme in place of the real URL, so that it can neither store nor print a credential.
pub const SCHEME: &str = "espalier";
const LARGEST_LISTING: usize = 64 << 20;
const LARGEST_FETCH: usize = 2 << 30;

/// A connection whose refs have been listed.
pub struct Session<'a> {
    remote: git2::Remote<'a>,
    deadline: Deadline,
}

thread_local! {
    /// Passes the dialer to libgit2's transport factory, which takes no argument but runs on the connecting thread.
    static NEXT: RefCell<Option<Dialer>> = const { RefCell::new(None) };
}

struct Dialer {
    remote: Arc<Remote>,
    deadline: Deadline,
    /// Set for HTTP, where each step is a request of its own.
    http: Option<http::Conversation>,
}

pub fn create(remote: &git2::Remote<'_>) -> Result<Transport, git2::Error> {
    let dialer = NEXT.take().ok_or_else(|| git2::Error::from_str("no connection was prepared"))?;
    Transport::smart(remote, dialer.http.is_some(), dialer)
}

impl Remote {
    pub fn new(endpoint: Endpoint, access: Access) -> Self {
        Self { endpoint, access, logins: login::Logins::default() }
    }

    pub fn connect<'a>(
        self: &Arc<Self>,
        into: &'a Repository,
        deadline: &Deadline,
    ) -> Result<(Session<'a>, Refs), git2::Error> {
        login::check_names(self.access.settings()).map_err(network_error)?;
        if self.endpoint.plain_path().contains(char::is_control) {
            return Err(network_error(refusal("its path has a control character")));
        }
        let is_http = matches!(self.endpoint.scheme, Scheme::Http | Scheme::Https);
        let http = is_http.then(|| http::Conversation::new(self.clone(), deadline.clone()));
        let mut remote = into.remote_anonymous(&format!("{SCHEME}://remote"))?;
        NEXT.set(Some(Dialer { remote: self.clone(), deadline: deadline.clone(), http }));
        remote.connect(Direction::Fetch)?;
        let heads = remote.list()?;
        let default = heads.iter().filter(|head| head.name() == "HEAD").take(1);
        let default = default
            .filter_map(|head| Some((format!("{}{}", super::selector::HEAD_IS, head.symref_target()?), head.oid())));
        let refs = heads.iter().map(|head| (head.name().to_owned(), head.oid())).chain(default).collect();
        Ok((Session { remote, deadline: deadline.clone() }, refs))
    }
}

impl Session<'_> {
    /// Stores a pack and changes no ref.
    pub fn download(&mut self, wanted: &[String], depth: i32) -> Result<(), git2::Error> {
        let mut callbacks = RemoteCallbacks::new();
        let mut is_too_large = false;
        callbacks.transfer_progress(|progress| {
            is_too_large = progress.received_bytes() > LARGEST_FETCH;
            !is_too_large && !self.deadline.is_spent()
        });
        let mut options = FetchOptions::new();
        options.remote_callbacks(callbacks).depth(depth).download_tags(AutotagOption::None);
        let result = self.remote.download(wanted, Some(&mut options));
        drop(options);
        if is_too_large { Err(network_error(refusal("it is past the limit of 2 GiB for one fetch"))) } else { result }
    }
}

impl SmartSubtransport for Dialer {
    fn action(&self, _url: &str, service: Service) -> Result<Stream, git2::Error> {
        let stream = match (&self.http, service) {
            (Some(http), Service::UploadPack) => return Ok(Box::new(Plain(Box::new(http.upload())))),
            (Some(http), _) => http.list(),
            (None, _) if self.remote.endpoint.scheme == Scheme::Ssh => ssh::connect(&self.remote, &self.deadline),
            (None, _) => connect_to_daemon(&self.remote, &self.deadline),
        };
        let stream = stream.map_err(network_error)?;
        let flushes_left = if self.http.is_some() { 2 } else { 1 };
        Ok(Box::new(Plain(Box::new(Listing { stream, flushes_left, size: 0, line: VecDeque::new() }))))
    }

    fn close(&self) -> Result<(), git2::Error> {
        Ok(())
    }
}

fn connect_to_daemon(remote: &Remote, deadline: &Deadline) -> io::Result<Stream> {
    let endpoint = &remote.endpoint;
    let mut connection = proxy::route(endpoint, &remote.access)?.connect(&endpoint.host, endpoint.port, deadline)?;
    let request = format!("git-upload-pack {}\0host={}\0", endpoint.plain_path(), endpoint.authority());
    connection.write_all(format!("{:04x}{request}", request.len() + 4).as_bytes())?;
    Ok(Box::new(connection))
}

/// Checks the listing of refs line by line before libgit2 sees it, then passes everything through.
struct Listing {
    stream: Stream,
    flushes_left: u8,
    size: usize,
    line: VecDeque<u8>,
}

impl Listing {
    fn next_line(&mut self) -> io::Result<Vec<u8>> {
        let mut line = vec![0; 4];
        self.stream.read_exact(&mut line)?;
        let length = str::from_utf8(&line).ok().and_then(|digits| usize::from_str_radix(digits, 16).ok());
        let length = length.ok_or_else(|| refusal("the server does not speak Git's protocol; check the URL"))?;
        self.flushes_left -= u8::from(length == 0);
        self.size += length;
        if self.size > LARGEST_LISTING {
            return Err(refusal("its list of refs is past the limit of 64 MiB"));
        }
        line.resize(length.max(4), 0);
        self.stream.read_exact(&mut line[4..])?;
        // git2 panics on a ref whose name is not UTF-8. No valid name has a `?`, so such a ref is never fetched.
        let pieces = line.utf8_chunks().map(|chunk| chunk.valid().to_owned() + &"?".repeat(chunk.invalid().len()));
        let text: String = pieces.collect();
        if text.split_once('\0').is_some_and(|(_, capabilities)| capabilities.contains("object-format=sha256")) {
            return Err(refusal(SHA_256));
        }
        Ok(text.into_bytes())
    }
}

impl Read for Listing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.line.is_empty() && self.flushes_left > 0 {
            self.line = self.next_line()?.into();
        }
        if self.line.is_empty() { self.stream.read(buffer) } else { self.line.read(buffer) }
    }
}

impl Write for Listing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

/// A stream that reduces its errors to one plain line. They may quote a server, and git2 panics on a NUL.
struct Plain(Stream);

impl Read for Plain {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| refusal(plain(&error)))
    }
}

impl Write for Plain {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map_err(|error| refusal(plain(&error)))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn plain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "the server closed the connection too early".to_owned(),
        _ => one_line(&error.to_string(), 500),
    }
}

fn network_error(error: io::Error) -> git2::Error {
    git2::Error::new(ErrorCode::GenericError, ErrorClass::Net, plain(&error))
}
