//! Unwraps a data key with the transit engine of Vault or OpenBao.

use super::fault::Fault;
use super::keys::{is_path_segment, text};
use super::service::{self, Client, JSON, below, web_address};
use crate::network::{tls, variable};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use std::fs;
use url::Url;

pub const TOKEN: &str = "sops.vault-token";
pub const ADDRESSES: &str = "sops.vault-address";

pub fn unwrap(mut client: Client, entry: &Value, is_foreign: bool) -> Result<Vec<u8>, Fault> {
    let (address, url) = locate(entry).ok_or_else(|| Fault::malformed("a Vault address or key"))?;
    let service = format!("Vault at {}", address.origin().ascii_serialization());
    let (token, namespace) = match client.credentials.line(TOKEN) {
        Some(token) => (own_token(&client, &token, &address, &service, is_foreign)?, None),
        None => (agents_token(&mut client, &address, &service)?, variable(&["VAULT_NAMESPACE"])),
    };
    let mut headers = vec![JSON, ("x-vault-request", "true"), ("x-vault-token", client.secret(&token))];
    headers.extend(namespace.as_deref().map(|namespace| ("x-vault-namespace", namespace)));
    let body = json!({"ciphertext": text(entry, "enc")}).to_string();
    let mut answer = client.post(&service, &url, &headers, &body)?;
    // A standby server redirects to the active one.
    let active = answer.location.as_ref().and_then(|location| url.join(location).ok());
    if let Some(active) = active.filter(|it| it.path() == url.path() && ["https", url.scheme()].contains(&it.scheme()))
    {
        answer = client.post(&service, &active, &headers, &body)?;
    }
    // Unlike the clouds, Vault has statuses of their own for a bad login.
    let advice = match answer.status.as_u16() {
        401 | 403 => service::CHECK_LOGIN,
        _ => "check that the address, engine and key in the file's metadata are those that encrypted it",
    };
    let encoded = service::field(&service, &client.accepted(&service, answer, advice)?, "/data/plaintext")?;
    BASE64_STANDARD.decode(encoded).map_err(|_| service::unreadable(&service))
}

/// The server's address, and the URL that decrypts. The file chooses both, and must not steer the token to another API.
fn locate(entry: &Value) -> Option<(Url, Url)> {
    let address = web_address(text(entry, "vault_address"))?;
    let engine = text(entry, "engine_path").trim_matches('/');
    let key = text(entry, "key_name");
    let url = below(&address, &format!("v1/{engine}/decrypt/{key}"));
    engine.split('/').chain([key]).all(is_path_segment).then_some((address, url))
}

fn is_same_server(listed: &str, address: &Url) -> bool {
    web_address(listed).is_some_and(|listed| below(&listed, "") == below(address, ""))
}

fn own_token(client: &Client, token: &str, address: &Url, service: &str, is_foreign: bool) -> Result<String, Fault> {
    let token = token.trim_start_matches('\u{feff}').trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Fault::in_credentials(TOKEN, "must hold one token and nothing else"));
    }
    match client.credentials.line(ADDRESSES) {
        Some(listed) if !listed.split_whitespace().any(|it| is_same_server(it, address)) => {
            Err(match listed.split_whitespace().all(|it| web_address(it).is_some()) {
                true => Fault::NoCredentials(format!("{service} is not listed in {ADDRESSES}, so it gets no token")),
                false => Fault::in_credentials(
                    ADDRESSES,
                    "must list addresses with their scheme and no login or query, such as https://vault.example:8200",
                ),
            })
        }
        None if is_foreign => Err(Fault::NoCredentials(format!(
            "it is not a file of the source, so {service} gets the token only if {ADDRESSES} lists it"
        ))),
        _ => Ok(token.into()),
    }
}

/// The agent's own token goes only to the server that the operator has named.
fn agents_token(client: &mut Client, address: &Url, service: &str) -> Result<String, Fault> {
    let from_file = || Some(fs::read_to_string(std::env::home_dir()?.join(".vault-token")).ok()?.trim().to_owned());
    let token = client.has_cloud_identity().then(|| variable(&["VAULT_TOKEN"]).or_else(from_file)).flatten();
    let token =
        token.ok_or_else(|| Fault::NoCredentials(format!("{service} needs {TOKEN} in decryption.credentials")))?;
    if !variable(&["VAULT_ADDR"]).is_some_and(|own| is_same_server(&own, address)) {
        return Err(Fault::NoCredentials(format!("{service} is not the agent's VAULT_ADDR, so it gets no token")));
    }
    if let Some(file) = variable(&["VAULT_CACERT"]) {
        let authorities = fs::read(&file).and_then(|pem| tls::certificates(&file, &pem));
        client.authorities.extend(authorities.map_err(|it| Fault::Refused(format!("VAULT_CACERT is unusable: {it}")))?);
    }
    Ok(token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_can_ask_only_for_a_decryption() {
        let url = |address: &str, engine: &str, key: &str| {
            let entry = json!({"vault_address": address, "engine_path": engine, "key_name": key});
            locate(&entry).map(|(_, url)| url.to_string())
        };
        assert_eq!(url("https://v.test:8200/", "a/b", "k").unwrap(), "https://v.test:8200/v1/a/b/decrypt/k");
        for (address, engine, key) in [
            ("https://v.test", "sops", "../../auth/token/revoke-self"),
            ("https://v.test", "auth/token/create?", "k"),
            ("https://v.test", "%2e%2e", "k"),
            ("https://v.test/v1/sys/seal#", "sops", "k"),
            ("https://v.test/v1/sys/seal?", "sops", "k"),
            ("https://user@v.test", "sops", "k"),
            ("unix:///run/vault.sock", "sops", "k"),
        ] {
            assert_eq!(url(address, engine, key), None, "{address} {engine} {key}");
        }
    }
}
