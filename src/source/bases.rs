//! The repositories that a source's own files name, such as kustomize's remote bases.

use super::access::Access;
use super::address::Address;
use super::errors::invalid;
use super::home::home;
use super::selector::Selector;
use super::{Kind, Source, Sources, Tenant, validate};
use crate::api::sync::SourceSpec;
use crate::model::tree::{Repositories, Tree};
use crate::model::{Code, SecretData, SyncError};
use std::sync::Arc;
use std::time::Instant;
use tokio::runtime::Handle;

struct Bases {
    sources: Sources,
    /// The Sync's own source, and what that is read with.
    source: SourceSpec,
    credentials: Option<SecretData>,
    tenant: Option<Tenant>,
    runtime: Handle,
}

impl Sources {
    /// Reads a base on the site of `source` as that is read. Any other is read with no credentials, not even the
    /// agent's own, because anyone who can commit chooses its address. Must be called within the runtime.
    pub fn bases(
        &self,
        source: &SourceSpec,
        credentials: Option<SecretData>,
        tenant: Option<Tenant>,
    ) -> Arc<dyn Repositories> {
        let sources = self.clone();
        let source = source.clone();
        Arc::new(Bases { sources, source, credentials, tenant, runtime: Handle::current() })
    }
}

impl Repositories for Bases {
    fn tree(
        &self,
        url: &str,
        written: &str,
        reference: Option<&str>,
        deadline: Instant,
    ) -> Result<Arc<dyn Tree>, SyncError> {
        let spec = SourceSpec { repo: Some(url.into()), reference: reference.map(Into::into), ..SourceSpec::default() };
        validate(&spec)?;
        let Address::Remote(mut base) = Address::parse(url)? else {
            return Err(invalid("a base cannot be a local path"));
        };
        let home = home(&self.source).filter(|home| home.site() == base.site());
        if let Some(home) = home.as_ref().filter(|_| base.user.is_none()) {
            (base.user, base.password) = (home.user.clone(), home.password.clone());
        }
        let address = Address::Remote(base);
        let access = match home {
            Some(_) => Access::new(&address, self.credentials.clone(), self.tenant.clone()),
            None => Access::new(&address, None, Some(self.tenant.clone().unwrap_or_else(Tenant::anonymous))),
        };
        let mirrors = &self.sources.settings.mirrors;
        let spelling = if mirrors.of(written).is_some() { written } else { url };
        let (address, access) = access.by_mirror(address, spelling, mirrors)?;
        let lacks_login = home.is_none() && access.mirrored.is_none();
        let origin = self.sources.origin(address, access)?;
        let kind = Kind::Repository { origin, selector: Selector::of(&spec)?, signers: None };
        let source = Source { sources: self.sources.clone(), kind, path: String::new() };
        let checkout = self.runtime.block_on(source.head(Instant::now(), deadline));
        checkout.map(|checkout| checkout.tree).map_err(|mut problem| {
            if lacks_login && problem.code != Code::Timeout {
                problem.message += " (only a base with the scheme, host and port of the source gets credentials)";
            }
            problem
        })
    }
}
