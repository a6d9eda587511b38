//! Tries a file's keys with the Sync's credentials, until enough of its key groups are open.

use super::ambient::{Unwrapped, Variables};
use super::fault::Fault;
use super::keys::{Group, Keys, Provider};
use super::service::Client;
use super::{age, aws, azure, gcp, vault};
use crate::model::error::first_few;
use crate::model::{Code, SecretData, SyncError};
use crate::render::{RenderContext, failure};
use serde_json::Value;

/// Each key may cost a request or an RSA operation, and the file chooses how many there are.
const MAX_KEYS: usize = 256;

/// What sops gets to see of a file's keys, and why it does not get the others.
#[derive(Default)]
pub struct Offer {
    pub groups: Vec<Group>,
    pub identities: Vec<String>,
    /// Present if sops is to use the agent's cloud identity.
    pub ambient: Option<Variables>,
    left_to_sops: Vec<String>,
    unwrapped: usize,
    faults: Vec<Fault>,
}

impl Offer {
    /// The file's age keys, if the Sync has any of its own.
    pub fn of_age(keys: &Keys, credentials: &SecretData) -> Self {
        let mut offer = Self { groups: keys.age_only(), identities: age::identities(credentials), ..Self::default() };
        if offer.groups.iter().any(|group| !group.is_empty()) {
            let advice = "add its key there as *.agekey, or run sops updatekeys";
            let text = format!("it is not encrypted for any age key in decryption.credentials; {advice}");
            offer.faults.push(Fault::NoCredentials(text));
        }
        if offer.identities.is_empty() {
            offer.groups.iter_mut().for_each(Vec::clear);
        }
        offer
    }

    pub fn may_suffice(&self, keys: &Keys) -> bool {
        self.groups.iter().filter(|group| !group.is_empty()).count() >= keys.needed
    }

    /// Adds what the other kinds of key give. Returns false if they give nothing.
    pub fn widen(
        &mut self,
        ctx: &RenderContext,
        file: &str,
        is_foreign: bool,
        keys: &Keys,
        credentials: &SecretData,
    ) -> Result<bool, SyncError> {
        let placed = keys.groups.iter().enumerate().flat_map(|(at, group)| group.iter().map(move |key| (at, key)));
        let mut others: Vec<_> = placed.filter(|(_, (provider, _))| *provider != Provider::Age).collect();
        if others.len() > MAX_KEYS {
            return Err(crate::model::limits::exceeded(format!("the number of keys of {file}"), MAX_KEYS));
        }
        // A PGP key needs no network, so those go first.
        others.sort_by_key(|(_, (provider, _))| *provider != Provider::Pgp);
        let mut is_open = vec![false; keys.groups.len()];
        let mut ambient = Vec::new();
        for (at, (provider, entry)) in others {
            if is_open[at] || self.unwrapped >= keys.needed {
                continue;
            }
            ctx.check_deadline(file)?;
            match unwrap(ctx, credentials, *provider, entry, is_foreign) {
                Ok(Unwrapped::DataKey(share)) => {
                    let age::Rewrapped { identity, entry } = age::rewrap(&share)
                        .map_err(|error| failure(format!("cannot hand the key of {file} to sops: {error}")))?;
                    self.identities.push(identity);
                    self.groups[at] = vec![(Provider::Age, entry)];
                    self.unwrapped += 1;
                    is_open[at] = true;
                }
                Ok(Unwrapped::LeftToSops { key, variables }) => ambient.push((at, (*provider, entry), key, variables)),
                Err(fault) if self.faults.contains(&fault) => {}
                Err(fault) => self.faults.push(fault),
            }
        }
        ambient.retain(|(at, ..)| !is_open[*at] && self.unwrapped < keys.needed);
        for (at, (provider, entry), key, variables) in ambient {
            self.groups[at].push((provider, entry.clone()));
            self.ambient.get_or_insert_default().extend(variables);
            self.left_to_sops.push(key);
        }
        Ok(self.unwrapped > 0 || self.ambient.is_some())
    }

    /// The error for a file that this offer does not open. `has_run` says whether sops has tried it.
    pub fn into_problem(mut self, file: &str, keys: &Keys, has_run: bool) -> SyncError {
        if has_run && !self.left_to_sops.is_empty() {
            let tried = first_few(&self.left_to_sops, 2);
            let advice = "run sops decrypt with that identity to see why";
            self.faults.push(Fault::Refused(format!("the agent's cloud identity got no key from {tried}; {advice}")));
        }
        // A key that was tried and failed says more than one that the Sync does not have.
        self.faults.sort_by_key(|fault| matches!(fault, Fault::NoCredentials(_)));
        let reasons: Vec<_> = self.faults.iter().take(4).map(Fault::text).collect();
        let reasons =
            if reasons.is_empty() { "it lists too few keys; encrypt it again".into() } else { reasons.join("; and ") };
        let groups = match keys.groups.len() {
            all @ 2.. => format!(", which needs {} of its {all} key groups", keys.needed),
            _ => String::new(),
        };
        let may_pass = self.faults.iter().any(|fault| matches!(fault, Fault::Unavailable(_)));
        SyncError::new(
            if may_pass { Code::Reference } else { Code::Render },
            format!("cannot decrypt {file}{groups}: {reasons}"),
        )
    }
}

fn unwrap(
    ctx: &RenderContext,
    credentials: &SecretData,
    provider: Provider,
    entry: &Value,
    is_foreign: bool,
) -> Result<Unwrapped, Fault> {
    let client = || Client::new(ctx, credentials);
    match provider {
        #[cfg(feature = "openpgp")]
        Provider::Pgp => super::openpgp::unwrap(credentials, entry).map(Unwrapped::DataKey),
        #[cfg(not(feature = "openpgp"))]
        Provider::Pgp => Err(Fault::NoCredentials("its PGP key needs a build with the feature openpgp".into())),
        Provider::Vault => vault::unwrap(client()?, entry, is_foreign).map(Unwrapped::DataKey),
        Provider::Aws => aws::unwrap(client()?, entry),
        Provider::Gcp => gcp::unwrap(client()?, entry),
        Provider::Azure => azure::unwrap(client()?, entry),
        Provider::Age | Provider::Huawei => {
            Err(Fault::NoCredentials("Huawei Cloud KMS is not supported; add another key with sops updatekeys".into()))
        }
    }
}
