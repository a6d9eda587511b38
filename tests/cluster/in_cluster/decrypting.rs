//! What a tenant's encrypted files and credentials can make the agent do.

use super::*;

/// A ConfigMap whose metadata lists `keys`. No test here gets as far as its ciphertext.
fn sealed(keys: Value) -> Value {
    config_map("c", "ENC[AES256_GCM,data:x]").with(json!({"sops": keys.with(json!({"mac": "ENC[AES256_GCM,data:x]"}))}))
}

#[test]
fn a_tenants_keys_lead_to_no_private_address_and_never_to_the_agents_identity() {
    let w = world();
    let tenant = w.tenant_namespace();
    let service = Server::http(|_| Reply::new(403, ""));
    let private = service.url.replace("127.0.0.1", "localhost");
    let onward = private.clone();
    let standby = Server::http(move |it| Reply::new(307, "").with_header("location", &format!("{onward}{}", it.path)));
    let vault = |address: &str| json!({"hc_vault": [{"vault_address": address, "engine_path": "e", "key_name": "k"}]});
    let aws = json!({"kms": [{"arn": "arn:aws:kms:xx-lab-1:1:key/k"}]});
    let gcp = json!({"gcp_kms": [{"resource_id": "projects/p/locations/l/keyRings/r/cryptoKeys/k"}]});
    let token = json!({"sops.vault-token": "own"});
    let access_key = json!({"aws_access_key_id": "a", "aws_secret_access_key": "b", "endpoint_url": private});
    let user = json!({"type": "authorized_user", "token_uri": private, "universe_domain": "cloud.test"});
    let borrowed = json!({"type": "external_account", "credential_source": {"url": service.url}});
    let cases = [
        ("vault", vault(&private), token.clone(), "private address"),
        ("standby", vault(&standby.url), token, "private address"),
        ("no-token", vault(&service.url), json!({}), "needs sops.vault-token"),
        ("aws", aws.clone(), json!({"sops.aws-kms": access_key.to_string()}), "private address"),
        ("no-key", aws, json!({}), "needs sops.aws-kms"),
        ("gcp", gcp.clone(), json!({"sops.gcp-kms": user.to_string()}), "private address"),
        ("borrowed", gcp, json!({"sops.gcp-kms": borrowed.to_string()}), "not for tenants"),
    ];
    cases.iter().for_each(|(name, keys, ..)| _ = w.repo.write(&format!("{name}/c.yaml"), sealed(keys.clone())));
    w.repo.commit();
    for name in ["VAULT_ADDR", "AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT"] {
        w.set_env(name, &service.url);
    }
    w.set_env("GCE_METADATA_HOST", service.url.trim_start_matches("http://"));
    w.set_env("VAULT_TOKEN", "the-agents");
    let (_server, _agent) = (w.repo.serve(), w.controller(&["--cloud-identity", "--tenant-hosts", "*,127.0.0.1"]));
    for (name, _, credentials, complaint) in cases {
        w.api.create(&resource_path("secrets", &tenant, ""), &secret(name, credentials));
        let decryption = json!({"credentials": {"secretRef": {"name": name}}});
        w.declare(&tenant, name, json!({"serviceAccountName": "deployer", "decryption": decryption}));
        let ready = || condition(&w.get_in(&tenant, "syncs", name), "Ready");
        until(&format!("{name} to fail"), || ready()["status"] == "False");
        assert!(ready()["message"].as_str().unwrap().contains(complaint), "{name}: {}", ready());
    }
    assert!(service.requests().is_empty() && !standby.requests().is_empty());
}
