//! Finds what to put in an HTTP request's `Authorization`.

use super::credential::{Login, TOKEN_USER, line};
use super::{github_app, refusal};
use crate::model::SecretData;
use crate::model::error::first_few;
use crate::network::Deadline;
use crate::source::access::Access;
use crate::source::address::Endpoint;
use crate::source::home::{TOKEN, token_for};
use crate::source::locked;
use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

const KNOWN_KEYS: [&str; 11] = [
    "username",
    "password",
    "bearerToken",
    "ca.crt",
    "caFile",
    "tls.crt",
    "tls.key",
    "identity",
    "known_hosts",
    "proxy",
    github_app::ID,
];
/// Bitbucket Cloud's user names for a repository, project or workspace access token, and for a user's API token.
const BITBUCKET_USERS: [&str; 2] = ["x-token-auth", "x-bitbucket-api-token-auth"];
/// How long a login is cached: less than the hour that a GitHub App's token lasts.
const REMEMBERED_FOR: Duration = Duration::from_mins(45);

/// Cached logins by site, since getting one may take a request or a credential helper.
#[derive(Default)]
pub struct Logins(Mutex<HashMap<String, (Instant, Login)>>);

/// Rejects credentials with none of the known keys, which is a mistake rather than a wish to fetch anonymously.
pub fn check_names(keys: &SecretData) -> io::Result<()> {
    let names = || keys.iter().map(|(name, _)| name);
    if names().next().is_none() || names().any(|name| KNOWN_KEYS.contains(&name)) {
        return Ok(());
    }
    let found = first_few(names(), 5);
    Err(refusal(format!("the credentials have only {found}; use username and password, bearerToken, or identity")))
}

impl Logins {
    /// The login for the first request: the cached one, or else one from the Sync's credentials.
    pub fn first(&self, target: &Endpoint, access: &Access, deadline: &Deadline) -> io::Result<Option<Login>> {
        let fresh = |(since, login): &(Instant, Login)| (since.elapsed() < REMEMBERED_FOR).then(|| login.clone());
        let known = locked(&self.0).get(&target.site()).and_then(fresh);
        let known = known.or_else(|| given(target, access).into_iter().next());
        let Some(keys) = github_app::keys(target, access).filter(|_| known.is_none()) else { return Ok(known) };
        let login = github_app::login(keys, target, access, deadline)?;
        self.remember(target, login.clone());
        Ok(Some(login))
    }

    /// The logins to try after a 401. Never falls back to the user's own if the Sync's credentials were rejected.
    pub fn further(&self, target: &Endpoint, access: &Access, deadline: &Deadline) -> io::Result<Vec<Login>> {
        let given = given(target, access);
        if !given.is_empty() {
            return Ok(given);
        }
        if let Some(keys) = github_app::keys(target, access) {
            return Ok(vec![github_app::login(keys, target, access, deadline)?]);
        }
        let mut logins = match token_for(target).filter(|_| access.secrets_for(target).is_some()) {
            _ if !access.is_ambient() => Vec::new(),
            // Some Bitbucket and Azure tokens are accepted only as bearer tokens.
            Some(token) => [with_users(target, access, &token, TOKEN), vec![Login::bearer(&token, TOKEN)]].concat(),
            None => ask_helper(target, deadline)?.into_iter().collect(),
        };
        // A token may be all of the login, as in `https://TOKEN@host/`.
        if logins.is_empty() {
            logins.extend(target.user.iter().map(|user| Login::password(user, "", "the user name in the URL")));
        }
        Ok(logins)
    }

    pub fn forget(&self, target: &Endpoint) {
        locked(&self.0).remove(&target.site());
    }

    pub fn remember(&self, target: &Endpoint, login: Login) {
        locked(&self.0).insert(target.site(), (Instant::now(), login));
    }
}

/// Pairs a password or token with each user name that may suit it, the likeliest first.
fn with_users(target: &Endpoint, access: &Access, password: &str, source: &'static str) -> Vec<Login> {
    let named = access.secrets_for(target).and_then(|keys| line(keys, "username"));
    users(target, named.as_deref(), password).iter().map(|user| Login::password(user, password, source)).collect()
}

/// The user names to try. `named` is the `username` of the credentials.
fn users<'a>(target: &'a Endpoint, named: Option<&'a str>, password: &str) -> Vec<&'a str> {
    if named.is_some() || target.password.is_some() || target.host != "bitbucket.org" {
        return vec![named.or(target.user.as_deref()).unwrap_or(TOKEN_USER)];
    }
    // Bitbucket's clone URLs name whoever copied them, who need not own the token. API tokens begin with `ATAT`.
    let mut for_tokens = BITBUCKET_USERS;
    for_tokens.rotate_left(password.starts_with("ATAT").into());
    target.user.as_deref().into_iter().chain(for_tokens).collect()
}

fn given(target: &Endpoint, access: &Access) -> Vec<Login> {
    let key = |name| line(access.secrets_for(target)?, name);
    match (key("bearerToken"), key("password"), &target.password) {
        (Some(token), ..) => vec![Login::bearer(&token, "the bearerToken of the credentials")],
        (_, Some(password), _) => {
            let source = "the username and password of the credentials";
            // With no user name it is a token, as if it came from the environment.
            let as_bearer = key("username").is_none().then(|| Login::bearer(&password, source));
            with_users(target, access, &password, source).into_iter().chain(as_bearer).collect()
        }
        (.., Some(password)) => with_users(target, access, password, "the password in the URL"),
        _ => Vec::new(),
    }
}

/// Asks the user's credential helpers through Git itself, which knows all the ways to configure them.
fn ask_helper(target: &Endpoint, deadline: &Deadline) -> io::Result<Option<Login>> {
    let (mut ours, theirs) = UnixStream::pair()?;
    let mut git = Command::new("git");
    git.args(["credential", "fill"]).envs([
        ("GIT_TERMINAL_PROMPT", "0"),
        ("GIT_ASKPASS", ""),
        ("GCM_INTERACTIVE", "0"),
    ]);
    git.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs)).stderr(Stdio::null());
    let Ok(mut child) = git.spawn() else { return Ok(None) };
    drop(git);
    let user =
        target.user.iter().filter(|user| !user.contains(char::is_control)).map(|user| format!("username={user}\n"));
    // The write fails if Git has already exited. Its exit status is checked below.
    let _ = ours.write_all(format!("url={target}\n{}\n", user.collect::<String>()).as_bytes());
    let Ok(status) = deadline.wait_for(|| child.try_wait().transpose()) else {
        let _ = child.kill().and_then(|()| child.wait());
        return Err(refusal("timed out waiting for Git's credential helper"));
    };
    // A helper may leave a daemon behind that holds the other end, so take only what has been written.
    let mut answer = Vec::new();
    let _ = ours.set_nonblocking(true).and_then(|()| ours.read_to_end(&mut answer));
    let answer = String::from_utf8_lossy(&answer);
    let field = |name| answer.lines().find_map(|line| line.strip_prefix(name));
    let found = field("username=").zip(field("password=")).filter(|_| status.is_ok_and(|status| status.success()));
    Ok(found.map(|(user, password)| Login::password(user, password, "the login from Git's credential helper")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::address::Scheme;

    #[test]
    fn a_token_for_bitbucket_cloud_goes_under_the_name_for_its_kind() {
        let [access, api] = BITBUCKET_USERS;
        for (url, named, token, expected) in [
            ("bitbucket.org/a/b", None, "ATCTT3x", vec![access, api]),
            ("bitbucket.org/a/b", None, "ATATT3x", vec![api, access]),
            ("me@bitbucket.org/a/b", None, "ATCTT3x", vec!["me", access, api]),
            ("me@bitbucket.org/a/b", Some("bot"), "ATATT3x", vec!["bot"]),
            ("git.example/a/b", None, "ATCTT3x", vec![TOKEN_USER]),
        ] {
            assert_eq!(users(&Endpoint::parse(Scheme::Https, url).unwrap(), named, token), expected, "{url}");
        }
    }
}
