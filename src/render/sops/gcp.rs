//! Unwraps a data key with Google Cloud KMS, by the service account or user in `sops.gcp-kms`.

use super::ambient::Unwrapped;
use super::fault::Fault;
use super::keys::{is_path_segment, text};
use super::service::{self, Client, JSON, below, web_address};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

pub const NAME: &str = "sops.gcp-kms";
const LOGIN: &str = "Google's login service";
const SCOPE: &str = "https://www.googleapis.com/auth/cloudkms";

pub fn unwrap(mut client: Client, entry: &Value) -> Result<Unwrapped, Fault> {
    let resource = Some(text(entry, "resource_id")).filter(|it| is_key(it));
    let resource = resource.ok_or_else(|| Fault::malformed("a GCP resource ID"))?;
    let key = format!("GCP KMS for {resource}");
    let Some(settings) = service::settings(client.credentials, NAME)? else {
        return Unwrapped::by_agent(&client, key, NAME);
    };
    match text(&settings, "type") {
        "service_account" | "authorized_user" => {}
        "" => return Err(Fault::in_credentials(NAME, "has no type; use the JSON key of a service account")),
        // The other types name files, commands or URLs from which the agent would take a token.
        _ if client.has_cloud_identity() => {
            return Ok(Unwrapped::LeftToSops { key, variables: vec![("GOOGLE_CREDENTIALS", settings.to_string())] });
        }
        _ => {
            let complaint = "is of a type that borrows the agent's identity, which needs --cloud-identity and is not \
                             for tenants; use the JSON key of a service account";
            return Err(Fault::in_credentials(NAME, complaint));
        }
    }
    let universe = settings["universe_domain"].as_str().filter(|it| !it.is_empty()).unwrap_or("googleapis.com");
    let base = web_address(&format!("https://cloudkms.{universe}"))
        .ok_or_else(|| Fault::in_credentials(NAME, "has a universe_domain that is not a domain"))?;
    let token = access_token(&mut client, &settings)?;
    let bearer = format!("Bearer {}", client.secret(&token));
    let body = json!({"ciphertext": text(entry, "enc")}).to_string();
    let url = below(&base, &format!("v1/{resource}:decrypt"));
    let answer = client.ask(&key, &url, &[JSON, ("authorization", &bearer)], &body)?;
    let data_key = BASE64_STANDARD.decode(service::field(&key, &answer, "/plaintext")?);
    data_key.map(Unwrapped::DataKey).map_err(|_| service::unreadable(&key))
}

fn is_key(resource: &str) -> bool {
    let parts: Vec<_> = resource.split('/').collect();
    matches!(parts[..], ["projects", _, "locations", _, "keyRings", _, "cryptoKeys", _])
        && parts.iter().all(|part| is_path_segment(part))
}

fn access_token(client: &mut Client, settings: &Value) -> Result<String, Fault> {
    let address = settings["token_uri"].as_str().unwrap_or("https://oauth2.googleapis.com/token");
    let url = web_address(address).ok_or_else(|| Fault::in_credentials(NAME, "has a token_uri that is not a URL"))?;
    if settings["type"] == "authorized_user" {
        let [secret, refresh] =
            ["client_secret", "refresh_token"].map(|name| (name, client.secret(text(settings, name))));
        let grant = [("grant_type", "refresh_token"), ("client_id", text(settings, "client_id")), secret, refresh];
        return client.login(NAME, || client.access_token(LOGIN, &url, &grant));
    }
    let now = chrono::Utc::now().timestamp();
    let header = json!({"alg": "RS256", "typ": "JWT", "kid": text(settings, "private_key_id")});
    let issuer = text(settings, "client_email");
    let claims = json!({"iss": issuer, "scope": SCOPE, "aud": address, "iat": now - 10, "exp": now + 600});
    let key = service::rsa_key(text(settings, "private_key"), "").filter(|_| !issuer.is_empty());
    let assertion = key.and_then(|key| service::jwt(&key, &header, &claims));
    let assertion =
        assertion.ok_or_else(|| Fault::in_credentials(NAME, "needs client_email and an RSA private_key"))?;
    let grant =
        [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", client.secret(&assertion))];
    client.login(NAME, || client.access_token(LOGIN, &url, &grant))
}
