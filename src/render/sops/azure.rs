//! Unwraps a data key with Azure Key Vault, by the service principal in `sops.azure-kv`.

use super::ambient::Unwrapped;
use super::fault::Fault;
use super::keys::{is_path_segment, text};
use super::service::{self, Client, JSON, below, web_address};
use crate::network::variable;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine as _};
use openssl::hash::MessageDigest;
use openssl::x509::X509;
use serde_json::{Value, json};
use url::Url;

pub const NAME: &str = "sops.azure-kv";
const LOGIN: &str = "Azure's login service";
const PUBLIC_AUTHORITY: &str = "https://login.microsoftonline.com";
const CLOUDS: [&str; 3] = ["azure.net", "azure.cn", "usgovcloudapi.net"];

pub fn unwrap(mut client: Client, entry: &Value) -> Result<Unwrapped, Fault> {
    let name = text(entry, "name");
    let version = text(entry, "version");
    let is_key = is_path_segment(name) && (version.is_empty() || is_path_segment(version));
    let vault =
        web_address(text(entry, "vault_url")).filter(|url| is_key && url.scheme() == "https" && url.path() == "/");
    let vault = vault.ok_or_else(|| Fault::malformed("a Key Vault address or key"))?;
    let key = format!("Azure Key Vault for {vault}keys/{name}");
    let settings = service::settings(client.credentials, NAME)?;
    if settings.is_none() && !client.has_cloud_identity() {
        return Unwrapped::by_agent(&client, key, NAME);
    }
    let own_authority = settings.as_ref().and_then(|it| it["authorityHost"].as_str()).filter(|it| !it.is_empty());
    let agents_authority = || client.has_cloud_identity().then(|| variable(&["AZURE_AUTHORITY_HOST"])).flatten();
    let authority = own_authority.map(String::from).or_else(agents_authority).unwrap_or(PUBLIC_AUTHORITY.into());
    let authority =
        web_address(&authority).ok_or_else(|| Fault::in_credentials(NAME, "needs a URL as authorityHost"))?;
    let audience = audience(&vault, &authority).ok_or_else(|| {
        Fault::Refused(format!("{vault} is not the address of an Azure Key Vault, so it gets no token"))
    })?;
    let Some(settings) = &settings else { return Unwrapped::by_agent(&client, key, NAME) };
    let has = |fields: &[&str]| fields.iter().all(|field| !text(settings, field).is_empty());
    let [tenant, id, proof] = match () {
        () if has(&["tenantId", "clientId", "clientSecret"]) => ["tenantId", "clientId", "clientSecret"],
        () if has(&["tenantId", "clientId", "clientCertificate"]) => ["tenantId", "clientId", "clientCertificate"],
        () if has(&["tenant", "appId", "password"]) => ["tenant", "appId", "password"],
        () if has(&["clientId"]) => return managed_identity(&client, key, text(settings, "clientId")),
        () => {
            return Err(Fault::in_credentials(NAME, "needs tenantId, clientId, and clientSecret or clientCertificate"));
        }
    };
    let tenant = text(settings, tenant);
    let id = text(settings, id);
    if !is_path_segment(tenant) {
        return Err(Fault::in_credentials(NAME, "has a tenant that is neither an ID nor a domain"));
    }
    let login = below(&authority, &format!("{tenant}/oauth2/v2.0/token"));
    let scope = format!("https://{audience}/.default");
    let mut grant = vec![("grant_type", "client_credentials"), ("client_id", id), ("scope", &scope)];
    let signed;
    if proof == "clientCertificate" {
        let unusable = "needs a certificate and its RSA key, in PEM form, as clientCertificate";
        signed = assertion(settings, id, &login).ok_or_else(|| Fault::in_credentials(NAME, unusable))?;
        grant.push(("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"));
        grant.push(("client_assertion", client.secret(&signed)));
    } else {
        grant.push(("client_secret", client.secret(text(settings, proof))));
    }
    let token = client.login(&scope, || client.access_token(LOGIN, &login, &grant))?;
    let bearer = format!("Bearer {}", client.secret(&token));
    let mut url = below(&vault, &format!("keys/{name}/{version}/decrypt"));
    url.set_query(Some("api-version=7.4"));
    let body = json!({"alg": "RSA-OAEP-256", "value": text(entry, "enc")}).to_string();
    let answer = client.ask(&key, &url, &[JSON, ("authorization", &bearer)], &body)?;
    let data_key = BASE64_URL_SAFE_NO_PAD.decode(service::field(&key, &answer, "/value")?.trim_end_matches('='));
    data_key.map(Unwrapped::DataKey).map_err(|_| service::unreadable(&key))
}

/// The domain that a token for `vault` is made for. It opens every vault there, so the file must not name just any
/// host: only a vault of one of Azure's clouds, or of the domain that a private authority is in.
fn audience<'a>(vault: &'a Url, authority: &Url) -> Option<&'a str> {
    let (_, audience) = vault.domain()?.split_once('.')?;
    let cloud = audience.strip_prefix("vault.").or(audience.strip_prefix("managedhsm."))?;
    let is_private = authority.domain().and_then(|it| it.split_once('.')).is_some_and(|(_, domain)| domain == cloud);
    (CLOUDS.contains(&cloud) || is_private && cloud.contains('.')).then_some(audience)
}

fn managed_identity(client: &Client, key: String, id: &str) -> Result<Unwrapped, Fault> {
    if !client.has_cloud_identity() {
        let complaint = "names a managed identity of the agent, which needs --cloud-identity and is not for tenants; \
                         add tenantId and clientSecret";
        return Err(Fault::in_credentials(NAME, complaint));
    }
    let only_that = ("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential".into());
    Ok(Unwrapped::LeftToSops { key, variables: vec![("AZURE_CLIENT_ID", id.into()), only_that] })
}

/// Proves that the client holds the key of its certificate.
fn assertion(settings: &Value, id: &str, login: &Url) -> Option<String> {
    let pem = text(settings, "clientCertificate");
    let key = service::rsa_key(pem, text(settings, "clientCertificatePassword"))?;
    let mut chain = X509::stack_from_pem(pem.as_bytes()).ok()?;
    let own = chain.iter().position(|it| it.public_key().is_ok_and(|public| public.public_eq(&key)))?;
    chain[..=own].rotate_right(1);
    let thumbprint = BASE64_URL_SAFE_NO_PAD.encode(chain[0].digest(MessageDigest::sha1()).ok()?);
    let mut header = json!({"alg": "RS256", "typ": "JWT", "x5t": thumbprint});
    if settings["clientCertificateSendChain"] == true {
        header["x5c"] = chain.iter().filter_map(|it| Some(BASE64_STANDARD.encode(it.to_der().ok()?))).collect();
    }
    let now = chrono::Utc::now().timestamp();
    let nonce = format!("{:032x}", fastrand::u128(..));
    let claims = json!({"aud": login.as_str(), "iss": id, "sub": id, "jti": nonce, "nbf": now - 10, "exp": now + 590});
    service::jwt(&key, &header, &claims)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_only_to_a_key_vault() {
        let of = |vault: &str, authority: &str| {
            let [vault, authority] = [vault, authority].map(|it| Url::parse(it).unwrap());
            audience(&vault, &authority).map(String::from)
        };
        assert_eq!(of("https://a.vault.azure.net", PUBLIC_AUTHORITY).unwrap(), "vault.azure.net");
        assert_eq!(of("https://a.managedhsm.azure.cn", PUBLIC_AUTHORITY).unwrap(), "managedhsm.azure.cn");
        assert_eq!(of("https://a.vault.corp.test", "https://login.corp.test").unwrap(), "vault.corp.test");
        for vault in ["a.vault.corp.test", "a.vault.azure.net.other.test", "a.blob.azure.net", "127.0.0.1"] {
            assert_eq!(of(&format!("https://{vault}"), PUBLIC_AUTHORITY), None, "{vault}");
        }
        assert_eq!(of("https://a.vault.test", "https://login.test"), None);
    }
}
