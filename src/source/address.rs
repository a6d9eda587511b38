//! Parses a repository's URL or path, and separates any credentials from it.

use super::errors::invalid;
use crate::model::{Digest, SyncError};
use percent_encoding::percent_decode_str;
use std::fmt;
use std::path::{Component, Path, PathBuf};

#[derive(Clone)]
pub enum Address {
    Local(PathBuf),
    Remote(Endpoint),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
    Ssh,
    Git,
}

/// `Display` shows neither user nor password, since a token may stand in for either; there is no `Debug`.
#[derive(Clone)]
pub struct Endpoint {
    pub scheme: Scheme,
    /// In lower case, and without an IPv6 address's brackets.
    pub host: String,
    pub port: u16,
    /// As written. Only the scp-like form can lack the leading `/`.
    pub path: String,
    pub user: Option<String>,
    pub password: Option<String>,
}

/// The repository's website and its path there. Returns `None` for a local or invalid address.
pub fn web_address(url: &str) -> Option<(String, String)> {
    let Ok(Address::Remote(endpoint)) = Address::parse(url) else { return None };
    let site = match endpoint.scheme {
        Scheme::Http | Scheme::Https => endpoint.site(),
        // `key` maps an SSH host such as ssh.github.com to the website's host.
        Scheme::Ssh | Scheme::Git => {
            let host = endpoint.key().split('/').next()?.to_owned();
            Endpoint { scheme: Scheme::Https, host, port: 443, ..endpoint.clone() }.site()
        }
    };
    Some((site, without_suffix(&endpoint.plain_path()).trim_start_matches('/').to_owned()))
}

/// The root of the REST API of the GitHub at `site`. Only GitHub Enterprise Server has it under a path.
pub fn github_api(site: &str) -> String {
    match site.split_once("://").map(|(_, host)| host.trim_start_matches("www.")) {
        Some(host) if host == "github.com" || host.ends_with(".ghe.com") => format!("https://api.{host}"),
        _ => format!("{site}/api/v3"),
    }
}

impl Address {
    /// Errors never quote the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self, SyncError> {
        let url = url.trim();
        if url.is_empty() || url.contains(char::is_control) {
            return Err(invalid("the repository's URL is empty or has a control character"));
        }
        let Some((scheme, rest)) = url.split_once("://") else {
            let is_scp = url.split('/').next().is_some_and(|start| start.contains(':'));
            return if is_scp {
                Endpoint::scp(url).map(Self::Remote)
            } else {
                Ok(Self::Local(absolute(Path::new(url))))
            };
        };
        let scheme = match scheme.to_ascii_lowercase().as_str() {
            "file" => {
                let path = rest.strip_prefix("localhost/").map_or_else(|| rest.to_owned(), |path| format!("/{path}"));
                return Ok(Self::Local(absolute(Path::new(&decode(&path)))));
            }
            "http" => Scheme::Http,
            "https" => Scheme::Https,
            "ssh" | "git+ssh" | "ssh+git" => Scheme::Ssh,
            "git" => Scheme::Git,
            other => {
                let other = if other.chars().all(char::is_alphanumeric) { other } else { "this kind of" };
                return Err(invalid(format!(
                    "{other} URLs are not supported; Git needs https, http, ssh, git or file"
                )));
            }
        };
        Endpoint::parse(scheme, rest).map(Self::Remote)
    }

    pub fn key(&self) -> String {
        match self {
            Self::Remote(endpoint) => endpoint.key(),
            Self::Local(path) => {
                let path = path.canonicalize().unwrap_or_else(|_| path.clone());
                without_suffix(&path.to_string_lossy()).to_owned()
            }
        }
    }

    /// As people write it: with an SSH address's user, and no other login.
    pub fn as_written(&self) -> String {
        match self {
            Self::Remote(Endpoint { scheme: Scheme::Ssh, user: Some(user), .. }) => {
                match self.to_string().split_once("://") {
                    Some((scheme, rest)) => format!("{scheme}://{user}@{rest}"),
                    None => format!("{user}@{self}"),
                }
            }
            _ => self.to_string(),
        }
    }

    /// Unlike `key`, this tells apart every two addresses that might answer differently.
    pub fn digest(&self) -> Digest {
        match self {
            Self::Local(path) => Digest::of([path.as_os_str().as_encoded_bytes()]),
            Self::Remote(endpoint) => {
                let [user, password] = [&endpoint.user, &endpoint.password].map(|part| part.as_deref().unwrap_or(""));
                Digest::of([&endpoint.to_string(), user, password])
            }
        }
    }
}

impl Scheme {
    fn name_and_port(self) -> (&'static str, u16) {
        match self {
            Self::Http => ("http", 80),
            Self::Https => ("https", 443),
            Self::Ssh => ("ssh", 22),
            Self::Git => ("git", 9418),
        }
    }
}

impl Endpoint {
    /// Parses what follows `://`. People paste passwords unescaped, so a password may hold `@`, `/`, `#` or `?`.
    pub fn parse(scheme: Scheme, text: &str) -> Result<Self, SyncError> {
        let first = text.split('/').next().unwrap_or_default();
        let is_host =
            |text| host_and_port(text).is_some_and(|(host, _)| host.contains(['.', ':']) || host == "localhost");
        let ends_in_host = first.rsplit('@').next().is_some_and(is_host);
        let (login, rest) = match if ends_in_host { first } else { text }.rfind('@') {
            Some(at) => (Some(&text[..at]), &text[at + 1..]),
            None => (None, text),
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = host_and_port(authority).ok_or_else(|| {
            invalid("the URL has no valid host and port; write ssh://user@host/path, or user@host:path with no scheme")
        })?;
        if path.contains(['?', '#']) {
            return Err(invalid("a repository's URL cannot have a query or fragment; use source.ref and source.path"));
        }
        let (user, password) = match login.map(|login| login.split_once(':').ok_or(login)) {
            Some(Ok((user, password))) => (Some(decode(user)), Some(decode(password))),
            Some(Err(user)) => (Some(decode(user)), None),
            None => (None, None),
        };
        Ok(Self { scheme, host, port: port.unwrap_or(scheme.name_and_port().1), path: path.to_owned(), user, password })
    }

    fn scp(text: &str) -> Result<Self, SyncError> {
        let malformed = || invalid("the repository's URL has no scheme, such as https://, and is not user@host:path");
        let colon = text.find("]:").map(|at| at + 1).or_else(|| text.find(':')).ok_or_else(malformed)?;
        let login = &text[..colon];
        let path = &text[colon + 1..];
        let (user, host) = login.rsplit_once('@').map_or((None, login), |(user, host)| (Some(user.to_owned()), host));
        // `user:password@host/path` would otherwise be read as a path, and printed.
        if path.is_empty() || path.starts_with(':') || path.contains('@') {
            return Err(malformed());
        }
        let (host, _) = host_and_port(host).ok_or_else(malformed)?;
        Ok(Self { scheme: Scheme::Ssh, host, port: 22, path: path.replace('%', "%25"), user, password: None })
    }

    /// `scheme://host`, with the port unless it is the usual one. Credentials never pass from one site to another.
    pub fn site(&self) -> String {
        format!("{}://{}", self.scheme.name_and_port().0, self.authority())
    }

    pub fn authority(&self) -> String {
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        if self.port == self.scheme.name_and_port().1 { host } else { format!("{host}:{}", self.port) }
    }

    pub fn plain_path(&self) -> String {
        decode(&self.path)
    }

    /// Drops the scheme and the port, and undoes the forges' differences between their SSH and HTTPS URLs.
    fn key(&self) -> String {
        let path = self.plain_path();
        let mut parts: Vec<&str> = without_suffix(&path).split('/').filter(|part| !part.is_empty()).collect();
        let mut host = self.host.as_str();
        match (host, parts.as_slice()) {
            ("ssh.github.com", _) => host = "github.com",
            ("altssh.gitlab.com" | "altssh.bitbucket.org", _) => host = host.trim_start_matches("altssh."),
            ("ssh.dev.azure.com" | "vs-ssh.visualstudio.com", &["v3", organization, project, name]) => {
                host = "dev.azure.com";
                parts = vec![organization, project, "_git", name];
            }
            (_, &[.., project, "_git", name]) if host.ends_with(".visualstudio.com") => {
                (host, parts) =
                    ("dev.azure.com", vec![host.trim_end_matches(".visualstudio.com"), project, "_git", name]);
            }
            // Bitbucket Data Center.
            (_, &["scm", project, name]) => parts = vec![project, name],
            _ => {}
        }
        let key = format!("{host}/{}", parts.join("/"));
        let ignores_case = ["github.com", "gitlab.com", "bitbucket.org", "dev.azure.com"].contains(&host);
        if ignores_case { key.to_lowercase() } else { key }
    }
}

fn host_and_port(text: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, Some(port.parse().ok()?)),
        _ => (text, None),
    };
    // Parsing normalises forms such as `0x7f.1`, so that they cannot bypass a host allowlist.
    let host = match url::Host::parse(host).ok()? {
        url::Host::Ipv6(address) => address.to_string(),
        other => other.to_string(),
    };
    Some((host, port))
}

fn without_suffix(path: &str) -> &str {
    let path = path.trim_end_matches('/');
    path.strip_suffix(".git").unwrap_or(path).trim_end_matches('/')
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path.is_empty() || self.path.starts_with('/') {
            write!(f, "{}{}", self.site(), self.path)
        } else {
            write!(f, "{}:{}", self.authority(), self.path)
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote(endpoint) => endpoint.fmt(f),
        }
    }
}

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() || name.is_empty() { [folder, name].concat() } else { [folder, name].join("/") }
}

/// An absolute path with no `.` or `..` parts.
pub fn absolute(path: &Path) -> PathBuf {
    let mut whole = PathBuf::new();
    for part in std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).components() {
        if part == Component::ParentDir {
            // After a symlink, `..` is the parent of the link's target.
            whole = whole.canonicalize().unwrap_or(whole);
            whole.pop();
        } else {
            whole.push(part);
        }
    }
    whole
}

#[cfg(test)]
mod tests {
    use super::super::mutation::for_each_mutation;
    use super::*;
    use crate::source::repository_key;

    fn remote_host(url: &str) -> Option<String> {
        match Address::parse(url) {
            Ok(Address::Remote(endpoint)) => Some(endpoint.host),
            _ => None,
        }
    }

    #[test]
    fn every_spelling_of_a_repository_has_one_key() {
        for (key, urls) in [
            (
                "git.example/a/B",
                ["https://u:p@Git.Example/a/B.git/", "git@git.example:a/B", "ssh://git.example:2222/a/B"],
            ),
            ("github.com/a/b", ["https://github.com/A/B", "ssh://git@ssh.github.com:443/a/b.git", "github.com:/a/b"]),
            (
                "git.example/p/r",
                ["https://git.example/scm/p/r.git", "ssh://git.example:7999/p/r", "git://git.example/p/r"],
            ),
            ("::1/r", ["http://[::1]:8080/r", "git@[::1]:r.git", "ssh://[0:0::1]/r"]),
            ("/absent/a b", ["file:///absent/a%20b/.git", "/absent/x/../a b/", "file://localhost/absent/a b.git"]),
            (
                "dev.azure.com/o/p q/_git/r",
                [
                    "https://o@dev.azure.com/o/p%20q/_git/r",
                    "git@ssh.dev.azure.com:v3/o/p q/r",
                    "https://o.visualstudio.com/DefaultCollection/p%20q/_git/r",
                ],
            ),
        ] {
            assert_eq!(urls.map(repository_key), [key; 3]);
        }
    }

    #[test]
    fn githubs_own_clouds_have_their_api_on_a_host_of_its_own() {
        for (url, api) in [
            ("https://www.github.com/a/b", "https://api.github.com"),
            ("https://Acme.ghe.com/a/b.git", "https://api.acme.ghe.com"),
            ("acme@acme.ghe.com:a/b.git", "https://api.acme.ghe.com"),
            ("https://notghe.com:8443/a/b", "https://notghe.com:8443/api/v3"),
        ] {
            assert_eq!(github_api(&web_address(url).unwrap().0), api);
        }
    }

    #[test]
    fn only_a_url_with_a_host_is_remote() {
        assert_eq!(remote_host("git@Host:a").as_deref(), Some("host"));
        assert_eq!(["file://host/a", "./a:b", "/srv/a"].map(remote_host), [None, None, None]);
    }

    #[test]
    fn a_password_is_never_shown_however_it_is_written() {
        for password in
            ["marker", "a@marker", "a/marker", "1/marker", "a#marker?b", "a@b/marker", "a:marker", "%zzmarker"]
        {
            let Ok(Address::Remote(endpoint)) = Address::parse(&format!("https://u:{password}@git.example/r")) else {
                panic!("{password} is refused")
            };
            assert_eq!(endpoint.to_string(), "https://git.example/r");
            assert_eq!(endpoint.password.as_deref(), Some(password));
            for broken in ["u:{}@git.example/r", "https://u:{}@git.example:x/r", "htp://u:{}@git.example/r"] {
                let url = broken.replace("{}", password);
                let shown = Address::parse(&url).map_or_else(|problem| problem.message, |address| address.to_string());
                assert!(!shown.contains("marker") && !repository_key(&url).contains("marker"), "{url}");
            }
        }
    }

    #[test]
    fn a_mangled_url_is_refused_or_reads_back_as_the_same_host() {
        for_each_mutation("https://user:p%40ss@[::1]:8443/scm/é/r.git", |url| {
            if let Ok(Address::Remote(endpoint)) = Address::parse(url) {
                assert_eq!(remote_host(&endpoint.site()).as_ref(), Some(&endpoint.host), "{url}");
                assert!(repository_key(url).starts_with(&endpoint.host), "{url}");
            }
        });
    }
}
