//! Trades a GitHub App's key for an installation token.

use super::client::Call;
use super::credential::{Login, TOKEN_USER, line};
use super::refusal;
use crate::model::SecretData;
use crate::model::text::one_line;
use crate::network::Deadline;
use crate::source::access::Access;
use crate::source::address::{Address, Endpoint, Scheme, github_api};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use std::io::{self, Read};

pub const ID: &str = "githubAppID";

pub fn keys<'a>(target: &Endpoint, access: &'a Access) -> Option<&'a SecretData> {
    access.secrets_for(target).filter(|keys| keys.get(ID).is_some())
}

pub fn login(keys: &SecretData, target: &Endpoint, access: &Access, deadline: &Deadline) -> io::Result<Login> {
    let base = line(keys, "githubAppBaseURL").unwrap_or_else(|| github_api(&target.site()));
    let Ok(Address::Remote(base @ Endpoint { scheme: Scheme::Http | Scheme::Https, .. })) = Address::parse(&base)
    else {
        return Err(refusal("githubAppBaseURL is not an HTTPS URL"));
    };
    let bearer = format!("Bearer {}", signed_claim(keys)?);
    let ask = |rest: &str, body: Option<&[u8]>| {
        let headers = &[("accept", "application/vnd.github+json"), ("content-type", "application/json")];
        let response =
            Call { base: &base, rest, headers, authorization: Some(&bearer), body }.send(access, deadline)?;
        let status = response.status();
        let answer: Value =
            serde_json::from_reader(response.into_body().into_reader().take(1 << 20)).unwrap_or_default();
        let said = one_line(answer["message"].as_str().unwrap_or_default(), 200);
        let refused = || refusal(format!("GitHub refused the App a token (HTTP {status}: {said})"));
        status.is_success().then_some(answer).ok_or_else(refused)
    };
    let installation = match line(keys, "githubAppInstallationID") {
        Some(id) => id,
        None => {
            let repository = target.path.trim_matches('/').trim_end_matches(".git");
            ask(&format!("/repos/{repository}/installation"), None)?["id"].to_string()
        }
    };
    let only_reading = json!({"permissions": {"contents": "read"}}).to_string();
    let answer = ask(&format!("/app/installations/{installation}/access_tokens"), Some(only_reading.as_bytes()))?;
    let token = answer["token"].as_str().ok_or_else(|| refusal("GitHub's answer to the App has no token"))?;
    Ok(Login::password(TOKEN_USER, token, "the GitHub App's token"))
}

/// A JWT, backdated a minute for clock skew, that expires within GitHub's limit of ten minutes.
fn signed_claim(keys: &SecretData) -> io::Result<String> {
    let key = match PrivateKeyDer::from_pem_slice(keys.get("githubAppPrivateKey").unwrap_or_default()) {
        Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
        Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
        _ => None,
    };
    let unusable = || refusal("githubAppPrivateKey is missing, or is not an RSA key in PEM form");
    let key = key.ok_or_else(unusable)?;
    let now = chrono::Utc::now().timestamp();
    let parts =
        [json!({"alg": "RS256", "typ": "JWT"}), json!({"iss": line(keys, ID), "iat": now - 60, "exp": now + 480})];
    let claim = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    let random = ring::rand::SystemRandom::new();
    key.sign(&RSA_PKCS1_SHA256, &random, claim.as_bytes(), &mut signature).map_err(|_| unusable())?;
    Ok(format!("{claim}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}
