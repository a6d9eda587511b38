//! The credentials and tenant that a repository is read with, and what they allow.

use super::address::{Address, Endpoint};
use super::errors::invalid;
use super::failure;
use crate::model::mirror::Mirrors;
use crate::model::{Digest, SecretData, SyncError};
use crate::network::Reach;

/// The owner of a Sync that must not use the agent's files, credentials or full network access.
#[derive(Clone, Debug, PartialEq)]
pub struct Tenant {
    pub namespace: String,
    pub reach: Reach,
}

impl Tenant {
    /// One that may connect anywhere, and gets none of this process's logins and keys.
    pub fn anonymous() -> Self {
        Self { namespace: String::new(), reach: Reach::Anywhere }
    }

    /// The hosts that a Sync may connect to. A Sync with no tenant is the operator's, and may connect anywhere.
    pub fn reach_of(tenant: Option<&Self>) -> Reach {
        tenant.map_or(Reach::Anywhere, |tenant| tenant.reach.clone())
    }
}

/// A Sync's credentials and tenant. Submodules and redirects inherit them, so each use names the site it is for.
#[derive(Clone)]
pub struct Access {
    keys: SecretData,
    /// The only site that the secrets in `keys` may be sent to.
    site: Option<String>,
    pub tenant: Option<Tenant>,
    /// The address as it is written, if the repository is read from a mirror.
    pub mirrored: Option<Address>,
    /// The mirror's host, which the tenant may reach for this repository alone.
    mirror_host: Option<String>,
}

impl Access {
    pub fn new(address: &Address, credentials: Option<SecretData>, tenant: Option<Tenant>) -> Self {
        let site = if let Address::Remote(endpoint) = address { Some(endpoint.site()) } else { None };
        Self { keys: credentials.unwrap_or_default(), site, tenant, mirrored: None, mirror_host: None }
    }

    /// Where and how to read `address`, which is `written` so. The operator has chosen a mirror, so any Sync may read it.
    pub fn by_mirror(
        mut self,
        address: Address,
        written: &str,
        mirrors: &Mirrors,
    ) -> Result<(Address, Self), SyncError> {
        self.mirrored = None;
        self.mirror_host = None;
        let Some(mirror) = mirrors.of(written.trim()) else { return Ok((address, self)) };
        self.admit(&address)?;
        let mirror =
            Address::parse(&mirror).map_err(|why| invalid(format!("the mirror of {address} is unusable: {why}")))?;
        if let Address::Remote(endpoint) = &mirror {
            self.mirror_host = Some(endpoint.host.clone());
        }
        Ok((mirror, Self { mirrored: Some(address), ..self }))
    }

    /// Gives a local clone, which has no site of its own, the site that it was cloned from.
    pub fn or_for(mut self, upstream: &Address) -> Self {
        if let (None, Address::Remote(endpoint)) = (&self.site, upstream) {
            self.site = Some(endpoint.site());
        }
        self
    }

    /// All keys, for reading the settings that are not secret and apply to every host: CAs, host keys and the proxy.
    pub fn settings(&self) -> &SecretData {
        &self.keys
    }

    pub fn secrets_for(&self, endpoint: &Endpoint) -> Option<&SecretData> {
        (self.site.as_ref() == Some(&endpoint.site())).then_some(&self.keys)
    }

    /// Whether the SSH agent, credential helpers and variables of the process's own user may be used.
    pub fn is_ambient(&self) -> bool {
        self.tenant.is_none()
    }

    pub fn reach(&self) -> Reach {
        Tenant::reach_of(self.tenant.as_ref()).trusting(self.mirror_host.as_deref())
    }

    /// Checks that `address` may be read. The IP addresses of a host name are checked later, at each connection.
    pub fn admit(&self, address: &Address) -> Result<(), SyncError> {
        match address {
            Address::Local(_) if self.tenant.is_some() && self.mirrored.is_none() => {
                Err(invalid("a tenant's Sync cannot read the agent's local files; use a remote repo"))
            }
            Address::Local(_) => Ok(()),
            Address::Remote(endpoint) => {
                self.reach().admit_name(&endpoint.host).map_err(|refused| failure(refused.to_string()))
            }
        }
    }

    pub fn digest(&self) -> Digest {
        Digest::of([
            self.keys.digest().to_string(),
            format!("{:?}", (&self.site, &self.tenant, self.mirrored.as_ref().map(Address::digest))),
        ])
    }
}
