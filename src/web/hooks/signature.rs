//! Verifies the webhook signatures and tokens of each forge. Every comparison takes constant time. Pure.

use super::form::Payload;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// The headers that carry a hex HMAC-SHA256 of the body, each with the prefix of its value.
const HEX_SIGNATURES: [(&str, &str); 4] = [
    ("x-hub-signature-256", "sha256="),
    // Bitbucket's header. GitHub puts a SHA-1 signature here, which is not accepted.
    ("x-hub-signature", "sha256="),
    ("x-gitea-signature", ""),
    ("x-forgejo-signature", ""),
];

/// The signatures and token that a request carries. One valid one is enough, as Gitea sends several.
pub struct Claims {
    has_token: bool,
    signed: Vec<Signed>,
}

struct Signed {
    mac: Hmac<Sha256>,
    offered: Vec<Vec<u8>>,
    /// Set if the signature covers the JSON inside a form, and not the body.
    payload: Option<Payload>,
}

impl Claims {
    /// Returns `None` if the headers have neither a valid token nor a signature to check.
    pub fn of(headers: &HeaderMap, secret: &[u8]) -> Option<Self> {
        // Compare hashes, so that timing does not reveal even the secret's length.
        let is_secret = |token: &[u8]| Sha256::digest(token).as_slice().ct_eq(&Sha256::digest(secret)).into();
        let has_token = headers.get("x-gitlab-token").is_some_and(|token| is_secret(token.as_bytes()));
        let schemes = [over_body(headers, secret), over_payload(headers, secret), standard_webhooks(headers, secret)];
        let signed: Vec<_> = schemes.into_iter().flatten().filter(|scheme| !scheme.offered.is_empty()).collect();
        (has_token || !signed.is_empty()).then_some(Self { has_token, signed })
    }

    /// Takes the next piece of the body.
    pub fn take_in(&mut self, piece: &[u8]) {
        for scheme in &mut self.signed {
            match &mut scheme.payload {
                Some(payload) => scheme.mac.update(&payload.decode(piece)),
                None => scheme.mac.update(piece),
            }
        }
    }

    pub fn hold(self) -> bool {
        let matches = |scheme: &Signed| {
            scheme.payload.as_ref().is_none_or(Payload::is_whole)
                && scheme.offered.iter().any(|tag| scheme.mac.clone().verify_slice(tag).is_ok())
        };
        self.has_token || self.signed.iter().any(matches)
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn over_body(headers: &HeaderMap, secret: &[u8]) -> Option<Signed> {
    let offered = HEX_SIGNATURES.iter().filter_map(|(name, prefix)| text(headers, name)?.strip_prefix(prefix));
    Some(Signed {
        mac: Hmac::new_from_slice(secret).ok()?,
        offered: offered.flat_map(hex::decode).collect(),
        payload: None,
    })
}

/// Gitea and Forgejo sign the JSON before they put it in a form. GitHub signs the form.
fn over_payload(headers: &HeaderMap, secret: &[u8]) -> Option<Signed> {
    Some(Signed { payload: Some(Payload::default()), ..over_body(headers, secret)? })
}

/// GitLab's signing tokens. The timestamp's age is not checked, since a replay can only cause a poll.
fn standard_webhooks(headers: &HeaderMap, secret: &[u8]) -> Option<Signed> {
    let key = STANDARD.decode(secret.strip_prefix(b"whsec_")?).ok().filter(|key| !key.is_empty())?;
    let mut mac = Hmac::new_from_slice(&key).ok()?;
    mac.update(format!("{}.{}.", text(headers, "webhook-id")?, text(headers, "webhook-timestamp")?).as_bytes());
    let offered = text(headers, "webhook-signature")?.split(' ').filter_map(|entry| entry.strip_prefix("v1,")).take(8);
    Some(Signed { mac, offered: offered.flat_map(|tag| STANDARD.decode(tag)).collect(), payload: None })
}
