//! Gathers the credentials with which an agent elsewhere can read a repository. It will have nothing of this user's.

use super::access::Access;
use super::address::{Address, Endpoint, Scheme};
use super::artifact::{self, is_artifact};
use super::errors::{failure, invalid};
use super::home::TOKEN;
use super::transport::{self, Remote};
use crate::model::{SecretData, SyncError};
use crate::network::{Deadline, variable};
use percent_encoding::percent_decode_str;
use ssh_key::private::{Ed25519Keypair, PrivateKey};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const SCAN_TIME: Duration = Duration::from_secs(20);
/// Tells a key that was made here from one that a user has brought.
const PUBLIC_KEY: &str = "identity.pub";
const COMMENT: &str = "espalier";
/// The keys that say how to reach the server. All others are part of a login.
const SETTINGS: [&str; 4] = ["ca.crt", "caFile", "known_hosts", "proxy"];

/// A remote repository, and the login that came with its URL or in the environment.
#[derive(Clone)]
pub struct Repository {
    /// Has no password.
    pub url: String,
    /// Credentials are never passed from one site to another.
    pub site: String,
    endpoint: Option<Endpoint>,
    login: Vec<(&'static str, String)>,
}

#[derive(Default)]
pub struct Credentials {
    pub keys: SecretData,
    /// The public half of a key that was made for the agent, now or earlier.
    pub deploy_key: Option<String>,
    /// The fingerprint of a host key that was taken on trust.
    pub unverified_host_key: Option<String>,
}

impl Repository {
    pub fn of(written: &str) -> Result<Self, SyncError> {
        let written = written.trim();
        if is_artifact(written) {
            let mut url = artifact::address(written)?;
            let login = [("username", Some(url.username()).filter(|it| !it.is_empty())), ("password", url.password())];
            let decoded =
                |(name, value): (_, Option<&str>)| Some((name, percent_decode_str(value?).decode_utf8_lossy().into()));
            let login = login.into_iter().filter_map(decoded).collect();
            _ = (url.set_username(""), url.set_password(None));
            return Ok(Self { site: format!("oci://{}", url.authority()), url: url.into(), endpoint: None, login });
        }
        let address = Address::parse(written)?;
        let Address::Remote(endpoint) = &address else {
            return Err(invalid("the agent cannot read this machine's files; give --repo the URL of a Git server"));
        };
        let (url, login) = match (&endpoint.user, &endpoint.password) {
            (Some(user), Some(password)) => {
                (address.as_written(), vec![("username", user.clone()), ("password", password.clone())])
            }
            (None, Some(password)) => (address.as_written(), vec![("password", password.clone())]),
            _ => {
                let token = variable(&[TOKEN]).filter(|_| is_http(endpoint));
                (written.into(), token.map(|token| ("password", token)).into_iter().collect())
            }
        };
        Ok(Self { url, site: endpoint.site(), endpoint: Some(endpoint.clone()), login })
    }

    /// Whether the agent needs credentials even though none are given or stored.
    pub fn needs_credentials(&self) -> bool {
        self.has_login() || self.ssh().is_some()
    }

    pub fn has_login(&self) -> bool {
        !self.login.is_empty()
    }

    /// Fails if the URL's user may be a token, which must not be written into a Sync.
    pub fn check_anonymous(&self) -> Result<(), SyncError> {
        match self.endpoint.as_ref().is_some_and(|it| is_http(it) && it.user.is_some()) {
            true => Err(invalid(format!("the URL has a user but no password; leave the user out, or set {TOKEN}"))),
            false => Ok(()),
        }
    }

    fn ssh(&self) -> Option<&Endpoint> {
        self.endpoint.as_ref().filter(|endpoint| endpoint.scheme == Scheme::Ssh)
    }

    /// A stored key goes only when a new login replaces it. A deploy key is made only where there is no login. Blocks.
    pub fn credentials(&self, given: Option<&SecretData>, stored: &SecretData) -> Result<Credentials, SyncError> {
        let owned = |(name, value): (&str, &[u8])| (name.to_owned(), value.to_vec());
        let given = given.into_iter().flat_map(SecretData::iter).map(owned).collect::<BTreeMap<_, _>>();
        let brings_login = given.keys().any(|name| !SETTINGS.contains(&name.as_str()));
        let has_password = given.contains_key("password") || given.contains_key("bearerToken");
        let kept = stored.iter().filter(|(name, _)| !brings_login || SETTINGS.contains(name));
        let mut keys: BTreeMap<_, _> = kept.map(owned).chain(given).collect();
        if self.has_login() && !has_password {
            keys.remove("bearerToken");
            keys.extend(self.login.iter().map(|(name, value)| owned((name, value.as_bytes()))));
        }
        let mut unverified_host_key = None;
        if let Some(endpoint) = self.ssh() {
            if !keys.contains_key("known_hosts") {
                let lines;
                (lines, unverified_host_key) = host_keys(endpoint, keys.clone().into_iter().collect())?;
                keys.insert("known_hosts".into(), lines);
            }
            if !keys.contains_key("identity") && !keys.contains_key("password") {
                keys.extend(deploy_key()?);
            }
        }
        let keys: SecretData = keys.into_iter().collect();
        let deploy_key = keys.line(PUBLIC_KEY).filter(|key| key.ends_with(&format!(" {COMMENT}")));
        Ok(Credentials { keys, deploy_key, unverified_host_key })
    }
}

fn is_http(endpoint: &Endpoint) -> bool {
    matches!(endpoint.scheme, Scheme::Http | Scheme::Https)
}

fn host_keys(endpoint: &Endpoint, settings: SecretData) -> Result<(Vec<u8>, Option<String>), SyncError> {
    let remote = Remote::new(endpoint.clone(), Access::new(&Address::Remote(endpoint.clone()), Some(settings), None));
    let found = transport::host_keys(&remote, &Deadline::until(Instant::now() + SCAN_TIME));
    found.map(|(lines, fingerprint)| (lines.into_bytes(), fingerprint)).map_err(|error| {
        let host = endpoint.authority();
        failure(format!("cannot learn the host key of {host}: {error}; check the URL, or add it to ~/.ssh/known_hosts"))
    })
}

fn deploy_key() -> Result<[(String, Vec<u8>); 2], SyncError> {
    let make = || -> Result<_, Box<dyn std::error::Error>> {
        let mut seed = [0; 32];
        openssl::rand::rand_priv_bytes(&mut seed)?;
        let key = PrivateKey::new(Ed25519Keypair::from_seed(&seed).into(), COMMENT)?;
        let private = key.to_openssh(ssh_key::LineEnding::LF)?.as_bytes().to_vec();
        Ok([("identity".into(), private), (PUBLIC_KEY.into(), (key.public_key().to_openssh()? + "\n").into_bytes())])
    };
    make().map_err(|error| failure(format!("cannot make a deploy key: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(pairs: &[(&str, &str)]) -> SecretData {
        pairs.iter().map(|(name, value)| ((*name).to_owned(), value.as_bytes().to_vec())).collect()
    }

    #[test]
    fn a_password_leaves_the_url_and_replaces_only_the_stored_login() {
        let repository = Repository::of("https://bot:p%40ss@git.example/shop.git").unwrap();
        assert_eq!((&*repository.url, &*repository.site), ("https://git.example/shop.git", "https://git.example"));
        let found = repository.credentials(None, &keys(&[("bearerToken", "old"), ("ca.crt", "pem")])).unwrap();
        assert!(found.keys == keys(&[("username", "bot"), ("password", "p@ss"), ("ca.crt", "pem")]));
    }

    #[test]
    fn a_registrys_login_leaves_the_url_too_and_outlasts_a_new_authority() {
        let repository = Repository::of("oci://bot:marker@registry.example:5000/shop").unwrap();
        assert_eq!(repository.url, "oci://registry.example:5000/shop");
        assert_eq!(repository.site, "oci://registry.example:5000");
        let stored = repository.credentials(None, &keys(&[])).unwrap().keys;
        let bare = Repository::of(&repository.url).unwrap();
        let found = bare.credentials(Some(&keys(&[("ca.crt", "pem")])), &stored).unwrap();
        assert!(found.keys == keys(&[("username", "bot"), ("password", "marker"), ("ca.crt", "pem")]));
    }

    #[test]
    fn a_deploy_key_is_made_once_and_outlasts_a_new_host_key() {
        let repository = Repository::of("git@git.example:shop.git").unwrap();
        let first = repository.credentials(Some(&keys(&[("known_hosts", "one")])), &keys(&[])).unwrap();
        assert!(first.deploy_key.as_ref().unwrap().starts_with("ssh-ed25519 "));
        assert!(repository.credentials(None, &first.keys).unwrap().keys == first.keys);
        let second = repository.credentials(Some(&keys(&[("known_hosts", "two")])), &first.keys).unwrap();
        assert_eq!((&second.deploy_key, second.keys.get("identity")), (&first.deploy_key, first.keys.get("identity")));
        assert_eq!(second.keys.line("known_hosts").unwrap(), "two");
    }
}
