//! Files that are encrypted with a cloud's KMS, against a stand-in on loopback.
//!
//! The real sops encrypts through the same stand-in, so that has to speak as the clouds' SDKs expect, and checks their
//! signatures as it does espalier's.

use super::*;
use crate::git_proxy::{Relay, tunnel};
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use espalier_lab::{Certificates, Edit as _, Request};
use openssl::hash::MessageDigest;
use openssl::x509::X509;
use ring::hmac;
use sha2::{Digest as _, Sha256};

const ARN: &str = "arn:aws:kms:xx-lab-1:111122223333:key/main";
const GCP_KEY: &str = "projects/lab/locations/global/keyRings/ring/cryptoKeys/main";
const AZURE_KEY: &str = "https://lab.vault.cloud.test/keys/main/1";
const BEARER: &str = "Bearer marker-access";

struct Cloud {
    plain: Server,
    secure: Server,
    /// Serves TLS, and is the key of the service account and of the service principal.
    identity: Certificates,
    _proxy: Relay,
}

impl Cloud {
    /// Gives the world an identity in each cloud, and points every endpoint, proxy and metadata address at loopback.
    fn start(w: &World) -> Self {
        let names = "subjectAltName=DNS:cloudkms.cloud.test,DNS:login.cloud.test,DNS:lab.vault.cloud.test";
        let request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=cloud", "-addext", names];
        w.tool("openssl", &request).args(["-keyout", "cloud.key", "-out", "cloud.crt"]).run().ok();
        let [certificate, key] = ["cloud.crt", "cloud.key"].map(|it| fs::read_to_string(w.home.join(it)).unwrap());
        let identity = Certificates { authority: certificate.clone(), certificate, key };
        let answering = || {
            let signer = X509::from_pem(identity.certificate.as_bytes()).unwrap();
            move |request: &Request| answer(request, &signer)
        };
        let (plain, secure) = (Server::http(answering()), Server::https(&identity, answering()));
        let proxy = Relay::start(&secure.url, u64::MAX, tunnel);
        for name in ["HTTP_PROXY", "AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "SOPS_GCP_KMS_ENDPOINT"] {
            w.set_env(name, &plain.url);
        }
        for (name, value) in [
            ("HTTPS_PROXY", &*format!("http://{}", proxy.address)),
            ("NO_PROXY", "127.0.0.1"),
            ("SSL_CERT_FILE", w.home.join("cloud.crt").to_str().unwrap()),
            ("GCE_METADATA_HOST", plain.url.trim_start_matches("http://")),
            ("SOPS_GCP_KMS_CLIENT_TYPE", "rest"),
            ("GOOGLE_OAUTH_ACCESS_TOKEN", "marker-access"),
            ("AZURE_AUTHORITY_HOST", "https://login.cloud.test"),
            ("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential"),
            ("IDENTITY_ENDPOINT", &format!("{}/identity", plain.url)),
            ("IDENTITY_HEADER", "lab"),
        ] {
            w.set_env(name, value);
        }
        w.write(".aws/credentials", "[default]\naws_access_key_id = agent\naws_secret_access_key = marker-agent\n");
        Self { plain, secure, identity, _proxy: proxy }
    }

    fn requests(&self) -> Vec<Request> {
        [self.plain.requests(), self.secure.requests()].concat()
    }
}

fn answer(request: &Request, signer: &X509) -> Reply {
    let path = request.path.split('?').next().unwrap();
    let ok = |body: Value| Reply::of_json(200, &body);
    let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    // The stand-in's ciphertext is the data key backwards.
    let turned = |field: &str, engine: &base64::engine::GeneralPurpose| {
        let bytes = engine.decode(body[field].as_str().unwrap()).unwrap();
        engine.encode(bytes.into_iter().rev().collect::<Vec<_>>())
    };
    let token = json!({"access_token": "marker-access", "expires_on": "4102444800", "token_type": "Bearer"});
    match path {
        "/" => match (aws_caller(request).as_deref(), request.header("x-amz-target")) {
            (None, _) => Reply::of_json(400, &json!({"__type": "InvalidSignatureException"})),
            (_, None) => Reply::new(200, ASSUMED),
            (Some(caller), _) if body["EncryptionContext"]["role"].is_string() != (caller == "role") => {
                Reply::of_json(400, &json!({"__type": "AccessDeniedException"}))
            }
            (_, Some("TrentService.Encrypt")) => ok(json!({"CiphertextBlob": turned("Plaintext", &BASE64_STANDARD)})),
            _ => ok(json!({"Plaintext": turned("CiphertextBlob", &BASE64_STANDARD)})),
        },
        "/identity" => ok(token),
        "/token" | "/tenant/oauth2/v2.0/token" if is_logged_in(request, signer) => ok(token),
        "/token" | "/tenant/oauth2/v2.0/token" => Reply::of_json(401, &json!({"error": "invalid_client"})),
        _ if request.header("authorization") != Some(BEARER) => Reply::new(401, "").with_header(
            "www-authenticate",
            r#"Bearer authorization="https://login.cloud.test/tenant", resource="https://vault.cloud.test""#,
        ),
        "/keys/main/1/encrypt" | "/keys/main/1/decrypt" if body["alg"] == "RSA-OAEP-256" => {
            ok(json!({"value": turned("value", &BASE64_URL_SAFE_NO_PAD)}))
        }
        _ => match path.strip_prefix(&format!("/v1/{GCP_KEY}")) {
            Some(":encrypt") => ok(json!({"ciphertext": turned("plaintext", &BASE64_STANDARD)})),
            Some(":decrypt") => ok(json!({"plaintext": turned("ciphertext", &BASE64_STANDARD)})),
            _ => Reply::new(404, ""),
        },
    }
}

const ASSUMED: &str = "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>role</AccessKeyId>\
    <SecretAccessKey>marker-role</SecretAccessKey><SessionToken>marker-session</SessionToken>\
    </Credentials></AssumeRoleResult></AssumeRoleResponse>";

/// The access key that has signed the request. Its secret is its name after `marker-`.
fn aws_caller(request: &Request) -> Option<String> {
    let part = |name: &str| request.header("authorization")?.split_once(&format!("{name}="))?.1.split(',').next();
    let ((caller, scope), names) = (part("Credential")?.split_once('/')?, part("SignedHeaders")?);
    let lines: Option<String> = names.split(';').map(|it| Some(format!("{it}:{}\n", request.header(it)?))).collect();
    let canonical = format!("POST\n/\n\n{}\n{names}\n{}", lines?, hex::encode(Sha256::digest(&request.body)));
    let time = request.header("x-amz-date")?;
    let statement = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hex::encode(Sha256::digest(canonical)));
    let mut key = format!("AWS4marker-{caller}").into_bytes();
    for step in scope.split('/').chain([&*statement]) {
        key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), step.as_bytes()).as_ref().into();
    }
    let service = if request.header("x-amz-target").is_some() { "kms" } else { "sts" };
    let is_whole = names.contains("host") && (caller == "role") == names.contains("x-amz-security-token");
    (hex::encode(key) == part("Signature")?
        && is_whole
        && scope.ends_with(&format!("/xx-lab-1/{service}/aws4_request")))
    .then(|| caller.into())
}

fn is_logged_in(request: &Request, signer: &X509) -> bool {
    url::form_urlencoded::parse(&request.body).any(|(name, value)| match &*name {
        "client_secret" => value == "marker-secret",
        "assertion" | "client_assertion" => {
            let (signed, signature) = value.rsplit_once('.').unwrap();
            let key = signer.public_key().unwrap();
            let mut verifier = openssl::sign::Verifier::new(MessageDigest::sha256(), &key).unwrap();
            verifier.verify_oneshot(&BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap(), signed.as_bytes()).unwrap()
        }
        _ => false,
    })
}

#[test]
fn aws_kms_is_asked_with_the_syncs_access_key_and_the_files_role_and_context() {
    let w = world();
    let cloud = Cloud::start(&w);
    let login = |secret: &str| {
        let text =
            format!("aws_access_key_id: team\r\naws_secret_access_key: {secret}\r\nendpoint_url: {}", cloud.plain.url);
        keyed(&w, &[("sops.aws-kms", &text)])
    };
    let role = format!("{ARN}+arn:aws:iam::111122223333:role/reader");
    for flags in [&["--kms", ARN][..], &["--kms", &role, "--encryption-context", "role:reader"]] {
        seal_with(&w, "c.yaml", config_map("c", "word"), flags);
        let before = cloud.requests().len();
        assert_eq!(value(rendering(&w, login("marker-team")).args(["--cloud-identity"]).run()), "word");
        assert_eq!(aws_caller(&cloud.requests()[before]).unwrap(), "team");
        let refused = rendering(&w, login("marker-wrong")).args(["--cloud-identity"]).run().failed();
        refused.says("InvalidSignatureException").never_says("marker");
    }
    render(&w, keyed(&w, &[("sops.aws-kms", "marker: [")])).failed().says("sops.aws-kms").never_says("marker");
}

#[test]
fn gcp_kms_is_asked_as_the_syncs_service_account_and_no_file_that_it_names_is_read() {
    let w = world();
    let cloud = Cloud::start(&w);
    for name in ["a", "b"] {
        seal_with(&w, &format!("{name}.yaml"), config_map(name, "word"), &["--gcp-kms", GCP_KEY]);
    }
    let with = |fields: Value| {
        let account = json!({"universe_domain": "cloud.test", "token_uri": "https://login.cloud.test/token"});
        render(&w, keyed(&w, &[("sops.gcp-kms", &account.with(fields).to_string())]))
    };
    let account = json!({"type": "service_account", "client_email": "a@lab.test", "private_key": cloud.identity.key});
    assert_eq!(value(with(account.clone())), "word");
    let user = |secret: &str| json!({"type": "authorized_user", "client_secret": secret, "refresh_token": "marker"});
    assert_eq!(value(with(user("marker-secret"))), "word");
    with(user("marker-wrong")).failed().says("invalid_client").never_says("marker");
    with(account.with(json!({"private_key": "marker"}))).failed().says("private_key").never_says("marker");

    let before = cloud.requests().len();
    let source = json!({"file": w.write("token", "marker-token")});
    let borrowed = json!({"type": "external_account", "token_url": cloud.plain.url, "credential_source": source});
    with(borrowed).failed().says("--cloud-identity");
    assert_eq!(cloud.requests().len(), before);
}

#[test]
fn azure_key_vault_is_asked_as_the_syncs_service_principal_in_each_of_its_forms() {
    let w = world();
    let cloud = Cloud::start(&w);
    let sealed = seal_with(&w, "c.yaml", config_map("c", "word"), &["--azure-kv", AZURE_KEY]);
    let text = |fields: Value| json!({"authorityHost": "https://login.cloud.test"}).with(fields).to_string();
    let with = |fields: Value| rendering(&w, keyed(&w, &[("sops.azure-kv", &text(fields))]));
    let principal = |fields: Value| json!({"tenantId": "tenant", "clientId": "app"}).with(fields);
    let secret = principal(json!({"clientSecret": "marker-secret"}));
    let pem = format!("{}{}", cloud.identity.certificate, cloud.identity.key);
    let certificate = principal(json!({"clientCertificate": pem, "clientCertificateSendChain": true}));
    assert_eq!([secret.clone(), certificate].map(|login| value(with(login).run())), ["word"; 2]);
    with(principal(json!({"clientSecret": "marker-wrong"}))).run().failed().says("invalid_client").never_says("marker");

    let from_az = text(json!({"tenant": "tenant", "appId": "app", "password": "marker-secret"}));
    let spec = keyed(&w, &[]);
    let utf16: Vec<_> = format!("\u{feff}{from_az}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(w.home.join("credentials/sops.azure-kv"), utf16).unwrap();
    assert_eq!(value(render(&w, spec)), "word");

    with(json!({"clientId": "managed"})).run().failed().says("--cloud-identity");
    assert_eq!(value(with(json!({"clientId": "managed"})).args(["--cloud-identity"]).run()), "word");
    assert!(cloud.requests().iter().any(|request| request.path.contains("client_id=managed")));

    let before = cloud.requests().len();
    w.repo.write("c.yaml", sealed.replace("lab.vault.cloud.test", "cloudkms.cloud.test"));
    with(secret).run().failed().says("gets no token");
    assert_eq!(cloud.requests().len(), before);
}

#[test]
fn the_agents_cloud_identity_is_used_only_under_its_flag_and_its_age_key_never() {
    let w = world();
    let cloud = Cloud::start(&w);
    let as_agent = || rendering(&w, json!({"decryption": {}})).args(["--cloud-identity"]).run();
    for flags in [["--kms", ARN], ["--gcp-kms", GCP_KEY], ["--azure-kv", AZURE_KEY]] {
        seal_with(&w, "c.yaml", config_map("c", "word"), &flags);
        let before = cloud.requests().len();
        render(&w, json!({"decryption": {}})).failed().says("c.yaml").says("--cloud-identity");
        rendering(&w, json!({})).args(["--cloud-identity"]).run().failed().says("decryption.credentials");
        assert_eq!(cloud.requests().len(), before);
        assert_eq!(value(as_agent()), "word");
    }
    assert!(w.home.join(".aws/credentials").exists());

    new_key(&w, "keys");
    w.write(".config/sops/age/keys.txt", fs::read_to_string(w.home.join("keys/main.agekey")).unwrap());
    seal(&w, "c.yaml", config_map("c", "word"), &["--kms", ARN]);
    w.write(".aws/credentials", "[default]\naws_access_key_id = agent\naws_secret_access_key = marker-wrong\n");
    as_agent().failed().says("the agent's cloud identity got no key").never_says("marker");
}
