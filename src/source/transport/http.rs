//! Git's smart HTTP: a GET that lists the refs, then a POST for each step of a fetch.

use super::client::Call;
use super::credential::Login;
use super::{Remote, Stream, refusal};
use crate::model::text::one_line;
use crate::network::Deadline;
use crate::network::http::{Response, header};
use crate::source::address::{Address, Endpoint, Scheme};
use crate::source::locked;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

const LISTING: &str = "/info/refs?service=git-upload-pack";
const MAX_REDIRECTS: usize = 5;

#[derive(Clone)]
pub struct Conversation {
    remote: Arc<Remote>,
    deadline: Deadline,
    /// The endpoint that served the listing after redirects, and the login that it accepted.
    settled: Arc<Mutex<(Endpoint, Option<Login>)>>,
}

/// A stream that buffers a request's body, sends it on the first read, and then yields the response's body.
pub struct Exchange {
    conversation: Conversation,
    request: Vec<u8>,
    response: Option<ureq::BodyReader<'static>>,
}

impl Conversation {
    pub fn new(remote: Arc<Remote>, deadline: Deadline) -> Self {
        let settled = Arc::new(Mutex::new((remote.endpoint.clone(), None)));
        Self { remote, deadline, settled }
    }

    pub fn list(&self) -> io::Result<Stream> {
        let mut base = self.remote.endpoint.clone();
        for _ in 0..=MAX_REDIRECTS {
            let (response, login) = self.ask_for_listing(&base)?;
            if let Some(location) = header(&response, "location").filter(|_| response.status().is_redirection()) {
                base = redirected(&base, location)?;
                continue;
            }
            let response = successful(response, login.as_ref()).inspect_err(|_| self.remote.logins.forget(&base))?;
            if !header(&response, "content-type").is_some_and(|kind| kind.starts_with("application/x-git-upload-pack"))
            {
                return Err(refusal(
                    "the server does not speak Git's smart HTTP there; use the repository's clone URL",
                ));
            }
            *locked(&self.settled) = (base, login);
            return Ok(Box::new(Exchange { response: Some(response.into_body().into_reader()), ..self.upload() }));
        }
        Err(refusal(format!("the server redirects more than {MAX_REDIRECTS} times")))
    }

    /// Requests the listing, and after a 401 tries each further login once.
    fn ask_for_listing(&self, base: &Endpoint) -> io::Result<(Response, Option<Login>)> {
        let Remote { access, logins, .. } = self.remote.as_ref();
        let ask = |login: Option<&Login>| {
            let authorization = login.map(|login| login.header.as_str());
            let headers = &[("pragma", "no-cache")];
            Call { base, rest: LISTING, headers, authorization, body: None }.send(access, &self.deadline)
        };
        let first = logins.first(base, access, &self.deadline)?;
        let mut last = (ask(first.as_ref())?, first.clone());
        if last.0.status() != 401 {
            return Ok(last);
        }
        let is_new = |login: &Login| first.as_ref().is_none_or(|first| first.header != login.header);
        for login in logins.further(base, access, &self.deadline)?.into_iter().filter(is_new) {
            last = (ask(Some(&login))?, Some(login.clone()));
            if last.0.status() != 401 {
                logins.remember(base, login);
                break;
            }
        }
        Ok(last)
    }

    pub fn upload(&self) -> Exchange {
        Exchange { conversation: self.clone(), request: Vec::new(), response: None }
    }

    fn post(&self, body: &[u8]) -> io::Result<Response> {
        let (base, login) = locked(&self.settled).clone();
        let headers = &[
            ("content-type", "application/x-git-upload-pack-request"),
            ("accept", "application/x-git-upload-pack-result"),
        ];
        let authorization = login.as_ref().map(|login| login.header.as_str());
        let call = Call { base: &base, rest: "/git-upload-pack", headers, authorization, body: Some(body) };
        successful(call.send(&self.remote.access, &self.deadline)?, login.as_ref())
    }
}

fn redirected(from: &Endpoint, location: &str) -> io::Result<Endpoint> {
    let astray = || refusal("the server redirects to something that is not a repository, such as a login page");
    let mut url =
        url::Url::parse(&format!("{from}/info/refs")).and_then(|url| url.join(location)).map_err(|_| astray())?;
    url.set_query(None);
    let Some(Ok(Address::Remote(to))) = url.as_str().strip_suffix("/info/refs").map(Address::parse) else {
        return Err(astray());
    };
    match (from.scheme, to.scheme) {
        _ if to.site() == from.site() => Ok(Endpoint { path: to.path, ..from.clone() }),
        (_, Scheme::Https) | (Scheme::Http, Scheme::Http) => Ok(to),
        _ => Err(refusal(format!("the server redirects to {}, which is less secure", to.site()))),
    }
}

fn successful(response: Response, login: Option<&Login>) -> io::Result<Response> {
    let status = response.status();
    let meaning = match (status.as_u16(), login) {
        (200, _) => return Ok(response),
        (401 | 403, Some(login)) => format!("authentication failed with {}", login.source),
        (401 | 403, None) => "authentication is required; give the source credentials".to_owned(),
        (404, _) => "the repository was not found, or is hidden from these credentials".to_owned(),
        (407, _) => "the proxy wants a valid login".to_owned(),
        _ => "the server failed the request".to_owned(),
    };
    // Forges explain a refusal in plain text. Anything else is a page for browsers.
    let mut said = Vec::new();
    if header(&response, "content-type").is_some_and(|kind| kind.starts_with("text/plain")) {
        let _ = response.into_body().into_reader().take(64 << 10).read_to_end(&mut said);
    }
    let said = String::from_utf8_lossy(&said);
    let said = one_line(&login.map_or_else(|| said.to_string(), |login| login.redact(&said)), 300);
    Err(refusal(format!("{meaning} (HTTP {status}{}{said})", if said.is_empty() { "" } else { ": " })))
}

impl Read for Exchange {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let response = match &mut self.response {
            Some(response) => response,
            unsent => unsent.insert(self.conversation.post(&self.request)?.into_body().into_reader()),
        };
        response.read(buffer)
    }
}

impl Write for Exchange {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.request.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
