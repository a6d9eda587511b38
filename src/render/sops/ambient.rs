//! The agent's own cloud identity, which sops finds with the clouds' SDKs. It is used only under `--cloud-identity`.

use super::fault::Fault;
use super::service::Client;
use crate::render::program::Program;
use crate::render::scratch::Scratch;
use std::{env, fs};

/// How the variables start that the SDKs read.
const PREFIXES: [&str; 9] =
    ["AWS_", "GOOGLE_", "GCE_METADATA_", "CLOUDSDK_", "SOPS_GCP_KMS_", "AZURE_", "IDENTITY_", "MSI_", "IMDS_"];
/// The folders of the home folder that they read.
const FOLDERS: [&str; 3] = [".aws", ".config/gcloud", ".azure"];

pub type Variables = Vec<(&'static str, String)>;

pub enum Unwrapped {
    DataKey(Vec<u8>),
    /// sops is to try the key as the agent, with these further variables. `key` names it in messages.
    LeftToSops {
        key: String,
        variables: Variables,
    },
}

impl Unwrapped {
    /// For a key whose login, `name`, is not among the Sync's credentials.
    pub fn by_agent(client: &Client, key: String, name: &str) -> Result<Self, Fault> {
        if client.has_cloud_identity() {
            return Ok(Self::LeftToSops { key, variables: Vec::new() });
        }
        Err(Fault::NoCredentials(format!(
            "{key} needs {name} in decryption.credentials, or --cloud-identity unless the Sync is a tenant's"
        )))
    }
}

/// Gives sops the agent's cloud variables and files. Its home stays `scratch`, so it finds no age, SSH or PGP key.
pub fn lend(sops: Program, scratch: &Scratch, variables: &Variables) -> Program {
    for folder in FOLDERS {
        let link = scratch.path().join(folder);
        if let Some((own, parent)) = env::home_dir().map(|home| home.join(folder)).zip(link.parent()) {
            // Without the link, sops reports that it has no login.
            _ = fs::create_dir_all(parent).and_then(|()| std::os::unix::fs::symlink(own, &link));
        }
    }
    let own = env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    let own = own.filter(|(name, _)| PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
    let sops = own.fold(sops.with_network(), |sops, (name, value)| sops.env(&name, value));
    variables.iter().fold(sops, |sops, (name, value)| sops.env(name, value))
}
