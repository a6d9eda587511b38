//! Runs `git-upload-pack` over SSH, once the host's key is known to be the right one.

use super::credential::line;
use super::known_hosts::KnownHost;
use super::{Remote, Stream, proxy, refusal};
use crate::model::text::one_line;
use crate::network::{Deadline, time_left, variable};
use ssh2::{Channel, MethodType, Session};
use std::io::{self, Read, Write};
use std::path::PathBuf;

pub fn connect(remote: &Remote, deadline: &Deadline) -> io::Result<Stream> {
    let endpoint = &remote.endpoint;
    let known = KnownHost::find(&known_hosts(remote), &endpoint.host, endpoint.port);
    let session = handshake(remote, &known, deadline)?;
    known.check(session.host_key().map(|(key, _)| key).unwrap_or_default()).map_err(refusal)?;
    log_in(&session, remote, deadline)?;

    let path = endpoint.plain_path();
    let path = path.strip_prefix('/').filter(|path| path.starts_with('~')).unwrap_or(&path);
    if path.starts_with('-') {
        return Err(refusal("the server would take its path for an option"));
    }
    limit(&session, deadline)?;
    let mut channel = session.channel_session()?;
    channel.exec(&format!("git-upload-pack '{}'", path.replace('\'', r"'\''").replace('!', r"'\!'")))?;
    Ok(Box::new(Command { channel, session, deadline: deadline.clone() }))
}

fn handshake(Remote { endpoint, access, .. }: &Remote, known: &KnownHost, deadline: &Deadline) -> io::Result<Session> {
    let mut session = Session::new()?;
    session.set_tcp_stream(proxy::route(endpoint, access)?.connect(&endpoint.host, endpoint.port, deadline)?.socket);
    // A server presents only one of its keys, so prefer the key types that are in known_hosts.
    let supported = session.supported_algs(MethodType::HostKey)?;
    session.method_pref(MethodType::HostKey, &known.preference(&supported).join(","))?;
    limit(&session, deadline)?;
    session.handshake().map_err(|error| refusal(format!("the SSH handshake failed: {}", error.message())))?;
    Ok(session)
}

/// A `known_hosts` for this host alone: from the user's own, or else from the key that the host shows. In that case
/// the key is unverified, and its fingerprint is returned too.
pub fn host_keys(remote: &Remote, deadline: &Deadline) -> io::Result<(String, Option<String>)> {
    let mut known = KnownHost::find(&known_hosts(remote), &remote.endpoint.host, remote.endpoint.port);
    if !known.lines().is_empty() {
        return Ok((known.lines(), None));
    }
    let session = handshake(remote, &known, deadline)?;
    let fingerprint = known.trust(session.host_key().map(|(key, _)| key).unwrap_or_default()).map_err(refusal)?;
    Ok((known.lines(), Some(fingerprint)))
}

fn limit(session: &Session, deadline: &Deadline) -> io::Result<()> {
    // libssh2 also waits when it closes a session, so keep the timeout minimal if the deadline has passed.
    session.set_timeout(1);
    // libssh2's clock is coarse, so add a margin to keep it from expiring just before the deadline.
    session.set_timeout(time_left(deadline)?.as_millis() as u32 + 50);
    Ok(())
}

fn in_home(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".ssh").join(name))
}

fn known_hosts(remote: &Remote) -> String {
    let given = remote.access.settings().get("known_hosts");
    let content = match given {
        None if remote.access.is_ambient() => {
            let files = in_home("known_hosts").into_iter().chain(["/etc/ssh/ssh_known_hosts".into()]);
            files.filter_map(|file| std::fs::read(file).ok()).collect::<Vec<_>>().join(&b'\n')
        }
        _ => given.unwrap_or_default().to_vec(),
    };
    String::from_utf8_lossy(&content).into_owned()
}

/// Tries each credential once. Never falls back to the user's own keys if the Sync's credential was rejected.
fn log_in(session: &Session, remote: &Remote, deadline: &Deadline) -> io::Result<()> {
    let Remote { endpoint, access, .. } = remote;
    let key = |name| line(access.secrets_for(endpoint)?, name);
    let user = endpoint.user.clone().or_else(|| key("username")).unwrap_or_else(|| "git".to_owned());
    let password = key("password").or_else(|| endpoint.password.clone());
    limit(session, deadline)?;
    let tried = if let Some(identity) = key("identity") {
        let identity = identity.replace("\r\n", "\n") + "\n";
        let outcome = session.userauth_pubkey_memory(&user, None, &identity, Some(&password.unwrap_or_default()));
        if outcome.is_err_and(|error| is_unreadable_key(&error)) {
            return Err(refusal(
                "the credentials' identity is not a private key, or their password does not unlock it",
            ));
        }
        "the identity of the credentials"
    } else if let Some(password) = password {
        let _ = session.userauth_password(&user, &password);
        "the password"
    } else if access.is_ambient() {
        offer_own_keys(session, &user, deadline)?;
        "the SSH agent and the keys in ~/.ssh; give the source credentials with an identity"
    } else {
        return Err(refusal("authentication is required; give the source credentials with an identity"));
    };
    deadline.remaining()?;
    if session.authenticated() { Ok(()) } else { Err(refusal(format!("SSH authentication failed with {tried}"))) }
}

/// libssh2's `LIBSSH2_ERROR_FILE` and `LIBSSH2_ERROR_KEYFILE_AUTH_FAILED`, and its bare -1 from parsing.
fn is_unreadable_key(error: &ssh2::Error) -> bool {
    matches!(error.code(), ssh2::ErrorCode::Session(-1 | -16 | -48))
}

fn offer_own_keys(session: &Session, user: &str, deadline: &Deadline) -> io::Result<()> {
    let mut agent = session.agent()?;
    if variable(&["SSH_AUTH_SOCK"]).is_some() && agent.connect().and_then(|()| agent.list_identities()).is_ok() {
        for identity in agent.identities()? {
            limit(session, deadline)?;
            if agent.userauth(user, &identity).is_ok() {
                return Ok(());
            }
        }
    }
    for file in ["id_ed25519", "id_ecdsa", "id_rsa"].into_iter().filter_map(in_home).filter(|file| file.is_file()) {
        limit(session, deadline)?;
        // Pass an empty passphrase, because with none OpenSSL may prompt on the terminal.
        if session.userauth_pubkey_file(user, None, &file, Some("")).is_ok() {
            break;
        }
    }
    Ok(())
}

struct Command {
    channel: Channel,
    session: Session,
    deadline: Deadline,
}

impl Read for Command {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        limit(&self.session, &self.deadline)?;
        let amount = self.channel.read(buffer)?;
        if amount == 0 {
            // Forges say on the error stream why they refuse, and then just close.
            let mut said = Vec::new();
            let _ = self.channel.stderr().take(4096).read_to_end(&mut said);
            if !said.is_empty() {
                return Err(refusal(format!("the server says: {}", one_line(&String::from_utf8_lossy(&said), 300))));
            }
        }
        Ok(amount)
    }
}

impl Write for Command {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        limit(&self.session, &self.deadline)?;
        self.channel.write(bytes)
    }

    /// Does nothing, because `Channel::flush` discards received data.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Command {
    fn drop(&mut self) {
        self.session.set_timeout(500);
    }
}
