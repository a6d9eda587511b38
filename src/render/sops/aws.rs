//! Unwraps a data key with AWS KMS, by the access key in `sops.aws-kms`.

use super::ambient::Unwrapped;
use super::fault::Fault;
use super::keys::text;
use super::service::{self, Client, FORM, web_address, xml_text};
use crate::model::text::one_line;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use ring::hmac;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use url::Url;

pub const NAME: &str = "sops.aws-kms";

struct Login<'a> {
    id: &'a str,
    secret: &'a str,
    /// Empty for a permanent key.
    session: &'a str,
}

/// One signed request.
struct Call<'a> {
    service: &'a str,
    region: &'a str,
    url: Url,
    headers: &'a [(&'a str, &'a str)],
    body: String,
}

pub fn unwrap(mut client: Client, entry: &Value) -> Result<Unwrapped, Fault> {
    let arn = text(entry, "arn");
    let (region, domain) = locate(arn).ok_or_else(|| Fault::malformed("an ARN"))?;
    let key = format!("AWS KMS for {}", one_line(arn, 200));
    let Some(settings) = service::settings(client.credentials, NAME)? else {
        return Unwrapped::by_agent(&client, key, NAME);
    };
    let [id, secret, session] =
        ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"].map(|name| text(&settings, name).trim());
    if id.is_empty() || secret.is_empty() {
        return Err(Fault::in_credentials(NAME, "needs aws_access_key_id and aws_secret_access_key"));
    }
    let mut login = Login { id, secret: client.secret(secret), session: client.secret(session) };
    let endpoint = |service: &str| {
        let usual = format!("https://{service}.{region}.{domain}");
        web_address(settings["endpoint_url"].as_str().unwrap_or(&usual))
            .ok_or_else(|| Fault::in_credentials(NAME, "has an endpoint_url that is not an http(s) URL"))
    };
    let assumed;
    let role = text(entry, "role");
    if !role.is_empty() {
        let sts = format!("AWS STS for {}", one_line(role, 200));
        let asked = [("Action", "AssumeRole"), ("Version", "2011-06-15"), ("RoleSessionName", "espalier")];
        let body = service::form(&[&asked[..], &[("RoleArn", role)]].concat());
        let call = Call { service: "sts", region, url: endpoint("sts")?, headers: &[FORM], body };
        assumed = client.login(&format!("{region} {role}"), || call.send(&client, &sts, &login))?;
        let part = |tag| xml_text(&assumed, tag).ok_or_else(|| service::unreadable(&sts));
        let secret = client.secret(part("SecretAccessKey")?);
        let session = client.secret(part("SessionToken")?);
        login = Login { id: part("AccessKeyId")?, secret, session };
    }
    let context = entry["context"].as_object().cloned().unwrap_or_default();
    let body = json!({"KeyId": arn, "CiphertextBlob": text(entry, "enc"), "EncryptionContext": context}).to_string();
    let headers = &[("content-type", "application/x-amz-json-1.1"), ("x-amz-target", "TrentService.Decrypt")];
    let answer = Call { service: "kms", region, url: endpoint("kms")?, headers, body }.send(&client, &key, &login)?;
    let data_key = BASE64_STANDARD.decode(service::field(&key, &answer, "/Plaintext")?);
    data_key.map(Unwrapped::DataKey).map_err(|_| service::unreadable(&key))
}

/// The region of a key's ARN, and its partition's domain. The region becomes part of a host name, so it is checked.
fn locate(arn: &str) -> Option<(&str, &'static str)> {
    let ["arn", partition, "kms", region, _, _] = arn.splitn(6, ':').collect::<Vec<_>>()[..] else { return None };
    let domain = match partition {
        "aws" | "aws-us-gov" => "amazonaws.com",
        "aws-cn" => "amazonaws.com.cn",
        "aws-eusc" => "amazonaws.eu",
        "aws-iso" => "c2s.ic.gov",
        "aws-iso-b" => "sc2s.sgov.gov",
        _ => return None,
    };
    let (words, number) = region.rsplit_once('-')?;
    let is_region = words.bytes().all(|it| it.is_ascii_lowercase() || it == b'-') && number.parse::<u8>().is_ok();
    is_region.then_some((region, domain))
}

impl Call<'_> {
    /// Signs the request with Signature Version 4. `name` names the service in messages.
    fn send(&self, client: &Client, name: &str, login: &Login) -> Result<String, Fault> {
        let now = chrono::Utc::now();
        let time = now.format("%Y%m%dT%H%M%SZ").to_string();
        let host = &self.url[url::Position::BeforeHost..url::Position::AfterPort];
        let mut headers = [self.headers, &[("host", host), ("x-amz-date", &time)]].concat();
        headers.extend((!login.session.is_empty()).then_some(("x-amz-security-token", login.session)));
        headers.sort_unstable();
        let names = headers.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(";");
        let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let hash = |text: &str| hex::encode(Sha256::digest(text));
        let request = format!("POST\n{}\n\n{lines}\n{names}\n{}", self.url.path(), hash(&self.body));
        let scope = format!("{}/{}/{}/aws4_request", now.format("%Y%m%d"), self.region, self.service);
        let statement = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(&request));
        let mac = |key: Vec<u8>, part: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
        };
        let signature =
            hex::encode(scope.split('/').chain([&*statement]).fold(format!("AWS4{}", login.secret).into(), mac));
        let id = login.id;
        let authorization =
            format!("AWS4-HMAC-SHA256 Credential={id}/{scope}, SignedHeaders={names}, Signature={signature}");
        headers.push(("authorization", &authorization));
        client.ask(name, &self.url, &headers, &self.body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arn_leads_only_to_a_region_of_its_partition() {
        assert_eq!(locate("arn:aws:kms:eu-west-1:1:key/a"), Some(("eu-west-1", "amazonaws.com")));
        assert_eq!(locate("arn:aws-cn:kms:cn-north-1:1:alias/a:b"), Some(("cn-north-1", "amazonaws.com.cn")));
        for region in ["", "other.test/", "other.test#-1", "s3-us-west-2", "s3"] {
            assert_eq!(locate(&format!("arn:aws:kms:{region}:1:key/a")), None, "{region}");
        }
    }
}
