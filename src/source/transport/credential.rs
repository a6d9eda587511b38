//! One way of logging in over HTTP.

use crate::model::SecretData;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

/// GitHub requires this user name with a token, and most other forges accept any.
pub const TOKEN_USER: &str = "x-access-token";

/// An `Authorization` header. Has no `Debug`, so that it cannot be logged.
#[derive(Clone)]
pub struct Login {
    pub header: String,
    /// Where the login came from, for messages.
    pub source: &'static str,
    pub(super) secret: String,
}

pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

impl Login {
    pub fn password(user: &str, password: &str, source: &'static str) -> Self {
        let secret = if password.is_empty() { user } else { password };
        Self { header: basic(user, password), source, secret: secret.to_owned() }
    }

    pub(super) fn bearer(token: &str, source: &'static str) -> Self {
        Self { header: format!("Bearer {token}"), source, secret: token.to_owned() }
    }

    /// Masks this login's secret in `text`, since some servers echo what they were sent.
    pub fn redact(&self, text: &str) -> String {
        let encoded = self.header.rsplit(' ').next().unwrap_or_default();
        let secrets = [encoded, &self.secret].into_iter().filter(|secret| !secret.is_empty());
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}

/// Reads a one-line key, without a BOM or a trailing newline. Returns `None` if it is missing or empty.
pub fn line(keys: &SecretData, name: &str) -> Option<String> {
    keys.line(name).map(|value| value.trim_start_matches('\u{feff}').to_owned()).filter(|value| !value.is_empty())
}
