//! Finds the login for a registry: in a Sync's credentials, in Docker's config, or from a credential helper.

use crate::network::failure::Failure;
use crate::network::upstream::{Ambient, Upstream};
use crate::network::{Deadline, variable};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::io::{Read as _, Seek as _, Write as _};
use std::path::PathBuf;
use std::process::{Command, Stdio};

const DOCKER_HUB: [&str; 3] = ["docker.io", "index.docker.io", "registry-1.docker.io"];
const KEYS: [&str; 8] =
    ["username", "password", "bearerToken", ".dockerconfigjson", "ca.crt", "caFile", "tls.crt", "tls.key"];

#[derive(PartialEq)]
pub enum Login {
    /// With what to say if the registry wants more.
    Anonymous(&'static str),
    Password((String, String)),
    /// Sent to the registry as it is.
    Token(String),
    /// Exchanged for a token, as `az acr login` leaves one.
    RefreshToken(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: BTreeMap<String, Auth>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Auth {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
    registrytoken: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    username: String,
    secret: String,
}

/// Never falls back to the user's own login if the Sync names one.
pub fn find(upstream: &Upstream, deadline: &Deadline) -> Result<Login, Failure> {
    let place = format!("{}{}", upstream.url.authority(), upstream.url.path());
    let names = || upstream.keys.iter().map(|(name, _)| name);
    if let Some(login) = upstream.login() {
        return Ok(Login::Password(login));
    } else if let Some(token) = upstream.keys.line("bearerToken") {
        return Ok(Login::Token(token));
    } else if let Some(config) = upstream.keys.get(".dockerconfigjson") {
        let login = DockerConfig::parse(".dockerconfigjson", config)?.login(&place);
        return Ok(login.unwrap_or(Login::Anonymous("the credentials' .dockerconfigjson has no login for this host")));
    } else if names().next().is_some() && !names().any(|name| KEYS.contains(&name)) {
        return Ok(Login::Anonymous("the credentials have no username and password, and no .dockerconfigjson"));
    }
    let nobody = Login::Anonymous("check the name, and give the Sync credentials if it is private");
    let folder =
        variable(&["DOCKER_CONFIG"]).map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".docker")));
    let file = folder.filter(|_| upstream.policy.ambient > Ambient::Nothing).map(|folder| folder.join("config.json"));
    let Some(content) = file.and_then(|file| std::fs::read(file).ok()) else { return Ok(nobody) };
    let config = DockerConfig::parse("Docker's config.json", &content)?;
    let helper = best(&config.cred_helpers, &place).or(Some(&config.creds_store)).filter(|name| !name.is_empty());
    Ok(match helper {
        Some(helper) if upstream.policy.ambient == Ambient::CredentialHelpers => {
            ask_helper(helper, upstream.url.authority(), deadline)?.or(config.login(&place)).unwrap_or(nobody)
        }
        Some(_) => config.login(&place).unwrap_or(Login::Anonymous(
            "Docker's config names a credential helper, which runs only with --cloud-identity",
        )),
        None => config.login(&place).unwrap_or(nobody),
    })
}

impl DockerConfig {
    /// serde's error is dropped, since it may quote a password.
    fn parse(name: &str, content: &[u8]) -> Result<Self, Failure> {
        let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
        serde_json::from_slice(content)
            .map_err(|error| Failure::invalid(format!("{name} is invalid at line {}", error.line())))
    }

    fn login(&self, place: &str) -> Option<Login> {
        let auth = best(&self.auths, place)?;
        let pair = String::from_utf8(BASE64_STANDARD.decode(auth.auth.trim()).unwrap_or_default()).unwrap_or_default();
        let (user, password) = pair.split_once(':').unwrap_or((&auth.username, &auth.password));
        match () {
            () if !auth.registrytoken.is_empty() => Some(Login::Token(auth.registrytoken.clone())),
            () if !auth.identitytoken.is_empty() => Some(Login::RefreshToken(auth.identitytoken.clone())),
            () if user.is_empty() && password.is_empty() => None,
            () => Some(Login::Password((user.into(), password.trim_end_matches(['\r', '\n']).into()))),
        }
    }
}

/// The entry for `place`, which is `host/name`. A key may have a scheme, an API version, or the start of a name.
fn best<'a, T>(entries: &'a BTreeMap<String, T>, place: &str) -> Option<&'a T> {
    let spelled = |text: &str| {
        let text = text.split_once("://").map_or(text, |(_, rest)| rest).trim_end_matches('/').to_lowercase();
        let (host, path) = text.split_once('/').unwrap_or((&text, ""));
        let host = if DOCKER_HUB.contains(&host) { DOCKER_HUB[0] } else { host };
        if ["", "v1", "v2"].contains(&path) { format!("{host}/") } else { format!("{host}/{path}/") }
    };
    let place = spelled(place);
    let matching = entries.iter().map(|(key, entry)| (spelled(key), entry)).filter(|(key, _)| place.starts_with(key));
    matching.max_by_key(|(key, _)| key.len()).map(|(_, entry)| entry)
}

/// Returns `None` if the helper has no login for the host.
fn ask_helper(helper: &str, host: &str, deadline: &Deadline) -> Result<Option<Login>, Failure> {
    let program = format!("docker-credential-{helper}");
    let host = if DOCKER_HUB.contains(&host) { "https://index.docker.io/v1/" } else { host };
    let run = || -> std::io::Result<_> {
        let mut output = tempfile::tempfile()?;
        let mut command = Command::new(&program);
        let mut child =
            command.arg("get").stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(Stdio::null()).spawn()?;
        let _ = child.stdin.take().map(|mut input| input.write_all(host.as_bytes()));
        let ended = deadline.wait_for(|| child.try_wait().transpose());
        let _ = (child.kill(), child.wait());
        let status = ended??;
        let mut said = Vec::new();
        output.rewind()?;
        output.take(1 << 20).read_to_end(&mut said)?;
        Ok((status, said))
    };
    let (status, said) = match run() {
        // A config that was copied from another machine must not stop an anonymous pull.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            return Ok(Some(Login::Anonymous("the credential helper that Docker's config names is not on PATH")));
        }
        ran => ran.map_err(|error| Failure::invalid(format!("cannot run {program}: {error}")))?,
    };
    match serde_json::from_slice::<HelperAnswer>(&said) {
        Ok(HelperAnswer { username, secret }) if username == "<token>" => Ok(Some(Login::RefreshToken(secret))),
        Ok(HelperAnswer { secret, .. }) if secret.is_empty() => Ok(None),
        Ok(HelperAnswer { username, secret }) => Ok(Some(Login::Password((username, secret)))),
        // The helpers' protocol has only this sentence for it.
        Err(_) if said.starts_with(b"credentials not found") => Ok(None),
        Err(_) => Err(Failure::invalid(format!("{program} gave no login, and ended with {status}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_to_its_own_host_and_the_longest_name() {
        let keys = ["https://index.docker.io/v1/", "Reg.example", "reg.example/team", "http://reg.example:5000"];
        let entries: BTreeMap<_, _> = keys.iter().map(|key| (key.to_string(), *key)).collect();
        for (place, expected) in [
            ("docker.io/library/app", Some(0)),
            ("reg.example/teams/app", Some(1)),
            ("reg.example/team/app", Some(2)),
            ("reg.example:5000/team/app", Some(3)),
            ("reg.example.other/team/app", None),
            ("other.example/reg.example", None),
        ] {
            assert_eq!(best(&entries, place), expected.map(|index: usize| &keys[index]), "{place}");
        }
    }
}
