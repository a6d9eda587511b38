//! One HTTP request to a forge, with a Sync's proxy and certificates.

use super::{proxy, refusal, tls};
use crate::network::Deadline;
use crate::network::http::{Request, Response};
use crate::source::access::Access;
use crate::source::address::Endpoint;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use std::io;

/// Forges tell Git from a browser by the `git/` prefix.
const USER_AGENT: &str = concat!("git/2.0 (espalier ", env!("CARGO_PKG_VERSION"), ")");
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'#').add(b'?');

pub struct Call<'a> {
    pub base: &'a Endpoint,
    /// What follows the base's path, query included.
    pub rest: &'a str,
    pub headers: &'a [(&'a str, &'a str)],
    pub authorization: Option<&'a str>,
    /// The request is a POST if there is a body, and otherwise a GET.
    pub body: Option<&'a [u8]>,
}

impl Call<'_> {
    /// Does not follow redirects, and does not treat any HTTP status as an error.
    pub fn send(&self, access: &Access, deadline: &Deadline) -> io::Result<Response> {
        let path = utf8_percent_encode(self.base.path.trim_end_matches('/'), ESCAPED);
        let url = format!("{}{path}{}", self.base.site(), self.rest);
        let url = url.parse().map_err(|_| refusal("the URL is not valid"))?;
        let mut headers = [self.headers, &[("user-agent", USER_AGENT)]].concat();
        headers.extend(self.authorization.map(|value| ("authorization", value)));
        let method = if self.body.is_some() { http::Method::POST } else { http::Method::GET };
        let request = Request { method, url: &url, headers: &headers, body: self.body };
        request
            .send(&proxy::route(self.base, access)?, &tls::config(self.base, access)?, deadline)
            .map_err(tls::explain)
    }
}
